"""Whatever happens to etcd, traffic goes on, and the group recovers."""

import json
import os
import signal
import time

import pytest
from busy import BusyLoad
from grouping import (
    LEASE,
    PREFIX,
    Delay,
    Group,
    delete_all,
    Network,
    is_name_of,
    read_all,
    reload,
    routed_to,
    write_all,
)
from harness import wait_until
from resizing import SlowPath, numbered, pick

HANDOVER = {"handover": "1h"}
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
    group.wait_for_stage("learning")
    wait_until(lambda: [each for each in group.awaited() if is_name_of(each["name"], behind)])
    group.etcd.compact()
    network.mend()
    group.settle("abc")


def test_the_members_put_back_what_a_wiped_etcd_has_lost(group, fleet):
    editor, other = group.start(2, pick(fleet, "ab"), HANDOVER)
    write_all(editor, OLD)
    reload(editor, pick(fleet, "bc"))
    before = group.settle("bc")
    group.etcd.wipe()
    assert group.settle("bc") == before
    assert read_all(other, OLD) == OLD
    assert not reload(other)


@pytest.mark.parametrize("memory", ["process", "state_dir"])
def test_a_stranger_that_is_first_into_a_wiped_etcd_rolls_nothing_back(
    group, fleet, tmp_path, memory
):
    member = group.add(pick(fleet, "ab"), HANDOVER, state_dir=tmp_path)
    write_all(member, OLD)
    reload(member, pick(fleet, "bc"))
    before = group.settle("bc")
    assert read_all(member, OLD) == OLD
    member.freeze() if memory == "process" else member.stop()
    group.etcd.wipe()
    stranger = group.add(pick(fleet, "ab"), HANDOVER)
    founding = group.settle("ab", among=[stranger])
    # It has been through more than the group, which gives it no right.
    group.etcd.put(PREFIX + "placement", json.dumps(founding | {"serial": 100}))
    deleted, kept = list(OLD)[:100], pick(OLD, list(OLD)[100:])
    delete_all(stranger, deleted)

    member.thaw() if memory == "process" else member.start()
    assert group.settle("bc")["founded"] == before["founded"]
    for proxy in group:
        wait_until(lambda: read_all(proxy, OLD) == kept, "the stranger's deletes to count")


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


def test_a_late_write_takes_back_no_acknowledgement(group, fleet, cleanup):
    delay = cleanup.enter_context(Delay(group.etcd))
    proxy = group.add(pick(fleet, "ab"), HANDOVER, etcd=f"http://{delay.address}")
    group.settle()
    delay.hold("members/")
    reload(proxy, fleet)
    step = group.settle("abc")["step"]
    delay.deliver()
    assert group.member(proxy)["step"] == step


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


def test_a_member_that_stops_while_it_joins_leaves_no_seat(group, fleet, cleanup):
    group.start(1, fleet)
    path = cleanup.enter_context(SlowPath(group.etcd.nodes[0]))
    proxy = group.add(fleet, etcd=f"http://{path.address}")
    group.settle()
    seated = path.hold('"succeeded":true.*response_put.*response_put')
    group.end_lease(group.member(proxy)["name"])
    seated.wait()
    signalled = time.monotonic()
    proxy.signal(signal.SIGTERM)
    wait_until(lambda: len(os.listdir(f"/proc/{proxy.pid}/task")) == 1, "the workers to end")
    seated.release()
    assert proxy.wait() == 0
    has_seat = any(is_name_of(name, proxy) for name in group.under("seats/"))
    if has_seat and time.monotonic() > signalled + 0.5:
        pytest.skip("etcd took longer than a goodbye may")
    assert not has_seat


def test_a_late_write_brings_back_no_debt(group, fleet, cleanup):
    delay = cleanup.enter_context(Delay(group.etcd))
    proxy = group.add(fleet, etcd=f"http://{delay.address}")
    group.settle()
    group.etcd.put(f"{PREFIX}members/other", "{}")
    group.etcd.put(f"{PREFIX}debts/{fleet['a'].address}/other", '{"relayed": false}')
    wait_until(lambda: group.under("placement/owed/"), "the other's debt to be known")

    def claims():
        return [name for name in group.under("debts/") if is_name_of(name, proxy)]

    delay.hold("debts/")
    fleet["a"].kill()
    wait_until(claims, "the second try")
    fleet["a"].start()
    wait_until(lambda: not claims(), "the claim to be withdrawn")
    delay.deliver()
    assert not claims()


def test_a_start_without_etcd_costs_no_hit_if_the_placement_is_the_same(group, fleet, network):
    [first] = group.start(1, fleet, {"replicas": 2})
    network.cut()
    late = group.add(fleet, {"replicas": 2}, etcd=f"http://{network.address}")
    with late.client() as client:
        client.command("flush_all")
    write_all(late, OLD)
    delete_all(fleet["a"], OLD)
    assert read_all(late, OLD) == OLD  # which copies them back
    network.mend()
    group.settle()
    assert "without this proxy" not in late.log and "lately copied" not in late.log
    assert read_all(first, OLD) == OLD


