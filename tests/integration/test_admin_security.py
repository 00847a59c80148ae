"""TLS and the token on the admin port, and who asked for a reload."""

import os
import re
import ssl

import pytest
from harness import Client, run_mcring, wait_until
from harness.tls import authority

pytestmark = pytest.mark.own_tls

TOKEN = "not-hex-so-never-masked"
HOW_TO = "openssl rand -hex 32 > admin-token"
OPEN = ["/", "/metrics", "/healthz", "/readyz", "/ring", "/arcs"]
GUARDED = [("/reload", "POST"), ("/hotkeys", "GET"), ("/hotkeys", "HEAD"), ("/locate?key=k", "GET")]
GUARDED += [("/clients", "GET"), ("/slow", "GET"), ("/tap", "HEAD")]


def bearer(token=TOKEN):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def start(start_proxy, start_memcached):
    return lambda **settings: start_proxy([start_memcached()], proxy=settings, admin=True)


def test_the_token_guards_reloads_and_keys(start, secret_file):
    proxy = start(admin_token_file=secret_file("token", TOKEN + "\r\n"), log_level="debug")
    wrong = [{}, bearer(""), bearer(TOKEN[:-1]), bearer(TOKEN + "x"), {"Authorization": TOKEN}]
    for route, method in GUARDED:
        for headers in wrong:
            response = proxy.http(route, method, headers)
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "reloaded" not in proxy.log
    assert len(re.findall(r"refuses 127\.0\.0\.1:\d+, which lacks the right", proxy.log)) in (1, 2)
    for route, method in GUARDED:
        assert proxy.http(route, method, {"authorization": f"bearer  {TOKEN}"}).status == 200
    for route in OPEN:
        response = proxy.http(route)
        assert response.status == 200 and TOKEN not in response.text
    assert TOKEN[:-1] not in proxy.log


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "x-real-ip", "Via"])
def test_a_reverse_proxy_on_loopback_needs_the_token(start, secret_file, header):
    proxy, forwarded = start(), {header: "192.0.2.1"}
    for route, method in GUARDED:
        assert proxy.http(route, method, forwarded).status == 401, route
    assert "through a reverse proxy" in proxy.http("/slow", "GET", forwarded).json()["error"]
    assert {proxy.http(route, "GET", forwarded).status for route in OPEN} == {200}
    proxy.reload(proxy={"admin_token_file": secret_file("token", TOKEN)})
    assert proxy.http("/slow", "GET", forwarded | bearer()).status == 200


def test_a_reload_sets_changes_and_removes_the_token(start, secret_file):
    proxy = start()

    def statuses():
        return [proxy.http("/hotkeys", "GET", h).status for h in ({}, bearer("a"), bearer("b"))]

    proxy.reload(proxy={"admin_token_file": secret_file("token", "a")})
    assert statuses() == [401, 200, 401]
    secret_file("token", "\n")
    assert proxy.http("/reload", "POST", bearer("a")).status == 422
    assert statuses() == [401, 200, 401]
    secret_file("token", "b")
    assert proxy.http("/reload", "POST", bearer("a")).status == 200
    assert statuses() == [401, 401, 200]
    proxy.reload(proxy={"admin_token_file": None})
    assert statuses() == [200, 200, 200]


def test_with_auth_file_loopback_and_a_unix_socket_need_a_token_too(start, secret_file, tmp_path):
    proxy = start(auth_file=secret_file("users", "ann:one"))
    for route, method in GUARDED:
        for headers in {}, bearer(""), bearer():
            assert proxy.http(route, method, headers).status == 401
    assert HOW_TO in proxy.http("/tap").json()["error"]
    assert [proxy.http(route).status for route in OPEN] == [200] * len(OPEN)

    proxy.reload(proxy={"admin": tmp_path / "admin"})
    assert HOW_TO in run_mcring("tap", tmp_path / "admin").stderr
    token = secret_file("token", TOKEN)
    proxy.reload(proxy={"admin_token_file": token})
    assert "CLIENT" in run_mcring("top", "--once", "--token-file", token, tmp_path / "admin").stdout


def test_turning_logins_on_ends_the_open_taps(start, secret_file, connect):
    proxy = start()
    tap = connect(proxy.admin_address)
    tap.send("GET /tap HTTP/1.0\r\n\r\n")
    assert b" 200 " in tap.read_line()
    proxy.reload(proxy={"auth_file": secret_file("users", "ann:one")})
    assert b'{"end"' in tap.read_to_end()


