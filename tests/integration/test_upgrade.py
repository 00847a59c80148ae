"""SIGUSR2: the proxy becomes the program that is now at its path, and keeps all that it had."""

import os
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from busy import BusyLoad
from grouping import read_all, reload, write_all
from lateness import too_late
from outages import Relay, bring_back, flush_later, take_out
from resizing import (
    HANDOVER,
    NO_HANDOVER,
    SlowPath,
    answers_soon,
    outcome,
    pick,
    progress,
    resize,
    wait_for_handover_to_end,
)
from restarts import STATE, crash, delete, map_on, read, settle, tokens_on, untouched, write
from supervisor import Notifications, passing
from upgrading import FAILED, UPGRADED, Program, try_upgrade, upgrade

from harness import Dnsmasq, MCRING, Client, Process, free_port, tls, wait_until
from harness.binary import BinaryClient, Op, Status, packet, storing

pytestmark = pytest.mark.own_tls

PATIENT = {"timeout": "20s", "vnodes": 64}
KEYS = [f"key{number}" for number in range(300)]
with_and_without_state = pytest.mark.parametrize("state", [{}, STATE], ids=["memory", "state_dir"])


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


def bytes_read(proxy):
    return proxy.metric("mcring_client_read_bytes_total")


def send_and_see_read(proxy, pieces):
    goal = bytes_read(proxy) + sum(map(len, pieces.values()))
    for client, piece in pieces.items():
        client.send(piece)
    wait_until(lambda: bytes_read(proxy) >= goal, "the proxy to read it all")


def count_files(proxy):
    """Connections come and go, so of the sockets only unix listeners count."""
    rows = Path(f"/proc/{proxy.pid}/net/unix").read_text().splitlines()
    listening = {f"socket:[{row.split()[6]}]" for row in rows if " 00010000 " in row}
    targets = []
    for descriptor in Path(f"/proc/{proxy.pid}/fd").iterdir():
        try:
            targets.append(os.readlink(descriptor))
        except FileNotFoundError:
            pass
    return sum(each in listening or each.startswith("/") for each in targets)


def test_no_ring_is_built_while_clients_wait(start_proxy, fleet, connect):
    """Neither the map's, nor that of a file which has been edited since."""
    proxy = start_proxy(pick(fleet, "ab"), pool=PATIENT | {"sweep": "no"})
    client, items = connect(proxy), {key: key.encode() for key in KEYS}
    client.set_many(items)
    proxy.servers = fleet
    proxy.write_config()
    for _ in range(2):
        upgrade(proxy)
        proxy.wait_for_log("the change is in force")
        assert Path(f"/proc/{proxy.pid}/maps").read_text().count("mcring-rings") == 2
        assert client.get_many(KEYS) == items


