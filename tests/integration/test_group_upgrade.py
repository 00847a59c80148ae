"""
A group of release 0.2.0 opens. data/etcd-1.json is what two such members kept in etcd: never change
it. They began on servers a and b without `handover`, added c, and removed it again, which left
watermarks. Then they began an hour's hand-over to a and d, which one member's file never had.
"""

import ctypes
import json
import re
from pathlib import Path

import pytest
from grouping import PREFIX, delete_all, read_all, reload, routed_to, standing, write_all
from harness import wait_until
from resizing import holders, numbered, pick
from test_map import map_on

pytestmark = pytest.mark.needs("meta")

RECORDING = (Path(__file__).parent / "data/etcd-1.json").read_text()
OLD = numbered(600)
HANDOVER = {"handover": "1h", "sweep": "no"}


def file_id(pools):
    """As that release made it."""
    digest = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    digest.argtypes, digest.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    pools = [{k: v for k, v in pool.items() if k != "discovered"} for pool in pools]
    text = json.dumps(pools, separators=(",", ":"), sort_keys=True).encode()
    return f"{digest(text, len(text)):016x}"


def recorded_keys(servers):
    """With these servers' addresses, and the ids of files that follow from those."""
    recorded = json.loads(RECORDING)
    addresses = {was: servers[name].address for name, was in recorded["servers"].items()}
    text = re.sub(r"127\.0\.0\.1:\d+", lambda found: addresses[found[0]], RECORDING)
    keys = json.loads(text)["keys"]
    then, now = (each["placement"]["placements"].values() for each in (recorded["keys"], keys))
    ids = dict(zip(map(file_id, then), map(file_id, now)))
    for entry in keys["placement"]["proposed"]:
        entry[0] = ids[entry[0]]
    return keys


class Past:
    """The servers and etcd as that group left them. `fresh` is what it would have served."""

    def __init__(self, group, servers, start_proxy):
        self.group, self.keys = group, recorded_keys(servers)
        locator = start_proxy(pick(servers, "abc"), pool={"vnodes": 64}, proxy={"group": "other"})
        moved = sorted(key for key, owner in locator.locate(OLD).items() if owner == "c")
        locator.stop()
        locator.servers = pick(servers, "ab")
        locator.write_config()
        self.owners = locator.locate(OLD)
        self.hidden, rewritten = moved[20:], dict.fromkeys(moved[:20], b"new")
        self.fresh = pick(OLD, OLD.keys() - self.hidden) | rewritten

        def store(items):
            for name in "ab":
                write_all(servers[name], {k: v for k, v in items.items() if self.owners[k] == name})

        store(OLD)
        self._take_tokens(self.keys["placement"]["marks"][1], servers)
        store(rewritten)
        self._take_tokens(self.keys["placement"]["marks"][0], servers)

    @staticmethod
    def _take_tokens(mark, servers):
        for server in servers.values():
            if server.address in mark["tokens"]:
                with server.client() as client:
                    client.set("token", "x")
                    mark["tokens"][server.address] = client.command("mg token c")[4:].decode()

    def restore(self, with_members=False):
        for key, value in self.keys.items():
            if with_members or not key.startswith(("members/", "placement/leader")):
                self.group.etcd.put(PREFIX + key, json.dumps(value))


@pytest.fixture
def servers(start_memcached):
    return {name: start_memcached() for name in "abcd"}


@pytest.fixture
def past(group, servers, start_proxy):
    return Past(group, servers, start_proxy)


def wait_for_hits(proxy, items):
    """A server is not read while its old copies are deleted."""

    def has_all():
        found = read_all(proxy, OLD)
        assert found.items() <= items.items()
        return found == items

    wait_until(has_all, "every hit")


@pytest.mark.parametrize(
    "names, pool", [("ad", HANDOVER), ("ab", {})], ids=["new file", "old file"]
)
def test_the_placement_the_handover_and_the_watermarks_are_taken_over(
    group, servers, past, names, pool
):
    past.restore()
    proxy = group.add(pick(servers, names), pool, awaits_map=False)
    wait_for_hits(proxy, past.fresh)
    assert not any(holders(servers, past.hidden).values())
    assert group.settle("ad")["change"] == 3 and standing(proxy)["stage"] == "moving"
    assert standing(proxy)["file_differs"] == (names == "ab")
    wait_until(lambda: not group.under("seats/"), "the obsolete keys to go")

    proxy.stop()
    proxy.start()
    assert group.settle("ad")["change"] == 3
    assert read_all(proxy, OLD) == past.fresh


