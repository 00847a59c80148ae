"""A server that gets keys back still has its copies of them, and must not serve those."""

import re

import pytest
from harness import wait_until
from outages import DOWN, Relay, bring_back, take_away, wait_until_cleaned
from resizing import (
    HANDOVER,
    SWEEP,
    SlowPath,
    assert_on_owners_alone,
    holders,
    numbered,
    pick,
    resize,
    wait_for_handover_to_end,
    wait_for_sweep,
)

meta = pytest.mark.needs("meta")
PLAIN = {"timeout": "1m", "vnodes": 256}
OLD, NEW = numbered(400), numbered(400, "new")


@pytest.fixture
def servers(start_memcached):
    return {name: start_memcached() for name in "abcd"}


@pytest.fixture
def start(start_proxy, connect):
    """Returns a proxy, and a client that has stored the old values through it."""

    def start(lines, proxy=None, **pool):
        proxy = start_proxy(lines, proxy=proxy, pool=PLAIN | pool, admin=True)
        client = connect(proxy)
        client.set_many(OLD)
        return proxy, client

    return start


def unmoved(*placements):
    """The keys that have the same owner in all of them."""
    return [key for key in placements[0] if len({each[key] for each in placements}) == 1]


def old_copies(servers):
    """The keys whose old value is still on some server."""
    found = set()
    for server in servers.values():
        with server.client() as client:
            found |= {key for key, value in client.get_many(OLD).items() if value == OLD[key]}
    return sorted(found)


def roll_back(proxy, client, other_lines, **other_pool):
    """Overwrites every key under another placement. Returns the keys that never moved."""
    lines, pool, before = proxy.servers, proxy.pool_settings, proxy.locate(OLD)
    resize(proxy, other_lines, pool=other_pool)
    between = proxy.locate(OLD)
    client.set_many(NEW)
    resize(proxy, lines, pool=dict.fromkeys(other_pool) | pool)
    return unmoved(before, between)


