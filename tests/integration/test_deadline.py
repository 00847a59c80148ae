"""`deadline` bounds a request's time in all. `timeout` is long here, so that it never decides."""

import time

import pytest
from outages import TIMED_OUT
from resizing import SlowPath, answers_soon, resize

MEGABYTE = 1 << 20
PATIENT = {"timeout": "1h", "on_read_error": "error"}


def set_deadline(proxy, deadline):
    """Only the requests that are meant to be late get a short one."""
    resize(proxy, pool={"deadline": deadline})


@pytest.fixture
def path(cleanup, start_memcached):
    return cleanup.enter_context(SlowPath(start_memcached()))


def test_a_queue_at_a_server_that_keeps_answering(start_scripted, start_proxy, connect):
    answered = []

    def plod(peer):
        while line := peer.request_line():
            time.sleep(0.08)
            answered.append(line)
            peer.send("NF\r\n" if line.startswith(b"md ") else "NOT_FOUND\r\n")

    pool = PATIENT | {"deadline": "300ms"}
    proxy = start_proxy([start_scripted(plod)], proxy={"threads": 1}, pool=pool, admin=True)
    busy, late = connect(proxy), connect(proxy)
    for turn in range(4):  # more failures than take a server down
        busy.send("".join(f"incr key{turn}-{number} 1\r\n" for number in range(100)))
        busy.read_line()
        assert late.command(f"incr late{turn} 1") in (TIMED_OUT, b"NOT_FOUND")
        assert b"incr key%d-99 1" % turn not in answered
        assert [busy.read_line() for _ in range(99)][-1] == TIMED_OUT
    assert "passed their deadline" in proxy.log and "is down" not in proxy.log
    assert proxy.metric("mcring_server_up") == 1


@pytest.mark.parametrize("request_text", ["set k 0 0 3\r\nnew\r\n", "delete k\r\n"])
def test_a_direct_write_that_is_late_hides_the_old_value(start_proxy, connect, path, request_text):
    proxy = start_proxy([path], pool=PATIENT)
    client = connect(proxy)
    assert client.set("k", "old") == client.set("other", "old") == b"STORED"
    set_deadline(proxy, "200ms")
    path.catch(f"^{request_text[:5]}", client, request_text)
    assert client.read_line() == TIMED_OUT
    set_deadline(proxy, "1h")
    assert b"old" not in client.exchange("get k\r\n")
    assert client.get("other") == b"old"
    assert "is down" not in proxy.log


@pytest.mark.threads
@pytest.mark.needs("meta")
def test_a_queue_for_a_lock(start_proxy, start_memcached, connect, path):
    proxy = start_proxy([path, start_memcached()], pool=PATIENT | {"replicas": 2})
    holder, *waiters = [connect(proxy) for _ in range(5)]
    assert holder.set("k", "old") == b"STORED"
    hold = path.catch("^touch k", holder, "touch k 0\r\n")
    set_deadline(proxy, "200ms")
    for waiter, request in zip(waiters, ["set k 0 0 3\r\nnew", "incr k 1", "gat 0 k", "mg k v T0"]):
        waiter.send(request + "\r\n")
    assert [waiter.read_line() for waiter in waiters] == [TIMED_OUT] * 4
    assert not answers_soon(holder)

    set_deadline(proxy, "1h")
    hold.release()
    assert holder.read_line() == b"TOUCHED"
    assert holder.get("k") is None
    assert holder.set("k", "newer") == b"STORED" and holder.get("k") == b"newer"
    assert "is down" not in proxy.log


@pytest.mark.needs("meta")
def test_a_write_that_is_late_on_a_replica_hides_the_old_value(
    start_proxy, start_memcached, connect, path
):
    other = start_memcached()
    proxy = start_proxy([path, other], pool=PATIENT | {"replicas": 2})
    client = connect(proxy)
    assert client.set("k", "old") == b"STORED"
    set_deadline(proxy, "300ms")
    hold = path.hold("^set k")
    assert client.set("k", "new") == TIMED_OUT
    set_deadline(proxy, "1h")
    hold.release()
    assert client.get("k") in (None, b"new")
    other.kill()
    assert b"old" not in client.exchange("get k\r\n")


@pytest.mark.parametrize("sizes", [[12 * MEGABYTE], [MEGABYTE // 4] * 48], ids=["one", "many"])
def test_moving_large_values_does_not_count(start_scripted, start_proxy, connect, sizes):
    def trickle(peer):
        """Four megabytes a second."""
        while words := peer.request_line().split():
            for key in words[1:]:
                peer.send(b"VALUE %s 0 %d\r\n" % (key, sizes[0]))
                for _ in range(sizes[0] * 4 // MEGABYTE):
                    time.sleep(1 / 16)
                    peer.send(b"x" * (MEGABYTE // 4))
                peer.send("\r\n")
            peer.send("END\r\n")

    proxy = start_proxy([start_scripted(trickle)], pool=PATIENT | {"deadline": "2s"})
    hits = connect(proxy).get_many(f"key{number}" for number in range(len(sizes)))
    assert [len(value) for value in hits.values()] == sizes


def test_being_held_back_for_a_slow_reader_does_not_count(start_memcached, start_proxy, connect):
    server = start_memcached()
    value = b"x" * (MEGABYTE // 2)
    assert connect(server).set("k", value) == b"STORED"
    proxy = start_proxy([server], proxy={"memory_limit": "32M"}, pool=PATIENT | {"deadline": "2s"})
    client = connect(proxy)
    client.send("get k\r\n" * 200 + "set last 0 0 1\r\nx\r\n")
    time.sleep(2.2)
    assert server.get("last") is None, "nothing was held back"
    assert all(client.read_values() == [(b"k", value)] for _ in range(200))
    assert client.read_line() == b"STORED"
