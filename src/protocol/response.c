#include "protocol/response.h"

#include "base/alloc.h"

/* Stands in for the token that a classic command does not return. 0 would make a CAS always win. */
#define UNKNOWN_TOKEN ((uint64_t)INT64_MAX)

enum { WORTH_SLICING = 8 << 10 };

static const struct span nothing = {"", 0};

struct response {
    enum status status;
    uint64_t cas;
    size_t extras_length;
    size_t key_length;
    size_t value_length;
};

static inline char *put_header(char *out, const struct envelope *envelope, struct response response)
{
    size_t body_length = response.extras_length + response.key_length + response.value_length;
    struct header header = {.magic = MAGIC_RESPONSE,
                            .opcode = envelope->opcode,
                            .key_length = htobe16((uint16_t)response.key_length),
                            .extras_length = (uint8_t)response.extras_length,
                            .status = htobe16((uint16_t)response.status),
                            .body_length = htobe32((uint32_t)body_length),
                            .opaque = envelope->opaque,
                            .cas = htobe64(response.cas)};
    return mempcpy(out, &header, sizeof header);
}

static void write_small(struct outbuf *out, const struct envelope *envelope, enum status status,
                        uint64_t cas, struct span key, struct span value)
{
    char *end = outbuf_reserve(out, sizeof(struct header) + key.length + value.length);
    end = put_header(end, envelope, (struct response){status, cas, 0, key.length, value.length});
    outbuf_commit(out, mempcpy(mempcpy(end, key.start, key.length), value.start, value.length));
}

static void write_success(struct outbuf *out, const struct envelope *envelope, uint64_t cas,
                          struct span value)
{
    if (!opcodes[envelope->opcode].quiet)
        write_small(out, envelope, STATUS_SUCCESS, cas, nothing, value);
}

/* memcached's own. Any other status takes its words from the server's line. */
static const char *const status_words[UINT8_MAX + 1] = {
    [STATUS_NOT_FOUND] = "Not found",
    [STATUS_EXISTS] = "Data exists for key.",
    [STATUS_TOO_LARGE] = "Too large.",
    [STATUS_INVALID] = "Invalid arguments",
    [STATUS_NOT_STORED] = "Not stored.",
    [STATUS_NOT_A_NUMBER] = "Non-numeric server-side value for incr or decr",
    [STATUS_AUTH_ERROR] = "Auth failure.",
    [STATUS_UNKNOWN_COMMAND] = "Unknown command",
};

void response_write_error(struct outbuf *out, const struct envelope *envelope, enum status status)
{
    const char *words = status_words[status];
    write_small(out, envelope, status, 0, nothing, (struct span){words, strlen(words)});
}

static inline void write_item(struct outbuf *out, const struct envelope *envelope, struct span key,
                              const struct packed_reply *item, struct block *reply)
{
    uint32_t client_flags = htobe32(item->client_flags);
    bool copies = item->value.length < WORTH_SLICING;
    char *end = outbuf_reserve(out, sizeof(struct header) + sizeof client_flags + key.length +
                                        (copies ? item->value.length : 0));
    end = put_header(end, envelope,
                     (struct response){STATUS_SUCCESS, item->cas, sizeof client_flags, key.length,
                                       item->value.length});
    end = mempcpy(mempcpy(end, &client_flags, sizeof client_flags), key.start, key.length);
    outbuf_commit(out, copies ? mempcpy(end, item->value.start, item->value.length) : end);
    if (copies)
        return;
    struct block *value = block_slice(reply, reply->start + PACKED_FIELDS_SIZE);
    value->end = value->start + item->value.length;
    outbuf_append_block(out, value);
    block_release(&value);
}

static void write_counter(struct outbuf *out, const struct envelope *envelope,
                          const struct packed_reply *item)
{
    uint64_t number;
    if (!text_to_u64(item->value, &number)) {
        response_write_error(out, envelope, STATUS_NOT_A_NUMBER);
        return;
    }
    number = htobe64(number);
    write_success(out, envelope, item->cas, (struct span){(const char *)&number, sizeof number});
}

static void write_miss(struct outbuf *out, const struct envelope *envelope, struct span key)
{
    const struct opcode_info *info = &opcodes[envelope->opcode];
    if (info->quiet && verbs[info->verb].traits & TRAIT_RETRIEVAL)
        return;
    if (info->returns_key)
        write_small(out, envelope, STATUS_NOT_FOUND, 0, key, nothing);
    else
        response_write_error(out, envelope, STATUS_NOT_FOUND);
}

