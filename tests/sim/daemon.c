#include "daemon.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/timer.h"
#include "control/snapshots.h"
#include "control/takeover.h"
#include "dns/dns.h"
#include "etcd_client.h"
#include "fake.h"
#include "globals.h"
#include "group/group.h"
#include "group/member.h"
#include "group/proposal.h"
#include "heap.h"
#include "proxy.h"
#include "proxy/workers.h"
#include "setup.h"
#include "sockets.h"
#include "state/state.h"
#include "threads.h"
#include "verdict.h"

FAKE(gethostname);

enum { BOOT_ID = 1 };

static WORLD struct daemon {
    enum daemon_state state;
    const struct daemon_observer *observer;
    struct bytes file;
    bool has_new_file;
    int signals; /* an eventfd */
    struct event_base *base;
    struct daemon_status status;
    long long resting_step;
} daemons[PROXIES_MAX];

static WORLD json_int_t last_step = 1;
static WORLD json_int_t last_switch = -1;

static struct daemon *self(void)
{
    return &daemons[process_current()];
}

static void start_serving(void)
{
    int listener = sockets_listen();
    workers_start(setup.workers, &listener, 1, self()->status.snapshot);
    self()->state = DAEMON_SERVING;
    self()->observer->on_serving(process_current());
}

static void offer(struct config *config)
{
    bool proposed;
    struct plan *plan = snapshots_offer(config, &proposed);
    if (plan)
        plan_free(plan);
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    (void)what, (void)context;
    eventfd_read(fd, &(eventfd_t){0});
    if (!self()->has_new_file || self()->state == DAEMON_STOPPING)
        return;
    self()->has_new_file = false;
    struct config *config = proxy_parse(self()->file);
    offer(config);
    config_release(config);
}

static void observe(struct daemon *daemon)
{
    const struct agreement *agreement = member_agreement();
    bool agrees = member_agreed_revision() != 0;
    if (agrees && agreement->step > last_step) {
        last_step = agreement->step;
        daemon->observer->on_step();
    }
    if (agrees && agreement->stage != GROUP_LEARNING && agreement->change > last_switch) {
        last_switch = agreement->change;
        daemon->observer->on_switch(daemon->status.snapshot->layout);
    }
    bool rests = agrees && agreement->stage == GROUP_STABLE && json_is_null(agreement->wanted) &&
                 proposal_is_settled(agreement) && missed_bytes() == 0;
    for (size_t i = 0; rests && i < daemon->status.snapshot->server_count; i++)
        rests = !daemon->status.snapshot->servers[i]->ledger->withheld;
    daemon->resting_step = rests ? agreement->step : -1;
}

static void run_pass(struct daemon *daemon)
{
    event_base_loop(daemon->base, EVLOOP_ONCE);
    proxy_limit_records();
    observe(daemon);
}

static void stop_serving(struct daemon *daemon)
{
    workers_drain();
    for (uint64_t until = now() + DRAIN_TIMEOUT; !workers_drained() && now() < until;)
        run_pass(daemon);
    workers_stop();
    state_close();
}

static void *run(void *context)
{
    struct daemon *daemon = context;
    struct config *config = proxy_parse(daemon->file);
    servers_set_lane_count(setup.workers + 1);
    if (config->state_dir && !state_open(config->state_dir, BOOT_ID))
        verdict_fail(NULL, "state_dir cannot be opened");
    daemon->base = event_base_new();
    struct event *signals =
        event_new(daemon->base, daemon->signals, EV_READ | EV_PERSIST, on_signal, NULL);
    event_add(signals, NULL);
    snapshots_start(daemon->base, &daemon->status);
    snapshots_join_group(daemon->base, config, start_serving);
    offer(config);

    while (daemon->state != DAEMON_STOPPING)
        run_pass(daemon);

    stop_serving(daemon);
    group_stop();
    snapshots_stop();
    event_free(signals);
    event_base_free(daemon->base);
    close(daemon->signals);
    config_release(config);
    proxy_check_nothing_is_left();
    daemon->state = DAEMON_GONE;
    return NULL;
}

void daemon_start(unsigned process, struct bytes file, const struct daemon_observer *observer)
{
    process_enter(process);
    threads_kill();
    globals_reset_proxy();
    heap_open();
    daemons[process] = (struct daemon){.state = DAEMON_STARTING,
                                       .observer = observer,
                                       .file = file,
                                       .signals = eventfd(0, 0),
                                       .resting_step = -1};
    pthread_create(&(pthread_t){0}, NULL, run, &daemons[process]);
}

void daemon_reload(unsigned process, struct bytes file)
{
    daemons[process].file = file;
    daemons[process].has_new_file = true;
    daemons[process].resting_step = -1;
    eventfd_write(daemons[process].signals, 1);
}

void daemon_stop(unsigned process)
{
    daemons[process].state = DAEMON_STOPPING;
    eventfd_write(daemons[process].signals, 1);
}

void daemon_kill(unsigned process)
{
    process_enter(process);
    threads_kill();
    state_release();
    sockets_close_all();
    etcd_link_drop();
    heap_disown();
    daemons[process].state = DAEMON_GONE;
}

enum daemon_state daemon_state(unsigned process)
{
    return daemons[process].state;
}

long long daemon_resting_step(unsigned process)
{
    return daemons[process].resting_step;
}

const struct layout *daemon_layout(unsigned process)
{
    return daemons[process].status.snapshot->layout;
}

int __wrap_gethostname(char *name, size_t size)
{
    snprintf(name, size, "p%u", process_current());
    return 0;
}

/* No start follows an upgrade here, and the real one would link all of control/. */
void takeover_check_pools(const struct snapshot *restored, const struct config *config)
{
    (void)restored, (void)config;
}

/* These keep dns/ from being linked: a group's files give addresses only. */

struct layout *dns_build_layout(struct config *config)
{
    return layout_build(config, NULL);
}

void dns_follow(const struct snapshot *snapshot, const struct config *peer)
{
    (void)snapshot, (void)peer;
}

bool dns_resolves(const struct address *server)
{
    (void)server;
    return true;
}

struct discovery dns_discover(const struct address *address, uint64_t since)
{
    (void)address, (void)since;
    return (struct discovery){0};
}
