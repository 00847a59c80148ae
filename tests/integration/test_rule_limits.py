"""A rule's limits. A busy machine only makes a client slower, so only least times are asserted."""

import contextlib
import re
import select
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import run_mcring, wait_until
from harness.binary import BinaryClient, Op, packet
from ruling import ClientFrom, with_rules
from upgrading import upgrade

pytestmark = pytest.mark.own_tls

# After this, its client waits for hours.
BIG = "set big 0 0 10000\r\n" + "x" * 10000 + "\r\n"
TRICKLE = "[rule slow]\nclient = 127.0.0.2\nbytes_per_second = 1\n"


@pytest.fixture
def server(start_memcached):
    return start_memcached()


@pytest.fixture
def proxy(start_proxy, server):
    return start_proxy([server], pool={"timeout": "20s"}, admin=True)


def has_reply(client):
    return bool(select.select([client.socket], [], [], 0)[0])


def await_held(proxy, count):
    wait_until(lambda: proxy.metric("mcring_rule_held_total", rule="slow") >= count)


@pytest.mark.threads
def test_one_rate_covers_all_connections_threads_and_protocols(proxy, connect, cleanup):
    multiget, meta, junk = (connect(proxy) for _ in range(3))
    binary = cleanup.enter_context(BinaryClient(proxy))
    with_rules(proxy, "[rule slow]\nrequests_per_second = 1000\n")
    started = time.monotonic()
    multiget.send("get" + " key" * 500 + "\r\n")
    meta.send("mg key v\r\n" * 500)
    junk.send("nonsense\r\nmn\r\nmn\r\n" * 250)
    assert binary.pipeline([packet(Op.GETQ, "key")] * 500) == []
    assert multiget.read_line() == b"END"
    assert meta.read(2000) == b"EN\r\n" * 500
    assert junk.read(3750) == b"ERROR\r\nMN\r\nMN\r\n" * 250
    assert time.monotonic() - started >= 0.99  # the first second's worth is free
    assert proxy.metric("mcring_rule_requests_total", rule="slow") == 2000


@pytest.mark.threads
def test_a_fast_pipeline_is_held_to_its_rate(proxy, connect):
    clients = [connect(proxy) for _ in range(4)]
    with_rules(proxy, "[rule slow]\nrequests_per_second = 20000\nbytes_per_second = 1G\n")
    started = time.monotonic()
    for client in clients:
        client.send("get key\r\n" * 7500)
    assert all(client.read(5 * 7500) == b"END\r\n" * 7500 for client in clients)
    assert time.monotonic() - started >= 0.49


@pytest.mark.parametrize("direction", ["in", "out"])
def test_bytes_count_in_both_directions(proxy, client, direction):
    value = b"x" * 50_000
    client.set("key", value)
    with_rules(proxy, "[rule slow]\nbytes_per_second = 1000000\n")
    started = time.monotonic()
    if direction == "in":
        client.set_many({f"key{number}": value for number in range(40)})
    else:
        client.send("get key\r\n" * 40)
        assert all(client.read_values() == [(b"key", value)] for _ in range(40))
    assert time.monotonic() - started >= 0.9


@pytest.mark.threads
def test_each_address_has_its_own_rate_and_a_reload_lifts_it(proxy, cleanup):
    with_rules(proxy, "[rule slow]\nclient = 127.0.0.0/24\nprefix = big\nbytes_per_second = 100\n")
    held, same, other = (cleanup.enter_context(ClientFrom(f"127.0.0.{n}", proxy)) for n in "223")
    held.send(BIG)
    await_held(proxy, 1)
    assert other.get("big") is None
    assert same.get("small") is None
    same.send("get big\r\n")
    await_held(proxy, 2)
    assert not has_reply(held) and not has_reply(same)
    with_rules(proxy, "[rule slow]\nbytes_per_second = 1M\n")
    assert held.read_line() == b"STORED"
    same.read_values()


def test_a_key_listing_is_paid_for(proxy, client):
    client.set_many({f"key{number}": "" for number in range(2000)})
    with_rules(proxy, "[rule slow]\nbytes_per_second = 100\n")
    client.send("lru_crawler metadump all\r\n")
    client.read_until(b"END\r\n")
    client.send("get key\r\n")
    wait_until(lambda: proxy.metric("mcring_rule_held_seconds_total") > 0.3)
    assert not has_reply(client)


def test_a_held_client_fills_its_socket_and_not_the_proxy(proxy, client, cleanup):
    with_rules(proxy, TRICKLE)
    held = cleanup.enter_context(ClientFrom("127.0.0.2", proxy))
    held.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        held.send(b"set big 0 0 60000000\r\n" + bytes(60_000_000))
    await_held(proxy, 1)
    assert client.set("key", "value") == b"STORED"
    assert proxy.metric("mcring_buffered_bytes") < 1 << 20
    assert proxy.metric("mcring_errors_total") == 0


