"""Times the longest pause that busy clients see while the proxy is upgraded in place."""

import argparse
import resource
import signal
import time
from contextlib import ExitStack
from typing import Callable

import reload
import rig

from harness import Proxy

SERVERS, CHANGES, HANDOVERS = 500, 12, 8
FILL = "-k 10000 -f -c 4 -d 16"

Result = dict[str, float]


def upgrade(proxy: Proxy) -> None:
    since = len(proxy.log)
    proxy.signal(signal.SIGUSR2)
    if "failed" in (outcome := proxy.wait_for_log("upgraded to", "upgrade failed", since=since)):
        raise SystemExit(outcome)


def start_small(stack: ExitStack, **settings: object) -> Proxy:
    proxy = rig.start_mcring(stack, rig.start_fleet(stack, 3), proxy=settings)
    rig.run_load(proxy, FILL)
    return proxy


def start_large(stack: ExitStack) -> Proxy:
    """The last changes are still being handed over: as many as a map has room for."""
    with rig.pinned(rig.LOAD_CPU):
        servers = [reload.start_server(stack) for _ in range(SERVERS)]
    fleet = [(f"cache-{number}", server.address) for number, server in enumerate(servers)]
    # Unpinned: what is built beforehand must be free to leave the worker's CPU.
    proxy = stack.enter_context(
        rig.QuietProxy(dict(fleet[:-CHANGES]), proxy={"threads": 1}, pool={"sweep": "no"})
    )
    for size in range(SERVERS - CHANGES + 1, SERVERS + 1):
        rig.run_load(proxy, FILL)  # again, since a short hand-over leaves keys behind
        since = len(proxy.log)
        lasts = size > SERVERS - HANDOVERS
        proxy.reload(dict(fleet[:size]), pool={"handover": "1h" if lasts else "1s"}, wait=False)
        proxy.wait_for_log("is in force" if lasts else "finished", since=since, timeout=600)
    return proxy


# How each case starts its proxy, and the seconds that it leaves for one upgrade.
CASES: dict[str, tuple[Callable[[ExitStack], Proxy], float]] = {
    "plain": (start_small, 0.5),
    "state_dir": (lambda stack: start_small(stack, state_dir="state"), 0.5),
    "fleet": (start_large, 2),
}


def measure(case: str, clients: int, upgrades: int) -> tuple[Result, Result]:
    """The load's results without upgrades, and with them."""
    start, spacing = CASES[case]
    traffic = f"-k 10000 -c {clients} -t {(upgrades + 3) * spacing}"
    with ExitStack() as stack:
        proxy = start(stack)
        calm = rig.run_load(proxy, traffic)
        with rig.start_load(proxy, traffic) as load:
            began = time.monotonic()
            for turn in range(1, upgrades + 1):
                time.sleep(max(0, began + turn * spacing - time.monotonic()))
                upgrade(proxy)
            if not load.running:
                raise SystemExit("the load ended before the last upgrade")
            busy = load.result()
        if busy["wrong"] or busy["errors"] or busy["misses"]:
            raise SystemExit(f"the proxy answered badly: {busy}")
        if proxy.log.count(f", with {clients} clients") != upgrades:
            raise SystemExit(f"not every upgrade had all the clients:\n{proxy.log}")
    return calm, busy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--clients", type=int, default=2000)
    parser.add_argument("--upgrades", type=int, default=10)
    arguments = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    print(f"{arguments.clients} busy clients, through {arguments.upgrades} upgrades and with none")
    for name in arguments.cases or CASES:
        calm, busy = measure(name, arguments.clients, arguments.upgrades)
        for title, figure in ("longest pause", "silence_us"), ("slowest request", "max_us"):
            times = f"{busy[figure] / 1000:.0f} ms, against {calm[figure] / 1000:.0f} ms"
            print(f"{name}, {title}: {times}", flush=True)


if __name__ == "__main__":
    main()
