/* Counts the results of clients' stores and touches, for `stats`. */
#pragma once

#include "protocol/reply.h"
#include "stats/counters.h"

/* Counts a client's finished request, if it is a store or a touch. */
void results_count(struct counters *counters, const struct command *command, enum reply_kind kind);
