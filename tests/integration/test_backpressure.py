"""A client that keeps reading gets every reply, in order, however little memory there is."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import SANITIZED, wait_until
from harness.proxy import SHORT_LEASE
from outages import PATIENT
from resizing import HANDOVER, pick, resize

MIB = 1 << 20
# What memory_limit leaves out: the program, spare buffers, and a value on its way from each server.
SLACK_MIB = 60

meta = pytest.mark.needs("meta")


@pytest.fixture
def fleet(start_memcached):
    return {name: start_memcached("-I", "16m", "-m", "1024") for name in "ab"}


@pytest.fixture
def start(start_proxy, fleet):
    def start(pool=None, servers=None, lease=SHORT_LEASE, **proxy):
        pool = PATIENT | (pool or {})
        return start_proxy(servers or fleet, proxy=proxy, pool=pool, admin=True, lease=lease)

    return start


def store(client, count, size, prefix="key"):
    keys = [f"{prefix}{number}".encode() for number in range(count)]
    items = {key: key.ljust(size, b".") for key in keys}
    client.set_many(items)
    return items


def multiget(keys, verb="get"):
    return verb.encode() + b" " + b" ".join(keys) + b"\r\n"


def expect_value(client, key, value):
    """Returns the words of the reply's line."""
    words = client.read_line().split()
    assert words[:2] in ([b"VALUE", key], [b"VA", b"%d" % len(value)])
    same = client.read(len(value)) == value  # apart, so that a failure prints no megabytes
    assert same and client.read_line() == b"", key
    return words


def expect_values(client, keys, items):
    for key in keys:
        expect_value(client, key, items[key])
    assert client.read_line() == b"END"


def in_parallel(work, clients):
    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(work, clients))


def wait_until_quiet(proxy):
    """Waits until the proxy holds replies and asks for no more."""
    wait_until(
        lambda: proxy.metric("mcring_buffered_bytes") > MIB / 2
        and proxy.metric("mcring_server_queue_depth") == 0
    )


def assert_served_within(proxy, mebibytes):
    assert proxy.metric("mcring_clients_dropped_total") == 0
    assert proxy.metric("mcring_errors_total") == 0
    assert SANITIZED or proxy.memory_mib() < mebibytes


def test_a_multiget_of_large_values_that_is_read_late(start, connect):
    proxy = start()
    client = connect(proxy)
    items = store(client, 128, 2_000_000)
    client.send(multiget(items, "gets"))
    wait_until_quiet(proxy)
    expect_values(client, items, items)
    assert_served_within(proxy, 160)
    assert proxy.metric("mcring_server_requests_total") > 256, "some were asked for twice"
    assert (proxy.metric("mcring_hits_total"), proxy.metric("mcring_misses_total")) == (128, 0)
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") == 0)


@pytest.mark.slow
def test_ten_clients_with_256_large_values_each(start, connect):
    proxy = start()
    clients = [connect(proxy) for _ in range(10)]
    items = store(clients[0], 16, 1_500_000)
    keys = list(items) * 16
    for client in clients:
        client.send(multiget(keys))
    in_parallel(lambda client: expect_values(client, keys, items), clients)
    assert_served_within(proxy, 512)


@pytest.mark.parametrize(
    "read",
    ["get %s", "gat 0 %s", "gat 50 %s"]
    + [pytest.param(f"mg %s v {flags}", marks=meta) for flags in ("", "T900", "N900", "R9", "h l")],
)
def test_small_values_and_then_large_ones(start, connect, read):
    proxy = start()
    client = connect(proxy)
    items = store(client, 300, 10, "small") | store(client, 200, 1_000_000, "large")
    client.send(b"".join(read.encode() % key + b"\r\n" for key in items))
    wait_until_quiet(proxy)
    for key, value in items.items():
        assert b"h1" not in expect_value(client, key, value)
        assert read.startswith("mg") or client.read_line() == b"END"
    assert_served_within(proxy, 160)


