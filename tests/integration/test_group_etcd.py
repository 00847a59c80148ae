"""Whatever happens to etcd, traffic goes on, and the group recovers."""

import json
import re
import signal
import time

import pytest
from busy import BusyLoad
from grouping import (
    PREFIX,
    Delay,
    Group,
    Network,
    delete_all,
    read_all,
    reload,
    routed_to,
    standing,
    write_all,
)
from harness import wait_until
from lateness import retry_if_past
from resizing import SlowPath, numbered, pick

pytestmark = pytest.mark.needs("meta")

HANDOVER = {"handover": "1h", "sweep": "no"}
OLD, NEW = numbered(300), numbered(300, "new")
OUT_OF_TOUCH = "out of touch with etcd"
REFUSING = "refusing the placement in etcd"


@pytest.fixture
def network(cleanup, etcd):
    """Another way to etcd."""
    return cleanup.enter_context(Network(etcd.nodes[0].address))


@pytest.mark.parametrize("harm, cure", [("freeze", "thaw"), ("kill", "restart")])
def test_traffic_goes_on_and_a_change_waits_while_etcd_is_away(group, fleet, cleanup, harm, cure):
    group.start(2, pick(fleet, "ab"), HANDOVER)
    load = cleanup.enter_context(BusyLoad(group))
    getattr(group.etcd, harm)()
    assert reload(group[1], fleet)
    load.run_on()
    assert all(routed_to(proxy) == set("ab") for proxy in group)
    getattr(group.etcd, cure)()
    assert group.settle("abc")["change"] == 1
    load.check()


def lose_etcd(group):
    group.etcd.kill()
    wait_until(lambda: not any(standing(proxy)["connected"] for proxy in group), "all to notice")


@pytest.mark.parametrize("file", ["new", "old"])
def test_editing_every_file_replaces_a_dead_server_while_etcd_is_down(group, fleet, file):
    editor, other = group.start(2, pick(fleet, "ac" if file == "old" else "bc"))
    reload(editor, pick(fleet, "ab"))
    group.settle("ab")
    group.wait_for_stage("stable")
    write_all(editor, OLD)
    kept = read_all(fleet["a"], OLD)
    lose_etcd(group)
    fleet["b"].kill()
    for proxy in group:
        reload(proxy, pick(fleet, "ac"))
    wait_until(lambda: all(routed_to(proxy) == set("ac") for proxy in group), "the change")
    assert read_all(other, kept) == kept
    assert other.http("/reload", "POST").status == 200

    group.etcd.restart()
    assert group.settle("ac")["change"] == 2
    assert all(proxy.log.count("the map has another placement") == 2 for proxy in group)


def add_c_and_lose_etcd(group, fleet, tmp_path=None):
    """With two members, which have a state_dir if there is a path for them."""
    folders = [tmp_path / name if tmp_path else None for name in ("one", "two")]
    for folder in folders:
        group.add(pick(fleet, "ab"), state_dir=folder)
    group.settle("ab")
    edit_every_file(group, fleet)
    wait_until(lambda: "origin" not in group.settle("abc"), "the group to arrive")
    saved = [folder / "group.json" for folder in folders if folder]
    wait_until(lambda: not any("origin" in path.read_text() for path in saved), "all to know")
    lose_etcd(group)


def edit_every_file(proxies, servers, by="reload"):
    for proxy in proxies:
        reload(proxy, servers) if by == "reload" else restart(proxy, servers)
    wait_until(lambda: all(routed_to(proxy) == set(servers) for proxy in proxies), "the change")


def restart(proxy, servers):
    proxy.stop()
    proxy.servers = servers
    proxy.write_config()
    proxy.start()


