"""No stale value and no lost key, on default settings, for one proxy and for several."""

import itertools
import json
import threading
import time

import pytest
from harness import free_port, wait_until

pytestmark = pytest.mark.needs("meta")

KEYS = [f"key{number}" for number in range(1500)]
MAP = "mcring:map:default"


def fill(client, value, keys=KEYS):
    client.set_many(dict.fromkeys(keys, value))


def assert_all_are(client, value, keys=KEYS):
    found = client.get_many(keys)
    assert set(found.values()) == {value} and len(found) == len(keys)


def map_on(server):
    return json.loads(server.get(MAP) or "{}")


def lists_on(server):
    return json.loads(server.get(f"{MAP}/missed") or "{}")


def settle(server):
    """Waits until no change is under way, and every server is in."""
    wait_until(lambda: map_on(server).get("stage") == "stable" and not map_on(server)["outages"])


def without(fleet, name):
    return {other: server for other, server in fleet.items() if other != name}


def restart(proxy, servers=None):
    proxy.stop()
    proxy.servers = servers or proxy.servers
    proxy.write_config()
    since = len(proxy.log)
    proxy.start()
    return since


def change_by_restart(proxy, servers):
    old_epoch = map_on(servers["a"])["change"]
    restart(proxy, servers)
    wait_until(lambda: map_on(servers["a"])["change"] != old_epoch)


def change_by_reload(proxy, servers):
    proxy.reload(servers)
    restart(proxy)


@pytest.mark.parametrize("change", [change_by_reload, change_by_restart])
def test_a_server_returns_after_a_restart(start_proxy, fleet, connect, change):
    proxy = start_proxy(fleet, pool={"sweep": "no", "handover": "off"})
    fill(connect(proxy), "old")
    change(proxy, without(fleet, "c"))
    settle(fleet["a"])
    fill(connect(proxy), "new")
    proxy.pool_settings = {}
    change(proxy, fleet)
    assert_all_are(connect(proxy), b"new")
    settle(fleet["a"])
    assert_all_are(connect(proxy), b"new")


def test_a_new_server_with_old_values_is_cleaned(start_proxy, fleet, connect):
    fill(connect(fleet["c"]), "ancient")
    proxy = start_proxy(without(fleet, "c"))
    client = connect(proxy)
    fill(client, "new")
    client.delete(KEYS[0])
    proxy.reload(fleet)
    assert_all_are(client, b"new", KEYS[1:])
    assert client.get(KEYS[0]) is None
    # What it does not own is none of the proxy's business.
    assert fleet["c"].get(proxy.keys_on("a")[0]) == b"ancient"


def test_locks_and_counters_outlive_a_change(start_proxy, fleet, connect):
    proxy = start_proxy(without(fleet, "c"))
    client = connect(proxy)
    fill(client, "7")
    proxy.reload(fleet)
    assert {client.set(key, "mine", verb="add") for key in KEYS[:500]} == {b"NOT_STORED"}
    assert {client.command(f"incr {key} 1") for key in KEYS[500:1000]} == {b"8"}


def test_a_wrong_first_file_deletes_nothing(start_proxy, fleet, connect):
    filler = start_proxy(fleet, proxy={"group": "filler"}, pool={"distribution": "ketama"})
    fill(connect(filler), "warm")
    proxy = start_proxy(fleet)
    client = connect(proxy)
    assert len(client.get_many(KEYS)) < len(KEYS) / 2
    proxy.reload(pool={"distribution": "ketama"})
    settle(fleet["a"])
    assert_all_are(client, b"warm")


