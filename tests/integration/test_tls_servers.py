"""TLS and logins toward the servers."""

import os

import pytest
from harness import SYSTEM_MEMCACHED, run_mcring, wait_until
from harness.tls import authority
from outages import CONNECTION_FAILED, DOWN, wait_for_health, wait_until_cleaned
from resizing import HANDOVER, SWEEP, assert_on_owners_alone, numbered, pick, resize, wait_for_sweep
from restarts import crash, folder_of

pytestmark = pytest.mark.own_tls

PASSWORD = "open-sesame-4711"


@pytest.fixture
def start_server(start_memcached):
    """The other releases are built without TLS or SASL."""
    return lambda *more, **options: start_memcached(*more, program=SYSTEM_MEMCACHED, **options)


@pytest.fixture
def trusting():
    return {"tls": "yes", "tls_ca": authority().cert, "timeout": "20s"}


@pytest.fixture
def login_file(secret_file):
    return lambda text=f"proxy:{PASSWORD}\n", name="login": secret_file(name, text)


def cause_of_outage(proxy):
    return proxy.wait_for_log(" is down: ").partition(" is down: ")[2]


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_values_of_every_size_pass(start_server, start_proxy, trusting, tmp_path, version):
    system = tmp_path / "openssl.cnf"
    lines = ["openssl_conf = a", "[a]", "ssl_conf = b", "[b]", "system_default = c", "[c]"]
    system.write_text("\n".join([*lines, f"MaxProtocol = {version}\n"]))
    server = start_server("-I", "16m", tls=authority().issue())
    proxy = start_proxy([server], pool=trusting, env=os.environ | {"OPENSSL_CONF": str(system)})
    sizes = [0, 1, *range(16340, 16400, 3), 131072, 131073, 300_000, 9 << 20]
    items = {f"k{size}": os.urandom(size) for size in sizes}
    with proxy.client() as client:
        client.set_many(items)
        assert client.get_many(items) == items
    assert server.get("k300000") == items["k300000"]


def test_a_command_behind_a_large_value_is_not_left_unread(start_server, start_proxy, trusting):
    """Frozen, the proxy takes in both at once, and so would end them in one record."""
    proxy = start_proxy([start_server(tls=authority().issue())], pool=trusting)
    with proxy.client() as client:
        assert client.get("k") is None
        for size in (16_300, 16_360, 20_000, 40_000):
            proxy.freeze()
            client.send(f"set k 0 0 {size}\r\n{'v' * size}\r\n" + "touch k 0\r\n" * 20)
            proxy.thaw()
            assert [client.read_line() for _ in range(21)] == [b"STORED"] + [b"TOUCHED"] * 20


@pytest.mark.parametrize(
    "hosts, host, name",
    [
        ("DNS:localhost", "localhost", None),
        ("IP:127.0.0.1", "127.0.0.1", None),
        ("DNS:*.cache.test", "127.0.0.1", "a.cache.test"),
        ("DNS:a.cache.test", "127.0.0.1", "A.cache.test."),
    ],
)
def test_a_name_or_an_address_is_verified(start_server, start_proxy, trusting, hosts, host, name):
    server = start_server(tls=authority().issue(hosts=hosts))
    proxy = start_proxy([f"{host}:{server.port}"], pool=trusting | {"tls_server_name": name})
    with proxy.client() as client:
        assert client.set("k", "v") == b"STORED"


UNTRUSTED = "TLS fails: unable to get local issuer certificate"


@pytest.mark.parametrize(
    "issuer, certificate, settings, cause",
    [
        ("stranger", {}, {}, UNTRUSTED),
        ("trusted", {}, {"tls_ca": None}, UNTRUSTED),
        ("trusted", {"days": 0}, {}, "TLS fails: certificate has expired"),
        ("trusted", {"hosts": "IP:127.0.0.2"}, {}, "TLS fails: IP address mismatch"),
        ("trusted", {}, {"tls_server_name": "other.test"}, "TLS fails: hostname mismatch"),
        (None, {}, {"timeout": "200ms"}, "check that it runs with -Z"),
    ],
)
def test_a_server_that_fails_it_is_down_and_gets_nothing(
    start_server, start_proxy, trusting, issuer, certificate, settings, cause
):
    server = start_server(tls=issuer and authority(issuer).issue(**certificate))
    proxy = start_proxy([server], pool=trusting | settings)
    with proxy.client() as client:
        assert client.set("k", "v").startswith(b"SERVER_ERROR")
        wait_until(lambda: client.set("k", "v") == DOWN)
    assert cause in cause_of_outage(proxy)
    assert server.stat("cmd_set") == 0


