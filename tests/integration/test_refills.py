"""A replica that has lost keys gets them back by itself, and `mcring status` says when."""

import os
import re
import socket
import subprocess
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from grouping import read_all, write_all
from harness import MCRING, ROOT, run_mcring, wait_until
from lateness import too_late
from outages import Relay, bring_back, take_out
from resizing import (
    HANDOVER,
    SWEEP,
    SlowPath,
    answers_soon,
    holders,
    numbered,
    outcome,
    pick,
    progress,
    resize,
)
from restarts import map_on

pytestmark = pytest.mark.needs("meta")

REPLICAS = {"replicas": 2, "timeout": "20s"}
ITEMS = numbered(1000)


def status(proxy):
    return run_mcring("status", proxy.admin_address)


def words(proxy):
    return " ".join(status(proxy).stdout.split())


def wait_until_whole(proxy):
    wait_until(lambda: not proxy.http("/ring").json()["problems"], "the refill", timeout=60)


def assert_replicated(fleet, keys):
    assert {len(names) for names in holders(fleet, keys).values()} == {2}


@pytest.fixture
def start(start_proxy, fleet):
    def start(servers=fleet):
        proxy = start_proxy(servers, pool=REPLICAS, admin=True)
        write_all(proxy, ITEMS)
        wait_until_whole(proxy)
        return proxy

    return start


def test_a_restarted_replica_is_refilled_with_no_reads(start, fleet, connect):
    proxy = start()
    client = connect(proxy)
    [lock, counter] = proxy.keys_on("a", 2, prefix="other")
    assert client.set(lock, "owner", ttl=5000, flags=77, verb="add") == b"STORED"
    assert client.set(counter, "41") == b"STORED"
    fleet["a"].restart()
    proxy.wait_for_log("is refilled")
    assert_replicated(fleet, ITEMS)
    with fleet["a"].client() as direct:
        flags, lifetime = direct.command(f"mg {lock} f t").split()[1:]
    assert flags == b"f77" and 4900 < int(lifetime[1:]) <= 5000

    fleet["b"].restart()
    fleet["c"].restart()
    assert client.set(lock, "thief", verb="add") == b"NOT_STORED"
    assert client.command(f"incr {counter} 1") == b"42"


def test_a_restart_while_no_proxy_ran_is_noticed(start, fleet):
    proxy = start()
    proxy.stop()
    fleet["b"].restart()
    proxy.start()
    proxy.wait_for_log("is refilled")
    assert_replicated(fleet, ITEMS)


class LateRelay(Relay):
    """While it is not open, it holds back all connections but those that ask for the boot."""

    def __init__(self, server):
        self.is_open, self.was_asked = threading.Event(), threading.Event()
        self.is_open.set()
        super().__init__(server)

    def _carry(self, peer):
        if self.is_open.is_set():
            super()._carry(peer)
        elif peer.socket.recv(64, socket.MSG_PEEK) == b"version\r\n":
            super()._carry(peer)
            self.was_asked.set()
        elif self.is_open.wait(60):
            super()._carry(peer)


@pytest.mark.own_tls
def test_a_restart_before_the_proxy_has_connected_is_noticed(start, start_proxy, fleet, cleanup):
    relay = cleanup.enter_context(LateRelay(fleet["b"]))
    start(fleet | {"b": relay}).stop()
    relay.is_open.clear()
    proxy = start_proxy(fleet | {"b": relay}, pool=REPLICAS, awaits_map=False)
    wait_until(relay.was_asked.is_set, "its boot to be asked for")
    fleet["b"].restart()
    relay.is_open.set()
    proxy.wait_for_log("is refilled")
    assert_replicated(fleet, ITEMS)


def test_the_map_has_a_replicas_boot_before_it_gets_keys(start_proxy, fleet):
    """Else a restart goes unnoticed if the proxy is replaced before it can amend the map."""

    def first_map(*stages):
        return wait_until(lambda: (seen := map_on(fleet["a"])).get("stage") in stages and seen)

    pool = REPLICAS | HANDOVER
    proxy = start_proxy(pick(fleet, "ab"), pool=pool, lease="1s", awaits_map=False)
    first = first_map("stable")
    assert (first["epoch"], len(first["filled"])) == (1, 2)
    proxy.reload(fleet, wait=False)
    assert len(first_map("learning", "switching", "moving")["filled"]) == 3


def test_a_replica_that_was_out_gets_what_it_missed(start, fleet, cleanup):
    proxy = start(fleet | {"c": cleanup.enter_context(Relay(fleet["c"]))})
    take_out(proxy, "c")
    new = numbered(500, "new")
    write_all(proxy, new)
    with proxy.client() as client:
        assert client.delete("key999") == b"DELETED"
    bring_back(proxy, "c")
    wait_until_whole(proxy)
    expected = {key: value for key, value in (ITEMS | new).items() if key != "key999"}
    assert_replicated(fleet, expected)
    assert read_all(fleet["c"], ITEMS).items() <= expected.items()


