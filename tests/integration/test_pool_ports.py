"""`listen = ADDRESS pool=NAME`: that port is one memcached made of that pool alone."""

import signal

import pytest
from harness import Client, free_port, wait_until
from harness.proxy import setting_lines
from listings import FAILED, listed, php_keys
from outages import DOWN, Relay
from restarts import start_again
from resizing import SlowPath, holders, numbered, pick, resize

ONES, TWOS = numbered(200, "one"), numbered(200, "two")
HANDOVER = {"handover": "1h", "sweep": "no"}
SWEEP = HANDOVER | {"sweep": "yes"}


def pool(servers, port=True, **settings):
    return servers, port, settings


class Site:
    """A proxy whose pools are given by name. Each keeps its port through reloads."""

    def __init__(self, start_proxy, connect):
        self._start_proxy, self._connect = start_proxy, connect
        self.ports = {name: free_port() for name in ("one", "two", "three", "any")}
        self.settings = ""

    def address(self, name):
        return f"127.0.0.1:{self.ports[name]}"

    def text(self, routed=False, **pools):
        """With `routed`, the port called `any` picks pools by prefix."""
        lines = ["[proxy]", "admin = {admin}", "threads = 2", self.settings]
        lines += [f"listen = {self.address('any')}"] * routed
        lines += [f"listen = {self.address(n)} pool={n}" for n, p in pools.items() if p[1]]
        for name, (servers, _, settings) in pools.items():
            lines += [f"[pool {name}]", "timeout = 1m"]
            lines += [f"{setting} = {value}" for setting, value in settings.items()]
            lines += [f"server = {server.address} name={n}" for n, server in servers.items()]
        return "\n".join(lines) + "\n"

    def start(self, **layout):
        self.proxy = self._start_proxy(text=self.text(**layout))
        return self.client("one"), self.client("two")

    def change(self, **layout):
        self.proxy.address = self.address("one" if layout["one"][1] else "two")
        resize(self.proxy, text=self.text(**layout))

    def client(self, name) -> Client:
        return self._connect(self.address(name))

    def wait_for_sweep(self, name):
        self.proxy.wait_for_log(f"pool {name}: sweep done")


@pytest.fixture
def site(start_proxy, connect):
    return Site(start_proxy, connect)


@pytest.fixture
def a(fleet):
    return pick(fleet, "a")


@pytest.fixture
def b(fleet):
    return pick(fleet, "b")


@pytest.fixture
def c(fleet):
    return pick(fleet, "c")


def fill(one, two):
    one.set_many(ONES)
    two.set_many(TWOS)


def contents(*clients):
    return [client.get_many(ONES) for client in clients]


def test_the_same_key_on_two_ports_is_two_items(site, a, b, c):
    one, two = site.start(one=pool(a | c), two=pool(b))
    fill(one, two)
    assert contents(one, two) == [ONES, TWOS]
    assert (one.delete("key1"), two.get("key1")) == (b"DELETED", b"two1")


def test_a_port_takes_any_prefix_and_shares_the_items_of_its_own(site, a, b):
    one, two = site.start(routed=True, one=pool(a, prefix="1:"), two=pool(b))
    routed = site.client("any")
    one.set_many({"1:k": "one", "k": "one"})
    two.set_many({"1:k": "two", "k": "two"})
    assert routed.get_many(["1:k", "k"]) == {"1:k": b"one", "k": b"two"}
    assert (one.get("k"), two.get("1:k")) == (b"one", b"two")
    one.set("hidden", "v")
    assert [listed(client) for client in (one, two, routed)] == [
        ["1:k", "hidden", "k"],
        ["1:k", "k"],
        ["1:k", "k"],
    ]


def test_flush_all_empties_one_pool(site, a, b):
    one, two = site.start(one=pool(a), two=pool(b))
    fill(one, two)
    assert one.command("flush_all") == b"OK"
    assert contents(one, two) == [{}, TWOS]


def test_another_pools_dead_server_fails_nothing(site, a, b):
    one, two = site.start(one=pool(a), two=pool(b))
    fill(one, two)
    b["b"].kill()
    assert php_keys(site.ports["one"]) == sorted(ONES)
    assert one.command("flush_all") == b"OK"
    assert two.command("stats cachedump 1 0").startswith(FAILED)


