"""A group changes its placement once, whoever is reloaded and whenever."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from busy import BusyLoad
from grouping import PREFIX, is_name_of, read_all, reload, routed_to, standing, write_all
from harness import Dnsmasq, SYSTEM_MEMCACHED, Client, free_port, wait_until
from harness.tls import authority
from resizing import assert_on_owners_alone, numbered, pick, progress
from test_map import map_on

pytestmark = pytest.mark.needs("meta")

HANDOVER = {"handover": "1h", "sweep": "no"}
POLICIES = {
    "defaults": {},
    "no handover": {"handover": "off", "sweep": "no"},
    "failover": HANDOVER | {"failover": "1h"},
    "replicas": HANDOVER | {"replicas": 2},
}
DIFFERS = "this proxy's file differs from the group's placement"
OLD, NEW = numbered(300), numbered(300, "new")


@pytest.fixture
def servers(start_memcached):
    return {name: start_memcached() for name in "abcd"}


@pytest.mark.parametrize(
    "policy",
    [pytest.param(p, marks=[pytest.mark.threads] * (p == "replicas")) for p in POLICIES],
)
def test_proxies_that_are_signalled_apart_under_load(group, servers, cleanup, policy):
    """The second change comes during the first one's hand-over, and the third rolls both back."""
    group.start(3, pick(servers, "ab"), POLICIES[policy] | {"lease": "1s"})
    load = cleanup.enter_context(BusyLoad(group))
    for change, names in enumerate(["abc", "bcd", "ab"], 1):
        for turn in range(3):
            reload(group[(change + turn) % 3], pick(servers, names))
            load.run_on(1500)
        assert group.settle(names)["change"] == change
        assert all(routed_to(proxy) == set(names) for proxy in group)
    load.check(keeps_items=policy != "no handover")


def test_one_member_sweeps_for_all(group, servers):
    group.start(3, pick(servers, "abc"))
    write_all(group[0], OLD)
    assert reload(group[1], pick(servers, "bcd"))
    group.settle("bcd")
    group.wait_for_stage("stable")
    assert_on_owners_alone(group[1], servers, OLD)
    assert sum(proxy.metric("mcring_sweep_scanned_keys_total") > 0 for proxy in group) == 1
    for proxy in group:
        wait_until(lambda: progress(proxy) is None, "the hand-over to end")
        assert read_all(proxy, OLD) == OLD


def test_one_reload_shares_the_settings_that_all_need_alike(group, servers):
    editor, other = group.start(2, pick(servers, "ab"))
    reload(editor, pool={"failover": "1m", "handover": "5m", "sweep": "no", "lease": "300ms"})
    wait_until(lambda: map_on(servers["a"])["lease_us"][0] == 300000, "the lease")
    reload(editor, pick(servers, "abc"))
    group.settle("abc")
    group.wait_for_stage("moving")
    assert 200 < other.metric("mcring_handover_remaining_seconds") <= 300
    [key] = editor.keys_on("c")
    servers["c"].kill()
    reload(editor, pick(servers, "abc"))
    with other.client() as client:
        wait_until(lambda: client.set(key, "stood in") == b"STORED", "the failover")


def test_a_mirror_is_each_members_own(group, servers):
    editor, other = group.start(2, pick(servers, "ab"))
    editor.pool_settings["mirror"] = "trial"
    trial = f"[pool trial]\nserver = {servers['d'].address}\ntimeout = 20s\n"
    editor.servers = pick(servers, "abc")
    reload(editor, text=editor.config_text() + trial)
    assert len(group.settle("abc")["pools"]) == 1 and not standing(other)["problem"]
    write_all(editor, OLD)
    wait_until(lambda: servers["d"].keys(own=True), "the mirror's copies")


def test_a_mirror_is_promoted_and_rolled_back(group, servers):
    editor, other = group.start(2, pick(servers, "ab"))
    write_all(editor, OLD)

    def text(proxy, source, mirror):
        lines = [proxy.config_text().partition("[pool")[0]]
        for pool, names in ("old", "ab"), ("new", "cd"):
            lines += [f"[pool {pool}]", "timeout = 20s", "vnodes = 64"]
            lines += [f"mirror = {mirror}"] * (pool == source)
            lines += [f"server = {servers[name].address} name={name}" for name in names]
        return "\n".join(lines) + "\n"

    for source, mirror, names in ("old", "new", "ab"), ("new", "old", "cd"), ("old", "new", "ab"):
        for proxy in group:
            reload(proxy, text=text(proxy, source, mirror))
        group.settle(names)
        group.wait_for_stage("stable")
        assert read_all(other, OLD) == OLD


