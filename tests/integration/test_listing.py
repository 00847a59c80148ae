"""`stats items`, `stats slabs` and `stats cachedump` are answered from the servers."""

import base64
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Client, free_port, wait_until
from listings import FAILED, cachedump, listed, memcdump, php_keys, read_keys
from outages import Relay, wait_until_cleaned
from quirks import Release
from resizing import (
    HANDOVER,
    NO_HANDOVER,
    SWEEP,
    SlowPath,
    answers_soon,
    numbered,
    pick,
    resize,
    wait_for_sweep,
)
from restarts import map_on

PATIENT = {"timeout": "20s"}
OWN_ITEMS = "lock", "mirror", "map"
SMALL = numbered(200)
ITEMS = SMALL | {f"large{number}": b"x" * 100 * number for number in range(1, 20)}


def test_php_and_memcdump_list_what_they_do_on_memcached(proxy, client, start_memcached, connect):
    alone = start_memcached()
    for target in client, connect(alone):
        target.set_many(ITEMS)
    assert php_keys(proxy.port) == sorted(ITEMS)
    assert memcdump(proxy.address) == (0, sorted(ITEMS))
    # memcached lists an item only once it has gone cold.
    wait_until(lambda: php_keys(alone.port) == sorted(ITEMS))


def test_an_empty_cache_is_an_empty_list(proxy, client):
    assert php_keys(proxy.port) == []
    assert listed(client) == []


def test_lines_are_those_of_memcached(start_proxy, start_memcached, connect):
    server = start_memcached("-o", "no_lru_maintainer")  # so that its own list is complete
    client, direct = connect(start_proxy([server], pool=PATIENT)), connect(server)
    client.set_many(ITEMS | {"k" * 250: "", "caf\xe9%20\x01": "v", "huge": "x" * 900_000})
    client.set("mortal", "v", ttl=1000)
    for slab_class in range(64):
        lines = [line for line in cachedump(direct, slab_class) if b" mcring:" not in line]
        assert cachedump(client, slab_class) == lines
    assert len(listed(client)) == len(ITEMS) + 4


@pytest.mark.parametrize(
    "arguments, reply",
    [
        ("", b"CLIENT_ERROR bad command line"),
        ("1", b"CLIENT_ERROR bad command line"),
        ("x 1", b"CLIENT_ERROR bad command line format"),
        ("1 -1", b"CLIENT_ERROR bad command line format"),
        ("64 0", b"CLIENT_ERROR Illegal slab id"),
    ],
)
def test_bad_arguments_are_refused_as_by_memcached(client, arguments, reply):
    assert client.command(f"stats cachedump {arguments}") == reply


def test_a_limit_is_for_the_whole_list(client):
    client.set_many(SMALL)
    assert [len(cachedump(client, 1, limit)) for limit in (1, 150, 999)] == [1, 150, 200]


def test_it_keeps_its_place_in_a_pipeline(client):
    dump = "stats cachedump 1 0\r\n"
    assert client.exchange(f"set k 0 0 1 noreply\r\nv\r\n{dump}delete k\r\n{dump}") == (
        b"ITEM k [1 b; 0 s]\r\nEND\r\nDELETED\r\nEND\r\n"
    )


def test_figures_are_merged_by_class(client, fleet, connect):
    client.set_many(ITEMS)
    # The map is an item too, and the first write changes it.
    wait_until(lambda: all(map_on(server)["written"] for server in fleet.values()))
    for group, summed, shared in ("items", "number", ()), ("slabs", "used_chunks", "chunk_size"):
        merged = client.stats(group)
        parts = [connect(server).stats(group) for server in fleet.values()]
        assert set(merged) == {name for part in parts for name in part}
        for name, value in merged.items():
            values = [int(part[name]) for part in parts if name in part]
            if name.split(":")[-1] in (summed, "total_malloced"):
                assert int(value) == sum(values), name
            elif name.split(":")[-1] == shared:
                assert {int(value)} == set(values), name
    assert int(merged["active_slabs"]) == sum(name.endswith(":chunk_size") for name in merged)


def test_two_names_of_one_server_count_once(start_proxy, start_memcached, connect):
    server = start_memcached()
    text = f"""
        [proxy]
        listen = {{listen}}
        [pool a]
        server = {server.address}
        timeout = 20s
        [pool b]
        prefix = key1
        server = localhost:{server.port}
        timeout = 20s
    """
    client = connect(start_proxy(text=text))
    client.set_many(SMALL)
    assert client.stats("items")["items:1:number"] == str(len(SMALL))
    assert listed(client) == sorted(SMALL)


