#include "races.h"

#include <string.h>
#include <sys/param.h>

#include "actors.h"
#include "aim.h"
#include "base/alloc.h"
#include "faults.h"
#include "globals.h"
#include "history.h"
#include "promise.h"
#include "proxies.h"
#include "random.h"
#include "reloads.h"
#include "setup.h"
#include "threads.h"
#include "values.h"
#include "verdict.h"

enum {
    ALL_SERVERS = (1 << SERVER_COUNT) - 1,
    KINDS_OF_MAP = KIND_MAP_LOOK | KIND_MAP_FETCH | KIND_MAP_STORE,
    KINDS_OF_COPY = KIND_LOCK | KIND_LOOK | KIND_FETCH | KIND_COPY,
    KINDS_OF_WRITE = KIND_WRITE | KIND_DELETE,
};

static WORLD struct {
    unsigned server; /* that the faults gather on */
    unsigned kind;
    unsigned catches;
    uint64_t ends;
} race;

/* A proxy that has been caught, and what befalls it. */
struct mishap {
    struct moment moment;
    uint64_t duration;
    void (*strike)(const struct mishap *mishap);
};

static uint64_t leases(unsigned least, unsigned most)
{
    return random_between(least * setup.lease, most * setup.lease);
}

static void last_for(uint64_t duration)
{
    race.ends = MAX(race.ends, now() + duration);
}

static void write_then_read(void *context)
{
    (void)context;
    actors_write_then_read(~0U);
}

static void read_everywhere(void *context)
{
    (void)context;
    actors_compare_notes(true);
}

static void begin_traffic(void)
{
    if (one_in(2))
        fault_thin_replicas();
    after(1, one_in(2) ? write_then_read : read_everywhere, NULL);
}

static void begin_change(void)
{
    if (!one_in(4) || !reload_previous())
        reload_with_other_servers();
    last_for(6 * setup.lease);
}

static void begin_change_and_write(void)
{
    begin_change();
    after(random_between(1, setup.lease), write_then_read, NULL);
}

static void begin_outage(void)
{
    uint64_t duration = leases(2, 7) + (one_in(2) ? setup.timeout : 0);
    fault_partition_from(~0U, race.server, duration);
    after(random_between(0, duration), write_then_read, NULL);
    after(duration - random_between(0, setup.lease), write_then_read, NULL);
    last_for(duration + 5 * setup.lease);
}

static void begin_partition(void)
{
    uint64_t duration = one_in(2) ? leases(2, 8) : random_between(2 * SECOND, 4 * SECOND);
    unsigned process = random_below(setup.proxy_count);
    fault_partition_from(1U << process, race.server, duration);
    actors_write_then_read(1U << process);
    last_for(duration);
}

static void begin_eviction(void)
{
    fault_evict_own_items(one_in(3) ? 1U << race.server : ALL_SERVERS);
}

static void begin_flush(void)
{
    actors_flush();
}

static void begin_restart(void)
{
    proxies_come_or_go(random_below(setup.proxy_count));
}

