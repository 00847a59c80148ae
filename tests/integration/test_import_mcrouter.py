"""`mcring import` of mcrouter's files: what it prints, what it warns of and what it refuses."""

import json
import re

import pytest

from harness import run_mcring

POOLS = {
    "A": {"servers": ["a1:1", "a2:1"]},
    "B": {"servers": ["b1:1", "b2:1"]},
    "C": {"servers": ["c1:1", "c2:1", "c3:1"]},
}
A = ["server = a1:1", "server = a2:1"]
B = ["server = b1:1", "server = b2:1"]
SHARDED_A = ["[pool A]", "distribution = ch3", *A]
BOTH = ["PoolRoute|A", "PoolRoute|B"]


def route(kind, children=None, **members):
    return {"type": f"{kind}Route", **({"children": children} if children else {}), **members}


def by_operation(default=None, **policies):
    members = {"default_policy": default} if default else {}
    return route("OperationSelector", operation_policies=policies, **members)


def by_prefix(wildcard=None, **policies):
    return route(
        "PrefixSelector", policies=policies, **({"wildcard": wildcard} if wildcard else {})
    )


def weighted(*weights):
    return route("Pool", pool="A", hash={"hash_func": "WeightedCh3", "weights": weights})


def shadow(pool, **members):
    return {"target": f"PoolRoute|{pool}", "key_fraction_range": [0.25, 0.75], **members}


def with_pool(**members):
    return {"pools": {"A": {**POOLS["A"], **members}}, "route": "PoolRoute|A"}


@pytest.fixture
def run_import(tmp_path):
    """Takes a text, a whole file or only its route. What is imported must pass `check`."""

    def run(content, *operands):
        if isinstance(content, dict) and "type" not in content:
            content = json.dumps({"pools": POOLS, **content}, indent=1)
        elif not isinstance(content, bytes):
            content = json.dumps({"pools": POOLS, "route": content}, indent=1)
        (tmp_path / "m.json").write_bytes(content.encode() if isinstance(content, str) else content)
        result = run_mcring("import", "m.json", *operands, cwd=tmp_path)
        if result.returncode == 0:
            (tmp_path / "out.ini").write_text(result.stdout)
            run_mcring("check", tmp_path / "out.ini", check=True)
        return result

    return run


def pools_in(result):
    assert result.returncode == 0, result.stderr
    lines = result.stdout[result.stdout.index("[pool") :].splitlines()
    return [line for line in lines if line and not line.startswith("#")]


AS_PEOPLE_WRITE_IT = b"""\xef\xbb\xbf// The "east" caches, as of caf\xe9 day
{
\t"pools": { /* "old": {"servers": []},
\t              and no more */
\t\t"A": {"servers": ["a1:1", "a2:1", /* spare */ ], "keep_routing_prefix": false,},
\t},
\t"route": {"type": "PrefixSelectorRoute", "policies": {"http://x/*,]\\"": {
\t\t"type": "PoolRoute", "pool": "A", // why not
\t\t"rates": {"gets_rate": 5},
\t}}},
} // the end""".replace(
    b"\n", b"\r\n"
)


def test_comments_and_trailing_commas_keep_the_lines(run_import):
    result = run_import(AS_PEOPLE_WRITE_IT)
    assert pools_in(result) == ["[pool A]", 'prefix = "http://x/*,]""', *SHARDED_A[1:]]
    assert result.stderr.splitlines() == [
        "warning: m.json:7: a key with none of these prefixes gets SERVER_ERROR",
        "warning: m.json:9: rates has no counterpart, and is left out",
    ]


def test_a_twemproxy_file_in_json_is_still_twemproxys(run_import):
    result = run_import(b'{"routes": {"listen": "127.0.0.1:2", "servers": ["a:1:1"]}}')
    assert "distribution = ketama" in pools_in(result)


