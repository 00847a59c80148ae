#include "etcd_client.h"

#include <string.h>
#include <sys/param.h>

#include "arena.h"
#include "base/timer.h"
#include "etcd_server.h"
#include "globals.h"
#include "group/etcd.h"
#include "random.h"
#include "scheduler.h"
#include "threads.h"

#define REQUEST_TIMEOUT (2 * SECOND)
#define RANGE_TIMEOUT (5 * SECOND)
#define LONGEST_SLOWNESS (700 * MILLISECOND)
#define LONGEST_LAG (300 * MILLISECOND)

enum method { RANGE, TXN, GRANT, KEEP_ALIVE, REVOKE, WATCH };

/* In the arena, since it may reach etcd after its process has died. */
struct call {
    struct etcd *etcd;
    enum method method;
    const char *prefix;
    int64_t number; /* seconds, a lease, or the revision that a watch needs next */
    struct etcd_compare *compares;
    size_t compare_count;
    struct etcd_op *ops;
    size_t op_count;

    etcd_callback *callback;
    void *context;
    struct event *event; /* for the reply or the timeout; NULL once the caller is done with it */
    struct alarm travel;
    bool has_run;
    bool has_reply; /* that the caller has yet to take */
    struct etcd_reply reply;
    LIST_ENTRY(call) entry;
};

/* One process's link. Its ills outlast the process. */
struct etcd {
    struct event_base *base;
    struct thread *thread;
    LIST_HEAD(, call) calls;
    struct call *watch;
    bool lags;
    uint64_t held_until;
    uint64_t refused_until;
    uint64_t slow_until;
};

static WORLD struct etcd links[PROXIES_MAX];
static WORLD uint64_t longest_delay;

static void send_on(struct call *call)
{
    uint64_t longest = now() < call->etcd->slow_until ? LONGEST_SLOWNESS : longest_delay;
    if (call->etcd->lags && call->method == WATCH)
        longest = MAX(longest, LONGEST_LAG);
    alarm_set(&call->travel, one_in(2) ? random_between(50, longest) : random_scale(50, longest));
}

static void hand_over(struct call *call)
{
    call->has_reply = true;
    if (call->event) {
        event_active(call->event, EV_READ, 0);
        thread_wake(call->etcd->thread);
    }
}

static void fail(struct call *call, const char *error)
{
    alarm_clear(&call->travel);
    call->reply = (struct etcd_reply){.error = error};
    hand_over(call);
}

static struct etcd_reply run(const struct call *call)
{
    switch (call->method) {
    case RANGE:
        return etcd_server_range(call->prefix);
    case TXN:
        return etcd_server_txn(call->compares, call->compare_count, call->ops, call->op_count);
    case GRANT:
        return etcd_server_grant((unsigned)call->number);
    case KEEP_ALIVE:
        return etcd_server_keep_alive(call->number);
    case REVOKE:
        return etcd_server_revoke(call->number);
    default:
        return etcd_server_events(call->prefix, call->number);
    }
}

static void push_events(struct call *watch)
{
    if (watch->has_reply || !watch->event)
        return;
    evtimer_del(watch->event);
    watch->reply = run(watch);
    watch->number = watch->reply.revision + 1;
    if (watch->reply.count > 0 || watch->reply.error)
        hand_over(watch);
}

/* At etcd, and then back at the caller. */
static void arrive(void *context)
{
    struct call *call = context;
    const struct etcd *etcd = call->etcd;
    if (now() < etcd->refused_until) {
        fail(call, "connection refused");
    } else if (now() < etcd->held_until) {
        alarm_set(&call->travel, etcd->held_until - now() + random_scale(50, 200 * MILLISECOND));
    } else if (call->method == WATCH) {
        push_events(call);
    } else if (call->has_run) {
        hand_over(call);
    } else if (call->event || one_in(2)) {
        call->has_run = true;
        call->reply = run(call);
        send_on(call);
    }
}

static void forget(struct call *call)
{
    if (call->etcd->watch == call)
        call->etcd->watch = NULL;
    LIST_REMOVE(call, entry);
    call->event = NULL;
}

static void end_call(struct call *call)
{
    event_free(call->event);
    forget(call);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct call *call = context;
    struct etcd_reply reply = call->reply;
    if (!call->has_reply) {
        reply = (struct etcd_reply){.error = "no answer in time"};
        if (call->etcd->watch)
            fail(call->etcd->watch, reply.error);
    }
    call->has_reply = false;
    if (call->method == WATCH && !reply.error)
        send_on(call);
    else
        end_call(call);
    if (call->callback)
        call->callback(&reply, call->context);
}

