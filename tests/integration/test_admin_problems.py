"""What /ring says is wrong now, and the fields that it is worked out from."""

import json
import time

import pytest
from harness import free_port, run_mcring, wait_until
from resizing import HANDOVER, NO_HANDOVER, SWEEP, numbered, pick, progress, resize
from upgrading import upgrade

ITEMS = numbered(200)


def ring(proxy):
    return proxy.http("/ring").json()


def said(proxy, where="problems"):
    return [entry["text"] for entry in ring(proxy)[where]]


def wait_until_said(proxy, *texts, where="problems"):
    try:
        wait_until(lambda: sorted(said(proxy, where)) == sorted(texts))
    except AssertionError:
        assert said(proxy, where) == list(texts)


def server(proxy, name):
    return next(s for s in ring(proxy)["pools"][0]["servers"] if s["name"] == name)


def is_(fleet, name, predicate):
    return f"Server {name} ({fleet[name].address}) of pool main is {predicate}"


@pytest.mark.threads
def test_each_down_server_has_its_cause_time_and_failed_requests(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"timeout": "20s"}, admin=True)
    assert (said(proxy), said(proxy, "notices"), server(proxy, "a")["cause"]) == ([], [], None)
    resize(proxy, pool={"timeout": "300ms"})
    began = int(time.time())
    fleet["a"].kill()
    fleet["b"].freeze()
    killed = is_(fleet, "a", "down: Connection refused")
    wait_until_said(proxy, killed, is_(fleet, "b", "down: it does not answer in time"))
    since = server(proxy, "a")["since"]
    assert began - 1 <= since <= time.time() and ring(proxy)["problems"][0]["since"] == since

    connect(proxy).get_many(proxy.keys_on("a", 5) + proxy.keys_on("b", 3))
    assert [server(proxy, name)["refused"] for name in "ab"] == [5, 3]

    fleet["b"].kill()
    wait_until_said(proxy, "2 servers of pool main (a, b) are down: Connection refused")
    assert server(proxy, "a")["since"] == since
    fleet["b"].start()
    wait_until_said(proxy, killed)
    assert server(proxy, "b")["cause"] is None


def test_a_crowd_of_down_servers_shares_a_line(start_proxy):
    proxy = start_proxy({f"s{n}": f"127.0.0.1:{free_port()}" for n in range(10)}, admin=True)
    named = "10 servers of pool main (s0, s1, s2, s3, s4, s5, s6, s7 and 2 more)"
    wait_until_said(proxy, "Pool main has no live server", f"{named} are down: Connection refused")
    gravest, crowd = ring(proxy)["problems"]
    assert (gravest["severity"], len(crowd["servers"])) == ("critical", 10)


def test_a_reload_that_fails_or_warns_is_a_problem_until_a_clean_one(start_proxy, fleet):
    proxy = start_proxy(fleet, pool={"timeout": "20s"}, admin=True)

    def post(**settings):
        proxy.proxy_settings |= settings
        proxy.write_config()
        response = proxy.http("/reload", "POST")
        assert response.json()["warnings"] == ring(proxy)["last_reload"]["warnings"]
        return response.status, response.json()

    status, body = post(thraeds=2)
    assert status == 422
    assert said(proxy) == [f"The last reload failed, and changed nothing: {body['errors'][0]}"]

    status, body = post(thraeds=None, threads=3)
    [warning] = body["warnings"]
    assert status == 200 and warning.endswith("the change to `threads` needs a restart")
    assert said(proxy) == [f"The last reload warned: {warning}"]

    assert post(threads=2)[1]["warnings"] == said(proxy) == []


