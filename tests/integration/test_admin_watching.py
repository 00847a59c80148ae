"""What the proxy tells of its clients, values and requests."""

import json
import os
import re
import resource
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Client, wait_until
from harness.binary import BinaryClient, Op, packet, storing
from upgrading import upgrade

pytestmark = pytest.mark.own_tls


@pytest.fixture
def start(start_proxy, fleet):
    return lambda **settings: start_proxy(
        fleet, proxy=settings, pool={"timeout": "20s"}, admin=True
    )


def name_of(client):
    return "%s:%d" % client.socket.getsockname()


def clients_of(proxy, query=""):
    return proxy.http("/clients" + query).json()["clients"]


class Tap(Client):
    """HTTP/1.0 has no chunks, so the body is plain lines."""

    def __init__(self, proxy, query=""):
        super().__init__(proxy.admin_address)
        self.send(f"GET /tap{query} HTTP/1.0\r\n\r\n")
        self.status = int(self.read_until(b"\r\n\r\n").split()[1])

    def next(self):
        return json.loads(self.read_until(b"\n"))


def test_a_flood_is_traced_to_its_client_keys_and_server(start, connect):
    proxy = start()
    silent, quiet, flooder = connect(proxy), connect(proxy), connect(proxy)
    [key] = proxy.keys_on("b")
    quiet.set("small", "x" * 16)
    assert quiet.get_many(["small", "absent"]) == {"small": b"x" * 16}
    request = b"set %s 0 0 500000\r\n%s\r\n" % (key.encode(), b"v" * 500_000)
    assert flooder.exchange(request * 20) == b"STORED\r\n" * 20
    assert len(flooder.get(key)) == 500_000

    def own(query=""):
        names = set(map(name_of, (silent, quiet, flooder)))
        return [row for row in clients_of(proxy, query) if row["address"] in names]

    first, second, third = own()
    assert [row["address"] for row in own()] == list(map(name_of, (flooder, quiet, silent)))
    assert first["bytes_in"] == 20 * len(request) + len(f"mn\r\nget {key}\r\n")
    assert first["bytes_out"] == 160 + len(f"MN\r\nVALUE {key} 0 500000\r\n\r\nEND\r\n") + 500_000
    assert (first["requests"], second["requests"], third["requests"]) == (22, 3, 0)
    assert (first["protocol"], first["user"], third["protocol"]) == ("text", None, None)
    assert first["buffered_bytes"] == 0 and 0 <= first["age_seconds"] < 180

    conns = quiet.stats("conns")
    [number] = [n.split(":")[0] for n, v in conns.items() if v == f"tcp:{name_of(flooder)}"]
    for field in "protocol", "requests", "bytes_in", "bytes_out", "buffered_bytes":
        assert conns[f"{number}:{field}"] == str(first[field])

    def heaviest():
        keys = proxy.http("/hotkeys").json()["heaviest"]
        return keys and keys[0]["key"] == key and keys[0]

    heavy = wait_until(heaviest)
    assert (heavy["server"], heavy["size"], heavy["client"]) == ("b", 500_000, name_of(flooder))
    assert 10e6 < proxy.metric("mcring_server_written_bytes_total", server="b") < 10.01e6
    assert 500e3 < proxy.metric("mcring_server_read_bytes_total", server="b") < 501e3
    assert proxy.metric("mcring_server_written_bytes_total", server="a") < 1000
    for kind, counts in ("write", [1, 1, 21]), ("read", [1, 1, 2]):
        bucket = "mcring_value_size_bytes_bucket"
        assert [proxy.metric(bucket, kind=kind, le=le) for le in (16, 262144, 524288)] == counts

    silent.send(f"get {key}\r\n" * 60)
    wait_until(lambda: own("?sort=buffered")[0]["buffered_bytes"] > 500_000)
    assert own("?sort=buffered")[0]["address"] == name_of(silent)
    for query in "limit=0", "limit=1001", "limit=x", "limit=-1", "sort=age":
        assert proxy.http("/clients?" + query).status == 400
    silent.close()


