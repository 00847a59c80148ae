/* A validated command, and its canonical form on the wire. */
#pragma once

#include "protocol/text.h"

enum {
    KEY_MAX = 250,
    META_FLAGS_MAX = 256,
    COMMAND_LINE_MAX = 768,
    RELATIVE_EXPTIME_MAX = 30 * 24 * 3600, /* larger times are Unix timestamps */
};

#define ERROR_INVALID_FLAG "CLIENT_ERROR invalid flag\r\n"

/* X(identifier, name, traits). Meta flags adjust the traits of each command. */
#define VERB_TABLE(X)                                                                          \
    X(GET, "get", TRAIT_RETRIEVAL | TRAIT_READS | TRAIT_REPEATABLE | TRAIT_CACHEABLE)          \
    X(GETS, "gets", TRAIT_RETRIEVAL | TRAIT_READS | TRAIT_REPEATABLE | TRAIT_VERSIONED)        \
    X(GAT, "gat", TRAIT_RETRIEVAL | TRAIT_READS | TRAIT_WRITES | TRAIT_REPEATABLE)             \
    X(GATS, "gats",                                                                            \
      TRAIT_RETRIEVAL | TRAIT_READS | TRAIT_WRITES | TRAIT_REPEATABLE | TRAIT_VERSIONED)       \
    X(SET, "set", TRAIT_VALUE | TRAIT_WRITES | TRAIT_REPEATABLE | TRAIT_OVERWRITES)            \
    X(ADD, "add", TRAIT_VALUE | TRAIT_WRITES | TRAIT_ONLY_CREATES)                             \
    X(REPLACE, "replace", TRAIT_VALUE | TRAIT_WRITES)                                          \
    X(APPEND, "append", TRAIT_VALUE | TRAIT_WRITES)                                            \
    X(PREPEND, "prepend", TRAIT_VALUE | TRAIT_WRITES)                                          \
    X(CAS, "cas", TRAIT_VALUE | TRAIT_WRITES | TRAIT_COMPARES)                                 \
    X(DELETE, "delete", TRAIT_WRITES | TRAIT_REPEATABLE | TRAIT_DELETES)                       \
    X(INCR, "incr", TRAIT_WRITES)                                                              \
    X(DECR, "decr", TRAIT_WRITES)                                                              \
    X(TOUCH, "touch", TRAIT_WRITES | TRAIT_REPEATABLE)                                         \
    X(MG, "mg", TRAIT_META | TRAIT_READS | TRAIT_REPEATABLE | TRAIT_CACHEABLE)                 \
    X(MS, "ms", TRAIT_META | TRAIT_VALUE | TRAIT_WRITES | TRAIT_REPEATABLE | TRAIT_OVERWRITES) \
    X(MD, "md", TRAIT_META | TRAIT_WRITES | TRAIT_REPEATABLE | TRAIT_DELETES)                  \
    X(MA, "ma", TRAIT_META | TRAIT_WRITES)                                                     \
    X(ME, "me", TRAIT_META | TRAIT_READS | TRAIT_REPEATABLE | TRAIT_VERSIONED)                 \
    X(MN, "mn", 0)                                                                             \
    X(FLUSH_ALL, "flush_all", TRAIT_WRITES | TRAIT_REPEATABLE)                                 \
    X(VERSION, "version", TRAIT_REPEATABLE)                                                    \
    X(VERBOSITY, "verbosity", 0)                                                               \
    X(STATS, "stats", TRAIT_REPEATABLE)                                                        \
    X(QUIT, "quit", 0)

#define AS_VERB(identifier, ...) VERB_##identifier,
enum verb { VERB_TABLE(AS_VERB) VERB_COUNT };

enum trait {
    TRAIT_RETRIEVAL = 1 << 0, /* answered by VALUE lines and END */
    TRAIT_META = 1 << 1,
    TRAIT_VALUE = 1 << 2,        /* a data block follows the line */
    TRAIT_READS = 1 << 3,        /* a failure may pass for a miss */
    TRAIT_WRITES = 1 << 4,       /* may change the item */
    TRAIT_REPEATABLE = 1 << 5,   /* running it twice leaves the same item as running it once */
    TRAIT_OVERWRITES = 1 << 6,   /* neither its reply nor its effect depends on the old item */
    TRAIT_DELETES = 1 << 7,      /* removes the item, whatever it was */
    TRAIT_ONLY_CREATES = 1 << 8, /* never changes an item that exists */
    TRAIT_COMPARES = 1 << 9,     /* carries a CAS token, which an `mg` does without writing */
    TRAIT_VERSIONED = 1 << 10,   /* its reply has or hangs on a CAS token, or a right to refill */
    TRAIT_CACHEABLE = 1 << 11,   /* its reply stays the same while the item does */
    TRAIT_FENCED = 1 << 12,      /* only the server can tell if `q` hides the reply: `mn` follows */
    TRAIT_NEWER = 1 << 13,       /* has the flag E or x, which an older server refuses */
    TRAIT_BINARY = 1 << 14,      /* a binary client's, on a key: its reply is packed (reply.h) */
    TRAIT_OWN = 1 << 15,         /* the proxy's own: its lifetimes are in seconds, however long */
};

struct command {
    const char *key;   /* decoded, if it came as base64 */
    const char *flags; /* the meta flags that matter, but b, q and C, each after a space */
    uint64_t number;   /* a CAS token, or the delta of incr and decr */
    uint32_t space;    /* of the key: see placement/layout.h */
    uint32_t client_flags;
    int32_t exptime;
    uint32_t value_length; /* without the CRLF */
    uint16_t flags_length;
    uint16_t traits;
    uint8_t verb;
    uint8_t key_length;
    bool quiet; /* noreply, or the q flag */
    bool base64;
};

static inline struct span command_key(const struct command *command)
{
    return (struct span){command->key, command->key_length};
}

struct verb_info {
    char name[12];
    uint8_t name_length;
    uint16_t traits;
};

extern const struct verb_info verbs[VERB_COUNT];

/* A command of the proxy's own. Any key will do for a meta verb. */
struct command command_make(enum verb verb, const char *key, size_t key_length, const char *flags);

/*
 * Writes the line, at most COMMAND_LINE_MAX bytes, and returns its end. It always gets exactly one
 * reply: `noreply` and `q` are left out. `cas_offset` is taken off the CAS tokens.
 */
char *command_write(char *out, const struct command *command, uint64_t cas_offset);

/* Writes what a server says when `mg` or `me` misses, at most COMMAND_LINE_MAX bytes. */
char *command_write_miss(char *out, const struct command *command);

/* Whether it has a time over RELATIVE_EXPTIME_MAX, which a server takes for a Unix time. */
bool command_has_date(const struct command *command);

struct server_time {
    int64_t now;   /* a Unix time, rounded down */
    bool is_guess; /* the server does not tell, so this is the proxy's */
};

/*
 * Lets the command give an item at most `seconds` to live, unless that is 0, and turns the proxy's
 * own long lifetimes into dates. Uses `time` only for a command that has a date. `flags` holds the
 * changed meta flags.
 */
void command_cap_lifetime(struct command *command, int32_t seconds, struct server_time time,
                          char flags[META_FLAGS_MAX]);