def test_stats_are_those_of_the_pool(site, a, b, c):
    one, two = site.start(routed=True, one=pool(a), two=pool(b), rest=pool(c, port=False))
    one.set_many(ONES)
    one.get_many([*ONES, "none"])
    two.exchange("set k 0 0 1\r\nv\r\ntouch k 0\r\ndelete k\r\nflush_all\r\n")
    site.client("two").command("version")
    with Client(site.address("two")) as visitor:
        visitor.command("version")
    wait_until(lambda: two.stats()["curr_connections"] == "2")

    expected = {
        "cmd_set": (200, 1),
        "get_hits": (200, 0),
        "get_misses": (1, 0),
        "cmd_touch": (0, 1),
        "cmd_flush": (0, 1),
        "total_connections": (1, 3),
        "curr_items": (200, 0),
        "delete_hits": (0, 1),
    }
    first, second, whole = one.stats(), two.stats(), site.client("any").stats()
    assert {name: (int(first[name]), int(second[name])) for name in expected} == expected
    del expected["total_connections"]
    assert {name: int(whole[name]) for name in expected} == {n: sum(v) for n, v in expected.items()}
    assert int(first["bytes_read"]) > 4000 > int(second["bytes_read"]) > 0
    assert first["limit_maxbytes"] == one.stats("settings")["maxbytes"] == str(256 << 20)
    assert [client.stats("items").get("items:1:number") for client in (one, two)] == ["200", None]
    assert site.proxy.metric("mcring_hits_total") == 200
    assert site.proxy.metric("mcring_requests_total", command="set") == 201


def test_the_hot_cache_keeps_them_apart(site, a, b):
    clients = site.start(one=pool(a, hot_cache="1h"), two=pool(b, hot_cache="1h"))
    fill(*clients)

    def both_are_cached():
        before = site.proxy.metric("mcring_hot_cache_hits_total")
        for client, value in zip(clients, (b"one1", b"two1")):
            assert client.exchange("get key1\r\n" * 500).count(value) == 500
        return site.proxy.metric("mcring_hot_cache_hits_total") - before == 1000

    wait_until(both_are_cached)
    clients[0].set("key1", "new")
    assert [client.get("key1") for client in clients] == [b"new", b"two1"]


def test_a_job_does_not_hold_the_same_key_of_another_pool(site, start_memcached, cleanup, a, b, c):
    slow = cleanup.enter_context(SlowPath(start_memcached()))
    one, two = site.start(one=pool(a | {"s": slow}, replicas=2), two=pool(b | c, replicas=2))
    hold = slow.catch("^(set|ms) k ", one, "set k 0 0 3\r\none\r\n")
    assert (two.set("k", "two"), two.get("k")) == (b"STORED", b"two")
    hold.release()
    assert (one.read_line(), one.get("k")) == (b"STORED", b"one")


@pytest.mark.parametrize("crashes", [False, True])
def test_a_missed_write_costs_one_pool_its_item(site, cleanup, a, b, crashes):
    relay = cleanup.enter_context(Relay(a["a"]))
    site.settings = "state_dir = state"
    one, two = site.start(one=pool({"a": relay}), two=pool(b))
    fill(one, two)
    relay.cut()
    wait_until(lambda: one.delete("key1") == DOWN)
    assert two.get("key1") == b"two1"
    if crashes:
        site.proxy.kill()
        site.proxy.start()
        one, two = site.client("one"), site.client("two")
    relay.mend()
    wait_until(lambda: one.get("key2"))
    assert one.get("key1") is None
    wait_until(lambda: a["a"].get("key1") is None, "the old value to be cleaned")
    assert two.get_many(TWOS) == TWOS


@pytest.mark.needs("meta")
@pytest.mark.parametrize("crashes", [False, True])
def test_a_handover_moves_one_pools_items(site, a, b, c, crashes):
    site.settings = "state_dir = state"
    fill(*site.start(one=pool(a, **HANDOVER), two=pool(b, **HANDOVER)))
    site.change(one=pool(c, **HANDOVER), two=pool(b, **HANDOVER))
    if crashes:
        site.proxy.kill()
        site.proxy.start()
    one, two = site.client("one"), site.client("two")
    assert listed(one) == sorted(ONES)
    assert contents(two, one) == [TWOS, ONES]
    assert a["a"].item_count() == 0


