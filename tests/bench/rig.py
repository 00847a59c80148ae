"""What the benchmarks start. The proxy has one CPU; the load and the servers share another."""

import os
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Iterator, Sequence

from harness import MCRING, Load, Memcached, Process, Proxy, free_port
from harness.tls import Identity

CPUS = sorted(os.sched_getaffinity(0))
LOAD_CPU, PROXY_CPU = CPUS[0], CPUS[-1]
NOISE = """
import random, time
while True:
    end = time.monotonic() + 0.001
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0, 0.01))
"""


@contextmanager
def pinned(cpu: int) -> Iterator[None]:
    """Programs started inside this stay on `cpu`."""
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)


def start_server(stack: ExitStack) -> Memcached:
    with pinned(LOAD_CPU):
        return stack.enter_context(Memcached("-m", "1024", "-c", "4096"))


def start_fleet(stack: ExitStack, count: int, delay_us: int = 0) -> dict[str, str]:
    """Addresses by name. With a delay, they are those of a relay in front of the servers."""
    ports = [start_server(stack).port for _ in range(count)]
    if delay_us:
        pairs = [(free_port(), port) for port in ports]
        ports = [front for front, _ in pairs]
        argv = [MCRING.parent / "tests/bench/delay", delay_us, *sum(pairs, ())]
        with pinned(LOAD_CPU):
            stack.enter_context(Process(argv, f"127.0.0.1:{ports[-1]}"))
    return {f"cache-{number}": f"127.0.0.1:{port}" for number, port in enumerate(ports)}


class QuietProxy(Proxy):
    """It has the default lease, not the tests' short one."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, lease=None, **options)

    def close(self) -> None:
        self.stop()
        Process.close(self)


def start_mcring(
    stack: ExitStack,
    fleet: dict[str, str],
    proxy: dict[str, object] | None = None,
    pool: dict[str, object] | None = None,
    admin: bool = False,
    launcher: Sequence[str] = (),
) -> Proxy:
    with pinned(PROXY_CPU):
        settings: dict[str, object] = {"threads": 1, **(proxy or {})}
        return stack.enter_context(
            QuietProxy(fleet, proxy=settings, pool=pool, admin=admin, launcher=launcher)
        )


def change(proxy: Proxy, fleet: dict[str, str]) -> None:
    """Returns once the hand-over has ended."""
    since = len(proxy.log)
    if "reloaded" not in (outcome := proxy.reload(fleet)):
        raise SystemExit(outcome)
    proxy.wait_for_log("finished", since=since, timeout=600)


def start_twemproxy(stack: ExitStack, fleet: dict[str, str]) -> Process:
    address = f"127.0.0.1:{free_port()}"
    settings = {"listen": address, "timeout": 1000, "backlog": 4096, "preconnect": "true"}
    lines = ["main:", *(f"  {name}: {value}" for name, value in settings.items()), "  servers:"]
    lines += [f"   - {server}:1 {name}" for name, server in fleet.items()]
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "twemproxy.yml"
    path.write_text("\n".join(lines) + "\n")
    argv = ["nutcracker", "-c", path, "--stats-addr=127.0.0.1", f"--stats-port={free_port()}"]
    with pinned(PROXY_CPU):
        return stack.enter_context(Process(argv, address))


def start_memcached_proxy(
    stack: ExitStack, fleet: dict[str, str], program: str, tls: Identity | None = None
) -> Process:
    backends = ", ".join(f'"{address}"' for address in fleet.values())
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "routes.lua"
    path.write_text(
        f"pools{{ main = {{ backends = {{ {backends} }} }} }}\n"
        'routes{ default = route_direct{ child = "main" } }\n'
    )
    options = ["-c", "16384", "-o", f"proxy_config=routelib,proxy_arg={path}"]
    with pinned(PROXY_CPU):
        return stack.enter_context(Memcached(*options, program=program, tls=tls))


def start_load(target: Process, arguments: str) -> Load:
    with pinned(LOAD_CPU):
        return Load(int(target.address.rpartition(":")[2]), arguments)


def run_load(target: Process, arguments: str) -> dict[str, float]:
    """A figure from a run that was answered badly is worthless, so that ends the benchmark."""
    with start_load(target, arguments) as load:
        result = load.result()
    if result["wrong"] or result["errors"] or result["misses"]:
        raise SystemExit(f"{target.argv[0]} answered badly: {result}")
    return result


def start_noise(stack: ExitStack) -> None:
    """On each CPU, a program that takes a sixth of the time in bursts, as a busy host would."""
    for cpu in {LOAD_CPU, PROXY_CPU}:
        with pinned(cpu):
            stack.enter_context(Process([sys.executable, "-c", NOISE]))


def stolen_seconds() -> float:
    """What the host of a virtual machine has taken from all of its CPUs."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def cpu_seconds(process: Process) -> float:
    """From the scheduler's own accounts, which are finer than clock ticks."""
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
