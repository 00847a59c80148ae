"""
Three proxies and their servers are frozen, killed and cut off, under changes and under load that is
checked for stale values. They run without etcd, and with three nodes of it that suffer the same.
MCRING_CHAOS_SECONDS is shared among the cases; MCRING_CHAOS_SEED picks the events.

A run is a series of rounds, each of which ends with the proxies at rest and every key read through
each. Every acknowledged write counts from its reply on.
"""

import contextlib
import os
import random
import threading
import time

import pytest
from grouping import Network, reload, routed_to, standing
from harness import Client, wait_until
from harness.waiting import PATIENCE
from history import Actor, Operation, violations
from test_chaos import server_lines
from test_map import lists_on, map_on

POLICIES = {
    "defaults": {},
    "no handover": {"handover": "off", "sweep": "no"},
    "failover": {"failover": "1h"},
    "replicas": {"replicas": 2, "sweep": "no", "handover": "2s"},
}
CASES = [(policy, has_etcd) for policy in POLICIES for has_etcd in (False, True)]
SECONDS = float(os.environ.get("MCRING_CHAOS_SECONDS", 0)) / len(CASES)
SEED = int(os.environ.get("MCRING_CHAOS_SEED", 1))
KEYS = [f"key{number}" for number in range(300)]


class Survivor(Actor):
    """Outlives its proxy. A write that got no reply may take effect at any time."""

    def __init__(self, proxy, name, writing):
        super().__init__(proxy.address, name, KEYS, writing)
        self.proxy = proxy

    def run(self, operations):
        batch = list(operations)
        try:
            super().run(batch)
        except (EOFError, ConnectionError):
            for operation in batch:
                if not operation.reply:
                    self.operations.append(
                        Operation(operation.line, operation.key, version=operation.version)
                    )
            self.client.close()
            self.client = wait_until(self._reconnect, "the proxy to return", 3 * PATIENCE)

    def _reconnect(self):
        with contextlib.suppress(ConnectionError):
            return Client(self.proxy.address)


