/*
 * What release 0.2.0 kept in etcd. Its key `placement`, called `value` here, was a whole map with
 * stages and watermarks. Other keys listed the servers that had missed writes. This release reads
 * them, and replaces them once no old member is left and the maps know all that they said.
 */
#pragma once

#include "group/keys.h"
#include "placement/snapshot.h"

enum { OLD_FILE_IDS = 3 };

/* NULL, or a static phrase that says what is wrong with the value. */
const char *old_group_check(json_t *value);

/* The placement that owns the keys, borrowed. */
json_t *old_group_current(const json_t *value);

/* A new reference to the placement that the group would have ended up with. */
json_t *old_group_goal(const json_t *value, const struct config *own);

/* The ids that a file with this placement may have had, under that release's defaults. */
void old_group_file_ids(const json_t *pools, uint64_t ids[OLD_FILE_IDS]);

/* Before the first maps_want(). Keeps the placement and its hand-over, if no server has a map. */
void old_group_remember(const json_t *value, const struct config *own);

/* Notes the servers whose missed writes an upgraded program had not told etcd of. */
bool old_group_unpack(json_t *packed);

/* Call often; `value` may be NULL. Has the servers cleaned of whatever was not to be read. */
void old_group_take_over(const json_t *value, const struct snapshot *snapshot);

/* Whether the value may be replaced. */
bool old_group_is_taken_over(const struct snapshot *snapshot);

/* The members that still run that release. */
struct group_waits old_group_members(void);

/* For the leader, once the value is replaced. Call often. */
void old_group_remove_a_key(void);

void old_group_stop(void);
