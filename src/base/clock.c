#include "base/clock.h"

_Thread_local uint64_t clock_cached;

uint64_t clock_refresh(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clock_cached = clock_microseconds(now);
    return clock_cached;
}
