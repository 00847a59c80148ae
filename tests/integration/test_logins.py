"""With auth_file, a client logs in before anything else."""

import subprocess

import pytest
from harness import SYSTEM_MEMCACHED, Client, free_port, run_mcring, wait_until
from harness.binary import BinaryClient, Op, Status, header, packet, storing
from harness.client import connect_plainly
from harness.tls import authority

PASSWORD = "open:sesame"
USERS = f"app:{PASSWORD}\r\n\n#gone:x\nbatch:one\nbatch:two\n"
UNAUTHENTICATED = b"CLIENT_ERROR unauthenticated"
FAILURE = b"CLIENT_ERROR authentication failure"


def login(token):
    return f"set auth 0 0 {len(token)}\r\n{token}\r\n"


@pytest.fixture
def server(start_memcached):
    return start_memcached()


@pytest.fixture
def proxy(start_proxy, server, secret_file):
    settings = {"auth_file": secret_file("users", USERS), "log_level": "debug"}
    return start_proxy([server], proxy=settings, pool={"timeout": "20s"}, admin=True)


@pytest.fixture
def binary(cleanup, proxy):
    return cleanup.enter_context(BinaryClient(proxy))


def test_refusals_are_memcacheds(proxy, server, start_memcached, secret_file):
    lines = "get k,version,stats,flush_all,delete k,mg k v,set auth 0 0,set auth 0 0 x,add k 0 0 5"
    tokens = ["app wrong", f"nobody {PASSWORD}", "app open", f"app {PASSWORD}x", "nospace"]
    tokens += [f"ap p{PASSWORD}", f"batch {PASSWORD}", f"app {PASSWORD}"]
    requests = [f"{line}\r\n" for line in lines.split(",")] + ["set auth 0 0 3\r\na bxx"]
    requests += [*map(login, tokens), "get auth\r\n"]
    path = secret_file("reference", f"app:{PASSWORD}\nbatch:one\n")
    reference = start_memcached(login=path, program=SYSTEM_MEMCACHED)
    with Client(reference.plain_address) as expected, Client(proxy.address) as client:
        for request in requests:
            expected.send(request)
            client.send(request)
            assert (reply := client.read_line()) == expected.read_line(), request
    assert reply == b"END"
    assert server.item_count() == server.stat("cmd_flush") == 0


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_commands_may_follow_the_login_at_once(client, size):
    requests = (
        login("batch two") + "set k 0 0 1\r\nv\r\n" + "get k\r\n" * (20 + size // 200)
    ).encode()
    replies = client.converse(requests[i : i + size] for i in range(0, len(requests), size))
    assert replies == b"STORED\r\n" * 2 + b"VALUE k 0 1\r\nv\r\nEND\r\n" * (20 + size // 200)


def test_a_comment_is_no_login(client):
    assert client.set("auth", "#gone x") == FAILURE


@pytest.mark.parametrize(
    "requests, replies",
    [
        ("set auth 0 0 1025\r\n", [b"CLIENT_ERROR auth token too long"]),
        ("set auth 0 0 4294967295\r\n", [b"CLIENT_ERROR auth token too long"]),
        ("get " + "k" * 2044, []),
        (login("app guess") * 10 + login(f"app {PASSWORD}"), [FAILURE] * 10),
    ],
    ids=["token", "huge token", "line", "guesses"],
)
def test_a_stranger_past_a_limit_is_closed(proxy, client, requests, replies):
    client.send(requests)
    assert client.read_to_end().splitlines() == replies
    assert proxy.metric("mcring_clients_dropped_total", reason="login") == 1
    assert proxy.metric("mcring_logins_failed_total") == replies.count(FAILURE)


def test_a_stranger_that_reads_no_replies_is_closed(proxy, client):
    with pytest.raises(OSError):
        for _ in range(10_000):
            client.send("get k\r\n" * 1000)
    assert proxy.metric("mcring_clients_dropped_total", reason="login") == 1


def test_sasl_plain(binary):
    assert binary.ask(Op.VERSION).value.startswith(b"1.6")
    assert binary.ask(Op.SASL_LIST_MECHS)[1::5] == (Status.SUCCESS, b"PLAIN")
    good = f"\0app\0{PASSWORD}"
    for request in [
        (Op.SASL_AUTH, "PLAIN", "\0app\0wrong"),
        (Op.SASL_AUTH, "PLAIN", good[1:]),
        (Op.SASL_AUTH, "PLAIN", good + "\0"),
        (Op.SASL_AUTH, "PLAIN", ""),
        (Op.SASL_AUTH, "CRAM-MD5", good),
        (Op.SASL_STEP, "PLAIN", good),
    ]:
        assert binary.ask(*request).status == Status.AUTH_ERROR, request
    requests = [packet(Op.SASL_AUTH, "PLAIN", "app" + good, opaque=7)]
    requests += [packet(Op.SETQ, "k", "v", storing()), packet(Op.GET, "k")]
    welcome, hit = binary.pipeline(requests)
    assert (welcome.status, welcome.opaque, welcome.value) == (0, 7, b"Authenticated")
    assert hit.value == b"v"


@pytest.mark.parametrize(
    "request_",
    [
        packet(Op.GET, "k"),
        packet(Op.SETQ, "k", "v", storing()),
        packet(Op.FLUSH),
        packet(Op.STAT),
        packet(0xFF),
        header(Op.SASL_AUTH, key=5, body=1 << 20) + b"PLAIN",
        header(Op.SASL_AUTH, key=5, body=1),
    ],
    ids=lambda request: request[:12].hex(),
)
def test_any_other_binary_request_is_refused_and_closed(binary, proxy, request_):
    binary.send(request_)
    assert binary.read_response().status == Status.AUTH_ERROR
    assert binary.read_to_end() == b""
    assert proxy.metric("mcring_server_requests_total") == 0


@pytest.mark.own_tls
def test_php_logs_in(proxy, server):
    script = f"""
        $cache = new Memcached();
        $cache->setOption(Memcached::OPT_BINARY_PROTOCOL, true);
        $cache->setSaslAuthData("batch", "one");
        $cache->addServer("127.0.0.1", {proxy.port});
        $cache->set("k", "v");
        echo $cache->getResultMessage();
    """
    assert subprocess.check_output(["php", "-r", script], text=True) == "SUCCESS"
    assert server.get("k") == b"v"


def test_a_reload_closes_the_clients_whose_login_has_gone(proxy, binary, connect, secret_file):
    clients = {token: connect(proxy) for token in (f"app {PASSWORD}", "batch one", "batch two")}
    for token, client in clients.items():
        assert client.set("auth", token) == b"STORED"
    assert binary.ask(Op.SASL_AUTH, "PLAIN", f"\0app\0{PASSWORD}").status == Status.SUCCESS
    waiting = connect(proxy)
    assert waiting.command("mn") == UNAUTHENTICATED

    secret_file("users", "batch:two\nno colon")
    assert "reload failed" in proxy.hang_up()
    assert {client.command("mn") for client in clients.values()} == {b"MN"}
    secret_file("users", "new:1\nbatch:two")
    proxy.hang_up()
    assert clients.pop("batch two").command("mn") == b"MN"
    assert {client.read_to_end() for client in [binary, *clients.values()]} == {b""}
    assert waiting.set("auth", "batch one") == FAILURE
    assert waiting.set("auth", "new 1") == b"STORED"
    wait_until(lambda: proxy.metric("mcring_clients") == 2)


def test_a_reload_turns_logins_off_and_on(proxy, connect):
    path = proxy.proxy_settings["auth_file"]
    proxy.reload(proxy={"auth_file": None})
    nameless = connect(proxy)
    assert nameless.command("mn") == b"MN"
    proxy.reload(proxy={"auth_file": path})
    assert nameless.read_to_end() == b""
    assert connect(proxy).command("mn") == UNAUTHENTICATED


def test_a_stranger_does_not_get_in_when_logins_go_with_its_port(proxy, connect):
    """Neither file would have served it."""
    member, stranger = connect(proxy), connect_plainly(proxy.address)
    assert member.set("auth", "batch one") == b"STORED"
    wait_until(lambda: proxy.metric("mcring_clients") == 2)
    proxy.reload(proxy={"auth_file": None, "listen": f"127.0.0.1:{free_port()}"})
    with stranger:
        wait_until(lambda: proxy.metric("mcring_clients") == 1, timeout=5)
        assert stranger.recv(1) == b""
    assert member.command("mn") == b"MN"


def test_no_password_is_shown(proxy, client):
    assert client.set("auth", f"{PASSWORD} app") == FAILURE
    assert client.set("auth", f"app {PASSWORD}") == b"STORED"
    proxy.wait_for_log("client %s:%d gives a wrong user" % client.socket.getsockname())
    shown = [proxy.http(route).text for route in ("/ring", "/metrics", "/hotkeys")]
    assert "sesame" not in repr([proxy.log, client.stats(), client.stats("settings"), shown])


@pytest.mark.own_tls
def test_one_proxy_logs_in_to_another_through_tls(proxy, start_proxy, connect, secret_file):
    proxy.reload(proxy={"listen": "{listen} tls=yes", **authority().issue().settings})
    pool = {"tls": "yes", "tls_ca": authority().cert, "auth_file": secret_file("one", "batch:one")}
    front = start_proxy([proxy], pool=pool | {"timeout": "20s"})
    assert connect(front).set("k", "v") == b"STORED"


@pytest.mark.parametrize(
    "text, error",
    [
        ("#a:b\n", "holds no user:password line"),
        ("a:b\n\nsesame", "has a bad line 3: it is not user:password"),
        (":sesame", "has a bad line 1: it is not user:password"),
        ("sesame:", "has a bad line 1: it is not user:password"),
        ("a:sesame \n", "has a bad line 1: it holds a space"),
        ("a:" + "sesame" * 43, "has a bad line 1: it is longer than 254 bytes"),
        ("a:sesame\n" * 1025, "has a bad line 1025: it is past the 1024 logins"),
    ],
    ids=range(7),
)
def test_check_names_the_bad_line_and_does_not_quote_it(secret_file, text, error):
    lines = f"[proxy]\nauth_file = {secret_file('users', text)}\n[pool a]\nserver = a:1\n"
    result = run_mcring("check", secret_file("f", lines))
    assert result.returncode == 1 and f":2: auth_file {error}" in result.stderr
    assert "sesame" not in result.stderr
