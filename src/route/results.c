#include "route/results.h"

static enum result result_of_cas(enum reply_kind kind)
{
    if (kind == REPLY_STORED || kind == REPLY_HD)
        return RESULT_CAS_HIT;
    if (kind == REPLY_NOT_FOUND || kind == REPLY_NF)
        return RESULT_CAS_MISS;
    return kind == REPLY_EXISTS || kind == REPLY_EX ? RESULT_CAS_BADVAL : RESULT_SET;
}

static bool is_touched(enum reply_kind kind)
{
    return kind == REPLY_TOUCHED || kind == REPLY_VALUE || kind == REPLY_HD || kind == REPLY_VA;
}

static bool is_touch(const struct command *write)
{
    return write->verb == VERB_TOUCH || write->verb == VERB_GAT || write->verb == VERB_GATS ||
           (write->verb == VERB_MG && write->traits & TRAIT_BINARY);
}

void results_count(struct counters *counters, const struct command *command, enum reply_kind kind)
{
    enum result result;
    if (command->traits & TRAIT_VALUE)
        result = command->traits & TRAIT_COMPARES ? result_of_cas(kind) : RESULT_SET;
    else if (is_touch(command))
        result = is_touched(kind) ? RESULT_TOUCH_HIT : RESULT_TOUCH_MISS;
    else
        return;
    tally_add(&counters->results[result], 1);
}
