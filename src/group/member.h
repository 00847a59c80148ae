/* What every member does: it routes by the agreement, says so, and proposes what its file has. */
#pragma once

#include "group/agreement.h"
#include "group/host.h"

void member_start(const struct group_host *host, const char *group, const char *state_dir);
void member_stop(void);

/* Takes over `placement`, which the file with these settings has just given. */
void member_offer(struct config *own, json_t *placement);

/* Call often. */
void member_tend(bool leads);

/* The last good agreement, or one that is all zeros. */
const struct agreement *member_agreement(void);

/* Its revision, if etcd has it too and this member routes by it; else 0. */
int64_t member_agreed_revision(void);

/* NULL until it first has a placement. */
const struct snapshot *member_snapshot(void);
struct config *member_config(void);

bool member_file_differs(void);

/* Why it refuses what etcd holds, or cannot route by it; or NULL. */
const char *member_refusal(void);

/* Whether its snapshot is of its agreement and its file. */
bool member_is_applied(void);

/* For an upgrade. Once held it takes no other agreement. Once unpacked it starts without etcd. */
void member_hold(void);
json_t *member_pack(void);
bool member_unpack(json_t *packed);
