"""Times a start that loads a million records of missed writes from state_dir."""

import time
from contextlib import ExitStack

import rig
from harness import Proxy, free_port

RECORDS, BATCH, STARTS = 1_000_000, 1000, 3


def miss_writes(proxy: Proxy) -> None:
    with proxy.client() as client:
        for first in range(0, RECORDS, BATCH):
            numbers = range(first, first + BATCH)
            client.exchange("".join(f"delete session:{number:032}\r\n" for number in numbers))


def timed_start(proxy: Proxy) -> float:
    """From `kill -9` to the first answer."""
    proxy.kill()
    started = time.monotonic()
    proxy.start()
    with proxy.client() as client:
        client.command("version")
    return time.monotonic() - started


def main() -> None:
    with ExitStack() as stack:
        # Nothing listens there, so every write is missed.
        fleet = {f"cache-{number}": f"127.0.0.1:{free_port()}" for number in range(3)}
        proxy = rig.start_mcring(stack, fleet, proxy={"state_dir": "state"}, admin=True)
        miss_writes(proxy)
        times = sorted(timed_start(proxy) for _ in range(STARTS))
        loaded = proxy.metric("mcring_server_missed_writes")
        if loaded != RECORDS:
            raise SystemExit(f"{loaded:,.0f} of {RECORDS:,} records came back")
        megabytes = proxy.metric("mcring_state_bytes") / 1e6
    print(f"{RECORDS:,} records of 40-byte keys: a journal of {megabytes:.0f} MB")
    print(f"start to first answer: median {times[STARTS // 2]:.2f} s, slowest {times[-1]:.2f} s")


if __name__ == "__main__":
    main()
