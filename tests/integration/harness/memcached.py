"""A real memcached server."""

import os
from pathlib import Path

from .client import join_address
from .ports import free_port
from .process import Process
from .waiting import wait_until


class Memcached(Process):
    """Listens on the unix socket `path` if given, else on `host` and `port`."""

    def __init__(
        self, *arguments: str, host: str = "127.0.0.1", port: int = 0, path: Path | None = None
    ) -> None:
        argv = ["memcached", "-t", "1", "-m", "256", *(["-u", "root"] if os.geteuid() == 0 else [])]
        self.host, self.port = host, 0 if path else port or free_port()
        address = str(path) if path else join_address(host, self.port)
        listen = ["-s", path] if path else ["-l", host, "-p", self.port]
        super().__init__([*argv, *listen, *arguments], address)

    def get(self, key: str | bytes) -> bytes | None:
        """What this server itself holds."""
        with self.client() as client:
            return client.get(key)

    def stat(self, name: str) -> int:
        with self.client() as client:
            return int(client.stats()[name])

    def wait_for_clock(self, ticks: int) -> None:
        """Waits for memcached's own clock, which ticks once a second."""
        end = self.stat("uptime") + ticks
        wait_until(lambda: self.stat("uptime") >= end, f"{ticks} ticks of memcached's clock")