def test_a_start_without_etcd_makes_up_for_the_handover_that_it_missed(group, fleet, network):
    [first] = group.start(1, pick(fleet, "ab"), HANDOVER)
    write_all(first, OLD)
    reload(first, fleet)
    group.settle("abc")
    network.cut()
    late = group.add(fleet, HANDOVER, etcd=f"http://{network.address}")
    deleted, kept = list(OLD)[:100], pick(OLD, list(OLD)[100:])
    delete_all(late, deleted)
    network.mend()
    group.settle()
    wait_until(lambda: read_all(first, OLD) == kept, "its deletes to reach the previous owners")


def test_a_member_that_was_away_takes_back_what_it_copied(group, fleet, network):
    [first] = group.start(1, pick(fleet, "ab"), {"replicas": 2})
    reload(first, pick(fleet, "a"), pool={"replicas": 1})
    group.settle("a")
    group.wait_for_stage("stable")
    write_all(fleet["b"], OLD)  # a former replica, which the group's deletes no longer reach
    network.cut()
    late = group.add(pick(fleet, "ab"), {"replicas": 2}, etcd=f"http://{network.address}")
    assert read_all(late, OLD) == OLD
    wait_until(lambda: read_all(first, OLD), "the copies")
    network.mend()
    wait_until(lambda: not read_all(first, OLD), "the copies to go")


def test_a_start_without_etcd_goes_by_state_dir_or_else_the_file(group, fleet, tmp_path):
    [editor] = group.start(1, pick(fleet, "ab"))
    saver = group.add(pick(fleet, "ab"), state_dir=tmp_path)
    reload(editor, fleet)
    group.settle("abc")
    group.wait_for_stage("stable")
    write_all(editor, OLD)
    saver.stop()
    group.etcd.kill()

    saver.start()
    assert "by the placement in state_dir" in saver.wait_for_log("starting without etcd")
    assert read_all(saver, OLD) == OLD
    bare = group.add(pick(fleet, "ab"))
    assert "by the placement in its file" in bare.wait_for_log("starting without etcd")
    assert routed_to(bare) == set("ab")
    write_all(bare, NEW)

    group.etcd.restart()
    assert group.settle("abc")["change"] == 1
    wait_until(lambda: read_all(editor, NEW).items() <= NEW.items(), "the old values to go")


def spoilt(good):
    """Values for the key `placement`, each with what the log says of it."""
    yield "{", "not a JSON object with a format"
    yield json.dumps(good | {"format": 2}), "in format 2, and this release reads only up to 1"
    yield json.dumps(good | {"stage": "resting"}), "its stage is unknown"
    yield json.dumps(good | {"step": "one"}), "Expected integer"
    yield json.dumps(good | {"step": -1}), "out of range"
    yield json.dumps(good | {"current": "0"}), "names a placement that it lacks"
    yield json.dumps(good | {"marks": [1]}), "bad watermark"
    yield json.dumps(good).replace('"vnodes": 64', '"vnodes": 65'), "does not match its checksum"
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
    group.give_up_on("whoever-was-here-before")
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


@pytest.mark.slow
def test_the_group_goes_on_without_members_that_are_dead_or_cut_off(group, fleet, network):
    leader, other, dead = group.start(3, pick(fleet, "ab"), HANDOVER)
    lonely = group.add(pick(fleet, "ab"), HANDOVER, etcd=f"http://{network.address}")
    group.settle()
    write_all(other, OLD)
    leader.kill()
    dead.kill()
    network.cut("black hole")
    began = time.monotonic()
    reload(other, fleet)
    wait_until(lambda: len(group.awaited()) == 3, "the notice of whom it waits for")
    assert routed_to(other) == set("ab")
    group.settle("abc", among=[other])
    assert LEASE < time.monotonic() - began < 25

    # It serves by the last placement, so its writes go to the old owners.
    assert OUT_OF_TOUCH in lonely.log and routed_to(lonely) == set("ab")
    assert read_all(other, OLD) == OLD
    written = pick(NEW, list(NEW)[:200])
    write_all(lonely, written)
    network.mend()
    group.settle("abc")
    assert "etcd answers again" in lonely.wait_for_log("etcd answers again")
    untouched = pick(OLD, list(OLD)[200:])
    for proxy in (other, lonely):
        wait_until(lambda: read_all(proxy, written).items() <= NEW.items(), "old values to go")
        wait_until(lambda: read_all(proxy, untouched) == untouched, "the rest to be hits")


@pytest.mark.slow
def test_the_first_member_back_after_every_lease_has_ended_waits_for_the_rest(group, fleet):
    first, last = group.start(2, pick(fleet, "ab"), HANDOVER)
    write_all(first, OLD)
    group.etcd.freeze()
    assert reload(first, fleet)
    for proxy in group:
        proxy.wait_for_log(OUT_OF_TOUCH)
    write_all(last, NEW)
    name = last.http("/group").json()["name"]
    last.freeze()
    group.etcd.thaw()
    group.end_lease(name)
    wait_until(lambda: any("vanished" in each["cause"] for each in group.awaited()), "the notice")
    assert routed_to(first) == set("ab")
    last.thaw()
    group.settle("abc")
    assert read_all(first, NEW) == NEW
