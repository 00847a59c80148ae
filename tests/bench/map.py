"""Measures what the map costs on default settings: changes, starts, a dead replica, and idling."""

import argparse
import time
from contextlib import ExitStack
from typing import Any, Callable

import rig
from harness import Memcached, Proxy


def start_proxies(stack: ExitStack, count: int, servers: Any, **pool: object) -> list[Proxy]:
    return [
        stack.enter_context(rig.QuietProxy(servers, proxy={"threads": 1}, pool=pool))
        for _ in range(count)
    ]


def start_servers(stack: ExitStack, count: int) -> list[Memcached]:
    return [stack.enter_context(Memcached("-m", "1024", "-c", "4096")) for _ in range(count)]


def timed(action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


def time_change(proxies: list[Proxy], servers: Any) -> float:
    """From the last reload until the change is in force on every proxy."""
    offsets = [len(proxy.log) for proxy in proxies]
    for proxy in proxies[:-1]:
        proxy.reload(servers, wait=False)
    started = time.monotonic()
    proxies[-1].reload(servers, wait=False)
    for proxy, since in zip(proxies, offsets):
        proxy.wait_for_log("the change is in force", since=since, timeout=300)
    return time.monotonic() - started


def add_and_remove(proxy_count: int, keys: int) -> str:
    with ExitStack() as stack:
        servers = start_servers(stack, 4)
        proxies = start_proxies(stack, proxy_count, servers[:-1])
        rig.run_load(proxies[0], f"-k {keys} -f -c 4 -d 64 -v 10")
        figures = []
        for name, fleet in (("adding", servers), ("removing", servers[:-1])):
            since = len(proxies[0].log)
            in_force = time_change(proxies, fleet)
            swept = timed(lambda: proxies[0].wait_for_log("finished", since=since, timeout=600))
            figures.append(f"{name} {in_force:.1f} s, and {swept:.1f} s more to finish")
    return "; ".join(figures)


def starts() -> str:
    with ExitStack() as stack:
        servers = start_servers(stack, 4)
        figures = []
        for name in ("first start", "later start"):
            started = time.monotonic()
            [proxy] = start_proxies(stack, 1, servers)
            reply = stack.enter_context(proxy.client()).set("key", "value").decode()
            figures.append(f"{name} {1000 * (time.monotonic() - started):.0f} ms to {reply}")
    return "; ".join(figures)


def dead_replica() -> str:
    figures = []
    for name, fault in (("killed", Memcached.kill), ("frozen", Memcached.freeze)):
        with ExitStack() as stack:
            servers = start_servers(stack, 3)
            [proxy] = start_proxies(stack, 1, servers, replicas=2)
            rig.run_load(proxy, "-k 10000 -f -c 4 -d 16")
            reads = stack.enter_context(rig.start_load(proxy, "-k 10000 -c 2 -s 0 -t 6"))
            writes = stack.enter_context(rig.start_load(proxy, "-k 10000 -c 2 -s 100 -t 6"))
            time.sleep(1)
            fault(servers[0])
            read, written = reads.result(), writes.result()
            figures.append(
                f"{name}: {read['errors'] + read['misses']:.0f} reads and {written['errors']:.0f} "
                f"writes failed, the slowest write took {written['max_us'] / 1e6:.1f} s"
            )
    return "; ".join(figures)


def idle(proxy_count: int, seconds: int = 10) -> str:
    with ExitStack() as stack:
        servers = start_servers(stack, 20)
        proxies = start_proxies(stack, proxy_count, servers)
        stack.enter_context(proxies[-1].client()).get("key")

        def sample() -> list[float]:
            return [
                sum(proxy.cpu_seconds() for proxy in proxies) / len(proxies),
                sum(server.cpu_seconds() for server in servers) / len(servers),
                servers[0].stat("cmd_get"),
                servers[0].stat("bytes_read") + servers[0].stat("bytes_written"),
            ]

        before = sample()
        time.sleep(seconds)
        proxy, server, reads, size = ((now - then) / seconds for now, then in zip(sample(), before))
    return (
        f"a proxy takes {proxy:.2%} of a CPU; a server {server:.2%}, "
        f"and at most {reads:.0f} reads and {size / 1000:.1f} kB a second"
    )


CASES: dict[str, Callable[[], str]] = {
    "change": lambda: add_and_remove(1, 100_000),
    "change-100": lambda: add_and_remove(100, 100_000),
    "change-large": lambda: add_and_remove(1, 9_000_000),
    "start": starts,
    "replica": dead_replica,
    "idle": lambda: idle(1),
    "idle-100": lambda: idle(100),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench map", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    for name in parser.parse_args().cases or CASES:
        print(f"{name}: {CASES[name]()}", flush=True)


if __name__ == "__main__":
    main()
