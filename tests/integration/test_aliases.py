"""Two addresses of one memcached count as one server, and two memcacheds never do."""

import itertools
import re
import select
import signal

import pytest
from harness import SYSTEM_MEMCACHED, Client, Memcached, free_port, run_mcring, wait_until
from harness.tls import authority
from outages import Picky, Relay
from resizing import HANDOVER, numbered, resize
from restarts import read, settle, start_again, write
from upgrading import upgrade

ITEMS = numbered(300)
PATIENT = {"timeout": "20s"}
FULL = range(25_000)
ONE_MEMCACHED = "are one memcached"


class Container(Relay):
    """Its memcached has pid 1, and started in the same second as all the others."""

    def _carry(self, peer):
        with self.server.client() as upstream:
            other_end = {peer.socket: upstream, upstream.socket: peer}
            while data := (source := select.select(other_end, [], [])[0][0]).recv(1 << 16):
                if now := re.search(rb"STAT time (\d+)", data):
                    data = re.sub(rb"STAT pid \d+", b"STAT pid 1", data)
                    data = re.sub(rb"STAT uptime \d+", b"STAT uptime " + now[1], data)
                other_end[source].send(data)


@pytest.fixture
def relay_to(cleanup):
    return lambda server, kind=Relay: cleanup.enter_context(kind(server))


@pytest.fixture(params=["127.0.0.2", "[::1]", "relay"])
def twin(request, start_memcached, relay_to):
    """A server, and another address of it."""
    if request.param == "relay":
        server = start_memcached()
        return server, relay_to(server).address
    port = free_port()
    address = f"{request.param}:{port}"
    return start_memcached("-l", address, port=port), address


class Ports:
    """Files with two pools, each with a port of its own."""

    def __init__(self):
        self.one, self.two = (f"127.0.0.1:{free_port()}" for _ in range(2))

    def text(self, first, second):
        return (
            f"[proxy]\nlisten = {self.one} pool=one\nlisten = {self.two} pool=two\n"
            f"[pool one]\ntimeout = 20s\nserver = {first}\n"
            f"[pool two]\ntimeout = 20s\nserver = {second}\n"
            "[proxy]\nthreads = 2\nadmin = {admin}\n"
        )


@pytest.fixture
def ports():
    return Ports()


def test_a_start_with_one_memcached_in_two_pools_is_refused(twin, ports, tmp_path):
    server, alias = twin
    path = tmp_path / "mcring.ini"
    path.write_text(ports.text(server.address, alias).replace("{admin}", "off"))
    result = run_mcring("-c", path)
    assert result.returncode == 1
    assert f":9: {alias} is the same memcached as {server.address} on line 6" in result.stderr
    assert "serving on" not in result.stderr
    wait_until(lambda: not server.keys(own=True), "the check to delete its item")


def test_so_is_a_reload(start_proxy, start_memcached, twin, ports, connect):
    server, alias = twin
    proxy = start_proxy(text=ports.text(server.address, start_memcached().address))
    one, two = connect(ports.one), connect(ports.two)
    assert (one.set("k", "one"), two.set("k", "two")) == (b"STORED", b"STORED")
    assert "reload failed" in proxy.reload(text=ports.text(server.address, alias))
    assert f"{alias} is the same memcached as {server.address} on line" in proxy.log
    assert (one.get("k"), two.get("k")) == (b"one", b"two")


@pytest.mark.parametrize("was_down", ["from the start", "later", None])
def test_the_pool_that_was_there_first_keeps_the_server(
    start_proxy, start_memcached, relay_to, ports, connect, was_down
):
    server, other = start_memcached(), start_memcached()
    relay = relay_to(other)
    if was_down == "from the start":
        relay.cut()
    proxy = start_proxy(text=ports.text(server.address, relay.address))
    connect(ports.one).set_many(ITEMS)
    two = connect(ports.two)
    if was_down != "from the start":
        assert two.set("k", "two") == b"STORED"
        relay.cut()
    if was_down:
        wait_until(lambda: not two.get("k") and f"{relay.address} is down" in proxy.log)
    relay.server = server
    relay.mend()
    cause = f"pool one has the same memcached, at {server.address}"

    def is_barred():
        assert not was_down or two.get_many(ITEMS) == {}
        return cause in proxy.log

    wait_until(is_barred)

    def assert_apart():
        def pools_told():
            problems = proxy.http("/ring").json()["problems"]
            return [each["pool"] for each in problems if cause in each["text"]]

        two = connect(ports.two)
        assert two.get_many(ITEMS) == {}
        assert two.set("key0", "two") != b"STORED"
        assert two.command("flush_all") != b"OK"
        assert not two.command("lru_crawler metadump all").startswith(b"key=")
        wait_until(lambda: pools_told() == ["two"])
        assert connect(ports.one).get_many(ITEMS) == ITEMS

    assert_apart()
    upgrade(proxy)
    assert_apart()

    relay.server = other
    relay.cut()
    relay.mend()
    two = connect(ports.two)
    wait_until(lambda: two.set("key0", "two") == b"STORED")
    assert connect(ports.one).get_many(ITEMS) == ITEMS


