"""A stand-in server, for the faults that a real memcached cannot be made to show."""

import contextlib
import re
import socket
import threading
from typing import Callable, Self

from . import tls
from .client import Stream
from .ports import free_port

LENGTH_FIELD = {b"ms": 2} | dict.fromkeys(b"set add replace append prepend cas".split(), 4)
PROBES = {
    b"version": b"VERSION 1.6.18\r\n",
    rb"ms mcring:absent\S* 2 MR": b"NS\r\n",
    b"mn": b"",  # its data block
}


class Peer(Stream):
    """The server's end of one connection."""

    def request_line(self) -> bytes:
        """The next command line. The proxy's probes are answered here and not returned."""
        while True:
            line = self.read_line()
            replies = [reply for probe, reply in PROBES.items() if re.fullmatch(probe, line)]
            if not replies:
                return line
            self.send(replies[0])

    def request(self) -> tuple[bytes, bytes | None]:
        """The next command line and, if it has one, its data block."""
        line = self.request_line()
        words = line.split(b" ")
        if words[0] not in LENGTH_FIELD:
            return line, None
        return line, self.read(int(words[LENGTH_FIELD[words[0]]]) + 2)[:-2]


class ScriptedServer:
    """Runs `script` in a thread for each connection, and closes that when the script returns."""

    def __init__(self, script: Callable[[Peer], None]) -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._script = script
        self._tls = tls.authority().issue().server_context() if tls.is_everywhere() else None
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._connections: list[socket.socket] = []
        self._failures: list[Exception] = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    connection = tls.TlsSocket(connection, self._tls)
                self._connections.append(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(EOFError, OSError), Peer(connection) as peer:
                if self._tls:  # the dial's greeting, which a plain connection lacks
                    assert peer.read_line().rstrip() == b"version"
                    peer.send(b"VERSION 1.6.18\r\n")
                self._script(peer)
        except Exception as failure:
            self._failures.append(failure)

    def close(self) -> None:
        """Raises what a script raised, if any did."""
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._failures:
            raise self._failures[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
