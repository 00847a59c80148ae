"""
Load whose values carry versions, and a check of every read against what had been acknowledged.

A miss is always allowed. A hit must be a value that was written to that key, and that no
acknowledged write, delete or flush had replaced before the read began.
"""

import bisect
import itertools
import math
import random
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Iterable, Self

from harness import Client

EVERY_KEY = "*"
ACKNOWLEDGED = {"STORED", "HD", "DELETED", "OK"}
REFUSED = {"NOT_STORED", "EXISTS", "NOT_FOUND", "NS", "EX", "NF"}

READS = [
    *["get {key}", "get {key} {others}", "mg {key} v"] * 4,
    *["gets {key}", "mg {key} v c"] * 2,
]
WRITES = [
    *["set {key} 0 0 {size}", "ms {key} {size}"] * 3,
    *["delete {key}", "md {key}"] * 2,
    *(verb + " {key} 0 0 {size}" for verb in ("add", "replace", "append")),
    *("ms {key} {size} M" + mode for mode in "ERA"),
    *["gat 0 {key}", "mg {key} v T0"],
]
COMPARES = ["cas {key} 0 0 {size} {token}", "ms {key} {size} C{token}"]


@dataclass(slots=True, eq=False)
class Operation:
    line: str
    key: str
    batch: int = 0  # those of one batch were pipelined, and must run in order
    index: int = 0
    start: float = 0
    end: float = math.inf
    version: str = ""  # that it writes
    reply: str = ""
    seen: str = ""  # the value that it returned, or that its CAS token came with

    @property
    def deletes(self) -> bool:
        return self.line.startswith(("delete", "md", "flush_all"))

    @property
    def replaces(self) -> bool:
        """Whether its reply promised that earlier values are gone."""
        if self.deletes:
            return self.reply in ACKNOWLEDGED | REFUSED
        return bool(self.version) and self.reply in ACKNOWLEDGED

    def precedes(self, other: Self) -> bool:
        # The proxy undoes a write that runs late, except an add, which may be somebody's lock.
        if self.reply == "SERVER_ERROR" and (self.line.startswith("add") or "ME" in self.line):
            return False
        return self.end < other.start or (self.batch == other.batch and self.index < other.index)


