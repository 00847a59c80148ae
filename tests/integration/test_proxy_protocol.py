"""`listen … proxy_protocol=yes`, by hand and behind the real HAProxy."""

import ipaddress
import re
import socket
import struct
import subprocess

import pytest
from test_manual import blocks
from upgrading import upgrade

from harness import ROOT, Client, Process, free_port, run_mcring, wait_until
from harness.client import Stream, connect_plainly
from harness.tls import TlsSocket, authority

pytestmark = pytest.mark.own_tls

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
TEXT = b"PROXY TCP4 192.0.2.7 192.0.2.1 53984 11211\r\n"
CLIENT = "192.0.2.7:53984"
REFUSED = "its PROXY header"


def binary(protocol, body, command=0x21):
    return SIGNATURE + struct.pack(">BBH", command, protocol, len(body)) + body


def addresses(source, destination):
    hosts = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    return hosts + struct.pack(">HH", 53984, 11211)


BINARY = binary(0x11, addresses("192.0.2.7", "192.0.2.1"))


@pytest.fixture
def start(start_proxy, start_memcached):
    def start(options="", **settings):
        settings = {"listen": "{listen} proxy_protocol=yes " + options} | settings
        return start_proxy([start_memcached()], proxy=settings, pool={"timeout": "20s"}, admin=True)

    return start


def seen_by(client):
    """The addresses of the proxy's clients."""
    rows = client.stats("conns")
    return {value.split(":", 1)[1] for name, value in rows.items() if name.endswith(":addr")}


def own_address(client):
    return "%s:%d" % client.socket.getsockname()


def await_reading(proxy):
    """Waits until the proxy has taken all that was sent."""
    command = ["ss", "-Htn", "state", "established", f"sport {proxy.port} or dport {proxy.port}"]

    def queues():
        return {
            size
            for row in subprocess.check_output(command).splitlines()
            for size in row.split()[:2]
        }

    wait_until(lambda: queues() == {b"0"}, "the proxy to read")


def test_a_header_names_the_client(start, connect):
    proxy = start()
    padding = b"\x04" + struct.pack(">H", 4065) + bytes(4065)
    for header, expected in [
        (TEXT, CLIENT),
        (b"PROXY TCP6 2001:DB8::7 ::1 53984 11211\r\n", "[2001:db8::7]:53984"),
        (BINARY, CLIENT),
        (binary(0x21, addresses("2001:db8::7", "::1")), "[2001:db8::7]:53984"),
        (binary(0x21, addresses("::ffff:192.0.2.7", "::1")), CLIENT),
        (binary(0x11, BINARY[16:] + padding), CLIENT),
        (b"PROXY UNKNOWN\r\n", None),
        (b"PROXY UNKNOWN ::1 ::1 1 2\r\n", None),
        (binary(0x11, BINARY[16:], command=0x20), None),
        (binary(0x00, b""), None),
        (binary(0x31, bytes(216)), None),
    ]:
        wait_until(lambda: proxy.metric("mcring_clients") == 0, "the last client to go")
        with Client(proxy.address) as client:
            assert client.exchange(header + b"get k\r\n") == b"END\r\n"
            assert seen_by(client) == {expected or own_address(client)}, header
    assert REFUSED not in proxy.log


def test_a_bad_header_closes_the_connection(start, connect):
    proxy = start()
    bad = [
        b"get k\r\n",
        b"\x80\x0a",
        b"\x16\x03\x01",
        b"PROXY \r\n",
        b"PROXY " + b"x" * 101,
        TEXT.replace(b"TCP4", b"TCP6"),
        TEXT.replace(b"TCP4", b"UDP4"),
        TEXT.replace(b"53984", b"65536"),
        TEXT.replace(b"53984", b"+5"),
        TEXT.replace(b"53984", b"053"),
        TEXT.replace(b" 11211", b""),
        TEXT.replace(b"11211", b"11211 1"),
        TEXT.replace(b"11211", b"11211\0x"),
        TEXT.replace(b"\r\n", b"\nget k\r\n"),
        binary(0x11, BINARY[16:], command=0x22),
        binary(0x11, BINARY[16:], command=0x31),
        binary(0x41, BINARY[16:]),
        binary(0x21, BINARY[16:]),
        binary(0x11, bytes(4081))[:16],
    ]
    for header in bad:
        client = connect(proxy)
        client.send(header)
        assert client.read_to_end() == b"", header
    assert connect(proxy).converse([BINARY[:-1]]) == b""
    assert proxy.metric("mcring_clients_dropped_total", reason="proxy_header") == len(bad) + 1
    assert "on a port with proxy_protocol=yes: its PROXY header is missing" in proxy.log
    assert proxy.log.count(REFUSED) <= 3  # one in ten seconds


