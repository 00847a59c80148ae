"""Proxies that see the servers differently, without etcd, leave no stale value for each other."""

import base64
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from grouping import Network, delete_all, read_all, write_all
from harness import MCRING, free_port, wait_until
from outages import wait_for_health, wait_until_cleaned, wait_until_in
from resizing import holders, numbered, pick
from test_map import MAP, listed_keys, map_on, settle

pytestmark = pytest.mark.needs("meta")

QUICK, PATIENT = {"timeout": "300ms"}, {"timeout": "20s"}
REPLICAS, FAILOVER = {"replicas": 2}, {"failover": "1h"}
OLD, NEW = numbered(600), numbered(600, "new")


@pytest.fixture
def way(cleanup, fleet):
    """To server c, for all proxies. It can fail for one alone."""
    return cleanup.enter_context(Network(fleet["c"].address))


@pytest.fixture
def start(start_proxy, fleet, way):
    """Makes a patient proxy that has stored OLD, and an impatient one."""

    def start(pool=None, lease="400ms", **settings):
        servers, options = fleet | {"c": way}, {"admin": True, "lease": lease}
        other = start_proxy(servers, pool=PATIENT | (pool or {}), **options)
        lonely = start_proxy(servers, pool=QUICK | (pool or {}), proxy=settings, **options)
        write_all(other, OLD)
        wait_until(lambda: read_all(lonely, OLD) == OLD, "both to serve")
        return other, lonely

    return start


def store_all(proxy, items, verb="set"):
    """Returns the keys that were answered with success."""
    requests = (f"{verb} {key} 0 0 {len(v)}\r\n{v.decode()}\r\n" for key, v in items.items())
    with proxy.client() as client:
        replies = client.exchange("".join(requests)).splitlines()
    assert len(replies) == len(items)
    return {key for key, reply in zip(items, replies) if reply == b"STORED"}


@pytest.mark.parametrize("how", ["reset", "black hole"])
def test_another_proxy_deletes_for_one_that_is_cut_off(start, fleet, way, how):
    other, lonely = start()
    on_c = list(read_all(fleet["c"], OLD))
    deleted, kept = on_c[:100], pick(OLD, OLD.keys() - on_c[:100])
    way.cut(how, lonely)
    assert all(reply.startswith(b"SERVER_ERROR") for reply in delete_all(lonely, deleted))
    wait_until(lambda: read_all(other, OLD) == kept, "just those keys to go")
    way.mend()
    wait_until(lambda: read_all(lonely, OLD) == kept, "it to use the server again")


def test_a_failed_write_is_heard_of_through_a_third_zone(start_proxy, start_memcached, cleanup):
    servers = [start_memcached() for _ in range(9)]
    ways = {server: cleanup.enter_context(Network(server.address)) for server in servers}
    servers.sort(key=lambda server: ways[server].address)
    lines = {f"s{number}": way for number, way in enumerate(ways.values())}
    reader = start_proxy(lines, pool=PATIENT, lease="400ms")
    writer = start_proxy(lines, pool=QUICK, lease="400ms")
    write_all(reader, OLD)
    on_owner = read_all(servers[3], OLD)
    deleted = list(on_owner)[:10]

    for near_writer, near_reader in zip(servers[:3], servers[3:6]):
        ways[near_writer].cut("reset", reader)
        ways[near_reader].cut("reset", writer)
    assert all(reply.startswith(b"SERVER_ERROR") for reply in delete_all(writer, deleted))
    kept = pick(OLD, on_owner.keys() - set(deleted))
    wait_until(lambda: read_all(reader, on_owner) == kept, "just those keys to go")


def test_records_that_overflow_while_cut_off_leave_nothing_stale(start, fleet, way):
    other, lonely = start(memory_limit="1M")
    on_c = read_all(fleet["c"], OLD)
    way.cut("reset", lonely)
    other.freeze()  # or it would keep the records short
    delete_all(lonely, [f"{number:0200}" for number in range(6000)] + list(on_c))
    assert lonely.metric("mcring_missed_writes_unrecorded_total")
    other.thaw()
    wait_until(lambda: not read_all(fleet["c"], on_c), "the server to be cleaned")
    assert read_all(other, OLD) == pick(OLD, OLD.keys() - on_c.keys())


