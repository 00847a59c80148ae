"""`access` in a rule: what it refuses, and that nothing gets round it."""

import base64
import re
import socket
import struct
from urllib.parse import unquote_to_bytes

import pytest
from harness import Client, free_port, run_mcring, wait_until
from harness.binary import BinaryClient, Op, Status, counting, lifetime, packet, storing
from listings import listed
from ruling import ClientFrom, refusal, with_rules

pytestmark = pytest.mark.own_tls

RULES = """
[rule open]
prefix = secret:open:
[rule secrets]
prefix = secret:
prefix = private:
access = none
[rule fixed]
prefix = fixed:
access = read
"""
READS = ["get {}", "gets {}", "mg {} v", "me {}"]
WRITES = ["gat 9 {}", "gats 9 {}", "touch {} 9", "delete {}", "incr {} 1", "decr {} 1", "md {}"]
WRITES += ["ma {}", "mg {} v T9", "mg {} v N9", "mg {} v R9", "ms {} 1\r\n2", "ms {} 1 q\r\n2"]
WRITES += [f"{verb} {{}} 0 0 1\r\n2" for verb in ("set", "add", "replace", "append", "prepend")]
WRITES += ["cas {} 0 0 1 1\r\n2", "set {} 0 0 2000\r\n" + "x" * 2000]


@pytest.fixture
def server(start_memcached):
    return start_memcached()


@pytest.fixture
def proxy(start_proxy, server):
    pool = {"timeout": "20s", "hot_cache": "1h"}
    return start_proxy([server], proxy={"max_value_size": "1k"}, pool=pool, admin=True)


def test_every_text_command_obeys_on_an_open_connection(proxy, client, server):
    client.set_many(dict.fromkeys(["secret:a", "secret:open:a", "fixed:a", "other"], "1"))
    with_rules(proxy, RULES)
    for request in READS + WRITES:
        assert client.exchange(request.format("secret:a") + "\r\n") == refusal("secrets") + b"\r\n"
    for request in WRITES:
        assert client.exchange(request.format("fixed:a") + "\r\n") == refusal("fixed") + b"\r\n"
    for request in READS:
        assert client.exchange(request.format("fixed:a") + "\r\n").startswith((b"VA", b"ME"))
    assert client.exchange("set fixed:a 0 0 1 noreply\r\n2\r\ndelete secret:a noreply\r\n") == b""
    for key in (b"secret:a", b"private:a b"):
        assert client.command(b"mg %s b v" % base64.b64encode(key)) == refusal("secrets")
    assert client.exchange("get other secret:a secret:open:a\r\n") == (
        b"VALUE other 0 1\r\n1\r\nVALUE secret:open:a 0 1\r\n1\r\n" + refusal("secrets") + b"\r\n"
    )
    assert listed(client) == ["fixed:a", "other", "secret:open:a"]
    for form in ("metadump", "mgdump"):
        dump = client.exchange(f"lru_crawler {form} all\r\n")
        assert re.findall(rb"secret\S*", unquote_to_bytes(dump)) == [b"secret:open:a"]
    assert client.command("flush_all").startswith(refusal(""))
    assert server.get("secret:a") == server.get("fixed:a") == b"1"

    with_rules(proxy, "")
    assert client.get("secret:a") == b"1"


def test_binary_commands_obey(proxy, server, cleanup):
    binary = cleanup.enter_context(BinaryClient(proxy))
    keys = ["secret:a", "secret:a b", "secret: " + "x" * 240]
    for key in [*keys, "fixed:a"]:
        assert binary.store(key, "1").status == Status.SUCCESS
    with_rules(proxy, RULES)

    def writes(key):
        yield from (packet(op, key, "2", storing()) for op in (Op.SET, Op.SETQ, Op.REPLACE))
        yield from (packet(op, key, extras=lifetime(9)) for op in (Op.TOUCH, Op.GATKQ))
        yield packet(Op.DELETEQ, key)
        yield packet(Op.APPEND, key, "2")
        yield packet(Op.INCREMENT, key, extras=counting())

    refused = {"fixed": list(writes("fixed:a"))}
    refused["secrets"] = [each for key in keys for each in (*writes(key), packet(Op.GETKQ, key))]
    for rule, packets in refused.items():
        answers = [(each.status, each.value) for each in binary.pipeline(packets)]
        assert answers == [(Status.NOT_SUPPORTED, b"refused by rule " + rule.encode())] * len(
            packets
        )
    assert binary.ask(Op.FLUSH).status == Status.NOT_SUPPORTED
    assert binary.store("fixed:a", "x" * 2000).status != Status.SUCCESS
    assert binary.fetch("fixed:a") == b"1"
    with_rules(proxy, "")
    assert [binary.fetch(key) for key in keys] == [b"1"] * 3


