"""A mirror gets a share of a pool's traffic, holds up no client, and is promoted by a reload."""

import re
import time

import pytest
from busy import BusyLoad
from harness import free_port, run_mcring, wait_until
from harness.binary import BinaryClient
from harness.tls import authority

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
            return report["queued"] == 0 and report

        return wait_until(at_rest, "the mirror to catch up")

    def write(self, items):
        self.client.set_many(items)
        self.rest()

    def read(self):
        return self.client.get_many(OLD)


@pytest.fixture
def rig(start_memcached, start_proxy, connect):
    return Rig(start_memcached, start_proxy, connect)


def shapes_at(server):
    """For each item there, the length of its value and whether it expires."""
    with server.client() as client:
        names = [key for key in server.keys(own=True) if not key.startswith("mcring:map:")]
        lines = [client.command(f"mg {name} s t").split() for name in names]
    return sorted((int(line[1][1:]), line[2] != b"t-1") for line in lines)


def hits(rig, keys=OLD):
    """How many of the keys the source and the mirror have, by one read of each."""
    before = rig.rest()["hits"]
    rig.client.get_many(keys)
    after = rig.rest()["hits"]
    return tuple(after[side] - before[side] for side in ("source", "mirror"))


@pytest.mark.needs("meta")
def test_reads_warm_the_share_and_are_compared(rig):
    with rig.mirror.client() as direct:
        direct.set_many(NEW)  # what a mirror held before is not the source's
    with rig.source.client() as direct:
        direct.set_many(OLD)
    client = rig.start(rig.mirrored(0.5))
    assert rig.read() == OLD
    first = rig.rest()
    share = rig.mirror.stat("curr_items") - len(NEW)
    assert 70 < share < 130
    assert first["hits"] == {"source": share, "mirror": 0}
    assert first["copies"] == first["compared"] == first["sent"] == share

    assert rig.read() == OLD
    rig.rest()
    metric = rig.proxy.metric
    labels = {"pool": "main", "mirror": "new"}
    assert metric("mcring_mirror_hits_total", side="source", **labels) == 2 * share
    assert metric("mcring_mirror_hits_total", side="mirror") == share
    assert metric("mcring_mirror_duration_seconds_count", side="mirror") == 2 * share
    assert metric("mcring_mirror_queued_bytes") == metric("mcring_mirror_dropped_total") == 0
    status = run_mcring("status", rig.proxy.admin_address).stdout
    assert "100.0% hit here and 50.0% there" in " ".join(status.split())
    assert metric("mcring_hits_total") == 2 * len(OLD)
    assert int(client.stats()["curr_items"]) == len(OLD)

    rig.reload(rig.mirrored(1))
    assert hits(rig) == (len(OLD), share)


def test_a_mirror_shows_what_it_would_have_evicted(rig, start_memcached):
    rig.mirrors = [start_memcached("-m", "4")]
    rig.start()
    items = {f"{number:0100}": b"x" * 20_000 for number in range(500)}
    rig.write(items)
    assert {len(key) for key in rig.mirrors[0].keys(own=True)} == {100}
    assert hits(rig, list(items)[-10:]) == (10, 10)
    assert hits(rig, list(items)[:10]) == (10, 0)


@pytest.mark.needs("meta")
@pytest.mark.parametrize("evicted", [False, True])
def test_the_source_decides_every_conditional_write(rig, cleanup, evicted):
    client = rig.start()
    direct = cleanup.enter_context(rig.mirror.client())

    def token():
        return client.command("mg k c").split()[1][1:].decode()

    for command in (
        "cas k 7 100 2 {}\r\n99",
        "cas k 7 100 2 1\r\n99",
        "ms k 2 C{} F3 T100\r\n99",
        "md k C{}",
        "md k C1",
        "append k 0 0 1\r\n9",
        "ms k 1 MP\r\n9",
        "add k 5 100 2\r\n99",
        "replace k 5 100 2 noreply\r\n99",
        "incr k 50",
        "ma k T100 D20",
        "gat 100 k",
        "touch k 100",
        "mg k T100",
        "delete k",
        "set k 4 100 2\r\n99",
    ):
        rig.write({"k": b"1"})
        request = command.format(token()) + "\r\n"
        rig.rest()
        if evicted:
            [name] = rig.mirror.keys(own=True)
            assert direct.delete(name) == b"DELETED"
        has_lost = re.match(rb"EX|NOT_STORED", client.exchange(request))
        rig.rest()
        wanted = [] if evicted and has_lost else shapes_at(rig.source)
        assert shapes_at(rig.mirror) == wanted, command


