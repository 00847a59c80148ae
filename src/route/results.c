#include "route/results.h"

#include "base/alloc.h"
#include "base/loop.h"
#include "config/config.h"
#include "stats/counters.h"

/* Each thread writes only its own. */
static struct {
    _Alignas(64) tally counts[RESULT_COUNT];
} threads[THREADS_MAX + 1];

static enum result result_of_cas(enum reply_kind kind)
{
    if (kind == REPLY_STORED || kind == REPLY_HD)
        return RESULT_CAS_HIT;
    if (kind == REPLY_NOT_FOUND || kind == REPLY_NF)
        return RESULT_CAS_MISS;
    return kind == REPLY_EXISTS || kind == REPLY_EX ? RESULT_CAS_BADVAL : RESULT_SET;
}

void results_count(const struct command *command, enum reply_kind kind)
{
    enum result result;
    if (command->traits & TRAIT_VALUE)
        result = command->traits & TRAIT_COMPARES ? result_of_cas(kind) : RESULT_SET;
    else if (command->verb == VERB_TOUCH || command->verb == VERB_GAT || command->verb == VERB_GATS)
        result =
            kind == REPLY_TOUCHED || kind == REPLY_VALUE ? RESULT_TOUCH_HIT : RESULT_TOUCH_MISS;
    else
        return;
    tally_add(&threads[loop_index()].counts[result], 1);
}

uint64_t results_sum(enum result result)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        sum += tally_get(&threads[i].counts[result]);
    return sum;
}
