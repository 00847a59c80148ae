/*
 * This proxy's right to serve a domain's pools, which it has only just after reading their map. The
 * janitor grants it, and any thread may ask. See docs/map.md.
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"
#include "base/loop.h"

struct lease {
    /* Read for every request. A term is one placement stage, as this process counts them. */
    _Atomic uint64_t term;
    _Atomic uint64_t until[2]; /* for that term and the one before, by their parity */
    _Atomic bool is_written;   /* some client has written, so servers can hold old copies */

    _Atomic bool is_refused; /* none will be granted, so nobody waits for it */

    /* Clients' flushes. Each is answered once the map is back on the servers. */
    _Atomic uint64_t flush_due;     /* of the latest, or 0 if that was not delayed */
    _Atomic uint64_t flushes_noted; /* rises after `flush_due` is set */
    _Atomic uint64_t flushes_posted;

    bool sweeps; /* the janitor's: this proxy leads, and the domain's keys are moving */
};

/* For pools without a map: mirrors, and those of the offline commands. */
extern struct lease lease_for_ever;

/* Main thread, while no other runs. leases_wake() runs `tend` on `loop`, unless that is NULL. */
void leases_set_keeper(struct loop *loop, void (*tend)(void));

/* Any thread. Has the janitor look at the maps now, since there is news for them. */
void leases_wake(void);

static inline void lease_note_write(struct lease *lease)
{
    if (!lease->is_written) {
        lease->is_written = true;
        leases_wake();
    }
}

/* Returns the count that `flushes_posted` has to reach. */
uint64_t lease_note_flush(struct lease *lease, uint64_t due);
