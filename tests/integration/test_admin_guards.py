"""The admin port's limits, and the requests that it refuses."""

import contextlib
import resource
import select
import socket
import struct
import time

import pytest
from harness import wait_until

RELOAD = "POST /reload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture
def proxy(start_proxy, fleet):
    return start_proxy(fleet, admin=True)


def is_closed(connection, wait=0):
    readable, _, _ = select.select([connection.socket], [], [], wait)
    return bool(readable) and connection.read_to_end() == b""


def test_only_the_operator_may_reload(proxy):
    own = proxy.admin_address
    rebound = f"pages.example:{proxy.admin_port}"
    for headers in [
        {"Origin": "https://pages.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"http://{own}.pages.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": f"http://{own}"},
        {"Host": rebound, "Origin": f"http://{rebound}", "Sec-Fetch-Site": "same-origin"},
    ]:
        assert proxy.http("/reload", "POST", headers).status == 403, headers
    assert proxy.metric("mcring_reloads_total") == 0

    for headers in [
        {},
        {"Host": "proxy-7.example"},
        {"Origin": f"http://{own}", "Sec-Fetch-Site": "same-origin"},
    ]:
        assert proxy.http("/reload", "POST", headers).status == 200, headers
    assert proxy.metric("mcring_reloads_total", outcome="applied") == 3


def test_a_name_rebound_to_loopback_reads_no_keys(proxy):
    def status(route, host):
        return proxy.http(route, headers={"Host": f"{host}:{proxy.admin_port}"}).status

    for host in ["pages.example", "127.0.0.1.pages.example"]:
        assert {status(route, host) for route in ["/", "/hotkeys", "/ring", "/locate"]} == {403}
        assert {status(route, host) for route in ["/metrics", "/healthz", "/readyz"]} == {200}
    assert {status("/hotkeys", host) for host in ["localhost", "127.0.0.1", "[::1]"]} == {200}


@pytest.mark.parametrize(
    "request_text, status",
    [
        (f"GET /healthz HTTP/1.1\r\nCookie: {'x' * 15000}\r\n\r\n", b"200"),
        (f"GET /healthz HTTP/1.1\r\nCookie: {'x' * 17000}\r\n\r\n", b"400"),
        (f"GET /{'x' * 17000}", b"400"),
        ("POST /reload HTTP/1.1\r\nContent-Length: 5000\r\n\r\n", b"413"),
        ("POST /reload HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffff\r\n", b"413"),
        ("get some-key\r\n", b"400"),
        ("CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"501"),
    ],
    ids=["fits", "headers", "path", "body", "chunk", "memcached", "connect"],
)
def test_oversized_and_malformed_requests(proxy, connect, request_text, status):
    raw = connect(proxy.admin_address)
    raw.send(request_text)
    assert raw.read_line().split()[1] == status
    assert proxy.metric("mcring_reloads_total") == 0


def test_a_chunk_header_without_end_is_cut_off(proxy, connect):
    raw = connect(proxy.admin_address)
    raw.send("POST /reload HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
    sent = 0
    with contextlib.suppress(ConnectionError):
        while sent < 64 << 20:
            sent += raw.socket.send(b"0" * 65536)
    # Without the cut, the connection would last until its deadline, and many megabytes get through.
    assert sent < 8 << 20 and is_closed(raw, wait=5)


def test_silent_and_trickling_clients_are_closed(proxy, connect):
    silent, trickling = connect(proxy.admin_address), connect(proxy.admin_address)
    trickling.send("GET /healthz HTTP/1.1\r\nX-Slow: ")

    def trickle():
        with contextlib.suppress(ConnectionError):
            trickling.send("x")
        return is_closed(trickling)

    wait_until(trickle)
    assert is_closed(silent, wait=5)


def test_idle_connections_make_way_for_a_health_check(proxy, connect):
    idle = [connect(proxy.admin_address) for _ in range(100)]
    assert proxy.http("/healthz").status == 200
    assert all(is_closed(connection, wait=1) for connection in idle[:69])
    idle[-1].send("GET /healthz HTTP/1.0\r\n\r\n")
    assert idle[-1].read_line() == b"HTTP/1.0 200 OK"


def test_the_port_rests_while_descriptors_are_out(proxy, connect):
    assert proxy.http("/healthz").status == 200
    limits = resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    waiting = connect(proxy.admin_address)
    waiting.send("GET /healthz HTTP/1.1\r\n\r\n")
    proxy.wait_for_log("the admin port cannot accept")

    before = proxy.cpu_seconds()
    time.sleep(1)  # the span over which a spinning loop would show
    spent = proxy.cpu_seconds() - before
    resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE, limits)
    assert spent < 0.1
    assert waiting.read_line() == b"HTTP/1.1 200 OK"


@pytest.fixture
def slow_reload(proxy, connect, cleanup, tmp_path):
    """A connection whose reload waits for a name server that never answers."""
    dns = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    dns.bind(("127.0.0.1", 0))
    resolv_conf = tmp_path / "resolv.conf"
    resolv_conf.write_text(f"nameserver 127.0.0.1:{dns.getsockname()[1]}\n")
    proxy.proxy_settings["resolv_conf"] = resolv_conf
    proxy.servers = proxy.servers | {"d": "cache.test:11211"}
    proxy.write_config()

    raw = connect(proxy.admin_address)
    raw.send(RELOAD)
    assert dns.recv(512)
    return raw


def test_a_client_may_leave_before_its_reload_ends(proxy, slow_reload):
    slow_reload.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    slow_reload.close()
    proxy.wait_for_log("reloaded")
    (pool,) = proxy.http("/ring").json()["pools"]
    joining = (pool["handover"] or {}).get("joining", [])
    assert (pool["servers"] + pool["proposed"] + joining)[-1]["health"] == "unresolved"


def test_a_waiting_reload_keeps_its_connection_in_a_crowd(proxy, slow_reload, connect):
    for _ in range(40):
        connect(proxy.admin_address)
    assert slow_reload.read_line() == b"HTTP/1.1 200 OK"


def test_the_proxy_stops_cleanly_under_a_waiting_reload(proxy, slow_reload, connect):
    connect(proxy.admin_address).send("GET /half")
    proxy.stop()
    assert proxy.process.returncode == 0
