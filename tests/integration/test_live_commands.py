"""mcring status, top and tap."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios

import pytest
from harness import MCRING, free_port, run_mcring, wait_until
from harness.tls import authority

pytestmark = pytest.mark.own_tls

UTF8 = {**os.environ, "LC_ALL": "C.UTF-8", "TERM": "xterm", "NO_COLOR": ""}


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen([MCRING, *map(str, arguments)], env=UTF8, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    """80 columns and 24 lines."""

    def __init__(self, cleanup, *arguments):
        self.master, self.slave = pty.openpty()
        for end in self.master, self.slave:
            cleanup.callback(os.close, end)
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.output = b""
        self.process = cleanup.enter_context(
            running(
                *arguments,
                stdin=self.slave,
                stdout=self.slave,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )
        )

    def text(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 65536)
        return re.sub(r"\x1b\[\d+m|\r", "", self.output.decode(errors="ignore"))

    def frames(self):
        """Those that are whole."""
        return self.text().split("\x1b[H\x1b[J")[1:-1]

    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)


def widest(text):
    return max(map(len, text.splitlines()))


def test_status_says_what_is_wrong(start_proxy, fleet, connect, cleanup):
    long_name = "b" * 50 + "-the-end"
    servers = {"a": fleet["a"], long_name: fleet["b"], "c": fleet["c"]}
    pool = {"timeout": "20s", "handover": "1h", "sweep": "yes"}
    proxy = start_proxy(servers, pool=pool, admin=True)

    def status(*options):
        return run_mcring("status", *options, proxy.admin_address)

    well = status()
    assert well.returncode == 0 and "all is well" in well.stdout and "3 of 3 up" in well.stdout

    connect(proxy).set("k", "v")
    del servers["c"]
    proxy.reload(servers)
    wait_until(lambda: f"c at {fleet['c'].address}: safe to switch off." in status().stdout)
    assert status().returncode == 0 and "Hand-over: " in status().stdout

    fleet["b"].kill()
    client, [key] = connect(proxy), proxy.keys_on(long_name)
    wait_until(lambda: client.get(key) or "Connection refused" in status().stdout)
    proxy.reload(pool={"timeuot": "1s"})
    ill = status()
    assert ill.returncode == 1 and "\x1b" not in ill.stdout
    assert re.search(rf"^warning: Server {long_name} .* is down: ", ill.stdout, re.M)
    assert "Last reload: failed" in ill.stdout and "timeuot" in ill.stdout
    as_json = status("--json")
    assert as_json.returncode == 1 and len(json.loads(as_json.stdout)["problems"]) >= 2

    terminal = Terminal(cleanup, "status", proxy.admin_address)
    assert terminal.process.wait() == 1
    assert widest(terminal.text()) <= 80 and re.search(r"b\.\.b+-the-end .* down", terminal.text())


def test_top_shows_servers_clients_and_keys(start_proxy, fleet, connect, cleanup):
    servers = {f"{'long-' * 10}{name}": server for name, server in fleet.items()}
    proxy = start_proxy(servers, pool={"timeout": "20s"}, admin=True)
    client, _ = connect(proxy), [connect(proxy) for _ in range(30)]
    address = "%s:%d" % client.socket.getsockname()
    key = "clé\x1b[2J" + "k" * 200
    terminal = Terminal(cleanup, "top", proxy.admin_address)

    def frame_with_all():
        client.set(key, "x" * 50_000)
        return next((f for f in terminal.frames() if f.count("\nclé\\x1b") >= 2), None)

    frame = wait_until(frame_with_all)
    assert widest(frame) <= 80 and frame.count("\n") <= 23 and "\x1b" not in frame
    assert re.search(rf"^CLIENT .*\n{address} ", frame, re.M)
    assert all(re.search(rf"-{name} +main +up ", frame) for name in "abc")
    assert not terminal.echoes()
    os.write(terminal.master, b"q")
    assert terminal.process.wait() == 0 and terminal.echoes()

    piped = run_mcring("top", "--once", proxy.admin_address, env=UTF8)
    assert piped.returncode == 0 and "\x1b" not in piped.stdout
    assert key.replace("\x1b", "\\x1b") in piped.stdout and address in piped.stdout


def test_top_has_room_to_say_how_to_make_a_token(start_proxy, fleet, cleanup, secret_file):
    proxy = start_proxy(fleet, proxy={"auth_file": secret_file("users", "ann:one")}, admin=True)
    frame = wait_until(Terminal(cleanup, "top", proxy.admin_address).frames)[0]
    assert widest(frame) <= 80
    assert "openssl rand -hex 32 > admin-token`, set `admin_token_file" in " ".join(frame.split())


def test_tap_prints_lines_as_they_come(start_proxy, fleet, connect, cleanup):
    proxy = start_proxy(fleet, pool={"timeout": "20s"}, admin=True)
    client, other = connect(proxy), connect(proxy)
    address = "%s:%d" % client.socket.getsockname()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    filters = ["--prefix", "a+&", "--client", address]
    tap = cleanup.enter_context(running("tap", *filters, proxy.admin_address, **pipes))
    unread = cleanup.enter_context(running("tap", proxy.admin_address, **pipes))
    terminal = Terminal(cleanup, "tap", proxy.admin_address)
    assert tap.stderr.readline() == unread.stderr.readline() == "mcring: the tap is open\n"
    wait_until(lambda: "OUTCOME" in terminal.text())
    unread.stdout.close()

    other.set("a+&", "secret")
    client.set("b", "secret")
    client.set(b"a+&\x1b\\\t\xc2\x9b\xff", "secret")
    fields = tap.stdout.readline().split("\t")
    assert fields[:4] == [address, "set", r"a+&\x1b\x5c\x09\xc2\x9b\xff", "6"]
    assert fields[4] in fleet and fields[5] == "stored" and re.fullmatch(r"[\d.]+ms\n", fields[6])
    wait_until(lambda: terminal.text().count("\n") == 4)
    assert widest(terminal.text()) <= 80 and "secret" not in terminal.text()
    assert unread.wait() == -signal.SIGPIPE and unread.stderr.read() == ""
    terminal.process.kill()

    for _ in range(30):
        client.get_many(f"a+&{number:0200}" for number in range(1000))
    assert any(re.match(r"# dropped \d+ lines", line) for line in tap.stdout)
    proxy.stop()
    assert tap.communicate()[1].startswith("mcring: the ") and tap.returncode == 1


@pytest.mark.parametrize("way", ["unix", "tls"])
def test_the_token_and_other_ways_in(start_proxy, fleet, secret_file, tmp_path, way):
    token = secret_file("token", "sesame\n")
    settings = {"admin": tmp_path / "admin", "admin_token_file": token}
    if way == "tls":
        settings |= {"admin": "{admin} tls=yes", **authority().issue().settings}
    proxy = start_proxy(fleet, proxy=settings)
    admin = ["--ca", authority().cert, proxy.admin_address] if way == "tls" else [settings["admin"]]
    wait_until(lambda: run_mcring("status", *admin).returncode == 0)

    assert "give --token-file" in run_mcring("tap", *admin).stderr
    wrong = run_mcring("tap", "--token-file", secret_file("wrong", "barley"), *admin)
    assert wrong.returncode == 1 and "the token is wrong" in wrong.stderr
    with running("tap", "--token-file", token, *admin, stderr=subprocess.PIPE) as tap:
        assert b"the tap is open" in tap.stderr.readline()
    if way == "unix":
        partial = run_mcring("top", "--once", *admin)
        assert partial.returncode == 1 and "give --token-file" in partial.stdout
        assert "SERVER" in partial.stdout and "CLIENT" not in partial.stdout
    else:
        assert "CLIENT" in run_mcring("top", "--once", "--token-file", token, *admin).stdout
        assert "--ca" in run_mcring("status", proxy.admin_address).stderr
        for trust in [], ["--ca", authority("other").cert]:
            refused = run_mcring("status", *trust, f"https://{proxy.admin_address}")
            assert refused.returncode == 1 and "certificate" in refused.stderr


def test_mistakes_are_named(proxy, secret_file, tmp_path):
    closed = f"127.0.0.1:{free_port()}"
    for arguments, code, words in [
        (["status", closed, closed], 2, "takes one ADMIN"),
        (["top", "127.0.0.1"], 2, "needs its port"),
        (["tap", "--prefix"], 2, "needs a value"),
        (["top", "--json", closed], 2, "unknown option"),
        (["top", closed], 1, "Connection refused"),
        (["status", proxy.address], 1, "is it the admin port"),
        (["status", "--ca", tmp_path / "none", closed], 1, "cannot read the --ca"),
        (["tap", "--token-file", tmp_path, closed], 1, "cannot read the --token-file"),
        (["tap", "--token-file", secret_file("two", "a\r\nb: c"), closed], 1, "one word"),
    ]:
        result = run_mcring(*arguments)
        assert (result.returncode, result.stdout) == (code, "") and words in result.stderr


def test_status_says_when_a_server_without_weight_may_go(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"handover": "1h", "sweep": "no"}, admin=True)
    connect(proxy).set(proxy.keys_on("c")[0], "v")
    drained = fleet | {"c": f"{fleet['c'].address} weight=0"}
    proxy.reload(drained)
    assert (
        f"c at {fleet['c'].address}: still needed."
        in run_mcring("status", proxy.admin_address).stdout
    )

    proxy.stop()
    proxy = start_proxy(drained, proxy={"group": "new"}, admin=True)
    fleet["b"].kill()
    client, [key] = connect(proxy), proxy.keys_on("b")
    wait_until(lambda: client.get(key) is None and proxy.http("/ring").json()["problems"])
    ring, status = proxy.http("/ring").json(), run_mcring("status", proxy.admin_address)
    assert (
        status.returncode == 1
        and f"c at {fleet['c'].address}: safe to switch off." in status.stdout
    )
    for finding in ring["problems"] + ring["notices"]:
        assert f"{finding['severity']}: {finding['text'].split(':')[0]}" in status.stdout