def fail_writes(client, keys):
    replies = client.exchange("".join(f"set {key} 0 0 3\r\nnew\r\n" for key in keys))
    assert replies.count(b"SERVER_ERROR") == len(keys)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_failed_writes_outlive_their_proxy(start_proxy, fleet, connect, how):
    proxy = start_proxy(fleet, pool={"timeout": "200ms"})
    client = connect(proxy)
    first, *failed, spared = proxy.keys_on("b", 50)
    fill(client, "old", [first, *failed, spared])
    fleet["b"].freeze()
    fail_writes(client, [first])
    proxy.wait_for_log("is down")
    fail_writes(client, failed)
    if how == "kill":
        wait_until(lambda: listed_keys(fleet["a"], fleet["c"]) > len(failed))
    getattr(proxy, how)()
    proxy.start()
    fleet["b"].thaw()
    client = connect(proxy)
    assert not client.get_many(failed)
    wait_until(lambda: client.get(spared) == b"old")
    assert not client.get_many(failed)


def listed_keys(*holders):
    return sum(
        (holder.get(f"{MAP}/missed/{number:08x}") or b"").count(b"\n")
        for holder in holders
        for number in lists_on(holder).values()
    )


def test_a_change_waits_for_every_file(start_proxy, fleet, connect):
    first, second = (start_proxy(without(fleet, "c")) for _ in range(2))
    fill(connect(first), "old")
    first.reload(fleet, wait=False)
    first.wait_for_log(f":{second.port}, which has another file")
    fill(connect(first), "new")
    assert_all_are(connect(second), b"new")
    assert not connect(fleet["c"]).get_many(KEYS)
    second.reload(fleet)
    first.wait_for_log("the change is in force")
    settle(fleet["a"])
    assert connect(fleet["c"]).get_many(KEYS)
    assert_all_are(connect(first), b"new")


def test_a_rolling_deploy_changes_the_pool_at_the_last_stop(start_proxy, fleet, connect):
    old = start_proxy(without(fleet, "c"))
    fill(connect(old), "old")
    new = start_proxy(fleet)
    fill(connect(new), "new")
    assert_all_are(connect(old), b"new")
    old.stop()
    new.wait_for_log("hand-over finished")
    assert_all_are(connect(new), b"new")
    assert connect(fleet["c"]).get_many(KEYS)


def test_a_frozen_proxy_catches_up(start_proxy, fleet, connect):
    sleeper, other = (start_proxy(without(fleet, "c")) for _ in range(2))
    late = connect(sleeper)
    fill(late, "old")
    sleeper.freeze()
    other.reload(fleet)
    settle(fleet["a"])
    fill(connect(other), "new")
    late.send(f"get {' '.join(KEYS)}\r\n")
    sleeper.thaw()
    assert dict(late.read_values()) == dict.fromkeys((key.encode() for key in KEYS), b"new")
    assert {late.delete(key) for key in KEYS[:200]} == {b"DELETED"}
    assert not connect(other).get_many(KEYS[:200])


@pytest.fixture
def outdated(start_proxy, fleet, connect):
    """A frozen proxy, its client, and a key that has left a dead server meanwhile."""
    sleeper = start_proxy(fleet, pool={"timeout": "20s", "deadline": "2s"})
    other = start_proxy(fleet, pool={"timeout": "20s"})
    late, [key] = connect(sleeper), sleeper.keys_on("c")
    fleet["c"].kill()
    late.command("flush_all")  # a server that misses one goes out
    sleeper.wait_for_log("is out")
    sleeper.freeze()
    other.reload(without(fleet, "c"), pool={"handover": "off"})
    settle(fleet["a"])
    assert connect(other).set(key, "old") == b"STORED"
    return sleeper, late, key


def test_a_proxy_that_wakes_looks_past_a_dead_owner(outdated):
    sleeper, late, key = outdated
    late.send(f"get {key}\r\n")
    sleeper.thaw()
    assert dict(late.read_values()) == {key.encode(): b"old"}


def test_a_write_that_fails_on_waking_hides_the_value_at_a_new_owner(outdated, fleet):
    sleeper, late, key = outdated
    for name in "ab":
        fleet[name].freeze()
    late.send(f"delete {key}\r\n")
    sleeper.thaw()
    assert late.read_line().startswith(b"SERVER_ERROR")
    for name in "ab":
        fleet[name].thaw()
    sleeper.wait_for_log("the map has another placement")
    wait_until(lambda: late.set("another", "1") == b"STORED", "it to serve")
    assert late.get(key) is None


