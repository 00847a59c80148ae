/* The outermost choices of an mcrouter file: by routing prefix, and then by the start of a key. */
#pragma once

#include "cli/mcrouter/storage.h"

/* Keys that are kept alike. */
struct key_class {
    struct storage storage;
    json_t *prefixes; /* each with its line; none for the remaining keys */
};

struct key_classes {
    struct key_class *list;
    size_t count;
    json_t *routing_prefixes; /* an object, by the starts of those that mcrouter takes */
};

/*
 * `routing_prefix` is NULL if the user named none. The result belongs to the document, and means
 * nothing after an error.
 */
struct key_classes key_classes_read(struct document *document, const char *routing_prefix);
