"""Input past a limit is refused quickly and clearly, and other clients notice nothing."""

import os
import random
import resource
import time

import pytest
from harness import wait_until
from outages import PATIENT, wait_until_alone

TOO_LARGE = b"SERVER_ERROR object too large for cache"
TOO_LONG = b"CLIENT_ERROR line too long\r\n"
TOO_MANY = b"ERROR Too many open connections\r\n"


@pytest.fixture
def start(start_proxy, fleet):
    return lambda launcher=(), **proxy: start_proxy(
        fleet, proxy=proxy, pool=PATIENT, admin=True, launcher=launcher
    )


@pytest.fixture
def proxy(start):
    return start()


@pytest.mark.parametrize("verb", ["get", "gat 0"])
def test_a_line_may_ask_for_100000_keys(client, verb):
    keys = [b"%060d" % number for number in range(100_000)]
    client.set_many({key: key for key in keys[::100]})
    client.send(verb.encode() + b" " + b" ".join(keys) + b"\r\n")
    assert client.read_values() == [(key, key) for key in keys[::100]]


@pytest.mark.parametrize(
    "start_of_line, limit", [(b"delete ", 2048), (b"", 2048), (b"get ", 32 << 20)]
)
def test_a_line_without_end_is_refused(proxy, client, connect, start_of_line, limit):
    endless = connect(proxy)
    endless.send(b"mn\r\n" + start_of_line + b"k " * (limit // 2 + 1))
    assert endless.read_to_end() == b"MN\r\n" + TOO_LONG
    assert proxy.metric("mcring_clients_dropped_total", reason="line_length") == 1
    assert client.set("k", "v") == b"STORED"


@pytest.mark.parametrize("write", ["set k 0 0 1025", "set k 0 0 1025 noreply", "ms k 1025"])
def test_a_set_over_max_value_size_removes_the_old_value(start, connect, write):
    client = connect(start(max_value_size="1k"))
    assert client.set("k", "v" * 1024) == b"STORED"
    looks_like_commands = ("version\r\n" * 200)[:1025]
    replies = client.exchange(f"{write}\r\n{looks_like_commands}\r\nget k\r\n")
    assert replies.splitlines() == [*([] if "noreply" in write else [TOO_LARGE]), b"END"]


@pytest.mark.parametrize("verb", ["add", "replace", "append", "prepend"])
def test_other_writes_over_max_value_size_leave_it(start, connect, verb):
    client = connect(start(max_value_size="1k"))
    client.set("k", "old")
    assert client.set("k", "v" * 1025, verb=verb) == TOO_LARGE
    assert client.get("k") == b"old"


def test_a_value_is_refused_before_it_is_sent(proxy, client):
    assert client.command(f"set k 0 0 {1 << 30}") == TOO_LARGE
    assert proxy.metric("mcring_buffered_bytes") < 1 << 20


def is_admitted(proxy):
    with proxy.client() as client:
        return client.command("mn") == b"MN"


@pytest.mark.threads
@pytest.mark.own_tls
def test_one_client_more_than_max_clients_is_told_so(start, connect):
    proxy = start(max_clients=3)
    wait_until_alone(proxy)
    admitted = [connect(proxy) for _ in range(3)]
    for _ in range(50):
        assert connect(proxy).read_to_end() == TOO_MANY
    assert [client.set("k", "v") for client in admitted] == [b"STORED"] * 3
    assert proxy.metric("mcring_clients_dropped_total", reason="max_clients") == 50
    assert proxy.log.count("turning clients away") == 1

    admitted.pop().close()
    wait_until(lambda: is_admitted(proxy))
    proxy.reload(proxy={"max_clients": 10})
    assert [connect(proxy).command("mn") for _ in range(5)] == [b"MN"] * 5


@pytest.mark.own_tls
def test_clients_leave_descriptors_for_the_servers(start, connect):
    proxy = start(["prlimit", "--nofile=100"])
    clients = [connect(proxy) for _ in range(120)]
    assert clients[-1].read_to_end() == TOO_MANY
    items = {f"key{number}": b"v" for number in range(50)}
    for client in clients[:20]:
        client.set_many(items)
    assert proxy.http("/readyz").status == 200

    for client in clients:
        client.close()
    wait_until(lambda: is_admitted(proxy))


def test_running_out_of_descriptors_stops_only_accepting(proxy, client, connect):
    items = {f"key{number}": b"v" for number in range(50)}
    client.set_many(items)
    limits = resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    waiting = connect(proxy)
    proxy.wait_for_log("cannot accept clients")

    used = proxy.cpu_seconds()
    time.sleep(1)  # long enough for spinning to show
    assert proxy.cpu_seconds() - used < 0.1
    assert client.get_many(items) == items
    assert proxy.log.count("cannot accept clients") == 1

    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, limits)
    assert waiting.get_many(items) == items
    assert int(client.stats()["listen_disabled_num"]) > 0


def test_a_server_is_not_blamed_for_a_lack_of_descriptors(proxy, client):
    assert client.command("mn") == b"MN"
    limits = resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    for _ in range(20):
        assert client.set("k", "v").startswith(b"SERVER_ERROR")
    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, limits)
    assert client.set("k", "v") == b"STORED"
    assert " is down" not in proxy.log
    assert proxy.log.count("cannot connect") == 1