def test_a_client_is_known_by_its_network(proxy, client, cleanup):
    inside, outside = (cleanup.enter_context(ClientFrom(f"127.0.{n}.9", proxy)) for n in (3, 4))
    client.set("hot", "1")
    outside.set("other", "1")

    def is_cached():
        inside.exchange("get hot\r\n" * 2000)
        return proxy.metric("mcring_hot_cache_hits_total")

    wait_until(is_cached)
    inside.send("set other 0 0 2\r\n2")
    with_rules(proxy, "[rule lab]\nclient = ::/0\nclient = 127.0.2.0/23\naccess = none\n")
    assert inside.command("2") == refusal("lab")
    for request in ("get hot", "stats", "stats conns", "stats cachedump 1 0", "flush_all 5"):
        assert inside.command(request) == refusal("lab")
    with ClientFrom("127.0.3.9", proxy) as lister:
        assert lister.command("lru_crawler metadump all") == refusal("lab")
    assert outside.get_many(["hot", "other"]) == {"hot": b"1", "other": b"1"}

    with_rules(proxy, "[rule lab]\nclient = 127.0.3.9\naccess = read\n")

    def hosts(asker):
        return {v.split(":")[1] for k, v in asker.stats("conns").items() if k.endswith(":addr")}

    assert inside.command("stats reset") == refusal("lab")
    assert hosts(inside) == {"127.0.3.9"}
    assert hosts(outside) == {"127.0.0.1", "127.0.3.9", "127.0.4.9"}


def test_a_client_behind_a_load_balancer_is_known_by_its_header(proxy, connect):
    proxy.proxy_settings["listen"] += " proxy_protocol=yes"
    with_rules(proxy, "[rule lab]\nclient = 2001:db8::/32\naccess = none\n")
    for source, reply in ("2001:db8::7", refusal("lab")), ("2001:db9::7", b"END"):
        assert connect(proxy).command(f"PROXY TCP6 {source} ::1 5000 11211\r\nget key") == reply


def test_a_client_that_resets_before_its_address_is_known_is_refused(proxy, client, server):
    with_rules(proxy, "[rule lab]\nclient = 127.0.0.2\naccess = none\n")
    proxy.freeze()
    with ClientFrom("127.0.0.2", proxy) as hasty:
        hasty.send("set key 0 0 1\r\n1\r\n")
        hasty.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    proxy.thaw()
    wait_until(lambda: proxy.metric("mcring_requests_total", command="set"))
    assert client.get("key") is None


def test_a_flush_reaches_only_the_pools_that_a_user_may_write(start_proxy, fleet, secret_file):
    users = secret_file("users", "ann:1\nanna:1\nbob:1\n")
    own_port = f"127.0.0.1:{free_port()}"
    text = f"[proxy]\nlisten = {{listen}}\nlisten = {own_port} pool=c\nauth_file = {users}\n"
    for name, server in fleet.items():
        text += f"[pool {name}]\nprefix = {name}:\ntimeout = 20s\nserver = {server.address}\n"
    text += "[rule ann]\nuser = ann\npool = b\naccess = read\n"
    text += "[rule bob]\nuser = bob\nprefix = c:\n[rule rest]\nuser = bob\naccess = none\n"
    proxy = start_proxy(text=text)
    items = {"a:1": b"1", "b:1": b"1", "c:1": b"1"}

    def ask(user, request, address=proxy.address):
        with Client(address) as client:
            assert client.set("login", f"{user} 1") == b"STORED"
            return request(client) if callable(request) else client.command(request)

    ask("anna", lambda client: client.set_many(items))
    assert ask("ann", "delete b:1") == refusal("ann")
    # The pool's own port has keys without the prefix.
    assert ask("bob", "flush_all") == refusal("rest")
    assert ask("anna", lambda client: client.get_many(items)) == items
    assert ask("ann", "flush_all") == b"OK"
    assert ask("anna", lambda client: client.get_many(items)) == {"b:1": b"1"}

    ask("anna", lambda client: client.set_many(items))
    assert ask("ann", "flush_all 1") == b"OK"
    wait_until(lambda: ask("anna", lambda client: client.get_many(items)) == {"b:1": b"1"})

    assert ask("anna", "flush_all 2") == ask("ann", "flush_all") == b"OK"
    wait_until(lambda: fleet["b"].get("b:1") is None)


