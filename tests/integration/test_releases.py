"""
The proxy is right in front of old and new memcached releases, and of a mix. quirks.py imitates
them. Run with $MEMCACHED set to one of them, these tests meet the real one instead.
"""

import base64
import subprocess
import sys
from pathlib import Path

import needs
import pytest
from harness import SYSTEM_MEMCACHED, wait_until
from harness.binary import BinaryClient, Op, Status
from outages import (
    BAD_REPLY,
    PATIENT,
    TIMED_OUT,
    bring_back,
    take_away,
    wait_for_health,
    wait_until_cleaned,
)
from quirks import BAD_FORMAT, INVALID_FLAG, QUIRKS, Release
from resizing import (
    HANDOVER,
    NO_HANDOVER,
    SWEEP,
    assert_on_owners_alone,
    holders,
    numbered,
    pick,
    resize,
    wait_for_sweep,
)

OLD = ["1.5.16", "1.6.9"]
NEWEST = "1.6.45"
ONE_CONNECTION = {"threads": 1}
ONE = b"VALUE k 0 1\r\n1\r\nEND\r\n"

each_old_release = pytest.mark.parametrize("release", OLD)
each_release = pytest.mark.parametrize("release", QUIRKS)


@pytest.fixture
def start_release(cleanup):
    return lambda release: cleanup.enter_context(Release(release))


def behind(relays):
    return {name: relay.server for name, relay in relays.items()}


def is_refusal(reply):
    return reply.startswith(b"SERVER_ERROR ") and b"1.6.10" in reply


def warnings_about(proxy, server):
    """Those that name the release that the server needs."""
    words = "warning", server.address, "1.6.13"
    return [line for line in proxy.log.splitlines() if all(word in line for word in words)]


# What the real releases answer. Each starts with `k` holding `1`.
TRANSCRIPTS = {
    "1.5.16": [
        (b"mg k v\r\nmd k\r\nma k\r\nme k\r\nmn\r\n", b"ERROR\r\n" * 5),
        (b"ms k 9\r\nflush_all\r\nget k\r\n", b"ERROR\r\nOK\r\nEND\r\n"),
        (b"ms absent 2 MR\r\nmn\r\n", b"ERROR\r\nERROR\r\n"),
        (b"touch k -100000\r\nget k\r\n", b"TOUCHED\r\n" + ONE),
        (b"gat -100000 k\r\nget k\r\n", ONE + ONE),
        (b"touch k -1\r\nget k\r\n", b"TOUCHED\r\nEND\r\n"),
    ],
    "1.6.9": [
        (b"ms k 9\r\nflush_all\r\nget k\r\n", INVALID_FLAG + b"OK\r\nEND\r\n"),
        (b"ms absent 2 MR\r\nmn\r\n", INVALID_FLAG + b"MN\r\n"),
        (b"mg k v f t k\r\nmg k s\r\n", b"VA 1 f0 t-1 kk\r\n1\r\nOK s1\r\n"),
        (b"mg k\r\nmg aw== b\r\nmg absent k Oa\r\n", BAD_FORMAT + INVALID_FLAG + b"EN\r\n"),
        (b"ma k\r\nmd k C99999\r\nmd k\r\nmd k\r\n", b"OK\r\nEX \r\nOK \r\nNF \r\n"),
    ],
    NEWEST: [
        (b"delete noreply\r\ndelete noreply 0\r\n", b"NOT_FOUND\r\n"),
        (b"ms k 9 F4294967296\r\nflush_all\r\nget k\r\n", BAD_FORMAT + ONE),
        (b"me aw== b\r\n", b"EN\r\n"),
        (b"ms absent 2 MR\r\nmn\r\n", b"NS\r\n"),
    ],
}


@pytest.mark.parametrize("release", TRANSCRIPTS)
def test_each_release_has_its_quirks(start_release, connect, release):
    server = start_release(release)
    for requests, replies in TRANSCRIPTS[release]:
        got = connect(server).converse([b"set k 0 0 1\r\n1\r\n" + requests])
        assert got == b"STORED\r\n" + replies


def test_the_newest_release_opens_a_listing_with_ok(start_release, connect):
    client = connect(start_release(NEWEST))
    client.set("k", "1")
    wait_until(lambda: client.command("lru_crawler metadump hash") == b"OK", "the crawler")
    assert client.read_until(b"END\r\n").startswith(b"key=k ")


