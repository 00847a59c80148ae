/* A model of etcd: keys with revisions, leases, and a log of changes for watches. */
#pragma once

#include "group/etcd_types.h"

/* Each takes effect at once. What a reply points to lasts for the run. */
struct etcd_reply etcd_server_range(const char *prefix);
struct etcd_reply etcd_server_txn(const struct etcd_compare *compares, size_t compare_count,
                                  const struct etcd_op *ops, size_t op_count);
struct etcd_reply etcd_server_grant(unsigned seconds);
struct etcd_reply etcd_server_keep_alive(int64_t lease);
struct etcd_reply etcd_server_revoke(int64_t lease);

/* The events under `prefix` of the first revision from `revision` on that has any. */
struct etcd_reply etcd_server_events(const char *prefix, int64_t revision);

/* `on_change` runs after each new revision. */
void etcd_server_start(void (*on_change)(void));

/* Forgets the events so far. */
void etcd_server_compact(void);

/* Forgets everything, and counts revisions from the start again. */
void etcd_server_wipe(void);

/* No lease ends before `instant`, and each then has its whole time again, as after an election. */
void etcd_server_extend_leases(uint64_t instant);
