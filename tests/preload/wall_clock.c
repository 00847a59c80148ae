/* For LD_PRELOAD: puts the time of day 90 seconds ahead. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LEAD_SECONDS = 90 };

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    if (clock_id == CLOCK_REALTIME || clock_id == CLOCK_REALTIME_COARSE)
        tp->tv_sec += LEAD_SECONDS;
    return result;
}

time_t time(time_t *timer)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (timer)
        *timer = now.tv_sec;
    return now.tv_sec;
}