KINDS = {
    "port only": ({}, {}),
    "with a prefix": ({"prefix": "key1"}, {}),
    "taking the rest": ({}, {"prefix": "key1"}),
    "among prefixes": ({"prefix": "key1"}, {"prefix": "key2"}),
}


@pytest.mark.needs("meta")
@pytest.mark.parametrize("kind", KINDS)
def test_a_sweep_moves_all_that_came_through_the_port(site, fleet, a, b, c, kind):
    first, second = KINDS[kind]
    one, two = site.start(one=pool(a, **SWEEP, **first), two=pool(b, **second))
    fill(one, two)
    site.change(one=pool(c, **SWEEP, **first), two=pool(b, **second))
    site.wait_for_sweep("one")
    assert holders(fleet, ONES) == dict.fromkeys(ONES, {"b", "c"})
    assert contents(one, two) == [ONES, TWOS]


@pytest.mark.needs("meta")
def test_a_sweep_leaves_the_keys_that_follow_a_prefix_to_their_new_pool(site, a, b, c):
    site.start(routed=True, one=pool(a, **SWEEP), two=pool(b, prefix="x", **HANDOVER))
    routed = site.client("any")
    routed.set_many(ONES)
    site.change(routed=True, one=pool(c, **SWEEP), two=pool(b, prefix="key1", **HANDOVER))
    site.wait_for_sweep("one")
    assert routed.get_many(ONES) == ONES


@pytest.mark.needs("meta")
def test_a_sweep_leaves_what_another_pool_has_stored_since(site, start_proxy, a, c):
    def text(servers, settings):
        other = pool(a, port=False, prefix="key")
        return site.text(routed=True, one=pool(servers, port=False, **settings), two=other)

    proxy = start_proxy(text=text(a, HANDOVER))
    routed = site.client("any")
    routed.set("mine", "v")
    resize(proxy, text=text(c, HANDOVER))
    routed.set_many(TWOS)
    resize(proxy, text=text(c, SWEEP))
    proxy.wait_for_log("pool one: sweep done")
    assert c["c"].item_count() == 1
    assert routed.get_many([*TWOS, "mine"]) == TWOS | {"mine": b"v"}


def test_a_reload_cannot_make_two_ports_share_a_server(site, a, b):
    one, two = site.start(one=pool(a), two=pool(b))
    fill(one, two)
    assert "reload failed" in site.proxy.reload(text=site.text(one=pool(a), two=pool(a | b)))
    assert contents(one, two) == [ONES, TWOS]


def test_a_new_port_reads_nothing_from_a_server_that_was_shared(site, start_proxy, a, c):
    def text(servers, port, settings=HANDOVER):
        other = pool(a, port=False, prefix="key")
        return site.text(routed=True, one=pool(servers, port, **settings), two=other)

    proxy = start_proxy(text=text(a, False))
    routed = site.client("any")
    routed.set_many(TWOS)
    for settings in HANDOVER, {"handover": "off"}:
        assert "reload failed" in proxy.reload(text=text(c, True))
        resize(proxy, text=text(c, False, settings))
    assert f'pool "one" still shares {a["a"].address} with pool "two"' in proxy.log
    proxy.wait_for_log("hand-over finished")
    resize(proxy, text=text(c, True))
    assert site.client("one").get_many(TWOS) == {}
    assert routed.get_many(TWOS) == TWOS


@pytest.mark.needs("meta")
def test_a_sweep_leaves_copy_locks_alone(site, connect, a, b, c):
    one, _ = site.start(one=pool(a, **SWEEP), two=pool(b))
    one.set("k", "v")
    connect(a["a"]).set("mcring:lock:0123456789abcdef", "")
    site.change(one=pool(c, **SWEEP), two=pool(b))
    site.wait_for_sweep("one")
    assert a["a"].get("mcring:lock:0123456789abcdef") == b""
    assert (c["c"].item_count(), c["c"].get("k")) == (1, b"v")


@pytest.mark.needs("meta")
def test_a_server_that_changes_pools_shows_nothing_of_the_first(site, a, b, c):
    one, two = site.start(one=pool(a), two=pool(b))
    fill(one, two)
    one.set("secret", "one")
    site.change(one=pool(c), two=pool(b))
    site.change(one=pool(c), two=pool(a))
    assert contents(one, two) == [ONES, TWOS]
    assert listed(two) == sorted(TWOS)


