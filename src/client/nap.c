#include "client/nap.h"

#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Only the end of a nap is spent in the queue, which keeps that short and nearly in order. */
#define FINE_SPAN (10 * MILLISECOND)
#define LONGEST (200 * MILLISECOND)

static _Thread_local struct {
    TAILQ_HEAD(nap_queue, nap) queue; /* the soonest first */
    struct event *ring;               /* of a timerfd; NULL until one is needed */
    uint64_t set_for;                 /* or 0 */
} naps;

static void set_timer(void)
{
    const struct nap *first = TAILQ_FIRST(&naps.queue);
    uint64_t at = first ? MAX(first->until, clock_now() + NAP_STEP) : 0;
    if (!first || (naps.set_for && naps.set_for <= at))
        return;
    naps.set_for = at;
    struct itimerspec value = {.it_value = {(time_t)(at / SECOND), (long)(at % SECOND) * 1000}};
    timerfd_settime(event_get_fd(naps.ring), TFD_TIMER_ABSTIME, &value, NULL);
}

static void leave_queue(struct nap *nap)
{
    if (nap->until)
        TAILQ_REMOVE(&naps.queue, nap, entry);
    nap->until = 0;
}

static void on_ring(int timer, short what, void *context)
{
    (void)what, (void)context;
    uint64_t expiries;
    if (read(timer, &expiries, sizeof expiries) < 0)
        return;
    naps.set_for = 0;
    clock_refresh();
    for (struct nap *nap; (nap = TAILQ_FIRST(&naps.queue)) && nap->until <= clock_now();) {
        leave_queue(nap);
        loop_defer(nap->wake);
    }
    set_timer();
}

/* False while the process is out of descriptors. */
static bool has_fine_timer(void)
{
    int timer = naps.ring ? -1 : timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK | TFD_CLOEXEC);
    if (timer >= 0) {
        TAILQ_INIT(&naps.queue);
        naps.ring = loop_event(timer, EV_READ | EV_PERSIST, on_ring, NULL);
        event_add(naps.ring, NULL);
    }
    return naps.ring != NULL;
}

static void enter_queue(struct nap *nap, uint64_t until)
{
    struct nap *before = TAILQ_LAST(&naps.queue, nap_queue);
    while (before && before->until > until)
        before = TAILQ_PREV(before, nap_queue, entry);
    if (before)
        TAILQ_INSERT_AFTER(&naps.queue, before, nap, entry);
    else
        TAILQ_INSERT_HEAD(&naps.queue, nap, entry);
    nap->until = until;
    set_timer();
}

static void on_coarse(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct nap *nap = context;
    clock_refresh();
    nap->was_long = true;
    loop_defer(nap->wake);
}

void nap_start(struct nap *nap, uint64_t until)
{
    if (nap->until == until)
        return;
    leave_queue(nap);
    uint64_t left = until - clock_now();
    if (left <= FINE_SPAN && has_fine_timer()) {
        enter_queue(nap, until);
        return;
    }
    if (!nap->coarse)
        nap->coarse = loop_timer(on_coarse, nap);
    loop_timer_start(nap->coarse, MIN(left > FINE_SPAN ? left - FINE_SPAN / 2 : left, LONGEST));
}

void nap_stop(struct nap *nap)
{
    leave_queue(nap);
    loop_event_free(&nap->coarse);
    nap->was_long = false;
}

void naps_stop(void)
{
    int timer = naps.ring ? event_get_fd(naps.ring) : -1;
    loop_event_free(&naps.ring);
    if (timer >= 0)
        close(timer);
}
