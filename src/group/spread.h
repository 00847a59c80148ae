/*
 * Stale values that may have been copied from a server which missed writes, to its fellow replicas
 * or to new owners. That cannot happen in an outage that all members see, since they withhold it.
 * Otherwise:
 * - a key on record is cleared from all its servers (job/invalidate.c);
 * - if the keys are lost, each member deletes whatever it has lately copied from that server;
 * - if that member has forgotten them, or has ended (copier.h), all that the pool holds counts as
 * absent.
 */
#pragma once

#include <jansson.h>

#include "cluster/snapshot.h"

/* One server's. Starts zeroed, but for `in_use_at`. */
struct spread {
    uint64_t clear_at;   /* when the group last surely had no debt there */
    uint64_t owed_since; /* or 0 */
    uint64_t in_use_at;  /* when it last was in use here, or for a helper */
    uint64_t doubted;    /* when the last copy was made that followed a sign of trouble, or 0 */
    bool is_distrusted;  /* the group has lost keys of it, and this member's copies are still out */

    json_int_t loss;     /* the agreement's serial at the last of those losses, or 0 */
    json_int_t made_up;  /* the same, once the copies are gone */
    bool has_copies_out; /* from a time when it was owed, which a loss would make suspect */
};

/* Whether items of `server` may have been copied to `other`. */
bool spread_reaches(const struct snapshot *snapshot, const struct server *server,
                    const struct server *other);

/* For a server that has left, and so will never be cleared of the writes that it missed here. */
void spread_note_departure(const struct snapshot *snapshot, struct server *server, bool has_lost);

/* Brings the last two fields up to date, as spread_tend() does. */
void spread_note_copies(struct spread *spread, const struct server *server);

/*
 * Call often. `is_clear` says that etcd is heard, and has no debt for the server. `in_step` is as
 * in debts_tend().
 */
void spread_tend(struct spread *spread, const struct snapshot *snapshot, struct server *server,
                 bool is_clear, bool in_step);

/* After the workers have stopped. */
void spread_stop(void);

/* For an upgrade. The keys stay behind, and count as crowded out. */
json_t *spread_pack(const struct spread *spread, const struct ledger *ledger);
bool spread_unpack(struct spread *spread, struct ledger *ledger, json_t *packed);
