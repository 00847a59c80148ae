#include "admin/origin.h"

#include <arpa/inet.h>
#include <event2/bufferevent.h>
#include <string.h>
#include <strings.h>

static const char *header(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

/*
 * Whether no stranger can own the Host: it is the admin setting's, an IP address, or a name without
 * a dot such as localhost.
 */
static bool host_is_trusted(struct evhttp_request *request, const char *own_host)
{
    const char *host = evhttp_request_get_host(request);
    struct in_addr ignored;
    return !host || host[0] == '[' || !strchr(host, '.') ||
           inet_pton(AF_INET, host, &ignored) == 1 || strcasecmp(host, own_host) == 0;
}

static int socket_of(struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    return bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
}

void origin_name_caller(struct evhttp_request *request, char name[PEER_NAME_SIZE])
{
    socket_name_peer(socket_of(request), name);
}

bool origin_is_local(struct evhttp_request *request)
{
    struct endpoint peer = {.length = sizeof peer.storage};
    return getpeername(socket_of(request), (struct sockaddr *)&peer.storage, &peer.length) == 0 &&
           (peer.storage.ss_family == AF_UNIX || endpoint_is_loopback(&peer));
}

static bool came_to_loopback(struct evhttp_request *request)
{
    struct endpoint local = {.length = sizeof local.storage};
    return getsockname(socket_of(request), (struct sockaddr *)&local.storage, &local.length) != 0 ||
           endpoint_is_loopback(&local);
}

bool origin_is_foreign(struct evhttp_request *request, const char *own_host)
{
    const char *site = header(request, "Sec-Fetch-Site");
    if (site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0)
        return true;

    const char *origin = header(request, "Origin");
    if (!origin)
        return false;

    /* After DNS rebinding, Origin and Host agree, so the name itself has to be trusted too. */
    const char *authority = strstr(origin, "://");
    const char *host = header(request, "Host");
    return !authority || !host || strcasecmp(authority + strlen("://"), host) != 0 ||
           !host_is_trusted(request, own_host);
}

bool origin_is_rebound(struct evhttp_request *request, const char *own_host)
{
    return !host_is_trusted(request, own_host) && came_to_loopback(request);
}
