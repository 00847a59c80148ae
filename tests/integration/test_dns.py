"""Server names and `discover`, against a real dnsmasq."""

import signal
import socket
import struct
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Dnsmasq, free_port, wait_until
from listings import FAILED, read_keys
from resizing import SlowPath

KEYS = [f"key{number}" for number in range(200)]
AAAA = 28


@pytest.fixture
def dns(cleanup, tmp_path):
    return cleanup.enter_context(Dnsmasq(tmp_path))


@pytest.fixture
def resolv_conf(tmp_path):
    def write(port, *lines):
        path = tmp_path / f"resolv-{port}.conf"
        path.write_text("\n".join([f"nameserver 127.0.0.1:{port}", *lines, ""]))
        return path

    return write


@pytest.fixture
def silent_port(cleanup):
    """A nameserver that never answers."""
    silent = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    silent.bind(("127.0.0.1", free_port()))
    return silent.getsockname()[1]


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def hosts(start_memcached, port):
    """Three servers on one port, by address."""
    return {f"127.0.0.{n}": start_memcached(host=f"127.0.0.{n}", port=port) for n in (2, 3, 4)}


@pytest.fixture
def start(start_proxy, dns, resolv_conf):
    def start(servers=(), *, resolver=None, awaits_serving=True, awaits_map=True, **pool):
        return start_proxy(
            servers,
            proxy={"resolv_conf": resolver or resolv_conf(dns.port)},
            pool={"dns_refresh": "50ms", "timeout": "20s"} | pool,
            admin=True,
            awaits_serving=awaits_serving,
            awaits_map=awaits_map,
        )

    return start


def wait_for_writes_at(client, server):
    def landed():
        client.set("probe", "x")
        return server.get("probe")

    wait_until(landed, f"a write to reach {server.address}")


def members(proxy):
    """The hosts in the ring."""
    (pool,) = proxy.http("/ring").json()["pools"]
    return {server["address"].rpartition(":")[0].strip("[]") for server in pool["servers"]}


def loopbacks(count):
    return {f"127.0.{1 + number // 200}.{1 + number % 200}" for number in range(count)}


def test_the_first_request_after_a_start_or_reload_finds_its_server(
    dns, start, hosts, port, connect
):
    dns.publish(one=["127.0.0.2"], two=["127.0.0.3"])
    proxy = start([f"one.test:{port}"], awaits_map=False)
    client = connect(proxy)
    assert client.set("k", "1") == b"STORED"
    assert hosts["127.0.0.2"].get("k") == b"1"
    proxy.reload([f"two.test:{port}"])
    assert client.set("k", "2") == b"STORED"
    assert [server.get("k") for server in hosts.values()] == [None, b"2", None]


def test_a_changed_address_moves_no_key(dns, start, hosts, port, connect):
    dns.publish(stays=["127.0.0.2"], moves=["127.0.0.3"])
    proxy = start([f"stays.test:{port}", f"moves.test:{port}"])
    client = connect(proxy)
    client.set_many(dict.fromkeys(KEYS, "x"))
    before = set(connect(hosts["127.0.0.3"]).get_many(KEYS))

    dns.publish(stays=["127.0.0.2"], moves=["127.0.0.4"])

    proxy.wait_for_log(f"moves.test:{port} is now at 127.0.0.4:{port}")
    wait_until(lambda: set(client.get_many(KEYS)) == set(KEYS) - before, "the new connection")
    client.set_many(dict.fromkeys(KEYS, "y"))
    assert set(connect(hosts["127.0.0.4"]).get_many(KEYS)) == before != set()


def test_a_key_list_starts_again_when_its_server_moves(
    dns, start, start_memcached, cleanup, connect
):
    former = cleanup.enter_context(SlowPath(start_memcached("-o", "no_lru_maintainer")))
    latter = start_memcached("-o", "no_lru_maintainer", host="127.0.0.2", port=former.port)
    dns.publish(moves=["127.0.0.1"])
    proxy = start([f"moves.test:{former.port}"])
    lister = connect(proxy)
    lister.set("left", "x")
    dump = former.catch("^key=", lister, "stats cachedump 1 0\r\n")
    dns.publish(moves=["127.0.0.2"])
    wait_for_writes_at(connect(proxy), latter)
    dump.release()
    assert read_keys(lister) == ["probe"]


