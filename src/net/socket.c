#include "net/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { PIECES_PER_WRITE = 64 };

/*
 * Firewalls and load balancers may forget a connection that has been idle for a minute, and the
 * kernel's default is to wait two hours. A peer that has vanished is given up after two minutes.
 */
enum { KEEPALIVE_SECONDS = 15, KEEPALIVES_UNANSWERED_MAX = 7 };

static ssize_t outcome_of(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR) ? SOCKET_WOULD_BLOCK : result;
}

void socket_set_option(int socket, int level, int option, int value)
{
    setsockopt(socket, level, option, &value, sizeof value);
}

void socket_set_tcp_options(int socket)
{
    socket_set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    socket_set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    socket_set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
    socket_set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVES_UNANSWERED_MAX);
}

int socket_connect(const struct endpoint *endpoint)
{
    int family = endpoint->storage.ss_family;
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return SOCKET_FAILED;
    if (family != AF_UNIX)
        socket_set_tcp_options(fd);
    if (connect(fd, (const struct sockaddr *)&endpoint->storage, endpoint->length) == 0 ||
        errno == EINPROGRESS)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return SOCKET_FAILED;
}

int socket_accept(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    return fd < 0 && errno == ECONNABORTED ? SOCKET_WOULD_BLOCK : (int)outcome_of(fd);
}

void socket_name_peer(int socket, char name[PEER_NAME_SIZE])
{
    struct peer peer = peer_of(socket);
    memcpy(name, peer_name(&peer).text, PEER_NAME_SIZE);
}

ssize_t socket_read(int socket, char *buffer, size_t capacity)
{
    return outcome_of(recv(socket, buffer, capacity, 0));
}

ssize_t socket_peek(int socket, char *buffer, size_t capacity)
{
    return outcome_of(recv(socket, buffer, capacity, MSG_PEEK));
}

ssize_t socket_read_two(int socket, struct iovec first, struct iovec second)
{
    struct iovec pieces[] = {first, second};
    return outcome_of(recvmsg(socket, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, 0));
}

ssize_t socket_write(int socket, const char *data, size_t length)
{
    return outcome_of(send(socket, data, length, MSG_NOSIGNAL));
}

bool socket_flush(int socket, struct outbuf *out)
{
    size_t count = PIECES_PER_WRITE;
    while (out->length > 0 && count == PIECES_PER_WRITE) {
        struct iovec pieces[PIECES_PER_WRITE];
        count = outbuf_peek(out, pieces, PIECES_PER_WRITE);
        struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
        ssize_t written =
            outcome_of(count == 1 ? send(socket, pieces->iov_base, pieces->iov_len, MSG_NOSIGNAL)
                                  : sendmsg(socket, &message, MSG_NOSIGNAL));
        if (written < 0)
            return written == SOCKET_WOULD_BLOCK;
        outbuf_consume(out, (size_t)written);
    }
    return true;
}

static size_t queue_length(int socket, unsigned long queue)
{
    int length = 0;
    ioctl(socket, queue, &length);
    return (size_t)length;
}

size_t socket_unread(int socket)
{
    return queue_length(socket, SIOCINQ);
}

size_t socket_in_transit(int socket)
{
    int family = AF_UNIX;
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family == AF_UNIX ? 0 : queue_length(socket, SIOCOUTQ);
}

void socket_finish_writing(int socket)
{
    shutdown(socket, SHUT_WR);
}

void socket_reset(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    close(socket);
}