@pytest.mark.needs("meta")
def test_a_mirror_leaves_the_right_to_refill_to_a_client(rig):
    client = rig.start()
    rig.write({"stale": b"1"})
    assert client.command("md stale I") == b"HD"
    assert client.command("incr stale 0") == b"1"
    rig.rest()
    assert shapes_at(rig.mirror) == []
    assert b" W" in client.command("mg stale t")


@pytest.mark.needs("meta")
def test_a_binary_clients_keys_are_mirrored(rig, cleanup):
    rig.start()
    binary = cleanup.enter_context(BinaryClient(rig.proxy))
    for key in ("plain", "with space"):
        assert binary.store(key, "second", cas=binary.store(key, "first").cas).status == 0
        assert binary.fetch(key) == b"second"
    assert rig.rest()["hits"] == {"source": 2, "mirror": 2}
    assert shapes_at(rig.mirror) == [(len("second"), False)] * 2


@pytest.mark.needs("meta")
def test_a_frozen_mirror_holds_up_nothing_and_serves_nothing_stale(rig):
    pools = rig.main("mirror = new") + rig.new(timeout="1h")
    client = rig.start(pools, HEAD + "memory_limit = 16M\n")
    rig.write(OLD)
    rig.mirror.freeze()
    client.set_many(OLD)
    client.set_many({f"bulk{number}": b"x" * 100_000 for number in range(100)})
    client.set_many({f"small{number}": b"x" for number in range(1000)} | NEW)
    assert rig.read() == NEW
    assert client.stats()["version"]
    assert rig.proxy.metric("mcring_mirror_queued_bytes") <= 1 << 20
    assert rig.proxy.metric("mcring_mirror_dropped_total", kind="write") > 200
    assert rig.proxy.metric("mcring_mirror_dropped_total", kind="read") == len(OLD)
    assert rig.proxy.metric("mcring_errors_total") == 0

    rig.proxy.reload(text=rig.head + rig.new(), wait=False)
    rig.mirror.thaw()
    rig.proxy.wait_for_log("the change is in force")
    assert rig.read() == NEW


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


def test_a_dead_mirror_fails_no_client(rig):
    client = rig.start(rig.main("mirror = new") + rig.new(timeout="300ms"))
    rig.mirror.kill()
    wait_until(lambda: rig.proxy.metric("mcring_server_up", address=rig.mirror.address) == 0)
    client.set_many(NEW)
    assert rig.read() == NEW
    assert rig.report["dropped"] == 2 * len(NEW)
    assert rig.proxy.http("/readyz").status == 200
    assert client.command("flush_all") == b"OK"
    rig.mirror.start()
    wait_until(lambda: rig.write(OLD) or hits(rig) == (len(OLD), len(OLD)))


def test_a_slow_mirrors_queue_ends_at_its_deadline(rig, start_scripted):
    def answer_slowly(peer):
        while True:
            peer.request()
            time.sleep(0.2)
            peer.send(b"STORED\r\n")

    rig.mirrors = [start_scripted(answer_slowly)]
    client = rig.start(rig.main("mirror = new") + rig.new("deadline = 1s", timeout="1s"))
    client.set_many({f"key{number}": b"x" for number in range(2000)})
    assert rig.rest()["errors"] > 1000


