"""What the binary protocol does that test_binary_differential.py cannot compare."""

import base64
import hashlib
import re
import subprocess
import urllib.parse

import pytest
from harness import wait_until
from harness.binary import (
    BinaryClient,
    Op,
    Status,
    counting,
    header,
    lifetime,
    packet,
    parse_responses,
    storing,
)
from quirks import Release

meta = pytest.mark.needs("meta")
PATIENT = {"timeout": "1m"}
LONG_KEY = b"long key " * 27


@pytest.fixture
def binary(cleanup):
    return lambda target: cleanup.enter_context(BinaryClient(target))


@pytest.fixture
def server(start_memcached):
    return start_memcached()


def folded(key):
    """As the manual gives it."""
    return key[:146] + b"\0mcring\0" + hashlib.blake2b(key, digest_size=32).digest()


@meta
def test_memccapable(proxy):
    argv = ["memccapable", "-b", "-t", "20", "-h", "127.0.0.1", "-p", str(proxy.port)]
    report = subprocess.run(argv, capture_output=True, text=True)
    assert (report.returncode, report.stdout.count("[pass]")) == (0, 27), report


def test_both_protocols_share_items_and_tokens(proxy, client, binary):
    other = binary(proxy)
    client.set("k", "text", flags=7)
    response = other.ask(Op.GET, "k")
    assert (response.extras, response.value) == (b"\0\0\0\7", b"text")
    assert client.command(f"cas k 0 0 1 {response.cas}", "2") == b"STORED"
    assert other.store("k", "late", cas=response.cas).status == Status.EXISTS
    token = int(client.exchange("gets k\r\n").split()[4])
    assert other.store("k", "binary", cas=token).status == Status.SUCCESS
    assert client.get("k") == b"binary"


def test_quiet_gets_reach_a_server_as_one_line(cleanup, start_proxy, binary):
    server = cleanup.enter_context(Release("system"))
    client = binary(start_proxy([server], pool=PATIENT))
    keys = [b"key%d" % number for number in range(50)]
    client.store("key7", "seven")
    [hit] = client.pipeline([packet(Op.GETKQ, key, opaque=n) for n, key in enumerate(keys)])
    assert (hit.opaque, hit.key, hit.value) == (7, b"key7", b"seven")
    assert b"gets " + b" ".join(keys) in server.heard


@meta
def test_a_key_may_hold_any_byte(proxy, binary, fleet):
    client = binary(proxy)
    keys = {bytes([byte]) * length for byte in range(256) for length in (1, 186, 187, 250)}
    keys |= {b"a\r\nflush_all\r\n", b"a noreply", folded(LONG_KEY), LONG_KEY}
    items = {key: b"%d" % number for number, key in enumerate(sorted(keys))}
    assert client.pipeline([packet(Op.ADDQ, k, v, storing()) for k, v in items.items()]) == []
    hits = client.pipeline([packet(Op.GETKQ, key) for key in items])
    assert {hit.key: hit.value for hit in hits} == items
    assert sum(server.item_count() for server in fleet.values()) == len(items)
    assert client.pipeline([packet(Op.DELETEQ, key) for key in items]) == []
    assert sum(server.item_count() for server in fleet.values()) == 0


@meta
def test_only_a_long_key_that_text_cannot_carry_is_folded(start_proxy, server, binary, connect):
    proxy = start_proxy([server], pool=PATIENT)
    client, direct = binary(proxy), binary(server)
    for key in b"k" * 250, b" " * 186, LONG_KEY:
        client.store(key, key)
    assert direct.fetch(b"k" * 250) and direct.fetch(b" " * 186)
    assert (direct.fetch(LONG_KEY), direct.fetch(folded(LONG_KEY))) == (None, LONG_KEY)

    assert client.fetch(folded(LONG_KEY)) is None
    text = connect(proxy)
    assert text.command(b"mg %s b s" % base64.b64encode(b" " * 186)) == b"HD s186"
    for line in b"mg %s b v", b"md %s b", b"me %s b", b"ms %s 1 b\r\nx":
        assert text.command(line % base64.b64encode(folded(LONG_KEY))).startswith(b"CLIENT_ERROR")
    assert client.fetch(LONG_KEY) == LONG_KEY