def test_a_flush_is_refused_if_it_would_empty_a_shared_server(start_proxy, server, connect):
    pools = "".join(f"[pool {n}]\nprefix = {n}:\nserver = {server.address}\n" for n in "ab")
    rule = "[rule b]\npool = b\naccess = none\n"
    client = connect(start_proxy(text="[proxy]\nlisten = {listen}\n" + pools + rule))
    assert client.command("flush_all") == refusal("b")


def test_a_rule_for_a_new_pool_holds_before_the_pool_is_in_force(
    proxy, client, start_proxy, server
):
    client.set("old", "1")
    start_proxy([server])  # its file holds the change up
    pool = f"[pool new]\nprefix = new:\ntimeout = 20s\nserver = {server.address}\n"
    rule = "[rule new]\npool = new\naccess = none\n"
    assert "changing" in proxy.reload(text=proxy.config_text() + pool + rule, wait=False)
    assert client.command("get new:a") == refusal("new")
    assert client.get("old") == b"1"


def test_a_client_that_may_not_store_takes_no_miss_lock(start_proxy, server, cleanup):
    proxy = start_proxy([server], pool={"timeout": "20s", "miss_lock": "1m"})
    with_rules(proxy, "[rule reader]\nclient = 127.0.0.2\naccess = read\n")
    assert cleanup.enter_context(ClientFrom("127.0.0.2", proxy)).get("key") is None
    assert cleanup.enter_context(proxy.client(timeout=30)).get("key") is None


POOLS = "[pool main]\nserver = a\n[pool s]\nprefix = s:\nserver = b\n"


@pytest.mark.parametrize(
    "rules, status, words",
    [
        ("[rule a]\n[rule b]\nprefix = x", 0, 'rule "b" can never apply, since rule "a" on line 6'),
        ("[rule a]\nclient = 10.0.0.0/8\n[rule b]\nclient = 10.1.0.0/16", 0, '"b" can never apply'),
        (
            "[rule a]\nprefix = x\n[rule b]\nprefix = y\n[rule c]\nprefix = xa\nprefix = y",
            0,
            '"c" can',
        ),
        ("[rule a]\npool = s\n[rule b]\nprefix = s:1", 0, '"b" can never apply, since rule "a"'),
        ("[rule a]\nprefix = s\n[rule b]\npool = s", 0, '"b" can never apply, since rule "a"'),
        ("[rule a]\npool = main\nprefix = s:1", 0, '"a" can never apply, since no client'),
        ("[rule a]\nuser = ann", 0, '"a" can never apply to user "ann", since no auth_file'),
        (
            "[rule a]\npool = mian",
            1,
            '"a" can never apply to the unknown pool "mian"; did you mean',
        ),
        ("[rule a]\nclient = 10.0.0.1:53984", 1, "has a port"),
        ("[rule a]\nclient = 10.1.2.3/16", 1, "bits set beyond its length"),
        ("[rule a]\nclient = 10.0.0.0/33", 1, "up to 32"),
        ("[rule a]\nclient = web-1", 1, "is not an IP address"),
        ("[rule a]\nclient = 10.0.0.1, 10.0.0.2", 1, "a line of its own"),
        ("[rule a]\nprefix = " + "x" * 147, 1, "146 bytes at most"),
        ("[rule a]\naccess = write", 1, "unknown access"),
        ("[rule a]\n[rule a]", 1, "already on line 6"),
        ("[rule]", 1, "write [rule NAME]"),
        ("access = none", 1, "belongs under [rule NAME]"),
        ("[rule a]\nclient = 10.1.0.0/16\n[rule b]\nclient = 10.0.0.0/8\nclient = [::1]", 0, ""),
        ("[rule a]\nprefix = s:1\n[rule b]\npool = s\n[rule c]\nprefix = s\n[rule d]", 0, ""),
    ],
)
def test_check_names_what_is_wrong_with_a_rule(tmp_path, rules, status, words):
    (tmp_path / "f.ini").write_text(POOLS + rules + "\n")
    result = run_mcring("check", "f.ini", cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (status, bool(words))
    assert words in result.stderr
