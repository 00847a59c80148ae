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