static const struct occasion {
    void (*begin)(void);
    unsigned hazards;
    unsigned kinds;  /* of the commands that it calls for */
    unsigned leases; /* that it goes on for */
} occasions[] = {
    {begin_traffic, HAZARD_RACES, KINDS_OF_WRITE, 0},
    {begin_traffic, HAZARD_REPLICAS, KINDS_OF_WRITE | KINDS_OF_COPY, 0},
    {begin_change, HAZARD_CHANGES, KIND_LISTING | KIND_TOKEN_DELETE, 0},
    {begin_change_and_write, HAZARD_CHANGES, KIND_WRITE, 0},
    {begin_change_and_write, HAZARD_CHANGES, KIND_WRITE, 0},
    {begin_change, HAZARD_CHANGES, KINDS_OF_MAP, 5},
    {begin_change, HAZARD_CHANGES, KINDS_OF_WRITE | KINDS_OF_COPY | KIND_TOKEN_DELETE, 5},
    {begin_change, HAZARD_CHANGES, KINDS_OF_WRITE | KINDS_OF_COPY, 5},
    {begin_outage, HAZARD_OUTAGES, KINDS_OF_MAP, 8},
    {begin_outage, HAZARD_OUTAGES, KINDS_OF_WRITE | KIND_MAP_STORE | KIND_FETCH, 8},
    {begin_partition, HAZARD_PARTITIONS,
     KIND_LIST_READ | KIND_LIST_WRITE | KIND_MAP_STORE | KIND_DELETE, 0},
    {begin_eviction, HAZARD_EVICTIONS, KIND_MAP_LOOK | KIND_MAP_ADD | KIND_MAP_STORE, 0},
    {begin_flush, HAZARD_FLUSHES, KIND_FLUSH | KIND_MAP_ADD, 0},
    {begin_restart, HAZARD_STOPS | HAZARD_KILLS, KINDS_OF_MAP, 0},
};

static const struct occasion *pick_occasion(void)
{
    for (;;) {
        const struct occasion *occasion = &occasions[random_below(ARRAY_LENGTH(occasions))];
        if (setup_has(occasion->hazards))
            return occasion;
    }
}

static void freeze_sender(const struct mishap *mishap)
{
    proxies_freeze(mishap->moment.process, one_in(3) ? thread_bit(mishap->moment.thread) : ~0U,
                   mishap->duration);
}

/* Its workers go on under the map that it had, for as long as the lease lasts. */
static void freeze_any_janitor(const struct mishap *mishap)
{
    proxies_freeze(random_below(setup.proxy_count), 1U << (setup.workers + 1), mishap->duration);
}

static void end_sender(const struct mishap *mishap)
{
    proxies_come_or_go(mishap->moment.process);
}

static void stall_connection(const struct mishap *mishap)
{
    fault_note_stall(mishap->moment.process, mishap->moment.server, mishap->duration);
}

static void cut_sender_off(const struct mishap *mishap)
{
    fault_partition_from(1U << mishap->moment.process,
                         one_in(2) ? mishap->moment.server : race.server, mishap->duration);
}

static void strike_server(const struct mishap *mishap)
{
    fault_strike_at(mishap->moment.server);
}

static void renew_tokens(const struct mishap *mishap)
{
    fault_renew_tokens(mishap->moment.server);
}

static const struct {
    void (*strike)(const struct mishap *mishap);
    unsigned hazards;
} strikes[] = {
    {freeze_sender, HAZARD_FREEZES},
    {freeze_sender, HAZARD_FREEZES},
    {freeze_sender, HAZARD_FREEZES},
    {freeze_sender, HAZARD_FREEZES},
    {freeze_sender, HAZARD_FREEZES},
    {freeze_any_janitor, HAZARD_FREEZES},
    {end_sender, HAZARD_STOPS | HAZARD_KILLS},
    {stall_connection, HAZARD_PARTITIONS},
    {stall_connection, HAZARD_PARTITIONS},
    {cut_sender_off, HAZARD_PARTITIONS},
    {cut_sender_off, HAZARD_PARTITIONS},
    {strike_server, HAZARD_OUTAGES},
    {renew_tokens, HAZARD_RACES},
};

static void evict_again(void *context)
{
    (void)context;
    begin_eviction();
}

static moment_handler on_caught;

static void go_on(void *context)
{
    const struct mishap *mishap = context;
    uint64_t duration = mishap->duration;
    mishap->strike(mishap);
    last_for(duration + setup.lease);
    if (!one_in(4))
        pick_occasion()->begin();
    if (one_in(2))
        after(random_scale(1, duration), one_in(2) ? write_then_read : read_everywhere, NULL);
    if (race.kind == KIND_WRITE ? one_in(4)
                                : !one_in(4)) /* or it hides the write that was caught */
        after(duration - random_between(0, duration / 3), write_then_read, NULL);
    if (setup_has(HAZARD_EVICTIONS) && one_in(4))
        after(duration - random_scale(1, duration), evict_again, NULL);
    after(duration - duration / 16, read_everywhere, NULL);
    after(duration + random_scale(100, 20 * MILLISECOND), read_everywhere, NULL);
    /* Another proxy may take up the same work, and be caught at the same point. */
    if (++race.catches == 1 && one_in(3))
        aim_for(race.kind, random_below(8), on_caught);
}

