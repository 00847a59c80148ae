#include "cli/twemproxy.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/alloc.h"

struct cursor {
    struct source *source;
    yaml_parser_t parser;
    yaml_event_t event;
};

static int line_of(const struct cursor *cursor)
{
    return (int)cursor->event.start_mark.line + 1;
}

static char *scalar_of(const struct cursor *cursor)
{
    return xstrdup((const char *)cursor->event.data.scalar.value);
}

/* Moves to the next event and returns its type: YAML_NO_EVENT from the first error on. */
static yaml_event_type_t advance(struct cursor *cursor)
{
    yaml_event_t *event = &cursor->event;
    yaml_event_delete(event);
    if (cursor->source->error_count)
        return YAML_NO_EVENT;
    if (!yaml_parser_parse(&cursor->parser, event)) {
        bool located = cursor->parser.error != YAML_READER_ERROR;
        report_error(cursor->source, located ? (int)cursor->parser.problem_mark.line + 1 : 0,
                     "this is not YAML: %s", cursor->parser.problem);
    } else if (event->type == YAML_SCALAR_EVENT &&
               memchr(event->data.scalar.value, '\0', event->data.scalar.length)) {
        report_error(cursor->source, line_of(cursor), "a value holds a NUL byte");
    }
    return event->type;
}

static bool expect(struct cursor *cursor, yaml_event_type_t type, const char *what)
{
    if (cursor->event.type != type && !cursor->source->error_count)
        report_error(cursor->source, line_of(cursor), "expected %s", what);
    return !cursor->source->error_count;
}

static void read_value(struct cursor *cursor, struct twemproxy_pool *pool, const char *name)
{
    if (!expect(cursor, YAML_SCALAR_EVENT, "a plain value (one such as \"{}\" needs quotes)"))
        return;
    pool->entries = xreallocarray(pool->entries, pool->entry_count + 1, sizeof *pool->entries);
    pool->entries[pool->entry_count++] =
        (struct twemproxy_entry){xstrdup(name), scalar_of(cursor), line_of(cursor)};
}

static void read_pool(struct cursor *cursor, struct twemproxy_pool *pool)
{
    advance(cursor);
    if (!expect(cursor, YAML_MAPPING_START_EVENT, "a pool's settings, indented under its name"))
        return;
    while (advance(cursor) != YAML_MAPPING_END_EVENT &&
           expect(cursor, YAML_SCALAR_EVENT, "a setting's name")) {
        char *name = scalar_of(cursor);
        if (advance(cursor) != YAML_SEQUENCE_START_EVENT)
            read_value(cursor, pool, name);
        else
            while (advance(cursor) != YAML_SEQUENCE_END_EVENT && !cursor->source->error_count)
                read_value(cursor, pool, name);
        free(name);
    }
}

static void read_pools(struct cursor *cursor, struct twemproxy_file *file)
{
    yaml_event_type_t type = advance(cursor);
    while (type == YAML_STREAM_START_EVENT || type == YAML_DOCUMENT_START_EVENT)
        type = advance(cursor);
    expect(cursor, YAML_MAPPING_START_EVENT, "twemproxy pools, each starting with `NAME:`");

    while (advance(cursor) != YAML_MAPPING_END_EVENT &&
           expect(cursor, YAML_SCALAR_EVENT, "a pool's name")) {
        file->pools = xreallocarray(file->pools, file->pool_count + 1, sizeof *file->pools);
        struct twemproxy_pool *pool = &file->pools[file->pool_count++];
        *pool = (struct twemproxy_pool){.name = scalar_of(cursor), .line = line_of(cursor)};
        read_pool(cursor, pool);
    }
    if (advance(cursor) == YAML_DOCUMENT_END_EVENT)
        advance(cursor);
    if (expect(cursor, YAML_STREAM_END_EVENT, "one YAML document only") && !file->pool_count)
        report_error(cursor->source, 1, "the file has no pool");
}

bool twemproxy_read(struct twemproxy_file *file, struct source *source, const char *text,
                    size_t length)
{
    *file = (struct twemproxy_file){0};
    struct cursor cursor = {.source = source};
    allocated(yaml_parser_initialize(&cursor.parser) ? &cursor.parser : NULL);
    yaml_parser_set_input_string(&cursor.parser, (const unsigned char *)text, length);
    read_pools(&cursor, file);
    yaml_event_delete(&cursor.event);
    yaml_parser_delete(&cursor.parser);
    return !source->error_count;
}

void twemproxy_free(struct twemproxy_file *file)
{
    for (size_t i = 0; i < file->pool_count; i++) {
        struct twemproxy_pool *pool = &file->pools[i];
        for (size_t j = 0; j < pool->entry_count; j++) {
            free(pool->entries[j].name);
            free(pool->entries[j].value);
        }
        free(pool->entries);
        free(pool->name);
    }
    free(file->pools);
}