def test_clients_go_on_from_the_middle_of_anything(
    start_proxy, fleet, connect, cleanup, secret_file, tmp_path
):
    path, pid_file = str(tmp_path / "m.sock"), tmp_path / "pid"
    settings = {"auth_file": secret_file("users", "ann:one\nbob:two\n"), "pid_file": pid_file}
    proxy = start_proxy(fleet, proxy=settings, pool=PATIENT, admin=True)
    assert "reloaded" in proxy.reload(proxy={"listen": [proxy.address, f"{path} pool=main"]})

    def logged_in(address=proxy.address, login="ann one"):
        client = connect(address)
        assert client.set("login", login) == b"STORED"
        return client

    line, value, swallowing, deaf, local = *(logged_in() for _ in range(4)), logged_in(path)
    bob, guest = logged_in(login="bob two"), connect(proxy)
    header, body = (cleanup.enter_context(BinaryClient(proxy)) for _ in range(2))
    for client in (header, body):
        assert client.ask(Op.SASL_AUTH, "PLAIN", "\0ann\0one").status == Status.SUCCESS
    large = os.urandom(400_000)
    local.set_many({"large": large, "small": "s"})
    get, store = packet(Op.GETK, "small", opaque=7), packet(Op.SET, "b", "binary", storing())
    guest.send("set login 0 0 7\r\nann")
    pieces = {
        line: b"get sm",
        value: b"set t 0 0 4\r\nte",
        swallowing: b"set t 0 0 999999999999\r\nms t 4 bad\r\nte",
        header: get[:10],
        body: store[:-3],
        deaf: b"get large small\r\n" * 60 + b"incr small 1\r\n",
    }
    send_and_see_read(proxy, pieces)
    swallowing.read_line(), swallowing.read_line()
    select.select([deaf.socket], [], [])
    before, files = local.stats(), count_files(proxy)
    connections = proxy.metric("mcring_client_connections_total")
    counts = {name: n for name, n in local.stats("conns").items() if name.endswith(":bytes_in")}

    secret_file("users", "ann:one\n")
    for threads in (3, 1):
        proxy.proxy_settings["threads"] = threads
        proxy.write_config()
        upgrade(proxy)
        after = local.stats()
        assert (after["threads"], after["pid"]) == (str(threads), str(proxy.pid))
    for name in ("cmd_set", "total_connections", "curr_connections"):
        assert after[name] == before[name] != "0"
    assert proxy.metric("mcring_client_connections_total") == connections
    assert len(counts.items() & local.stats("conns").items()) == len(counts) - 1  # but for its own
    assert pid_file.read_text() == f"{proxy.pid}\n"
    assert count_files(proxy) == files

    assert line.exchange("all\r\n") == b"VALUE small 0 1\r\ns\r\nEND\r\n"
    assert value.command("xt") == b"STORED"
    assert swallowing.exchange("xt\r\n") == b""
    header.send(get[10:])
    assert header.read_response()[1:3] == (Status.SUCCESS, 7)
    body.send(store[-3:])
    assert body.read_response().status == Status.SUCCESS
    assert guest.command(" one") == b"STORED"
    assert guest.get_many(["t", "b"]) == {"t": b"text", "b": b"binary"}
    for _ in range(60):
        assert deaf.read_values() == [(b"large", large), (b"small", b"s")]
    assert deaf.read_line().startswith(b"CLIENT_ERROR cannot increment")
    assert bob.read_to_end() == b""
    assert connect(proxy).command("get t") == b"CLIENT_ERROR unauthenticated"
    proxy.stop()
    assert not pid_file.exists() and not os.path.exists(path)


@pytest.mark.threads
@with_and_without_state
def test_no_request_fails_under_load(start_proxy, fleet, start_load, state):
    pool = PATIENT | {"handover": "5m", "sweep": "yes", "replicas": 2 if state else 1}
    proxy = start_proxy({n: fleet[n] for n in "ab"}, proxy=state, pool=pool, lease="700ms")
    items = {f"item{number}": b"v" for number in range(3000)}
    write_all(proxy, items)
    with BusyLoad([proxy]) as load:
        crowd = start_load(proxy.port, "-c 16 -d 8 -k 500 -t 0.7")
        assert "reloaded" in proxy.reload(fleet)
        for _ in range(3):
            upgrade(proxy)
            load.run_on(300)
        load.check()
    result = crowd.result()
    assert result["errors"] == result["wrong"] == 0
    proxy.wait_for_log("hand-over finished")
    assert read_all(proxy, items) == items


@pytest.mark.parametrize("protocol", ["", "-b"], ids=["text", "binary"])
def test_requests_that_wait_for_memory_go_on(start_proxy, fleet, start_load, protocol):
    proxy = start_proxy(fleet, proxy={"memory_limit": "1M"}, pool=PATIENT)
    assert start_load(proxy.port, "-k 40 -v 60000 -f -c 1").result()["errors"] == 0
    crowd = start_load(proxy.port, f"-k 40 -v 60000 -c 12 -d 16 -w 3 -s 30 -t 0.6 {protocol}")
    while crowd.running:
        upgrade(proxy)
    result = crowd.result()
    assert result["requests"] > 0 == result["errors"] == result["wrong"] == result["misses"]


