#include "net/listen.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "net/socket.h"

enum {
    STREAM = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
    BACKLOG = INT_MAX, /* the kernel cuts it to net.core.somaxconn */
};

/* NULL unless it is a unix socket. */
static const char *path_of(const struct endpoint *endpoint)
{
    const struct sockaddr_un *local = (const struct sockaddr_un *)&endpoint->storage;
    return local->sun_family == AF_UNIX ? local->sun_path : NULL;
}

static bool is_other_file(const char *path)
{
    struct stat file;
    return lstat(path, &file) == 0 && !S_ISSOCK(file.st_mode);
}

void listen_clean_up(const struct endpoint *endpoint)
{
    const char *path = path_of(endpoint);
    int fd = path && !is_other_file(path) ? socket(AF_UNIX, STREAM, 0) : -1;
    if (fd < 0)
        return;
    if (connect(fd, (const struct sockaddr *)&endpoint->storage, endpoint->length) != 0 &&
        errno == ECONNREFUSED)
        unlink(path);
    close(fd);
}

/* Reading the umask means setting it, so that is done once, before there are threads. */
static mode_t default_mode(void)
{
    static int mode = LISTEN_MODE_UNSET;
    if (mode == LISTEN_MODE_UNSET) {
        mode_t mask = umask(0);
        umask(mask);
        mode = (int)(ACCESSPERMS & ~mask);
    }
    return (mode_t)mode;
}

bool listen_set_mode(const struct endpoint *endpoint, int mode)
{
    const char *path = path_of(endpoint);
    return !path || chmod(path, mode == LISTEN_MODE_UNSET ? default_mode() : (mode_t)mode) == 0;
}

static int open_socket(const struct endpoint *endpoint, int mode, bool overlaps)
{
    int family = endpoint->storage.ss_family;
    int fd = socket(family, STREAM, 0);
    if (fd < 0)
        return -1;
    if (family != AF_UNIX) {
        socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
        socket_set_tcp_options(fd);
    }
    if (family == AF_INET6) /* so that [::] and 0.0.0.0 can both be listed */
        socket_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
    if (overlaps)
        socket_set_option(fd, SOL_SOCKET, SO_REUSEPORT, true);
    /* Nobody can connect before listen(), so the file never lets in more than `mode` does. */
    if (bind(fd, (const struct sockaddr *)&endpoint->storage, endpoint->length) == 0 &&
        (mode == LISTEN_MODE_UNSET || listen_set_mode(endpoint, mode)) && listen(fd, BACKLOG) == 0)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static void share_ports(const int *sockets, size_t count, bool shared)
{
    for (size_t i = 0; i < count; i++)
        socket_set_option(sockets[i], SOL_SOCKET, SO_REUSEPORT, shared);
}

int listen_open(const struct endpoint *endpoint, int mode, const int *leaving, size_t leaving_count)
{
    default_mode();
    const char *path = path_of(endpoint);
    if (path && is_other_file(path)) {
        errno = ENOTSOCK;
        return -1;
    }
    listen_clean_up(endpoint);
    int fd = open_socket(endpoint, mode, false);
    if (fd >= 0 || errno != EADDRINUSE || path || leaving_count == 0)
        return fd;

    /* Two listeners may overlap if both have SO_REUSEPORT while the second is bound. */
    share_ports(leaving, leaving_count, true);
    fd = open_socket(endpoint, mode, true);
    int error = errno;
    share_ports(leaving, leaving_count, false);
    share_ports(&fd, fd >= 0, false);
    errno = error;
    return fd;
}

const char *listen_strerror(int error)
{
    return error == ENOTSOCK ? "a file that is not a socket is in the way" : strerror(error);
}
