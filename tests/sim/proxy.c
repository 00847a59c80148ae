#include "proxy.h"

#include <assert.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "config/load.h"
#include "disk.h"
#include "globals.h"
#include "heap.h"
#include "proxy/workers.h"
#include "setup.h"
#include "sockets.h"
#include "state/state.h"
#include "threads.h"
#include "trace.h"
#include "verdict.h"

enum { SNAPSHOTS_MAX = 512, BOOT_ID = 1 };
#define COLLECT_INTERVAL (20 * MILLISECOND)

static WORLD struct {
    struct snapshot *snapshots[SNAPSHOTS_MAX];
    size_t oldest; /* that has not been freed */
    size_t count;
    struct alarm collection;
    struct alarm expiry;
    struct alarm tending;
} proxy;

static WORLD unsigned named_machine = NAMED_SERVER;

static struct snapshot *current(void)
{
    return proxy.count > 0 ? proxy.snapshots[proxy.count - 1] : NULL;
}

static void free_snapshots_before(uint64_t generation)
{
    while (proxy.oldest < proxy.count && proxy.snapshots[proxy.oldest]->generation < generation)
        snapshot_free(proxy.snapshots[proxy.oldest++]);
}

static void collect(void *context)
{
    (void)context;
    free_snapshots_before(workers_oldest_generation());
    if (proxy.oldest + 1 < proxy.count)
        alarm_set(&proxy.collection, COLLECT_INTERVAL);
}

static bool resolve(const struct address *address, struct endpoint *endpoint)
{
    struct sockaddr_in found = machine_address(named_machine);
    *endpoint = (struct endpoint){.length = sizeof found};
    memcpy(&endpoint->storage, &found, sizeof found);
    return strcmp(address->host, SERVER_NAME) == 0;
}

void proxy_resolve_name(unsigned machine)
{
    named_machine = machine;
    clock_refresh();
    struct endpoint endpoint;
    for (size_t i = 0; i < current()->server_count; i++)
        if (resolve(&current()->servers[i]->address, &endpoint))
            server_set_endpoint(current()->servers[i], &endpoint);
}

static void make_snapshot(struct snapshot *before, struct layout *layout)
{
    assert(proxy.count < SNAPSHOTS_MAX);
    struct snapshot *snapshot = snapshot_create(before, layout, NULL, clock_refresh());
    proxy.snapshots[proxy.count++] = snapshot;
    proxy_resolve_name(named_machine);
    state_save_snapshot(snapshot);
    alarm_clear(&proxy.expiry);
    if (snapshot_expiry(snapshot) != UINT64_MAX)
        alarm_set(&proxy.expiry, snapshot_expiry(snapshot) - now());
}

/* No file can ask for so little, and each snapshot that is announced sets the limit anew. */
void proxy_limit_records(void)
{
    if (setup.record_bytes)
        missed_set_limit(setup.record_bytes);
}

static void swap(struct layout *layout)
{
    make_snapshot(current(), layout);
    workers_publish(current());
    proxy_limit_records();
    alarm_set(&proxy.collection, 0);
}

static void end_handover(void *context)
{
    (void)context;
    trace_event("a hand-over ends");
    swap(current()->layout);
}

static void tend(void *context)
{
    (void)context;
    state_tend();
    alarm_set(&proxy.tending, SECOND);
}

struct config *proxy_parse(struct bytes file)
{
    struct config_report report = {0};
    struct config *config = config_parse("simulated.ini", file.start, file.length, &report);
    if (!config)
        errx(EXIT_FAILURE, "%s\n%s", report.errors[0], file.start);
    trace_event("%s", file.start);
    config_report_free(&report);
    return config;
}

static struct layout *load_layout(void)
{
    struct config *config = proxy_parse(setup_write_file(&setup.placement, 0));
    struct layout *layout = layout_build(config, NULL);
    config_release(config);
    return layout;
}

void proxy_start(void)
{
    heap_open();
    proxy.collection.ring = collect;
    proxy.expiry.ring = end_handover;
    proxy.tending.ring = tend;
    alarm_set(&proxy.tending, SECOND);
    servers_set_lane_count(setup.workers + 1);
    servers_set_resolver(resolve);
    struct layout *layout = load_layout();
    if (setup.has_state_dir && !state_open(STATE_DIR, BOOT_ID))
        verdict_fail(NULL, "state_dir cannot be opened");
    struct snapshot *restored = state_restore(layout->config, NULL);
    make_snapshot(restored, layout);
    if (restored)
        snapshot_free(restored);
    layout_release(layout);
    int listener = sockets_listen();
    workers_start(setup.workers, &listener, 1, current());
    proxy_limit_records();
}

void proxy_reload(void)
{
    struct layout *layout = load_layout();
    swap(layout);
    layout_release(layout);
}

static void clear_alarms(void)
{
    alarm_clear(&proxy.collection);
    alarm_clear(&proxy.tending);
    alarm_clear(&proxy.expiry);
}

void proxy_stop(void)
{
    clear_alarms();
    workers_stop();
    if (verdict_so_far()->failed)
        return;
    state_close();
    free_snapshots_before(UINT64_MAX);
    proxy_check_nothing_is_left();
}

void proxy_check_nothing_is_left(void)
{
    sockets_check_closed();
    /* What servers have said to `stats` is kept for good, so that its counters never fall. */
    if (!setup.has_stats)
        heap_check_empty();
}

void proxy_kill(void)
{
    clear_alarms();
    proxy.oldest = proxy.count = 0;
    sockets_close_all();
    disk_close_all();
    threads_kill();
    heap_close();
    globals_reset_proxy();
}

const struct layout *proxy_layout(void)
{
    return current()->layout;
}

bool proxy_is_settled(void)
{
    return missed_bytes() == 0 && !proxy.expiry.at && !proxy.collection.at;
}
