"""
What release 0.2.0 stored opens. data/release-0.2.0.json has its journal, its state in an upgrade,
its servers' items, and what it served from those. So has release-0.2.0-skips.json. Never regenerate
them. They were made with `MCRING=that/release python3 test_state_migration.py LIFE`, from
live_a_life and skip_servers.
"""

import base64
import contextlib
import json
import os
import re
import signal
import struct
import sys
import tempfile
import time
from pathlib import Path

import pytest
import xxhash
from resizing import numbered
from restarts import map_on, settle
from test_upgrade_format import DATA, RECORD, take_over
from upgrading import UPGRADED, Program, try_upgrade, upgrade

from harness import MCRING, Client, Memcached, Process, wait_until

pytestmark = [pytest.mark.own_tls, pytest.mark.needs("meta")]

KEYS = list(numbered(200))
REPLICATED = "replicas = 2\nhandover = 1h\nsweep = no"
HEADER = struct.Struct("<16sQQQQ")  # preamble, boot, epoch, length, stopped


def write_file(names, pool=""):
    """Its paths mean the same in any folder."""
    lines = ["[proxy]", "listen = /proc/self/cwd/proxy.sock", "threads = 2", "state_dir = state"]
    lines += ["[pool main]", "timeout = 20s", "vnodes = 64", pool]
    lines += [f"server = /proc/self/cwd/{name}.sock name={name}" for name in names]
    Path("mcring.ini").write_text("\n".join(lines) + "\n")


def connect():
    return Client(os.path.abspath("proxy.sock"))


def read_all():
    with connect() as client:
        return {key: value.decode() for key, value in client.get_many(KEYS).items()}


def start_fleet(stack):
    return {
        name: stack.enter_context(Memcached(path=Path.cwd() / f"{name}.sock")) for name in "abcd"
    }


def live_a_life(stack, fleet):
    """Leaves old copies on c, records of b, and a hand-over from a to d."""

    def change(names, pool=""):
        since = len(proxy.log)
        write_file(names, pool)
        proxy.signal(signal.SIGHUP)
        proxy.wait_for_log("reloaded", since=since)
        time.sleep(0.3)

    for server in fleet.values():
        with server.client() as direct:
            for _ in range(10):
                direct.set("first", "v")
            direct.delete("first")
    write_file("abc")
    proxy = stack.enter_context(Process(["./mcring", "-c", "mcring.ini"]))
    proxy.wait_for_log("serving on")
    with connect() as client:
        client.set_many(dict.fromkeys(KEYS, "old"))
        change("ab")
        client.set_many(dict.fromkeys(KEYS, "new"))
        change("abc")
        client.set_many(dict.fromkeys(KEYS[:80], "late"))
        change("bcd", "handover = 1h\nsweep = no")
        os.rename("b.sock", "b.away")
        upgrade(proxy)  # which ends its connections
        client.exchange("".join(f"delete {key}\r\n" for key in KEYS[::5]))
    return proxy


def skip_servers(stack, fleet):
    """Leaves records of writes that succeeded without b, a replica, and a, a previous owner."""
    write_file("abc", REPLICATED)
    proxy = stack.enter_context(Process(["./mcring", "-c", "mcring.ini"]))
    proxy.wait_for_log("serving on")
    with connect() as client:
        client.set_many(dict.fromkeys(KEYS, "old"))
        write_file("bcd", REPLICATED)
        proxy.signal(signal.SIGHUP)
        proxy.wait_for_log("reloaded")
        for name in "ab":
            os.rename(f"{name}.sock", f"{name}.away")
        upgrade(proxy)  # which ends its connections
        assert {client.set(key, "new") for key in KEYS} == {b"STORED"}
    return proxy


def list_items(server):
    with server.client() as direct:
        found = re.findall(
            rb"VALUE (\S+) 0 \d+ (\d+)\r\n(\w+)", direct.exchange(f"gets {' '.join(KEYS)}\r\n")
        )
    return sorted([int(token), key.decode(), value.decode()] for key, token, value in found)


def record(stack, live):
    os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
    program, fleet = Program(Path.cwd()), start_fleet(stack)
    proxy = live(stack, fleet)
    Path("record.py").write_text(RECORD)
    program.wrap(takeover=f"{sys.executable} record.py")
    assert UPGRADED in try_upgrade(proxy)
    proxy.signal(signal.SIGTERM)
    proxy.wait()
    recording = json.loads(Path("recording").read_text())
    recording["stopped_journal"] = base64.b64encode(Path("state/journal").read_bytes()).decode()
    recording["time"] = int(time.time())
    for away in Path().glob("*.away"):
        away.rename(away.with_suffix(".sock"))
    recording["items"] = {name: list_items(server) for name, server in fleet.items()}
    proxy.start()
    time.sleep(7)
    return json.dumps(recording | {"served": read_all()})


