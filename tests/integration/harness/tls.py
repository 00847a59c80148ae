"""
Certificates, and a TLS socket for the tests' clients and scripted servers. With MCRING_TLS=1 every
proxy speaks TLS to its clients and to its servers, so that any test runs through it.
"""

import atexit
import contextlib
import functools
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

LOOPBACK = "DNS:localhost,IP:127.0.0.1,IP:::1"

# Where connect() is to speak TLS without being told.
addresses: set[str] = set()


def is_everywhere() -> bool:
    return os.environ.get("MCRING_TLS") == "1"


def openssl(arguments: str, folder: Path, given: bytes = b"") -> bytes:
    command = ["openssl", *arguments.split()]
    return subprocess.run(command, cwd=folder, input=given, check=True, capture_output=True).stdout


class Identity(NamedTuple):
    cert: Path
    key: Path

    @property
    def settings(self) -> dict[str, object]:
        """For either section of the proxy's file."""
        return {"tls_cert": self.cert, "tls_key": self.key}

    @property
    def memcached_arguments(self) -> list[str]:
        return ["-Z", "-o", f"ssl_chain_cert={self.cert},ssl_key={self.key}"]

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


class Authority:
    """Its files last as long as the process."""

    NEW_KEY = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"

    def __init__(self, name: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="mcring-ca-"))
        atexit.register(shutil.rmtree, self.folder)
        self.cert = self.folder / "ca.pem"
        request = f"req -x509 -days 2 {self.NEW_KEY} -subj /CN={name} -out ca.pem -keyout ca.key"
        openssl(f"{request} -addext keyUsage=keyCertSign", self.folder)

    @functools.cache
    def issue(self, name: str = "node", hosts: str = LOOPBACK, days: int = 2) -> Identity:
        """With `days` 0 it has expired. The same arguments give the same files."""
        stem = len(list(self.folder.iterdir()))
        request = f"req {self.NEW_KEY} -subj /CN={name} -keyout {stem}.key"
        signing = f"x509 -req -CA ca.pem -CAkey ca.key -copy_extensions copy -days {days}"
        asked = openssl(f"{request} -addext subjectAltName={hosts}", self.folder)
        openssl(f"{signing} -out {stem}.pem", self.folder, asked)
        return Identity(self.folder / f"{stem}.pem", self.folder / f"{stem}.key")

    def issue_briefly(self, seconds: int) -> tuple[Identity, int]:
        """Also returns when it expires. Only `openssl ca` counts in less than days."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "index").touch()
        (folder / "ca.cnf").write_text("[ca]\ndatabase=index\nserial=serial\npolicy=p\n[p]\n")
        openssl(f"req {self.NEW_KEY} -subj /CN=brief -keyout key -out request", folder)
        signing = "ca -batch -config ca.cnf -name ca -cert ../ca.pem -keyfile ../ca.key -md sha256"
        signing += " -rand_serial -preserveDN -notext -outdir . -in request -out cert"
        end = int(time.time()) + seconds
        openssl(f"{signing} -enddate {time.strftime('%y%m%d%H%M%SZ', time.gmtime(end))}", folder)
        return Identity(folder / "cert", folder / "key"), end

    def client_context(self, identity: Identity | None = None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.cert)
        if identity:
            context.load_cert_chain(*identity)
        return context


_authority_named = functools.cache(Authority)


def authority(name: str = "trusted") -> Authority:
    return _authority_named(name)


@functools.cache
def usual_client_context() -> ssl.SSLContext:
    return authority().client_context()


class TlsSocket(socket.socket):
    """
    Takes over `connection`. Unlike ssl.SSLSocket, one thread may read while another writes, and it
    can be closed for writing alone. The handshake is part of the first read or write.
    """

    CHUNK = 1 << 15

    def __init__(self, connection: socket.socket, context: ssl.SSLContext, **options: Any) -> None:
        timeout = connection.gettimeout()
        super().__init__(fileno=connection.detach())
        self.settimeout(timeout)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        name = None if is_server else "localhost"
        self.tls = context.wrap_bio(self._incoming, self._outgoing, is_server, name, **options)
        self._state, self._sending, self._opening = (threading.Lock() for _ in range(3))
        self._is_open = False
        self._plain = bytearray()
        self._unsent = bytearray()
        self.got_close_notify = False

    def _push(self) -> None:
        with self._state:
            self._unsent += self._outgoing.read()
        while self._unsent:
            del self._unsent[: super().send(self._unsent)]

    def _pull(self) -> bool:
        data = super().recv(self.CHUNK)
        with self._state:
            self._incoming.write(data)
        return bool(data)

    def do_handshake(self) -> None:
        with self._opening:
            while not self._is_open:
                try:
                    self.tls.do_handshake()
                    self._is_open = True
                except ssl.SSLWantReadError:
                    pass
                finally:
                    self._push()
                if not self._is_open and not self._pull():
                    raise ConnectionResetError("closed in the TLS handshake")

    def _decrypt(self) -> None:
        with self._state, contextlib.suppress(ssl.SSLWantReadError):
            with contextlib.suppress(ssl.SSLZeroReturnError):
                while data := self.tls.read(self.CHUNK):
                    self._plain += data
            self.got_close_notify = True

    def recv(self, size: int, flags: int = 0) -> bytes:
        self.do_handshake()
        while not self._plain:
            self._decrypt()
            if not self._plain and (self.got_close_notify or not self._pull()):
                break
        data = bytes(self._plain[:size])
        del self._plain[:size]
        return data

    def recv_into(self, buffer: Any, size: int = 0, flags: int = 0) -> int:
        data = self.recv(size or len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def send(self, data: Any, flags: int = 0) -> int:
        """After a timeout, the same bytes must be offered again."""
        self.do_handshake()
        with self._sending:
            if not self._unsent:
                with self._state:
                    self._taken = self.tls.write(data[: self.CHUNK])
            self._push()
            return self._taken

    def sendall(self, data: Any, flags: int = 0) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.send(rest) :]

    def shutdown(self, how: int) -> None:
        if how == socket.SHUT_WR:
            self.do_handshake()
            with self._sending:
                self._decrypt()  # unwrap() takes unread data for an error
                with self._state, contextlib.suppress(ssl.SSLWantReadError):
                    unread = self._incoming.read()
                    try:
                        self.tls.unwrap()
                    finally:
                        self._incoming.write(unread)
                self._push()
        super().shutdown(how)
