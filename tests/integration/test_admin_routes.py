"""What each route of the admin port answers."""

import base64
import json
import signal
import time
from urllib.parse import quote

import pytest
from harness import Client, free_port, run_mcring, wait_until
from resizing import pick, resize

VIEWS = ["/", "/metrics", "/healthz", "/readyz", "/ring", "/arcs", "/locate?key=k", "/hotkeys"]


@pytest.fixture
def proxy(start_proxy, fleet):
    return start_proxy(fleet, pool={"timeout": "20s"}, admin=True)


def only_pool(proxy):
    (pool,) = proxy.http("/ring").json()["pools"]
    return pool


def servers_of(proxy):
    return {server["name"]: server for server in only_pool(proxy)["servers"]}


def pools_text(**pools):
    sections = "".join(f"[pool {name}]\n{body}\n" for name, body in pools.items())
    return "[proxy]\nlisten = {listen}\nadmin = {admin}\n" + sections


def test_every_view_answers_get_and_head(proxy, connect):
    for route in VIEWS:
        got = proxy.http(route)
        assert got.status == 200 and got.body, route
        assert got.headers["X-Content-Type-Options"] == "nosniff"

        raw = connect(proxy.admin_address)
        raw.send(f"HEAD {route} HTTP/1.1\r\nHost: localhost\r\n\r\n")
        head, _, body = raw.read_to_end().partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and body == b"", route
        assert f"Content-Type: {got.headers['Content-Type']}".encode() in head
    assert proxy.http("/healthz", "HEAD").headers["Content-Length"] == str(len("ok\n"))


