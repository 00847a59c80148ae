#include "admin/pending.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "base/timer.h"

#define ANSWER_INTERVAL (5 * MILLISECOND)
#define STREAM_INTERVAL (50 * MILLISECOND)

struct pending {
    struct gate *gate;
    struct evhttp_request *request;
    enum pending_kind kind;
    pending_poll *poll;
    void *context;
    struct event *timer;
    LIST_ENTRY(pending) entry;
};

static LIST_HEAD(, pending) all;

static void poll_once(struct pending *pending, const char *cause)
{
    const struct evhttp_connection *connection = evhttp_request_get_connection(pending->request);
    clock_refresh();
    if (!pending->poll(pending->request, pending->context, cause)) {
        timer_set(pending->timer,
                  pending->kind == PENDING_STREAM ? STREAM_INTERVAL : ANSWER_INTERVAL);
        return;
    }
    gate_hold(pending->gate, connection, false);
    LIST_REMOVE(pending, entry);
    event_free(pending->timer);
    free(pending);
}

static void on_timer(evutil_socket_t unused, short events, void *pending)
{
    (void)unused, (void)events;
    poll_once(pending, NULL);
}

void pending_start(struct gate *gate, struct evhttp_request *request, enum pending_kind kind,
                   pending_poll *poll, void *context)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    struct pending *pending = xmalloc(sizeof *pending);
    *pending = (struct pending){
        gate,
        request,
        kind,
        poll,
        context,
        .timer = allocated(evtimer_new(evhttp_connection_get_base(connection), on_timer, pending))};
    LIST_INSERT_HEAD(&all, pending, entry);
    gate_hold(gate, connection, true);
    timer_set(pending->timer, 0);
}

bool pending_is_crowded(const struct gate *gate)
{
    size_t count = 0;
    struct pending *pending;
    LIST_FOREACH (pending, &all, entry)
        count += pending->gate == gate && pending->kind == PENDING_ANSWER;
    return count >= GATE_CONNECTIONS_MAX / 2;
}

void pending_end(const struct gate *gate, unsigned kinds, const char *cause)
{
    for (struct pending *pending = LIST_FIRST(&all), *next; pending; pending = next) {
        next = LIST_NEXT(pending, entry);
        if ((!gate || pending->gate == gate) && pending->kind & kinds)
            poll_once(pending, cause);
    }
}
