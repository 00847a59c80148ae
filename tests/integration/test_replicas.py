"""Copies of each key in several zones."""

import pytest
from harness import run_mcring, wait_until
from outages import wait_until_in
from resizing import (
    HANDOVER,
    SWEEP,
    SlowPath,
    answers_soon,
    holders,
    numbered,
    pick,
    resize,
    wait_for_sweep,
)

REPLICAS = {"replicas": 2, "timeout": "1m"}
ITEMS = numbered(600)
REQUESTS = "mcring_server_requests_total"


@pytest.fixture
def servers(start_memcached):
    """Named for their zones."""
    return {zone + number: start_memcached() for zone in "xyz" for number in "12"}


def zoned(servers):
    return {name: f"{server.address} zone={name[0]}" for name, server in servers.items()}


@pytest.fixture
def proxy(start_proxy, servers):
    return start_proxy(zoned(servers), pool=REPLICAS, admin=True)


def replicas_of(proxy, keys):
    lines = run_mcring("locate", "-c", proxy.path, *keys).stdout.splitlines()
    return {row[0]: row[1::2] for row in (line.split("\t") for line in lines)}


def assert_on_replicas_alone(proxy, servers, keys):
    assert holders(servers, keys) == {
        k: set(names) for k, names in replicas_of(proxy, keys).items()
    }


@pytest.fixture
def pair(proxy, servers):
    """The two servers of "key", in order."""
    return [servers[name] for name in replicas_of(proxy, ["key"])["key"]]


@pytest.mark.parametrize("count", [2, 3, 4])
def test_copies_are_where_locate_says_in_as_many_zones_as_can_be(proxy, client, servers, count):
    resize(proxy, pool={"replicas": count})
    client.set_many(ITEMS)
    assert_on_replicas_alone(proxy, servers, ITEMS)
    replicas = replicas_of(proxy, ITEMS)
    for names in replicas.values():
        assert (len(set(names)), len({name[0] for name in names})) == (count, min(count, 3))
    listed = proxy.http("/locate?key=key0").json()["replicas"]
    assert [server["server"] for server in listed] == replicas["key0"]


def test_check_warns_of_too_few_zones_and_refuses_failover(proxy):
    proxy.pool_settings = {"replicas": 4}
    proxy.write_config()
    result = run_mcring("check", proxy.path)
    assert result.returncode == 0 and "zones" in result.stderr
    proxy.pool_settings = REPLICAS | {"failover": "1m"}
    proxy.write_config()
    result = run_mcring("check", proxy.path)
    assert result.returncode == 1 and "failover" in result.stderr and "replicas" in result.stderr


@pytest.mark.parametrize("write", ["set key 0 0 1\r\n2", "incr key 1", "delete key"])
@pytest.mark.parametrize("slow", "ab")
def test_a_write_is_answered_once_every_copy_has_it(
    start_proxy, connect, cleanup, fleet, slow, write
):
    path = cleanup.enter_context(SlowPath(fleet[slow]))
    client = connect(start_proxy(pick(fleet, "ab") | {slow: path}, pool=REPLICAS))
    client.set("key", "1")
    hold = path.catch("^(set|ms|incr|delete|md) ", client, write + "\r\n")
    assert not answers_soon(client)
    hold.release()
    client.read_line()
    assert [fleet[name].get("key") for name in "ab"] == [None if "delete" in write else b"2"] * 2


def test_the_first_replica_decides_and_the_others_follow(client, connect, pair):
    first, second = map(connect, pair)
    for command, reply, value in [
        ("incr key 1", b"11", b"11"),
        ("append key 0 0 1\r\n5", b"STORED", b"105"),
        ("ma key", b"HD", b"11"),
        ("cas key 0 0 1 {}\r\n7", b"STORED", b"7"),
    ]:
        first.set("key", "10", ttl=5000, flags=3)
        second.set("key", "99")
        token = client.exchange("gets key\r\n").split()[4].decode()
        assert client.command(command.format(token)) == reply
        assert first.get("key") == second.get("key") == value
        assert first.command("mg key f") == second.command("mg key f")


def test_a_refused_token_leaves_the_other_replica_alone(client, pair, connect):
    second = connect(pair[1])
    client.set("key", "0")
    token = client.exchange("gets key\r\n").split()[4].decode()
    client.set("key", "1")
    before = second.command("mg key c")
    assert client.command(f"cas key 0 0 1 {token}", "2") == b"EXISTS"
    assert second.command("mg key c") == before != b"EN"


def test_tokens_come_from_the_replica_that_will_judge_them(proxy, client, pair):
    resize(proxy, proxy={"zone": replicas_of(proxy, ["key"])["key"][1][0]})
    client.set("key", "0")
    for value in "12":
        token = client.exchange("gets key\r\n").split()[4].decode()
        assert client.command(f"cas key 0 0 1 {token}", value) == b"STORED"
        assert client.command(f"cas key 0 0 1 {token}", "9") == b"EXISTS"
        pair[0].kill()
    assert pair[1].get("key") == b"2"


@pytest.mark.threads
def test_racing_writers_leave_equal_copies(start_proxy, connect, cleanup, fleet):
    paths = [cleanup.enter_context(SlowPath(s, 0.001, seed=name)) for name, s in fleet.items()]
    proxy = start_proxy(paths, proxy={"threads": 4}, pool=REPLICAS | {"replicas": 3})
    clients, keys = [connect(proxy) for _ in range(4)], list(numbered(300))
    for verb, client in zip(["set", "set", "append", "add"], clients):
        value = clients.index(client)
        client.send("".join(f"{verb} {key} 0 0 1 noreply\r\n{value}\r\n" for key in keys))
    assert [client.exchange("") for client in clients] == [b""] * 4
    first, *others = (connect(server).get_many(keys) for server in fleet.values())
    assert len(first) == len(keys) and others == [first, first]


