/*
 * The roll call: which proxies run, what their files say, and which servers fail for them. Whoever
 * calls it leads. It only advises, so nothing goes stale if it is wrong. See docs/map.md.
 *
 * The item has a line for each proxy, the leader's first, and the leader's notes:
 *
 *   ID FILE FORCED WRITTEN ASKS FAILING NAME
 *   % SERVERS_SWEPT SERVERS_TO_SWEEP REFILLED_PERCENT KEYS_MOVED
 *   ! ADDRESS<tab>REASON
 */
#pragma once

#include "map/tracker.h"

#define ROLL_SUFFIX "/roll"

/* How many servers have the item. */
enum { ROLL_SITES = 3 };

enum { FAILING_WORDS = 4 };

/* One proxy's line. */
struct roll_entry {
    uint32_t id;
    uint64_t file_id;
    bool is_forced;
    bool has_written;                /* its lease's `is_written` */
    bool asks;                       /* it wants a server that fails for it taken out */
    uint64_t failing[FAILING_WORDS]; /* a bit for each server, by its address's hash */
    char name[PROXY_NAME_SIZE];
};

struct roll_entries {
    struct roll_entry *list;
    size_t count;
    bool is_cut_short; /* the roll was long, so proxies with nothing new added no line */
};

struct roll_notes {
    unsigned servers_swept;
    unsigned servers_to_sweep;
    unsigned refilled_percent;
    uint64_t keys_moved;
    struct waits waits; /* for servers */
};

struct roll {
    bool leads;
    bool has_leader;              /* this proxy or another */
    uint64_t since;               /* when the roll in progress was first seen */
    uint64_t age;                 /* of that one */
    struct roll_entries present;  /* on that one so far, this proxy included */
    struct roll_entries complete; /* on the last whole one that this proxy has called; or none */
    struct roll_notes notes;      /* the leader's: read from it, or for this proxy to fill */

    uint32_t id; /* of its own call */
    uint64_t resigned_until;
};

void roll_free(struct roll *roll);

/* Takes in a site's answer to a read of the roll's item. */
void roll_note(struct site *site, const struct own_reply *reply);

/* After a clean round. Answers another proxy's roll call, or calls one if `has_work`. */
void roll_advance(struct tracker *tracker, bool has_work);

/* Leaves the lead to others for a while. */
void roll_resign(struct tracker *tracker);

/* Whether the line says that the server fails for its proxy. */
bool roll_entry_fails(const struct roll_entry *entry, const struct site *site);
const struct roll_entry *roll_entries_find(const struct roll_entries *entries, uint32_t id);

/* Whether the server works for any of these proxies. */
bool roll_entries_reach(const struct roll_entries *entries, const struct site *site);