def test_flushes_reach_the_mirror_through_a_pool_port(rig):
    client = rig.start(head=HEAD.replace("{listen}", "{listen} pool=main"))
    rig.write(OLD)
    assert client.exchange("flush_all\r\nset key0 0 0 1\r\nx\r\n") == b"OK\r\nSTORED\r\n"
    assert hits(rig) == (1, 1)
    assert client.command("flush_all 1") == b"OK"
    wait_until(lambda: hits(rig) == (0, 0))


def swapped(rig, way):
    if way == "lines":
        return rig.main() + rig.new("mirror = main")
    return section("main", rig.mirrors, "mirror = new") + section("new", [rig.source])


@pytest.mark.needs("meta")
@pytest.mark.parametrize("way, share", [("lines", 0.1), ("servers", 1), ("servers on a port", 0.1)])
def test_a_promotion_and_its_rollback_lose_no_hit_and_no_lock(rig, start_memcached, way, share):
    head = HEAD
    if way == "servers on a port":
        head = (
            HEAD.replace("{listen}", "{listen} pool=main") + f"listen = 127.0.0.1:{free_port()}\n"
        )
        head += section("other", [start_memcached()])
    client = rig.start(rig.mirrored(share), head)
    locks = "".join(f"add lock{number} 0 0 1\r\nx\r\n" for number in range(100))
    assert client.exchange(locks) == b"STORED\r\n" * 100
    rig.write(OLD)

    for pools, before, after, left in (
        (swapped(rig, way), OLD, NEW, rig.source),
        (rig.mirrored(share), NEW, OLD, rig.mirror),
    ):
        since = len(rig.proxy.log)
        rig.reload(pools)
        rig.proxy.wait_for_log("hand-over finished", since=since)
        assert left.keys() == set()
        assert rig.read() == before
        assert client.exchange(locks) == b"NOT_STORED\r\n" * 100
        rig.write(after)
    assert not any(key.startswith("mcring:mirror:") for key in rig.source.keys(own=True))


@pytest.mark.threads
@pytest.mark.needs("meta")
def test_promotions_by_two_proxies_under_load_lose_nothing(rig, start_proxy):
    # The lease is long enough for a busy machine to void no write.
    proxies = [start_proxy(text=HEAD + rig.mirrored(), lease="700ms") for _ in range(2)]
    with BusyLoad(proxies) as load:
        for pools in (swapped(rig, "lines"), rig.mirrored(), rig.new()):
            for proxy in proxies:
                load.run_on(900)
                proxy.reload(text=HEAD + pools, wait=proxy is proxies[-1])
        load.run_on(900)
        load.check()


def test_a_mirror_is_sent_nothing_while_clients_use_its_server(rig):
    rig.start(rig.main("sweep = no"))
    rig.client.set_many(OLD)
    rig.reload(rig.main() + rig.new("mirror = main", "sweep = no"))
    rig.write({"another": b"x"})
    assert rig.report["dropped"] == 1 and rig.source.item_count() == len(OLD)


def test_a_mirror_may_lie_behind_another_proxy(rig, start_proxy):
    rig.mirrors = [start_proxy([rig.mirror], pool={"timeout": "20s"})]
    rig.start()
    rig.write(OLD)
    assert hits(rig) == (len(OLD), len(OLD))


@pytest.mark.own_tls
@pytest.mark.needs("meta")
def test_a_mirror_has_its_own_settings(rig, start_memcached):
    rig.mirrors = [start_memcached(tls=authority().issue()) for _ in range(2)]
    lines = ["replicas = 2", "max_ttl = 1h", "tls = yes", f"tls_ca = {authority().cert}"]
    rig.start(rig.main("mirror = new") + rig.new(*lines))
    rig.write({"key": b"value"})
    assert [shapes_at(server) for server in rig.mirrors] == [[(len("value"), True)]] * 2
    rig.reload(rig.new(*lines))
    assert rig.client.get("key") == b"value"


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
