#include "daemon/watchdog.h"

#include <sys/param.h>
#include <systemd/sd-daemon.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "worker/workers.h"

#define STUCK_AFTER (5 * SECOND)
enum { CHECKS_PER_TIMEOUT = 4 };

static struct {
    struct daemon_status *status;
    struct event *timer;
    uint64_t interval;
    bool has_supervisor;
    uint64_t last_round; /* when every thread was last seen to have moved */
    uint64_t silence;    /* counted in checks, so a pause of the whole process does not add to it */
} watchdog;

static void on_check(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    if (workers_oldest_tick() >= watchdog.last_round) {
        watchdog.last_round = clock_refresh();
        watchdog.silence = 0;
        if (watchdog.has_supervisor)
            sd_notify(0, "WATCHDOG=1");
    } else {
        watchdog.silence += watchdog.interval;
    }
    bool stuck = watchdog.silence >= STUCK_AFTER;
    if (stuck && !watchdog.status->stuck)
        log_error("a worker is stuck: it has not run for %d s", (int)(STUCK_AFTER / SECOND));
    else if (!stuck && watchdog.status->stuck)
        log_info("every worker runs again");
    watchdog.status->stuck = stuck;
    timer_set(watchdog.timer, watchdog.interval);
}

void watchdog_start(struct event_base *base, struct daemon_status *status)
{
    uint64_t timeout = 0;
    watchdog.has_supervisor = sd_watchdog_enabled(0, &timeout) > 0;
    watchdog.interval = watchdog.has_supervisor ? timeout / CHECKS_PER_TIMEOUT : SECOND;
    watchdog.interval = MAX(MIN(watchdog.interval, SECOND), MILLISECOND);
    watchdog.status = status;
    watchdog.timer = allocated(evtimer_new(base, on_check, NULL));
    timer_set(watchdog.timer, 0);
}

void watchdog_stop(void)
{
    event_free(watchdog.timer);
}
