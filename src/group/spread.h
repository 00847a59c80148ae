/*
 * Stale values that may have been copied from a server which missed writes, to its fellow replicas
 * or to new owners. That cannot happen in an outage that all members see, since they withhold it.
 * Otherwise:
 * - a key on record is cleared from all its servers (job/invalidate.c);
 * - if the keys are lost, each member deletes whatever it has lately copied from that server;
 * - if those copies are not known either, all that the pool holds counts as absent.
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

    uint64_t unhelped_since; /* it has been owed, and has had no helper; or 0 */
    uint64_t helped_at;      /* when members last used it while it was owed, or 0 */
    uint64_t exposed_at;     /* when keys of such a time were last lost, or 0 */
    uint64_t loser;          /* the hash of the name of the member that lost them; 0 for several */
};

/* The group has lost keys that the server missed. `loser` is the member that had them, or NULL. */
void spread_note_loss(struct spread *spread, const char *loser);

/* For the leader. `member` has gone for good, and nobody knows what it copied from the server. */
void spread_note_end(const struct spread *spread, const struct snapshot *snapshot,
                     const struct server *server, const char *member);

/* Whether this member has copies out that it may yet have to delete. */
bool spread_is_unfinished(const struct spread *spread, const struct server *server);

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