def test_a_flush_that_fails_on_waking_hides_the_value_at_a_new_server(start_proxy, fleet, connect):
    sleeper = start_proxy(without(fleet, "c"), pool={"timeout": "20s", "deadline": "2s"})
    other = start_proxy(without(fleet, "c"), pool={"timeout": "20s"})
    late = connect(sleeper)
    sleeper.freeze()
    other.reload(fleet)
    settle(fleet["a"])
    [key] = other.keys_on("c")
    assert connect(other).set(key, "old") == b"STORED"
    for name in "ab":
        fleet[name].freeze()
    late.send("flush_all\r\n")
    sleeper.thaw()
    assert late.read_line().startswith(b"SERVER_ERROR")
    for name in "ab":
        fleet[name].thaw()
    sleeper.wait_for_log("the map has another placement")
    wait_until(lambda: late.set("another", "1") == b"STORED", "it to serve")
    assert late.get(key) is None


def test_staggered_reloads_under_load(start_proxy, fleet, connect):
    proxies = [start_proxy(without(fleet, "c"), lease="500ms") for _ in range(3)]
    clients = [connect(proxy) for proxy in proxies]
    fill(clients[0], "0")
    faults, done = [], threading.Event()

    def check():
        turn = 0
        while not done.is_set():
            turn += 1
            keys, value = KEYS[turn % 30 :: 30], str(turn).encode()
            fill(clients[turn % 3], value, keys)
            found = clients[(turn + 1) % 3].get_many(keys)
            faults.extend((key, turn, found.get(key)) for key in keys if found.get(key) != value)

    checker = threading.Thread(target=check)
    checker.start()
    for servers in (fleet, without(fleet, "b")):
        for proxy in proxies:
            proxy.reload(servers, wait=proxy is proxies[-1])
            time.sleep(0.2)
        settle(fleet["a"])
    assert checker.is_alive()
    done.set()
    checker.join()
    assert not faults


@pytest.mark.parametrize("setting", [{"replicas": 2}, {"failover": "1m"}])
def test_a_server_goes_out_and_comes_back(start_proxy, fleet, connect, setting):
    first, second = (start_proxy(fleet, pool={"timeout": "300ms", **setting}) for _ in range(2))
    one, other = connect(first), connect(second)
    written, spared = KEYS[:1000], KEYS[1000:]
    fill(one, "old")
    fleet["b"].freeze()
    fill(one, "new", written) if "replicas" in setting else first.wait_for_log("is out")
    second.wait_for_log("is out")
    fill(one, "new", written)
    assert_all_are(other, b"new", written)
    fleet["b"].thaw()
    second.wait_for_log("is back in")
    assert set(other.get_many(written).values()) == {b"new"}
    assert_all_are(other, b"old", spared)


def test_a_server_is_cleaned_if_its_debtor_has_gone(start_proxy, fleet, connect):
    first, second = (start_proxy(fleet, pool={"timeout": "300ms", "replicas": 2}) for _ in range(2))
    fill(connect(first), "old")
    fleet["b"].freeze()
    first.wait_for_log("is out")
    fill(connect(first), "new")
    first.kill()
    fleet["b"].thaw()
    second.wait_for_log("is back in")
    assert_all_are(connect(second), b"new")


def test_a_sweep_waits_for_a_frozen_server(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"timeout": "200ms"})
    client = connect(proxy)
    keys = [f"key{number}" for number in range(30000)]
    fill(client, "kept", keys)
    proxy.reload(without(fleet, "c"))
    wait_until(lambda: fleet["c"].stat("delete_hits") > 500)
    fleet["c"].freeze()
    proxy.wait_for_log("has keys to hand over")
    fleet["c"].thaw()
    proxy.wait_for_log("hand-over finished")
    assert_all_are(client, b"kept", keys)


