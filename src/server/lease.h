/*
 * A lease is this proxy's right to serve a domain's pools for a short time after it has read their
 * map. The janitor thread renews it, and any thread may read it. See docs/map.md.
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"
#include "base/loop.h"

struct flush_note {
    uint32_t space; /* of the one pool that is flushed, or 0 for the whole domain */
    uint64_t due;   /* 0 if it was not delayed */
    struct flush_note *next;
};

struct lease {
    /* Read for every request. A term is one placement stage, as this process counts them. */
    _Atomic uint64_t term;
    _Atomic uint64_t until[2]; /* the end of its lease and the previous term's, by term % 2 */
    _Atomic bool is_written;   /* some client has written, so servers can hold old copies */

    _Atomic bool is_refused; /* none will be granted, so nobody waits for it */

    /* Writes or a flush have gone by another map, and no record has their keys. */
    _Atomic bool has_unplaced_loss;

    /* Clients' flushes. Each is answered once the map is back on the servers. */
    struct flush_note *_Atomic flush_notes; /* the newest first, until the janitor takes them */
    _Atomic uint64_t flushes_noted;         /* rises after a note is added */
    _Atomic uint64_t flushes_posted;

    bool sweeps; /* the janitor's: this proxy leads, and the domain's keys are moving */
};

/* A lease that never ends, for pools without a map: mirrors, and those of the offline commands. */
extern struct lease lease_for_ever;

/* Main thread, while no other runs. leases_wake() runs `on_wake` on `loop`, unless that is NULL. */
void leases_set_janitor(struct loop *loop, void (*on_wake)(void));

/* Any thread. Makes the janitor begin a round now, since it has something to post in a map. */
void leases_wake(void);

/* Notes a client's write. The first one wakes the janitor, which sets `is_written` in the map. */
static inline void lease_note_write(struct lease *lease)
{
    if (!lease->is_written) {
        lease->is_written = true;
        leases_wake();
    }
}

/* Notes a client's flush. Returns the `flushes_posted` at which the client may be answered. */
uint64_t lease_note_flush(struct lease *lease, uint32_t space, uint64_t due);

/* The notes so far, the oldest first. The caller frees each. */
struct flush_note *lease_take_flushes(struct lease *lease);
