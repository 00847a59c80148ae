"""While a server is down, others stand in for it, and what they took does not come back later."""

import base64
import time

import pytest
from harness import wait_until
from outages import (
    DOWN,
    PATIENT,
    Relay,
    bring_back,
    take_away,
    take_out,
    wait_until_cleaned,
)
from resizing import pick

pytestmark = pytest.mark.threads

CAP = 600


@pytest.fixture
def proxy(start_proxy, fleet, cleanup):
    relays = {name: cleanup.enter_context(Relay(server)) for name, server in fleet.items()}
    return start_proxy(relays, pool=PATIENT | {"failover": f"{CAP}s"}, admin=True)


def stand_ins_items(server):
    return sum("/stand-in/" in key for key in server.keys(own=True))


def stand_in_for(proxy, key):
    """The key's owner on the ring without `a`."""
    servers, proxy.servers = proxy.servers, pick(proxy.servers, "bc")
    proxy.write_config()
    name = proxy.locate([key])[key]
    proxy.servers = servers
    proxy.write_config()
    return name


def wait_until_serving(proxy, client):
    keys = [proxy.keys_on(name, prefix="other")[0] for name in "abc"]
    wait_until(lambda: {client.set(key, "v") for key in keys} == {b"STORED"}, "it to serve")


def lifetime(client, key):
    return int(client.command(f"mg {key} t").removeprefix(b"HD t"))


def test_failover_is_off_unless_asked_for(proxy, client, fleet):
    proxy.reload(pool={"failover": None})
    take_away(proxy, "a")
    [key] = proxy.keys_on("a")
    assert client.set(key, "v") == DOWN
    assert stand_ins_items(fleet["b"]) == stand_ins_items(fleet["c"]) == 0


def test_keys_go_where_the_ring_without_the_server_has_them(proxy, client, fleet, connect):
    items = {f"key{number}": b"v" for number in range(900)}
    before = proxy.locate(items)
    diverted = [key for key in items if before[key] == "a"]
    take_out(proxy, "a")
    client.set_many(items)
    assert client.get_many(items) == items
    assert proxy.metric("mcring_failover_requests_total") == 2 * len(diverted)

    proxy.servers = pick(fleet, "bc")
    proxy.write_config()
    stand_ins = list(proxy.locate(diverted).values())
    for name in "bc":
        assert set(connect(fleet[name]).get_many(items)) == {k for k in items if before[k] == name}
        assert stand_ins_items(fleet[name]) == stand_ins.count(name) > len(diverted) / 3


@pytest.mark.needs("meta")
def test_replies_from_a_stand_in_name_the_clients_key(proxy, client, start_memcached, connect):
    (key,) = proxy.keys_on("a")
    encoded = base64.b64encode(key.encode()).decode()
    requests = [f"ms {key} 1 k\r\n1", f"get {key} {key}", f"gat 9 {key}", f"mg {key} k v Ox"]
    requests += [f"ma {key} k v", f"md {key} k", f"mg {key} k"]
    requests += [f"ms {encoded} 1 b\r\n1", f"mg {encoded} b k v"]
    take_out(proxy, "a")
    direct = connect(start_memcached())
    for request in requests:
        assert client.exchange(f"{request}\r\n") == direct.exchange(f"{request}\r\n")


