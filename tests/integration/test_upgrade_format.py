"""
Each release must take over from the one before. data/upgrade-N.json is what a running proxy passed
on, in version N. Never change it once that is released: add a version and a file instead, with
`python3 test_upgrade_format.py > data/upgrade-N.json`.
"""

import base64
import contextlib
import ctypes
import json
import os
import re
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from upgrading import UPGRADED, Program, try_upgrade

from harness import MCRING, Etcd, Process, free_port, wait_until
from harness.binary import Op, Status, packet, parse_response, storing
from harness.client import Stream

pytestmark = pytest.mark.own_tls

DATA = Path(__file__).parent / "data"
PART_FILE, PART_GROUP = 1, 6
PART_COUNTS = {1: 9, 2: 12}

# Its paths mean the same in any folder.
FILE = """
[proxy]
listen = /proc/self/cwd/proxy.sock
threads = 2
auth_file = users
etcd = {etcd}
[pool main]
timeout = 20s
vnodes = 64
server = /proc/self/cwd/server.sock name=a
"""
LOGIN = b"set login 0 0 7\r\nann one\r\n"
STORE = packet(Op.SET, "b", "binary", storing(), opaque=7)

# In the new program's place. Names each descriptor, and saves the two files.
RECORD = """
import base64, json, os, socket
parcel, program = os.environ["MCRING_UPGRADE"].split()
found = {"descriptors": {"program": int(program)}}
for number in os.listdir("/proc/self/fd"):
    path = f"/proc/self/fd/{number}"
    target = os.readlink(path) if os.path.exists(path) and int(number) > 2 else ""
    if target.startswith(("/memfd:mcring-parcel", "/memfd:mcring-journal")):
        name = target.split("-")[1].split()[0]
        found[name] = base64.b64encode(open(path, "rb").read()).decode()
    elif target.startswith("socket:"):
        with socket.socket(fileno=os.dup(int(number))) as each:
            listens = each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            name = "listener" if listens else each.getpeername()
    else:
        continue
    found["descriptors"][name] = int(number)
json.dump(found, open("recording", "w"), indent=1)
"""

# Moves each descriptor in argv[1] to its recorded number, and becomes the rest of argv.
REPLAY = """
import fcntl, json, os, sys
pairs = json.loads(sys.argv[1])
for fd, number in [(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 500), to) for fd, to in pairs]:
    os.dup2(fd, number)
os.execv(sys.argv[2], sys.argv[2:])
"""


def write_users():
    Path("users").write_text("ann:one\n")
    Path("users").chmod(0o600)


def record(stack):
    os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
    etcd, program = stack.enter_context(Etcd()), Program(Path())
    write_users()
    Path("mcring.ini").write_text(FILE.format(etcd=f"http://{etcd.nodes[0].address}"))
    proxy = stack.enter_context(Process(["./mcring", "-c", "mcring.ini"]))
    proxy.wait_for_log("serving on")
    clients = {}
    for name in ("guest", "binary", "text"):
        connection = socket.socket(socket.AF_UNIX)
        connection.bind(name)
        connection.connect("proxy.sock")
        clients[name] = stack.enter_context(Stream(connection))
    clients["guest"].send(LOGIN[:-5])
    clients["binary"].send(packet(Op.SASL_AUTH, "PLAIN", "\0ann\0one") + STORE[:-3])
    clients["binary"].read(24)
    clients["text"].send(LOGIN + b"delete missed\r\nset t 0 0 4\r\nte")
    assert clients["text"].read_line() == b"STORED"
    assert clients["text"].read_line().startswith(b"SERVER_ERROR")
    wait_until(lambda: etcd.items("/mcring/default/members/"), "the member to be known")
    Path("record.py").write_text(RECORD)
    program.path = program.path.absolute()
    program.wrap(takeover=f"{sys.executable} record.py")
    assert UPGRADED in try_upgrade(proxy)
    return Path("recording").read_text()


def number(value):
    return bytes([value]) if value < 128 else bytes([value % 128 | 128]) + number(value >> 7)


def split(parcel):
    """Its parts, without the version before them and the checksum after."""
    parts, rest = [], parcel[1:]
    while len(parts) < PART_COUNTS[parcel[0]]:
        digits = re.match(rb"[\x80-\xff]*.", rest, re.S)[0]
        end = len(digits) + sum(byte % 128 << 7 * place for place, byte in enumerate(digits))
        parts.append(rest[len(digits) : end])
        rest = rest[end:]
    return parts


