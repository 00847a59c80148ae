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

/* A loss is a missed write whose key nobody knows. Only ledger.c writes this. */
struct losses {
    _Atomic unsigned count;
    _Atomic unsigned told;  /* of those, how many an outage in the map covers */
    _Atomic bool has_flush; /* one of the others is a client's flush */
};

/* Closed connections whose writes may yet run. See backend/abandoned.h. */
struct abandoned_count {
    _Atomic unsigned count;
    _Atomic bool has_inherited; /* one of them stands for all those of an earlier process */
};

/* What the map says of the memcached. map/ writes it. */
struct outage_state {
    _Atomic enum presence presence;
    _Atomic bool has_unconfirmed_name; /* so its aliases may be none for the other proxies */
};

struct ledger {
    /* Read for every request, and seldom written. */
    struct outage_state map;
    struct losses losses;
    struct missed missed;

    struct abandoned_count abandoned;
    struct old_copies *_Atomic old_copies; /* see map/old_copies.h; or NULL */
    uint32_t id;                           /* never 0, never reused */
    unsigned references;                   /* the main thread's */
};

/* Main thread. A ledger starts with one reference. */
struct ledger *ledger_new(void);
void ledger_release(struct ledger *ledger);

/* The rest may be called from any thread. */

/* Whether the server has missed writes of unknown keys, and the map does not say so yet. */
static inline bool ledger_has_untold_loss(const struct ledger *ledger)
{
    return ledger->losses.count != ledger->losses.told;
}

/* Whether nothing on the server may be read. */
static inline bool ledger_withholds(const struct ledger *ledger)
{
    return ledger->map.presence != PRESENCE_IN || ledger_has_untold_loss(ledger);
}

/* Counts a loss. The server is withheld from reads until it has been cleaned of all keys. */
void ledger_lose_track(struct ledger *ledger);

/* Counts a loss that is a client's flush, so the cleaning will be a flush too. */
void ledger_miss_flush(struct ledger *ledger);

/* Notes that the map covers the first `losses` losses. `presence` must show that outage already. */
void ledger_note_told(struct ledger *ledger, unsigned losses);

/* Counts one abandoned connection for all those of an earlier process, which cannot be watched. */
void ledger_inherit_abandoned(struct ledger *ledger);