def test_the_rate_ranks_a_new_flood_over_an_old_one(start, connect):
    proxy = start()
    old, new = connect(proxy), connect(proxy)
    old.set_many({number: "x" * 500_000 for number in "abcdefgh"})

    def leads():
        old.get("absent")
        new.set("k", "x" * 1000)
        return clients_of(proxy, "?sort=rate")[0]["address"] == name_of(new)

    wait_until(leads)
    assert clients_of(proxy)[0]["address"] == name_of(old)


def test_sampled_sizes_add_up_to_about_the_truth(start, connect):
    proxy = start()
    client = connect(proxy)
    client.set("k", "x" * 100)
    for _ in range(4000):
        client.exchange("mg k v\r\n" * 5)
    count = proxy.metric("mcring_value_size_bytes_count", kind="read")
    assert 15_000 < count < 25_000
    assert proxy.metric("mcring_value_size_bytes_sum", kind="read") == 100 * count


@pytest.mark.threads
def test_long_lists_are_cut_while_clients_come_and_go(start, connect):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    proxy = start()
    busy = connect(proxy)
    busy.set("k", "x" * 100_000)
    crowd = [connect(proxy) for _ in range(2600)]
    wait_until(lambda: proxy.http("/clients?limit=1").json()["total"] == 2601)
    listing = proxy.http("/clients").json()
    assert len(listing["clients"]) == 1000 and listing["complete"]
    assert listing["clients"][0]["address"] == name_of(busy)
    conns = busy.stats("conns")
    assert sum(name.endswith(":addr") for name in conns) == 256
    assert conns["omitted:conns"] == str(2601 - 256)

    with ThreadPoolExecutor(1) as closer:
        closing = closer.submit(lambda: [client.close() for client in reversed(crowd)])
        while not closing.done():
            assert clients_of(proxy, "?limit=1")[0]["address"] == name_of(busy)
    wait_until(lambda: len(clients_of(proxy)) == 1)
    busy.send("stats conns\r\n" * 20)  # the proxy must still stop cleanly


def test_lists_of_clients_do_not_pile_up_for_one_that_does_not_read(start, connect, tmp_path):
    proxy = start(listen=["{listen}", f"{tmp_path}/own"], list_keys="no")
    crowd = [connect(proxy) for _ in range(256)]
    assert all(client.command("mn") == b"MN" for client in crowd)  # so all have been accepted
    asker = connect(f"{tmp_path}/own")
    asker.send("stats conns\r\n" * 100)

    def held():
        crowd[0].stats("conns")  # so that a census passes between two looks
        return clients_of(proxy, "?sort=buffered&limit=1")[0]["buffered_bytes"]

    wait_until(lambda: held() > 10_000)
    assert max(held() for _ in range(30)) < 500_000
    for _ in range(100):
        assert asker.read_until(b"END\r\n").count(b":addr ") == 256


def test_users_and_a_pools_own_port(start_proxy, fleet, secret_file, tmp_path, cleanup, connect):
    settings = {
        "listen": ["{listen}", f"{tmp_path}/own pool=main"],
        "auth_file": secret_file("users", "ann:hunter2\nbob:hunter3\n"),
        "admin_token_file": secret_file("token", "sesame"),
        "log_level": "debug",
    }
    proxy = start_proxy(fleet, proxy=settings, admin=True)
    ann, bob = cleanup.enter_context(BinaryClient(proxy)), connect(f"{tmp_path}/own")
    assert ann.ask(Op.SASL_AUTH, "PLAIN", b"\0ann\0hunter2").status == 0
    ann.store("k", "v")
    assert bob.set("login", "bob hunter3") == b"STORED"
    conns = bob.stats("conns")
    assert [value for name, value in conns.items() if name.endswith((":user", ":addr"))] == [
        f"unix:pid:{os.getpid()}",
        "bob",
    ]
    assert {"ann", "bob"} & set(ann.statistics("conns").values()) == {"ann"}
    clients = proxy.http("/clients", headers={"Authorization": "Bearer sesame"}).json()["clients"]
    rows = {r["user"]: (r["address"], r["protocol"], r["pool"]) for r in clients}
    assert rows == {
        "ann": (name_of(ann), "binary", None),
        "bob": (f"pid:{os.getpid()}", "text", "main"),
    }
    proxy.wait_for_log(f"debug: client {name_of(ann)} connects as ann")
    secret_file("users", "bob:hunter3\n")
    proxy.hang_up()
    proxy.wait_for_log(f"closing client {name_of(ann)}, whose login")
    assert "hunter" not in proxy.log


