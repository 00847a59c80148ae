"""Requests that trip other proxies get the replies that one memcached gives."""

import base64
import random
import threading

import pytest
from harness import features_of, wait_until
from harness.traffic import Traffic

BAD_FORMAT = b"CLIENT_ERROR bad command line format\r\n"
TOO_LARGE = b"SERVER_ERROR object too large for cache"
ABC = b"VALUE k 0 3\r\nabc\r\nEND\r\n"

# Each starts with `k` holding `abc`.
CLASSIC = {
    "noreply hides errors too": (b"incr k 1 noreply\r\ndelete k noreply\r\nget k\r\n", b"END\r\n"),
    "fractional delta": (b"incr k 0.2\r\n", b"CLIENT_ERROR invalid numeric delta argument\r\n"),
    "fractional lifetime": (b"touch k 0.2\r\n", b"CLIENT_ERROR invalid exptime argument\r\n"),
    "incr on text": (
        b"incr k 1\r\nget k\r\n",
        b"CLIENT_ERROR cannot increment or decrement non-numeric value\r\n" + ABC,
    ),
    "largest delta": (b"set n 0 0 1\r\n2\r\nincr n 18446744073709551615\r\n", b"STORED\r\n1\r\n"),
    "negative lifetime": (b"set k 0 -1 1\r\nx\r\nget k\r\n", b"STORED\r\nEND\r\n"),
    "delete with a zero": (b"delete k 0\r\n", b"DELETED\r\n"),
    "bare line feeds": (b"set n 0 0 1\n1\r\nincr n 1\nget k\n", b"STORED\r\n2\r\n" + ABC),
    "control bytes in a key": (
        b"set \x01\xff\t 0 0 1\r\nx\r\nget \x01\xff\t\r\n",
        b"STORED\r\nVALUE \x01\xff\t 0 1\r\nx\r\nEND\r\n",
    ),
}
# Releases differ on these. The proxy follows 1.6.18, whatever its servers are.
ODD = {
    "block too long": (
        b"set k 0 0 1\r\nxyz\r\nget k\r\n",
        b"CLIENT_ERROR bad data chunk\r\nERROR\r\n" + ABC,
    ),
    "long key": (b"get k " + b"y" * 251 + b"\r\n", BAD_FORMAT),
    "no key": (b"get\r\n", b"ERROR\r\n"),
    "empty line": (b"\r\n", b"ERROR\r\n"),
    "spare spaces": (b"  get   k  \r\ntouch  k  0 \r\n", ABC + b"TOUCHED\r\n"),
    "gat without keys": (b"gat 0\r\n", b"END\r\n"),
    "refused block runs as commands": (b"set k x 0 5\r\nget k\r\n", BAD_FORMAT + ABC),
    "NUL in a key": (b"set a\0b 0 0 5\r\nget k\r\n", b"ERROR\r\n" + ABC),
}
BAD_META = {
    "refused meta block is skipped": (
        b"ms k 5 z\r\nget k\r\n",
        b"CLIENT_ERROR invalid flag\r\n",
    ),
    "long opaque token": (
        b"mg k O" + b"o" * 32 + b"\r\n",
        b"CLIENT_ERROR opaque token too long\r\n",
    ),
}
META = {
    "base64 key": (b"ms Zm9v 1 b\r\nx\r\nget foo\r\n", b"HD\r\nVALUE foo 0 1\r\nx\r\nEND\r\n"),
    "quiet hides only the usual": (
        b"mg none v q\r\nmg k v q\r\nmd none q\r\nmd k q\r\n",
        b"VA 3\r\nabc\r\nNF\r\n",
    ),
}


