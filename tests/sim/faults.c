#include "faults.h"

#include <sys/param.h>

#include "actors.h"
#include "base/alloc.h"
#include "daemon.h"
#include "globals.h"
#include "history.h"
#include "promise.h"
#include "random.h"
#include "setup.h"
#include "trace.h"

#define LONGEST_FAULT (3 * SECOND)
#define LONGEST_PARTITION (5 * SECOND)
#define LONGEST_LAG (6 * SECOND)

static const struct ailment {
    const char *description;
    machine_fault *strike;
    bool lasts;
    enum harm harm;
} ailments[] = {
    {"freezes", machine_freeze, true, HARM_NONE},
    {"freezes", machine_freeze, true, HARM_NONE},
    {"is slow", machine_slow_down, true, HARM_NONE},
    {"answers late", machine_delay_answers, true, HARM_NONE},
    {"restarts", machine_restart, true, HARM_TOKENS},
    {"is cut off", machine_isolate, true, HARM_NONE},
    {"has connections that stall", machine_stall_connections, true, HARM_NONE},
    {"ends connections", machine_cut_connections, false, HARM_NONE},
    {"is full", machine_fill_up, true, HARM_ITEMS},
    {"evicts items", machine_evict, false, HARM_ITEMS},
};

static WORLD struct {
    uint64_t end;
    bool name_has_moved;
    bool name_has_ever_moved;
    bool is_told[PROXIES_MAX]; /* each proxy's resolver says that it has moved */
    /* Much goes wrong only the second time, so these two often come again. */
    const struct ailment *ailment;
    unsigned server;
} faults;

unsigned fault_named_machine(unsigned process)
{
    return faults.is_told[process] ? SPARE_MACHINE : NAMED_SERVER;
}

/* The name and the address need not lead to the same machine. */
void fault_note_renaming(void)
{
    /* A proxy looks for the mark, and then takes a step. */
    history_add_fault(1U << NAMED_SERVER, 3 * setup.lease, HARM_TOKENS);
}

/* It goes by its own answer, which the map may not have. */
void fault_note_start(void)
{
    if (faults.name_has_ever_moved)
        fault_note_renaming();
}

static unsigned pick_likely_victim(void)
{
    unsigned busy = machines_sent_writes();
    if (busy >> SPARE_MACHINE)
        return NAMED_SERVER;
    if (faults.ailment && (busy >> faults.server & 1 || one_in(3)))
        return faults.server;
    if (busy && !one_in(4))
        return pick_server(busy);

    const struct key *key = &history.keys[random_below(setup.key_count)];
    return pick_server(one_in(8) || !key->homes ? (1U << SERVER_COUNT) - 1
                       : one_in(2)              ? key->homes
                                                : key->holders);
}

static bool pick_victim(void)
{
    for (unsigned tries = 0; tries < 4; tries++) {
        unsigned server = pick_likely_victim();
        if (promise_spares(server)) {
            faults.server = server;
            return true;
        }
    }
    return false;
}

static unsigned keys_on(unsigned server)
{
    unsigned keys = 0;
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++)
        keys |= key->homes >> server & 1 ? key->bit : 0;
    return keys;
}

/* Nobody may be able to withdraw it, and then it is in the way of whoever reaches the server. */
static void note_claim(unsigned machine, uint64_t duration)
{
    if (machine_has_claim(machine_numbered(machine)))
        history_add_delay(~0U, duration + SECOND + history_claim_time());
}

static void note_fault(unsigned server, uint64_t duration)
{
    actors_favour(keys_on(server));
    faults.end = MAX(faults.end, now() + duration);
    promise_review();
}

static void inflict(const struct ailment *ailment, unsigned server, unsigned machine,
                    uint64_t duration)
{
    trace_event("s%u %s (%.3f s)", machine, ailment->description, (double)duration / SECOND);
    note_claim(machine, duration);
    ailment->strike(machine_numbered(machine), duration);
    history_add_fault(1U << server, duration, ailment->harm);
    note_fault(server, duration);
}

