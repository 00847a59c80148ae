"""TLS toward the clients."""

import contextlib
import os
import signal
import socket
import ssl
import struct
import threading
import time

import pytest
from harness import Client, free_port, run_mcring, wait_until
from harness.client import Stream, connect_plainly
from harness.tls import TlsSocket, authority, openssl

pytestmark = pytest.mark.own_tls

SO_TIMESTAMPNS = 35  # Python has no name for it
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


def context_for(version=ssl.TLSVersion.TLSv1_3, identity=None):
    context = authority().client_context(identity)
    context.maximum_version = version
    return context


def client_hello():
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context_for().wrap_bio(ssl.MemoryBIO(), outgoing, False, "localhost").do_handshake()
    return outgoing.read()


def name_of(client):
    return "%s:%d" % client.socket.getsockname()


def is_served(proxy, context):
    try:
        with Client(proxy.address, context=context) as client:
            return client.command("mn") == b"MN"
    except (OSError, EOFError):
        return False


def visit(proxy, context, session=None):
    connection = TlsSocket(connect_plainly(proxy.address), context, session=session)
    with Stream(connection) as client:
        client.send("mn\r\n")
        assert client.read_line() == b"MN"
        return connection.tls.session, connection.tls.session_reused


@pytest.fixture
def start(start_proxy, start_memcached):
    def start_with(**more):
        settings = {"listen": "{listen} tls=yes", **authority().issue().settings, **more}
        servers = {"a": start_memcached("-I", "16m")}
        return start_proxy(servers, proxy=settings, pool={"timeout": "20s"}, admin=True)

    return start_with


@pytest.fixture
def dial(cleanup):
    usual = context_for()
    return lambda proxy, context=usual: cleanup.enter_context(
        Client(proxy.address, context=context)
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_tls_port_serves_beside_a_plain_one(start, connect, version):
    plain = f"127.0.0.1:{free_port()}"
    proxy = start(listen=["{listen} tls=yes", plain])
    sizes = [0, 1, *range(16340, 16400, 3), 131072, 131073, 9 << 20]
    items = {f"k{size}": os.urandom(size) for size in sizes}
    wrap = context_for(version).wrap_socket
    with Stream(wrap(connect_plainly(proxy.address), server_hostname="localhost")) as standard:
        for key, value in items.items():
            standard.send(b"set %s 0 0 %d\r\n%s\r\n" % (key.encode(), len(value), value))
        assert {standard.read_line() for _ in items} == {b"STORED"}
    assert connect(plain).get_many(items) == items
    with Client(proxy.address, context=context_for(version)) as client:
        assert client.get_many(items) == items


def test_older_versions_are_refused_whatever_the_system_allows(start, tmp_path, monkeypatch):
    lines = ["openssl_conf = a", "[a]", "ssl_conf = b", "[b]", "system_default = c", "[c]"]
    lines += ["MinProtocol = TLSv1", "CipherString = ALL:@SECLEVEL=0\n"]
    (tmp_path / "openssl.cnf").write_text("\n".join(lines))
    monkeypatch.setenv("OPENSSL_CONF", str(tmp_path / "openssl.cnf"))
    proxy = start()
    with pytest.warns(DeprecationWarning):
        context = context_for(ssl.TLSVersion.TLSv1_1)
        context.minimum_version = ssl.TLSVersion.TLSv1
    context.set_ciphers("ALL:@SECLEVEL=0")
    assert not is_served(proxy, context)
    proxy.wait_for_log("whose TLS handshake fails: unsupported protocol")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_session_is_resumed_until_a_reload(start, version):
    proxy = start(tls_client_ca=authority().cert)
    context = context_for(version, authority().issue("app"))
    session, reused = visit(proxy, context)
    assert not reused and all(visit(proxy, context, session)[1] for _ in range(4))
    proxy.reload(proxy={"tls_client_ca": authority("stranger").cert})
    with pytest.raises((OSError, EOFError)):
        visit(proxy, context, session)


def test_a_session_is_not_resumed_past_its_certificate(start):
    """Under TLS 1.3 each visit earns a new ticket, so it could otherwise go on for ever."""
    proxy = start(tls_client_ca=authority().cert)
    identity, end = authority().issue_briefly(seconds=5)
    visits = []
    for version in VERSIONS:
        context = context_for(version, identity)
        session, _ = visit(proxy, context)
        session, reused = visit(proxy, context, session)
        assert reused
        visits.append((context, session))
    wait_until(lambda: time.time() > end + 1)
    for context, session in visits:
        with pytest.raises((OSError, EOFError)):
            visit(proxy, context, session)
    proxy.wait_for_log("whose TLS handshake fails: certificate has expired")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "issuer, days, cause",
    [
        (None, 2, "peer did not return a certificate"),
        ("stranger", 2, "unable to get local issuer certificate"),
        ("trusted", 0, "certificate has expired"),
    ],
)
def test_a_client_needs_a_certificate_that_is_vouched_for(start, version, issuer, days, cause):
    proxy = start(tls_client_ca=authority().cert)
    assert is_served(proxy, context_for(version, authority().issue("app")))
    identity = issuer and authority(issuer).issue("app", days=days)
    assert not is_served(proxy, context_for(version, identity))
    proxy.wait_for_log(f"whose TLS handshake fails: {cause}")