def test_a_key_is_listed_once_whichever_replicas_have_it(start_proxy, fleet, connect):
    client = connect(start_proxy(fleet, pool=PATIENT | {"replicas": 2}))
    client.set_many(ITEMS)
    assert listed(client) == sorted(ITEMS)
    assert connect(fleet["a"]).command("flush_all") == b"OK"
    assert listed(client) == sorted(ITEMS)


def test_only_what_a_read_would_find_is_listed(proxy, client, fleet, connect):
    client.set_many({"mcring:mine": "v", "expired": "v"})
    client.command("touch expired -1")
    [stray] = proxy.keys_on("a")
    connect(fleet["b"]).set(stray, "v")
    for server in fleet.values():
        connect(server).set_many({f"mcring:{kind}:00ff": "" for kind in OWN_ITEMS})
    assert listed(client) == ["mcring:mine"]
    assert client.command("flush_all") == b"OK"
    assert cachedump(client) == []


@pytest.mark.needs("meta")
def test_a_key_cannot_break_its_line(client):
    for key in b"a b", b"a\r\nEND", b"a\0b", b"plain":
        assert client.command(b"ms %s 1 b" % base64.b64encode(key), "v") == b"HD"
    assert listed(client) == ["plain"]


def test_old_copies_stay_out_when_a_server_regains_its_keys(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "a"), pool=PATIENT | NO_HANDOVER)
    client = connect(proxy)
    client.set_many(SMALL)
    resize(proxy, pick(fleet, "ab"))
    proxy.wait_for_log("hand-over finished")
    kept = sorted(client.get_many(SMALL))
    assert listed(client) == kept and 0 < len(kept) < len(SMALL)
    resize(proxy, pick(fleet, "a"))
    assert listed(client) == kept


@pytest.mark.parametrize("is_made_up_for", [False, True])
def test_a_delete_that_a_server_missed_stays_out(
    start_proxy, start_memcached, cleanup, connect, is_made_up_for
):
    path = cleanup.enter_context(SlowPath(start_memcached("-o", "no_lru_maintainer")))
    relay = cleanup.enter_context(Relay(path))
    proxy = start_proxy([relay], pool=PATIENT, admin=True)
    client = connect(proxy)
    client.set_many(SMALL)
    relay.cut()
    assert client.delete("key0").startswith(b"SERVER_ERROR")
    cleaning = path.hold("^(delete|md) key0")
    relay.mend()
    cleaning.wait()
    wait_until(lambda: client.get("key1"))

    dump = path.catch("^key=", client, "stats cachedump 1 0\r\n")
    if is_made_up_for:
        cleaning.release()
        wait_until_cleaned(proxy)
    dump.release()
    assert read_keys(client) == sorted(set(SMALL) - {"key0"})


@pytest.mark.needs("meta")
def test_a_listing_waits_for_the_dump_of_a_sweep(start_proxy, fleet, cleanup, connect):
    path = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": path}, pool=SWEEP, admin=True)
    client = connect(proxy)
    client.set_many(SMALL)
    sweep = path.hold("^lru_crawler")
    resize(proxy, {"a": path, "b": fleet["b"]})
    sweep.wait()

    client.send("stats cachedump 1 0\r\n")
    assert not answers_soon(client)
    assert path.requests.count(b"metadump") == 1
    sweep.release()
    assert read_keys(client) == sorted(SMALL)
    wait_for_sweep(proxy)


@pytest.mark.needs("meta")
def test_a_key_that_moves_during_the_listing_is_found(start_proxy, fleet, cleanup, connect):
    former = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": former}, pool=HANDOVER)
    lister, reader = connect(proxy), connect(proxy)
    lister.set_many(SMALL)
    resize(proxy, pick(fleet, "b"))
    assert listed(lister) == sorted(SMALL)

    hold = former.catch("^lru_crawler", lister, "stats cachedump 1 0\r\n")
    assert reader.get_many(SMALL) == SMALL
    assert fleet["a"].item_count() == 0
    hold.release()
    assert lister.read_until(b"END\r\n").count(b"ITEM ") == len(SMALL)


def test_a_reload_during_the_listing_starts_it_again(start_proxy, fleet, cleanup, connect):
    former = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": former}, pool=PATIENT | NO_HANDOVER)
    lister = connect(proxy)
    lister.set("old", "v")
    former.catch("^lru_crawler", lister, "stats cachedump 1 0\r\n")
    resize(proxy, pick(fleet, "b"))
    assert lister.read_until(b"END\r\n") == b"END\r\n"