@pytest.mark.parametrize("etcd_returns", ["last", "first"])
@pytest.mark.parametrize("has_state_dir", [False, True])
def test_an_edit_back_without_etcd_outlasts_a_restart(
    group, fleet, tmp_path, has_state_dir, etcd_returns
):
    add_c_and_lose_etcd(group, fleet, tmp_path if has_state_dir else None)
    edit_every_file(group, pick(fleet, "ab"))
    group.wait_for_stage("stable")
    for proxy in group:
        proxy.stop()
    since = len(group[0].log)
    if etcd_returns == "first":
        group.etcd.restart()
    for proxy in group:
        proxy.start()
    if etcd_returns == "last":
        for proxy in group:
            assert "in its file" in proxy.wait_for_log("starting without etcd")
        group.etcd.restart()
    assert group.settle("ab")["change"] == 2
    assert "differs from the group's" not in group[0].log[since:]


def test_an_edit_back_without_etcd_needs_no_reload(group, fleet):
    add_c_and_lose_etcd(group, fleet)
    edit_every_file(group, pick(fleet, "ab"), by="restart")
    group.etcd.restart()
    assert group.settle("ab")["change"] == 2


def test_an_edit_back_without_etcd_calls_off_a_change_that_waits(group, fleet, start_proxy):
    editor, _ = group.start(2, pick(fleet, "ab"))
    start_proxy(pick(fleet, "ab"), pool={"vnodes": 64})
    reload(editor, fleet)
    wait_until(lambda: all(standing(proxy)["change"] == 1 for proxy in group), "the proposal")
    lose_etcd(group)
    edit_every_file(group, pick(fleet, "ab"))
    group.etcd.restart()
    assert group.settle("ab")["change"] == 2


def test_an_old_file_does_not_undo_a_change_that_the_map_has_yet_to_follow(
    group, fleet, start_proxy
):
    editor, other = group.start(2, pick(fleet, "ac"))
    edit_every_file(group, pick(fleet, "ab"))
    wait_until(lambda: "origin" not in group.settle("ab"), "the group to arrive")
    outsider = start_proxy(pick(fleet, "ab"), pool={"vnodes": 64})
    reload(editor, fleet)
    wait_until(lambda: standing(other)["change"] == 2, "the proposal")
    since = len(other.log)
    restart(other, pick(fleet, "ab"))
    other.wait_for_log("differs from the group's", since=since)
    outsider.stop()
    assert group.settle("abc")["change"] == 2


def test_an_old_file_that_is_first_onto_empty_servers_rolls_nothing_back(group, fleet):
    """As after a power cut, when etcd is the last to return."""
    editor, other = group.start(2, pick(fleet, "ab"))
    reload(editor, fleet)
    wait_until(lambda: "origin" not in group.settle("abc"), "the group to arrive")
    for proxy in group:
        proxy.stop()
    group.etcd.kill()
    for server in fleet.values():
        server.kill()
        server.start()
    other.start()
    write_all(other, OLD)
    assert routed_to(other) == set("ab")
    group.etcd.restart()
    assert group.settle("abc")["change"] == 1


@pytest.mark.parametrize("undone", ["with etcd", "without etcd"])
def test_an_edit_in_state_dir_that_was_undone_rolls_nothing_back(group, fleet, tmp_path, undone):
    add_c_and_lose_etcd(group, fleet, tmp_path)
    edit_every_file(group, pick(fleet, "ab"))
    group.wait_for_stage("stable")
    sleeper, other = group
    sleeper.stop()
    if undone == "with etcd":
        group.etcd.restart()
        group.settle("ab")
    edit_every_file([other], fleet)
    group.wait_for_stage("stable")
    if undone == "without etcd":
        group.etcd.restart()
    before = group.settle("abc")
    other.stop()
    since = len(sleeper.log)
    for server in fleet.values():
        server.freeze()  # so that it hears from etcd while it knows only the map in state_dir
    sleeper.start()
    wait_until(lambda: group.member(sleeper) and standing(sleeper)["connected"], "it to join")
    for server in fleet.values():
        server.thaw()
    sleeper.wait_for_log("differs from the group's", since=since)
    assert group.settle("abc")["change"] == before["change"]


