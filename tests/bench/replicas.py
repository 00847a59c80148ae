"""Measures what clients of a pool with `replicas = 2` notice of a refill, and of a slow server."""

import argparse
import time
from contextlib import ExitStack
from typing import Callable

import rig
from harness import Proxy

REPLICAS: dict[str, object] = {"replicas": 2}
SLOW_US = 100_000


def is_whole(proxy: Proxy) -> bool:
    return not proxy.http("/ring").json()["problems"]


def refill(items: int = 1_000_000) -> str:
    """Each of four servers has half of the keys. A refill copies 20,000 items a second."""
    traffic, seconds = f"-k {2 * items} -c 16 -s 10", items / 20_000
    with ExitStack() as stack:
        servers = [rig.start_server(stack) for _ in range(4)]
        fleet = {f"cache-{number}": server.address for number, server in enumerate(servers)}
        proxy = rig.start_mcring(stack, fleet, pool=REPLICAS, admin=True)
        rig.run_load(proxy, f"-k {2 * items} -f -c 8 -d 64")
        before = rig.run_load(proxy, f"{traffic} -t 5")["p99_us"]
        count = servers[0].item_count()
        with rig.pinned(rig.LOAD_CPU):
            servers[0].restart()
        started = time.monotonic()
        proxy.wait_for_log("lacks keys")
        meanwhile = rig.run_load(proxy, f"{traffic} -t {seconds}")["p99_us"]
        while not is_whole(proxy):
            rig.run_load(proxy, f"{traffic} -t 1")
        took, refilled = time.monotonic() - started, servers[0].item_count()
        after = rig.run_load(proxy, f"{traffic} -t 5")["p99_us"]
    return (
        f"{refilled} of {count} items in {took:.0f} s; p99 {meanwhile:.0f} us in the first "
        f"{seconds:.0f} s, against {before:.0f} before and {after:.0f} after"
    )


def slow() -> str:
    """Other clients write the same keys meanwhile."""
    figures = []
    for delay_us in 1, SLOW_US:
        with ExitStack() as stack:
            fleet = rig.start_fleet(stack, 3)
            fleet["slow"] = rig.start_fleet(stack, 1, delay_us)["cache-0"]
            proxy = rig.start_mcring(stack, fleet, pool=REPLICAS)
            rig.run_load(proxy, "-k 10000 -f -c 64 -d 64")
            stack.enter_context(rig.start_load(proxy, "-k 10000 -c 4 -s 100 -t 6"))
            figures.append(rig.run_load(proxy, "-k 10000 -c 16 -s 0 -t 5")["p99_us"])
    return f"p99 of reads {figures[1]:.0f} us with one of four servers slow, else {figures[0]:.0f}"


CASES: dict[str, Callable[[], str]] = {"refill": refill, "slow": slow}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench replicas", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    for name in parser.parse_args().cases or CASES:
        print(f"{name}: {CASES[name]()}", flush=True)


if __name__ == "__main__":
    main()