def test_a_refused_connection_is_not_blamed_on_tls(start_server, start_proxy, trusting):
    server = start_server()
    server.kill()
    assert "Connection refused" in cause_of_outage(start_proxy([server], pool=trusting))


def test_the_systems_authorities_are_the_default(start_server, start_proxy, trusting):
    server = start_server(tls=authority().issue())
    environment = os.environ | {"SSL_CERT_FILE": str(authority().cert)}
    proxy = start_proxy([server], pool=trusting | {"tls_ca": None}, env=environment)
    with proxy.client() as client:
        assert client.set("k", "v") == b"STORED"


def test_the_proxy_shows_its_certificate(start_server, start_proxy, trusting):
    demand = f"ssl_verify_mode=2,ssl_ca_cert={authority().cert}"
    server = start_server("-o", demand, tls=authority().issue())
    proxy = start_proxy({"a": server}, pool=trusting, admin=True)
    assert "certificate required" in (cause := cause_of_outage(proxy)) or "tls_cert" in cause
    proxy.reload(pool=authority().issue("proxy").settings)
    wait_for_health(proxy, "a", up=True)
    with proxy.client() as client:
        assert client.set("k", "v") == b"STORED"


def test_a_write_behind_a_stalled_handshake_leaves_no_doubt(start_server, start_proxy, trusting):
    """It was never sent, so the server cannot run it late, and its record is cleaned at once."""
    server = start_server(tls=authority().issue())
    server.freeze()
    proxy = start_proxy({"a": server}, pool=trusting | {"timeout": "200ms"}, admin=True)
    with proxy.client() as client:
        assert client.set("k", "late").startswith(b"SERVER_ERROR")
    assert "does not finish the TLS handshake in time" in cause_of_outage(proxy)
    server.thaw()
    wait_for_health(proxy, "a", up=True)
    wait_until_cleaned(proxy)
    assert server.stat("delete_misses") > 0 and server.get("k") is None


@pytest.mark.parametrize("tls", [False, True])
def test_a_sweep_logs_in_too(start_server, start_proxy, trusting, login_file, tls):
    path, items = login_file(), numbered(3000)
    options = {"login": path, "tls": authority().issue() if tls else None}
    fleet = {name: start_server(**options) for name in "abc"}
    pool = SWEEP | (trusting if tls else {}) | {"auth_file": path}
    proxy = start_proxy(pick(fleet, "ab"), pool=pool, admin=True)
    with proxy.client() as client:
        client.set_many(items)
    resize(proxy, pick(fleet, "bc"))
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, fleet, items)


def test_a_server_that_asks_for_no_login_is_sent_none(start_server, start_proxy, login_file):
    server = start_server()
    proxy = start_proxy([server], pool={"auth_file": login_file(), "timeout": "20s"})
    with proxy.client() as client:
        assert client.set("k", "v") == b"STORED"
    assert server.keys() == {"k"}


NEEDS_LOGIN = (
    'it says "CLIENT_ERROR unauthenticated", so it asks for a login: set auth_file in its pool'
)


@pytest.mark.parametrize(
    "login, tls, cause",
    [
        (None, False, NEEDS_LOGIN),
        (None, True, NEEDS_LOGIN),
        ("proxy:wrong", False, "it refuses the login in the pool's auth_file"),
    ],
)
def test_a_failed_login_is_named(
    start_server, start_proxy, trusting, login_file, login, tls, cause
):
    server = start_server(login=login_file(), tls=authority().issue() if tls else None)
    pool = (trusting if tls else {}) | {"auth_file": login and login_file(login, "other")}
    assert cause_of_outage(start_proxy([server], pool=pool | {"timeout": "20s"})) == cause


def test_a_server_that_takes_only_sasl_is_named(start_server, start_proxy, login_file, monkeypatch):
    monkeypatch.setenv(
        "SASL_CONF_PATH", str(login_file("mech_list: plain", "memcached.conf").parent)
    )
    proxy = start_proxy([start_server("-S")], pool={"auth_file": login_file(), "timeout": "20s"})
    assert "it takes only SASL, which mcring does not speak to servers" in cause_of_outage(proxy)


@pytest.mark.parametrize("change", ["login", "authority"])
def test_a_machine_keeps_its_records_when_only_the_way_in_changes(
    start_server, start_proxy, trusting, login_file, change
):
    server = start_server(login=login_file(), tls=authority().issue())
    good = trusting | {"auth_file": login_file()}
    bad = {
        "login": {"auth_file": login_file("proxy:wrong", "other")},
        "authority": {"tls_ca": authority("stranger").cert},
    }
    proxy = start_proxy({"a": server}, pool=good, admin=True)
    with proxy.client() as client:
        client.set_many({"missed": "old", "kept": "old"})
        proxy.reload(pool=bad[change])
        assert client.set("missed", "new") in (CONNECTION_FAILED, DOWN)
        wait_for_health(proxy, "a", up=False)
        assert server.get("missed") == b"old"
        proxy.reload(pool=good)
        wait_for_health(proxy, "a", up=True)
        assert client.get_many(["missed", "kept"]) == {"kept": b"old"}


