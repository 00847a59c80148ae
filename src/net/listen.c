#include "net/listen.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "net/socket.h"

enum {
    STREAM = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
    BACKLOG = INT_MAX, /* the kernel cuts it to net.core.somaxconn */
};

static bool refuse(const struct address *address, const char *cause)
{
    log_error("cannot listen on %s: %s", address->text, cause);
    return false;
}

static void enable(int fd, int level, int option)
{
    setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

/* Returns 0, or the errno. */
static int add_listener(const struct sockaddr *local, socklen_t length, int **sockets,
                        size_t *count)
{
    int fd = socket(local->sa_family, STREAM, 0);
    if (fd < 0)
        return errno;
    if (local->sa_family != AF_UNIX) {
        enable(fd, SOL_SOCKET, SO_REUSEADDR);
        socket_set_tcp_options(fd);
    }
    if (local->sa_family == AF_INET6) /* so that [::] and 0.0.0.0 can both be listed */
        enable(fd, IPPROTO_IPV6, IPV6_V6ONLY);
    if (bind(fd, local, length) != 0 || listen(fd, BACKLOG) != 0) {
        int error = errno;
        close(fd);
        return error;
    }
    *sockets = xreallocarray(*sockets, *count + 1, sizeof **sockets);
    (*sockets)[(*count)++] = fd;
    return 0;
}

static bool is_other_file(const char *path)
{
    struct stat file;
    return lstat(path, &file) == 0 && !S_ISSOCK(file.st_mode);
}

void listen_clean_up(const struct address *address)
{
    struct endpoint endpoint;
    if (address->port || is_other_file(address->host) || !address_to_endpoint(address, &endpoint))
        return;
    int fd = socket(AF_UNIX, STREAM, 0);
    if (fd < 0)
        return;
    if (connect(fd, (struct sockaddr *)&endpoint.storage, endpoint.length) != 0 &&
        errno == ECONNREFUSED)
        unlink(address->host);
    close(fd);
}

static bool is_repeat(const struct addrinfo *first, const struct addrinfo *entry)
{
    for (; first != entry; first = first->ai_next)
        if (first->ai_addrlen == entry->ai_addrlen &&
            memcmp(first->ai_addr, entry->ai_addr, entry->ai_addrlen) == 0)
            return true;
    return false;
}

static bool listen_on_name(const struct address *address, int **sockets, size_t *count)
{
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo *found;
    int error =
        getaddrinfo(address->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return refuse(address, gai_strerror(error));

    size_t before = *count;
    bool fatal = false;
    for (const struct addrinfo *entry = found; entry && !fatal; entry = entry->ai_next) {
        if (is_repeat(found, entry))
            continue;
        error = add_listener(entry->ai_addr, entry->ai_addrlen, sockets, count);
        /* `localhost` stands for ::1 even on a host without IPv6. */
        fatal = error && error != EADDRNOTAVAIL && error != EAFNOSUPPORT;
    }
    freeaddrinfo(found);
    return (!fatal && *count > before) || refuse(address, strerror(error));
}

bool listen_on(const struct address *address, int **sockets, size_t *count)
{
    struct endpoint endpoint;
    if (!address_to_endpoint(address, &endpoint))
        return listen_on_name(address, sockets, count);
    if (!address->port && is_other_file(address->host))
        return refuse(address, "a file that is not a socket is in the way");
    listen_clean_up(address);
    int error = add_listener((struct sockaddr *)&endpoint.storage, endpoint.length, sockets, count);
    return !error || refuse(address, strerror(error));
}