def test_a_stranger_does_not_get_in_when_the_authority_goes_with_its_port(start, dial):
    proxy = start(tls_client_ca=authority().cert)
    stranger = dial(proxy)  # its handshake has yet to begin
    wait_until(lambda: proxy.metric("mcring_client_connections_total") == 2)
    proxy.reload(proxy={"tls_client_ca": None, "listen": f"127.0.0.1:{free_port()} tls=yes"})
    with pytest.raises((OSError, EOFError)):
        stranger.command("mn")


def test_the_chain_is_sent_along(start, tmp_path):
    ca, new = authority(), f"req -x509 -days 2 {authority().NEW_KEY}"
    root = f"-CA {ca.cert} -CAkey {ca.folder / 'ca.key'}"
    openssl(f"{new} -subj /CN=middle -out m.pem -keyout m.key {root}", tmp_path)
    leaf = "-subj /CN=leaf -addext subjectAltName=DNS:localhost -out l.pem -keyout l.key"
    openssl(f"{new} {leaf} -CA m.pem -CAkey m.key", tmp_path)
    whole = tmp_path / "whole.pem"
    whole.write_text("".join((tmp_path / n).read_text() for n in ("l.key", "l.pem", "m.pem")))
    assert is_served(start(tls_cert=whole, tls_key=whole), context_for())


def test_a_reload_renews_the_certificate_or_changes_nothing(start, dial, secret_file):
    def install(cert, key):
        pair = secret_file("cert", cert.read_text()), secret_file("key", key.read_text())
        return dict(zip(["tls_cert", "tls_key"], pair))

    def name_shown():
        client = dial(proxy)
        assert client.command("mn") == b"MN"
        return client.socket.tls.getpeercert()["subject"][0][0][1]

    first, second = authority().issue("first"), authority().issue("second")
    proxy = start(**install(*first))
    early = dial(proxy)
    assert early.set("k", "v") == b"STORED"
    for pair, cause in [
        ((second.cert, first.key), "tls_key is not the key of the first certificate in tls_cert"),
        (authority().issue(days=0), "tls_cert holds a certificate that expired on"),
    ]:
        install(*pair)
        assert "reload failed" in proxy.hang_up() and cause in proxy.log
        assert name_shown() == "first"
    install(*second)
    assert "reloaded" in proxy.hang_up()
    assert name_shown() == "second" and early.get("k") == b"v"


def test_a_reload_turns_tls_on_and_off(start, dial, connect):
    proxy = start()
    secure = dial(proxy)
    assert secure.set("k", "v") == b"STORED"
    proxy.reload(proxy={"listen": "{listen}", "tls_cert": None, "tls_key": None})
    plain = connect(proxy)
    assert plain.get("k") == secure.get("k") == b"v"
    proxy.reload(proxy={"listen": "{listen} tls=yes", **authority().issue().settings})
    assert dial(proxy).get("k") == b"v" and not is_served(proxy, None)
    assert plain.read_to_end() == b""


def test_plain_text_is_closed_with_one_line(start, connect):
    proxy = start()
    clients = [connect(proxy) for _ in range(5)]
    for client in clients:
        client.send("mn\r\n")  # shorter than the header of a record
        assert client.read_to_end() == b""
    [line] = [line for line in proxy.log.splitlines() if "closing client" in line]
    assert f"client {name_of(clients[0])}, which sends plain text to a TLS port" in line
    assert proxy.metric("mcring_clients_dropped_total", reason="tls") == 5
    wait_until(lambda: proxy.metric("mcring_clients") == 0)


def test_a_connection_that_stalls_is_closed_and_an_idle_client_is_not(
    start, dial, connect, secret_file
):
    proxy = start(auth_file=secret_file("users", "app:secret"))
    idle, nameless = dial(proxy), dial(proxy)
    assert idle.set("login", "app secret") == b"STORED"
    assert nameless.command("mn") == b"CLIENT_ERROR unauthenticated"
    stalled = [connect(proxy) for _ in range(3)]
    stalled[1].send(client_hello()[:20])
    stalled[2].send(client_hello())
    used = proxy.cpu_seconds()
    for client in [nameless, *stalled]:
        client.read_to_end()
    assert proxy.cpu_seconds() - used < 2
    proxy.wait_for_log(f"{name_of(nameless)}, which has not logged in in time")
    assert "which has not finished the TLS handshake in time" in proxy.log
    assert idle.command("mn") == b"MN"