def test_only_the_leader_follows_discover(group, start_memcached, cleanup, tmp_path):
    port, hosts, resolvers = free_port(), ["127.0.0.2", "127.0.0.3", "127.0.0.4"], []
    for host in hosts:
        start_memcached(host=host, port=port)
    for name in ("leader", "other"):
        (folder := tmp_path / name).mkdir()
        resolvers.append(dns := cleanup.enter_context(Dnsmasq(folder)))
        dns.publish(cache=hosts[:1])
        (folder / "conf").write_text(f"nameserver 127.0.0.1:{dns.port}\n")
        pool = HANDOVER | {"discover": f"cache.test:{port}", "dns_refresh": "100ms"}
        group.add([], pool, resolv_conf=folder / "conf")
        group.leader()
    write_all(group[1], OLD)

    resolvers[1].publish(cache=hosts[2:])
    resolvers[1].wait_for_refreshes()
    assert not reload(group[1])
    resolvers[0].publish(cache=hosts[:2])
    for proxy in group:
        wait_until(lambda: routed_to(proxy) == {f"{host}:{port}" for host in hosts[:2]})
    assert group.settle()["change"] == 1
    assert read_all(group[1], OLD) == OLD
    assert DIFFERS not in group[0].log + group[1].log


def test_a_new_leader_looks_again_before_it_follows_discover(
    group, start_memcached, cleanup, tmp_path
):
    port, hosts = free_port(), [f"127.0.0.{number}" for number in (2, 3, 4)]
    addresses = [start_memcached(host=host, port=port).address for host in hosts]
    dns = cleanup.enter_context(Dnsmasq(tmp_path))
    dns.publish(cache=hosts[:1])
    (tmp_path / "conf").write_text(f"nameserver 127.0.0.1:{dns.port}\n")
    for refresh in "100ms", "off":
        pool = HANDOVER | {"discover": f"cache.test:{port}", "dns_refresh": refresh}
        group.add([], pool, resolv_conf=tmp_path / "conf")
        group.leader()
    leader, heir = group
    dns.publish(cache=hosts[:2])
    wait_until(lambda: routed_to(heir) == set(addresses[:2]))

    name = group.member(leader)["name"]
    leader.kill()
    dns.publish(cache=hosts)
    group.end_lease(name)
    wait_until(lambda: routed_to(heir) != set(addresses[:2]))
    assert routed_to(heir) == set(addresses) and "removed" not in heir.log


def test_two_proposals_at_once_end_in_one_placement(group, servers):
    _, first, second = group.start(3, pick(servers, "ab"), HANDOVER)
    write_all(first, OLD)
    group.etcd.freeze()
    assert reload(first, pick(servers, "abc")) and reload(second, pick(servers, "abd"))
    group.etcd.thaw()
    wait_until(lambda: len(group.agreement["proposed"]) == 3, "both proposals")
    group.settle()
    winner, loser = (first, second) if "c" in routed_to(first) else (second, first)
    assert all(routed_to(proxy) == set(winner.servers) for proxy in group)
    loser.wait_for_log(DIFFERS)
    wait_until(lambda: not group.member(winner)["file_differs"])
    assert read_all(loser, OLD) == OLD


def test_an_old_file_rolls_nothing_back_and_an_edit_back_does(group, servers):
    old = pick(servers, "ab")
    editor, signalled, restarted = group.start(3, old)
    assert reload(editor, pick(servers, "abc"))
    group.settle("abc")

    since = len(signalled.log)
    assert not reload(signalled)
    signalled.wait_for_log(DIFFERS, since=since)
    restarted.stop()
    since = len(restarted.log)
    restarted.start()
    restarted.wait_for_log(DIFFERS, since=since)
    group.add(old).wait_for_log(DIFFERS)
    assert group.settle()["change"] == 1
    assert all(routed_to(proxy) == set("abc") for proxy in group)
    wait_until(lambda: [group.member(p)["file_differs"] for p in group] == [0, 1, 1, 1])

    assert reload(editor, old)
    assert group.settle("ab")["change"] == 2
    wait_until(lambda: not any(group.member(proxy)["file_differs"] for proxy in group))


