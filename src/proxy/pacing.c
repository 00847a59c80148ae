#include "proxy/pacing.h"

#include <sys/param.h>
#include <sys/prctl.h>
#include <time.h>

#include "base/clock.h"
#include "proxy/polling.h"
#include "stats/counters.h"

#define WINDOW (10 * MILLISECOND)
enum {
    FEWEST_CLIENTS = 12,
    BUSY_PERCENT = 25,
    LATENCY_SHARE = 12,
    SHORTEST_REST = 20, /* a shorter sleep costs more than it saves */
    LONGEST_REST = 250,
    FULL_PASS_SHARE = 4, /* a pass that hears from this share of the clients is large enough */
    TIMER_SLACK_NS = 1000,
};

/* The worker's running totals. */
struct totals {
    uint64_t cpu; /* or 0 if they were not read */
    uint64_t requests;
    uint64_t latency;
};

static _Thread_local struct {
    uint32_t window;
    uint64_t window_start;
    struct totals at_start;
    uint64_t clients;
    uint64_t inputs;
    uint64_t inputs_this_pass;

    /* From the last window. */
    uint64_t rest;
    uint64_t full_pass;
} pacing;

static struct totals read_totals(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    struct histogram latency = {0};
    histogram_merge(&latency, &thread_counters->read_latency);
    histogram_merge(&latency, &thread_counters->write_latency);

    struct totals totals = {.cpu = clock_microseconds(used), .latency = tally_get(&latency.sum)};
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        totals.requests += tally_get(&latency.buckets[i]);
    return totals;
}

static uint64_t choose_rest(struct totals before, struct totals now, uint64_t elapsed)
{
    if (!before.cpu || !now.cpu || now.requests == before.requests ||
        (now.cpu - before.cpu) * 100 < elapsed * BUSY_PERCENT)
        return 0;
    uint64_t rest =
        (now.latency - before.latency) / (now.requests - before.requests) / LATENCY_SHARE;
    return rest < SHORTEST_REST ? 0 : MIN(rest, LONGEST_REST);
}

void pacing_start(void)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    pacing.window = 1;
}

void pacing_note_input(uint32_t *mark)
{
    pacing.inputs_this_pass++;
    pacing.clients += *mark != pacing.window;
    *mark = pacing.window;
}

static void end_window(void)
{
    struct totals now = pacing.clients >= FEWEST_CLIENTS ? read_totals() : (struct totals){0};
    pacing.rest = choose_rest(pacing.at_start, now, clock_now() - pacing.window_start);
    pacing.full_pass = pacing.clients / FULL_PASS_SHARE;
    polling_review(pacing.inputs, clock_now() - pacing.window_start,
                   pacing.clients >= FEWEST_CLIENTS);

    pacing.window++;
    pacing.window_start = clock_now();
    pacing.at_start = now;
    pacing.clients = pacing.inputs = 0;
}

void pacing_rest(void)
{
    if (clock_now() - pacing.window_start >= WINDOW)
        end_window();
    if (pacing.rest && pacing.inputs_this_pass < pacing.full_pass)
        nanosleep(&(struct timespec){.tv_nsec = (long)pacing.rest * 1000}, NULL);
    pacing.inputs += pacing.inputs_this_pass;
    pacing.inputs_this_pass = 0;
}
