"""`miss_lock`. It is longer than a test's patience, so a wait that should not happen fails."""

import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from upgrading import upgrade

from harness import wait_until
from harness.binary import BinaryClient, Op, packet

LOCKING = {"timeout": "20s", "miss_lock": "1m"}


@pytest.fixture
def start(start_proxy, fleet):
    def start(**pool):
        return start_proxy(fleet, proxy={"threads": 3}, pool=LOCKING | pool, admin=True)

    return start


@pytest.fixture
def proxy(start):
    return start()


def await_waiters(proxy, count):
    wait_until(lambda: proxy.metric("mcring_miss_lock_waiters") == count, f"{count} waiters")


def waits(proxy, found):
    return proxy.metric("mcring_miss_lock_waits_total", found=found)


def contend(proxy, connect):
    """A client that has missed `k`, and one that waits for it."""
    holder, waiter = connect(proxy), connect(proxy)
    assert holder.get("k") is None
    waiter.send("get k\r\n")
    await_waiters(proxy, 1)
    return holder, waiter


@pytest.mark.threads
@pytest.mark.parametrize("pool", [{"replicas": 2}, {"hot_cache": "1h"}, {}], ids=str)
def test_thirty_clients_cause_one_recompute(start, connect, pool):
    proxy = start(**pool)
    clients = [connect(proxy) for _ in range(30)]
    together, recomputed = threading.Barrier(len(clients)), []
    rounds = [[f"{number}-{i}" for i in range(size)] for number, size in enumerate([1, 3, 200] * 3)]

    def serve_pages(client):
        for keys in rounds:
            together.wait()
            found = client.get_many(keys)
            missing = [key for key in keys if key not in found]
            recomputed.extend(missing)
            client.set_many({key: key for key in missing})
            assert all(value == key.encode() for key, value in found.items())

    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(serve_pages, clients))
    assert sorted(recomputed) == sorted(sum(rounds, []))


@pytest.mark.needs("meta")
def test_every_plain_get_waits(proxy, client, connect, cleanup):
    assert client.get("k") is None
    lines = {
        "get k": b"VALUE k 0 3\r\nnew\r\nEND\r\n",
        "gets k": b"\r\nnew\r\nEND\r\n",
        "mg k v q O7": b"VA 3 O7\r\nnew\r\n",
        "mg aw== b v l": b"\r\nnew\r\n",
    }
    texts = {line: connect(proxy) for line in lines}
    for line, text in texts.items():
        text.send(line + "\r\nmn\r\n")
    binaries = {op: cleanup.enter_context(BinaryClient(proxy)) for op in (Op.GET, Op.GETKQ)}
    for op, binary in binaries.items():
        binary.send(packet(op, "k"))
    await_waiters(proxy, 6)

    others = connect(proxy).exchange("mg k\r\nme k\r\ngat 9 k\r\nmg k v T9\r\n")
    assert others == b"EN\r\nEN\r\nEND\r\nEN\r\n"
    client.set("k", "new")
    for line, text in texts.items():
        assert text.read_until(b"MN\r\n").endswith(lines[line] + b"MN\r\n")
    assert [binary.read_response().value for binary in binaries.values()] == [b"new"] * 2
    assert (waits(proxy, "yes"), waits(proxy, "no")) == (6, 0)
    await_waiters(proxy, 0)


def test_a_client_does_not_wait_for_itself_or_for_what_it_writes(proxy, client, connect):
    assert client.exchange("get k k\r\nget k\r\n") == b"END\r\nEND\r\n"
    assert client.get("k") is None
    assert connect(proxy).exchange("get k\r\nset k 0 0 1\r\nx\r\n") == b"END\r\nSTORED\r\n"
    assert waits(proxy, "yes") + waits(proxy, "no") == 0


def test_replies_keep_their_order_around_a_wait(proxy, client, connect):
    client.set("other", "1")
    assert client.get("k") is None
    waiter = connect(proxy)
    waiter.send("get other\r\nget k other\r\n")
    assert waiter.read_values() == [(b"other", b"1")]
    await_waiters(proxy, 1)
    waiter.send("delete other\r\n")
    client.set("k", "2")
    assert waiter.read_values() == [(b"k", b"2"), (b"other", b"1")]
    assert waiter.read_line() == b"DELETED"


def test_a_store_through_another_proxy_is_noticed(start, connect):
    proxy, other = start(hot_cache="1h"), start(hot_cache="1h")
    holder = connect(proxy)
    wait_until(
        lambda: holder.exchange("get k\r\n" * 500) and proxy.metric("mcring_hot_cache_hits_total")
    )
    waiters = [connect(proxy) for _ in range(6)]
    for waiter in waiters:
        waiter.send("get k\r\n")
    await_waiters(proxy, 6)
    connect(other).set("k", "new")
    assert [waiter.read_values() for waiter in waiters] == [[(b"k", b"new")]] * 6


