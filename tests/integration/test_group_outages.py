"""A write that one member fails to deliver leaves no stale value for any other."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grouping import PREFIX, Network, delete_all, is_name_of, read_all, reload, write_all
from harness import wait_until
from harness.etcd import encode
from outages import wait_for_health
from resizing import holders, numbered, pick
from upgrading import upgrade

QUICK = {"timeout": "300ms"}
REPLICAS = {"replicas": 2}
OLD = numbered(600)


@pytest.fixture
def network(cleanup, fleet):
    """The way to server a."""
    return cleanup.enter_context(Network(fleet["a"].address))


@pytest.fixture
def to_etcd(cleanup, group):
    """Another way to etcd."""
    return cleanup.enter_context(Network(group.etcd.nodes[0].address))


def fill(group, items):
    reload(group[0], pool={"timeout": "20s"})
    write_all(group[0], items)
    reload(group[0], pool=QUICK)


def wait_for_claim(group, proxy):
    wait_until(lambda: any(is_name_of(key, proxy) for key in group.under("debts/")), "its claim")


def wait_until_helped(group, proxy):
    wait_until(lambda: {"withhold": False} in group.under("placement/owed/").values(), "a helper")
    wait_until(lambda: not proxy.metric("mcring_server_withheld"), "it to use the server")


def wait_for_records(proxy):
    wait_until(lambda: proxy.metric("mcring_missed_writes_bytes") == 0, "the records to empty")


@pytest.mark.parametrize("policy", ["plain", "failover", "replicas", "handover"])
def test_no_deleted_key_comes_back_when_a_server_thaws(group, fleet, policy):
    pool = {"failover": {"failover": "1h"}, "replicas": REPLICAS, "handover": {"handover": "1h"}}
    deleter, reader = group.start(2, fleet, QUICK | pool.get(policy, {}))
    items = numbered(20000 if policy in ("replicas", "handover") else 3000)
    fill(group, items)
    if policy == "handover":
        reload(deleter, pick(fleet, "bc"))
        group.settle("bc")
    fleet["a"].freeze()
    delete_all(deleter, items)
    wait_until(lambda: group.under("placement/owed/"), "the debt to be known")
    reader.wait_for_log("is withheld")

    fleet["a"].thaw()
    while group.under("placement/owed/"):
        assert not read_all(reader, items)
    assert not read_all(reader, items)
    assert not any(holders(fleet, items).values())


@pytest.mark.parametrize("how", ["reset", "black hole"])
@pytest.mark.parametrize(
    "pool", [{}, REPLICAS, {"failover": "1h"}], ids=["plain", "replicas", "failover"]
)
def test_another_member_cleans_up_for_one_that_is_cut_off(group, fleet, network, how, pool):
    other, lonely = group.start(2, fleet | {"a": network}, QUICK | pool)
    reload(other, pool={"timeout": "20s"})
    write_all(other, OLD)
    deleted, kept = list(OLD)[:300], pick(OLD, list(OLD)[300:])
    network.cut(how, lonely)
    delete_all(lonely, deleted)
    wait_until(lambda: not any(holders(fleet, deleted).values()), "the keys to be deleted")

    def helpers_term():
        key = encode(f"{PREFIX}placement/helper/{network.address}")
        return [
            kv["mod_revision"] for kv in group.etcd.call("kv/range", {"key": key}).get("kvs", [])
        ]

    def is_in_use():
        flags = list(group.under("placement/owed/").values())
        return flags == [{"withhold": False}] and not other.metric("mcring_server_withheld")

    # They go on using it while more writes fail, unless a slow probe makes the helper resign.
    term = wait_until(lambda: is_in_use() and helpers_term(), "the others to use the server")
    since = len(other.log)
    for key in list(kept)[:5]:
        with lonely.client() as client:
            client.set(key, "new")
        wait_until(lambda: fleet["a"].get(key) != OLD[key], "the key to be deleted")
        del kept[key]
        wait_until(lambda: read_all(other, deleted + list(kept)) == kept, "the rest to be hits")
    assert "is withheld" not in other.log[since:] or helpers_term() != term

    with lonely.client() as client:
        client.command("flush_all")
    wait_until(lambda: not any(holders(fleet, kept).values()), "the flush")
    wait_for_records(lonely)
    network.mend()
    group.wait_until_paid()
    wait_for_health(lonely, "a", up=True)
    write_all(other, kept)
    wait_until(lambda: read_all(lonely, kept) == kept, "it to use the server again")
    wait_until(lambda: not group.under("placement/helper/") and not group.under("debts/"))


@pytest.mark.parametrize("end", ["kill", "stop"])
@pytest.mark.parametrize("debtor_leads", [False, True])
def test_a_member_that_ends_with_records_leaves_nothing_stale(
    group, fleet, network, end, debtor_leads
):
    group.start(2, fleet | {"a": network}, QUICK | REPLICAS)
    debtor, other = group if debtor_leads else reversed(group.proxies)
    fill(group, OLD)
    reload(other, pool={"timeout": "20s"})
    deleted, kept = list(OLD)[:300], pick(OLD, list(OLD)[300:])
    network.cut()
    delete_all(debtor, deleted)
    wait_for_claim(group, debtor)
    other.wait_for_log("is withheld")
    name = group.member(debtor)["name"]
    getattr(debtor, end)()
    network.mend()
    wait_for_health(other, "a", up=True)
    assert not read_all(other, deleted)

    group.end_lease(name)
    other.wait_for_log("is no longer withheld")
    assert read_all(other, OLD) == kept
    assert read_all(group.add(other.servers, REPLICAS), OLD) == kept


@pytest.mark.parametrize("policy", ["replicas", "handover"])
@pytest.mark.parametrize("loss", ["flush", "kill"])
def test_copies_go_when_their_source_lost_keys(group, fleet, network, to_etcd, policy, loss):
    pool = REPLICAS if policy == "replicas" else {"handover": "1h"}
    healthy = pick(fleet, "bc")
    [debtor] = group.start(1, fleet | {"a": network}, pool)
    other = group.add(debtor.servers, pool, etcd=f"http://{to_etcd.address}")
    write_all(other, OLD)
    at_risk, name = set(read_all(fleet["a"], OLD)), group.member(debtor)["name"]
    if policy == "handover":
        reload(debtor, healthy)
        group.settle("bc")
    to_etcd.cut()  # or `other` would clean up before the test has had it copy
    network.cut("reset", debtor)
    if loss == "flush":
        with debtor.client() as client:
            client.command("flush_all")
    else:
        delete_all(debtor, at_risk)
        wait_for_claim(group, debtor)
        debtor.kill()
    assert set(read_all(other, at_risk)) == at_risk
    assert any(holders(healthy, at_risk).values())

    to_etcd.mend()
    if loss == "kill":
        group.end_lease(name)
    wait_until(lambda: not any(holders(healthy, at_risk).values()), "the copies to go")
    kept = {} if loss == "flush" else pick(OLD, set(OLD) - at_risk)
    wait_until(lambda: read_all(other, OLD) == kept, "the others to be the only hits")
    assert "deleting the keys that this proxy has lately copied" in other.log


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_copies_go_when_their_copier_ends_too(group, fleet, network, to_etcd, end):
    [copier] = group.start(1, fleet | {"a": network}, REPLICAS)
    debtor = group.add(copier.servers, REPLICAS, etcd=f"http://{to_etcd.address}")
    [key] = copier.keys_on("a")
    write_all(copier, {key: "old"})
    names = [group.member(each)["name"] for each in group]
    network.cut("reset", debtor)
    wait_until_helped(group, copier)
    to_etcd.cut()  # so it cannot pass the key on
    delete_all(debtor, [key])
    debtor.kill()
    with copier.client() as client:
        assert client.command(f"append {key} 0 0 1\r\n+") == b"STORED"
    assert len(holders(fleet, [key])[key]) == 2

    if end == "kill":
        wait_until(lambda: group.under("copiers/"), "its copies to be known")
    getattr(copier, end)()
    for name in names:
        group.end_lease(name)
    heir = group.add(copier.servers, REPLICAS)
    heir.wait_for_log("has gone before it could")
    group.wait_until_paid()
    assert not read_all(heir, [key]) and not group.under("copiers/")


def test_a_member_that_is_cut_off_restarts_at_the_cost_of_that_server_alone(group, fleet, network):
    other, lonely = group.start(2, fleet | {"a": network}, REPLICAS)
    write_all(other, OLD)
    [key] = other.keys_on("a")
    for _ in range(2):
        with lonely.client() as client:
            client.exchange(f"set {key} 0 0 1\r\n1\r\nincr {key} 1\r\n")
        network.cut("reset", lonely)
        wait_until_helped(group, other)
        other.freeze()
        delete_all(lonely, [key])
        lonely.stop()
        other.thaw()
        group.wait_until_paid()
        lonely = group.add(other.servers, REPLICAS)
    assert list(group.agreement["losses"]) == [network.address]
    assert read_all(other, OLD) == pick(OLD, set(OLD) - {key})


def test_a_moved_item_goes_if_its_source_leaves_with_a_missed_write(group, fleet, network):
    pool = {"handover": "1h"}
    other, lonely = group.start(2, {"a": network}, pool)
    write_all(other, {"key": "old"})
    reload(other, pick(fleet, "b"))
    group.settle("b")
    network.cut("reset", lonely)
    wait_until_helped(group, other)
    other.freeze()
    delete_all(lonely, ["key"])
    wait_until(lambda: group.under("batches/"), "the key to be passed on")
    # As if `other` had moved it, and could no longer help.
    write_all(fleet["b"], {"key": "old"})
    name = group.member(other)["name"]
    other.kill()
    group.give_up_on(name)
    reload(lonely, pick(fleet, "b"), pool={"handover": "off"})
    wait_until(lambda: not fleet["b"].get("key"), "the moved item to go")


def test_an_upgrade_of_a_copier_loses_no_hit(group, fleet, network):
    copier, lonely = group.start(2, fleet | {"a": network}, REPLICAS)
    write_all(copier, OLD)
    network.cut("reset", lonely)
    wait_until_helped(group, copier)
    [key] = copier.keys_on("a")
    with copier.client() as client:
        client.exchange(f"set {key} 0 0 1\r\n1\r\nincr {key} 1\r\n")
    wait_until(lambda: group.under("copiers/"), "its copies to be known")
    upgrade(copier)
    group.settle()
    assert group.under("copiers/") and not group.agreement["losses"]
    wait_until(lambda: read_all(copier, OLD | {key: b""}) == OLD | {key: b"2"}, "every hit")

    network.mend()
    wait_until(lambda: not group.under("copiers/"), "its key to go")


def test_a_restart_without_etcd_takes_no_old_loss_for_news(group, fleet, to_etcd, tmp_path):
    pool = {"handover": "1h"}
    [other] = group.start(1, pick(fleet, "a"), pool)
    group.etcd.put(f"{PREFIX}lost/{fleet['a'].address}/gone", "{}")
    wait_until(lambda: group.agreement["losses"], "the loss")
    wait_until(lambda: all(group.agreement["marks"][0]["tokens"].values()), "its watermark")
    group.wait_until_paid()
    write_all(other, OLD)
    reload(other, pick(fleet, "b"))
    group.settle("b")
    settings = {"etcd": f"http://{to_etcd.address}", "state_dir": tmp_path / "state"}
    group.add(other.servers, pool, **settings)
    group.settle("b")
    group[-1].stop()
    to_etcd.cut()
    mover = group.add(other.servers, pool, **settings)
    assert read_all(mover, OLD) == OLD

    to_etcd.mend()
    group.settle("b")
    assert read_all(mover, OLD) == OLD and "lately copied" not in mover.log


def test_a_failed_write_clears_what_another_member_moves(group, fleet, network, to_etcd, cleanup):
    pool, to_b = {"handover": "1h"}, cleanup.enter_context(Network(fleet["b"].address))
    [lonely] = group.start(1, {"a": network}, pool)
    other = group.add(lonely.servers, pool, etcd=f"http://{to_etcd.address}")
    write_all(other, {"key": "old"})
    reload(lonely, {"b": to_b})
    group.settle("b")
    to_etcd.cut()
    network.cut("reset", lonely)
    to_b.cut("reset", lonely)
    with lonely.client() as client:
        assert client.set("key", "new").startswith(b"SERVER_ERROR")
    to_b.mend()
    wait_until(lambda: lonely.metric("mcring_missed_writes_cleaned_total"), "b to be cleared")
    assert read_all(other, ["key"]) and fleet["b"].get("key") == b"old"

    to_etcd.mend()
    wait_until(lambda: not fleet["b"].get("key"), "the moved item to go")


def test_a_brief_partition_leaves_no_old_value_on_a_replica(group, fleet, network):
    lonely, other = group.start(2, fleet | {"a": network}, REPLICAS)
    [key] = lonely.keys_on("a")

    def was_brief():
        write_all(lonely, {key: "old"})
        since, began = len(lonely.log), time.monotonic()
        other.freeze()
        network.cut("reset", lonely)
        write_all(lonely, {key: "new"})
        lonely.wait_for_log("is withheld", since=since)
        # What an append through `other` would leave, before it could become the helper.
        for name in holders(fleet, [key])[key]:
            write_all(fleet[name], {key: "old+"})
        network.mend()
        lasted = time.monotonic() - began
        other.thaw()
        group.wait_until_paid()
        lonely.wait_for_log("is no longer withheld", since=since)
        return lasted < 0.5

    wait_until(was_brief, "a partition that is brief")
    wait_until(lambda: not holders(fleet, [key])[key], "the copy to go")


def test_a_copy_goes_if_its_source_fails_for_all_before_a_helper_has_the_key(
    group, fleet, network, to_etcd
):
    [other] = group.start(1, fleet | {"a": network}, REPLICAS)
    lonely = group.add(other.servers, REPLICAS, etcd=f"http://{to_etcd.address}")
    [key] = other.keys_on("a")
    write_all(other, {key: "old"})
    network.cut("reset", lonely)
    wait_until_helped(group, other)
    to_etcd.cut()
    delete_all(lonely, [key])
    with other.client() as client:
        assert client.command(f"append {key} 0 0 1\r\n+") == b"STORED"
        network.cut()
    wait_until(lambda: holders(fleet, [key])[key] == {"a"}, "the copy to go")


def test_a_write_at_the_owner_clears_the_stand_in_of_another_member(group, fleet, network, to_etcd):
    pool = {"failover": "1h"}
    [other] = group.start(1, fleet | {"a": network}, pool)
    lonely = group.add(other.servers, pool, etcd=f"http://{to_etcd.address}")
    [key] = other.keys_on("a")
    other.freeze()  # or it would become the helper, and end the failover
    network.cut("reset", lonely)
    wait_for_claim(group, lonely)
    wait_for_health(lonely, "a", up=False)
    to_etcd.cut()
    other.thaw()
    wait_until(lambda: group.under("placement/helper/"), "the other to have heard")

    write_all(lonely, {key: "old"})
    assert read_all(lonely, [key]) == {key: b"old"}
    write_all(other, {key: "new"})
    assert not read_all(lonely, [key])


def test_members_agree_on_a_stand_in_when_it_fails_too(group, fleet, cleanup):
    ways = {name: cleanup.enter_context(Network(fleet[name].address)) for name in fleet}
    first, second = group.start(2, ways, {"failover": "1h"})
    [key] = first.keys_on("a")

    def fail(name):
        ways[name].cut()
        for proxy in group:
            wait_for_health(proxy, name, up=False)

    fail("a")
    write_all(first, {key: "old"})
    assert read_all(second, [key]) == {key: b"old"}
    [stand_in] = holders(fleet, [key])[key]
    fail(stand_in)
    with second.client() as client:
        client.set(key, "new")
    wait_until(lambda: first.metric("mcring_server_withheld") == 2, "both to be withheld")
    ways[stand_in].mend()
    wait_until(lambda: first.metric("mcring_server_withheld") == 1, "the stand-in to return")
    assert read_all(first, [key]).get(key) != b"old"


def test_a_member_that_dies_before_it_can_report_an_outage(group, fleet, network, to_etcd):
    [other] = group.start(1, fleet | {"a": network}, QUICK)
    debtor = group.add(other.servers, QUICK, etcd=f"http://{to_etcd.address}")
    fill(group, OLD)
    lost, name = read_all(fleet["a"], OLD), group.member(debtor)["name"]
    to_etcd.cut()
    network.cut()
    delete_all(debtor, lost)
    wait_for_health(other, "a", up=False)
    debtor.kill()
    network.mend()
    group.end_lease(name)
    other.wait_for_log("was failing when")
    wait_until(lambda: group.agreement["marks"], "the watermark")
    group.wait_until_paid()
    reload(other, pool={"timeout": "20s"})
    assert read_all(other, OLD) == pick(OLD, set(OLD) - set(lost))


@pytest.mark.slow
def test_a_member_that_dies_with_records_while_etcd_is_away(group, fleet, network):
    other, debtor = group.start(2, fleet | {"a": network}, QUICK)
    fill(group, OLD)
    name = group.member(debtor)["name"]
    group.etcd.kill()
    network.cut()
    delete_all(debtor, OLD)
    wait_for_health(other, "a", up=False)
    debtor.kill()
    network.mend()
    group.etcd.restart()
    group.end_lease(name)
    other.wait_for_log("now counts as absent")
    wait_until(lambda: not group.under("lost/") and group.agreement["marks"], "the watermark")
    wait_until(lambda: not read_all(other, OLD), "the deleted keys to be hidden")
    assert fleet["a"].get(other.keys_on("a")[0])


def test_a_joiner_withholds_a_server_from_its_first_request(group, fleet, network):
    [debtor] = group.start(1, fleet | {"a": network}, QUICK | REPLICAS)
    fill(group, OLD)
    network.cut()
    delete_all(debtor, OLD)
    wait_until(lambda: group.under("placement/owed/"), "the debt to be known")
    debtor.freeze()
    network.mend()
    joiner = group.add(debtor.servers, REPLICAS)
    assert not read_all(joiner, OLD)
    assert joiner.log.index("is withheld") < joiner.log.index("serving on")


def test_racing_writes_leave_no_replicas_that_differ(group, fleet):
    group.start(3, fleet, {"replicas": 3})
    keys, barrier = [f"key{number}" for number in range(25)], threading.Barrier(3, timeout=30)
    shapes = ["set {} 0 0 1\r\n{}\r\n", "append {} 0 0 1\r\n{}\r\n", "set {} 0 0 1\r\n{}\r\n"]
    shapes += ["delete {}\r\n", "add {} 0 0 1\r\n{}\r\n", "get {}\r\n", "incr {} 1{}\r\n"]
    differing = []

    def race(index):
        with group[index].client() as client:
            for turn in range(60):
                barrier.wait()
                chosen = (shapes[(turn + index * n) % len(shapes)] for n in range(len(keys)))
                client.exchange("".join(s.format(k, index + 1) for s, k in zip(chosen, keys)))
                if barrier.wait() == 0:
                    held = [read_all(server, keys) for server in fleet.values()]
                    values = ({each[key].strip() for each in held if key in each} for key in keys)
                    differing.extend(each for each in values if len(each) > 1)

    with ThreadPoolExecutor(3) as racers:
        list(racers.map(race, range(3)))
    assert not differing


def test_a_hot_counter_with_replicas_loses_no_count(group, fleet):
    group.start(3, fleet, REPLICAS)
    write_all(group[0], {"hot": "0"})

    def count(proxy):
        with proxy.client() as client:
            return [client.command("incr hot 1") for _ in range(150)]

    with ThreadPoolExecutor(9) as counters:
        replies = sum(counters.map(count, group.proxies * 3), [])
    assert set(replies) == {b"%d" % (number + 1) for number in range(len(replies))}
    assert [int(read_all(proxy, ["hot"])["hot"]) for proxy in group] == [len(replies)] * 3