@pytest.mark.parametrize("settings", [{}, HANDOVER], ids=["plain", "handover"])
def test_a_pool_keeps_its_items_as_others_come_and_go(site, a, b, c, settings):
    first = pool(a, **settings)
    one, two = site.start(one=first, two=pool(b))
    fill(one, two)
    for others in [{"two": pool(b), "three": pool(c)}, {"three": pool(c)}, {}, {"two": pool(b)}]:
        site.change(one=first, **others)
        assert one.get_many(ONES) == ONES, list(others)


@pytest.mark.parametrize("restarts", [False, True], ids=["reload", "state_dir"])
def test_a_pool_keeps_its_items_as_one_without_a_port_comes_and_goes(site, a, b, restarts):
    site.settings = "state_dir = state" * restarts
    one, _ = site.start(one=pool(a), two=pool(b))
    one.set_many(ONES)
    plain = {"routed": True, "two": pool(b, port=False)}
    for others in [{}, plain, {}, plain]:
        site.proxy.address = site.address("one")
        if restarts:
            site.proxy.write_config(site.text(one=pool(a), **others))
            site.proxy.restart()
        else:
            site.change(one=pool(a), **others)
        if others:
            site.client("any").set_many(TWOS)
        assert site.client("one").get_many(ONES) == ONES, list(others)


@pytest.mark.parametrize(
    "before, after, remedy",
    [
        ({"prefix": "x"}, {}, "give it a `prefix`"),
        ({}, {"prefix": "x"}, "take the pool out first"),
        (None, {}, "give it a `prefix`"),
        ({}, None, "take the pool out first"),
    ],
    ids=["prefix goes", "prefix comes", "default pool comes", "default pool goes"],
)
def test_a_reload_cannot_move_keys_between_two_maps(site, start_proxy, a, b, before, after, remedy):
    def text(settings):
        others = {} if settings is None else {"two": pool(b, port=False)}
        return site.text(routed=True, one=pool(a, **settings or {}), **others)

    proxy = start_proxy(text=text(before))
    one = site.client("one")
    one.set_many(ONES)
    assert "reload failed" in proxy.reload(text=text(after))
    assert remedy in proxy.log
    proxy.signal(signal.SIGUSR2)
    assert remedy in proxy.wait_for_log("upgrade failed")
    assert one.get_many(ONES) == ONES


def test_a_map_from_state_dir_stays_with_a_pool_whose_old_name_is_used_again(
    site, start_proxy, a, b
):
    site.settings = "state_dir = state"
    proxy = start_proxy(text=site.text(routed=True, one=pool(a, port=False)))
    site.client("any").set_many(ONES)
    assert "reloaded" in proxy.reload(text=site.text(routed=True, two=pool(a, port=False)))
    proxy.write_config(site.text(routed=True, two=pool(a, port=False), one=pool(b)))
    proxy.restart()
    assert contents(site.client("any"), site.client("one")) == [ONES, {}]


@pytest.mark.needs("meta")
def test_a_pool_that_is_left_alone_shows_nothing_of_the_other(site, a, b):
    one, two = site.start(one=pool(a), two=pool(b))
    fill(one, two)
    site.change(one=pool(a | b))
    assert one.get_many(ONES) == ONES


def test_clients_stay_while_their_pool_does(site, a, b):
    one, two = site.start(one=pool(a), two=pool(b, prefix="x"))
    fill(one, two)
    site.change(one=pool(a), two=pool(b, port=False, prefix="x"))
    assert contents(one, two) == [ONES, TWOS]


def test_clients_are_answered_and_closed_when_their_pool_goes(site, cleanup, a, b):
    slow = cleanup.enter_context(SlowPath(b["b"]))
    one, two = site.start(one=pool(a), two=pool({"b": slow}))
    idle = site.client("two")
    assert idle.set("k", "v") == b"STORED"
    hold = slow.catch("^get k", two, "get k\r\n")
    site.change(one=pool(a))
    assert idle.read_to_end() == b""
    hold.release()
    assert two.read_to_end() == b"VALUE k 0 1\r\nv\r\nEND\r\n"
    assert one.set("k", "v") == b"STORED"