def test_a_server_stays_at_its_address_while_the_name_has_it(dns, start, hosts, port, connect):
    dns.publish(cache=["::1", "127.0.0.3"])
    client = connect(start([f"cache.test:{port}"]))
    client.set("k", "v")
    dns.publish(cache=["::1", *hosts])
    dns.wait_for_refreshes()
    assert client.get("k") == hosts["127.0.0.3"].get("k") == b"v"


def test_a_name_that_does_not_resolve_stops_neither_start_nor_reload(
    dns, start, hosts, port, connect
):
    proxy = start([f"late.test:{port}"], dns_refresh="1h")
    client = connect(proxy)
    assert client.get("k") is None
    assert client.set("k", "v").startswith(b"SERVER_ERROR")
    assert "reloaded" in proxy.reload([f"later.test:{port}"])
    proxy.wait_for_log("cannot resolve later.test: no such name")

    dns.publish(later=["127.0.0.2"])
    wait_for_writes_at(client, hosts["127.0.0.2"])


def test_a_server_that_is_down_is_looked_up_sooner(dns, start, hosts, port, connect):
    dns.publish(cache=["127.0.0.2"])
    client = connect(start([f"cache.test:{port}"], dns_refresh="1h"))
    assert client.set("k", "v") == b"STORED"
    dns.publish(cache=["127.0.0.3"])
    hosts["127.0.0.2"].kill()
    wait_for_writes_at(client, hosts["127.0.0.3"])


def test_a_failed_lookup_keeps_the_address_and_is_logged_once(dns, start, hosts, port, connect):
    dns.publish(cache=["127.0.0.2"])
    proxy = start([f"cache.test:{port}"])
    client = connect(proxy)
    client.set("k", "v")

    dns.publish()
    dns.wait_for_refreshes()
    assert proxy.log.count("cannot resolve cache.test") == 1
    dns.freeze()
    proxy.wait_for_log("cannot resolve cache.test: request timed out")
    assert client.get("k") == b"v"

    dns.thaw()
    dns.publish(cache=["127.0.0.2"])
    proxy.wait_for_log("cache.test resolves now")


def test_a_previous_owner_is_still_followed(dns, start, hosts, port, connect):
    dns.publish(old=["127.0.0.2"])
    proxy = start([f"old.test:{port}"], handover="5m", sweep="no")
    assert connect(proxy).set("k", "v") == b"STORED"
    proxy.reload([hosts["127.0.0.3"]])
    dns.publish(old=["127.0.0.4"])
    proxy.wait_for_log(f"old.test:{port} is now at 127.0.0.4:{port}")


def test_with_refreshing_off_only_a_reload_asks_again(dns, start, hosts, port, connect):
    dns.publish(cache=["127.0.0.2"], busy=["127.0.0.4"])
    proxy = start([f"cache.test:{port}"], dns_refresh="off")
    assert connect(proxy).set("k", "v") == b"STORED"
    start([f"busy.test:{port}"])
    dns.publish(cache=["127.0.0.3"], busy=["127.0.0.4"])
    dns.wait_for_refreshes()
    assert "is now at" not in proxy.log
    proxy.reload()
    proxy.wait_for_log(f"is now at 127.0.0.3:{port}")


def test_search_domains_apply(dns, start, resolv_conf, hosts, port, connect):
    dns.publish(cache=["127.0.0.2"])
    resolver = resolv_conf(dns.port, "search other.test test")
    assert connect(start([f"cache:{port}"], resolver=resolver)).set("k", "v") == b"STORED"


@pytest.mark.parametrize("ndots, host", [(1, "127.0.0.2"), (2, "127.0.0.3")])
def test_ndots_decides_which_name_comes_first(dns, start, resolv_conf, port, ndots, host):
    dns.publish(**{"fleet": ["127.0.0.2"], "fleet.test.svc": ["127.0.0.3"]})
    resolver = resolv_conf(dns.port, "search svc.test", f"options ndots:{ndots}")
    proxy = start(discover=f"fleet.test:{port}", resolver=resolver)
    wait_until(lambda: members(proxy) == {host})