@pytest.mark.threads
@pytest.mark.parametrize(
    "verb, size, count", [("get", 500_000, 8), ("gat 50", 900_000, 2), ("get", 12_000, 300)]
)
def test_hundreds_of_clients_share_a_small_limit(start, connect, verb, size, count):
    proxy = start(memory_limit="8M", threads=3)
    clients = [connect(proxy) for _ in range(200)]
    items = store(connect(proxy), count, size)
    for client in clients:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)

    def fetch(client):
        client.send(multiget(items, verb))
        expect_values(client, items, items)

    in_parallel(fetch, clients)
    assert_served_within(proxy, 8 + SLACK_MIB)


def test_a_run_of_large_values_is_fetched_once_when_memory_is_short(start, connect):
    proxy = start(memory_limit="1M")
    clients = [connect(proxy) for _ in range(24)]
    items = store(clients[0], 1, 70_000)
    keys = list(items) * 400

    def fetch(client):
        client.send(multiget(keys))
        expect_values(client, keys, items)

    in_parallel(fetch, clients)
    assert proxy.metric("mcring_server_requests_total") < 24 * 400 * 1.5


@pytest.mark.threads
def test_values_larger_than_the_limit_take_turns(start, connect):
    proxy = start(memory_limit="1M")

    def store_and_fetch(client):
        items = store(client, 3, 5 * MIB, f"of{id(client)}-")
        client.send(multiget(items))
        expect_values(client, items, items)

    in_parallel(store_and_fetch, [connect(proxy) for _ in range(12)])
    assert_served_within(proxy, 5 + SLACK_MIB)


@pytest.mark.threads
def test_fast_writers_are_held_back(start, connect):
    proxy = start(memory_limit="8M")
    in_parallel(lambda client: store(client, 8, 900_000), [connect(proxy) for _ in range(100)])
    assert_served_within(proxy, 8 + SLACK_MIB)


@pytest.mark.slow
def test_long_lines_take_turns(start, connect):
    proxy = start(memory_limit="4M")
    line = multiget([b"k" * 250] * 12_000)

    def fetch(client):
        client.send(line)
        assert client.read_line() == b"END"

    in_parallel(fetch, [connect(proxy) for _ in range(30)])
    assert_served_within(proxy, 4 + SLACK_MIB)


def test_a_reader_of_large_values_has_few_on_their_way(start, connect, fleet):
    proxy = start(servers=pick(fleet, "a"), lease="2s")  # which has to outlast the freeze
    client = connect(proxy)
    items = store(client, 40, 1_000_000)
    assert client.get_many(items) == items
    fleet["a"].freeze()
    client.send(multiget(items))
    assert wait_until(lambda: proxy.metric("mcring_server_queue_depth")) <= 3
    fleet["a"].thaw()
    expect_values(client, items, items)


def test_a_slow_server_at_the_head_of_the_line(start, connect, fleet):
    proxy = start(memory_limit="32M")
    client = connect(proxy)
    slow, *_ = (key.encode() for key in proxy.keys_on("a"))
    fast = [key.encode() for key in proxy.keys_on("b", 100)]
    items = {key: key.ljust(900_000) for key in (slow, *fast)}
    client.set_many(items)
    fleet["a"].freeze()
    client.send(multiget(items))
    wait_until(lambda: proxy.metric("mcring_hits_total") > 0)
    wait_until(lambda: proxy.metric("mcring_server_queue_depth") == 1)
    assert connect(proxy).get_many(fast[:20]).keys() == set(fast[:20])
    fleet["a"].thaw()
    expect_values(client, items, items)
    assert_served_within(proxy, 32 + SLACK_MIB)


@meta
@pytest.mark.parametrize("pool", [{"replicas": 2}, HANDOVER], ids=["replicas", "hand-over"])
def test_reads_through_jobs(start, connect, fleet, pool):
    proxy = start(pool, pick(fleet, "a" if pool is HANDOVER else "ab"), memory_limit="16M")
    clients = [connect(proxy) for _ in range(4)]
    items = store(clients[0], 100, 900_000)
    resize(proxy, fleet)
    for client in clients:
        client.send(multiget(items))
    in_parallel(lambda client: expect_values(client, items, items), clients)
    assert_served_within(proxy, 16 + SLACK_MIB)


