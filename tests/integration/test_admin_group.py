"""What the admin port says of a group."""

import pytest
from harness import wait_until


def group_of(proxy):
    return proxy.http("/group").json()


def fingerprint(proxy):
    return pool_of(proxy)["fingerprint"]


def pool_of(proxy):
    return proxy.http("/ring").json()["pools"][0]


def gauges(proxy, *names):
    return [proxy.metric(f"mcring_group_{name}", group="default") for name in names]


def post_reload(proxy, servers):
    proxy.servers = servers
    proxy.write_config()
    return proxy.http("/reload", "POST")


def settled_reload(proxy, servers):
    """On a busy machine the first answer may be `waiting`, and asking again is harmless."""

    def answers():
        return [r for r in [post_reload(proxy, servers)] if r.status != 504]

    return wait_until(answers, "the group's outcome")[0]


@pytest.fixture
def start_group(start_proxy, etcd):
    def start(servers, count=2, **pool):
        settings = {**etcd.settings, "threads": 1}
        pool = {"timeout": "20s", "handover": "10m", **pool}
        proxies = [
            start_proxy(servers, proxy=settings, pool=pool, admin=True) for _ in range(count)
        ]
        for proxy in proxies:
            wait_until(lambda: group_of(proxy)["member_count"] == count, "all to join")
        return proxies

    return start


def test_outside_a_group_the_routes_say_so(start_proxy, fleet):
    proxy = start_proxy(fleet, admin=True)
    response = proxy.http("/group")
    assert response.status == 404 and "in no group" in response.json()["error"]
    response = proxy.http("/reload", "POST")
    assert response.status == 200 and "group" not in response.json()
    assert proxy.http("/ring").json()["group"] is None
    assert "mcring_group" not in proxy.http("/metrics").text


def test_group_lists_the_members_behind_the_usual_guards(start_group, fleet):
    proxies = start_group(fleet)
    version = proxies[0].http("/ring").json()["version"]
    expected = {group_of(p)["name"]: (version, {"main": fingerprint(p)}) for p in proxies}
    assert len(expected) == 2

    def listed():
        members = group_of(proxies[0])["members"]
        return {member["name"]: (member["version"], member["fingerprints"]) for member in members}

    wait_until(lambda: listed() == expected)
    group = group_of(proxies[0])
    for proxy in proxies:
        leads = group_of(proxy)["name"] == group["leader"]
        assert gauges(proxy, "connected", "members", "leader") == [1, 2, leads]
    assert group["leader"] in expected and group["stage"] == "stable"
    assert proxies[0].http("/group", headers={"Host": "other.example"}).status == 403
    assert proxies[0].http("/group", "POST").status == 405
    assert proxies[0].http("/group", "HEAD")[::2] == (200, b"")


def test_a_reload_answers_once_every_member_has_changed(start_group, fleet):
    first, second = start_group({"a": fleet["a"]})
    before = fingerprint(second)
    response = settled_reload(first, fleet)
    wait_until(lambda: fingerprint(first) == fingerprint(second) != before)
    assert response.status == 200 and "errors" not in response.json()
    assert response.json()["group"]["outcome"] == "applied" and response.json()["pools"]

    response = settled_reload(second, second.servers)
    assert (response.status, response.json()["group"]["outcome"]) == (409, "file_differs")
    assert "bring the file up to date" in response.json()["errors"][0]
    assert [gauges(proxy, "file_differs") for proxy in (first, second)] == [[0], [1]]
    assert settled_reload(second, fleet).status == 200

    first.write_config("[nonsense]")
    assert first.http("/reload", "POST").status == 422


def test_a_reload_names_whom_it_waits_for(start_group, start_proxy, fleet, etcd):
    [proxy] = start_group({"a": fleet["a"]}, count=1)
    outsider = start_proxy({"a": fleet["a"]})
    with outsider.client() as client:
        assert client.set("key", "value") == b"STORED"  # so the pool has its map
    response = post_reload(proxy, fleet)
    assert (response.status, response.json()["group"]["outcome"]) == (504, "waiting")
    assert any(f":{outsider.port}" in line for line in response.json()["errors"])
    assert gauges(proxy, "awaited_members") == [1]

    etcd.kill()
    wait_until(lambda: not group_of(proxy)["connected"])
    assert group_of(proxy)["members"] == []
    assert "meanwhile, edit every file" in str(proxy.http("/ring").json()["problems"])
    assert gauges(proxy, "connected", "leader", "proposal_waits") == [0, 0, 1]
    response = post_reload(proxy, fleet)
    assert response.status == 504 and "waiting for etcd: " in response.json()["errors"][1]


def test_waiting_requests_neither_block_a_probe_nor_outlive_the_port(
    start_group, start_proxy, fleet, connect
):
    [proxy] = start_group({"a": fleet["a"]}, count=1)
    start_proxy({"a": fleet["a"]})
    proxy.servers = fleet
    proxy.write_config()
    visitors = []
    for _ in range(40):
        visitors.append(connect(proxy.admin_address))
        visitors[-1].send("POST /reload HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
        assert proxy.http("/healthz").status == 200
    assert visitors[16].read_line().split()[1] == b"503"
    visitors[0].close()
    proxy.stop()


def test_a_refused_placement_shows(start_group, fleet, etcd):
    [proxy] = start_group(fleet, count=1)
    assert gauges(proxy, "placement_refused") == [0]
    etcd.put("/mcring/default/placement", "nonsense")
    wait_until(lambda: gauges(proxy, "placement_refused") == [1])
    assert group_of(proxy)["problem"]