def test_the_next_usable_nameserver_is_asked(
    start, resolv_conf, silent_port, port, cleanup, tmp_path
):
    dns = cleanup.enter_context(Dnsmasq(tmp_path, "::1"))
    dns.publish(fleet=["127.0.0.2"])
    lines = ["nameserver", "nameserver nonsense", f"nameserver\t[::1]:{dns.port} # this one\r"]
    resolver = resolv_conf(silent_port, *lines, "options timeout:0.2 attempts:x")
    proxy = start(discover=f"fleet.test:{port}", resolver=resolver)
    wait_until(lambda: members(proxy) == {"127.0.0.2"})


def test_attempts_is_how_often_a_nameserver_is_asked(start, resolv_conf, cleanup, port):
    silent = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    silent.bind(("127.0.0.1", free_port()))
    resolver = resolv_conf(silent.getsockname()[1], "options timeout:0.01 attempts:5")
    start(discover=f"fleet.test:{port}", resolver=resolver).wait_for_log("request timed out")
    queries = [silent.recv(512, socket.MSG_DONTWAIT) for _ in range(10)]
    assert sorted(Counter(queries).values()) == [5, 5]


def test_a_name_in_the_hosts_file_stays_out_of_dns(dns, start, port):
    start([f"localhost:{port}", f"cache.test:{port}"])
    dns.wait_for_refreshes()
    assert "localhost" not in dns.log


def test_hundreds_of_names_resolve(dns, start, port):
    names = {f"pod{number}": [host] for number, host in enumerate(loopbacks(500))}
    dns.publish(**names)
    proxy = start([f"{name}.test:{port}" for name in names], dns_refresh="1h", vnodes=16)

    def healths():
        return {server["health"] for server in proxy.http("/ring").json()["pools"][0]["servers"]}

    wait_until(lambda: "unresolved" not in healths())


def test_without_a_nameserver_only_the_hosts_file_answers(start, start_memcached, tmp_path):
    server = start_memcached()
    servers = {"a": f"localhost:{server.port}", "b": f"cache.test:{server.port} weight=0"}
    proxy = start(servers, resolver=tmp_path / "missing")
    with proxy.client() as client:
        assert client.set("k", "v") == b"STORED"
    proxy.wait_for_log("cannot resolve cache.test: resolv_conf cannot be read")


def test_a_reload_changes_the_nameserver(dns, start, resolv_conf, silent_port, hosts, port):
    dns.publish(cache=["127.0.0.2"])
    proxy = start([f"cache.test:{port}"], resolver=resolv_conf(silent_port))
    proxy.reload(proxy={"resolv_conf": resolv_conf(dns.port)})
    with proxy.client() as client:
        wait_for_writes_at(client, hosts["127.0.0.2"])


def test_signals_during_a_slow_start_or_reload_are_kept(start, resolv_conf, silent_port, port):
    proxy = start(
        resolver=resolv_conf(silent_port, "options timeout:60"),
        awaits_serving=False,
        discover=f"a.test:{port}",
    )
    assert "reloaded" in proxy.hang_up()
    with ThreadPoolExecutor(3) as pool:
        responses = list(pool.map(lambda _: proxy.http("/reload", "POST"), range(3)))
    assert [response.status for response in responses] == [200] * 3

    proxy.signal(signal.SIGHUP)
    proxy.stop()
    proxy.start()
    proxy.stop()


@pytest.mark.needs("meta")
def test_discover_follows_the_name(dns, start, hosts, port, connect):
    dns.publish(fleet=["127.0.0.2", "127.0.0.3"])
    proxy = start(discover=f"fleet.test:{port}")
    client = connect(proxy)
    client.set_many(dict.fromkeys(KEYS, "x"))

    dns.publish(fleet=hosts)

    assert f"127.0.0.4:{port}" in proxy.wait_for_log("reloaded")
    proxy.wait_for_log("the change is in force")
    assert client.get_many(KEYS) == dict.fromkeys(KEYS, b"x")
    wait_until(hosts["127.0.0.4"].item_count, "keys to move")

    dns.publish(fleet=["127.0.0.4"])
    wait_until(lambda: members(proxy) == {"127.0.0.4"})


