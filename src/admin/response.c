#include "admin/response.h"

#include <sodium.h>
#include <stdlib.h>

/* evhttp would send the body of a HEAD request too, and leave out its length. */
static void drop_body(struct evhttp_request *request)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    char *length = xasprintf("%zu", evbuffer_get_length(body));
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Length", length);
    free(length);
    evbuffer_drain(body, evbuffer_get_length(body));
}

void response_add_headers(struct evhttp_request *request, const char *content_type)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", content_type);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "Connection", "close"); /* gate.c's limits are for one request */
}

void response_send(struct evhttp_request *request, int code, const char *content_type)
{
    response_add_headers(request, content_type);
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        drop_body(request);
    evhttp_send_reply(request, code, code == HTTP_UNPROCESSABLE ? "Unprocessable Content" : NULL,
                      NULL);
}

void response_send_line(struct evhttp_request *request, int code, const char *line)
{
    evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", line);
    response_send(request, code, "text/plain; charset=utf-8");
}

void response_send_json(struct evhttp_request *request, int code, json_t *body)
{
    char *text = allocated(json_dumps(body, JSON_ENSURE_ASCII));
    evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", text);
    free(text);
    json_decref(body);
    response_send(request, code, "application/json");
}

void response_send_error(struct evhttp_request *request, int code, const char *cause)
{
    response_send_json(request, code, json_pack("{s:o}", "error", response_string(cause)));
}

json_t *response_string(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    if (!string) {
        char *encoded = allocated(evhttp_encode_uri(text));
        string = json_string(encoded);
        free(encoded);
    }
    return string;
}

json_t *response_name(const char *text)
{
    return response_string(*text ? text : NULL);
}

json_t *response_key(const char *key, size_t length)
{
    json_t *text = json_stringn(key, length);
    if (text)
        return json_pack("{s:o}", "key", text);

    char encoded[sodium_base64_ENCODED_LEN(UINT8_MAX, sodium_base64_VARIANT_ORIGINAL)];
    sodium_bin2base64(encoded, sizeof encoded, (const unsigned char *)key, length,
                      sodium_base64_VARIANT_ORIGINAL);
    return json_pack("{s:s, s:b}", "key", encoded, "base64", true);
}
