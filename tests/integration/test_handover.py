"""A change of placement keeps its hits, and brings back nothing that was overwritten."""

import base64
import time

import pytest
from harness import Dnsmasq, free_port, wait_until
from lateness import too_late
from resizing import (
    HANDOVER,
    SWEEP,
    assert_on_owners_alone,
    holders,
    numbered,
    outcome,
    pick,
    progress,
    resize,
    wait_for_handover_to_end,
    wait_for_sweep,
)

DAY = 24 * 3600
LIFETIMES = [0, 5000, 29 * DAY, 30 * DAY, 31 * DAY, 400 * DAY]
KETAMA = {"distribution": "ketama", "hash": "fnv1a_64"}
RING = {"distribution": "ring", "hash": "xxh3"}


@pytest.fixture
def servers(start_memcached):
    return {name: start_memcached() for name in "abcdef"}


@pytest.fixture
def proxy(start_proxy, servers):
    return start_proxy(pick(servers, "abc"), pool=HANDOVER, admin=True)


def in_batches(client, requests):
    batches = (requests[start : start + 1000] for start in range(0, len(requests), 1000))
    return b"".join(client.exchange("".join(batch)) for batch in batches).decode().splitlines()


@pytest.mark.parametrize("policy", [HANDOVER, SWEEP], ids=["read", "swept"])
@pytest.mark.parametrize(
    "before, after, placement",
    [("abc", "abcdef", RING), ("abcd", "abc", RING), ("abc", "abc", KETAMA)],
    ids=["3 to 6", "4 to 3", "ketama to ring"],
)
def test_every_item_survives(start_proxy, connect, servers, before, after, placement, policy):
    proxy = start_proxy(pick(servers, before), pool=policy | placement, admin=True)
    client, items, began = connect(proxy), numbered(20_000), int(time.time())
    stores = []
    for number, (key, value) in enumerate(items.items()):
        lifetime = LIFETIMES[number % len(LIFETIMES)]
        exptime = lifetime + began * (lifetime > 30 * DAY)
        stores.append(
            f"ms {key} {len(value)} q F{number * 214_748} T{exptime}\r\n{value.decode()}\r\n"
        )
    assert in_batches(client, stores) == []
    owners = proxy.locate(items)

    resize(proxy, pick(servers, after), pool=RING)
    if policy is SWEEP:
        wait_for_sweep(proxy)
    else:
        client.send(f"get {' '.join(items)}\r\n")
        assert client.read_values() == [(key.encode(), value) for key, value in items.items()]

    assert_on_owners_alone(proxy, servers, items)
    moved = sum(owner != owners[key] for key, owner in proxy.locate(items).items())
    assert outcome(proxy)["keys_moved"] == moved > 4000
    lines = in_batches(client, [f"mg {key} f t v\r\n" for key in items])
    assert [line.encode() for line in lines[1::2]] == list(items.values())
    slack = time.time() - began + 4
    for number, line in enumerate(lines[::2]):
        _, _, flags, left = line.split()
        lifetime = LIFETIMES[number % len(LIFETIMES)]
        assert flags == f"f{number * 214_748}"
        assert abs(int(left[1:]) - lifetime) < slack if lifetime else left == "t-1"


@pytest.mark.parametrize(
    "change",
    [
        {"hash": "md5"},
        {"hash_tag": "y0"},
        {"hash_skip_prefix": "ke"},
        {"vnodes": 100},
        {"distribution": "modula"},
        {"weight": 5},
        {"weight": 0},
        {"name": "renamed"},
        {"address": "d"},
    ],
    ids=str,
)
def test_any_change_of_placement_is_handed_over(proxy, client, servers, change):
    items, pool, lines = numbered(500), dict(change), pick(servers, "ab")
    client.set_many(items)
    address = servers[pool.pop("address", "c")].address
    lines[pool.pop("name", "c")] = f"{address} weight={pool.pop('weight', 1)}"
    resize(proxy, lines, pool=pool)
    assert client.get_many(items) == items
    assert progress(proxy)["keys_moved"] > 0


def test_a_new_answer_to_discover_is_handed_over(cleanup, start_proxy, start_memcached, tmp_path):
    dns, port = cleanup.enter_context(Dnsmasq(tmp_path)), free_port()
    hosts = [start_memcached(host=f"127.0.0.{number}", port=port).host for number in (2, 3, 4)]
    dns.publish(cache=hosts[:2])
    (tmp_path / "resolv.conf").write_text(f"nameserver {dns.address}\n")
    pool = HANDOVER | {"discover": f"cache.test:{port}", "dns_refresh": "100ms"}
    proxy = start_proxy(proxy={"resolv_conf": tmp_path / "resolv.conf"}, pool=pool, admin=True)
    wait_until(lambda: proxy.http("/readyz").status == 200)
    items = numbered(300)
    with proxy.client() as client:
        client.set_many(items)
        dns.publish(cache=hosts[1:])
        wait_until(lambda: progress(proxy) and progress(proxy)["removed"])
        wait_until(lambda: client.get_many(items) == items and progress(proxy)["keys_moved"])


