#include "sockets.h"

#include <err.h>
#include <errno.h>
#include <event2/event.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fake.h"
#include "globals.h"
#include "machine.h"
#include "random.h"
#include "threads.h"
#include "verdict.h"

FAKE(socket);
FAKE(connect);
FAKE(accept4);
FAKE(recv);
FAKE(recvmsg);
FAKE(send);
FAKE(sendmsg);
FAKE(shutdown);
FAKE(close);
FAKE(ioctl);
FAKE(setsockopt);
FAKE(getsockopt);
FAKE(eventfd);
FAKE(eventfd_read);
FAKE(eventfd_write);
FAKE(getrlimit);
ssize_t __wrap___recv_chk(int number, void *buffer, size_t capacity, size_t size, int flags);

/* No real descriptor is this high, so a call that is not faked here fails with EBADF. */
enum { FIRST_NUMBER = 1 << 30, DESCRIPTORS_MAX = 512, BACKLOG = 64 };

struct descriptor {
    bool open;
    unsigned process;
    struct end *end; /* NULL unless it is a connection */
    uint64_t count;  /* of an eventfd's rings, or of the clients that wait at the listener */
    struct thread *watcher;
};

static WORLD struct {
    struct descriptor table[DESCRIPTORS_MAX];
    struct descriptor *listeners[PROXIES_MAX];
    struct end *backlogs[PROXIES_MAX][BACKLOG];
} sockets;

static int failure(int error)
{
    errno = error;
    return -1;
}

static int open_descriptor(void)
{
    for (int i = 0; i < DESCRIPTORS_MAX; i++) {
        if (!sockets.table[i].open) {
            sockets.table[i] = (struct descriptor){.open = true, .process = process_current()};
            return FIRST_NUMBER + i;
        }
    }
    return failure(EMFILE);
}

static struct descriptor *find(int number)
{
    if (number >= FIRST_NUMBER && sockets.table[number - FIRST_NUMBER].open)
        return &sockets.table[number - FIRST_NUMBER];
    warnx("the proxy uses descriptor %d, which is not open", number);
    abort();
}

static void wake_watcher(void *owner)
{
    const struct descriptor *descriptor = owner;
    if (descriptor->watcher)
        thread_wake(descriptor->watcher);
}

static void attach(int number, struct end *end)
{
    find(number)->end = end;
    end->owner = find(number);
    end->on_news = wake_watcher;
}

int sockets_listen(void)
{
    int number = open_descriptor();
    sockets.listeners[process_current()] = find(number);
    return number;
}

struct end *sockets_dial(unsigned process)
{
    struct end *end = network_connect();
    sockets.backlogs[process][sockets.listeners[process]->count++] = end->peer;
    wake_watcher(sockets.listeners[process]);
    return end;
}

int descriptor_poll(int number, short what)
{
    struct descriptor *descriptor = find(number);
    const struct end *end = descriptor->end;
    descriptor->watcher = thread_current();
    if (!end)
        return descriptor->count > 0 ? what & EV_READ : 0;
    return what & ((end->arrived || end->at_end ? EV_READ : 0) | (end->established ? EV_WRITE : 0));
}

void sockets_close_all(void)
{
    for (int i = 0; i < DESCRIPTORS_MAX; i++)
        if (sockets.table[i].open && sockets.table[i].process == process_current())
            __wrap_close(FIRST_NUMBER + i);
}

void sockets_check_closed(void)
{
    for (int i = 0; i < DESCRIPTORS_MAX; i++)
        if (sockets.table[i].open && sockets.table[i].process == process_current())
            verdict_fail(NULL, "a descriptor has leaked");
}

int __wrap_socket(int domain, int type, int protocol)
{
    (void)domain, (void)type, (void)protocol;
    return open_descriptor();
}

int __wrap_connect(int number, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    (void)length;
    struct end *end = network_connect();
    attach(number, end);
    machine_accept(machine_at(address.__sockaddr_in__), end->peer, thread_number(thread_current()));
    return failure(EINPROGRESS);
}