@meta
def test_locate_names_the_server_of_a_folded_key(start_proxy, fleet, binary):
    proxy = start_proxy(fleet, pool=PATIENT, admin=True)
    client = binary(proxy)
    for key in (LONG_KEY[:-1] + bytes([last]) for last in b"abcdefghij"):
        client.store(key, b"value")
        name = proxy.http("/locate?key=" + urllib.parse.quote(key)).json()["server"]
        assert binary(fleet[name]).fetch(folded(key)) == b"value"


@pytest.mark.parametrize(
    "request_bytes, status",
    [
        (header(Op.GET, key=5, body=4), Status.UNKNOWN_COMMAND),
        (header(Op.SET, extras=8, key=1, body=8), Status.UNKNOWN_COMMAND),
        (header(Op.GET, key=251, body=251), Status.INVALID),
        (header(Op.GET), Status.INVALID),
        (header(Op.GET, key=1, body=2), Status.INVALID),
        (header(Op.SET, extras=4, key=1, body=5), Status.INVALID),
        (header(Op.NOOP, key=1, body=1), Status.INVALID),
        (header(Op.SET, extras=8, key=1, body=2**32 - 1), Status.INVALID),
        (header(0xFF, body=2**30 + 1), Status.INVALID),
        (b"get k\r\n", None),
        (b"\x81", None),
    ],
    ids=lambda value: value.hex() if isinstance(value, bytes) else "",
)
def test_a_bad_header_is_refused_without_its_body(
    start_proxy, server, binary, request_bytes, status
):
    proxy = start_proxy([server], pool=PATIENT, admin=True)
    client = binary(proxy)
    client.send(packet(Op.SET, "k", "v", storing()) + request_bytes)
    statuses = [response.status for response in parse_responses(client.read_to_end())]
    assert statuses == [Status.SUCCESS] + [status] * (status is not None)
    assert proxy.metric("mcring_clients_dropped_total", reason="protocol") == 1
    proxy.wait_for_log("closing a binary client")


def test_unknown_opcodes_and_sasl_are_skipped(proxy, binary):
    client = binary(proxy)
    unknown = [packet(0x7F, "key", packet(Op.QUIT), b"extras"), packet(Op.SASL_LIST_MECHS)]
    unknown += [packet(opcode, "PLAIN", "\0a\0b") for opcode in (Op.SASL_AUTH, Op.SASL_STEP)]
    statuses = [response.status for response in client.pipeline([*unknown, packet(Op.GET, "k")])]
    assert statuses == [Status.UNKNOWN_COMMAND] * 4 + [Status.NOT_FOUND]


def test_an_oversized_value_is_refused_before_it_comes(start_proxy, server, binary):
    proxy = start_proxy([server], proxy={"max_value_size": "1K"}, pool=PATIENT, admin=True)
    client = binary(proxy)
    client.send(header(Op.SETQ, extras=8, key=1, body=9 + (64 << 20)) + storing() + b"k")
    assert client.read_response().status == Status.TOO_LARGE
    client.send(bytes(64 << 20))
    assert client.store("k", bytes(1024)).status == Status.SUCCESS
    assert proxy.metric("mcring_buffered_bytes") < 1 << 20


@pytest.mark.parametrize("limit", ["1K", "64M"], ids=["by the proxy", "by the server"])
def test_only_a_set_that_is_too_large_removes_the_item(start_proxy, server, binary, limit):
    client = binary(start_proxy([server], proxy={"max_value_size": limit}, pool=PATIENT))
    client.store("k", "old")
    large = bytes((1 << 20) - 10)
    for opcode, extras in (Op.ADD, storing()), (Op.REPLACEQ, storing()), (Op.APPEND, b""):
        response = client.ask(opcode, "k", large, extras)
        assert (response.status, response.value) == (Status.TOO_LARGE, b"Too large.")
        assert client.fetch("k") == b"old"
    assert client.store("k", large).status == Status.TOO_LARGE
    assert client.fetch("k") is None


