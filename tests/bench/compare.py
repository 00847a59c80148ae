"""Measures mcring beside twemproxy and a bare memcached. They take turns; figures are medians."""

import argparse
import resource
import statistics
from contextlib import ExitStack
from dataclasses import dataclass

import rig
from harness import Process

Figures = dict[str, float]


@dataclass
class Workload:
    traffic: str
    data: str = "-k 100000 -v 100"
    servers: int = 4
    delay_us: int = 0
    subjects: tuple[str, ...] = ("twemproxy", "mcring", "direct")  # ratios are to the first


WITH_OPTIONS = ("mcring", "admin", "two-workers", "replicas", "hot-cache")
BOTH_PROTOCOLS = ("mcring", "binary")  # two equal proxies, of which the second gets binary load
AFTER_A_CHANGE = ("mcring", "returned", "removed")
GROUPS = {
    "main": {
        "single": Workload("-c 1"),
        "clients": Workload("-c 64"),
        "crowd": Workload("-c 2000"),
        "pipeline": Workload("-c 32 -d 32"),
        "multiget": Workload("-c 32 -w 100 -s 0"),
        "large": Workload("-c 16", data="-k 2000 -v 100000"),
    },
    "more": {
        "meta": Workload("-c 32 -w 32 -s 0 -r mg", subjects=("direct", "mcring")),
        "gets": Workload("-c 32 -d 32 -r gets"),
        "writes": Workload("-c 32 -d 32 -s 90"),
        "connects": Workload("-c 16 -n"),
        "64-clients": Workload("-c 64", servers=64),
        "64-multiget": Workload("-c 32 -w 100 -s 0", servers=64),
    },
    "binary": {
        "binary-clients": Workload("-c 64", subjects=BOTH_PROTOCOLS),
        "binary-pipeline": Workload("-c 32 -d 32", subjects=BOTH_PROTOCOLS),
        "binary-multiget": Workload("-c 32 -w 100 -s 0", subjects=BOTH_PROTOCOLS),
        "binary-large": Workload("-c 16", data="-k 2000 -v 100000", subjects=BOTH_PROTOCOLS),
    },
    "network": {
        f"delayed-{clients}": Workload(
            f"-c {clients}", delay_us=500, subjects=("twemproxy", "mcring")
        )
        for clients in (1, 8, 32)
    },
    "growth": {
        **{f"keys-{n}": Workload(f"-c 1 -w {n} -s 0") for n in (100, 1000, 10000)},
        **{f"depth-{n}": Workload(f"-c 1 -d {n}") for n in (100, 1000, 10000)},
    },
    "options": {
        "options-clients": Workload("-c 64", subjects=WITH_OPTIONS),
        "options-pipeline": Workload("-c 32 -d 32", subjects=WITH_OPTIONS),
        "one-hot-key": Workload("-c 64 -s 0", data="-k 1 -v 100", subjects=("mcring", "hot-cache")),
    },
    "after-a-change": {
        "changed-pipeline": Workload("-c 32 -d 32 -s 0", subjects=AFTER_A_CHANGE),
        "changed-multiget": Workload("-c 32 -w 100 -s 0", subjects=AFTER_A_CHANGE),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}


def fill(subject: Process, workload: Workload) -> None:
    rig.run_load(subject, f"{workload.data} -f -c 4 -d 16")


def start_changed(stack: ExitStack, name: str, workload: Workload) -> Process:
    """
    A proxy that was filled, and then had a server leave and return, or had one removed. It ends up
    with as many servers as the unchanged proxy, so that only the watermarks tell them apart.
    """
    fleet = rig.start_fleet(stack, workload.servers + (name == "removed"), workload.delay_us)
    proxy = rig.start_mcring(stack, fleet)
    fill(proxy, workload)
    rig.reload(proxy, dict(list(fleet.items())[:-1]))
    if name == "returned":
        rig.reload(proxy, fleet)
    return proxy


def start_subject(stack: ExitStack, name: str, workload: Workload) -> Process:
    if name == "direct":
        return rig.start_server(stack)
    if name in ("returned", "removed"):
        return start_changed(stack, name, workload)
    fleet = rig.start_fleet(stack, workload.servers, workload.delay_us)
    if name == "twemproxy":
        return rig.start_twemproxy(stack, fleet)
    pools: dict[str, dict[str, object]] = {
        "replicas": {"replicas": 2},
        "hot-cache": {"hot_cache": "200ms"},
    }
    threads = 2 if name == "two-workers" else 1
    return rig.start_mcring(stack, fleet, {"threads": threads}, pools.get(name), name == "admin")


def one_round(subject: Process, arguments: str) -> Figures:
    before = rig.cpu_seconds(subject)
    result = rig.run_load(subject, arguments)
    return {
        "keys_per_s": result["keys"] / result["seconds"],
        "cpu_ns": (rig.cpu_seconds(subject) - before) * 1e9 / result["keys"],
        "p50": result["p50_us"],
        "p99": result["p99_us"],
        "peak_mib": subject.memory_mib(),
    }


def measure(workload: Workload, rounds: int, seconds: float) -> dict[str, Figures]:
    with ExitStack() as stack:
        subjects = {name: start_subject(stack, name, workload) for name in workload.subjects}
        for subject in subjects.values():
            fill(subject, workload)
        arguments = f"{workload.data} {workload.traffic} -t {seconds}"
        runs = [
            {
                name: one_round(subject, arguments + " -b" * (name == "binary"))
                for name, subject in subjects.items()
            }
            for _ in range(rounds)
        ]
    return {
        name: {figure: statistics.median(run[name][figure] for run in runs) for figure in first}
        for name, first in runs[0].items()
    }


def report(workload: str, results: dict[str, Figures]) -> None:
    base = next(iter(results.values()))
    for name, figures in results.items():
        line = (
            f"{workload:17}{name:12}{figures['keys_per_s']:9.0f}"
            f"{figures['keys_per_s'] / base['keys_per_s']:7.2f}"
            f"{figures['p50']:8.0f}{figures['p99']:8.0f}"
        )
        if name != "direct":  # which has no proxy whose cost could be shown
            line += f"{figures['peak_mib']:7.1f}{figures['cpu_ns']:12.0f}"
            line += (
                ""
                if base is results.get("direct")
                else f"{base['cpu_ns'] / figures['cpu_ns']:12.2f}"
            )
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("names", nargs="*", help="of: " + " ".join([*GROUPS, *WORKLOADS]))
    arguments = parser.parse_args()
    chosen = [each for name in arguments.names or ["main"] for each in GROUPS.get(name, [name])]
    if unknown := [name for name in chosen if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}")

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"{'':32}keys/s  ratio  p50 us  p99 us    MiB  CPU ns/key  efficiency")
    for name in chosen:
        report(name, measure(WORKLOADS[name], arguments.rounds, arguments.seconds))


if __name__ == "__main__":
    main()
