/* For LD_PRELOAD: puts the time of day 90 seconds ahead. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LEAD_SECONDS = 90 };

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
        now->tv_sec += LEAD_SECONDS;
    return result;
}

time_t time(time_t *out)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (out)
        *out = now.tv_sec;
    return now.tv_sec;
}