def test_a_silent_cut_with_full_records_does_not_keep_a_server_out(start, fleet, way):
    other, lonely = start(memory_limit="1M")
    on_c = read_all(fleet["c"], OLD)
    other.freeze()  # or it would keep the records short
    way.cut("black hole", lonely)
    delete_all(lonely, list(on_c) + [f"{number:0200}" for number in range(6000)])
    assert lonely.metric("mcring_missed_writes_unrecorded_total")
    other.thaw()
    wait_until(lambda: not read_all(fleet["c"], on_c), "the server to be cleaned")
    settle(fleet["a"])
    assert read_all(other, OLD) == pick(OLD, OLD.keys() - on_c.keys())


@pytest.mark.parametrize("pool", [REPLICAS, FAILOVER], ids=["replicas", "failover"])
def test_no_write_succeeds_past_a_server_that_others_use(start, fleet, way, pool):
    other, lonely = start(pool)
    on_c = read_all(fleet["c"], OLD).keys()
    way.cut("reset", lonely)
    wait_for_health(lonely, "c", up=False)
    assert not store_all(lonely, pick(NEW, list(on_c)[:20]), "add")
    stored = store_all(lonely, NEW)
    assert stored and not stored & on_c
    assert read_all(other, stored) == pick(NEW, stored)
    wait_until(lambda: not read_all(other, on_c).items() & OLD.items(), "the old values to go")

    wait_until_cleaned(lonely)
    write_all(other, OLD)
    assert read_all(lonely, OLD).items() <= OLD.items()
    assert "is out" not in other.log


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_proxy_that_ends_after_one_failed_write_costs_one_key(start, fleet, way, end):
    other, lonely = start()
    [key] = other.keys_on("c")
    way.cut()
    wait_for_health(lonely, "c", up=False)
    assert not store_all(lonely, pick(NEW, [key]))
    if end == "kill":
        wait_until(lambda: listed_keys(fleet["a"], fleet["b"]), "the key to be passed on")
    getattr(lonely, end)()
    way.mend()
    wait_until(lambda: read_all(other, OLD) == pick(OLD, OLD.keys() - {key}), "all but that key")


@pytest.mark.parametrize("pool", [{}, REPLICAS, FAILOVER], ids=["plain", "replicas", "failover"])
def test_no_deleted_key_comes_back_when_a_server_thaws(start, fleet, pool):
    reader, deleter = start(pool)
    reader.reload(pool=QUICK)
    fleet["c"].freeze()
    deleter.wait_for_log("is out" if pool else "is down")
    replies = delete_all(deleter, OLD)
    fleet["c"].thaw()
    if pool:
        assert replies <= {b"DELETED", b"NOT_FOUND"}
        while map_on(fleet["a"])["outages"]:
            assert not read_all(reader, OLD)
    wait_until(lambda: not any(holders(fleet, OLD).values()), "the server to be rid of them")


def test_a_newcomer_withholds_a_server_from_its_first_request(start, start_proxy, fleet, way):
    other, debtor = start(REPLICAS)
    other.stop()
    way.cut()
    debtor.wait_for_log("is out")
    assert delete_all(debtor, OLD) == {b"DELETED"}
    debtor.freeze()
    way.mend()
    newcomer = start_proxy(
        debtor.servers, pool=PATIENT | REPLICAS, lease=debtor.lease, awaits_map=False
    )
    assert not read_all(newcomer, OLD)
    newcomer.wait_for_log("is back in")
    assert not read_all(newcomer, OLD)


def test_a_newcomer_finds_no_old_value_on_a_server_that_has_returned(start_proxy, fleet):
    first = start_proxy(fleet, pool=PATIENT | {"handover": "off", "sweep": "no"})
    write_all(first, OLD)
    first.reload(pick(fleet, "ab"))
    settle(fleet["a"])
    write_all(first, NEW)
    first.reload(fleet)
    first.stop()
    assert read_all(start_proxy(fleet, pool=PATIENT), NEW).items() <= NEW.items()


