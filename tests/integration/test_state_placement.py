"""A restart is a reload. With state_dir, that holds even if the file names no server of the map."""

import pytest
from harness import Dnsmasq, wait_until
from outages import PATIENT
from resizing import (
    HANDOVER,
    NO_HANDOVER,
    SWEEP,
    assert_on_owners_alone,
    is_switching,
    numbered,
    outcome,
    pick,
    progress,
    resize,
    wait_for_handover_to_end,
    wait_for_sweep,
)
from restarts import (
    STATE,
    crash_with_map,
    delete,
    journal_of,
    map_on,
    read,
    settle,
    start_again,
    wait_for_saved_map,
    write,
)
from test_dns import members
from upgrading import upgrade

pytestmark = pytest.mark.threads

OLD, NEW = numbered(600), numbered(600, "new")
SECRETS = ["00112233445566778899aabbccddeeff", "ffeeddccbbaa99887766554433221100"]
PLACEMENTS = {
    "ring": {},
    "ketama": {"distribution": "ketama", "hash": "fnv1a_64"},
    "modula": {"distribution": "modula", "hash": "crc32a"},
    "tuned": {"vnodes": 7, "hash_tag": "y0", "hash_skip_prefix": "k"},
    "siphash": {"hash": "siphash", "hash_key": SECRETS[0]},
}


@pytest.fixture
def start(start_proxy, fleet):
    def start(names, proxy=None, **pool):
        servers, settings = pick(fleet, names), STATE | (proxy or {})
        return start_proxy(servers, proxy=settings, pool=PATIENT | pool, admin=True)

    return start


def change(proxy, servers, **pool):
    """By a crash. Returns once the keys are moving, or have moved."""
    since = len(proxy.log)
    crash_with_map(proxy, servers, **pool)
    proxy.wait_for_log("the change is in force", since=since)
    wait_until(lambda: not is_switching(proxy), "the switch")


def unmoved(before, after):
    return {key: NEW[key] for key in NEW if before[key] == after[key]}


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("by_reload", [False, True], ids=["edited", "reloaded"])
def test_a_rollback_serves_no_old_copy(start, fleet, placement, by_reload):
    proxy = start("ab", **NO_HANDOVER, **PLACEMENTS[placement])
    write(proxy, OLD)
    change(proxy, fleet)
    settle(fleet["a"])
    write(proxy, NEW)
    grown = proxy.locate(NEW)
    if by_reload:
        resize(proxy, pick(fleet, "ab"))
    (crash_with_map if by_reload else change)(proxy, pick(fleet, "ab"))
    settle(fleet["a"])
    kept = unmoved(grown, proxy.locate(NEW))
    assert 0 < len(kept) < len(NEW)
    assert read(proxy, NEW) == kept

    late = {key: b"late" for key in list(NEW)[:300]}
    write(proxy, late)
    crash_with_map(proxy)
    assert read(proxy, NEW) == kept | late


def test_a_restart_without_a_change_costs_nothing(start, fleet):
    proxy = start("abc", replicas=2, **HANDOVER)
    write(proxy, OLD)
    settle(fleet["a"])
    epoch = wait_until(lambda: (found := map_on(fleet["a"]))["written"] and found["epoch"])
    crash_with_map(proxy)
    assert read(proxy, OLD) == OLD
    assert progress(proxy) is None
    assert map_on(fleet["a"])["epoch"] == epoch


def test_a_server_that_left_lives_ago_is_not_trusted(start, fleet):
    proxy = start("a", **NO_HANDOVER)
    write(proxy, OLD)
    change(proxy, pick(fleet, "b"))
    settle(fleet["b"])
    write(proxy, NEW)
    crash_with_map(proxy)
    change(proxy, pick(fleet, "a"))
    settle(fleet["a"])
    assert read(proxy, OLD) == {}


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("by_reload", [False, True], ids=["edited", "reloaded"])
def test_a_handover_goes_on_or_starts(start, fleet, placement, by_reload):
    proxy = start("ab", **HANDOVER, **PLACEMENTS[placement])
    write(proxy, OLD)
    if by_reload:
        resize(proxy, pick(fleet, "bc"))
    (crash_with_map if by_reload else change)(proxy, pick(fleet, "bc"))
    assert progress(proxy)["phase"] == "moving"
    doomed = list(OLD)[:200]
    delete(proxy, doomed)
    crash_with_map(proxy)
    assert read(proxy, OLD) == {key: OLD[key] for key in OLD if key not in doomed}


def test_several_earlier_placements_are_kept(start, fleet):
    proxy = start("a", **HANDOVER)
    write(proxy, OLD)
    change(proxy, pick(fleet, "b"))
    change(proxy, pick(fleet, "c"))
    crash_with_map(proxy)
    assert read(proxy, OLD) == OLD


def test_weights_and_zones_are_kept(start_proxy, fleet):
    def lines(*options):
        return {n: f"{fleet[n].address} {option}" for n, option in zip("abc", options)}

    first = lines("weight=3 zone=x", "weight=0.5 zone=x", "zone=y")
    proxy = start_proxy(first, proxy=STATE, pool=HANDOVER | {"replicas": 2}, admin=True)
    write(proxy, OLD)
    crash_with_map(proxy)
    assert progress(proxy) is None
    change(proxy, lines("zone=x", "zone=y", "zone=y"))
    assert progress(proxy) and read(proxy, OLD) == OLD


