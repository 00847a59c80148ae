"""Hand-over and replicas where they meet an unusual change or an ill-timed failure."""

import pytest
from harness import features_of, wait_until
from outages import TIMED_OUT
from resizing import (
    HANDOVER,
    SWEEP,
    SlowPath,
    answers_soon,
    numbered,
    pick,
    progress,
    resize,
    wait_for_handover_to_end,
    wait_for_sweep,
)

pytestmark = pytest.mark.threads

ITEMS = numbered(300)


@pytest.fixture
def on_a(start_proxy, fleet, connect):
    """Starts a proxy over `a` alone, and stores ITEMS."""

    def start(pool, **settings):
        proxy = start_proxy(pick(fleet, "a"), pool=pool, proxy=settings, admin=True)
        client = connect(proxy)
        client.set_many(ITEMS)
        return proxy, client

    return start


def add_twice(client, key):
    return [client.set(key, "mine", verb="add") for _ in range(2)]


def test_respelling_an_address_moves_nothing(on_a, fleet):
    proxy, client = on_a(SWEEP)
    resize(proxy, {"a": f"localhost:{fleet['a'].port}"})
    wait_for_handover_to_end(proxy)
    assert client.get_many(ITEMS) == ITEMS
    assert add_twice(client, "lock") == [b"STORED", b"NOT_STORED"]
    assert "safe to switch off" not in proxy.log


def respelt(server):
    return server.address.replace("127.0.0.1", "localhost")


def test_respelling_an_address_keeps_requests_in_order(start_proxy, fleet, connect, cleanup):
    path = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": path}, pool=HANDOVER)
    client = connect(proxy)
    client.set("k", "old")
    hold = path.catch("^set k ", client, "set k 0 0 3\r\nnew\r\n")
    resize(proxy, {"a": respelt(path)})
    client.send("get k\r\n")
    assert not answers_soon(client)
    hold.release()
    # The write has outlasted its stage of the change, so it is void, and hides the key.
    assert client.read_line() == TIMED_OUT
    assert client.read_values() == []


@pytest.mark.parametrize("write", ["delete k", "flush_all"])
def test_respelling_an_address_keeps_what_it_missed(start_proxy, fleet, connect, cleanup, write):
    path = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": path}, pool=HANDOVER | {"timeout": "1s"})
    client = connect(proxy)
    client.set("k", "old")
    hold = path.hold(f"^{write}")
    assert client.command(write) == TIMED_OUT
    resize(proxy, {"a": respelt(path)})
    assert client.get("k") is None
    hold.release()
    wait_until(lambda: client.set("k", "new") and client.get("k") == b"new", "the key to be usable")


def test_a_token_does_not_match_on_a_replacement(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "a"), pool=HANDOVER)
    client = connect(proxy)
    client.set("k", "first")
    token = client.command("mg k c").removeprefix(b"HD c").decode()
    resize(proxy, {"a": fleet["b"]})
    client.set("k", "second")
    assert client.command(f"cas k 0 0 3 {token}", "old") == b"EXISTS"


def test_a_delayed_flush_reaches_a_server_that_joins(on_a, fleet):
    proxy, client = on_a(HANDOVER)
    assert client.command("flush_all 3") == b"OK"
    resize(proxy, pick(fleet, "ab"))
    wait_until(lambda: not client.get_many(ITEMS), "the flush")


def test_a_stand_in_that_becomes_the_owner_serves_nothing_old(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "ab"), pool=HANDOVER | {"failover": "1h"}, admin=True)
    client = connect(proxy)
    (key,) = proxy.keys_on("a")
    fleet["a"].kill()
    proxy.wait_for_log("is out")
    assert client.set(key, "diverted") == b"STORED"
    resize(proxy, pick(fleet, "b"))
    assert client.get(key) is None
    assert client.set(key, "direct") == b"STORED"
    assert client.get(key) == b"direct"


def test_a_stand_in_gives_up_what_it_took_during_a_reload(start_proxy, fleet, connect, cleanup):
    path = cleanup.enter_context(SlowPath(fleet["b"]))
    pool = {"failover": "1h", "timeout": "1m"}
    proxy = start_proxy({"a": fleet["a"], "b": path}, pool=pool, admin=True)
    client = connect(proxy)
    (key,) = proxy.keys_on("a")
    fleet["a"].kill()
    proxy.wait_for_log("is out")
    hold = path.catch("^set mcring:map:/stand-in/", client, f"set {key} 0 0 3\r\nold\r\n")
    resize(proxy, {"a": fleet["c"], "b": path})
    hold.release()
    assert client.read_line() == TIMED_OUT
    assert client.set(key, "new") == b"STORED"
    fleet["c"].kill()
    proxy.wait_for_log(f"{fleet['c'].address} is out")
    assert client.get(key) is None


