#include "scripts.h"

#include <string.h>
#include <sys/param.h>

#include "actors.h"
#include "aim.h"
#include "base/alloc.h"
#include "daemon.h"
#include "faults.h"
#include "globals.h"
#include "history.h"
#include "map/map.h"
#include "promise.h"
#include "proxies.h"
#include "random.h"
#include "reloads.h"
#include "replicas.h"
#include "setup.h"
#include "threads.h"
#include "trace.h"
#include "verdict.h"

#define SHORT (100 * MILLISECOND)
#define LONG (2 * SECOND)
#define SLOW_COMMAND (3 * MILLISECOND)
#define SPREADING_TIME (2200 * MILLISECOND) /* of the news of a failed write: see errors.h */

enum { SLOW_COMMANDS = 8 };

struct script {
    const char *name;
    void (*play)(void);
    unsigned hazards;
    unsigned fewest_replicas;
    unsigned most_replicas;
    uint64_t timeout;  /* or 0 for any */
    uint64_t lease;    /* or 0 for that of all races */
    uint64_t handover; /* or 0 for any */
    size_t record_bytes;
    unsigned key_count; /* or 0 for a few */
    int fewest_servers;
    bool is_alone; /* there is one proxy, and not two */
    bool lacks_sweep;
};

static WORLD struct {
    struct moment caught; /* without its input */
    bool has_caught;
    uint64_t hold;
    unsigned slow_commands;
    enum map_stage awaited;
    uint64_t epoch;
} scene;

static void run_leases(unsigned count)
{
    scheduler_run_for(count * setup.lease);
}

static void run_until(uint64_t instant)
{
    scheduler_run_for(instant - MIN(instant, now()));
}

static void read_everywhere(void)
{
    actors_compare_notes(true);
    scheduler_run_for(10 * MILLISECOND);
}

static void write_through(unsigned processes)
{
    actors_replace_all(processes);
    scheduler_run_for(10 * MILLISECOND);
}

static bool is_at_stage(void)
{
    return history.stage == scene.awaited;
}

/* Until the first proxy gets there. */
static void await_stage(enum map_stage stage)
{
    scene.awaited = stage;
    scheduler_run_until(is_at_stage, 12 * setup.lease);
}

static unsigned any_home(void)
{
    unsigned homes = history.keys[random_below(setup.key_count)].homes;
    return pick_server(homes ? homes : setup.placement.pools[0].nodes);
}

static uint64_t on_caught(const struct moment *moment)
{
    scene.caught = *moment;
    scene.has_caught = true;
    return scene.hold;
}

static bool has_caught(void)
{
    return scene.has_caught;
}

/* Runs until a server gets such a command, which then has to wait for `hold`. */
static bool catch_command(unsigned kinds, unsigned skipped, uint64_t hold)
{
    scene.has_caught = false;
    scene.hold = hold;
    aim_for(kinds, skipped, on_caught);
    scheduler_run_until(has_caught, 8 * setup.lease);
    aim_for(0, 0, NULL);
    return scene.has_caught;
}

static unsigned the_others(void)
{
    return ~(1U << scene.caught.process);
}

/* Returns when it wakes. */
static uint64_t freeze_sender(uint64_t duration)
{
    proxies_freeze(scene.caught.process, one_in(2) ? thread_bit(scene.caught.thread) : ~0U,
                   duration);
    return now() + duration;
}

static uint64_t on_slow_command(const struct moment *moment)
{
    bool is_slow = moment->thread == scene.caught.thread;
    if (is_slow) {
        scene.slow_commands--;
        history_add_delay(~0U, 2 * SLOW_COMMAND);
        actors_compare_notes(true);
    }
    if (scene.slow_commands > 0)
        aim_for(KIND_WRITE | KIND_DELETE | KIND_TOKEN_DELETE | KIND_COPY, 0, on_slow_command);
    return is_slow ? SLOW_COMMAND : 0;
}

/* All read before each of the sender's next commands, and so see what it would soon undo. */
static void watch_sender_wake(uint64_t instant)
{
    run_until(instant - 6 * MILLISECOND);
    scene.slow_commands = SLOW_COMMANDS;
    aim_for(KIND_WRITE | KIND_DELETE | KIND_TOKEN_DELETE | KIND_COPY, 0, on_slow_command);
    scheduler_run_for(50 * MILLISECOND);
    aim_for(0, 0, NULL);
}

