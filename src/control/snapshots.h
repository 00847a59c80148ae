/* The snapshot in force: makes its successors, hands them to the workers and frees the old. */
#pragma once

#include "admin/admin.h"

/* Keeps `status->snapshot` current. Joins a group, if `config` names etcd. */
void snapshots_start(struct event_base *base, struct daemon_status *status,
                     const struct config *config);

/* After workers_stop(). */
void snapshots_stop(void);

/*
 * Applies `config`, after dns_prepare(). Its placement is in force only once the maps have it, and
 * `force` is as in maps_want(). Returns what will move, for the caller to free. The first call
 * returns NULL, and tells no worker.
 */
struct plan *snapshots_apply(struct config *config, bool force);

/* The one that was last applied. */
const struct config *snapshots_config(void);

/* Whether the maps have yet to take the placement that this proxy wants. */
bool snapshots_are_changing(void);

/* Follows a change in what `discover` finds. */
void snapshots_rediscover(void);