def test_reads_prefer_the_proxys_zone(proxy, client, servers):
    client.set_many(ITEMS)
    resize(proxy, proxy={"zone": "y"})
    before = {name: proxy.metric(REQUESTS, server=name) for name in servers}
    assert client.get_many(ITEMS) == ITEMS
    chosen = [
        next((name for name in names if name[0] == "y"), names[0])
        for names in replicas_of(proxy, ITEMS).values()
    ]
    assert {name: proxy.metric(REQUESTS, server=name) - before[name] for name in servers} == {
        name: chosen.count(name) for name in servers
    }


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_requests_go_on_to_the_next_replica(proxy, client, pair, fault):
    client.set("key", "1")
    resize(proxy, pool={"timeout": "500ms", "on_read_error": "error"})
    getattr(pair[0], fault)()
    assert client.get("key") == b"1"
    assert client.set("key", "2") == b"STORED"
    assert client.command("incr key 1") == b"3"
    pair[1].kill()
    assert client.command("get key").startswith(b"SERVER_ERROR")
    assert client.set("key", "4").startswith(b"SERVER_ERROR")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_replica_that_missed_a_write_is_cleaned_before_it_serves(proxy, client, pair, rank):
    client.set("key", "old")
    resize(proxy, pool={"timeout": "100ms"})
    pair[rank].freeze()
    proxy.wait_for_log(f"{pair[rank].address} is out")
    resize(proxy, pool=REPLICAS)
    since = len(proxy.log)
    assert client.set("key", "new") == b"STORED"
    pair[rank].thaw()
    proxy.wait_for_log(f"{pair[rank].address} is back in", since=since)
    assert client.get("key") == b"new"
    pair[1 - rank].kill()
    assert client.get("key") in (b"new", None)


def test_a_replica_that_came_back_empty_costs_no_hit_and_is_refilled(proxy, client, servers):
    client.set_many(ITEMS)
    resize(proxy, proxy={"zone": "x"})
    servers["x1"].restart()
    client.stats()
    wait_until_in(proxy, "x1")
    assert client.get_many(ITEMS) == ITEMS
    assert_on_replicas_alone(proxy, servers, ITEMS)
    assert (count := servers["x1"].item_count()) > 0
    wait_until(lambda: proxy.metric("mcring_replica_repairs_total") == count, "a repair for each")


def test_a_value_that_one_replica_refuses_leaves_no_old_copy(start_proxy, start_memcached, connect):
    servers = {"large": start_memcached(), "small": start_memcached("-I", "512k")}
    client = connect(start_proxy(servers, pool=REPLICAS))
    for key in numbered(8):
        client.set(key, "old")
        stored = client.set(key, "v" * 900_000) == b"STORED"
        assert client.get(key) == (b"v" * 900_000 if stored else None)
        assert servers["small"].get(key) is None


@pytest.mark.threads
@pytest.mark.parametrize("own_zone", "xy")
def test_a_zone_dies_under_load_and_no_read_notices(proxy, start_load, servers, own_zone):
    resize(proxy, proxy={"zone": own_zone}, pool={"on_read_error": "error"})
    assert start_load(proxy.port, "-k 2000 -f").result()["errors"] == 0
    load = start_load(proxy.port, "-c 8 -d 4 -k 2000 -t 2")
    wait_until(lambda: proxy.metric("mcring_hits_total") > 500)
    servers["x1"].kill()
    servers["x2"].kill()
    hits = proxy.metric("mcring_hits_total")
    result = load.result()
    assert (result["misses"], result["errors"], result["wrong"]) == (0, 0, 0)
    assert proxy.metric("mcring_hits_total") > hits and proxy.log.count("is down") == 2


@pytest.mark.parametrize("policy", [HANDOVER, SWEEP], ids=["read", "swept"])
def test_replicas_are_handed_over(proxy, client, servers, policy):
    items = numbered(3000)
    resize(proxy, zoned(pick(servers, ["x1", "y1", "z1"])), pool={"replicas": 1})
    client.set_many(items)
    for names, count in (servers, 2), (["x2", "y1", "y2"], 3), (["x1", "y1", "z2"], 2):
        resize(proxy, zoned(pick(servers, names)), pool=policy | {"replicas": count})
        if policy is SWEEP:
            wait_for_sweep(proxy)
            assert_on_replicas_alone(proxy, servers, items)
        assert client.get_many(items) == items
        items |= numbered(1000, f"with {count} on {len(names)}")
        client.set_many(pick(items, numbered(1000)))


def test_a_replica_that_freezes_as_a_write_ends_costs_no_hit(start_proxy, fleet, connect, cleanup):
    way = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy(fleet | {"a": way}, pool={"replicas": 2, "timeout": "1s"})
    [key], client = proxy.keys_on("a"), connect(proxy)
    way.hold(r"^md mcring:lock:", sees_locks=True)
    assert client.set(key, "value") == b"STORED"
    assert len(holders(fleet, [key])[key]) == 2


def test_a_write_removes_its_own_lock_whose_reply_was_lost(start_proxy, fleet, connect, cleanup):
    way = cleanup.enter_context(SlowPath(fleet["b"]))
    settings = {"replicas": 2, "timeout": "2100ms", "deadline": "1m"}
    client = connect(start_proxy({"a": fleet["a"], "b": way}, pool=settings, lease="2s"))
    assert client.set("counter", "0") == b"STORED"
    since = len(way.requests)
    way.hold(r"^HD c\d+\r")
    assert client.command("incr counter 1") == b"1"
    assert 2 <= way.requests[since:].count(b"ms mcring:lock:") <= 5