@pytest.mark.parametrize("replace", [crash_with_map, upgrade])
def test_a_sweep_waits_for_a_frozen_server_and_stays_done(start, fleet, replace):
    proxy = start("abc", **SWEEP | {"timeout": "300ms"})
    write(proxy, OLD)
    resize(proxy, pick(fleet, "bc"), pool={"sweep": "no"})
    fleet["a"].freeze()
    resize(proxy, pool={"sweep": "yes"})
    replace(proxy)
    proxy.wait_for_log("is down, and has keys to hand over")
    replace(proxy)
    fleet["a"].thaw()
    resize(proxy, pool=PATIENT)
    wait_for_sweep(proxy)
    settle(fleet["b"])
    assert_on_owners_alone(proxy, pick(fleet, "bc"), OLD)
    assert not outcome(proxy)["warnings"]

    proxy.stop()
    fleet["a"].kill()
    start_again(proxy)
    assert progress(proxy) is None
    assert read(proxy, OLD) == OLD


def test_the_secret_is_not_written_and_its_loss_costs_only_misses(start, fleet):
    proxy = start("abc", hash="siphash", hash_key=SECRETS[0], **HANDOVER)
    write(proxy, OLD)
    stored = journal_of(proxy).read_bytes()
    assert bytes.fromhex(SECRETS[0])[:8] not in stored and SECRETS[0].encode() not in stored
    change(proxy, None, hash_key=SECRETS[1])
    settle(fleet["a"])
    assert read(proxy, OLD) == {}
    write(proxy, NEW)
    assert read(proxy, NEW) == NEW
    change(proxy, None, hash_key=SECRETS[0])
    assert read(proxy, NEW) == {}


class TestNames:
    @pytest.fixture(autouse=True)
    def set_up(self, cleanup, tmp_path, start_memcached, start_proxy):
        self.dns = cleanup.enter_context(Dnsmasq(tmp_path))
        (tmp_path / "resolv.conf").write_text(f"nameserver 127.0.0.1:{self.dns.port}\n")
        self.second = start_memcached(host="127.0.0.2")
        self.port = self.second.port
        self.third = start_memcached(host="127.0.0.3", port=self.port)
        self.name = f"cache.test:{self.port}"
        self.start = lambda servers=(), **pool: start_proxy(
            servers,
            proxy=STATE | {"resolv_conf": tmp_path / "resolv.conf"},
            pool=PATIENT | {"dns_refresh": "50ms"} | pool,
            admin=True,
        )

    def test_a_flap_of_discover_across_restarts(self):
        both = ["127.0.0.2", "127.0.0.3"]
        self.dns.publish(cache=both)
        proxy = self.start(discover=self.name, **NO_HANDOVER)
        wait_until(lambda: members(proxy) == set(both))
        write(proxy, OLD)
        moved = self.third.keys()
        for hosts in both[:1], both:
            wait_for_saved_map(proxy)
            proxy.kill()
            self.dns.publish(cache=hosts)
            start_again(proxy)
            wait_until(lambda: members(proxy) == set(hosts))
            settle(self.second)
            if hosts != both:
                wait_for_handover_to_end(proxy)  # until then, writes delete the old copies
                write(proxy, NEW)
                assert self.third.keys()
        assert read(proxy, NEW) == {key: NEW[key] for key in NEW if key not in moved}

    def test_discover_keeps_its_servers_if_dns_fails_at_the_start(self):
        self.dns.publish(cache=["127.0.0.2", "127.0.0.3"])
        proxy = self.start(discover=self.name)
        wait_until(lambda: len(members(proxy)) == 2)
        write(proxy, OLD)
        self.dns.publish()
        crash_with_map(proxy)
        assert read(proxy, OLD) == OLD

    def test_a_name_that_points_back_at_an_earlier_machine(self):
        self.dns.publish(cache=["127.0.0.3"])
        proxy = self.start([self.name])
        write(proxy, OLD)
        for host in "127.0.0.2", "127.0.0.3":
            wait_for_saved_map(proxy)
            proxy.kill()
            self.dns.publish(cache=[host])
            since = len(proxy.log)
            start_again(proxy)
            proxy.wait_for_log(f"moves to {host}", since=since)
            assert read(proxy, OLD) == {}
            proxy.wait_for_log("is back in", since=since)
            assert read(proxy, OLD) == {}
            write(proxy, NEW)

    def test_a_previous_owner_in_no_file_is_still_looked_up(self, fleet):
        self.dns.publish(cache=["127.0.0.2"])
        proxy = self.start([self.name], **HANDOVER)
        write(proxy, OLD)
        change(proxy, [fleet["a"]])
        assert read(proxy, ["key1"]) == {"key1": OLD["key1"]}
        self.dns.publish(cache=["127.0.0.3"])
        proxy.wait_for_log(f"{self.name} is now at 127.0.0.3")
