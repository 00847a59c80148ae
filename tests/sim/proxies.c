#include "proxies.h"

#include <string.h>
#include <sys/param.h>

#include "actors.h"
#include "daemon.h"
#include "faults.h"
#include "globals.h"
#include "history.h"
#include "placements.h"
#include "promise.h"
#include "random.h"
#include "setup.h"
#include "threads.h"
#include "trace.h"
#include "verdict.h"

#define PATIENCE (60 * SECOND)
enum { REST_LEASES = 2 };

static WORLD struct {
    struct daemon_observer observer;
    struct placement_setup files[PROXIES_MAX];
    unsigned editions[PROXIES_MAX]; /* of those files */
    unsigned last_edition;
    unsigned restarts; /* a bit for each that starts again as soon as it is gone */
    uint64_t frozen_until[PROXIES_MAX];
    bool are_settling;
    bool are_stopping;
} proxies;

/* A file on its way to one proxy. */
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

static void start(unsigned process)
{
    trace_event("p%u starts", process);
    history_begin_life(process);
    /* Only the first start has to wait for a map to stand, or one that finds a server silent. */
    bool waits = now() == RUN_START || history_has_fault(~0U, now(), now());
    history_add_delay(1U << process, waits ? 2 * setup.lease : setup.lease / 2);
    fault_note_start();
    daemon_start(process, setup_write_file(&proxies.files[process], process), &proxies.observer);
}

static void restart(void *context)
{
    unsigned process = (unsigned)((uint64_t *)context - proxies.frozen_until);
    if (daemon_state(process) == DAEMON_GONE && !proxies.are_stopping)
        start(process);
}

static void on_serving(unsigned process)
{
    (void)process;
    if (!proxies.are_stopping)
        actors_spread(those_in(DAEMON_SERVING));
}

static void on_gone(unsigned process)
{
    trace_event("p%u is gone", process);
    history_end_life(process);
    if (setup_is_group() || setup_has(HAZARD_KILLS | HAZARD_STOPS))
        history_add_delay(~0U, LOCK_LIFETIME);
    proxies.frozen_until[process] = 0;
    promise_review();
    if (proxies.restarts >> process & 1)
        after(random_scale(100, 200 * MILLISECOND), restart, &proxies.frozen_until[process]);
    proxies.restarts &= ~(1U << process);
}

static bool none_is_starting(void)
{
    return those_in(DAEMON_STARTING) == 0;
}

void proxies_start(void)
{
    proxies.observer = (struct daemon_observer){on_serving, placements_note, on_gone};
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        proxies.files[i] = setup.placement;
        if (i < 2 || !setup_has(HAZARD_STOPS | HAZARD_KILLS) || one_in(2))
            start(i);
    }
    if (!scheduler_run_until(none_is_starting, PATIENCE))
        verdict_fail(NULL, "a proxy does not start");
    if (!one_in(16))
        scheduler_run_for(2 * setup.lease);
}

static void send_signal(unsigned process, bool force)
{
    if (daemon_state(process) == DAEMON_STARTING || daemon_state(process) == DAEMON_SERVING) {
        trace_event("p%u reloads%s", process, force ? ", by force" : "");
        /* The first map has to stand on this file's servers too. */
        if (history.epoch == 0)
            history_add_delay(~0U, 2 * setup.lease);
        daemon_reload(process, setup_write_file(&proxies.files[process], process), force);
    }
}

void proxies_force(unsigned process)
{
    send_signal(process, true);
}

static void end(unsigned process, bool restarts)
{
    bool kills = setup_has(HAZARD_KILLS) && (!setup_has(HAZARD_STOPS) || one_in(2));
    if (!kills && daemon_state(process) != DAEMON_SERVING)
        return;
    unsigned others = those_in(DAEMON_SERVING) & ~(1U << process);
    proxies.restarts |= (unsigned)(restarts || !others) << process;
    trace_event(kills ? "p%u is killed" : "p%u stops", process);
    actors_leave(process, kills ? now() : NEVER);
    actors_spread(others);
    (kills ? daemon_kill : daemon_stop)(process);
}