def test_clients_are_closed_when_their_port_comes_to_serve_another_pool(site, a, b, c):
    one, two = site.start(one=pool(a), two=pool(b))
    others = [site.client("one") for _ in range(3)]
    fill(one, two)
    site.ports |= {"one": free_port(), "three": site.ports["one"]}
    site.change(one=pool(a), two=pool(b), three=pool(c))
    assert [client.read_to_end() for client in [one, *others]] == [b""] * 4
    assert contents(site.client("one"), two) == [ONES, TWOS]


def test_clients_stay_when_their_port_names_the_only_pool(proxy, client):
    client.set_many(ONES)
    for listen in f"{proxy.address} pool=main", proxy.address, f"127.0.0.1:{free_port()} pool=main":
        assert "reloaded" in proxy.reload(proxy={"listen": listen})
        assert client.get_many(ONES) == ONES


@pytest.mark.parametrize("named_first", [False, True])
def test_but_are_closed_once_a_second_pool_parts_the_two(site, start_proxy, a, b, named_first):
    site.ports["any"] = site.ports["one"]

    def text(named, **others):
        return site.text(routed=not named, one=pool(a, port=named), **others)

    proxy = start_proxy(text=text(named_first))
    early = [site.client("one") for _ in range(2)]  # one for each worker
    assert [client.set("x", "old") for client in early] == [b"STORED"] * 2
    assert "reloaded" in proxy.reload(text=text(not named_first))
    late = site.client("one")
    assert [client.get("x") for client in [*early, late]] == [b"old"] * 3
    assert "reloaded" in proxy.reload(text=text(not named_first, two=pool(b, prefix="x")))
    assert [client.read_to_end() for client in early] == [b""] * 2
    assert late.set("x", "new") == b"STORED"


def test_a_mirror_leaves_a_pool_that_has_a_port_its_other_keys(site, start_proxy, a, b):
    proxy = start_proxy(text=site.text(routed=True, one=pool(a)))
    client = site.client("any")
    assert client.set("x", "old") == b"STORED"
    mirrored = site.text(routed=True, one=pool(a, mirror="two"), two=pool(b, port=False))
    assert "reloaded" in proxy.reload(text=mirrored)
    assert client.get("x") == b"old"


def test_a_new_pool_with_a_port_cannot_start_on_another_pools_server(site, a, b, c):
    site.start(one=pool(a | c), two=pool(b))
    split = site.text(one=pool(a), two=pool(b), three=pool(c))
    assert "reload failed" in site.proxy.reload(text=split)
    assert f'pool "one" would hand over from {c["c"].address}' in site.proxy.log


def test_a_server_cannot_change_pools_while_the_first_hands_over_from_it(site, a, b, c):
    def layout(first, second, **settings):
        return {"one": pool(first, **HANDOVER | settings), "two": pool(second, prefix="x")}

    one, two = site.start(**layout(a | c, b))
    fill(one, two)
    moved = site.text(**layout(a, b | c))
    assert "reload failed" in site.proxy.reload(text=moved)
    assert f'pool "one" would hand over from {c["c"].address}' in site.proxy.log
    assert contents(one, two) == [ONES, TWOS]

    site.change(**layout(a, b))
    assert "reload failed" in site.proxy.reload(text=moved)
    site.change(**layout(a, b, handover="off"))
    site.proxy.wait_for_log("hand-over finished")
    assert "reloaded" in site.proxy.reload(text=moved)


@pytest.mark.needs("meta")
@pytest.mark.parametrize("prefix", [{}, {"prefix": "x"}], ids=["two maps", "one map"])
@pytest.mark.parametrize("state", ["", "state_dir = state"], ids=["plain", "state_dir"])
def test_a_restart_passes_on_a_server_without_its_items(site, a, b, c, prefix, state):
    site.settings = state
    one, two = site.start(one=pool(a | c), two=pool(b, **prefix))
    sessions = numbered(1000, prefix="session")
    one.set_many(sessions)
    two.set_many(TWOS)
    site.proxy.stop()
    site.proxy.write_config(site.text(one=pool(a), two=pool(b | c, **prefix)))
    site.proxy.start()
    one, two = site.client("one"), site.client("two")

    def is_over():
        assert two.get_many([*sessions, *TWOS]) == TWOS
        return ("is still pool" if prefix else "pool two: hand-over finished") in site.proxy.log

    wait_until(is_over)
    assert two.get_many([*sessions, *TWOS]) == TWOS
    assert one.get_many([*sessions, *TWOS]) == sessions


