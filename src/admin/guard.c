#include "admin/guard.h"

#include <arpa/inet.h>
#include <event2/bufferevent.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "admin/response.h"
#include "base/log.h"

#define SCHEME "Bearer "
#define NO_TOKEN                                                                             \
    "this needs the admin token, and none is set. Make one with "                            \
    "`umask 077; openssl rand -hex 32 > admin-token`, set `admin_token_file = admin-token` " \
    "under [proxy], let the proxy read that file, and reload"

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

void guard_name_caller(struct evhttp_request *request, char name[PEER_NAME_SIZE])
{
    socket_name_peer(socket_of(request), name);
}

/* A reverse proxy on this host calls from loopback, whoever has called it. */
static bool is_forwarded(struct evhttp_request *request)
{
    return header(request, "Forwarded") || header(request, "X-Forwarded-For") ||
           header(request, "X-Real-IP") || header(request, "Via");
}

static bool is_local(struct evhttp_request *request)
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

/* Whether another site's page made the request. False for tools such as curl. */
static bool is_foreign(struct evhttp_request *request, const char *own_host)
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

/* By their digests, so that the time tells nothing of the token, not even its length. */
static bool are_equal(const char *a, const char *b)
{
    unsigned char digests[2][crypto_generichash_BYTES];
    crypto_generichash(digests[0], sizeof digests[0], (const void *)a, strlen(a), NULL, 0);
    crypto_generichash(digests[1], sizeof digests[1], (const void *)b, strlen(b), NULL, 0);
    return sodium_memcmp(digests[0], digests[1], sizeof digests[0]) == 0;
}

static const char *token_of(struct evhttp_request *request)
{
    const char *text = header(request, "Authorization");
    if (!text || strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
        return NULL;
    text += strlen(SCHEME);
    return text + strspn(text, " ");
}

static const char *cause_of_refusal(struct evhttp_request *request, const char *token,
                                    const char *shown)
{
    if (!token)
        return is_local(request) ? "through a reverse proxy, " NO_TOKEN
                                 : "beyond loopback, " NO_TOKEN;
    if (!*token)
        return "with auth_file, " NO_TOKEN;
    return shown ? "the token is wrong"
                 : "this route needs the header `Authorization: Bearer TOKEN`";
}

/* If not, it has been answered with 401. */
static bool shows_token(struct evhttp_request *request, const char *token)
{
    const char *shown = token_of(request);
    bool is_set = token && *token;
    if (token ? is_set && shown && are_equal(shown, token)
              : is_local(request) && !is_forwarded(request))
        return true;
    /* The status page reads without one until it is asked for it. */
    if ((is_set && shown) || evhttp_request_get_command(request) == EVHTTP_REQ_POST) {
        char caller[PEER_NAME_SIZE];
        guard_name_caller(request, caller);
        log_limited("the admin port refuses %s, which lacks the right token", caller);
    }
    evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate", "Bearer");
    response_send_json(request, HTTP_UNAUTHORIZED,
                       json_pack("{s:s, s:b}", "error", cause_of_refusal(request, token, shown),
                                 "token_is_set", is_set));
    return false;
}

bool guard_admit(struct evhttp_request *request, enum audience audience, const char *own_host,
                 const char *token)
{
    bool posts = audience == RELOADERS;
    if (!(evhttp_request_get_command(request) &
          (posts ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow",
                          posts ? "POST" : "GET, HEAD");
        response_send_error(request, HTTP_BADMETHOD,
                            posts ? "this route takes POST" : "this route takes GET, HEAD");
    } else if (posts && is_foreign(request, own_host)) {
        response_send_error(request, HTTP_FORBIDDEN,
                            "another site's page may not ask for a reload");
    } else if (!posts && audience != PROBES && !host_is_trusted(request, own_host) &&
               came_to_loopback(request)) {
        /* This may be DNS rebinding. To other addresses, any name may rightly lead. */
        response_send_error(request, HTTP_FORBIDDEN,
                            "on loopback, the Host must be an IP address, localhost, "
                            "or the name in the admin setting");
    } else {
        return audience < TOKEN_HOLDERS || shows_token(request, token);
    }
    return false;
}