/* It may be out of date by now, but it never replaces a later one. */
static void deliver(void *context)
{
    const struct delivery *delivery = context;
    unsigned process = delivery->process;
    if (delivery->edition <= proxies.editions[process] || proxies.are_settling)
        return;
    proxies.editions[process] = delivery->edition;
    proxies.files[process] = delivery->file;
    if (setup_has(HAZARD_STOPS | HAZARD_KILLS) && daemon_state(process) == DAEMON_SERVING &&
        one_in(setup_has(HAZARD_RACES) ? 16 : 4))
        end(process, true);
    else
        send_signal(process, one_in(6));
}

void proxies_reload(void)
{
    unsigned first = random_below(setup.proxy_count);
    bool is_prompt = setup_has(HAZARD_RACES); /* a race has little time */
    bool reaches_all = is_prompt || !one_in(5);
    uint64_t slowest = (is_prompt ? 1 : ONE_OF(1, 100, 100, 3000)) * MILLISECOND;
    proxies.last_edition++;
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        if (i != first && !reaches_all && one_in(2))
            continue;
        struct delivery *delivery = arena_take(sizeof *delivery);
        *delivery = (struct delivery){i, proxies.last_edition, setup.placement};
        after(i == first ? 0 : random_scale(100, slowest), deliver, delivery);
    }
}

void proxies_come_or_go(unsigned process)
{
    if (proxies.are_settling)
        return;
    if (daemon_state(process) == DAEMON_GONE)
        start(process);
    else
        end(process, one_in(2));
}

void proxies_freeze(unsigned process, unsigned threads, uint64_t duration)
{
    trace_event("p%u freezes, with its threads %#x (%.3f s)", process, threads,
                (double)duration / SECOND);
    threads_freeze(process, threads, duration);
    history_add_freeze(process, duration);
    proxies.frozen_until[process] = MAX(proxies.frozen_until[process], now() + duration);
    promise_review();
}

bool proxies_is_frozen(unsigned process)
{
    return now() < proxies.frozen_until[process];
}

/* NULL, or a phrase for what some proxy has yet to finish. */
static const char *find_unrest(void)
{
    const char *unrest = those_in(DAEMON_SERVING) ? NULL : "has yet to start";
    for (unsigned i = 0; !unrest && i < setup.proxy_count; i++)
        if (daemon_state(i) != DAEMON_GONE)
            unrest = daemon_unfinished(i);
    return unrest;
}

void proxies_await_rest(void)
{
    proxies.are_settling = true;
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        if (proxies.editions[i] != proxies.last_edition) {
            proxies.files[i] = setup.placement;
            proxies.editions[i] = proxies.last_edition;
            send_signal(i, false);
        }
    }
    /* One that goes round in circles may well pass through a moment of rest. */
    uint64_t restless_at = now();
    const char *cause = NULL;
    for (uint64_t limit = now() + PATIENCE; now() < restless_at + REST_LEASES * setup.lease;) {
        scheduler_run_for(setup.lease / 4);
        const char *unrest = find_unrest();
        cause = unrest ? unrest : cause;
        restless_at = unrest ? now() : restless_at;
        if (restless_at >= limit)
            verdict_fail(NULL, "long after all is well, a proxy %s", cause);
        if (verdict_so_far()->failed)
            break;
    }
    proxies.are_settling = false;
}

static bool all_are_gone(void)
{
    for (unsigned i = 0; i < setup.proxy_count; i++)
        if (daemon_state(i) == DAEMON_SERVING)
            daemon_stop(i);
    return those_in(DAEMON_GONE) == (1U << setup.proxy_count) - 1;
}

void proxies_stop(void)
{
    proxies.are_settling = proxies.are_stopping = true;
    if (!scheduler_run_until(all_are_gone, PATIENCE))
        verdict_fail(NULL, "a proxy does not stop");
}
