/* The earlier placements that one pool still has to reckon with. Part of a snapshot. */
#pragma once

#include <time.h>

#include "cluster/layout.h"

enum {
    HANDOVER_LAYOUTS_READ = 4, /* the newest earlier placements, which a miss looks at */
    HANDOVER_LAYOUTS_MAX = 32, /* those at which writes delete */
    HANDOVER_OWNERS_MAX = REPLICAS_MAX * HANDOVER_LAYOUTS_MAX,
    HANDOVER_FORGOTTEN_MAX = 256,
};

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
    _Atomic unsigned servers_given_up; /* of those: dead ones, whose items are lost */
    _Atomic unsigned servers_refusing; /* to list their keys, as of now */
    double furthest;                   /* the main thread's: see handover_fraction() */
    time_t ended_at;   /* the main thread's; 0 until a snapshot has gone on without it */
    uint64_t change;   /* a group's, that it belongs to; or 0 */
    bool start_logged; /* these two are the janitor's */
    bool end_logged;
};

struct handover {
    struct handover_progress *progress;            /* NULL when the pool is not handing over */
    struct layout *previous[HANDOVER_LAYOUTS_MAX]; /* newest first */
    size_t previous_count;
    struct server **forgotten; /* of layouts no longer in `previous`: only a sweep visits them */
    size_t forgotten_count;
    struct server **servers; /* every server that may hold a key from an earlier placement */
    size_t server_count;
    bool held_open; /* by `handover_with` or a group; the two times below are then UINT64_MAX */
    uint64_t started;
    uint64_t moves_until;
    uint64_t deletes_until;
    struct handover_progress *ended; /* the pool's last one, while it has no other; or NULL */
    bool ended_lately;               /* no reload has come since */
};

static inline enum handover_phase handover_phase(const struct handover *handover, uint64_t now)
{
    if (!handover->progress)
        return HANDOVER_NONE;
    return now < handover->moves_until ? HANDOVER_MOVING : HANDOVER_DELETING;
}

/* Whether a sweep has left nothing that can be read at the previous owners. */
static inline bool handover_is_swept(const struct handover *handover)
{
    return handover->progress && handover->progress->sweep == SWEEP_DONE;
}

/* Whether a hit may still depend on a previous owner. Once not, removed servers can go. */
static inline bool handover_needs_servers(const struct handover *handover, uint64_t now)
{
    return handover_phase(handover, now) == HANDOVER_MOVING && !handover_is_swept(handover);
}

/* A layout, and a hand-over for each of its pools. */
struct routing {
    struct layout *layout;
    const struct handover *handovers;
};

/* Main thread. Works out the hand-over of `pool`, whose layout follows `before`, if that has one.
 */
void handover_init(struct handover *handover, const struct pool *pool, const struct layout *layout,
                   struct routing before, struct layout *peer, uint64_t now);

/* The placements beside the current one, as a group has agreed them. It alone ends their hand-over.
 */
struct shared_history {
    struct layout *const *others; /* newest first, bound to servers */
    size_t other_count;
    uint64_t change; /* names the hand-over */
    bool held_open;  /* some members route by one of the others */
    bool moves;      /* else writes only delete there */
    uint64_t age;    /* of this stage */
};

/* handover_init() for a member of a group. */
void handover_init_shared(struct handover *handover, const struct pool *pool,
                          const struct layout *layout, struct routing before,
                          const struct shared_history *shared, uint64_t now);

void handover_destroy(struct handover *handover);

/* Main thread. From 0 to 1, when the previous owners are no longer needed. It never falls. */
double handover_fraction(const struct handover *handover, uint64_t now);

bool handover_has_server(const struct handover *handover, const struct server *server);

/* The key's replicas under the placements from `first` up to `end`. Servers may repeat. */
size_t handover_previous_owners(const struct handover *handover, size_t first, size_t end,
                                uint32_t space, const char *key, size_t length,
                                const struct member *owners[HANDOVER_OWNERS_MAX]);

/* Whether `other` sends every key of `pool` to the same servers as `layout` does. */
bool pool_placed_alike(const struct pool *pool, const struct layout *layout,
                       const struct layout *other);
