"""A real memcached server."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote

from .client import Client, Text, accepts, join_address, to_bytes
from .ports import free_port
from .process import Process
from .program import ROOT
from .tls import Identity, authority, is_everywhere
from .waiting import PATIENCE, wait_until


def find_program(name: str) -> str:
    """A name on $PATH, or a path from here or from the project's root, where `./dev` is run."""
    found = shutil.which(name) or shutil.which(str(ROOT / name))
    if not found:
        raise FileNotFoundError(f"there is no memcached program at {name}")
    return os.path.abspath(found)


OWN_PREFIXES = ("mcring:map:", "mcring:lock:", "mcring:mirror:")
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
    """
    Listens on the unix socket `path` if given, else on `host` and `port`. With `tls` that port
    speaks TLS, and the test's own clients use a plain one beside it. `login` is a file for -Y.
    """

    def __init__(
        self,
        *arguments: str,
        host: str = "127.0.0.1",
        port: int = 0,
        path: Path | None = None,
        program: str = MEMCACHED,
        tls: Identity | None = None,
        login: Path | None = None,
    ) -> None:
        argv = [program, "-t", "1", "-m", "256", *(["-u", "root"] if os.geteuid() == 0 else [])]
        self.host, self.port = host, 0 if path else port or free_port()
        address = str(path) if path else join_address(host, self.port)
        listen = ["-s", path] if path else ["-l", host, "-p", self.port]
        self.plain_address, self._login = address, login
        if is_everywhere() and not path:
            tls = authority().issue()
        if tls:
            self.plain_address = f"127.0.0.1:{free_port()}"
            listen += ["-l", f"notls:{self.plain_address}", *tls.memcached_arguments]
        if login:
            listen += ["-Y", login]
        super().__init__([*argv, *listen, *arguments], address)

    def _is_ready(self) -> bool:
        if self.plain_address == self.address or not self.running:
            return super()._is_ready()
        return accepts(self.plain_address)  # it is bound last

    def client(self, timeout: float = PATIENCE) -> Client:
        client = DirectClient(self.plain_address, timeout)
        if self._login:
            first = self._login.read_text().splitlines()[0]
            assert client.set("login", first.replace(":", " ", 1)) == b"STORED"
        return client

    def get(self, key: str | bytes) -> bytes | None:
        """What this server itself holds."""
        with self.client() as client:
            return client.get(key)

    def keys(self, own: bool = False) -> set[str]:
        """The live keys; with `own`, the proxy's too. One that is in use may be lacking."""

        def dump() -> list[bytes] | None:
            for walk in ("hash", "all"):  # old releases have only the second
                with self.client() as client:
                    lines = [client.command(f"lru_crawler metadump {walk}")]
                    if lines == [b"OK"]:  # newer releases begin with that
                        lines = [client.read_line()]
                    while lines[-1].startswith(b"key="):
                        lines.append(client.read_line())
                if not lines[-1].startswith(b"BADCLASS"):
                    return lines if lines[-1] == b"END" else None
            return None

        lines = wait_until(dump, "a list of the server's keys")
        assert lines
        keys = (unquote(line.split()[0].removeprefix(b"key=")) for line in lines[:-1])
        return {key for key in keys if own or not key.startswith(OWN_PREFIXES)}

    def item_count(self, group: str = "default") -> int:
        """`curr_items` without a group's map and roll. Unlike keys(), it needs no crawler."""
        own = [f"mcring:map:{group}", f"mcring:map:{group}/roll"]
        with self.client() as client:
            while True:
                before, count = client.get_many(own).keys(), int(client.stats()["curr_items"])
                if client.get_many(own).keys() == before:
                    return count - len(before)

    def stat(self, name: str) -> int:
        with self.client() as client:
            return int(client.stats()[name])

    def wait_for_clock(self, ticks: int) -> None:
        """Waits for memcached's own clock, which ticks once a second."""
        end = self.stat("uptime") + ticks
        wait_until(lambda: self.stat("uptime") >= end, f"{ticks} ticks of memcached's clock")
