"""`discover = srv:` and `discover = cluster:`, and the proxy's own `config get cluster`."""

import re

import pytest
from harness import SYSTEM_MEMCACHED, Client, Dnsmasq, free_port, run_mcring, wait_until
from harness.tls import TlsSocket, authority
from upgrading import upgrade

pytestmark = pytest.mark.own_tls

ITEMS = {f"key{number}": b"x" for number in range(200)}
SERVICE = "_memcache._tcp.fleet.test"


def cluster_reply(version, nodes):
    """As in ElastiCache's and Memorystore's manuals."""
    body = f"{version}\n{' '.join(nodes)}\n"
    return f"CONFIG cluster 0 {len(body)}\r\n{body}\r\nEND\r\n"


class Endpoint:
    """A cluster's configuration endpoint, which no memcached release can be."""

    def __init__(self, start_scripted, identity=None, login=None):
        self.reply, self.asked = "", 0
        self._identity, self._login = identity, login
        self.address = start_scripted(self._serve).address

    def _serve(self, peer):
        if self._identity:
            peer = type(peer)(TlsSocket(peer.socket, self._identity.server_context()), None)
        with peer:
            if self._login:
                assert peer.read_line().rstrip() == b"version"
                peer.send("CLIENT_ERROR unauthenticated\r\n")
                assert peer.request()[1] == self._login
                peer.send("STORED\r\n")
            assert peer.request_line() == b"config get cluster"
            peer.send(self.reply)
        self.asked += 1

    def publish(self, version, **nodes):
        listed = (f"{name}.test|{server.host}|{server.port}" for name, server in nodes.items())
        self.reply = cluster_reply(version, listed)

    def wait_for_refreshes(self):
        enough = self.asked + 3
        wait_until(lambda: self.asked >= enough, "more questions")


@pytest.fixture
def dns(cleanup, tmp_path):
    return cleanup.enter_context(Dnsmasq(tmp_path))


@pytest.fixture
def resolving(dns, tmp_path):
    (tmp_path / "resolv.conf").write_text(f"nameserver 127.0.0.1:{dns.port}\n")
    return {"resolv_conf": tmp_path / "resolv.conf"}


@pytest.fixture
def start(start_proxy, resolving):
    def start(discover, **pool):
        pool = {"discover": discover, "dns_refresh": "50ms", "timeout": "20s"} | pool
        return start_proxy(proxy=resolving, pool=pool, admin=True)

    return start


@pytest.fixture
def endpoint(start_scripted):
    return Endpoint(start_scripted)


def names(proxy):
    (pool,) = proxy.http("/ring").json()["pools"]
    return {server["name"] for server in pool["servers"]}


def named(**servers):
    return {f"{name}.test:{server.port}" for name, server in servers.items()}


@pytest.mark.needs("meta")
def test_two_proxies_follow_a_cluster_and_keep_the_hits(start, endpoint, fleet, connect):
    endpoint.publish(1, a=fleet["a"], b=fleet["b"])
    proxies = [start(f"cluster:{endpoint.address}") for _ in range(2)]
    assert names(proxies[0]) == named(a=fleet["a"], b=fleet["b"])
    connect(proxies[0]).set_many(ITEMS)

    endpoint.publish(2, **fleet)

    for proxy in proxies:
        wait_until(lambda: names(proxy) == named(**fleet))
        assert connect(proxy).get_many(ITEMS) == ITEMS
        assert "cannot resolve" not in proxy.log
    wait_until(fleet["c"].item_count, "keys to move")


@pytest.mark.threads
@pytest.mark.parametrize("source", ["cluster", "srv"])
def test_a_server_keeps_its_keys_at_a_new_address(
    start, endpoint, dns, start_memcached, connect, source
):
    port = free_port()
    stays, old, new = (start_memcached(host=f"127.0.0.{n}", port=port) for n in (2, 3, 4))
    endpoint.publish(1, stays=stays, moves=old)
    if source == "srv":
        dns.publish(stays=[stays.host], moves=[old.host])
        dns.publish_service(SERVICE, f"stays.test:{port}", f"moves.test:{port}")
    proxy = start(f"srv:{SERVICE}" if source == "srv" else f"cluster:{endpoint.address}")
    client = connect(proxy)
    client.set_many(ITEMS)

    endpoint.publish(2, stays=stays, moves=new)
    dns.publish(stays=[stays.host], moves=[new.host])

    proxy.wait_for_log(f"moves.test:{port} moves to {new.address}")
    wait_until(lambda: all(client.set(key, "x") == b"STORED" for key in ITEMS))
    assert new.keys() == old.keys() == ITEMS.keys() - stays.keys()