uint64_t fault_strike_at(unsigned server)
{
    if (!promise_spares(server))
        return 0;
    if (!faults.ailment || !one_in(3))
        faults.ailment = &ailments[random_below(ARRAY_LENGTH(ailments))];
    const struct ailment *ailment = faults.ailment;
    unsigned machine =
        server == NAMED_SERVER && faults.name_has_moved && !one_in(4) ? SPARE_MACHINE : server;
    uint64_t duration = !ailment->lasts ? 0
                        : one_in(2)     ? random_scale(MILLISECOND, LONGEST_FAULT)
                                        : random_between(setup.timeout, LONGEST_FAULT);
    inflict(ailment, server, machine, duration);
    return duration;
}

void fault_strike_with(machine_fault *strike, unsigned server, uint64_t duration)
{
    const struct ailment *ailment = ailments;
    while (ailment->strike != strike)
        ailment++;
    if (promise_spares(server))
        inflict(ailment, server, server, duration);
}

uint64_t fault_strike(void)
{
    return pick_victim() ? fault_strike_at(faults.server) : 0;
}

static void note_partition(unsigned processes, unsigned server, uint64_t duration, const char *how)
{
    trace_event("s%u is %s to the proxies %#x (%.3f s)", server, how, processes,
                (double)duration / SECOND);
    note_claim(server, duration);
    history_add_partition(processes, server, duration);
    note_fault(server, duration);
}

void fault_note_stall(unsigned process, unsigned server, uint64_t duration)
{
    note_partition(1U << process, server, duration, "silent on one connection");
}

static void partition(unsigned processes, unsigned server, uint64_t duration, bool is_silent)
{
    if (!promise_spares(server))
        return;
    for (unsigned i = 0; i < PROXIES_MAX; i++)
        if (processes >> i & 1)
            (is_silent ? machine_isolate_from : machine_shut_out)(machine_numbered(server), i,
                                                                  duration);
    note_partition(processes, server, duration, is_silent ? "silent" : "closed");
}

void fault_partition_from(unsigned processes, unsigned server, uint64_t duration)
{
    partition(processes, server, duration, one_in(2));
}

void fault_shut_out(unsigned processes, unsigned server, uint64_t duration)
{
    partition(processes, server, duration, false);
}

uint64_t fault_partition(unsigned process)
{
    if (!pick_victim())
        return 0;
    uint64_t duration = random_between(MILLISECOND, LONGEST_PARTITION);
    fault_partition_from(1U << process, faults.server, duration);
    return duration;
}

void fault_evict_own_items(unsigned servers)
{
    trace_event("the servers %#x evict the proxy's own items", servers);
    history_add_eviction(servers);
    for (; servers; servers &= servers - 1)
        machine_evict_own_items(machine_numbered((unsigned)__builtin_ctz(servers)));
}

void fault_renew_tokens(unsigned server)
{
    trace_event("s%u gives items new tokens", server);
    /* A copy lock can no longer be released, and has to expire. */
    history_add_delay(~0U, LOCK_LIFETIME);
    machine_renew_tokens(machine_numbered(server));
}

static void tell_resolver(void *context)
{
    bool *is_told = context;
    unsigned process = (unsigned)(is_told - faults.is_told);
    if (*is_told == faults.name_has_moved)
        return;
    *is_told = faults.name_has_moved;
    unsigned machine = fault_named_machine(process);
    trace_event("%s now leads p%u to s%u", SERVER_NAME, process, machine);
    note_claim(machine, 0);
    if (daemon_state(process) != DAEMON_GONE)
        daemon_resolve(process);
    fault_note_renaming();
}

void fault_move_name(void)
{
    faults.name_has_moved = !faults.name_has_moved;
    faults.name_has_ever_moved = true;
    for (unsigned i = 0; i < setup.proxy_count; i++) {
        uint64_t lag = !setup_is_group() || one_in(2) ? 0 : random_scale(MILLISECOND, LONGEST_LAG);
        faults.end = MAX(faults.end, now() + lag);
        after(lag, tell_resolver, &faults.is_told[i]);
    }
}

void fault_thin_replicas(void)
{
    trace_event("each key is evicted from all its replicas but one");
    history_add_thinning();
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++) {
        unsigned others = key->homes ? key->homes & ~(1U << pick_server(key->homes)) : 0;
        for (; others; others &= others - 1)
            machine_evict_key(machine_numbered((unsigned)__builtin_ctz(others)), key->name);
    }
}

uint64_t faults_end(void)
{
    return faults.end;
}
