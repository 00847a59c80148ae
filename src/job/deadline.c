#include "job/deadline.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/loop.h"

/* Each round looks at every deadline, so rounds keep this far apart. */
#define SHORTEST_INTERVAL (5 * MILLISECOND)

static _Thread_local struct {
    LIST_HEAD(, deadline) watched;
    struct event *timer;
    uint64_t timer_due; /* or 0 */
} deadlines;

static void wake_by(uint64_t due)
{
    due = MAX(due, clock_now() + SHORTEST_INTERVAL);
    if (deadlines.timer_due == 0 || due < deadlines.timer_due) {
        deadlines.timer_due = due;
        loop_timer_start(deadlines.timer, due - clock_now());
    }
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    uint64_t now = clock_refresh();
    deadlines.timer_due = 0;
    struct deadline *deadline;
    struct deadline *next;
    for (deadline = LIST_FIRST(&deadlines.watched); deadline; deadline = next) {
        next = LIST_NEXT(deadline, entry);
        if (deadline->due <= now)
            deadline->passed(deadline);
    }
    LIST_FOREACH (deadline, &deadlines.watched, entry)
        wake_by(deadline->due);
}

void deadline_watch(struct deadline *deadline)
{
    if (!deadlines.timer)
        deadlines.timer = loop_timer(on_timer, NULL);
    LIST_INSERT_HEAD(&deadlines.watched, deadline, entry);
    wake_by(deadline->due);
}

void deadline_cancel(struct deadline *deadline)
{
    LIST_REMOVE(deadline, entry);
}

void deadlines_stop(void)
{
    loop_event_free(&deadlines.timer);
    deadlines.timer_due = 0;
}
