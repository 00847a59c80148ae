"""A stand-in server, for the faults that a real memcached cannot be made to show."""

import contextlib
import itertools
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


class OwnItems:
    """Keeps the proxy's map, so that a script sees only the clients' requests."""

    def __init__(self) -> None:
        self._items: dict[bytes, tuple[bytes, int, bytes]] = {}  # flags, token and value
        self._tokens = itertools.count(1)

    def answer(self, words: list[bytes], data: bytes) -> bytes:
        verb, key = words[:2]
        flags, token, value = self._items.get(key, (b"", 0, b""))
        if verb == b"mg":
            fields = b"c%d f%s t-1" % (token, flags)
            hit = (
                b"VA %d %s\r\n%s" % (len(value), fields, value)
                if b"v" in words
                else b"HD " + fields
            )
            return hit if token else b"EN"
        if verb == b"delete":
            return b"DELETED" if self._items.pop(key, None) else b"NOT_FOUND"
        if verb == b"cas" and int(words[5]) != token:
            return b"EXISTS" if token else b"NOT_FOUND"
        if verb == (b"add" if token else b"append"):
            return b"NOT_STORED"
        flags, value = (flags, value + data) if verb == b"append" else (words[2], data)
        self._items[key] = (flags, next(self._tokens), value)
        return b"STORED"


class Peer(Stream):
    """The server's end of one connection."""

    def __init__(self, connection: socket.socket, own_items: OwnItems) -> None:
        super().__init__(connection)
        self._own_items = own_items

    def _read_data(self, words: list[bytes]) -> bytes | None:
        if words[0] not in LENGTH_FIELD:
            return None
        return self.read(int(words[LENGTH_FIELD[words[0]]]) + 2)[:-2]

    def request_line(self) -> bytes:
        """The next command line. The proxy's probes are answered here and not returned."""
        while True:
            line = self.read_line()
            if re.match(rb"\S+ mcring:map:[^/]", line):
                words = line.split(b" ")
                self.send(self._own_items.answer(words, self._read_data(words) or b"") + b"\r\n")
                continue
            replies = [reply for probe, reply in PROBES.items() if re.fullmatch(probe, line)]
            if not replies:
                return line
            self.send(replies[0])

    def request(self) -> tuple[bytes, bytes | None]:
        """The next command line and, if it has one, its data block."""
        line = self.request_line()
        return line, self._read_data(line.split(b" "))


class ScriptedServer:
    """Runs `script` in a thread for each connection, and closes that when the script returns."""

    def __init__(self, script: Callable[[Peer], None]) -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._script = script
        self._own_items = OwnItems()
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
            with contextlib.suppress(EOFError, OSError), Peer(connection, self._own_items) as peer:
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