int __wrap_accept4(int listener, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
    (void)address, (void)length, (void)flags;
    if (find(listener)->count == 0)
        return failure(EAGAIN);
    int number = open_descriptor();
    if (number >= 0)
        attach(number, sockets.backlogs[process_current()][--find(listener)->count]);
    return number;
}

ssize_t __wrap_recvmsg(int number, struct msghdr *message, int flags)
{
    thread_maybe_preempt();
    struct end *end = find(number)->end;
    if (end->arrived == 0 && !end->at_end)
        return failure(EAGAIN);
    if (end->arrived == 0)
        return end->error ? failure(end->error) : 0;
    size_t total = 0;
    for (size_t i = 0; i < message->msg_iovlen && total < end->arrived; i++) {
        size_t length = MIN(message->msg_iov[i].iov_len, end->arrived - total);
        memcpy(message->msg_iov[i].iov_base, end->input.start + total, length);
        total += length;
    }
    if (!(flags & MSG_PEEK))
        end_consume(end, total);
    return (ssize_t)total;
}

ssize_t __wrap_recv(int number, void *buffer, size_t capacity, int flags)
{
    struct iovec piece = {buffer, capacity};
    return __wrap_recvmsg(number, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1}, flags);
}

/* What _FORTIFY_SOURCE makes of recv(). */
ssize_t __wrap___recv_chk(int number, void *buffer, size_t capacity, size_t size, int flags)
{
    return __wrap_recv(number, buffer, MIN(capacity, size), flags);
}

ssize_t __wrap_sendmsg(int number, const struct msghdr *message, int flags)
{
    (void)flags;
    enum { LEAST_ROOM = 64 };
    thread_maybe_preempt();
    struct end *end = find(number)->end;
    if (!end->established)
        return failure(EAGAIN);
    if (end->at_end && end->error)
        return failure(end->error);
    size_t room = one_in(30) ? random_scale(LEAST_ROOM, 4096) : SIZE_MAX;
    size_t total = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        size_t length = MIN(message->msg_iov[i].iov_len, room - total);
        end_write(end, message->msg_iov[i].iov_base, length);
        total += length;
    }
    return (ssize_t)total;
}

ssize_t __wrap_send(int number, const void *data, size_t length, int flags)
{
    struct iovec piece = {(void *)data, length};
    return __wrap_sendmsg(number, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1}, flags);
}

int __wrap_shutdown(int number, int how)
{
    (void)how;
    end_finish_writing(find(number)->end);
    return 0;
}

int __wrap_close(int number)
{
    if (number < FIRST_NUMBER)
        return __real_close(number);
    struct descriptor *descriptor = find(number);
    descriptor->open = false;
    if (descriptor->end)
        end_close(descriptor->end, 0);
    return 0;
}

int __wrap_ioctl(int number, unsigned long request, ...)
{
    const struct end *end = find(number)->end;
    va_list arguments;
    va_start(arguments, request);
    *va_arg(arguments, int *) =
        (int)(request == SIOCINQ ? end->arrived : end->peer->input.length - end->peer->arrived);
    va_end(arguments);
    return 0;
}

int __wrap_setsockopt(int number, int level, int option, const void *value, socklen_t length)
{
    (void)number, (void)level, (void)option, (void)value, (void)length;
    return 0;
}

int __wrap_getsockopt(int number, int level, int option, void *value, socklen_t *length)
{
    (void)number, (void)length;
    if (level != SOL_SOCKET || option != SO_DOMAIN)
        return failure(ENOPROTOOPT);
    *(int *)value = AF_INET;
    return 0;
}

int __wrap_eventfd(unsigned count, int flags)
{
    (void)count, (void)flags;
    return open_descriptor();
}

int __wrap_eventfd_read(int number, eventfd_t *count)
{
    *count = find(number)->count;
    find(number)->count = 0;
    return *count ? 0 : failure(EAGAIN);
}

int __wrap_eventfd_write(int number, eventfd_t count)
{
    find(number)->count += count;
    wake_watcher(find(number));
    return 0;
}

int __wrap_getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    (void)resource;
    *limit = (struct rlimit){DESCRIPTORS_MAX, DESCRIPTORS_MAX};
    return 0;
}
