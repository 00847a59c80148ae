"""Requests for one key that wait together, and cost the servers less than they would apart."""

import base64

import pytest
from harness import wait_until
from harness.binary import BinaryClient, Op, packet
from resizing import SlowPath


@pytest.fixture
def server(start_memcached):
    return start_memcached()


@pytest.fixture
def proxy(start_proxy, server):
    return start_proxy({"a": server}, proxy={"threads": 1}, pool={"timeout": "20s"})


@pytest.mark.parametrize(
    "read", ["get key", "gets key", pytest.param("mg key v f", marks=pytest.mark.needs("meta"))]
)
def test_equal_reads_that_wait_together_are_fetched_once(server, client, read):
    client.set("key", "v" * 100_000)
    alone = client.exchange(f"{read}\r\n")
    before = server.stat("bytes_written")
    assert client.exchange(f"{read}\r\n" * 10) == alone * 10
    assert len(alone) < server.stat("bytes_written") - before < 2 * len(alone)
    assert client.stats()["get_hits"] == "11"


def test_a_read_behind_a_write_is_fetched_again(client):
    client.set("key", "old")
    reads = "get key key\r\n"
    assert client.exchange(f"{reads}set key 0 0 3\r\nnew\r\n{reads}delete key\r\n{reads}") == (
        b"VALUE key 0 3\r\nold\r\n" * 2
        + b"END\r\nSTORED\r\n"
        + b"VALUE key 0 3\r\nnew\r\n" * 2
        + b"END\r\nDELETED\r\nEND\r\n"
    )


@pytest.mark.needs("meta")
def test_one_of_many_equal_reads_wins_a_stale_item(server, client, connect):
    requests = "set {0} 0 0 1\r\nv\r\nmd {0} I\r\n" + "mg {0} v\r\n" * 3
    replies = client.exchange(requests.format("key"))
    assert replies == connect(server).exchange(requests.format("other"))
    assert replies.count(b"W") == 1


@pytest.mark.needs("meta")
def test_equal_binary_reads_of_a_stale_item_all_get_its_value(proxy, client):
    key, value = b"a key", b"VA 1 X W\r\n"
    with BinaryClient(proxy) as binary:
        binary.store(key, value)
        assert client.exchange(f"md {base64.b64encode(key).decode()} b I\r\n") == b"HD\r\n"
        assert [hit.value for hit in binary.pipeline([packet(Op.GET, key)] * 3)] == [value] * 3


@pytest.fixture
def replicas(start_memcached):
    return [start_memcached(), start_memcached()]


@pytest.fixture
def queue_writes(start_proxy, cleanup, connect, replicas):
    """Has a client each send one request, while a first `set` is held up. Returns their replies."""
    paths = [cleanup.enter_context(SlowPath(server)) for server in replicas]
    pool = {"replicas": 2, "timeout": "20s"}
    proxy = start_proxy(dict(zip("ab", paths)), proxy={"threads": 1}, pool=pool, admin=True)

    def queue(requests):
        first = connect(proxy)
        hold = paths[0].catch("^set key", first, "set key 0 0 5\r\nfirst\r\n")
        clients = [connect(proxy) for _ in requests]
        for client, request in zip(clients, requests):
            before = proxy.metric("mcring_requests_total")
            client.send(request)
            wait_until(lambda: proxy.metric("mcring_requests_total") > before, "the request")
        hold.release()
        assert first.read_line() == b"STORED"
        return [client.read_line() for client in clients]

    queue.paths = paths
    return queue


def sets(*values):
    return [f"set key 0 0 {len(value)}\r\n{value}\r\n" for value in values]


@pytest.mark.needs("meta")
def test_of_sets_that_wait_in_a_row_only_the_last_is_sent(queue_writes, replicas):
    assert queue_writes(sets("1", "2", "3", "4")) == [b"STORED"] * 4
    assert [server.get("key") for server in replicas] == [b"4", b"4"]
    assert [path.requests.count(b"set key") for path in queue_writes.paths] == [2, 2]


@pytest.mark.needs("meta")
def test_a_set_is_not_left_out_if_another_write_follows_it(queue_writes, replicas):
    replies = queue_writes(
        [*sets("1", "2"), "incr key 5\r\n", *sets("3"), "append key 0 0 1\r\n!\r\n"]
    )
    assert replies == [b"STORED"] * 2 + [b"7"] + [b"STORED"] * 2
    assert [server.get("key") for server in replicas] == [b"3!", b"3!"]