REPLICATED = ["[pool A]", "distribution = ch3_replicated", "replicas = 2"]
EXACT = {
    "pool": ("PoolRoute|A", SHARDED_A),
    "hash": ("HashRoute|Pool|A", SHARDED_A),
    "inline pool": (
        route("Pool", pool={"name": "X", **POOLS["B"]}),
        ["[pool X]", "distribution = ch3", *B],
    ),
    "two pools as one": (route("Hash", ["Pool|A", "Pool|B"]), [*SHARDED_A, *B]),
    "crc32": (
        route("Pool", pool="A", hash="Crc32"),
        ["[pool A]", "distribution = mcrouter_crc32", *A],
    ),
    "weights": (weighted(0.429, 1, 7), [*SHARDED_A[:2], f"{A[0]} weight=0.429", A[1]]),
    "a missing weight": (weighted(1), [*SHARDED_A[:3], f"{A[1]} weight=0.5"]),
    "a pool's weights": (with_pool(weights=[0, 1]), [*SHARDED_A[:2], f"{A[0]} weight=0", A[1]]),
    "addresses": (
        with_pool(servers=["[::1]:2:ascii:plain", "unix:/m.sock"], server_timeout=200),
        [*SHARDED_A[:2], "timeout = 200ms", "server = [::1]:2", "server = /m.sock"],
    ),
    "handles in a list": (
        {"named_handles": [route("Pool", name="h", pool="A")], "route": "h"},
        SHARDED_A,
    ),
    "handles by name": ({"named_handles": {"h": "i", "i": "PoolRoute|A"}, "route": "h"}, SHARDED_A),
    "a handle named in passing": (
        by_operation("h", get=route("Pool", name="h", pool="A")),
        SHARDED_A,
    ),
    "deletes everywhere": (by_operation("PoolRoute|A", delete="AllSyncRoute|Pool|A"), SHARDED_A),
    "replicated servers": (
        by_operation("AllSyncRoute|Pool|A", get="LatestRoute|Pool|A", gets="FailoverRoute|Pool|A"),
        ["[pool A]", "replicas = 2", *A],
    ),
    "replicated pools": (
        by_operation(route("AllAsync", BOTH), get=route("MissFailover", BOTH)),
        [*REPLICATED, A[0], B[0], A[1], B[1]],
    ),
    "the pool that is read first": (
        by_operation(route("AllSync", BOTH[::-1]), get=route("MissFailover", BOTH)),
        [*REPLICATED, A[0], B[0], A[1], B[1]],
    ),
    "no fan-out": (with_pool(additional_fanout=0), SHARDED_A),
    "an inline pool by its name": (
        by_operation(route("Pool", pool={"name": "X", **POOLS["B"]}), get="PoolRoute|X"),
        ["[pool X]", "distribution = ch3", *B],
    ),
    "replicated shards": (
        route(
            "Hash",
            [by_operation(f"AllSyncRoute|Pool|{p}", get=f"RandomRoute|Pool|{p}") for p in "AB"],
        ),
        [*REPLICATED, *A, *B],
    ),
    "prefixes": (
        by_prefix("PoolRoute|A", x=BOTH[1], y=BOTH[1], xy=BOTH[0], z=BOTH[0]),
        ["[pool B]", "prefix = x", "prefix = y", "distribution = ch3", *B]
        + ["[pool A]", "prefix = xy", "distribution = ch3", *A]
        + ["[pool A-2]", "distribution = ch3", *A],
    ),
}


@pytest.mark.parametrize("content, expected", EXACT.values(), ids=EXACT)
def test_what_has_a_counterpart_is_imported_in_silence(run_import, content, expected):
    result = run_import(content)
    assert (pools_in(result), result.stderr) == (expected, "")