@pytest.mark.parametrize(
    "target, exchanges",
    [
        pytest.param("proxy", CLASSIC | ODD | BAD_META, id="proxy"),
        pytest.param("proxy", META, id="proxy-meta", marks=pytest.mark.needs("meta")),
        pytest.param("memcached", CLASSIC, id="memcached"),
        pytest.param("memcached", ODD, id="memcached-odd", marks=pytest.mark.needs("leniency")),
        pytest.param(
            "memcached", META | BAD_META, id="memcached-meta", marks=pytest.mark.needs("meta")
        ),
    ],
)
def test_exchanges(target, exchanges, proxy, start_memcached, connect):
    client = connect(proxy if target == "proxy" else start_memcached())
    for name, (requests, replies) in exchanges.items():
        assert client.exchange("flush_all\r\nset k 0 0 3\r\nabc\r\n") == b"OK\r\nSTORED\r\n"
        assert client.exchange(requests) == replies, name


@pytest.mark.needs("meta")
def test_a_quiet_counter_speaks_when_created_if_its_server_does(client, start_memcached, connect):
    created = b"" if "ma q" in features_of() else b"VA 1\r\n5\r\n"
    for target in client, connect(start_memcached()):
        replies = target.exchange("ma n N0 J5 v q\r\nma n N0 J5 v q\r\nmg n v\r\n")
        assert replies == created + b"VA 1\r\n6\r\n"


@pytest.mark.needs("meta")
def test_newer_meta_flags_are_left_to_the_server(client, start_memcached, connect):
    """An older one refuses them, which must not disturb the requests on the same connection."""
    requests = (
        "ms k 3 E42\r\nabc\r\nmg k c v\r\nms k 1 C42 E43 c\r\nx\r\nmd k x E44\r\nmg k c s\r\n"
        "ma n N0 E7\r\nmg n c\r\nset k 0 0 3\r\nabc\r\nget k\r\n"
    )
    replies = client.exchange(requests)
    assert replies == connect(start_memcached()).exchange(requests)
    assert replies.endswith(ABC)


def test_a_long_key_does_not_cost_the_replies_before_it(client):
    client.set("k", "abc")
    assert (
        client.exchange(b"get k\r\nget " + b"y" * 251 + b"\r\nget k\r\n") == ABC + BAD_FORMAT + ABC
    )


@pytest.mark.parametrize("limit", ["64M", "64k"], ids=["the server's limit", "the proxy's limit"])
@pytest.mark.parametrize(
    "line",
    [
        "set k 0 0 2000000",
        *(
            pytest.param(line, marks=pytest.mark.needs("meta"))
            for line in ("ms k 2000000", "ms k 2000000 q")
        ),
    ],
)
def test_an_oversized_value_removes_the_old_one(start_proxy, fleet, connect, limit, line):
    client = connect(start_proxy(fleet, proxy={"max_value_size": limit}, pool={"timeout": "20s"}))
    client.set("k", "abc")
    assert client.command(line, b"x" * 2_000_000) == TOO_LARGE
    assert client.get("k") is None


def test_a_multiget_answers_in_request_order(client, fleet):
    stored = {b"key%d" % n: b"value%d" % n for n in range(0, 200, 2)}
    client.set_many(stored)
    assert all(server.stat("curr_items") > 0 for server in fleet.values())
    keys = random.Random(1).choices([b"key%d" % n for n in range(200)], k=1000)
    for verb in b"get", b"gets", b"gat 100", b"gats 100":
        client.send(b" ".join([verb, *keys]) + b"\r\n")
        assert client.read_values() == [(key, stored[key]) for key in keys if key in stored]
    assert client.exchange("") == b""


@pytest.mark.needs("meta")
def test_a_slow_quiet_failure_keeps_its_place(proxy, client, fleet):
    [slow], [fast] = proxy.keys_on("a"), proxy.keys_on("b")
    client.set_many({slow: "x", fast: "x"})
    fleet["a"].freeze()
    client.send(f"ms {slow} 1 q ME\r\ny\r\nmd {fast}\r\nmn\r\n")
    wait_until(lambda: fleet["b"].get(fast) is None, "the fast server to act")
    fleet["a"].thaw()
    assert client.read_until(b"MN\r\n") == b"NS\r\nHD\r\nMN\r\n"


