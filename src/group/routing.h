/* Turns an agreement into a snapshot: builds its layouts, and gives its watermarks to the servers.
 */
#pragma once

#include "group/agreement.h"
#include "group/host.h"

void routing_start(const struct group_host *host);
void routing_stop(void);

/* Whether the names of its servers have addresses, or have had their time to. Call until they have.
 */
bool routing_has_names(const json_t *placement);

/*
 * Puts the agreement in force, with the other settings from `own`. With `skips_next`, a learning
 * stage leaves its next placement out. Returns NULL, with nothing changed, for want of a secret.
 */
const struct snapshot *routing_apply(const struct agreement *agreement, struct config *own,
                                     bool skips_next, bool sweeps);

/* Whether a miss in some pool looks under the placement with this id. */
bool routing_reads(const struct snapshot *snapshot, const json_t *id);

/* The layout of a proposal, bound to servers, until the next call; or NULL for want of a secret. */
const struct layout *routing_preview(const json_t *placement, struct config *own);

/* This proxy's token for one of the agreement's watermarks; WATERMARK_PENDING if it has none. */
uint64_t routing_token(json_int_t mark_id, const char *address);
