#include "worker/polling.h"

#include <sys/param.h>
#include <sys/resource.h>
#include <time.h>

#include "base/clock.h"
#include "base/loop.h"
#include "config/config.h"
#include "stats/counters.h"

#define FIRST_RESPITE (20 * MILLISECOND)
#define LONGEST_RESPITE (2 * SECOND)
enum {
    AUTO_BUDGET = 150,
    LONGEST_INPUT_GAP = 400, /* on average */
    FULL_CREDIT = 32,
    COST_OF_A_MISS = 4,    /* in polls that found work */
    OWN_CORE_PERCENT = 80, /* of the time, for a worker that polls and is preempted */
};

struct usage {
    uint64_t cpu;
    long preemptions;
};

static _Atomic uint64_t configured;

static _Thread_local struct {
    uint64_t budget; /* of one poll, or 0 */
    bool is_auto;
    int credit;
    struct usage usage; /* at the last review */
    uint64_t respite;   /* the last one's length */
    uint64_t respite_ends;
} polling;

void polling_configure(uint64_t setting)
{
    configured = setting;
}

static void give_up(void)
{
    polling.budget = 0;
    polling.respite = MIN(MAX(2 * polling.respite, FIRST_RESPITE), LONGEST_RESPITE);
    polling.respite_ends = clock_now() + polling.respite;
}

static bool poll_for_work(void)
{
    for (uint64_t until = clock_refresh() + polling.budget; !loop_try_pass();)
        if (clock_refresh() >= until)
            return false;
    return true;
}

void polling_run_pass(void)
{
    if (polling.budget == 0) {
        loop_run_pass();
    } else if (poll_for_work()) {
        count_one(COUNTER_POLLS_FOUND);
        polling.credit = MIN(polling.credit + 1, FULL_CREDIT);
    } else {
        count_one(COUNTER_POLLS_MISSED);
        polling.credit -= COST_OF_A_MISS;
        if (polling.is_auto && polling.credit < 0)
            give_up();
        loop_run_pass();
    }
}

static struct usage read_usage(void)
{
    struct rusage usage;
    struct timespec cpu;
    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
    return (struct usage){clock_microseconds(cpu), usage.ru_nivcsw};
}

/* Lost time alone proves nothing: a virtual machine's host takes some too. */
static bool shares_core(struct usage before, struct usage now, uint64_t elapsed)
{
    return now.preemptions > before.preemptions &&
           (now.cpu - before.cpu) * 100 < elapsed * OWN_CORE_PERCENT;
}

void polling_review(uint64_t inputs, uint64_t elapsed, bool crowded)
{
    uint64_t setting = configured;
    polling.is_auto = setting == BUSY_POLL_AUTO;
    if (!polling.is_auto) {
        polling.budget = setting;
        return;
    }
    if (crowded || inputs * LONGEST_INPUT_GAP < elapsed || clock_now() < polling.respite_ends) {
        polling.budget = 0;
        return;
    }
    struct usage before = polling.usage;
    polling.usage = read_usage();
    if (polling.budget == 0) {
        polling.budget = AUTO_BUDGET;
        polling.credit = FULL_CREDIT / 2;
    } else if (shares_core(before, polling.usage, elapsed)) {
        give_up();
    } else {
        polling.respite /= 2;
    }
}
