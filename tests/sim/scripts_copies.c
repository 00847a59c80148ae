/* Races of items that are being copied, with writes and with flushes. */
#include "actors.h"
#include "aim.h"
#include "faults.h"
#include "proxies.h"
#include "random.h"
#include "reloads.h"
#include "scene.h"
#include "threads.h"
#include "verdict.h"

/* Has reads find items that are to be copied, by a repair or by a move. */
static void call_for_copies(void)
{
    if (setup.placement.pools[0].replicas > 1 && !one_in(4)) {
        fault_thin_replicas();
    } else {
        reload_with_other_servers();
        await_stage(one_in(2) ? MAP_SWITCHING : MAP_MOVING);
    }
    actors_read_all();
}

/* A copy is on its way while the item is replaced or flushed. */
static void play_slow_copy(void)
{
    call_for_copies();
    bool is_brief = one_in(3); /* enough to land between the two rounds of a flush */
    bool pauses_long = setup.placement.pools[0].replicas == 1;
    uint64_t duration = setup.lease / (is_brief && !pauses_long ? 6 : random_between(2, 3));
    if (!catch_command(KIND_COPY, 0, duration))
        return;
    uint64_t lands = now() + duration;
    history_add_delay(~0U, duration + setup.lease);
    if (is_brief) {
        actors_flush_through(1 - scene.caught.process);
        watch_sender_wake(lands);
        return;
    }
    if (one_in(2)) {
        write_through(the_others());
        watch_sender_wake(lands);
        return;
    }
    /* A flush takes the copy lock with it, so a later copy can be read until it is undone. */
    actors_flush();
    scheduler_run_for(duration / 2);
    if (one_in(2))
        write_through(the_others());
    run_until(lands + setup.lease / 4);
}

/* A copy is on its way, one server evicts its lock, and the item is deleted. */
static void play_evicted_lock(void)
{
    uint64_t duration = setup.lease / 2;
    call_for_copies();
    if (!catch_command(KIND_COPY, 0, duration))
        return;
    uint64_t lands = now() + duration;
    history_add_delay(~0U, duration + setup.lease);
    fault_evict_own_items(1U << pick_server(history.keys->holders));
    actors_write_all(the_others(), request_delete);
    watch_sender_wake(lands);
}

/* A thread fetches an item, and wakes when its lock or its lease is over. */
static void play_frozen_copier(void)
{
    call_for_copies();
    if (!catch_command(KIND_FETCH, 0, 0))
        return;
    uint64_t wakes = freeze_sender(setup.timeout == SHORT ? 2400 * MILLISECOND : 9 * setup.lease);
    run_until(wakes - setup.lease / 2);
    write_through(the_others());
    write_through(the_others());
    watch_sender_wake(wakes);
}

/* A proxy freezes in a move, when its copy has landed. The other sweeps the source meanwhile. */
static void play_frozen_verifier(void)
{
    const struct key *key = history.keys;
    uint64_t duration = LOCK_LIFETIME + 8 * setup.lease;
    call_for_copies();
    if (!catch_command(KIND_TOKEN_DELETE, 0, duration))
        return;
    struct machine *owner = machine_numbered((unsigned)__builtin_ctz(key->homes));
    bool lasts = machine_time_left(owner, key->name) < 0;
    proxies_freeze(scene.caught.process, ~0U, duration + 5 * MILLISECOND);
    scheduler_run_for(duration + setup.lease);
    if (lasts && machine_time_left(owner, key->name) == 0)
        verdict_fail(key->name, "a move has lost its item");
}

/* A copy lands when the hand-over has ended without it, and the key has been deleted. */
static void play_copy_after_handover(void)
{
    const struct key *key = history.keys;
    uint64_t duration = 10 * setup.lease;
    call_for_copies();
    if (!catch_command(KIND_COPY, 0, duration))
        return;
    uint64_t wakes = now() + duration + 5 * MILLISECOND;
    struct machine *owner = machine_numbered(scene.caught.server);
    proxies_freeze(scene.caught.process, ~0U, wakes - now());
    await_stage(MAP_STABLE);
    if (history.stage != MAP_STABLE || now() + setup.lease > wakes)
        return;
    size_t first = history.operation_count;
    actors_write_all(the_others(), request_delete);
    run_until(wakes + setup.lease);
    for (size_t id = first; id < history.operation_count; id++)
        if (history.operations[id]->result == RESULT_ABSENT && machine_time_left(owner, key->name))
            verdict_fail(key->name, "a late copy has brought back a deleted item");
}

/* One thread has fetched an item, and another of the same proxy flushes. */
static void play_flushed_copy(void)
{
    call_for_copies();
    if (!catch_command(KIND_FETCH, 0, 0))
        return;
    uint64_t duration = setup.lease / 2;
    proxies_freeze(scene.caught.process, thread_bit(scene.caught.thread), duration);
    actors_flush_through(scene.caught.process);
    watch_sender_wake(now() + duration);
}

