"""A warm worker serves a direct request without allocating."""

import os
import sys

import pytest

from harness import MCRING, wait_until

# A sanitizer brings its own malloc.
pytestmark = pytest.mark.memory

LIBRARY = MCRING.parent / "tests/preload/allocations.so"
KEYS = [f"key{number}" for number in range(20)]
LARGE = "x" * 100_000
ROUND = 300

# Requests that leave the items as they were, and text that their replies must hold.
TRAFFIC = {
    "get": ("get key0\r\nget absent\r\n", b"VALUE key0 0 1\r\n1\r\nEND\r\nEND\r\n"),
    "multiget": (f"get absent {' '.join(KEYS)}\r\n", b"VALUE key19 0 1\r\n"),
    "gets": ("gets key0 key1\r\ngat 0 key2\r\n", b"VALUE key2 0 1\r\n"),
    "set": ("set key0 0 0 1\r\n1\r\nset key1 0 0 1 noreply\r\n1\r\n", b"STORED\r\n"),
    "delete": ("add new 0 0 1\r\n1\r\ndelete new\r\ndelete new\r\n", b"DELETED\r\nNOT_FOUND\r\n"),
    "incr": ("incr key0 1\r\ndecr key0 1\r\ntouch key0 0\r\n", b"2\r\n1\r\nTOUCHED\r\n"),
    "meta": ("ms new 1 c\r\n1\r\nma new\r\nmg new v k\r\nmd new q\r\nmg new v\r\n", b"2\r\nEN\r\n"),
    "large": (f"set big 0 0 {len(LARGE)}\r\n{LARGE}\r\nget big\r\n", LARGE.encode()),
}


@pytest.fixture
def count_allocations(start_proxy, fleet, connect, tmp_path):
    """Returns how often the workers allocate during one round of the given requests."""
    path = tmp_path / "count"
    path.write_bytes(bytes(8))
    assert LIBRARY.exists()
    preload = {"LD_PRELOAD": str(LIBRARY), "ALLOCATIONS_FILE": str(path)}
    client = connect(start_proxy(fleet, pool={"timeout": "20s"}, env=os.environ | preload))
    client.set_many(dict.fromkeys(KEYS, "1"))

    def total():
        return int.from_bytes(path.read_bytes(), sys.byteorder)

    def count(requests, expected):
        before = total()
        for _ in range(ROUND):
            assert expected in client.exchange(requests)
        return total() - before

    return count


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.needs(k)] if k == "meta" else []) for k in TRAFFIC]
)
def test_a_warm_direct_request_allocates_nothing(count_allocations, kind):
    # A worker frees the buffers that it has not used for a second, so a stall on a busy machine
    # cools it down. One clean round is proof enough: a request that allocates spoils every round.
    wait_until(lambda: count_allocations(*TRAFFIC[kind]) == 0, "a round without allocations")


def test_a_request_that_allocates_is_seen_in_every_round(count_allocations):
    for _ in range(2):
        assert count_allocations("stats\r\n", b"STAT pid") >= ROUND