@pytest.mark.needs("meta")
def test_progress_only_rises_and_the_outcome_stays(start_proxy, fleet, start_memcached):
    fleet["c"] = start_memcached("-X")
    with fleet["c"].client() as direct:
        direct.set("k", "v")  # an empty server needs no listing
    proxy = start_proxy(fleet, pool=SWEEP, admin=True)
    resize(proxy, pick(fleet, "ab"))
    wait_until(lambda: progress(proxy)["sweep"]["servers_swept"] == 2)
    wait_until(lambda: "has keys to hand over, but refuses" in "".join(said(proxy)))
    assert said(proxy, "notices")[1] == "Hand-over of pool main is 66% done"

    seen = [progress(proxy)["progress"]]
    resize(proxy, pool={"sweep": "no"})
    resize(proxy, pool={"sweep": "yes"})

    def has_ended():
        handover = progress(proxy)
        seen.extend([handover["progress"]] if handover else [])
        return not handover

    assert not has_ended()
    resize(proxy, pool={"handover": f"{progress(proxy)['seconds_elapsed'] + 2}s"})
    wait_until(has_ended)
    assert seen == sorted(seen) and seen[-1] <= 1

    last = ring(proxy)["pools"][0]["last_handover"]
    [warning] = last["warnings"]
    assert "finished only 2 of 3 servers" in warning
    for step in lambda: None, lambda: upgrade(proxy):
        step()
        assert said(proxy) == [f"Hand-over of pool main: {warning}"]
        assert said(proxy, "notices") == [is_(fleet, "c", "safe to switch off")]
        assert proxy.metric("mcring_sweep_incomplete") == 1
    resize(proxy)
    assert proxy.metric("mcring_sweep_incomplete") == 0
    assert said(proxy) == [] and ring(proxy)["pools"][0]["last_handover"]["warnings"] == [warning]


def test_a_removed_server_that_dies_while_needed_is_a_problem(start_proxy, fleet):
    proxy = start_proxy(fleet, pool=HANDOVER, admin=True)
    resize(proxy, pick(fleet, "ab"))
    assert is_(fleet, "c", "still needed: do not switch off yet") in said(proxy, "notices")
    fleet["c"].kill()
    wait_until_said(proxy, is_(fleet, "c", "still needed, but down: Connection refused"))


@pytest.mark.parametrize("settings", [SWEEP, {"handover": "off"}], ids=["sweep", "plain"])
@pytest.mark.needs("meta")
def test_a_server_drained_by_weight_may_be_switched_off(start_proxy, fleet, connect, settings):
    proxy = start_proxy(fleet, pool=settings, admin=True)
    client = connect(proxy)
    client.set_many(ITEMS)
    assert server(proxy, "c")["safe_to_switch_off"] is None
    resize(proxy, fleet | {"c": f"{fleet['c'].address} weight=0"})
    proxy.wait_for_log(f"server {fleet['c'].address} is safe to switch off")
    assert said(proxy, "notices") == [is_(fleet, "c", "safe to switch off")]
    assert proxy.metric("mcring_server_safe_to_switch_off") == 1

    fleet["c"].kill()
    wait_until_said(proxy, is_(fleet, "c", "off, and not needed"), where="notices")
    assert said(proxy) == [] and (client.get_many(ITEMS) == ITEMS) == ("sweep" in settings)
    assert client.command("flush_all") == b"OK"
    assert proxy.log.count("safe to switch off") == 1


@pytest.mark.needs("meta")
def test_a_replaced_server_goes_cold(start_proxy, fleet, start_memcached, connect, tmp_path):
    proxy = start_proxy(fleet, pool=SWEEP, admin=True)
    client = connect(proxy)
    client.set_many(ITEMS)
    lost = [key for key, owner in proxy.locate(ITEMS).items() if owner == "b"]
    share = server(proxy, "b")["share"]
    old = tmp_path / "old.ini"
    old.write_text(proxy.path.read_text())
    resize(proxy, pool={"timeout": "300ms"})
    dead = fleet["b"]
    dead.freeze()
    proxy.wait_for_log(f"{dead.address} is down")

    cold = "go cold if their old server is gone"
    line = proxy.reload(fleet | {"b": start_memcached()})
    assert line.endswith(f"0.0% of keys moved, and {share:.1%} {cold}")
    assert f"keys move, and {share:.2%} {cold}\n" in run_mcring("plan", old, proxy.path).stdout
    [plan] = json.loads(run_mcring("plan", "--json", old, proxy.path).stdout)["pools"]
    assert (plan["moved"], plan["cold"]) == (0, pytest.approx(share))

    wait_until(lambda: "has keys to hand over: bring it back" in "".join(said(proxy)))
    assert [problem["kind"] for problem in ring(proxy)["problems"]] == ["server_down"]
    resize(proxy, pool=NO_HANDOVER)
    wait_until(lambda: progress(proxy) is None)

    # The items must not come back with the server.
    client.exchange("".join(f"delete {key}\r\n" for key in lost))
    dead.thaw()
    assert dead.get(lost[0]) and set(client.get_many(ITEMS)) == set(ITEMS) - set(lost)


