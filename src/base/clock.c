#include "base/clock.h"

_Thread_local uint64_t clock_cached;

uint64_t clock_refresh(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    clock_cached = clock_microseconds(now);
    return clock_cached;
}

uint64_t clock_monotonic(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return clock_microseconds(now);
}
