/* The first line of a server's reply, and whether it can be the answer to a command. */
#pragma once

#include "protocol/command.h"
#include "protocol/text.h"

enum { REPLY_LINE_LIMIT = 2048, REPLY_DATA_LIMIT = 1 << 30, REPLY_GROWTH = 20 };

enum reply_kind {
    REPLY_VALUE,
    REPLY_END,
    REPLY_STORED,
    REPLY_NOT_STORED,
    REPLY_EXISTS,
    REPLY_NOT_FOUND,
    REPLY_DELETED,
    REPLY_TOUCHED,
    REPLY_OK,
    REPLY_NUMBER,
    REPLY_VERSION,
    REPLY_STAT,
    REPLY_VA,
    REPLY_HD,
    REPLY_EN,
    REPLY_NS,
    REPLY_EX,
    REPLY_NF,
    REPLY_ME,
    REPLY_MN,
    REPLY_CLIENT_ERROR,
    REPLY_SERVER_ERROR,
};

/* What a reply says of its item. A field that it does not give is 0. */
struct item_fields {
    uint64_t cas; /* as the server counts */
    uint32_t client_flags;
    int32_t lifetime;     /* seconds left, or -1 for ever */
    uint32_t size;        /* in the server's memory, from `me` */
    uint16_t line_length; /* of the line as it is passed on, which the value follows */
    bool base64 : 1;
    bool marked : 1; /* stale, or being refilled */
    bool won : 1;    /* the right to refill it went to this reader */
};

struct reply {
    enum reply_kind kind;
    struct span line;      /* with its CRLF */
    struct span arguments; /* what follows the first word */
    struct span key;       /* of a VALUE */
    struct span cas;       /* the digits of a CAS token, if it has one */
    size_t data_length;    /* of the block that follows, with its CRLF; or 0 */
    struct item_fields item;
};

enum reply_status { REPLY_COMPLETE, REPLY_INCOMPLETE, REPLY_MALFORMED };

enum reply_status reply_parse(struct reply *reply, struct span input);

/*
 * Parses the answer to `command`, which may be NULL, and takes its line off `input` once that is
 * complete. memcached can echo a key that it was sent in base64 as raw bytes, even ones that end a
 * line. The reply then points into `mended`, where the key is base64 again.
 */
enum reply_status reply_take(struct reply *reply, struct span *input, const struct command *command,
                             char mended[REPLY_LINE_LIMIT]);

bool reply_suits_verb(const struct reply *reply, enum verb verb);

/* Checks the kind, and the key and opaque token of a meta reply that echoes them. */
bool reply_answers(const struct reply *reply, const struct command *command);

/* Whether `noreply` or `q` keeps a reply of this kind from the client. */
bool reply_is_silenced(enum reply_kind kind, const struct command *command);

/* Writes the line with `cas_offset` added to its token. It grows by REPLY_GROWTH at most. */
char *reply_write_line(char *out, const struct reply *reply, uint64_t cas_offset);

/*
 * A binary client needs no line, so its reply is kept packed, unless it is an error: the token and
 * the client flags, then the value or a counter's digits if there are any, then CRLF.
 */
enum { PACKED_FIELDS_SIZE = sizeof(uint64_t) + sizeof(uint32_t) };

struct packed_reply {
    uint64_t cas; /* as the client sees it */
    uint32_t client_flags;
    struct span value;
};

static inline char *reply_pack_fields(char *out, uint64_t cas, uint32_t client_flags)
{
    return mempcpy(mempcpy(out, &cas, sizeof cas), &client_flags, sizeof client_flags);
}

static inline struct packed_reply reply_unpack(struct span bytes)
{
    struct packed_reply packed = {.value = span_after(bytes, PACKED_FIELDS_SIZE)};
    packed.value.length -= strlen("\r\n");
    memcpy(&packed.cas, bytes.start, sizeof packed.cas);
    memcpy(&packed.client_flags, bytes.start + sizeof packed.cas, sizeof packed.client_flags);
    return packed;
}

/* Finds a flag among the words of a meta reply. `token` may be NULL. */
bool reply_find_flag(struct span flags, char letter, struct span *token);

static inline bool command_find_flag(const struct command *command, char letter, struct span *token)
{
    return reply_find_flag((struct span){command->flags, command->flags_length}, letter, token);
}

static inline bool reply_is_error(enum reply_kind kind)
{
    return kind == REPLY_CLIENT_ERROR || kind == REPLY_SERVER_ERROR;
}

static inline bool reply_is_miss(enum reply_kind kind)
{
    return kind == REPLY_END || kind == REPLY_EN;
}
