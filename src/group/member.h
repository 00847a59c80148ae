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

struct member_state {
    bool is_in_touch;       /* etcd has that one too, as far as this member can tell now */
    bool goes_by_state_dir; /* it has that one from state_dir alone */
    const char *refusal;    /* why it refuses what etcd holds, or NULL */
};

struct member_state member_state(void);

/* For an upgrade. */
json_t *member_pack(void);
bool member_unpack(json_t *packed);
