"""Times changes of a 1,000-server pool, and shows what they do to requests meanwhile."""

import statistics
import time
from contextlib import ExitStack

import rig
from harness import Memcached, Proxy

SERVERS, RELOADS = 1000, 4
TRAFFIC = "-k 10000 -c 8 -s 100 -t 30"


def start_server(stack: ExitStack) -> Memcached:
    """
    A size class's first item costs a server a megabyte of fresh pages. A thousand servers on one
    core would take seconds for that, so each has only two classes, which are filled beforehand.
    """
    options = "hashpower=12,no_lru_maintainer,slab_sizes=512-65536"
    server = stack.enter_context(Memcached("-t", "1", "-o", options))
    with server.client() as client:
        client.set_many({"small": "", "large": "x" * 1000})
    return server


def timed_reload(proxy: Proxy, fleet: dict[str, str]) -> float:
    started = time.monotonic()
    outcome = proxy.reload(fleet)
    if "reloaded" not in outcome:
        raise SystemExit(outcome)
    return time.monotonic() - started


def main() -> None:
    with ExitStack() as stack:
        with rig.pinned(rig.LOAD_CPU):
            servers = [start_server(stack) for _ in range(SERVERS + 1)]
        fleet = {f"cache-{number}": server.address for number, server in enumerate(servers)}
        fleets = [dict(list(fleet.items())[:-1]), fleet]
        # Unpinned: the thread that builds the ring must be free to leave the worker's CPU.
        proxy = stack.enter_context(rig.QuietProxy(fleets[0], proxy={"threads": 1}))

        rig.run_load(proxy, "-k 10000 -f -c 4 -d 16")
        calm = rig.run_load(proxy, TRAFFIC)
        with rig.start_load(proxy, TRAFFIC) as load:
            times = [timed_reload(proxy, fleets[(turn + 1) % 2]) for turn in range(RELOADS)]
            busy = load.result()

    print(f"in force after: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")
    for name, result in (("without reloads", calm), ("with reloads", busy)):
        figures = ", ".join(f"{each} {result[each]}" for each in ("p99_us", "max_us", "errors"))
        print(f"requests {name}: {figures}")


if __name__ == "__main__":
    main()
