"""
The same random pipelines go to one memcached and to the proxy over three. The bytes match.

The proxy reads odd and bad requests as the system's memcached does, whatever its servers are. So
where $MEMCACHED reads them otherwise, it is the reference for well-formed traffic only. The rest is
compared with the system's memcached, and leaves out the features that just one of the two has.
"""

import base64
import itertools
import os
import re

import pytest
from harness import MEMCACHED, SYSTEM_MEMCACHED, features_of
from harness.traffic import BINARY_KEYS, CAS_TOKEN, KEYS, Traffic

SEEDS = range(int(os.environ.get("MCRING_SEEDS", 3)))
PIPELINES = 100


class Side:
    """One of the two things compared, and the CAS tokens that it has given out."""

    def __init__(self, server, echoes_raw=(), rewording=(b"", b"")):
        self.server = server
        self.rewording = rewording  # a request that it misreads, and the same in other words
        self.echoes_raw = echoes_raw  # keys that it may fail to give back in base64
        self.latest_tokens = {}
        self.token_numbers = {b"0": 0}

    def read_tokens(self):
        """`me` leaves no trace on an item. Without meta commands, nothing shows that of `gets`."""
        has_meta = "meta" in features_of()
        with self.server.client() as client:
            for key in KEYS + BINARY_KEYS * has_meta:
                written = key if key in KEYS else base64.b64encode(key) + b" b b"
                reply = client.exchange(b"%s %s\r\n" % (b"me" if has_meta else b"gets", written))
                if token := re.match(rb"(?:ME .* cas=|VALUE [^ ]+ \d+ \d+ )(\d+)", reply, re.S):
                    self.latest_tokens[key.hex().encode()] = token[1]

    def run(self, data, split):
        self.read_tokens()
        data = re.sub(CAS_TOKEN % rb"(\w+)", self.latest_token, data).replace(*self.rewording)
        with self.server.client() as client:
            return self.normalise(client.converse(split(data)))

    def latest_token(self, match):
        # Padded, so that a block of the wrong length swallows the same text on both sides.
        return self.latest_tokens.get(match[1], b"0").zfill(20)

    def number_token(self, match):
        return b"#%d" % self.token_numbers.setdefault(match[0], len(self.token_numbers))

    def normalise_line(self, line):
        """Numbers CAS tokens by first appearance, and rounds away what depends on the clock."""
        if re.match(rb"VALUE [^ ]+ \d+ \d+ \d+$", line):
            return re.sub(rb"\d+$", self.number_token, line)
        line = re.sub(rb"((?<= c)|(?<= cas=))\d+\b", self.number_token, line)
        line = re.sub(rb" exp=-(?=\d\d)", b" exp=", line)  # 1.6.18 negates a lifetime
        clock = rb"((?<= [tl])|(?<= la=)|(?<= exp=)|(?<= exp=-))\d+\b"
        return re.sub(clock, lambda match: b"~%d" % round(int(match[0]), -3), line)

    def normalise(self, replies):
        for key in self.echoes_raw:
            replies = replies.replace(b"ME " + key, b"ME " + base64.b64encode(key))
            replies = replies.replace(b" k" + key, b" k%s b" % base64.b64encode(key))
        return [self.normalise_line(line) for line in replies.split(b"\r\n")]


def compare(reference, proxy, traffic, ignored=b""):
    misreads = "delete noreply" not in features_of(reference.argv[0])
    rewording = (b"delete noreply\r\n", b"delete noreply 0\r\n") if misreads else (b"", b"")
    expected_side, actual_side = Side(reference, BINARY_KEYS, rewording), Side(proxy)
    for _ in range(PIPELINES):
        requests = traffic.pipeline()
        data = b"".join(requests) + b"gets " + b" ".join(KEYS) + b"\r\n"
        expected = expected_side.run(data, lambda whole: [whole])
        actual = actual_side.run(data, traffic.fragments)
        if ignored:
            expected, actual = (
                [re.sub(ignored, b"", x) for x in side] for side in (expected, actual)
            )
        for at, (wanted, got) in enumerate(itertools.zip_longest(expected, actual)):
            if wanted != got:
                print(*(request[:300] for request in requests), sep="\n")
                print("replies before:", *(line[:300] for line in expected[:at][-8:]), sep="\n")
                assert actual[at : at + 3] == expected[at : at + 3], f"reply line {at}"


def unused_features(reference_program):
    """
    What either side lacks. That includes E and x where neither knows them: if a line has one of
    these and a second fault, memcached and the proxy name different ones.
    """
    ours, theirs = features_of(), features_of(reference_program)
    return (ours ^ theirs) | ({"meta", "E", "x"} - ours)


@pytest.fixture
def start_server(start_memcached):
    # The LRU thread holds items for a moment, which changes how `incr` pads them.
    return lambda program=MEMCACHED: start_memcached("-o", "no_lru_maintainer", program=program)


@pytest.fixture
def servers(start_server):
    return {name: start_server() for name in "abc"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mischief", [0, 0.02, 0.15], ids=["clean", "odd", "malformed"])
def test_the_proxy_answers_as_one_memcached(servers, start_server, start_proxy, seed, mischief):
    program = MEMCACHED if not mischief or "leniency" in features_of() else SYSTEM_MEMCACHED
    traffic = Traffic(seed, mischief, unused_features(program))
    compare(start_server(program), start_proxy(servers, pool={"timeout": "20s"}), traffic)


@pytest.mark.parametrize("seed", SEEDS[::3])
@pytest.mark.parametrize(
    "setting, value",
    [
        ("failover", "1m"),
        ("handover", "5m"),
        ("hot_cache", "1s"),
        ("miss_lock", "10ms"),
        ("replicas", 2),
    ],
)
def test_a_policy_changes_no_reply(servers, start_server, start_proxy, seed, setting, value):
    proxy = start_proxy(
        {"a": servers["a"], "b": servers["b"]}, pool={"timeout": "20s", setting: value}
    )
    assert "reloaded" in proxy.reload(servers)
    # These two read an item on the proxy's own account, or answer without reading it.
    ignored = rb" (h[01]|fetch=\w+)\b" if setting in ("replicas", "hot_cache") else b""
    # Copying an item that is marked stale gives it a new CAS token.
    unused = unused_features(MEMCACHED) | ({"I"} if setting == "replicas" else set())
    mischief = 0.02 if "leniency" in features_of() else 0
    compare(start_server(), proxy, Traffic(seed, mischief, unused), ignored)
