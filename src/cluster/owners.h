/* Which keys a hand-over touches, and where they used to be. */
#pragma once

#include "backend/view.h"
#include "protocol/command.h"

enum { HANDOVER_OWNERS_MAX = REPLICAS_MAX * HANDOVER_LAYOUTS_MAX };

/* The key's replicas under each remembered placement, newest first. Servers may repeat. */
size_t handover_previous_owners(const struct handover *handover, const struct command *command,
                                const struct member *owners[HANDOVER_OWNERS_MAX]);

/* Whether the command has to reckon with any server but `owner`. */
bool handover_concerns(const struct view *view, const struct pool *pool, const struct member *owner,
                       const struct command *command);
