/*
 * Lists a server's keys, and runs a job on each that is not where it should be, at a measured pace.
 * Sweeps and refills consist of walks. One walk lists at a time, and they take turns.
 */
#pragma once

#include <sys/queue.h>

#include "map/key_queue.h"
#include "map/relocate.h"

struct walk {
    /* The owner sets these, and renews `pool` whenever the view changes. */
    const struct pool *pool;
    struct server *server;
    enum relocation_need (*need)(const struct walk *walk, const struct dumped_key *key);
    unsigned server_count; /* how many servers are walked within the pool's `handover` time */
    uint64_t resume_at;    /* of its first or next turn */

    /* The owner may read these. */
    bool is_done;             /* a whole pass has left nothing to do */
    bool has_filled_replicas; /* a whole pass has reached them all */
    double share;             /* how much of the first pass is over, from 0 to 1 */
    uint64_t keys_scanned;
    uint64_t keys_lost;     /* since no replica would take them */
    bool has_refused_items; /* some replica would not take one */
    bool was_hindered;      /* in the last pass */
    char refusal[200];      /* why the server will not list its keys, or empty */

    struct slice slice;   /* that this pass has come to */
    bool found_misplaced; /* in this pass */
    bool is_hindered;     /* in this pass, by an owner that is down or not in */
    uint64_t busy_since;  /* of the server's crawler, or 0 */
    TAILQ_ENTRY(walk) entry;
};

/* The rest of `walk` starts zeroed. It must stay in place until walk_stop(). */
void walk_start(struct walk *walk);
void walk_stop(struct walk *walk);

/* Call often. Starts the listings and the jobs that the pace allows. */
void walks_tick(void);

/* For an upgrade: the jobs that are under way end, and no others start. */
void walks_halt(void);