def test_a_server_that_has_left_holds_no_map_that_names_it(start_proxy, fleet):
    proxy = start_proxy(fleet, pool={"handover": "off"})
    write_all(proxy, OLD)
    leaver = f'"{fleet["c"].address}'.encode()
    assert leaver in fleet["c"].get(MAP)
    proxy.reload(pick(fleet, "ab"))
    wait_until(lambda: leaver not in fleet["c"].get(MAP), "it to get a map without it")


def test_two_maps_that_have_grown_apart_leave_nothing_stale(start_proxy, fleet):
    for server in fleet.values():
        write_all(server, OLD)
    first = start_proxy(fleet, pool=PATIENT)
    write_all(first, NEW)
    wait_until(lambda: all(map_on(server)["written"] for server in fleet.values()))
    first.freeze()
    for server in fleet.values():
        delete_all(server, [MAP])
    second = start_proxy(fleet, pool=PATIENT | {"distribution": "ketama"})
    assert read_all(second, OLD).items() & OLD.items()
    first.thaw()
    wait_until(lambda: not read_all(second, OLD).items() & OLD.items(), "the old values to go")


def test_a_proxy_whose_host_has_crashed_sees_what_the_others_see(start, tmp_path):
    other, crashed = start(state_dir=tmp_path)
    crashed.kill()
    journal = tmp_path / "journal"
    journal.write_bytes(journal.read_bytes()[: journal.stat().st_size // 2] + bytes(64))
    crashed.pool_settings |= PATIENT
    crashed.write_config()
    crashed.start()
    assert not store_all(crashed, NEW, "add")
    assert read_all(crashed, OLD) == read_all(other, OLD) == OLD


def test_a_delayed_flush_reaches_a_server_that_missed_it(start, fleet, way):
    other, taker = start()
    way.cut()
    wait_for_health(taker, "c", up=False)
    with taker.client() as client:
        client.command("flush_all 2")
    taker.stop()
    wait_until(lambda: not read_all(fleet["a"], OLD), "the flush")
    way.mend()
    assert not read_all(other, OLD)
    wait_until_in(other, "c")
    assert not read_all(other, OLD) and not read_all(fleet["c"], OLD)


def test_a_flush_by_a_proxy_that_is_cut_off_reaches_every_server(start, fleet, way):
    other, lonely = start()
    way.cut("reset", lonely)
    with lonely.client() as client:
        client.command("flush_all")
    wait_until(lambda: not any(holders(fleet, OLD).values()), "the flush")
    assert not read_all(other, OLD)


@pytest.mark.slow
def test_no_server_is_forgotten_when_very_many_are_away(start_proxy, start_memcached):
    """More than the 128 that one transaction of etcd could name."""
    port, home = free_port(), start_memcached()
    away = [start_memcached("-t", "1", host=f"127.0.1.{n + 1}", port=port) for n in range(140)]
    pool, items = {"vnodes": 16, "timeout": "2s"}, numbered(3000)
    other, writer = (
        start_proxy([home, *away], pool=pool, lease="2s", admin=True) for _ in range(2)
    )
    write_all(other, items)
    for server in away:
        server.freeze()
    wait_until(lambda: writer.metric("mcring_server_up") == 1, "all to be down")
    delete_all(writer, items)
    writer.stop()
    for server in away:
        server.thaw()
    wait_until(lambda: other.metric("mcring_server_up") == 141, "all to be up")
    wait_until(lambda: not any(read_all(server, items) for server in away), "the keys to go")


@pytest.mark.memory  # a sanitizer's library has to come first
def test_a_wrong_clock_does_not_end_a_handover(start_proxy, fleet):
    library = MCRING.parent / "tests/preload/wall_clock.so"
    assert library.exists()
    ahead = os.environ | {"LD_PRELOAD": str(library)}
    pool = PATIENT | {"handover": "60s", "sweep": "no"}
    right = start_proxy(pick(fleet, "ab"), pool=pool, admin=True)
    wrong = start_proxy(pick(fleet, "ab"), pool=pool, admin=True, env=ahead)
    write_all(right, OLD)
    right.reload(fleet, wait=False)
    wrong.reload(fleet)
    wait_until(lambda: map_on(fleet["a"])["stage"] == "moving", "the hand-over")
    right.stop()
    wait_until(lambda: 0 < wrong.metric("mcring_handover_remaining_seconds") < 59, "time to pass")
    assert map_on(fleet["a"])["stage"] == "moving" and read_all(wrong, OLD) == OLD


def test_racing_writes_leave_no_replicas_that_differ(start_proxy, fleet):
    proxies = [start_proxy(fleet, pool=PATIENT | {"replicas": 3}, lease="2s") for _ in range(3)]
    keys, barrier = [f"key{number}" for number in range(25)], threading.Barrier(3, timeout=30)
    shapes = ["set {} 0 0 1\r\n{}\r\n", "append {} 0 0 1\r\n{}\r\n", "set {} 0 0 1\r\n{}\r\n"]
    shapes += ["delete {}\r\n", "add {} 0 0 1\r\n{}\r\n", "get {}\r\n", "incr {} 1{}\r\n"]
    differing = []

    def race(index):
        with proxies[index].client() as client:
            for turn in range(60):
                barrier.wait()
                chosen = (shapes[(turn + index * n) % len(shapes)] for n in range(len(keys)))
                client.exchange("".join(s.format(k, index + 1) for s, k in zip(chosen, keys)))
                if barrier.wait() == 0:
                    held = [read_all(server, keys) for server in fleet.values()]
                    values = ({each[key].strip() for each in held if key in each} for key in keys)
                    differing.extend(each for each in values if len(each) > 1)

    with ThreadPoolExecutor(3) as racers:
        list(racers.map(race, range(3)))
    assert not differing


def test_a_hot_counter_with_replicas_loses_no_count(start_proxy, fleet):
    proxies = [start_proxy(fleet, pool=PATIENT | REPLICAS, lease="2s") for _ in range(3)]
    write_all(proxies[0], {"hot": "0"})

    def count(proxy):
        with proxy.client() as client:
            return [client.command("incr hot 1") for _ in range(150)]

    with ThreadPoolExecutor(9) as counters:
        replies = sum(counters.map(count, proxies * 3), [])
    assert set(replies) == {b"%d" % (number + 1) for number in range(len(replies))}
    assert [int(read_all(proxy, ["hot"])["hot"]) for proxy in proxies] == [len(replies)] * 3


@pytest.mark.parametrize("end", ["it returns", "it goes out"])
def test_a_failed_writes_old_value_is_hidden_when_copied_back(start_proxy, fleet, way, end):
    pool = REPLICAS | {"timeout": "300ms", "deadline": "300ms"}
    proxy = start_proxy(fleet | {"c": way}, pool=pool, admin=True, lease="2s")
    [key] = proxy.keys_on("c")
    old = {key: b"old"}
    wait_until(lambda: store_all(proxy, old), "the first lease")
    [replica] = (fleet[name] for name in holders(fleet, old)[key] - {"c"})
    way.cut()
    wait_for_health(proxy, "c", up=False)
    assert not store_all(proxy, {key: b"new"})
    wait_until(lambda: not read_all(replica, old), "the replica's copy to go")

    write_all(replica, old)  # as would a proxy that still reaches c
    assert "is out" not in proxy.log
    assert not read_all(proxy, old)
    if end == "it returns":
        way.mend()
    wait_until(lambda: not read_all(replica, old), "the copy to go again")
    assert not read_all(proxy, old)


def test_a_failed_writes_copy_goes_though_its_source_has_lost_the_item(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool=PATIENT | REPLICAS)
    [key] = proxy.keys_on("c")
    write_all(proxy, {key: b"old"})
    # Another proxy has listed the key, and a third has deleted it on c alone.
    assert delete_all(fleet["c"], [key]) == {b"DELETED"}
    holder = connect(fleet["a"])
    holder.set(f"{MAP}/missed/00000001", f"7 {base64.b64encode(key.encode()).decode()}\n")
    holder.set(f"{MAP}/missed", json.dumps({fleet["c"].address: 1}))
    wait_until(lambda: not holders(fleet, [key])[key], "the copy to go")


# The second is more than `memory_limit = 1M` can record.
after_other_failures = pytest.mark.parametrize("earlier", [1, 2000], ids=["few", "overflow"])


def fail_to_delete(proxy, earlier, servers):
    """Only keys of those servers. Returns the ones of OLD."""
    owners = proxy.locate([*(f"{i:0200}" for i in range(2 * earlier)), *OLD])
    keys = [key for key in owners if owners[key] in servers]
    assert all(reply.startswith(b"SERVER_ERROR") for reply in delete_all(proxy, keys))
    return pick(OLD, OLD.keys() & keys)


@after_other_failures
def test_a_write_that_failed_before_the_first_map_is_made_up_for(
    start_proxy, fleet, cleanup, earlier
):
    ways = {name: cleanup.enter_context(Network(fleet[name].address)) for name in fleet}
    other = start_proxy(pick(ways, "ab"), pool=PATIENT)
    write_all(other, OLD)
    other.stop()
    for each in ways.values():
        each.cut()
    proxy = start_proxy(pick(ways, "ab"), pool=QUICK, proxy={"memory_limit": "1M"}, admin=True)
    for name in "ab":
        wait_for_health(proxy, name, up=False)
    failed = fail_to_delete(proxy, earlier, "a")
    proxy.reload(pick(ways, "bc"))

    for name in "ab":  # alone, c would get a first map of its own
        ways[name].mend()
    proxy.wait_for_log("the map has another placement")
    ways["c"].mend()
    assert failed and not read_all(proxy, failed)
    wait_until(lambda: not any(holders(fleet, failed).values()), "the old values to go")


@after_other_failures
def test_a_write_that_failed_before_an_unseen_change_is_made_up_for(
    start_proxy, fleet, cleanup, earlier
):
    ways = {name: cleanup.enter_context(Network(fleet[name].address)) for name in fleet}
    before = pick(ways, "ab")
    other = start_proxy(before, pool=PATIENT, admin=True)
    lonely = start_proxy(before, pool=QUICK, proxy={"memory_limit": "1M"}, admin=True)
    write_all(other, OLD)
    wait_until(lambda: read_all(lonely, OLD) == OLD, "both to serve")
    for each in ways.values():
        each.cut("reset", lonely)
    for name in before:
        wait_for_health(lonely, name, up=False)
    fail_to_delete(lonely, earlier, "ab")
    other.reload(ways)
    other.wait_for_log("hand-over finished")
    assert read_all(fleet["c"], OLD)

    for each in ways.values():
        each.mend()
    lonely.wait_for_log("the map has another placement")
    assert not read_all(lonely, OLD)
    wait_until(lambda: not any(holders(fleet, OLD).values()), "the moved values to go")
    assert ("all are cleaned of all keys" in lonely.log) == (earlier > 1)


def test_a_replica_that_dies_while_a_change_waits_fails_no_write(start_proxy, fleet, connect):
    first, second = (start_proxy(fleet, pool=PATIENT | REPLICAS, lease="2s") for _ in range(2))
    counters = dict.fromkeys(OLD, b"0")
    write_all(first, counters)
    first.reload(fleet, pool={"vnodes": 100}, wait=False)
    first.wait_for_log(f":{second.port}, which has another file")
    second.freeze()  # so its line on the roll still says that it reaches the server
    fleet["c"].kill()
    first.wait_for_log(f"server {fleet['c'].address} is down")
    client = connect(first)
    assert {client.command(f"incr {key} 1") for key in counters} == {b"1"}
    second.thaw()