def test_handover_may_come_with_the_change_itself(start_proxy, connect, servers):
    proxy = start_proxy(pick(servers, "ab"), pool={"handover": "off"})
    client, items = connect(proxy), numbered(300)
    client.set_many(items)
    resize(proxy, pick(servers, "cd"), pool=HANDOVER)
    assert client.get_many(items) == items


@pytest.mark.parametrize("sweep", ["no", "yes"])
def test_odd_keys_and_values_move(proxy, client, servers, sweep):
    binary = [bytes([byte]) + b"k" + bytes([byte]) for byte in range(256)] + [b"\xfe " * 93]
    encoded = [base64.b64encode(key) for key in binary]
    plain = [b"%", b"%41", b"a+b", b"\x01\t", b"END\r", b"\xff" * 250, b"k" * 250, b"b", b"Xkey"]
    values = [b"", b"END\r\n", b"\x00" * 70_000, b"v" * 1_000_000]
    items = {key: values[number % len(values)] for number, key in enumerate(plain)}
    for key, value in items.items():
        assert client.set(key, value) == b"STORED"
    client.exchange(b"".join(b"ms %s %d b q\r\n%s\r\n" % (key, len(key), key) for key in encoded))
    reads = b"".join(b"mg %s b k v\r\n" % key for key in encoded)
    expected = client.exchange(reads)
    assert expected.count(b"VA ") == len(encoded)

    resize(proxy, pick(servers, "de"), pool={"sweep": sweep})
    if sweep == "yes":
        wait_for_sweep(proxy)
    assert client.exchange(reads) == expected
    assert client.get_many(items) == items
    assert [servers[name].item_count() for name in "abc"] == [0, 0, 0]


def test_keys_that_stay_pay_nothing(proxy, client, servers):
    resize(proxy, pick(servers, "abcd"))
    keys = proxy.keys_on("a", 50)
    before = proxy.metric("mcring_server_requests_total")
    client.set_many(dict.fromkeys(keys[:25], "x"))
    assert len(client.get_many(keys)) == 25
    assert proxy.metric("mcring_server_requests_total") - before == 25 + 50


def test_a_multiget_keeps_its_order(proxy, client, servers):
    items = numbered(60)
    client.set_many(items)
    resize(proxy, pick(servers, "abcdef"))
    keys = [f"key{number * 7 % 90}" for number in range(400)]
    client.send(f"get {' '.join(keys)}\r\n")
    assert client.read_values() == [(key.encode(), items[key]) for key in keys if key in items]


def test_a_token_from_before_the_move_overwrites_nothing(proxy, client, servers):
    def token():
        return client.exchange("gets key\r\n").split()[4].decode()

    client.set("key", "1")
    early = token()
    resize(proxy, pick(servers, "d"))
    client.set("key", "2")  # the first item on either server, so their own tokens are equal
    assert client.command(f"cas key 0 0 1 {early}", "3") == b"EXISTS"
    assert client.command(f"md key C{early}") == b"EX"

    resize(proxy, pick(servers, "e"))
    assert client.command(f"cas key 0 0 1 {token()}", "4") == b"STORED"
    resize(proxy, pick(servers, "f"))
    assert client.command(f"ms key 1 C{client.command('mg key c')[4:].decode()}", "5") == b"HD"
    assert client.get("key") == b"5"


def test_an_invalidated_item_stays_marked_and_has_one_winner(proxy, client, servers):
    client.set("key", "1")
    assert client.command("md key I") == b"HD"
    resize(proxy, pick(servers, "d"))
    assert client.exchange("mg key v\r\nmg key v\r\n") == b"VA 1 X W\r\n1\r\nVA 1 Z X\r\n1\r\n"
    client.set("key", "2")
    assert client.exchange("mg key v\r\n") == b"VA 1\r\n2\r\n"


@pytest.mark.needs("meta")
def test_an_item_that_is_being_refilled_has_no_second_winner(proxy, client, servers):
    assert client.command("mg key N600") == b"HD W"
    resize(proxy, pick(servers, "d"))
    assert client.command("mg key N600") == b"HD Z"
    assert client.set("key", "1", verb="add") == b"NOT_STORED"


def test_a_lock_too_brief_to_move_is_not_won_twice(proxy, client, servers):
    [key] = proxy.keys_on("a")
    resize(proxy, pick(servers, "d"))

    def is_refused():
        """It may also have expired just then, but not each time."""
        client.delete(key)
        with servers["a"].client() as previous:
            assert previous.set(key, "first", ttl=1) == b"STORED"
        return client.set(key, "second", verb="add") == b"NOT_STORED"

    assert sum(is_refused() for _ in range(10)) >= 5


