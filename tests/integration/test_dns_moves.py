"""Proxies whose resolvers lead one name to different addresses."""

import itertools

import pytest

from grouping import read_all
from harness import Dnsmasq, free_port, wait_until
from resizing import numbered
from restarts import map_on
from test_dns import wait_for_writes_at
from upgrading import upgrade

OLD, NEW, NEWEST = (numbered(200, value) for value in ("old", "new", "newest"))

pytestmark = pytest.mark.needs("meta")


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def first(start_memcached, port):
    """At 127.0.0.2, and at 127.0.0.12 for another network."""
    return start_memcached("-l", "127.0.0.12", host="127.0.0.2", port=port)


@pytest.fixture
def second(start_memcached, port):
    return start_memcached("-l", "127.0.0.13", host="127.0.0.3", port=port)


@pytest.fixture
def stays(start_memcached):
    return start_memcached()


@pytest.fixture
def start(start_proxy, cleanup, tmp_path, port, first, second, stays):
    """Each proxy has a nameserver of its own, as its `dns`."""

    def start(*hosts, more=(), proxy=(), **pool):
        folder = tmp_path / f"dns-{free_port()}"
        folder.mkdir()
        dns = cleanup.enter_context(Dnsmasq(folder))
        dns.publish(moves=hosts)
        (folder / "resolv.conf").write_text(f"nameserver 127.0.0.1:{dns.port}\n")
        lines = {"moves": f"moves.test:{port}", "stays": stays} | dict(more)
        proxy = start_proxy(
            {name: line for name, line in lines.items() if line},
            proxy={"resolv_conf": folder / "resolv.conf"} | dict(proxy),
            pool={"dns_refresh": "20ms", "lease": "300ms"} | pool,
            admin=True,
        )
        proxy.dns = dns
        return proxy

    return start


@pytest.fixture
def settle_at(stays, port):
    def settle_at(host):
        def has_settled():
            found = map_on(stays)
            addresses = found["addresses"] == {f"moves.test:{port}": f"{host}:{port}"}
            return addresses and not found["outages"]

        wait_until(has_settled, f"the map to have {host}")

    return settle_at


def store(client, items):
    wait_until(lambda: all(client.set(key, value) == b"STORED" for key, value in items.items()))


def assert_comes_to_see(proxy, items):
    def sees_all():
        found = read_all(proxy, items)
        assert found.items() <= items.items()
        return len(found) == len(items)

    wait_until(sees_all, "every key to hit")


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_proxy_whose_resolver_lags_goes_by_the_map(start, settle_at, connect, replicas):
    quick, slow = (start("127.0.0.2", replicas=replicas) for _ in range(2))
    connect(quick).set_many(OLD)
    quick.dns.publish(moves=["127.0.0.3"])
    settle_at("127.0.0.3")
    store(connect(quick), NEW)
    assert_comes_to_see(slow, NEW)
    slow.wait_for_log("is used at the map's address")
    store(connect(slow), NEWEST)
    assert read_all(quick, OLD) == NEWEST

    slow.dns.publish(moves=["127.0.0.3"])
    slow.wait_for_log("is now at")
    assert read_all(slow, OLD) == NEWEST, "catching up costs no hit"


@pytest.mark.parametrize("answer", [["127.0.0.2"], ["127.0.0.2", "127.0.0.3"], ["127.0.0.9"], []])
def test_a_start_goes_to_the_address_that_the_others_use(start, connect, first, answer):
    connect(first).set_many(OLD)
    runs = start("127.0.0.3")
    connect(runs).set_many(NEW)
    assert_comes_to_see(start(*answer), NEW)


def test_the_only_server_moves_while_the_old_one_runs(start, connect, second):
    quick, slow = (start("127.0.0.2", more={"stays": None}) for _ in range(2))
    connect(quick).set_many(OLD)
    quick.dns.publish(moves=["127.0.0.3"])
    wait_for_writes_at(connect(quick), second)
    store(connect(quick), NEW)
    assert_comes_to_see(slow, NEW)


def test_a_proxy_that_follows_outlasts_an_upgrade_and_an_outage(
    start, settle_at, connect, first, second
):
    quick, slow = (start("127.0.0.2", timeout="200ms") for _ in range(2))
    quick.dns.publish(moves=["127.0.0.3"])
    settle_at("127.0.0.3")
    store(connect(quick), NEW)
    assert_comes_to_see(slow, NEW)
    upgrade(slow)
    assert_comes_to_see(slow, NEW)

    first.kill()
    second.freeze()
    wait_until(lambda: "refused" in slow.http("/ring").text, "it to try its own answer")
    second.thaw()
    assert_comes_to_see(slow, NEW)