@pytest.mark.needs("meta")
def test_base64_keys_are_placed_by_their_bytes(client):
    keys = [b"key%d" % n for n in range(50)]
    for key in keys:
        assert client.command(b"ms %s 1 b" % base64.b64encode(key), "x") == b"HD"
    assert client.get_many(keys) == dict.fromkeys(keys, b"x")


@pytest.mark.needs("meta")
def test_a_key_that_a_server_echoes_raw_comes_back_as_base64(start_proxy, fleet, connect):
    """memcached forgets that a key was base64 when `N` creates the item."""
    proxy = start_proxy([fleet["a"]], proxy={"threads": 1}, pool={"timeout": "20s"})
    client = connect(proxy)
    client.set("k", "abc")
    for key in b"a\r\nEND", b"b\n", b"c c1", b"d O b":
        written = base64.b64encode(key)
        replies = client.exchange(b"mg %s b k N0 s\r\nget k\r\nme %s b\r\n" % (written, written))
        assert replies.startswith(b"HD k%s b s0 W\r\n%sME %s exp=-1 " % (written, ABC, written))


@pytest.mark.parametrize("ending", [b"", b"quit\r\n"], ids=["close", "quit"])
def test_writes_land_after_the_client_has_gone(proxy, client, connect, ending):
    keys = [b"key%d" % n for n in range(1000)]
    leaving = connect(proxy)
    leaving.send(b"".join(b"set %s 0 0 1 noreply\r\nx\r\n" % key for key in keys) + ending)
    leaving.close()
    wait_until(lambda: len(client.get_many(keys)) == len(keys), "every write")


def test_quit_comes_after_the_replies_before_it_and_ends_the_requests(proxy, client, connect):
    client.send(b"set k 0 0 3\r\nabc\r\n" + b"get k\r\n" * 300 + b"quit\r\ndelete k\r\n")
    assert client.read_to_end() == b"STORED\r\n" + ABC * 300
    assert connect(proxy).get("k") == b"abc"


def test_a_half_closed_client_gets_its_replies(client):
    assert (
        client.converse([b"set k 0 0 3\r\nabc\r\nget k\r\nget unfinished"]) == b"STORED\r\n" + ABC
    )


@pytest.mark.needs("meta")
def test_requests_cut_at_every_offset(proxy, client, connect):
    requests = b"set k 0 0 3\r\nabc\r\nget k none\r\nms j 2 z\r\nhi\r\nmg k v k\nmn\r\n"
    replies = b"STORED\r\n" + ABC + b"CLIENT_ERROR invalid flag\r\nVA 3 kk\r\nabc\r\nMN\r\n"
    for cut in range(1, len(requests)):
        # The reply to `version` shows that the first part has been read without the second.
        client.send(b"version\r\n" + requests[:cut])
        assert client.read_line().startswith(b"VERSION")
        client.send(requests[cut:])
        assert client.read(len(replies)) == replies, cut


@pytest.mark.parametrize(
    "line, reply",
    [
        (b"get k j", b"VALUE k 5 5\r\nEND\r\n\r\nVALUE j 0 0\r\n\r\nEND\r\n"),
        (b"mg k v f", b"VA 4 f5\r\nEN\r\n\r\n"),
        (b"delete k", b"NOT_FOUND\r\n"),
    ],
    ids=["get", "mg", "delete"],
)
def test_replies_cut_at_every_offset(start_scripted, start_proxy, connect, line, reply):
    cuts = range(1, len(reply))

    def script(peer):
        for cut in cuts:
            assert peer.request_line() == b"touch first 0"
            assert peer.request_line() == line
            peer.send(b"TOUCHED\r\n" + reply[:cut])
            first_reply_arrived.acquire()
            peer.send(reply[cut:])
        peer.request_line()

    first_reply_arrived = threading.Semaphore(0)
    client = connect(start_proxy([start_scripted(script)], pool={"timeout": "20s"}))
    for cut in cuts:
        client.send(b"touch first 0\r\n" + line + b"\r\n")
        assert client.read_line() == b"TOUCHED"
        first_reply_arrived.release()
        assert client.read(len(reply)) == reply, cut


