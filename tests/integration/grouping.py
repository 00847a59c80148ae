"""What the tests of several proxies share, with etcd and without."""

import base64
import contextlib
import json
import os
import select
import socket
import struct
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

from harness import Etcd, Peer, Proxy, ScriptedServer, wait_until
from harness.client import connect
from harness.etcd import EtcdError
from harness.process import Process
from harness.waiting import PATIENCE

PREFIX = "/mcring/default/"
LEASE = 10
PATIENT: dict[str, object] = {"timeout": "20s", "vnodes": 64}


class Group:
    """Proxies with one etcd. It sees them as an operator does: in etcd, and by HTTP."""

    def __init__(self, etcd: Etcd, start_proxy: Callable[..., Proxy]) -> None:
        self.etcd, self._start_proxy = etcd, start_proxy
        self.proxies: list[Proxy] = []

    def __iter__(self) -> Iterator[Proxy]:
        return iter(self.proxies)

    def __getitem__(self, index: int) -> Proxy:
        return self.proxies[index]

    def add(
        self, servers: Any, pool: dict | None = None, awaits_map: bool = True, **settings: object
    ) -> Proxy:
        options = {"proxy": self.etcd.settings | settings, "pool": PATIENT | (pool or {})}
        self.proxies.append(
            self._start_proxy(servers, admin=True, awaits_map=awaits_map, **options)
        )
        return self.proxies[-1]

    def start(self, count: int, servers: Any, pool: dict | None = None) -> list[Proxy]:
        """The first one leads."""
        for _ in range(count):
            self.add(servers, pool)
            wait_until(lambda: self.read("placement/leader"), "a leader")
        self.settle()
        return self.proxies

    def read(self, key: str) -> Any:
        return json.loads(self.etcd.get(PREFIX + key) or "null")

    def under(self, folder: str) -> dict[str, Any]:
        items = self.etcd.items(PREFIX + folder).items()
        return {key.removeprefix(PREFIX + folder): json.loads(value) for key, value in items}

    @property
    def agreement(self) -> Any:
        return self.read("placement")

    def member(self, proxy: Proxy) -> Any:
        """What it says of itself, or {}."""
        return next((v for k, v in self.under("members/").items() if is_name_of(k, proxy)), {})

    def leader(self) -> Proxy:
        name = wait_until(lambda: self.read("placement/leader"), "a leader")["name"]
        return next(proxy for proxy in self if is_name_of(name, proxy))

    def end_lease(self, name: str) -> None:
        """Spares a test the wait for it."""
        for lease in self.etcd.leases():
            found = self.etcd.call("lease/timetolive", {"ID": str(lease), "keys": True})
            if f"{PREFIX}members/{name}" in map(decode, found.get("keys", [])):
                with contextlib.suppress(EtcdError):  # it has just run out
                    self.etcd.revoke(lease)

    def settle(
        self,
        names: Iterable[str] | None = None,
        among: Iterable[Proxy] | None = None,
        timeout: float = PATIENCE,
    ) -> Any:
        """Waits until all route alike, to the servers with these names. Returns the agreement."""
        proxies = list(among or (proxy for proxy in self if proxy.running))

        def settled() -> Any:
            agreement = self.agreement
            if not agreement or agreement["format"] != 2:
                return None
            servers = agreement["pools"][0]["servers"]
            if names is not None and {server["name"] for server in servers} != set(names):
                return None
            return all(self._has_arrived(p, agreement["change"]) for p in proxies) and agreement

        return wait_until(settled, f"the group to settle on {names}", timeout)

    def _has_arrived(self, proxy: Proxy, change: int) -> bool:
        status = standing(proxy)
        return (
            (status["change"], status["connected"], status["proposal_waits"]) == (change, 1, 0)
            and status["stage"] not in ("learning", "switching")
            and self.member(proxy).get("change") == change
        )

    def wait_for_stage(self, stage: str) -> None:
        running = [proxy for proxy in self if proxy.running]
        wait_until(lambda: all(standing(p)["stage"] == stage for p in running), stage)


def standing(proxy: Proxy) -> Any:
    return proxy.http("/ring").json()["group"]


def decode(text: str) -> str:
    return base64.b64decode(text).decode()


def is_name_of(name: str, proxy: Proxy) -> bool:
    return f":{proxy.port}#" in name


def routed_to(proxy: Proxy) -> set[str]:
    """The names of the servers in its first pool."""
    return {server["name"] for server in proxy.http("/ring").json()["pools"][0]["servers"]}


