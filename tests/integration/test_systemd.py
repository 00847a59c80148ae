"""Socket activation and the watchdog, with the test in systemd's place."""

import contextlib
import ctypes
import os
import select
import socket
import subprocess
from pathlib import Path

import pytest
from supervisor import Notifications, passing

from harness import MCRING, Client, free_port, wait_until

pytestmark = pytest.mark.own_tls

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


@pytest.fixture
def listener(cleanup):
    def listen(address, family=socket.AF_INET):
        return cleanup.enter_context(socket.create_server(address, family=family))

    return listen


def test_passed_sockets_serve_and_outlive_the_proxy(start_proxy, fleet, listener, tmp_path):
    port, path = free_port(), str(tmp_path / "m.sock")
    sockets = [listener(("127.0.0.1", port)), listener(path, socket.AF_UNIX)]
    both = [f"127.0.0.1:{port}", path]
    with Client(both[0]) as early:
        proxy = start_proxy(fleet, proxy={"listen": both}, **passing(*sockets))
        assert early.command("mn") == b"MN"

    for listen in (both[:1], both):
        assert "reloaded" in proxy.reload(proxy={"listen": listen})
    with Client(path) as client:
        assert client.command("mn") == b"MN"

    proxy.stop()
    assert os.path.exists(path)
    assert not select.select(sockets, [], [], 0)[0], "systemd would start the proxy again"


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
def test_a_socket_that_cannot_be_used_stops_the_start(tmp_path, kind):
    with socket.socket(type=kind) as passed:
        passed.bind(("127.0.0.1", 0))
        cause = "is not a listening stream socket"
        if kind == socket.SOCK_STREAM:
            passed.listen()
            cause = f"systemd passed a socket on 127.0.0.1:{passed.getsockname()[1]}"
        options = passing(passed)
        argv = [*options.pop("launcher"), MCRING, "-s", tmp_path / "a", "-l", tmp_path / "b"]
        result = subprocess.run(argv, capture_output=True, text=True, timeout=30, **options)
    assert result.returncode == 1 and cause in result.stderr


@contextlib.contextmanager
def one_worker_stopped(proxy):
    """As a debugger stops one thread of its child."""
    tasks = Path(f"/proc/{proxy.pid}/task").iterdir()
    worker = max(int(task.name) for task in tasks if (task / "comm").read_text() == "worker\n")
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, worker, None, None) != 0:
        pytest.skip("this machine does not allow ptrace")
    ptrace(PTRACE_INTERRUPT, worker, None, None)
    os.waitpid(worker, WAIT_ALL)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, worker, None, None)


def test_a_stuck_worker_fails_healthz_and_starves_the_watchdog(start_proxy, cleanup, tmp_path):
    systemd = cleanup.enter_context(Notifications(tmp_path / "notify"))
    environment = os.environ | systemd.environment | {"WATCHDOG_USEC": "2000000"}
    proxy = start_proxy([f"{tmp_path}/m.sock"], admin=True, env=environment)
    for _ in range(2):
        wait_until(lambda: "WATCHDOG=1" in systemd.take())
    assert proxy.http("/healthz").status == 200

    with one_worker_stopped(proxy):
        proxy.wait_for_log("a worker is stuck")
        assert systemd.take().count("WATCHDOG=1") <= 2  # for rounds that it had finished
        response = proxy.http("/healthz")
        assert (response.status, response.text) == (503, "a worker is stuck\n")

    wait_until(lambda: "WATCHDOG=1" in systemd.take())
    assert proxy.http("/healthz").status == 200