def test_every_proxy_shows_a_refill_and_another_takes_it_over(start_proxy, start, fleet, cleanup):
    ways = {name: cleanup.enter_context(SlowPath(fleet[name])) for name in "bc"}
    proxies = [start(fleet | ways), start(fleet | ways)]
    holds = [way.hold("lru_crawler metadump") for way in ways.values()]
    fleet["a"].restart()
    wait_until(lambda: any(hold.reached.is_set() for hold in holds), "a listing")
    for proxy in proxies:
        proxy.wait_for_log("lacks keys")
        wait_until(lambda: "being refilled, 0% done" in words(proxy), "the status to say so")
        assert status(proxy).returncode == 1
        assert proxy.metric("mcring_server_refilled_ratio", server="a") == 0
        servers = proxy.http("/ring").json()["pools"][0]["servers"]
        assert [server["refilling"] for server in servers] == [0, None, None]

    roll = wait_until(lambda: fleet["b"].get("mcring:map:default/roll"), "the roll call")
    leader, other = sorted(proxies, key=lambda each: not roll.split(b"\n")[0].endswith(port(each)))
    leader.kill()
    for hold in holds:
        hold.release()
    wait_until_whole(other)
    assert_replicated(fleet, ITEMS)
    assert other.metric("mcring_server_refilled_ratio", server="a") == 1
    assert status(other).returncode == 0


def test_reads_keep_off_a_replica_that_is_being_refilled(start, fleet, cleanup):
    ways = {name: cleanup.enter_context(SlowPath(fleet[name])) for name in "bc"}
    proxy = start(fleet | ways)
    holds = [way.hold("lru_crawler metadump") for way in ways.values()]
    fleet["a"].restart()
    wait_until(lambda: any(hold.reached.is_set() for hold in holds), "a listing")
    assert read_all(proxy, ITEMS) == ITEMS
    if read_all(fleet["a"], ITEMS):
        too_late("the other replicas seemed slow")


def port(proxy):
    return proxy.address.rpartition(":")[2].encode()


def test_a_source_that_cannot_be_listed_is_named(start_proxy, start_memcached):
    fleet = {"a": start_memcached(), "b": start_memcached("-X")}
    proxy = start_proxy(fleet, pool=REPLICAS, admin=True)
    write_all(proxy, ITEMS)
    wait_until_whole(proxy)
    fleet["a"].restart()
    proxy.wait_for_log(f"waiting for server {fleet['b'].address}, which has keys for a refill")
    wait_until(lambda: "keys for a refill" in words(proxy), "the status to say so")


def test_a_refill_that_the_server_refuses_does_not_end(start_proxy, start_memcached):
    fleet = {"a": start_memcached("-I", "512k"), "b": start_memcached()}
    proxy = start_proxy(fleet, pool=REPLICAS, admin=True)
    wait_until_whole(proxy)
    write_all(fleet["b"], {"large": b"v" * 900_000})
    fleet["a"].restart()
    wait_until(lambda: "being refilled refuses" in words(proxy), "the status to say so")
    assert status(proxy).returncode == 1 and "is refilled" not in proxy.log


def test_a_write_whose_connection_breaks_still_reaches_both(start, fleet, cleanup, connect):
    way = cleanup.enter_context(SlowPath(fleet["c"]))
    relay = cleanup.enter_context(Relay(way))
    proxy = start(fleet | {"c": relay})
    key = next(key for key in proxy.keys_on("a", 20) if fleet["c"].get(key))
    client = connect(proxy)
    way.catch(f"^ms {key} ", client, f"append {key} 0 0 1\r\n!\r\n")  # and never lets it pass
    relay.cut()
    relay.mend()
    assert client.read_line() == b"STORED"
    wait_until(lambda: fleet["c"].get(key) == ITEMS[key] + b"!", "the second copy")


def test_an_unverified_copy_is_not_read_after_a_flush(start, fleet, cleanup, connect):
    way = cleanup.enter_context(SlowPath(fleet["a"]))
    other = cleanup.enter_context(SlowPath(fleet["b"]))
    proxy = start({"a": way, "b": other})
    [key] = proxy.keys_on("a", prefix="other")
    reader, flusher = connect(proxy), connect(proxy)
    write_all(fleet["b"], {key: b"old"})
    copy = way.catch(f"^ms {key} ", reader, f"get {key}\r\n")
    assert flusher.command("flush_all") == b"OK"
    verify = other.hold(f"^mg {key} c")
    copy.release()
    verify.wait()
    flusher.send(f"get {key}\r\n")
    answers_soon(flusher)
    verify.release()
    assert flusher.read_line() == b"END"