/* A write reaches its server only when the others have moved the item away. */
static void play_slow_write(void)
{
    uint64_t duration = 7 * setup.lease;
    reload_with_other_servers();
    if (one_in(3))
        await_stage(MAP_LEARNING);
    else
        run_leases(1);
    actors_replace_all(~0U);
    if (!catch_command(KIND_WRITE | KIND_DELETE, 0, duration))
        return;
    uint64_t lands = now() + duration;
    bool changes_back = one_in(2);
    uint64_t wakes = freeze_sender(duration + (changes_back ? 10 * setup.lease : 5 * MILLISECOND));
    run_until(lands - setup.lease / 4);
    read_everywhere();
    if (changes_back)
        reload_previous();
    watch_sender_wake(wakes);
}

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

/* The leader lists or deletes old copies, and wakes when that server has the live items. */
static void play_frozen_cleaner(void)
{
    bool sweeps = setup.timeout < SECOND; /* or its copy lock would hold up the others */
    reload_with_other_servers();
    if (sweeps)
        await_stage(MAP_MOVING);
    uint64_t duration = (sweeps ? 14 : 9) * setup.lease;
    unsigned kinds = one_in(2) ? KIND_TOKEN_DELETE | KIND_DELETE
                     : sweeps  ? KIND_LOOK
                               : KIND_LISTING;
    if (!catch_command(kinds,
                       kinds == KIND_LOOK ? random_below(6)
                       : sweeps           ? random_below(3)
                                          : 0,
                       duration))
        return;
    uint64_t lands = now() + duration;
    proxies_freeze(scene.caught.process, ~0U, duration + 5 * MILLISECOND);
    if (sweeps)
        reload_previous();
    run_until(lands - setup.lease / 2);
    write_through(the_others());
    run_until(lands + setup.lease / 4);
    if (sweeps) { /* a read would find the item on the other replica */
        proxies_await_rest();
        replicas_check();
    }
}

/* A change is taken back when the leader has begun it, but its new server has yet to get the map.
 */
static void play_withdrawn_change(void)
{
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_ADD, 0, setup.lease / 8))
        return;
    history_add_delay(~0U, setup.lease);
    reload_previous();
    await_stage(MAP_SWITCHING);
    if (history.outage_count > 0)
        verdict_fail(NULL, "a server that is well has been taken out");
}

/* A claim reaches one server late, and has to stand there too. */
static void play_late_claim(void)
{
    uint64_t duration = setup.lease * 15 / 16;
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, duration))
        return;
    history_add_delay(~0U, 4 * setup.lease);
    scheduler_run_for(duration + setup.lease * 15 / 16);
    if (history.stage != MAP_STABLE)
        verdict_fail(NULL, "a step has come before its claim has stood on every server");
}

/* The old copies get new tokens between their listing and their deletion. */
static void play_renewed_tokens(void)
{
    reload_with_other_servers();
    if (catch_command(KIND_TOKEN_DELETE, 0, 1))
        fault_renew_tokens(scene.caught.server);
    await_stage(MAP_MOVING);
}

/* Returns when the proxy reaches the server again. */
static uint64_t fail_writes(unsigned process, unsigned server)
{
    uint64_t duration = SPREADING_TIME + 8 * setup.lease;
    fault_partition_from(1U << process, server, duration);
    actors_replace_all(1U << process);
    return now() + duration;
}

/* One proxy's writes fail, and the others may copy the old values until they hear of that. */
static void play_failed_writes(void)
{
    unsigned process = random_below(setup.proxy_count);
    unsigned server = any_home();
    if (one_in(2)) {
        reload_with_other_servers();
        await_stage((enum map_stage)ONE_OF(MAP_LEARNING, MAP_SWITCHING, MAP_MOVING));
    }
    uint64_t ends = fail_writes(process, server);
    if (one_in(3))
        proxies_freeze(process, 1U << (setup.workers + 1), random_between(1, 6) * setup.lease);
    for (unsigned i = 0; i < 6; i++) {
        scheduler_run_for(random_scale(MILLISECOND, setup.lease));
        read_everywhere();
    }
    run_until(ends - setup.lease / 4);
}

static bool has_failed_since(const struct operation *origin, const struct operation *read)
{
    for (size_t id = origin->id + 1; id < read->id; id++) {
        const struct operation *write = history.operations[id];
        if (write->key == read->key && write->action != ACTION_READ &&
            write->result == RESULT_FAILED)
            return true;
    }
    return false;
}