@pytest.mark.threads
def test_held_multigets_keep_no_memory_from_other_clients(start_proxy, server, cleanup):
    settings = {"memory_limit": "16M"}
    proxy = start_proxy([server], proxy=settings, pool={"timeout": "20s"}, admin=True)
    with_rules(proxy, TRICKLE)

    def flood(held):
        with contextlib.suppress(ConnectionError):
            held.send("get" + (" " + "k" * 200) * 9000 + "\r\n")

    with ThreadPoolExecutor(12) as senders:
        flooders = [cleanup.enter_context(ClientFrom("127.0.0.2", proxy)) for _ in range(12)]
        list(senders.map(flood, flooders))
    await_held(proxy, 2)
    with proxy.client() as client:
        assert client.set("key", "x" * 900_000) == b"STORED"
        assert client.get("key") == b"x" * 900_000
    proxy.wait_for_log("while a rule holds it back")
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") <= 16 << 20)
    for held in flooders:
        held.close()


def test_connections_that_give_up_do_not_pile_up(proxy, server):
    with_rules(proxy, TRICKLE)
    for _ in range(200):
        with ClientFrom("127.0.0.2", proxy) as impatient:
            impatient.send(BIG)
    wait_until(lambda: proxy.metric("mcring_clients_dropped_total", reason="rule") >= 200 - 2 * 64)
    with_rules(proxy, "")
    wait_until(lambda: proxy.metric("mcring_clients") == 0)
    assert server.get("big") == b"x" * 10000


def test_a_stop_serves_what_a_held_client_has_sent(proxy, cleanup):
    with_rules(proxy, TRICKLE)
    held = cleanup.enter_context(ClientFrom("127.0.0.2", proxy))
    held.send(BIG)
    await_held(proxy, 1)
    proxy.stop()
    assert held.read_line() == b"STORED"


@pytest.mark.threads
def test_debts_and_counts_outlast_a_reload_and_an_upgrade(proxy, client, cleanup):
    client.set("key", "x" * 500_000)
    rules = (
        TRICKLE.replace("second = 1", "second = 100") + "[rule no]\nprefix = no\naccess = none\n"
    )
    with_rules(proxy, rules)
    assert client.delete("no").startswith(b"CLIENT_ERROR")
    with ClientFrom("127.0.0.2", proxy) as debtor:
        assert debtor.get("key")
    with_rules(proxy, "[rule first]\nprefix = first\n" + rules)
    held = cleanup.enter_context(ClientFrom("127.0.0.2", proxy))
    held.send("delete key\r\n")
    await_held(proxy, 1)
    upgrade(proxy)
    await_held(proxy, 2)
    assert not has_reply(held) and proxy.metric("mcring_rule_held_total", rule="slow") == 2
    assert client.delete("no").startswith(b"CLIENT_ERROR")
    assert proxy.metric("mcring_rule_refused_total", rule="no") == 2
    with_rules(proxy, "")
    assert held.read_line() == b"DELETED"


@pytest.mark.threads
def test_held_clients_come_and_go_through_reloads_and_an_upgrade(start_proxy, server, connect):
    proxy = start_proxy([server], pool={"timeout": "20s", "miss_lock": "20ms"}, admin=True)
    steady = [connect(proxy) for _ in range(4)]
    for turn in range(6):
        limits = f"requests_per_second = {300 + turn}\nbytes_per_second = 1M\n"
        with_rules(proxy, "[rule slow]\n" + limits if turn % 3 < 2 else "")
        for client in steady:
            client.send(f"get a{turn} b{turn}\r\nset key 0 0 1\r\n1\r\n" * 60)
            with proxy.client() as impatient:
                impatient.send(f"get b{turn} a{turn}\r\n" * 50 + "set key 0 0 9\r\nhalf")
        if turn == 3:
            upgrade(proxy)
    expected = b"END\r\nSTORED\r\n" * 360
    assert all(client.read(len(expected)) == expected for client in steady)
    wait_until(lambda: proxy.metric("mcring_clients") == len(steady))


def test_top_shows_first_the_rule_that_holds_a_client(proxy, cleanup):
    with_rules(proxy, "[rule idle]\nprefix = idle\naccess = read\n" + TRICKLE)
    cleanup.enter_context(ClientFrom("127.0.0.2", proxy)).send(BIG)
    await_held(proxy, 1)
    rows = re.search(
        r"^RULE .*\n(.*)\n(.*)", run_mcring("top", "--once", proxy.admin_address).stdout, re.M
    )
    slow, idle = rows[1].split(), rows[2].split()
    assert slow[:4] == ["slow", "all", "-", "1"] and float(slow[-1]) > 0
    assert idle == ["idle", "read", "-", "-", "0", "0", "0"]
