#include "faults.h"

#include <sys/param.h>

#include "actors.h"
#include "base/alloc.h"
#include "globals.h"
#include "history.h"
#include "leeway.h"
#include "proxy.h"
#include "random.h"
#include "setup.h"
#include "trace.h"

/* The proxy gives up on a late write after its grace, so a connection stalls for less. */
#define GRACE (5 * SECOND)
#define LONGEST_FAULT (3 * SECOND)
#define LONGEST_PARTITION (8 * SECOND)

static const struct ailment {
    const char *description;
    void (*strike)(struct machine *machine, uint64_t duration);
    bool lasts;
} ailments[] = {
    {"freezes", machine_freeze, true},
    {"freezes", machine_freeze, true},
    {"is slow", machine_slow_down, true},
    {"restarts", machine_restart, true},
    {"is cut off", machine_isolate, true},
    {"has connections that stall", machine_stall_connections, true},
    {"ends connections", machine_cut_connections, false},
    {"is full", machine_fill_up, true},
    {"evicts items", machine_evict, false},
};

static WORLD struct {
    uint64_t end;
    bool name_has_moved;
    /* Much goes wrong only the second time, so these two often come again. */
    const struct ailment *ailment;
    unsigned server;

    unsigned in_use; /* a bit for each server */
    uint64_t left_at[SERVER_COUNT];
    uint64_t partitioned_until[SERVER_COUNT]; /* which the history learns only at the end */
    bool name_was_struck;
    uint64_t renaming_ends; /* until then, a write may be on its way to the former address */
} faults;

uint64_t fault_aftermath(void)
{
    return 1500 * MILLISECOND + 2 * setup.timeout;
}

/*
 * A machine that the proxy left with an abandoned connection gets its whole grace when it is next
 * used, however well it is by then: see cluster/unwatched.h.
 */
static void add_doubt(unsigned server, uint64_t since)
{
    history_add_fault(1U << server, MAX(faults.end, now()) - now() + GRACE + fault_aftermath(),
                      false);
    history.faults[history.fault_count - 1].from = since;
}

void fault_note_servers(unsigned servers, uint64_t since)
{
    for (unsigned i = 0; i < SERVER_COUNT; i++) {
        if ((faults.in_use & ~servers) >> i & 1)
            faults.left_at[i] = now();
        if ((servers & ~faults.in_use) >> i & 1 && faults.left_at[i] &&
            (history_has_fault(1U << i, faults.left_at[i], now()) ||
             faults.partitioned_until[i] >= faults.left_at[i]))
            add_doubt(i, since);
    }
    faults.in_use = servers;
}

/* The name and the address need not lead to the same machine. */
void fault_note_renaming(void)
{
    history_add_fault(1U << NAMED_SERVER, fault_aftermath(), true);
    faults.renaming_ends = now() + setup.timeout;
    if (faults.name_was_struck)
        add_doubt(NAMED_SERVER, now());
}

static unsigned pick_victim(void)
{
    unsigned busy = machines_sent_writes();
    if (busy >> SPARE_MACHINE)
        return NAMED_SERVER;
    if (faults.ailment && (busy >> faults.server & 1 || one_in(3)))
        return faults.server;
    if (busy && !one_in(4))
        return pick_server(busy);

    const struct key *key = &history.keys[random_below(setup.key_count)];
    return pick_server(one_in(8)   ? (1U << SERVER_COUNT) - 1
                       : one_in(2) ? key->homes
                                   : key->holders);
}

static bool is_outage(const struct ailment *ailment)
{
    return ailment->strike == machine_freeze || ailment->strike == machine_restart ||
           ailment->strike == machine_isolate;
}

static unsigned keys_on(unsigned server)
{
    unsigned keys = 0;
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++)
        keys |= key->homes >> server & 1 ? key->bit : 0;
    return keys;
}

