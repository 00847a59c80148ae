"""A server that gets keys back still has its copies of them, which are deleted first."""

import re
import uuid

import pytest
from harness import Memcached, wait_until
from outages import Relay, bring_back, take_out, wait_until_cleaned
from resizing import (
    HANDOVER,
    NO_HANDOVER,
    SlowPath,
    holders,
    numbered,
    pick,
    resize,
)

meta = pytest.mark.needs("meta")
PLAIN = NO_HANDOVER | {"timeout": "1m", "vnodes": 256}
LARGE = 8000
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


def change(proxy, /, lines=None, **changes):
    """Without a hand-over, so that a key which changes hands leaves its copy behind."""
    resize(proxy, lines, **changes)
    wait_until(lambda: proxy.metric("mcring_handover_phase") == 0, "the change to end")


def roll_back(proxy, client, other_lines, **other_pool):
    """Overwrites every key under another placement. Returns the keys that never moved."""
    lines, pool, before = proxy.servers, proxy.pool_settings, proxy.locate(OLD)
    change(proxy, other_lines, pool=other_pool)
    between = proxy.locate(OLD)
    client.set_many(NEW)
    assert old_copies({name: s for name, s in lines.items() if isinstance(s, Memcached)})
    change(proxy, lines, pool=dict.fromkeys(other_pool) | pool)
    return unmoved(before, between)


