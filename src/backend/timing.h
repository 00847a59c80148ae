/* One link's round trip, its timeout, and the deadlines of its calls. */
#pragma once

#include <sys/param.h>

#include "backend/call.h"
#include "base/clock.h"
#include "base/loop.h"
#include "server/server.h"

/*
 * The timeout and the deadlines start again each time this many bytes of large values have moved.
 */
enum { PROGRESS_STEP = 1 << 20 };

struct timing {
    uint64_t waiting_since; /* the first awaited call is timed from the reply before its own */
    uint64_t best_round_trip;
    size_t bulk_bytes; /* of large values, since the last PROGRESS_STEP */
    struct event *timer;
    uint64_t timer_due; /* or UINT64_MAX */
};

/* The timer is left to fire early rather than moved for every reply. */
static inline void timing_wake_by(struct timing *timing, uint64_t due)
{
    if (due < timing->timer_due) {
        timing->timer_due = due;
        loop_timer_start(timing->timer, due - MIN(due, clock_now()));
    }
}

/* `first` is the first awaited call. Without one there is no timeout, which is UINT64_MAX. */
static inline uint64_t timing_timeout(const struct timing *timing, const struct call *first)
{
    return first ? timing->waiting_since + first->timeout : UINT64_MAX;
}

/* Call when another call has become the first, or none is left. */
static inline void timing_restart(struct timing *timing, const struct call *first)
{
    timing->waiting_since = clock_now();
    timing_wake_by(timing, timing_timeout(timing, first));
}

void timing_note_round_trip(struct timing *timing, uint64_t round_trip);

/* Call when a whole large value has been sent or received. */
void timing_note_bulk(struct timing *timing, struct lane *lane, size_t bytes);

/* Call for each PROGRESS_STEP within one value. No reply can come meanwhile, so it restarts the
 * timeout too. */
void timing_note_progress(struct timing *timing, struct lane *lane);

/* Returns `deadline`, or `allowance` after this thread's last PROGRESS_STEP with the server, if
 * that is later. */
uint64_t timing_extend_deadline(const struct server *server, uint64_t deadline, uint64_t allowance);

/* Puts off the deadlines of those calls that were waiting when this thread stalled at `since`. */
void timing_excuse_stall(struct call *calls, uint64_t since);

/* The earliest extended deadline of these calls, or UINT64_MAX. */
uint64_t timing_earliest_deadline(const struct server *server, const struct call *calls);

/* How long this thread's busy servers take to answer when nothing is queued. */
uint64_t timing_usual_round_trip(void);