def test_a_flush_is_final(client):
    fill(client, "old")
    assert client.command("flush_all") == b"OK"
    assert client.command("flush_all 600") == b"OK"
    assert not client.get_many(KEYS)


def test_a_delayed_flush_outlives_the_proxy_and_a_server(start_proxy, fleet, connect):
    proxy = start_proxy(fleet)
    assert connect(proxy).command("flush_all 4") == b"OK"
    proxy.kill()
    fleet["b"].kill()
    fleet["b"].start()
    proxy.start()
    client = connect(proxy)
    fill(client, "doomed")
    wait_until(lambda: not client.get_many(KEYS))
    fill(client, "later")
    assert_all_are(client, b"later")


def test_clients_cannot_touch_the_map(client, fleet):
    assert client.set("key", "value") == b"STORED"
    assert map_on(fleet["a"])["format"] == 1
    assert client.get(MAP) is None
    assert client.set(MAP, "{}").startswith(b"SERVER_ERROR")
    assert client.delete(MAP).startswith(b"SERVER_ERROR")


def test_two_addresses_of_one_server_hold_up_no_change(start_proxy, start_memcached, connect):
    twin = start_memcached("-l", "127.0.0.2")
    servers = {"a": twin, "b": f"127.0.0.2:{twin.port}"}
    proxy = start_proxy(servers)
    client = connect(proxy)
    fill(client, "kept")
    proxy.reload({**servers, "c": start_memcached()})
    proxy.wait_for_log("hand-over finished")
    assert_all_are(client, b"kept")


def test_a_newer_map_is_refused(start_proxy, fleet, connect):
    for server in fleet.values():
        assert connect(server).set(MAP, '{"format": 2}', flags=7) == b"STORED"
    proxy = start_proxy(fleet)
    proxy.wait_for_log("has a map from a newer release")
    assert connect(proxy).set("key", "value").startswith(b"SERVER_ERROR")
    assert [map_on(server) for server in fleet.values()] == [{"format": 2}] * 3


def test_a_damaged_map_is_replaced(proxy, client, fleet, connect):
    fill(client, "kept")
    assert connect(fleet["b"]).set(MAP, '{"format": 1, "epoch": "', flags=7) == b"STORED"
    proxy.wait_for_log("has a damaged map")
    wait_until(lambda: fleet["b"].get(MAP) == fleet["a"].get(MAP))
    assert_all_are(client, b"kept")


def test_proxies_that_name_a_pool_differently_share_its_map(start_proxy, fleet, connect):
    def text(name, servers):
        lines = [f"server = {server.address} name={name}" for name, server in servers.items()]
        return "\n".join(["[proxy]", "listen = {listen}", f"[pool {name}]", *lines])

    first = start_proxy(text=text("one", without(fleet, "c")))
    second = start_proxy(text=text("two", without(fleet, "c")))
    fill(connect(first), "kept")
    first.reload(text=text("one", fleet), wait=False)
    first.wait_for_log("has another file")
    second.reload(text=text("two", fleet))
    settle(fleet["a"])
    assert_all_are(connect(second), b"kept")


def test_a_change_goes_on_when_its_leader_dies(start_proxy, fleet, connect):
    proxies = [start_proxy(without(fleet, "c"), lease="500ms") for _ in range(2)]
    fill(connect(proxies[0]), "kept")
    for proxy in proxies:
        proxy.reload(fleet, wait=False)
    wait_until(lambda: map_on(fleet["a"]).get("stage") == "learning")
    proxies[0].kill()
    proxies[1].wait_for_log("hand-over finished")
    assert_all_are(connect(proxies[1]), b"kept")


