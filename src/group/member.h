/*
 * The agreement that this member goes by. It reads it from etcd, keeps it in state_dir, puts it
 * back if etcd loses it, and proposes its file as the next one.
 */
#pragma once

#include "group/agreement.h"

/* `state_dir` may be NULL. */
void member_start(const char *state_dir);
void member_stop(void);

/* Call often. Returns whether etcd's value has changed. */
bool member_read(void);

/* Call often, once there is a file. */
void member_write(void);

/* The last good agreement, or one that is all zeros. */
const struct agreement *member_agreement(void);

/* Whether etcd has that one too, as far as this member can tell now. */
bool member_is_in_touch(void);

/* Whether it has that agreement from state_dir alone. */
bool member_goes_by_state_dir(void);

/* Why it refuses what etcd holds, or NULL. */
const char *member_refusal(void);

/* For an upgrade. */
json_t *member_pack(void);
bool member_unpack(json_t *packed);
