"""What `busy_poll = auto` gains and costs, as a ratio to `off` in the same run."""

import argparse
import os
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Callable

import rig
from harness import Process
from harness.quota import quota_launcher

DATA = "-k 1000 -v 100"
QUOTA, PERIOD = 0.025, 0.1
Measure = Callable[[Process, float], dict[str, float]]


def paced(rate: int) -> Measure:
    """One client that makes `rate` requests a second."""

    def measure(proxy: Process, seconds: float) -> dict[str, float]:
        with proxy.client() as client, rig.pinned(rig.LOAD_CPU):
            cpu, started = rig.cpu_seconds(proxy), time.monotonic()
            for number in range(int(rate * seconds)):
                time.sleep(max(0, started + number / rate - time.monotonic()))
                client.get("key")
            time.sleep(max(0, started + seconds - time.monotonic()))
            return {"CPU ms/s": (rig.cpu_seconds(proxy) - cpu) * 1000 / seconds}

    return measure


def closed_loop(proxy: Process, seconds: float) -> dict[str, float]:
    cpu = rig.cpu_seconds(proxy)
    result = rig.run_load(proxy, f"{DATA} -c 1 -t {seconds}")
    used = rig.cpu_seconds(proxy) - cpu
    return {
        "keys/s": result["keys"] / result["seconds"],
        "CPU us/key": used * 1e6 / result["keys"],
        "CPU ms/s": used * 1000 / result["seconds"],
    }


def throttled(proxy: Process, seconds: float) -> dict[str, float]:
    """Stops the proxy for the rest of each period in which it has used up its quota."""
    done = threading.Event()

    def throttle() -> None:
        while not done.is_set():
            end, limit = time.monotonic() + PERIOD, rig.cpu_seconds(proxy) + QUOTA
            while 0 < (left := limit - rig.cpu_seconds(proxy)) < end - time.monotonic():
                time.sleep(max(left, 0.001))
            if left <= 0:
                os.kill(proxy.pid, signal.SIGSTOP)
            time.sleep(max(0, end - time.monotonic()))
            os.kill(proxy.pid, signal.SIGCONT)

    with ThreadPoolExecutor(1) as pool:
        throttling = pool.submit(throttle)
        try:
            return closed_loop(proxy, seconds)
        finally:
            done.set()
            throttling.result()


def start(stack: ExitStack, case: str, busy_poll: str, cgroup: Path | None) -> Process:
    proxy = rig.start_mcring(
        stack,
        rig.start_fleet(stack, 4),
        {"busy_poll": busy_poll},
        launcher=quota_launcher(QUOTA, PERIOD) if case == "mock-quota" else [],
    )
    if case == "shared-core":
        for task in Path(f"/proc/{proxy.pid}/task").iterdir():
            os.sched_setaffinity(int(task.name), {rig.LOAD_CPU})
    if case == "quota" and cgroup:
        (cgroup / "cgroup.procs").write_text(str(proxy.pid))
        proxy.hang_up()
    rig.run_load(proxy, f"{DATA} -f")
    return proxy


CASES: dict[str, Measure] = {
    "idle": paced(0),
    **{f"{rate}-a-second": paced(rate) for rate in (10, 100, 1000)},
    "own-core": closed_loop,
    "shared-core": closed_loop,
    "mock-quota": throttled,
    "quota": closed_loop,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench polling", description=__doc__)
    parser.add_argument("--cgroup", type=Path, help="the folder of a cgroup with a CPU quota")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()

    print(f"{'':26}{'off':>10}{'auto':>10}  ratio")
    for case, measure in CASES.items():
        if case == "quota" and not options.cgroup:
            print("quota: left out, since it needs --cgroup")
            continue
        with ExitStack() as stack:
            proxies = [start(stack, case, setting, options.cgroup) for setting in ("off", "auto")]
            rounds = [[measure(p, options.seconds) for p in proxies] for _ in range(options.rounds)]
        for figure in rounds[0][0]:
            off, auto = (statistics.median(each[i][figure] for each in rounds) for i in (0, 1))
            print(f"{case:15}{figure:11}{off:10.2f}{auto:10.2f}{auto / off:7.2f}", flush=True)


if __name__ == "__main__":
    main()
