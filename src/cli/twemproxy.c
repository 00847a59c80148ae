#include "cli/twemproxy.h"

#include <string.h>
#include <yaml.h>

struct cursor {
    struct source *source;
    yaml_parser_t parser;
    yaml_event_t event;
};

static int line_of(const struct cursor *cursor)
{
    return (int)cursor->event.start_mark.line + 1;
}

static json_t *scalar_of(const struct cursor *cursor)
{
    return allocated(json_string_nocheck((const char *)cursor->event.data.scalar.value));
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

static void read_value(struct cursor *cursor, json_t *entries, json_t *name)
{
    if (expect(cursor, YAML_SCALAR_EVENT, "a plain value (one such as \"{}\" needs quotes)"))
        json_array_append_new(entries, json_pack("{s:O, s:i, s:o}", "name", name, "line",
                                                 line_of(cursor), "value", scalar_of(cursor)));
}

static void read_pool(struct cursor *cursor, json_t *pools)
{
    json_t *entries = allocated(json_array());
    json_array_append_new(pools, allocated(json_pack("{s:o, s:i, s:o}", "name", scalar_of(cursor),
                                                     "line", line_of(cursor), "entries", entries)));
    advance(cursor);
    if (!expect(cursor, YAML_MAPPING_START_EVENT, "a pool's settings, indented under its name"))
        return;
    while (advance(cursor) != YAML_MAPPING_END_EVENT &&
           expect(cursor, YAML_SCALAR_EVENT, "a setting's name")) {
        json_t *name = scalar_of(cursor);
        if (advance(cursor) != YAML_SEQUENCE_START_EVENT)
            read_value(cursor, entries, name);
        else
            while (advance(cursor) != YAML_SEQUENCE_END_EVENT && !cursor->source->error_count)
                read_value(cursor, entries, name);
        json_decref(name);
    }
}

static void read_pools(struct cursor *cursor, json_t *pools)
{
    yaml_event_type_t type = advance(cursor);
    while (type == YAML_STREAM_START_EVENT || type == YAML_DOCUMENT_START_EVENT)
        type = advance(cursor);
    expect(cursor, YAML_MAPPING_START_EVENT, "twemproxy pools, each starting with `NAME:`");

    while (advance(cursor) != YAML_MAPPING_END_EVENT &&
           expect(cursor, YAML_SCALAR_EVENT, "a pool's name"))
        read_pool(cursor, pools);
    if (advance(cursor) == YAML_DOCUMENT_END_EVENT)
        advance(cursor);
    if (expect(cursor, YAML_STREAM_END_EVENT, "one YAML document only") &&
        json_array_size(pools) == 0)
        report_error(cursor->source, 1, "the file has no pool");
}

json_t *twemproxy_read(struct source *source, const char *text, size_t length)
{
    json_t *pools = allocated(json_array());
    struct cursor cursor = {.source = source};
    allocated(yaml_parser_initialize(&cursor.parser) ? &cursor.parser : NULL);
    yaml_parser_set_input_string(&cursor.parser, (const unsigned char *)text, length);
    read_pools(&cursor, pools);
    yaml_event_delete(&cursor.event);
    yaml_parser_delete(&cursor.parser);
    if (!source->error_count)
        return pools;
    json_decref(pools);
    return NULL;
}