def test_all_servers_are_replaced_after_they_have_died(start_proxy, start_memcached, connect):
    dead, new = start_memcached(), start_memcached()
    fill(connect(new), "ancient")
    proxy = start_proxy([dead])
    client = connect(proxy)
    fill(client, "old")
    dead.kill()
    proxy.reload([new])
    assert not client.get_many(KEYS)
    fill(client, "new")
    assert_all_are(client, b"new")


def flags_on(server):
    with server.client() as client:
        return int(client.command(f"mg {MAP} f").split()[1][1:])


def test_one_damaged_copy_spares_the_others(proxy, client, fleet, connect):
    fill(client, "kept")
    wait_until(lambda: all(map_on(server).get("written") for server in fleet.values()))
    proxy.stop()
    first = min(fleet.values(), key=lambda server: server.address)
    text = first.get(MAP)
    connect(first).set(MAP, text[:100], flags=flags_on(first))
    proxy.start()
    assert_all_are(connect(proxy), b"kept")
    assert map_on(first)["lineage"] == json.loads(text)["lineage"]


def test_a_map_with_a_bad_address_is_damaged(proxy, client, fleet, connect):
    fill(client, "kept")
    bad = map_on(fleet["a"])
    bad |= {"epoch": bad["epoch"] + 9, "id": 5000}
    server = bad["placements"][0][0]["servers"][1]
    server["address"] = server["address"].replace(":", ":0")
    connect(fleet["a"]).set(MAP, json.dumps(bad), flags=5000)
    proxy.wait_for_log("has a damaged map")
    assert_all_are(client, b"kept")


def test_a_damaged_roll_call_holds_up_no_change(proxy, client, fleet, connect):
    fill(client, "kept")
    for server in fleet.values():
        connect(server).set(f"{MAP}/roll", "1 1 0 0 0 0,0,0,0 x" + "\n" * 65000, flags=9)
    proxy.reload(without(fleet, "c"))
    assert_all_are(client, b"kept")


def test_a_slow_server_of_another_pool_is_not_cleaned(start_proxy, fleet, connect):
    theirs = connect(start_proxy({"c": fleet["c"]}, lease="2s"))
    fill(theirs, "theirs")
    proxy = start_proxy(without(fleet, "c"), pool={"timeout": "5s", "auto_flush": "yes"})
    fill(connect(proxy), "ours")
    proxy.reload(fleet, wait=False)
    proxy.wait_for_log("has another pool's map")
    fleet["c"].freeze()
    reads = fleet["a"].stat("cmd_get")
    wait_until(lambda: fleet["a"].stat("cmd_get") > reads + 10)
    fleet["c"].thaw()
    wait_until(lambda: fleet["a"].stat("cmd_get") > reads + 30)
    assert_all_are(theirs, b"theirs")


def test_a_proxy_joins_those_that_have_started_on_its_new_servers(start_proxy, fleet, connect):
    old, new = start_proxy({"a": fleet["a"]}), start_proxy(without(fleet, "a"))
    clients = connect(old), connect(new)
    fill(clients[1], "replaced")
    fill(clients[0], "latest")
    old.reload(without(fleet, "a"), wait=False)
    old.wait_for_log("is back in")
    settle(fleet["b"])
    assert [client.get_many(KEYS) for client in clients] == [{}, {}]
    fill(clients[0], "shared")
    wait_until(lambda: len(clients[1].get_many(KEYS)) == len(KEYS))
    assert_all_are(clients[1], b"shared")


def test_a_flush_that_is_due_at_once_holds_up_no_change(start_proxy, fleet, connect):
    proxies = [start_proxy(without(fleet, "c"), lease="1500ms") for _ in range(2)]
    clients = [connect(proxy) for proxy in proxies]
    fill(clients[0], "flushed")
    for proxy in proxies:
        proxy.reload(fleet, wait=False)
    wait_until(lambda: "claimer" in map_on(fleet["a"]))
    clients[1].command("flush_all 1")
    proxies[1].wait_for_log("hand-over finished", timeout=60)
    assert clients[0].get_many(KEYS) == {}


