"""
The tests that need a feature which some memcached releases lack: see harness/features.py. A line is
FILE or FILE::TEST, with * for any text. A test may also carry the marker `needs` itself.
"""

import functools
import re

NEEDS = {
    "meta": """
        # These send meta commands.
        test_admin_routes.py::test_locate_takes_any_bytes
        test_admin_watching.py::test_a_tap_shows_each_request_and_no_value
        test_admin_watching.py::test_sampled_sizes_add_up_to_about_the_truth
        test_chaos.py::test_nothing_is_stale
        test_rule_access.py::test_binary_commands_obey
        test_rule_access.py::test_every_text_command_obeys_on_an_open_connection
        test_rule_limits.py::test_one_rate_covers_all_connections_threads_and_protocols
        test_failover.py::test_a_stand_in_keeps_nothing_for_longer_than_the_cap
        test_failover.py::test_the_keys_of_live_servers_keep_their_lifetime
        test_group_chaos.py
        test_handover.py::test_a_token_from_before_the_move_overwrites_nothing
        test_handover.py::test_an_invalidated_item_stays_marked_and_has_one_winner
        test_handover.py::test_every_item_survives
        test_handover.py::test_odd_keys_and_values_move
        test_handover_corners.py::test_a_token_does_not_match_on_a_replacement
        test_handover_races.py::test_an_evicted_write_does_not_uncover_the_old_value[m* *]
        test_hot_cache.py::test_a_cached_miss_ends_when_the_key_is_made[ma *]
        test_hot_cache.py::test_a_pipeline_reads_its_own_writes
        test_hot_cache.py::test_an_invalidated_item_has_one_winner
        test_hot_cache.py::test_any_write_ends_it_at_once_on_every_worker
        test_hot_cache.py::test_concurrent_reads_share_a_fetch
        test_hot_cache.py::test_one_read_in_a_hundred_reaches_the_server[mg *]
        test_hot_cache.py::test_quiet_and_plain_reads_get_their_own_replies
        test_limits.py::test_a_set_over_max_value_size_removes_the_old_value[ms *]
        test_missed_writes.py::test_keys_that_only_base64_can_spell_are_cleaned
        test_policy_commands.py::test_commands_act_as_on_one_server
        test_pools.py::test_a_base64_key_is_matched_decoded
        test_tls_clients.py::test_bytes_that_tls_has_read_ahead_are_not_forgotten

        # In these the proxy must copy an item, for a hand-over, a sweep or a replica.
        test_admin_routes.py::test_a_removed_server_can_go_once_it_is_swept
        test_admin_routes.py::test_a_removed_server_is_needed_while_keys_move
        test_handover.py::test_a_lock_too_brief_to_move_is_not_won_twice
        test_handover.py::test_a_new_answer_to_discover_is_handed_over
        test_handover.py::test_a_removed_server_is_announced_safe_and_let_go
        test_handover.py::test_a_rollback_after_a_swept_handover_has_ended_brings_nothing_back
        test_handover.py::test_a_rollback_brings_nothing_back[True]
        test_handover.py::test_any_change_of_placement_is_handed_over
        test_handover.py::test_keys_follow_their_prefix_to_another_pool_and_back[yes]
        test_handover.py::test_servers_without_cas_tokens_hand_over
        test_handover_corners.py::test_an_add_that_dies_with_its_replica_is_not_acknowledged
        test_handover_corners.py::test_large_items_move_a_few_at_a_time
        test_handover_corners.py::test_respelling_an_address_moves_nothing
        test_handover_corners.py::test_the_sweep_waits_to_fill_a_replica_that_is_down
        test_handover_corners.py::test_two_proxies_never_share_a_lock_through_a_change
        test_handover_proxies.py
        test_handover_races.py::test_a_copy_that_times_out_and_lands_late_is_removed
        test_handover_races.py::test_a_delete_is_not_undone_by_a_move_in_flight
        test_handover_races.py::test_a_delete_is_not_undone_by_a_move_that_outlasts_the_hand_over
        test_handover_races.py::test_a_flush_is_not_undone_by_a_move_in_flight
        test_handover_races.py::test_a_job_that_waits_holds_up_none_of_another_pool
        test_handover_races.py::test_a_move_stays_hidden_while_its_placement_is_forgotten
        test_handover_races.py::test_a_move_yields_to_another_proxys_write
        test_handover_races.py::test_a_read_finds_the_item_when_the_new_owner_dies_under_it
        test_handover_races.py::test_a_repair_stays_hidden_while_replicas_are_given_up
        test_handover_races.py::test_a_write_that_starts_again_gives_up_its_item
        test_handover_races.py::test_a_write_waits_for_a_move_that_is_held_up
        test_handover_races.py::test_another_pool_does_not_wait_for_a_forgotten_move
        test_handover_races.py::test_counters_lose_no_count_through_reloads
        test_handover_races.py::test_frequent_reloads_leave_nothing_stale
        test_incidents_page.py::test_a_slow_server
        test_live_commands.py::test_status_says_what_is_wrong
        test_replicas.py::test_a_replica_that_came_back_empty_costs_no_hit_and_is_refilled
        test_replicas.py::test_a_replica_that_freezes_as_a_write_ends_costs_no_hit
        test_replicas.py::test_a_write_is_answered_once_every_copy_has_it[*-incr *]
        test_replicas.py::test_a_write_removes_its_own_lock_whose_reply_was_lost
        test_replicas.py::test_racing_writers_leave_equal_copies
        test_replicas.py::test_replicas_are_handed_over[swept]
        test_replicas.py::test_the_first_replica_decides_and_the_others_follow
        test_replicas.py::test_tokens_come_from_the_replica_that_will_judge_them
        test_state_placement.py::test_a_sweep_waits_for_a_frozen_server_and_stays_done
        test_stats.py::test_a_removed_server_keeps_its_counts_and_is_not_counted_twice
        test_sweep.py
        test_upgrade.py::test_a_group_sees_no_member_leave
        test_upgrade.py::test_no_request_fails_under_load
        test_upgrade.py::test_pools_and_their_ports_change_as_in_a_reload
        test_upgrade.py::test_the_status_stays_as_it_was

        # To find out that a server is old, the proxy sends it `mn` on its own account.
        test_proxy_commands.py::test_control_commands_never_reach_a_server

        # Only a meta command can tell whether a missed touch would have shortened a lifetime.
        test_state_writes.py::test_a_missed_touch_keeps_a_lock_that_it_would_have_extended
    """,
}


@functools.cache
def entries() -> list[tuple[str, str]]:
    """Each feature with each of its patterns."""
    lines = ((feature, line) for feature, text in NEEDS.items() for line in text.splitlines())
    pairs = ((feature, line.partition("#")[0].strip()) for feature, line in lines)
    return [(feature, pattern) for feature, pattern in pairs if pattern]


@functools.cache
def expression(pattern: str) -> re.Pattern[str]:
    """A pattern also stands for a file's tests, and for a test's parameters."""
    return re.compile(re.escape(pattern).replace(r"\*", ".*") + r"($|::|\[)")


def matches(pattern: str, test_id: str) -> bool:
    return bool(expression(pattern).match(test_id))


def of(test_id: str) -> list[str]:
    return [feature for feature, pattern in entries() if matches(pattern, test_id)]
