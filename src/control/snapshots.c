#include "control/snapshots.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "control/cpus.h"
#include "dns/dns.h"
#include "group/group.h"
#include "proxy/polling.h"
#include "proxy/workers.h"
#include "state/state.h"

#define COLLECT_INTERVAL (20 * MILLISECOND)
#define TEND_INTERVAL SECOND

struct retired {
    struct snapshot *snapshot;
    STAILQ_ENTRY(retired) entry;
};

static struct {
    struct daemon_status *status;
    struct snapshot *current;
    struct snapshot *restored; /* from state_dir, until there is a current one; or NULL */
    struct group_host host;
    struct layout *peer;            /* or NULL */
    STAILQ_HEAD(, retired) retired; /* oldest first */
    struct event *collect;
    struct event *expiry;
    struct event *tend;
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

static void on_tend(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    state_tend();
    timer_set(snapshots.tend, TEND_INTERVAL);
}

/* At the start, `before` is what state_dir had, or NULL. */
static void install(struct snapshot *before, struct snapshot *successor)
{
    bool is_first = !snapshots.current;
    snapshots.current = successor;
    snapshots.status->snapshot = snapshots.current;
    dns_follow(snapshots.current, snapshots.peer ? snapshots.peer->config : NULL);
    state_save_snapshot(snapshots.current);
    uint64_t busy_poll = successor->layout->config->busy_poll;
    bool lacks_cpu =
        busy_poll == BUSY_POLL_AUTO && !cpus_suffice_for(snapshots.status->worker_count);
    polling_configure(lacks_cpu ? 0 : busy_poll);
    if (!is_first) {
        workers_publish(snapshots.current);
        retire(before);
    } else if (before) {
        snapshot_free(before);
    }
    if (is_first && successor->layout->config->state_dir)
        timer_set(snapshots.tend, TEND_INTERVAL);
    uint64_t expiry = snapshot_expiry(snapshots.current);
    if (expiry == UINT64_MAX)
        evtimer_del(snapshots.expiry);
    else
        timer_set_at(snapshots.expiry, expiry);
}

static void swap(struct snapshot *before, struct layout *layout)
{
    install(before, snapshot_create(before, layout, snapshots.peer, clock_refresh()));
}

static void on_expiry(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    uint64_t expiry = snapshot_expiry(snapshots.current);
    if (clock_refresh() < expiry) /* libevent's clock is coarser than ours */
        timer_set_at(snapshots.expiry, expiry);
    else
        swap(snapshots.current, snapshots.current->layout);
}

void snapshots_start(struct event_base *base, struct daemon_status *status)
{
    snapshots.status = status;
    STAILQ_INIT(&snapshots.retired);
    snapshots.collect = allocated(evtimer_new(base, on_collect, NULL));
    snapshots.expiry = allocated(evtimer_new(base, on_expiry, NULL));
    snapshots.tend = allocated(evtimer_new(base, on_tend, NULL));
}

void snapshots_stop(void)
{
    free_retired_before(UINT64_MAX);
    if (snapshots.current)
        snapshot_free(snapshots.current);
    if (snapshots.restored)
        snapshot_free(snapshots.restored);
    layout_release(snapshots.peer);
    event_free(snapshots.collect);
    event_free(snapshots.expiry);
    event_free(snapshots.tend);
}

/* A name that fails keeps its last addresses, through a restart too. */
static struct layout *build_layout(struct config *config, const struct snapshot *before)
{
    return layout_keep_discovered(dns_build_layout(config), before ? before->layout : NULL);
}

const struct snapshot *snapshots_restore(const struct config *config, const struct config *peer)
{
    snapshots.restored = state_restore(config, peer);
    return snapshots.restored;
}

struct plan *snapshots_apply(struct config *config, struct config *peer)
{
    struct snapshot *before = snapshots.current ? snapshots.current : snapshots.restored;
    snapshots.restored = NULL;
    struct layout *old_peer = snapshots.peer;
    snapshots.peer = peer ? build_layout(peer, before) : NULL;
    layout_release(old_peer);
    struct layout *layout = build_layout(config, before);
    struct plan *plan = snapshots.current ? plan_compute(snapshots.current->layout, layout) : NULL;
    swap(before, layout);
    layout_release(layout);
    return plan;
}

static void log_new_placement(const struct layout *before, const struct layout *after)
{
    bool alike = before->pool_count == after->pool_count;
    for (size_t i = 0; alike && i < after->pool_count; i++)
        alike = pool_placed_alike(&after->pools[i], after, before);
    if (alike)
        return;
    struct plan *plan = plan_compute(before, after);
    char *summary = plan_summary(plan);
    log_info("the group has changed its placement: %s", summary);
    free(summary);
    plan_free(plan);
}

static const struct snapshot *publish_shared(const struct shared_routing *shared)
{
    struct snapshot *before = snapshots.current;
    if (before)
        log_new_placement(before->layout, shared->layout);
    else
        before = snapshots.restored;
    snapshots.restored = NULL;
    install(before, snapshot_create_shared(before, shared, clock_refresh()));
    return snapshots.current;
}

static bool is_settled(const struct snapshot *snapshot)
{
    return workers_oldest_generation() >= snapshot->generation;
}

void snapshots_join_group(struct event_base *base, const struct config *config,
                          void (*start_serving)(void))
{
    snapshots.host = (struct group_host){.publish = publish_shared,
                                         .start_serving = start_serving,
                                         .is_settled = is_settled,
                                         .resolves = dns_resolves,
                                         .discover = dns_discover};
    group_start(base, config, &snapshots.host);
}

struct plan *snapshots_offer(struct config *config, bool *proposed)
{
    struct layout *running = snapshots.current ? layout_retain(snapshots.current->layout) : NULL;
    struct layout *file = layout_keep_discovered(dns_build_layout(config), running);
    *proposed = group_offer(file);
    struct plan *plan = running ? plan_compute(running, *proposed ? file : running) : NULL;
    layout_release(file);
    layout_release(running);
    return plan;
}

void snapshots_rediscover(void)
{
    if (group_is_on()) /* its leader looks by itself */
        return;
    struct plan *plan = snapshots_apply(snapshots.current->layout->config,
                                        snapshots.peer ? snapshots.peer->config : NULL);
    char *summary = plan_summary(plan);
    log_info("reloaded from DNS: %s", summary);
    free(summary);
    plan_free(plan);
}
