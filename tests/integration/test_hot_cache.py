"""Hot keys are answered from the proxy's memory, until a write or their time ends that."""

import time

import pytest
from harness import wait_until
from resizing import HANDOVER, SlowPath, answers_soon, numbered, resize

HOT_CACHE = {"hot_cache": "1h", "timeout": "1m"}


@pytest.fixture
def server(start_memcached):
    server = start_memcached()
    with server.client() as client:
        client.set("key", "1")
    return server


@pytest.fixture
def path(cleanup, server):
    return cleanup.enter_context(SlowPath(server))


@pytest.fixture
def proxy(start_proxy, path):
    return start_proxy([path], pool=HOT_CACHE, admin=True)


def heat(proxy, client, read="get key"):
    """Repeats the read until a hundred in a row are answered from memory."""

    def is_cached():
        client.exchange(f"{read}\r\n" * 900)
        before = proxy.metric("mcring_hot_cache_hits_total")
        client.exchange(f"{read}\r\n" * 100)
        return proxy.metric("mcring_hot_cache_hits_total") - before == 100

    wait_until(is_cached, f"`{read}' to be cached")


@pytest.mark.parametrize("read", ["get key", "mg key v f k"])
def test_one_read_in_a_hundred_reaches_the_server(start_proxy, connect, server, read):
    proxy = start_proxy([server], pool=HOT_CACHE | {"hot_cache": "200ms"})
    clients = [connect(proxy) for _ in range(4)]
    expected = connect(server).exchange(f"{read}\r\n") * 100
    for client in clients * 250:
        assert client.exchange(f"{read}\r\n" * 100) == expected
    assert server.stat("cmd_get") <= 1000


def test_keys_that_are_not_hot_are_not_cached(proxy, client, path):
    keys = numbered(20_000)
    assert client.get_many(keys) == {}
    assert path.requests.count(b" key") == len(keys)
    assert proxy.metric("mcring_hot_cache_bytes") == 0


@pytest.mark.threads
def test_any_write_ends_it_at_once_on_every_worker(start_proxy, connect, server):
    proxy = start_proxy([server], proxy={"threads": 3}, pool=HOT_CACHE, admin=True)
    readers = [connect(proxy) for _ in range(3)]
    writer, direct = connect(proxy), connect(server)
    writes = [
        *(f"{verb} key 0 0 1\r\n2" for verb in ("set", "replace", "append", "prepend")),
        *(f"ms key 1 M{mode}\r\n2" for mode in "SRAP"),
        *("incr key 1", "decr key 1", "ma key", "delete key", "md key", "ms a2V5 1 b\r\n2"),
        *("touch key -1", "gat -1 key", "mg key T-1", "flush_all", "set key 0 0 1 noreply\r\n2"),
        "cas key 0 0 1 {}\r\n2",
        "set key 0 0 2000000\r\n" + "v" * 2_000_000,
    ]
    for write in writes:
        writer.set("key", "1")
        token = writer.command("mg key c")[4:].decode()
        for reader in readers:
            heat(proxy, reader)
        writer.exchange(write.format(token) + "\r\n")
        assert direct.get("key") != b"1"
        assert [reader.get("key") for reader in readers] == [direct.get("key")] * 3, write[:30]


@pytest.mark.parametrize("write", ["add key 0 0 1\r\n2", "ma key N0 J2"])
def test_a_cached_miss_ends_when_the_key_is_made(proxy, client, connect, write):
    client.delete("key")
    heat(proxy, client)
    connect(proxy).command(write)
    assert client.get("key") == b"2"


def test_a_pipeline_reads_its_own_writes(proxy, client):
    heat(proxy, client)
    requests = "".join(f"ms key 3 q\r\n{n}\r\nget key key\r\n" for n in range(100, 400))
    expected = "".join(f"VALUE key 0 3\r\n{n}\r\n" * 2 + "END\r\n" for n in range(100, 400))
    assert client.exchange(requests).decode() == expected


