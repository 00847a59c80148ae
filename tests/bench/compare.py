"""Measures mcring beside its peers and a bare memcached. They take turns; figures are medians."""

import argparse
import resource
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Callable

import rig
from harness import Process

Figures = dict[str, float]
Rounds = dict[str, list[Figures]]  # by subject

PEERS = ("twemproxy", "memcached")
LARGE_KEYS = "-k 200 -o 100000 -v 1000000"


@dataclass
class Workload:
    traffic: str
    data: str = "-k 100000 -v 100"
    servers: int = 4
    delay_us: int = 0
    subjects: tuple[str, ...] = (*PEERS, "mcring", "direct")
    background: str = ""  # traffic on LARGE_KEYS that runs beside it, and is not measured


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
        "chunks": Workload("-c 16 -w 100 -s 0", data="-k 10000 -v 16000"),
        "hot-large": Workload("-c 64 -s 1 -z 1.37", data="-k 2000 -v 100000"),
        "skewed": Workload("-c 32 -d 16 -s 13 -z 1.23", data="-k 100000 -v 799"),
    },
    "more": {
        "mixed": Workload("-c 4 -s 0", background="-c 2 -w 100 -s 0", subjects=(*PEERS, "mcring")),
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
        f"delayed-{clients}": Workload(f"-c {clients}", delay_us=500, subjects=(*PEERS, "mcring"))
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
    rig.run_load(subject, f"{workload.data} -f -c 4 -d 4")
    if workload.background:
        rig.run_load(subject, f"{LARGE_KEYS} -f -c 1")


def start_changed(stack: ExitStack, name: str, workload: Workload) -> Process:
    """
    A proxy that was filled, and then had a server leave and return, or had one removed. It ends up
    with as many servers as the unchanged proxy, so that only its past tells them apart.
    """
    fleet = rig.start_fleet(stack, workload.servers + (name == "removed"), workload.delay_us)
    proxy = rig.start_mcring(stack, fleet)
    fill(proxy, workload)
    rig.change(proxy, dict(list(fleet.items())[:-1]))
    if name == "returned":
        rig.change(proxy, fleet)
    return proxy


def start_subject(stack: ExitStack, name: str, workload: Workload, peer: str) -> Process:
    if name == "direct":
        return rig.start_server(stack)
    if name in ("returned", "removed"):
        return start_changed(stack, name, workload)
    fleet = rig.start_fleet(stack, workload.servers, workload.delay_us)
    if name == "twemproxy":
        return rig.start_twemproxy(stack, fleet)
    if name == "memcached":
        return rig.start_memcached_proxy(stack, fleet, peer)
    pools: dict[str, dict[str, object]] = {
        "replicas": {"replicas": 2},
        "hot-cache": {"hot_cache": "200ms"},
    }
    threads = 2 if name == "two-workers" else 1
    return rig.start_mcring(stack, fleet, {"threads": threads}, pools.get(name), name == "admin")


def one_round(subject: Process, workload: Workload, seconds: float, binary: bool) -> Figures:
    with ExitStack() as stack:
        if workload.background:
            arguments = f"{LARGE_KEYS} {workload.background} -t {seconds}"
            background = stack.enter_context(rig.start_load(subject, arguments))
            stack.callback(background.result)
        cpu, stolen, started = rig.cpu_seconds(subject), rig.stolen_seconds(), time.monotonic()
        arguments = f"{workload.data} {workload.traffic} -t {seconds}" + " -b" * binary
        result = rig.run_load(subject, arguments)
        figures = {
            "keys_per_s": result["keys"] / result["seconds"],
            "cpu_ns": (rig.cpu_seconds(subject) - cpu) * 1e9 / result["keys"],
            "p50": result["p50_us"],
            "p99": result["p99_us"],
            "peak_mib": subject.memory_mib(),
            "steal": (rig.stolen_seconds() - stolen) / (time.monotonic() - started) / len(rig.CPUS),
        }
    return figures


def take_turns(
    subjects: dict[str, Process], workload: Workload, options: argparse.Namespace
) -> Rounds:
    rounds: Rounds = {name: [] for name in subjects}
    for _ in range(options.rounds):
        for name, subject in subjects.items():
            rounds[name].append(one_round(subject, workload, options.seconds, name == "binary"))
    return rounds


def measure(workload: Workload, options: argparse.Namespace) -> Rounds:
    peer = options.memcached_proxy
    with ExitStack() as stack:
        if options.noisy:
            rig.start_noise(stack)
        names = [name for name in workload.subjects if peer or name != "memcached"]
        subjects = {name: start_subject(stack, name, workload, peer) for name in names}
        for subject in subjects.values():
            fill(subject, workload)
        rounds = take_turns(subjects, workload, options)
    return rounds


def median(rounds: list[Figures], figure: str) -> float:
    return statistics.median(each[figure] for each in rounds)


def ratio(results: Rounds, name: str, figure: str, better: Callable[..., str], power: int) -> str:
    """To the better peer, or without peers to the first subject. Then the range of the rounds."""
    rivals = [each for each in results if each in PEERS] or [next(iter(results))]
    own, base = results[name], results[better(rivals, key=lambda r: median(results[r], figure))]
    middle = (median(own, figure) / median(base, figure)) ** power
    spread = [(mine[figure] / theirs[figure]) ** power for mine, theirs in zip(own, base)]
    return f"{middle:7.2f} ({min(spread):.2f}-{max(spread):.2f})"


def print_heading() -> None:
    print(
        f"{'':32}keys/s  p50 us  p99 us   MiB  CPU ns/key  steal"
        f"   {'throughput':19}{'p99':19}efficiency"
    )


def report(workload: str, results: Rounds) -> None:
    for name, rounds in results.items():
        keys, p50, p99, mib, cpu, steal = (
            median(rounds, figure)
            for figure in ("keys_per_s", "p50", "p99", "peak_mib", "cpu_ns", "steal")
        )
        line = f"{workload:17}{name:12}{keys:9.0f}{p50:8.0f}{p99:8.0f}{mib:6.1f}{cpu:12.0f}"
        line += f"{steal:7.0%}{ratio(results, name, 'keys_per_s', max, 1)}"
        line += ratio(results, name, "p99", min, 1)
        # A bare server has no proxy to cost anything, and a background's cost is not per key.
        if "direct" not in (name, next(iter(results))) and not WORKLOADS[workload].background:
            line += ratio(results, name, "cpu_ns", min, -1)
        print(line, flush=True)


def parse_options(command: str, description: str, names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=command, description=description)
    parser.add_argument("--memcached-proxy", metavar="PATH", help="a memcached with proxy mode")
    parser.add_argument("--noisy", action="store_true", help="add a neighbour on each CPU")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("names", nargs="*", help="of: " + " ".join(names))
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no workload is called {min(unknown)}")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return options


def main() -> None:
    options = parse_options("./dev bench", __doc__, [*GROUPS, *WORKLOADS])
    print_heading()
    for chosen in options.names or ["main"]:
        for name in GROUPS.get(chosen, [chosen]):
            report(name, measure(WORKLOADS[name], options))


if __name__ == "__main__":
    main()
