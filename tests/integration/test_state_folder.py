"""Whatever happens to state_dir gets a clear message, and never a silent stale value."""

import os
import resource
import shutil
import stat
import struct

import pytest
import xxhash
from harness import MCRING, Process, free_port, run_mcring, wait_until
from outages import PATIENT, Relay, bring_back, take_away, take_out, wait_until_cleaned
from resizing import answers_soon, numbered, pick, resize
from restarts import (
    STATE,
    crash,
    delete,
    folder_of,
    journal_of,
    read,
    settle,
    start_again,
    tokens_on,
    untouched,
    wait_for_journal,
    write,
)

pytestmark = pytest.mark.threads

DOOMED, SPARED = numbered(100), numbered(100, prefix="spared")
BULK = numbered(8000, prefix="k" * 200)
HEADER = struct.Struct("<16sQQQQ")  # preamble, boot, epoch, length, stopped
INCOMPLETE = "may lack its last records"


@pytest.fixture
def proxy(start_proxy, fleet, cleanup):
    """It has records of DOOMED, for a server that is away."""
    relay = cleanup.enter_context(Relay(fleet["a"]))
    proxy = start_proxy({"a": relay}, proxy=STATE, pool=PATIENT, admin=True)
    write(proxy, DOOMED | SPARED)
    take_away(proxy, "a")
    delete(proxy, DOOMED)
    return proxy


@pytest.fixture
def skipper(start_proxy, fleet, cleanup):
    """It has deleted DOOMED with success, while one replica was out."""
    servers = {"a": cleanup.enter_context(Relay(fleet["a"])), "b": fleet["b"]}
    proxy = start_proxy(servers, proxy=STATE, pool=PATIENT | {"replicas": 2}, admin=True)
    write(proxy, DOOMED | SPARED)
    proxy.tokens = tokens_on(fleet["a"], DOOMED | SPARED)
    take_out(proxy, "a")
    delete(proxy, DOOMED)
    return proxy


def left_on_a(skipper):
    """Once it is back in. Nothing is, unless the proxy can vouch for its records."""
    skipper.servers["a"].mend()
    settle(skipper.servers["b"])
    assert read(skipper, DOOMED) == {}
    return untouched(skipper.servers["a"].server, skipper.tokens)


def hits(proxy):
    bring_back(proxy, "a")
    return read(proxy, DOOMED | SPARED)


def write_config(path, state_dir):
    path.write_text(
        f"[proxy]\nlisten = 127.0.0.1:{free_port()}\nstate_dir = {state_dir}\n"
        f"[pool main]\nserver = 127.0.0.1:{free_port()}\n"
    )
    return path


def refusal(tmp_path, state_dir):
    result = run_mcring("-c", write_config(tmp_path / "other.ini", state_dir), timeout=30)
    assert result.returncode == 1
    return result.stderr


def move_to_another_boot(journal):
    data = journal.read_bytes()
    preamble, boot, *rest = HEADER.unpack_from(data)
    header = HEADER.pack(preamble, boot ^ 1, *rest)
    header += struct.pack("<Q", xxhash.xxh3_64_intdigest(header))
    journal.write_bytes(header + data[len(header) :])


def limit_file_size(proxy, size):
    resource.prlimit(proxy.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def fill_disk(proxy):
    limit_file_size(proxy, 100_000)
    delete(proxy, BULK)
    assert f"cannot write {journal_of(proxy)}: File too large" in proxy.log
    assert proxy.metric("mcring_state_failed") == 1


def test_only_its_owner_may_read_the_folder(proxy):
    paths = [folder_of(proxy), *folder_of(proxy).iterdir()]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in paths}
    assert modes == {"state": 0o700, "journal": 0o600, "lock": 0o600}


def test_ordinary_traffic_writes_nothing(start_proxy, fleet):
    proxy = start_proxy(fleet, proxy=STATE, pool=PATIENT, admin=True)
    write(proxy, {"first": "v"})
    proxy.stop()
    start_again(proxy)
    wait_for_journal(proxy)
    size = proxy.metric("mcring_state_bytes")
    write(proxy, DOOMED)
    assert read(proxy, DOOMED) == DOOMED
    delete(proxy, DOOMED)
    assert journal_of(proxy).stat().st_size == size > 0