def test_proxies_of_one_name_take_a_server_out(start_proxy, fleet, connect):
    port = free_port()
    proxies = [
        start_proxy(fleet, pool={"replicas": 2}, proxy={"listen": f"127.0.0.{host}:{port}"})
        for host in (1, 2)
    ]
    fill(connect(proxies[0]), "old")
    fleet["b"].kill()
    fill(connect(proxies[0]), "new")
    assert_all_are(connect(proxies[1]), b"new")


def test_a_full_server_holds_up_no_change(start_proxy, start_memcached, connect):
    servers = {"a": start_memcached(), "b": start_memcached("-M", "-m", "2", "-I", "512k")}
    proxy = start_proxy(servers)
    connect(proxy).set("key", "value")
    wait_until(lambda: map_on(servers["b"]).get("written"))
    size, direct, numbers = len(servers["b"].get(MAP)), connect(servers["b"]), itertools.count()
    for length in (size, size + 40):
        while direct.set(f"filler{next(numbers):012}", "x" * length) == b"STORED":
            pass
    proxy.reload({**servers, "c": start_memcached()})
    assert proxy.log.count("does not store the map") < 5


def test_a_failed_write_that_no_list_has_room_for_takes_its_server_out(
    start_proxy, start_memcached, connect
):
    servers = {"a": start_memcached("-M", "-m", "2", "-I", "512k"), "b": start_memcached()}
    proxy = start_proxy(servers)
    client, [key] = connect(proxy), proxy.keys_on("b")
    client.set(key, "old")
    wait_until(lambda: map_on(servers["a"]).get("written"))
    direct, numbers = connect(servers["a"]), itertools.count()
    for length in range(10, 70, 10):
        while direct.set(f"filler{next(numbers):012}", "x" * length) == b"STORED":
            pass
    servers["b"].kill()
    fail_writes(client, [key])
    [outage] = wait_until(lambda: map_on(servers["a"])["outages"])
    assert outage["server"] == servers["b"].address and not lists_on(servers["a"])


@pytest.mark.parametrize("index", ["no JSON", "[1]", '{"nowhere": 1}', '{"ADDRESS": 1, "0": "x"}'])
def test_a_damaged_index_of_lists_is_replaced(start_proxy, fleet, connect, index):
    proxy = start_proxy(fleet)
    host, port = fleet["b"].address.split(":")
    for server in fleet.values():
        connect(server).set(f"{MAP}/missed", index.replace("ADDRESS", f"{host}:0{port}"))
    restart(proxy)
    client, [key] = connect(proxy), proxy.keys_on("b")
    assert client.set(key, "old") == b"STORED"
    fleet["b"].kill()
    fail_writes(client, [key])
    indexes = [fleet["a"], fleet["c"]]
    wait_until(lambda: any(fleet["b"].address.encode() in i.get(f"{MAP}/missed") for i in indexes))


def test_a_restart_without_the_previous_hash_key_serves(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"hash": "siphash", "hash_key": "1" * 32, "sweep": "no"})
    fill(connect(proxy), "old")
    proxy.reload(pool={"hash_key": "2" * 32})
    wait_until(lambda: map_on(fleet["a"]).get("stage") == "moving")
    restart(proxy)
    client = connect(proxy)
    wait_until(lambda: client.set("key", "value") == b"STORED")


def test_a_server_that_returns_gains_keys_only_once_it_is_back_in(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"handover": "1h"}, lease="1s")
    fill(connect(proxy), "old")
    fleet["c"].kill()
    proxy.reload(without(fleet, "c"))
    proxy.wait_for_log("is out", "hand-over started")
    wait_until(lambda: map_on(fleet["a"])["outages"] and map_on(fleet["a"])["stage"] == "moving")
    fleet["c"].start()
    since = len(proxy.log)
    proxy.reload(fleet)
    assert "is back in" in proxy.log[since:].partition("the change is in force")[0]
