#include "admin/bearer.h"

#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "admin/origin.h"
#include "admin/response.h"
#include "base/log.h"

#define SCHEME "Bearer "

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

bool bearer_admit(struct evhttp_request *request, const char *token)
{
    const char *shown = token_of(request);
    if (!token || (shown && are_equal(shown, token)))
        return true;
    /* The status page reads without one until it is asked for it. */
    if (shown || evhttp_request_get_command(request) == EVHTTP_REQ_POST) {
        char caller[PEER_NAME_SIZE];
        origin_name_caller(request, caller);
        log_limited("the admin port refuses %s, which lacks the right token", caller);
    }
    evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate", "Bearer");
    response_send_error(request, HTTP_UNAUTHORIZED,
                        shown ? "the token is wrong"
                              : "this route needs the header `Authorization: Bearer TOKEN`");
    return false;
}
