"""With state_dir, missed writes and flushes outlive the proxy."""

import time

import pytest
from harness import wait_until
from lateness import retry_if_past
from outages import (
    PATIENT,
    TIMED_OUT,
    Relay,
    bring_back,
    flush_later,
    take_away,
    take_out,
    wait_for_health,
    wait_until_cleaned,
)
from resizing import HANDOVER, NO_HANDOVER, holders, numbered, pick, resize
from restarts import STATE, crash, delete, read, settle, start_again, write

pytestmark = pytest.mark.threads

# More than `memory_limit = 1M` can record.
TOO_MANY = numbered(1200, prefix="k" * 240)


@pytest.fixture
def start(start_proxy, fleet, cleanup):
    def start(names="a", proxy=STATE, **pool):
        relays = {name: cleanup.enter_context(Relay(fleet[name])) for name in names}
        return start_proxy(relays, proxy=proxy, pool=PATIENT | pool, admin=True)

    return start


@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.parametrize("replicas", [1, 2])
def test_keys_deleted_on_a_frozen_server_stay_deleted(start_proxy, fleet, replicas, ending):
    pool = {"timeout": "20s", "replicas": replicas}
    proxy = start_proxy(fleet, proxy=STATE, pool=pool, admin=True)
    doomed, spared = numbered(300), numbered(300, prefix="spared")
    write(proxy, doomed | spared)
    resize(proxy, pool={"timeout": "200ms"})
    fleet["a"].freeze()
    with proxy.client() as client:
        wait_until(lambda: client.stats() and not proxy.metric("mcring_server_up", server="a"))
    resize(proxy, pool=pool)
    wait_for_health(proxy, "b", up=True)
    wait_for_health(proxy, "c", up=True)
    delete(proxy, doomed)

    getattr(proxy, ending)()
    start_again(proxy)
    fleet["a"].thaw()
    assert any(holders(fleet, doomed).values())
    assert read(proxy, doomed | spared) == spared
    wait_until_cleaned(proxy)
    assert not any(holders(fleet, doomed).values())


def test_a_record_is_on_file_by_the_time_of_the_answer(start):
    proxy = start()
    items = numbered(20)
    write(proxy, items)
    for key in items:
        take_away(proxy, "a")
        with proxy.client() as client:
            client.delete(key)
            crash(proxy)
    bring_back(proxy, "a")
    assert read(proxy, items) == {}


def test_a_cleaned_record_does_not_come_back_to_release_a_lock(start):
    proxy = start()
    take_away(proxy, "a")
    delete(proxy, ["lock"])
    bring_back(proxy, "a")
    with proxy.client() as client:
        assert client.set("lock", "mine", verb="add") == b"STORED"
        assert "missed writes 0" in crash(proxy)
    assert read(proxy, ["lock"]) == {"lock": b"mine"}


def test_a_missed_touch_keeps_a_lock_that_it_would_have_extended(start):
    proxy = start()
    with proxy.client() as client:
        client.set("extended", "v", ttl=500)
        client.set("shortened", "v", ttl=5000)
        take_away(proxy, "a")
        client.exchange("touch extended 1000\r\ntouch shortened 1000\r\n")
    crash(proxy)
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert read(proxy, ["extended", "shortened"]) == {"extended": b"v"}


def test_a_write_that_runs_after_the_restart_is_still_undone(start, fleet):
    proxy = start(timeout="300ms")
    proxy.servers["a"].hold(b"set late")
    with proxy.client() as client:
        assert client.set("late", "old") == TIMED_OUT
        client.delete("late")
    began = time.monotonic()
    crash(proxy, **PATIENT)
    assert read(proxy, ["late"]) == {}
    proxy.servers["a"].release()
    retry_if_past(began + 4, "the grace period was over before the write ran")
    assert fleet["a"].get("late") == b"old"
    wait_until_cleaned(proxy)
    assert read(proxy, ["late"]) == {}


def test_an_owed_flush_is_paid(start, fleet):
    proxy = start()
    write(proxy, {"k": "old"})
    take_away(proxy, "a")
    with proxy.client() as client:
        client.command("flush_all")
    proxy.kill()
    proxy.servers["a"].mend()
    start_again(proxy)
    assert read(proxy, ["k"]) == {}
    wait_until(lambda: fleet["a"].stat("cmd_flush"), "the flush")
    bring_back(proxy, "a")
    write(proxy, {"k": "new"})
    crash(proxy)
    assert read(proxy, ["k"]) == {"k": b"new"}
    assert fleet["a"].stat("cmd_flush") == 1


