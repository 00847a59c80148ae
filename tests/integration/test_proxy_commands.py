"""The commands that name no key, and clients that speak something else."""

import re

import pytest
from harness import run_mcring, wait_until

ITEMS = {f"key{n}": "value" for n in range(100)}

ANSWERED_LOCALLY = {
    "stats reset": b"RESET",
    "verbosity 2": b"OK",
    "cache_memlimit 8": b"CLIENT_ERROR cache_memlimit sets one server's memory, and this is a "
    b"proxy: send it to each server",
}
CONTROL_COMMANDS = [
    "shutdown",
    "shutdown graceful",
    "slabs reassign 1 2",
    "slabs automove 0",
    "lru_crawler crawl all",
    "lru mode flat",
    "watch",
    "refresh_certs",
    "extstore item_size 1",
    "stats detail on",
    "stats sizes_enable",
    *ANSWERED_LOCALLY,
]


@pytest.mark.parametrize(
    "line, reply",
    [("flush_all", b"OK\r\n"), ("flush_all 0", b"OK\r\n"), ("flush_all noreply", b"")],
)
def test_flush_all_reaches_every_server(client, fleet, line, reply):
    client.set_many(ITEMS)
    assert client.exchange(line + "\r\n") == reply
    assert client.get_many(ITEMS) == {}
    assert [server.stat("cmd_flush") for server in fleet.values()] == [1, 1, 1]


def test_flush_all_keeps_its_place_in_a_pipeline(client):
    replies = client.exchange("set a 0 0 1\r\nx\r\nflush_all\r\nset b 0 0 1\r\ny\r\nget a b\r\n")
    assert replies == b"STORED\r\nOK\r\nSTORED\r\nVALUE b 0 1\r\ny\r\nEND\r\n"


def test_flush_all_takes_a_delay(client):
    client.set_many(ITEMS)
    assert client.command("flush_all 1000") == b"OK"
    assert len(client.get_many(ITEMS)) == len(ITEMS)
    assert client.command("flush_all 2") == b"OK"
    wait_until(lambda: not client.get_many(ITEMS), "the flush")


def test_flush_all_can_be_forbidden(start_proxy, fleet, connect):
    client = connect(start_proxy(fleet, proxy={"flush_all": "no"}, pool={"timeout": "20s"}))
    client.set_many(ITEMS)
    assert client.command("flush_all") == b"CLIENT_ERROR flush_all not allowed"
    assert len(client.get_many(ITEMS)) == len(ITEMS)


def test_version_names_a_protocol_and_the_release(client):
    release = re.search(r"\d+\.\d+\.\d+", run_mcring("--version").stdout)[0]
    assert client.command("version").decode() == f"VERSION 1.6.0 mcring-{release}"


def test_verbosity_is_acknowledged(client):
    assert client.exchange("verbosity 1\r\nverbosity 1 noreply\r\n") == b"OK\r\n"


def test_a_quiet_cache_memlimit_gets_no_reply(client):
    assert client.exchange("cache_memlimit 8 noreply\r\n") == b""


def test_the_verbosity_among_the_settings_is_that_of_the_log(proxy, client):
    assert client.stats("settings")["verbosity"] == "0"
    proxy.reload(proxy={"log_level": "debug"})
    wait_until(lambda: client.stats("settings")["verbosity"] == "1")


def test_stats_describe_the_proxy_and_sum_the_fleet(proxy, client, fleet):
    client.set_many(ITEMS)
    client.get_many([*ITEMS, "none"])
    stats = client.stats()
    assert stats["pid"] == str(proxy.pid)
    assert stats["version"].startswith("1.6.0")
    counted = {"cmd_set": "100", "cmd_get": "101", "get_hits": "100", "get_misses": "1"}
    assert {name: stats[name] for name in counted} == counted
    for name in "curr_items", "total_items", "bytes", "limit_maxbytes", "evictions":
        maps = len(fleet) * (name == "curr_items")
        assert int(stats[name]) == sum(server.stat(name) for server in fleet.values()) - maps, name
    for name in "uptime", "time", "curr_connections", "total_connections", "bytes_read", "threads":
        assert stats[name].isdigit(), name


def test_stats_may_end_in_a_space(client):
    assert re.fullmatch(rb"(STAT \S+ [^\r\n]+\r\n)+END\r\n", client.exchange("stats \r\n"))


@pytest.mark.parametrize("group", ["settings", "slabs", "items"])
def test_groups_of_stats_are_well_formed(client, group):
    client.set_many(ITEMS)
    assert re.fullmatch(rb"(STAT \S+ \S+\r\n)*END\r\n", client.exchange(f"stats {group}\r\n"))


def test_control_commands_never_reach_a_server(start_memcached, start_proxy, connect):
    server = start_memcached("-A", "-vv")  # obeys `shutdown`, and logs every command
    client = connect(start_proxy([server], pool={"timeout": "20s"}))
    for line in CONTROL_COMMANDS:
        assert client.command(line) == ANSWERED_LOCALLY.get(line, b"ERROR"), line
    assert client.get("last") is None
    received = set(re.findall(r"^<\d+ (?!new |server |connection )(.*)", server.log, re.M))
    assert {line for line in received if " mcring:" not in line} - {"version", "stats"} == {
        "get last"
    }


def test_a_web_page_cannot_post_commands(proxy, client, connect):
    client.set("k", "v")
    browser = connect(proxy)
    browser.send("POST / HTTP/1.1\r\nHost: localhost\r\n\r\ndelete k\r\n")
    assert browser.read_to_end() == b""
    assert client.get("k") == b"v"