@pytest.mark.needs("meta")
@pytest.mark.parametrize("kind", KINDS)
def test_a_sweep_uncovers_no_old_copy(site, a, b, c, kind):
    first, second = KINDS[kind]
    one, _ = site.start(one=pool(a, **first), two=pool(b, **second))
    one.set_many(TWOS)
    site.change(one=pool(c, **first), two=pool(b, **second))
    one.set_many(ONES)
    site.change(one=pool(a, **first, **SWEEP), two=pool(b, **second))
    site.wait_for_sweep("one")
    assert one.get_many(ONES) == ONES


@pytest.mark.needs("meta")
def test_nor_does_one_after_the_port_has_gone(site, a, b, c):
    one, _ = site.start(one=pool(a, prefix="x"), two=pool(b))
    one.set_many(TWOS)
    site.change(one=pool(c, prefix="x"), two=pool(b))
    one.set_many(ONES)
    site.change(one=pool(a, port=False, prefix="x", **SWEEP), two=pool(b))
    site.wait_for_sweep("one")
    assert one.get_many(ONES).items() <= ONES.items()


@pytest.mark.needs("meta")
def test_a_sweep_passes_over_a_removed_member_without_weight(start_proxy, connect, fleet):
    servers = {"a": fleet["a"], "b": fleet["b"], "z": "127.0.0.1:%d weight=0" % free_port()}
    proxy = start_proxy(servers, pool=HANDOVER | {"timeout": "1m"}, proxy={"state_dir": "state"})
    connect(proxy).set_many(ONES)
    resize(proxy, fleet)
    proxy.stop()
    start_again(proxy, sweep="yes")
    proxy.wait_for_log("sweep done")
    assert fleet["a"].item_count() < len(ONES) / 2


def test_the_admin_port_tells_the_pools_of_one_key_apart(site, a, b):
    clients = site.start(one=pool(a), two=pool(b))

    def hottest():
        for client in clients:
            client.exchange("get k\r\n" * 2000)
        return sorted((k["pool"], k["server"]) for k in site.proxy.http("/hotkeys").json()["keys"])

    wait_until(lambda: hottest() == [("one", "a"), ("two", "b")])
    assert site.proxy.http("/locate?key=k&pool=two").json()["server"] == "b"
    assert site.proxy.http("/locate?key=k&pool=none").status == 404


@pytest.mark.parametrize("alone", [False, True])
def test_a_new_name_costs_nothing(site, start_proxy, a, b, alone):
    others = {} if alone else {"two": pool(b)}
    proxy = start_proxy(text=site.text(one=pool(a), **others))
    site.client("one").set_many(ONES)
    site.ports["three"] = site.ports["one"]
    proxy.reload(text=site.text(three=pool(a), **others))
    assert site.client("three").get_many(ONES) == ONES


@pytest.mark.needs("meta")
def test_a_group_hands_over_one_pools_items(etcd, start_proxy, connect, a, b, c):
    sites = [Site(start_proxy, connect) for _ in range(2)]
    for site in sites:
        site.settings = "\n".join(setting_lines(etcd.settings))
        site.start(one=pool(a, **SWEEP), two=pool(b))
    fill(sites[0].client("one"), sites[1].client("two"))
    for site in sites:
        site.proxy.reload(text=site.text(one=pool(c, **SWEEP), two=pool(b)), wait=False)
    wait_until(lambda: c["c"].get("key1") and a["a"].item_count() == 0, "the sweep")
    for site in sites:
        assert contents(site.client("one"), site.client("two")) == [ONES, TWOS]
        assert listed(site.client("one")) == sorted(ONES)


def test_a_flush_of_another_pool_loses_no_move(cleanup, start_memcached, start_proxy, connect):
    slow = cleanup.enter_context(SlowPath(start_memcached()))
    site, handover = Site(start_proxy, connect), {"handover": "1h", "sweep": "no"}
    one, two = site.start(one=pool({"a": start_memcached()}, **handover), two=pool({"t": slow}))
    assert one.set("lock", "1", verb="add") == b"STORED"
    two.get("key")
    site.change(one=pool({"b": start_memcached()}, **handover), two=pool({"t": slow}))
    flush = slow.catch("^flush_all", two, "flush_all\r\n")
    try:
        assert one.set("lock", "2", verb="add") == b"NOT_STORED"
    finally:
        flush.release()