def test_servers_without_cas_tokens_hand_over(start_proxy, start_memcached, connect):
    old, new = start_memcached("-C"), start_memcached("-C")
    proxy = start_proxy([old], pool=HANDOVER)
    client = connect(proxy)
    client.set("key", "1")
    resize(proxy, [new])
    assert (client.get("key"), new.get("key"), old.get("key")) == (b"1", b"1", None)


def test_an_item_that_the_new_owner_refuses_is_still_served(proxy, client, start_memcached):
    client.set("key", "v" * 900_000)
    resize(proxy, [start_memcached("-I", "512k")])
    assert client.get("key") == b"v" * 900_000
    assert client.set("key", "other", verb="add") == b"NOT_STORED"
    assert client.delete("key") == b"DELETED"
    assert client.get("key") is None


def test_flush_all_reaches_previous_owners(proxy, client, servers):
    items = numbered(200)
    client.set_many(items)
    resize(proxy, pick(servers, "de"))
    assert client.command("flush_all") == b"OK"
    assert client.get_many(items) == {}
    assert not any(holders(servers, items).values())


def overwrite_some(client, items, value):
    """Sets a third of the keys anew and deletes a third. Returns what may be read afterwards."""
    keys = list(items)
    changed = dict.fromkeys(keys[0::3], value.encode())
    client.set_many(changed)
    client.exchange("".join(f"delete {key}\r\n" for key in keys[1::3]))
    return pick(items, keys[2::3]) | changed


@pytest.mark.parametrize("swept", [False, True])
def test_a_rollback_brings_nothing_back(proxy, client, servers, swept):
    items = numbered(900)
    client.set_many(items)
    resize(proxy, pick(servers, "abcd"), pool={"sweep": "yes" if swept else "no"})
    if swept:
        wait_for_sweep(proxy)
    expected = overwrite_some(client, items, "new")
    resize(proxy, pick(servers, "abc"))
    assert client.get_many(items) == expected


def test_a_rollback_after_a_swept_handover_has_ended_brings_nothing_back(proxy, client, servers):
    items = numbered(900)
    client.set_many(items)
    resize(proxy, pick(servers, "abcd"), pool=SWEEP)
    wait_for_sweep(proxy)
    wait_for_handover_to_end(proxy)
    expected = overwrite_some(client, items, "new")
    resize(proxy, pick(servers, "abc"), pool=HANDOVER)
    assert client.get_many(items) == expected


def test_four_placements_back_are_still_read(proxy, client, servers):
    items = numbered(300)
    client.set_many(items)
    for names in ("d", "e", "de", "f"):
        resize(proxy, pick(servers, names))
    assert client.get_many(items) == items


def test_more_changes_than_the_history_holds(proxy, client, servers):
    items = numbered(300)
    client.set_many(items)
    for vnodes in range(100, 110):
        resize(proxy, pick(servers, "def"), pool={"vnodes": vnodes})
    before = proxy.metric("mcring_server_requests_total")
    assert client.get("absent") is None
    assert proxy.metric("mcring_server_requests_total") - before <= 6

    expected = overwrite_some(client, items, "new")
    resize(proxy, pick(servers, "abc"), pool={"vnodes": None})
    hits = client.get_many(items)
    assert {key: b"new" for key in list(items)[::3]}.items() <= hits.items() <= expected.items()


@pytest.mark.parametrize("sweep", ["no", "yes"])
def test_keys_follow_their_prefix_to_another_pool_and_back(proxy, client, servers, sweep):
    def reload_with(prefix):
        pools = {"main": ("abc", "")} | ({"other": ("de", f"prefix = {prefix}")} if prefix else {})
        text = "[proxy]\nlisten = {listen}\nadmin = {admin}\nthreads = 2\n"
        for pool, (names, line) in pools.items():
            text += f"[pool {pool}]\nhandover = 1h\ntimeout = 1m\nsweep = {sweep}\n{line}\n"
            text += "".join(f"server = {servers[name].address} name={name}\n" for name in names)
        resize(proxy, text=text)
        if sweep == "yes":
            wait_until(lambda: proxy.metric("mcring_handover_phase") == 0)

    expected = items = numbered(150, prefix="cart:") | numbered(150, prefix="user:")
    client.set_many(items)
    for prefix in ("cart:", "user:", None):
        reload_with(prefix)
        if sweep == "yes":
            assert_on_owners_alone(proxy, servers, expected)
        expected = overwrite_some(client, items, f"under {prefix}")
        assert client.get_many(items) == expected