def test_reads_from_the_hot_cache(start, connect):
    proxy = start({"hot_cache": "1h"}, memory_limit="4M", threads=1)
    client = connect(proxy)
    items = store(client, 2, 100_000)
    keys = list(items) * 500

    def is_cached():
        client.send(multiget(keys))
        expect_values(client, keys, items)
        return proxy.metric("mcring_hot_cache_hits_total") > 2000

    wait_until(is_cached)
    assert_served_within(proxy, 4 + SLACK_MIB)


@pytest.mark.parametrize("write", ["set %s 0 0 1 noreply\r\nx", "delete %s noreply"])
def test_a_read_never_sees_the_write_after_it(start, connect, write):
    proxy = start()
    client = connect(proxy)
    items = store(client, 200, 1_000_000)
    client.send(b"".join(multiget([key]) + write.encode() % key + b"\r\n" for key in items))
    wait_until_quiet(proxy)
    for key in items:
        expect_values(client, [key], items)
    assert_served_within(proxy, 160)


def test_a_read_never_sees_the_flush_after_it(start, connect):
    proxy = start(memory_limit="8M")
    client = connect(proxy)
    items = store(client, 100, 900_000)
    client.send(multiget(items) + b"flush_all\r\n" + multiget(items))
    expect_values(client, items, items)
    assert (client.read_line(), client.read_line()) == (b"OK", b"END")
    assert_served_within(proxy, 8 + SLACK_MIB)


@pytest.mark.parametrize(
    "verb, then", [("get", b"delete %s noreply\r\n"), ("gat -1", b"")], ids=["delete", "expire"]
)
def test_a_read_that_cannot_be_repeated_is_kept_however_large(start, connect, verb, then):
    proxy = start(memory_limit="64M")
    items = store(connect(proxy), 10, 5 * MIB)
    client = connect(proxy)
    assert client.get("absent") is None  # small replies are now expected
    client.send(b"".join(multiget([key], verb) + then.replace(b"%s", key) for key in items))
    wait_until_quiet(proxy)
    for key in items:
        expect_values(client, [key], items)
    assert client.get_many(items) == {}


@meta
def test_the_right_to_refill_is_not_lost(start, connect):
    client = connect(start(memory_limit="2M"))
    items = store(client, 30, 900_000)
    client.exchange(b"".join(b"md %s I\r\n" % key for key in items))
    client.send(b"".join(b"mg %s v\r\n" % key * 2 for key in items))
    for key, value in items.items():
        assert b"W" in expect_value(client, key, value)
        assert b"Z" in expect_value(client, key, value)


@meta
def test_reads_of_one_key_never_go_back_in_time(start, connect, fleet):
    proxy = start(servers=pick(fleet, "a"), memory_limit="16M")
    client, writer = connect(proxy), connect(fleet["a"])
    filler = store(writer, 60, 900_000)
    writer.set("k", "o" * 6 * MIB)  # over any share
    client.send(multiget(filler) + b"mg k v\r\nmg k s\r\n")
    wait_until(lambda: fleet["a"].stat("cmd_get") >= 62)
    wait_until_quiet(proxy)
    writer.set("k", "new")
    expect_values(client, filler, filler)
    expect_value(client, b"k", b"new")  # the first reply found no room
    assert client.read_line() == b"HD s3"


def random_pipeline(chance, prefix):
    def value():
        size = chance.choice([5, 5, 700, 20_000, 300_000])
        return b"%d\r\n%s" % (size, chance.randbytes(2).hex().encode().ljust(size))

    def keys(count=1):
        return b" ".join(b"%s%d" % (prefix, chance.randrange(25)) for _ in range(count))

    commands = [
        lambda: b"get " + keys(chance.choice([1, 3, 50])),
        lambda: b"gat %d %s" % (chance.choice([0, 900, -1]), keys(2)),
        lambda: b"mg %s k s %s" % (keys(), chance.choice([b"v", b"v q", b"v T900", b""])),
        lambda: b"%s %s 0 0 %s" % (chance.choice([b"set", b"add", b"append"]), keys(), value()),
        lambda: b"delete " + keys(),
    ]
    return [command() + b"\r\n" for command in chance.choices(commands, [4, 1, 4, 5, 1], k=250)]


