"""Moves that overlap writes, flushes and reloads. Each safeguard has a test that needs it."""

import random
import time

import pytest
from harness import wait_until
from harness.waiting import PATIENCE
from history import CheckedLoad
from outages import TIMED_OUT
from resizing import (
    HANDOVER,
    NO_HANDOVER,
    SWEEP,
    SlowPath,
    answers_soon,
    pick,
    resize,
    wait_for_handover_to_end,
    wait_for_sweep,
)

pytestmark = pytest.mark.threads

COPY = r"^ms key .* ME"
VERIFY = r"^(md key C|mg key c)"  # after its lease, a move only looks
MOVED = "mcring_handover_moved_keys_total"


@pytest.fixture
def old(cleanup, start_memcached):
    path = cleanup.enter_context(SlowPath(start_memcached()))
    with path.server.client() as client:
        client.set("key", "1")
    return path


@pytest.fixture
def new(cleanup, start_memcached):
    return cleanup.enter_context(SlowPath(start_memcached()))


@pytest.fixture
def proxy(start_proxy, old, new):
    return start_proxy({"old": old}, pool=HANDOVER, admin=True)


def two_workers(proxy, connect):
    """A client on each. A new client goes to the worker that has the fewest."""
    wait_until(lambda: proxy.metric("mcring_clients") == 0)
    clients = connect(proxy), connect(proxy)
    for client in clients:
        client.command("version")
    return clients


@pytest.mark.parametrize("write", ["set key 0 0 1\r\n2", "delete key", "ms key 1\r\n2", "md key"])
def test_an_evicted_write_does_not_uncover_the_old_value(proxy, client, connect, new, write):
    resize(proxy, {"new": new})
    client.command(write)
    connect(new.server).delete("key")
    assert client.get("key") is None


def test_a_delete_is_not_undone_by_a_move_in_flight(proxy, connect, old, new):
    resize(proxy, {"new": new})
    mover, deleter = two_workers(proxy, connect)
    copy = new.catch(COPY, mover, "get key\r\n")
    deleter.send("delete key\r\n")
    answered = answers_soon(deleter)
    verify = old.hold(VERIFY)
    copy.release()
    verify.wait()
    if not answered:
        verify.release()
    assert deleter.read_line() == b"DELETED"
    assert deleter.get("key") is None
    verify.release()
    mover.read_values()


def test_nothing_moves_while_a_write_by_the_old_placement_is_out(proxy, connect, old, new):
    writer, reader = two_workers(proxy, connect)
    write = old.catch("^set key", writer, "set key 0 0 1\r\n2\r\n")
    resize(proxy, {"new": new})
    reader.send("get key\r\n")
    answers_soon(reader)
    write.release()
    # It has outlasted its stage of the change, so it is void, and hides the key.
    assert writer.read_line() == TIMED_OUT
    reader.read_values()
    assert reader.get("key") in (b"2", None)


@pytest.mark.parametrize(
    "write, reply", [("incr key 1", b"2"), ("add key 0 0 1\r\n2", b"NOT_STORED")]
)
@pytest.mark.parametrize("hindrance", ["a timeout", "a frozen proxy"])
def test_a_write_waits_for_a_move_that_is_held_up(proxy, client, old, new, write, reply, hindrance):
    resize(proxy, {"new": new})
    resize(proxy, pool={"timeout": "1s", "deadline": "1m"})
    fetch = old.catch("^mg key", client, f"{write}\r\n")
    if hindrance == "a frozen proxy":
        proxy.freeze()
        fetch.release()
        time.sleep(0.3)  # more than a lease
        proxy.thaw()
    assert client.read_line() == reply


def test_a_flush_is_not_undone_by_a_move_in_flight(proxy, connect, new):
    resize(proxy, {"new": new})
    mover, flusher = two_workers(proxy, connect)
    copy = new.catch(COPY, mover, "get key\r\n")
    assert flusher.command("flush_all") == b"OK"
    copy.release()
    mover.read_values()
    assert flusher.get("key") is None


