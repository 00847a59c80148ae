"""
Nothing waits for what does not concern it. One message is held for good while other requests run,
and no timeout can free them, so a request that wrongly waits is never answered.
"""

import pytest
from outages import TIMED_OUT
from resizing import (
    SlowPath,
    answers_soon,
    holders,
    numbered,
    pick,
    resize,
    wait_for_handover_to_end,
)

pytestmark = pytest.mark.needs("meta")
PATIENT = {"timeout": "1h", "vnodes": 256}
ITEMS = numbered(200)


@pytest.fixture
def servers(start_memcached):
    return {name: start_memcached() for name in "abcde"}


@pytest.fixture
def slow(cleanup, servers):
    """The way to server a."""
    return cleanup.enter_context(SlowPath(servers["a"]))


def assert_served(proxy, keys):
    """By each worker."""
    assert len(keys) > 20
    with proxy.client() as first, proxy.client() as second:
        for client in first, second:
            items = dict.fromkeys(keys, b"1")
            client.set_many(items)
            assert client.get_many(keys) == items
            assert client.command(f"incr {keys[0]} 1") == b"2"


def test_replacing_a_hung_server_holds_up_no_other_pool(start_proxy, connect, servers, slow):
    def text(server):
        return (
            "[proxy]\nlisten = {listen}\nthreads = 2\n"
            "[pool hung]\nprefix = hung\ntimeout = 1h\nhandover = off\n"
            f"server = {server.address} name=a\n"
            "[pool healthy]\nreplicas = 2\ntimeout = 1h\n"
            f"server = {servers['b'].address}\nserver = {servers['c'].address}\n"
        )

    proxy = start_proxy(text=text(slow))
    stuck = connect(proxy)
    hold = slow.catch("^set hung", stuck, "set hung 0 0 1\r\nx\r\n")
    resize(proxy, text=text(servers["d"]))
    assert_served(proxy, list(ITEMS))
    proxy.wait_for_log("safe to switch off")  # until then, its own pool's writes go there too
    assert_served(proxy, list(numbered(50, prefix="hung")))
    hold.release()
    assert stuck.read_line() == TIMED_OUT  # it has outlasted its placement


@pytest.mark.threads
@pytest.mark.parametrize("clients_leave", [False, True], ids=["waiting", "gone"])
def test_a_reload_holds_up_only_the_key_with_work_in_flight(
    start_proxy, connect, servers, slow, clients_leave
):
    lines = servers | {"a": slow}
    proxy = start_proxy(pick(lines, "abcd"), pool=PATIENT | {"replicas": 2})
    connect(proxy).set_many(ITEMS)
    places = holders(servers, ITEMS)
    key = next(key for key, names in places.items() if "a" in names)
    hold = slow.hold(f"^set {key} ")
    writers = [connect(proxy) for _ in range(6)]
    for writer in writers:
        writer.send(f"set {key} 0 0 6\r\nbefore\r\n" * 10)
    hold.wait()
    if clients_leave:
        while writers:
            writers.pop().close()

    resize(proxy, lines)
    assert_served(proxy, [key for key, names in places.items() if "a" not in names])
    follower = connect(proxy)
    follower.send(f"set {key} 0 0 5\r\nafter\r\n")
    assert not answers_soon(follower)
    hold.release()
    assert follower.read_line() == b"STORED"
    replies = [writer.read_line() for writer in writers for _ in range(10)]
    assert [reply for reply in replies if reply != b"STORED"] in ([], [TIMED_OUT])


def test_the_end_of_a_handover_holds_up_only_the_key_with_work_in_flight(
    start_proxy, connect, servers, slow
):
    proxy = start_proxy({"a": slow}, pool=PATIENT | {"handover": "1h", "sweep": "no"}, admin=True)
    stuck = connect(proxy)
    assert stuck.set("k", "old") == b"STORED"
    resize(proxy, pick(servers, "bcd"), pool={"replicas": 2})
    hold = slow.catch("^(md|delete) k", stuck, "set k 0 0 3\r\nnew\r\n")
    resize(proxy, pool={"handover": "1ms"})
    wait_for_handover_to_end(proxy)
    assert_served(proxy, list(ITEMS))
    hold.release()
    assert stuck.read_line() == TIMED_OUT and stuck.get("k") in (b"new", None)


def test_after_five_changes_only_its_own_keys_wait_for_a_former_owner(
    start_proxy, connect, servers, slow
):
    lines = servers | {"a": slow}
    proxy = start_proxy(pick(lines, "abc"), pool=PATIENT | {"handover": "1h", "sweep": "no"})
    connect(proxy).set_many(ITEMS)
    owners = proxy.locate(ITEMS)
    for names in "bc", "bcd", "bcde", "cde", "bde", "bce":
        resize(proxy, pick(lines, names))

    key = next(key for key, owner in owners.items() if owner == "a")
    stuck = connect(proxy)
    hold = slow.catch(f"^(md|delete) {key}\\b", stuck, f"set {key} 0 0 3\r\nnew\r\n")
    slow.requests.clear()
    assert_served(proxy, [key for key, owner in owners.items() if owner != "a"])
    assert b" key" not in slow.requests
    hold.release()
    assert stuck.read_line() == b"STORED"
    assert servers["a"].get(key) is None
