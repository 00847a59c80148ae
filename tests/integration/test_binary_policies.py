"""Every policy applies to a binary client as it does to a text one."""

import pytest
from harness import SANITIZED, free_port, wait_until
from harness.binary import BinaryClient, Op, Status, counting, lifetime, packet, storing
from outages import PATIENT, Relay, bring_back, take_away, wait_until_cleaned
from resizing import NO_HANDOVER, SWEEP, SlowPath, pick, resize, wait_for_sweep

meta = pytest.mark.needs("meta")

# One of each form in which a key reaches a server.
SHAPES = [b"plain%d", b"two words\n%d", b"long key " * 26 + b"%d"]
each_shape = pytest.mark.parametrize(
    "shape",
    [SHAPES[0], *(pytest.param(shape, marks=meta) for shape in SHAPES[1:])],
    ids=["text", "base64", "folded"],
)


@pytest.fixture
def binary(cleanup):
    return lambda target: cleanup.enter_context(BinaryClient(target))


@pytest.fixture
def server(start_memcached):
    return start_memcached()


def fill(client, shapes, count, value=b"old"):
    keys = [shape % number for shape in shapes for number in range(count)]
    assert client.pipeline([packet(Op.SETQ, key, value, storing()) for key in keys]) == []
    return keys


def read_all(client, keys):
    return {hit.key: hit.value for hit in client.pipeline([packet(Op.GETKQ, key) for key in keys])}


@each_shape
def test_a_missed_write_hides_the_old_value(cleanup, start_proxy, server, binary, shape):
    proxy = start_proxy({"a": cleanup.enter_context(Relay(server))}, pool=PATIENT, admin=True)
    client = binary(proxy)
    keys = fill(client, [shape], 6, b"1")
    take_away(proxy, "a")
    writes = [
        packet(Op.SETQ, keys[0], "2", storing()),
        packet(Op.APPENDQ, keys[1], "2"),
        packet(Op.DELETEQ, keys[2]),
        packet(Op.INCREMENTQ, keys[3], extras=counting()),
        packet(Op.TOUCH, keys[4], extras=lifetime(30 * 24 * 3600 + 1)),
    ]
    failures = [(each.status, each.value) for each in client.pipeline(writes)]
    assert failures == [(Status.TEMPORARY_FAILURE, b"server is down")] * len(writes)
    assert client.fetch(keys[5]) is None
    resize(proxy, pool={"on_read_error": "error"})
    assert client.ask(Op.GETQ, keys[5]).status == Status.TEMPORARY_FAILURE

    bring_back(proxy, "a")
    assert read_all(client, keys) == {keys[5]: b"1"}
    wait_until_cleaned(proxy)
    assert read_all(client, keys) == {keys[5]: b"1"}


@each_shape
def test_a_server_that_gets_keys_back_serves_no_old_copy(start_proxy, fleet, binary, shape):
    proxy = start_proxy(pick(fleet, "a"), pool=PATIENT | NO_HANDOVER)
    client = binary(proxy)
    keys = fill(client, [shape], 3, b"5")
    resize(proxy, pick(fleet, "b"))
    proxy.wait_for_log("hand-over finished")
    resize(proxy, pick(fleet, "a"))
    assert read_all(client, keys) == {}
    assert client.ask(Op.TOUCH, keys[0], extras=lifetime(0)).status == Status.NOT_FOUND
    assert client.ask(Op.ADD, keys[1], "new", storing()).status == Status.SUCCESS
    assert client.ask(Op.INCREMENT, keys[2], extras=counting(1, 20, 0)).value[-1] == 20
    assert read_all(client, keys) == {keys[1]: b"new", keys[2]: b"20"}


@meta
def test_a_sweep_moves_keys_of_every_shape(start_proxy, fleet, binary):
    proxy = start_proxy(pick(fleet, "a"), pool=SWEEP, admin=True)
    client = binary(proxy)
    keys = fill(client, SHAPES, 30)
    resize(proxy, pick(fleet, "bc"))
    wait_for_sweep(proxy)
    assert fleet["a"].item_count() == 0
    assert read_all(client, keys) == dict.fromkeys(keys, b"old")


@each_shape
def test_a_stand_in_serves_while_the_owner_is_away(cleanup, start_proxy, fleet, binary, shape):
    servers = {"a": cleanup.enter_context(Relay(fleet["a"])), "b": fleet["b"]}
    proxy = start_proxy(servers, pool=PATIENT | {"failover": "1h"}, admin=True)
    client = binary(proxy)
    keys = fill(client, [shape], 30)
    take_away(proxy, "a")
    fill(client, [shape], 30, b"new")
    assert read_all(client, keys) == dict.fromkeys(keys, b"new")
    bring_back(proxy, "a")
    assert set(read_all(client, keys).values()) == {b"new"}


@meta
def test_tokens_hold_in_any_zone_and_a_replica_may_die(start_proxy, fleet, binary):
    servers = {name: f"{fleet[name].address} zone={name}" for name in "ab"}
    proxy = start_proxy(servers, proxy={"zone": "b"}, pool=PATIENT | {"replicas": 2})
    client = binary(proxy)
    keys = fill(client, SHAPES, 10)
    for key in keys:
        assert client.store(key, "new", cas=client.ask(Op.GET, key).cas).status == Status.SUCCESS
    fleet["a"].kill()
    assert read_all(client, keys) == dict.fromkeys(keys, b"new")


