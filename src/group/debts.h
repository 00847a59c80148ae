/*
 * Keeps one member's missed writes from being served through the others.
 *
 * A member that cannot reach a server, or has records for it, says so in etcd. It passes no keys.
 * - In a true outage the others have had trouble with that server too. They withhold it, which is
 * to read and copy nothing from it, until every debt is paid.
 * - If they reach it all along, they go on using it, and one of them helps: see relay.h.
 */
#pragma once

#include <jansson.h>

#include "cluster/snapshot.h"
#include "group/txn.h"

/* Call before a server comes into use: this proxy may have missed its outage. */
void debts_meet(struct server *server);

/* Call often. `in_step` says that the snapshot has all of the group's watermarks, on every thread.
 */
void debts_tend(const struct snapshot *snapshot, bool in_step);

/*
 * The server has missed writes of unknown keys, so what this member copied from it is deleted.
 * `loser` is the member that had those keys, or NULL.
 */
void debts_note_distrust(struct server *server, const char *loser);

/* For a member whose lease has just ended: it may have died before it could say what it owed. */
void debts_suspect(const char *member);

/* For a member that is gone: it could not say what it owed for an outage while etcd was away. */
void debts_presume(struct txn *txn, const char *member);

/* For a member that is gone: it cannot delete the stale copies that it may have made. */
void debts_note_end(const struct snapshot *snapshot, const char *member);

/* Whether this member has copies out that it may yet have to delete. */
bool debts_have_copies_out(void);

/* For a member that leaves: adds to `txn` what the group has to know. */
void debts_bequeath(struct txn *txn);

/* After the connection to etcd is closed. */
void debts_stop(void);

/* For an upgrade. Unpack them once the first agreement has been applied. */
json_t *debts_pack(void);
bool debts_unpack(json_t *packed);