def test_the_lease_goes_on_and_ends_in_its_time(start_proxy, fleet, connect, cleanup):
    path = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": path}, pool=PATIENT, lease="3s")
    client = connect(proxy)
    assert client.set("k", "v") == b"STORED"
    wait_until(lambda: map_on(fleet["a"])["written"])
    first_round = path.hold("^ms mcring:absent:", sees_locks=True)
    upgrade(proxy)
    first_round.wait()

    def is_served():
        client.send("get k\r\n")
        return answers_soon(client) and client.read_values() == [(b"k", b"v")]

    if not is_served():
        too_late("the lease was over before the first request")
    wait_until(lambda: not is_served(), "the lease to end")
    first_round.release()
    assert client.read_values() == [(b"k", b"v")]


@with_and_without_state
def test_nothing_stale_comes_of_a_frozen_server(start_proxy, fleet, connect, state):
    """The write in flight would wait for longer than any test does."""
    proxy = start_proxy(fleet, proxy=state, pool={"timeout": "60s", "vnodes": 64}, admin=True)
    late, deleted = proxy.keys_on("b", 2)
    [other] = proxy.keys_on("a")
    client = connect(proxy)
    client.set_many(dict.fromkeys([late, deleted, other], "old"))
    fleet["b"].freeze()
    requests = f"set {late} 0 0 4\r\nlate\r\nget {other}\r\n".encode()
    send_and_see_read(proxy, {client: requests})
    proxy.pool_settings["timeout"] = "100ms"
    proxy.write_config()
    upgrade(proxy)
    assert client.read_line().startswith(b"SERVER_ERROR")
    assert client.read_values() == [(other.encode(), b"old")]

    delete(proxy, [deleted])
    proxy.pool_settings["timeout"] = "20s"
    proxy.write_config()
    upgrade(proxy)
    if state:
        assert "missed writes 2" in crash(proxy)
    fleet["b"].thaw()
    [witness] = proxy.keys_on("b", prefix="witness")
    wait_until(lambda: connect(proxy).set(witness, "v") == b"STORED", "the server to be used")
    assert read(proxy, [late, deleted, other]) == {other: b"old"}


def test_old_copies_and_hand_overs_need_no_state_dir(start_proxy, fleet):
    two = {name: fleet[name] for name in "ab"}
    proxy = start_proxy(two, pool=PATIENT | NO_HANDOVER | {"hash": "siphash", "hash_key": "1" * 32})
    write(proxy, dict.fromkeys(KEYS, "old"))
    assert "reloaded" in proxy.reload(fleet)
    settle(fleet["a"])
    moved = [key for key, owner in proxy.locate(KEYS).items() if owner == "c"]
    write(proxy, dict.fromkeys(moved, "new"))
    proxy.servers = two
    proxy.write_config()
    since = len(proxy.log)
    for _ in range(2):  # the first gives the keys back, and the second comes in the middle of that
        upgrade(proxy)
    proxy.wait_for_log("the change is in force", since=since)
    settle(fleet["a"])
    assert read(proxy, moved) == {}

    items = {f"item{number}": b"v" for number in range(100)}
    write(proxy, items)
    assert "reloaded" in proxy.reload(pool={"handover": "5m", "hash_key": "2" * 32})
    upgrade(proxy)
    assert read(proxy, [*items, *moved]) == items


def test_an_outage_goes_on_and_costs_only_the_keys_written(start_proxy, fleet, cleanup):
    servers = {"a": cleanup.enter_context(Relay(fleet["a"])), "b": fleet["b"]}
    proxy = start_proxy(servers, pool=PATIENT | {"replicas": 2}, admin=True)
    write(proxy, dict.fromkeys(KEYS, "old"))
    tokens = tokens_on(fleet["a"], KEYS)
    take_out(proxy, "a")
    for key in KEYS[:2]:
        write(proxy, {key: "new"})
        upgrade(proxy)
        assert proxy.metric("mcring_server_up", server="a") == 0
    bring_back(proxy, "a")
    settle(fleet["b"])
    assert untouched(fleet["a"], tokens) == set(KEYS[2:])


