#include "worker/pacing.h"

#include <math.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <time.h>

#include "backend/link.h"
#include "backend/timing.h"
#include "base/clock.h"
#include "client/client.h"
#include "job/runner.h"
#include "worker/polling.h"

#define WINDOW (10 * MILLISECOND)
enum {
    FEWEST_CLIENTS = 12,
    BUSY_PERCENT = 25,
    RESTING_BUSY_PERCENT = 10, /* the rest itself saves CPU time */
    ROUND_TRIPS_OF_WORK = 2,   /* what a request takes beyond these, it waits in queues */
    QUEUEING_SHARE = 4,
    PASSES_PER_JOB = 4, /* each of its steps waits for a rest */
    PASS_COST = 25,     /* of a pass and its batches, however small they are */
    SHORTEST_REST = 20, /* a shorter sleep costs more than it saves */
    LONGEST_REST = 500,
    RESTS_PER_WINDOW = 80, /* a long rest means slow requests, whose clients are seldom heard */
    FULL_PASS_SHARE = 8,   /* a pass that hears from this share of the clients is large enough */
    TIMER_SLACK_NS = 1000,
};

/* The worker's running totals. */
struct totals {
    uint64_t cpu; /* or 0 if they were not read */
    struct histogram latency;
};

static _Thread_local struct {
    uint64_t window_start;
    struct totals at_start;
    uint64_t inputs;

    /* From the last window. */
    uint64_t rest;
    uint64_t full_pass;
} pacing;

static void read_totals(struct totals *totals)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    totals->cpu = clock_microseconds(used);
    histogram_merge(&totals->latency, &thread_counters->read_latency);
    histogram_merge(&totals->latency, &thread_counters->write_latency);
}

/* The mean, but no more than the median's bound: one slow server must not slow down the rest. */
static uint64_t usual_latency(const struct histogram *before, const struct histogram *now)
{
    uint64_t counts[HISTOGRAM_BUCKETS];
    uint64_t requests = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        counts[i] = requests += tally_get(&now->buckets[i]) - tally_get(&before->buckets[i]);
    size_t median = 0;
    while (2 * counts[median] < requests)
        median++;
    uint64_t mean = (tally_get(&now->sum) - tally_get(&before->sum)) / MAX(requests, 1);
    return MIN(mean, histogram_bound(median));
}

uint64_t pacing_rest_for(const struct histogram *before, const struct histogram *now,
                         uint64_t round_trip)
{
    uint64_t latency = usual_latency(before, now);
    uint64_t queueing = latency - MIN(latency, ROUND_TRIPS_OF_WORK * round_trip);
    /* A longer rest saves ever less and delays ever more. The two balance at this root. */
    uint64_t rest = MIN(queueing / QUEUEING_SHARE, (uint64_t)sqrt((double)(queueing * PASS_COST)));
    return rest < SHORTEST_REST ? 0 : MIN(rest, LONGEST_REST);
}

static uint64_t choose_rest(const struct totals *before, const struct totals *now, uint64_t elapsed)
{
    uint64_t busy_percent = pacing.rest ? RESTING_BUSY_PERCENT : BUSY_PERCENT;
    if (!before->cpu || !now->cpu || (now->cpu - before->cpu) * 100 < elapsed * busy_percent)
        return 0;
    return pacing_rest_for(&before->latency, &now->latency, timing_usual_round_trip());
}

void pacing_start(void)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
}

static void end_window(void)
{
    struct totals now = {0};
    if (client_activity.clients >= FEWEST_CLIENTS)
        read_totals(&now);
    pacing.rest = choose_rest(&pacing.at_start, &now, clock_now() - pacing.window_start);
    pacing.full_pass = client_activity.clients / FULL_PASS_SHARE;
    polling_review(pacing.inputs, clock_now() - pacing.window_start,
                   client_activity.clients >= FEWEST_CLIENTS);

    client_activity.window++;
    pacing.window_start = clock_now();
    pacing.at_start = now;
    client_activity.clients = pacing.inputs = 0;
}

void pacing_rest(void)
{
    if (clock_now() - pacing.window_start >= MAX(WINDOW, pacing.rest * RESTS_PER_WINDOW))
        end_window();
    /* A server whose replies are not read soon stops, once its socket is full. */
    if (pacing.rest && !links_take_backlog() && client_activity.reads < pacing.full_pass) {
        uint64_t rest = jobs_are_running() ? pacing.rest / PASSES_PER_JOB : pacing.rest;
        nanosleep(&(struct timespec){.tv_nsec = (long)rest * 1000}, NULL);
    }
    pacing.inputs += client_activity.reads;
    client_activity.reads = 0;
}
