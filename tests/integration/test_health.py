"""Deadlines, and how a server is marked down and up."""

import time

import pytest
from harness import free_port, wait_until
from outages import CONNECTION_FAILED, DOWN, PATIENT, TIMED_OUT, wait_for_health

pytestmark = pytest.mark.threads


def test_a_multiget_returns_what_the_servers_that_answer_have(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, pool={"timeout": "1s"}, admin=True)
    client = connect(proxy)
    owners = proxy.locate(f"key{number}" for number in range(6000))
    client.set_many({key: key for key in owners})
    reachable = {key: key.encode() for key, owner in owners.items() if owner != "b"}

    fleet["b"].freeze()
    assert client.get_many(owners) == reachable
    # One deadline passed, not one for each window of keys.
    assert proxy.metric("mcring_server_timeouts_total") <= 1024

    wait_for_health(proxy, "b", up=False)
    proxy.reload(pool=PATIENT)
    assert client.get_many(owners) == reachable


def test_a_down_server_fails_at_once_on_every_worker(start_proxy, start_memcached, connect):
    server = start_memcached()
    proxy = start_proxy({"a": server}, proxy={"threads": 4}, pool={"timeout": "100ms"}, admin=True)
    first, *others = [connect(proxy) for _ in range(4)]
    server.freeze()
    wait_until(lambda: first.delete("k") == DOWN)
    proxy.reload(pool=PATIENT)

    sent = proxy.metric("mcring_server_requests_total")
    assert [other.delete("k") for other in others] == [DOWN] * 3
    assert proxy.metric("mcring_server_requests_total") == sent


@pytest.mark.parametrize("leave, come_back", [("kill", "start"), ("freeze", "thaw")])
def test_each_change_of_state_is_one_line(start_proxy, start_memcached, connect, leave, come_back):
    server = start_memcached()
    proxy = start_proxy({"a": server}, pool={"timeout": "500ms"}, admin=True)
    clients = [connect(proxy) for _ in range(2)]
    getattr(server, leave)()
    for client in clients:
        client.send("get k\r\n" * 50)
    for client in clients:
        assert [client.read_line() for _ in range(50)] == [b"END"] * 50
        wait_until(lambda: client.delete("k") == DOWN)

    getattr(server, come_back)()
    proxy.wait_for_log(" is up")
    wait_until(lambda: clients[0].set("other", "v") == b"STORED")
    lines = [line for line in proxy.log.splitlines() if f"server {server.address}" in line]
    assert len(lines) == 2, lines
    assert f"warning: server {server.address} is down: " in lines[0]
    assert lines[1].endswith(f"info: server {server.address} is up")


def test_probes_find_an_outage_and_its_end_without_traffic(start_proxy, start_memcached, connect):
    port = free_port()
    proxy = start_proxy({"a": f"127.0.0.1:{port}"}, pool=PATIENT, admin=True)
    assert "Connection refused" in proxy.wait_for_log(" is down")
    start_memcached(port=port)
    wait_for_health(proxy, "a", up=True)
    assert connect(proxy).set("k", "v") == b"STORED"


def test_one_good_probe_does_not_bring_a_server_back(start_proxy, start_scripted):
    probes = []

    def answer_every_other_probe(peer):
        while peer.read_line() == b"version":
            probes.append(None)
            if len(probes) <= 3 or len(probes) % 2:
                return
            peer.send("VERSION 1.6.18\r\n")
            peer.read_line()
            peer.send("nonsense\r\n")

    proxy = start_proxy([start_scripted(answer_every_other_probe)], pool=PATIENT)
    proxy.wait_for_log(" is down")
    wait_until(lambda: len(probes) >= 8)
    assert " is up" not in proxy.log


def test_one_failure_does_not_mark_a_server_down(start_proxy, start_scripted, connect):
    def hang_up_on_incr(peer):
        while not peer.request_line().startswith(b"incr"):
            peer.send("NF\r\n")

    proxy = start_proxy([start_scripted(hang_up_on_incr)], pool=PATIENT)
    client = connect(proxy)
    for number in range(5):
        assert client.command(f"incr counter{number} 1") == CONNECTION_FAILED
        assert client.command("md other") == b"NF"
    assert " is down" not in proxy.log


def test_a_server_that_is_busy_but_answering_stays_up(start_proxy, start_scripted, connect):
    def answer_slowly(peer):
        while peer.request():
            time.sleep(0.05)
            peer.send("STORED\r\n")

    proxy = start_proxy([start_scripted(answer_slowly)], pool={"timeout": "1s"})
    # The last of these waits for twice the timeout.
    assert connect(proxy).exchange("set k 0 0 1\r\nv\r\n" * 40) == b"STORED\r\n" * 40
    assert " is down" not in proxy.log


def test_a_large_value_may_outlast_the_deadline_while_it_moves(
    start_proxy, start_scripted, connect
):
    step = b"v" * (1 << 20)

    def send_slowly(peer):
        peer.request()
        peer.send(f"VALUE k 0 {15 * len(step)}\r\n")
        for _ in range(15):
            time.sleep(0.1)
            peer.send(step)
        peer.send("\r\nEND\r\n")

    proxy = start_proxy([start_scripted(send_slowly)], pool={"timeout": "1s"})
    assert connect(proxy).get("k") == 15 * step


def test_the_deadline_covers_connecting(start_proxy, start_memcached, connect, cleanup):
    server = start_memcached("-b", "1")
    server.freeze()
    # With its queue of connections full, the server's kernel ignores further ones.
    with pytest.raises(TimeoutError):
        for _ in range(10):
            cleanup.enter_context(server.client(timeout=0.2))
    proxy = start_proxy([server], pool={"timeout": "300ms"})
    assert connect(proxy).set("k", "v") in (TIMED_OUT, DOWN)
    assert "does not answer in time" in proxy.wait_for_log(" is down")