DISTRIBUTIONS = {
    "ring": {},
    **{
        name: {"distribution": name, "hash": "md5", "vnodes": None}
        for name in ("ketama", "ketama_unweighted", "modula")
    },
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("names", ["abcd", "ac"], ids=["added", "removed"])
def test_a_rollback_keeps_only_the_keys_that_never_moved(start, servers, distribution, names):
    proxy, client = start(pick(servers, "abc"), **DISTRIBUTIONS[distribution])
    stayed = roll_back(proxy, client, pick(servers, names))
    assert len(stayed) > 10 and len(old_copies(servers)) > 10
    assert client.get_many(OLD) == pick(NEW, stayed)

    newest = numbered(400, "newest")
    client.set_many(newest)
    assert client.get_many(OLD) == newest
    assert [server.stat("cmd_flush") for server in servers.values()] == [0] * 4


@meta
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_rollback_after_a_handover_has_ended_moves_the_new_values(start, servers, distribution):
    proxy, client = start(pick(servers, "abc"), handover="1ms", **DISTRIBUTIONS[distribution])
    resize(proxy, servers)
    wait_for_handover_to_end(proxy)
    client.set_many(NEW)
    assert len(old_copies(servers)) > 10
    resize(proxy, pick(servers, "abc"), pool=HANDOVER)
    assert client.get_many(OLD) == NEW


@meta
def test_a_rollback_within_a_handover_keeps_every_hit(start, servers):
    proxy, client = start(pick(servers, "abc"), **HANDOVER)
    resize(proxy, servers)
    written = numbered(200, "new")
    client.set_many(written)
    resize(proxy, pick(servers, "abc"))
    assert client.get_many(OLD) == OLD | written


@pytest.mark.parametrize(
    "weight, pool",
    [(3, {}), (0, {}), (1, {"hash": "md5"}), (1, {"vnodes": 64}), (1, {"hash_tag": "y1"})],
    ids=["heavier", "drained", "hash", "vnodes", "hash_tag"],
)
def test_a_setting_is_changed_and_changed_back(start, servers, weight, pool):
    proxy, client = start(servers)
    lines = servers | {"a": f"{servers['a'].address} weight={weight}"}
    stayed = roll_back(proxy, client, lines, **pool)
    assert old_copies(servers)
    assert client.get_many(OLD) == pick(NEW, stayed)


@meta
def test_a_replica_that_returns_is_refilled_with_the_new_value(start, servers):
    proxy, client = start(servers, replicas=2)
    roll_back(proxy, client, servers, replicas=1)
    assert old_copies(servers) == sorted(OLD)
    owners = proxy.locate(OLD)
    assert client.get_many(OLD) == NEW

    servers["a"].kill()
    survivors = {key: value for key, value in NEW.items() if owners[key] != "a"}
    hits = client.get_many(OLD)
    assert survivors.items() <= hits.items() <= NEW.items()


def two_pools(servers, prefix, main="ab"):
    def lines(names):
        return "".join(f"server = {servers[name].address} name={name}\n" for name in names)

    return (
        f"[proxy]\nlisten = {{listen}}\nthreads = 2\n[pool main]\ntimeout = 1m\n{lines(main)}"
        f"[pool other]\ntimeout = 1m\nprefix = {prefix}\n{lines('c')}"
    )


def test_a_prefix_is_changed_and_changed_back(start_proxy, connect, servers):
    proxy = start_proxy(text=two_pools(servers, "key1"))
    client = connect(proxy)
    client.set_many(OLD)
    resize(proxy, text=two_pools(servers, "key2"))
    client.set_many(NEW)
    resize(proxy, text=two_pools(servers, "key1"))
    stayed = [key for key in OLD if not key.startswith(("key1", "key2"))]
    assert client.get_many(OLD) == pick(NEW, stayed)


@pytest.mark.threads
def test_twenty_flaps(start, servers):
    proxy, client = start(pick(servers, "abc"))
    cold = dict.fromkeys((f"cold{number}" for number in range(200)), b"written once")
    client.set_many(cold)
    keys = [*OLD, *cold]
    before = proxy.locate(keys)
    resize(proxy, servers)
    stayed = unmoved(before, proxy.locate(keys))

    for flap, names in enumerate(["abc", "abcd"] * 20):
        items = numbered(400, f"flap {flap} ")
        client.set_many(items)
        resize(proxy, pick(servers, names))
        assert client.get_many(keys) == pick(items | cold, stayed), flap


def test_twenty_scale_outs_and_the_way_back(start, start_memcached):
    servers = {f"s{number}": start_memcached() for number in range(24)}
    names = list(servers)
    proxy, client = start(pick(servers, names[:4]))
    first = proxy.locate(OLD)
    for count in range(5, 25):
        resize(proxy, pick(servers, names[:count]))
    stayed = unmoved(first, proxy.locate(OLD))
    assert len(stayed) > 30 and client.get_many(OLD) == pick(OLD, stayed)

    client.set_many(NEW)
    for count in range(23, 3, -1):
        resize(proxy, pick(servers, names[:count]))
        assert client.get_many(OLD).items() <= NEW.items(), count
    # Twenty marks are more than a server keeps apart, which may cost hits, but only until a write.
    client.set_many(NEW)
    assert client.get_many(OLD) == NEW


CLASSIC = [
    *("get {key}", "gets {key}", "get {key} absent {key}", "gat 100 {key}", "gats 100 {key}"),
    *(verb + " {key} 0 0 1\r\n5" for verb in ("set", "add", "replace", "append", "prepend")),
    *("cas {key} 0 0 1 {token}\r\n5", "incr {key} 1", "decr {key} 1", "touch {key} 100"),
    *("delete {key}", "add {key} 0 0 1 noreply\r\n5", "incr {key} 1 noreply"),
]
META = [
    *("mg {key} " + flags for flags in ("v", "v c", "s t k O1", "v q", "v T100", "v N100")),
    *(f"ms {{key}} 1 {flags}\r\n5" for flags in ("ME", "MR", "MA", "MP", "C{token}", "C{token} I")),
    *("md {key}", "md {key} I T100", "md {key} C{token}", "me {key}"),
    *("ma {key} " + flags for flags in ("v", "v MD", "v N100 J40", "v T100")),
]


@pytest.mark.parametrize(
    "requests, pool",
    [
        pytest.param(CLASSIC, {}, id="classic"),
        pytest.param(META, {}, id="meta", marks=meta),
        pytest.param(CLASSIC + META, HANDOVER, id="handover", marks=meta),
        pytest.param(CLASSIC + META, {"replicas": 2}, id="replicas", marks=meta),
    ],
)
def test_every_command_takes_an_old_copy_for_absent(
    start, start_memcached, connect, servers, requests, pool
):
    proxy, client = start(pick(servers, "abc"), replicas=pool.get("replicas"))
    client.set_many(dict.fromkeys(OLD, "7"))
    found = client.exchange(f"gets {' '.join(OLD)}\r\n").decode()
    tokens = dict(re.findall(r"VALUE (\S+) 0 1 (\d+)", found))
    resize(proxy, servers)
    client.exchange("".join(f"delete {key}\r\n" for key in OLD))
    resize(proxy, pick(servers, "abc"), pool=pool)
    keys = [key for key, names in holders(servers, OLD).items() if names]
    assert len(keys) >= len(requests)

    empty = connect(start_memcached())
    for key, request in zip(keys, requests):
        text = f"{request}\r\nget {key}\r\n".format(key=key, token=tokens[key])
        assert client.exchange(text) == empty.exchange(text), request


@meta
def test_a_reply_does_not_show_the_token_that_the_proxy_asked_for(
    start, start_memcached, connect, servers
):
    proxy, client = start(pick(servers, "abc"))
    roll_back(proxy, client, servers)
    key = old_copies(servers)[0]
    requests = f"set {key} 9 0 2\r\nhi\r\nget {key} absent {key}\r\n"
    requests += "".join(f"mg {key} {flags}\r\n" for flags in ("v", "s", "k f v Oc1", "v q"))
    assert client.exchange(requests) == connect(start_memcached()).exchange(requests)

    token = client.exchange(f"gets {key}\r\n").split()[4].decode()
    assert client.command(f"mg {key} c") == f"HD c{token}".encode()
    assert client.command(f"me {key}").startswith(b"ME ")
    assert client.command(f"cas {key} 0 0 1 {token}", "x") == b"STORED"


def test_no_scratch_key_stays(start, servers):
    proxy, client = start(pick(servers, "abc"))
    roll_back(proxy, client, servers)
    client.get_many(OLD)
    stored = sum(map(len, holders(servers, OLD).values()))
    assert sum(server.stat("delete_hits") for server in servers.values()) >= 3
    wait_until(lambda: sum(server.stat("curr_items") for server in servers.values()) == stored)


@pytest.fixture
def paths(cleanup, servers):
    return {name: cleanup.enter_context(SlowPath(server)) for name, server in servers.items()}


def verbs_for(client, paths, keys):
    """The commands that the servers get for one read of `keys`."""
    for path in paths.values():
        path.requests.clear()
    client.get_many(keys)
    sent = b"".join(path.requests for path in paths.values())
    return set(re.findall(rb"^(\w+) key", sent, re.M))


def test_a_restart_voids_the_watermark(start, servers, paths):
    proxy, client = start(pick(paths, "abc"))
    roll_back(proxy, client, paths)
    regained = old_copies(pick(servers, "a"))
    assert verbs_for(client, paths, regained) == {b"gets"}

    servers["a"].restart()
    wait_until(lambda: client.set(regained[0], "fresh") == b"STORED")
    assert client.get_many(regained) == {regained[0]: b"fresh"}
    assert verbs_for(client, paths, regained) == {b"get"}


@meta
def test_a_completed_sweep_retires_the_watermark(start, servers, paths):
    proxy, client = start(pick(paths, "abc"))
    resize(proxy, paths)
    client.set_many(NEW)
    for key in old_copies(servers)[::2]:
        assert client.delete(key) == b"DELETED"
    items = client.get_many(OLD)
    resize(proxy, pick(paths, "abc"), pool=SWEEP)
    wait_for_sweep(proxy)
    assert not old_copies(servers)

    resize(proxy, pool={"handover": None, "sweep": None})
    wait_for_handover_to_end(proxy)
    assert verbs_for(client, paths, OLD) == {b"get"}
    assert client.get_many(OLD) == items
    assert_on_owners_alone(proxy, servers, items)


@meta
def test_a_reply_that_is_on_its_way_when_the_watermark_retires_is_judged(start, paths):
    proxy, client = start(pick(paths, "a"))
    stayed = roll_back(proxy, client, pick(paths, "ab"))
    sweep = paths["a"].hold("^lru_crawler")
    resize(proxy, pick(paths, "ac"), pool=SWEEP)
    sweep.wait()
    key = next(
        key for key, owner in proxy.locate(OLD).items() if owner == "a" and key not in stayed
    )

    reply = paths["a"].catch(f"^VALUE {key} ", client, f"get {key}\r\n")
    sweep.release()
    wait_for_sweep(proxy)
    reply.release()
    assert client.read_line() == b"END"


def test_a_pool_that_never_changed_sends_nothing_extra(start_proxy, connect, paths):
    proxy = start_proxy(text=two_pools(paths, "k"))
    client = connect(proxy)
    for main in "abd", "a", "ab":
        resize(proxy, text=two_pools(paths, "k", main))
    requests = [b"add k 0 0 1\r\n1\r\n", b"incr k 1\r\n", b"get k\r\n", b"delete k\r\n"]
    for request in requests:
        client.exchange(request)
    assert paths["c"].requests.replace(b"version\r\n", b"") == b"".join(requests)


def test_a_scale_out_costs_the_reads_nothing(start, paths):
    proxy, client = start(pick(paths, "abc"))
    resize(proxy, paths)
    assert verbs_for(client, paths, OLD) == {b"get"}
    assert not any(b"mcring:watermark" in path.requests for path in paths.values())


def test_a_server_without_tokens_gets_a_warning(start, start_memcached, servers):
    tokenless = start_memcached("-C")
    proxy, client = start({"a": tokenless, "b": servers["b"]})
    assert "-C" not in proxy.log
    roll_back(proxy, client, pick(servers, "b"))
    client.set_many(NEW)
    assert client.get_many(OLD) == NEW
    warning = proxy.wait_for_log("no CAS tokens")
    assert all(words in warning for words in ("warning", tokenless.address, "flush", "-C"))


@pytest.mark.needs("E")
def test_a_client_that_chooses_tokens_gets_a_warning(start, servers):
    proxy, client = start(pick(servers, "abc"))
    assert client.command("ms chosen 1 E99999999", "x") == b"HD"
    assert "flag E" not in proxy.log
    roll_back(proxy, client, servers)
    client.get_many(OLD)
    warning = proxy.wait_for_log("flag E")
    assert "warning" in warning and "flush" in warning


@meta
def test_three_passes_bring_a_server_back_and_keep_their_hits(start, servers, tmp_path):
    proxies, clients = zip(*(start(servers) for _ in range(2)))
    files = {}
    for names in "abc", "abcd":
        files[names] = tmp_path / f"{names}.ini"
        lines = (f"server = {servers[name].address} name={name}\n" for name in names)
        files[names].write_text("[pool main]\nvnodes = 256\n" + "".join(lines))
    for proxy in proxies:
        resize(proxy, pick(servers, "abc"))
    for client in clients:
        client.get_many(OLD)
    clients[0].set_many(NEW)
    assert len(old_copies(servers)) > 50

    items, keys = dict(NEW), iter(NEW)
    for names, other in ("abc", files["abcd"]), ("abcd", files["abc"]), ("abcd", None):
        for proxy in proxies:
            resize(proxy, pick(servers, names), proxy={"handover_with": other}, pool=HANDOVER)
            for writer, reader in clients, clients[::-1]:
                written = {next(keys): names.encode() for _ in range(20)}
                writer.set_many(written)
                assert reader.get_many(written) == written
                items |= written
    assert [client.get_many(OLD) for client in clients] == [items, items]


def test_a_stand_in_does_not_serve_what_it_once_owned(start, servers):
    proxy, client = start(pick(servers, "abc"), failover="1h")
    resize(proxy, servers)
    client.set_many(NEW)
    moved = old_copies(servers)
    servers["d"].kill()
    wait_until(lambda: client.stats() and not proxy.metric("mcring_server_up", server="d"))

    assert client.get_many(OLD) == pick(NEW, set(OLD) - set(moved))
    lock, counter, *others = moved
    assert client.set(lock, "mine", verb="add") == b"STORED"
    assert client.command(f"incr {counter} 1") == b"NOT_FOUND"
    client.set_many(pick(NEW, others))
    assert client.get_many(moved) == pick(NEW, others) | {lock: b"mine"}


@pytest.mark.parametrize("auto_flush", ["no", "yes"])
def test_a_healthy_stand_in_keeps_its_keys_when_the_records_are_full(
    start, cleanup, servers, auto_flush
):
    lines = servers | {"a": cleanup.enter_context(Relay(servers["a"]))}
    proxy, client = start(
        pick(lines, "abc"), {"memory_limit": "1M"}, failover="1h", auto_flush=auto_flush
    )
    before = proxy.locate(OLD)
    keys = proxy.keys_on("a", 1200, prefix="k" * 240)
    take_away(proxy, "a")

    def write_all(value):
        replies = client.exchange("".join(f"set {key} 0 0 1\r\n{value}\r\n" for key in keys))
        return set(replies.splitlines())

    assert write_all(1) == {b"STORED", DOWN}
    resize(proxy, lines)
    write_all(2)
    healthy = [key for key in unmoved(before, proxy.locate(OLD)) if before[key] != "a"]
    assert client.get_many(healthy) == pick(OLD, healthy)
    assert set(client.get_many(keys).values()) == {b"2"}

    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert client.get_many(healthy) == pick(OLD, healthy)
    assert [servers[name].stat("cmd_flush") for name in "bcd"] == [0, 0, 0]