def test_a_change_that_waits_goes_on_waiting(start_proxy, fleet):
    first, second = (start_proxy(pick(fleet, "ab"), pool=PATIENT, admin=True) for _ in range(2))
    write(first, items := dict.fromkeys(KEYS, b"v"))
    first.reload(fleet, wait=False)
    first.wait_for_log("waiting for proxy")

    def change():
        found = first.http("/ring").json()["pools"][0]["change"]
        return found and found["leader"] and found["waiting_for"] and found

    before = wait_until(change)
    for proxy in first, second:
        upgrade(proxy)
        assert wait_until(change) == before
    assert map_on(fleet["a"])["stage"] == "stable" and not fleet["c"].keys()
    resize(second, fleet)
    assert read(first, KEYS) == items


def test_a_delayed_flush_goes_on(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool=PATIENT)
    client = connect(proxy)
    assert client.set("k", "v") == b"STORED"
    due = flush_later(client)
    upgrade(proxy)
    assert client.get("k") or time.monotonic() > due - 1
    wait_until(lambda: not client.get("k"), "the flush")


def test_the_status_stays_as_it_was(start_proxy, fleet):
    proxy = start_proxy(fleet, pool=PATIENT | HANDOVER, admin=True)
    write(proxy, dict.fromkeys(KEYS, "v"))
    resize(proxy, pick(fleet, "ab"))
    read(proxy, KEYS[:100])
    wait_until(lambda: progress(proxy)["seconds_elapsed"] >= 1)
    moved = progress(proxy)["keys_moved"]
    upgrade(proxy)
    assert progress(proxy)["seconds_elapsed"] >= 1 and progress(proxy)["keys_moved"] == moved > 0

    resize(proxy, pool={"sweep": "yes"})
    wait_for_handover_to_end(proxy)
    before = outcome(proxy)
    upgrade(proxy)
    assert [outcome(proxy)[name] for name in ("keys_moved", "sweep")] == [
        before[name] for name in ("keys_moved", "sweep")
    ]


def test_a_failure_is_shown_until_an_upgrade_mends_it(start_proxy, fleet):
    proxy = start_proxy(fleet, pool=PATIENT, admin=True)
    proxy.write_config(proxy.config_text() + "nonsense = 1\n")
    assert FAILED in try_upgrade(proxy)
    shown = proxy.http("/ring").json()["last_reload"]
    assert not shown["ok"] and FAILED in shown["message"]
    proxy.write_config()
    upgrade(proxy)
    assert proxy.http("/ring").json()["last_reload"]["ok"]


def test_a_frozen_mirror_is_left_behind(start_proxy, fleet):
    def text(source, mirror):
        lines = ["[proxy]", "listen = {listen}", "admin = {admin}"]
        for name, more in ((source, f"mirror = {mirror}"), (mirror, "")):
            lines += [f"[pool {name}]", "timeout = 60s", f"server = {fleet[name].address}", more]
        return "\n".join(lines) + "\n"

    proxy = start_proxy(text=text("a", "b"))
    write(proxy, {"kept": "old", "changed": "old"})
    fleet["b"].freeze()
    write(proxy, {"changed": "lost"})
    write(proxy, {"changed": "new"})
    sent = proxy.http("/ring").json()["pools"][0]["mirror"]["sent"]
    upgrade(proxy)
    assert proxy.http("/ring").json()["pools"][0]["mirror"]["sent"] == sent
    fleet["b"].thaw()
    assert "reloaded" in proxy.reload(text=text("b", "a"))
    assert read(proxy, ["kept", "changed"]) == {"kept": b"old", "changed": b"new"}