WARNED = {
    "gutter": (
        route("FailoverWithExptime", normal=BOTH[0], failover=BOTH[1], failover_exptime=600),
        [*SHARDED_A[:2], "failover = 600s", *A],
        ["the next one of its own pool stands in"],
    ),
    "failover on some errors": (
        route("Failover", BOTH, failover_errors=["tko"]),
        [*SHARDED_A[:2], "failover = 60s", *A],
        ["the next one of its own pool stands in", "failover_errors has no counterpart"],
    ),
    "a pool that is never read": (
        by_operation(route("AllSync", BOTH[::-1]), get=BOTH[0]),
        [*REPLICATED, A[0], B[0], A[1], B[1]],
        ['may read from pool "B"'],
    ),
    "a shadow of reads": (
        by_operation(BOTH[0], get=route("Pool", pool="A", shadows=[shadow("B")])),
        [*SHARDED_A, "mirror = B share=0.500", "[pool B]", "distribution = ch3", *B],
        ['"B" becomes a mirror'],
    ),
    "spare": ("FailoverRoute|Pool|A", ["[pool A]", A[0]], ["spare servers"]),
    "few operations": (
        by_operation(**dict.fromkeys(["get", "set", "lease-get"], "PoolRoute|A")),
        SHARDED_A,
        ["sends to no server: gets, gat, gats, delete, add,", "the route for lease-get"],
    ),
    "some replicas": (
        by_operation("AllSyncRoute|Pool|A", incr="PoolRoute|A"),
        ["[pool A]", "replicas = 2", *A],
        ["only to some: incr"],
    ),
    "shadows": (
        route(
            "Pool", pool="A", shadows=[shadow("A"), shadow("B", index_range=[0, 1]), shadow("C")]
        ),
        [*SHARDED_A, "mirror = B share=0.250", "[pool B]", "distribution = ch3", *B],
        ['"A" is left out', '"B" becomes a mirror', '"C" is left out'],
    ),
    "wrapper": (route("RateLimit", target="PoolRoute|A"), SHARDED_A, ["RateLimitRoute has no"]),
    "tls": (with_pool(use_ssl=True), [*SHARDED_A[:2], "tls = yes", *A], ["tls_ca"]),
    "one routing prefix": (
        {"routes": [{"aliases": ["/a/a/", "/b/b/"], "route": "PoolRoute|A"}]},
        SHARDED_A,
        ["clients must leave them out"],
    ),
}


@pytest.mark.parametrize("content, expected, warnings", WARNED.values(), ids=WARNED)
def test_each_difference_is_named_once(run_import, content, expected, warnings):
    result = run_import(content)
    assert pools_in(result) == expected
    lines = result.stderr.splitlines()
    assert len(lines) == len(warnings), lines
    for line, warning in zip(lines, warnings):
        assert re.match(r"warning: m\.json:\d+: ", line) and warning in line


# A file, the cause, and a word on the line that is named.
REFUSED = [
    (route("Hash", "Pool|A", salt="pepper"), "decides where keys go", "salt"),
    (route("Pool", pool="A", hash={"salt": "pepper"}), "decides where keys go", "salt"),
    (route("Pool", pool="A", shard_splits={"1": 2}), "decides where keys go", "shard_splits"),
    (route("Pool", pool="A", hash="Rendezvous"), "Rendezvous has no counterpart", "route"),
    (with_pool(keep_routing_prefix=True), "decides where keys go", '"A"'),
    (with_pool(additional_fanout=1), "decides where keys go", "additional_fanout"),
    (
        route("AllSync", [route("Pool", pool={"name": "X", **POOLS[p]}) for p in "AB"]),
        "another pool",
        "{",
    ),
    (weighted(0.3333, 1), "three decimals", "weights"),
    (weighted(0, 0.1), "servers of weight 0", "weights"),
    (weighted(2, 1), "from 0 to 1", "weights"),
    (with_pool(hash="crc32"), "ignore a pool's own hash", "crc32"),
    (with_pool(protocol="caret"), "speak caret", "protocol"),
    (with_pool(servers=["a:1", "a:1 weight=2"]), "bad address", "weight=2"),
    (with_pool(servers=["a:1", "A:1"]), "already in this pool", "A:1"),
    (with_pool(servers=["a:1", "b:1:ascii:ssl"]), "only some", "route"),
    (with_pool(servers=[]), "stores no key", "route"),
    ("RandomRoute|Pool|A", "no fixed server", "route"),
    ("PoolRoute|Z", "not among the file's pools", "route"),
    ("Pool|A", "one route belongs here", "route"),
    (route("AllSync", ["PoolRoute|A", "PoolRoute|C"]), "of one size", "PoolRoute|C"),
    (route("Hash", BOTH), "a hash over these routes", "route"),
    (by_operation(BOTH[0], get=route("MissFailover", BOTH)), 'get goes to pool "B"', "get"),
    (by_operation(BOTH[0], delete=route("AllSync", BOTH)), 'delete goes to pool "B"', "Route|B"),
    (by_operation(BOTH[0], get="LatestRoute|Pool|A"), 'get goes to pool "A"', "get"),
    (by_operation(BOTH[0], add="AllSyncRoute|Pool|A"), 'add goes to pool "A"', "add"),
    (by_prefix(BOTH[0], junk="NullRoute"), "nowhere", "junk"),
    (by_prefix(BOTH[0], x=route("ModifyKey", target=BOTH[0])), "would land elsewhere", '"x"'),
    (route("WarmUp", cold=BOTH[0], warm=BOTH[1]), "hand-over", "route"),
    (route("AllSync", [route("Pool", name="h", pool=p) for p in "AB"]), "another route", "{"),
    ({"macros": {"m": {}}, "route": "@m()"}, "preprocessed_config", "macros"),
    ({"named_handles": {"h": "h"}, "route": "h"}, "in a circle", '"h"'),
    ({"routes": {"/a/a/": BOTH[0], "/b/b/": BOTH[1]}}, "--route-prefix", "routes"),
    ({}, "either route or routes", "{"),
    (b'{"route": "a",\n"route": "b"}', "duplicate", '"b"'),
    (b'{"pools": {}\n/* and so on', "bad JSON", "and so on"),
]