def sweep_and_change(proxy):
    proxy.reload(pool=SWEEP)
    wait_for_sweep(proxy)
    resize(proxy, pool={"vnodes": 100})


def change_twice(proxy):
    for vnodes in 100, 101:
        resize(proxy, pool={"vnodes": vnodes})


def change_prefixes(proxy):
    other = f"[pool other]\nprefix = other:\nserver = {proxy.servers['new'].address}\n"
    resize(proxy, text=proxy.config_text() + other)


def switch_off(proxy):
    resize(proxy, pool={"handover": "off"})
    wait_for_handover_to_end(proxy)


def switch_off_and_change(proxy):
    switch_off(proxy)
    resize(proxy, pool=HANDOVER | {"vnodes": 100})


def run_out(proxy):
    resize(proxy, pool={"handover": "1s"})
    wait_for_handover_to_end(proxy)
    resize(proxy)


def assert_flushed_copy_stays_hidden(proxy, connect, change, *, source, target):
    mover, flusher = two_workers(proxy, connect)
    copy = target.catch(COPY, mover, "get key\r\n")
    assert flusher.command("flush_all") == b"OK"
    change(proxy)
    check = source.hold(VERIFY)
    copy.release()
    check.wait()
    flusher.send("get key\r\n")
    answers_soon(flusher)
    check.release()
    assert flusher.read_values() == mover.read_values() == []


@pytest.mark.parametrize(
    "forget",
    [
        sweep_and_change,
        change_twice,
        change_prefixes,
        switch_off,
        switch_off_and_change,
        run_out,
    ],
)
def test_a_move_stays_hidden_while_its_placement_is_forgotten(proxy, connect, old, new, forget):
    resize(proxy, {"new": new})
    assert_flushed_copy_stays_hidden(proxy, connect, forget, source=old, target=new)


def test_a_repair_stays_hidden_while_replicas_are_given_up(start_proxy, connect, old, new):
    proxy = start_proxy({"a": old, "b": new}, pool={"timeout": "1m", "replicas": 2}, admin=True)
    first, second = (old, new) if proxy.locate(["key"])["key"] == "a" else (new, old)
    connect(first.server).delete("key")
    connect(second.server).set("key", "1")

    def give_up(proxy):
        resize(proxy, pool={"replicas": 1})

    assert_flushed_copy_stays_hidden(proxy, connect, give_up, source=second, target=first)


@pytest.mark.parametrize("end", [switch_off, run_out])
def test_a_delete_is_not_undone_by_a_move_that_outlasts_the_hand_over(proxy, connect, new, end):
    resize(proxy, {"new": new})
    mover, deleter = two_workers(proxy, connect)
    copy = new.catch(COPY, mover, "get key\r\n")
    end(proxy)
    deleter.send("delete key\r\n")
    answers_soon(deleter)
    copy.release()
    mover.read_values()
    assert deleter.read_line() == b"NOT_FOUND"  # the copy came too late, and is undone
    assert deleter.get("key") is None


def assert_late_read_restores_nothing(proxy, connect, change, owner):
    reader, flusher = two_workers(proxy, connect)
    read = owner.catch("^get key", reader, "get key\r\n")
    change(proxy)
    assert flusher.command("flush_all") == b"OK"
    read.release()
    reader.read_values()
    assert flusher.get("key") is None


@pytest.mark.parametrize("end", [switch_off, switch_off_and_change, run_out])
def test_nothing_moves_from_a_server_that_a_flush_left_out(proxy, connect, new, end):
    resize(proxy, {"new": new})
    assert_late_read_restores_nothing(proxy, connect, end, new)


def test_nothing_is_repaired_from_a_replica_that_a_flush_left_out(start_proxy, connect, old, new):
    servers = {"a": old, "b": new}
    proxy = start_proxy(servers, pool={"timeout": "1m"}, admin=True)
    first = proxy.locate(["key"])["key"]
    resize(proxy, pool={"replicas": 2})
    with proxy.client() as client:
        client.set("key", "1")

    def remove_second(proxy):
        resize(proxy, pick(servers, [first]), pool=NO_HANDOVER | {"replicas": 1})
        wait_for_handover_to_end(proxy)

    assert_late_read_restores_nothing(proxy, connect, remove_second, servers[first])


