"""Requests for one key that wait together, and cost the servers less than they would apart."""

import pytest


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
