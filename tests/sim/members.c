#include "members.h"

#include <sys/param.h>

#include "actors.h"
#include "cluster/fingerprint.h"
#include "daemon.h"
#include "etcd_client.h"
#include "etcd_server.h"
#include "globals.h"
#include "history.h"
#include "leeway.h"
#include "random.h"
#include "setup.h"
#include "trace.h"
#include "verdict.h"

#define PATIENCE (120 * SECOND)

static WORLD struct {
    struct daemon_observer observer;
    struct placement_setup first_file;
    struct placement_setup files[PROXIES_MAX];
    unsigned editions[PROXIES_MAX]; /* of those files */
    unsigned last_edition;
    unsigned reloads_due;
    bool are_stopping;
} members;

/* A file on its way to one member. */
struct delivery {
    unsigned process;
    unsigned edition;
    struct placement_setup file;
};

/* A bit for each. */
static unsigned those_in(enum daemon_state state)
{
    unsigned found = 0;
    for (unsigned i = 0; i < setup.proxy_count; i++)
        found |= (unsigned)(daemon_state(i) == state) << i;
    return found;
}

static void welcome(unsigned process)
{
    trace_event("p%u serves", process);
    if (!members.are_stopping)
        actors_spread(those_in(DAEMON_SERVING));
}

/* The step after a switch shows that all have switched. */
static void note_step(void)
{
    if (history.change_count > 0) {
        struct change *last = &history.changes[history.change_count - 1];
        last->until = MIN(last->until, now());
    }
    /* Races need requests in flight while members are a step apart. */
    if (those_in(DAEMON_SERVING) && !members.are_stopping && one_in(3))
        actors_keep_busy(random_scale(MILLISECOND, 100 * MILLISECOND));
}

static void start(unsigned process)
{
    trace_event("p%u starts", process);
    leeway_note_start(process);
    daemon_start(process, setup_write_file(&members.files[process], process), &members.observer);
}

static bool none_is_starting(void)
{
    return those_in(DAEMON_STARTING) == 0;
}

void members_start(void (*on_switch)(const struct layout *layout))
{
    members.observer = (struct daemon_observer){welcome, note_step, on_switch};
    members.first_file = setup.placement;
    /* Cleaning up after a fault takes several round trips, and its time allows for no laggard. */
    etcd_links_start(!setup_has(HAZARD_OUTAGES | HAZARD_PARTITIONS) && one_in(2));
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        members.files[i] = setup.placement;
        if (i < 2 || !setup_has(HAZARD_JOINS) || one_in(2))
            start(i);
    }
    if (!scheduler_run_until(none_is_starting, PATIENCE))
        verdict_fail(NULL, "a member does not start");
    /* Trouble with etcd in a member's first moments earns much leeway. */
    if (setup_has(HAZARDS_OF_ETCD) && !one_in(8))
        scheduler_run_for(2 * SECOND);
}

static void send_signal(unsigned process)
{
    if (daemon_state(process) == DAEMON_STARTING || daemon_state(process) == DAEMON_SERVING) {
        trace_event("p%u reloads", process);
        daemon_reload(process, setup_write_file(&members.files[process], process));
    }
}

/* It may be out of date by now, but it never replaces a later one. */
static void deliver(void *context)
{
    const struct delivery *delivery = context;
    members.reloads_due--;
    if (delivery->edition > members.editions[delivery->process]) {
        members.editions[delivery->process] = delivery->edition;
        members.files[delivery->process] = delivery->file;
    }
    send_signal(delivery->process);
}

void members_reload(void)
{
    unsigned first = pick_server(those_in(DAEMON_SERVING));
    bool reaches_all = one_in(2);
    members.last_edition++;
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        if (i != first && !reaches_all && !one_in(4))
            continue;
        struct delivery *delivery = arena_take(sizeof *delivery);
        *delivery = (struct delivery){i, members.last_edition, setup.placement};
        members.reloads_due++;
        after(i == first ? 0 : random_scale(100, SECOND), deliver, delivery);
    }
}

void members_rouse_old_files(void)
{
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        send_signal(i);
        if (daemon_state(i) == DAEMON_GONE) {
            members.files[i] = members.first_file;
            start(i);
        }
    }
}

void members_come_or_go(unsigned process)
{
    if (members.are_stopping)
        return;
    unsigned others = those_in(DAEMON_SERVING) & ~(1U << process);
    if (daemon_state(process) == DAEMON_GONE) {
        if (setup_has(HAZARD_JOINS))
            start(process);
        return;
    }
    bool kills = setup_has(HAZARD_KILLS) && (!setup_has(HAZARD_JOINS) || one_in(2));
    if (!others || (!kills && daemon_state(process) != DAEMON_SERVING))
        return;
    trace_event(kills ? "p%u is killed" : "p%u stops", process);
    leeway_note_end(process, kills);
    actors_leave(process, kills ? now() : NEVER);
    actors_spread(others);
    if (!kills) {
        daemon_stop(process);
        return;
    }
    daemon_kill(process);
    if (setup_has(HAZARD_JOINS) && one_in(2))
        start(process);
}

