#include "control/activation.h"

#include <event2/util.h>
#include <systemd/sd-daemon.h>

#include "base/alloc.h"
#include "base/log.h"
#include "net/socket.h"

struct activated activated;

void activation_add(int socket)
{
    struct endpoint endpoint = {.length = sizeof endpoint.storage};
    getsockname(socket, (struct sockaddr *)&endpoint.storage, &endpoint.length);
    evutil_make_socket_nonblocking(socket);
    if (endpoint.storage.ss_family != AF_UNIX)
        socket_set_tcp_options(socket);
    activated.list = xreallocarray(activated.list, activated.count + 1, sizeof *activated.list);
    activated.list[activated.count++] = (struct activated_socket){endpoint, socket};
}

bool activation_start(void)
{
    int count = sd_listen_fds(true);
    if (count < 0)
        log_error("cannot take the sockets that LISTEN_FDS announces: %s", strerror(-count));
    for (int socket = SD_LISTEN_FDS_START; socket < SD_LISTEN_FDS_START + count; socket++) {
        if (sd_is_socket(socket, AF_UNSPEC, SOCK_STREAM, true) <= 0) {
            log_error("descriptor %d from systemd is not a listening stream socket: the socket "
                      "unit needs ListenStream= and Accept=no",
                      socket);
            return false;
        }
        activation_add(socket);
    }
    return count >= 0;
}

int activation_find(const struct endpoint *endpoint)
{
    for (size_t i = 0; i < activated.count; i++)
        if (endpoint_equals(&activated.list[i].endpoint, endpoint))
            return activated.list[i].socket;
    return -1;
}