def test_one_old_file_that_is_reloaded_while_etcd_is_down_rolls_nothing_back(group, fleet):
    editor, other = group.start(2, pick(fleet, "ab"))
    reload(editor, fleet)
    group.settle("abc")
    lose_etcd(group)
    reload(other)
    other.wait_for_log("which has another file")
    since = len(other.log)
    group.etcd.restart()
    other.wait_for_log("the change is in force", "differs from the group's", since=since)
    assert group.settle("abc")["change"] == 1


def test_etcd_sees_no_key_and_does_not_grow_with_traffic(group, fleet, cleanup):
    way = cleanup.enter_context(Network(fleet["a"].address))
    other, lonely = group.start(2, fleet | {"a": way})
    wait_until(lambda: standing(lonely)["member_count"] == 2)
    write_all(other, OLD)

    def revision():
        return group.etcd.call("kv/range", {"key": "AA=="})["header"]["revision"]

    before = revision()
    way.cut("reset", lonely)
    delete_all(lonely, numbered(5000))
    wait_until(lambda: not read_all(other, OLD), "the failed deletes to count")
    assert revision() == before


def test_endpoints_fail_over(etcd_cluster, start_proxy, fleet):
    group = Group(etcd_cluster, start_proxy)
    group.start(2, pick(fleet, "ab"))
    for node, harm, names in zip(etcd_cluster.nodes, ["kill", "freeze"], ["abc", "bc"]):
        getattr(node, harm)()
        assert reload(group[1], pick(fleet, names))
        wait_until(lambda: all(routed_to(proxy) == set(names) for proxy in group), "the change")
        node.thaw() if node.running else node.start()
        etcd_cluster.wait_healthy()


def test_a_member_catches_up_after_a_compaction(group, fleet, network):
    [first] = group.start(1, pick(fleet, "ab"))
    behind = group.add(pick(fleet, "ab"), etcd=f"http://{network.address}")
    group.settle()
    network.cut()
    reload(first, fleet)
    first.wait_for_log(f":{behind.port}, which has another file")
    group.etcd.compact()
    network.mend()
    group.settle("abc")


def test_the_members_put_back_what_a_wiped_etcd_has_lost(group, fleet):
    editor, other = group.start(2, pick(fleet, "ab"), HANDOVER)
    write_all(editor, OLD)
    reload(editor, pick(fleet, "bc"))
    before = group.settle("bc")
    group.etcd.wipe()
    assert group.settle("bc")["proposed"] == before["proposed"]
    assert read_all(other, OLD) == OLD
    assert not reload(other)


@pytest.mark.parametrize("memory", ["process", "state_dir"])
def test_a_stranger_that_is_first_into_a_wiped_etcd_rolls_nothing_back(
    group, fleet, tmp_path, memory
):
    member = group.add(pick(fleet, "ab"), HANDOVER, state_dir=tmp_path)
    group.settle("ab")
    write_all(member, OLD)
    reload(member, pick(fleet, "bc"))
    before = group.settle("bc")
    assert read_all(member, OLD) == OLD
    member.freeze() if memory == "process" else member.stop()
    group.etcd.wipe()
    stranger = group.add(pick(fleet, "ab"), HANDOVER)
    founding = wait_until(lambda: group.agreement, "its file")
    # It has been through more than the group, which gives it no right.
    group.etcd.put(PREFIX + "placement", json.dumps(founding | {"serial": 100}))
    deleted, kept = list(OLD)[:100], pick(OLD, list(OLD)[100:])
    delete_all(stranger, deleted)

    member.thaw() if memory == "process" else member.start()
    assert group.settle("bc")["founded"] == before["founded"]
    for proxy in group:
        assert read_all(proxy, OLD) == kept


def test_a_forgotten_state_dir_does_not_override_a_settled_group(group, fleet, tmp_path):
    sleeper = group.add(pick(fleet, "ab"), state_dir=tmp_path)
    group.settle()
    sleeper.stop()
    group.etcd.delete(PREFIX, prefix=True)
    group.add(fleet)
    agreement = group.settle("abc")
    saved, day = json.loads((tmp_path / "group.json").read_text()), 86400 * 10**6
    (tmp_path / "group.json").write_text(
        json.dumps(saved | {"founded": saved["founded"] - 2 * day})
    )
    group.etcd.put(
        PREFIX + "placement", json.dumps(agreement | {"founded": saved["founded"] - day})
    )

    sleeper.servers = fleet
    sleeper.write_config()
    sleeper.start()
    assert group.settle("abc")["change"] == 0


