"""Measures mcring with TLS, beside memcached's own proxy with TLS. Figures are medians."""

import argparse
import resource
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import compare
import rig
from harness import Client, Memcached, Process, tls

WORKLOADS = ("single", "clients", "pipeline", "multiget", "large", "connects")
IDLE_CLIENTS = 1000


def start_peer(stack: ExitStack, program: str) -> Process:
    """Its way to the servers is plain."""
    backends = ", ".join(f'"{address}"' for address in rig.start_fleet(stack, 4).values())
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "routes.lua"
    path.write_text(
        f"pools{{ main = {{ backends = {{ {backends} }} }} }}\n"
        'routes{ default = route_direct{ child = "main" } }\n'
    )
    options = ["-c", "16384", "-o", f"proxy_config=routelib,proxy_arg={path}"]
    with rig.pinned(rig.PROXY_CPU):
        peer = Memcached(*options, program=program, tls=tls.authority().issue())
    return stack.enter_context(peer)


def start_mcring(stack: ExitStack, name: str) -> Process:
    """`mcring` has TLS toward its clients, `both-sides` toward its servers too, `plain` none."""
    authority = tls.authority()
    secure: dict[str, object] = {"listen": "{listen} tls=yes", **authority.issue().settings}
    proxy = None if name == "plain" else secure
    if name != "both-sides":
        return rig.start_mcring(stack, rig.start_fleet(stack, 4), proxy)
    with rig.pinned(rig.LOAD_CPU):
        servers = [
            stack.enter_context(Memcached("-m", "1024", tls=authority.issue())) for _ in range(4)
        ]
    fleet = {f"cache-{number}": server.address for number, server in enumerate(servers)}
    return rig.start_mcring(stack, fleet, proxy, {"tls": "yes", "tls_ca": authority.cert})


def start_subjects(stack: ExitStack, peer: str | None) -> dict[str, Process]:
    subjects = {"memcached": start_peer(stack, peer)} if peer else {}
    subjects |= {name: start_mcring(stack, name) for name in ("mcring", "both-sides", "plain")}
    tls.addresses.update(each.address for name, each in subjects.items() if name != "plain")
    return subjects


def measure(
    workload: compare.Workload, peer: str | None, rounds: int, seconds: float
) -> dict[str, compare.Figures]:
    with ExitStack() as stack:
        subjects = start_subjects(stack, peer)
        for subject in subjects.values():
            compare.fill(subject, workload)
        arguments = f"{workload.data} {workload.traffic} -t {seconds}"
        runs = [
            {name: compare.one_round(subject, arguments) for name, subject in subjects.items()}
            for _ in range(rounds)
        ]
    return {
        name: {figure: statistics.median(run[name][figure] for run in runs) for figure in first}
        for name, first in runs[0].items()
    }


def idle_client_kib(subject: Process) -> float:
    """Each client has stored and read a value, so that it has had buffers to release."""
    with ExitStack() as stack:

        def resident_after(count: int) -> float:
            for _ in range(count):
                client = stack.enter_context(Client(subject.address))
                if client.set("k", "v" * 10_000) != b"STORED" or not client.get("k"):
                    raise SystemExit(f"{subject.argv[0]} answered badly")
            return subject.memory_mib("VmRSS") * 1024

        before = resident_after(20)
        after = resident_after(IDLE_CLIENTS)
    return (after - before) / IDLE_CLIENTS


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench tls", description=__doc__)
    parser.add_argument("--memcached-proxy", help="a memcached built with proxy mode and TLS")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("names", nargs="*", help="of: " + " ".join([*WORKLOADS, "idle"]))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*WORKLOADS, "idle"}:
        parser.error(f"no workload is called {min(unknown)}")

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    peer = arguments.memcached_proxy
    print(f"{'':32}keys/s  ratio  p50 us  p99 us    MiB  CPU ns/key  efficiency")
    for name in arguments.names or [*WORKLOADS, "idle"]:
        if name != "idle":
            workload = compare.WORKLOADS[name]
            compare.report(name, measure(workload, peer, arguments.rounds, arguments.seconds))
            continue
        with ExitStack() as stack:
            for label, subject in start_subjects(stack, peer).items():
                print(f"{name:17}{label:12}{idle_client_kib(subject):9.1f} KiB for each client")


if __name__ == "__main__":
    main()
