#include "trace/slowlog.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "route/answer.h"

/* So that a slow server costs a worker few locks, and one stall does not push out all the rest. */
#define PERIOD (250 * MILLISECOND)
enum { ENTRIES_PER_PERIOD = 8 };

static struct {
    pthread_mutex_t mutex;
    struct trace_record *entries; /* a ring */
    uint64_t count;               /* that were ever added */
} slowlog = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local struct period {
    uint64_t end;
    uint64_t longest;
    unsigned entries;
} period;

void slowlog_start(void)
{
    slowlog.entries = xreallocarray(NULL, SLOWLOG_LENGTH, sizeof *slowlog.entries);
    answers_watch(SLOW_DURATION);
}

void slowlog_stop(void)
{
    free(slowlog.entries);
}

void slowlog_offer(const struct ended_request *ended)
{
    uint64_t duration = clock_now() - ended->request->call.queued_at;
    if (duration < SLOW_DURATION)
        return;
    if (clock_now() >= period.end)
        period = (struct period){.end = clock_now() + PERIOD};
    if (period.entries >= ENTRIES_PER_PERIOD && duration < 2 * period.longest)
        return;
    period.entries++;
    period.longest = MAX(period.longest, duration);
    pthread_mutex_lock(&slowlog.mutex);
    trace_record_describe(&slowlog.entries[slowlog.count++ % SLOWLOG_LENGTH], ended);
    pthread_mutex_unlock(&slowlog.mutex);
}

size_t slowlog_read(struct trace_record latest[SLOWLOG_LENGTH])
{
    pthread_mutex_lock(&slowlog.mutex);
    size_t count = MIN(slowlog.count, SLOWLOG_LENGTH);
    for (size_t i = 0; i < count; i++)
        latest[i] = slowlog.entries[(slowlog.count - 1 - i) % SLOWLOG_LENGTH];
    pthread_mutex_unlock(&slowlog.mutex);
    return count;
}