static struct call *begin(struct etcd *etcd, enum method method, etcd_callback *callback,
                          void *context)
{
    struct call *call = arena_take(sizeof *call);
    *call = (struct call){.etcd = etcd,
                          .method = method,
                          .callback = callback,
                          .context = context,
                          .event = evtimer_new(etcd->base, on_event, call),
                          .travel = {.ring = arrive, .context = call}};
    LIST_INSERT_HEAD(&etcd->calls, call, entry);
    timer_set(call->event, method == RANGE ? RANGE_TIMEOUT : REQUEST_TIMEOUT);
    send_on(call);
    return call;
}

static char *copy_of(const char *text, size_t length)
{
    return text ? memcpy(arena_take(length + 1), text, length) : NULL;
}

void etcd_range(struct etcd *etcd, const char *prefix, etcd_callback *callback, void *context)
{
    begin(etcd, RANGE, callback, context)->prefix = copy_of(prefix, strlen(prefix));
}

void etcd_txn(struct etcd *etcd, const struct etcd_compare *compares, size_t compare_count,
              const struct etcd_op *ops, size_t op_count, etcd_callback *callback, void *context)
{
    struct call *call = begin(etcd, TXN, callback, context);
    call->compares = arena_take(compare_count * sizeof *compares);
    call->compare_count = compare_count;
    for (size_t i = 0; i < compare_count; i++) {
        call->compares[i] = compares[i];
        call->compares[i].key = copy_of(compares[i].key, strlen(compares[i].key));
    }
    call->ops = arena_take(op_count * sizeof *ops);
    call->op_count = op_count;
    for (size_t i = 0; i < op_count; i++) {
        call->ops[i] = ops[i];
        call->ops[i].key = copy_of(ops[i].key, strlen(ops[i].key));
        call->ops[i].value = copy_of(ops[i].value, ops[i].length);
    }
}

void etcd_grant(struct etcd *etcd, unsigned seconds, etcd_callback *callback, void *context)
{
    begin(etcd, GRANT, callback, context)->number = seconds;
}

void etcd_keep_alive(struct etcd *etcd, int64_t lease, etcd_callback *callback, void *context)
{
    begin(etcd, KEEP_ALIVE, callback, context)->number = lease;
}

void etcd_revoke(struct etcd *etcd, int64_t lease, etcd_callback *callback, void *context)
{
    begin(etcd, REVOKE, callback, context)->number = lease;
}

void etcd_watch(struct etcd *etcd, const char *prefix, int64_t from_revision,
                etcd_callback *callback, void *context)
{
    etcd_unwatch(etcd);
    etcd->watch = begin(etcd, WATCH, callback, context);
    etcd->watch->prefix = copy_of(prefix, strlen(prefix));
    etcd->watch->number = from_revision;
}

void etcd_unwatch(struct etcd *etcd)
{
    if (etcd->watch)
        end_call(etcd->watch);
}

struct etcd *etcd_open(struct event_base *base, const struct config *config)
{
    (void)config;
    struct etcd *etcd = &links[process_current()];
    etcd->base = base;
    etcd->thread = thread_current();
    return etcd;
}

void etcd_reconfigure(struct etcd *etcd, const struct config *config)
{
    (void)etcd, (void)config;
}

void etcd_close(struct etcd *etcd)
{
    while (etcd && !LIST_EMPTY(&etcd->calls))
        end_call(LIST_FIRST(&etcd->calls));
}

const char *etcd_endpoint(const struct etcd *etcd)
{
    (void)etcd;
    return "the model";
}

static void wake_watches(void)
{
    threads_stir(0);
    for (struct etcd *etcd = links; etcd < links + PROXIES_MAX; etcd++)
        if (etcd->watch && !etcd->watch->travel.at)
            send_on(etcd->watch);
}

void etcd_links_start(bool has_laggard)
{
    links[random_below(2)].lags = has_laggard;
    longest_delay = ONE_OF(1, 5, 30) * MILLISECOND;
    etcd_server_start(wake_watches);
}

void etcd_link_hold(unsigned process, uint64_t duration)
{
    links[process].held_until = MAX(links[process].held_until, now() + duration);
}

void etcd_link_refuse(unsigned process, uint64_t duration)
{
    links[process].refused_until = MAX(links[process].refused_until, now() + duration);
    if (links[process].watch)
        fail(links[process].watch, "the watch was closed");
}

void etcd_link_slow_down(unsigned process, uint64_t duration)
{
    links[process].slow_until = MAX(links[process].slow_until, now() + duration);
}

void etcd_link_drop(void)
{
    while (!LIST_EMPTY(&links[process_current()].calls))
        forget(LIST_FIRST(&links[process_current()].calls));
}
