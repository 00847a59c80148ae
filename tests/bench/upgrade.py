"""Times the longest pause that busy clients see while the proxy is upgraded in place."""

import argparse
import resource
import signal
import time
from contextlib import ExitStack

import rig

from harness import Proxy

SPACING = 0.5  # seconds between upgrades

Result = dict[str, float]


def upgrade(proxy: Proxy) -> None:
    since = len(proxy.log)
    proxy.signal(signal.SIGUSR2)
    if "failed" in (outcome := proxy.wait_for_log("upgraded to", "upgrade failed", since=since)):
        raise SystemExit(outcome)


def measure(settings: dict[str, object], clients: int, upgrades: int) -> tuple[Result, Result]:
    """The load's results without upgrades, and with them."""
    traffic = f"-k 10000 -c {clients} -t {(upgrades + 3) * SPACING}"
    with ExitStack() as stack:
        proxy = rig.start_mcring(stack, rig.start_fleet(stack, 3), proxy=settings)
        rig.run_load(proxy, "-k 10000 -f -c 4 -d 16")
        calm = rig.run_load(proxy, traffic)
        with rig.start_load(proxy, traffic) as load:
            for _ in range(upgrades):
                time.sleep(SPACING)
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
    parser.add_argument("--clients", type=int, default=2000)
    parser.add_argument("--upgrades", type=int, default=10)
    arguments = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    print(f"{arguments.clients} busy clients, through {arguments.upgrades} upgrades and with none")
    cases: dict[str, dict[str, object]] = {"without": {}, "with": {"state_dir": "state"}}
    for name, settings in cases.items():
        calm, busy = measure(settings, arguments.clients, arguments.upgrades)
        for title, figure in ("longest pause", "silence_us"), ("slowest request", "max_us"):
            times = f"{busy[figure] / 1000:.0f} ms, against {calm[figure] / 1000:.0f} ms"
            print(f"{name} state_dir, {title}: {times}")


if __name__ == "__main__":
    main()