def test_a_program_that_cannot_take_over_changes_nothing(
    start_proxy, fleet, connect, cleanup, program
):
    proxy = start_proxy(fleet, proxy=STATE, pool=PATIENT, admin=True, launcher=program.launcher)
    client, good = connect(proxy), proxy.config_text()
    assert client.set("n", "0") == b"STORED"
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    in_use = f"[proxy]\nlisten = 127.0.0.1:{taken}\n"
    go_back = 'MCRING_UPGRADE_FAILED=unreadable exec /proc/self/fd/${MCRING_UPGRADE#* } "$@"'
    faults = [
        (program.path.unlink, "No such file or directory"),
        (lambda: program.replace("", 0o644), "Permission denied"),
        (lambda: program.replace("\x7fELF, cut short"), "Exec format error"),
        (lambda: program.wrap("exit 0"), "does not offer to take over"),
        (lambda: program.wrap("ulimit -c 0; kill -SEGV $$"), "dies: Segmentation fault"),
        (lambda: program.wrap('shift; set -- --rehearse-upgrade=99 "$@"'), "and not 99"),
        (lambda: proxy.write_config(good + "nonsense = 1\n"), "nonsense"),
        (lambda: proxy.write_config(good.replace("= state", "= other")), "needs a restart"),
        (lambda: program.wrap(takeover=go_back), "unreadable. The earlier program goes on"),
        (lambda: proxy.write_config(good.replace("[proxy]\n", in_use)), "cannot start"),
    ]
    for number, (cause_fault, cause) in enumerate(faults, 1):
        cause_fault()
        client.send("incr n")
        line = try_upgrade(proxy)
        assert FAILED in line and cause in line, line
        assert client.command(" 1") == b"%d" % number
        assert proxy.http("/readyz").status == 200
        program.restore()
        proxy.write_config(good)
    upgrade(proxy)
    assert client.get("n") == b"%d" % len(faults)


def test_a_crash_after_the_rehearsal_brings_the_earlier_program_back(
    start_proxy, fleet, connect, program, tmp_path
):
    proxy = start_proxy(fleet, pool=PATIENT, launcher=program.launcher)
    client, key = connect(proxy), tmp_path / "key"
    assert client.set("k", "v") == b"STORED"
    key.write_text("1" * 32)
    key.chmod(0o600)
    proxy.proxy_settings["threads"] = 3
    proxy.pool_settings |= {"hash": "siphash", "hash_key_file": key}
    proxy.write_config()
    program.wrap(takeover=f"rm {key}; mkfifo -m 600 {key}")
    proxy.signal(signal.SIGUSR2)
    wait_until(key.is_fifo, "the new program to start")
    with open(key, "w"):
        proxy.signal(signal.SIGSEGV)
        assert "has crashed" in proxy.wait_for_log(FAILED)
    assert client.get("k") == b"v"
    assert client.stats()["threads"] == "2"


def test_signals_during_an_upgrade_wait_their_turn(start_proxy, fleet, connect, program, tmp_path):
    proxy = start_proxy(fleet, pool=PATIENT, launcher=program.launcher)
    client, once = connect(proxy), tmp_path / "once"
    assert client.set("k", "v") == b"STORED"

    program.wrap(takeover=f"[ -e {once} ] || {{ : >{once}; kill -USR2 $$; kill -HUP $$; }}")
    proxy.signal(signal.SIGUSR2)
    wait_until(lambda: proxy.log.count(UPGRADED) == 2, "both upgrades")
    assert "reloaded" in proxy.log

    # What the file says after the rehearsal has begun is rehearsed again.
    once.unlink()
    edit = f"sed -i s/threads.*/threads=1/ {proxy.path}; kill -HUP $PPID; kill -USR2 $PPID"
    program.wrap(rehearsal=f"[ -e {once} ] || {{ : >{once}; {edit}; }}")
    upgrade(proxy)
    assert client.stats()["threads"] == "1"

    program.wrap(takeover="kill -TERM $$")
    client.send("set k 0 0 3\r\nn")
    upgrade(proxy)
    assert client.command("ew") == b"STORED"
    assert proxy.wait() == 0

    program.restore()
    proxy.start()
    program.wrap(rehearsal="kill -TERM $PPID; exec sleep 60")
    assert "the proxy is stopping" in try_upgrade(proxy)
    assert proxy.wait() == 0