static enum status status_of_not_stored(const struct envelope *envelope)
{
    enum verb verb = opcodes[envelope->opcode].verb;
    if (verb == VERB_ADD)
        return STATUS_EXISTS;
    return verb == VERB_REPLACE ? STATUS_NOT_FOUND : STATUS_NOT_STORED;
}

static void write_hit(struct outbuf *out, const struct envelope *envelope, struct span key,
                      enum reply_kind kind, struct block *reply)
{
    const struct opcode_info *info = &opcodes[envelope->opcode];
    struct packed_reply item = reply_unpack(block_span(reply));
    if (kind == REPLY_STORED || kind == REPLY_TOUCHED || kind == REPLY_NUMBER)
        item.cas = UNKNOWN_TOKEN;
    if (info->verb == VERB_GET || info->verb == VERB_GAT || info->verb == VERB_TOUCH)
        write_item(out, envelope, info->returns_key ? key : nothing, &item, reply);
    else if (info->verb == VERB_INCR || info->verb == VERB_DECR)
        write_counter(out, envelope, &item);
    else
        write_success(out, envelope, info->verb == VERB_DELETE ? 0 : item.cas, nothing);
}

void response_write_packed(struct outbuf *out, const struct envelope *envelope, struct span key,
                           enum reply_kind kind, struct block *reply)
{
    switch (kind) {
    case REPLY_END:
    case REPLY_EN:
    case REPLY_NF:
    case REPLY_NOT_FOUND:
        write_miss(out, envelope, key);
        break;
    case REPLY_EX:
    case REPLY_EXISTS:
        response_write_error(out, envelope, STATUS_EXISTS);
        break;
    case REPLY_NS:
    case REPLY_NOT_STORED:
        response_write_error(out, envelope, status_of_not_stored(envelope));
        break;
    default:
        write_hit(out, envelope, key, kind, reply);
    }
}

/* The first row that starts the line counts. */
static const struct {
    const char *start;
    enum status status;
} errors[] = {
    {"SERVER_ERROR object too large", STATUS_TOO_LARGE},
    {"SERVER_ERROR out of memory", STATUS_OUT_OF_MEMORY},
    {"SERVER_ERROR Out of memory", STATUS_OUT_OF_MEMORY},
    {"SERVER_ERROR meta commands need", STATUS_NOT_SUPPORTED},
    {"SERVER_ERROR no pool", STATUS_INTERNAL_ERROR},
    {"SERVER_ERROR another proxy is creating", STATUS_EXISTS},
    {"SERVER_ERROR", STATUS_TEMPORARY_FAILURE},
    {"NOT_STORED", STATUS_EXISTS}, /* an `add` that another proxy's has beaten */
    {"CLIENT_ERROR cannot increment", STATUS_NOT_A_NUMBER},
    {"CLIENT_ERROR flush_all not allowed", STATUS_AUTH_ERROR},
    {"CLIENT_ERROR", STATUS_NOT_SUPPORTED},
    {"ERROR", STATUS_NOT_FOUND}, /* no such group of statistics */
};

/* Takes the next word off `rest`, and the space after it. */
static struct span take_word(struct span *rest)
{
    struct span word = span_next_word(rest);
    *rest = span_after(*rest, rest->length > 0);
    return word;
}

static void write_line(struct outbuf *out, const struct envelope *envelope, struct span line)
{
    struct span rest = line;
    struct span word = take_word(&rest);
    if (span_is(word, "STAT") || span_is(word, "ITEM")) {
        struct span name = take_word(&rest);
        write_small(out, envelope, STATUS_SUCCESS, 0, name, rest);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(errors); i++) {
        if (!span_starts_with(line, errors[i].start))
            continue;
        if (status_words[errors[i].status])
            response_write_error(out, envelope, errors[i].status);
        else
            write_small(out, envelope, errors[i].status, 0, nothing, rest);
        return;
    }
    write_success(out, envelope, 0, rest);
}

void response_write_text(struct outbuf *out, const struct envelope *envelope, struct span lines)
{
    for (struct span line; span_next_line(&lines, &line);)
        write_line(out, envelope, line);
}