def test_a_late_write_takes_back_nothing(group, fleet, cleanup):
    delay = cleanup.enter_context(Delay(group.etcd))
    proxy = group.add(pick(fleet, "ab"), HANDOVER, etcd=f"http://{delay.address}")
    group.settle()
    delay.hold("members/")
    reload(proxy, fleet)
    group.settle("abc")
    delay.deliver()
    assert group.member(proxy)["change"] == 1


def test_a_late_write_is_fenced_in_a_wiped_etcd_too(group, fleet, cleanup):
    """Its revisions start from 1 again, far below the one that the member last wrote at."""
    delay = cleanup.enter_context(Delay(group.etcd))
    for _ in range(20):
        group.etcd.put("/elsewhere", "")
    group.add(fleet, etcd=f"http://{delay.address}")
    group.settle()
    delay.hold("members/", unless_under=group.etcd.leases())
    group.etcd.wipe()
    group.settle()
    assert not group.etcd.call("kv/txn", delay.held).get("succeeded")


def test_a_member_that_stops_while_it_joins_leaves_no_key(group, fleet, cleanup):
    group.start(1, fleet)
    path = cleanup.enter_context(SlowPath(group.etcd.nodes[0]))
    proxy = group.add(fleet, etcd=f"http://{path.address}")
    group.settle()
    rejoining = path.hold("lease/grant")  # an earlier write of its key must not be caught
    group.end_lease(group.member(proxy)["name"])
    rejoining.wait()
    joined = path.hold('"succeeded":true.*response_put')
    rejoining.release()
    joined.wait()
    assert group.member(proxy)
    due = time.monotonic() + 0.5  # a goodbye may take a second
    proxy.signal(signal.SIGTERM)
    proxy.wait_for_log("draining")
    joined.release()
    retry_if_past(due, "etcd's answer was held for longer than a goodbye may take")
    assert proxy.wait() == 0 and not group.member(proxy)


def test_a_start_without_etcd_follows_the_map_whatever_its_file(group, fleet, network):
    [first] = group.start(1, pick(fleet, "ab"), HANDOVER)
    write_all(first, OLD)
    reload(first, fleet)
    group.settle("abc")
    network.cut()
    late = group.add(pick(fleet, "ab"), HANDOVER, etcd=f"http://{network.address}")
    deleted, kept = list(OLD)[:100], pick(OLD, list(OLD)[100:])
    assert delete_all(late, deleted) == {b"DELETED"}
    assert "starting without etcd" not in late.log
    assert read_all(first, OLD) == kept == read_all(late, OLD)

    assert "by the placement in its file" in late.wait_for_log("starting without etcd")
    late.wait_for_log(f":{first.port}, which has another file")
    network.mend()
    assert group.settle("abc")["change"] == 1
    assert first.log.count("the map has another placement") == 1


def test_a_lone_start_without_etcd_goes_by_state_dir(group, fleet, tmp_path):
    [editor] = group.start(1, pick(fleet, "ab"))
    saver = group.add(pick(fleet, "ab"), state_dir=tmp_path)
    reload(editor, fleet)
    group.settle("abc")
    write_all(editor, OLD)
    for proxy in group:
        proxy.stop()
    group.etcd.kill()

    saver.start()
    assert "by the placement in state_dir" in saver.wait_for_log("starting without etcd")
    assert read_all(saver, OLD) == OLD and not standing(saver)["proposal_waits"]
    assert routed_to(saver) == set("abc")


