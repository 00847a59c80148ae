"""Load through several proxies on keys that are never absent, so that a miss is a lost hit."""

import random
import threading
from collections import Counter
from typing import Callable, Iterable, Self

from harness import Client, Proxy, wait_until

VALUES = [f"value{number}" for number in range(120)]
COUNTERS = [f"counter{number}" for number in range(12)]
LOCKS = [f"lock{number}" for number in range(8)]


class BusyLoad:
    """Through each proxy, one thread reads, one writes its share, one counts, one takes locks."""

    def __init__(self, proxies: Iterable[Proxy]) -> None:
        self.proxies = list(proxies)
        self.faults: dict[str, list[str]] = {"stale": [], "count": [], "lock": [], "error": []}
        self._tallies: list[Counter[str]] = []
        self._versions = dict.fromkeys(VALUES, 0)  # acknowledged
        self._counts: dict[str, list[bytes]] = {key: [] for key in COUNTERS}
        self._holders = {key: threading.Lock() for key in LOCKS}
        self._stopping = threading.Event()
        with self.proxies[0].client() as client:
            client.set_many(dict.fromkeys(VALUES + COUNTERS, "0"))
        self._threads = [
            threading.Thread(target=self._run, args=[step, index])
            for index in range(len(self.proxies))
            for step in (self._read, self._write, self._count, self._lock)
        ]
        for thread in self._threads:
            thread.start()

    def _run(self, step: Callable[[Client, int, random.Random], dict], index: int) -> None:
        tally: Counter[str] = Counter(reads=0, misses=0, writes=0, counts=0, locks=0)
        self._tallies.append(tally)
        dice = random.Random(f"{step.__name__} {index}")
        try:
            with self.proxies[index].client() as client:
                while not self._stopping.wait(0.001):
                    tally.update(step(client, index, dice))
        except Exception as failure:
            self.faults["error"].append(repr(failure))

    def _read(self, client: Client, index: int, dice: random.Random) -> dict[str, int]:
        least = {key: self._versions[key] for key in dice.sample(VALUES, 30)}
        found = client.get_many(least)
        stale = [key for key, value in found.items() if int(value) < least[key]]
        self.faults["stale"] += [f"{key}: {found[key]} after {least[key]}" for key in stale]
        return {"reads": len(least), "misses": len(least) - len(found)}

    def _write(self, client: Client, index: int, dice: random.Random) -> dict[str, int]:
        keys = dice.sample(VALUES[index :: len(self.proxies)], 4)
        versions = {key: self._versions[key] + 1 for key in keys}
        client.set_many({key: str(version) for key, version in versions.items()})
        self._versions.update(versions)
        return {"writes": len(keys)}

    def _count(self, client: Client, index: int, dice: random.Random) -> dict[str, int]:
        key = dice.choice(COUNTERS)
        self._counts[key].append(client.command(f"incr {key} 1"))
        return {"counts": 1}

    def _lock(self, client: Client, index: int, dice: random.Random) -> dict[str, int]:
        key = dice.choice(LOCKS)
        reply = client.set(key, str(index), verb="add")
        assert reply in (b"STORED", b"NOT_STORED"), reply
        if reply == b"NOT_STORED":
            return {}
        if self._holders[key].acquire(blocking=False):
            self._stopping.wait(0.005)
            self._holders[key].release()
        else:
            self.faults["lock"].append(f"{key} has two holders")
        if (reply := client.delete(key)) != b"DELETED":
            self.faults["lock"].append(f"{key} was gone at its release: {reply!r}")
        return {"locks": 1}

    def total(self, name: str) -> int:
        return sum(tally[name] for tally in self._tallies)

    def run_on(self, reads: int = 3000) -> None:
        goal = self.total("reads") + reads
        wait_until(lambda: self.total("reads") >= goal or self.faults["error"], "more reads")

    def check(self, keeps_items: bool = True) -> None:
        """Without `keeps_items`, whatever moves may be lost, be it a counter or a lock."""
        self.close()
        totals = {name: self.total(name) for name in self._tallies[0]}
        print(totals)
        for key, replies in self._counts.items():
            wanted = Counter(b"%d" % (number + 1) for number in range(len(replies)))
            if wrong := Counter(replies) - wanted:
                self.faults["count"].append(f"{key}: {wrong.most_common(3)} of {len(replies)}")
        kinds = self.faults if keeps_items else ("stale", "error")
        found = [f"{kind}: {fault}" for kind in kinds for fault in self.faults[kind][:5]]
        assert not found, "\n".join(found)
        assert totals["writes"] and totals["counts"] and totals["locks"]
        assert not keeps_items or totals["misses"] <= totals["reads"] / 1000, totals

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