def overwrite(proxy, items, stop):
    """Returns the keys whose last write has failed."""
    failed = set()
    with proxy.client() as client:
        for turn in range(10**9):
            if stop.is_set():
                return failed
            key, value = f"key{turn * 7 % 300}", b"turn%d" % turn
            assert client.get(key) == items[key] or key in failed
            if client.set(key, value) == b"STORED":
                items[key] = value
                failed.discard(key)
            else:
                failed.add(key)


def test_the_manuals_loop_restarts_every_server_and_loses_nothing(start, fleet, tmp_path):
    proxy, items, stop = start(), dict(ITEMS), threading.Event()
    page = (ROOT / "docs/replicas.md").read_text()
    loop = textwrap.dedent(re.search(r"```sh\n(.*?)```", page, re.S)[1])
    loop = loop.replace("cache1 cache2 cache3", "a b c")
    loop = loop.replace("127.0.0.1:9150", proxy.admin_address)
    ssh = 'ssh() { echo "$1"; read -r; }\n'  # has the test restart that server
    env = {**os.environ, "PATH": f"{MCRING.parent}:{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    with ThreadPoolExecutor() as pool, subprocess.Popen(["bash", "-c", ssh + loop], **pipes) as sh:
        load = pool.submit(overwrite, proxy, items, stop)
        try:
            for name in fleet:
                assert sh.stdout.readline() == name + "\n"
                fleet[name].restart()
                print(file=sh.stdin, flush=True)
            wait_until_whole(proxy)
        finally:
            stop.set()
            sh.kill()
        assert not load.result()
    assert read_all(proxy, items) == items
    assert_replicated(fleet, items)


@pytest.mark.parametrize(
    "before, after",
    [("abc", "ab"), ("ac", "a"), ("abc", "abd"), ("abc", "d")],
    ids=["of three", "of two", "replaced", "all replaced"],
)
def test_the_sweep_does_without_a_dead_replica(start, fleet, start_memcached, before, after):
    servers = fleet | {"d": start_memcached()}
    proxy = start(pick(servers, before))
    fleet["c"].kill()
    replicas = min(2, len(after))
    proxy.reload(pick(servers, after), pool=SWEEP | {"replicas": replicas})
    proxy.wait_for_log(f"server {fleet['c'].address} is safe to switch off")
    assert outcome(proxy)["sweep"]["state"] == "done"
    copies = {len(names) for names in holders(pick(servers, after), ITEMS).values()}
    assert copies == {replicas}


def test_the_sweep_does_without_a_dead_zone(start, fleet):
    zones = {"a": "east", "b": "west", "c": "west"}
    proxy = start({name: f"{fleet[name].address} zone={zone}" for name, zone in zones.items()})
    fleet["b"].kill()
    fleet["c"].kill()
    proxy.reload(pick(proxy.servers, "a"), pool=SWEEP | {"replicas": 1})
    proxy.wait_for_log("hand-over finished")
    assert read_all(proxy, ITEMS) == ITEMS


@pytest.mark.parametrize(
    "before, changes, mishap",
    [
        ("abc", ["ab"], "restart"),
        ("abc", ["a"], "cut"),
        ("bc", ["b"], "restart"),
        ("bc", ["b", "ab"], "restart"),
    ],
    ids=["refilled", "two-dead", "no-replica-now", "replica-again"],
)
def test_the_sweep_waits_for_a_dead_replica_with_the_only_copies(
    start, fleet, cleanup, before, changes, mishap
):
    relays = {name: cleanup.enter_context(Relay(server)) for name, server in fleet.items()}
    proxy = start(pick(relays, before))
    take_out(proxy, "c")
    if mishap == "restart":
        fleet["b"].restart()
        proxy.wait_for_log(f"{relays['b'].address} lacks keys")
    else:
        take_out(proxy, "b")
    for names in changes:
        resize(proxy, pick(relays, names), pool=SWEEP | {"replicas": min(2, len(names))})

    def has_waited():
        handover = progress(proxy)
        assert handover, "it has given the keys up"
        # Long enough for a refill, which starts after two leases.
        return handover["sweep"]["servers_swept"] > 0 and handover["seconds_elapsed"] >= 4

    wait_until(has_waited)
    assert "is down, and has keys to hand over" in words(proxy)
    relays["c"].mend()
    wait_until(lambda: read_all(proxy, ITEMS) == ITEMS, "its keys to be back")


def test_a_dead_replica_that_gains_keys_is_waited_for(start, fleet):
    proxy = start()
    resize(proxy, pick(fleet, "ac"), pool=HANDOVER)
    fleet["c"].kill()
    resize(proxy, pool=SWEEP)
    proxy.wait_for_log(f"{fleet['c'].address}, which is down, and has keys to take over")