def test_stats_conns_shows_a_user_its_own_connections(start, secret_file, connect):
    proxy = start(auth_file=secret_file("users", "ann:old\nbob:one\nann:new\n"))
    clients = [(connect(proxy), login) for login in ["ann old", "ann new", "bob one"] * 3]
    for client, login in clients:
        assert client.set("login", login) == b"STORED"
    for client, _ in clients:  # at once, since those who ask together may share a reply
        client.send("stats conns\r\n" * 3)
    for client, login in clients * 3:
        reply = client.read_until(b"END\r\n").decode()
        own = {name_of(other) for other, its in clients if its[:3] == login[:3]}
        assert set(re.findall(r":addr tcp:(\S+)", reply)) == own
        assert "omitted" not in reply


def test_the_log_names_clients(start, connect):
    proxy = start(max_value_size="1k")
    for request, words in [
        ("GET / HTTP/1.1\r\n", "that speaks HTTP"),
        ("x" * 100_000, "whose line is over"),
        (packet(Op.NOOP) + b"\x81" * 24, "whose request does not start"),
    ]:
        client = connect(proxy)
        client.send(request)
        proxy.wait_for_log(f"client ({name_of(client)}) {words}")
    reset = connect(proxy)
    reset.command("bogus")
    assert "debug" not in proxy.log

    proxy.reload(proxy={"log_level": "debug"})
    client = connect(proxy)
    name = f"debug: client {name_of(client)}"
    client.send(b"set k\x1b\x9b\\ 0 x 6\r\nsecret\r\n")
    client.exchange("set big 0 0 2000\r\n" + "x" * 2000 + "\r\n")
    client.send("quit\r\n")
    proxy.wait_for_log(f"{name} is closed after 4 requests")
    assert [line.split(name)[1] for line in proxy.log.splitlines() if name in line][:4] == [
        " connects",
        " is refused set k\\x1b\\x9b\\x5c: CLIENT_ERROR bad command line format",
        " is refused an unknown command: ERROR",
        " is refused set big: SERVER_ERROR object too large for cache",
    ]
    assert "secret" not in proxy.log

    name = name_of(reset)
    reset.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    reset.close()
    proxy.wait_for_log(f"client {name} is closed after 1 requests, 7 bytes in and 7 out")


def test_slow_requests_name_their_server(start, fleet, connect):
    proxy = start()
    client = connect(proxy)
    [key] = proxy.keys_on("b")
    client.set(key, "secret")
    fleet["b"].freeze()
    client.send(f"get {key}\r\n" * 100)
    wait_until(lambda: proxy.metric("mcring_server_queue_depth", server="b") == 100)
    time.sleep(0.3)
    fleet["b"].thaw()
    for _ in range(100):
        client.read_values()
    reply = proxy.http("/slow")
    slow = [request for request in reply.json()["requests"] if request["command"] == "get"]
    assert 1 <= len(slow) < 100 and "secret" not in reply.text
    newest = [slow[0][field] for field in ("client", "key", "size", "pool", "server", "outcome")]
    assert newest == [name_of(client), key, 6, "main", "b", "hit"]
    assert slow[0]["seconds"] >= 0.3 and abs(slow[0]["at"] - time.time()) < 60


