"""A server that missed a write never serves the value from before it."""

import pytest
from harness import wait_until
from lateness import retry_if_past
from outages import (
    DOWN,
    PATIENT,
    TIMED_OUT,
    Relay,
    bring_back,
    flush_later,
    take_away,
    wait_for_health,
    wait_until_cleaned,
)

pytestmark = pytest.mark.threads

WRITES = [
    "set {} 0 0 1\r\n2",
    "set {} 0 0 1 noreply\r\n2",
    "replace {} 0 0 1\r\n2",
    "append {} 0 0 1\r\n2",
    "prepend {} 0 0 1\r\n2",
    "cas {} 0 0 1 1\r\n2",
    "delete {}",
    "incr {} 1",
    "decr {} 1",
    "touch {} -1",
    "gat -1 {}",
    "ms {} 1\r\n2",
    "md {} q",
    "md {} I",
    "ma {}",
    "mg {} T-1",
]
# More than `memory_limit = 1M` can record.
TOO_MANY_KEYS = [f"{'k' * 240}{number}" for number in range(1200)]


@pytest.fixture
def server(start_memcached, request):
    return start_memcached(*getattr(request, "param", []))


@pytest.fixture
def relay(cleanup, server):
    return cleanup.enter_context(Relay(server))


@pytest.fixture
def start(start_proxy, relay):
    return lambda proxy=None, **pool: start_proxy(
        {"a": relay}, proxy=proxy, pool=PATIENT | pool, admin=True
    )


@pytest.fixture
def proxy(start):
    return start()


def test_every_kind_of_write_condemns_its_key(proxy, client, server):
    written = {f"key{number}": write for number, write in enumerate(WRITES)}
    client.set_many(dict.fromkeys([*written, "untouched", "read"], "1"))
    take_away(proxy, "a")
    client.exchange("".join(write.format(key) + "\r\n" for key, write in written.items()))
    assert client.get("read") is None

    bring_back(proxy, "a")
    assert client.get_many([*written, "untouched", "read"]) == {"untouched": b"1", "read": b"1"}
    wait_until_cleaned(proxy)
    assert server.item_count() == 2
    assert proxy.metric("mcring_missed_writes_cleaned_total") == len(WRITES)


def test_keys_that_only_base64_can_spell_are_cleaned(proxy, client):
    keys = ["YSBi", "YQ1i", "YQpi", "YQBi", "YQ0="]  # with a space, CR, LF, NUL and a last CR
    for key in keys:
        assert client.command(f"ms {key} 1 b", "1") == b"HD"
    take_away(proxy, "a")
    for key in keys:
        assert client.command(f"md {key} b") == DOWN
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert [client.command(f"mg {key} b") for key in keys] == [b"EN"] * len(keys)


def test_no_worker_sees_an_old_value_as_the_server_returns(proxy, client, relay, connect):
    keys = [f"key{number}" for number in range(5000)]
    client.set_many(dict.fromkeys([*keys, "untouched"], "old"))
    take_away(proxy, "a")
    client.exchange("".join(f"delete {key} noreply\r\n" for key in keys))

    readers = [client, connect(proxy)]

    def is_over():
        cleaned = proxy.metric("mcring_missed_writes_bytes") == 0
        for reader in readers:
            assert reader.get_many(keys) == {}
        return cleaned

    relay.mend()
    wait_until(is_over)
    assert client.get("untouched") == b"old"


def test_writes_after_the_outage_outlive_the_cleaning(proxy, client):
    keys = [f"key{number}" for number in range(5000)]
    take_away(proxy, "a")
    client.exchange("".join(f"delete {key} noreply\r\n" for key in keys))
    bring_back(proxy, "a")
    client.set_many(dict.fromkeys(keys, "new"))
    wait_until_cleaned(proxy)
    assert client.get_many(keys) == dict.fromkeys(keys, b"new")


def test_records_outlive_a_reload(proxy, client):
    client.set("k", "old")
    take_away(proxy, "a")
    client.delete("k")
    assert "reloaded" in proxy.reload(pool={"vnodes": 100}, wait=False)
    bring_back(proxy, "a")
    assert client.get("k") is None