@pytest.mark.parametrize("power", range(8, 20))
def test_values_around_each_buffer_size(client, power):
    noise = random.Random(power).randbytes(2**power + 8)
    items = {b"k%d" % size: noise[:size] for size in range(2**power - 48, 2**power + 8)}
    for key, value in items.items():
        assert client.set(key, value) == b"STORED"
        assert client.get(key) == value
    client.set_many(items)
    assert client.get_many(items) == items


def cas_token(client, key):
    return int(client.exchange(f"gets {key}\r\n").split()[4])


@pytest.mark.needs("meta")
def test_a_cas_token_is_the_same_from_every_command_and_works_once(client):
    for key in (f"key{n}" for n in range(10)):
        token = int(client.command(f"ms {key} 1 c", "1").removeprefix(b"HD c"))
        assert client.command(f"mg {key} c") == b"HD c%d" % token
        assert b" cas=%d " % token in client.command(f"me {key}")
        for verb in "gets", "gats 0":
            assert b" 0 1 %d\r\n" % token in client.exchange(f"{verb} {key}\r\n")
        assert client.command(f"cas {key} 0 0 1 {token}", "2") == b"STORED"
        assert client.command(f"cas {key} 0 0 1 {token}", "3") == b"EXISTS"
        assert client.command(f"ms {key} 1 C{cas_token(client, key)}", "4") == b"HD"
        assert client.command(f"ma {key} C{token}") == b"EX"
        token = int(client.command(f"ma {key} c C{cas_token(client, key)}").removeprefix(b"HD c"))
        assert client.get(key) == b"5"
        assert client.command(f"md {key} C{token}") == b"HD"


def test_a_cas_token_does_not_match_on_another_server(start_proxy, fleet, connect):
    for server in fleet["a"], fleet["b"]:
        connect(server).set("k", "abc")
    assert cas_token(connect(fleet["a"]), "k") == cas_token(connect(fleet["b"]), "k")
    proxy = start_proxy({"a": fleet["a"]}, pool={"timeout": "20s"})
    client = connect(proxy)
    token = cas_token(client, "k")
    proxy.reload({"b": fleet["b"]})
    wait_until(lambda: cas_token(client, "k") != token, "the other server's token")
    assert client.command(f"cas k 0 0 1 {token}", "x") == b"EXISTS"


def test_a_cas_token_is_good_at_another_proxy(start_proxy, fleet, client, connect):
    client.set("k", "abc")
    other = connect(start_proxy(fleet, pool={"timeout": "20s"}))
    assert other.command(f"cas k 0 0 1 {cas_token(client, 'k')}", "x") == b"STORED"


@pytest.mark.threads
def test_malformed_requests_disturb_nobody_else(proxy, fleet, start_load):
    start_load(proxy.port, "-f -k 1000").result()
    load = start_load(proxy.port, "-c 8 -d 4 -w 3 -k 1000 -t 3")
    traffic = Traffic(seed=1, mischief=0.2)
    rounds = 0
    while load.running or rounds < 20:
        data = b"".join(request for request in traffic.pipeline() if b"flush_all" not in request)
        with proxy.client() as client:
            client.converse(traffic.fragments(data[: traffic.random.randrange(len(data) + 1)]))
        rounds += 1
    result = load.result()
    assert result["requests"] > 0
    assert (result["errors"], result["misses"], result["wrong"]) == (0, 0, 0)
    # Each server has met two workers, the janitor, the checks for aliases and for misplaced keys,
    # and this test: no connection had to be remade.
    for server in fleet.values():
        listeners = len({server.address, server.plain_address})  # memcached counts these too
        assert server.stat("total_connections") <= 6 + listeners
