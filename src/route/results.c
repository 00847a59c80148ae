#include "route/results.h"

static enum result result_of_cas(enum reply_kind kind)
{
    if (kind == REPLY_STORED || kind == REPLY_HD)
        return RESULT_CAS_HIT;
    if (kind == REPLY_NOT_FOUND || kind == REPLY_NF)
        return RESULT_CAS_MISS;
    return kind == REPLY_EXISTS || kind == REPLY_EX ? RESULT_CAS_BADVAL : RESULT_SET;
}

void results_count(struct counters *counters, const struct command *command, enum reply_kind kind)
{
    enum result result;
    if (command->traits & TRAIT_VALUE)
        result = command->traits & TRAIT_COMPARES ? result_of_cas(kind) : RESULT_SET;
    else if (command->verb == VERB_TOUCH || command->verb == VERB_GAT || command->verb == VERB_GATS)
        result =
            kind == REPLY_TOUCHED || kind == REPLY_VALUE ? RESULT_TOUCH_HIT : RESULT_TOUCH_MISS;
    else
        return;
    tally_add(&counters->results[result], 1);
}