uint64_t fault_strike(void)
{
    unsigned server = faults.server = pick_victim();
    if (!faults.ailment || !one_in(3))
        faults.ailment = &ailments[random_below(ARRAY_LENGTH(ailments))];
    const struct ailment *ailment = faults.ailment;
    unsigned machine =
        server == NAMED_SERVER && faults.name_has_moved && !one_in(4) ? SPARE_MACHINE : server;
    uint64_t duration = !ailment->lasts ? 0
                        : one_in(2)     ? random_scale(MILLISECOND, LONGEST_FAULT)
                                        : random_between(setup.timeout, LONGEST_FAULT);
    /* Time for a group to learn of it, and for a member to die with records. */
    if (setup_is_group() && is_outage(ailment) && one_in(2))
        duration += 2 * SECOND;
    trace_event("s%u %s (%.3f s)", machine, ailment->description, (double)duration / SECOND);
    ailment->strike(machine_numbered(machine), duration);
    history_add_fault(1U << server, duration + fault_aftermath(),
                      ailment->strike == machine_restart);
    faults.name_was_struck |= server == NAMED_SERVER;
    if (server == NAMED_SERVER && now() < faults.renaming_ends)
        add_doubt(NAMED_SERVER, now());
    if (setup_is_group()) {
        (is_outage(ailment) ? leeway_note_outage : leeway_note_ailment)(server, duration);
        actors_favour(keys_on(server));
    }
    faults.end = MAX(faults.end, now() + duration);
    return duration;
}

uint64_t fault_partition(unsigned process)
{
    unsigned server = faults.server = pick_victim();
    uint64_t duration = random_between(MILLISECOND, LONGEST_PARTITION);
    bool is_silent = one_in(2);
    trace_event("s%u is %s to p%u (%.3f s)", server, is_silent ? "silent" : "closed", process,
                (double)duration / SECOND);
    (is_silent ? machine_isolate_from : machine_shut_out)(machine_numbered(server), process,
                                                          duration);
    leeway_note_partition(process, server, duration);
    actors_favour(keys_on(server));
    faults.partitioned_until[server] =
        MAX(faults.partitioned_until[server], now() + duration + fault_aftermath());
    faults.end = MAX(faults.end, now() + duration);
    return duration;
}

void fault_move_name(void)
{
    faults.name_has_moved = !faults.name_has_moved;
    unsigned machine = faults.name_has_moved ? SPARE_MACHINE : NAMED_SERVER;
    trace_event("%s now leads to s%u", SERVER_NAME, machine);
    proxy_resolve_name(machine);
    fault_note_renaming();
}

/* Watermarks cannot be seen from outside, so this asks whether anything can have called for one. */
static bool proxy_has_state(void)
{
    bool marks_after_faults = setup.record_bytes || setup.has_name;
    for (size_t i = 0; i < POOL_COUNT; i++)
        marks_after_faults |= setup.placement.pools[i].failover > 0;
    return history.change_count > 0 || !proxy_is_settled() ||
           history_has_fault(~0U, marks_after_faults ? 0 : now(), now());
}

/*
 * Of a server that has missed a write, or has just come back and has no watermark yet. The next
 * life cannot watch this one's connections, so its doubt lasts for the whole grace.
 */
static bool proxy_may_be_in_doubt(void)
{
    size_t changes = history.change_count;
    return history_has_fault(~0U, now(), now()) ||
           (changes > 0 && now() < history.changes[changes - 1].at + 50 * MILLISECOND);
}

void fault_crash_proxy(void)
{
    if (!setup.has_state_dir && proxy_has_state())
        return;
    trace_event("the proxy is killed, and starts again");
    if (proxy_may_be_in_doubt())
        history_add_fault(~0U, MAX(faults.end, now()) - now() + GRACE + fault_aftermath(), false);
    actors_disconnect(now());
    proxy_kill();
    proxy_start();
    actors_connect();
}

uint64_t faults_end(void)
{
    return faults.end;
}
