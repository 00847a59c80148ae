"""The same random binary pipelines go to one memcached and to the proxy over three."""

import os
import random

import pytest
from harness import features_of
from harness.binary import (
    NEVER_CREATE,
    BinaryClient,
    Op,
    Status,
    counting,
    lifetime,
    packet,
    parse_responses,
    storing,
)

SEEDS = range(int(os.environ.get("MCRING_SEEDS", 2)))
PIPELINES = 60

TEXT_KEYS = [b"a", b"b", b"noreply", b"q", b"\xff\t\x01", b"\rx\r", b"{tag}x", b"k" * 250]
BASE64_KEYS = [b"two words", b" ", b"\0", b"a\r\nflush_all\r\n", b"\n" * 186]
FOLDED_KEYS = [b" " * 187, b" " * 249 + b"1", b" " * 249 + b"2", b"x" * 146 + b"\0mcring\0" * 5]

READS = [Op.GET, Op.GETQ, Op.GETK, Op.GETKQ]
TOUCHES = [Op.TOUCH, Op.GAT, Op.GATQ, Op.GATK, Op.GATKQ]
STORES = [Op.SET, Op.SETQ, Op.ADD, Op.ADDQ, Op.REPLACE, Op.REPLACEQ]
JOINS = [Op.APPEND, Op.APPENDQ, Op.PREPEND, Op.PREPENDQ]
DELETES = [Op.DELETE, Op.DELETEQ]
COUNTS = [Op.INCREMENT, Op.INCREMENTQ, Op.DECREMENT, Op.DECREMENTQ]
OTHERS = [Op.NOOP, Op.VERBOSITY, Op.UNUSED, Op.SASL_LIST_MECHS, 0xFF]

LONG_AGO = 30 * 24 * 3600 + 1
LIFETIMES = [0, 0, 0, 1000, 30 * 24 * 3600, LONG_AGO, 2**31 + 5]
# No sum reaches 2**63: memcached looks for a minus sign in the memory beyond such a number.
NUMBERS = [0, 1, 7, 100, 2**32, 2**53 + 1, 2**55]


class Traffic:
    """Makes requests, whose tokens are those that one side had when the pipeline began."""

    def __init__(self, seed, has_meta):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.has_meta = has_meta
        self.keys = TEXT_KEYS + (BASE64_KEYS + FOLDED_KEYS) * has_meta
        # memcached pads a counter that shrinks, or not, by chance. Appending would show which.
        self.counters = self.random.sample(self.keys, len(self.keys) // 2)
        self.joinable = [key for key in self.keys if key not in self.counters]

    def value(self):
        if self.random.random() < 0.5:
            return b"%d" % self.pick(NUMBERS)
        large = self.random.randbytes(self.pick([10, 8191, 8192, 70_000]))
        return self.pick([b"", b"text", b"\r\nx", b"END\r\n", large])

    def request(self, tokens):
        opcode = self.pick(READS * 3 + TOUCHES + STORES * 2 + JOINS + DELETES + COUNTS * 2 + OTHERS)
        key, value, extras = self.pick(self.keys), b"", b""
        if opcode in TOUCHES:
            extras = lifetime(self.pick(LIFETIMES))
        elif opcode in STORES:
            flags = self.pick([0, 1, 2**32 - 1])
            value, extras = self.value(), storing(flags, self.pick(LIFETIMES))
        elif opcode in JOINS:
            key, value = self.pick(self.joinable), self.pick([b"", b"1", b"x"])
        elif opcode in COUNTS:
            key, ttl = self.pick(self.counters), self.pick([0, 1000, NEVER_CREATE])
            extras = counting(self.pick(NUMBERS), self.pick(NUMBERS), ttl)
        elif opcode in OTHERS:
            key = b""
        takes_token = self.has_meta or opcode not in JOINS + COUNTS
        cas = self.pick([0, 0, 0, tokens.get(key, 0), 2**62]) if takes_token else 0
        return packet(opcode, key, value, extras, cas, opaque=self.random.getrandbits(32))

    def pipeline(self, tokens):
        requests = [self.request(tokens) for _ in range(self.random.randint(1, 40))]
        return requests + [packet(Op.GETK, key) for key in self.keys]

    def fragments(self, data):
        cuts = sorted(self.random.sample(range(len(data)), self.pick([0, 3, 30])))
        return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)])]


