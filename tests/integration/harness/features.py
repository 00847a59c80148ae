"""What a memcached binary can do. It is asked, because a version number can be made up."""

import functools
from typing import NamedTuple

from .memcached import MEMCACHED, Memcached


class Feature(NamedTuple):
    description: str
    requests: bytes  # each starts with `k` holding `1`
    replies: bytes  # of a server that has the feature


FEATURES = {
    "meta": Feature("the meta commands of 1.6.10", b"ms absent 2 MR\r\nmn\r\n", b"NS\r\n"),
    "mg C": Feature("the flag C of mg", b"ms k 1 E7\r\n1\r\nmg k v C7\r\n", b"HD\r\nHD\r\n"),
    "E": Feature("the flag E", b"md k E1\r\n", b"HD\r\n"),
    "x": Feature("the flag x", b"md k x\r\n", b"HD\r\n"),
    "ms s": Feature("the flag s of ms", b"ms k 1 s\r\n1\r\n", b"HD s1\r\n"),
    "ms N": Feature("the flag N of ms", b"ms absent 1 MA N0\r\n1\r\n", b"HD\r\n"),
    "ma q": Feature("a quiet ma that stays quiet when it creates", b"ma absent N0 q\r\n", b""),
    "delete noreply": Feature("a key named noreply", b"delete noreply\r\n", b"NOT_FOUND\r\n"),
    "leniency": Feature(
        "the way of 1.6.18 with odd and bad requests, which the proxy follows",
        b"  touch k +0\r\ndelete k 5\r\ngat 0\r\nmg k\r\n",
        b"TOUCHED\r\n"
        b"CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n"
        b"END\r\nHD\r\n",
    ),
}


@functools.cache
def features_of(program: str = MEMCACHED) -> frozenset[str]:
    def has(feature: Feature) -> bool:
        with server.client() as client:
            replies = client.converse([b"flush_all\r\nset k 0 0 1\r\n1\r\n" + feature.requests])
        return replies == b"OK\r\nSTORED\r\n" + feature.replies

    with Memcached(program=program) as server:
        return frozenset(name for name, feature in FEATURES.items() if has(feature))
