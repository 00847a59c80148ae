"""Ways to take a real server out of the proxy's reach while it keeps its memory."""

import contextlib
import re
import select
import socket
import threading
import time

from harness import Client, Memcached, Peer, Proxy, ScriptedServer, wait_until
from harness.client import connect
from resizing import SlowPath

DOWN = b"SERVER_ERROR server is down"
TIMED_OUT = b"SERVER_ERROR server timed out"
CONNECTION_FAILED = b"SERVER_ERROR connection to server failed"
BAD_REPLY = b"SERVER_ERROR bad reply from server"

# For tests in which no deadline may pass, however busy the machine is.
PATIENT = {"timeout": "1h"}


class Relay(ScriptedServer):
    """The network between the proxy and `server`."""

    def __init__(self, server: Memcached | SlowPath) -> None:
        self.server = server
        self._is_cut = False
        self._to_hold: bytes | None = None
        self._released = threading.Event()
        self._delivered = threading.Event()
        super().__init__(self._carry)

    def _carry(self, peer: Peer) -> None:
        with self.server.client() as upstream:
            while not self._is_cut:
                ready, _, _ = select.select([peer.socket, upstream.socket], [], [])
                source = ready[0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is upstream.socket:
                    peer.send(data)
                elif self._to_hold and data.startswith(self._to_hold):
                    self._to_hold = None
                    self._released.wait()
                    upstream.exchange(data)
                    self._delivered.set()
                    return
                else:
                    upstream.send(data)

    def cut(self) -> None:
        """Closes every connection, and each new one."""
        self._is_cut = True
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self._is_cut = False

    def hold(self, start: bytes) -> None:
        """Keeps back the next request with this start, and keeps its connection open."""
        self._to_hold = start

    def release(self) -> None:
        """Lets the server run the held request, and then closes that connection."""
        self._released.set()
        wait_until(self._delivered.is_set, "the held request to run")


class Picky(Relay):
    """It passes requests on after `delay` seconds, but for those that start with `ignored`."""

    def __init__(self, server: Memcached) -> None:
        self.delay, self.ignored, self.swallowed = 0.0, b"nothing", bytearray()
        super().__init__(server)

    def _carry(self, peer: Peer) -> None:
        with connect(self.server.address) as upstream:
            ends = [peer.socket, upstream]
            while data := (source := select.select(ends, [], [])[0][0]).recv(1 << 16):
                if source is upstream:
                    peer.send(data)
                elif data.startswith(self.ignored):
                    self.swallowed += data
                else:
                    time.sleep(self.delay)
                    upstream.sendall(data)


def wait_for_health(proxy: Proxy, name: str, up: bool) -> None:
    wait_until(lambda: proxy.metric("mcring_server_up", server=name) == up, f"{name}: up={up}")


def wait_until_cleaned(proxy: Proxy, **patience: float) -> None:
    wait_until(
        lambda: proxy.metric("mcring_missed_writes_bytes") == 0, "the records to empty", **patience
    )


def wait_until_alone(proxy: Proxy) -> None:
    """Waits for the connection that saw the proxy start to end. Workers then take turns."""
    wait_until(lambda: proxy.metric("mcring_client_connections_total") == 1)
    wait_until(lambda: proxy.metric("mcring_clients") == 0)


def take_away(proxy: Proxy, name: str) -> None:
    """For a proxy whose servers are relays, by name. Returns once the proxy knows."""
    proxy.servers[name].cut()
    with proxy.client() as client:
        # Unlike a key, `stats` reaches the server whatever is recorded or diverted.
        wait_until(lambda: client.stats() and not proxy.metric("mcring_server_up", server=name))


def last_presence(proxy: Proxy, name: str) -> str:
    """What the log has last said of the server's place in the map: "out", "back in" or ""."""
    address = re.escape(proxy.servers[name].address)
    return "".join(re.findall(rf"server {address} is (out|back in)", proxy.log)[-1:])


def take_out(proxy: Proxy, name: str) -> None:
    """The same under `replicas`, `failover` or a hand-over. Returns once writes skip the server."""
    take_away(proxy, name)
    wait_until(lambda: last_presence(proxy, name) == "out", f"{name} to be out")


def wait_until_in(proxy: Proxy, name: str) -> None:
    def health() -> str:
        pools = proxy.http("/ring").json()["pools"]
        return next(s["health"] for pool in pools for s in pool["servers"] if s["name"] == name)

    wait_until(lambda: health() == "up", f"{name} to be up, and in")


def bring_back(proxy: Proxy, name: str) -> None:
    proxy.servers[name].mend()
    wait_for_health(proxy, name, up=True)
    wait_until_in(proxy, name)


def flush_later(client: Client) -> float:
    """Returns when the flush falls due."""
    due = time.monotonic() + 3
    assert client.command("flush_all 3") == b"OK"
    return due
