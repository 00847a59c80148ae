#include "faults.h"

#include <sys/param.h>

#include "actors.h"
#include "base/alloc.h"
#include "daemon.h"
#include "globals.h"
#include "history.h"
#include "names.h"
#include "random.h"
#include "setup.h"
#include "trace.h"

#define LONGEST_FAULT (3 * SECOND)
#define LONGEST_PARTITION (5 * SECOND)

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
} faults;

/* The name and the address need not lead to the same machine. */
void fault_note_renaming(void)
{
    history_add_fault(1U << NAMED_SERVER, 0, true);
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

/* With changes, the anchor can be the only server that two files have in common. */
static bool may_strike(unsigned server)
{
    if (setup.anchor >> server & 1)
        return !setup_has(HAZARD_CHANGES) && !history_has_fault(~0U, now(), now());
    return !history_has_fault(setup.anchor, now(), now());
}

static bool pick_victim(void)
{
    for (unsigned tries = 0; tries < 4; tries++) {
        unsigned server = pick_likely_victim();
        if (may_strike(server)) {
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

uint64_t fault_strike(void)
{
    if (!pick_victim())
        return 0;
    unsigned server = faults.server;
    if (!faults.ailment || !one_in(3))
        faults.ailment = &ailments[random_below(ARRAY_LENGTH(ailments))];
    const struct ailment *ailment = faults.ailment;
    unsigned machine =
        server == NAMED_SERVER && faults.name_has_moved && !one_in(4) ? SPARE_MACHINE : server;
    uint64_t duration = !ailment->lasts ? 0
                        : one_in(2)     ? random_scale(MILLISECOND, LONGEST_FAULT)
                                        : random_between(setup.timeout, LONGEST_FAULT);
    trace_event("s%u %s (%.3f s)", machine, ailment->description, (double)duration / SECOND);
    note_claim(machine, duration);
    ailment->strike(machine_numbered(machine), duration);
    history_add_fault(1U << server, duration, ailment->strike == machine_restart);
    actors_favour(keys_on(server));
    faults.end = MAX(faults.end, now() + duration);
    return duration;
}

uint64_t fault_partition(unsigned process)
{
    if (!pick_victim())
        return 0;
    unsigned server = faults.server;
    uint64_t duration = random_between(MILLISECOND, LONGEST_PARTITION);
    bool is_silent = one_in(2);
    trace_event("s%u is %s to p%u (%.3f s)", server, is_silent ? "silent" : "closed", process,
                (double)duration / SECOND);
    (is_silent ? machine_isolate_from : machine_shut_out)(machine_numbered(server), process,
                                                          duration);
    note_claim(server, duration);
    history_add_partition(process, server, duration);
    actors_favour(keys_on(server));
    faults.end = MAX(faults.end, now() + duration);
    return duration;
}

void fault_move_name(void)
{
    faults.name_has_moved = !faults.name_has_moved;
    unsigned machine = faults.name_has_moved ? SPARE_MACHINE : NAMED_SERVER;
    trace_event("%s now leads to s%u", SERVER_NAME, machine);
    note_claim(machine, 0);
    names_point(machine);
    daemon_resolve(0);
    fault_note_renaming();
}

void fault_thin_replicas(void)
{
    trace_event("each key is evicted from all its replicas but one");
    history_add_fault(~0U, 0, false);
    for (const struct key *key = history.keys; key < history.keys + setup.key_count; key++) {
        unsigned others = key->homes & ~(1U << pick_server(key->homes));
        for (; others; others &= others - 1)
            machine_evict_key(machine_numbered((unsigned)__builtin_ctz(others)), key->name);
    }
}

uint64_t faults_end(void)
{
    return faults.end;
}
