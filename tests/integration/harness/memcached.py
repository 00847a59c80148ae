"""A real memcached server."""

import os
import shutil
from pathlib import Path

from .client import Client, Text, join_address, to_bytes
from .ports import free_port
from .process import Process
from .program import ROOT
from .waiting import PATIENCE, wait_until


def find_program(name: str) -> str:
    """A name on $PATH, or a path from here or from the project's root, where `./dev` is run."""
    found = shutil.which(name) or shutil.which(str(ROOT / name))
    if not found:
        raise FileNotFoundError(f"there is no memcached program at {name}")
    return os.path.abspath(found)


SYSTEM_MEMCACHED = "memcached"
MEMCACHED = find_program(os.environ.get("MEMCACHED") or SYSTEM_MEMCACHED)


class DirectClient(Client):
    def exchange(self, requests: Text) -> bytes:
        """Some releases have no `mn`, so here it is `version` that the requests must not hold."""
        self.send(to_bytes(requests) + b"version\r\n")
        replies = bytearray()
        while not (line := self.read_until(b"\n")).startswith(b"VERSION "):
            replies += line
        return bytes(replies)


class Memcached(Process):
    """Listens on the unix socket `path` if given, else on `host` and `port`."""

    def __init__(
        self,
        *arguments: str,
        host: str = "127.0.0.1",
        port: int = 0,
        path: Path | None = None,
        program: str = MEMCACHED,
    ) -> None:
        argv = [program, "-t", "1", "-m", "256", *(["-u", "root"] if os.geteuid() == 0 else [])]
        self.host, self.port = host, 0 if path else port or free_port()
        address = str(path) if path else join_address(host, self.port)
        listen = ["-s", path] if path else ["-l", host, "-p", self.port]
        super().__init__([*argv, *listen, *arguments], address)

    def client(self, timeout: float = PATIENCE) -> Client:
        return DirectClient(self.address, timeout)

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