/* The checker would give a proxy time to hear of a failed write. One that starts gets none. */
static void check_hidden_since(size_t first)
{
    for (size_t id = first; id < history.operation_count; id++) {
        const struct operation *read = history.operations[id];
        if (read->seen.origin && has_failed_since(read->seen.origin, read))
            verdict_fail(read->key->name,
                         "a proxy that has started serves what a list should hide");
    }
}

/* The proxy that is deleting the listed keys restarts, and its deletions are lost. */
static void restart_in_replay(void)
{
    if (!catch_command(KIND_DELETE, 0, setup.timeout))
        return;
    scheduler_run_for(setup.timeout * 7 / 8);
    fault_shut_out(1U << scene.caught.process, scene.caught.server, MILLISECOND);
    proxies_come_or_go(scene.caught.process);
    scheduler_run_for(5 * MILLISECOND);
    proxies_come_or_go(scene.caught.process);
    scheduler_run_for(SPREADING_TIME);
    size_t first = history.operation_count;
    actors_connect();
    read_everywhere();
    check_hidden_since(first);
}

/* The list of failed writes is still needed, is evicted, or grows just as another empties it. */
static void play_lists(void)
{
    unsigned process = random_below(setup.proxy_count);
    fail_writes(process, any_home());
    if (one_in(3)) {
        restart_in_replay();
    } else if (one_in(2)) {
        if (catch_command(KIND_LIST_WRITE, 1, 0)) {
            scheduler_run_for(random_scale(200, setup.lease / 8));
            if (one_in(2))
                machine_evict_lists(machine_numbered(scene.caught.server));
            else
                fault_evict_own_items((1U << SERVER_COUNT) - 1);
        }
    } else if (catch_command(KIND_LIST_WRITE, 2, setup.lease / 2)) {
        history_add_delay(~0U, setup.lease);
        write_through(~(1U << process));
        write_through(1U << process);
    }
    scheduler_run_for(SPREADING_TIME + 4 * setup.timeout);
}

/* Only the other proxy reaches the server, and it is cut off from the first that holds a list. */
static void play_unreachable_list(void)
{
    unsigned server = any_home();
    unsigned others = setup.placement.pools[0].nodes & ~(1U << server);
    fault_shut_out(2, (unsigned)__builtin_ctz(others), SPREADING_TIME + 8 * setup.lease);
    run_until(fail_writes(0, server) - setup.lease);
}

/* A write fails, and its proxy restarts. The list is then slow to come. */
static void play_restart_with_list(void)
{
    /* An earlier failure puts the list in the map, so that all servers show the same one. */
    unsigned server = any_home();
    fault_shut_out(1, server, setup.lease / 8);
    write_through(1);
    run_leases(3);
    actors_write_all(1, request_store);
    run_leases(1);

    size_t first = history.operation_count;
    fault_shut_out(1, server, setup.lease / 2);
    write_through(1);
    scheduler_run_for(setup.lease / 3);
    proxies_come_or_go(0);
    run_until(faults_end());
    proxies_come_or_go(0);
    if (!catch_command(KIND_LIST_READ, 0, setup.lease / 5))
        return;
    history_add_delay(1, setup.lease);
    actors_connect();
    read_everywhere();
    run_leases(1);
    check_hidden_since(first);
}

/* Another proxy has yet to hear of a failed write, and moves the old value. Then it is held up. */
static void play_moved_old_value(void)
{
    const struct key *key = history.keys;
    unsigned previous = key->homes;
    reload_with_other_servers();
    await_stage(MAP_MOVING);
    if (key->homes == previous)
        return;
    uint64_t duration = 4 * SECOND;
    fault_shut_out(1, pick_server(previous), duration);
    actors_replace_all(1);
    if (!catch_command(KIND_LIST_WRITE, 1, setup.timeout * 3 / 4))
        return;
    history_add_delay(~0U, setup.lease);
    scheduler_run_for(setup.timeout / 4);
    actors_compare_notes(true);
    if (catch_command(KIND_TOKEN_DELETE, 0, duration))
        fault_note_stall(scene.caught.process, scene.caught.server, duration);
    scheduler_run_for(SECOND + setup.lease / 4);
    proxies_come_or_go(0);
    run_until(faults_end() + PROBE_TIME + SPREADING_TIME);
}

/* Runs until the key's item is fetched, for the other replica. */
static bool catch_fetch(void)
{
    actors_write_all(~0U, request_edit);
    return catch_command(KIND_FETCH, 0, 0);
}

