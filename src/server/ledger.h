/*
 * What on one memcached must not be served: the writes that it has missed, and all of it while the
 * map says so. Aliases, which are addresses of one memcached, share a ledger.
 */
#pragma once

#include "server/missed.h"

/* What the map means for this proxy's use of a server. See docs/map.md. */
enum presence {
    PRESENCE_IN,
    PRESENCE_LEAVING, /* not read, and writes may not skip it yet */
    PRESENCE_OUT,     /* not read, and writes may skip it */
    PRESENCE_JOINING, /* not read, and writes may no longer skip it */
};

struct old_copies;

struct ledger {
    /* Read for every request, and seldom written. */
    _Atomic enum presence presence;
    _Atomic unsigned losses;      /* counts missed writes whose keys nobody knows */
    _Atomic unsigned losses_told; /* of those, the ones that the map covers */
    struct missed missed;

    _Atomic uint32_t outage;    /* the map's id for it, set before `presence` */
    _Atomic bool missed_flush;  /* one of the untold losses is a client's flush */
    _Atomic unsigned abandoned; /* connections whose writes may yet run */
    _Atomic bool inherited;     /* one of those stands for connections that nobody watches */
    uint32_t id;                /* never 0, never reused */

    /* What release 0.2.0 hid there, until it has been deleted; or NULL. See map/old_copies.h. */
    struct old_copies *_Atomic old_copies;

    unsigned references; /* the main thread's */
};

/* Main thread. A ledger starts with one reference. */
struct ledger *ledger_new(void);
void ledger_release(struct ledger *ledger);

/* The rest may be called from any thread. */

static inline bool ledger_has_untold_loss(const struct ledger *ledger)
{
    return ledger->losses != ledger->losses_told;
}

/* Whether nothing on the server may be read. */
static inline bool ledger_withholds(const struct ledger *ledger)
{
    return ledger->presence != PRESENCE_IN || ledger_has_untold_loss(ledger);
}

/* The server has missed writes of keys that nobody knows. It is withheld until it is cleaned. */
void ledger_lose_track(struct ledger *ledger);
void ledger_miss_flush(struct ledger *ledger);

/* The map now covers the losses up to this count. `presence` must say so already. */
void ledger_note_told(struct ledger *ledger, unsigned losses);

/* Counts one abandoned connection for all those that nobody can watch any more. */
void ledger_inherit_abandoned(struct ledger *ledger);