def test_a_bad_answer_keeps_the_last_list(start, endpoint, fleet):
    endpoint.publish(5, **fleet)
    proxy = start(f"cluster:{endpoint.address}")
    node = f"a.test|127.0.0.1|{fleet['a'].port}"
    for reply, cause in [
        (cluster_reply(6, []), "is empty"),
        (cluster_reply(6, [node, "b.test|127.0.0.1"]), "is malformed"),
        (cluster_reply(4, [node]), "older version"),
        (cluster_reply("six", [node]), "is malformed"),
        (cluster_reply(6, [node]).removesuffix("END\r\n"), "hangs up"),
        (cluster_reply(6, ["/run/a.sock||11211"]), "is malformed"),
        ("ERROR\r\n", "check that it is the configuration endpoint"),
        ("CLIENT_ERROR unauthenticated\r\n", "set auth_file"),
    ]:
        since, endpoint.reply = len(proxy.log), reply
        assert "keeping its last list" in proxy.wait_for_log(cause, since=since)
    assert "reloaded" not in proxy.log
    proxy.reload()
    assert names(proxy) == named(**fleet)


def test_an_endpoint_that_is_not_there_is_said_to_refuse(start):
    proxy = start(f"cluster:127.0.0.1:{free_port()}")
    assert "Connection refused" in proxy.wait_for_log("cannot use cluster:")


def test_a_cluster_that_is_made_anew_counts_from_one(start, endpoint, fleet):
    endpoint.publish(9, a=fleet["a"])
    proxy = start(f"cluster:{endpoint.address}")
    endpoint.publish(1, b=fleet["b"])
    fleet["a"].kill()
    proxy.wait_for_log("is taken for a new cluster")
    wait_until(lambda: names(proxy) == named(b=fleet["b"]))


def test_a_node_may_lack_its_address_or_its_name(start, endpoint, dns, fleet, connect):
    dns.publish(config=["127.0.0.1"], a=["127.0.0.1"])
    endpoint.reply = cluster_reply(
        1, [f"a.test||{fleet['a'].port}", f"|127.0.0.1|{fleet['b'].port}"]
    )
    proxy = start("cluster:" + endpoint.address.replace("127.0.0.1", "config.test"))
    connect(proxy).set_many(ITEMS)
    assert names(proxy) == named(a=fleet["a"]) | {fleet["b"].address}
    assert fleet["a"].keys() | fleet["b"].keys() == ITEMS.keys()


def test_an_upgrade_keeps_the_list_and_its_version(start, endpoint, fleet, connect):
    endpoint.publish(5, **fleet)
    proxy = start(f"cluster:{endpoint.address}")
    client = connect(proxy)
    client.set_many(ITEMS)
    endpoint.publish(4, a=fleet["a"])
    upgrade(proxy)
    endpoint.wait_for_refreshes()
    assert names(proxy) == named(**fleet)
    assert client.get_many(ITEMS) == ITEMS
    assert client.command("config get cluster").startswith(b"CONFIG cluster")


def test_a_proxy_that_finds_nothing_takes_no_server_away(start, endpoint, fleet, connect):
    endpoint.reply = cluster_reply(1, [f"127.0.0.1|127.0.0.1|{fleet['b'].port}"])
    listed = {"server": fleet["a"].address}
    first = start(f"cluster:{endpoint.address}", **listed)
    connect(first).set_many(ITEMS)
    endpoint.reply = "ERROR\r\n"
    second = start(f"cluster:{endpoint.address}", **listed)
    first.stop()
    second.wait_for_log("has no address yet")
    assert names(second) == {fleet["a"].address, fleet["b"].address}


def test_the_endpoint_gets_the_pools_tls_and_login(
    start, start_scripted, start_memcached, secret_file, connect
):
    login = secret_file("login", "proxy:sesame\n")
    identity = authority().issue(hosts="DNS:a.test")
    server = start_memcached(program=SYSTEM_MEMCACHED, tls=identity, login=login)
    endpoint = Endpoint(start_scripted, authority().issue(), b"proxy sesame")
    endpoint.publish(1, a=server)
    pool = {"tls": "yes", "tls_ca": authority().cert, "auth_file": login}
    proxy = start(f"cluster:{endpoint.address}", **pool)
    assert connect(proxy).set("k", "v") == b"STORED"
    assert server.get("k") == b"v"

    stranger = Endpoint(start_scripted, authority("other").issue())
    proxy.reload(pool={"discover": f"cluster:{stranger.address}"}, wait=False)
    assert "certificate" in proxy.wait_for_log(f"cannot use cluster:{stranger.address}")


