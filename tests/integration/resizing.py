"""What the tests of hand-over, the sweep and replicas share."""

import contextlib
import random
import re
import select
import threading
import time
from typing import Any, Iterable

from harness import Client, Memcached, Peer, Proxy, ScriptedServer, tls, wait_until

HANDOVER: dict[str, object] = {"handover": "1h", "timeout": "1m", "sweep": "no"}
SWEEP = HANDOVER | {"sweep": "yes"}
NO_HANDOVER: dict[str, object] = {"handover": "off", "sweep": "no"}

WRITE = re.compile(rb"^(set|add|append|delete|ms|md) ", re.M)
# What the proxy asks on its own account, which no test means to catch.
HANDSHAKE = re.compile(rb"^(\w+ mcring:(?!map:/stand-in/)|VALUE mcring:).*\n", re.M)

Fleet = dict[str, Memcached]


def pick(servers: dict, names: Iterable[str]) -> dict:
    return {name: servers[name] for name in names}


def numbered(count: int, value: str = "old", prefix: str = "key") -> dict[str, bytes]:
    return {f"{prefix}{number}": f"{value}{number}".encode() for number in range(count)}


def resize(proxy: Proxy, /, servers: Any = None, **changes: Any) -> None:
    """Reloads, and returns once the workers are sure to have been told. Keys may move by then."""
    since = len(proxy.log)
    line = proxy.reload(servers, **changes)
    assert "reloaded" in line, proxy.log
    if "changing: " in line and changes.get("wait", True):
        if proxy.admin_address in proxy.path.read_text():
            wait_until(lambda: not is_switching(proxy), "every proxy to switch")
        elif "text" not in changes:
            proxy.wait_for_log("hand-over started", "hand-over finished", since=since)
    # The line is logged after the snapshot is posted, and each worker reads its post in order.
    with contextlib.ExitStack() as stack:
        for client in [stack.enter_context(proxy.client()) for _ in range(4)]:
            client.command("version")


def is_switching(proxy: Proxy) -> bool:
    handovers = (pool["handover"] for pool in proxy.http("/ring").json()["pools"])
    return any(handover and handover["phase"] == "switching" for handover in handovers)


def progress(proxy: Proxy) -> Any:
    """The first pool's hand-over as /ring has it, or None."""
    return proxy.http("/ring").json()["pools"][0]["handover"]


def outcome(proxy: Proxy) -> Any:
    """The same, or else how its last one ended."""
    pool = proxy.http("/ring").json()["pools"][0]
    return pool["handover"] or pool["last_handover"]


def wait_for_handover_to_end(proxy: Proxy) -> None:
    wait_until(lambda: progress(proxy) is None, "the hand-over to end")


def wait_for_sweep(proxy: Proxy) -> None:
    wait_until(lambda: outcome(proxy)["sweep"]["state"] == "done", "the sweep", timeout=120)


def holders(servers: Fleet, keys: Iterable[str]) -> dict[str, set[str]]:
    """The names of the servers that have each key."""
    found: dict[str, set[str]] = {key: set() for key in keys}
    for name, server in servers.items():
        with server.client() as client:
            for key in client.get_many(found):
                found[key].add(name)
    return found


def assert_on_owners_alone(proxy: Proxy, servers: Fleet, keys: Iterable[str]) -> None:
    owners = proxy.locate(keys)
    wrong = {
        key: names for key, names in holders(servers, owners).items() if names != {owners[key]}
    }
    assert not wrong, f"{len(wrong)} keys are misplaced, such as {next(iter(wrong.items()))}"


def answers_soon(client: Client) -> bool:
    """Gives a proxy that would wrongly answer the time to. A slow one only weakens the test."""
    return bool(select.select([client.socket], [], [], 0.3)[0])


class Hold:
    def __init__(self, pattern: str, sees_locks: bool) -> None:
        self.sees_locks = sees_locks
        self.pattern = re.compile(pattern.encode(), re.M)
        self.reached = threading.Event()
        self.released = threading.Event()

    def wait(self) -> None:
        wait_until(self.reached.is_set, f"a message like {self.pattern.pattern!r}")

    def release(self) -> None:
        self.released.set()


class SlowPath(ScriptedServer):
    """The way to a real server and back. Some writes take up to `longest_delay` seconds."""

    def __init__(self, server: Memcached, longest_delay: float = 0, seed: object = 0) -> None:
        self.server, self._longest_delay = server, longest_delay
        self._random = random.Random(str(seed))
        self._holds: list[Hold] = []
        self.requests = bytearray()  # all that the server has been sent
        super().__init__(self._pass_on)

    def client(self) -> Client:
        client = Client(self.address, context=tls.usual_client_context() if self._tls else None)
        client.command("version")  # the greeting that is awaited under TLS
        return client

    def hold(self, pattern: str, sees_locks: bool = False) -> Hold:
        """The next request or reply that matches waits, and its whole connection with it."""
        self._holds.append(Hold(pattern, sees_locks))
        return self._holds[-1]

    def catch(self, pattern: str, client: Client, request: str) -> Hold:
        """Sends the request, and returns once the matching message that it causes is held."""
        hold = self.hold(pattern)
        client.send(request)
        hold.wait()
        return hold

    def _delay(self, whole: bytes) -> None:
        data = HANDSHAKE.sub(b"", whole)
        for hold in self._holds:
            if not hold.reached.is_set() and hold.pattern.search(
                whole if hold.sees_locks else data
            ):
                hold.reached.set()
                hold.released.wait()
        if WRITE.search(data) and self._random.random() < 0.25:
            time.sleep(self._random.uniform(0, self._longest_delay))

    def _pass_on(self, peer: Peer) -> None:
        with self.server.client() as upstream:
            other_end = {peer.socket: upstream, upstream.socket: peer}
            while data := (source := select.select(other_end, [], [])[0][0]).recv(1 << 16):
                if source is peer.socket:
                    self.requests += data
                self._delay(data)
                other_end[source].send(data)

    def close(self) -> None:
        for hold in self._holds:
            hold.release()
        super().close()


class Laggard(SlowPath):
    """While it lags, each request that reaches it takes `lag` seconds."""

    def __init__(self, server, lag=0.3):
        self.lags, self._lag = threading.Event(), lag
        super().__init__(server)

    def _delay(self, whole):
        if self.lags.is_set() and whole[:1].islower():
            time.sleep(self._lag)

    @contextlib.contextmanager
    def watch(self):
        """Yields a function that says whether a client's key has reached it since."""
        since = len(self.requests)
        yield lambda: b"key" in self.requests[since:]
