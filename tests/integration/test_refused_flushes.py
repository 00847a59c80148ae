"""A flush that the servers refuse changes nothing, not even for a server that joins."""

import time

import pytest
from harness import wait_until
from lateness import retry_if_past
from outages import PATIENT
from resizing import NO_HANDOVER, wait_for_handover_to_end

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