def spoilt(good):
    """Values for the key `placement`, each with what the log says of it."""
    yield "{", "not a JSON object with a format"
    yield json.dumps(good | {"format": 3}), "in format 3, and this release reads only up to 2"
    yield json.dumps(good | {"format": 1}), "names a placement that it lacks"
    yield json.dumps(good | {"serial": "one"}), "Expected integer"
    yield json.dumps(good | {"serial": -1}), "out of range"
    yield json.dumps(good | {"proposed": 1}), "no list of files"
    yield json.dumps(good | {"pools": []}), "has no pool"
    yield re.sub(r'"lease_ms": \d+', '"lease_ms": 1', json.dumps(good)), "out of range"
    yield json.dumps(good).replace('"replicas": 1', '"replicas": 99'), "out of range"


def test_a_malformed_or_newer_placement_is_refused(group, fleet):
    group.start(2, pick(fleet, "ab"))
    write_all(group[0], OLD)
    good = group.agreement
    for value, message in spoilt(good):
        marks = [len(proxy.log) for proxy in group]
        group.etcd.put(PREFIX + "placement", value)
        for proxy, since in zip(group, marks):
            assert message in proxy.wait_for_log(REFUSING, since=since)
            assert read_all(proxy, OLD) == OLD
    reload(group[1], fleet)
    assert group.etcd.get(PREFIX + "placement").decode() == value

    group.etcd.delete(PREFIX + "placement")
    wait_until(lambda: group.agreement, "the members to put theirs back")
    assert group.settle("abc")["founded"] == good["founded"]


def test_rubbish_in_the_other_keys_harms_nobody(group, fleet):
    group.start(2, pick(fleet, "ab"))
    write_all(group[0], OLD)
    address = fleet["a"].address
    keys = ["placement/leader", f"placement/owed/{address}", f"placement/helper/{address}"]
    keys += ["placement/owed/", "debts/", "debts/x", "lost/x/y", "seats", b"debts/\xff/\xfe"]
    for value in ("", "[]", '{"name": 1, "withhold": 1}', b"\xff"):
        for key in keys:
            group.etcd.put(
                PREFIX.encode() + (key if isinstance(key, bytes) else key.encode()), value
            )
    group.etcd.delete(PREFIX.encode() + keys[-1])
    reload(group[1], fleet)
    wait_until(lambda: all(routed_to(proxy) == set("abc") for proxy in group), "the change")


def test_the_group_goes_on_without_members_that_are_dead_or_cut_off(group, fleet, network):
    leader, other = group.start(2, pick(fleet, "ab"))
    lonely = group.add(pick(fleet, "ab"), etcd=f"http://{network.address}")
    group.settle()
    write_all(other, OLD)
    names = [group.member(proxy)["name"] for proxy in (leader, lonely)]
    leader.kill()
    network.cut("black hole")
    reload(other, fleet)
    [awaited] = wait_until(lambda: standing(other)["waiting_for"], "whom it waits for")
    assert awaited["name"].endswith(f":{lonely.port}") and routed_to(other) == set("ab")
    for name in names:
        group.end_lease(name)
    other.wait_for_log("the change goes on without")
    group.settle("abc", among=[other])

    assert {read_all(lonely, OLD) == OLD, read_all(other, OLD) == OLD} == {True}
    with lonely.client() as client:
        assert {client.set(key, "mine", verb="add") for key in OLD} == {b"NOT_STORED"}
    write_all(lonely, NEW)
    assert read_all(other, NEW) == NEW and routed_to(lonely) == set("abc")
    lonely.wait_for_log(OUT_OF_TOUCH)
    network.mend()
    lonely.wait_for_log("etcd answers again")
    assert group.settle("abc")["change"] == 1


@pytest.mark.slow
def test_going_on_without_a_member_gives_no_keys_to_a_dead_server(group, fleet, start_proxy):
    [leader] = group.start(1, pick(fleet, "ab"))
    outsider = start_proxy(pick(fleet, "ab"), pool={"vnodes": 64})
    write_all(leader, OLD)
    fleet["c"].kill()
    reload(leader, fleet)
    leader.wait_for_log(f":{outsider.port}, which has another file")
    time.sleep(6)  # longer than the leader's patience
    assert routed_to(leader) == set("ab")
    fleet["c"].start()
    group.settle("abc")
    assert read_all(outsider, OLD) == OLD
