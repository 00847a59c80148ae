"""Other memcached releases, imitated by a relay in front of the system's own."""

import contextlib
import functools
import re
import socket
import threading
from typing import Callable

from harness import MEMCACHED, SYSTEM_MEMCACHED, Client, Memcached, Peer, features_of
from harness.scripted import LENGTH_FIELD
from outages import Relay

META_VERBS = (b"mg", b"ms", b"md", b"ma", b"me", b"mn")
BAD_FORMAT = b"CLIENT_ERROR bad command line format\r\n"
INVALID_FLAG = b"CLIENT_ERROR invalid flag\r\n"


class Request:
    """A line that has been read. Its data block stays in the stream unless it is taken."""

    def __init__(self, line: bytes, peer: Peer, upstream: Client) -> None:
        self.verb, *self.arguments = line.split(b" ")
        self._peer, self.upstream = peer, upstream

    def take_block(self) -> bytes:
        if self.verb not in LENGTH_FIELD:
            return b""
        return self._peer.read(int(self.arguments[LENGTH_FIELD[self.verb] - 1]) + 2)

    def flag(self, letter: bytes) -> bytes | None:
        """What follows the letter of a meta flag, if the line has that flag."""
        return next((word[1:] for word in self.arguments[1:] if word[:1] == letter), None)

    def pass_on(self) -> bytes:
        """The reply of the server behind the relay, if it gives one."""
        line = b" ".join([self.verb, *self.arguments]) + b"\r\n"
        if self.verb == b"version":
            return self.upstream.command("version") + b"\r\n"
        if self.verb != b"lru_crawler":
            return self.upstream.exchange(line + self.take_block())
        # Nothing may be sent behind a request for a listing.
        self.upstream.send(line)
        lines = [self.upstream.read_until(b"\n")]
        while lines[-1].startswith((b"key=", b"OK")):
            lines.append(self.upstream.read_until(b"\n"))
        return b"".join(lines)


def like_1_5_16(request: Request) -> bytes:
    if request.verb in META_VERBS:
        return b"ERROR\r\n"
    if request.arguments == [b"metadump", b"hash"]:
        return b"BADCLASS invalid class id\r\n"
    if request.verb in (b"touch", b"gat", b"gats"):
        at = 1 if request.verb == b"touch" else 0
        if int(request.arguments[at]) < -60:  # to before its clock began, which wraps round
            request.arguments[at] = b"0"
    return request.pass_on()


def like_1_6_9(request: Request) -> bytes:
    if request.verb not in (b"mg", b"ms", b"md", b"ma"):
        return request.pass_on()
    if request.verb == b"ms":  # it takes the length for a flag, and so skips no data block
        return INVALID_FLAG
    if request.verb == b"mg" and len(request.arguments) == 1:
        return BAD_FORMAT
    if request.flag(b"b") is not None:
        is_get = request.verb == b"mg"
        return INVALID_FLAG if is_get else b"CLIENT_ERROR invalid or duplicate flag\r\n"
    reply = re.sub(rb"^HD", b"OK", request.pass_on())
    if request.verb == b"md":
        return reply[:2] + b" " + reply[2:]
    return b"EN\r\n" if reply.startswith(b"EN") else reply


def like_1_6_10(request: Request) -> bytes:
    if request.verb == b"version":
        return b"VERSION 1.6.10\r\n"
    if request.verb == b"md":  # it compares the item's token with 0, whatever it was given
        request.arguments[1:] = [
            b"C0" if flag[:1] == b"C" else flag for flag in request.arguments[1:]
        ]
    return request.pass_on()


def like_1_6_45(request: Request) -> bytes:
    verb, arguments = request.verb, request.arguments
    if verb == b"delete" and arguments == [b"noreply"]:
        request.pass_on()
        return b""
    if verb == b"lru_crawler":
        reply = request.pass_on()
        return b"OK\r\n" + reply if reply.startswith((b"key=", b"END")) else reply
    if verb == b"me" and arguments[1:] == [b"b"]:
        arguments.pop()
    if verb in META_VERBS and int(request.flag(b"F") or 0) >= 2**32:
        request.take_block()
        return BAD_FORMAT
    if verb == b"mg" and (token := request.flag(b"C")):
        base64 = b" b b" if request.flag(b"b") is not None else b""
        if b" cas=%s " % token in request.upstream.command(b"me " + arguments[0] + base64):
            arguments[1:] = [flag for flag in arguments[1:] if flag != b"v"]
    return request.pass_on()


def without_ms_block(request: Request) -> bytes:
    """For a real old release, which reads the data block of an `ms` as the next command."""
    if request.verb == b"ms":
        return request.upstream.exchange(b" ".join([b"ms", *request.arguments]) + b"\r\n")
    return request.pass_on()


QUIRKS: dict[str, Callable[[Request], bytes]] = {
    "1.5.16": like_1_5_16,
    "1.6.9": like_1_6_9,
    "1.6.10": like_1_6_10,
    "system": Request.pass_on,
    "1.6.45": like_1_6_45,
}


class WrongClock(Relay):
    """A server whose clock is `lead` seconds ahead of this machine's, and so of the proxy's."""

    def __init__(self, server: Memcached, lead: int) -> None:
        self.server, self.lead = server, lead
        super().__init__(server)

    def _carry(self, peer: Peer) -> None:
        def shift(pattern: bytes, text: bytes, seconds: int) -> bytes:
            return re.sub(pattern, lambda date: b"%d" % (int(date[0]) + seconds), text)

        with self.server.client() as upstream:
            while not self._is_cut:
                line = peer.read_line()
                if b" mcring:map:" not in line:  # whose flags may look like a date
                    line = shift(rb"(?<=[ TN])[12]\d{9}\b", line, -self.lead)
                reply = Request(line, peer, upstream).pass_on()
                peer.send(shift(rb"(?<=STAT time )\d+", reply, self.lead))


@functools.cache
def release_under_test() -> str:
    with Memcached() as server, server.client() as client:
        return client.command("version").split()[1].decode()


class Release(Relay):
    """
    A server of one of the releases in QUIRKS, which notes each line that it reads as a command.
    If $MEMCACHED is that release, it runs behind the relay, and nothing is imitated.
    """

    def __init__(self, release: str) -> None:
        self._servers = contextlib.ExitStack()
        self._restarting = threading.Lock()
        self._start(release)
        super().__init__(self.server)

    def _start(self, release: str) -> None:
        is_real = release == release_under_test()
        program = MEMCACHED if is_real else SYSTEM_MEMCACHED
        self.server = self._servers.enter_context(Memcached(program=program))
        self._answer = QUIRKS[release]
        if is_real:
            self._answer = without_ms_block if "meta" not in features_of() else Request.pass_on
        self.heard: list[bytes] = []

    def restart_as(self, release: str) -> None:
        """No connection is refused meanwhile, so the proxy need not notice an outage."""
        with self._restarting:
            former, connections = self.server, list(self._connections)
            self._start(release)
            for connection in connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            former.kill()

    def _carry(self, peer: Peer) -> None:
        with self._restarting:
            server, answer, heard = self.server, self._answer, self.heard
        with server.client() as upstream:
            while not self._is_cut:
                heard.append(line := peer.read_line())
                peer.send(answer(Request(line, peer, upstream)))

    def meta_commands_heard(self) -> list[bytes]:
        """Apart from the harmless question by which the proxy learns what a server can do."""
        lines = (line for line in self.heard if line.split(b" ")[0] in META_VERBS)
        return [line for line in lines if not re.fullmatch(rb"ms \S+ 2 MR|mn", line)]

    def close(self) -> None:
        with self._servers:
            super().close()
