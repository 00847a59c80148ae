"""While a server is down, others stand in for it, and what they took does not come back later."""

import time

import pytest
from harness import wait_until
from outages import (
    DOWN,
    PATIENT,
    Relay,
    bring_back,
    take_away,
    wait_until_cleaned,
)

pytestmark = pytest.mark.threads

CAP = 600


@pytest.fixture
def proxy(start_proxy, fleet, cleanup):
    relays = {name: cleanup.enter_context(Relay(server)) for name, server in fleet.items()}
    return start_proxy(relays, pool=PATIENT | {"failover": f"{CAP}s"}, admin=True)


def holder_of(fleet, key):
    """The one server besides `a` that has the key."""
    (name,) = [name for name in "bc" if fleet[name].get(key) is not None]
    return name


def lifetime(client, key):
    return int(client.command(f"mg {key} t").removeprefix(b"HD t"))


def test_failover_is_off_unless_asked_for(proxy, client, fleet):
    proxy.reload(pool={"failover": None})
    take_away(proxy, "a")
    [key] = proxy.keys_on("a")
    assert client.set(key, "v") == DOWN
    assert fleet["b"].get(key) is fleet["c"].get(key) is None


def test_keys_go_where_the_ring_without_the_server_has_them(proxy, client, fleet, connect):
    items = {f"key{number}": b"v" for number in range(900)}
    before = proxy.locate(items)
    take_away(proxy, "a")
    client.set_many(items)
    assert client.get_many(items) == items

    held = {key: name for name in "bc" for key in connect(fleet[name]).get_many(items)}
    diverted = [held[key] for key in items if before[key] == "a"]
    assert min(diverted.count("b"), diverted.count("c")) > len(diverted) / 3
    assert all(held[key] == before[key] for key in items if before[key] != "a")
    assert proxy.metric("mcring_failover_requests_total") == 2 * len(diverted)
    proxy.servers = {name: fleet[name] for name in "bc"}
    proxy.write_config()
    assert held == proxy.locate(items)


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
    take_away(proxy, "a")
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


def test_an_item_emptied_on_a_stand_in_is_capped_too(proxy, client):
    (key,) = proxy.keys_on("a")
    take_away(proxy, "a")
    client.set(key, "v")
    if b"ERROR" in client.command(f"md {key} x"):
        pytest.skip("this memcached lacks the flag x")
    assert 0 < lifetime(client, key) <= CAP


def test_the_keys_of_live_servers_keep_their_lifetime(proxy, client):
    (key,) = proxy.keys_on("b")
    take_away(proxy, "a")
    client.set(key, "v")
    assert lifetime(client, key) == -1


def test_the_owner_returns_without_what_was_overwritten(proxy, client, fleet):
    overwritten, deleted, untouched = keys = proxy.keys_on("a", 3)
    client.set_many(dict.fromkeys(keys, "old"))
    take_away(proxy, "a")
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
    take_away(proxy, "a")
    client.set_many(dict.fromkeys(keys, "first outage"))
    bring_back(proxy, "a")
    if cleaned:
        wait_until_cleaned(proxy)
    client.set_many(dict.fromkeys(keys, "in between"))
    take_away(proxy, "a")
    assert client.get_many(keys) == {}


def test_replacing_a_down_server_empties_its_stand_ins(
    proxy, client, fleet, start_memcached, cleanup
):
    (key,) = proxy.keys_on("a")
    take_away(proxy, "a")
    client.set(key, "first outage")
    stand_in = fleet[holder_of(fleet, key)]
    proxy.reload(proxy.servers | {"a": cleanup.enter_context(Relay(start_memcached()))})
    wait_until(lambda: stand_in.get(key) is None, "the stand-in's copy to go")
    assert client.set(key, "in between") == b"STORED"
    take_away(proxy, "a")
    assert client.get(key) is None


def test_a_stand_in_that_fails_has_a_stand_in_too(proxy, client, fleet):
    (key,) = proxy.keys_on("a")
    take_away(proxy, "a")
    client.set(key, "one")
    first = holder_of(fleet, key)

    take_away(proxy, first)
    assert client.set(key, "two") == b"STORED"
    assert client.get(key) == b"two"
    bring_back(proxy, first)
    assert client.get(key) is None

    assert client.set(key, "three") == b"STORED"
    take_away(proxy, first)
    assert client.get(key) is None


def test_a_write_that_finds_no_stand_in_still_counts(proxy, client):
    (key,) = proxy.keys_on("a")
    take_away(proxy, "a")
    client.set(key, "old")
    for name in "bc":
        take_away(proxy, name)
    assert client.delete(key) == DOWN
    for name in "bc":
        bring_back(proxy, name)
    assert client.get(key) is None


def test_a_stand_in_that_is_away_when_the_owner_returns_is_cleaned_later(proxy, client, fleet):
    (key,) = proxy.keys_on("a")
    take_away(proxy, "a")
    client.set(key, "old")
    stand_in = holder_of(fleet, key)
    take_away(proxy, stand_in)
    bring_back(proxy, "a")
    client.set(key, "new")
    take_away(proxy, "a")
    bring_back(proxy, stand_in)
    assert client.get(key) is None


def test_full_records_leave_nothing_on_the_stand_ins(proxy, client, fleet):
    proxy.reload(proxy={"memory_limit": "1M"}, pool={"auto_flush": "yes"})
    bystanders = dict.fromkeys(proxy.keys_on("b") + proxy.keys_on("c"), b"v")
    client.set_many(bystanders)
    keys = proxy.keys_on("a", 1200, prefix="k" * 240)
    take_away(proxy, "a")
    assert {client.set(key, "first outage") for key in keys} == {b"STORED", DOWN}
    assert client.set(keys[0], "still on record") == b"STORED"
    assert proxy.metric("mcring_missed_writes_unrecorded_total") > 0
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    client.set_many(dict.fromkeys(keys, "in between"))

    take_away(proxy, "a")
    assert client.get_many(keys) == {}
    assert client.get_many(bystanders) == bystanders
