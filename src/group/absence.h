/*
 * Makes up for the writes of a member that the group has left behind:
 * 1. it loses touch with etcd, and goes on by the last placement;
 * 2. its lease ends, and the others move a key;
 * 3. it writes that key at the old owner, while they serve the value that they moved.
 * Once it is back, such keys are invalidated where the group has them now.
 */
#pragma once

#include "cluster/snapshot.h"
#include "group/agreement.h"

/* For a placement that is new in etcd, which another member may yet replace with a better one. */
void absence_doubt(void);

/* Before an agreement is applied. `snapshot` is the one in force, or NULL. */
void absence_prepare(const struct agreement *agreement, const struct snapshot *snapshot);

/* After it has been applied, as `snapshot`. */
void absence_note_routing(const struct agreement *agreement, const struct snapshot *snapshot);

/* Call often while the member is in step with the group. */
void absence_end(const struct snapshot *snapshot);

void absence_stop(void);

/* For an upgrade, but for the keys. Unpack it once the first agreement has been applied. */
json_t *absence_pack(void);
bool absence_unpack(json_t *packed);
