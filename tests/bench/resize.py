"""Plots the hit rate of a look-aside client while three servers become six."""

import argparse
import random
import time
from contextlib import ExitStack

import rig
from harness import ROOT, Client
from matplotlib.figure import Figure

KEYS = [f"user:{number}" for number in range(100_000)]
VALUE = "v" * 100
READS_PER_SECOND, BATCH = 20_000, 100
STEP, RELOAD_AT, END = 0.25, 2.0, 17.0
RUNS: dict[str, dict[str, object]] = {
    "default": {},
    "handover = off": {"handover": "off"},
}


def read_for_one_step(client: Client, choice: random.Random) -> float:
    """Refills what it misses, as an application would from its database. Returns percent hits."""
    ends = time.monotonic() + STEP
    reads = int(READS_PER_SECOND * STEP)
    hits = 0
    for _ in range(reads // BATCH):
        keys = choice.sample(KEYS, BATCH)
        found = client.get_many(keys)
        hits += len(found)
        client.set_many({key: VALUE for key in keys if key not in found})
    time.sleep(max(0, ends - time.monotonic()))
    return 100 * hits / reads


def hit_rates(pool: dict[str, object]) -> list[float]:
    rates = []
    with ExitStack() as stack:
        fleet = rig.start_fleet(stack, 6)
        proxy = rig.start_mcring(stack, dict(list(fleet.items())[:3]), pool=pool)
        client = stack.enter_context(proxy.client())
        client.set_many(dict.fromkeys(KEYS, VALUE))
        choice = random.Random(1)
        for step in range(int(END / STEP)):
            if step == int(RELOAD_AT / STEP):
                proxy.reload(fleet, wait=False)
            rates.append(read_for_one_step(client, choice))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench resize", description=__doc__)
    parser.add_argument("--output", default=ROOT / "build/resize.png")
    output = parser.parse_args().output

    figure = Figure(figsize=(7, 3), layout="tight")
    axes = figure.subplots()
    for name, pool in RUNS.items():
        rates = hit_rates(pool)
        misses = sum(100 - rate for rate in rates) / 100 * READS_PER_SECOND * STEP
        print(f"{name}: lowest hit rate {min(rates):.2f}%, {misses:.0f} misses")
        axes.plot([step * STEP - RELOAD_AT for step in range(len(rates))], rates, label=name)
    axes.set(title="Three servers become six", xlabel="seconds after SIGHUP", ylabel="hit rate, %")
    axes.set_ylim(0, 105)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(output, dpi=110)
    print(f"plotted in {output}")


if __name__ == "__main__":
    main()
