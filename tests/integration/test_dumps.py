"""`lru_crawler metadump` and `mgdump`, which stream every key."""

import base64
import re
import socket
import subprocess
from urllib.parse import unquote

import pytest
from listings import FAILED
from resizing import HANDOVER, SlowPath, numbered, pick, resize
from upgrading import upgrade

from harness import Client, free_port, wait_until

TOOL = "/usr/share/memcached/scripts/memcached-tool"
PATIENT = {"timeout": "20s"}
ITEMS = numbered(200) | {f"large{number}": b"x" * 100 * number for number in range(1, 20)}
MANY = numbered(9000, prefix="k" * 100)  # three parts and 1.5 MB, under a memory_limit of 1M
METADUMP = "lru_crawler metadump all\r\n"


def tool(address: str, *arguments: str) -> bytes:
    command = ["perl", TOOL, address, *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=60).stdout


def keys_in(text: bytes) -> list[str]:
    return sorted(unquote(key) for key in re.findall(r"^key=(\S+) ", text.decode(), re.M))


def dump(client: Client, classes: str = "all") -> list[str]:
    client.send(f"lru_crawler metadump {classes}\r\n")
    return keys_in(client.read_until(b"END\r\n"))


def test_memcached_tool_lists_the_keys_and_copies_the_items(
    proxy, client, start_memcached, connect
):
    assert tool(proxy.address, "keys") == b""
    items = ITEMS | {"caf\xe9%20/": b"v"}
    client.set_many(items)
    assert keys_in(tool(proxy.address, "keys")) == sorted(items)
    assert len(keys_in(tool(proxy.address, "keys", "7"))) == 7
    copy = connect(start_memcached())
    assert copy.exchange(tool(proxy.address, "dump")) == b"STORED\r\n" * len(items)
    assert copy.get_many(items) == client.get_many(items)


def test_a_line_is_the_servers_with_the_token_of_a_read(start_proxy, fleet, connect):
    client, direct = connect(start_proxy([fleet["a"]], pool=PATIENT)), connect(fleet["a"])
    client.set("k", "v", ttl=1000)
    token = client.exchange("gets k\r\n").split()[4]
    replies = client.exchange("get absent\r\n" + METADUMP + "delete absent\r\n")

    def line_of_server():
        direct.send("lru_crawler metadump hash\r\n")
        first = direct.read_line()
        is_busy = first.startswith(b"BUSY")
        return not is_busy and re.search(rb"key=k .*\n", first + direct.read_until(b"END\r\n"))

    line = re.sub(rb"cas=\d+", b"cas=" + token, wait_until(line_of_server)[0])
    assert replies == b"END\r\n" + line + b"END\r\nNOT_FOUND\r\n"


@pytest.mark.needs("meta")
def test_mgdump_gives_commands_that_find_every_key(client):
    client.set_many(ITEMS)
    spaced = base64.b64encode(b"a b").decode()
    assert client.command(f"ms {spaced} 1 b\r\nv") == b"HD"
    *lines, last = client.exchange("lru_crawler mgdump hash\r\n").decode().splitlines(True)
    assert last == "EN\r\n"
    assert sorted(lines) == sorted([f"mg {key}\r\n" for key in ITEMS] + [f"mg {spaced} b\r\n"])
    assert client.exchange("".join(lines)) == b"HD\r\n" * len(lines)
    assert "a b" in dump(client)


def test_classes_can_be_chosen(client):
    client.set_many({"small": "v", "large": "v" * 600_000})
    [large] = re.findall(rb"key=large .* cls=(\d+)", client.exchange(METADUMP))
    assert dump(client, "1") == ["small"] and dump(client, "2,63") == []
    assert dump(client, f"{int(large)},1") == ["large", "small"]
    for classes in "0", "64", "1,x", "1,":
        assert client.command(f"lru_crawler mgdump {classes}") == b"BADCLASS invalid class id"
    for line in "lru_crawler metadump", "lru_crawler metadump all 1", "stats metadump all":
        assert client.command(line) == b"ERROR"


