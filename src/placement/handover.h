/* The earlier placements under which a pool's keys may still lie. Part of a snapshot. */
#pragma once

#include <time.h>

#include "placement/layout.h"

enum { HANDOVER_LAYOUTS_MAX = 8, HANDOVER_OWNERS_MAX = REPLICAS_MAX * HANDOVER_LAYOUTS_MAX };

enum handover_phase {
    HANDOVER_NONE,
    HANDOVER_MOVING,   /* a miss asks the previous owners */
    HANDOVER_DELETING, /* writes still delete at the previous owners */
};

enum sweep_state { SWEEP_OFF, SWEEP_RUNNING, SWEEP_DONE, SWEEP_INCOMPLETE };

/* How far one hand-over has come. Every snapshot of that hand-over shares it. */
struct handover_progress {
    unsigned references;
    _Atomic uint64_t keys_moved;
    _Atomic uint64_t keys_scanned;
    _Atomic uint64_t keys_lost; /* by the sweep, because their new owner did not take them */
    _Atomic enum sweep_state sweep;
    _Atomic unsigned servers_to_sweep;
    _Atomic unsigned servers_swept;
    _Atomic unsigned servers_refusing; /* to list their keys, as of now */
    double furthest;                   /* the main thread's: see handover_fraction() */
    time_t ended_at;   /* the main thread's; 0 until a snapshot has gone on without it */
    uint32_t change;   /* the map's id for it */
    bool start_logged; /* these two are the janitor's */
    bool end_logged;
};

struct handover {
    struct handover_progress *progress;            /* NULL when the pool is not handing over */
    struct layout *previous[HANDOVER_LAYOUTS_MAX]; /* newest first */
    size_t previous_count;
    struct server **servers; /* every server that may hold a key from an earlier placement */
    size_t server_count;
    enum handover_phase phase;
    bool is_switching;               /* some proxies may route by one of the other placements */
    uint64_t started;                /* when this proxy saw the keys begin to move */
    struct handover_progress *ended; /* the pool's last one, while it has no other; or NULL */
    bool ended_lately;               /* no reload has come since */
};

/* Whether a hit may still depend on a previous owner. Once not, removed servers can go. */
static inline bool handover_needs_servers(const struct handover *handover)
{
    return handover->phase == HANDOVER_MOVING;
}

/* A layout, and a hand-over for each of its pools. */
struct routing {
    struct layout *layout;
    const struct handover *handovers;
};

/* The placements that a map has beside its current one. */
struct history {
    struct layout *others[HANDOVER_LAYOUTS_MAX]; /* newest first, bound to servers */
    size_t other_count;
    enum handover_phase phase;
    bool is_switching;
};

/* Main thread. Works out the hand-over of `pool`. `before` is all zeros at the start. */
void handover_init(struct handover *handover, const struct pool *pool, const struct layout *layout,
                   struct routing before, const struct history *history, uint64_t now);

void handover_destroy(struct handover *handover);

/* Main thread. From 0 to 1, when the previous owners are no longer needed. It never falls. */
double handover_fraction(const struct handover *handover, const struct pool *pool, uint64_t now);

bool handover_has_server(const struct handover *handover, const struct server *server);

/* The key's replicas under the other placements. Servers may repeat. */
size_t handover_previous_owners(const struct handover *handover, uint32_t space, const char *key,
                                size_t length, const struct node *owners[HANDOVER_OWNERS_MAX]);

/* Whether `other` sends every key of `pool` to the same servers as `layout` does. */
bool pool_placed_alike(const struct pool *pool, const struct layout *layout,
                       const struct layout *other);