def test_half_a_request_does_nothing(proxy, binary):
    request = packet(Op.SET, "k", "value", storing())
    for length in 1, 23, 24, 33, len(request) - 1:
        assert binary(proxy).converse([request[:length]]) == b""
    assert binary(proxy).fetch("k") is None


@pytest.mark.parametrize("opcode, responses", [(Op.QUIT, [Op.QUIT]), (Op.QUITQ, [])])
def test_quit_comes_after_earlier_responses(proxy, binary, opcode, responses):
    client = binary(proxy)
    client.send(packet(Op.GET, "k") + packet(opcode) + packet(Op.SET, "k", "v", storing()))
    assert [each.opcode for each in parse_responses(client.read_to_end())] == [Op.GET, *responses]
    assert binary(proxy).fetch("k") is None


def test_flush(proxy, binary):
    client = binary(proxy)
    client.store("k", "v")
    assert client.ask(Op.FLUSH, extras=lifetime(1000)).status == Status.SUCCESS
    assert client.fetch("k") == b"v"
    assert client.pipeline([packet(Op.FLUSHQ), packet(Op.GETQ, "k")]) == []
    proxy.reload(proxy={"flush_all": "no"})
    wait_until(lambda: client.ask(Op.FLUSH).status == Status.AUTH_ERROR, "flush to be refused")
    assert client.ask(Op.FLUSHQ).status == Status.AUTH_ERROR


def test_version_and_statistics_are_those_of_text(proxy, client, binary):
    other = binary(proxy)
    assert b"VERSION " + other.ask(Op.VERSION).value == client.command("version")
    other.store("k", "1")
    other.pipeline([packet(Op.GET, "k"), packet(Op.GETQ, "absent")])
    other.ask(Op.TOUCH, "k", extras=lifetime(0))
    general = other.statistics()
    assert general.keys() == client.stats().keys()
    counts = "cmd_set get_hits get_misses touch_hits curr_items".split()
    assert [general[name] for name in counts] == ["1"] * 5 and general["cmd_meta"] == "0"
    for group in "settings", "sizes":
        assert other.statistics(group) == client.stats(group)
    for group in "items", "slabs", "conns":
        assert other.statistics(group).keys() == client.stats(group).keys()
    assert other.statistics("reset") == {}
    for group in "nonsense", "\r\nflush_all\r\n":
        assert other.ask(Op.STAT, group).status == Status.NOT_FOUND
    assert other.fetch("k") == b"1"


@pytest.mark.parametrize("release", ["1.5.16", "1.6.9"])
def test_a_server_without_meta_commands(cleanup, start_proxy, binary, release):
    server = cleanup.enter_context(Release(release))
    client = binary(start_proxy([server], pool=PATIENT))
    stored = client.ask(Op.ADD, "k", "1", storing(flags=5))
    assert stored.status == Status.SUCCESS
    assert client.store("k", "lost", cas=stored.cas).status == Status.EXISTS
    assert client.ask(Op.APPEND, "k", "0").status == Status.SUCCESS
    assert client.ask(Op.TOUCH, "k", extras=lifetime(1000)).status == Status.SUCCESS
    item = client.ask(Op.GET, "k")
    assert (item.extras, item.value) == (b"\0\0\0\5", b"10")

    for refused in (
        packet(Op.GETQ, "two words"),
        packet(Op.SETQ, "two words", "v", storing()),
        packet(Op.APPEND, "k", "0", cas=item.cas),
        packet(Op.INCREMENT, "k", extras=counting(), cas=item.cas),
    ):
        [response] = client.pipeline([refused])
        assert response.status == Status.NOT_SUPPORTED and b"1.6.10" in response.value

    assert client.ask(Op.DELETE, "k", cas=item.cas + 1).status == Status.EXISTS
    assert client.ask(Op.DELETE, "k", cas=item.cas).status == Status.SUCCESS
    assert client.ask(Op.DECREMENT, "k", extras=counting()).status == Status.NOT_FOUND
    counts = client.pipeline([packet(Op.DECREMENT, "k", extras=counting(2, 41, 1000))] * 2)
    assert [int.from_bytes(count.value) for count in counts] == [41, 39]
    assert server.meta_commands_heard() == []
    assert any(re.fullmatch(rb"add k 0 1000 2", line) for line in server.heard)
