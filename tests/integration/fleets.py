"""Fleets that twemproxy or a client has filled."""

import json
import socket
import subprocess

import pylibmc
import pytest
from harness import Process, free_port

DEFAULT_PORT = 11211

# Every length modulo 12, the longest block of any hash, ending in bytes below and above 0x7f.
KEYS = [
    *(f"user:{number}" for number in range(600)),
    *(f"{number}{'x' * (number % 37)}" for number in range(300)),
    *(f"用户{'x' * (number % 13)}:{number}é" for number in range(300)),
    *(f"cart{{{number % 90}}}:{number}" for number in range(200)),
    *(shape % number for number in range(20) for shape in ("{}%d", "%d{", "}%d{a}{b}", "{{%d}}")),
    "k" * 200,
]
ITEMS = {key: f"value of {key}".encode() for key in KEYS}

PHP_FILL = """
[$options, $servers, $items] = json_decode(stream_get_contents(STDIN), true);
$client = new Memcached();
foreach ($options as $name => $value) {
    $value = is_string($value) && defined($value) ? constant($value) : $value;
    $client->setOption(constant("Memcached::$name"), $value) or exit("$name was refused");
}
$client->addServers($servers);
foreach ($items as $key => $value) {
    $client->set((string) $key, $value) or exit($client->getResultMessage());
}
"""

PHP_MEMCACHE_FILL = """
[$servers, $items] = json_decode(stream_get_contents(STDIN), true);
$client = new Memcache();
foreach ($servers as [$host, $port, $weight]) {
    $client->addServer($host, $port, false, $weight, 20);
}
foreach ($items as $key => $value) {
    $client->set((string) $key, $value) or exit("$key was refused");
}
"""

DALLI_FILL = """
servers, items = JSON.parse(STDIN.read)
client = Dalli::Client.new(servers, socket_timeout: 20, failover: false)
items.each { |key, value| client.set(key, value, 0, raw: true) }
"""


def on_default_port(start_memcached, count):
    """Servers on port 11211, at loopback addresses that are this test's alone."""
    high, low = divmod(free_port(), 256)
    hosts = [f"127.{high}.{low}.{number + 1}" for number in range(count)]
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((hosts[0], DEFAULT_PORT))
        except OSError:
            pytest.skip("another program has port 11211 on every address")
    return [start_memcached(host=host, port=DEFAULT_PORT) for host in hosts]


def fill_through_twemproxy(path, pool_text):
    """Writes `pool_text` to `path`, with a free address for {listen}, and stores ITEMS by it."""
    address = f"127.0.0.1:{free_port()}"
    path.write_text(pool_text.replace("{listen}", address))
    argv = ["nutcracker", "-c", path, "--stats-addr=127.0.0.1", f"--stats-port={free_port()}"]
    with Process(argv, address) as twemproxy, twemproxy.client() as client:
        client.set_many(ITEMS)


def fill_through_pylibmc(servers, weights, behaviors, items=ITEMS):
    addresses = [f"{server.address}:{weight}" for server, weight in zip(servers, weights)]
    assert pylibmc.Client(addresses, behaviors=behaviors).set_multi(items) == []


def fill_through_php(servers, weights, options, items):
    """`options` maps the names of Memcached::OPT_ constants to values, or to constants' names."""
    listed = [[server.host, server.port, weight] for server, weight in zip(servers, weights)]
    run_filler(["php", "-r", PHP_FILL], [options, listed], items)


def fill_through_php_memcache(listed):
    """`listed` has a host, a port and a weight for each server."""
    run_filler(["php", "-r", PHP_MEMCACHE_FILL], [listed], ITEMS)


def fill_through_dalli(addresses):
    run_filler(["ruby", "-rjson", "-rdalli", "-e", DALLI_FILL], [addresses], ITEMS)


def run_filler(argv, arguments, items):
    values = {key: value.decode() for key, value in items.items()}
    result = subprocess.run(
        argv, input=json.dumps([*arguments, values]), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def assert_all_hits(proxy, items=ITEMS):
    with proxy.client() as client:
        found = client.get_many(items)
    assert len(found) == len(items), f"{len(found)} hits of {len(items)}"
    assert found == items