def test_the_previous_owner_serves_while_the_new_one_is_down(on_a, fleet):
    proxy, client = on_a(HANDOVER)
    resize(proxy, pick(fleet, "ab"))
    fleet["b"].kill()
    assert client.get_many(ITEMS) == ITEMS


def test_a_write_that_the_server_refuses_loses_no_item(on_a, fleet):
    if "E" in features_of():
        pytest.skip("this memcached has the flag E")
    proxy, client = on_a(HANDOVER)
    resize(proxy, pick(fleet, "b"))
    assert b"ERROR" in client.command("ms key0 3 E5", "new")
    assert client.get("key0") == ITEMS["key0"]


def test_the_sweep_waits_to_fill_a_replica_that_is_down(on_a, fleet):
    proxy, _ = on_a(HANDOVER)
    resize(proxy, pick(fleet, "ab"), pool={"replicas": 2})
    fleet["b"].kill()
    resize(proxy, pool=SWEEP)
    wait_until(lambda: proxy.metric("mcring_sweep_scanned_keys_total") >= 2 * len(ITEMS))
    assert progress(proxy)["sweep"]["state"] != "done"
    fleet["b"].start()
    wait_for_sweep(proxy)
    assert fleet["b"].keys() == set(ITEMS)


def test_a_dead_removed_server_leaves_room_in_the_records(on_a, fleet):
    proxy, client = on_a(HANDOVER, memory_limit="4M", max_value_size="1M")
    fleet["a"].kill()
    resize(proxy, pick(fleet, "b"))
    client.set_many(numbered(20_000))
    assert proxy.metric("mcring_missed_writes_unrecorded_total") > 0
    assert proxy.metric("mcring_missed_writes_bytes") < 600_000


@pytest.mark.memory
def test_large_items_move_a_few_at_a_time(on_a, fleet):
    proxy, client = on_a(HANDOVER, memory_limit="64M", threads=1)
    keys = [f"large{number}" for number in range(120)]
    with fleet["a"].client() as direct:
        direct.set_many(dict.fromkeys(keys, b"v" * 900_000))
    resize(proxy, pick(fleet, "b"))
    assert client.exchange("".join(f"touch {key} 0\r\n" for key in keys)) == b"TOUCHED\r\n" * 120
    assert proxy.memory_mib() < 40


def test_an_add_that_dies_with_its_replica_is_not_acknowledged(
    start_proxy, fleet, connect, cleanup
):
    path = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": path, "b": fleet["b"]}, pool={"replicas": 2, "timeout": "2s"})
    (key,) = proxy.keys_on("a")
    path.hold(f"^mg {key} ")
    assert connect(proxy).set(key, "mine", verb="add").startswith(b"SERVER_ERROR")


def test_a_refill_does_not_outlive_another_proxys_delete(start_proxy, fleet, connect, cleanup):
    path = cleanup.enter_context(SlowPath(fleet["b"]))
    pool = {"replicas": 2, "timeout": "1m"}
    proxies = [start_proxy({"a": fleet["a"], "b": path}, pool=pool) for _ in range(2)]
    reader, deleter = map(connect, proxies)
    (key,) = proxies[0].keys_on("a")
    reader.set(key, "old")
    hold = path.catch("^delete ", deleter, f"delete {key}\r\n")
    assert reader.get(key) == b"old"
    hold.release()
    assert deleter.read_line() == b"DELETED"
    assert reader.get(key) is None


def test_two_proxies_never_share_a_lock_through_a_change(start_proxy, fleet, connect):
    proxies = [start_proxy(pick(fleet, "a"), lease="500ms") for _ in range(2)]
    clients, won = [connect(proxy) for proxy in proxies], []
    for proxy in proxies:
        proxy.reload(pick(fleet, "b"), wait=False)
    while not all("hand-over finished" in proxy.log for proxy in proxies):
        won.append(f"lock{len(won)}")
        for client in clients:
            client.send(f"add {won[-1]} 0 0 1\r\n1\r\n")
        assert sorted(client.read_line() for client in clients) == [b"NOT_STORED", b"STORED"]
        assert clients[len(won) % 2].set(won[len(won) // 2], "2", verb="add") == b"NOT_STORED"
    assert len(clients[0].get_many(won)) == len(won)