@pytest.mark.slow
def test_every_entry_of_the_table_of_needs_names_a_test():
    listing = [sys.executable, "-m", "pytest", "--collect-only", "-q"]
    found = subprocess.run(listing, cwd=Path(__file__).parent, capture_output=True, text=True)
    tests = [line for line in found.stdout.splitlines() if "::" in line]
    assert tests, found.stdout + found.stderr
    patterns = [pattern for _, pattern in needs.entries()]
    assert [p for p in patterns if not any(needs.matches(p, test) for test in tests)] == []


@each_release
def test_deleting_the_key_noreply_shifts_no_reply(start_release, start_proxy, connect, release):
    server = start_release(release)
    proxy = start_proxy([server], proxy=ONE_CONNECTION, pool={"timeout": "20s"}, lease="1s")
    a, b, c = (connect(proxy) for _ in range(3))
    a.set_many({"noreply": "x", "n": "41"})
    server.server.freeze()
    a.send("delete noreply\r\n")
    wait_until(lambda: any(b"delete" in line for line in server.heard), "the delete to go first")
    b.send("incr absent 1\r\n")
    c.send("incr n 1\r\n")
    server.server.thaw()
    assert [client.read_line() for client in (a, b, c)] == [b"DELETED", b"NOT_FOUND", b"42"]


def test_replies_that_a_failed_get_drops_shift_no_others(
    start_memcached, start_scripted, start_proxy, connect
):
    """A script repeats what the real server does, which through the proxy takes lucky timing."""
    before, after = b"delete x\r\nincr n 1\r\n", b"incr k 1\r\n"
    real = connect(start_memcached("-o", "read_buf_mem_limit=1", program=SYSTEM_MEMCACHED))
    real.set_many({"n": "0", "k": "41"})
    replies = real.exchange(before + b"get" + b" k" * 5000 + b"\r\n" + after)
    assert replies == b"SERVER_ERROR out of memory writing get response\r\n42\r\n"

    def script(peer):
        while (line := peer.request_line()) != after.strip():
            if line == b"get first":
                peer.send("END\r\n")
        peer.send(replies)
        peer.read_to_end()

    client = connect(start_proxy([start_scripted(script)], pool=PATIENT))
    assert client.get("first") is None  # which waits for the lease
    client.send(before + b"get k\r\n" + after)
    assert [client.read_line() for _ in range(4)] == [BAD_REPLY, BAD_REPLY, b"END", BAD_REPLY]


@each_release
@pytest.mark.parametrize("line", ["touch k -100000", "gat -100000 k"])
def test_a_negative_lifetime_ends_an_item(start_release, start_proxy, connect, release, line):
    client = connect(start_proxy([start_release(release)], pool=PATIENT))
    client.set("k", "1")
    assert client.exchange(line + "\r\n") in (b"TOUCHED\r\n", ONE)
    assert client.get("k") is None


def test_wide_client_flags_are_cut_as_by_set(start_release, start_proxy, connect):
    client = connect(start_proxy([start_release(NEWEST)], pool=PATIENT))
    assert client.exchange("ms k 1 F4294967297\r\n1\r\nmg k f\r\n") == b"HD\r\nHD f1\r\n"


def test_me_describes_the_key_that_was_meant(start_release, start_proxy, connect):
    client = connect(start_proxy([start_release(NEWEST)], pool=PATIENT))
    client.set("aw==", "another key")
    assert client.command("me aw== b") == b"EN"
    client.set("k", "1")
    assert client.command("me aw== b").startswith(b"ME k ")


POLICIES = {
    "direct": {},
    "hot_cache": {"hot_cache": "1s"},
    "replicas": {"replicas": 2},
    "failover": {"failover": "1m"},
}


@pytest.mark.parametrize("policy", POLICIES)
def test_mg_leaves_out_a_value_that_the_client_has(start_release, start_proxy, connect, policy):
    servers = [start_release(NEWEST) for _ in range(2)]
    client = connect(start_proxy(servers, pool=PATIENT | POLICIES[policy]))
    for key in (f"key{number}" for number in range(6)):
        token = int(client.command(f"ms {key} 1 c", "1").removeprefix(b"HD c"))
        assert client.command(f"mg {key} v c C{token}") == b"HD c%d" % token
        assert client.exchange(f"mg {key} v C{token + 1}\r\n") == b"VA 1\r\n1\r\n"
        client.set(key, "2")
        assert client.exchange(f"mg {key} v C{token}\r\n") == b"VA 1\r\n2\r\n"
    assert client.command("mg absent v C1") == b"EN"