@pytest.mark.parametrize("add", ["add lock 0 0 4\r\nmine", "ms lock 4 ME\r\nmine", "mg lock N30"])
def test_a_failed_add_leaves_the_lock_with_its_holder(proxy, client, add):
    client.set("lock", "theirs")
    take_away(proxy, "a")
    assert client.command(add) in (DOWN, b"EN")
    bring_back(proxy, "a")
    assert client.get("lock") == b"theirs"


def test_a_thawed_server_runs_old_writes_in_vain(start_proxy, server, connect):
    proxy = start_proxy({"a": server}, pool=PATIENT, admin=True)
    clients = [connect(proxy), connect(proxy)]
    clients[0].set_many({"k": "old", "untouched": "old"})
    proxy.reload(pool={"timeout": "100ms"})
    server.freeze()
    for client in clients:
        assert client.set("k", "late") in (TIMED_OUT, DOWN)
    wait_until(lambda: clients[0].delete("k") == DOWN)

    proxy.reload(pool=PATIENT)
    server.thaw()
    wait_for_health(proxy, "a", up=True)
    assert clients[1].get_many(["k", "untouched"]) == {"untouched": b"old"}
    wait_until_cleaned(proxy)
    assert server.get("k") is None


def time_out(proxy, client, request):
    """Makes one request time out on a connection that stays open, while the server stays up."""
    proxy.servers["a"].hold(request.encode())
    proxy.reload(pool={"timeout": "300ms"})
    assert client.command(request) == TIMED_OUT
    proxy.reload(pool=PATIENT)


def test_a_single_timeout_hides_the_old_value(proxy, client, connect):
    client.set_many({"k": "old", "untouched": "old"})
    time_out(proxy, client, "delete k")
    for reader in (client, connect(proxy)):
        assert reader.get_many(["k", "untouched"]) == {"untouched": b"old"}
        assert reader.command("mg k v") == b"EN"
    assert " is down" not in proxy.log


@pytest.mark.parametrize("newer", ["delete k", "set k 0 0 5\r\nnewer"])
def test_a_late_write_does_not_undo_a_newer_one(proxy, client, relay, server, newer):
    client.set("k", "old")
    time_out(proxy, client, "set k 0 0 4\r\nlate")
    assert client.command(newer) in (b"DELETED", b"STORED")

    relay.release()
    assert client.get("k") is None
    wait_until_cleaned(proxy)
    assert server.get("k") is None
    assert client.set("k", "newest") == b"STORED"
    assert client.get("k") == b"newest"


def test_nothing_builds_on_a_value_in_doubt(proxy, client):
    client.set("k", "1")
    time_out(proxy, client, "delete k")
    for request in ("incr k 1", "append k 0 0 1\r\n1", "add k 0 0 1\r\n1", "ma k v"):
        assert client.command(request) == DOWN
    assert client.command("gat 10 k") == b"END"


def test_a_connection_that_never_ends_is_waited_out(proxy, client, server):
    client.set("k", "old")
    time_out(proxy, client, "delete k")
    assert server.get("k") == b"old"
    wait_until_cleaned(proxy)
    assert server.get("k") is None


def flush_while_away(proxy, client, *flushes):
    client.set("k", "old")
    take_away(proxy, "a")
    for flush in flushes:
        assert client.command(flush) == DOWN


def test_a_missed_flush_comes_before_any_read(proxy, client, relay, server):
    flush_while_away(proxy, client, "flush_all")
    relay.mend()

    def is_back():
        assert client.get("k") is None
        return client.set("fresh", "v") == b"STORED"

    wait_until(is_back)
    assert client.get_many(["k", "fresh"]) == {"fresh": b"v"}
    assert server.stat("cmd_flush") == 1


def test_a_delayed_flush_fails_while_no_server_can_keep_it(proxy, client):
    flush_while_away(proxy, client, "flush_all 1000")
    bring_back(proxy, "a")
    assert client.get("k") == b"old"


def test_a_delayed_flush_reaches_a_server_that_is_away_when_it_is_due(proxy, client, server):
    client.set("k", "old")
    assert client.command("flush_all 2") == b"OK"
    take_away(proxy, "a")
    server.wait_for_clock(3)
    bring_back(proxy, "a")
    assert client.get("k") is None