@pytest.mark.parametrize("replicas", [1, 2])
def test_another_pool_does_not_wait_for_a_forgotten_move(proxy, connect, new, fleet, replicas):
    other = f"[pool other]\nprefix = other:\nreplicas = {replicas}\n"
    other += "".join(f"server = {server.address}\n" for server in fleet.values())
    before = proxy.config_text() + other
    resize(proxy, text=before)
    after = before.replace(proxy.servers["old"].address, new.address)
    resize(proxy, text=after)
    mover, bystander = two_workers(proxy, connect)
    copy = new.catch(COPY, mover, "get key\r\n")
    resize(proxy, text=after.replace("handover = 1h", "handover = off"))
    assert bystander.set("other:key", "2") == b"STORED"
    copy.release()
    assert mover.read_values() == [(b"key", b"1")]


def test_a_job_that_waits_holds_up_none_of_another_pool(
    start_proxy, start_memcached, cleanup, connect, old, new
):
    replica = cleanup.enter_context(SlowPath(start_memcached()))
    proxy = start_proxy({"old": old}, pool=HANDOVER, proxy={"threads": 1}, admin=True)
    before = proxy.config_text() + "[pool other]\nprefix = other:\ntimeout = 1m\nreplicas = 2\n"
    before += f"server = {replica.address}\nserver = {start_memcached().address}\n"
    resize(proxy, text=before)
    straggler, mover, waiter, bystander, witness = (connect(proxy) for _ in range(5))

    def park(client, request):
        """Returns once the only worker has read the request."""
        client.send(request)
        assert [witness.command("version")[:7] for _ in range(2)] == [b"VERSION"] * 2

    copy = new.hold(COPY)
    late_write = replica.catch("^set other:", straggler, "set other:late 0 0 1\r\n1\r\n")
    after = before.replace(old.address, new.address)
    resize(proxy, text=after)
    park(mover, "get key\r\n")
    copy.wait()
    resize(proxy, text=after.replace("handover = 1h", "handover = off"))
    park(waiter, "get absent\r\n")
    park(bystander, "set other:key 0 0 1\r\n1\r\n")
    late_write.release()
    assert bystander.read_line() == b"STORED"
    copy.release()
    assert (mover.read_values(), waiter.read_values()) == ([(b"key", b"1")], [])


@pytest.mark.parametrize(
    "write, left", [("delete key", None), ("set key 0 0 1\r\n2", b"2"), ("incr key 5", b"6")]
)
def test_a_move_yields_to_another_proxys_write(proxy, client, start_proxy, old, new, write, left):
    other = start_proxy({"old": old}, pool=HANDOVER)
    other.reload({"new": new}, wait=False)
    resize(proxy, {"new": new})
    other.wait_for_log("hand-over started")
    copy = new.catch(COPY, client, "get key\r\n")
    with other.client() as writer:
        writer.send(f"{write}\r\n")
        answers_soon(writer)
        copy.release()
        assert b"ERROR" not in writer.read_line()
    client.read_values()
    assert (client.get("key"), old.server.get("key")) == (left, None)


def test_a_copy_that_times_out_and_lands_late_is_removed(proxy, connect, new):
    resize(proxy, {"new": new})
    resize(proxy, pool={"timeout": "300ms"})
    mover, deleter = two_workers(proxy, connect)
    copy = new.hold(COPY)
    wait_until(lambda: mover.get("key") and copy.reached.is_set())
    wait_until(lambda: deleter.delete("key") in (b"DELETED", b"NOT_FOUND"))
    copy.release()
    wait_until(lambda: proxy.metric("mcring_missed_writes_bytes") == 0)
    assert (deleter.get("key"), new.server.get("key")) == (None, None)