@pytest.mark.parametrize("content, cause, place", REFUSED, ids=[row[1] for row in REFUSED])
def test_what_would_move_keys_is_refused_at_its_line(run_import, tmp_path, content, cause, place):
    result = run_import(content)
    assert (result.returncode, result.stdout) == (1, "")
    line, message = re.match(r"m\.json:(\d+): (.*)", result.stderr).groups()
    assert cause in message
    assert place in (tmp_path / "m.json").read_text().splitlines()[int(line) - 1]


def test_handles_that_multiply_are_refused(run_import):
    handles = {f"h{n}": [f"h{n + 1}"] * 100 for n in range(3)} | {"h3": ["Pool|C"] * 100}
    result = run_import({"named_handles": handles, "route": "AllSyncRoute|h0"})
    assert result.returncode == 1 and "steps" in result.stderr


def test_one_of_several_routes_is_picked_by_its_routing_prefix(run_import):
    content = {"routes": [{"aliases": [f"/{p}/x/"], "route": f"PoolRoute|{p}"} for p in "BA"]}
    assert pools_in(run_import(content, "/A/x/")) == SHARDED_A
    assert 'did you mean "/A/x/"' in run_import(content, "/A/x").stderr


@pytest.mark.parametrize("alias", ["/././", "/east/a/"])
def test_a_key_with_a_routing_prefix_is_refused(run_import, start_memcached, start_proxy, alias):
    content = {"route": "PoolRoute|A"}
    if alias != "/././":
        content = {"routes": [{"aliases": ["/west/b/", alias], **content}]}
    text = run_import({"pools": {"A": {"servers": [start_memcached().address]}}, **content}).stdout
    proxy = start_proxy(text=re.sub("listen = .*", "listen = {listen}", text) + "timeout = 20s\n")
    region = alias.split("/")[1]
    with proxy.client() as client:
        for prefix in alias, "/*/*/", "/*/a/", f"/{region}/*/":
            assert client.delete(prefix + "key") == b"CLIENT_ERROR refused by rule routing-prefixes"
        assert client.set("key", "1") == client.set(f"/{region}/key", "1") == b"STORED"


def test_replicated_pools_hold_mcrouters_keys(run_import, start_memcached, start_proxy):
    """mcrouter's own tests expect this spread of these keys."""
    pools = {name: [start_memcached() for _ in range(3)] for name in "AB"}
    listed = {name: {"servers": [s.address for s in servers]} for name, servers in pools.items()}
    text = run_import({"pools": listed, "route": route("AllSync", BOTH)}).stdout
    proxy = start_proxy(text=re.sub("listen = .*", "listen = {listen}", text) + "timeout = 20s\n")
    items = {f"{number}|#|{number % 7}": b"%d" % number for number in range(1000)}
    with proxy.client() as client:
        client.set_many(items)
        assert [len(server.keys()) for server in pools["A"]] == [307, 342, 351]
        assert [server.keys() for server in pools["A"]] == [server.keys() for server in pools["B"]]
        pools["A"][1].kill()
        assert client.get_many(items) == items