def test_the_open_routes_name_no_key_client_or_user(start_proxy, etcd, fleet, secret_file, connect):
    users = secret_file("users", "private-user:private-password")
    settings = {"auth_file": users, "admin_token_file": secret_file("token", TOKEN)}
    proxy = start_proxy(fleet, proxy=settings | etcd.settings, pool={"hot_cache": "1s"}, admin=True)
    client = connect(proxy)
    assert client.set("login", "private-user private-password") == b"STORED"
    client.set("private-key", "private-value")

    def is_hot():
        client.exchange("get private-key\r\n" * 500)
        return "private-key" in proxy.http("/hotkeys", headers=bearer()).text

    wait_until(is_hot)
    [missed] = proxy.keys_on("a", prefix="private-key")
    fleet["a"].kill()
    wait_until(lambda: client.set(missed, "v") and proxy.http("/ring").json()["problems"])
    client.command("incr private-key private-number")
    users.write_text("private-user private-password")
    assert "reload failed" in proxy.hang_up()

    address = "%s:%d" % client.socket.getsockname()
    for route in [*OPEN, "/group"]:
        response = proxy.http(route)
        assert response.status == 200
        assert "private-" not in response.text and address not in response.text, route


def test_each_reload_is_logged_with_its_caller(start, tmp_path):
    proxy, me = start(), f"process {os.getpid()} of user {os.getuid()}"
    proxy.hang_up()
    assert f"reload asked for by SIGHUP from {me}\n" in proxy.log

    def reload_through(address):
        with Client(address) as caller:
            caller.send("POST /reload HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
            assert b" 200 " in caller.read_line()
            return caller.socket.getsockname()

    host, port = reload_through(proxy.admin_address)
    assert f"reload asked for by {host}:{port} on the admin port\n" in proxy.log
    proxy.reload(proxy={"admin": tmp_path / "admin"})
    reload_through(str(tmp_path / "admin"))
    assert f"reload asked for by {me} on the admin port\n" in proxy.log


def test_the_port_speaks_tls_and_wants_no_certificate(start):
    clients = {"listen": "{listen} tls=yes", "tls_client_ca": authority().cert}
    proxy = start(admin="{admin} tls=yes", **clients, **authority().issue().settings)
    with Client(proxy.admin_address) as plain:
        plain.send("GET /healthz HTTP/1.0\r\n\r\n")
        assert b"HTTP" not in plain.read_to_end()
        proxy.wait_for_log(f"closes 127.0.0.1:{plain.socket.getsockname()[1]}, whose TLS fails")
    proxy.admin_context = authority().client_context()
    assert [proxy.http(route).status for route in OPEN] == [200] * len(OPEN)
    assert proxy.http("/reload", "POST").status == 200
    with Client(proxy.admin_address, context=proxy.admin_context) as caller:
        caller.send("GET /healthz HTTP/1.0\r\n\r\n")
        assert caller.read_to_end().endswith(b"ok\n") and caller.socket.got_close_notify


def test_stalled_handshakes_do_not_lock_a_health_check_out(start, connect):
    proxy = start(admin="{admin} tls=yes", **authority().issue().settings)
    proxy.admin_context = authority().client_context()
    stalled = [connect(proxy.admin_address) for _ in range(50)]
    for visitor in stalled[-20:]:
        visitor.send(b"\x16\x03")
    assert proxy.http("/healthz").status == 200
    assert stalled[0].read_to_end() == b""


def test_a_reload_turns_tls_on_renews_it_and_turns_it_off(start):
    proxy = start()
    proxy.reload(proxy={"admin": "{admin} tls=yes", **authority().issue().settings})
    proxy.admin_context = authority().client_context()
    assert proxy.http("/healthz").status == 200
    proxy.reload(proxy=authority("stranger").issue().settings)
    with pytest.raises(ssl.SSLCertVerificationError):
        proxy.http("/healthz")
    proxy.reload(proxy={"admin": "{admin}", "tls_cert": None, "tls_key": None})
    proxy.admin_context = None
    assert proxy.http("/healthz").status == 200


@pytest.mark.parametrize(
    "text", ["", "two words", "one\ntwo", "caf\u00e9", "x" * 1025], ids=range(5)
)
def test_a_token_that_no_header_can_carry_is_refused(secret_file, text):
    lines = f"[proxy]\nadmin_token_file = {secret_file('token', text)}\n[pool a]\nserver = a:1\n"
    result = run_mcring("check", secret_file("f", lines))
    assert result.returncode == 1 and ":2: admin_token_file must hold one word" in result.stderr
