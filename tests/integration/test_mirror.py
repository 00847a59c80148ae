"""A mirror gets a share of a pool's traffic, holds up no client, and is promoted by a reload."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from busy import BusyLoad
from harness import features_of, run_mcring, wait_until
from harness.binary import BinaryClient
from harness.proxy import setting_lines
from harness.tls import authority
from upgrading import upgrade

OLD = {f"key{number}": b"old%d" % number for number in range(200)}
NEW = {key: value.replace(b"old", b"new") for key, value in OLD.items()}
HEAD = "[proxy]\nlisten = {listen}\nadmin = {admin}\nthreads = 2\n"


def section(name, servers, *lines, timeout="20s"):
    addresses = (f"server = {server.address}" for server in servers)
    return "\n".join([f"[pool {name}]", f"timeout = {timeout}", *lines, *addresses, ""])


class Rig:
    """Pool `main`, and its mirror `new`."""

    def __init__(self, start_memcached, start_proxy, connect):
        self.source, self.mirror = start_memcached(), start_memcached()
        self.mirrors = [self.mirror]
        self._start_proxy, self._connect = start_proxy, connect

    def main(self, *lines):
        return section("main", [self.source], *lines)

    def new(self, *lines, **options):
        return section("new", self.mirrors, *lines, **options)

    def mirrored(self, share=1):
        return self.main(f"mirror = new share={share}") + self.new()

    def start(self, pools=None, head=HEAD):
        self.head = head
        self.proxy = self._start_proxy(text=head + (pools or self.mirrored()))
        self.reconnect()
        return self.client

    def reconnect(self):
        self.client = self._connect(self.proxy)

    def reload(self, pools):
        assert "reloaded" in self.proxy.reload(text=self.head + pools)

    @property
    def report(self):
        pools = self.proxy.http("/ring").json()["pools"]
        return next(pool["mirror"] for pool in pools if pool["mirror"])

    def rest(self):
        """Waits until the mirror has taken all that was sent to it."""

        def at_rest():
            report = self.report
            return report["queued"] == 0 and report["safe_to_promote"] and report

        return wait_until(at_rest, "the mirror to catch up")

    def write(self, items):
        self.rest()  # a mirror that has only just begun may hide or drop what it is sent
        # Just after a reload, a write follows as a copy, which without meta is a delete.
        for _ in range(1 if "meta" in features_of() else 2):
            self.client.set_many(items)
            self.rest()

    def read(self):
        return self.client.get_many(OLD)


@pytest.fixture
def rig(start_memcached, start_proxy, connect):
    return Rig(start_memcached, start_proxy, connect)


def held_by(server, keys=OLD):
    with server.client() as client:
        return client.get_many(keys)


def item_at(server, key):
    """The flags, whether it expires, and the value."""
    with server.client() as client:
        line = client.command(f"mg {key} v f t").split()
        if line[0] == b"EN":
            return None
        return [w for w in line if w.startswith(b"f")], b"t-1" not in line, client.read_line()


def test_reads_warm_the_share_and_are_compared(rig):
    with rig.mirror.client() as direct:
        direct.set_many(NEW)  # what a mirror held before is not the source's
    with rig.source.client() as direct:
        direct.set_many(OLD)
    client = rig.start(rig.mirrored(0.5))
    assert rig.read() == OLD
    first = rig.rest()
    share = [key for key, value in held_by(rig.mirror).items() if value == OLD[key]]
    assert 70 < len(share) < 130
    assert first["hits"] == {"source": len(share), "mirror": 0}
    assert first["copies"] == first["compared"] == first["sent"] == len(share)

    assert rig.read() == OLD
    rig.rest()
    metric = rig.proxy.metric
    labels = {"pool": "main", "mirror": "new"}
    assert metric("mcring_mirror_hits_total", side="source", **labels) == 2 * len(share)
    assert metric("mcring_mirror_hits_total", side="mirror") == len(share)
    assert metric("mcring_mirror_duration_seconds_count", side="mirror") == 2 * len(share)
    assert metric("mcring_mirror_safe_to_promote") == 1
    assert metric("mcring_mirror_queued_bytes") == metric("mcring_mirror_dropped_total") == 0
    status = run_mcring("status", rig.proxy.admin_address).stdout
    assert "and is safe to promote only if no other proxy" in " ".join(status.split())
    assert "100.0% hit here and 50.0% there" in status
    assert "no other proxy" in rig.report["safe_only_if"]
    assert metric("mcring_hits_total") == 2 * len(OLD)
    assert int(client.stats()["curr_items"]) == rig.source.stat("curr_items")

    rig.reload(rig.new())
    assert rig.read() == {key: OLD[key] for key in share}


@pytest.mark.needs("meta")
def test_the_source_decides_every_conditional_write(rig, cleanup):
    client = rig.start(rig.main("mirror = new", "max_ttl = 1h") + rig.new())

    def token(key):
        return client.command(f"mg {key} c").split()[1][1:].decode()

    commands = {
        "cas": lambda key: f"cas {key} 7 0 1 {token(key)}\r\n9\r\n",
        "lost-cas": lambda key: f"cas {key} 7 0 1 1\r\n9\r\n",
        "ms-cas": lambda key: f"ms {key} 1 C{token(key)} F3\r\n9\r\n",
        "md-cas": lambda key: f"md {key} C{token(key)}\r\n",
        "append": lambda key: f"append {key} 0 0 1\r\n9\r\n",
        "ms-prepend": lambda key: f"ms {key} 1 MP\r\n9\r\n",
        "add": lambda key: f"add {key} 5 0 1\r\n9\r\n",
        "replace": lambda key: f"replace {key} 5 0 1 noreply\r\n9\r\n",
        "incr": lambda key: f"incr {key} 5\r\n",
        "ma": lambda key: f"ma {key} N100 J40 D2\r\n",
        "gat": lambda key: f"gat 100 {key}\r\n",
        "delete": lambda key: f"delete {key}\r\n",
        "set": lambda key: f"set {key} 4 0 1\r\n9\r\n",
    }
    for evicted in (None, rig.mirror, rig.source):
        keys = {name: f"{name}-{evicted.port if evicted else 0}" for name in commands}
        rig.write(dict.fromkeys(keys.values(), b"1"))
        requests = "".join(commands[name](key) for name, key in keys.items())
        if evicted:
            direct = cleanup.enter_context(evicted.client())
            assert {direct.delete(key) for key in keys.values()} == {b"DELETED"}
        client.exchange(requests)
        rig.rest()
        for name, key in keys.items():
            unchanged = evicted is rig.mirror and name in ("add", "lost-cas")
            assert item_at(rig.mirror, key) == (
                None if unchanged else item_at(rig.source, key)
            ), key

    rig.write({"stale": b"1"})
    assert client.command("md stale I") == b"HD"
    rig.rest()
    assert rig.mirror.get("stale") is None
    assert b" W" in client.command("mg stale t")

    binary = cleanup.enter_context(BinaryClient(rig.proxy))
    for key in ("plain", "with space"):
        cas = binary.store(key, "first").cas
        rig.rest()
        assert binary.store(key, "second", cas=cas).status == 0
    rig.rest()
    rig.reload(rig.new())
    assert binary.fetch("plain") == binary.fetch("with space") == b"second"


@pytest.mark.threads
@pytest.mark.needs("meta")
def test_clients_that_race_leave_both_pools_equal(rig, connect):
    rig.start()
    clients = [connect(rig.proxy) for _ in range(4)]

    def race(number, keys):
        rng = random.Random(f"{number}{keys}")
        forms = ["set {} 0 0 1\r\n{}"] * 4 + ["incr {} {}", "append {} 0 0 1\r\n{}", "get {}"]
        forms += ["delete {}", "add {} 0 0 1\r\n{}"]
        clients[number].exchange(
            "".join(rng.choice(forms).format(key, number) + "\r\n" for key in keys)
        )

    with ThreadPoolExecutor(len(clients)) as threads:
        for turn in range(15):
            keys = [f"{turn}-{number}" for number in range(100)]
            list(threads.map(race, range(len(clients)), [keys * (1 + turn % 2)] * len(clients)))
            rig.rest()
            assert held_by(rig.mirror, keys) == held_by(rig.source, keys)


def test_a_frozen_mirror_holds_up_nothing_and_serves_nothing_stale(rig):
    pools = rig.main("mirror = new") + rig.new(timeout="1h")
    client = rig.start(pools, HEAD + "memory_limit = 16M\n")
    rig.write(OLD)
    rig.mirror.freeze()
    changed = dict(list(NEW.items())[:100])
    client.set_many(dict(list(changed.items())[:50]))
    client.set_many({f"bulk{number}": b"x" * 100_000 for number in range(200)})
    client.set_many({f"small{number}": b"x" for number in range(200)} | changed)
    assert rig.read() == OLD | changed
    assert client.stats()["version"]
    assert rig.proxy.metric("mcring_mirror_queued_bytes") <= 1 << 20
    assert rig.proxy.metric("mcring_mirror_dropped_total", kind="write") > 200
    assert rig.proxy.metric("mcring_mirror_dropped_total", kind="read") == len(OLD)
    assert rig.proxy.metric("mcring_errors_total") == 0
    assert "missed writes" in rig.report["cause"] and not rig.report["safe_to_promote"]

    rig.reload(rig.new())
    rig.mirror.thaw()
    found = rig.read()
    assert found.items() <= (OLD | changed).items()
    assert found.keys() >= OLD.keys() - changed.keys()


@pytest.mark.needs("meta")
def test_a_frozen_mirror_that_is_removed_holds_no_key(rig, start_memcached):
    main = section("main", [rig.source, start_memcached()], "replicas = 2", timeout="5s")
    client = rig.start(main + "mirror = new\n" + rig.new(timeout="1h"))
    rig.write(OLD)
    rig.mirror.freeze()
    client.set_many(OLD)
    rig.reload(main)
    assert client.command("delete key0") == b"DELETED"
    rig.mirror.thaw()


def test_a_dead_mirror_is_unsafe_until_it_has_made_up(rig):
    client = rig.start(rig.main("mirror = new") + rig.new(timeout="300ms"))
    wait_until(lambda: rig.write(OLD) or held_by(rig.mirror) == OLD)
    rig.mirror.freeze()
    client.set_many(NEW)
    wait_until(lambda: rig.proxy.metric("mcring_server_up", address=rig.mirror.address) == 0)
    assert rig.read() == NEW
    assert rig.proxy.http("/readyz").status == 200
    problems = [problem["text"] for problem in rig.proxy.http("/ring").json()["problems"]]
    assert any("not safe to promote: it has missed writes" in text for text in problems)
    status = run_mcring("status", rig.proxy.admin_address)
    assert status.returncode == 1 and "not safe to promote" in " ".join(status.stdout.split())
    assert client.command("flush_all") == b"OK"
    rig.mirror.thaw()
    rig.rest()
    assert held_by(rig.mirror) == {}


def test_a_slow_mirrors_queue_ends_at_its_deadline(rig, start_scripted):
    def answer_slowly(peer):
        while True:
            line, value = peer.request()
            time.sleep(0.2)
            peer.send(b"STORED\r\n" if value else b"NOT_FOUND\r\n")

    rig.mirrors = [start_scripted(answer_slowly)]
    client = rig.start(rig.main("mirror = new") + rig.new("deadline = 1s", timeout="1s"))
    client.set_many({f"key{number}": b"x" for number in range(2000)})
    wait_until(lambda: rig.report["queued"] == 0)
    assert rig.report["errors"] > 1000 and not rig.report["safe_to_promote"]


@pytest.mark.threads
@pytest.mark.needs("meta")
def test_promotions_under_load_serve_nothing_stale(rig):
    rig.start()
    with BusyLoad([rig.proxy] * 2) as load:
        for turn in range(8):
            load.run_on(900)
            lagging = rig.source if turn % 2 else rig.mirror
            lagging.freeze()
            load.run_on(300)
            rig.reload(rig.mirrored() if turn % 2 else rig.main() + rig.new("mirror = main"))
            lagging.thaw()
        load.run_on(900)
        load.check(keeps_items=False)

    assert rig.client.command("flush_all") == b"OK"
    with BusyLoad([rig.proxy] * 2) as load:
        load.run_on(900)
        rig.source.freeze()  # so that writes are under way there
        rig.reload(rig.new("handover = 1h"))
        rig.source.thaw()
        load.run_on(900)
        load.check()


def test_flushes_reach_the_mirror_through_a_pool_port(rig):
    client = rig.start(head=HEAD.replace("{listen}", "{listen} pool=main"))
    rig.write(OLD)
    assert client.exchange("flush_all\r\nset key0 0 0 1\r\nx\r\n") == b"OK\r\nSTORED\r\n"
    rig.rest()
    assert held_by(rig.mirror) == {"key0": b"x"}
    assert client.command("flush_all 2") == b"OK"
    wait_until(lambda: held_by(rig.mirror) == {})

    wait_until(lambda: rig.write(NEW) or held_by(rig.mirror) == held_by(rig.source) == NEW)
    rig.head = rig.head.replace("pool=main", "pool=new")
    rig.reload(rig.new())
    rig.reconnect()
    assert rig.read() == NEW


def test_keys_that_went_unmirrored_are_not_served(rig):
    rig.start()
    rig.write(OLD)
    rig.reload(rig.mirrored(0.5))
    rig.write(NEW)
    kept = {key: value for key, value in held_by(rig.mirror).items() if value == NEW[key]}
    assert 70 < len(kept) < 130
    rig.reload(rig.mirrored(1))
    rig.reload(rig.main() + rig.new("prefix = key"))
    assert rig.read() == kept

    for pause in (rig.main(), rig.mirrored(0), rig.main() + rig.new("prefix = other")):
        rig.reload(rig.mirrored())
        rig.write(OLD)
        rig.reload(pause)
        rig.client.set_many(NEW)
        rig.reload(rig.mirrored())
        rig.write({"key1": b"last"})
        rig.reload(rig.new())
        assert rig.read() == {"key1": b"last"}


def test_the_pools_swap_places_and_swap_back(rig):
    rig.start()
    rig.write(OLD)
    rig.reload(rig.main() + rig.new("mirror = main"))
    assert rig.read() == OLD
    rig.write({"key1": b"later"})
    rig.reload(rig.mirrored())
    assert rig.read() == OLD | {"key1": b"later"}
    rig.rest()
    rig.reload(section("main", rig.mirrors))
    assert rig.read() == OLD | {"key1": b"later"}


@pytest.mark.needs("meta")
@pytest.mark.parametrize("stays", [False, True])
def test_a_hand_over_brings_the_keys_outside_the_share(rig, stays):
    rig.start(rig.mirrored(0.3))
    rig.write(OLD)
    rig.reload(rig.main() * stays + rig.new("handover = 1h", "mirror = main" * stays))
    assert rig.read() == OLD
    rig.client.set_many(NEW)
    assert held_by(rig.source) == {}  # a previous owner is sent nothing
    assert rig.read() == NEW


@pytest.mark.own_tls
@pytest.mark.needs("meta")
def test_a_mirror_keeps_its_own_settings_through_a_resize(rig, start_memcached):
    rig.mirrors = [start_memcached(tls=authority().issue()) for _ in range(3)]
    lines = ["replicas = 2", "handover = 1h", "max_ttl = 1h", "tls = yes"]
    lines += [f"tls_ca = {authority().cert}"]
    rig.start(rig.main("mirror = new") + section("new", rig.mirrors[:2], *lines))
    rig.write(OLD)
    assert held_by(rig.mirrors[0]) == held_by(rig.mirrors[1]) == OLD
    assert item_at(rig.mirrors[0], "key0") == ([b"f0"], True, b"old0")

    rig.reload(rig.main("mirror = new") + rig.new(*lines))
    changed = dict(list(NEW.items())[:100])
    rig.write(changed)
    rig.reload(rig.new(*lines))
    assert rig.read() == OLD | changed


@pytest.mark.parametrize("ending", ["upgrade", "stop", "kill", "stop without state_dir"])
def test_a_restart_keeps_the_mirror_only_if_nothing_was_lost(rig, tmp_path, ending):
    state = f"state_dir = {tmp_path}/state\n" * (ending in ("stop", "kill"))
    client = rig.start(head=HEAD + state)
    rig.write(OLD)
    rig.mirror.freeze()
    client.set("key0", "x")
    client.set("key0", "newest")  # which waits in the proxy
    if ending == "upgrade":
        upgrade(rig.proxy)
    else:
        rig.proxy.kill() if ending == "kill" else rig.proxy.stop()
        rig.proxy.start()
    rig.mirror.thaw()
    rig.reconnect()
    rig.rest()
    rig.reload(rig.new())
    assert rig.read() == (dict(list(OLD.items())[1:]) if ending in ("upgrade", "stop") else {})


def test_a_group_vouches_for_no_mirror(rig, etcd):
    settings = "\n".join([*setting_lines(etcd.settings), ""])
    client = rig.start(head=HEAD + settings)
    client.set_many(OLD)
    wait_until(lambda: held_by(rig.mirror) == OLD)
    assert "other proxies write too" in rig.report["cause"]
    with rig.source.client() as other_member:
        other_member.set_many(NEW)
    rig.reload(rig.new("handover = 1h"))
    wait_until(lambda: len(rig.proxy.http("/ring").json()["pools"]) == 1)
    assert rig.read() == NEW


A, B, C = (f"[pool {name}]\nserver = 127.0.0.1:{port}\n" for port, name in enumerate("abc", 1))
MISTAKES = [
    (A + "mirror = bb\n" + B, ':3: unknown pool "bb"'),
    (A + "mirror = a\n", ':3: pool "a" cannot be its own mirror'),
    (A + "mirror = b\n" + B + "mirror = c\n" + C, ':3: pool "b" has a mirror itself'),
    (A + "mirror = c\n" + B + "prefix = b\nmirror = c\n" + C, ':7: pool "c" is already the mirror'),
    (A + "mirror = b\n" + B + "prefix = b\n", ':3: pool "b" has a prefix'),
    (A + "mirror = b\n" + B + "[proxy]\nlisten = /s pool=b\n", ':3: a listen line names pool "b"'),
    (A + "mirror = b\nprefix = a\n" + B, ':3: pool "b" would take the remaining keys'),
    (A + "mirror = b\nprefix = a\n" + B, "add a pool without a prefix for those keys, or remove"),
    (A + "mirror = b\n" + B + "server = localhost:1\n", ':6: pools "a" and "b" both use'),
    (A + "mirror = b share=10%\n" + B, ':3: mirror: share "10%" is not a number from 0 to 1'),
    (A + "mirror = b share=1.5\n" + B, ':3: mirror: share "1.5" is not a number from 0 to 1'),
    (A + "mirror = b 0.5\n" + B, ':3: mirror: unexpected "0.5": a line holds one pool, then'),
    (A + "mirror = off\n" + B, "or make it the other's mirror"),
]


def test_each_mistake_gets_one_error_that_names_it(tmp_path):
    for text, error in MISTAKES:
        (tmp_path / "file").write_text(text)
        result = run_mcring("check", tmp_path / "file")
        assert result.returncode != 0 and error in result.stderr, result.stderr
        assert result.stderr.count("/file:") == 1, result.stderr