def test_mg_with_a_token_is_no_write(start_release, start_proxy, connect):
    proxy = start_proxy({"a": start_release(NEWEST)}, pool=PATIENT, admin=True)
    client = connect(proxy)
    client.set("k", "1")
    take_away(proxy, "a")
    assert client.command("mg k v C1") == b"EN"
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert client.get("k") == b"1"


def test_the_newest_release_is_swept(start_release, start_proxy, connect):
    servers = {name: start_release(NEWEST) for name in "abc"}
    proxy = start_proxy(pick(servers, "ab"), pool=SWEEP, admin=True)
    client = connect(proxy)
    items = numbered(200)
    client.set_many(items)
    spaced = [base64.b64encode(b"two words %d" % number) for number in range(30)]
    for key in spaced:
        assert client.command(b"ms %s 1 b" % key, "1") == b"HD"
    resize(proxy, servers)
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, behind(servers), items)
    resize(proxy, pool={"handover": None, "sweep": None})
    assert client.get_many(items) == items
    assert {client.command(b"mg %s b s" % key) for key in spaced} == {b"HD s1"}
    assert "warning" not in proxy.log


@each_old_release
def test_classic_commands_work_on_an_old_release(start_release, start_proxy, connect, release):
    server = start_release(release)
    proxy = start_proxy([server], pool=PATIENT)
    client = connect(proxy)
    assert (
        client.exchange(
            "add k 0 0 1\r\n1\r\nreplace k 0 0 1\r\n2\r\nappend k 0 0 1\r\n3\r\n"
            "prepend k 0 0 1\r\n1\r\nincr k 10\r\ndecr k 3\r\ntouch k 100\r\ngat 0 k absent\r\n"
        )
        == b"STORED\r\n" * 4 + b"133\r\n130\r\nTOUCHED\r\nVALUE k 0 3\r\n130\r\nEND\r\n"
    )
    token = int(client.exchange("gets k\r\n").split()[4])
    assert client.command(f"cas k 0 0 1 {token}", "1") == b"STORED"
    assert client.stats()["curr_items"] == "1"
    assert client.exchange("get k\r\ndelete k\r\nflush_all\r\n") == ONE + b"DELETED\r\nOK\r\n"
    assert server.meta_commands_heard() == []
    assert "warning" not in proxy.log


@each_old_release
def test_a_meta_command_never_reaches_an_old_release(start_release, start_proxy, connect, release):
    server = start_release(release)
    proxy = start_proxy({"a": server}, proxy=ONE_CONNECTION, pool=PATIENT, admin=True)
    client = connect(proxy)
    connect(server).set("k", "1")
    requests = ["ms k 9\r\nflush_all", "ms k 9 q\r\nflush_all", "mg k v", "mg k v q", "md k"]
    for request in *requests, "ma k", "ma k q N0", "me k", "mg aw== b":
        refusal, rest = client.exchange(f"{request}\r\nget k\r\n").split(b"\r\n", 1)
        assert is_refusal(refusal), (request, refusal)
        assert rest == ONE
    assert server.meta_commands_heard() == []
    assert proxy.metric("mcring_server_up", server="a") == 1


@each_old_release
def test_a_key_works_again_after_its_write_timed_out(start_release, start_proxy, connect, release):
    server = start_release(release)
    proxy = start_proxy({"a": server}, pool={"timeout": "200ms"}, admin=True, lease="1s")
    client = connect(proxy)
    wait_until(lambda: client.set("k", "early") == b"STORED")
    server.server.freeze()
    assert client.set("k", "late") == TIMED_OUT
    resize(proxy, pool=PATIENT)
    server.server.thaw()
    wait_until_cleaned(proxy)
    wait_for_health(proxy, "a", up=True)
    assert client.get("k") is None
    assert client.exchange("set k 0 0 1\r\n0\r\nincr k 1\r\nget k\r\n") == b"STORED\r\n1\r\n" + ONE
    assert server.meta_commands_heard() == []


@each_old_release
def test_missed_writes_are_cleaned_on_an_old_release(start_release, start_proxy, connect, release):
    server = start_release(release)
    proxy = start_proxy({"a": server}, pool=PATIENT, admin=True)
    client = connect(proxy)
    missed, kept = numbered(50), numbered(50, prefix="kept")
    spaced = base64.b64encode(b"x\r\nflush_all").decode()
    kept[spaced] = b"not the key that was missed"
    client.set_many(missed | kept | {"noreply": "old"})
    take_away(proxy, "a")
    for key in *missed, "noreply":
        assert client.set(key, "new").startswith(b"SERVER_ERROR")
    assert client.command(f"md {spaced} b").startswith(b"SERVER_ERROR")
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert connect(server).get_many([*missed, *kept, "noreply"]) == kept
    assert server.meta_commands_heard() == []