def test_a_torn_tail_is_dropped(proxy):
    proxy.kill()
    with journal_of(proxy).open("ab") as journal:
        journal.write(b"\x20\0\0\0torn")
    assert "missed writes 100" in start_again(proxy)
    assert hits(proxy) == SPARED


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"key42", b"key43"),
        lambda data: data[: len(data) // 2],
        lambda data: b"not a journal\n",
    ],
    ids=["changed", "cut", "foreign"],
)
def test_a_damaged_file_is_kept_aside_and_serves_nothing_stale(skipper, damage):
    skipper.stop()
    damaged = damage(journal_of(skipper).read_bytes())
    journal_of(skipper).write_bytes(damaged)
    assert f"{journal_of(skipper)} is damaged" in start_again(skipper)
    assert (folder_of(skipper) / "journal.damaged").read_bytes() == damaged
    wait_for_journal(skipper)
    assert "damaged" not in crash(skipper)
    assert left_on_a(skipper) == set()


def test_after_damage_a_server_that_had_left_is_not_trusted(start_proxy, fleet):
    proxy = start_proxy(pick(fleet, "a"), proxy=STATE, pool=PATIENT)
    write(proxy, DOOMED)
    resize(proxy, pick(fleet, "b"))
    delete(proxy, DOOMED)
    proxy.kill()
    journal_of(proxy).write_bytes(b"?")
    start_again(proxy)
    assert read(proxy, DOOMED) == {}
    resize(proxy, pick(fleet, "a"))
    assert read(proxy, DOOMED) == {}


def test_a_newer_file_is_refused_and_left_alone(proxy, tmp_path):
    proxy.stop()
    preamble = b"mcring\0\n" + struct.pack("<I", 3)
    newer = preamble + struct.pack("<I", xxhash.xxh3_64_intdigest(preamble) & 0xFFFFFFFF) + b"?"
    journal_of(proxy).write_bytes(newer)
    complaint = refusal(tmp_path, folder_of(proxy))
    assert "is in format 3" in complaint and "run the newer release" in complaint
    assert journal_of(proxy).read_bytes() == newer


def test_a_power_cut_keeps_the_records_that_are_there(proxy):
    proxy.kill()
    move_to_another_boot(journal_of(proxy))
    assert INCOMPLETE in start_again(proxy)
    assert hits(proxy) == SPARED


def test_after_a_power_cut_only_a_server_that_was_skipped_is_cleaned(skipper):
    skipper.kill()
    move_to_another_boot(journal_of(skipper))
    start_again(skipper)
    assert left_on_a(skipper) == set()
    assert read(skipper, SPARED) == SPARED


def test_after_a_power_cut_it_sees_what_the_others_see(start_proxy, fleet):
    proxy, other = start_proxy(fleet, proxy=STATE, admin=True), start_proxy(fleet)
    write(proxy, DOOMED | SPARED)
    wait_for_journal(proxy)
    proxy.kill()
    move_to_another_boot(journal_of(proxy))
    resize(other, pick(fleet, "ab"))
    delete(other, DOOMED)
    assert INCOMPLETE in start_again(proxy)
    assert read(proxy, DOOMED | SPARED) == SPARED
    with proxy.client() as client:
        assert {client.set(key, "mine", verb="add") for key in SPARED} == {b"NOT_STORED"}


@pytest.mark.parametrize("reboots", [False, True], ids=["kill", "reboot"])
def test_whole_records_spare_a_server_that_was_skipped(skipper, reboots):
    if reboots:
        skipper.stop()
        move_to_another_boot(journal_of(skipper))
    else:
        skipper.kill()
    start_again(skipper)
    assert left_on_a(skipper) == set(SPARED)


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_after_a_full_disk_a_server_that_was_skipped_is_cleaned(skipper, ending):
    fill_disk(skipper)
    delete(skipper, ["spared0"])
    getattr(skipper, ending)()
    assert INCOMPLETE in start_again(skipper)
    assert left_on_a(skipper) == set()


