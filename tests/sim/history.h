/* All that the checker knows: what clients asked and were told, and what was done to the world. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "machine.h"

/* Of a copy lock whose holder is gone. */
#define LOCK_LIFETIME (3 * SECOND + setup.timeout / SECOND * SECOND)

/* A proxy reaches a server that has returned with its next probe. */
#define PROBE_TIME (SECOND + setup.timeout)

/* For which a proxy waits for a write that it has given up: see backend/abandoned.h. */
#define LATE_WRITE_TIME (5 * SECOND + PROBE_TIME)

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

enum ending {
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

/* One proxy from its start to its end, and so one memory of failed writes. */
struct life {
    unsigned process;
    uint64_t from;
    uint64_t until;
    uint64_t first_lease; /* or NEVER */
};

/* One command, or one key of a multiget. */
struct operation {
    unsigned id;         /* rises in the order of sending */
    unsigned connection; /* never reused */
    unsigned process;    /* that it was sent to */
    struct key *key;     /* NULL for a flush and the like */
    unsigned servers;    /* of all pools, when it was sent */
    bool meets_outage;   /* some server was out or joining then */
    const struct life *life;
    enum action action;
    const char *line;
    int64_t lifetime; /* the most that it gives the item, in microseconds; or a flush's delay */
    uint64_t edit;    /* its bit, if it is one */
    const struct operation *token_source; /* the read whose CAS token it compares, or NULL */

    uint64_t sent;
    uint64_t answered;
    uint64_t allowed_from; /* when it reached the head of its client's line */
    unsigned requests;     /* how many the client has waited for since */
    enum ending result;
    struct version seen;
    uint64_t token;

    /* See errors.h. */
    uint64_t settled; /* when it has had its effect for every proxy */
    bool is_told;     /* to the others, for sure */
};

struct key {
    char name[16];
    unsigned bit;
    bool is_counter;
    unsigned homes;                    /* these two have a bit for each server */
    unsigned holders;                  /* every home that it has had */
    uint64_t held_until[SERVER_COUNT]; /* when it left the last of the placements, or NEVER */
    const struct operation *edits[EDITS_MAX];
    unsigned edit_count;
    const struct operation *last_token; /* the latest read that gave one, or NULL */
};

enum fault_kind {
    FAULT_SERVER,
    FAULT_PARTITION,
    FAULT_FREEZE,   /* of a proxy. These last three may cost time, but no item. */
    FAULT_EVICTION, /* of the proxy's own items */
    FAULT_DELAY,
};

/* What a server loses by a fault. Each includes the one before. */
enum harm { HARM_NONE, HARM_ITEMS, HARM_TOKENS /* it gives out the same ones again */ };

/* A time in which some servers, or some proxies' view of them, were not well. */
struct fault {
    enum fault_kind kind;
    unsigned servers;
    unsigned processes;
    uint64_t from;
    uint64_t ends;
    uint64_t until;   /* when the proxies must have got over it */
    uint64_t reached; /* when one of the proxies next got through to the server */
    enum harm harm;
};

/* A change of placement. */
struct change {
    uint32_t id;
    uint64_t epoch;
    uint64_t at;
    uint64_t until; /* when all had switched */
    uint64_t over;  /* when its hand-over ended */
    unsigned moved; /* a bit for each key whose homes it changed */
    uint64_t handover[KEYS_MAX];
    bool sweep[KEYS_MAX];
};

struct annals {
    struct key keys[KEYS_MAX];
    struct operation *operations[OPERATIONS_MAX];
    size_t operation_count;
    struct fault faults[UPHEAVALS_MAX];
    size_t fault_count;
    struct change changes[UPHEAVALS_MAX];
    size_t change_count;
    struct life lives[UPHEAVALS_MAX];
    size_t life_count;
    unsigned servers; /* of all pools, now */
    unsigned stage;   /* of the newest map that any proxy has gone by */
    uint64_t epoch;   /* of that map */
    size_t outage_count;
    unsigned first_proxy;   /* that went by it */
    uint64_t last_cleaning; /* when a map last had a server that was to lose all its keys */
    bool map_is_written;    /* some map has said that clients have written */
    unsigned unreached; /* a bit for each server that may have a fault whose `reached` is to come */
    uint64_t promise_ends; /* or NEVER: nothing later is judged */
};

extern struct annals history;

/* Makes up the keys. */
void history_start(void);

struct operation *history_add_operation(unsigned connection, struct key *key, enum action action);

/* The operations on its key that were under way for other clients at the same time. */
unsigned history_count_rivals(const struct operation *operation);

#define FOR_EACH_FAULT(name)                                                                    \
    for (struct fault * (name) = history.faults; (name) < history.faults + history.fault_count; \
         (name)++)

/* How long a claim whose proxy has gone, or is cut off, can hold up the map and the leases. */
uint64_t history_claim_time(void);

/* Each of these begins now. */
void history_add_fault(unsigned servers, uint64_t duration, enum harm harm);
void history_add_partition(unsigned processes, unsigned server, uint64_t duration);
void history_add_freeze(unsigned process, uint64_t duration);
void history_add_delay(unsigned processes, uint64_t duration);
void history_add_thinning(void);
void history_add_eviction(unsigned servers);
void history_begin_life(unsigned process);

/* The server has run a command of that proxy. */
void history_note_reached(unsigned process, unsigned server);

/* Records that are full cost a server all its keys. */
void history_add_overflow(uint64_t from, uint64_t until);

void history_end_life(unsigned process);
struct life *history_life_of(unsigned process);

/* Whether any of the servers had a fault at some time between the two instants. */
bool history_has_fault(unsigned servers, uint64_t from, uint64_t until);

/* Whether any of these proxies had a cause of its own to be slow then. */
bool history_has_delay(unsigned processes, uint64_t from, uint64_t until);