@each_old_release
def test_failover_works_on_an_old_release(start_release, start_proxy, connect, release):
    servers = {name: start_release(release) for name in "ab"}
    proxy = start_proxy(servers, pool=PATIENT | {"failover": "10m"}, admin=True)
    client = connect(proxy)
    [key] = proxy.keys_on("a")
    client.set(key, "old")
    take_away(proxy, "a")
    assert client.set(key, "1") == b"STORED"
    assert client.command(f"incr {key} 1") == b"2"
    assert client.get(key) == b"2"
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert holders(behind(servers), [key]) == {key: set()}
    assert client.set(key, "new") == b"STORED"
    assert holders(behind(servers), [key]) == {key: {"a"}}
    assert [server.meta_commands_heard() for server in servers.values()] == [[], []]


def assert_deletes_reach_every_copy(client, servers, keys):
    for key in keys:
        assert client.delete(key) in (b"DELETED", b"NOT_FOUND")
    assert holders(behind(servers), keys) == {key: set() for key in keys}


def assert_old_servers_were_spared(proxy, servers, releases):
    """Where the source of a copy is too old, the proxy may never learn that the target is too."""
    old = [server for server, release in zip(servers.values(), releases) if release in OLD]
    wait_until(lambda: warnings_about(proxy, old[0]), "a warning")
    for server in servers.values():
        assert b"flush_all" not in server.heard
        assert len(warnings_about(proxy, server)) <= (server in old)
    for server in old:
        assert server.meta_commands_heard() == []


PAIRS = [(old, old) for old in OLD] + [("1.6.9", NEWEST), (NEWEST, "1.6.9"), ("system", "1.5.16")]
each_pair = pytest.mark.parametrize("releases", PAIRS, ids="-".join)


@each_pair
@pytest.mark.parametrize("settings", [HANDOVER, SWEEP], ids=["on demand", "sweep"])
def test_a_hand_over_runs_no_value(start_release, start_proxy, connect, releases, settings):
    servers = {name: start_release(release) for name, release in zip("ab", releases)}
    proxy = start_proxy(pick(servers, "a"), pool=settings, admin=True)
    client = connect(proxy)
    items = dict.fromkeys(numbered(120), b"flush_all")
    client.set_many(items)
    resize(proxy, servers)

    moved = [key for key, owner in proxy.locate(items).items() if owner == "b"]
    read, written, deleted = moved[0::3], moved[1::3], moved[2::3]
    stayed = {key: value for key, value in items.items() if key not in moved}
    assert set(client.get_many(read).values()) <= {b"flush_all"}
    assert client.get_many(stayed) == stayed
    client.set_many(dict.fromkeys(written, "new"))
    assert client.get_many(written) == dict.fromkeys(written, b"new")
    assert_on_owners_alone(proxy, behind(servers), written)
    assert_deletes_reach_every_copy(client, servers, read + deleted)
    assert_old_servers_were_spared(proxy, servers, releases)


@each_pair
def test_replicas_never_disagree(start_release, start_proxy, connect, releases):
    servers = {name: start_release(release) for name, release in zip("ab", releases)}
    proxy = start_proxy(servers, pool=PATIENT | {"replicas": 2}, admin=True)
    client = connect(proxy)
    keys = list(numbered(20))
    client.set_many(dict.fromkeys(keys, "flush"))
    assert holders(behind(servers), keys) == {key: {"a", "b"} for key in keys}
    for key in keys[:10]:
        assert client.set(key, "_all", verb="append") == b"STORED"
        assert client.get(key) == b"flush_all"
        assert {server.server.get(key) for server in servers.values()} <= {b"flush_all", None}
    assert_deletes_reach_every_copy(client, servers, keys)
    assert_old_servers_were_spared(proxy, servers, releases)


