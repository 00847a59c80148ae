/*
 * The time since boot. It runs on while the machine is suspended, so that a lease ends then too.
 * Every instant and duration in the program is in microseconds.
 */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define MILLISECOND UINT64_C(1000)
#define SECOND UINT64_C(1000000)

extern _Thread_local uint64_t clock_cached;

/* Reads the clock. A callback that needs the time calls this once, at its start. */
uint64_t clock_refresh(void);

/* The clock that leaves suspensions out. systemd goes by it, as did release 0.2.0. */
uint64_t clock_monotonic(void);

/* The time at this thread's last clock_refresh(). */
static inline uint64_t clock_now(void)
{
    return clock_cached;
}

static inline uint64_t clock_microseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec / 1000;
}

static inline struct timeval clock_timeval(uint64_t duration)
{
    return (struct timeval){(time_t)(duration / SECOND), (suseconds_t)(duration % SECOND)};
}
