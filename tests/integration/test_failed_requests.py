"""What a client gets when its server fails, and what the proxy sends again."""

import pytest
from harness import wait_until
from outages import CONNECTION_FAILED, DOWN, PATIENT, TIMED_OUT, wait_for_health

READS = {
    "get k": "END",
    "gets k": "END",
    "gat 10 k": "END",
    "gats 10 k": "END",
    "mg k v": "EN",
    "mg k v k Oabc": "EN kk Oabc",
    "mg k v q": None,
    "me k": "EN",
}
# {} is where `noreply` or `q` goes.
SAFE_WRITES = ["set k 0 0 1{}\r\nv", "delete k{}", "touch k 10{}", "ms k 1{}\r\nv", "md k{}"]
UNSAFE_WRITES = [
    *(f"{verb} k 0 0 1{{}}\r\nv" for verb in ("add", "replace", "append", "prepend")),
    *(f"ms k 1 {flag}{{}}\r\nv" for flag in ("MA", "MP", "ME", "MR", "C1", "I")),
    "cas k 0 0 1 1{}\r\nv",
    "incr k 1{}",
    "decr k 1{}",
    "ma k{}",
    "md k C1{}",
    "md k I{}",
]


@pytest.fixture
def without_a(start_proxy, fleet):
    """Starts a proxy whose server `a` is down."""

    def start(names="a", **pool):
        fleet["a"].kill()
        proxy = start_proxy({name: fleet[name] for name in names}, pool=PATIENT | pool, admin=True)
        wait_for_health(proxy, "a", up=False)
        return proxy

    return start


def test_a_failed_read_is_a_miss(without_a, connect):
    client = connect(without_a())
    for request, miss in READS.items():
        assert client.exchange(f"{request}\r\n").decode() == (f"{miss}\r\n" if miss else "")


def test_a_failed_read_is_an_error_on_request(without_a, connect):
    client = connect(without_a(on_read_error="error"))
    for request in READS:
        assert client.exchange(f"{request}\r\n") == DOWN + b"\r\n", request


def test_the_error_takes_the_place_of_a_multigets_end(without_a, connect):
    proxy = without_a("ab", on_read_error="error")
    (lost,), (kept,) = proxy.keys_on("a"), proxy.keys_on("b")
    client = connect(proxy)
    client.set(kept, "v")
    value = f"VALUE {kept} 0 1\r\nv\r\n".encode()
    replies = client.exchange(f"get {lost} {kept} {lost}\r\nget {kept}\r\n")
    assert replies == value + DOWN + b"\r\n" + value + b"END\r\n"


def test_a_failed_write_says_so_unless_noreply(without_a, connect):
    client = connect(without_a())
    for write in SAFE_WRITES + UNSAFE_WRITES + ["flush_all{}"]:
        assert client.exchange(write.format("") + "\r\n") == DOWN + b"\r\n", write
        if write.startswith("m"):
            assert client.exchange(write.format(" q") + "\r\n") == DOWN + b"\r\n", write
        else:
            assert client.exchange(write.format(" noreply") + "\r\n") == b"", write


def test_requests_that_time_out_keep_their_order(start_proxy, start_scripted, connect):
    def never_answer(peer):
        while peer.request():
            pass

    client = connect(start_proxy([start_scripted(never_answer)], pool={"timeout": "500ms"}))
    replies = client.exchange("set a 0 0 1\r\nv\r\nget b\r\ndelete c noreply\r\nmg d v\r\nmd e\r\n")
    assert replies.splitlines() == [TIMED_OUT, b"END", b"EN", TIMED_OUT]


def test_a_server_may_close_an_idle_connection(start_proxy, start_memcached, connect):
    server = start_memcached("-o", "idle_timeout=1")
    proxy = start_proxy([server], pool=PATIENT)
    client = connect(proxy)
    client.set("counter", "1")
    wait_until(lambda: server.stat("idle_kicks") > 0)
    assert client.command("incr counter 1") == b"2"
    assert " is down" not in proxy.log


class HangsUpOnce:
    """A script that closes a connection in good use, after reading one request for the key `k`."""

    REPLIES = {b"set": "STORED", b"delete": "DELETED", b"touch": "TOUCHED", b"get": "END"}

    def __init__(self):
        self.seen = []

    def __call__(self, peer):
        while True:
            line, _ = peer.request()
            verb, key, *_ = line.split()
            if key == b"k":
                self.seen.append(line)
                if len(self.seen) == 1:
                    return
            peer.send(self.REPLIES.get(verb, "HD") + "\r\n")


@pytest.fixture
def hang_up_on(start_proxy, start_scripted, connect):
    """Sends a request across the server's close. Gives the reply and how often it was sent."""
    script = HangsUpOnce()
    client = connect(start_proxy([start_scripted(script)], pool=PATIENT))

    def send(request):
        assert client.command("md warm") == b"HD"
        reply = client.command(request.format(""))
        assert client.command("md later") == b"HD"
        return reply, script.seen.count(script.seen[0])

    return send


@pytest.mark.parametrize("request_text", SAFE_WRITES + ["get k", "mg k"])
def test_a_safe_request_that_crosses_a_close_is_sent_again(hang_up_on, request_text):
    reply, times = hang_up_on(request_text)
    assert not reply.startswith(b"SERVER_ERROR")
    assert times == 2


@pytest.mark.parametrize("request_text", UNSAFE_WRITES)
def test_an_unsafe_request_is_never_sent_twice(hang_up_on, request_text):
    assert hang_up_on(request_text) == (CONNECTION_FAILED, 1)


def test_a_read_is_not_repeated_after_a_later_write_of_its_key(
    start_proxy, start_scripted, connect
):
    script = HangsUpOnce()
    client = connect(start_proxy([start_scripted(script)], pool=PATIENT))
    assert client.command("md warm") == b"HD"
    assert client.exchange("get k\r\ndelete k\r\n") == b"END\r\n" + CONNECTION_FAILED + b"\r\n"
    assert client.command("md later") == b"HD"
    assert script.seen.count(b"get k") == 1


def test_a_read_that_may_create_the_item_is_not_sent_twice(hang_up_on):
    assert hang_up_on("mg k v N30") == (b"EN", 1)
