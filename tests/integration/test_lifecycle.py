"""The process from start to exit: limits, pid file, readiness and draining."""

import os
import resource
import signal
import socket
import threading

import pytest

from harness import Process, free_port, run_mcring, wait_until
from harness.client import accepts
from harness.program import MCRING
from harness.waiting import PATIENCE


@pytest.fixture
def owing(start_proxy, start_scripted, connect):
    """Starts a proxy that owes a client one reply, which the server sends on `release`."""
    asked, release = threading.Event(), threading.Event()

    def answer_on_release(peer):
        assert peer.request_line() == b"get k"
        asked.set()
        release.wait()
        peer.send("VALUE k 0 1\r\nv\r\nEND\r\n")
        peer.read_to_end()

    def start(**settings):
        proxy = start_proxy(
            [start_scripted(answer_on_release)],
            proxy={"drain_timeout": "5m"} | settings,
            pool={"timeout": "5m"},
            admin=True,
        )
        client = connect(proxy)
        client.send("get k\r\nmn\r\n")
        wait_until(asked.is_set)
        return proxy, client, release

    yield start
    release.set()


def test_the_soft_descriptor_limit_is_raised(start_proxy, fleet):
    proxy = start_proxy(fleet, launcher=["prlimit", "--nofile=64:1000"])
    assert resource.prlimit(proxy.pid, resource.RLIMIT_NOFILE) == (1000, 1000)


def test_auto_threads_follow_the_cpus_allowed(start_proxy, fleet):
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    proxy = start_proxy(fleet, proxy={"threads": "auto"}, launcher=one_cpu)
    assert proxy.wait_for_log("serving").endswith("with 1 worker")


def test_the_pid_file_lasts_as_long_as_the_process(start_proxy, fleet, tmp_path):
    path = tmp_path / "pid"
    proxy = start_proxy(fleet, proxy={"pid_file": path})
    assert run_mcring("-c", proxy.path).returncode == 1
    assert path.read_text() == f"{proxy.pid}\n"
    proxy.stop()
    assert not path.exists()


def test_a_bad_path_stops_the_start(tmp_path):
    missing, config = tmp_path / "missing" / "file", tmp_path / "mcring.ini"
    config.write_text(
        f"[proxy]\nlisten = {tmp_path}/front\npid_file = {missing}\n"
        f"[pool main]\nserver = {tmp_path}/back\n"
    )
    result = run_mcring("-c", config)
    assert result.returncode == 1
    assert str(missing) in result.stderr
    assert list(tmp_path.iterdir()) == [config]


def test_systemd_hears_of_each_state(start_proxy, fleet, cleanup, tmp_path):
    systemd = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(tmp_path / "notify"))
    systemd.settimeout(PATIENCE)
    proxy = start_proxy(fleet, env=os.environ | {"NOTIFY_SOCKET": str(tmp_path / "notify")})

    def heard(count):
        return [systemd.recv(4096).split(b"\n")[0] for _ in range(count)]

    assert heard(1) == [b"READY=1"]
    for text in (None, "nonsense"):
        proxy.reload(text=text)
        assert heard(2) == [b"RELOADING=1", b"READY=1"]
    proxy.stop()
    assert heard(1) == [b"STOPPING=1"]


@pytest.mark.threads
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_draining_answers_what_was_received(owing, connect, number):
    proxy, client, release = owing()
    idle = connect(proxy)
    assert idle.command("mn") == b"MN"

    proxy.signal(number)

    assert idle.read_to_end() == b""
    wait_until(lambda: not accepts(proxy.address), "the listener to close")
    assert (proxy.http("/readyz").status, proxy.http("/healthz").status) == (503, 200)
    refused = proxy.http("/reload", "POST")
    assert refused.status != 200 and "shutting down" in refused.text
    release.set()
    assert client.read_to_end() == b"VALUE k 0 1\r\nv\r\nEND\r\nMN\r\n"
    assert proxy.wait() == 0


def test_draining_delivers_a_large_reply_to_a_slow_reader(proxy, client, fleet):
    value = b"x" * 500_000
    client.set("big", value)
    client.send("get big\r\n" * 40)
    wait_until(lambda: any(server.stat("get_hits") for server in fleet.values()))
    proxy.signal(signal.SIGTERM)
    proxy.wait_for_log("draining")
    assert client.read_to_end() == b"VALUE big 0 500000\r\n%s\r\nEND\r\n" % value * 40
    assert proxy.wait() == 0


