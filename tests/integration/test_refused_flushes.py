"""A flush that every server refuses changes nothing for a server that joins."""

import time

import pytest
from harness import wait_until
from outages import PATIENT, flush_later, skip_if_past
from resizing import SlowPath

pytestmark = pytest.mark.threads

REFUSED = b"CLIENT_ERROR flush_all not allowed"


@pytest.fixture
def accepting(cleanup, start_memcached):
    return cleanup.enter_context(SlowPath(start_memcached()))


@pytest.fixture
def refusing(cleanup, start_memcached):
    return cleanup.enter_context(SlowPath(start_memcached("-F")))


@pytest.fixture
def newcomer(start_memcached):
    return start_memcached()


@pytest.fixture
def proxy(start_proxy, accepting):
    return start_proxy({"a": accepting}, pool=PATIENT)


def join_before(due, proxy, newcomer):
    proxy.reload({"new": newcomer})
    skip_if_past(due)


def assert_flushed(server):
    wait_until(lambda: server.stat("cmd_flush") == 1, "the delayed flush")


def test_it_is_not_owed(proxy, client, refusing, start_memcached):
    newcomer = start_memcached("-F")
    proxy.reload({"b": refusing})
    assert client.command("flush_all 2") == REFUSED
    proxy.reload({"new": newcomer})
    newcomer.wait_for_clock(4)
    assert client.set("k", "v") == b"STORED"


def test_it_does_not_cancel_a_delayed_flush(proxy, client, refusing, newcomer):
    due = flush_later(client)
    proxy.reload({"b": refusing})
    assert client.command("flush_all") == REFUSED
    join_before(due, proxy, newcomer)
    assert_flushed(newcomer)


def test_it_cancels_nothing_while_under_way(proxy, client, refusing, newcomer):
    due = flush_later(client)
    proxy.reload({"b": refusing})
    held = refusing.catch("flush_all", client, "flush_all\r\n")
    join_before(due, proxy, newcomer)
    assert_flushed(newcomer)
    held.release()
    assert client.read_line() == REFUSED


def test_it_does_not_cancel_a_flush_under_way(
    proxy, client, connect, accepting, refusing, newcomer
):
    due = time.monotonic() + 3
    held = accepting.catch("flush_all", client, "flush_all 3\r\n")
    proxy.reload({"b": refusing})
    assert connect(proxy).command("flush_all") == REFUSED
    held.release()
    assert client.read_line() == b"OK"
    join_before(due, proxy, newcomer)
    assert_flushed(newcomer)