def test_a_dead_server_fails_the_list_for_every_client(proxy, client, fleet):
    client.set_many(dict.fromkeys(proxy.keys_on("b", 5), "v"))
    fleet["b"].kill()
    assert php_keys(proxy.port) is False
    assert memcdump(proxy.address) == (1, [])
    assert client.stats("items")  # or they would ask for no list
    reply = client.command("stats cachedump 1 0")
    assert reply.startswith(FAILED + f"server {fleet['b'].address} ".encode())
    assert "cannot list keys" in proxy.log


def test_a_dead_previous_owner_does_not(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool=HANDOVER)
    client = connect(proxy)
    client.set_many(SMALL)
    kept = sorted(key for key, owner in proxy.locate(SMALL).items() if owner != "c")
    fleet["c"].kill()
    resize(proxy, pick(fleet, "ab"))
    assert listed(client) == kept


def test_a_dump_that_breaks_off_fails_the_list(start_proxy, start_scripted, connect):
    def serve(peer):
        while True:
            line = peer.request_line()
            if line.startswith(b"lru_crawler"):
                peer.send("key=k exp=-1 la=1 cas=1 fetch=no cls=1 size=61\n")
                return
            peer.send(
                "VERSION 1.6.18\r\n" if line == b"version" else "STAT items:1:number 2\r\nEND\r\n"
            )

    client = connect(start_proxy([start_scripted(serve)], pool=PATIENT))
    assert client.command("stats cachedump 1 0").startswith(FAILED + b"server ")


@pytest.mark.parametrize("option", ["-X", "-ono_lru_crawler"])
def test_a_server_that_allows_no_dump_fails_the_list(start_proxy, start_memcached, connect, option):
    client = connect(start_proxy([start_memcached(option)], pool=PATIENT))
    client.set("k", "v")
    assert client.command("stats cachedump 1 0").endswith(b"refuses `lru_crawler metadump'")


def test_a_server_that_cannot_list_every_key_fails_the_list(start_proxy, cleanup, connect):
    client = connect(start_proxy([cleanup.enter_context(Release("1.5.16"))], pool=PATIENT))
    client.set("k", "v")
    reply = client.command("stats cachedump 1 0")
    assert reply.startswith(FAILED) and b"too old to list every key" in reply


def test_it_can_be_turned_off(proxy, client):
    client.set("k", "v")
    resize(proxy, proxy={"list_keys": "no"})
    assert client.command("stats cachedump 1 0") == FAILED + b"list_keys is off"
    assert php_keys(proxy.port) is False
    assert memcdump(proxy.address) == (1, [])
    assert client.stats("items")["items:1:number"] == "1"


def test_a_list_is_bounded_by_memory_limit(start_proxy, fleet, connect):
    client = connect(start_proxy(fleet, proxy={"memory_limit": "1M"}, pool=PATIENT))
    client.set_many(numbered(4000))
    assert client.command("stats cachedump 1 0") == FAILED + (
        b"those of class 1 take over 65536 bytes: give a limit, or raise memory_limit"
    )
    assert len(cachedump(client, 1, 1000)) == 1000


def test_lists_that_nobody_reads_do_not_pile_up(start_proxy, start_memcached, connect, tmp_path):
    # A unix socket takes less of a list than TCP would.
    settings = {"listen": tmp_path / "front", "threads": 1, "memory_limit": "8M"}
    proxy = start_proxy([start_memcached()], proxy=settings, pool=PATIENT, admin=True)
    client = connect(proxy)
    client.set_many(numbered(2000, prefix="k" * 230))
    slab_class = next(iter(client.stats("items"))).split(":")[1]
    for _ in range(40):
        line = connect(proxy).command(f"stats cachedump {slab_class} 0")
        assert line.startswith(b"ITEM ") or line == FAILED + b"the proxy is at memory_limit"
    assert proxy.metric("mcring_buffered_bytes") < 10 << 20


def test_it_goes_past_the_2_mb_at_which_memcached_stops(start_proxy, start_memcached, connect):
    client = connect(start_proxy([start_memcached()], pool=PATIENT))
    items = numbered(10_000, prefix="k" * 230)
    client.set_many(items)
    assert listed(client) == sorted(items)