@pytest.mark.needs("meta")
def test_an_upgrade_changes_nothing_that_is_said(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool=HANDOVER, admin=True, lease="1s")
    connect(proxy).set_many(ITEMS)
    other = start_proxy(fleet, pool=HANDOVER, lease="1s")
    other.reload(pick(fleet, "ab"), wait=False)
    resize(proxy, pick(fleet, "ab"))
    fleet["b"].kill()
    proxy.reload(pick(fleet, "a"), wait=False)
    kinds = ["file_differs", "server_down"]
    wait_until(lambda: [problem["kind"] for problem in ring(proxy)["problems"]] == kinds)
    before, done = ring(proxy)["problems"], progress(proxy)["progress"]
    upgrade(proxy)
    for _ in range(20):
        assert ring(proxy)["problems"] == before and progress(proxy)["progress"] >= done > 0

    proxy.servers = pick(fleet, "ab")
    proxy.write_config(proxy.config_text())
    upgrade(proxy)
    assert "file_differs" not in [problem["kind"] for problem in ring(proxy)["problems"]]


@pytest.mark.needs("meta")
def test_an_upgrade_reports_no_refill_but_a_later_restart_does(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"replicas": 2, "timeout": "20s"}, admin=True, lease="1s")
    for _ in range(3):
        wait_until(lambda: not said(proxy))
        upgrade(proxy)
        assert said(proxy) == []
        assert connect(proxy).delete("k") == b"NOT_FOUND"
    fleet["b"].restart()
    wait_until(lambda: "being refilled" in "".join(said(proxy)))


@pytest.mark.needs("meta")
def test_a_sweep_that_another_proxy_leaves_unfinished_is_a_problem(
    start_proxy, fleet, start_memcached
):
    fleet["c"] = start_memcached("-X")
    proxies = [start_proxy(fleet, pool=SWEEP, admin=True) for _ in range(2)]
    with proxies[0].client() as client:
        client.set_many(ITEMS)
    for proxy in proxies:
        proxy.reload(pick(fleet, "ab"), wait=False)
    stuck = {"state": "running", "servers_swept": 2, "servers_to_sweep": 3}
    for proxy in proxies:
        wait_until(lambda: progress(proxy) and pick(progress(proxy)["sweep"], stuck) == stuck)
    for proxy in proxies:
        proxy.reload(pool={"handover": "1s"}, wait=False)
    for proxy in proxies:
        wait_until(lambda: "the sweep finished only 2 of 3 servers" in "".join(said(proxy)))


@pytest.mark.needs("meta")
def test_a_change_names_the_proxies_that_it_waits_for_once(start_proxy, fleet, connect):
    proxies = [start_proxy(pick(fleet, "ab"), admin=True, lease="400ms") for _ in range(3)]
    connect(proxies[0]).set_many(ITEMS)
    pool = f"[pool users]\nprefix = u:\nserver = {fleet['c'].address}\n"
    proxies[0].reload(text=proxies[0].config_text() + pool, wait=False)
    wait_until(lambda: "waits for 2 proxies" in "".join(said(proxies[0])))
    [text] = said(proxies[0])
    assert all(text.count(f":{proxy.port}") == 1 for proxy in proxies)
    for proxy in proxies[1:]:
        assert len(wait_until(lambda: said(proxy))) == 1

    for proxy in proxies[1:]:
        proxy.reload(text=proxy.config_text() + pool, wait=False)
    name = wait_until(lambda: (ring(proxies[1])["pools"][0]["change"] or {}).get("leader"))
    [leader] = [proxy for proxy in proxies if name.endswith(f":{proxy.port}")]
    leader.freeze()
    proxies.remove(leader)
    [text] = wait_until(lambda: [t for p in proxies for t in said(p) if "stopped" in t][:1])
    assert text.startswith(f"A change waits for proxy {name}, which has stopped leading it")
    for proxy in proxies:
        wait_until(lambda: len(ring(proxy)["pools"]) == 2 and not said(proxy))
    leader.thaw()