def test_a_late_rollout_of_an_older_edit_changes_nothing(group, servers):
    early, late = group.start(2, pick(servers, "ab"))
    for names in ("abc", "abcd"):
        assert reload(early, pick(servers, names))
        group.settle(names)
    assert not reload(late, pick(servers, "abc"))
    assert not reload(late, pick(servers, "abcd"))
    wait_until(lambda: not group.member(late)["file_differs"])
    assert group.settle("abcd")["change"] == 2


def test_a_late_rollout_of_an_edit_and_of_its_undoing_changes_nothing(group, servers):
    early, late = group.start(2, pick(servers, "ab"))
    edits = ["abc", "ab", "abc", "abd"]
    for names in edits:
        assert reload(early, pick(servers, names))
        group.settle(names)
    assert [reload(late, pick(servers, names)) for names in edits] == [False] * 4
    assert group.settle("abd")["change"] == 4
    assert reload(late, pick(servers, "abc"))


def test_a_start_with_a_new_file_proposes_it(group, servers):
    group.start(1, pick(servers, "ab"))
    group.add(pick(servers, "abc"))
    assert group.settle("abc")["change"] == 1


def test_a_restart_with_state_dir_and_a_new_file_proposes_it(group, servers, tmp_path):
    proxy = group.add(pick(servers, "ab"), state_dir=tmp_path)
    write_all(proxy, OLD)
    proxy.stop()
    proxy.servers = pick(servers, "bc")
    proxy.write_config()
    proxy.start()
    group.settle("bc")
    assert read_all(proxy, OLD) == OLD


def test_members_that_start_with_all_new_servers_find_the_map(group, servers, start_proxy):
    """A proxy outside the group holds the change up, so the new servers have no map yet."""
    [first] = group.start(1, pick(servers, "ab"))
    outsider = start_proxy(pick(servers, "ab"), pool={"vnodes": 64})
    write_all(first, OLD)
    for _ in range(2):
        assert read_all(group.add(pick(servers, "cd")), OLD) == OLD
    outsider.stop()
    group.settle("cd")
    assert read_all(first, OLD) == OLD


def test_a_joiner_takes_part_in_the_handover_from_its_first_request(group, servers):
    [first] = group.start(1, pick(servers, "ab"), HANDOVER)
    write_all(first, OLD)
    reload(first, pick(servers, "cd"))
    group.settle("cd")
    joiner = group.add(pick(servers, "cd"), HANDOVER, awaits_map=False)
    deleted, kept = list(OLD)[:100], list(OLD)[100:]
    with joiner.client() as client:
        assert {client.delete(key) for key in deleted} == {b"DELETED"}
    assert list(read_all(joiner, OLD)) == kept == list(read_all(first, OLD))


def test_a_joiner_finds_no_old_copies_after_a_rollback(group, servers):
    [first] = group.start(1, pick(servers, "ab"), POLICIES["no handover"])
    write_all(first, OLD)
    reload(first, pick(servers, "abc"))
    group.settle("abc")
    group.wait_for_stage("stable")
    moved = {key for key, owner in first.locate(OLD).items() if owner == "c"}
    write_all(first, pick(NEW, moved))
    reload(first, pick(servers, "ab"))
    group.settle("ab")
    group.wait_for_stage("stable")
    fresh = pick(NEW, sorted(moved)[:20])
    write_all(first, fresh)

    first.stop()
    joiner = group.add(pick(servers, "ab"), POLICIES["no handover"])
    assert read_all(joiner, OLD) == pick(OLD, set(OLD) - moved) | fresh


