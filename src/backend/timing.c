#include "backend/timing.h"

enum { ROUND_TRIPS_SUMMED = 64 };

static _Thread_local uint64_t round_trips; /* a running sum of best ones, over recent reads */

void timing_note_round_trip(struct timing *timing, uint64_t round_trip)
{
    timing->best_round_trip = MIN(timing->best_round_trip, round_trip);
    round_trips += timing->best_round_trip - round_trips / ROUND_TRIPS_SUMMED;
}

uint64_t timing_usual_round_trip(void)
{
    return round_trips / ROUND_TRIPS_SUMMED;
}

void timing_note_bulk(struct timing *timing, struct lane *lane, size_t bytes)
{
    timing->bulk_bytes += bytes;
    if (timing->bulk_bytes >= PROGRESS_STEP) {
        timing->bulk_bytes = 0;
        lane->bulk_moved_at = clock_now();
    }
}

void timing_note_progress(struct timing *timing, struct lane *lane)
{
    timing->waiting_since = clock_now();
    timing_note_bulk(timing, lane, PROGRESS_STEP);
}

uint64_t timing_extend_deadline(const struct server *server, uint64_t deadline, uint64_t allowance)
{
    uint64_t moved_at = server->lanes[loop_index()].bulk_moved_at;
    return moved_at ? MAX(deadline, moved_at + allowance) : deadline;
}

void timing_excuse_stall(struct call *calls, uint64_t since)
{
    enum { LONG_STALLS_PER_TIMEOUT = 16 };
    uint64_t stall = clock_now() - since;
    for (struct call *call = calls; call; call = call->next) {
        /* A long one has begun earlier, and would leave no time to a call that was due then. */
        uint64_t long_stall = call->timeout / LONG_STALLS_PER_TIMEOUT;
        if (call->deadline && call->queued_at <= since)
            call->deadline += stall + (stall > long_stall ? long_stall : 0);
    }
}

uint64_t timing_earliest_deadline(const struct server *server, const struct call *calls)
{
    uint64_t earliest = UINT64_MAX;
    for (const struct call *call = calls; call; call = call->next) {
        if (call->deadline == 0)
            continue;
        uint64_t allowance = call->deadline - MIN(call->deadline, call->queued_at);
        uint64_t deadline = timing_extend_deadline(server, call->deadline, allowance);
        earliest = MIN(earliest, deadline);
    }
    return earliest;
}
