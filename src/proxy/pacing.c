#include "proxy/pacing.h"

#include <stdbool.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <time.h>

#include "base/clock.h"

#define WINDOW (10 * MILLISECOND)
enum {
    FEWEST_CLIENTS = 48,
    BUSY_PERCENT = 50,
    CLIENT_SHARE = 16,
    LONGEST_REST = 250,
    FULL_PASS_SHARE = 4, /* a pass that hears from this share of the clients is large enough */
    TIMER_SLACK_NS = 1000,
};

static _Thread_local struct {
    uint32_t window;
    uint64_t window_start;
    uint64_t cpu_at_start; /* or 0 if it was not read */
    uint64_t inputs;
    uint64_t clients;
    uint64_t inputs_this_pass;

    /* From the last window. */
    uint64_t rest;
    uint64_t full_pass;
} pacing;

static uint64_t cpu_time(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return clock_microseconds(used);
}

void pacing_start(void)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    pacing.window = 1;
}

void pacing_note_input(uint32_t *mark)
{
    pacing.inputs++;
    pacing.inputs_this_pass++;
    pacing.clients += *mark != pacing.window;
    *mark = pacing.window;
}

static void end_window(void)
{
    uint64_t elapsed = clock_now() - pacing.window_start;
    uint64_t cpu = pacing.clients >= FEWEST_CLIENTS ? cpu_time() : 0;
    bool busy =
        cpu && pacing.cpu_at_start && (cpu - pacing.cpu_at_start) * 100 > elapsed * BUSY_PERCENT;
    pacing.rest =
        busy ? MIN(elapsed * pacing.clients / pacing.inputs / CLIENT_SHARE, LONGEST_REST) : 0;
    pacing.full_pass = pacing.clients / FULL_PASS_SHARE;

    pacing.window++;
    pacing.window_start = clock_now();
    pacing.cpu_at_start = cpu;
    pacing.inputs = pacing.clients = 0;
}

void pacing_rest(void)
{
    if (clock_now() - pacing.window_start >= WINDOW)
        end_window();
    if (pacing.rest && pacing.inputs_this_pass < pacing.full_pass)
        nanosleep(&(struct timespec){.tv_nsec = (long)pacing.rest * 1000}, NULL);
    pacing.inputs_this_pass = 0;
}
