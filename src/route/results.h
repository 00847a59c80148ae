/* How this proxy's clients' stores and touches have ended, for `stats`. */
#pragma once

#include "protocol/reply.h"

enum result {
    RESULT_SET, /* any store that is none of the next three */
    RESULT_CAS_HIT,
    RESULT_CAS_MISS,
    RESULT_CAS_BADVAL,
    RESULT_TOUCH_HIT,
    RESULT_TOUCH_MISS, /* a failed one too */
    RESULT_COUNT,
};

/* Counts a client's finished request, if it is a store or a touch. */
void results_count(const struct command *command, enum reply_kind kind);

/* Any thread. The count over all workers. */
uint64_t results_sum(enum result result);
