"""A change is never a mystery: the admin port says what it waits for, by name, and what to do."""

import re

import pytest
from harness import free_port, run_mcring, wait_until
from resizing import HANDOVER, numbered, pick, resize

pytestmark = pytest.mark.needs("meta")

ITEMS = numbered(200)
MAP = "mcring:map:default"
DIFFERS = "file differs from the map"


def ring(proxy):
    return proxy.http("/ring").json()


def pool_of(proxy):
    return ring(proxy)["pools"][0]


def awaited(proxy):
    return (pool_of(proxy)["change"] or {}).get("waiting_for")


def kinds(proxy):
    return [problem["kind"] for problem in ring(proxy)["problems"]]


def names(servers):
    return [server["name"] for server in servers]


def post(proxy, servers, query=""):
    proxy.servers = servers
    proxy.write_config()
    return proxy.http(f"/reload{query}", "POST")


def status(proxy):
    return run_mcring("status", proxy.admin_address)


def test_a_normal_change_is_no_problem(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "ab"), admin=True, lease="500ms")
    connect(proxy).set_many(ITEMS)
    assert pool_of(proxy)["change"] is None and proxy.metric("mcring_change_step") == 0
    proxy.reload(pick(fleet, "ac"), wait=False)
    seen = {}

    def has_ended():
        view = ring(proxy)
        [pool] = view["pools"]
        assert view["problems"] == [] and proxy.http("/readyz").status == 200
        if pool["change"]:
            assert "is safe to switch off" not in str(view["notices"])
            seen[pool["change"]["step"]] = pool
        return pool["last_handover"]

    last = wait_until(has_ended)
    steps = [step for step in seen if step not in ("proposed", "cleaning")]
    assert steps == ["learning", "switching", "moving", "deleting"]
    assert [seen[step]["change"]["in_force"] for step in steps] == [False, True, True, True]
    learning, deleting = seen["learning"]["handover"], seen["deleting"]["handover"]
    assert (names(learning["joining"]), learning["removed"]) == (["c"], [])
    assert [(s["name"], s["safe_to_switch_off"]) for s in deleting["removed"]] == [("b", False)]
    gone = {"name": "b", "address": fleet["b"].address, "safe_to_switch_off": True}
    assert (
        last["removed"] == [gone]
        and f"b at {gone['address']}: safe to switch off." in status(proxy).stdout
    )
    assert proxy.metric("mcring_server_safe_to_switch_off", server="b") == 1
    assert "warning" not in proxy.log

    assert post(proxy, fleet).status == 200
    assert proxy.metric("mcring_server_safe_to_switch_off", server="b") == 0


def test_a_forgotten_proxy_is_named_and_can_be_overruled(start_proxy, fleet, connect):
    proxy, forgotten = (start_proxy(pick(fleet, "ab"), admin=True) for _ in range(2))
    connect(proxy).set_many(ITEMS)
    answer = post(proxy, fleet)
    [wait] = answer.json()["waiting_for"]
    assert answer.status == 504 and wait["proxy"].endswith(f":{forgotten.port}")
    assert "force=yes" in wait["reason"]
    phrase = f"proxy {wait['proxy']}, which {wait['reason']}"
    assert f"waiting for {phrase}" in answer.json()["errors"]
    assert awaited(proxy) == [wait]
    assert f"warning: A change waits for {phrase}" in status(proxy).stdout
    labels = f'pool="main",kind="proxy",name="{wait["proxy"]}",reason="{wait["reason"]}"'
    assert f"mcring_change_waiting_for{{{labels}}} 1" in proxy.http("/metrics").text
    pool = pool_of(proxy)
    assert (pool["change"]["step"], pool["file_differs"]) == ("proposed", True)
    assert (names(pool["servers"]), names(pool["proposed"])) == (["a", "b"], ["c"])
    assert proxy.metric("mcring_server_safe_to_switch_off") == 0
    assert kinds(proxy) == ["file_differs"] and DIFFERS not in forgotten.log
    assert kinds(forgotten) == ["change_held_up"] and status(forgotten).returncode == 1
    assert f":{proxy.port} has another file, and its change waits" in status(forgotten).stdout

    assert post(proxy, fleet, "?force=yes").status == 200
    wait_until(lambda: "file_differs" in kinds(forgotten))
    assert forgotten.metric("mcring_pool_file_differs") == 1
    wait_until(lambda: names(pool_of(forgotten)["servers"]) == ["a", "b", "c"])
    assert not pool_of(proxy)["file_differs"] and connect(forgotten).get_many(ITEMS) == ITEMS
    wait_until(lambda: pool_of(forgotten)["handover"] is None)

    assert post(forgotten, fleet).status == 200
    for each in proxy, forgotten:
        wait_until(lambda: kinds(each) == [] and pool_of(each)["change"] is None)
        assert each.log.count(DIFFERS) == 1


