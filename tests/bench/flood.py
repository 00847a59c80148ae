"""What a rule's limit does for the clients beside a flood, and what many rules cost."""

import argparse
import statistics
from contextlib import ExitStack

import rig
from harness import Proxy

# loadgen's keys are "user:key" and eight digits, so an offset gives the flood a prefix.
QUIET = "-k 1000 -v 100"
FLOOD, FLOOD_PREFIX = "-k 1000 -v 100 -o 1000000", "user:key01"
PIPELINE = "-c 32 -d 32"


def apply(proxy: Proxy, rules: str) -> None:
    if "reloaded" not in (outcome := proxy.reload(text=proxy.config_text() + rules)):
        raise SystemExit(outcome)


def start(stack: ExitStack) -> Proxy:
    proxy = rig.start_mcring(stack, rig.start_fleet(stack, 4))
    for keys in QUIET, FLOOD:
        rig.run_load(proxy, f"{keys} -f")
    return proxy


def beside_flood(proxy: Proxy, seconds: float) -> tuple[float, float]:
    """The p99 of eight clients, and the flood's keys a second."""
    with rig.start_load(proxy, f"{FLOOD} {PIPELINE} -t {seconds + 1}") as flood:
        rig.run_load(proxy, f"{QUIET} -c 8 -t 0.5")  # while the flood spends what it has in hand
        p99 = rig.run_load(proxy, f"{QUIET} -c 8 -t {seconds}")["p99_us"]
        result = flood.result()
    if result["wrong"] or result["errors"]:
        raise SystemExit(f"the flood was answered badly: {result}")
    return p99, result["keys"] / result["seconds"]


def measure_flood(proxy: Proxy, rounds: int, seconds: float) -> None:
    full = rig.run_load(proxy, f"{FLOOD} {PIPELINE} -t {seconds}")
    limit = int(full["keys"] / full["seconds"] / 10)
    print(f"a tenth of the capacity is {limit} keys/s")
    rule = f"[rule flood]\nprefix = {FLOOD_PREFIX}\nrequests_per_second = {limit}\n"
    results: dict[str, list[tuple[float, float]]] = {"unlimited": [], "held": []}
    for _ in range(rounds):
        for case, rules in ("unlimited", ""), ("held", rule):
            apply(proxy, rules)
            quiet = rig.run_load(proxy, f"{QUIET} -c 8 -t {seconds}")["p99_us"]
            p99, rate = beside_flood(proxy, seconds)
            results[case].append((p99 / quiet, rate))
    for case, pairs in results.items():
        ratio, rate = (statistics.median(figures) for figures in zip(*pairs))
        print(f"{case:10} flood at {rate:8.0f} keys/s: the others' p99 is {ratio:.2f} of quiet")


def tenants(count: int) -> str:
    """Each has a prefix that is nearly the load's, and only the last applies."""
    rules = [f"[rule t{n}]\nprefix = user:key{n:08}x\naccess = none\n" for n in range(1, count)]
    return "".join(rules) + "[rule last]\nprefix = user:\nrequests_per_second = 100000000\n"


def measure_cost(proxy: Proxy, rounds: int, seconds: float) -> None:
    costs: dict[int, list[float]] = {0: [], 10: [], 1000: []}
    for _ in range(rounds):
        for count, figures in costs.items():
            apply(proxy, tenants(count) if count else "")
            cpu = rig.cpu_seconds(proxy)
            keys = rig.run_load(proxy, f"{QUIET} {PIPELINE} -t {seconds}")["keys"]
            figures.append((rig.cpu_seconds(proxy) - cpu) * 1e9 / keys)
    for count, figures in costs.items():
        ratio = statistics.median(cost / ten for cost, ten in zip(figures, costs[10]))
        print(f"{count:4} rules: {statistics.median(figures):5.0f} ns a key, {ratio:.2f} of ten's")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench flood", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    with ExitStack() as stack:
        proxy = start(stack)
        measure_flood(proxy, options.rounds, options.seconds)
        measure_cost(proxy, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