@pytest.mark.parametrize("header", [TEXT, BINARY], ids=["text", "binary"])
def test_an_upgrade_goes_on_from_any_byte(start, connect, header):
    proxy = start()
    clients = [connect(proxy) for _ in range(len(header) + 1)]
    for cut, client in enumerate(clients):
        client.send(header[:cut])
    await_reading(proxy)
    upgrade(proxy)
    for cut, client in enumerate(clients):
        assert client.exchange(header[cut:] + b"get k\r\n") == b"END\r\n"
    upgrade(proxy)
    assert seen_by(clients[0]) == {CLIENT}
    assert b"\n192.0.2.1|192.0.2.1|11211\n" in clients[0].exchange("config get cluster\r\n")


@pytest.mark.parametrize("cut", [20, None])
def test_it_comes_before_tls_and_the_login(start, cleanup, secret_file, cut):
    users = secret_file("users", "ann:one\n")
    proxy = start("tls=yes", auth_file=users, **authority().issue().settings)
    plain = cleanup.enter_context(connect_plainly(proxy.address))
    plain.sendall(BINARY[:cut])
    await_reading(proxy)
    upgrade(proxy)
    plain.sendall(BINARY[cut or len(BINARY) :])
    client = cleanup.enter_context(Stream(TlsSocket(plain, authority().client_context())))
    client.send("set login 0 0 7\r\nann one\r\nstats conns\r\n")
    assert f":addr tcp:{CLIENT}\r\n".encode() in client.read_until(b"END\r\n")


def test_a_reload_turns_it_on_and_off_for_new_connections(start, connect):
    proxy = start()
    before = connect(proxy)
    before.exchange(TEXT)
    proxy.reload(proxy={"listen": "{listen}"})
    between = connect(proxy)
    assert seen_by(between) == {CLIENT, own_address(between)}
    proxy.reload(proxy={"listen": "{listen} proxy_protocol=yes"})
    assert connect(proxy).converse([b"version\r\n"]) == b""
    assert before.get("k") is between.get("k") is None


@pytest.mark.parametrize("version", ["send-proxy", "send-proxy-v2"])
def test_the_manual_puts_two_proxies_behind_haproxy(
    start_proxy, start_memcached, cleanup, tmp_path, version
):
    page = (ROOT / "docs/proxies.md").read_text().replace("10.0.2.", "127.0.2.")
    ports = {"11211": free_port(), "9150": free_port()}
    page = re.sub("11211|9150", lambda port: str(ports[port[0]]), page)
    pool = f"[pool main]\ntimeout = 20s\nserver = {start_memcached().address}\n"
    hosts = ["127.0.2.1", "127.0.2.2"]
    proxies = [start_proxy(text=blocks(page, "ini")[0].replace("0.0.0.0", h) + pool) for h in hosts]
    [config] = blocks(page, "haproxy")
    (tmp_path / "haproxy.cfg").write_text(config.replace("send-proxy-v2", version))
    front = ("127.0.2.9", ports["11211"])
    argv = ["haproxy", "-db", "-f", tmp_path / "haproxy.cfg"]
    haproxy = cleanup.enter_context(Process(argv, "%s:%d" % front))

    def visit(source):
        connection = socket.create_connection(front, 30, (source, 0))
        client = cleanup.enter_context(Stream(connection))
        client.send("set k 0 0 1\r\nx\r\n")
        assert client.read_line() == b"STORED"
        return own_address(client)

    clients = [visit(f"127.0.3.{number}") for number in range(1, 5)]
    tops = [run_mcring("top", "--once", f"{host}:{ports['9150']}").stdout for host in hosts]
    shown = [[client for client in clients if client in top] for top in tops]
    assert all(shown) and sorted(sum(shown, [])) == clients, tops
    assert not any(REFUSED in proxy.log for proxy in proxies)
    assert "WARNING" not in haproxy.log

    proxies[0].stop()
    visit("127.0.3.5"), visit("127.0.3.6")
