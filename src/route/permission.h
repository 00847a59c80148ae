/* What the rules let a client do. All of these go by the current view, which must have rules. */
#pragma once

#include "route/request.h"

/* The rule for one of the client's keys, or NULL. A command without a key has the empty one. */
const struct rule *permission_rule_for(struct sequence *sequence, struct span key);

/* What that rule allows. */
enum rule_access permission_for(struct sequence *sequence, struct span key);

/* Answers the request if it is refused, and returns whether it was. A flush needs the next too. */
bool permission_refuse(struct request *request);

/*
 * Writes the spaces that a flush is to reach, and returns how many: the request's own, or else
 * those of the pools whose keys its client may all write. Returns 0 once it has refused the
 * request.
 */
size_t permission_scope_flush(struct request *request, uint32_t *spaces);
