"""No client can make the proxy large, or make another pay for it."""

import contextlib
import resource
import socket
import time

import pytest
from harness import wait_until
from outages import PATIENT, wait_for_health, wait_until_alone, wait_until_cleaned

MIB = 1 << 20
LARGE = 900_000
BOUND_MIB = 160


@pytest.fixture
def server(start_memcached):
    return start_memcached("-I", "8m", "-m", "512")


@pytest.fixture
def start(start_proxy, server):
    return lambda **proxy: start_proxy({"a": server}, proxy=proxy, pool=PATIENT, admin=True)


@pytest.fixture
def proxy(start):
    return start()


def store(client, count, size=LARGE):
    """Equal reads share their reply, so only different keys fill the proxy."""
    items = {f"key{number}".encode(): bytes([65 + number]) * size for number in range(count)}
    client.set_many(items)
    return items


def ask(client, keys, as_one_line=True):
    separator = b" " if as_one_line else b"\r\nget "
    client.send(b"get " + separator.join(keys) + b"\r\n")


def wait_until_holding(proxy, size):
    """Waits until the proxy has buffered `size` bytes and awaits nothing more."""
    wait_until(
        lambda: proxy.metric("mcring_buffered_bytes") >= size
        and proxy.metric("mcring_server_queue_depth") == 0
    )


def dropped(proxy, reason):
    return proxy.metric("mcring_clients_dropped_total", reason=reason)


@pytest.mark.memory
@pytest.mark.parametrize("as_one_line", [True, False], ids=["multiget", "pipeline"])
def test_a_client_that_never_reads(proxy, client, connect, as_one_line):
    items = store(client, 128)
    ask(connect(proxy), list(items) * 24, as_one_line)
    wait_until_holding(proxy, 60 * MIB)
    some = dict(list(items.items())[:10])
    for other in (client, connect(proxy)):
        assert other.get_many(some) == some
    assert proxy.memory_mib() < BOUND_MIB
    assert proxy.metric("mcring_clients_dropped_total") == 0


@pytest.mark.memory
def test_a_client_that_reads_gets_a_huge_multiget_in_order(proxy, client, connect):
    items = store(client, 10)
    keys = list(items) * 120
    reader = connect(proxy)
    ask(reader, keys)
    for key in keys:
        assert reader.read_line() == b"VALUE %s 0 %d" % (key, LARGE)
        assert reader.read(LARGE) == items[key]
        assert reader.read_line() == b""
    assert reader.read_line() == b"END"
    assert proxy.memory_mib() < BOUND_MIB


@pytest.mark.memory
def test_memory_is_given_back_after_a_burst(proxy, client, connect):
    at_rest = proxy.memory_mib("VmRSS")
    large, small = connect(proxy), connect(proxy)
    ask(large, list(store(client, 100)) * 2)
    client.set("small", "v" * 2000)
    ask(small, [b"small"] * 20_000)
    wait_until(lambda: proxy.memory_mib("VmRSS") > at_rest + 80)
    large.close()
    assert len(small.read_values()) == 20_000
    wait_until(lambda: proxy.memory_mib("VmRSS") < at_rest + 8)


@pytest.mark.memory
@pytest.mark.timeout(400)
def test_the_records_hold_a_million_keys_and_are_given_back(proxy, client, server):
    at_rest = proxy.memory_mib("VmRSS")
    server.kill()
    wait_for_health(proxy, "a", up=False)
    for first in range(0, 1_000_000, 50_000):
        client.exchange(b"".join(b"delete %040d noreply\r\n" % (first + n) for n in range(50_000)))
    assert proxy.metric("mcring_server_missed_writes") == 1_000_000
    assert proxy.memory_mib() < at_rest + 128

    server.start()
    wait_until_cleaned(proxy, timeout=300)
    wait_until(lambda: proxy.memory_mib("VmRSS") < at_rest + 8)