def test_tls_clients_are_closed_between_requests(start_proxy, fleet, cleanup, connect):
    secure, context = f"127.0.0.1:{free_port()}", tls.usual_client_context()
    listen = [f"127.0.0.1:{free_port()}", f"{secure} tls=yes"]
    settings = {"listen": listen, **tls.authority().issue().settings}
    proxy = start_proxy(fleet, proxy=settings, pool=PATIENT, admin=True)
    [key] = proxy.keys_on("b")
    idle, waiting, silent = (
        cleanup.enter_context(Client(secure, context=context)) for _ in range(3)
    )
    plain = connect(proxy)
    assert idle.set(key, "v") == waiting.set(key, "v") == plain.set(key, "v") == b"STORED"
    fleet["b"].freeze()
    send_and_see_read(proxy, {waiting: f"get {key}\r\n".encode()})
    proxy.signal(signal.SIGUSR2)
    assert idle.read_to_end() == b""
    fleet["b"].thaw()
    assert waiting.read_to_end().endswith(b"END\r\n")
    proxy.wait_for_log(UPGRADED)
    assert silent.get(key) == plain.get(key) == b"v"


def test_a_tls_client_that_has_just_come_gets_its_first_request_in(
    start_proxy, fleet, cleanup, secret_file
):
    secure, context = f"127.0.0.1:{free_port()}", tls.usual_client_context()
    settings = {"listen": f"{secure} tls=yes", "auth_file": secret_file("users", "ann:one\n")}
    proxy = start_proxy(fleet, proxy=settings | tls.authority().issue().settings, pool=PATIENT)
    idle, late = (cleanup.enter_context(Client(secure, context=context)) for _ in range(2))
    assert idle.set("login", "ann one") == idle.set("k", "v") == b"STORED"
    assert late.command("mn") == b"CLIENT_ERROR unauthenticated"
    proxy.signal(signal.SIGUSR2)
    assert idle.read_to_end() == b""
    assert late.set("login", "ann one") == b"STORED"
    time.sleep(0.02)  # a round trip
    assert late.get("k") == b"v"
    proxy.wait_for_log(UPGRADED)


def test_tls_clients_that_outstay_the_wait(start_proxy, fleet, cleanup):
    secure, context = f"127.0.0.1:{free_port()}", tls.usual_client_context()
    listen = [f"127.0.0.1:{free_port()}", f"{secure} tls=yes"]
    settings = {"listen": listen, "threads": 1, **tls.authority().issue().settings}
    proxy = start_proxy(fleet, proxy=settings, pool=PATIENT, admin=True)
    [frozen], [key], large = proxy.keys_on("b"), proxy.keys_on("a"), os.urandom(300_000)
    idle, waiting, stalled = (
        cleanup.enter_context(Client(secure, context=context)) for _ in range(3)
    )
    assert idle.set(key, large) == waiting.set(frozen, "v") == b"STORED"
    fleet["b"].freeze()
    requests = f"delete {frozen}\r\nget {key}\r\n".encode()
    send_and_see_read(proxy, {waiting: requests, stalled: f"set {key} 0 0 2\r\nx".encode()})
    proxy.signal(signal.SIGUSR2)
    assert idle.read_to_end() == b""
    waiting.send("mn\r\n")  # which is never read, and must not reset the replies before it
    proxy.wait_for_log(UPGRADED)
    assert waiting.read_line().startswith(b"SERVER_ERROR")
    assert waiting.read_values() == [(key.encode(), large)]
    assert waiting.read_to_end() == stalled.read_to_end() == b""
    assert proxy.log.count("in the middle of a request") == 1


