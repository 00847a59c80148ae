"""Several pools behind one address, and the keyed hash."""

import pytest

NO_POOL = b"SERVER_ERROR no pool takes this key"
SECRET = "000102030405060708090a0b0c0d0e0f"


def config(*pools):
    """Each pool is its name, its prefixes and its server."""
    text = "[proxy]\nlisten = {listen}\nthreads = 2\n"
    for name, prefixes, server in pools:
        text += f"[pool {name}]\ntimeout = 20s\nserver = {server.address}\n"
        text += "".join(f"prefix = {prefix}\n" for prefix in prefixes)
    return text


def holders(fleet, key):
    return [name for name, server in fleet.items() if server.get(key)]


@pytest.fixture
def pools(fleet):
    return [
        ("users", ["user:", "é"], fleet["a"]),
        ("rest", [], fleet["b"]),
        ("admins", ["user:admin:"], fleet["c"]),
    ]


def test_the_longest_prefix_picks_the_pool(start_proxy, connect, fleet, pools):
    client = connect(start_proxy(text=config(*pools)))
    expected = {
        "user:": "a",
        "user:1": "a",
        "user:admin": "a",
        "user:zed": "a",
        "été": "a",
        "user": "b",
        "USER:1": "b",
        "a:user:1": "b",
        "user:admin:1": "c",
    }
    client.set_many(dict.fromkeys(expected, "x"))
    assert {key: "".join(holders(fleet, key)) for key in expected} == expected


def test_a_base64_key_is_matched_decoded(start_proxy, connect, fleet, pools):
    client = connect(start_proxy(text=config(*pools)))
    assert client.command("ms dXNlcjox 1 b", "x") == b"HD"
    assert holders(fleet, "user:1") == ["a"]


def test_a_multiget_spans_pools_in_request_order(start_proxy, connect, pools):
    client = connect(start_proxy(text=config(*pools)))
    keys = [b"%s%d" % (start, n) for n in range(50) for start in (b"user:admin:", b"k", b"user:")]
    client.set_many({key: key for key in keys[::2]})
    client.send(b"get " + b" ".join(keys) + b"\r\n")
    assert client.read_values() == [(key, key) for key in keys[::2]]


def test_flush_all_reaches_every_pool(start_proxy, connect, pools):
    client = connect(start_proxy(text=config(*pools)))
    items = dict.fromkeys(["user:1", "user:admin:1", "other"], b"x")
    client.set_many(items)
    assert client.command("flush_all") == b"OK"
    assert client.get_many(items) == {}


@pytest.mark.parametrize(
    "line, data",
    [
        ("get other", None),
        ("set other 0 0 7", "get foo"),
        ("delete other", None),
        ("mg other v", None),
        ("ms other 7", "get foo"),
    ],
)
def test_a_key_that_no_pool_takes(start_proxy, connect, pools, line, data):
    client = connect(start_proxy(text=config(pools[0])))
    assert client.set("user:1", "x") == b"STORED"
    assert client.command(line, data) == NO_POOL
    assert client.get("user:1") == b"x"


def test_a_key_that_no_pool_takes_ends_a_multiget(start_proxy, connect, pools):
    client = connect(start_proxy(text=config(pools[0])))
    assert client.set("user:1", "x") == b"STORED"
    value = b"VALUE user:1 0 1\r\nx\r\n"
    replies = client.exchange("get user:1 other user:1\r\nget user:1\r\n")
    assert replies == 2 * value + NO_POOL + b"\r\n" + value + b"END\r\n"


def test_a_reload_adds_and_removes_a_pool(start_proxy, connect, fleet, pools):
    users, rest, _ = pools
    proxy = start_proxy(text=config(rest))
    client = connect(proxy)
    client.set_many({"other": "kept"})

    assert "pool users: pool added" in proxy.reload(text=config(users, rest))
    client.set_many({"user:1": "x"})
    assert holders(fleet, "user:1") == ["a"]
    assert client.get("other") == b"kept"

    assert "pool rest: pool removed" in proxy.reload(text=config(users))
    assert client.get("user:1") == b"x"
    assert client.command("get other") == NO_POOL


def test_proxies_agree_only_when_they_share_the_secret(start_proxy, connect, fleet, tmp_path):
    def keyed(**secret):
        return connect(start_proxy(fleet, pool={"hash": "siphash", "timeout": "20s", **secret}))

    items = {f"key{number}": b"x" for number in range(300)}
    keyed(hash_key=SECRET).set_many(items)
    (tmp_path / "secret").write_text(SECRET.upper() + "\n")
    assert keyed(hash_key_file=tmp_path / "secret").get_many(items) == items
    assert len(keyed(hash_key=SECRET[::-1]).get_many(items)) < 150


def test_nothing_shows_the_secret(start_proxy, connect, fleet):
    pool = {"hash": "siphash", "hash_key": SECRET}
    proxy = start_proxy(fleet, proxy={"log_level": "debug"}, pool=pool, admin=True)
    assert "changed how keys are hashed" in proxy.reload(pool={"hash_key": SECRET[::-1]})
    assert "reload failed" in proxy.reload(pool={"hash_key": SECRET + "0"})

    shown = [proxy.http(route).text for route in ("/", "/metrics", "/ring", "/locate?key=k")]
    shown += [proxy.http("/reload", "POST").text, str(connect(proxy).stats("settings")), proxy.log]
    assert [text for text in shown if SECRET[:16] in text or SECRET[:15:-1] in text] == []
