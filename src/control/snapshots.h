/* The snapshot in force: makes its successors, hands them to the workers and frees the old. */
#pragma once

#include "admin/admin.h"

/* Keeps `status->snapshot` current. */
void snapshots_start(struct event_base *base, struct daemon_status *status);

/* After workers_stop(). */
void snapshots_stop(void);

/*
 * What state_dir or an upgrade holds, or NULL. Call it once, before any server is made, so that
 * each has its records.
 */
const struct snapshot *snapshots_restore(const struct config *config, const struct config *peer);

/*
 * Puts `config` in force, after dns_prepare(); `peer` is its `handover_with` file, or NULL. Returns
 * what moved, for the caller to free. The first call goes on from what was restored, returns
 * NULL, and tells no worker.
 */
struct plan *snapshots_apply(struct config *config, struct config *peer);

/* From now on the group decides the placement. `start_serving` runs once it first has. */
void snapshots_join_group(struct event_base *base, const struct config *config,
                          void (*start_serving)(void));

/*
 * snapshots_apply() for a member of a group. `*proposed` says whether the group is asked to change,
 * and the plan what will then move. NULL until the group has given it a placement.
 */
struct plan *snapshots_offer(struct config *config, bool *proposed);

/* Follows a change in what `discover` finds. */
void snapshots_rediscover(void);
