#include "program.h"

#include <err.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "config/load.h"
#include "control/snapshots.h"
#include "globals.h"
#include "heap.h"
#include "job/unplaced.h"
#include "map/maps.h"
#include "names.h"
#include "placement/pool_counts.h"
#include "scheduler.h"
#include "setup.h"
#include "sockets.h"
#include "state/state.h"
#include "trace.h"
#include "verdict.h"
#include "worker/workers.h"

enum { BOOT_ID = 1 };
#define DRAIN_TIMEOUT (3 * SECOND)
#define DRAIN_POLL_INTERVAL (10 * MILLISECOND)
#define NEWS_PATIENCE SECOND

static struct config *parse(struct bytes file)
{
    struct config_report report = {0};
    struct config *config = config_parse("simulated.ini", file.start, file.length, &report);
    if (!config)
        errx(EXIT_FAILURE, "%s\n%s", report.errors[0], file.start);
    trace_event("p%u has: %s", process_current(), file.start);
    config_report_free(&report);
    return config;
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct daemon *daemon = context;
    eventfd_read(fd, &(eventfd_t){0});
    clock_refresh();
    names_refresh(daemon->status.snapshot);
    if (!daemon->has_new_file || daemon->state == DAEMON_STOPPING)
        return;
    daemon->has_new_file = false;
    struct config *config = parse(daemon->file);
    snapshots_apply(config, daemon->is_forced);
    config_release(config);
}

static void observe(struct daemon *daemon)
{
    const struct snapshot *snapshot = daemon->status.snapshot;
    const struct domain *domain = snapshot->parts[0].domain;
    if (!domain->map || snapshot->parts[0].term != domain->term ||
        (domain->map->id == daemon->map_id && snapshot->generation == daemon->generation))
        return;
    daemon->map_id = domain->map->id;
    daemon->generation = snapshot->generation;
    daemon->observer->on_map(domain->map, snapshot);
}

/* No file can ask for so few records, and each new snapshot sets the limit anew. */
static void run_pass(struct daemon *daemon)
{
    if (setup.record_bytes)
        missed_set_limit(setup.record_bytes);
    event_base_loop(daemon->base, EVLOOP_ONCE);
    observe(daemon);
}

static void run_a_moment(struct daemon *daemon)
{
    struct timeval interval = clock_timeval(DRAIN_POLL_INTERVAL);
    event_add(daemon->signal_event, &interval);
    for (uint64_t until = now() + DRAIN_POLL_INTERVAL; now() < until;)
        run_pass(daemon);
}

static void drain(struct daemon *daemon)
{
    workers_drain();
    for (uint64_t until = now() + DRAIN_TIMEOUT; !workers_drained() && now() < until;)
        run_a_moment(daemon);
    leases_wake();
    for (uint64_t since = now(); now() < since + NEWS_PATIENCE && maps_may_have_news(since);)
        run_a_moment(daemon);
}

static void *run(void *context)
{
    struct daemon *daemon = context;
    clock_refresh();
    struct config *config = parse(daemon->file);
    daemon->status.worker_count = setup.workers;
    servers_set_lane_count(setup.workers + 1);
    if (config->state_dir && !state_open(config->state_dir, BOOT_ID))
        verdict_fail(NULL, "state_dir cannot be opened");
    daemon->base = event_base_new();
    daemon->signal_event =
        event_new(daemon->base, daemon->signals, EV_READ | EV_PERSIST, on_signal, daemon);
    event_add(daemon->signal_event, NULL);
    names_start();
    snapshots_start(daemon->base, &daemon->status, config);
    snapshots_apply(config, false);
    daemon->lease = daemon->status.snapshot->parts[0].lease;
    struct client_port port = {.socket = sockets_listen()};
    workers_start(setup.workers, daemon->status.snapshot);
    workers_listen(&port, 1, NULL, NULL);
    daemon->state = DAEMON_SERVING;
    daemon->observer->on_serving(process_current());

    while (daemon->state != DAEMON_STOPPING)
        run_pass(daemon);

    drain(daemon);
    daemon->lease = NULL;
    workers_stop();
    state_close();
    snapshots_stop();
    event_free(daemon->signal_event);
    event_base_free(daemon->base);
    close(daemon->signals);
    config_release(config);
    missed_drain(&unplaced_keys); /* the process would keep them to its end */
    placement_forget_secrets();
    pool_counts_forget();
    sockets_check_closed();
    /* What servers have said to `stats` is kept for good, so that its counters never fall. */
    if (!setup.has_stats)
        heap_check_empty();
    daemon->state = DAEMON_GONE;
    daemon->observer->on_gone(process_current());
    return NULL;
}

/* No thread is stopped under a mutex, so none is needed here. */
static const char *find_unfinished(const struct daemon *daemon)
{
    if (daemon->state != DAEMON_SERVING || daemon->has_new_file ||
        !daemon_has_lease(process_current()))
        return "has no lease";
    const struct snapshot *snapshot = daemon->status.snapshot;
    const struct domain *domain = snapshot->parts[0].domain;
    if (domain->map->stage != MAP_STABLE || snapshot->parts[0].term != domain->term)
        return "is in the middle of a change";
    if (domain->map->current.id != placement_routing_id(domain->wanted.pools, true))
        return "does not route by its file";
    if (domain->map->outage_count > 0)
        return "has a server out";
    if (domain->map->flush_count)
        return "has a flush to come";
    for (size_t i = 0; i < snapshot->server_count; i++) {
        const struct ledger *ledger = snapshot->servers[i]->ledger;
        /* Nothing can be copied from an old server. */
        if (snapshot->servers[i]->map.lacks_keys && !setup.without_meta)
            return "has a replica that lacks keys";
        if (ledger->missed.count > 0 || ledger_withholds(ledger))
            return "has records, or withholds a server";
    }
    return NULL;
}

/* program.ld puts all other variables between these. */
static char first_static __attribute__((section(".data.first")));
static char last_static __attribute__((section(".data.last")));
static _Thread_local char first_local __attribute__((section(".tdata.first")));
static _Thread_local char last_local __attribute__((section(".tdata.last")));

static struct range thread_locals(void)
{
    return (struct range){&first_local, &last_local};
}

static const struct program program = {
    run, find_unfinished, {&first_static, &last_static}, thread_locals};
static const struct program *const entry __attribute__((section("programs"), used)) = &program;
