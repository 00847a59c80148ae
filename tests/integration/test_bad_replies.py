"""Servers that say too little, too much or the wrong thing. None of it reaches a client."""

import threading

import pytest
from harness import wait_until
from outages import BAD_REPLY, PATIENT

GOOD = b"VALUE good 0 4\r\nfine\r\nEND\r\n"


@pytest.fixture
def proxy_told(start_proxy, start_scripted):
    """A proxy whose server answers anything about `k` with `reply`, and all else well."""

    def start(reply, then_close=False, **pool):
        def script(peer):
            while True:
                line, _ = peer.request()
                if line == b"get good":
                    peer.send(GOOD)
                elif line == b"md k":  # the proxy cleans up after a failed write
                    peer.send("NF\r\n")
                else:
                    peer.send(reply)
                    if then_close:
                        return

        return start_proxy([start_scripted(script)], pool=PATIENT | pool, admin=True)

    return start


@pytest.mark.parametrize("closes", [False, True], ids=["stalls", "closes"])
@pytest.mark.parametrize(
    "request_line, header, miss",
    [("get k", b"VALUE k 0 100\r\n", b"END\r\n"), ("mg k v", b"VA 100\r\n", b"EN\r\n")],
    ids=["get", "mg"],
)
def test_part_of_a_value_is_a_clean_miss(proxy_told, connect, request_line, header, miss, closes):
    client = connect(proxy_told(header + b"x" * 40, then_close=closes, timeout="500ms"))
    assert client.exchange(f"{request_line}\r\n") == miss
    wait_until(lambda: client.get("good") == b"fine")


WRONG = {
    "another key": ("get k", b"VALUE other 0 6\r\nsecret\r\nEND\r\n"),
    "a longer key": ("get k", b"VALUE kk 0 6\r\nsecret\r\nEND\r\n"),
    "another key, meta": ("mg k v k", b"VA 6 kother\r\nsecret\r\n"),
    "another opaque": ("mg k v O1", b"VA 6 O2\r\nsecret\r\n"),
    "stored for a get": ("get k", b"STORED\r\n"),
    "meta for a get": ("get k", b"VA 6\r\nsecret\r\n"),
    "a value for a set": ("set k 0 0 1\r\nv", b"VALUE k 0 6\r\nsecret\r\nEND\r\n"),
    "a number for a delete": ("delete k", b"7\r\n"),
    "deleted for an incr": ("incr k 1", b"DELETED\r\n"),
    "a refusal that leaves the data block": ("set k 0 0 1\r\nv", b"CLIENT_ERROR bad\r\nERROR\r\n"),
    "a value longer than it says": ("get k", b"VALUE k 0 2\r\nsecret\r\nEND\r\n"),
    "a negative length": ("get k", b"VALUE k 0 -1\r\n\r\nEND\r\n"),
    "an impossible length": ("get k", b"VALUE k 0 99999999999\r\n"),
    "a length that wraps round": ("get k", b"VALUE k 0 18446744073709551617\r\nx\r\nEND\r\n"),
    "a bare line feed": ("get k", b"END\n"),
    "an empty line": ("get k", b"\r\n"),
    "http": ("get k", b"HTTP/1.1 400 Bad Request\r\n\r\n"),
    "binary": ("get k", bytes(range(256))),
    "an endless line": ("get k", b"x" * 5000),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_reply_that_fits_no_request_fails_it(proxy_told, connect, case):
    request_text, reply = WRONG[case]
    proxy = proxy_told(reply, on_read_error="error")
    client = connect(proxy)
    assert client.exchange(f"{request_text}\r\n") == BAD_REPLY + b"\r\n"
    assert client.exchange("get good\r\n") == GOOD
    assert proxy.metric("mcring_errors_total", cause="bad_reply") == 1


@pytest.mark.parametrize("surplus", [b"VALUE k 0 1\r\ny\r\nEND\r\n", b"END\r\nEND\r\n"])
def test_a_surplus_reply_is_not_given_to_the_next_request(proxy_told, connect, surplus):
    proxy = proxy_told(b"VALUE k 0 1\r\nx\r\n" + surplus)
    client = connect(proxy)
    assert client.exchange("get k\r\n") == b"VALUE k 0 1\r\nx\r\nEND\r\n"
    assert client.exchange("get good\r\n") == GOOD
    proxy.wait_for_log("fits no request")


@pytest.mark.parametrize("unasked", [b"STORED\r\n", b"NOT_"], ids=["a line", "part of a line"])
def test_a_server_that_speaks_unasked_is_hung_up_on(start_proxy, start_scripted, connect, unasked):
    speak, hung_up = threading.Event(), threading.Event()

    def script(peer):
        peer.request()
        peer.send("STORED\r\n")
        speak.wait()
        if not hung_up.is_set():
            peer.send(unasked)
            assert peer.read_to_end() == b""
            hung_up.set()

    client = connect(start_proxy([start_scripted(script)], pool=PATIENT))
    assert client.set("k", "v") == b"STORED"
    speak.set()
    wait_until(hung_up.is_set, timeout=10)
    assert client.set("k", "v") == b"STORED"


def test_a_large_set_is_refused_while_it_is_being_sent(start_proxy, start_memcached, connect):
    client = connect(start_proxy([start_memcached()], pool=PATIENT))
    client.set("small", "v")
    size = 40 << 20
    replies = client.exchange(b"set big 0 0 %d\r\n%s\r\nget small\r\n" % (size, b"x" * size))
    assert replies == b"SERVER_ERROR object too large for cache\r\nVALUE small 0 1\r\nv\r\nEND\r\n"