DISTRIBUTIONS = {
    "ring": {},
    **{
        name: {"distribution": name, "hash": "md5", "vnodes": None}
        for name in ("ketama", "ketama_unweighted", "modula")
    },
    "ch3": {"distribution": "ch3", "vnodes": None},
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("names", ["abcd", "ac"], ids=["added", "removed"])
def test_a_rollback_keeps_only_the_keys_that_never_moved(start, servers, distribution, names):
    proxy, client = start(pick(servers, "abc"), **DISTRIBUTIONS[distribution])
    stayed = roll_back(proxy, client, pick(servers, names))
    assert len(stayed) > 10
    assert client.get_many(OLD) == pick(NEW, stayed)

    newest = numbered(400, "newest")
    client.set_many(newest)
    assert client.get_many(OLD) == newest
    assert [server.stat("cmd_flush") for server in servers.values()] == [0] * 4


@meta
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_rollback_after_a_handover_has_ended_moves_the_new_values(start, servers, distribution):
    proxy, client = start(pick(servers, "abc"), **DISTRIBUTIONS[distribution])
    change(proxy, servers)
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
    assert client.get_many(OLD) == pick(NEW, stayed)


@meta
def test_a_replica_that_returns_is_refilled_with_the_new_value(start, servers):
    proxy, client = start(servers, replicas=2)
    roll_back(proxy, client, servers, replicas=1)
    owners = proxy.locate(OLD)
    assert client.get_many(OLD) == NEW

    servers["a"].kill()
    survivors = {key: value for key, value in NEW.items() if owners[key] != "a"}
    hits = client.get_many(OLD)
    assert survivors.items() <= hits.items() <= NEW.items()


def two_pools(servers, prefix, main="ab"):
    def lines(names):
        return "".join(f"server = {servers[name].address} name={name}\n" for name in names)

    pool = "timeout = 1m\nhandover = off\n"
    return (
        f"[proxy]\nlisten = {{listen}}\nadmin = {{admin}}\n[pool main]\n{pool}{lines(main)}"
        f"[pool other]\n{pool}prefix = {prefix}\n{lines('c')}"
    )


def test_a_prefix_is_changed_and_changed_back(start_proxy, connect, servers):
    proxy = start_proxy(text=two_pools(servers, "key1"))
    client = connect(proxy)
    client.set_many(OLD)
    change(proxy, text=two_pools(servers, "key2"))
    client.set_many(NEW)
    change(proxy, text=two_pools(servers, "key1"))
    stayed = [key for key in OLD if not key.startswith(("key1", "key2"))]
    assert client.get_many(OLD) == pick(NEW, stayed)


@pytest.mark.threads
def test_flaps_that_come_faster_than_changes_end(start, servers):
    proxy, client = start(pick(servers, "abc"))
    cold = dict.fromkeys((f"cold{number}" for number in range(200)), b"written once")
    client.set_many(cold)
    keys = [*OLD, *cold]
    before = proxy.locate(keys)
    resize(proxy, servers)
    stayed = unmoved(before, proxy.locate(keys))

    for flap, names in enumerate(["abc", "abcd"] * 10):
        items = numbered(400, f"flap {flap} ")
        client.set_many(items)
        resize(proxy, pick(servers, names), wait=flap % 5 == 4)
        hits = client.get_many(keys)
        assert pick(items | cold, stayed).items() <= hits.items() <= (items | cold).items(), flap


def test_scale_outs_and_the_way_back(start, servers):
    proxy, client = start(pick(servers, "a"))
    first = proxy.locate(OLD)
    for names in "ab", "abc", "abcd":
        change(proxy, pick(servers, names))
    stayed = unmoved(first, proxy.locate(OLD))
    assert len(stayed) > 30 and client.get_many(OLD) == pick(OLD, stayed)

    client.set_many(NEW)
    for names in "abc", "ab", "a":
        change(proxy, pick(servers, names))
        assert pick(NEW, stayed).items() <= client.get_many(OLD).items() <= NEW.items(), names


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
    change(proxy, servers)
    client.exchange("".join(f"delete {key}\r\n" for key in OLD))
    keys = [key for key, names in holders(servers, OLD).items() if names]
    assert len(keys) >= len(requests)
    resize(proxy, pick(servers, "abc"), pool=pool)

    empty = connect(start_memcached())
    for key, request in zip(keys, requests):
        text = f"{request}\r\nget {key}\r\n".format(key=key, token=tokens[key])
        assert client.exchange(text) == empty.exchange(text), request


@pytest.fixture
def paths(cleanup, servers):
    return {name: cleanup.enter_context(SlowPath(server)) for name, server in servers.items()}


def test_after_a_rollback_requests_go_to_their_servers_as_they_are(start, paths):
    proxy, client = start(pick(paths, "a"))
    change(proxy, pick(paths, "b"))
    change(proxy, pick(paths, "a"))
    paths["a"].requests.clear()
    requests = [b"add key0 0 0 1", b"incr key0 1", b"get key0", b"delete key0"]
    for request in requests:
        client.exchange(request + (b"\r\n1\r\n" if b"add" in request else b"\r\n"))
    assert re.findall(rb"^\w+ key0[^\r]*", paths["a"].requests, re.M) == requests


def leave_old_copies(proxy, client, other):
    """Returns the first placement, whose servers now hold only old values."""
    lines = proxy.servers
    change(proxy, {"other": other})
    client.set_many(NEW)
    return lines


def move_a_page(server):
    """The slab mover of 1.6.18 gives a new token to each item that it rescues from the page."""
    with server.client() as direct:
        size_class = re.search(rb"cls=(\d+)", direct.command("me key0"))[1].decode()
        assert direct.command(f"slabs reassign {size_class} 0") == b"OK"
    wait_until(lambda: server.stat("slabs_moved") and server.stat("slab_reassign_rescues"))


def store_sparsely(client):
    """Large old values, over pages that are half free."""
    fillers = numbered(len(OLD), prefix="gap")
    for pair in zip(OLD, fillers):
        client.set_many({key: b"old".ljust(LARGE) for key in pair})
    client.exchange("".join(f"delete {key}\r\n" for key in fillers))


@meta
def test_the_slab_mover_saves_no_old_copy_from_the_cleaning(start, servers, paths):
    proxy, client = start(pick(paths, "a"))
    store_sparsely(client)
    lines = leave_old_copies(proxy, client, servers["b"])
    deletion = paths["a"].hold("^md key")
    proxy.reload(lines, pool=HANDOVER, wait=False)
    deletion.wait()
    move_a_page(servers["a"])
    since = len(proxy.log)
    deletion.release()
    proxy.wait_for_log("the change is in force", since=since)
    assert not servers["a"].keys()
    assert client.get_many(OLD) == NEW


@meta
def test_the_slab_mover_costs_no_counter_that_is_moving(start, servers, paths):
    proxy, client = start(pick(servers, "a"), **HANDOVER)
    client.set("counter", "7")
    resize(proxy, pick(paths, "b"))
    copy = paths["b"].catch("^ms counter", client, "incr counter 1\r\n")
    with servers["a"].client() as direct:
        direct.set("counter", "7")  # all that the proxy can see of a rescue is the new token
    copy.release()
    assert client.read_line() == b"8"


@meta
def test_extstore_revives_no_old_copy(start, start_memcached, servers, tmp_path):
    options = "ext_page_size=8,ext_wbuf_size=2,ext_item_age=1,ext_recache_rate=1,ext_max_sleep=9000"
    server = start_memcached("-o", f"{options},ext_path={tmp_path}/extstore:64M")
    proxy, client = start({"a": server})
    client.set_many({key: b"old".ljust(LARGE) for key in OLD})
    lines = leave_old_copies(proxy, client, servers["b"])
    wait_until(lambda: server.stat("extstore_objects_written") > 50, "items to go to disk")
    resize(proxy, lines, pool=HANDOVER)
    assert not server.keys()
    assert client.get_many(OLD) == NEW


@meta
def test_large_writes_that_stalled_leave_no_old_copy(start, servers, connect):
    proxy, client = start(pick(servers, "a"), timeout="200ms")
    writers, value = [connect(proxy) for _ in range(4)], "v" * 500_000
    servers["a"].freeze()
    for number, writer in enumerate(writers * 4):
        writer.send(f"ms large{number} {len(value)}\r\n{value}\r\n")
    proxy.wait_for_log("is down")
    resize(proxy, pool=PLAIN)
    servers["a"].thaw()
    wait_until_cleaned(proxy)
    resize(proxy, leave_old_copies(proxy, client, servers["b"]), pool=HANDOVER)
    assert client.get_many(OLD) == NEW


def test_a_server_without_tokens_is_cleaned_too(start, start_memcached, servers):
    proxy, client = start({"a": start_memcached("-C")})
    change(proxy, leave_old_copies(proxy, client, servers["b"]))
    assert client.get_many(OLD) == {}


@pytest.mark.needs("E")
def test_items_whose_tokens_a_client_chose_are_cleaned_too(start, servers):
    proxy, client = start(pick(servers, "a"))
    for key, token in zip(OLD, [1, 2**40, 2**64 - 1] * 100):
        assert client.command(f"ms {key} 3 E{token}", "old") == b"HD"
    resize(proxy, leave_old_copies(proxy, client, servers["b"]), pool=HANDOVER)
    assert client.get_many(OLD) == NEW


@meta
@pytest.mark.parametrize("lists", ["yes", "no"])
def test_a_server_that_is_itself_a_proxy_is_cleaned_or_waited_for(
    start, start_proxy, servers, connect, lists
):
    settings = {"group": "inner", "list_keys": lists}
    inner = start_proxy(pick(servers, "cd"), proxy=settings, pool={"timeout": "1m"})
    connect(inner).set_many(OLD)
    proxy, client = start(pick(servers, "a"))
    client.set_many(NEW)
    proxy.reload({"a": servers["a"], "b": inner}, pool=HANDOVER, wait=False)
    proxy.wait_for_log("in force" if lists == "yes" else f"waiting for server {inner.address}")
    assert client.get_many(OLD) == NEW and ("in force" in proxy.log) == (lists == "yes")


@pytest.mark.parametrize("remedy", ["restart", "auto_flush"])
def test_a_change_waits_for_a_server_that_cannot_be_listed(start, start_memcached, servers, remedy):
    secretive = start_memcached("-X")
    proxy, client = start({"a": secretive})
    assert client.get_many(OLD) == OLD
    lines = leave_old_copies(proxy, client, servers["b"])
    since = len(proxy.log)
    proxy.reload(lines, wait=False)
    reason = proxy.wait_for_log(f"waiting for server {secretive.address}", since=since)
    assert "restart it empty" in reason and "auto_flush" in reason
    assert client.get_many(OLD) == NEW and "in force" not in proxy.log[since:]

    if remedy == "restart":
        secretive.restart()
    else:
        proxy.reload(pool={"auto_flush": "yes"}, wait=False)
    proxy.wait_for_log("the change is in force", since=since)
    assert client.get_many(OLD).items() <= NEW.items()


def fill_up(server):
    """Leaves a server under -M no room for an item of any size."""
    with server.client() as direct:
        for size in (int(500_000 / 1.2**step) + 1 for step in range(70)):
            while True:
                batch = (
                    f"set {uuid.uuid4().hex[:12]} 0 0 {size}\r\n{'x' * size}\r\n"
                    for _ in range(min(500, 1 + 200_000 // size))
                )
                if b"SERVER_ERROR" in direct.exchange("".join(batch)):
                    break


@pytest.mark.parametrize("names", ["a", "ab"], ids=["alone", "beside another"])
def test_a_server_that_evicts_nothing_goes_on_serving_when_full(
    start, start_memcached, servers, names
):
    full = start_memcached("-M", "-m", "2", "-I", "512k")
    lines = pick(servers | {"a": full}, names)
    proxy, client = start(lines)
    fill_up(full)
    assert client.get_many(OLD) == OLD
    proxy.restart()
    with proxy.client() as later:
        assert later.get_many(OLD) == OLD
        since = len(proxy.log)
        proxy.reload(lines | pick(servers, "c"), pool=HANDOVER, wait=False)
        line = proxy.wait_for_log("the change is in force", "waiting for", since=since)
        assert "in force" in line or (full.address in line and "memory" in line)
        assert later.get_many(OLD) == OLD


def test_a_stand_in_does_not_serve_what_it_once_owned(start, servers):
    proxy, client = start(pick(servers, "abc"), failover="1h")
    change(proxy, servers)
    client.set_many(NEW)
    moved = old_copies(servers)
    servers["d"].kill()
    proxy.wait_for_log("is out")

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
    take_out(proxy, "a")
    client.set_many(dict.fromkeys(keys, "1"))
    assert proxy.metric("mcring_missed_writes_unrecorded_total") > 0
    resize(proxy, lines)
    client.set_many(dict.fromkeys(keys, "2"))
    healthy = [key for key in unmoved(before, proxy.locate(OLD)) if before[key] != "a"]
    assert client.get_many(healthy) == pick(OLD, healthy)
    assert set(client.get_many(keys).values()) == {b"2"}

    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert client.get_many(healthy) == pick(OLD, healthy)
    assert [servers[name].stat("cmd_flush") for name in "bc"] == [0, 0]