def test_a_name_moves_and_moves_back_while_no_proxy_runs(start, settle_at, connect):
    for host, items in ("127.0.0.2", OLD), ("127.0.0.3", NEW):
        proxy = start(host)
        settle_at(host)
        store(connect(proxy), items)
        proxy.stop()
    proxy = start("127.0.0.2")
    assert read_all(proxy, OLD).items() <= NEW.items()
    settle_at("127.0.0.2")
    assert read_all(proxy, OLD).items() <= NEW.items()


def test_a_frozen_proxy_misses_the_whole_move(start, settle_at, connect):
    quick, frozen = start("127.0.0.2"), start("127.0.0.2")
    connect(quick).set_many(OLD)
    frozen.freeze()
    quick.dns.publish(moves=["127.0.0.3"])
    settle_at("127.0.0.3")
    store(connect(quick), NEW)
    frozen.thaw()
    assert_comes_to_see(frozen, NEW)


def test_a_lagging_answer_leads_to_another_server_of_the_pool(start, connect, first, second):
    settings = {"more": {"other": first}, "replicas": 2, "lease": "1s"}
    runs = start("127.0.0.3", **settings)
    store(connect(runs), OLD)
    owners = runs.locate(read_all(second, OLD))
    key = next(key for key in owners if owners[key] == "other")
    store(connect(start("127.0.0.2", **settings)), {key: "new"})
    assert second.get(key) in (b"new", None)


@pytest.mark.parametrize("machine_goes", [False, True])
def test_a_wrong_answer_goes_with_its_proxy(start, settle_at, connect, second, machine_goes):
    right, wrong = (start("127.0.0.2", timeout="200ms") for _ in range(2))
    connect(right).set_many(OLD)
    wrong.dns.publish(moves=["127.0.0.3"])
    settle_at("127.0.0.3")
    store(connect(right), NEW)
    wrong.stop()
    if machine_goes:
        second.kill()
    settle_at("127.0.0.2")
    assert read_all(right, OLD).items() <= NEW.items()
    store(connect(right), NEWEST)
    assert read_all(right, OLD) == NEWEST


def test_a_removed_name_is_gone_and_another_has_its_address(start, connect, stays, first):
    proxy = start("127.0.0.2")
    connect(proxy).set_many(OLD)
    proxy.stop()
    first.kill()
    first.start()
    proxy = start(more={"moves": None, "heir": first}, handover="off")
    wait_until(lambda: "addresses" not in map_on(stays), "the change")
    store(connect(proxy), NEW)
    assert read_all(proxy, OLD) == NEW


def test_a_saved_address_has_passed_to_another_deployment(
    start, start_proxy, connect, tmp_path, first, second
):
    ours = start("127.0.0.2", more={"stays": None}, proxy={"state_dir": tmp_path / "state"})
    connect(ours).set_many(OLD)
    ours.stop()
    first.kill()
    first.start()
    theirs = start_proxy({"a": first})
    connect(theirs).set_many(NEW)
    ours.dns.publish(moves=["127.0.0.3"])
    ours.start()
    assert read_all(ours, OLD) == {}
    wait_for_writes_at(connect(ours), second)
    assert read_all(theirs, OLD) == NEW


def test_the_only_server_cannot_tell_of_its_move(start, start_memcached, connect, port, second):
    full = start_memcached("-M", "-m", "2", "-I", "512k", host="127.0.0.4", port=port)
    filler = connect(full)
    for size in (2**power for power in range(10, 2, -1)):
        for number in itertools.count():
            if filler.set(f"filler{size}:{number}", "x" * size) != b"STORED":
                break
    proxy = start("127.0.0.4", more={"stays": None})
    proxy.dns.publish(moves=["127.0.0.3"])
    wait_for_writes_at(connect(proxy), second)


def test_a_cache_gives_the_last_address_once_more(start, settle_at, connect):
    proxy = start("127.0.0.2")
    proxy.dns.publish(moves=["127.0.0.3"])
    settle_at("127.0.0.3")
    store(connect(proxy), NEW)
    for host in "127.0.0.2", "127.0.0.3":
        since = len(proxy.log)
        proxy.dns.publish(moves=[host])
        proxy.wait_for_log(f"is now at {host}", since=since)
    assert read_all(proxy, NEW) == NEW


def test_two_networks_have_their_own_addresses_for_one_memcached(start, settle_at, connect, first):
    inside = start("127.0.0.2")
    connect(inside).set_many(OLD)
    wait_until(lambda: first.stat("curr_items") > len(read_all(first, OLD)) + 1, "the mark")
    outside = start("127.0.0.12")
    assert read_all(outside, OLD) == OLD

    inside.dns.publish(moves=["127.0.0.3"])
    outside.dns.publish(moves=["127.0.0.13"])
    for proxy in inside, outside:
        proxy.wait_for_log("is now at")
        proxy.wait_for_log("is back in")

    def agree():  # the later of the two may move the name once more
        store(connect(outside), NEW)
        found = read_all(inside, NEW)
        assert found.items() <= NEW.items()
        return found == NEW

    wait_until(agree)