@pytest.mark.threads
def test_a_request_sent_while_draining_destroys_no_reply(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"timeout": "20s"}, admin=True)
    client, value = connect(proxy), b"v" * 900_000
    client.set("k", value)
    client.send("get k\r\n")
    wait_until(lambda: proxy.metric("mcring_client_written_bytes_total") > len(value))
    proxy.signal(signal.SIGTERM)
    wait_until(lambda: not accepts(proxy.address))
    assert client.read_line() == b"VALUE k 0 900000"
    client.send("get late\r\n")
    assert client.read_to_end().startswith(value + b"\r\nEND\r\n")


@pytest.mark.parametrize("sent", ["ge", "x" * 200_000], ids=["half a line", "refused"])
def test_a_client_that_is_owed_nothing_does_not_hold_up_the_drain(
    start_proxy, fleet, connect, sent
):
    proxy = start_proxy(fleet, proxy={"drain_timeout": "1h"})
    client = connect(proxy)
    assert client.command("mn") == b"MN"
    client.send(sent)
    proxy.signal(signal.SIGTERM)
    assert proxy.wait() == 0


@pytest.mark.threads
@pytest.mark.own_tls
def test_stopping_while_clients_arrive(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, proxy={"drain_timeout": "off", "threads": 4})
    proxy.freeze()
    for _ in range(400):
        connect(proxy).send("get k\r\n")
    proxy.signal(signal.SIGTERM)
    proxy.thaw()
    assert proxy.wait() == 0


def test_a_log_that_nobody_reads_stalls_no_client(start_proxy, fleet, connect, cleanup, tmp_path):
    os.mkfifo(tmp_path / "log")
    pipe = cleanup.enter_context(open(tmp_path / "log", "r+b", buffering=0))
    os.set_blocking(pipe.fileno(), False)
    while pipe.write(b"x" * 4096):
        pass
    launcher = ["sh", "-c", f'exec "$@" 2>{tmp_path}/log', "-"]
    proxy = start_proxy(fleet, proxy={"threads": 1}, launcher=launcher, awaits_serving=False)
    browser = connect(proxy)
    browser.send("GET / HTTP/1.1\r\n")
    assert browser.read_to_end() == b""
    assert connect(proxy).command("mn") == b"MN"


def test_draining_ends_at_the_reloaded_timeout(owing):
    proxy, client, _ = owing()
    proxy.reload(proxy={"drain_timeout": "200ms"})
    proxy.signal(signal.SIGTERM)
    assert proxy.wait() == 0
    assert proxy.log.count("drain_timeout has passed") == 1
    assert client.read_to_end() == b""


def test_a_second_signal_exits_at_once(owing):
    proxy, _, _ = owing()
    proxy.signal(signal.SIGTERM)
    proxy.wait_for_log("draining")
    proxy.signal(signal.SIGINT)
    assert proxy.wait() == 0


def test_a_successor_keeps_its_socket_and_pid_file(owing, start_proxy, fleet, tmp_path):
    settings = {"listen": tmp_path / "sock", "pid_file": tmp_path / "pid"}
    old, _, release = owing(**settings)
    old.signal(signal.SIGTERM)
    wait_until(lambda: not accepts(old.address), "the listener to close")
    new = start_proxy(fleet, proxy=settings)

    release.set()

    assert old.wait() == 0
    assert accepts(new.address)
    assert settings["pid_file"].read_text() == f"{new.pid}\n"


def test_a_hang_up_while_the_file_is_being_read_is_a_reload(cleanup, tmp_path):
    path, edited = tmp_path / "mcring.ini", tmp_path / "edited.ini"
    text = f"[proxy]\nlisten = 127.0.0.1:{free_port()}\n[pool main]\nserver = {tmp_path}/"
    edited.write_text(text + "new.sock\n")
    os.mkfifo(path)
    proxy = cleanup.enter_context(Process([MCRING, "-c", path]))
    with open(path, "w") as slow_file:
        edited.replace(path)
        proxy.signal(signal.SIGHUP)
        slow_file.write(text + "old.sock\n")
    assert "new.sock" in proxy.wait_for_log("reloaded")