class GroupLoad:
    """A reader and a writer on each proxy."""

    def __init__(self, group):
        self.actors = [
            Survivor(proxy, f"{SEED}-{index}-{writing}", writing)
            for index, proxy in enumerate(group)
            for writing in (0.05, 0.7)
        ]
        self.auditors = [Survivor(proxy, "auditor", 0) for proxy in group]
        self._failures, self._stopping = [], threading.Event()
        self._threads = [threading.Thread(target=self._act, args=[each]) for each in self.actors]
        for thread in self._threads:
            thread.start()

    def _act(self, actor):
        try:
            while not self._stopping.wait(0.01):
                actor.step()
        except Exception as failure:
            self._failures.append(failure)

    def run_on(self, operations=400):
        def count():
            assert not self._failures
            return sum(len(actor.operations) for actor in self.actors)

        goal = count() + operations
        wait_until(lambda: count() >= goal, "more load")

    def audit(self):
        for auditor in self.auditors:
            auditor.run([Operation(f"get {KEYS[0]}", KEYS[0])])  # finds a broken connection
            auditor.run(Operation(f"get {key}", key) for key in KEYS)

    def check(self):
        self.close()
        assert not self._failures
        operations = [each for actor in self.actors + self.auditors for each in actor.operations]
        writes = [each for each in operations if each.version or each.deletes]
        hits = sum(each.reply == "hit" for each in operations)
        print(f"{hits} hits; {len(writes)} writes")
        found = violations(operations)
        assert not found, f"{len(found)} violations, among them:\n" + "\n".join(found[:5])
        assert hits > 300 and sum(each.replaces for each in writes) > 300

    def close(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        for actor in self.actors + self.auditors:
            actor.client.close()


class Chaos:
    def __init__(self, proxies, ways, etcd, networks, load, seed):
        """`ways` lead to the servers, by name. `etcd` may be None."""
        self.proxies, self.ways, self.etcd, self.load = proxies, ways, etcd, load
        self.servers, self.to_etcd, self.between_nodes = networks
        self.random = random.Random(seed)
        self.cures, self.hurt = [], set()
        self.lines, self.changes = proxies[0].servers, 0

    def note(self, *words):
        print(f"{time.monotonic():.3f} {time.strftime('%X')}", *words)

    def choose(self, processes, harms):
        victim = self.random.choice([each for each in processes if each not in self.hurt])
        harm = self.random.choice(harms)
        self.hurt.add(victim)
        self.note(harm, victim.argv[0].rpartition("/")[2], victim.address)
        if harm != "cut":
            getattr(victim, harm)()
            self.cures.append(victim.thaw if harm == "freeze" else victim.start)
        return victim, harm

    def cut(self, network, victim=None):
        network.cut(self.random.choice(["reset", "black hole"]), victim)
        self.cures.append(network.mend)

    def hurt_etcd(self):
        """A node that is cut off still hears the members, but not the other nodes."""
        if not self.etcd:
            return
        node, harm = self.choose(self.etcd.nodes, ["freeze", "kill", "cut"])
        for other, network in zip(self.etcd.nodes, self.between_nodes):
            if harm == "cut":
                self.cut(network, None if other is node else node)

    def hurt_proxy(self):
        proxy, harm = self.choose(self.proxies, ["freeze", "kill"] + ["cut"] * bool(self.etcd))
        for network in self.to_etcd[proxy] if harm == "cut" else []:
            self.cut(network)

    def hurt_server(self):
        self.choose(self.servers.values(), ["freeze", "kill"])

    def hurt_way(self):
        name, proxy = self.random.choice(sorted(self.ways)), self.random.choice(self.proxies)
        self.note("cut", proxy.address, "from", self.ways[name].address)
        self.cut(self.ways[name], proxy)

    def change(self):
        """With so few servers, most changes give one of them keys that it has had."""
        names = sorted(self.random.sample(sorted(self.ways), self.random.randint(3, 4)))
        # The weight makes the file a new one, whichever proxy has it.
        self.changes += 1
        self.lines = server_lines(self.ways, names)
        self.lines[names[0]] += f" weight={1 + self.changes / 1000}"
        healthy = [each for each in self.proxies if each not in self.hurt]
        for proxy in [self.random.choice(healthy)] if self.etcd else healthy:
            self.note("change to", *names, "on", proxy.address)
            reload(proxy, self.lines)

    def is_at_rest(self):
        shown = map_on(self.servers[min(self.lines)])
        return (
            shown.get("stage") in ("stable", "moving")
            and not shown["outages"]
            and not any(lists_on(self.servers[name]) for name in self.lines)
            and all(routed_to(proxy) == set(self.lines) for proxy in self.proxies)
            and not any(proxy.metric("mcring_missed_writes_bytes") for proxy in self.proxies)
        )

    def heal(self):
        self.random.shuffle(self.cures)
        while self.cures:
            self.cures.pop()()
        self.hurt.clear()
        if self.etcd:
            self.etcd.wait_healthy()
            wait_until(lambda: all(standing(each)["connected"] for each in self.proxies), "etcd")
        # Of two edits that etcd hears of late, either may win. So the round ends with one more.
        self.change()

    def play(self):
        events = [self.hurt_server, self.hurt_way, self.hurt_proxy, self.hurt_etcd]
        events = self.random.sample(events, 3) + [self.change] * 2
        self.random.shuffle(events)
        self.note("--- a round")
        for event in events:
            event()
            time.sleep(self.random.uniform(0, 1))
        self.note("heal")
        self.heal()
        wait_until(self.is_at_rest, "rest", 2 * PATIENCE)
        self.note("at rest")
        self.load.audit()
        self.load.run_on()


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 300)
@pytest.mark.parametrize(
    "policy, has_etcd", CASES if SECONDS else [("defaults", True), ("replicas", False)]
)
def test_nothing_is_stale(start_etcd, start_memcached, start_proxy, cleanup, policy, has_etcd):
    between_nodes, to_etcd, proxies = [], {}, []

    def network_to(address):
        return cleanup.enter_context(Network(address))

    def relay(address):
        between_nodes.append(network_to(address))
        return between_nodes[-1].address

    etcd = start_etcd(size=3, relay=relay) if has_etcd else None
    nodes = etcd.nodes if etcd else []
    servers = {name: start_memcached() for name in "abcde"}
    ways = {name: network_to(server.address) for name, server in servers.items()}
    for index in range(3):
        networks = [network_to(node.address) for node in nodes[index:] + nodes[:index]]
        proxy = start_proxy(
            server_lines(ways, "abcd"),
            pool=POLICIES[policy] | {"timeout": "1s", "vnodes": 64},
            proxy={"etcd": [f"http://{network.address}" for network in networks]},
            admin=True,
            lease="400ms",
        )
        proxies.append(proxy)
        to_etcd[proxy] = networks
    load = cleanup.enter_context(contextlib.closing(GroupLoad(proxies)))
    chaos = Chaos(proxies, ways, etcd, (servers, to_etcd, between_nodes), load, f"{SEED} {policy}")

    end = time.monotonic() + SECONDS
    for _ in range(2):
        chaos.play()
    while time.monotonic() < end:
        chaos.play()
    load.check()