def test_several_clients_list_at_once(proxy, client, connect):
    client.set_many(SMALL)
    with ThreadPoolExecutor(6) as threads:
        lists = list(threads.map(listed, [connect(proxy) for _ in range(6)]))
    assert lists == [sorted(SMALL)] * 6


@pytest.mark.slow
def test_busy_keys_are_listed_beside_many_of_another_class(start_proxy, start_memcached, connect):
    server = start_memcached("-t", "4")
    connect(server).set_many(numbered(120_000, value="x" * 100, prefix="other"))
    client = connect(start_proxy([server], pool=PATIENT))
    client.set_many(SMALL)
    enough = threading.Event()

    def keep_busy(reader):
        while not enough.is_set():
            reader.exchange(f"get {' '.join(SMALL)}\r\n" * 20)

    with ThreadPoolExecutor(3) as threads:
        readers = [threads.submit(keep_busy, connect(server)) for _ in range(3)]
        try:
            lengths = [len(cachedump(client)) for _ in range(15)]
        finally:
            enough.set()
    assert [reader.result() for reader in readers] == [None] * 3
    assert lengths == [len(SMALL)] * 15


LONG_KEYS = numbered(20_000, prefix="\xe9" * 100)  # their dump is more than the sockets hold


def stall_crawler(server, cleanup) -> Client:
    """Asks for a dump, and reads only its first byte."""

    def ask():
        reader = cleanup.enter_context(server.client())
        reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.send("lru_crawler metadump hash\r\n")
        return reader if reader.read(1) in b"kO" else None

    return wait_until(ask, "the crawler")


def test_no_dump_is_asked_for_while_another_reader_stalls(
    start_proxy, start_memcached, cleanup, connect
):
    """Each such request would block one of the server's threads."""
    server = start_memcached()
    control = connect(server)
    control.set_many(LONG_KEYS | SMALL)
    path = cleanup.enter_context(SlowPath(server))
    proxies = [start_proxy([path], pool={"timeout": "1s", "deadline": "1s"}) for _ in range(2)]
    listers = [connect(proxy) for proxy in proxies for _ in range(4)]
    stalled = stall_crawler(server, cleanup)

    for lister in listers:
        lister.send("stats cachedump 1 0\r\n")
    assert all(lister.read_line().startswith(FAILED) for lister in listers)
    assert b"metadump" not in path.requests
    assert control.command("version").startswith(b"VERSION")
    stalled.close()
    resize(proxies[0], pool=PATIENT | {"deadline": None})
    assert len(cachedump(listers[0])) == len(SMALL)


def test_a_client_that_reads_nothing_stalls_no_dump(start_proxy, start_memcached, connect):
    server = start_memcached()
    proxy = start_proxy([server], pool=PATIENT)
    client = connect(proxy)
    client.set_many(LONG_KEYS)
    slab_class = next(iter(client.stats("items"))).split(":")[1]
    connect(proxy).send(f"stats cachedump {slab_class} 0\r\n" * 4)
    assert len(cachedump(client, slab_class)) == len(LONG_KEYS)
    assert len(cachedump(client, slab_class, 1)) == 1
    assert len(cachedump(client, slab_class)) == len(LONG_KEYS)


def test_an_unanswered_dump_is_not_asked_for_again(start_proxy, start_memcached, cleanup, connect):
    path = cleanup.enter_context(SlowPath(start_memcached()))
    proxy = start_proxy([path], proxy={"threads": 4}, pool=PATIENT)
    listers = [connect(proxy) for _ in range(4)]
    listers[0].set("k", "v")
    hold = path.hold("^lru_crawler")
    resize(proxy, pool={"timeout": "1s", "deadline": "1s"})
    for _ in range(2):
        for lister in listers:
            lister.send("stats cachedump 1 0\r\n")
        assert all(lister.read_line().startswith(FAILED) for lister in listers)
    assert path.requests.count(b"metadump") <= 1
    hold.release()
    resize(proxy, pool=PATIENT | {"deadline": None})
    assert listed(listers[0]) == ["k"]


def test_a_crawl_without_a_reader_is_told_to_give_way(start_proxy, start_scripted, connect):
    """The server's own crawl goes on for as long as nobody asks for a dump."""
    replies = {
        b"version": "VERSION 1.6.18\r\n",
        b"stats": "STAT lru_crawler_running 1\r\nEND\r\n",
        b"stats conns": "STAT 26:state conn_parse_cmd\r\nEND\r\n",
        b"lru_crawler metadump hash": "key=k exp=9 cas=1 cls=1 size=65 flags=1 \nEND\r\n",
    }

    def serve(peer):
        while True:
            peer.send(replies.get(peer.request_line(), "END\r\n"))

    client = connect(start_proxy([start_scripted(serve)], pool=PATIENT))
    assert cachedump(client) == [b"ITEM k [1 b; 9 s]"]