def test_another_writer_is_seen_within_the_duration(proxy, client, connect, server):
    resize(proxy, pool={"hot_cache": "200ms"})
    heat(proxy, client)
    connect(server).set("key", "2")
    written = time.monotonic()
    while time.monotonic() < written + 0.21:
        client.exchange("get key\r\n" * 100)
    assert client.get("key") == b"2"


def test_concurrent_reads_share_a_fetch(proxy, client, path):
    heat(proxy, client)
    path.requests.clear()
    fetch = path.catch("^get key", client, "ms key 1 q\r\n2\r\n" + "get key\r\n" * 100)
    fetch.release()
    assert [client.read_values() for _ in range(100)] == [[(b"key", b"2")]] * 100
    assert path.requests.count(b" key") == 2  # with the write


def test_a_read_after_a_write_does_not_join_an_earlier_fetch(proxy, connect, path):
    wait_until(lambda: proxy.metric("mcring_clients") == 0)
    early, writer, late = (connect(proxy) for _ in range(3))  # the writer has a worker to itself
    heat(proxy, early)
    reply = path.catch("^VALUE key", early, "touch key 0 noreply\r\nget key\r\n")
    assert writer.set("key", "2") == b"STORED"
    late.send("get key\r\n")
    answers_soon(late)
    reply.release()
    assert (early.read_values(), late.read_values()) == ([(b"key", b"1")], [(b"key", b"2")])


def test_reads_that_need_the_server_bypass_it(proxy, client):
    reads = ["gets key", "gat 0 key", "gats 0 key", "me key"]
    reads += [f"mg key v {flag}" for flag in ("c", "t", "h", "l", "T0", "N30", "R30", "Ox")]
    for read in reads:
        heat(proxy, client)
        before = proxy.metric("mcring_server_requests_total")
        client.exchange(f"{read}\r\n" * 50)
        assert proxy.metric("mcring_server_requests_total") - before == 50, read


def test_an_invalidated_item_has_one_winner(proxy, client):
    heat(proxy, client, "mg key v")
    replies = client.exchange("md key I q\r\n" + "mg key v\r\n" * 100)
    assert replies == b"VA 1 X W\r\n1\r\n" + b"VA 1 Z X\r\n1\r\n" * 99


def test_quiet_and_plain_reads_get_their_own_replies(proxy, client):
    client.delete("key")
    heat(proxy, client, "mg key v k q")
    assert client.exchange("mg key v k q\r\nmg key v k\r\nget key\r\n") == b"EN kkey\r\nEND\r\n"


def test_a_failure_is_not_cached(proxy, client, server):
    resize(proxy, pool={"timeout": "100ms"})
    heat(proxy, client)
    server.freeze()
    assert client.exchange("add key 0 0 1 noreply\r\n2\r\n" + "get key\r\n" * 9) == b"END\r\n" * 9
    server.thaw()
    wait_until(lambda: client.exchange("get key\r\n" * 200).startswith(b"VALUE"))


def test_a_reload_ends_it(proxy, client, connect, server, start_memcached):
    heat(proxy, client)
    resize(proxy, pool={"hot_cache": "off"})
    wait_until(lambda: proxy.metric("mcring_hot_cache_bytes") == 0)
    client.set("key", "2")
    resize(proxy, [start_memcached()], pool=HOT_CACHE | HANDOVER)
    heat(proxy, client)
    assert client.get("key") == b"2"


def test_its_memory_is_bounded_counted_and_given_back(start_proxy, connect, server):
    limits = {"memory_limit": "8M", "threads": 1}
    proxy = start_proxy([server], proxy=limits, pool=HOT_CACHE | {"hot_cache": "1s"}, admin=True)
    client, items = connect(proxy), dict.fromkeys(numbered(12), b"v" * 120_000)
    client.set_many(items)
    peaks = []

    def fill():
        client.exchange("".join(f"mg {key}\r\n" for key in items) * 300)
        assert client.get_many(items) == items
        peaks.append(proxy.metric("mcring_hot_cache_bytes"))
        return len(peaks) > 3 and max(peaks) > 800_000

    wait_until(fill, "the cache to fill")
    assert max(peaks) <= 1 << 20
    wait_until(lambda: proxy.metric("mcring_hot_cache_bytes") == 0, "the entries to be freed")