def test_a_previous_owner_that_is_down_is_skipped_and_later_cleaned(proxy, client, servers):
    keys = proxy.keys_on("c", 30)
    items = dict.fromkeys(keys, b"old")
    client.set_many(items)
    resize(proxy, pick(servers, "ab"), pool={"timeout": "100ms"})
    servers["c"].freeze()
    proxy.wait_for_log(f"{servers['c'].address} is down")
    resize(proxy, pool={"timeout": "1m"})  # longer than the client would wait

    assert client.get_many(keys) == {}
    expected = overwrite_some(client, items, "new")
    servers["c"].thaw()
    proxy.wait_for_log(f"{servers['c'].address} is back in")
    assert client.get_many(keys) == expected
    resize(proxy, pick(servers, "abc"))
    assert client.get_many(keys) == expected


def test_writes_go_on_deleting_when_reads_have_stopped_asking(start_proxy, connect, servers):
    proxy = start_proxy(pick(servers, "a"), pool={"handover": "off"}, lease="1s", admin=True)
    client = connect(proxy)
    client.set_many({"read": "old", "set": "old", "deleted": "old", "added": "old"})
    resize(proxy, pick(servers, "d"))
    wait_until(lambda: progress(proxy)["phase"] == "deleting")
    replies = client.exchange(
        "get read\r\nset set 0 0 1\r\n1\r\ndelete deleted\r\nadd added 0 0 1\r\n1\r\n"
    )
    if not progress(proxy):
        too_late("the machine was too slow to stay within the deleting phase")
    assert replies.split() == [b"END", b"STORED", b"NOT_FOUND", b"STORED"]
    assert servers["a"].keys() == {"read"}


def test_a_removed_server_is_announced_safe_and_let_go(proxy, client, servers):
    removed = servers["c"]
    client.set_many(numbered(90))
    resize(proxy, pick(servers, "ab"))
    proxy.wait_for_log("pool main: hand-over started")
    client.get_many(numbered(90))
    state = progress(proxy)
    assert (state["phase"], state["sweep"]["state"]) == ("moving", "off")
    assert [(s["name"], s["safe_to_switch_off"]) for s in state["removed"]] == [("c", False)]
    assert proxy.metric("mcring_server_safe_to_switch_off", server="c") == 0
    assert proxy.metric("mcring_handover_keys") == state["keys_moved"] > 0
    assert "safe to switch off" not in proxy.log

    resize(proxy, pool={"handover": f"{state['seconds_elapsed'] + 1}s"})
    proxy.wait_for_log(f"server {removed.address} is safe to switch off")
    wait_until(lambda: progress(proxy) is None, "the hand-over to end")
    wait_until(lambda: removed.stat("curr_connections") == 1, "the connections to close")
    assert proxy.metric("mcring_handover_phase") == 0


@pytest.mark.parametrize("ending", ["1ms", "off"])
def test_a_handover_that_a_reload_ends_still_announces_its_servers(proxy, servers, ending):
    resize(proxy, pick(servers, "ab"))
    proxy.wait_for_log("hand-over started")
    resize(proxy, pool={"handover": ending})
    proxy.wait_for_log(f"server {servers['c'].address} is safe to switch off")


@pytest.mark.needs("meta")
def test_a_handover_goes_on_when_a_ports_pool_is_renamed(start_proxy, servers, connect):
    other_port = free_port()

    def text(name, names):
        lines = "".join(f"server = {servers[n].address}\n" for n in names)
        return (
            f"[proxy]\nlisten = {{listen}} pool={name}\n"
            f"listen = 127.0.0.1:{other_port} pool=other\n"
            f"[pool {name}]\nhandover = 1h\nsweep = no\n{lines}"
            f"[pool other]\nserver = {servers['d'].address}\n"
        )

    proxy, items = start_proxy(text=text("old", "ab")), numbered(100)
    connect(proxy).set_many(items)
    proxy.reload(text=text("old", "bc"))
    proxy.wait_for_log("pool old: hand-over started")
    proxy.reload(text=text("new", "bc"))
    proxy.wait_for_log("pool new: hand-over started")
    assert "safe to switch off" not in proxy.log
    assert connect(proxy).get_many(items) == items


@pytest.mark.needs("meta")
def test_a_handover_goes_on_when_its_pool_is_renamed(start_proxy, fleet, connect):
    proxy = start_proxy(pick(fleet, "ab"), pool=HANDOVER, admin=True)
    items = numbered(100)
    connect(proxy).set_many(items)
    resize(proxy, pick(fleet, "bc"))
    proxy.reload(text=proxy.config_text().replace("[pool main]", "[pool renamed]"))
    proxy.wait_for_log("pool renamed: hand-over started")
    assert "hand-over finished" not in proxy.log
    assert connect(proxy).get_many(items) == items