def test_a_key_that_nobody_stores_misses_in_the_end(start, connect):
    proxy = start(miss_lock="200ms")
    holder, waiter = connect(proxy), connect(proxy)
    began = time.monotonic()
    assert holder.get("k") is None
    assert waiter.get("k") is None
    assert time.monotonic() - began >= 0.2


def test_a_connection_that_is_never_idle_waits_again(start, connect):
    proxy = start(miss_lock="200ms")
    holder, busy = connect(proxy), connect(proxy)
    busy.send("set other 0 0 1\r\n")

    def waits_twice():
        holder.get("k")
        busy.send("x\r\nget k\r\nset other 0 0 1\r\n")
        assert (busy.read_line(), busy.read_values()) == (b"STORED", [])
        holder.delete("k")
        return waits(proxy, "no") >= 2

    wait_until(waits_twice)


def test_a_delete_passes_the_lock_to_one_waiter(proxy, connect):
    holder, waiter = contend(proxy, connect)
    holder.delete("k")
    assert waiter.read_values() == []
    assert waits(proxy, "no") == 1
    holder.send("get k\r\n")
    await_waiters(proxy, 1)
    waiter.set("k", "new")
    assert holder.read_values() == [(b"k", b"new")]


@pytest.mark.threads
def test_multigets_do_not_deadlock(proxy, connect):
    first, second = connect(proxy), connect(proxy)
    assert (first.get("a"), second.get("b")) == (None, None)
    first.send("get a b\r\n")
    await_waiters(proxy, 1)

    # Whichever asks last goes ahead, and the first asks again whenever it polls.
    def finish(client):
        client.read_values()
        client.set_many({"a": "1", "b": "2"})

    second.send("get b a\r\n")
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(finish, (first, second)))


def test_a_failed_read_takes_no_lock(proxy, fleet, connect):
    [key] = proxy.keys_on("b")
    fleet["b"].kill()
    assert [connect(proxy).get(key) for _ in range(3)] == [None] * 3


def test_pools_lock_apart(start_proxy, fleet, connect):
    text = "[proxy]\nlisten = {listen}\nadmin = {admin}\n"
    text += f"[pool main]\ntimeout = 20s\nmiss_lock = 1m\nserver = {fleet['a'].address}\n"
    text += f"[pool flags]\ntimeout = 20s\nprefix = flag:\nserver = {fleet['b'].address}\n"
    proxy = start_proxy(text=text)
    contend(proxy, connect)
    assert [connect(proxy).get("flag:1") for _ in range(2)] == [None] * 2


def test_a_holder_and_a_waiter_may_hang_up(proxy, connect):
    holder, waiter = contend(proxy, connect)
    holder.close()
    waiter.socket.shutdown(socket.SHUT_WR)
    wait_until(lambda: proxy.metric("mcring_clients") == 1, "the holder to be closed")
    connect(proxy).set("k", "new")
    assert waiter.read_to_end() == b"VALUE k 0 3\r\nnew\r\nEND\r\n"


@pytest.mark.threads
def test_a_waiter_may_be_closed(start_proxy, fleet, connect, secret_file):
    settings = {"auth_file": secret_file("users", "ann:one\nbob:two\n")}
    proxy = start_proxy(fleet, proxy=settings, pool=LOCKING, admin=True)
    holder, waiter = connect(proxy), connect(proxy)
    assert holder.set("login", "ann one") == waiter.set("login", "bob two") == b"STORED"
    assert holder.get("k") is None
    waiter.send("get k\r\n")
    await_waiters(proxy, 1)
    secret_file("users", "ann:one\n")
    proxy.reload()
    assert waiter.read_to_end() == b""
    await_waiters(proxy, 0)


@pytest.mark.parametrize("duration", ["1ms", "off"])
def test_a_reload_applies_to_waiters(proxy, connect, duration):
    _, waiter = contend(proxy, connect)
    proxy.reload(pool={"miss_lock": duration})
    assert waiter.read_values() == []


def test_a_waiter_follows_a_change_of_servers(proxy, fleet, connect):
    holder, waiter = contend(proxy, connect)
    owner = proxy.locate(["k"])["k"]
    proxy.reload({name: server for name, server in fleet.items() if name != owner})
    holder.set("k", "new")
    assert waiter.read_values() == [(b"k", b"new")]


def test_a_drain_answers_waiters(proxy, connect):
    _, waiter = contend(proxy, connect)
    proxy.signal(signal.SIGTERM)
    assert waiter.read_to_end() == b"END\r\n"
    assert proxy.wait() == 0


@pytest.mark.own_tls
@pytest.mark.threads
def test_locks_and_waiters_outlast_an_upgrade(proxy, connect):
    holder, waiter = contend(proxy, connect)
    upgrade(proxy)
    late = connect(proxy)
    late.send("get k\r\n")
    await_waiters(proxy, 2)
    assert holder.get("k") is None
    holder.set("k", "new")
    assert waiter.read_values() == late.read_values() == [(b"k", b"new")]
