#include "scheduler.h"

#include "arena.h"
#include "fake.h"
#include "globals.h"
#include "verdict.h"

FAKE(clock_gettime);
FAKE(time);

enum { UNIX_TIME_AT_ZERO = 1800000000, RINGS_MAX = 3000000 };

static WORLD struct {
    uint64_t now;
    unsigned rings;
    TAILQ_HEAD(, alarm) alarms; /* the soonest first */
} scheduler;

void scheduler_start(void)
{
    scheduler.now = RUN_START;
    TAILQ_INIT(&scheduler.alarms);
}

uint64_t now(void)
{
    return scheduler.now;
}

int64_t unix_time_at(uint64_t instant)
{
    return UNIX_TIME_AT_ZERO + (int64_t)(instant / SECOND);
}

double seconds_at(uint64_t instant)
{
    return (double)(instant - RUN_START) / SECOND;
}

void alarm_clear(struct alarm *alarm)
{
    if (alarm->at)
        TAILQ_REMOVE(&scheduler.alarms, alarm, entry);
    alarm->at = 0;
}

void alarm_set(struct alarm *alarm, uint64_t delay)
{
    uint64_t at = now() + delay;
    if (alarm->at && alarm->at <= at)
        return;
    alarm_clear(alarm);
    alarm->at = at;
    struct alarm *later;
    TAILQ_FOREACH (later, &scheduler.alarms, entry) {
        if (later->at > at) {
            TAILQ_INSERT_BEFORE(later, alarm, entry);
            return;
        }
    }
    TAILQ_INSERT_TAIL(&scheduler.alarms, alarm, entry);
}

void after(uint64_t delay, void (*ring)(void *context), void *context)
{
    struct alarm *alarm = arena_take(sizeof *alarm);
    *alarm = (struct alarm){.ring = ring, .context = context};
    alarm_set(alarm, delay);
}

bool scheduler_run_until(bool (*done)(void), uint64_t patience)
{
    uint64_t limit = now() + patience;
    while (!verdict_so_far()->failed) {
        if (done && done())
            return true;
        struct alarm *alarm = TAILQ_FIRST(&scheduler.alarms);
        if (!alarm || alarm->at > limit) {
            scheduler.now = limit;
            break;
        }
        scheduler.now = alarm->at;
        alarm_clear(alarm);
        alarm->ring(alarm->context);
        if (++scheduler.rings == RINGS_MAX)
            verdict_fail(NULL, "something spins: %d steps have not ended the run", RINGS_MAX);
    }
    return false;
}

void scheduler_run_for(uint64_t duration)
{
    scheduler_run_until(NULL, duration);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (now() == 0) /* no run has begun, so it is Check that asks */
        return __real_clock_gettime(clock, time);
    time->tv_sec = clock == CLOCK_REALTIME ? unix_time_at(now()) : (time_t)(now() / SECOND);
    time->tv_nsec = (long)(now() % SECOND * 1000);
    return 0;
}

time_t __wrap_time(time_t *result)
{
    struct timespec time;
    __wrap_clock_gettime(CLOCK_REALTIME, &time);
    if (result)
        *result = time.tv_sec;
    return time.tv_sec;
}
