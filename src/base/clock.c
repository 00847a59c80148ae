#include "base/clock.h"

#include <time.h>

_Thread_local uint64_t clock_cached;

uint64_t clock_refresh(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clock_cached = (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec / 1000;
    return clock_cached;
}