def join(version, parts):
    digest, total = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed, 0
    digest.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    digest.restype = ctypes.c_uint64
    for part in parts:
        total = digest(part, len(part), total)
    return number(version) + b"".join(number(len(part)) + part for part in parts) + number(total)


def backdate(group):
    """
    An upgrade keeps the monotonic clock, but a replay does not. On a host that has just booted, the
    recorded lease would run until its clock got there. The padding keeps each length as it was.
    """
    instant = rb'(?:(?<=_at":)|(?<=_since":)|(?<=_until":))\d{7,}'
    return re.sub(instant, lambda found: b"1".ljust(len(found[0])), group)


def take_over(cleanup, numbers, files, sockets):
    """Starts the program in this folder. The earlier program only says why it has been run."""
    earlier = Program(Path.cwd())
    earlier.replace('#!/bin/sh\necho "sent back: $MCRING_UPGRADE_FAILED"\n')
    passed = sockets | {"program": cleanup.enter_context(open(earlier.path))}
    for name, content in files.items():
        Path(name).write_bytes(content)
        passed[name] = cleanup.enter_context(open(name, "rb"))
    listener = socket.create_server("proxy.sock", family=socket.AF_UNIX)
    listener.setblocking(False)
    passed["listener"] = cleanup.enter_context(listener)

    pairs = [(each.fileno(), numbers[name]) for name, each in passed.items()]
    argv = [sys.executable, "-Sc", REPLAY, json.dumps(pairs), MCRING, "-c", "mcring.ini"]
    label = {"MCRING_UPGRADE": f"{numbers['parcel']} {numbers['program']}"}
    options = {"env": os.environ | label, "pass_fds": [fd for fd, _ in pairs]}
    return cleanup.enter_context(Process(argv, **options))


@pytest.fixture
def replay(cleanup, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_users()

    def replay(version, damaged="", stated_version=None):
        recording = json.loads((DATA / f"upgrade-{version}.json").read_text())
        files = {name: base64.b64decode(recording[name]) for name in ("parcel", "journal")}
        parts = split(files["parcel"])
        assert join(version, parts) == files["parcel"]
        parts[PART_FILE] = FILE.format(etcd=f"http://127.0.0.1:{free_port()}").encode()
        parts[PART_GROUP] = backdate(parts[PART_GROUP])
        files["parcel"] = join(stated_version or version, parts)
        if damaged:
            files[damaged] = files[damaged][:-1]

        clients, sockets = {}, {}
        for name in ("guest", "binary", "text"):
            near, far = socket.socketpair()
            near.settimeout(20), far.setblocking(False)
            clients[name] = cleanup.enter_context(Stream(near))
            sockets[name] = cleanup.enter_context(far)
        return take_over(cleanup, recording["descriptors"], files, sockets), clients

    return replay


@pytest.mark.parametrize("version", PART_COUNTS)
def test_it_takes_over_from_each_version(replay, start_memcached, tmp_path, version):
    server = start_memcached(path=tmp_path / "server.sock")
    with server.client() as direct:
        direct.set_many({"missed": "stale", "kept": "fresh"})
    proxy, clients = replay(version)
    assert "with 3 clients" in proxy.wait_for_log(UPGRADED, "sent back")
    guest, binary, text = clients.values()

    def is_up():
        guest.send("get kept\r\n")
        return b"fresh" in guest.read_until(b"END\r\n")

    guest.send(LOGIN[-5:])
    assert guest.read_line() == b"STORED"
    wait_until(is_up, "the server to be used")
    binary.send(STORE[-3:])
    assert parse_response(binary.read(24))[:3] == (Op.SET, Status.SUCCESS, 7)
    text.send("xt\r\nget missed t b\r\nstats\r\n")
    assert text.read_until(b"END\r\n") == (
        b"STORED\r\nVALUE t 0 4\r\ntext\r\nVALUE b 0 6\r\nbinary\r\nEND\r\n"
    )
    # In version 1, this counter came after one that is gone.
    assert b"STAT total_connections 3\r\n" in text.read_until(b"END\r\n")


@pytest.mark.parametrize(
    "fault, cause",
    [
        ({"stated_version": 99}, "the state is of another version"),
        ({"damaged": "parcel"}, "the state is damaged"),
        ({"damaged": "journal"}, "the new program cannot read the state"),
    ],
    ids=["version", "parcel", "journal"],
)
@pytest.mark.parametrize("version", PART_COUNTS)
def test_what_it_cannot_read_goes_back(replay, fault, cause, version):
    proxy, _ = replay(version, **fault)
    assert proxy.wait_for_log(UPGRADED, "sent back") == f"sent back: {cause}"


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        print(record(stack))