def test_nothing_changes_while_a_member_of_that_release_is_listed(group, servers, past):
    past.restore(with_members=True)
    proxy = group.add(pick(servers, "ad"), HANDOVER, awaits_map=False)
    wait_for_hits(proxy, past.fresh)
    assert not reload(proxy, pick(servers, "acd"))
    old = [name for name in group.under("members/") if f"members/{name}" in past.keys]
    assert [each["name"] for each in standing(proxy)["waiting_for"]] == old
    assert "step" not in group.member(proxy) and "later release" in group.member(proxy)["problem"]

    group.etcd.delete(f"{PREFIX}members/{old[0]}")
    wait_until(lambda: len(standing(proxy)["waiting_for"]) == 1)
    assert group.agreement == past.keys["placement"] and routed_to(proxy) == set("ad")
    for key in f"members/{old[1]}", "placement/leader":
        group.etcd.delete(PREFIX + key)
    group.settle("acd")
    assert read_all(proxy, OLD) == past.fresh


@pytest.mark.parametrize("folder", ["debts", "lost"])
def test_a_server_that_has_missed_writes_is_cleaned(group, servers, past, folder):
    address = servers["b"].address
    past.keys |= {f"{folder}/{address}/gone": {}, f"placement/owed/{address}": {"withhold": True}}
    past.restore()
    proxy = group.add(pick(servers, "ad"), HANDOVER, awaits_map=False)
    wait_for_hits(proxy, {k: v for k, v in past.fresh.items() if past.owners[k] == "a"})
    wait_until(lambda: not read_all(servers["b"], OLD), "the server to be cleaned")
    wait_until(lambda: len(group.under("")) == 3, "the placement, the leader and one member")


@pytest.mark.parametrize("stage, goal", [("learning", "ab"), ("switching", "ad")])
def test_a_change_that_was_under_way_is_carried_through(group, servers, past, stage, goal):
    past.keys["placement"] |= {"stage": stage, "untried": False}
    past.restore()
    proxy = group.add(pick(servers, "ad"), HANDOVER, awaits_map=False)
    group.settle(goal)
    wait_for_hits(proxy, past.fresh)


def test_the_agreement_in_state_dir_opens_without_etcd(group, servers, past, tmp_path):
    (tmp_path / "group.json").write_text(json.dumps(past.keys["placement"] | {"group": "default"}))
    group.etcd.kill()
    proxy = group.add(pick(servers, "ab"), state_dir=tmp_path)
    wait_for_hits(proxy, past.fresh)
    assert delete_all(proxy, past.fresh) == {b"DELETED"}
    assert map_on(servers["d"])["stage"] == "moving"
    group.etcd.restart()
    assert group.settle("ad")["change"] == 3


def test_a_member_with_a_mirror_converts_the_agreement(group, servers, past, start_memcached):
    past.restore(with_members=True)
    proxy = group.add(pick(servers, "ad"), HANDOVER, awaits_map=False)
    proxy.pool_settings["mirror"] = "trial"
    reload(proxy, text=f"{proxy.config_text()}[pool trial]\nserver = {start_memcached().address}\n")
    for key in past.keys:
        if key.startswith(("members/", "placement/leader")):
            group.etcd.delete(PREFIX + key)
    wait_until(lambda: group.agreement["format"] == 2, "the conversion")


def test_the_old_agreement_does_not_replace_a_saved_map(group, servers, past, connect, tmp_path):
    past.restore(with_members=True)
    proxy = group.add(pick(servers, "ad"), HANDOVER, state_dir=tmp_path / "state", awaits_map=False)
    wait_for_hits(proxy, past.fresh)
    assert connect(proxy).command("flush_all 3") == b"OK"
    proxy.stop()
    for server in servers.values():
        connect(server).delete("mcring:map:default")
    proxy.start()
    wait_until(lambda: not any(holders(servers, past.fresh).values()), "the flush")