class Side:
    """One of the two things compared, and the CAS tokens that it has given out."""

    def __init__(self, server, seed):
        self.server = server
        self.traffic = Traffic(seed, "meta" in features_of())
        self.tokens = {}
        self.token_numbers = {0: 0}

    def normalise(self, response):
        """Numbers tokens by first appearance. Classic writes return none, nor `touch` its flags."""
        if response.opcode not in COUNTS:
            response = response._replace(value=response.value.rstrip(b" "))
        if not self.traffic.has_meta and response.opcode == Op.TOUCH:
            response = response._replace(extras=bytes(len(response.extras)))
        if not self.traffic.has_meta and response.opcode not in READS + TOUCHES[1:]:
            return response._replace(cas=min(response.cas, 1))
        number = self.token_numbers.setdefault(response.cas, len(self.token_numbers))
        return response._replace(cas=number)

    def run(self):
        self.requests = self.traffic.pipeline(self.tokens)
        with BinaryClient(self.server) as client:
            data = client.converse(self.traffic.fragments(b"".join(self.requests)))
        responses = parse_responses(data)
        self.tokens = {last.key: last.cas for last in responses[-len(self.traffic.keys) :]}
        return [self.normalise(response) for response in responses]


def compare(expected_side, actual_side, pipelines=PIPELINES):
    statuses = set()
    for _ in range(pipelines):
        expected, actual = expected_side.run(), actual_side.run()
        assert actual == expected, [request[:80] for request in actual_side.requests]
        statuses |= {response.status for response in actual}
    assert statuses >= {Status.EXISTS, Status.NOT_STORED, Status.NOT_A_NUMBER}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_proxy_answers_as_one_memcached(fleet, start_memcached, start_proxy, seed):
    proxy = start_proxy(fleet, pool={"timeout": "20s"})
    compare(Side(start_memcached(), seed), Side(proxy, seed))


def test_counters_have_64_bits(proxy, start_memcached):
    requests = [
        packet(Op.INCREMENT, "large", extras=counting(initial=2**64 - 1, ttl=0)),
        packet(Op.INCREMENT, "small", extras=counting(initial=2, ttl=0)),
        packet(Op.INCREMENT, "small", extras=counting(2**64 - 1)),
        packet(Op.DECREMENT, "small", extras=counting(2**63)),
        packet(Op.INCREMENT, "small", extras=counting(2**63)),
    ]
    for target in (start_memcached(), proxy):
        with BinaryClient(target) as client:
            counts = [int.from_bytes(response.value) for response in client.pipeline(requests)]
        assert counts == [2**64 - 1, 2, 1, 0, 2**63]


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize(
    "setting, value",
    [
        ("failover", "1m"),
        ("hot_cache", "1s"),
        ("max_ttl", "1h"),
        pytest.param("replicas", 2, marks=pytest.mark.needs("meta")),
    ],
)
def test_a_policy_changes_no_response(fleet, start_memcached, start_proxy, seed, setting, value):
    proxy = start_proxy(fleet, pool={"timeout": "20s", setting: value})
    compare(Side(start_memcached(), seed), Side(proxy, seed))


@pytest.mark.needs("meta")
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_hand_overs_change_no_response(fleet, start_memcached, start_proxy, seed):
    proxy = start_proxy({"a": fleet["a"]}, pool={"timeout": "20s", "handover": "5m"})
    expected_side, actual_side = Side(start_memcached(), seed), Side(proxy, seed)
    for names in ("bc", "ab", "abc"):
        compare(expected_side, actual_side, PIPELINES // 3)
        assert "reloaded" in proxy.reload({name: fleet[name] for name in names})
        # An item that moves gets a new token, so the tokens from before are no use.
        for side in (expected_side, actual_side):
            side.tokens, side.token_numbers = {}, {0: 0}
    compare(expected_side, actual_side, PIPELINES // 3)
