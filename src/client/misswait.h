/*
 * `miss_lock` for one client. Just before its replies leave, a miss takes its key's lock, and a
 * write or a late hit ends it. A miss whose key another client has locked is set aside (reread.h).
 * So a waiter holds nothing but its request, and only ever gets the answer to a new read.
 */
#pragma once

#include "client/misslocks.h"
#include "client/throttle.h"

struct misswait {
    struct miss_waiter waiter;
    uint64_t since;             /* the first of its recent waits, or 0 once it is idle */
    const struct request *read; /* that has waited and is not yet answered, or NULL */
    struct task *resume;        /* is deferred when a wait ends */
};

/* Release it with free(), once its client has no requests. */
struct misswait *misswait_new(struct task *resume);

/* For these two, `wait` may be NULL. */
static inline bool misswait_applies(const struct misswait *wait)
{
    return (wait && wait->since) || (current_view && current_view->has_miss_lock);
}

/* While it does, the reads that are set aside must not be asked again. */
static inline bool misswait_is_waiting(const struct misswait *wait)
{
    return wait && wait->waiter.until != 0;
}

/*
 * Goes through the finished requests at the head of the sequence, which must then leave it.
 * `has_more` tells that the client has sent requests that are not in the sequence yet.
 */
void misswait_review(struct misswait *wait, struct throttle *throttle, bool may_wait,
                     bool has_more);

/* Frees what the calling worker keeps, once it has no clients. */
void misswaits_stop(void);