def test_a_stand_in_keeps_nothing_for_longer_than_the_cap(proxy, client):
    # Each command, with {t} for its lifetime, and whether it needs an item to be there.
    commands = {
        "set {k} 0 {t} 1\r\n1": False,
        "add {k} 0 {t} 1\r\n1": False,
        "replace {k} 0 {t} 1\r\n1": True,
        "cas {k} 0 {t} 1 {cas}\r\n1": True,
        "touch {k} {t}": True,
        "gat {t} {k}": True,
        "gats {t} {k}": True,
        "ms {k} 1 T{t}\r\n1": False,
        "ms {k} 1 ME T{t}\r\n1": False,
        "mg {k} T{t}": True,
        "mg {k} N{t}": False,
        "ma {k} N{t}": False,
        "ma {k} T{t}": True,
        "md {k} I T{t}": True,
    }
    lifetimes = {0: CAP, 86400: CAP, int(time.time()) + 86400: CAP, 200: 200}
    keys = iter(proxy.keys_on("a", len(commands) * len(lifetimes) + 1))
    take_out(proxy, "a")
    for command, needs_item in commands.items():
        for asked, expected in lifetimes.items():
            key, cas = next(keys), None
            if needs_item:
                cas = client.command(f"ms {key} 1 T90 c", "1").decode().removeprefix("HD c")
            client.exchange(command.format(k=key, t=asked, cas=cas) + "\r\n")
            left = int(client.command(f"mg {key} t").split()[1].removeprefix(b"t"))
            assert expected - 60 < left <= expected, (command, asked)

    key = next(keys)
    assert client.command(f"ms {key} 1", "1") == b"HD"
    assert CAP - 60 < lifetime(client, key) <= CAP
    assert client.set(key, "expired", ttl=-1) == b"STORED"
    assert client.get(key) is None


@pytest.mark.needs("x")
def test_an_item_emptied_on_a_stand_in_is_capped_too(proxy, client):
    (key,) = proxy.keys_on("a")
    take_out(proxy, "a")
    client.set(key, "v")
    assert client.command(f"md {key} x") == b"HD"
    assert 0 < lifetime(client, key) <= CAP


def test_the_keys_of_live_servers_keep_their_lifetime(proxy, client):
    (key,) = proxy.keys_on("b")
    take_out(proxy, "a")
    client.set(key, "v")
    assert lifetime(client, key) == -1


def test_the_owner_returns_without_what_was_overwritten(proxy, client, fleet):
    overwritten, deleted, untouched = keys = proxy.keys_on("a", 3)
    client.set_many(dict.fromkeys(keys, "old"))
    take_out(proxy, "a")
    assert client.set(overwritten, "new") == b"STORED"
    assert client.delete(deleted) == b"NOT_FOUND"
    assert client.get_many(keys) == {overwritten: b"new"}

    bring_back(proxy, "a")
    assert client.get_many(keys) == {untouched: b"old"}
    wait_until_cleaned(proxy)
    assert [server.get(overwritten) for server in fleet.values()] == [None] * 3


@pytest.mark.parametrize("cleaned", [False, True], ids=["at once", "after cleaning"])
def test_a_second_outage_does_not_serve_what_the_first_left(proxy, client, cleaned):
    keys = proxy.keys_on("a", 1000)
    take_out(proxy, "a")
    client.set_many(dict.fromkeys(keys, "first outage"))
    bring_back(proxy, "a")
    if cleaned:
        wait_until_cleaned(proxy)
    client.set_many(dict.fromkeys(keys, "in between"))
    take_out(proxy, "a")
    assert client.get_many(keys) == {}


def test_a_replacements_outage_does_not_serve_what_the_first_left(
    proxy, client, start_memcached, cleanup
):
    (key,) = proxy.keys_on("a")
    take_out(proxy, "a")
    assert client.set(key, "first outage") == b"STORED"
    proxy.reload(proxy.servers | {"a": cleanup.enter_context(Relay(start_memcached()))})
    assert client.set(key, "in between") == b"STORED"
    take_out(proxy, "a")
    assert client.get(key) is None


def test_a_write_that_finds_no_stand_in_fails_and_still_counts(proxy, client):
    (key,) = proxy.keys_on("a")
    stand_in = stand_in_for(proxy, key)
    take_out(proxy, "a")
    assert client.set(key, "old") == b"STORED"
    take_out(proxy, stand_in)
    assert client.set(key, "new") == DOWN
    bring_back(proxy, stand_in)
    assert client.get(key) is None