@pytest.mark.needs("meta")
def test_an_address_that_passes_to_another_pool_shows_it_nothing(
    dns, start_proxy, resolv_conf, hosts, port, connect
):
    ports = {name: f"127.0.0.1:{free_port()}" for name in ("one", "two")}
    lines = ["[proxy]", "admin = {admin}", f"resolv_conf = {resolv_conf(dns.port)}"]
    lines += [f"listen = {address} pool={name}" for name, address in ports.items()]
    for name in ports:
        lines += [f"[pool {name}]", f"discover = {name}.test:{port}", "dns_refresh = 50ms"]
        lines += ["handover = 1h", "timeout = 20s"]
    dns.publish(one=["127.0.0.2", "127.0.0.4"], two=["127.0.0.3"])
    proxy = start_proxy(text="\n".join(lines) + "\n")
    one, two = map(connect, ports.values())
    one.set_many(dict.fromkeys(KEYS, "one"))
    dns.publish(one=["127.0.0.2"], two=["127.0.0.3"])
    proxy.wait_for_log("pool one: hand-over started")
    dns.publish(one=["127.0.0.2"], two=["127.0.0.3", "127.0.0.4"])
    proxy.wait_for_log("pool two: hand-over started")
    assert two.get_many(KEYS) == {}
    two.set_many(dict.fromkeys(KEYS, "two"))
    assert one.get_many(KEYS) == dict.fromkeys(KEYS, b"one")
    assert two.get_many(KEYS) == dict.fromkeys(KEYS, b"two")


@pytest.mark.parametrize("from_the_start", [False, True])
@pytest.mark.parametrize("setting", ["discover", "server"])
def test_a_server_that_dns_gives_to_two_ports_serves_one_at_most(
    dns, start_proxy, resolv_conf, hosts, port, connect, setting, from_the_start
):
    ports = {name: f"127.0.0.1:{free_port()}" for name in ("one", "two")}
    lines = ["[proxy]", "admin = {admin}", f"resolv_conf = {resolv_conf(dns.port)}"]
    lines += [f"listen = {address} pool={name}" for name, address in ports.items()]
    lines += ["[pool one]", "timeout = 20s", f"server = 127.0.0.2:{port}"]
    lines += ["[pool two]", "timeout = 20s", f"{setting} = two.test:{port}", "dns_refresh = 50ms"]
    shared = hosts["127.0.0.2"]
    dns.publish(two=["127.0.0.2" if from_the_start else "127.0.0.3"])
    if setting == "server" and from_the_start:
        with pytest.raises(AssertionError, match=f"is the same memcached as {shared.address}"):
            start_proxy(text="\n".join(lines) + "\n")
        return
    proxy = start_proxy(text="\n".join(lines) + "\n")
    one, two = map(connect, ports.values())
    if not from_the_start:
        assert one.set("k", "one") == b"STORED"
        wait_for_writes_at(two, hosts["127.0.0.3"])
        dns.publish(two=["127.0.0.2"])

    if setting == "discover" and not from_the_start:  # a change, which does not begin
        proxy.wait_for_log(f"waiting for server {shared.address}, which has another pool's map")
        assert (one.get("k"), two.get("k")) == (b"one", None)
        return

    def pools_told():
        problems = proxy.http("/ring").json()["problems"]
        return {each["pool"] for each in problems if "has the same memcached" in each["text"]}

    wait_until(lambda: pools_told() == ({"one", "two"} if from_the_start else {"two"}))
    assert from_the_start or one.get("k") == b"one"
    connect(shared).set("k", "one")
    dns.wait_for_refreshes()
    assert two.get("k") is None
    assert two.set("planted", "two") != b"STORED"
    assert two.command("stats cachedump 1 0").startswith(FAILED)
    assert (shared.get("k"), shared.get("planted")) == (b"one", None)

    dns.publish(two=["127.0.0.3"])
    wait_for_writes_at(one, shared)
    wait_for_writes_at(two, hosts["127.0.0.3"])
    assert two.get("k") is None
    wait_until(lambda: not pools_told())