@pytest.fixture
def stuck(start_proxy, start_memcached, cleanup, connect):
    """Makes a proxy with one worker, and a client of it whose dump the server has yet to begin."""

    def start(**pool):
        path = cleanup.enter_context(SlowPath(start_memcached()))
        proxy = start_proxy([path], proxy={"threads": 1, "drain_timeout": "off"}, pool=PATIENT)
        lister = connect(proxy)
        lister.set("k", "v")
        resize(proxy, pool=pool)
        return proxy, lister, path.catch("^lru_crawler", lister, "stats cachedump 1 0\r\n")

    return start


def test_other_clients_do_not_wait_for_it(stuck, connect):
    proxy, lister, hold = stuck()
    other = connect(proxy)
    assert (other.get("k"), other.stats()["curr_items"]) == (b"v", "1")
    hold.release()
    assert lister.read_line() == b"ITEM k [1 b; 0 s]"


def test_a_silent_dump_ends_at_the_deadline(stuck):
    _, lister, _ = stuck(timeout="1s", deadline="1s")
    reply = lister.read_line()
    assert reply.startswith(FAILED) and reply.endswith(b"does not answer")


def test_the_proxy_stops_in_the_middle_of_it(stuck, connect):
    proxy, lister, _ = stuck()
    connect(proxy).send("stats cachedump 1 0\r\n")
    connect(proxy).get("k")
    proxy.stop()
    assert lister.read_to_end() == b""


def test_a_reload_settles_in_the_middle_of_it(start_proxy, start_scripted, connect):
    """The hot cache shows that: it answers only once no work from before the reload is left."""
    begun, enough = threading.Event(), threading.Event()
    replies = {b"version": "VERSION 1.6.18\r\n", b"stats items": "STAT items:1:number 1\r\nEND\r\n"}

    def serve(peer):
        while True:
            line = peer.request_line()
            while line.startswith(b"lru_crawler") and not enough.wait(0.05):
                peer.send("key=k exp=9 cas=1 cls=1 size=65 flags=1 \n")
                begun.set()
            peer.send(replies.get(line, "END\r\n"))

    proxy = start_proxy([start_scripted(serve)], pool=PATIENT, admin=True)
    lister, reader = connect(proxy), connect(proxy)
    lister.send("stats cachedump 1 0\r\n")
    wait_until(begun.is_set)
    resize(proxy, pool={"hot_cache": "1h"})
    wait_until(
        lambda: reader.exchange("get hot\r\n" * 500) and proxy.metric("mcring_hot_cache_hits_total")
    )
    enough.set()
    assert lister.read_until(b"END\r\n") == b"ITEM k [1 b; 9 s]\r\nEND\r\n"


def test_it_waits_for_a_busy_crawler(start_proxy, start_scripted, connect):
    dumps = iter(
        ["BUSY currently processing crawler request\r\n", "OK\r\nERROR locked try again later\r\n"]
        * 2
    )

    def serve(peer):
        while True:
            line = peer.request_line()
            if line.startswith(b"lru_crawler"):
                peer.send(next(dumps, "OK\r\nkey=k exp=9 cas=1 cls=1 size=65 flags=1 \nEND\r\n"))
            else:
                peer.send(
                    "VERSION 1.6.18\r\n"
                    if line == b"version"
                    else "STAT items:1:number 1\r\nEND\r\n"
                )

    client = connect(start_proxy([start_scripted(serve)], pool=PATIENT))
    assert cachedump(client) == [b"ITEM k [1 b; 9 s]"]


def test_a_plain_port_lists_no_pool_that_only_its_own_port_reaches(start_proxy, fleet, connect):
    own_port = f"127.0.0.1:{free_port()}"
    text = f"""
        [proxy]
        listen = {{listen}}
        listen = {own_port} pool=sessions
        [pool main]
        server = {fleet["a"].address}
        timeout = 20s
        [pool sessions]
        server = {fleet["b"].address}
        timeout = 20s
    """
    plain, private = connect(start_proxy(text=text)), connect(own_port)
    plain.set("page", "v")
    private.set("session", "v")
    assert (listed(plain), listed(private)) == (["page"], ["session"])
    fleet["b"].kill()
    assert listed(plain) == ["page"]