def test_a_disk_that_hangs_delays_only_what_it_records(start_proxy, fleet, cleanup, connect):
    servers = {"a": cleanup.enter_context(Relay(fleet["a"])), "b": fleet["b"]}
    proxy = start_proxy(servers, proxy=STATE | {"threads": 1}, pool=PATIENT, admin=True)
    [missed], others = proxy.keys_on("a"), dict.fromkeys(proxy.keys_on("b", 3), b"v")
    proxy.stop()
    os.mkfifo(draft := folder_of(proxy) / "journal.new")  # it cannot be opened without a reader
    start_again(proxy)
    take_away(proxy, "a")
    waiting = connect(proxy)
    waiting.send(f"delete {missed}\r\n")
    try:
        wait_until(lambda: proxy.metric("mcring_missed_writes_bytes"), "the record")
        write(proxy, others)
        assert read(proxy, [missed, *others]) == others
        connect(proxy).send("flush_all\r\n")
        wait_until(lambda: not read(proxy, list(others)), "the flush")
        write(proxy, others)
        resize(proxy, pool={"timeout": "59m"})
        assert not answers_soon(waiting)
    finally:
        cleanup.enter_context(open(draft, "rb"))
    assert waiting.read_line().startswith(b"SERVER_ERROR")


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_disk_that_hangs_holds_no_write_past_its_deadline(
    start_proxy, fleet, cleanup, connect, replicas
):
    servers = {"a": cleanup.enter_context(Relay(fleet["a"])), "b": fleet["b"]}
    proxy = start_proxy(servers, proxy=STATE, pool=PATIENT | {"replicas": replicas}, admin=True)
    first, second = proxy.keys_on("a", 2)
    [kept] = proxy.keys_on("b")
    write(proxy, {first: "old", kept: "kept"})
    proxy.stop()
    os.mkfifo(draft := folder_of(proxy) / "journal.new")
    start_again(proxy, deadline="2s")
    try:
        take_away(proxy, "a")
        client = connect(proxy)
        # Under replicas, a write succeeds once the map has the server out.
        error = b"server is down" if replicas == 1 else b"state_dir timed out"
        wait_until(lambda: client.delete(first) == b"SERVER_ERROR " + error)
        replies = client.exchange(f"md {first} q\r\ndelete {second} noreply\r\nversion\r\n")
        assert [line.split()[0] for line in replies.splitlines()] == [b"SERVER_ERROR", b"VERSION"]
        assert "state_dir does not answer" in proxy.log
        replies = client.exchange(f"delete {second}\r\ncas {kept} 0 0 1 1\r\nx\r\n")
        assert [line.split()[0] for line in replies.splitlines()] == [b"SERVER_ERROR", b"EXISTS"]
    finally:
        cleanup.enter_context(open(draft, "rb"))


def test_a_full_disk_is_made_up_for_once_there_is_room(proxy):
    fill_disk(proxy)
    delete(proxy, ["spared0"])
    limit_file_size(proxy, resource.RLIM_INFINITY)
    proxy.wait_for_log("is complete again")
    assert proxy.metric("mcring_state_failed") == 0
    assert f"missed writes {len(DOOMED) + len(BULK) + 1}\n" in crash(proxy)
    assert hits(proxy).keys() == SPARED.keys() - {"spared0"}


def test_a_disk_that_is_full_at_the_start_marks_the_earlier_file(proxy):
    delete(proxy, BULK)
    proxy.stop()
    command = proxy.argv
    proxy.argv = ["prlimit", "--fsize=100000", *command]
    start_again(proxy)
    proxy.wait_for_log("cannot write")
    delete(proxy, ["spared0"])
    proxy.argv = command
    assert INCOMPLETE in crash(proxy)
    assert not hits(proxy).keys() & DOOMED.keys()


def test_a_journal_that_is_deleted_is_written_again(proxy):
    journal_of(proxy).unlink()
    proxy.wait_for_log("is complete again")
    crash(proxy)
    assert hits(proxy) == SPARED


def test_a_folder_that_is_deleted_is_reported(proxy):
    shutil.rmtree(folder_of(proxy))
    proxy.wait_for_log(f"cannot write {journal_of(proxy)}: No such file")
    assert hits(proxy) == SPARED


def test_the_file_shrinks_when_its_records_are_cleaned(proxy):
    delete(proxy, BULK)
    assert journal_of(proxy).stat().st_size > 1_600_000
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    wait_until(lambda: journal_of(proxy).stat().st_size < 1_100_000, "the compaction")
    take_away(proxy, "a")
    delete(proxy, ["spared0"])
    assert "missed writes 1\n" in crash(proxy)


def test_a_second_proxy_is_refused(proxy, tmp_path):
    complaint = refusal(tmp_path, folder_of(proxy))
    assert f"in use by another proxy (process {proxy.pid} on {os.uname().nodename})" in complaint
    crash(proxy)
    assert hits(proxy) == SPARED


def test_a_folder_that_cannot_be_had_is_refused(tmp_path):
    missing = tmp_path / "no/parent"
    assert f"cannot create state_dir {missing}: No such file" in refusal(tmp_path, missing)
    plain = tmp_path / "plain"
    plain.touch()
    assert f"cannot write in state_dir {plain}" in refusal(tmp_path, plain)


def test_an_unwritable_folder_is_refused(tmp_path, cleanup):
    folder = tmp_path / "state"
    folder.mkdir(0o500)
    launcher = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    config = write_config(tmp_path / "mcring.ini", folder)
    proxy = cleanup.enter_context(Process([*launcher, MCRING, "-c", config]))
    assert proxy.wait() == 1
    assert f"cannot write in state_dir {folder}: Permission denied" in proxy.log


def test_a_reload_does_not_move_the_folder(proxy):
    resize(proxy, proxy={"state_dir": "elsewhere"})
    assert "the change to `state_dir` needs a restart" in proxy.log
    assert not (proxy.path.parent / "elsewhere").exists()
