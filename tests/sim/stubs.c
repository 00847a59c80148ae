/* What the proxy calls only for the log, the admin port or the sake of this machine. */
#include "admin/departures.h"
#include "admin/map_status.h"
#include "admin/recent.h"
#include "base/alloc.h"
#include "base/log.h"
#include "control/cpus.h"
#include "map/misplaced.h"
#include "plan/plan.h"
#include "trace.h"

void departures_note(const struct snapshot *before, const struct snapshot *after)
{
    (void)before, (void)after;
}

void recent_follow(const struct snapshot *snapshot)
{
    (void)snapshot;
}

void map_status_log_difference(const struct snapshot *snapshot)
{
    (void)snapshot;
}

void misplaced_check(const struct pool *pool)
{
    (void)pool;
}

bool cpus_suffice_for(unsigned threads)
{
    (void)threads;
    return false;
}

struct plan *plan_compute(const struct layout *before, const struct layout *after)
{
    (void)before, (void)after;
    return NULL;
}

char *plan_summary(const struct plan *plan)
{
    (void)plan;
    return xstrdup("");
}

void plan_free(struct plan *plan)
{
    (void)plan;
}

/* These two keep base/log.c from being linked. */

void log_set_level(enum log_level level)
{
    (void)level;
}

void log_line(struct log_limiter *limiter, enum log_level level, const char *format, ...)
{
    (void)limiter, (void)level;
    va_list arguments;
    va_start(arguments, format);
    trace_log(format, arguments);
    va_end(arguments);
}
