/* Answers to HTTP requests. Each function that takes a request ends it. */
#pragma once

#include <event2/buffer.h>
#include <event2/http.h>

#include "base/json.h"

enum {
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_CONFLICT = 409,
    HTTP_UNPROCESSABLE = 422,
    HTTP_GATEWAY_TIMEOUT = 504,
};

/* Adds the headers that every answer has. It does not end the request. */
void response_add_headers(struct evhttp_request *request, const char *content_type);

/* Sends what is in the request's output buffer. */
void response_send(struct evhttp_request *request, int code, const char *content_type);

void response_send_line(struct evhttp_request *request, int code, const char *line);

/* Takes over the reference to `body`. */
void response_send_json(struct evhttp_request *request, int code, json_t *body);

/* Sends {"error": cause}. */
void response_send_error(struct evhttp_request *request, int code, const char *cause);

/* A JSON string for a name or message, percent-encoded if it is not UTF-8; null for NULL. */
json_t *response_string(const char *text);

/* The same, but null for the empty text too. */
json_t *response_name(const char *text);

/* {"key": ...}, with "base64": true where JSON cannot hold the bytes as they are. */
json_t *response_key(const char *key, size_t length);
