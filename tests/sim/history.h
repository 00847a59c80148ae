/* All that the checker knows: what clients asked and were told, and what was done to the world. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KEYS_MAX = 12, EDITS_MAX = 48, OPERATIONS_MAX = 2000, UPHEAVALS_MAX = 256 };

enum action {
    ACTION_READ,
    ACTION_SET,
    ACTION_ADD,
    ACTION_REPLACE, /* cas too */
    ACTION_EDIT,    /* append, prepend, incr and decr */
    ACTION_TOUCH,   /* gat too */
    ACTION_DELETE,
    ACTION_FLUSH,
    ACTION_OTHER,
    ACTION_COUNT
};

enum result {
    RESULT_UNKNOWN, /* no answer, which promises nothing */
    RESULT_DONE,    /* a hit, or a write that was made */
    RESULT_ABSENT,  /* refused or missed, for lack of an item */
    RESULT_PRESENT, /* refused because of the item that is there */
    RESULT_FAILED,  /* with an error */
    RESULT_SILENT,  /* under noreply: done or failed */
};

/* Every value says which write stored it, and which edits were made to it since. */
struct version {
    const struct operation *origin; /* NULL for no value */
    uint64_t edits;                 /* a bit for each of the key's `edits` */
};

/* One command, or one key of a multiget. */
struct operation {
    unsigned id;         /* rises in the order of sending */
    unsigned connection; /* never reused */
    unsigned process;    /* that it was sent to */
    struct key *key;     /* NULL for a flush and the like */
    unsigned homes;      /* of its key, when it was sent */
    enum action action;
    const char *line;
    int64_t lifetime; /* the most that it gives the item, in microseconds; or a flush's delay */
    uint64_t edit;    /* its bit, if it is one */
    const struct operation *token_source; /* the read whose CAS token it compares, or NULL */

    uint64_t sent;
    uint64_t answered;
    uint64_t allowed_from; /* when it reached the head of its client's line */
    unsigned requests;     /* how many the client has waited for since */
    enum result result;
    struct version seen;
    uint64_t token;

    /* In a group: see leeway.h. */
    bool is_excused;
    bool may_miss;
};

struct key {
    char name[16];
    unsigned bit;
    bool is_counter;
    unsigned homes;   /* these two have a bit for each server */
    unsigned holders; /* every home that it has had */
    const struct operation *edits[EDITS_MAX];
    unsigned edit_count;
    const struct operation *last_token; /* the latest read that gave one, or NULL */
};

/* A time in which some servers, or the proxy's view of them, were not well. */
struct fault {
    unsigned servers;
    uint64_t from;
    uint64_t until;
    bool reuses_tokens;
    unsigned spared_processes; /* these do not feel it with these keys */
    unsigned spared_keys;
};

/* A reload. */
struct change {
    uint64_t at;
    uint64_t until; /* the same, unless a group takes until then to switch */
    unsigned moved; /* a bit for each key whose homes it changed */
    bool cuts_handovers_short;
    uint64_t handover[KEYS_MAX];
    bool sweep[KEYS_MAX];
};

struct history {
    struct key keys[KEYS_MAX];
    struct operation *operations[OPERATIONS_MAX];
    size_t operation_count;
    struct fault faults[UPHEAVALS_MAX];
    size_t fault_count;
    struct change changes[UPHEAVALS_MAX];
    size_t change_count;
};

extern struct history history;

/* Makes up the keys. */
void history_start(void);

struct operation *history_add_operation(unsigned connection, struct key *key, enum action action);

/* The operations on its key that were under way through other proxies at the same time. */
unsigned history_count_rivals(const struct operation *operation);

/* The fault begins now. */
void history_add_fault(unsigned servers, uint64_t duration, bool reuses_tokens);

/* Whether any of the servers had a fault at some time between the two instants. */
bool history_has_fault(unsigned servers, uint64_t from, uint64_t until);

/* The same, but for the faults that spare this operation. */
bool history_troubles(const struct operation *operation, unsigned servers, uint64_t from,
                      uint64_t until);
