#include "admin/pending.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "admin/response.h"
#include "base/alloc.h"

struct pending {
    struct gate *gate; /* both are NULL once the port has closed */
    struct evhttp_request *request;
    LIST_ENTRY(pending) entry;
};

static LIST_HEAD(, pending) all = LIST_HEAD_INITIALIZER(all);

struct pending *pending_new(struct gate *gate, struct evhttp_request *request)
{
    struct pending *pending = xmalloc(sizeof *pending);
    *pending = (struct pending){.gate = gate, .request = request};
    LIST_INSERT_HEAD(&all, pending, entry);
    gate_hold(gate, request);
    return pending;
}

/* The request is valid even if its client has left: evhttp frees it only once it is answered. */
static struct evhttp_request *take_request(struct pending *pending)
{
    struct evhttp_request *request = pending->request;
    if (request)
        gate_release(pending->gate, request);
    pending->gate = NULL;
    pending->request = NULL;
    return request;
}

struct evhttp_request *pending_end(struct pending *pending)
{
    struct evhttp_request *request = take_request(pending);
    LIST_REMOVE(pending, entry);
    free(pending);
    return request;
}

bool pending_is_abandoned(const struct pending *pending)
{
    return !pending->request;
}

bool pending_is_crowded(const struct gate *gate)
{
    size_t count = 0;
    struct pending *pending;
    LIST_FOREACH (pending, &all, entry)
        count += pending->gate == gate;
    return count >= GATE_CONNECTIONS_MAX / 2;
}

void pending_abandon(const struct gate *gate)
{
    struct pending *pending;
    LIST_FOREACH (pending, &all, entry)
        if (pending->gate == gate)
            response_send_error(take_request(pending), HTTP_SERVUNAVAIL, "the port is closing");
}
