"""Times a change in a group of many proxies, and measures what the group costs them and etcd."""

import argparse
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import rig
from harness import Etcd, Proxy, wait_until

TARGET_SECONDS, SERVERS, PATIENCE = 3, 10, 120
SWITCHED = "the map has another placement"

# The harness's etcd has a fast heartbeat, which would count as the group's load.
ETCD_DEFAULTS = ["--heartbeat-interval=100", "--election-timeout=1000"]

ETCD_COUNTERS = {
    "requests": ("grpc_server_started_total", 1),
    "watch events": ("etcd_debugging_mvcc_events_total", 1),
    "CPU ms": ("process_cpu_seconds_total", 1000),
    "kB received": ("etcd_network_client_grpc_received_bytes_total", 0.001),
    "kB sent": ("etcd_network_client_grpc_sent_bytes_total", 0.001),
}

Work = dict[str, float]


class Change(NamedTuple):
    switched: float  # seconds from SIGHUP until every proxy routes by the new placement
    ended: float  # and until the group is stable again
    work: Work


def etcd_work(etcd: Etcd, since: Work | None = None) -> Work:
    series = etcd.nodes[0].metrics()
    work = {}
    for name, (metric, scale) in ETCD_COUNTERS.items():
        values = [value for key, value in series.items() if key.partition("{")[0] == metric]
        if not values:
            raise SystemExit(f"this etcd has no metric {metric}")
        work[name] = scale * sum(values) - (since[name] if since else 0)
    return work


def ring_of(proxy: Proxy) -> Any:
    return proxy.http("/ring").json()


def await_rest(proxies: list[Proxy]) -> None:
    def is_at_rest(proxy: Proxy) -> bool:
        group = ring_of(proxy)["group"]
        return (group["stage"], group["member_count"]) == ("stable", len(proxies))

    for proxy in proxies:
        wait_until(lambda: is_at_rest(proxy), "the group to come to rest", PATIENCE)


def change(etcd: Etcd, proxies: list[Proxy], fleet: dict[str, str]) -> Change:
    """Follows the logs, since asking every admin port over and over would slow the group."""
    signalled = proxies[-1]
    signalled.servers = fleet
    signalled.write_config()
    offsets = [len(proxy.log) for proxy in proxies]
    before = etcd_work(etcd)
    started = time.monotonic()
    signalled.signal(signal.SIGHUP)
    for proxy, offset in zip(proxies, offsets):
        proxy.wait_for_log(SWITCHED, since=offset, timeout=PATIENCE)
    switched = time.monotonic() - started
    wait_until(lambda: ring_of(signalled)["group"]["stage"] == "stable", "the end", PATIENCE)
    ended = time.monotonic() - started
    await_rest(proxies)
    work = etcd_work(etcd, before)

    pools = [ring_of(proxy)["pools"][0] for proxy in proxies]
    if len({pool["fingerprint"] for pool in pools}) > 1 or len(pools[0]["servers"]) != len(fleet):
        raise SystemExit("the proxies do not all route by the new placement")
    return Change(switched, ended, work)


def proportional_mib(proxy: Proxy) -> float:
    """Its memory, with shared pages divided among the processes that map them."""
    rollup = Path(f"/proc/{proxy.pid}/smaps_rollup").read_text()
    return int(rollup.split("Pss:")[1].split()[0]) / 1024


def measure_idling(etcd: Etcd, proxies: list[Proxy], seconds: float) -> Work:
    """Prints the proxies' cost, and returns etcd's work in one second."""
    before, cpu = etcd_work(etcd), [rig.cpu_seconds(proxy) for proxy in proxies]
    started = time.monotonic()
    time.sleep(seconds)
    elapsed = time.monotonic() - started
    shares = [(rig.cpu_seconds(proxy) - used) / elapsed for proxy, used in zip(proxies, cpu)]
    work = etcd_work(etcd, before)

    leader = next(i for i, proxy in enumerate(proxies) if proxy.metric("mcring_group_leader"))
    resident = [proxy.memory_mib("VmRSS") for proxy in proxies]
    proportional = [proportional_mib(proxy) for proxy in proxies]
    print(f"\n{f'idle for {seconds:g} s':<16}{'% of a CPU':>12}{'RSS MiB':>12}{'PSS MiB':>12}")
    columns = [[100 * share for share in shares], resident, proportional]
    print(f"{'median proxy':<16}" + "".join(f"{median(column):>12.2f}" for column in columns))
    print(f"{'leader':<16}" + "".join(f"{column[leader]:>12.2f}" for column in columns))
    return {name: amount / elapsed for name, amount in work.items()}


def report(idle: Work, changes: list[Change]) -> None:
    print(f"\n{'etcd':<16}{'idle, a second':>16}{'changing, a second':>20}{'one change':>14}")
    for name, rate in idle.items():
        busy = median(each.work[name] / each.ended for each in changes)
        total = median(each.work[name] for each in changes)
        print(f"{name:<16}{rate:>16,.1f}{busy:>20,.1f}{total:>14,.1f}")
    print("Bytes are gRPC messages, before the gateway turns them into JSON.")

    print(f"\nfrom one SIGHUP, over {len(changes)} changes (target: {TARGET_SECONDS} s)")
    for title, times in [
        ("all route by the new placement", [each.switched for each in changes]),
        ("the group is stable again", [each.ended for each in changes]),
    ]:
        print(f"{title:<32}median {median(times):.2f} s, slowest {max(times):.2f} s")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench group", description=__doc__)
    parser.add_argument("--proxies", type=positive, default=100)
    parser.add_argument("--changes", type=positive, default=5)
    parser.add_argument("--idle", type=positive, default=20, metavar="SECONDS")
    options = parser.parse_args()

    with ExitStack() as stack:
        etcd = stack.enter_context(Etcd(*ETCD_DEFAULTS))
        larger = rig.start_fleet(stack, SERVERS + 1)
        smaller = dict(list(larger.items())[:SERVERS])
        settings = {**etcd.settings, "threads": 1}
        print(f"{options.proxies} proxies, one etcd and {SERVERS} servers on {len(rig.CPUS)} CPUs")
        proxies: list[Proxy] = [
            stack.enter_context(rig.QuietProxy(smaller, proxy=settings, admin=True, lease=None))
            for _ in range(options.proxies)
        ]
        await_rest(proxies)
        idle = measure_idling(etcd, proxies, options.idle)
        fleets = [smaller if number % 2 else larger for number in range(options.changes)]
        report(idle, [change(etcd, proxies, fleet) for fleet in fleets])


if __name__ == "__main__":
    main()
