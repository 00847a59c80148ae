#include "cli/mcrouter/document.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define MOVING_MEMBERS                                                                    \
    "salt shard_splits bucketize useBucketHashSelector weights_rv inherit port_override " \
    "additional_fanout keep_routing_prefix"

/* Goes over the text once, to blank what JSON lacks and to note lines, which jansson does not. */
struct scanner {
    char *at, *end;
    int line;
    json_t *lines; /* of each object, array, string and member's name, in order */
};

static bool scanner_sees(const struct scanner *scanner, const char *word)
{
    size_t length = strlen(word);
    return (size_t)(scanner->end - scanner->at) >= length && memcmp(scanner->at, word, length) == 0;
}

static void scanner_blank(struct scanner *scanner, size_t count)
{
    for (; count > 0; count--, scanner->at++) {
        if (*scanner->at == '\n')
            scanner->line++;
        else
            *scanner->at = ' ';
    }
}

/* Returns false if there is none. A comment that never ends is left for jansson to refuse. */
static bool scanner_blank_comment(struct scanner *scanner)
{
    bool is_block = scanner_sees(scanner, "/*");
    if (!is_block && !scanner_sees(scanner, "//"))
        return false;
    size_t rest = (size_t)(scanner->end - scanner->at);
    const char *last =
        is_block ? memmem(scanner->at + 2, rest - 2, "*/", 2) : memchr(scanner->at, '\n', rest);
    if (is_block && !last)
        return false;
    scanner_blank(scanner, last ? (size_t)(last - scanner->at) + (is_block ? 2 : 0) : rest);
    return true;
}

static void scanner_skip_string(struct scanner *scanner)
{
    while (scanner->at < scanner->end && *scanner->at++ != '"')
        scanner->at += scanner->at[-1] == '\\' && scanner->at < scanner->end;
}

static void scanner_run(struct scanner *scanner)
{
    if (scanner_sees(scanner, BYTE_ORDER_MARK))
        scanner_blank(scanner, strlen(BYTE_ORDER_MARK));
    char *previous = NULL;
    while (scanner->at < scanner->end) {
        if (scanner_blank_comment(scanner))
            continue;
        if (isspace((unsigned char)*scanner->at)) {
            scanner_blank(scanner, 1);
            continue;
        }
        char *token = scanner->at++;
        if ((*token == ']' || *token == '}') && previous && *previous == ',')
            *previous = ' ';
        if (*token == '[' || *token == '{' || *token == '"')
            json_array_append_new(scanner->lines, json_integer(scanner->line));
        if (*token == '"')
            scanner_skip_string(scanner);
        previous = token;
    }
}

struct identity {
    char text[24];
};

static struct identity identity_of(const json_t *value)
{
    struct identity identity;
    snprintf(identity.text, sizeof identity.text, "%p", (const void *)value);
    return identity;
}

/* Hands the scanner's lines out in its order. Returns the index of the next one. */
static size_t assign_lines(struct document *document, json_t *value, json_t *line,
                           const json_t *lines, size_t next)
{
    if (json_is_boolean(value) || json_is_null(value))
        return next; /* jansson has one of each for the whole file */
    json_object_set(document->lines, identity_of(value).text, line);
    next += !json_is_number(value);

    const char *name;
    json_t *member;
    json_object_foreach (value, name, member)
        next = assign_lines(document, member, json_array_get(lines, next), lines, next + 1);
    FOR_EACH_ELEMENT (item, value)
        next = assign_lines(document, item,
                            json_is_number(item) ? line : json_array_get(lines, next), lines, next);
    return next;
}

static bool holds(const char *text, size_t length, const char *word)
{
    return memmem(text, length, word, strlen(word));
}

/* JSON is YAML too, so a twemproxy file may also start with a brace. */
bool document_is_mcrouters(const char *text, size_t length)
{
    size_t start = 0;
    while (start < length && strchr(BYTE_ORDER_MARK " \t\r\n", text[start]))
        start++;
    if (start == length || text[start] != '{')
        return start < length && text[start] == '/';
    return (holds(text, length, "\"pools\"") || holds(text, length, "\"route")) &&
           !holds(text, length, "\"listen\"");
}

bool document_read(struct document *document, struct source *source, char *text, size_t length)
{
    struct scanner scanner = {text, text + length, 1, allocated(json_array())};
    scanner_run(&scanner);
    json_error_t error;
    *document = (struct document){
        .source = source,
        .root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error),
        .objects = allocated(json_array()),
    };
    document->lines = document_object(document);
    document->inline_pools = document_object(document);
    if (document->root)
        assign_lines(document, document->root, json_array_get(scanner.lines, 0), scanner.lines, 0);
    else
        report_error(source, error.line, "bad JSON: %s", error.text);
    json_decref(scanner.lines);
    return document->root;
}

void document_free(struct document *document)
{
    for (size_t i = 0; i < document->kept_count; i++)
        free(document->kept[i]);
    free(document->kept);
    json_decref(document->root);
    json_decref(document->objects);
}

int document_line(const struct document *document, const json_t *value)
{
    return (int)integer_in(document->lines, identity_of(value).text);
}

void *document_keep(struct document *document, void *memory)
{
    size_t count = document->kept_count++;
    if ((count & (count + 1)) == 0)
        document->kept = xreallocarray(document->kept, 2 * count + 1, sizeof *document->kept);
    return document->kept[count] = memory;
}

json_t *document_object(struct document *document)
{
    json_t *object = allocated(json_object());
    json_array_append_new(document->objects, object);
    return object;
}

static int member_line(const struct document *document, const json_t *object, const json_t *member)
{
    int line = document_line(document, member);
    return line ? line : document_line(document, object);
}

json_t *document_member(struct document *document, const json_t *object, const char *name,
                        json_type type)
{
    static const char *const nouns[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "a string",
                                        [JSON_INTEGER] = "a whole number"};
    json_t *member = json_object_get(object, name);
    if (!member || json_typeof(member) == type)
        return member;
    document_error(document, member_line(document, object, member), "%s must be %s", name,
                   nouns[type]);
    return NULL;
}

static bool is_listed(const char *name, const char *list)
{
    for (size_t length; *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
    }
    return false;
}

void document_report_unread(struct document *document, json_t *object, const char *read)
{
    const char *name;
    json_t *member;
    json_object_foreach (object, name, member) {
        bool is_off = json_is_false(member) || json_is_null(member) ||
                      (json_is_integer(member) && json_integer_value(member) == 0) ||
                      (json_is_string(member) && json_string_length(member) == 0);
        if (is_off || is_listed(name, read) || is_listed(name, "type name"))
            continue;
        int line = member_line(document, object, member);
        if (is_listed(name, MOVING_MEMBERS))
            document_error(document, line, "%s has no counterpart, and decides where keys go",
                           name);
        else
            document_warning(document, line, "%s has no counterpart, and is left out", name);
    }
}
