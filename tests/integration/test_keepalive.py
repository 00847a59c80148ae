"""An idle connection sends keep-alives often enough for a firewall to remember it."""

import os
from pathlib import Path

import pytest

from harness import free_port, wait_until
from harness.client import join_address

ESTABLISHED, KEEPALIVE_TIMER = "01", "02"


def seconds_to_keepalive(proxy, port):
    """For each of the proxy's idle connections that has `port` at one end."""
    own = set()
    for descriptor in Path(f"/proc/{proxy.pid}/fd").iterdir():
        own.add(os.path.basename(os.path.realpath(descriptor)))
    seconds = []
    for table in ("tcp", "tcp6"):
        for row in Path(f"/proc/{proxy.pid}/net/{table}").read_text().splitlines()[1:]:
            _, local, remote, state, _, timer, _, _, _, inode, *_ = row.split()
            kind, ticks = timer.split(":")
            if (
                f"socket:[{inode}]" in own
                and f"{port:04X}" in (local[-4:], remote[-4:])
                and (state, kind) == (ESTABLISHED, KEEPALIVE_TIMER)
            ):
                seconds.append(int(ticks, 16) / os.sysconf("SC_CLK_TCK"))
    return seconds


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("side", ["server", "client"])
def test_the_next_keepalive_is_seconds_away(start_memcached, start_proxy, connect, host, side):
    server, listen_port = start_memcached(host=host), free_port()
    proxy = start_proxy(
        [server], proxy={"listen": join_address(host, listen_port)}, pool={"timeout": "20s"}
    )
    assert connect(proxy).set("k", "v") == b"STORED"
    port = server.port if side == "server" else listen_port
    seconds = wait_until(lambda: seconds_to_keepalive(proxy, port), "a keep-alive timer")
    assert max(seconds) < 20