@pytest.mark.parametrize("lack", ["pool", "secret"])
@pytest.mark.parametrize("lacker_leads", [False, True])
def test_a_change_waits_for_a_member_whose_file_lacks_something(group, servers, lack, lacker_leads):
    group.start(2, pick(servers, "ab"), HANDOVER)
    lacker, editor = group if lacker_leads else reversed(group.proxies)
    write_all(editor, OLD)

    def edit(proxy, number):
        if lack == "secret":
            return reload(
                proxy, pool={"hash": "siphash", "hash_key": f"5ec2e7{number}" * 4 + "abcd"}
            )
        extra = f"[pool extra{number}]\nprefix = x:\nserver = {servers['d'].address}\n"
        return reload(proxy, text=proxy.config_text() + extra)

    def wait_for_lacker():
        cause = "lacks the hash_key of pool main" if lack == "secret" else "lacks pool extra"

        def awaited():
            return [each for each in standing(editor)["waiting_for"] if cause in each["cause"]]

        assert [is_name_of(each["name"], lacker) for each in wait_until(awaited, cause)] == [True]
        assert cause in lacker.wait_for_log("this proxy cannot follow group")
        assert standing(editor)["proposal_waits"]
        assert read_all(lacker, OLD) == OLD == read_all(editor, OLD)

    assert edit(editor, 1)
    wait_for_lacker()
    assert reload(editor, pick(servers, "abc"), pool={"hash": None, "hash_key": None})
    group.settle("abc")
    wait_until(lambda: not standing(editor)["waiting_for"])

    assert edit(editor, 2)
    wait_for_lacker()
    lacker.servers = editor.servers
    edit(lacker, 2)
    assert group.settle()["change"] == 3
    wait_until(lambda: group.member(lacker)["fingerprints"] == group.member(editor)["fingerprints"])
    assert read_all(lacker, OLD) == OLD
    stored = b"".join(group.etcd.items(PREFIX).values())
    assert b"5ec2e7" not in stored and b"XsLn" not in stored


def test_a_joiner_without_the_old_secret_waits_for_the_handover_to_end(group, servers):
    def secret(digit):
        return HANDOVER | {"hash": "siphash", "hash_key": digit * 32}

    first, restarted = group.start(2, pick(servers, "ab"), secret("1"))
    for proxy in group:
        reload(proxy, pool=secret("2"))
    group.wait_for_stage("moving")
    write_all(first, OLD)
    restarted.stop()
    restarted.start()
    assert "hash_key" in restarted.wait_for_log("cannot serve")
    reload(first, pool={"handover": "1s"})
    group.wait_for_stage("stable")
    assert read_all(restarted, OLD) == OLD


def test_a_start_with_the_old_secret_rolls_nothing_back(group, servers):
    [proxy] = group.start(1, pick(servers, "ab"), {"hash": "siphash", "hash_key": "1" * 32})
    write_all(proxy, OLD)
    reload(proxy, pool={"hash_key": "2" * 32})
    wait_until(lambda: group.settle()["change"] == 1)
    group.wait_for_stage("stable")
    proxy.stop()
    late = group.add(pick(servers, "ab"), {"hash": "siphash", "hash_key": "1" * 32})
    late.wait_for_log("lacks the hash_key of pool main")
    time.sleep(1)  # five leases, in which nothing may happen
    reload(late, pool={"hash_key": "2" * 32})
    with late.client() as client:
        wait_until(lambda: client.command("get absent") == b"END", "it to serve")
    assert read_all(late, OLD) == OLD


def two_pools(group, servers, ports, one, two):
    lines = ["[proxy]", "admin = {admin}", f"etcd = {group.etcd.urls[0]}"]
    lines += ["listen = {listen} pool=one", f"listen = {ports['two']} pool=two"]
    for pool, names in (("one", one), ("two", two)):
        lines += [f"[pool {pool}]", "timeout = 20s"]
        lines += [f"server = {servers[name].address} name={name}" for name in names]
    return "\n".join(lines) + "\n"


def start_two_pools(group, servers, start_proxy, *pools):
    """Both pools get the same keys, each with its own values. Returns each proxy's ports."""
    ports = [{"two": f"127.0.0.1:{free_port()}"} for _ in range(2)]
    for each in ports:
        group.proxies.append(start_proxy(text=two_pools(group, servers, each, *pools)))
        each["one"] = group[-1].address
    group.settle()
    for pool, items in (("one", OLD), ("two", NEW)):
        with Client(ports[0][pool]) as client:
            client.set_many(items)
    return ports


