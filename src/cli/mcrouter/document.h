/* An mcrouter file: JSON with comments and trailing commas, whose values know their lines. */
#pragma once

#include "base/json.h"
#include "config/report.h"

struct document {
    struct source *source;
    json_t *root;
    json_t *lines;        /* by the address of a value */
    json_t *inline_pools; /* by name: those that the routes so far have defined */
    json_t *objects;      /* an array of those that document_object() has made */
    void **kept;
    size_t kept_count;
};

/* Whether `text` is meant for mcrouter, valid or not. */
bool document_is_mcrouters(const char *text, size_t length);

/* Changes `text`. Reports why if it fails. Free the document either way. */
bool document_read(struct document *document, struct source *source, char *text, size_t length);
void document_free(struct document *document);

/* A member of an object has the line of its name. 0 for true, false and null. */
int document_line(const struct document *document, const json_t *value);

/* Returns `memory`, which is freed with the document. */
void *document_keep(struct document *document, void *memory);

/* An empty object, which is freed with the document too. */
json_t *document_object(struct document *document);

#define document_error(document, ...) report_error((document)->source, __VA_ARGS__)
#define document_warning(document, ...) report_warning((document)->source, __VA_ARGS__)

/* NULL if it is absent. Also NULL, after an error, if it has another type. */
json_t *document_member(struct document *document, const json_t *object, const char *name,
                        json_type type);

/*
 * Names each member that is not among `read`, which are separated by spaces. One that would move
 * keys is an error.
 */
void document_report_unread(struct document *document, json_t *object, const char *read);
