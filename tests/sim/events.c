/* As much of libevent as a worker uses. Events lie on the proxy's heap, where a leak shows. */
#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "fake.h"
#include "random.h"
#include "scheduler.h"
#include "sockets.h"
#include "threads.h"

FAKE(event_base_new);
FAKE(event_base_free);
FAKE(event_base_priority_init);
FAKE(event_base_loop);
FAKE(event_new);
FAKE(event_free);
FAKE(event_priority_set);
FAKE(event_add);
FAKE(event_del);
FAKE(event_active);
FAKE(event_pending);

struct event {
    struct event_base *base;
    int socket;
    short what;
    event_callback_fn callback;
    void *context;
    int priority;

    bool watching;     /* its socket */
    uint64_t due;      /* or NEVER */
    uint64_t interval; /* of the last timeout that it was given, or NEVER */
    short active;      /* what its callback is about to be told */
    LIST_ENTRY(event) entry;
    TAILQ_ENTRY(event) active_entry;
};

struct event_base {
    int priorities;
    LIST_HEAD(, event) events;
    TAILQ_HEAD(, event) active;
};

struct event_base *__wrap_event_base_new(void)
{
    struct event_base *base = xcalloc(1, sizeof *base);
    TAILQ_INIT(&base->active);
    return base;
}

void __wrap_event_base_free(struct event_base *base)
{
    free(base);
}

int __wrap_event_base_priority_init(struct event_base *base, int priorities)
{
    base->priorities = priorities;
    return 0;
}

struct event *__wrap_event_new(struct event_base *base, int socket, short what,
                               event_callback_fn callback, void *context)
{
    struct event *event = xmalloc(sizeof *event);
    *event = (struct event){base,         socket,           what,
                            callback,     context,          .priority = base->priorities / 2,
                            .due = NEVER, .interval = NEVER};
    LIST_INSERT_HEAD(&base->events, event, entry);
    return event;
}

int __wrap_event_priority_set(struct event *event, int priority)
{
    event->priority = priority;
    return 0;
}

static void deactivate(struct event *event)
{
    if (event->active)
        TAILQ_REMOVE(&event->base->active, event, active_entry);
    event->active = 0;
}

int __wrap_event_add(struct event *event, const struct timeval *timeout)
{
    event->watching = event->what & (EV_READ | EV_WRITE);
    if (timeout) {
        event->interval = (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_usec;
        event->due = now() + event->interval;
        if (event->active & EV_TIMEOUT)
            deactivate(event);
    }
    return 0;
}

int __wrap_event_del(struct event *event)
{
    event->watching = false;
    event->due = event->interval = NEVER;
    deactivate(event);
    return 0;
}

void __wrap_event_free(struct event *event)
{
    deactivate(event);
    LIST_REMOVE(event, entry);
    free(event);
}

void __wrap_event_active(struct event *event, int what, short calls)
{
    (void)calls;
    if (!event->active)
        TAILQ_INSERT_TAIL(&event->base->active, event, active_entry);
    event->active = (short)(event->active | what);
}

int __wrap_event_pending(const struct event *event, short what, struct timeval *due)
{
    (void)due;
    return what & (event->active | (event->watching ? event->what & (EV_READ | EV_WRITE) : 0) |
                   (event->due < NEVER ? EV_TIMEOUT : 0));
}

static short readiness(const struct event *event)
{
    return (short)(event->watching ? descriptor_poll(event->socket, event->what) : 0);
}

static uint64_t next_activity(const struct event_base *base)
{
    uint64_t soonest = TAILQ_EMPTY(&base->active) ? NEVER : now();
    const struct event *event;
    LIST_FOREACH (event, &base->events, entry)
        soonest = readiness(event) ? now() : MIN(soonest, event->due);
    return soonest;
}

/* Sockets come in any order, and timers after them. */
static void activate_ready(struct event_base *base)
{
    struct event *event;
    LIST_FOREACH (event, &base->events, entry) {
        if (event->active || !(event->active = readiness(event)))
            continue;
        if (one_in(2))
            TAILQ_INSERT_HEAD(&base->active, event, active_entry);
        else
            TAILQ_INSERT_TAIL(&base->active, event, active_entry);
    }
    LIST_FOREACH (event, &base->events, entry)
        if (event->due <= now())
            __wrap_event_active(event, EV_TIMEOUT, 0);
}

static struct event *most_urgent(const struct event_base *base)
{
    struct event *best = NULL;
    struct event *event;
    TAILQ_FOREACH (event, &base->active, active_entry)
        if (!best || event->priority < best->priority)
            best = event;
    return best;
}

static void dispatch(struct event *event)
{
    short what = event->active;
    deactivate(event);
    if (!(event->what & EV_PERSIST))
        __wrap_event_del(event);
    else if (event->interval < NEVER)
        event->due = now() + event->interval;
    event->callback(event->socket, what, event->context);
}

/* Always as with EVLOOP_ONCE. */
int __wrap_event_base_loop(struct event_base *base, int flags)
{
    do {
        thread_wait(flags & EVLOOP_NONBLOCK ? now() : next_activity(base));
        activate_ready(base);
    } while (TAILQ_EMPTY(&base->active) && !(flags & EVLOOP_NONBLOCK));
    for (struct event *event; (event = most_urgent(base));)
        dispatch(event); /* NOLINT(clang-analyzer-unix.Malloc): a freed event has left the list */
    return 0;
}
