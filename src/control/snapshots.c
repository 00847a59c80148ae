#include "control/snapshots.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "dns/dns.h"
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
} snapshots;

static void free_retired_before(uint64_t generation)
{
    struct retired *retired;
    while ((retired = STAILQ_FIRST(&snapshots.retired)) &&
           retired->snapshot->generation < generation) {
        STAILQ_REMOVE_HEAD(&snapshots.retired, entry);
        snapshot_free(retired->snapshot);
        free(retired);
    }
}

static void on_collect(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    free_retired_before(workers_oldest_generation());
    if (!STAILQ_EMPTY(&snapshots.retired))
        timer_set(snapshots.collect, COLLECT_INTERVAL);
}

static void retire(struct snapshot *snapshot)
{
    struct retired *retired = xmalloc(sizeof *retired);
    retired->snapshot = snapshot;
    STAILQ_INSERT_TAIL(&snapshots.retired, retired, entry);
    timer_set(snapshots.collect, 0);
}

static void swap(struct layout *layout)
{
    struct snapshot *before = snapshots.current;
    snapshots.current = snapshot_create(before, layout, snapshots.peer, clock_refresh());
    snapshots.status->snapshot = snapshots.current;
    dns_follow(snapshots.current, snapshots.peer ? snapshots.peer->config : NULL);
    if (before) {
        workers_publish(snapshots.current);
        retire(before);
    }
    uint64_t expiry = snapshot_expiry(snapshots.current);
    if (expiry == UINT64_MAX)
        evtimer_del(snapshots.expiry);
    else
        timer_set_at(snapshots.expiry, expiry);
}

static void on_expiry(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    uint64_t expiry = snapshot_expiry(snapshots.current);
    if (clock_refresh() < expiry) /* libevent's clock is coarser than ours */
        timer_set_at(snapshots.expiry, expiry);
    else
        swap(snapshots.current->layout);
}

void snapshots_start(struct event_base *base, struct daemon_status *status)
{
    snapshots.status = status;
    STAILQ_INIT(&snapshots.retired);
    snapshots.collect = allocated(evtimer_new(base, on_collect, NULL));
    snapshots.expiry = allocated(evtimer_new(base, on_expiry, NULL));
}

void snapshots_stop(void)
{
    free_retired_before(UINT64_MAX);
    if (snapshots.current)
        snapshot_free(snapshots.current);
    layout_release(snapshots.peer);
    event_free(snapshots.collect);
    event_free(snapshots.expiry);
}

struct plan *snapshots_apply(struct config *config, struct config *peer)
{
    struct layout *old_peer = snapshots.peer;
    snapshots.peer = peer ? dns_build_layout(peer) : NULL;
    layout_release(old_peer);
    struct layout *layout = dns_build_layout(config);
    struct plan *plan = snapshots.current ? plan_compute(snapshots.current->layout, layout) : NULL;
    swap(layout);
    layout_release(layout);
    return plan;
}

void snapshots_rediscover(void)
{
    struct plan *plan = snapshots_apply(snapshots.current->layout->config,
                                        snapshots.peer ? snapshots.peer->config : NULL);
    char *summary = plan_summary(plan);
    log_info("reloaded from DNS: %s", summary);
    free(summary);
    plan_free(plan);
}