def test_closed_clients_leave_no_descriptors(proxy, client):
    def descriptors():
        return len(os.listdir(f"/proc/{proxy.pid}/fd"))

    assert client.command("mn") == b"MN"  # by now the workers have theirs
    before = descriptors()
    for unfinished in ["get k", "set k 0 0 10\r\nv", "get k\r\n", "x" * 3000, "quit\r\nget"] * 20:
        with proxy.client() as leaver:
            leaver.send(unfinished)
    wait_until(lambda: proxy.metric("mcring_client_connections_total") == 102)
    # Each of the three threads may have connected to the three servers meanwhile.
    wait_until(lambda: descriptors() <= before + 9)


MALFORMED = [
    b"set key1 0 0 x\r\ndelete\r\n",
    b"set key1 x 0 9\r\nflush_al\r\n",
    b"set key1 0 0 -1\r\n",
    b"set key1 0 0 1\r\ntoo long\r\n",
    b"set key1 0 0 99999999999999999999\r\n",
    b"set ke\0y 0 0 1\r\nv\r\n",
    b"set " + b"k" * 251 + b" 0 0 1\r\nv\r\n",
    b"cas key1 0 0 1 x\r\nv\r\n",
    b"get " + b"k" * 251 + b"\r\n",
    b"get key1 \0 key2\r\n",
    b"gat x key1\r\n",
    b"incr text 1\r\n",
    b"incr key1 0.2\r\n",
    b"touch key1 0.2\r\n",
    b"delete key1 1 2 3\r\n",
    b"delete " + b" " * 3000 + b"\r\n",
    b"ms key1 1" + b" q" * 30 + b"\r\nv\r\n",
    b"ms key1 1 MX\r\nv\r\n",
    b"ms other 1 v s t h l\r\nv\r\n",
    b"ms key1 x\r\n",
    b"mg ! b v\r\n",
    b"mg key1 O" + b"o" * 40 + b"\r\n",
    b"md key1 !\r\n",
    b"ma text Dx\r\n",
    b"ma text q\r\n",
    b"shutdown\r\n",
    b"\x80\x00\xff\r\n",
    b"\r\n",
]


@pytest.mark.parametrize("threads", [1, 2])
def test_malformed_requests_harm_no_other_client(start, connect, threads):
    proxy = start(threads=threads)
    checker = connect(proxy)
    items = {f"key{number}": b"value%d" % number for number in range(30)}
    checker.set_many(items | {"text": "abc"})
    chance = random.Random(threads)
    for first in MALFORMED:
        with proxy.client() as vandal:
            vandal.send(first + b"".join(chance.choices(MALFORMED, k=20)) + b"quit\r\n")
            assert checker.get_many(items) == items
            vandal.read_to_end()
        assert checker.get_many(items) == items
    assert proxy.metric("mcring_server_errors_total") == 0