@pytest.fixture
def recording(request, tmp_path, monkeypatch):
    name, pool = getattr(request, "param", ("release-0.2.0.json", "handover = 1h\nsweep = no"))
    monkeypatch.chdir(tmp_path)
    write_file("bcd", f"{pool}\nlease = 200ms")
    return json.loads((DATA / name).read_text())


@pytest.fixture
def fleet(cleanup, recording):
    """Each item has its recorded token."""
    fleet = start_fleet(cleanup)
    for name, items in recording["items"].items():
        with fleet[name].client() as direct:
            for token, key, value in items:
                while int(direct.command(f"ms {key} {len(value)} c", value)[4:]) < token:
                    pass
        # Newer releases give no token 1. The recording that has it has no watermark.
        first_field = 1 if items and items[0][0] == 1 else 0
        stored = [item[first_field:] for item in list_items(fleet[name])]
        assert stored == [item[first_field:] for item in items]
    return fleet


def journal(recording, name, stopped=True):
    """As if it had just been written, before this machine started."""
    data = base64.b64decode(recording[name])
    preamble, _, epoch, length, _ = HEADER.unpack_from(data)
    epoch += (int(time.time()) - recording["time"]) * 1_000_000
    header = HEADER.pack(preamble, 2, epoch, length, stopped)
    header += struct.pack("<Q", xxhash.xxh3_64_intdigest(header))
    return header + data[len(header) :]


def start(cleanup):
    proxy = cleanup.enter_context(Process([MCRING, "-c", "mcring.ini"]))
    proxy.wait_for_log("serving on")
    return proxy


def by_restart(cleanup, recording, stopped=True):
    Path("state").mkdir()
    Path("state/journal").write_bytes(journal(recording, "stopped_journal", stopped))
    return start(cleanup)


def by_upgrade(cleanup, recording):
    files = {"parcel": base64.b64decode(recording["parcel"])}
    files["journal"] = journal(recording, "journal")
    proxy = take_over(cleanup, recording["descriptors"], files, {})
    assert UPGRADED in proxy.wait_for_log(UPGRADED, "sent back")
    return proxy


def assert_nothing_is_stale_or_lost(recording, fleet):
    served = recording["served"]

    def is_whole():
        found = read_all()
        assert found.items() <= served.items()
        return found == served

    wait_until(is_whole, "every server to be in")
    settle(fleet["c"], "moving")
    assert read_all() == served


def test_the_recording_has_all_three(recording):
    values = {name: {item[2] for item in items} for name, items in recording["items"].items()}
    assert "old" in values["c"] and set(recording["served"].values()) == {"new", "late"}
    assert {item[1] for item in recording["items"]["b"]} & set(KEYS[::5])
    assert not recording["served"].keys() & KEYS[::5]
    assert values["a"] and not values["d"]


@pytest.mark.parametrize("migrate", [by_restart, by_upgrade])
def test_it_serves_what_the_release_did(cleanup, recording, fleet, migrate):
    migrate(cleanup, recording)
    assert_nothing_is_stale_or_lost(recording, fleet)


@pytest.mark.parametrize("migrate", [by_restart, by_upgrade])
@pytest.mark.parametrize(
    "recording", [("release-0.2.0-skips.json", REPLICATED)], ids=["skips"], indirect=True
)
def test_a_write_that_only_skipped_a_server_keeps_its_key(cleanup, recording, fleet, migrate):
    def has_old_values(name):
        return any(value == "old" for _, _, value in list_items(fleet[name]))

    assert has_old_values("a") and has_old_values("b")
    migrate(cleanup, recording)
    wait_until(lambda: not any(map(has_old_values, "ab")), "the recorded keys to be deleted")
    assert read_all() == recording["served"] == dict.fromkeys(KEYS, "new")


@pytest.mark.parametrize("ending", ["kill", "upgrade"])
def test_the_cleaning_goes_on_in_the_next_process(cleanup, recording, fleet, ending):
    fleet["c"].freeze()
    proxy = by_restart(cleanup, recording)
    wait_until(lambda: "/c.sock" in str(map_on(fleet["d"]).get("outages")), "c to be withheld")
    if ending == "kill":
        wait_until(lambda: Path("state/journal").read_bytes()[8] == 2, "the new journal")
        proxy.kill()
        start(cleanup)
    else:
        upgrade(proxy)
    fleet["c"].thaw()
    assert_nothing_is_stale_or_lost(recording, fleet)


def test_after_a_power_cut_the_servers_are_cleaned(cleanup, recording, fleet):
    proxy = by_restart(cleanup, recording, stopped=False)
    assert read_all() == {}
    wait_until(lambda: proxy.log.count("is back in") == 4, "the cleaning")
    assert read_all() == {}


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        print(record(stack, globals()[sys.argv[1]]))
