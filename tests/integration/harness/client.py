"""A memcached client that hides nothing: bytes in, bytes out."""

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from typing import Iterable, Self

from . import tls
from .waiting import PATIENCE

Text = str | bytes


def to_bytes(text: Text) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def connect_plainly(address: str, timeout: float = PATIENCE) -> socket.socket:
    """`address` is HOST:PORT, [V6]:PORT or the path of a unix socket."""
    if not address.startswith("/"):
        host, _, port = address.rpartition(":")
        tcp = socket.create_connection((host.strip("[]"), int(port)), timeout)
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tcp
    unix = socket.socket(socket.AF_UNIX)
    unix.settimeout(timeout)
    try:
        unix.connect(address)
    except OSError:
        unix.close()
        raise
    return unix


def connect(
    address: str, timeout: float = PATIENCE, context: ssl.SSLContext | None = None
) -> socket.socket:
    """Through TLS if there is a `context`, or if MCRING_TLS has turned it on at that address."""
    connection = connect_plainly(address, timeout)
    if not context and address in tls.addresses:
        context = tls.usual_client_context()
    return tls.TlsSocket(connection, context) if context else connection


def accepts(address: str) -> bool:
    try:
        connect_plainly(address).close()
    except OSError:
        return False
    return True


class Stream:
    """Either end of a connection. A read that the other end cuts short raises EOFError."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._reader = connection.makefile("rb")

    def send(self, data: Text) -> None:
        self.socket.sendall(to_bytes(data))

    def read(self, length: int) -> bytes:
        data = self._reader.read(length)
        if len(data) < length:
            raise EOFError(f"closed after {len(data)} of {length} bytes: {data[:200]!r}")
        return data

    def read_line(self) -> bytes:
        """The next line, without its CRLF."""
        line = self._reader.readline()
        if not line.endswith(b"\n"):
            raise EOFError(f"closed after {line[:200]!r}")
        return line.removesuffix(b"\r\n")

    def read_until(self, ending: bytes) -> bytes:
        """Whole lines, up to and including one that ends with `ending`."""
        data = bytearray()
        while not data.endswith(ending):
            line = self._reader.readline()
            if not line:
                raise EOFError(f"closed after {bytes(data[-200:])!r}")
            data += line
        return bytes(data)

    def read_to_end(self) -> bytes:
        """Everything until the other end closes or resets the connection."""
        data = bytearray()
        try:
            while chunk := self._reader.read1():
                data += chunk
        except ConnectionResetError:
            pass
        return bytes(data)

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(Stream):
    """Keys and values may be str or bytes. Replies are bytes, a line without its CRLF."""

    def __init__(
        self, address: str, timeout: float = PATIENCE, context: ssl.SSLContext | None = None
    ) -> None:
        super().__init__(connect(address, timeout, context))

    def command(self, line: Text, data: Text | None = None) -> bytes:
        """Sends a line, and a data block if given, and returns the reply's first line."""
        block = b"" if data is None else to_bytes(data) + b"\r\n"
        self.send(to_bytes(line) + b"\r\n" + block)
        return self.read_line()

    def exchange(self, requests: Text) -> bytes:
        """Sends raw requests and returns every byte of their replies. They hold no `mn`."""
        self.send(to_bytes(requests) + b"mn\r\n")
        return self.read_until(b"MN\r\n").removesuffix(b"MN\r\n")

    def converse(self, pieces: Iterable[bytes]) -> bytes:
        """Sends each piece by itself, hangs up, and returns every reply."""
        with ThreadPoolExecutor(1) as reader:
            replies = reader.submit(self.read_to_end)
            for piece in pieces:
                self.send(piece)
                os.sched_yield()  # lets the other end read before the next piece joins this one
            self.socket.shutdown(socket.SHUT_WR)
            return replies.result()

    def set(self, key: Text, value: Text, ttl: int = 0, flags: int = 0, verb: str = "set") -> bytes:
        numbers = b" %d %d %d" % (flags, ttl, len(to_bytes(value)))
        return self.command(f"{verb} ".encode() + to_bytes(key) + numbers, value)

    def set_many(self, items: dict) -> None:
        """Stores every item, or fails."""
        pairs = [(to_bytes(key), to_bytes(value)) for key, value in items.items()]
        for start in range(0, len(pairs), 500):
            batch = pairs[start : start + 500]
            self.send(b"".join(b"set %s 0 0 %d\r\n%s\r\n" % (k, len(v), v) for k, v in batch))
            replies = {self.read_line() for _ in batch}
            assert replies == {b"STORED"}, replies

    def delete(self, key: Text) -> bytes:
        return self.command(b"delete " + to_bytes(key))

    def read_values(self) -> list[tuple[bytes, bytes]]:
        """The keys and values of one retrieval reply, in order. An error line fails the test."""
        values = []
        while (line := self.read_line()) != b"END":
            assert line.startswith(b"VALUE "), line
            _, key, _, length, *_ = line.split(b" ")
            values.append((key, self.read(int(length))))
            assert self.read(2) == b"\r\n"
        return values

    def get_many(self, keys: Iterable[Text]) -> dict:
        """The hits, under the keys as they were given."""
        given = {to_bytes(key): key for key in keys}
        self.send(b"get " + b" ".join(given) + b"\r\n")
        return {given[key]: value for key, value in self.read_values()}

    def get(self, key: Text) -> bytes | None:
        return self.get_many([key]).get(key)

    def stats(self, group: str = "") -> dict[str, str]:
        self.send(f"stats {group}".strip() + "\r\n")
        stats = {}
        while (line := self.read_line().decode()) != "END":
            word, name, value = line.split(" ", 2)
            assert word == "STAT", line
            stats[name] = value
        return stats
