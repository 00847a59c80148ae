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
void debts_meet(struct server *server, bool is_starting);

/* Call often. `in_step` says that the snapshot has all of the group's watermarks, on every thread.
 */
void debts_tend(const struct snapshot *snapshot, bool in_step);

/* What this member has copied from the server may be stale, and is to be deleted. */
void debts_note_distrust(struct server *server);

/* The same, if that loss of keys which the server had missed is news. */
void debts_note_loss(struct server *server, json_int_t serial, bool is_starting);

/* For a member whose lease has just ended: it may have died before it could say what it owed. */
void debts_suspect(const char *member);

/* For a member that is gone: it could not say what it owed for an outage while etcd was away. */
void debts_presume(struct txn *txn, const char *member);

/* For a member that leaves: adds to `txn` what the group has to know. */
void debts_bequeath(struct txn *txn);

/* After the connection to etcd is closed. */
void debts_stop(void);

/* For an upgrade. Unpack them once the first agreement has been applied. */
json_t *debts_pack(void);
bool debts_unpack(json_t *packed);
