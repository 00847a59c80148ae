/* Races of failed writes: their records, their lists, and losses. */
#include "actors.h"
#include "aim.h"
#include "faults.h"
#include "proxies.h"
#include "random.h"
#include "reloads.h"
#include "scene.h"
#include "verdict.h"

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
                machine_evict_matching(machine_numbered(scene.caught.server), "/missed/");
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

/*
 * Both proxies lose track of a write, and amend the map at once. The one that got in first stalls.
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

const struct script scripts_of_failures[] = {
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
    {"overflow", play_overflow, HAZARD_PARTITIONS | HAZARD_FREEZES | HAZARD_FULL_RECORDS, 2, 3,
     .timeout = SHORT, .record_bytes = 1},
    {"unrecorded-late-write", play_unrecorded_late_write, HAZARD_PARTITIONS | HAZARD_FULL_RECORDS,
     1, 1, .timeout = SHORT, .record_bytes = 1, .key_count = 1},
    {"rival-losses", play_rival_losses, HAZARD_PARTITIONS | HAZARD_FULL_RECORDS, 1, 1,
     .timeout = SHORT, .record_bytes = 1, .key_count = 4, .fewest_servers = 3},
    {"late-amendment", play_late_amendment, HAZARD_OUTAGES | HAZARD_FREEZES | HAZARD_FULL_RECORDS,
     1, 1, .timeout = SHORT, .record_bytes = 1, .key_count = 4, .fewest_servers = 3},
    {"list-under-claim", play_failure_under_claim,
     HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_KILLS, 1, 1, .timeout = SHORT, .lease = SECOND,
     .fewest_servers = 3, .is_alone = true},
    {"loss-under-claim", play_failure_under_claim,
     HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_KILLS | HAZARD_FULL_RECORDS, 1, 1,
     .timeout = SHORT, .lease = SECOND, .record_bytes = 1, .fewest_servers = 3, .is_alone = true},
    {"failure-before-change", play_failure_before_change, HAZARD_CHANGES | HAZARD_PARTITIONS, 2, 2,
     .timeout = LONG, .handover = 2 * SECOND, .fewest_servers = 3},
    {0},
};
