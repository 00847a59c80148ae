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

static bool came_to_loopback(struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    int descriptor = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } local = {.v6 = {0}};
    socklen_t length = sizeof local;
    if (getsockname(descriptor, &local.any, &length) != 0)
        return true;
    if (local.any.sa_family == AF_INET)
        return ntohl(local.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    const struct in6_addr *v6 = &local.v6.sin6_addr;
    return local.any.sa_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(v6) ||
            (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET));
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
