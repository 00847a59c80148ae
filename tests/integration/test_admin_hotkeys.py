"""/hotkeys finds the busiest keys."""

import base64
import itertools
import random
import time

import pytest
from harness import wait_until


@pytest.fixture
def proxy(start_proxy, fleet):
    return start_proxy(fleet, pool={"timeout": "20s"}, admin=True)


def hot_keys(proxy):
    return proxy.http("/hotkeys").json()["keys"]


def test_a_key_with_two_percent_comes_first_and_fades_when_it_cools(proxy, connect):
    assert hot_keys(proxy) == []
    chance = random.Random(1)
    clients = itertools.cycle([connect(proxy) for _ in range(4)])

    def ranking_after_traffic(hot_share):
        for client in itertools.islice(clients, 10):
            keys = (
                "hot" if chance.random() < hot_share else f"key{chance.randrange(300_000)}"
                for _ in range(1000)
            )
            assert client.command("get " + " ".join(keys)) == b"END"
        return hot_keys(proxy)

    def led_by_the_hot_key():
        entries = ranking_after_traffic(0.02)
        return entries and entries[0]["key"] == "hot" and entries

    for _ in range(30):
        ranking_after_traffic(0.02)
    entries = wait_until(led_by_the_hot_key)
    assert entries[0]["server"] == proxy.locate(["hot"])["hot"]
    rates = [entry["per_second"] for entry in entries]
    assert rates == sorted(rates, reverse=True) and rates[0] > 0

    wait_until(lambda: all(entry["key"] != "hot" for entry in ranking_after_traffic(0)))
    wait_until(lambda: hot_keys(proxy) == [], "an idle proxy to list no keys")


@pytest.mark.parametrize(
    "key, shown",
    [
        ('"</script>\\\0é'.encode(), {"key": '"</script>\\\0é'}),
        (b"\xff\xfe", {"key": "//4=", "base64": True}),
    ],
    ids=["text", "binary"],
)
def test_keys_of_any_bytes_are_listed(proxy, client, key, shown):
    def listed():
        client.exchange(b"mg %s b\r\n" % base64.b64encode(key) * 200)
        return hot_keys(proxy)

    (entry,) = wait_until(listed)
    assert {name: entry[name] for name in ("key", "base64") if name in entry} == shown


def test_a_key_stands_out_of_very_little_traffic(proxy, client):
    others = (f"key{number}" for number in itertools.count())

    def listed():
        client.exchange("get hot\r\n" * 5 + f"get {next(others)}\r\n")
        time.sleep(0.1)
        return hot_keys(proxy)

    wait_until(listed)
    for entries in (listed() for _ in range(10)):
        assert [entry["key"] for entry in entries] == ["hot"] and entries[0]["per_second"] < 100