def test_a_delayed_flush_reaches_a_server_that_missed_it_and_one_that_joins(start, fleet):
    proxy = start("ac")
    take_away(proxy, "a")
    began = time.monotonic()
    with proxy.client() as client:
        client.command("flush_all 4")
    proxy.kill()
    proxy.servers["a"].mend()
    start_again(proxy, proxy.servers | pick(fleet, "b"))
    retry_if_past(began + 4, "the delay was over before the server joined")
    wait_until(lambda: all(fleet[name].stat("cmd_flush") for name in "ab"), "both flushes")
    assert time.monotonic() - began >= 3  # servers count whole seconds


def test_a_server_whose_records_overflowed_is_cleaned(start):
    proxy = start(proxy=STATE | {"memory_limit": "1M"})
    write(proxy, TOO_MANY)
    take_away(proxy, "a")
    delete(proxy, TOO_MANY)
    assert proxy.metric("mcring_missed_writes_unrecorded_total") > 0
    crash(proxy)
    bring_back(proxy, "a")
    assert read(proxy, TOO_MANY) == {}

    wait_until_cleaned(proxy)
    write(proxy, {"k": "new"})
    crash(proxy)
    assert read(proxy, ["k", *TOO_MANY]) == {"k": b"new"}


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_stand_in_goes_on_and_the_owner_loses_only_that_key(start, fleet, ending):
    proxy = start("abc", failover="10m")
    key, spared = proxy.keys_on("a", 2)
    write(proxy, {key: "first", spared: "first"})
    take_out(proxy, "a")
    write(proxy, {key: "second"})
    getattr(proxy, ending)()
    start_again(proxy)
    assert read(proxy, [key]) == {key: b"second"}

    bring_back(proxy, "a")
    settle(fleet["a"])
    assert read(proxy, [key, spared]) == {spared: b"first"}


def test_records_follow_a_server_that_is_spelt_differently(start):
    proxy = start()
    write(proxy, {"doomed": "old", "spared": "old"})
    take_away(proxy, "a")
    delete(proxy, ["doomed"])
    proxy.kill()
    relay = proxy.servers["a"]
    relay.mend()
    start_again(proxy, {"a": relay.address.replace("127.0.0.1", "localhost")})
    assert read(proxy, ["doomed", "spared"]) == {"spared": b"old"}
    wait_until_cleaned(proxy)
    assert read(proxy, ["doomed", "spared"]) == {"spared": b"old"}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_late_write_on_a_server_that_left_and_returned_is_not_served(start, fleet, restarts):
    proxy = start(timeout="300ms")
    relay = proxy.servers["a"]
    relay.hold(b"set k ")
    with proxy.client() as client:
        assert client.set("k", "old") == TIMED_OUT
    grace_ends = time.monotonic() + 5
    resize(proxy, pick(fleet, "b"), pool=PATIENT | NO_HANDOVER)
    write(proxy, {"k": "new"})

    since = len(proxy.log)
    if restarts:
        proxy.stop()
        start_again(proxy, {"a": relay})
    else:
        resize(proxy, {"a": relay}, wait=False)
    time.sleep(2)  # a proxy that has forgotten the write makes the change by then
    relay.release()
    retry_if_past(grace_ends, "the grace period was over before the write ran")
    proxy.wait_for_log("the change is in force", since=since)
    settle(fleet["a"])
    assert read(proxy, ["k"]) in ({}, {"k": b"new"})


def test_a_delayed_flush_of_one_pool_reaches_a_server_that_joins_at_a_restart(start_proxy, fleet):
    listen = {"listen": "{listen} pool=main"}
    proxy = start_proxy(pick(fleet, "a"), proxy=STATE | listen, pool=HANDOVER)
    write(proxy, {"k": "old"})
    with proxy.client() as client:
        due = flush_later(client)
    crash(proxy, pick(fleet, "b"))
    read(proxy, ["k"])
    retry_if_past(due)
    wait_until(lambda: fleet["b"].stat("cmd_flush"), "the flush")
    wait_until(lambda: not read(proxy, ["k"]), "the item to go")
