"""
Three proxies and three etcd nodes are frozen, killed and cut off, and servers frozen and killed,
under changes and under load that is checked for stale values. MCRING_CHAOS_SECONDS is shared among
the cases; MCRING_CHAOS_SEED picks the events.

A run is a series of rounds, each of which ends with the group at rest and every key read through
every member. A write counts from its reply on, but in the spells for which docs/proxies.md promises
less. It then counts from the end of its round.
"""

import contextlib
import math
import os
import random
import threading
import time

import pytest
from grouping import LEASE, Group, Network, reload
from harness import Client, wait_until
from harness.waiting import PATIENCE
from history import Actor, Operation, violations
from test_chaos import server_lines

POLICIES = {
    "plain": {},
    "sweep": {"handover": "1h", "sweep": "yes"},
    "failover": {"failover": "1h"},
    "replicas+handover": {"replicas": 2, "handover": "1h"},
}
SECONDS = float(os.environ.get("MCRING_CHAOS_SECONDS", 0)) / len(POLICIES)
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
    """A reader and a writer on each member."""

    def __init__(self, group):
        self.actors = [
            Survivor(proxy, f"{SEED}-{index}-{writing}", writing)
            for index, proxy in enumerate(group)
            for writing in (0.05, 0.7)
        ]
        self.auditors = [Survivor(proxy, "auditor", 0) for proxy in group]
        self.spells = []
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
        excused = 0
        for write in writes:
            for start, end, rest in self.spells:
                if write.start <= end and start <= write.end < rest:
                    write.end, excused = rest, excused + 1
        hits = sum(each.reply == "hit" for each in operations)
        print(f"{hits} hits; {len(writes)} writes, {excused} of them in spells: {self.spells}")
        found = violations(operations)
        assert not found, f"{len(found)} violations, among them:\n" + "\n".join(found[:5])
        assert hits > 300 and len(writes) - excused > 300

    def close(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        for actor in self.actors + self.auditors:
            actor.client.close()


class Chaos:
    def __init__(self, group, servers, networks, load, seed):
        self.group, self.servers, self.load = group, servers, load
        self.to_etcd, self.between_nodes = networks
        self.random = random.Random(seed)
        self.cures, self.hurt, self.dead = [], set(), []
        self.spell = None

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

    def hurt_node(self):
        """One that is cut off still hears the members, but not the other nodes."""
        nodes = self.group.etcd.nodes
        node, harm = self.choose(nodes, ["freeze", "kill", "cut"])
        for other, network in zip(nodes, self.between_nodes):
            if harm == "cut":
                self.cut(network, None if other is node else node)

    def hurt_member(self, harms=("freeze", "kill", "cut")):
        member, harm = self.choose(self.group, harms)
        for network in self.to_etcd[member] if harm == "cut" else []:
            self.cut(network)
        if harm == "kill":
            self.dead.append(self.names[member])
        return member

    def hurt_server(self):
        return self.choose(self.servers.values(), ["freeze", "kill"])[0]

    def change(self):
        """With so few servers, most changes give one of them keys that it has had."""
        names = sorted(self.random.sample(sorted(self.servers), self.random.randint(3, 4)))
        editor = self.random.choice([each for each in self.group if each not in self.hurt])
        # The weight makes the file a new one, whichever member has it.
        lines = server_lines(self.servers, names)
        lines[names[0]] += f" weight={self.random.randint(1000, 1999) / 1000}"
        self.note("change to", *names, "on", editor.address)
        reload(editor, lines)

    def begin_spell(self):
        self.spell = [time.monotonic(), math.inf]

    def etcd_round(self):
        """Nothing is excused. The last change is one that a member does not hear of."""
        events = [self.hurt_node, self.change, lambda: self.hurt_member(["kill"])]
        self.random.shuffle(events)
        for event in [*events, lambda: self.hurt_member(["cut"]), self.change]:
            event()
            self.load.run_on()
        time.sleep(self.random.uniform(2, 3))  # time for the others to find an endpoint that works

    def outage_round(self):
        """Writes are excused only until every member has heard of the outage."""
        self.begin_spell()
        server = self.hurt_server()

        def is_withheld(proxy):
            known = proxy.http("/metrics").text
            withheld = proxy.http("/ring").json()["group"]["withheld"]
            return server.address in withheld or f'"{server.address}"' not in known

        wait_until(lambda: all(map(is_withheld, self.group)), "all to withhold the server")
        self.spell[1] = time.monotonic()
        self.load.run_on()
        self.change()
        self.load.run_on()

    def wild_round(self):
        self.begin_spell()
        events = [self.hurt_server, self.hurt_member, self.change, self.change]
        events += [self.hurt_node] * self.random.randint(1, 2)
        self.random.shuffle(events)
        for event in events:
            event()
            time.sleep(self.random.uniform(0, 0.8))

    def exile_round(self):
        """The group goes on without a member that still serves."""
        self.begin_spell()
        member = self.hurt_member(["cut"])
        time.sleep(LEASE / 2 + 0.5)
        self.group.give_up_on(self.names[member])
        for _ in range(self.random.randint(1, 2)):
            self.change()
            self.load.run_on()

    def is_at_rest(self):
        keys = self.group.under("")
        owing = any(key.startswith(("debts/", "lost/", "placement/owed/")) for key in keys)
        statuses = [proxy.http("/ring").json()["group"] for proxy in self.group]
        return (
            not owing
            and all(each["connected"] and not each["proposal_waits"] for each in statuses)
            and all(each["step"] == keys["placement"]["step"] for each in statuses)
            and not any(proxy.metric("mcring_missed_writes_bytes") for proxy in self.group)
        )

    def play(self, round_):
        self.note("---", round_.__name__)
        self.names = {proxy: proxy.http("/ring").json()["group"]["name"] for proxy in self.group}
        round_()
        self.note("heal")
        self.random.shuffle(self.cures)
        while self.cures:
            self.cures.pop()()
        self.hurt.clear()
        self.group.etcd.wait_healthy()
        while self.dead:
            self.group.give_up_on(self.dead.pop())
        wait_until(lambda: self.group.settle() and self.is_at_rest(), "rest", 2 * PATIENCE)
        if self.spell:
            self.load.spells.append((*self.spell, time.monotonic()))
        self.spell = None
        self.note("at rest")
        self.load.audit()
        self.load.run_on()


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 300)
@pytest.mark.parametrize("policy", POLICIES if SECONDS else ["sweep"])
def test_nothing_is_stale(start_etcd, start_memcached, start_proxy, cleanup, tmp_path, policy):
    between_nodes, to_etcd = [], {}

    def network_to(address):
        return cleanup.enter_context(Network(address))

    def relay(address):
        between_nodes.append(network_to(address))
        return between_nodes[-1].address

    etcd = start_etcd(size=3, relay=relay)
    group = Group(etcd, start_proxy)
    servers = {name: start_memcached() for name in "abcde"}
    for index in range(3):
        networks = [network_to(node.address) for node in etcd.nodes[index:] + etcd.nodes[:index]]
        (folder := tmp_path / str(index)).mkdir()
        proxy = group.add(
            server_lines(servers, "abcd"),
            POLICIES[policy] | {"timeout": "1s"},
            etcd=[f"http://{network.address}" for network in networks],
            state_dir=folder,
        )
        to_etcd[proxy] = networks
    group.settle()
    load = cleanup.enter_context(contextlib.closing(GroupLoad(group)))
    chaos = Chaos(group, servers, (to_etcd, between_nodes), load, f"{SEED} {policy}")

    end = time.monotonic() + SECONDS
    rounds = [chaos.etcd_round, chaos.outage_round, chaos.wild_round]
    for round_ in rounds:
        chaos.play(round_)
    while time.monotonic() < end:
        chaos.play(chaos.random.choice(rounds * 2 + [chaos.exile_round]))
    load.check()
    assert group.agreement["change"] >= 3
