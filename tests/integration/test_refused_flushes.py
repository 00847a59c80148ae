"""A flush that the servers refuse changes nothing, not even for a server that joins."""

import time

import pytest
from harness import wait_until
from lateness import retry_if_past
from outages import PATIENT
from resizing import (
    HANDOVER,
    NO_HANDOVER,
    SlowPath,
    answers_soon,
    numbered,
    resize,
    wait_for_handover_to_end,
)

pytestmark = pytest.mark.threads

REFUSED = b"CLIENT_ERROR flush_all not allowed"


@pytest.fixture
def refusing(start_memcached):
    return start_memcached("-F")


def test_it_is_not_owed(start_proxy, start_memcached, connect, refusing):
    proxy, newcomer = start_proxy([refusing], pool=PATIENT), start_memcached()
    client = connect(proxy)
    assert client.command("flush_all 2") == REFUSED
    proxy.reload([newcomer])
    assert client.set("k", "v") == b"STORED"
    newcomer.wait_for_clock(3)
    assert (client.get("k"), newcomer.stat("cmd_flush")) == (b"v", 0)


def test_it_does_not_cancel_a_delayed_flush(start_proxy, start_memcached, connect, refusing):
    proxy = start_proxy([start_memcached()], pool=PATIENT | NO_HANDOVER, admin=True)
    client, newcomer = connect(proxy), start_memcached()
    due = time.monotonic() + 5
    assert client.command("flush_all 5") == b"OK"
    proxy.reload([refusing])
    wait_for_handover_to_end(proxy)
    assert client.command("flush_all") == REFUSED
    proxy.reload([newcomer])
    retry_if_past(due)
    wait_until(lambda: newcomer.stat("cmd_flush") == 1, "the delayed flush")


@pytest.mark.needs("meta")
def test_it_costs_no_counter_that_has_yet_to_move(
    start_proxy, start_memcached, cleanup, connect, refusing
):
    proxy = start_proxy({"old": refusing}, pool=HANDOVER, admin=True)
    client, flusher, keys = connect(proxy), connect(proxy), numbered(32)
    for key in keys:
        client.set(key, "1")
    slow = cleanup.enter_context(SlowPath(start_memcached("-F")))
    resize(proxy, {"new": start_memcached("-F"), "slow": slow})
    key = next(key for key, owner in proxy.locate(keys).items() if owner == "new")
    hold = slow.catch("^flush_all", flusher, "flush_all\r\n")
    client.send(f"incr {key} 1\r\n")
    answers_soon(client)
    hold.release()
    assert (flusher.read_line(), client.read_line()) == (REFUSED, b"2")