def test_unknown_routes_and_wrong_methods(proxy):
    for route in ["/nothing", "/metrics/more", "/../mcring.ini", "/%00", "*"]:
        assert proxy.http(route).status == 404, route
    for method in ["POST", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE"]:
        refused = proxy.http("/ring", method)
        assert (refused.status, refused.headers["Allow"]) == (405, "GET, HEAD")
    for method in ["GET", "HEAD", "OPTIONS"]:
        refused = proxy.http("/reload", method)
        assert (refused.status, refused.headers["Allow"]) == (405, "POST")
    assert proxy.metric("mcring_reloads_total") == 0


def test_the_port_can_be_a_unix_socket(start_proxy, fleet, tmp_path):
    path = tmp_path / "admin"
    start_proxy(fleet, proxy={"admin": path})
    wait_until(path.exists)
    with Client(str(path)) as raw:
        raw.send("GET /ring HTTP/1.1\r\nHost: cache.example\r\n\r\n")
        assert raw.read_line() == b"HTTP/1.1 200 OK"


def test_readiness_needs_a_live_owner_in_any_pool(start_proxy, fleet):
    a, b, c = (server.address for server in fleet.values())
    text = pools_text(
        main=f"server = {a}", users=f"prefix = u:\nserver = {b}\nserver = {c} weight=0"
    )
    proxy = start_proxy(text=text)
    assert proxy.http("/readyz").status == 200

    fleet["b"].kill()
    wait_until(lambda: proxy.metric("mcring_pool_live_servers", pool="users") == 0)
    assert proxy.http("/readyz").status == 200

    fleet["a"].kill()
    wait_until(lambda: proxy.http("/readyz").status == 503)
    assert proxy.http("/readyz").text == "pool main has no live server\n"
    assert proxy.http("/healthz").status == 200

    fleet["b"].start()
    wait_until(lambda: proxy.http("/readyz").status == 200)


def test_a_draining_proxy_is_healthy_but_not_ready(proxy, fleet, client):
    (key,) = proxy.keys_on("a")
    fleet["a"].freeze()
    client.send(f"get {key}\r\n")
    wait_until(lambda: servers_of(proxy)["a"]["queue_depth"] == 1)
    proxy.signal(signal.SIGTERM)
    wait_until(lambda: proxy.http("/readyz").text == "draining\n")
    assert (proxy.http("/readyz").status, proxy.http("/healthz").status) == (503, 200)
    fleet["a"].thaw()
    assert proxy.wait() == 0


def test_ring_shows_shares_and_traffic(start_proxy, fleet, connect):
    servers = {"a": fleet["a"], "b": f"{fleet['b'].address} weight=3 zone=east"}
    proxy = start_proxy(servers, pool={"timeout": "20s"}, admin=True)
    connect(proxy).set_many(dict.fromkeys(proxy.keys_on("b", 7), "x"))

    ring = proxy.http("/ring").json()
    assert (ring["last_reload"], ring["draining"]) == (None, False)
    assert ring["traffic"]["requests"] == sum(n for _, n in ring["traffic"]["latency"]) == 7
    a, b = servers_of(proxy).values()
    assert (b["address"], b["zone"], b["weight"]) == (fleet["b"].address, "east", 3)
    assert b["share"] == pytest.approx(0.75, abs=0.02) == 1 - a["share"]
    assert (a["requests"], b["requests"], b["health"]) == (0, 7, "up")


def test_ring_shows_a_down_server_and_the_writes_it_missed(proxy, fleet, client):
    keys = proxy.keys_on("b", 3)
    fleet["b"].kill()
    wait_until(lambda: servers_of(proxy)["b"]["health"] == "down")
    for key in keys:
        client.delete(key)
    shown = {name: (s["up"], s["missed_writes"]) for name, s in servers_of(proxy).items()}
    assert shown == {"a": (True, 0), "b": (False, 3), "c": (True, 0)}

    fleet["b"].start()
    wait_until(lambda: servers_of(proxy)["b"]["missed_writes"] == 0)


@pytest.mark.parametrize(
    "placement",
    [
        {"vnodes": 3},
        {"distribution": "ketama", "hash": "md5"},
        {"distribution": "ketama", "hash": "crc32"},
        {"distribution": "modula", "hash": "md5"},
    ],
    ids=str,
)
def test_arcs_add_up_to_the_shares(start_proxy, fleet, placement):
    proxy = start_proxy(fleet, pool=placement, admin=True)
    (owners,) = proxy.http("/arcs").json()["pools"]
    for index, server in enumerate(only_pool(proxy)["servers"]):
        assert owners.count(index) / 1024 == pytest.approx(server["share"], abs=0.03)


def test_locate_agrees_with_the_command(proxy, fleet):
    keys = [f"key{n}" for n in range(20)] + ["a+b", "50%", "a&key=b", "{x}#?", "naïve", "k" * 250]
    for key, owner in proxy.locate(keys).items():
        found = proxy.http(f"/locate?monkey=1&key={quote(key, safe='+')}&x=y").json()
        assert (found["key"], found["pool"], found["server"]) == (key, "main", owner)
        assert found["address"] == fleet[owner].address
        assert [replica["server"] for replica in found["replicas"]] == [owner]


def test_locate_takes_any_bytes(proxy, fleet, client):
    for key in [b"nul\0%d" % n for n in range(6)] + [b"\xff \r\n%d" % n for n in range(6)]:
        encoded = base64.b64encode(key)
        assert client.command(b"ms %s 1 b" % encoded, "x") == b"HD"
        found = proxy.http(f"/locate?key={quote(key)}").json()
        shown = base64.b64decode(found["key"]) if found.get("base64") else found["key"].encode()
        assert shown == key and ("base64" in found) == (key[0] == 0xFF)
        with fleet[found["server"]].client() as owner:
            assert owner.command(b"mg %s b" % encoded) == b"HD"


def test_locate_refuses_what_is_no_key(start_proxy, fleet):
    proxy = start_proxy(fleet, pool={"prefix": "u:"}, admin=True)
    for query, status, cause in [
        ("", 400, "name a key"),
        ("?key=", 400, "name a key"),
        ("?keys=u:1", 400, "name a key"),
        ("?key=u:" + "%ff" * 249, 400, "250 bytes"),
        ("?key=other", 404, "no pool"),
    ]:
        refused = proxy.http("/locate" + query)
        assert refused.status == status and cause in refused.json()["error"]
    assert proxy.http("/locate?key=u:" + "%ff" * 248).status == 200


def test_locate_lists_replicas_in_different_zones(start_proxy):
    servers = {f"s{n}": f"127.0.0.1:{free_port()} zone=z{n % 3}" for n in range(6)}
    proxy = start_proxy(servers, pool={"replicas": 3}, admin=True)
    for key, owner in proxy.locate(f"key{n}" for n in range(20)).items():
        found = proxy.http(f"/locate?key={key}").json()
        assert found["server"] == found["replicas"][0]["server"]
        assert owner in [replica["server"] for replica in found["replicas"]]
        assert sorted(replica["zone"] for replica in found["replicas"]) == ["z0", "z1", "z2"]


def test_reload_answers_with_the_plan(proxy, fleet, tmp_path):
    old = tmp_path / "old.ini"
    old.write_text(proxy.path.read_text())
    proxy.servers = {name: fleet[name] for name in "ab"}
    proxy.write_config()

    (answer,) = proxy.http("/reload", "POST").json()["pools"]
    (planned,) = json.loads(run_mcring("plan", "--json", old, proxy.path).stdout)["pools"]
    assert answer == planned and answer["moved"] == pytest.approx(1 / 3, abs=0.03)
    ring = proxy.http("/ring").json()
    assert ring["generation"] > 2 and ring["last_reload"]["ok"]
    assert ring["last_reload"]["at"] == pytest.approx(time.time(), abs=60)
    assert list(servers_of(proxy)) == ["a", "b"]


def test_a_refused_reload_answers_with_the_errors(proxy):
    generation = proxy.http("/ring").json()["generation"]
    good = proxy.path.read_bytes()
    proxy.path.write_bytes(good + b"timeoot = 1s\ncaf\xe9 = 1\n")
    refused = proxy.http("/reload", "POST")
    errors = refused.json()["errors"]
    assert refused.status == 422 and len(errors) == 2
    assert errors[0].startswith(f"{proxy.path}:{len(good.splitlines()) + 1}: ")
    ring = proxy.http("/ring").json()
    assert ring["generation"] == generation and not ring["last_reload"]["ok"]
    assert "timeoot" in ring["last_reload"]["message"]


def remove_c(proxy, fleet, client, **settings):
    """Returns the keys that c held."""
    keys = proxy.keys_on("c", 10)
    client.set_many(dict.fromkeys(keys, "x"))
    proxy.reload(pool=settings)
    resize(proxy, pick(fleet, "ab"))
    return keys


def test_a_removed_server_is_needed_while_keys_move(proxy, fleet, client):
    keys = remove_c(proxy, fleet, client, handover="10m", sweep="no")
    assert len(client.get_many(keys)) == 10
    wait_until(lambda: only_pool(proxy)["handover"]["keys_moved"] > 0)

    handover = only_pool(proxy)["handover"]
    assert (handover["phase"], handover["sweep"]["state"]) == ("moving", "off")
    assert 500 < handover["seconds_left"] <= 600
    assert [(s["name"], s["safe_to_switch_off"]) for s in handover["removed"]] == [("c", False)]
    assert proxy.metric("mcring_handover_phase", pool="main") == 1
    assert (
        proxy.metric("mcring_server_removed") == proxy.metric("mcring_server_up", server="c") == 1
    )
    assert proxy.metric("mcring_server_safe_to_switch_off") == 0


def assert_c_can_go(proxy):
    last = wait_until(lambda: only_pool(proxy)["last_handover"])
    assert [(s["name"], s["safe_to_switch_off"]) for s in last["removed"]] == [("c", True)]
    assert proxy.metric("mcring_server_safe_to_switch_off", server="c") == 1
    assert 'mcring_server_up{server="c"' not in proxy.http("/metrics").text
    return last


def test_a_removed_server_can_go_once_keys_stop_moving(proxy, fleet, client):
    remove_c(proxy, fleet, client, handover="1s", sweep="no")
    assert_c_can_go(proxy)


def test_a_removed_server_can_go_once_it_is_swept(proxy, fleet, client):
    remove_c(proxy, fleet, client)
    last = assert_c_can_go(proxy)
    assert (last["keys_moved"], last["sweep"]["state"]) == (10, "done")


def test_no_route_shows_a_value_or_the_hash_key(start_proxy, fleet, connect):
    secret = "5ec2e75ec2e75ec2e75ec2e75ec2e7ab"
    proxy = start_proxy(fleet, pool={"hash": "siphash", "hash_key": secret}, admin=True)
    connect(proxy).exchange("set k 0 0 12\r\nconfidential\r\n" * 500)

    answers = []
    for hash_key in [secret[:-2] + "cd", secret[:-1], secret + " x", [secret, secret]]:
        proxy.pool_settings["hash_key"] = hash_key
        proxy.write_config()
        answers += [proxy.http("/reload", "POST"), *map(proxy.http, VIEWS)]
    assert {answer.status for answer in answers} == {200, 422}
    for answer in answers:
        assert secret[:12] not in answer.text.lower() and "confidential" not in answer.text


@pytest.mark.threads
def test_views_stay_whole_while_traffic_flows_and_servers_change(proxy, fleet, start_load):
    proxy.reload(pool={"handover": "200ms"})
    start_load(proxy.port, "-c 4 -d 4 -k 50 -t 120")
    wait_until(lambda: proxy.http("/hotkeys").json()["keys"])
    for names in ["ab", "abc", "bc", "c"] * 2:
        proxy.servers = {name: fleet[name] for name in names}
        proxy.write_config()
        assert proxy.http("/reload", "POST").status == 200
        assert {proxy.http(route).status for route in VIEWS} == {200}
        assert list(servers_of(proxy)) == list(names)