def test_a_refused_reload_leaves_the_endpoint_its_settings(
    start_proxy, start_memcached, endpoint, fleet
):
    port = free_port()
    start_memcached("-l", f"127.0.0.2:{port}", port=port)
    endpoint.publish(1, a=fleet["a"])
    head = "[proxy]\nlisten = {listen}\nadmin = {admin}\n"
    pools = f"[pool main]\ndiscover = cluster:{endpoint.address}\ndns_refresh = 50ms\n"
    proxy = start_proxy(text=head + pools)
    pools += "tls = yes\n"
    for name, host in {"one": "127.0.0.1", "two": "127.0.0.2"}.items():
        head += f"listen = 127.0.0.1:{free_port()} pool={name}\n"
        pools += f"[pool {name}]\ntimeout = 20s\nserver = {host}:{port}\n"
    assert "reload failed" in proxy.reload(text=head + pools)
    assert "is the same memcached" in proxy.log

    endpoint.publish(2, a=fleet["a"], b=fleet["b"])
    wait_until(lambda: names(proxy) == named(a=fleet["a"], b=fleet["b"]))


def test_a_group_follows_a_cluster(group, resolving, endpoint, fleet):
    endpoint.publish(1, a=fleet["a"])
    pool = {"discover": f"cluster:{endpoint.address}", "dns_refresh": "50ms"}
    proxies = [group.add([], pool, **resolving) for _ in range(2)]
    endpoint.publish(2, **fleet)
    wait_until(lambda: all(names(proxy) == named(**fleet) for proxy in proxies))


@pytest.mark.needs("meta")
def test_a_pool_follows_srv_records(start, dns, fleet, connect):
    dns.publish(**dict.fromkeys(fleet, ["127.0.0.1"]))
    dns.publish_service(SERVICE, *named(a=fleet["a"], b=fleet["b"]))
    proxy = start(f"srv:{SERVICE}.")
    client = connect(proxy)
    client.set_many(ITEMS)

    dns.publish_service(SERVICE, *named(**fleet))

    proxy.wait_for_log("the change is in force")
    assert names(proxy) == named(**fleet)
    assert client.get_many(ITEMS) == ITEMS
    assert " is down" not in proxy.log

    dns.publish_service(SERVICE, "")
    proxy.wait_for_log("has no SRV target; keeping its last list")
    assert names(proxy) == named(**fleet)


@pytest.mark.parametrize("host", ["cluster", "srv"])
def test_a_host_may_be_called_like_a_prefix(start, dns, resolving, fleet, host):
    dns.publish(**{host: ["127.0.0.1"]})
    with resolving["resolv_conf"].open("a") as file:
        file.write("search test\n")
    assert names(start(f"{host}:{fleet['a'].port}")) == {fleet["a"].address}


@pytest.mark.parametrize(
    "value, status, words",
    [
        ("Cluster:config.test", 0, ""),
        ("cluster:[::1]:11211", 0, ""),
        ("a.b.cfg.use1.cache.amazonaws.com", 0, "discover = cluster:a.b.cfg"),
        ("srv:fleet.test:11211", 1, "its records give the ports"),
        ("cluster:/run/a.sock", 1, "DNS name"),
        ("yes", 1, "srv:NAME or cluster:HOST:PORT"),
    ],
)
def test_check_judges_the_value(tmp_path, value, status, words):
    (tmp_path / "a.ini").write_text(f"[pool p]\ndiscover = {value}\n")
    result = run_mcring("check", tmp_path / "a.ini")
    assert (result.returncode, bool(result.stderr)) == (status, bool(words))
    assert words in result.stderr


def test_the_proxy_is_a_cluster_of_the_address_that_was_reached(start_proxy, fleet, tmp_path):
    port, path = free_port(), tmp_path / "socket"
    listen = [f"127.0.0.2:{port}", f"[::1]:{port}", path]
    start_proxy(fleet, proxy={"listen": listen}, pool={"timeout": "20s"})
    for address, ip in zip(listen, ["127.0.0.2", "::1"]):
        with Client(address) as client:
            reply = client.exchange("get k\r\nconfig get cluster\r\nconfig get other\r\n").decode()
        version = re.search(r"^\d+$", reply, re.M)[0]
        assert reply == f"END\r\n{cluster_reply(version, [f'{ip}|{ip}|{port}'])}ERROR\r\n"
    with Client(str(path)) as client:
        assert client.command("config get cluster") == b"ERROR"