@meta
@pytest.mark.threads
@pytest.mark.parametrize("limit", ["1M", "24M"])
@pytest.mark.parametrize("pool", [{}, {"replicas": 2}, {"hot_cache": "1h"}], ids=str)
def test_mixed_pipelines_get_what_memcached_would_say(start, start_memcached, connect, pool, limit):
    proxy, reference = start(pool, memory_limit=limit), start_memcached("-I", "16m")

    def compare(seed):
        pipeline = random_pipeline(random.Random(seed), b"c%d-" % seed)
        same = connect(proxy).converse(pipeline) == connect(reference).converse(pipeline)
        assert same, f"seed {seed}"

    in_parallel(compare, range(4))
    assert proxy.metric("mcring_clients_dropped_total") == 0


@pytest.mark.threads
def test_clients_that_leave_while_they_wait_leave_nothing_behind(start, connect):
    proxy = start(memory_limit="2M")
    client = connect(proxy)
    items = store(client, 20, 900_000)
    leavers = [connect(proxy) for _ in range(30)]
    for leaver in leavers[:20]:
        leaver.send(multiget(items) + b"delete absent\r\n")
    wait_until_quiet(proxy)
    for leaver in leavers[20:]:
        leaver.send(b"set k 0 0 900000\r\n")
    for leaver in leavers:
        leaver.close()
    assert client.get_many(items) == items
    wait_until(lambda: proxy.metric("mcring_clients") == 1)
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") == 0)


def test_the_reads_of_a_client_that_has_gone_are_left_out(start, connect):
    proxy = start()
    client, leaver = connect(proxy), connect(proxy)
    items = store(client, 1, 900_000)
    leaver.send(multiget(list(items) * 1000) + b"delete key0\r\n")
    wait_until_quiet(proxy)
    leaver.close()
    wait_until(lambda: client.command("touch key0 0") == b"NOT_FOUND")
    assert proxy.metric("mcring_hits_total") < 500


def test_a_slow_reader_outlasts_a_client_that_has_stopped(start, connect):
    proxy = start(memory_limit="16M", threads=1)
    slow, stopped, waiting = (connect(proxy) for _ in range(3))
    slow.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
    ((key, value),) = store(slow, 1, 15 * MIB).items()
    stopped.send(b"set hoard 0 0 500000\r\n")
    slow.send(multiget([key]))
    assert slow.read_line().startswith(b"VALUE")
    waiting.send(multiget([key]))
    data = b""
    while not proxy.metric("mcring_clients_dropped_total"):
        data += slow.read(1 << 15)
        time.sleep(0.1)  # paces the reader
    assert stopped.read_to_end() == b""
    assert data + slow.read(len(value) + 7 - len(data)) == value + b"\r\nEND\r\n"
    expect_values(waiting, [key], {key: value})
    assert proxy.metric("mcring_clients_dropped_total") == 1


def test_the_proxy_stops_cleanly_with_reads_pinned_and_set_aside(start, connect, fleet):
    proxy = start(drain_timeout="1ms", lease="2s")
    pinning, late = connect(proxy), connect(proxy)
    items = store(pinning, 100, 900_000)
    late.send(multiget(items))
    wait_until_quiet(proxy)
    for server in fleet.values():
        server.freeze()
    assert pinning.command("mn") == b"MN"
    pinning.send(multiget(list(items)[:4], "gat 5"))
    wait_until(lambda: proxy.metric("mcring_server_queue_depth") >= 4)
    proxy.stop()


@meta
def test_time_held_back_for_a_slow_reader_is_outside_the_deadline(start, connect, fleet):
    proxy = start({"timeout": "3s", "deadline": "3s", "replicas": 2}, memory_limit="32M")
    client = connect(proxy)
    items = store(client, 1, 10, "small") | store(client, 30, 900_000)
    client.send(multiget(items) + b"touch small0 0\r\n")
    wait_until_quiet(proxy)
    fleet["a"].wait_for_clock(5)
    expect_values(client, items, items)
    assert client.read_line() == b"TOUCHED"