/* Runs until the key's item is fetched, for the other replica. */
static bool catch_fetch(void)
{
    actors_write_all(~0U, request_edit);
    return catch_command(KIND_FETCH, 0, 0);
}

static void evict_locks_except_on(unsigned spared)
{
    for (unsigned server = 0; server < SERVER_COUNT; server++)
        if (server != spared)
            machine_evict_matching(machine_numbered(server), "mcring:lock:");
}

/* The others replace the item without that server, which alone keeps the copy lock. */
static void write_without(unsigned server, uint64_t outage, request_writer *write)
{
    scheduler_run_for(5 * MILLISECOND);
    fault_shut_out(~0U, server, outage);
    evict_locks_except_on(server);
    actors_write_all(the_others(), write);
}

/* A thread fetches an item for a repair, and wakes when that server has been out and is back in. */
static void play_lost_source(void)
{
    fault_thin_replicas();
    if (!catch_fetch())
        return;
    uint64_t wakes = now() + setup.timeout * 7 / 8;
    proxies_freeze(scene.caught.process, thread_bit(scene.caught.thread), wakes - now());
    write_without(scene.caught.server, 5 * setup.lease, request_delete);
    watch_sender_wake(wakes);
}

/* The same for the result of a write. The thread's janitor may miss the outage too. */
static void play_returned_decider(void)
{
    if (!catch_fetch())
        return;
    uint64_t duration = setup.timeout * 7 / 8;
    proxies_freeze(scene.caught.process, thread_bit(scene.caught.thread), duration);
    if (one_in(2))
        proxies_freeze(scene.caught.process, ~0U, duration - setup.lease / 2);
    write_without(scene.caught.server, 5 * setup.lease, request_store);
    scheduler_run_for(duration);
}

/* The result of a write reaches the other replica only when the first is out. */
static void play_lost_decider(void)
{
    uint64_t duration = 8 * setup.lease;
    if (!catch_fetch())
        return;
    unsigned decider = scene.caught.server;
    if (!catch_command(KIND_COPY, 0, duration))
        return;
    fault_note_stall(scene.caught.process, scene.caught.server, duration);
    uint64_t lands = now() + duration;
    write_without(decider, duration + 2 * setup.lease, request_store);
    /* Until the writer has undone it, only the writer promises to hide it. */
    run_until(lands - MILLISECOND);
    proxies_freeze(1 - scene.caught.process, ~0U, setup.lease / 2);
    run_leases(1);
}

/* Both proxies write when only one knows that the first of three replicas is joining. */
static void play_joining_lock(void)
{
    actors_write_all(~0U, request_store);
    if (!catch_command(KIND_LOCK, 0, 0))
        return;
    run_leases(1);
    fault_shut_out(~0U, scene.caught.server, 8 * setup.lease);
    run_until(faults_end());
    scene.epoch = history.epoch;
    if (!scheduler_run_until(has_next_map, PROBE_TIME + 2 * setup.lease))
        return;
    unsigned ahead = history.first_proxy;
    proxies_freeze(1 - ahead, 1U << (setup.workers + 1), setup.lease / 2);
    history_add_delay(~0U, setup.lease);
    actors_write_all(1U << (1 - ahead), request_store);
    if (catch_command(KIND_WRITE, 1, setup.lease / 8))
        actors_write_all(1U << ahead, request_store);
    scheduler_run_for(setup.lease / 4);
    read_everywhere();
    fault_thin_replicas();
}

/* A `set` times out at the second replica, and lands after another proxy has replaced its value. */
static void play_late_store(void)
{
    uint64_t duration = 6 * setup.timeout;
    actors_write_all(~0U, request_store);
    if (!catch_command(KIND_WRITE, 1, duration))
        return;
    fault_note_stall(scene.caught.process, scene.caught.server, duration);
    uint64_t lands = now() + duration;
    run_until(lands - setup.timeout);
    write_through(the_others());
    run_until(lands - MILLISECOND);
    proxies_freeze(scene.caught.process, ~0U, setup.lease / 2);
    scheduler_run_for(5 * MILLISECOND);
    read_everywhere();
}

/* Holds up writes and flushes, but for those to the server that was caught. */
static uint64_t on_write_or_flush(const struct moment *moment)
{
    aim_for(KIND_WRITE | KIND_FLUSH, 0, on_write_or_flush);
    return moment->server == scene.caught.server ? 0 : setup.lease / 2;
}

/* As a writer, so that it falls to a client that is idle. */
static void write_flush(struct bytes *out, unsigned connection, struct key *key)
{
    (void)key;
    request_flush(out, connection);
}

/* A `set` and then a flush reach only the first replica, and another proxy repairs that one. */
static void play_flushed_lock(void)
{
    actors_write_all(1, request_store);
    if (!catch_command(KIND_LOCK, 0, 0))
        return;
    history_add_delay(~0U, 2 * setup.lease);
    aim_for(KIND_WRITE | KIND_FLUSH, 0, on_write_or_flush);
    scheduler_run_for(setup.lease / 8);
    actors_write_all(1, write_flush);
    scheduler_run_for(setup.lease / 8);
    aim_for(0, 0, NULL);
    evict_locks_except_on(scene.caught.server);
    actors_write_all(the_others(), request_edit);
    for (unsigned i = 0; i < 10; i++)
        read_everywhere();
}

