"""
Servers are killed, frozen, slowed and restarted, and the file reloaded, under load that is checked
for stale values. MCRING_CHAOS_SECONDS is shared among the cases. MCRING_CHAOS_SEED picks the
events.
"""

import os
import random
import time

import pytest
from harness.waiting import PATIENCE, wait_until
from history import EVERY_KEY, CheckedLoad, Operation, violations
from resizing import NO_HANDOVER

FAILOVER = {"failover": "1h"}
HANDOVER = {"handover": "1h", "sweep": "no"}
SWEEP = HANDOVER | {"sweep": "yes"}
REPLICAS = {"replicas": 2}
HOT_CACHE = {"hot_cache": "200ms"}
POLICIES = {
    "plain": {},
    "failover": FAILOVER,
    "handover+sweep": SWEEP,
    "failover+handover": FAILOVER | HANDOVER,
    "replicas": REPLICAS,
    "replicas+handover": REPLICAS | HANDOVER,
    "hot_cache": HOT_CACHE,
    "failover+sweep+hot_cache": FAILOVER | SWEEP | HOT_CACHE,
    "replicas+sweep+hot_cache": REPLICAS | SWEEP | HOT_CACHE,
}
EVIDENCE = {
    "failover": "mcring_failover_requests_total",
    "handover": "mcring_handover_moved_keys_total",
    "sweep": "mcring_sweep_scanned_keys_total",
    "replicas": "mcring_replica_repairs_total",
    "hot_cache": "mcring_hot_cache_hits_total",
}
OFF = ("no", "off")
SECONDS = float(os.environ.get("MCRING_CHAOS_SECONDS", 3 * len(POLICIES))) / len(POLICIES)
SEED = int(os.environ.get("MCRING_CHAOS_SEED", 1))


class Chaos:
    def __init__(self, proxy, servers, load, seed):
        self.proxy, self.servers, self.load = proxy, servers, load
        self.random = random.Random(seed)
        self.cures = {}
        self.agenda = []

    def hurt(self, harm, cure):
        if len(self.cures) == 2:
            self.heal()
        server = self.random.choice([s for s in self.servers.values() if s not in self.cures])
        getattr(server, harm)()
        self.cures[server] = getattr(server, cure)

    def freeze(self):
        self.hurt("freeze", "thaw")

    def kill(self):
        self.hurt("kill", "start")

    def slow(self):
        """For half a second, one server takes a good part of the time-out for each answer."""
        server = self.random.choice([s for s in self.servers.values() if s not in self.cures])
        for _ in range(12):
            server.freeze()
            time.sleep(0.04)
            server.thaw()

    def heal(self):
        if self.cures:
            self.cures.pop(self.random.choice(list(self.cures)))()

    def reload(self):
        """There are so few servers that most changes give one of them keys that it has had."""
        names = self.random.sample(sorted(self.servers), self.random.randint(3, 5))
        lines = server_lines(self.servers, names)
        pool = {"timeout": self.random.choice(["60ms", "150ms"])}
        if "replicas" in self.proxy.pool_settings:
            pool["replicas"] = self.random.choice([1, 2, 2, 3])
        assert "reloaded" in self.proxy.reload(lines, pool=pool, wait=False)

    def settle(self):
        """A change waits for the servers that gain keys, so it needs a quiet moment."""
        while self.cures:
            self.heal()
        time.sleep(0.6)

    def step(self):
        if not self.agenda:
            self.agenda = [self.freeze, self.kill, self.reload] * 3 + [self.heal] * 6
            self.agenda += [self.freeze, self.slow, self.reload, self.load.flush, self.settle]
            self.random.shuffle(self.agenda)
        self.agenda.pop()()
        time.sleep(self.random.uniform(0, 0.3))


def server_lines(servers, names):
    return {name: f"{servers[name].address} zone=z{ord(name) % 3}" for name in names}


@pytest.mark.threads
@pytest.mark.parametrize("policy", POLICIES)
def test_nothing_is_stale(start_memcached, start_proxy, cleanup, policy):
    servers = {name: start_memcached() for name in "abcde"}
    pool = NO_HANDOVER | POLICIES[policy] | {"timeout": "100ms", "vnodes": 64}
    proxy = start_proxy(
        server_lines(servers, "abcd"), proxy={"threads": 3, "zone": "z1"}, pool=pool, admin=True
    )
    load = cleanup.enter_context(CheckedLoad(proxy.address, SEED))
    chaos = Chaos(proxy, servers, load, f"{SEED} {policy}")
    metrics = [metric for setting, metric in EVIDENCE.items() if pool.get(setting, "no") not in OFF]
    metrics += ["mcring_missed_writes_cleaned_total", "mcring_server_timeouts_total"]

    refills = ["lacks keys"] if "replicas" in pool else []

    def unseen():
        lacking = [metric for metric in metrics if not proxy.metric(metric)]
        lacking += [t for t in ("is down", "is up", "in force", *refills) if t not in proxy.log]
        return lacking + ["hits"] * (load.replies()["hit"] < 1000)

    # A slow machine gets more time, so that no run passes for want of anything happening.
    end = time.monotonic() + SECONDS
    while time.monotonic() < end or (lacking := unseen()):
        assert time.monotonic() < end + 3 * PATIENCE, f"the run never saw {lacking}"
        assert proxy.running
        chaos.step()
        if "hot_cache" in pool:
            load.stampede()
    if "replicas" in pool:
        chaos.settle()
        wait_until(lambda: not is_refilling(proxy), "every replica to be refilled")
    load.check()


def is_refilling(proxy):
    servers = proxy.http("/ring").json()["pools"][0]["servers"]
    return any(server["refilling"] is not None for server in servers)


def history(*steps):
    """Each step is a line, its reply, and the value that it wrote or saw. None overlaps another."""
    operations = []
    for time_, (line, reply, value) in enumerate(steps):
        key = EVERY_KEY if line == "flush_all" else "k"
        values = {"seen": value} if reply == "hit" else {"version": value}
        operations.append(Operation(line, key, time_, 0, time_, time_ + 0.5, reply=reply, **values))
    return operations


@pytest.mark.parametrize(
    "line, reply, version, seen, verdict",
    [
        ("set k", "STORED", "2", "2;", None),
        ("set k", "STORED", "2", "1;", "stale"),
        ("set k", "SERVER_ERROR", "2", "1;", None),
        ("set k", "SERVER_ERROR", "2", "2;", None),
        ("set k", "STORED", "2", "3;", "never written"),
        ("add k", "NOT_STORED", "2", "2;", "never written"),
        ("append k", "STORED", "2", "1;2;", None),
        ("append k", "STORED", "2", "1;", "stale"),
        ("delete k", "NOT_FOUND", "", "1;", "stale"),
        ("flush_all", "OK", "", "1;", "stale"),
    ],
)
def test_the_checker_itself(line, reply, version, seen, verdict):
    steps = [("set k", "STORED", "1"), (line, reply, version), ("get k", "hit", seen)]
    found = violations(history(*steps))
    assert [text.partition(":")[0] for text in found] == ([verdict] if verdict else [])
