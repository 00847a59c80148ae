/*
 * What release 0.2.0 kept in etcd. Its `placement` was a whole map, with stages and watermarks, and
 * other keys listed the servers that had missed writes. This release reads that value, and replaces
 * it once no member of that release is left and the maps know all that it said.
 */
#pragma once

#include "map/placement.h"
#include "placement/snapshot.h"

enum { FORMER_FORMAT = 1, FORMER_IDS = 3 };

/* NULL, or a static phrase that says what is wrong with the value. */
const char *former_check(json_t *value);

/* The placement that owns the keys, and the one that the group would have ended up with. */
json_t *former_current(const json_t *value);
json_t *former_goal(const json_t *value);

/* The ids that a file with this placement may have had, under that release's defaults. */
void former_file_ids(const json_t *pools, struct placement_id ids[FORMER_IDS]);

/* Before the first maps_want(). Keeps the placement and its hand-over, if no server has a map. */
void former_remember(const json_t *value, const struct config *own);

/* Call often; `value` may be NULL. Has the servers cleaned of whatever was not to be read. */
void former_take_over(const json_t *value, const struct snapshot *snapshot);
bool former_is_taken_over(const struct snapshot *snapshot);

/* Notes the servers that an upgraded program had not told etcd of. */
bool former_unpack_debts(json_t *packed);

/* Whether etcd last listed members of that release; and a new array of {"name", "cause"}. */
bool former_has_members(void);
json_t *former_describe_members(void);

/* For the leader, afterwards. Call often. */
void former_remove_keys(void);

void former_stop(void);