@pytest.mark.memory
def test_an_idle_client_costs_at_most_a_kibibyte(proxy, client, connect):
    count = 9000
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count + 200:
        pytest.skip("the descriptor limit is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    client.set("k", "v")
    before = proxy.memory_mib("VmRSS")
    for _ in range(count):
        assert connect(proxy).get("k") == b"v"
    assert proxy.metric("mcring_clients") == count + 1
    assert (proxy.memory_mib("VmRSS") - before) * 1024 <= count


@pytest.mark.memory
def test_writes_to_a_frozen_server_are_pushed_back(proxy, client, server):
    assert client.get("k") is None
    server.freeze()
    client.socket.settimeout(1)
    with pytest.raises(TimeoutError):
        for number in range(400):
            client.send(b"set k%d 0 0 %d noreply\r\n%s\r\n" % (number, LARGE, b"v" * LARGE))
    assert proxy.memory_mib() < BOUND_MIB
    server.kill()


def test_a_client_may_write_megabytes_before_it_reads(proxy, client):
    key, value, count = b"k" * 200, b"v" * 300, 60_000
    client.set(key, value)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
    client.send(b"get %s\r\n" % key * count)
    reply = b"VALUE %s 0 300\r\n%s\r\nEND\r\n" % (key, value)
    assert client.read(len(reply) * count) == reply * count


@pytest.mark.memory
def test_a_client_whose_first_window_overruns_its_limit_is_held_back(proxy, client, connect):
    items = store(client, 48, 4 * MIB)
    greedy = connect(proxy)
    ask(greedy, list(items))
    wait_until_holding(proxy, 50 * MIB)
    assert client.get("key0") == items[b"key0"]
    assert proxy.memory_mib() < BOUND_MIB
    greedy.close()
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") < MIB)


def hoard(proxy, client, mebibytes):
    """Makes the proxy hold about this much for the client: a value that lacks its end."""
    held = proxy.metric("mcring_buffered_bytes")
    client.send(b"set hoard 0 0 %d\r\n%s" % (mebibytes * MIB, b"v" * mebibytes * MIB))
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") != held)


def survives(hoarder):
    return hoarder.command("") in (b"STORED", b"SERVER_ERROR object too large for cache")


@pytest.mark.threads
@pytest.mark.parametrize("threads", [1, 2], ids=["same worker", "another worker"])
def test_memory_limit_sheds_the_heaviest_not_the_latest(start, connect, threads):
    proxy = start(memory_limit="32M", threads=threads)
    wait_until_alone(proxy)
    heavy, light = connect(proxy), connect(proxy)
    hoard(proxy, heavy, 28)
    hoard(proxy, light, 6)
    assert heavy.read_to_end() == b""
    assert survives(light)
    assert dropped(proxy, "memory_limit") == 1
    proxy.wait_for_log("at memory_limit")


@pytest.mark.threads
def test_the_second_heaviest_is_next_when_the_heaviest_has_left(start, connect):
    proxy = start(memory_limit="64M")
    wait_until_alone(proxy)
    clients = [connect(proxy) for _ in range(8)]
    (heaviest, heavy, *_), lights = clients[::2], clients[1::2]
    hoard(proxy, heaviest, 32)
    hoard(proxy, heavy, 31)
    heaviest.close()
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") < 32 * MIB)
    for each in lights:
        each.send(b"set hoard 0 0 %d\r\n" % (9 * MIB))
    wait_until(lambda: dropped(proxy, "memory_limit") > 0)
    for each in lights:
        each.send(b"v" * 9 * MIB)
        assert survives(each)
    assert heavy.read_to_end() == b""


@pytest.mark.threads
def test_clients_that_never_read_are_shed_around_one_that_does(start, connect):
    proxy = start(memory_limit="8M")
    innocents = [connect(proxy), connect(proxy)]
    keys = list(store(innocents[0], 13))
    items = store(innocents[0], 1)
    for key in keys[1:]:
        ask(connect(proxy), [key] * 3000)

    def some_are_shed():
        assert [innocent.get_many(items) for innocent in innocents] == [items] * 2
        return dropped(proxy, "memory_limit") >= 4

    wait_until(some_are_shed)
    assert proxy.metric("mcring_buffered_bytes") < 12 * MIB


def test_clients_that_never_read_stay_while_there_is_room(start, connect):
    proxy = start(memory_limit="32M")
    reader, stopped = connect(proxy), [connect(proxy) for _ in range(6)]
    items = store(reader, 1)
    for client in stopped:
        ask(client, list(items) * 30)
    wait_until_holding(proxy, 6 * MIB)
    for _ in range(70):
        assert reader.get_many(items) == items
        time.sleep(0.1)  # paces the reader, until the others count as stopped
    assert [len(client.read_values()) for client in stopped] == [30] * 6


def test_writers_that_give_up_and_return_do_not_pile_up(start, server, connect):
    proxy = start(memory_limit="8M", threads=1)
    assert connect(proxy).get("k") is None
    server.freeze()
    # Writes that wait for one key's lock would replace each other.
    write = b"set k%d.%d 0 0 500000\r\n" + b"v" * 500_000 + b"\r\n"
    for turn in range(30):
        with proxy.client() as writer, contextlib.suppress(TimeoutError):
            writer.socket.settimeout(0.1)
            writer.send(b"".join(write % (turn, number) for number in range(40)))
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") > 7 * MIB)
    assert dropped(proxy, "memory_limit") == 0
    assert proxy.metric("mcring_buffered_bytes") < 12 * MIB
    server.thaw()
    assert connect(proxy).set("k", b"v" * 500_000) == b"STORED"