def reload(proxy: Proxy, servers: Any = None, **changes: Any) -> bool:
    """Does not wait. Returns whether the proxy now wants another placement than is in force."""
    line = proxy.reload(servers, wait=False, **changes)
    assert "reloaded" in line, line
    return "changing: " in line


def read_all(proxy: Proxy, keys: Iterable[str]) -> dict[str, bytes]:
    keys, found = list(keys), {}
    with proxy.client() as client:
        for start in range(0, len(keys), 500):
            found |= client.get_many(keys[start : start + 500])
    return found


def write_all(proxy: Proxy, items: dict[str, bytes]) -> None:
    with proxy.client() as client:
        client.set_many(items)


def delete_all(proxy: Proxy, keys: Iterable[str]) -> set[bytes]:
    """Returns the kinds of reply."""
    keys, replies = list(keys), set()
    with proxy.client() as client:
        for start in range(0, len(keys), 1000):
            requests = "".join(f"delete {key}\r\n" for key in keys[start : start + 1000])
            replies |= set(client.exchange(requests).splitlines())
    return replies


def inode_of_peer(connection: socket.socket) -> int:
    """Asks sock_diag(7) for one socket. /proc/net/tcp would list those of every test."""
    netlink_sock_diag, by_family, is_request = 4, 20, 1
    (host, port), (_, own_port) = connection.getpeername(), connection.getsockname()
    address = socket.inet_aton(host).ljust(16, b"\0")
    query = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
    query += struct.pack("!HH16s16sIq", port, own_port, address, address, 0, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink_sock_diag) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(query), by_family, is_request, 0, 0) + query)
        reply = kernel.recv(4096)
    found = struct.unpack_from("=4xH", reply)[0] == by_family
    return int(struct.unpack_from("=84xI", reply)[0]) if found else 0


def comes_from(connection: socket.socket, process: Process) -> bool:
    """True too if its other end is closed, and so has no owner."""
    if not (inode := inode_of_peer(connection)):
        return True
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(descriptor) == f"socket:[{inode}]":
                    return True
    return False


class Network(ScriptedServer):
    """The way to `address`, which can fail for one process alone, or else for all."""

    def __init__(self, address: str) -> None:
        self._target = address
        self._fault: tuple[str, Process | None] | None = None
        super().__init__(self._carry)

    def cut(self, how: str = "reset", victim: Process | None = None) -> None:
        """By "reset" or by "black hole". Nothing that is sent from now on gets through."""
        self._fault = how, victim

    def mend(self) -> None:
        self._fault = None

    def _carry(self, peer: Peer) -> None:
        near, spared = peer.socket, None
        with connect(self._target) as far:
            far.settimeout(None)
            while True:
                ready = select.select([near, far], [], [], 0.2)[0]
                if (fault := self._fault) and fault is not spared:
                    how, victim = fault
                    if victim and not comes_from(near, victim):
                        spared = fault
                    elif how == "reset":
                        near.setsockopt(
                            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                        )
                        return
                    else:
                        wait_until(lambda: self._fault is not fault, "the mend", timeout=3600)
                # As on a real network, what was held up arrives unless its sender has reset.
                if near.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    return
                for source in ready:
                    if not (data := source.recv(1 << 16)):
                        return
                    (far if source is near else near).sendall(data)

    def close(self) -> None:
        self.mend()
        super().close()


class Delay(ScriptedServer):
    """A way to etcd on which one write can be held up, until long after its sender has given up."""

    def __init__(self, etcd: Etcd) -> None:
        self._etcd, self.held = etcd, None
        self._wanted: str | None = None
        self._spared: set[int] = set()
        super().__init__(self._carry)

    def hold(self, folder: str, unless_under: Iterable[int] = ()) -> None:
        """The next transaction that puts a key there, under none of these leases."""
        self._spared = set(unless_under)
        self._wanted = PREFIX + folder

    def deliver(self) -> None:
        self._etcd.call("kv/txn", self.held)

    def _holds(self, request: bytes) -> bool:
        if not self._wanted or not request.startswith(b"POST /v3/kv/txn"):
            return False
        body = json.loads(request.partition(b"\r\n\r\n")[2])
        puts = (op["request_put"] for op in body["success"] if "request_put" in op)
        keys = (decode(put["key"]) for put in puts if int(put.get("lease", 0)) not in self._spared)
        if found := any(key.startswith(self._wanted) for key in keys):
            self._wanted, self.held = None, body
        return found

    def _carry(self, peer: Peer) -> None:
        with connect(self._etcd.nodes[0].address) as far:
            while True:
                source = select.select([peer.socket, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is far:
                    peer.send(data)
                elif not self._holds(data):
                    far.sendall(data)