def test_it_does_not_leave_without_a_way_back(start_proxy, fleet, connect, cleanup, secret_file):
    """The earlier program would have to read the running configuration's files again."""
    old, new = (secret_file(name, "ann:one\n") for name in ("old", "new"))
    proxy = start_proxy(fleet, proxy={"auth_file": old}, pool=PATIENT)
    client = connect(proxy)
    assert client.set("login", "ann one") == client.set("k", "v") == b"STORED"
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    os.unlink(old)
    proxy.proxy_settings["auth_file"] = new
    good = proxy.config_text()
    proxy.write_config(good.replace("[proxy]\n", f"[proxy]\nlisten = 127.0.0.1:{taken}\n"))
    assert "reload first" in try_upgrade(proxy)
    assert "reloaded" in proxy.reload(text=good)
    upgrade(proxy)
    assert client.get("k") == b"v"


def test_it_does_not_go_back_to_a_file_that_needs_a_restart(start_proxy, fleet, connect, cleanup):
    """The earlier program would start with the state_dir that its last reload has left aside."""
    proxy = start_proxy(fleet, proxy=STATE, pool=PATIENT)
    client, good = connect(proxy), proxy.config_text()
    assert client.set("k", "v") == b"STORED"
    assert "reloaded" in proxy.reload(text=good.replace("= state", "= missing/state"))
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    proxy.write_config(good.replace("[proxy]\n", f"[proxy]\nlisten = 127.0.0.1:{taken}\n"))
    line = try_upgrade(proxy)
    assert "reload first" in line and "`state_dir`" in line, line
    assert "reloaded" in proxy.reload(text=good)
    upgrade(proxy)
    assert client.get("k") == b"v"


def test_ports_change_as_in_a_reload(start_proxy, fleet, connect, tmp_path):
    kept, gone, secured, added = (str(tmp_path / f"{name}.sock") for name in "kgsa")
    proxy = start_proxy(fleet, proxy={"listen": [kept, gone, secured]}, pool=PATIENT)
    clients = {address: connect(address) for address in (kept, gone, secured)}
    assert all(client.command("mn") == b"MN" for client in clients.values())
    proxy.proxy_settings["listen"] = [kept, added, f"{secured} tls=yes"]
    proxy.proxy_settings |= tls.authority().issue().settings
    proxy.write_config()
    upgrade(proxy)
    assert clients.pop(secured).read_to_end() == b""
    assert all(client.command("mn") == b"MN" for client in [*clients.values(), connect(added)])
    wait_until(lambda: not os.path.exists(gone), "the socket's file to go")


def test_pools_and_their_ports_change_as_in_a_reload(start_proxy, fleet, connect):
    first, second = (f"127.0.0.1:{free_port()}" for _ in range(2))

    def text(one, two, ports=(first, second)):
        lines = ["[proxy]", f"listen = {ports[0]} pool=one", f"listen = {ports[1]} pool=two"]
        for name, servers in (("one", one), ("two", two)):
            lines += [f"[pool {name}]", "handover = 1h", "timeout = 20s", "vnodes = 64"]
            lines += [f"server = {fleet[server].address}" for server in servers]
        return "\n".join(lines) + "\n"

    proxy = start_proxy(text=text("ac", "b"))
    client = connect(first)
    assert client.set("k", "one") == connect(second).set("k", "two") == b"STORED"
    theirs = dict.fromkeys(KEYS, b"one")
    client.set_many(theirs)
    proxy.write_config(text("a", "bc"))
    upgrade(proxy)
    proxy.wait_for_log("the change is in force")
    assert client.get_many(KEYS) == theirs
    assert connect(second).get_many([*KEYS, "k"]) == {"k": b"two"}
    proxy.write_config(text("a", "bc", ports=(second, first)))
    upgrade(proxy)
    assert client.read_to_end() == b""
    assert connect(first).get("k") == b"two"