def test_a_write_does_not_delete_its_own_item_at_the_other_replica(start_proxy, twin, connect):
    server, alias = twin
    client = connect(start_proxy({"a": server, "b": alias}, pool=PATIENT | {"replicas": 2}))
    client.set_many(ITEMS)
    assert [client.set("lock", "1", verb="add") for _ in range(2)] == [b"STORED", b"NOT_STORED"]
    assert [client.command("incr lock 1") for _ in range(3)] == [b"2", b"3", b"4"]
    assert client.get_many(ITEMS) == ITEMS


@pytest.mark.needs("meta")
def test_a_server_moves_to_its_other_address_with_its_keys(start_proxy, start_memcached, twin):
    server, alias = twin
    servers = {"a": server, "b": start_memcached()}
    proxies = [start_proxy(servers, pool=PATIENT) for _ in range(2)]
    items, rounds = dict(ITEMS), itertools.count()
    write(proxies[0], items)
    for address in alias, server:
        proxies[0].reload(servers | {"a": address}, wait=False)
        since = len(proxies[1].log)
        proxies[1].reload(servers | {"a": address}, wait=False)

        def check_until_finished():
            items.update(changed := numbered(20, f"{next(rounds)}-"))
            write(proxies[0], changed)
            assert read(proxies[1], items) == items
            return "hand-over finished" in proxies[1].log[since:]

        wait_until(check_until_finished)
        assert read(proxies[0], items) == items


@pytest.mark.parametrize("keeps_state", [False, True])
@pytest.mark.needs("meta")
def test_the_same_by_a_restart(start_proxy, start_memcached, relay_to, tmp_path, keeps_state):
    servers = {"a": start_memcached(), "b": start_memcached()}
    settings = {"state_dir": tmp_path / "state"} if keeps_state else {}
    proxy = start_proxy(servers, pool=PATIENT, proxy=settings)
    write(proxy, ITEMS)
    settle(servers["a"])
    since = len(proxy.log)
    proxy.stop()
    start_again(proxy, servers | {"a": relay_to(servers["a"]).address})
    assert read(proxy, ITEMS) == ITEMS
    proxy.wait_for_log("hand-over finished", since=since)
    assert read(proxy, ITEMS) == ITEMS


@pytest.mark.needs("meta")
def test_a_server_moves_from_a_relay_to_its_unix_socket(
    start_proxy, start_memcached, relay_to, tmp_path
):
    server = start_memcached("-C", path=tmp_path / "socket")
    proxy = start_proxy({"a": relay_to(server).address}, pool=PATIENT)
    write(proxy, ITEMS)
    resize(proxy, {"a": server})
    proxy.wait_for_log("hand-over finished")
    assert read(proxy, ITEMS) == ITEMS


def test_the_old_address_may_go_during_the_hand_over(start_proxy, start_memcached, relay_to):
    servers = {"a": start_memcached(), "b": start_memcached()}
    relay = relay_to(servers["a"])
    proxy = start_proxy(servers | {"a": relay.address}, pool=HANDOVER)
    write(proxy, ITEMS)
    resize(proxy, servers)
    relay.cut()
    proxy.wait_for_log(f"{relay.address} is down")
    # A whole change gives the map the time to take a server out.
    resize(proxy, servers | {"c": start_memcached()})
    assert f"{servers['a'].address} is out" not in proxy.log
    kept = {key: ITEMS[key] for key, name in proxy.locate(ITEMS).items() if name == "a"}
    assert read(proxy, kept) == kept

    write(proxy, new := numbered(300, "new"))
    relay.mend()
    proxy.wait_for_log(f"{relay.address} is back in", f"{relay.address} is up")
    assert read(proxy, new).items() <= new.items()


@pytest.mark.own_tls
def test_a_server_moves_to_its_tls_port(start_proxy, start_memcached):
    server = start_memcached(program=SYSTEM_MEMCACHED, tls=authority().issue())
    proxy = start_proxy({"a": server.plain_address}, pool=PATIENT)
    write(proxy, ITEMS)
    resize(proxy, {"a": server}, pool={"tls": "yes", "tls_ca": authority().cert})
    proxy.wait_for_log("hand-over finished")
    assert read(proxy, ITEMS) == ITEMS