def over_tls(direct):
    ports = [
        value for name, value in direct.stats("conns").items() if name.endswith(":listen_addr")
    ]
    return sum(not port.endswith(f":{direct.socket.getpeername()[1]}") for port in ports)


def test_connections_are_renewed_only_for_a_change(start_server, start_proxy, trusting, start_load):
    server = start_server(tls=authority().issue())
    proxy = start_proxy([server], pool=trusting, proxy={"threads": 1})
    with proxy.client() as client, server.client() as direct:
        assert client.set("k", "v") == b"STORED"
        wait_until(lambda: over_tls(direct) == 2, "the worker and the janitor")
        made = direct.stats()["total_connections"]
        proxy.reload()
        assert client.get("k") == b"v"
        assert direct.stats()["total_connections"] == made

        load = start_load(proxy.port, "-c 4 -d 4 -k 100 -t 1")
        while load.running:
            for name in ("localhost", None):
                proxy.reload(pool={"tls_server_name": name})
                assert client.get("k") == b"v"
        assert (load.result()["errors"], load.result()["wrong"]) == (0, 0)
        assert int(direct.stats()["total_connections"]) > int(made)


def test_a_handover_leads_from_plain_servers_to_tls_ones(start_server, start_proxy, trusting):
    items, new = numbered(50), start_server(tls=authority().issue())
    proxy = start_proxy({"old": start_server()}, pool=HANDOVER)
    with proxy.client() as client:
        client.set_many(items)
        proxy.reload({"new": new}, pool=trusting)
        assert client.get_many(items) == items


def test_a_previous_owner_is_reached_after_a_restart_and_no_secret_is_kept(
    start_server, start_proxy, trusting, login_file
):
    items, identity = numbered(50), authority().issue("proxy")
    old, new = (start_server(login=login_file(), tls=authority().issue()) for _ in range(2))
    pool = HANDOVER | trusting | identity.settings | {"auth_file": login_file()}
    settings = {"state_dir": "state", "log_level": "debug"}
    proxy = start_proxy({"old": old}, pool=pool, proxy=settings, admin=True)
    with proxy.client() as client:
        client.set_many(items)
    proxy.reload({"new": new})
    crash(proxy)
    with proxy.client() as client:
        assert client.get_many(items) == items

    shown = [path.read_bytes() for path in folder_of(proxy).iterdir()] + [proxy.log.encode()]
    shown += [proxy.http(route).body for route in ("/", "/ring", "/metrics")]
    for secret in (PASSWORD, identity.key.read_text().splitlines()[2]):
        assert not any(secret.encode() in text for text in shown)


@pytest.mark.parametrize(
    "lines, error",
    [
        ("tls_ca = {ca}", "3: tls_ca has no effect without tls = yes"),
        ("tls = yes\ntls_ca = absent", "4: tls_ca cannot be read: No such file"),
        ("tls = yes\ntls_ca = {key}", "4: tls_ca holds no certificate in PEM form"),
        ("tls = yes\ntls_ca = {expired}", "4: tls_ca holds a certificate that expired on 20"),
        ("tls = yes\ntls_cert = {cert}", "4: tls_cert needs tls_key"),
        ("tls = yes\ntls_cert = {ca}\ntls_key = {key}", "5: tls_key is not the key of the first"),
        ("tls = yes\ntls_server_name = .test", '4: tls_server_name: ".test" is not a host'),
        ("tls = yes\ntls_server_name = a:1", '4: tls_server_name: "a:1" is not a host'),
        ("tls = yes\nserver = /run/a.sock", "4: a unix socket has no host to verify"),
        ("auth_file = {key}", "3: auth_file must hold one line, user:password"),
        ("auth_file = {spaced}", "3: auth_file must hold one line, user:password, but it holds a"),
        ("tls = yes\n[pool b]\nprefix = b\nserver = 127.0.0.1:1", '6: pools "a" and "b" share'),
    ],
)
def test_check_names_the_fault(tmp_path, login_file, lines, error):
    files = authority().issue()._asdict() | {"ca": authority().cert}
    files |= {"expired": authority().issue(days=0).cert, "spaced": login_file(f"a:{PASSWORD} b")}
    (tmp_path / "f").write_text(f"[pool a]\nserver = 127.0.0.1:1\n{lines.format(**files)}\n")
    result = run_mcring("check", "f", cwd=tmp_path)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"f:{error}" in line and PASSWORD not in line
