#include "admin/bearer.h"

#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "admin/origin.h"
#include "admin/response.h"
#include "base/log.h"

#define SCHEME "Bearer "
#define NO_TOKEN                                                                             \
    "this needs the admin token, and none is set. Make one with "                            \
    "`umask 077; openssl rand -hex 32 > admin-token`, set `admin_token_file = admin-token` " \
    "under [proxy], let the proxy read that file, and reload"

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
    const char *text =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    if (!text || strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
        return NULL;
    text += strlen(SCHEME);
    return text + strspn(text, " ");
}

static const char *cause_of_refusal(const char *token, const char *shown)
{
    if (!token)
        return "beyond loopback, " NO_TOKEN;
    if (!*token)
        return "with auth_file, " NO_TOKEN;
    return shown ? "the token is wrong"
                 : "this route needs the header `Authorization: Bearer TOKEN`";
}

bool bearer_admit(struct evhttp_request *request, const char *token)
{
    const char *shown = token_of(request);
    bool is_set = token && *token;
    if (token ? is_set && shown && are_equal(shown, token) : origin_is_local(request))
        return true;
    /* The status page reads without one until it is asked for it. */
    if ((is_set && shown) || evhttp_request_get_command(request) == EVHTTP_REQ_POST) {
        char caller[PEER_NAME_SIZE];
        origin_name_caller(request, caller);
        log_limited("the admin port refuses %s, which lacks the right token", caller);
    }
    evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate", "Bearer");
    response_send_json(
        request, HTTP_UNAUTHORIZED,
        json_pack("{s:s, s:b}", "error", cause_of_refusal(token, shown), "token_is_set", is_set));
    return false;
}