def test_a_read_finds_the_item_when_the_new_owner_dies_under_it(proxy, client, old, new):
    resize(proxy, {"old": old, "new": new}, pool={"failover": "1m"})
    [key] = proxy.keys_on("new")
    with old.server.client() as direct:
        direct.set(key, "1")
    look = old.catch("^me ", client, f"get {key}\r\n")
    new.server.kill()
    proxy.wait_for_log(f"{new.address} is down")
    look.release()
    assert client.read_values() == [(key.encode(), b"1")]


def test_counters_lose_no_count_through_reloads(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "a"), proxy={"threads": 4}, pool=SWEEP, lease="500ms")
    clients, keys = [connect(proxy) for _ in range(4)], [f"key{n}" for n in range(50)]
    clients[0].set_many(dict.fromkeys(keys, "0"))
    count = 0
    for names in "ab", "bc", "a":
        since = len(proxy.log)
        proxy.reload(pick(fleet, names), wait=False)
        while "hand-over started" not in proxy.log[since:]:
            for client in clients:
                client.send("".join(f"incr {key} 1 noreply\r\n" for key in keys))
            assert [client.exchange("") for client in clients] == [b""] * 4
            count += len(clients)
    assert clients[0].get_many(keys) == dict.fromkeys(keys, b"%d" % count)


@pytest.mark.parametrize("pool", [HANDOVER, SWEEP, NO_HANDOVER], ids=["read", "swept", "ended"])
def test_frequent_reloads_leave_nothing_stale(start_proxy, start_memcached, cleanup, pool):
    chance, pool = random.Random(7), HANDOVER | pool
    servers = {
        name: cleanup.enter_context(SlowPath(start_memcached(), longest_delay=0.03, seed=name))
        for name in "abcde"
    }
    # With a worker for each client, a slow write holds up no other client's connection.
    proxy = start_proxy(
        pick(servers, "abc"), proxy={"threads": 9}, pool=pool, admin=True, lease="500ms"
    )
    load = cleanup.enter_context(CheckedLoad(proxy.address, seed=7, key_count=16))

    reloads, deadline = 0, time.monotonic() + 4 * PATIENCE
    while reloads < 6 or proxy.metric(MOVED) < 15 or load.replies()["hit"] <= 500:
        assert time.monotonic() < deadline, "too few keys moved, or were hits"
        time.sleep(0.2)
        names = chance.sample(sorted(servers), chance.randint(1, 3))
        proxy.reload(pick(servers, names), wait=reloads % 2 == 1)
        reloads += 1
        if reloads % 3 == 0:
            moved, end = proxy.metric(MOVED), time.monotonic() + 0.3
            wait_until(lambda: proxy.metric(MOVED) > moved or time.monotonic() > end)
            load.flush()
    assert load.replies()["SERVER_ERROR"] == 0
    load.check()


def test_a_write_that_starts_again_gives_up_its_item(
    cleanup, start_memcached, start_proxy, connect
):
    old, new = (cleanup.enter_context(SlowPath(start_memcached())) for _ in range(2))
    settings = {"threads": 1, "memory_limit": "32M"}
    pool = HANDOVER | {"timeout": "10s", "deadline": "10s"}
    proxy = start_proxy({"old": old}, proxy=settings, pool=pool, admin=True)
    first, *others = (connect(proxy) for _ in range(5))
    first.set("key", "x" * 700_000)
    resize(proxy, {"new": new})
    proxy.wait_for_log("hand-over started")
    fetch = old.catch(r"^mg key v", first, "append key 0 0 1\r\na\r\n")
    for client in others:
        client.send("append key 0 0 1\r\nb\r\n")
    rounds = [server.hold("mcring:map", sees_locks=True) for server in (old, new)]
    time.sleep(0.3)  # the lease ends
    fetch.release()
    time.sleep(0.05)
    for held in rounds:
        held.release()
    assert {client.read_line() for client in (first, *others)} == {b"STORED"}
    assert len(first.get("key")) == 700_005
