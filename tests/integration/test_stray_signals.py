"""The signals that scripts written for twemproxy send neither kill nor stop the proxy."""

import os
import signal

import pytest

from harness import MCRING, Client, Process, free_port

STRAY = [signal.SIGUSR1, signal.SIGTTIN, signal.SIGTTOU]

# The kernel drops SIGTTIN and SIGTTOU in an orphaned process group, which the tests' own may be.
OWN_GROUP = {"process_group": 0}


@pytest.mark.parametrize("number", STRAY, ids=lambda number: number.name)
def test_a_stray_signal_is_logged_and_changes_nothing(start_proxy, fleet, connect, number):
    proxy = start_proxy(fleet, pool={"timeout": "20s"}, **OWN_GROUP)
    client = connect(proxy)
    assert client.set("k", "v") == b"STORED"
    since = len(proxy.log)

    proxy.signal(number)

    line = proxy.wait_for_log(f"ignoring {number.name}")
    assert client.get("k") == connect(proxy).get("k") == b"v"
    assert proxy.log[since:] == line + "\n"


def test_stray_signals_while_the_file_is_being_read(cleanup, tmp_path):
    path, listen = tmp_path / "mcring.ini", f"127.0.0.1:{free_port()}"
    os.mkfifo(path)
    proxy = cleanup.enter_context(Process([MCRING, "-c", path], **OWN_GROUP))
    with open(path, "w") as slow_file:
        for number in [*STRAY, signal.SIGPIPE]:
            proxy.signal(number)
        slow_file.write(f"[proxy]\nlisten = {listen}\n[pool main]\nserver = {tmp_path}/m.sock\n")
    for text in ["serving", *(f"ignoring {number.name}" for number in STRAY)]:
        proxy.wait_for_log(text)
    with Client(listen) as client:
        assert client.command("mn") == b"MN"