/* Several `set`s wait in a row for one key, and its servers then refuse all. */
static void play_refused_sets(void)
{
    size_t first = history.operation_count;
    actors_write_all(1, request_store);
    if (!catch_command(KIND_LOCK, 0, setup.timeout / 2))
        return;
    for (unsigned i = 0; i < 2; i++) {
        actors_write_all(1, request_store);
        scheduler_run_for(5 * MILLISECOND);
    }
    for (unsigned homes = history.keys->homes; homes; homes &= homes - 1)
        fault_strike_with(machine_fill_up, (unsigned)__builtin_ctz(homes), setup.lease);
    run_until(faults_end());
    for (size_t id = first; id < history.operation_count; id++)
        if (history.operations[id]->action == ACTION_SET &&
            history.operations[id]->result == RESULT_DONE)
            verdict_fail(history.keys->name, "a set has succeeded that no server has taken");
}

/* A flush misses a server, from which another proxy goes on copying. */
static void play_failed_flush(void)
{
    fault_shut_out(1, any_home(), 10 * setup.lease);
    proxies_freeze(1, 1U << (setup.workers + 1), setup.lease / 2);
    actors_flush();
    for (unsigned i = 0; i < 8; i++)
        read_everywhere();
    run_leases(4);
}

/* The janitors stall just as a delayed flush falls due. */
static void play_due_flush(void)
{
    size_t first = history.operation_count;
    actors_flush();
    scheduler_run_for(10 * MILLISECOND);
    for (size_t id = first; id < history.operation_count; id++) {
        const struct operation *flush = history.operations[id];
        if (flush->action == ACTION_FLUSH)
            run_until(flush->sent + (uint64_t)flush->lifetime - MILLISECOND);
    }
    for (unsigned i = 0; i < setup.proxy_count; i++)
        proxies_freeze(i, 1U << (setup.workers + 1), setup.lease);
    for (unsigned i = 0; i < 10; i++) {
        scheduler_run_for(setup.lease / 10);
        actors_read_all();
    }
}

const struct script scripts_of_copies[] = {
    {"slow-copy", play_slow_copy, HAZARD_CHANGES | HAZARD_FLUSHES, 1, 2, .timeout = LONG},
    {"evicted-lock", play_evicted_lock, HAZARD_CHANGES | HAZARD_EVICTIONS, 1, 2, .timeout = LONG,
     .key_count = 1},
    {"frozen-mover", play_frozen_copier, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, LONG,
     .handover = SHORT},
    {"frozen-copier", play_frozen_copier, HAZARD_CHANGES | HAZARD_FREEZES, 2, 2, .timeout = SHORT},
    {"frozen-verifier", play_frozen_verifier, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, SHORT,
     .handover = 2 * SECOND, .key_count = 1},
    {"copy-after-handover", play_copy_after_handover, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, SHORT,
     .handover = SHORT, .key_count = 1, .lacks_sweep = true},
    {"flushed-copy", play_flushed_copy, HAZARD_CHANGES | HAZARD_FREEZES | HAZARD_FLUSHES, 1, 2,
     .timeout = LONG},
    {"lost-source", play_lost_source, HAZARD_OUTAGES | HAZARD_FREEZES, 2, 2, .timeout = 2 * LONG,
     .key_count = 1},
    {"returned-decider", play_returned_decider, HAZARD_OUTAGES | HAZARD_FREEZES, 2, 2,
     .timeout = 2 * LONG, .key_count = 1},
    {"lost-decider", play_lost_decider, HAZARD_OUTAGES | HAZARD_PARTITIONS, 2, 2, .timeout = LONG,
     .key_count = 1, .fewest_servers = 3},
    {"joining-lock", play_joining_lock, HAZARD_OUTAGES | HAZARD_FREEZES, 3, 3, .timeout = SHORT,
     .key_count = 1, .fewest_servers = 3},
    {"late-store", play_late_store, HAZARD_PARTITIONS | HAZARD_FREEZES, 2, 2, .timeout = SHORT,
     .key_count = 1},
    {"flushed-lock", play_flushed_lock, HAZARD_FLUSHES, 2, 2, .timeout = LONG, .key_count = 1},
    {"refused-sets", play_refused_sets, HAZARD_OUTAGES, 2, 2, .timeout = SHORT, .key_count = 1,
     .is_alone = true},
    {"failed-flush", play_failed_flush, HAZARD_PARTITIONS | HAZARD_FREEZES | HAZARD_FLUSHES, 2, 2,
     .timeout = SHORT},
    {"due-flush", play_due_flush, HAZARD_FREEZES | HAZARD_FLUSHES, 1, 1, .lease = SECOND},
    {0},
};
