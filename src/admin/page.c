/* GET /: the status page, which the build makes of the files in status/. */
#include <sodium.h>
#include <stdlib.h>

#include "admin/routes.h"

extern const unsigned char status_html[];

struct digest {
    char text[sodium_base64_ENCODED_LEN(crypto_hash_sha256_BYTES, sodium_base64_VARIANT_ORIGINAL)];
};

static struct digest digest_between(const char *page, const char *open, const char *close)
{
    const char *start = strstr(page, open) + strlen(open);
    unsigned char hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const unsigned char *)start, (size_t)(strstr(start, close) - start));

    struct digest digest;
    sodium_bin2base64(digest.text, sizeof digest.text, hash, sizeof hash,
                      sodium_base64_VARIANT_ORIGINAL);
    return digest;
}

void page_serve(struct evhttp_request *request, const struct admin *admin)
{
    (void)admin;
    const char *page = (const char *)status_html;
    struct digest script = digest_between(page, "<script>", "</script>");
    struct digest style = digest_between(page, "<style>", "</style>");

    /* Only the page's own script runs, and Trusted Types keep it from turning a key into markup. */
    char *policy = xasprintf("default-src 'none'; script-src 'sha256-%s'; style-src 'sha256-%s'; "
                             "connect-src 'self'; img-src data:; base-uri 'none'; "
                             "form-action 'none'; frame-ancestors 'none'; "
                             "require-trusted-types-for 'script'",
                             script.text, style.text);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Security-Policy",
                      policy);
    free(policy);

    evbuffer_add(evhttp_request_get_output_buffer(request), page, strlen(page));
    response_send(request, HTTP_OK, "text/html; charset=utf-8");
}