def test_aliases_that_come_apart_serve_no_old_value(start_proxy, start_memcached, relay_to):
    server, other = start_memcached(), start_memcached()
    relay = relay_to(server)
    proxy = start_proxy({"a": server, "b": relay.address}, pool=PATIENT | {"replicas": 2})
    write(proxy, ITEMS)
    other.client().set_many(numbered(300, "older"))
    relay.server = other
    relay.cut()
    relay.mend()
    proxy.wait_for_log("no longer one memcached")
    assert read(proxy, ITEMS).items() <= ITEMS.items()
    wait_until(lambda: read(other, ITEMS).items() <= ITEMS.items(), "the cleaning")


def fill_up(server: Memcached):
    with server.client() as client:
        for size in range(0, 200, 10):
            value = b"x" * size
            sets = (b"set %d:%d 0 0 %d noreply\r\n%s\r\n" % (size, n, size, value) for n in FULL)
            client.exchange(b"".join(sets))


@pytest.mark.parametrize("arguments", [(), ("-C",), ("-M", "-m", "2", "-I", "1m")])
def test_containers_that_look_alike_are_two_servers(
    start_proxy, start_memcached, relay_to, ports, connect, arguments
):
    servers = [start_memcached(*arguments) for _ in range(2)]
    for server in servers:
        assert connect(server).set("k", server.address) == b"STORED"
        if "-M" in arguments:
            fill_up(server)
    proxy = start_proxy(text=ports.text(*(relay_to(each, Container).address for each in servers)))
    for port, server in zip((ports.one, ports.two), servers):
        assert connect(port).get("k") == server.address.encode()
    assert ONE_MEMCACHED not in proxy.log


def test_two_ports_of_another_proxy_are_two_servers(start_proxy, fleet, ports, connect):
    inner = Ports()
    start_proxy(text=inner.text(fleet["a"].address, fleet["b"].address))
    start_proxy(text=ports.text(inner.one, inner.two))
    one, two = connect(ports.one), connect(ports.two)
    assert (one.set("k", "one"), two.set("k", "two")) == (b"STORED", b"STORED")
    assert (one.get("k"), two.get("k")) == (b"one", b"two")


def test_a_frozen_server_keeps_no_other_pool_from_starting(start_proxy, fleet, ports, connect):
    fleet["b"].freeze()
    start_proxy(text=ports.text(fleet["a"].address, fleet["b"].address), awaits_map=False)
    assert connect(ports.one).set("k", "one") == b"STORED"
    fleet["b"].thaw()
    two = connect(ports.two)
    wait_until(lambda: two.set("k", "two") == b"STORED")


def test_an_upgrade_keeps_a_pool_from_the_memcached_of_another(start_proxy, fleet, relay_to, ports):
    first, second = relay_to(fleet["a"]), relay_to(fleet["b"])
    second.cut()
    proxy = start_proxy(text=ports.text(first.address, second.address))
    with Client(ports.one) as one, Client(ports.two) as two:
        assert one.set("key", "one") == b"STORED"
        second.server = fleet["a"]
        second.mend()
        proxy.wait_for_log("has the same memcached")
        first.cut()
        proxy.wait_for_log(f"{first.address} is down")
        since = len(proxy.log)
        upgrade(proxy)
        proxy.wait_for_log(f"server {second.address} is down: pool one has the same", since=since)
        assert two.set("key", "two").startswith(b"SERVER_ERROR")
        first.mend()
        wait_until(lambda: one.get("key") == b"one", "the first pool to be served again")


def test_a_server_that_never_answers_stats_is_used(start_proxy, fleet, relay_to, ports):
    picky = relay_to(fleet["b"], Picky)
    picky.ignored = b"stats"
    start_proxy(text=ports.text(fleet["a"].address, picky.address).replace("20s", "1s"))
    with Client(ports.two) as client:
        wait_until(lambda: client.set("key", "value") == b"STORED", "it to be admitted")


def test_requests_wait_for_a_server_whose_check_is_slow(start_proxy, fleet, relay_to, ports):
    picky = relay_to(fleet["b"], Picky)
    picky.delay = 0.03
    start_proxy(text=ports.text(fleet["a"].address, picky.address), lease="1s", awaits_map=False)
    with Client(ports.two) as client:
        assert client.set("key", "value") == b"STORED"


def test_an_upgrade_waits_for_a_reload_that_adds_a_silent_server(start_proxy, fleet, ports):
    proxy = start_proxy(text=ports.text(fleet["a"].address, fleet["b"].address))
    fleet["c"].freeze()
    servers = f"{fleet['b'].address}\nserver = {fleet['c'].address}"
    proxy.write_config(ports.text(fleet["a"].address, servers))
    proxy.signal(signal.SIGHUP)
    proxy.wait_for_log("reload asked for")
    upgrade(proxy)
