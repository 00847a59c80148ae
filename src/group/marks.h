/*
 * The watermarks in an agreement, so that a member that joins later hides the same old copies. Each
 * mark is {"id", "kept", "tokens"}. It spares the keys that a server had under the placements in
 * `kept`. `tokens` has the servers by address, each with its token, or null until the leader has
 * one.
 */
#pragma once

#include "group/agreement.h"

/* Gives each address among the keys of `addresses` a new watermark. `kept` may be empty. */
void marks_add(struct agreement *draft, const json_t *kept, const json_t *addresses);

/* The same over all their keys, for servers that have missed writes whose keys are lost. */
void marks_add_for_loss(struct agreement *draft, const json_t *addresses);

/* Gives `alias` the watermarks of `address`. */
void marks_add_alias(struct agreement *draft, const char *address, const char *alias);

/* Drops the watermarks of servers that have left, and merges the oldest if there are too many. */
void marks_tidy(struct agreement *draft);

static inline json_int_t mark_id(const json_t *mark)
{
    return json_integer_value(json_object_get(mark, "id"));
}

static inline json_t *mark_kept(const json_t *mark)
{
    return json_object_get(mark, "kept");
}

static inline json_t *mark_tokens(const json_t *mark)
{
    return json_object_get(mark, "tokens");
}