def test_a_change_that_is_backed_out_of_is_no_problem_any_more(start_proxy, fleet, connect):
    proxy, other = (start_proxy(pick(fleet, "ab"), admin=True) for _ in range(2))
    connect(proxy).set_many(ITEMS)
    proxy.reload(fleet, wait=False)
    wait_until(lambda: kinds(other) == ["change_held_up"])
    proxy.reload(pick(fleet, "ab"))
    wait_until(lambda: kinds(other) == kinds(proxy) == [])


def test_a_change_by_restart_is_logged_once_it_is_in_force(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "ab"), admin=True)
    connect(proxy).set_many(ITEMS)
    proxy.stop()
    proxy.servers = fleet
    proxy.write_config()
    proxy.start()
    proxy.wait_for_log("the change is in force")
    assert names(pool_of(proxy)["servers"]) == ["a", "b", "c"]
    wait_until(lambda: pool_of(proxy)["change"] is None)
    assert proxy.log.count("the change is in force") == 1


def test_a_dead_newcomer_is_named_once_for_all_pools(start_proxy, fleet, connect):
    def text(*more):
        main = "".join(f"server = {line}\n" for line in (fleet["a"].address, *more))
        users = f"[pool users]\nprefix = u:\nserver = {fleet['b'].address}\n"
        return f"[proxy]\nlisten = {{listen}}\nadmin = {{admin}}\n[pool main]\n{main}{users}"

    proxy = start_proxy(text=text())
    connect(proxy).set_many(ITEMS)
    fleet["c"].kill()
    proxy.reload(text=text(f"{fleet['c'].address} name=c"), wait=False)
    [wait] = wait_until(lambda: awaited(proxy))
    assert (wait["server"], wait["address"]) == ("c", fleet["c"].address)
    assert "bring it up" in wait["reason"] and kinds(proxy) == ["change_waits"]
    assert re.search(r"^c +\S+ +down +proposed", status(proxy).stdout, re.M)
    assert proxy.http("/readyz").status == 200

    fleet["c"].start()
    wait_until(lambda: names(pool_of(proxy)["servers"])[1:] == ["c"] and kinds(proxy) == [])


@pytest.mark.parametrize("end", ["reload", "stop"])
def test_a_waiting_reload_is_not_told_that_it_succeeded(start_proxy, fleet, connect, end):
    proxy = start_proxy(fleet, admin=True)
    connect(proxy).set_many(ITEMS)
    proxy.servers = fleet | {"dead": f"127.0.0.1:{free_port()}"}
    proxy.write_config()
    caller = connect(proxy.admin_address)
    caller.send("POST /reload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n")
    proxy.wait_for_log("changing: ")
    if end == "reload":
        proxy.reload(fleet)
        assert b"409" in caller.read_line() and b"a later reload" in caller.read_to_end()
    else:
        proxy.stop()
        assert b" 200 " not in caller.read_to_end()


def test_force_is_yes_or_no(start_proxy, fleet):
    proxy = start_proxy(fleet, admin=True)
    for query in "force", "force=", "force=1", "force=yess", "force=yes%00", "force=%ff":
        refused = proxy.http(f"/reload?{query}", "POST")
        assert refused.status == 400 and "yes or no" in refused.json()["error"], query
    assert proxy.metric("mcring_reloads_total") == 0
    assert [proxy.http(f"/reload?force={v}", "POST").status for v in ("no", "yes")] == [200, 200]
    assert proxy.log.count("with force") == 1


def test_a_server_that_is_out_shows_so(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"replicas": 2}, admin=True)
    fleet["a"].kill()
    connect(proxy).set_many(ITEMS)
    wait_until(lambda: re.search(r"^a +\S+ +down, out", status(proxy).stdout, re.M))
    assert [s["presence"] for s in pool_of(proxy)["servers"]] == ["out", "in", "in"]
    fleet["a"].start()
    wait_until(lambda: kinds(proxy) == [])
    assert {(s["health"], s["presence"]) for s in pool_of(proxy)["servers"]} == {("up", "in")}


def test_a_server_with_another_pools_map_shows_so(start_proxy, fleet, connect):
    owner = start_proxy(pick(fleet, "c"))
    proxy = start_proxy(pick(fleet, "ab"), admin=True)
    for each in owner, proxy:
        connect(each).set_many(ITEMS)
    proxy.reload(fleet, wait=False)
    [wait] = wait_until(lambda: awaited(proxy))
    assert wait["server"] == "c" and "another pool's map" in wait["reason"]


@pytest.mark.parametrize("busy", ["a", "c"], ids=["sweep", "cleaning"])
def test_a_server_whose_crawler_is_taken_is_named_by_every_proxy(start_proxy, fleet, connect, busy):
    proxies = [start_proxy(pick(fleet, "ab"), admin=True) for _ in range(2)]
    connect(proxies[0]).set_many(ITEMS)
    lister, control = connect(fleet[busy]), connect(fleet[busy])
    lister.set_many(numbered(60_000, prefix="other"))
    assert control.command("lru_crawler sleep 1000000") == b"OK"
    lister.send("lru_crawler metadump hash\r\n")
    lister.read_line()
    for proxy in proxies:
        proxy.reload(pick(fleet, "bc"), wait=False)
    for proxy in proxies:
        [wait] = wait_until(lambda: [w for w in awaited(proxy) or [] if "busy" in w["reason"]])
        assert wait["server"] == busy and "stats conns" in wait["reason"]
    lister.close()
    assert control.command("lru_crawler sleep 0") == b"OK"
    proxies[0].wait_for_log("hand-over finished")
    assert connect(proxies[1]).get_many(ITEMS) == ITEMS