@dataclass
class KeyHistory:
    """The acknowledged changes of one key."""

    changes: list[Operation]
    by_batch: dict[int, list[Operation]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.changes.sort(key=lambda change: change.end)
        self.ends = [change.end for change in self.changes]
        self.newest: list[Operation] = []  # the last to begin, of the changes up to each
        for change in self.changes:
            self.newest.append(max([change, *self.newest[-1:]], key=lambda each: each.start))
            self.by_batch[change.batch].append(change)

    def between(self, write: Operation, read: Operation) -> Operation | None:
        done = bisect.bisect_left(self.ends, read.start)
        candidates = self.newest[max(done - 1, 0) : done]
        candidates += self.by_batch.get(write.batch, []) + self.by_batch.get(read.batch, [])
        return next((c for c in candidates if write.precedes(c) and c.precedes(read)), None)


def violations(operations: list[Operation]) -> list[str]:
    writes = {(each.key, each.version): each for each in operations if each.version}
    changes = defaultdict(list)
    for each in operations:
        if each.replaces:
            changes[each.key].append(each)
    keys = {each.key for each in operations}
    histories = {key: KeyHistory(changes[key] + changes[EVERY_KEY]) for key in keys}

    found = []
    for operation in operations:
        # An append has read the version before its own, just as the client has read the last.
        reader = operation
        for version in reversed(operation.seen.split(";")[:-1]):
            write = writes.get((operation.key, version))
            if not write or write.reply in REFUSED or reader.precedes(write):
                found.append(f"never written: {version}\n  by {write}\n  in {operation}")
                break
            if change := histories[operation.key].between(write, reader):
                found.append(f"stale: {write}\n  replaced by {change}\n  seen by {operation}")
                break
            reader = write
    return found


class Actor:
    """One connection. A share `writing` of its commands are writes and deletes."""

    batches = itertools.count(1)

    def __init__(self, address: str, name: str, keys: list[str], writing: float) -> None:
        self.client, self.name, self.keys, self.writing = Client(address), name, keys, writing
        self.random = random.Random(name)
        self.operations: list[Operation] = []
        self.versions = itertools.count()
        self.tokens: dict[str, tuple[str, str]] = {}

    def choose_key(self) -> str:
        """The first keys are hot, and the last are often left alone from one reload to the next."""
        return self.keys[int(len(self.keys) * self.random.random() ** 3)]

    def choose(self) -> Operation:
        key, token, seen = self.choose_key(), "", ""
        if self.random.random() >= self.writing:
            shape = self.random.choice(READS)
        elif self.tokens:
            shape = self.random.choice(COMPARES)
            key, (token, seen) = self.tokens.popitem()
        else:
            shape = self.random.choice(WRITES)
        version = f"{self.name}.{next(self.versions)}" if "{size}" in shape else ""
        others = " ".join(dict.fromkeys(k for _ in range(5) if (k := self.choose_key()) != key))
        line = shape.format(key=key, others=others, size=len(version) + 1, token=token)
        return Operation(line, key, version=version, seen=seen)

    def take_value(self, size: str, key: str, token: str) -> str:
        value = self.client.read(int(size) + 2)[:-2].decode()
        assert value.endswith(";"), value
        if token:
            self.tokens[key] = token, value
        return value

    def receive(self, operation: Operation) -> None:
        line = operation.line
        words = self.client.read_line().decode().split()
        hits = {}
        while words[0] == "VALUE":
            assert words[1] in line.split(), (line, words)
            hits[words[1]] = self.take_value(words[3], words[1], "".join(words[4:]))
            words = self.client.read_line().decode().split()
        if words[0] == "VA":
            hits[operation.key] = self.take_value(words[1], operation.key, "".join(words[2:])[1:])
        operation.end, operation.reply = time.monotonic(), words[0]

        if operation.version or operation.deletes:
            assert words[0] in ACKNOWLEDGED | REFUSED | {"SERVER_ERROR"}, (line, words)
            operation.seen = operation.seen if operation.replaces else ""
        else:
            assert words[0] in ("END", "VA", "EN"), (line, words)
        self.operations.append(operation)
        when = operation.batch, operation.index, operation.start, operation.end
        for key, value in hits.items():
            self.operations.append(Operation(line, key, *when, reply="hit", seen=value))

    def run(self, operations: Iterable[Operation]) -> None:
        batch, number, start = list(operations), next(self.batches), time.monotonic()
        self.tokens.clear()  # a server that restarts gives out the same tokens again
        data = (f"{o.line}\r\n{o.version};\r\n" if o.version else f"{o.line}\r\n" for o in batch)
        self.client.send("".join(data))
        for index, operation in enumerate(batch):
            operation.batch, operation.index, operation.start = number, index, start
            self.receive(operation)

    def step(self) -> None:
        self.run(self.choose() for _ in range(self.random.choice([1, 1, 1, 4, 16])))


class CheckedLoad:
    """Runs readers, writers and deleters, a thread each, until check() is called."""

    def __init__(self, address: str, seed: int, key_count: int = 96) -> None:
        keys = [f"key{number}" for number in range(key_count)]
        self.actors = [
            Actor(address, f"{seed}-{number}", keys, writing)
            for number, writing in enumerate([0, 0, 0, 0.1, 0.3, 0.3, 0.9, 0.9])
        ]
        self._director = Actor(address, "director", keys, 0)
        self._stopping = threading.Event()
        self._failures: list[Exception] = []
        self._threads = [threading.Thread(target=self._act, args=[each]) for each in self.actors]
        for thread in self._threads:
            thread.start()

    def _act(self, actor: Actor) -> None:
        try:
            while not self._stopping.is_set():
                actor.step()
        except Exception as failure:
            self._failures.append(failure)

    def flush(self) -> None:
        self._director.run([Operation("flush_all", EVERY_KEY)])

    def stampede(self) -> None:
        """Reads the first key often enough to make it hot, however slow the other actors are."""
        key = self._director.keys[0]
        self._director.run(Operation(f"get {key}", key) for _ in range(300))

    def replies(self) -> Counter[str]:
        """How often each first word has come so far. Every value returned counts as "hit"."""
        if self._failures:
            raise self._failures[0]
        return Counter(each.reply for actor in self.actors for each in actor.operations[:])

    def check(self) -> None:
        self.close()
        print(self.replies())
        found = violations(
            [o for actor in (*self.actors, self._director) for o in actor.operations]
        )
        assert not found, f"{len(found)} violations, among them:\n" + "\n".join(found[:5])

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        for actor in (*self.actors, self._director):
            actor.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