def follow_answers(dns, start, port, answers, warning="keep changing"):
    """Each word is one answer, with a digit for each address. Returns the warnings of churn."""
    fleets = [{f"127.0.0.{digit}" for digit in word} for word in answers.split()]
    dns.publish(fleet=fleets[0])
    proxy = start(discover=f"fleet.test:{port}")
    for fleet in fleets:
        dns.publish(fleet=fleet)
        wait_until(lambda: members(proxy) == fleet)
    return [line for line in proxy.log.splitlines() if warning in line]


@pytest.mark.parametrize(
    "answers, culprit",
    [("23 34 42 23 34 42 23 34 42", 2), ("234 23 234 23 234 23 234", 4)],
    ids=["a few at a time", "a flapping server"],
)
def test_discover_warns_once_of_answers_that_keep_changing(dns, start, port, answers, culprit):
    (warning,) = follow_answers(dns, start, port, answers)
    for words in "warning: ", "fleet.test", f"127.0.0.{culprit}:{port}", "Consul", "server lines":
        assert words in warning


@pytest.mark.parametrize("answers, count", [("2 3 4 2", 1), ("2 3 34 4 5", 0)])
def test_a_single_address_that_keeps_changing_suggests_cluster(dns, start, port, answers, count):
    hint = f"discover = cluster:fleet.test:{port}"
    assert len(follow_answers(dns, start, port, answers, hint)) == count


@pytest.mark.parametrize(
    "answers",
    ["2 23 234 2345 23456 234 23", "234 34 345 45 456 56 567", "234 34 234 24 234 23 234"],
    ids=["scale-out", "rolling replacement", "rolling restart"],
)
def test_discover_takes_ordinary_changes_in_silence(dns, start, port, answers):
    assert follow_answers(dns, start, port, answers) == []


def test_discover_starts_empty_and_fills(dns, start, hosts, port, connect):
    proxy = start(discover=f"fleet.test:{port}")
    client = connect(proxy)
    assert client.set("k", "v").startswith(b"SERVER_ERROR")
    assert proxy.http("/readyz").status == 503
    dns.publish(fleet=["127.0.0.2"])
    wait_for_writes_at(client, hosts["127.0.0.2"])


@pytest.mark.needs("meta")
def test_a_change_to_a_name_without_addresses_waits(dns, start, hosts, port, connect):
    proxy = start([hosts["127.0.0.2"]])
    client = connect(proxy)
    client.set_many({"deleted": "old", "untouched": "old"})
    proxy.reload([], pool={"discover": f"fleet.test:{port}"}, wait=False)
    proxy.wait_for_log("has no address yet")
    assert client.delete("deleted") == b"DELETED"
    dns.publish(fleet=["127.0.0.3"])
    wait_for_writes_at(client, hosts["127.0.0.3"])
    assert client.get_many(["deleted", "untouched"]) == {"untouched": b"old"}


def test_discover_ignores_order_and_empty_answers(dns, start, hosts, port):
    dns.publish(fleet=hosts)
    proxy = start(discover=f"fleet.test:{port}")
    for answer in (list(hosts)[::-1], []):
        dns.publish(fleet=answer)
        dns.wait_for_refreshes()
    assert "reloaded" not in proxy.log
    proxy.reload()
    assert members(proxy) == set(hosts)


@pytest.mark.parametrize("name", ["fleet.test.", "fleet.test", "fleet"])
def test_discover_takes_both_families(dns, start, resolv_conf, port, name):
    dns.publish(fleet=["127.0.0.2", "::1"])
    resolver = resolv_conf(dns.port, "search test other.test")
    proxy = start(discover=f"{name}:{port}", resolver=resolver)
    assert members(proxy) == {"127.0.0.2", "::1"}
    dns.publish(fleet=["::1"])
    wait_until(lambda: members(proxy) == {"::1"})