def test_names_keep_their_addresses_without_dns(start_proxy, fleet, cleanup, connect, tmp_path):
    dns, resolv_conf = cleanup.enter_context(Dnsmasq(tmp_path)), tmp_path / "resolv.conf"
    resolv_conf.write_text(f"nameserver 127.0.0.1:{dns.port}\n")
    dns.publish(one=["127.0.0.1"], fleet=["127.0.0.1"])
    pool = PATIENT | {"discover": f"fleet.test:{fleet['b'].port}"}
    servers = [f"one.test:{fleet['a'].port}"]
    proxy = start_proxy(servers, proxy={"resolv_conf": resolv_conf}, pool=pool)
    write(proxy, items := dict.fromkeys(KEYS, b"v"))
    dns.publish()
    upgrade(proxy)
    assert read(proxy, KEYS) == items
    assert fleet["a"].stat("curr_items") and fleet["b"].stat("curr_items")


def test_systemd_and_watch_file_go_on_working(start_proxy, fleet, cleanup, connect, tmp_path):
    path = str(tmp_path / "m.sock")
    passed = cleanup.enter_context(socket.create_server(path, family=socket.AF_UNIX))
    heard = cleanup.enter_context(Notifications(tmp_path / "notify"))
    environment = os.environ | heard.environment | {"WATCHDOG_USEC": "400000"}
    settings = {"listen": path, "watch_file": "yes"}
    proxy = start_proxy(fleet, proxy=settings, pool=PATIENT, env=environment, **passing(passed))
    client, said = connect(proxy), []

    def has_said(*words):
        said.extend(heard.take())
        rest = iter(said)
        return all(word in rest for word in words)

    assert client.set("k", "v") == b"STORED"
    upgrade(proxy)
    wait_until(lambda: has_said("READY=1", "RELOADING=1", "READY=1", "WATCHDOG=1"), "each in turn")
    assert client.get("k") == connect(proxy).get("k") == b"v"
    proxy.pool_settings["timeout"] = "19s"
    proxy.write_config()
    proxy.wait_for_log("reloaded")
    proxy.stop()
    assert os.path.exists(path), "it is systemd's"


def test_as_the_first_process_of_a_container(cleanup, fleet, connect):
    namespace = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no pid namespace")
    address = f"127.0.0.1:{free_port()}"
    command = [*namespace, MCRING, "-l", address, "-s", fleet["a"].address]
    outer = cleanup.enter_context(Process(command, address))
    inner = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
    client = connect(address)
    assert client.command("mn") == b"MN"
    client.send("m")
    os.kill(inner, signal.SIGUSR2)
    assert UPGRADED in outer.wait_for_log(UPGRADED, FAILED)
    assert client.command("n") == b"MN"
    assert client.stats()["pid"] == "1"
    os.kill(inner, signal.SIGTERM)
    assert outer.wait() == 0, outer.log


def test_a_group_sees_no_member_leave(group, fleet):
    first, second = group.start(2, {name: fleet[name] for name in "ab"}, {"handover": "5m"})
    members, leases = set(group.under("members/")), set(group.etcd.leases())
    with BusyLoad(group) as load:
        assert reload(second, fleet)
        for proxy in (first, second):
            upgrade(proxy)
        group.settle("abc")
        upgrade(first)
        load.run_on(600)
        load.check()
    assert set(group.under("members/")) == members
    assert set(group.etcd.leases()) == leases
    assert group.leader() is first
    wait_until(lambda: group.member(first)["file_differs"], "its old file to be passed over")

    write_all(first, items := dict.fromkeys(KEYS, b"v"))
    group.etcd.nodes[0].freeze()
    upgrade(first)
    assert read_all(first, KEYS) == items
    group.etcd.nodes[0].thaw()
    assert reload(second, {name: fleet[name] for name in "bc"})
    group.settle("bc")