static uint64_t on_caught(const struct moment *moment)
{
    struct mishap *mishap = arena_take(sizeof *mishap);
    mishap->moment = *moment;
    /* Within a lease, for longer than a copy lock lasts, or over several steps. */
    mishap->duration = one_in(4)   ? random_scale(8 * MILLISECOND, setup.lease)
                       : one_in(4) ? random_between(2 * SECOND, 4 * SECOND)
                                   : leases(2, 10);
    while (!mishap->strike) {
        size_t i = random_below(ARRAY_LENGTH(strikes));
        if (setup_has(strikes[i].hazards) &&
            (strikes[i].strike != stall_connection || promise_spares(moment->server)))
            mishap->strike = strikes[i].strike;
    }
    after(0, go_on, mishap);
    bool stalls = mishap->strike == stall_connection;
    if (!stalls && (mishap->strike != freeze_sender || one_in(3)))
        return one_in(2); /* the fault comes just before the command, or just after */
    /* A frozen proxy's command waits as if the freeze had come just before the system call. */
    if (moment_has_blind_write(moment))
        mishap->duration = MIN(mishap->duration, MAX(setup.timeout, SECOND) * 3 / 4);
    /* No new server is used until it is known which of them are one. */
    if (stalls && memmem(moment->input, moment->length, "/alias/", strlen("/alias/")))
        history_add_delay(1U << moment->process, mishap->duration);
    /* A copy that outlasts the whole change brings back what has been deleted since. */
    if (memmem(moment->input, moment->length, " c M", strlen(" c M")))
        mishap->duration = MIN(mishap->duration, setup.lease);
    return mishap->duration - (stalls ? 0 : 5 * MILLISECOND);
}

static void await_answers(void)
{
    scheduler_run_until(actors_are_idle, 4 * setup.deadline);
}

/* As an earlier placement may have. */
static void leave_old_copies(size_t first, size_t end)
{
    for (size_t id = first; id < end; id++) {
        const struct operation *write = history.operations[id];
        for (unsigned i = 0; write->action == ACTION_SET && i < SERVER_COUNT; i++)
            if (!(write->key->holders >> i & 1))
                machine_plant(machine_numbered(i), write->key->name, write->id, value_for(write));
    }
}

void races_prepare(void)
{
    size_t first = history.operation_count;
    actors_store_all();
    await_answers();
    size_t end = history.operation_count;
    scheduler_run_for(setup.lease / 2); /* for the map to say that clients have written */
    actors_store_all();
    await_answers();
    if (history.map_is_written)
        leave_old_copies(first, end);
}

void races_play(void)
{
    const struct key *key = &history.keys[random_below(setup.key_count)];
    race.server = pick_server(key->homes ? key->homes : ALL_SERVERS);
    race.catches = 0;
    const struct occasion *occasion = pick_occasion();
    race.kind = 1U << pick_server(occasion->kinds);
    occasion->begin();
    if (occasion->leases)
        scheduler_run_for(leases(1, occasion->leases));
    aim_for(race.kind, one_in(2) ? 0 : random_below(4), on_caught);
    if (occasion->leases && race.kind & (KINDS_OF_WRITE | KINDS_OF_COPY))
        after(1, one_in(3) ? read_everywhere : write_then_read, NULL);
    last_for(setup.lease);
    while (now() < race.ends && !verdict_so_far()->failed)
        scheduler_run_for(race.ends - now());
    aim_for(0, 0, NULL);
    actors_compare_notes(true);
    scheduler_run_for(setup.lease / 4);
}