def test_a_new_owner_that_dies_in_a_handover_is_named(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "ab"), pool=HANDOVER, admin=True)
    connect(proxy).set_many(ITEMS)
    resize(proxy, fleet)
    fleet["c"].kill()
    proxy.reload(pool={"sweep": "yes"})
    [wait] = wait_until(lambda: awaited(proxy))
    assert wait["server"] == "c" and "has keys to take over" in wait["reason"]


def test_flushes_that_hold_up_a_change_are_named(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "ab"), admin=True, lease="2s")
    client = connect(proxy)
    proxy.reload(fleet, wait=False)

    def flush_and_look():
        client.command("flush_all")
        return any("flush_all" in wait["reason"] for wait in awaited(proxy) or [])

    wait_until(flush_and_look)


def test_the_last_proxy_to_reload_waits_for_no_other(start_proxy, fleet):
    first, last = (start_proxy(pick(fleet, "ab"), admin=True, lease="1s") for _ in range(2))
    first.reload(fleet, wait=False)
    wait_until(lambda: pool_of(last)["awaited_by"])
    last.reload(fleet)
    assert "has another file" not in last.log


def test_a_proxy_that_cannot_serve_says_so(start_proxy, fleet, connect):
    for server in fleet.values():
        assert connect(server).set(MAP, '{"format": 2}', flags=7) == b"STORED"
    proxy = start_proxy(fleet, admin=True)
    assert "a newer release" in wait_until(lambda: pool_of(proxy)["refusal"])
    unready = proxy.http("/readyz")
    assert unready.status == 503 and "upgrade this proxy" in unready.text
    assert "critical: This proxy cannot serve pool main" in status(proxy).stdout
    assert proxy.metric("mcring_pool_refused") == 1 and proxy.http("/healthz").status == 200

    for server in fleet.values():
        connect(server).delete(MAP)
    wait_until(lambda: proxy.http("/readyz").status == 200)


def test_a_proxy_without_a_lease_is_not_ready(start_proxy, fleet):
    """A long `timeout` keeps the frozen servers from counting as down."""
    proxy = start_proxy(fleet, pool={"timeout": "1m"}, admin=True)
    wait_until(lambda: fleet["a"].get(MAP))
    for server in fleet.values():
        server.freeze()
    wait_until(lambda: "it has no lease" in proxy.http("/readyz").text)
    assert kinds(proxy) == ["refusal"]
    for server in fleet.values():
        server.thaw()
    wait_until(lambda: proxy.http("/readyz").status == 200)


@pytest.mark.parametrize("handover", ["1h", "off"])
def test_a_server_passes_between_prefix_pools_with_a_port_in_two_steps(
    start_proxy, fleet, connect, handover
):
    def text(one, two, port=True, **settings):
        lines = ["[proxy]", "listen = {listen}", "admin = {admin}"]
        lines += [f"listen = 127.0.0.1:{own_port} pool=two"] * port
        for name, servers in ("one", one), ("two", two):
            lines += [f"[pool {name}]", f"prefix = {name}:"]
            lines += [f"{setting} = {value}" for setting, value in settings.items()]
            lines += [f"server = {fleet[server].address}" for server in servers]
        return "\n".join(lines) + "\n"

    own_port = free_port()
    proxy = start_proxy(text=text("ac", "b"))
    connect(proxy).set("one:k", "v")
    assert "reload failed" in proxy.reload(text=text("a", "bc", handover=handover))
    assert f'pool "one" would hand over from {fleet["c"].address}' in proxy.log

    assert "reloaded" in proxy.reload(text=text("a", "b", **HANDOVER))
    assert "reload failed" in proxy.reload(text=text("a", "bc", handover=handover))
    proxy.reload(text=text("a", "b", handover="off"))
    wait_until(lambda: pool_of(proxy)["change"] is None)
    assert "reloaded" in proxy.reload(text=text("a", "bc"))
    assert "reloaded" in proxy.reload(text=text("ac", "b", port=False))


def test_a_renamed_port_keeps_its_items_as_the_plan_says(start_proxy, fleet, connect):
    def text(name):
        ports = f"listen = {{listen}} pool={name}\nlisten = 127.0.0.1:{other_port} pool=other\n"
        pools = zip((name, "other"), fleet.values())
        return f"[proxy]\n{ports}" + "".join(
            f"[pool {n}]\nserver = {s.address}\n" for n, s in pools
        )

    other_port = free_port()
    proxy = start_proxy(text=text("old"))
    connect(proxy).set_many(ITEMS)
    assert proxy.reload(text=text("new")).endswith("renamed from old; 0.0% of keys moved")
    assert connect(proxy).get_many(ITEMS) == ITEMS