/* The others replace the item without that server. Its copy lock is then no obstacle. */
static void write_without(unsigned server, uint64_t outage, request_writer *write)
{
    scheduler_run_for(5 * MILLISECOND);
    fault_shut_out(~0U, server, outage);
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

static bool has_next_map(void)
{
    return history.epoch > scene.epoch;
}

/* One of the two proxies hears late of the next map. Meanwhile either or both write, and all read.
 */
static void lag_behind_next_map(void)
{
    scene.epoch = history.epoch;
    if (!scheduler_run_until(has_next_map, 6 * setup.lease))
        return;
    proxies_freeze(1 - history.first_proxy, 1U << (setup.workers + 1), setup.lease / 2);
    scheduler_run_for(MILLISECOND);
    for (unsigned i = 0, writers = (unsigned)ONE_OF(0, 1, 2, 3, 3); i < 3; i++) {
        actors_replace_all(writers & 1);
        actors_replace_all(writers & 2);
        history_add_delay(~0U, 2 * SLOW_COMMAND);
        aim_for(KIND_WRITE | KIND_DELETE, random_below(4), on_caught);
        scene.hold = SLOW_COMMAND;
        scheduler_run_for(10 * MILLISECOND);
        aim_for(0, 0, NULL);
        read_everywhere();
    }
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

static void play_stages(void)
{
    reload_with_other_servers();
    for (unsigned i = 0; i < 5; i++)
        lag_behind_next_map();
}

/* A proxy that is cut off loses track of its failed writes, and takes the server out. */
static void play_overflow(void)
{
    /* Without a record, nothing would hide a write that lands after its time-out. */
    fault_shut_out(1, any_home(), 12 * setup.lease);
    actors_replace_all(1);
    for (unsigned i = 0; i < 3; i++)
        lag_behind_next_map();
    scheduler_run_for(SPREADING_TIME);
}

/* A write times out with no room for its record, and lands when its server could be back in. */
static void play_unrecorded_late_write(void)
{
    uint64_t duration = 12 * setup.lease;
    actors_write_all(~0U, request_store);
    if (!catch_command(KIND_WRITE, 0, duration))
        return;
    fault_note_stall(scene.caught.process, scene.caught.server, duration);
    scheduler_run_for(duration - setup.lease);
    write_through(~0U);
    run_leases(2);
}

static void check_lease_is_kept(unsigned process, unsigned leases)
{
    for (unsigned i = 0; i < 8 * leases; i++) {
        scheduler_run_for(setup.lease / 8);
        if (!daemon_has_lease(process))
            verdict_fail(NULL, "a claim has cost another proxy its lease");
    }
}

/* Holds up the map that the first proxy posts, on every server. */
static uint64_t on_map_store(const struct moment *moment)
{
    aim_for(KIND_MAP_STORE, 0, on_map_store);
    return moment->process == 0 ? setup.lease / 4 : 0;
}

static bool has_server_out(void)
{
    return history.outage_count > 0;
}

/* Both proxies lose track of a write, and amend the map at once. The one that got in first stalls.
 */
static void play_rival_losses(void)
{
    unsigned first = any_home();
    unsigned others = 0;
    for (unsigned i = 0; i < setup.key_count; i++)
        others |= history.keys[i].homes & ~(1U << first);
    if (!others)
        return;
    history_add_delay(~0U, setup.lease);
    aim_for(KIND_MAP_STORE, 0, on_map_store);
    fault_shut_out(1, first, 5 * MILLISECOND);
    write_through(1);
    fault_shut_out(2, pick_server(others), setup.lease);
    actors_replace_all(2);
    scheduler_run_until(has_server_out, setup.lease / 8);
    aim_for(0, 0, NULL);
    proxies_freeze(1, 1U << (setup.workers + 1), 5 * setup.lease);
    run_until(faults_end() + PROBE_TIME + SPREADING_TIME);
}

/* Both proxies amend the map. One is late, and finds the other's amendment under a claim. */
static void play_late_amendment(void)
{
    unsigned server = any_home();
    history_add_delay(~0U, setup.lease);
    aim_for(KIND_MAP_STORE, 0, on_map_store);
    fault_shut_out(~0U, server, 4 * setup.lease);
    write_through(1);
    write_through(2);
    aim_for(0, 0, NULL);
    scheduler_run_for(setup.lease / 8);
    proxies_freeze(1, 1U << (setup.workers + 1), 5 * setup.lease);
    check_lease_is_kept(0, 2);
}

/* A claim reaches one server, and its proxy dies. The other amends the map without that server. */
static void play_hidden_claim(void)
{
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    unsigned claimer = scene.caught.process;
    for (unsigned server = 0; server < SERVER_COUNT; server++)
        if (history.servers >> server & 1)
            fault_shut_out(server == scene.caught.server ? the_others() : 1U << claimer, server,
                           setup.lease / 8);
    scheduler_run_for(1);
    proxies_come_or_go(claimer);
    write_through(the_others());
    const struct life *other = history_life_of(1 - claimer);
    if (other->from == RUN_START && other->until == NEVER) /* a reload may be a restart */
        check_lease_is_kept(1 - claimer, 3);
}

/* A write fails while the last process's claim holds up the map. Its proxy lives for a second. */
static void play_failure_under_claim(void)
{
    unsigned server = any_home();
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    scheduler_run_for(5 * MILLISECOND);
    proxies_come_or_go(0);
    scheduler_run_for(setup.lease / 8);
    actors_connect();
    fault_shut_out(1, server, SECOND + setup.lease / 4);
    write_through(1);
    scheduler_run_for(SECOND + setup.lease / 8);
    proxies_come_or_go(0);
    run_until(faults_end() + PROBE_TIME + SPREADING_TIME);
    actors_connect();
}

/* A write fails, and its list is held up. A change then has the other proxy copy the old value. */
static void play_failure_before_change(void)
{
    uint64_t duration = 8 * setup.lease;
    fault_shut_out(1, any_home(), 2 * duration);
    actors_replace_all(1);
    if (!catch_command(KIND_LIST_WRITE, 0, duration))
        return;
    fault_note_stall(0, scene.caught.server, duration);
    reload_with_other_servers();
    await_stage(MAP_SWITCHING);
    for (unsigned i = 0; i < 4; i++) {
        actors_write_all(2, request_edit);
        scheduler_run_for(setup.lease / 2);
        read_everywhere();
    }
}

/* All servers are full when a claim is to be withdrawn. The next change waits for their room. */
static void play_claim_on_full_servers(void)
{
    unsigned servers = setup.placement.pools[0].nodes;
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    scheduler_run_for(setup.lease / 8);
    for (; servers; servers &= servers - 1)
        fault_strike_with(machine_fill_up, (unsigned)__builtin_ctz(servers), 3 * setup.lease);
    reload_previous();
    scheduler_run_for(setup.lease / 2);
    reload_with_other_servers();
    run_until(faults_end());
    proxies_await_rest();
}

/* A start finds a server with an old map, while those with the newest await their alias check. */
static void play_late_admission(void)
{
    unsigned server = any_home();
    /* It is then another process than the rest, and is admitted without a comparison. */
    fault_strike_with(machine_restart, server, MILLISECOND);
    proxies_await_rest();
    fault_shut_out(1, server, 12 * setup.lease);
    reload_with_other_distribution(0);
    write_through(1);
    run_until(faults_end() - MILLISECOND);
    proxies_freeze(0, ~0U, 2 * MILLISECOND);
    run_until(faults_end());
    proxies_come_or_go(0);
    if (catch_command(KIND_ALIAS_CHECK, 0, 2 * setup.lease))
        history_add_delay(~0U, 3 * setup.lease);
    run_leases(3);
    actors_connect();
}

/* While all old servers are away, a claim goes to the new ones. It is still there for the change.
 */
static void play_claim_on_new_servers(void)
{
    unsigned before = setup.placement.pools[0].nodes;
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    scheduler_run_for(random_between(setup.lease / 8, setup.lease / 2));
    for (; before; before &= before - 1)
        fault_shut_out(~0U, (unsigned)__builtin_ctz(before),
                       random_between(setup.lease, 2 * setup.lease));
    write_through(~0U);
    proxies_await_rest();
}

/* A server goes out and comes back, twice. */
static void play_outages(void)
{
    unsigned server = any_home();
    bool lags = setup.placement.pools[0].replicas > 1 || one_in(2);
    for (unsigned i = 0; i < 2; i++) {
        uint64_t ends = now() + 7 * setup.lease;
        if (!promise_spares(server))
            return;
        fault_partition_from(~0U, server, ends - now());
        if (one_in(3))
            fault_partition_from(1, server, ends - now() + 10 * setup.lease);
        if (lags && one_in(2))
            lag_behind_next_map();
        run_until(ends - 2 * setup.lease);
        read_everywhere();
        write_through(~0U);
        if (setup_has(HAZARD_KILLS) && one_in(2))
            proxies_come_or_go(random_below(setup.proxy_count));
        run_until(ends);
        for (unsigned j = 0; lags && j < 4; j++)
            lag_behind_next_map();
        if (!lags)
            proxies_await_rest();
        read_everywhere();
        write_through(~0U);
    }
}

/* A debtor is killed while the server comes back, and has not reached it. */
static void play_lost_debtor(void)
{
    unsigned server = any_home();
    fault_shut_out(2, server, 6 * setup.lease);
    fault_shut_out(1, server, 20 * setup.lease);
    write_through(1);
    run_leases(6);
    for (uint64_t maps = random_between(1, 4); maps > 0; maps--) {
        scene.epoch = history.epoch;
        scheduler_run_until(has_next_map, 6 * setup.lease);
    }
    proxies_come_or_go(0);
    run_leases(6);
}

/* A change is forced though its new servers are down. They come up with old copies. */
static void play_forced_change(void)
{
    unsigned before = setup.placement.pools[0].nodes;
    reload_with_other_servers();
    for (unsigned added = setup.placement.pools[0].nodes & ~before; added; added &= added - 1)
        fault_shut_out(~0U, (unsigned)__builtin_ctz(added), 8 * setup.lease);
    run_leases(2);
    proxies_force(0);
    proxies_force(1);
    run_until(faults_end() + PROBE_TIME + 3 * setup.lease);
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

/* The placement changes and changes back while a server is out. */
static void play_changes_in_outage(void)
{
    bool lags = one_in(2);
    fault_partition_from(~0U, any_home(), 26 * setup.lease);
    run_leases(4);
    write_through(~0U);
    for (unsigned i = 0; i < 2; i++) {
        if (i > 0)
            reload_previous();
        else if (lags && one_in(3))
            reload_with_change();
        else
            reload_with_other_distribution(lags ? 1 : 0);
        await_stage(MAP_LEARNING);
        if (lags) {
            write_through(1U << history.first_proxy);
            lag_behind_next_map();
        }
        await_stage(MAP_DELETING);
        read_everywhere();
        write_through(~0U);
    }
}

static bool all_are_in(void)
{
    return history.outage_count == 0;
}

/* The last to hear that a server is back in still deletes there. */
static void write_late_in_outage(void)
{
    if (!scheduler_run_until(all_are_in, 20 * setup.lease))
        return;
    unsigned laggard = 1 - history.first_proxy;
    proxies_freeze(laggard, 1U << (setup.workers + 1), setup.lease);
    scheduler_run_for(random_between(setup.lease / 4, setup.lease * 3 / 4));
    write_through(1U << laggard);
}

/* A replica comes back empty, or with fewer items, and nobody reads. */
static void play_refill(void)
{
    for (uint64_t i = random_between(1, 2); i > 0; i--) {
        if (one_in(3)) {
            fault_partition_from(~0U, any_home(), 6 * setup.lease);
            write_through(~0U);
            run_until(faults_end());
            if (one_in(2))
                write_late_in_outage();
        } else {
            fault_strike_with(machine_restart, any_home(),
                              random_scale(MILLISECOND, 6 * setup.lease));
        }
        run_until(faults_end());
    }
    run_until(faults_end() + PROBE_TIME);
    proxies_await_rest();
    replicas_check();
}

/* Another replica restarts when the refill has only one server left to list. */
static void play_restart_in_refill(void)
{
    unsigned first = any_home();
    unsigned others = setup.placement.pools[0].nodes & ~(1U << first);
    fault_strike_with(machine_restart, first, MILLISECOND);
    if (catch_command(KIND_LISTING, (unsigned)__builtin_popcount(others) - 1, 2 * SECOND))
        fault_strike_with(machine_restart, pick_server(others & ~(1U << scene.caught.server)),
                          MILLISECOND);
    proxies_await_rest();
    replicas_check();
}

/* A replica comes back empty, and has no room at first. */
static void play_refused_refill(void)
{
    unsigned server = any_home();
    fault_strike_with(machine_restart, server, MILLISECOND);
    if (catch_command(KIND_LISTING, 0, 0))
        fault_strike_with(machine_fill_up, server, 4 * setup.lease);
    run_until(faults_end() + PROBE_TIME);
    proxies_await_rest();
    replicas_check();
}

/* A replica answers late, so that reads leave it and come back. Clients go on as they like. */
static void play_slow_replica(void)
{
    uint64_t duration = random_between(SECOND, 2 * SECOND);
    fault_strike_with(machine_delay_answers, any_home(), duration);
    actors_keep_busy(duration);
    actors_keep_busy(duration + 2 * setup.lease);
    scheduler_run_for(duration / 2);
    write_through(~0U);
    run_until(faults_end() + 2 * setup.lease);
}

static const struct script scripts[] = {
    {"slow-write", play_slow_write, HAZARD_CHANGES | HAZARD_FREEZES, 1, 2, .timeout = LONG},
    {"slow-copy", play_slow_copy, HAZARD_CHANGES | HAZARD_FLUSHES, 1, 2, .timeout = LONG},
    {"frozen-mover", play_frozen_copier, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, LONG,
     .handover = SHORT},
    {"frozen-copier", play_frozen_copier, HAZARD_CHANGES | HAZARD_FREEZES, 2, 2, .timeout = SHORT},
    {"frozen-verifier", play_frozen_verifier, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, SHORT,
     .handover = 2 * SECOND, .key_count = 1},
    {"copy-after-handover", play_copy_after_handover, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, SHORT,
     .handover = SHORT, .key_count = 1, .lacks_sweep = true},
    {"flushed-copy", play_flushed_copy, HAZARD_CHANGES | HAZARD_FREEZES | HAZARD_FLUSHES, 1, 2,
     .timeout = LONG},
    {"frozen-cleaner", play_frozen_cleaner, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, .timeout = LONG},
    {"frozen-sweeper", play_frozen_cleaner, HAZARD_CHANGES | HAZARD_FREEZES, 2, 2,
     .timeout = SHORT},
    {"withdrawn-change", play_withdrawn_change, HAZARD_CHANGES, 1, 1, .timeout = LONG,
     .is_alone = true},
    {"late-claim", play_late_claim, HAZARD_CHANGES, 1, 1, .timeout = LONG, .is_alone = true},
    {"renewed-tokens", play_renewed_tokens, HAZARD_CHANGES, 1, 1, .timeout = 0},
    {"failed-writes", play_failed_writes, HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_FREEZES, 1, 2,
     .timeout = SHORT},
    {"lists", play_lists, HAZARD_PARTITIONS | HAZARD_EVICTIONS | HAZARD_KILLS, 1, 1,
     .timeout = SHORT, .lease = SECOND},
    {"unreachable-list", play_unreachable_list, HAZARD_PARTITIONS, 1, 1, .timeout = SHORT,
     .lease = SECOND, .fewest_servers = 3},
    {"restart-with-list", play_restart_with_list, HAZARD_PARTITIONS | HAZARD_KILLS, 1, 1,
     .timeout = SHORT, .key_count = 1, .is_alone = true},
    {"moved-old-value", play_moved_old_value, HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_KILLS, 1,
     1, .timeout = SHORT, .handover = 2 * SECOND, .key_count = 1, .fewest_servers = 3,
     .lacks_sweep = true},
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
    {"stages", play_stages, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, .timeout = 0},
    {"overflow", play_overflow, HAZARD_PARTITIONS | HAZARD_FREEZES | HAZARD_FULL_RECORDS, 2, 3,
     .timeout = SHORT, .record_bytes = 1},
    {"unrecorded-late-write", play_unrecorded_late_write, HAZARD_PARTITIONS | HAZARD_FULL_RECORDS,
     1, 1, .timeout = SHORT, .record_bytes = 1, .key_count = 1},
    {"rival-losses", play_rival_losses, HAZARD_PARTITIONS | HAZARD_FULL_RECORDS, 1, 1,
     .timeout = SHORT, .record_bytes = 1, .key_count = 4, .fewest_servers = 3},
    {"late-amendment", play_late_amendment, HAZARD_OUTAGES | HAZARD_FREEZES | HAZARD_FULL_RECORDS,
     1, 1, .timeout = SHORT, .record_bytes = 1, .key_count = 4, .fewest_servers = 3},
    {"hidden-claim", play_hidden_claim,
     HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_KILLS | HAZARD_FULL_RECORDS, 1, 1,
     .timeout = SHORT, .lease = SECOND, .record_bytes = 1, .key_count = 4, .fewest_servers = 3},
    {"list-under-claim", play_failure_under_claim,
     HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_KILLS, 1, 1, .timeout = SHORT, .lease = SECOND,
     .fewest_servers = 3, .is_alone = true},
    {"loss-under-claim", play_failure_under_claim,
     HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_KILLS | HAZARD_FULL_RECORDS, 1, 1,
     .timeout = SHORT, .lease = SECOND, .record_bytes = 1, .fewest_servers = 3, .is_alone = true},
    {"failure-before-change", play_failure_before_change, HAZARD_CHANGES | HAZARD_PARTITIONS, 2, 2,
     .timeout = LONG, .handover = 2 * SECOND, .fewest_servers = 3},
    {"claim-on-full-servers", play_claim_on_full_servers, HAZARD_CHANGES | HAZARD_OUTAGES, 1, 1,
     .timeout = SHORT, .is_alone = true},
    {"late-admission", play_late_admission, HAZARD_CHANGES | HAZARD_OUTAGES | HAZARD_KILLS, 2, 2,
     .timeout = SHORT, .fewest_servers = 3, .is_alone = true},
    {"claim-on-new-servers", play_claim_on_new_servers, HAZARD_CHANGES | HAZARD_OUTAGES, 1, 1,
     .timeout = SHORT, .lease = SECOND, .is_alone = true},
    {"stand-ins", play_outages, HAZARD_OUTAGES | HAZARD_FREEZES | HAZARD_FAILOVER, 1, 2,
     .timeout = SHORT},
    {"outages", play_outages, HAZARD_OUTAGES | HAZARD_FREEZES | HAZARD_KILLS, 2, 2,
     .timeout = SHORT},
    {"lost-debtor", play_lost_debtor, HAZARD_OUTAGES | HAZARD_KILLS, 2, 2, .timeout = SHORT},
    {"forced-change", play_forced_change, HAZARD_OUTAGES | HAZARD_CHANGES, 1, 1, .timeout = SHORT},
    {"failed-flush", play_failed_flush, HAZARD_PARTITIONS | HAZARD_FREEZES | HAZARD_FLUSHES, 2, 2,
     .timeout = SHORT},
    {"due-flush", play_due_flush, HAZARD_FREEZES | HAZARD_FLUSHES, 1, 1, .lease = SECOND},
    {"changes-in-outage", play_changes_in_outage, HAZARD_OUTAGES | HAZARD_CHANGES | HAZARD_FAILOVER,
     1, 1, .timeout = SHORT},
    {"refill", play_refill, HAZARD_OUTAGES, 2, 3, .timeout = SHORT},
    {"restart-in-refill", play_restart_in_refill, HAZARD_OUTAGES, 2, 2, .timeout = SHORT,
     .key_count = 4, .fewest_servers = 3},
    {"refused-refill", play_refused_refill, HAZARD_OUTAGES, 2, 2, .timeout = SHORT},
    {"slow-replica", play_slow_replica, HAZARD_OUTAGES, 2, 3, .timeout = LONG},
};

void scripts_pick(unsigned hazards)
{
    if (!setup_is_group() || !setup_has(HAZARD_RACES) || one_in(2))
        return;
    const struct script *script = &scripts[random_below(ARRAY_LENGTH(scripts))];
    if ((script->hazards | HAZARD_REPLICAS) & ~hazards)
        return;
    struct pool_setup *pool = setup.placement.pools;
    setup.script = script;
    setup.hazards = script->hazards | HAZARD_GROUP | HAZARD_RACES | HAZARD_REPLICAS;
    setup.proxy_count = script->is_alone ? 1 : 2;
    setup.actor_count = 4;
    setup.key_count = script->key_count ? script->key_count : (unsigned)random_between(2, 4);
    setup.record_bytes = script->record_bytes;
    setup.lease = script->lease ? script->lease : setup.lease;
    setup.has_state_dir = false;
    setup.timeout = script->timeout ? script->timeout : setup.timeout;
    setup.deadline = 4 * SECOND;
    pool->replicas = (unsigned)random_between(script->fewest_replicas, script->most_replicas);
    pool->failover = setup_has(HAZARD_FAILOVER) ? 30 * SECOND : 0;
    pool->handover = ONE_OF(0, 300, 2000, 2000) * MILLISECOND;
    pool->handover = script->handover ? script->handover : pool->handover;
    pool->sweep = !script->lacks_sweep;
    while (__builtin_popcount(pool->nodes) < script->fewest_servers)
        pool->nodes |= 1U << pick_server(pool->candidates);
    pool[1].nodes = pool[1].candidates &= ~pool->candidates;
    pool[1].exists = script->play == play_changes_in_outage; /* for a change that spares one pool */
}

const char *scripts_name(void)
{
    return setup.script ? setup.script->name : NULL;
}

bool scripts_have(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(scripts); i++)
        if (strcmp(scripts[i].name, name) == 0)
            return true;
    return false;
}

void scripts_play(void)
{
    trace_event("the script %s begins", setup.script->name);
    setup.script->play();
    read_everywhere();
    run_leases(1);
    read_everywhere();
}
