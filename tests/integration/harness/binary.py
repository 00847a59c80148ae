"""A client of the binary protocol that hides nothing."""

import enum
import ssl
import struct
from typing import NamedTuple

from .client import Client, Text, to_bytes

HEADER = struct.Struct(">BBHBBHIIQ")
NEVER_CREATE = 0xFFFFFFFF

Op = enum.IntEnum(
    "Op",
    "GET SET ADD REPLACE DELETE INCREMENT DECREMENT QUIT FLUSH GETQ NOOP VERSION GETK GETKQ APPEND "
    "PREPEND STAT SETQ ADDQ REPLACEQ DELETEQ INCREMENTQ DECREMENTQ QUITQ FLUSHQ APPENDQ PREPENDQ "
    "VERBOSITY TOUCH GAT GATQ UNUSED SASL_LIST_MECHS SASL_AUTH SASL_STEP GATK GATKQ",
    start=0,
)


class Status(enum.IntEnum):
    SUCCESS = 0x00
    NOT_FOUND = 0x01
    EXISTS = 0x02
    TOO_LARGE = 0x03
    INVALID = 0x04
    NOT_STORED = 0x05
    NOT_A_NUMBER = 0x06
    AUTH_ERROR = 0x20
    UNKNOWN_COMMAND = 0x81
    OUT_OF_MEMORY = 0x82
    NOT_SUPPORTED = 0x83
    INTERNAL_ERROR = 0x84
    TEMPORARY_FAILURE = 0x86


class Response(NamedTuple):
    opcode: int
    status: int
    opaque: int
    cas: int
    extras: bytes
    key: bytes
    value: bytes


def header(opcode: int, extras: int = 0, key: int = 0, body: int = 0, opaque: int = 0) -> bytes:
    """With any lengths at all."""
    return HEADER.pack(0x80, opcode, key, extras, 0, 0, body, opaque, 0)


def packet(
    opcode: int,
    key: Text = b"",
    value: Text = b"",
    extras: bytes = b"",
    cas: int = 0,
    opaque: int = 0,
) -> bytes:
    key = to_bytes(key)
    body = extras + key + to_bytes(value)
    return HEADER.pack(0x80, opcode, len(key), len(extras), 0, 0, len(body), opaque, cas) + body


def lifetime(ttl: int) -> bytes:
    """The extras of touch, gat and flush."""
    return struct.pack(">I", ttl)


def storing(flags: int = 0, ttl: int = 0) -> bytes:
    """The extras of set, add and replace."""
    return struct.pack(">II", flags, ttl)


def counting(delta: int = 1, initial: int = 0, ttl: int = NEVER_CREATE) -> bytes:
    """The extras of increment and decrement."""
    return struct.pack(">QQI", delta, initial, ttl)


def parse_response(data: bytes) -> Response:
    magic, opcode, key, extras, kind, status, length, opaque, cas = HEADER.unpack_from(data)
    body = data[HEADER.size :]
    assert (magic, kind, length) == (0x81, 0, len(body)), data[:200]
    parts = body[:extras], body[extras : extras + key], body[extras + key :]
    return Response(opcode, status, opaque, cas, *parts)


def parse_responses(data: bytes) -> list[Response]:
    responses, start = [], 0
    while start < len(data):
        end = start + HEADER.size + HEADER.unpack_from(data, start)[6]
        responses.append(parse_response(data[start:end]))
        start = end
    return responses


class BinaryClient(Client):
    """For a server, a proxy or an address."""

    def __init__(self, target: object, context: ssl.SSLContext | None = None) -> None:
        super().__init__(str(getattr(target, "address", target)), context=context)

    def read_response(self) -> Response:
        start = self.read(HEADER.size)
        return parse_response(start + self.read(HEADER.unpack(start)[6]))

    def ask(
        self, opcode: int, key: Text = b"", value: Text = b"", extras: bytes = b"", cas: int = 0
    ) -> Response:
        self.send(packet(opcode, key, value, extras, cas))
        return self.read_response()

    def pipeline(self, packets: list[bytes]) -> list[Response]:
        """Every response to the packets, which hold no noop."""
        self.send(b"".join(packets) + packet(Op.NOOP))
        responses = []
        while (response := self.read_response()).opcode != Op.NOOP:
            responses.append(response)
        return responses

    def store(self, key: Text, value: Text, ttl: int = 0, cas: int = 0) -> Response:
        return self.ask(Op.SET, key, value, storing(ttl=ttl), cas)

    def fetch(self, key: Text) -> bytes | None:
        response = self.ask(Op.GET, key)
        assert response.status in (Status.SUCCESS, Status.NOT_FOUND), response
        return response.value if response.status == Status.SUCCESS else None

    def statistics(self, group: str = "") -> dict[str, str]:
        *lines, end = self.pipeline([packet(Op.STAT, group)])
        assert (end.status, end.key, end.value) == (Status.SUCCESS, b"", b""), end
        return {line.key.decode(): line.value.decode() for line in lines}