@pytest.mark.parametrize("settings", [{}, HANDOVER], ids=["plain", "hand-over"])
def test_no_write_builds_on_an_old_copy_in_1_6_10(start_release, start_proxy, connect, settings):
    servers = {"a": start_release("1.6.10"), "b": start_release("system")}
    proxy = start_proxy(pick(servers, "a"), pool=PATIENT | NO_HANDOVER)
    client = connect(proxy)
    spaced = base64.b64encode(b"two words").decode()
    client.set_many({"counter": "41", "lock": "old"})
    assert client.command(f"ms {spaced} 2 b", "41") == b"HD"
    resize(proxy, pick(servers, "b"))
    proxy.wait_for_log("hand-over finished")
    resize(proxy, pick(servers, "a"), pool=settings)
    assert client.command("incr counter 1") == b"NOT_FOUND"
    assert client.set("lock", "new", verb="add") == b"STORED"
    assert client.command(f"ma {spaced} b") == b"NF"
    assert client.get_many(["counter", "lock"]) == {"lock": b"new"}


@pytest.mark.parametrize("order", ["ab", "ba"], ids=["from", "to"])
def test_nothing_is_copied_from_or_to_1_6_10(start_release, start_proxy, connect, order):
    servers = {"a": start_release("1.6.10"), "b": start_release("system")}
    proxy = start_proxy(pick(servers, order[0]), pool=HANDOVER)
    client = connect(proxy)
    assert client.exchange("ms k 1\r\n1\r\nmg k v\r\n") == b"HD\r\nVA 1\r\n1\r\n"
    resize(proxy, pick(servers, order[1]))
    assert client.get("k") in (b"1", None)
    assert servers[order[1]].server.get("k") is None
    wait_until(lambda: warnings_about(proxy, servers["a"]), "a warning")
    assert_deletes_reach_every_copy(client, servers, ["k"])


def test_a_binary_delete_with_a_token_works_on_1_6_10(start_release, start_proxy, cleanup):
    client = cleanup.enter_context(
        BinaryClient(start_proxy([start_release("1.6.10")], pool=PATIENT))
    )
    token = client.store("k", "v").cas
    assert client.ask(Op.DELETE, "k", cas=token + 1).status != Status.SUCCESS
    assert client.ask(Op.DELETE, "k", cas=token).status == Status.SUCCESS
    assert client.fetch("k") is None


def test_a_mixed_fleet_gives_each_server_what_it_can_take(start_release, start_proxy, connect):
    servers = {release: start_release(release) for release in QUIRKS}
    proxy = start_proxy(servers, pool=PATIENT)
    client = connect(proxy)
    items = numbered(100)
    client.set_many(items)
    owners = proxy.locate(items)
    assert set(owners.values()) == set(servers)
    replies = client.exchange("".join(f"ms {key} 3\r\nnew\r\n" for key in items)).splitlines()
    for key, reply in zip(items, replies, strict=True):
        assert is_refusal(reply) if owners[key] in OLD else reply == b"HD"
    expected = {key: items[key] if owners[key] in OLD else b"new" for key in items}
    assert client.get_many(items) == expected
    assert [servers[release].meta_commands_heard() for release in OLD] == [[], []]


@each_old_release
@pytest.mark.parametrize("outage", [False, True], ids=["unnoticed", "noticed"])
def test_a_restarted_server_is_learnt_again(start_release, start_proxy, connect, release, outage):
    server = start_release(NEWEST)
    proxy = start_proxy({"a": server}, pool=PATIENT, admin=True)
    clients = [connect(proxy) for _ in range(4)]

    def replies_after_restart_as(release):
        if outage:
            take_away(proxy, "a")
        server.restart_as(release)
        if outage:
            bring_back(proxy, "a")
        return [client.command("ms k 9", "flush_all") for client in clients]

    assert [client.command("ms k 9", "flush_all") for client in clients] == [b"HD"] * 4
    assert all(map(is_refusal, replies_after_restart_as(release)))
    assert server.meta_commands_heard() == []
    assert replies_after_restart_as(NEWEST) == [b"HD"] * 4


@each_old_release
def test_a_command_is_not_repeated_to_an_older_release(
    start_release, start_proxy, connect, release
):
    """The proxy sends an `ms` again if the server closes a connection that had been working."""
    server = start_release(NEWEST)
    client = connect(start_proxy([server], pool=PATIENT, lease="1s"))
    assert client.command("ms k 1", "1") == b"HD"
    server.server.freeze()
    client.send("ms k 9\r\nflush_all\r\n")
    wait_until(lambda: b"ms k 9" in server.heard, "the command to be sent")
    server.restart_as(release)
    assert client.read_line().startswith(b"SERVER_ERROR")
    assert server.meta_commands_heard() == []
    assert b"flush_all" not in server.heard
