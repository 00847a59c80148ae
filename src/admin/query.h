/* A request's query. evhttp's own parser would cut a key at a NUL, and turn `+` into a space. */
#pragma once

#include <event2/http.h>

/* The decoded value, for the caller to free, or NULL if it is absent. `length` may be NULL. */
char *query_value(struct evhttp_request *request, const char *name, size_t *length);