def test_stalled_handshakes_give_way_and_hold_bounded_memory(start, dial, connect):
    """There are 64 seats, and without that bound nobody would be closed for ten seconds."""
    proxy, hello = start(threads=1, memory_limit="64M"), client_hello()
    for _ in range(100):
        connect(proxy).send(hello)
    assert dial(proxy).set("k", "v") == b"STORED"
    dropped = proxy.metric("mcring_clients_dropped_total", reason="tls")
    assert dropped >= 100 + 1 - 64 and proxy.metric("mcring_clients") <= 64


def time_of_arrival(client):
    """When the kernel got the next byte, so that a test which is kept waiting reads the same."""
    _, [(_, _, stamp)], _, _ = client.socket.recvmsg(1, 64, socket.MSG_PEEK)
    return struct.unpack("ll", stamp)


def test_a_storm_of_handshakes_does_not_come_before_an_open_client(start, dial, connect):
    """All of it is waiting when the proxy thaws, and the request came last."""
    proxy, hello = start(threads=1), client_hello()
    client = dial(proxy)
    client.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    assert client.command("mn") == b"MN"
    storm = [connect(proxy) for _ in range(100)]
    wait_until(lambda: proxy.metric("mcring_clients") == len(storm) + 1)
    proxy.freeze()
    for guest in storm:
        guest.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        guest.send(hello)
    client.send("mn\r\n")
    proxy.thaw()
    assert time_of_arrival(client) < sorted(map(time_of_arrival, storm))[len(storm) // 2]


def test_a_full_proxy_sends_no_plain_text(start, dial, connect):
    proxy = start(max_clients=1)
    wait_until(lambda: proxy.metric("mcring_client_connections_total") == 1)
    wait_until(lambda: proxy.metric("mcring_clients") == 0)
    assert dial(proxy).command("mn") == b"MN"
    assert connect(proxy).read_to_end() == b""


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("ending", ["close_notify", "FIN", "quit"])
def test_every_reply_comes_before_the_end(start, dial, version, ending):
    client, value = dial(start(), context_for(version)), b"v" * 100_000
    assert client.set("k", value) == b"STORED"
    client.send("get k\r\n" * 50 + "quit\r\n" * (ending == "quit"))
    if ending == "close_notify":
        client.socket.shutdown(socket.SHUT_WR)
    elif ending == "FIN":
        socket.socket.shutdown(client.socket, socket.SHUT_WR)
    assert client.read_to_end() == b"VALUE k 0 100000\r\n%s\r\nEND\r\n" % value * 50
    assert client.socket.got_close_notify


def test_bytes_that_tls_has_read_ahead_are_not_forgotten(start, dial):
    """A small memory_limit makes reads end inside records, and holds the client back often."""
    client, count = dial(start(memory_limit="1M")), 30_000
    assert client.set("k", "v" * 200) == b"STORED"
    sender = threading.Thread(target=client.send, args=["mg k v\r\n" * count + "mn\r\n"])
    sender.start()
    assert client.read_until(b"MN\r\n").count(b"VA 200\r\n") == count
    sender.join()


def test_a_drain_answers_what_has_arrived(start, dial, connect):
    proxy = start(drain_timeout="1h")
    busy, idle, halfway = dial(proxy), dial(proxy), dial(proxy)
    assert {client.command("mn") for client in (busy, idle, halfway)} == {b"MN"}
    socket.socket.send(halfway.socket, b"\x17\x03\x03\x01\x00 the start of a record")
    connect(proxy).send(client_hello())
    proxy.freeze()
    busy.send("get k\r\n" * 8000)
    proxy.signal(signal.SIGTERM)
    proxy.thaw()
    assert busy.read_to_end() == b"END\r\n" * 8000
    assert idle.read_to_end() == b"" and idle.socket.got_close_notify
    assert proxy.wait() == 0


def test_a_damaged_record_closes_only_that_client(start, dial):
    proxy = start(threads=1)
    client, other = dial(proxy), dial(proxy)
    assert client.command("mn") == other.command("mn") == b"MN"
    socket.socket.send(client.socket, b"\x17\x03\x03\x00\x20" + bytes(32))
    with pytest.raises(ssl.SSLError, match="BAD_RECORD_MAC"):
        client.read_to_end()
    assert other.set("k", "v") == b"STORED"


@pytest.mark.memory
def test_an_idle_client_holds_no_buffers(start, dial):
    proxy, value, count = start(), "v" * 20_000, 100

    def add_clients(number):
        for client in (dial(proxy) for _ in range(number)):
            assert client.set("k", value) == b"STORED" and client.get("k")
        return proxy.memory_mib("VmRSS") * 1024

    before = add_clients(20)
    assert (add_clients(count) - before) / count < 30  # kB; either buffer is 16 more


def check(tmp_path, lines):
    (tmp_path / "f").write_text(f"[proxy]\n{lines}\n[pool a]\nserver = 127.0.0.1:1\n")
    result = run_mcring("check", "f", cwd=tmp_path)
    return result.returncode, result.stderr.splitlines()


@pytest.mark.parametrize(
    "lines, error",
    [
        ("listen = 127.0.0.1:2 tls=yes", "2: tls=yes needs tls_cert and tls_key"),
        ("admin = 127.0.0.1:2 tls=yes", "2: tls=yes needs tls_cert and tls_key"),
        ("listen = 127.0.0.1:2 tls=maybe", '2: listen: tls "maybe"'),
        ("tls_key = {key}", "2: tls_key needs tls_cert"),
        ("tls_cert = {key}\ntls_key = {key}", "2: tls_cert holds no certificate in PEM form"),
        ("tls_cert = cut\ntls_key = {key}", "2: tls_cert holds a damaged certificate"),
        ("tls_cert = der\ntls_key = {key}", "2: tls_cert holds a NUL byte"),
        ("tls_cert = {cert}\ntls_key = {cert}", "3: tls_key holds no private key in PEM form"),
        ("tls_cert = {cert}\ntls_key = locked", "3: tls_key has a passphrase"),
        ("tls_cert = {cert}\ntls_key = other", "3: tls_key is not the key of the first"),
        ("tls_cert = {cert}\ntls_key = .", "3: tls_key cannot be read: Is a directory"),
        ("tls_client_ca = {key}", "2: tls_client_ca holds no certificate"),
    ],
)
def test_check_names_the_fault(tmp_path, lines, error):
    cert, key = identity = authority().issue()
    (tmp_path / "cut").write_text(cert.read_text()[:200])
    (tmp_path / "der").write_bytes(ssl.PEM_cert_to_DER_cert(cert.read_text()))
    if "locked" in lines:
        openssl(f"pkey -in {key} -aes128 -passout pass:four -out locked", tmp_path)
    if "other" in lines:
        openssl("genpkey -algorithm ed25519 -out other", tmp_path)
    status, output = check(tmp_path, lines.format(**identity._asdict()))
    assert status == 1 and any(line.startswith(f"f:{error}") for line in output), output


@pytest.mark.parametrize(
    "lines, warning",
    [
        ("listen = 0.0.0.0:2", "anyone who reaches 0.0.0.0:2 can read and change every item"),
        ("listen = proxy.test:2 tls=yes\n{identity}", "anyone who reaches proxy.test:2"),
        ("listen = [::]:2\nlisten = [::]:3 tls=yes\n{identity}\n{ca}", "reaches [::]:2 can"),
        ("listen = 0.0.0.0:2\nauth_file = private", None),
        ("listen = 127.0.0.9:2\nlisten = [::1]:2\nlisten = localhost:3\nlisten = /run/s", None),
        ("auth_file = public", "auth_file holds a secret, and other users can read it"),
        ("admin_token_file = public", "admin_token_file holds a secret"),
        ("[pool b]\nprefix = b\nserver = b\nauth_file = public", "auth_file holds a secret"),
        ("[pool b]\nprefix = b\nserver = b\nhash = siphash\nhash_key_file = hex", "hash_key_file"),
        ("admin = [::1]:2 tls=yes\ntls_cert = both\ntls_key = both", "tls_key holds a secret"),
        ("{identity}", "tls_cert has no effect, so nothing is encrypted"),
        ("{ca}", "tls_client_ca has no effect"),
    ],
)
def test_check_warns_of_what_is_exposed(tmp_path, secret_file, lines, warning):
    cert, key = authority().issue()
    secret_file("private", "a:b").chmod(0o640)
    public = {"public": "a:b", "hex": "00" * 16, "both": cert.read_text() + key.read_text()}
    for name, text in public.items():
        secret_file(name, text).chmod(0o604)
    identity, ca = f"tls_cert = {cert}\ntls_key = {key}", f"tls_client_ca = {authority().cert}"
    status, output = check(tmp_path, lines.format(identity=identity, ca=ca))
    assert status == 0 and [warning in line for line in output] == [True] * bool(warning), output
