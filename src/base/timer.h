/* One-shot timers on the main thread's loop. */
#pragma once

#include <event2/event.h>

#include "base/clock.h"

/* Replaces any earlier deadline of `timer`. */
static inline void timer_set(struct event *timer, uint64_t delay)
{
    struct timeval interval = clock_timeval(delay);
    evtimer_add(timer, &interval);
}

static inline void timer_set_at(struct event *timer, uint64_t instant)
{
    uint64_t now = clock_refresh();
    timer_set(timer, instant > now ? instant - now : 0);
}