@meta
def test_max_ttl_caps_every_lifetime(start_proxy, server, binary, connect):
    client = binary(start_proxy([server], pool=PATIENT | {"max_ttl": "1000s"}))
    client.store("set", "v")
    client.ask(Op.INCREMENT, "counter", extras=counting(ttl=0))
    direct = connect(server)
    direct.set_many({"touch": "v", "gat": "v"})
    client.ask(Op.TOUCH, "touch", extras=lifetime(2**32 - 1))
    client.ask(Op.GAT, "gat", extras=lifetime(5000))
    for key in "set", "counter", "touch", "gat":
        assert 900 < int(direct.command(f"mg {key} t").removeprefix(b"HD t")) <= 1000, key


def test_a_request_ends_at_its_deadline(cleanup, start_proxy, server, binary):
    path = cleanup.enter_context(SlowPath(server))
    proxy = start_proxy([path], pool=PATIENT)
    client = binary(proxy)
    client.store("k", "old")
    resize(proxy, pool={"deadline": "200ms"})
    hold = path.hold("^(set|ms) k ")
    late = client.store("k", "new")
    hold.release()
    assert (late.status, late.value) == (Status.TEMPORARY_FAILURE, b"server timed out")
    resize(proxy, pool={"deadline": "1h"})
    assert client.fetch("k") != b"old"


@each_shape
def test_an_old_token_from_the_hot_cache_fails_once(start_proxy, server, binary, shape):
    proxy = start_proxy([server], pool=PATIENT | {"hot_cache": "1h"}, admin=True)
    client, key = binary(proxy), shape % 0
    client.store(key, "1")

    def is_cached():
        before = proxy.metric("mcring_hot_cache_hits_total")
        assert {hit.value for hit in client.pipeline([packet(Op.GETQ, key)] * 500)} == {b"1"}
        return proxy.metric("mcring_hot_cache_hits_total") - before == 500

    wait_until(is_cached, "the key to be cached")
    binary(start_proxy([server], pool=PATIENT)).store(key, "2")
    if (seen := client.ask(Op.GET, key)).value == b"1":  # unless the key has cooled down
        assert client.store(key, "lost", cas=seen.cas).status == Status.EXISTS
    seen = client.ask(Op.GET, key)
    assert seen.value == b"2" and client.store(key, "3", cas=seen.cas).status == Status.SUCCESS
    assert client.fetch(key) == b"3"


def test_the_hot_cache_keeps_the_protocols_apart(start_proxy, server, binary, connect):
    proxy = start_proxy([server], proxy={"threads": 1}, pool={"hot_cache": "1h"} | PATIENT)
    client, text = binary(proxy), connect(proxy)
    text.set("k", "v")
    expected = text.exchange("get k\r\ngets k\r\n")
    for _ in range(20):
        assert {hit.value for hit in client.pipeline([packet(Op.GETQ, "k")] * 100)} == {b"v"}
        assert text.exchange("get k\r\ngets k\r\n" * 100) == expected * 100


@each_shape
def test_large_values_that_are_read_late_are_asked_for_again(start_proxy, server, binary, shape):
    proxy = start_proxy([server], proxy={"memory_limit": "8M"}, pool=PATIENT, admin=True)
    client = binary(proxy)
    items = {shape % number: bytes([number]) * 500_000 for number in range(100)}
    assert client.pipeline([packet(Op.SETQ, k, v, storing()) for k, v in items.items()]) == []
    reader = binary(proxy)
    reader.send(b"".join(packet(Op.GETK, key) for key in items))
    wait_until(lambda: proxy.metric("mcring_hits_total") > 50)
    for key, value in items.items():
        response = reader.read_response()
        assert response.key == key and bool(response.value == value)
    assert server.stat("get_hits") > len(items) == proxy.metric("mcring_hits_total")
    assert SANITIZED or proxy.memory_mib() < 60
    wait_until(lambda: proxy.metric("mcring_buffered_bytes") == 0)


@meta
def test_ports_prefixes_and_hash_tags_choose_the_server(
    start_proxy, fleet, start_memcached, binary
):
    own_port, alone = f"127.0.0.1:{free_port()}", start_memcached()
    lines = ["[proxy]", "listen = {listen}", f"listen = {own_port} pool=other"]
    lines += ["[pool main]", "timeout = 1m", "hash_tag = {}"]
    lines += [f"server = {server.address}" for server in fleet.values()]
    lines += ["[pool other]", "timeout = 1m", "prefix = other:", f"server = {alone.address}"]
    proxy = start_proxy(text="\n".join(lines) + "\n")
    shared, own = binary(proxy), binary(own_port)

    tagged = fill(shared, [b"{tag}" + shape for shape in SHAPES], 10)
    assert sorted(server.item_count() for server in fleet.values()) == [0, 0, 30]
    assert read_all(own, tagged) == {}
    prefixed = fill(shared, [b"other:" + shape for shape in SHAPES], 10)
    assert alone.item_count() == len(read_all(own, prefixed)) == 30
    assert own.ask(Op.FLUSH).status == Status.SUCCESS
    assert read_all(shared, tagged + prefixed).keys() == set(tagged)


@pytest.mark.threads
def test_text_and_binary_load_share_connections(proxy, start_load):
    assert start_load(proxy.port, "-k 1000 -f -b").result()["errors"] == 0
    shapes = ["-b -c 8 -d 8", "-b -c 4 -w 20", "-c 8 -d 8"]
    for load in [start_load(proxy.port, f"{shape} -k 1000 -t 0.5") for shape in shapes]:
        result = load.result()
        assert (result["misses"], result["errors"], result["wrong"]) == (0, 0, 0)
        assert result["keys"] > 0