def test_a_delayed_flush_does_not_undo_a_missed_one(start_proxy, relay, fleet, server, connect):
    proxy = start_proxy({"a": relay, "b": fleet["b"]}, pool=PATIENT, admin=True)
    client, [key] = connect(proxy), proxy.keys_on("a")
    client.set(key, "old")
    # memcached removes this second's items at once in a flush, and older ones only lazily.
    server.wait_for_clock(2)
    take_away(proxy, "a")
    assert client.command("flush_all") == DOWN
    assert client.command("flush_all 1000") == b"OK"
    bring_back(proxy, "a")
    assert client.get(key) is None


def test_a_missed_flush_does_not_cancel_a_delayed_one(proxy, client, relay):
    time_out(proxy, client, "flush_all")
    due = flush_later(client)
    relay.release()
    assert_flushed_again(client, due)


def assert_flushed_again(client, due):
    """What is stored once the server is back must fall to the delayed flush."""
    wait_until(lambda: client.set("early", "v") == b"STORED")
    retry_if_past(due)
    wait_until(lambda: client.get("early") is None)


@pytest.mark.parametrize("server", [["-F"]], indirect=True)
def test_a_server_that_refuses_a_missed_flush_is_cleaned_key_by_key(proxy, client, server):
    flush_while_away(proxy, client, "flush_all")
    bring_back(proxy, "a")
    assert server.get("k") is None


@pytest.mark.parametrize("server", [["-F", "-X"]], indirect=True)
def test_a_server_that_cannot_be_cleaned_of_a_missed_flush_stays_out(proxy, client, relay, server):
    flush_while_away(proxy, client, "flush_all")
    relay.mend()
    assert "restart it empty" in proxy.wait_for_log("cannot be cleaned")
    assert client.get("k") is None
    server.restart()
    wait_until(lambda: client.set("k", "new") == b"STORED")


def overfill_records(proxy, client):
    client.exchange("".join(f"set {key} 0 0 3 noreply\r\nnew\r\n" for key in TOO_MANY_KEYS))
    assert proxy.metric("mcring_missed_writes_unrecorded_total") > 0


def overflow(proxy, client):
    """Leaves the server with each key's value from before a write that it missed."""
    client.set_many(dict.fromkeys([*TOO_MANY_KEYS, "untouched"], "old"))
    take_away(proxy, "a")
    overfill_records(proxy, client)


def test_full_records_cost_misses_and_no_stale_value(start, connect, server):
    proxy = start({"memory_limit": "1M"})
    client = connect(proxy)
    overflow(proxy, client)
    assert 200_000 < proxy.metric("mcring_missed_writes_bytes") <= 1 << 18
    assert proxy.log.count("more writes than can be recorded") == 1

    bring_back(proxy, "a")
    assert client.get_many(TOO_MANY_KEYS) == {}
    assert [client.set(key, "mine", verb="add") for key in TOO_MANY_KEYS] == [b"STORED"] * 1200
    assert client.get_many(TOO_MANY_KEYS) == dict.fromkeys(TOO_MANY_KEYS, b"mine")
    assert server.get("untouched") is None
    assert server.stat("cmd_flush") == 0


def test_full_records_lead_to_a_flush_under_auto_flush(start, connect, server):
    proxy = start({"memory_limit": "1M"}, auto_flush="yes")
    client = connect(proxy)
    overflow(proxy, client)
    bring_back(proxy, "a")
    assert client.get_many([*TOO_MANY_KEYS, "untouched"]) == {}
    assert server.stat("cmd_flush") == 1
    wait_until_cleaned(proxy)


def test_auto_flush_does_not_wait_for_a_delayed_flush(start, connect):
    proxy = start({"memory_limit": "1M"}, auto_flush="yes")
    client = connect(proxy)
    assert client.command("flush_all 1000") == b"OK"
    flush_while_away(proxy, client)
    overfill_records(proxy, client)
    bring_back(proxy, "a")
    assert client.get("k") is None


def test_auto_flush_does_not_cancel_a_delayed_flush(start, connect):
    proxy = start({"memory_limit": "1M"}, auto_flush="yes")
    client = connect(proxy)
    due = flush_later(client)
    take_away(proxy, "a")
    overfill_records(proxy, client)
    bring_back(proxy, "a")
    assert_flushed_again(client, due)
