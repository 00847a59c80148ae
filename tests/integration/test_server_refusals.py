"""A server that refuses an item, a connection or a stranger: the operator learns of it."""

import pytest
from harness import wait_until
from resizing import SWEEP, answers_soon, numbered, resize, wait_for_sweep

PATIENT = {"timeout": "1m"}
TOO_LARGE = b"x" * 1_500_000


def sweep(start_proxy, connect, source, target, items):
    """Returns the proxy, and the items that it still has."""
    proxy = start_proxy([source], pool=SWEEP, admin=True)
    client = connect(proxy)
    client.set_many(items)
    resize(proxy, [target])
    wait_for_sweep(proxy)
    return proxy, client.get_many(items)


def assert_lost(proxy, count):
    assert proxy.metric("mcring_sweep_lost_keys_total") == count
    warnings = [line for line in proxy.log.splitlines() if "warning" in line]
    assert [f"the sweep lost {count} items" in line for line in warnings] == [True] * (count > 0)


@pytest.mark.needs("meta")
@pytest.mark.parametrize("count", [0, 5])
def test_a_sweep_counts_the_items_that_are_too_large(start_memcached, start_proxy, connect, count):
    small, large = numbered(50), {f"large{number}": TOO_LARGE for number in range(count)}
    source, target = start_memcached("-I", "2m"), start_memcached("-I", "1m")
    proxy, kept = sweep(start_proxy, connect, source, target, small | large)
    assert kept == small
    assert_lost(proxy, count)


@pytest.mark.needs("meta")
def test_a_sweep_counts_the_items_that_find_no_room(start_memcached, start_proxy, connect):
    items = {f"key{number}": b"x" * 100_000 for number in range(60)}
    source, target = start_memcached(), start_memcached("-m", "2", "-M")
    proxy, kept = sweep(start_proxy, connect, source, target, items)
    assert 0 < len(kept) < len(items)
    assert_lost(proxy, len(items) - len(kept))


def assert_logs_words(proxy, server, words):
    with proxy.client() as client:
        wait_until(lambda: client.get("k") is None and "is down" in proxy.log, "the server to fail")
    assert any(server.address in line and words in line for line in proxy.log.splitlines())
    assert "fits no request" not in proxy.log


def test_a_server_at_its_connection_limit(start_memcached, start_proxy, connect):
    server = start_memcached("-c", "40")
    observer = connect(server)

    def is_full():
        client = connect(server)
        client.send("version\r\n")
        while not answers_soon(client):
            if observer.stats()["listen_disabled_num"] != "0":
                pytest.skip("this memcached stops accepting at its limit, and says nothing")
        return client.read_line().startswith(b"ERROR")

    wait_until(is_full, "the server to refuse a connection")
    assert_logs_words(start_proxy([server], pool=PATIENT), server, "Too many open connections")


def test_a_server_that_wants_a_password(start_memcached, start_proxy, tmp_path):
    (tmp_path / "users").write_text("user:password\n")
    server = start_memcached("-Y", str(tmp_path / "users"))
    assert_logs_words(start_proxy([server], pool=PATIENT), server, "CLIENT_ERROR unauthenticated")


@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=pytest.mark.needs("meta"))])
def test_a_value_too_large_leaves_what_memcached_leaves(
    start_memcached, start_proxy, connect, fleet, replicas
):
    proxy = start_proxy(fleet, pool=PATIENT | {"replicas": replicas})

    def outcomes(client):
        verbs = "set", "replace", "append", "add"
        client.set_many(dict.fromkeys(verbs, "old"))
        return {verb: (client.set(verb, TOO_LARGE, verb=verb), client.get(verb)) for verb in verbs}

    found = outcomes(connect(proxy))
    assert found == outcomes(connect(start_memcached()))
    assert (found["set"][1], found["replace"][1]) == (None, b"old")
