#include "control/fleet.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "control/dns.h"
#include "control/timer.h"
#include "proxy/workers.h"

#define COLLECT_INTERVAL (20 * MILLISECOND)

struct retired {
    struct snapshot *snapshot;
    STAILQ_ENTRY(retired) entry;
};

static struct {
    struct daemon_status *status;
    struct snapshot *current;
    struct layout *peer;            /* or NULL */
    STAILQ_HEAD(, retired) retired; /* oldest first */
    struct event *collect;
    struct event *expiry;
} fleet;

static void free_retired_before(uint64_t generation)
{
    struct retired *retired;
    while ((retired = STAILQ_FIRST(&fleet.retired)) && retired->snapshot->generation < generation) {
        STAILQ_REMOVE_HEAD(&fleet.retired, entry);
        snapshot_free(retired->snapshot);
        free(retired);
    }
}

static void on_collect(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    free_retired_before(workers_oldest_generation());
    if (!STAILQ_EMPTY(&fleet.retired))
        timer_set(fleet.collect, COLLECT_INTERVAL);
}

static void retire(struct snapshot *snapshot)
{
    struct retired *retired = xmalloc(sizeof *retired);
    retired->snapshot = snapshot;
    STAILQ_INSERT_TAIL(&fleet.retired, retired, entry);
    timer_set(fleet.collect, 0);
}

static void swap(struct layout *layout)
{
    struct snapshot *before = fleet.current;
    fleet.current = snapshot_create(before, layout, fleet.peer, clock_refresh());
    fleet.status->snapshot = fleet.current;
    dns_follow(fleet.current, fleet.peer ? fleet.peer->config : NULL);
    if (before) {
        workers_publish(fleet.current);
        retire(before);
    }
    uint64_t expiry = snapshot_expiry(fleet.current);
    if (expiry == UINT64_MAX)
        evtimer_del(fleet.expiry);
    else
        timer_set_at(fleet.expiry, expiry);
}

static void on_expiry(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    uint64_t expiry = snapshot_expiry(fleet.current);
    if (clock_refresh() < expiry) /* libevent's clock is coarser than ours */
        timer_set_at(fleet.expiry, expiry);
    else
        swap(fleet.current->layout);
}

void fleet_start(struct event_base *base, struct daemon_status *status)
{
    fleet.status = status;
    STAILQ_INIT(&fleet.retired);
    fleet.collect = allocated(evtimer_new(base, on_collect, NULL));
    fleet.expiry = allocated(evtimer_new(base, on_expiry, NULL));
}

void fleet_stop(void)
{
    free_retired_before(UINT64_MAX);
    if (fleet.current)
        snapshot_free(fleet.current);
    layout_release(fleet.peer);
    event_free(fleet.collect);
    event_free(fleet.expiry);
}

struct plan *fleet_apply(struct config *config, struct config *peer)
{
    struct layout *old_peer = fleet.peer;
    fleet.peer = peer ? dns_build_layout(peer) : NULL;
    layout_release(old_peer);
    struct layout *layout = dns_build_layout(config);
    struct plan *plan = fleet.current ? plan_compute(fleet.current->layout, layout) : NULL;
    swap(layout);
    layout_release(layout);
    return plan;
}

void fleet_rediscover(void)
{
    struct plan *plan =
        fleet_apply(fleet.current->layout->config, fleet.peer ? fleet.peer->config : NULL);
    char *summary = plan_summary(plan);
    log_info("reloaded from DNS: %s", summary);
    free(summary);
    plan_free(plan);
}
