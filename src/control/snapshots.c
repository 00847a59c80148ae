#include "control/snapshots.h"

#include <stdlib.h>

#include "admin/departures.h"
#include "admin/map_status.h"
#include "admin/recent.h"
#include "backend/aliases.h"
#include "backend/view.h"
#include "base/alloc.h"
#include "base/timer.h"
#include "control/cpus.h"
#include "dns/dns.h"
#include "group/group.h"
#include "map/maps.h"
#include "state/state.h"
#include "worker/polling.h"
#include "worker/workers.h"

#define COLLECT_INTERVAL (20 * MILLISECOND)
#define TICK_INTERVAL SECOND

struct retired {
    struct snapshot *snapshot;
    STAILQ_ENTRY(retired) entry;
};

static struct {
    struct daemon_status *status;
    struct snapshot *current;
    struct layout *file;            /* the last that was applied */
    bool is_changing;               /* to what this proxy wants */
    STAILQ_HEAD(, retired) retired; /* oldest first */
    struct event *collect;
    struct event *tick;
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
    maps_collect(generation);
}

static void on_collect(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    free_retired_before(views_oldest_generation());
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

static void on_tick(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    state_tick();
    timer_set(snapshots.tick, TICK_INTERVAL);
}

static void install(void)
{
    struct snapshot *before = snapshots.current;
    snapshots.status->snapshot = snapshots.current = maps_build(before);
    const struct config *config = snapshots.current->layout->config;
    dns_follow(snapshots.current);
    aliases_follow(snapshots.current);
    recent_follow(snapshots.current);
    state_save_snapshot(snapshots.current);
    bool lacks_cpu =
        config->busy_poll == BUSY_POLL_AUTO && !cpus_suffice_for(snapshots.status->worker_count);
    polling_configure(lacks_cpu ? 0 : config->busy_poll);
    if (before) {
        departures_note(before, snapshots.current);
        workers_publish(snapshots.current);
        if (!maps_are_known(before) && maps_are_known(snapshots.current))
            log_info("every pool has its map");
        retire(before);
    } else if (config->state_dir) {
        timer_set(snapshots.tick, TICK_INTERVAL);
    }
}

static bool are_placed_alike(const struct layout *before, const struct layout *after)
{
    bool alike = before->pool_count == after->pool_count;
    for (size_t i = 0; alike && i < after->pool_count; i++)
        alike = pool_placed_alike(&after->pools[i], after, before);
    return alike;
}

static void log_plan(const char *news, const struct layout *before, const struct layout *after)
{
    struct plan *plan = plan_compute(before, after);
    char *summary = plan_summary(plan);
    log_info("%s: %s", news, summary);
    free(summary);
    plan_free(plan);
}

static void on_map_news(void)
{
    const struct layout *before = snapshots.current->layout;
    if (servers_repoint())
        dns_follow(snapshots.current);
    aliases_review();
    if (maps_have_changed(snapshots.current))
        install();
    state_save_maps();
    if (!are_placed_alike(before, snapshots.current->layout))
        log_plan("the map has another placement", before, snapshots.current->layout);
    /* A start learns only from its first map that its file is a change. */
    bool is_changing = !maps_are_in_force(snapshots.current);
    if (snapshots.is_changing && !is_changing)
        log_info("the change is in force");
    if (!is_changing || !maps_have_changed(snapshots.current))
        snapshots.is_changing = is_changing;
    map_status_log_difference(snapshots.current);
    if (group_is_on())
        group_note_maps();
}

static void want(const struct layout *layout, bool force)
{
    maps_want(layout, force);
    install();
    snapshots.is_changing = !maps_are_in_force(snapshots.current);
}

static const struct snapshot *current_snapshot(void)
{
    return snapshots.current;
}

void snapshots_start(struct event_base *base, struct daemon_status *status,
                     const struct config *config)
{
    maps_start(base, config, state_proxy_id(), on_map_news);
    aliases_start(base, install);
    snapshots.status = status;
    STAILQ_INIT(&snapshots.retired);
    snapshots.collect = allocated(evtimer_new(base, on_collect, NULL));
    snapshots.tick = allocated(evtimer_new(base, on_tick, NULL));
    static const struct group_host host = {want, current_snapshot, dns_discover};
    if (config->etcd_count > 0)
        group_start(base, config, &host);
}

void snapshots_stop(void)
{
    aliases_stop();
    free_retired_before(UINT64_MAX);
    if (snapshots.current)
        snapshot_free(snapshots.current);
    maps_stop();
    layout_release(snapshots.file);
    event_free(snapshots.collect);
    event_free(snapshots.tick);
}

/* A name that fails keeps its last addresses. */
static void build_file(struct config *config)
{
    struct layout *file = layout_keep_discovered(
        dns_build_layout(config), snapshots.current ? snapshots.current->wanted : NULL);
    layout_release(snapshots.file);
    snapshots.file = file;
}

struct plan *snapshots_apply(struct config *config, bool force)
{
    const struct layout *before = snapshots.current ? snapshots.current->layout : NULL;
    state_restore(config);
    build_file(config);
    if (group_is_on())
        group_offer(snapshots.file, force);
    else
        want(snapshots.file, force);
    return before ? plan_compute(before, snapshots.current->wanted) : NULL;
}

const struct config *snapshots_config(void)
{
    return snapshots.file->config;
}

bool snapshots_are_changing(void)
{
    return snapshots.is_changing;
}

void snapshots_rediscover(void)
{
    const struct layout *before = snapshots.current->layout;
    build_file(snapshots.file->config);
    if (group_is_on()) {
        group_rediscover(snapshots.file);
        return;
    }
    want(snapshots.file, false);
    log_plan(snapshots.is_changing ? "reloaded by discover: changing" : "reloaded by discover",
             before, snapshots.current->wanted);
}