static void cut_off(unsigned victims, uint64_t duration)
{
    static const struct {
        const char *description;
        void (*strike)(unsigned process, uint64_t duration);
    } ills[] = {
        {"closed", etcd_link_refuse}, {"silent", etcd_link_hold}, {"slow", etcd_link_slow_down}};
    size_t ill = ONE_OF(0, 1, 1, 2);
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        if (!(victims >> i & 1))
            continue;
        trace_event("etcd is %s to p%u (%.3f s)", ills[ill].description, i,
                    (double)duration / SECOND);
        ills[ill].strike(i, duration);
        leeway_note_cut(i, duration, victims != ~0U);
    }
    if (one_in(4))
        etcd_server_compact();
}

static uint64_t wipe_etcd(void)
{
    uint64_t duration = random_scale(100 * MILLISECOND, 2 * SECOND);
    trace_event("etcd is wiped, and closed for %.3f s", (double)duration / SECOND);
    etcd_server_wipe();
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        etcd_link_refuse(i, duration);
        /* It may hear of that only when it renews its lease. */
        leeway_note_cut(i, duration + 2 * SECOND, false);
    }
    return duration;
}

static void keep_busy(void *context)
{
    (void)context;
    actors_keep_busy(100 * MILLISECOND);
}

uint64_t members_trouble_etcd(void)
{
    unsigned one = 1U << random_below(setup.proxy_count);
    uint64_t duration = 0;
    if (setup_has(HAZARD_WIPES) && one_in(2)) {
        duration = wipe_etcd();
    } else if (setup_has(HAZARD_ABSENCES) && one_in(2)) {
        cut_off(one, duration = random_between(21 * SECOND, 26 * SECOND));
        after(duration - random_between(0, SECOND), keep_busy, NULL);
    } else if (setup_has(HAZARD_ETCD)) {
        /* Now and then for so long that leases end. */
        duration = one_in(5) ? random_between(8 * SECOND, 11 * SECOND)
                             : random_scale(10 * MILLISECOND, 4 * SECOND);
        bool is_down = one_in(3);
        cut_off(is_down ? ~0U : one, duration);
        if (is_down && one_in(2))
            etcd_server_extend_leases(now() + duration);
    }
    return duration;
}

bool members_all_route_by(unsigned vnodes)
{
    for (unsigned i = 0; i < setup.proxy_count; i++)
        if (daemon_state(i) == DAEMON_SERVING &&
            daemon_layout(i)->pools[0].config->placement.vnodes != vnodes)
            return false;
    return true;
}

static bool are_at_rest(void)
{
    unsigned serving = those_in(DAEMON_SERVING);
    if (members.reloads_due > 0 || those_in(DAEMON_STARTING) || those_in(DAEMON_STOPPING))
        return false;
    long long step = daemon_resting_step((unsigned)__builtin_ctz(serving));
    for (unsigned i = 0; i < setup.proxy_count; i++)
        if (serving >> i & 1 && daemon_resting_step(i) != step)
            return false;
    return step >= 0;
}

static bool place_alike(const struct layout *a, const struct layout *b)
{
    for (size_t i = 0; i < a->pool_count; i++)
        if (layout_pool_fingerprint(a, &a->pools[i]) != layout_pool_fingerprint(b, &b->pools[i]))
            return false;
    return true;
}

void members_await_rest(void)
{
    if (!scheduler_run_until(are_at_rest, PATIENCE)) {
        verdict_fail(NULL, "records or a change remain long after all is well");
        return;
    }
    unsigned first = (unsigned)__builtin_ctz(those_in(DAEMON_SERVING));
    for (unsigned i = first + 1; i < setup.proxy_count; i++)
        if (daemon_state(i) == DAEMON_SERVING &&
            !place_alike(daemon_layout(first), daemon_layout(i)))
            verdict_fail(NULL, "p%u and p%u have come to rest on different placements", first, i);
}

static bool all_are_gone(void)
{
    for (unsigned i = 0; i < setup.proxy_count; i++)
        if (daemon_state(i) == DAEMON_SERVING)
            daemon_stop(i);
    return those_in(DAEMON_GONE) == (1U << setup.proxy_count) - 1;
}

void members_stop(void)
{
    members.are_stopping = true;
    if (!scheduler_run_until(all_are_gone, PATIENCE))
        verdict_fail(NULL, "a member does not stop");
}
