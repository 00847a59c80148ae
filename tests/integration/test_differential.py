"""The same random pipelines go to one memcached and to the proxy over three. The bytes match."""

import base64
import itertools
import os
import re

import pytest
from harness.traffic import BINARY_KEYS, CAS_TOKEN, KEYS, Traffic

SEEDS = range(int(os.environ.get("MCRING_SEEDS", 3)))
PIPELINES = 100


class Side:
    """One of the two things compared, and the CAS tokens that it has given out."""

    def __init__(self, server, echoes_raw=()):
        self.server = server
        self.echoes_raw = echoes_raw  # keys that it may fail to give back in base64
        self.latest_tokens = {}
        self.token_numbers = {b"0": 0}

    def read_tokens(self):
        with self.server.client() as client:
            for key in KEYS + BINARY_KEYS:
                written = key if key in KEYS else base64.b64encode(key) + b" b"
                reply = client.exchange(b"me %s\r\n" % written)
                if token := re.search(rb" cas=(\d+)", reply):
                    self.latest_tokens[key.hex().encode()] = token[1]

    def run(self, data, split):
        self.read_tokens()
        data = re.sub(CAS_TOKEN % rb"(\w+)", self.latest_token, data)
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
        clock = rb"((?<= [tl])|(?<= la=)|(?<= exp=)|(?<= exp=-))\d+\b"
        return re.sub(clock, lambda match: b"~%d" % round(int(match[0]), -3), line)

    def normalise(self, replies):
        for key in self.echoes_raw:
            replies = replies.replace(b"ME " + key, b"ME " + base64.b64encode(key))
            replies = replies.replace(b" k" + key, b" k%s b" % base64.b64encode(key))
        return [self.normalise_line(line) for line in replies.split(b"\r\n")]


def compare(reference, proxy, traffic, ignored=b""):
    expected_side, actual_side = Side(reference, BINARY_KEYS), Side(proxy)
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


def unknown_flags(server):
    """Where a line has one of these and a second fault, it and the proxy name different ones."""
    with server.client() as client:
        return "".join(flag for flag in "Ex" if b"ERROR" in client.command(f"md k {flag}1"))


@pytest.fixture
def servers(start_memcached):
    # The LRU thread holds items for a moment, which changes how `incr` pads them.
    return {name: start_memcached("-o", "no_lru_maintainer") for name in ("reference", *"abc")}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mischief", [0, 0.02, 0.15], ids=["clean", "odd", "malformed"])
def test_the_proxy_answers_as_one_memcached(servers, start_proxy, seed, mischief):
    reference = servers.pop("reference")
    traffic = Traffic(seed, mischief, unknown_flags(reference))
    compare(reference, start_proxy(servers, pool={"timeout": "20s"}), traffic)


@pytest.mark.parametrize("seed", SEEDS[::3])
@pytest.mark.parametrize(
    "setting, value", [("failover", "1m"), ("handover", "5m"), ("hot_cache", "1s"), ("replicas", 2)]
)
def test_a_policy_changes_no_reply(servers, start_proxy, seed, setting, value):
    reference = servers.pop("reference")
    proxy = start_proxy(
        {"a": servers["a"], "b": servers["b"]}, pool={"timeout": "20s", setting: value}
    )
    assert "reloaded" in proxy.reload(servers)
    # These two read an item on the proxy's own account, or answer without reading it.
    ignored = rb" (h[01]|fetch=\w+)\b" if setting in ("replicas", "hot_cache") else b""
    # Copying an item that is marked stale gives it a new CAS token.
    unused_flags = unknown_flags(reference) + ("I" if setting == "replicas" else "")
    compare(reference, proxy, Traffic(seed, 0.02, unused_flags), ignored)
