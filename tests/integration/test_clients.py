"""Unchanged client libraries work through the proxy."""

import json
import subprocess

import pylibmc
import pytest
from pymemcache.client.base import Client as Pymemcache
from pymemcache.exceptions import MemcacheClientError, MemcacheServerError

ITEMS = {f"key{n}": b"value%d" % n for n in range(300)}


def output_of(*argv):
    result = subprocess.run([str(word) for word in argv], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_memccapable(proxy):
    report = output_of("memccapable", "-a", "-t", 20, "-h", "127.0.0.1", "-p", proxy.port)
    assert report.count("[pass]") == 27, report


@pytest.mark.parametrize("noreply", [False, True])
def test_pymemcache(proxy, cleanup, noreply):
    cache = Pymemcache(("127.0.0.1", proxy.port), default_noreply=noreply)
    cleanup.callback(cache.close)
    assert cache.set_many(ITEMS) == []
    assert cache.get_many([*ITEMS, "none"]) == ITEMS
    cache.append("key1", "]")
    cache.prepend("key1", "[")
    value, token = cache.gets("key1")
    assert value == b"[value1]"
    assert cache.cas("key1", "41", token) is True
    assert cache.cas("key1", "0", token) is False
    assert cache.incr("key1", 1) == 42
    assert cache.stats()[b"curr_items"] == len(ITEMS)
    assert cache.version().startswith(b"1.6.0")
    with pytest.raises(MemcacheClientError, match="non-numeric"):
        cache.incr("key2", 1)
    with pytest.raises(MemcacheServerError, match="too large"):
        cache.set("key2", bytes(2_000_000), noreply=False)
    cache.delete_many(list(ITEMS)[1:])
    assert cache.get_many(ITEMS) == {"key0": b"value0"}
    cache.flush_all()
    assert cache.get("key0") is None


@pytest.mark.parametrize("behaviors", [{}, {"no_block": True, "tcp_nodelay": True}])
def test_pylibmc(proxy, cleanup, behaviors):
    cache = pylibmc.Client([proxy.address], behaviors={"cas": True, **behaviors})
    cleanup.callback(cache.disconnect_all)
    assert cache.set_multi(ITEMS) == []
    assert cache.get_multi([*ITEMS, "none"]) == ITEMS
    assert cache.add("object", {"pickled": [1, 2]}) and not cache.add("object", 0)
    value, token = cache.gets("object")
    assert value == {"pickled": [1, 2]}
    assert cache.cas("object", 41, token) and not cache.cas("object", 0, token)
    assert cache.incr("object") == 42
    assert cache.touch("object", 100) and cache.delete("object")
    with pytest.raises(pylibmc.TooBig):
        cache.set("large", bytes(2_000_000))
    [(_, stats)] = cache.get_stats()
    assert int(stats["curr_items"]) == len(ITEMS)
    assert cache.flush_all() and cache.get_multi(list(ITEMS)) == {}


PHP = """
$cache = new Memcached();
$cache->addServer("127.0.0.1", (int) $argv[1]);
$items = [];
for ($n = 0; $n < 300; $n++)
    $items["key$n"] = ["number" => $n];
$seen["set"] = $cache->setMulti($items);
$seen["get"] = $cache->getMulti([...array_keys($items), "none"]) == $items;
for ($n = 0; $n < 10; $n++) {
    $token = $cache->get("key$n", null, Memcached::GET_EXTENDED)["cas"];
    $seen["cas"][] = [$cache->cas($token, "key$n", 41), $cache->cas($token, "key$n", 0)];
}
$seen["increment"] = $cache->increment("key0");
$seen["items"] = current($cache->getStats())["curr_items"];
$seen["version"] = current($cache->getVersion());
$seen["flush"] = $cache->flush() && $cache->get("key0") === false;
echo json_encode($seen);
"""


def test_php_memcached(proxy):
    assert json.loads(output_of("php", "-r", PHP, proxy.port)) == {
        "set": True,
        "get": True,
        "cas": [[True, False]] * 10,
        "increment": 42,
        "items": 300,
        "version": "1.6.0",
        "flush": True,
    }
