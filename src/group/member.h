/* What every member does with etcd's agreement: it reads it, restores it, and proposes its file. */
#pragma once

#include "group/agreement.h"

void member_start(const char *group, const char *state_dir);
void member_stop(void);

/* Call often. Returns whether the agreement, or etcd's having it, has changed. */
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
