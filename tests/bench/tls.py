"""Measures mcring with TLS, beside memcached's own proxy with TLS. Figures are medians."""

from contextlib import ExitStack

import compare
import rig
from harness import Client, Memcached, Process, tls

WORKLOADS = ("single", "clients", "pipeline", "multiget", "large", "connects")
IDLE_CLIENTS = 1000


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
    """The peer's way to its servers is plain."""
    subjects: dict[str, Process] = {}
    if peer:
        fleet, identity = rig.start_fleet(stack, 4), tls.authority().issue()
        subjects["memcached"] = rig.start_memcached_proxy(stack, fleet, peer, identity)
    subjects |= {name: start_mcring(stack, name) for name in ("mcring", "both-sides", "plain")}
    tls.addresses.update(each.address for name, each in subjects.items() if name != "plain")
    return subjects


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
    options = compare.parse_options("./dev bench tls", __doc__, [*WORKLOADS, "idle"])
    compare.print_heading()
    for name in options.names or [*WORKLOADS, "idle"]:
        with ExitStack() as stack:
            if options.noisy:
                rig.start_noise(stack)
            subjects = start_subjects(stack, options.memcached_proxy)
            if name != "idle":
                for subject in subjects.values():
                    compare.fill(subject, compare.WORKLOADS[name])
                compare.report(name, compare.take_turns(subjects, compare.WORKLOADS[name], options))
                continue
            for label, subject in subjects.items():
                print(f"{name:17}{label:12}{idle_client_kib(subject):9.1f} KiB for each client")


if __name__ == "__main__":
    main()