def test_discover_keeps_a_family_that_times_out(dns, start, resolv_conf, cleanup, port):
    relay = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    relay.bind(("127.0.0.1", free_port()))
    dropping = threading.Event()

    def pass_on():
        with socket.socket(type=socket.SOCK_DGRAM) as upstream:
            while (received := relay.recvfrom(512))[0]:
                query, asker = received
                if not (dropping.is_set() and b"test\0" + struct.pack("!H", AAAA) in query):
                    upstream.sendto(query, ("127.0.0.1", dns.port))
                    relay.sendto(upstream.recv(512), asker)

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(relay.sendto, b"", relay.getsockname())
    dns.publish(fleet=["127.0.0.2", "::1"])
    resolver = resolv_conf(relay.getsockname()[1], "options attempts:1")
    proxy = start(discover=f"fleet.test:{port}", resolver=resolver)
    wait_until(lambda: members(proxy) == {"127.0.0.2", "::1"})

    dropping.set()
    proxy.wait_for_log("request timed out")
    dns.publish(fleet=["127.0.0.3"])

    wait_until(lambda: members(proxy) == {"127.0.0.3", "::1"})


@pytest.mark.parametrize("name", ["fleet.test", "fleet"])
def test_discover_follows_more_addresses_than_a_datagram_holds(dns, start, resolv_conf, port, name):
    fleet = loopbacks(300) | {"::1"}
    dns.publish(fleet=fleet)
    resolver = resolv_conf(dns.port, "search other.test test")
    proxy = start(discover=f"{name}:{port}", resolver=resolver, vnodes=16)
    wait_until(lambda: members(proxy) == fleet)

    for fleet in (loopbacks(500), loopbacks(3)):
        dns.publish(fleet=fleet)
        wait_until(lambda: members(proxy) == fleet)


def test_an_answer_cut_short_even_over_tcp_keeps_the_fleet(dns, start, port):
    dns.publish(fleet=loopbacks(3))
    proxy = start(discover=f"fleet.test:{port}")
    wait_until(lambda: members(proxy) == loopbacks(3))
    dns.publish(fleet=loopbacks(4200))
    # "... more addresses than", or "... no address" where the nameserver leaves all of them out.
    proxy.wait_for_log("cannot resolve fleet.test: the name has ")
    assert members(proxy) == loopbacks(3)


@pytest.mark.needs("meta")
def test_a_proxy_looks_a_name_up_when_another_has_seen_it_move(
    start_proxy, dns, resolv_conf, hosts, port
):
    dns.publish(moves=["127.0.0.2"])
    lines, settings = [f"moves.test:{port}", hosts["127.0.0.4"]], {
        "resolv_conf": resolv_conf(dns.port)
    }
    _, slow = (
        start_proxy(lines, proxy=settings, pool={"dns_refresh": refresh}, lease="1s")
        for refresh in ("50ms", "1h")
    )
    dns.publish(moves=["127.0.0.3"])
    slow.wait_for_log(f"moves.test:{port} is now at 127.0.0.3")


@pytest.mark.needs("meta")
def test_a_dead_server_that_only_a_former_proxy_has_discovered_is_removed(
    dns, start, resolv_conf, cleanup, tmp_path, hosts, port
):
    (tmp_path / "other").mkdir()
    other_dns = cleanup.enter_context(Dnsmasq(tmp_path / "other"))
    for each in dns, other_dns:
        each.publish(cache=["127.0.0.2"])
    stays = start(discover=f"cache.test:{port}")
    goes = start(discover=f"cache.test:{port}", resolver=resolv_conf(other_dns.port))

    def server_count():
        return len(stays.http("/ring").json()["pools"][0]["servers"])

    other_dns.publish(cache=["127.0.0.2", "127.0.0.3"])
    wait_until(lambda: server_count() == 2)
    goes.stop()
    hosts["127.0.0.3"].kill()
    wait_until(lambda: server_count() == 1)
