/*
 * A loopback relay that stands for a network: what a server says reaches the proxy some time later.
 *
 * usage: delay MICROSECONDS LISTEN_PORT SERVER_PORT [LISTEN_PORT SERVER_PORT]...
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

enum { SOCKETS_MAX = 256, READ_SIZE = 64 << 10, BILLION = 1000000000 };

struct packet {
    STAILQ_ENTRY(packet) entry;
    int64_t due;
    int socket;
    size_t length;
    char bytes[READ_SIZE];
};

/* A listener has a server port. Any other socket has a peer. */
static struct {
    uint16_t server_port;
    int peer;
    int64_t delay;
} ends[SOCKETS_MAX];
static struct pollfd watched[SOCKETS_MAX];
static nfds_t watched_count;
static STAILQ_HEAD(, packet) in_transit = STAILQ_HEAD_INITIALIZER(in_transit);

static int check(int result, const char *what)
{
    if (result < 0 || result >= SOCKETS_MAX) {
        perror(what);
        exit(1);
    }
    return result;
}

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * BILLION + time.tv_nsec;
}

static int watch(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watched[watched_count++] = (struct pollfd){.fd = socket, .events = POLLIN};
    return socket;
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void join(int listener, int64_t delay)
{
    int proxy = watch(check(accept(listener, NULL, NULL), "accept"));
    int server = watch(check(socket(AF_INET, SOCK_STREAM, 0), "socket"));
    struct sockaddr_in address = loopback(ends[listener].server_port);
    check(connect(server, (struct sockaddr *)&address, sizeof address), "connect");
    ends[proxy].peer = server;
    ends[server].peer = proxy;
    ends[server].delay = delay;
}

static void deliver(struct packet *packet)
{
    send(packet->socket, packet->bytes, packet->length, MSG_NOSIGNAL);
    free(packet);
}

static void receive(struct pollfd *from)
{
    struct packet *packet = malloc(sizeof *packet);
    ssize_t length = packet ? recv(from->fd, packet->bytes, READ_SIZE, 0) : -1;
    if (length <= 0) {
        from->fd = -1;
        free(packet);
        return;
    }
    packet->length = (size_t)length;
    packet->socket = ends[from->fd].peer;
    packet->due = now() + ends[from->fd].delay;
    if (ends[from->fd].delay > 0)
        STAILQ_INSERT_TAIL(&in_transit, packet, entry);
    else
        deliver(packet);
}

/* Returns how long until the next packet is due. */
static struct timespec deliver_due(void)
{
    for (struct packet *packet; (packet = STAILQ_FIRST(&in_transit));) {
        int64_t left = packet->due - now();
        if (left > 0)
            return (struct timespec){left / BILLION, left % BILLION};
        STAILQ_REMOVE_HEAD(&in_transit, entry);
        deliver(packet);
    }
    return (struct timespec){.tv_sec = 1};
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc % 2 != 0) {
        fputs("usage: delay MICROSECONDS LISTEN_PORT SERVER_PORT...\n", stderr);
        return 2;
    }
    prctl(PR_SET_TIMERSLACK, 1);
    int64_t delay = strtol(argv[1], NULL, 10) * 1000;
    for (int i = 2; i < argc; i += 2) {
        int listener = watch(check(socket(AF_INET, SOCK_STREAM, 0), "socket"));
        struct sockaddr_in address = loopback((uint16_t)strtol(argv[i], NULL, 10));
        check(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
        check(listen(listener, SOMAXCONN), "listen");
        ends[listener].server_port = (uint16_t)strtol(argv[i + 1], NULL, 10);
    }
    for (;;) {
        struct timespec patience = deliver_due();
        nfds_t count = watched_count;
        check(ppoll(watched, count, &patience, NULL), "ppoll");
        for (struct pollfd *each = watched; each < watched + count; each++) {
            if (each->revents && ends[each->fd].server_port)
                join(each->fd, delay);
            else if (each->revents)
                receive(each);
        }
    }
}