def test_a_write_that_times_out_short_of_the_stand_in_still_counts(
    proxy, client, start_proxy, connect
):
    (key,) = proxy.keys_on("a")
    take_out(proxy, "a")
    assert client.set(key, "old") == b"STORED"
    # It may not skip the owner until the map has confirmed its name, which takes a lease.
    newcomer = start_proxy(proxy.servers, pool=proxy.pool_settings | {"deadline": "50ms"})
    late, (other,) = connect(newcomer), proxy.keys_on("b")
    client.set(other, "v")
    wait_until(lambda: late.get(other), "the newcomer to serve")
    late.delete(key)
    wait_until(lambda: client.get(key) is None, "the stand-in's item to go")


def test_a_write_that_fails_while_failover_is_off_still_counts(proxy, client):
    (key,) = proxy.keys_on("a")
    take_out(proxy, "a")
    assert client.set(key, "old") == b"STORED"
    proxy.reload(pool={"failover": None})
    assert client.set(key, "new") == DOWN
    proxy.reload(pool={"failover": f"{CAP}s"})
    assert client.get(key) is None
    assert client.set(key, "newer") == b"STORED"


def test_a_stand_in_that_is_away_when_the_owner_returns_serves_nothing_old(proxy, client):
    (key,) = proxy.keys_on("a")
    take_out(proxy, "a")
    client.set(key, "old")
    stand_in = stand_in_for(proxy, key)
    take_out(proxy, stand_in)
    bring_back(proxy, "a")
    client.set(key, "new")
    take_out(proxy, "a")
    bring_back(proxy, stand_in)
    assert client.get(key) is None


def test_full_records_leave_nothing_on_the_stand_ins(proxy, client, fleet):
    proxy.reload(proxy={"memory_limit": "1M"}, pool={"auto_flush": "yes"})
    bystanders = dict.fromkeys(proxy.keys_on("b") + proxy.keys_on("c"), b"v")
    client.set_many(bystanders)
    keys = proxy.keys_on("a", 1200, prefix="k" * 240)
    take_out(proxy, "a")
    client.set_many(dict.fromkeys(keys, "first outage"))
    assert proxy.metric("mcring_missed_writes_unrecorded_total") > 0
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    client.set_many(dict.fromkeys(keys, "in between"))

    take_out(proxy, "a")
    assert client.get_many(keys) == {}
    assert client.get_many(bystanders) == bystanders


@pytest.mark.needs("meta")
@pytest.mark.parametrize("is_out", [False, True], ids=["owner", "stand-in"])
def test_a_touch_without_a_lease_frees_no_lock(proxy, client, is_out):
    extending = ["touch {} 500", "touch {} 0", "mg {} T500"]
    shortening = ["touch {} 50", "touch {} -1", "mg {} T50"]
    touches = dict(zip(proxy.keys_on("a", 6), extending + shortening))
    if is_out:
        take_out(proxy, "a")
    assert {client.set(key, "first", ttl=300, verb="add") for key in touches} == {b"STORED"}
    for name in "abc":
        take_away(proxy, name)
    wait_until(lambda: "no lease" in proxy.http("/ring").text, "the lease to end")
    assert {client.command(line.format(key)) for key, line in touches.items()} <= {DOWN, b"EN"}
    for name in "bc" if is_out else "abc":
        proxy.servers[name].mend()
    wait_until_serving(proxy, client)
    replies = [client.set(key, "rival", verb="add") for key in touches]
    assert replies == [b"NOT_STORED"] * len(extending) + [b"STORED"] * len(shortening)


def test_a_write_without_a_lease_counts_in_an_outage_that_its_proxy_never_saw(
    proxy, client, start_proxy, connect, fleet
):
    (key,) = proxy.keys_on("a")
    sleeper = start_proxy(proxy.servers, pool=proxy.pool_settings, admin=True)
    late = connect(sleeper)
    take_out(proxy, "a")
    assert late.set(key, "first outage") == b"STORED"
    sleeper.freeze()
    bring_back(proxy, "a")
    take_out(proxy, "a")
    assert client.set(key, "old") == b"STORED"
    for name in "bc":
        take_away(proxy, name)
    sleeper.thaw()
    assert late.delete(key).startswith(b"SERVER_ERROR")
    for name in "bc":
        proxy.servers[name].mend()
    wait_until_serving(sleeper, late)
    assert late.get(key) is None