@pytest.mark.threads
def test_a_tap_shows_each_request_and_no_value(start, fleet, connect, cleanup):
    proxy = start(max_value_size="1k")
    text, binary = connect(proxy), cleanup.enter_context(BinaryClient(proxy))
    queries = ["", "?prefix=b%00", f"?client={name_of(binary)}", "?client=127.0.0.1&prefix=big"]
    everything, by_prefix, by_client, by_host = taps = [
        cleanup.enter_context(Tap(proxy, query)) for query in queries
    ]
    assert [tap.status for tap in taps] == [200] * 4 and proxy.http("/tap").status == 503
    assert proxy.http("/tap?client=somewhere").status == 400
    assert proxy.http("/tap?prefix=" + "k" * 251).status == 400

    owner = proxy.locate(["k"])["k"]
    for request, *expected in [
        ("set k 0 0 6 noreply\r\nsecret\r\n", "set", "k", 6, owner, "stored"),
        ("add k 0 0 1\r\nx\r\n", "add", "k", 1, owner, "not_stored"),
        ("gets k\r\n", "gets", "k", 6, owner, "hit"),
        ("mg k s v\r\n", "mg", "k", 6, owner, "hit"),
        ("incr k 1\r\n", "incr", "k", None, owner, "bad_request"),
        ("delete k\r\n", "delete", "k", None, owner, "deleted"),
        ("get k\r\n", "get", "k", None, owner, "miss"),
        ("add big 0 0 2000\r\n" + "x" * 2000 + "\r\n", "add", "big", 2000, None, "too_large"),
        ("secret\r\n", "unknown", None, None, None, "bad_request"),
        ("version\r\n", "version", None, None, None, "ok"),
        ("flush_all\r\n", "flush_all", None, None, None, "ok"),
    ]:
        text.send(request)
        seen = everything.next()
        assert [seen[f] for f in ("command", "key", "size", "server", "outcome")] == expected
        assert seen["client"] == name_of(text) and "secret" not in str(seen)

    text.send("get \u009b2J\r\n".encode())
    assert b'"\\u009B2J"' in everything.read_until(b"\n")

    binary.send(packet(Op.SET, b"b\0\xff", "secret", extras=storing()))
    binary.send(packet(Op.GETQ, b"b\0\xff"))
    for tap in by_prefix, by_client:
        for command in "set", "get":
            seen = tap.next()
            assert (seen["command"], seen["key"], seen["size"]) == (command, "YgD/", 6)
            assert seen["base64"]
    assert by_host.next()["key"] == "big"

    by_host.close()
    wait_until(lambda: cleanup.enter_context(Tap(proxy)).status == 200, "its place to come free")


def test_a_slow_reader_loses_lines_and_holds_nobody_up(start, connect, cleanup, secret_file):
    proxy = start()
    client, tap = connect(proxy), cleanup.enter_context(Tap(proxy))
    tap.send(b"x" * 1_000_000)
    for _ in range(60):
        assert client.get_many(f"{number:0200}" for number in range(1000)) == {}
    shown = dropped = 0
    while shown + dropped < 60_000:
        line = tap.next()
        shown += "key" in line
        dropped += line.get("dropped", 0)
    assert shown + dropped == 60_000 and shown > 0 and dropped > 0

    proxy.reload(proxy={"admin_token_file": secret_file("token", "new")})
    assert tap.next() == {"end": "the admin token has changed"}
    assert tap.read_to_end() == b"" and proxy.http("/tap").status == 401


def test_no_tap_outlives_its_port(start, connect, cleanup, tmp_path):
    proxy = start()
    late, tap = connect(proxy.admin_address), cleanup.enter_context(Tap(proxy))
    proxy.reload(proxy={"admin": tmp_path / "admin"})
    assert tap.next() == {"end": "the admin port is closing"}
    late.send("GET /tap HTTP/1.0\r\n\r\n")
    assert b" 503 " in late.read_line()


def test_an_upgrade_ends_a_tap_and_loses_no_list_of_clients(start, connect, cleanup):
    proxy = start()
    askers = [connect(proxy) for _ in range(140)]  # more than one census serves
    tap = cleanup.enter_context(Tap(proxy, "?prefix=none"))
    for asker in askers:
        asker.send("stats conns\r\n" * 4)
    upgrade(proxy)
    assert tap.next() == {"end": "the admin port is closing"}
    for asker in askers * 4:
        assert asker.read_until(b"END\r\n").startswith(b"STAT ")
    for asker in askers:
        asker.send("stats conns\r\n")  # the proxy must still stop cleanly