def test_a_port_lists_only_the_pools_that_it_reaches(start_proxy, fleet):
    own = f"127.0.0.1:{free_port()}"
    text = f"""
[proxy]
listen = {{listen}}
listen = {own} pool=private
[pool main]
timeout = 20s
server = {fleet["a"].address}
[pool private]
timeout = 20s
server = {fleet["b"].address}
"""
    proxy = start_proxy(text=text)
    with proxy.client() as plain, Client(own) as private:
        plain.set("open", "v"), private.set("secret", "v")
        assert (dump(plain), dump(private)) == (["open"], ["secret"])


def test_a_failure_ends_the_connection_so_that_no_tool_waits(proxy, fleet, connect):
    connect(proxy).set_many(ITEMS)
    fleet["b"].kill()
    for settings, cause in ({}, fleet["b"].address), ({"list_keys": "no"}, "list_keys is off"):
        resize(proxy, proxy=settings)
        client = connect(proxy)
        client.send(METADUMP)
        last = client.read_to_end().splitlines()[-1]
        assert last.startswith(FAILED) and cause.encode() in last
        tool(proxy.address, "keys")


@pytest.mark.needs("meta")
def test_each_key_comes_once_from_replicas_while_keys_move(start_proxy, fleet, connect):
    pool = HANDOVER | {"replicas": 2}
    proxy = start_proxy(pick(fleet, "ab"), proxy={"memory_limit": "1M"}, pool=pool, admin=True)
    client = connect(proxy)
    client.set_many(numbered(3000))
    resize(proxy, fleet)
    client.get_many(numbered(1000))
    assert dump(client) == sorted(numbered(3000))


@pytest.fixture
def stalled(start_proxy, start_memcached, cleanup, connect, tmp_path):
    """A client that reads nothing of a long list, once the proxy has no more room for it."""
    server = start_memcached()
    path = cleanup.enter_context(SlowPath(server))
    connect(server).set_many(MANY)
    address = tmp_path / "own"  # a unix socket holds little
    settings = {"listen": ["{listen}", str(address)], "memory_limit": "1M", "threads": 1}
    proxy = start_proxy([path], proxy=settings, pool=PATIENT, admin=True)
    client = cleanup.enter_context(Client(str(address)))
    client.send(METADUMP)
    wait_until(lambda: max(c["buffered_bytes"] for c in clients_of(proxy)) >= 32 << 10)
    wait_until(lambda: server.stat("lru_crawler_running") == 0)
    return proxy, client, server


def clients_of(proxy):
    return proxy.http("/clients").json()["clients"]


def test_a_slow_client_gets_every_key_and_holds_up_no_server(stalled, connect):
    proxy, client, server = stalled
    assert server.get(next(iter(MANY))) and connect(proxy).get(next(iter(MANY)))
    assert max(c["buffered_bytes"] for c in clients_of(proxy)) < 100 << 10
    resize(proxy, pool={"timeout": "19s"})
    assert keys_in(client.read_until(b"END\r\n")) == sorted(MANY)


def test_a_client_that_has_stopped_gives_way_to_the_next(stalled, connect):
    proxy, client, _ = stalled
    other = connect(proxy)
    other.send("stats cachedump 1 0\r\n")
    assert other.read_line() == b"END"
    assert client.read_to_end().splitlines()[-1].startswith(FAILED + b"the client has stopped")


def test_a_client_that_leaves_ends_its_list(stalled, connect):
    proxy, client, _ = stalled
    client.socket.shutdown(socket.SHUT_RDWR)
    assert connect(proxy).command("stats cachedump 1 0") == b"END"
    assert "cannot list" not in proxy.log


def test_an_upgrade_ends_the_list_with_an_error(stalled):
    proxy, client, _ = stalled
    upgrade(proxy)
    *lines, last = client.read_to_end().splitlines()
    assert last == FAILED + b"the proxy is being upgraded"
    assert all(line.startswith(b"key=") and line.count(b"size=") == 1 for line in lines)