def test_pools_that_swap_servers_never_show_each_others_values(group, servers, start_proxy):
    ports = start_two_pools(group, servers, start_proxy, "a", "b")
    done, own = threading.Event(), {"one": OLD, "two": NEW}

    def find_foreign(pool, address):
        items, foreign = pick(own[pool], list(OLD)[:20]), []
        stores = b"".join(
            b"set %s 0 0 %d\r\n%s\r\n" % (k.encode(), len(v), v) for k, v in items.items()
        )
        with Client(address) as client:
            while not done.is_set():
                found = client.get_many(items)
                foreign += [key for key, value in found.items() if value != items[key]]
                client.exchange(stores)
        return foreign

    with ThreadPoolExecutor(4) as clients:
        results = [clients.submit(find_foreign, *port) for each in ports for port in each.items()]
        try:
            # A start is not checked against the running placement, as a reload is.
            third = {"two": f"127.0.0.1:{free_port()}"}
            text = two_pools(group, servers, third, "b", "a")
            changes = group[0].http("/group").json()["change"]
            group.proxies.append(start_proxy(text=text))
            group[0].wait_for_log("has another pool's map")
            assert group[0].http("/group").json()["change"] == changes + 1
            for pools, names in (("c", "d"), "c"), (("b", "a"), "b"):
                reload(group[2], text=two_pools(group, servers, third, *pools))
                group.settle(names)
                group.wait_for_stage("stable")
        finally:
            done.set()
    assert not any(result.result() for result in results)


def test_pools_on_ports_of_their_own_change_as_one(group, servers, start_proxy):
    ports = start_two_pools(group, servers, start_proxy, "a", "c")
    items = {"one": OLD, "two": NEW}
    assert reload(group[0], text=two_pools(group, servers, ports[0], "ab", "d"))
    group.settle("ab")
    with Client(ports[1]["two"]) as client:
        assert client.delete("key0") == b"DELETED"
    items["two"] = pick(NEW, list(NEW)[1:])
    for each in ports:
        for pool, address in each.items():
            with Client(address) as client:
                assert client.get_many(OLD) == items[pool]


def test_running_proxies_move_into_a_group_one_by_one(group, servers, start_proxy, tmp_path):
    for name in "xy":
        (folder := tmp_path / name).mkdir()
        settings = {"proxy": {"state_dir": folder}, "pool": {"timeout": "20s"}, "admin": True}
        group.proxies.append(start_proxy(pick(servers, "ab"), **settings))
    write_all(group[0], OLD)
    for proxy in group:
        proxy.reload(proxy=group.etcd.settings)
        proxy.wait_for_log("the change to `etcd` needs a restart")
        proxy.stop()
        proxy.start()
        assert all(read_all(each, OLD) == OLD for each in group)
    assert reload(group[1], pick(servers, "bc"))
    group.settle("bc")
    assert read_all(group[0], OLD) == OLD


def test_a_member_that_stops_holds_up_nothing_and_hands_on_the_lead(group, servers):
    leader, other = group.start(2, pick(servers, "ab"))
    leader.signal(signal.SIGTERM)
    assert leader.wait() == 0
    assert [is_name_of(name, other) for name in group.under("members/")] == [True]
    reload(other, pick(servers, "abc"))
    group.settle("abc")
    assert group.leader() is other and "goes on without" not in other.log


def test_groups_with_other_names_keep_apart(group, servers):
    [first] = group.start(1, pick(servers, "ab"))
    stranger = group.add(pick(servers, "cd"), group="default2")
    assert reload(first, pick(servers, "abc"))
    group.settle("abc", among=[first])
    assert routed_to(stranger) == set("cd")


@pytest.mark.own_tls
def test_a_pool_that_has_left_the_file_keeps_its_tls(group, servers, start_memcached, start_proxy):
    """It is served until the pool has changed, which a proxy outside the group holds up."""
    secure = start_memcached(tls=authority().issue(), program=SYSTEM_MEMCACHED)
    editor, other = group.start(2, pick(servers, "a"))
    extra = f"[pool extra]\nprefix = x:\nserver = {secure.address}\ntimeout = 20s\n"
    extra += f"tls = yes\ntls_ca = {authority().cert}\n"
    for proxy in group:
        reload(proxy, text=proxy.config_text() + extra)
    wait_until(lambda: len(editor.http("/ring").json()["pools"]) == 2)
    group.settle()
    write_all(editor, {"x:k": b"v"})
    start_proxy(
        text=f"[proxy]\nlisten = {{listen}}\n[pool{other.path.read_text().split('[pool', 1)[1]}"
    )
    assert reload(editor)
    for _ in range(20):
        assert read_all(editor, ["x:k"]) == {"x:k": b"v"}
