"""
Clients on their default settings, used as applications use them. Only their timeouts are raised,
for a busy machine. `./dev clients` adds those that are slow to install, and the other set-ups.
"""

import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bmemcached
import django.conf
import pylibmc
import pytest
from django.core.cache.backends.memcached import PyLibMCCache, PyMemcacheCache
from harness import wait_until
from pymemcache.exceptions import MemcacheServerError

PROGRAMS = Path(__file__).parent / "clients"
BUILT = os.environ.get("MCRING_CLIENTS", "")
ITEMS = {f"key{number}": {"number": number} for number in range(300)}
LARGE, TOO_LARGE = random.Random(1).randbytes(900_000), random.Random(2).randbytes(2_000_000)

pytestmark = pytest.mark.needs("meta")
extra = pytest.mark.skipif(not BUILT, reason="`./dev clients` runs this")
django.conf.settings.configure()


@pytest.fixture(
    params=["proxy", *(pytest.param(n, marks=extra) for n in ("replicas", "handover", "bare"))]
)
def target(request, fleet, start_proxy):
    """What the client talks to. A bare memcached shows that the tests expect the right things."""
    if request.param == "bare":
        return fleet["a"]
    pool = {"timeout": "20s", "replicas": 2 if request.param == "replicas" else 1}
    if request.param != "handover":
        return start_proxy(fleet, pool=pool)
    proxy = start_proxy({"a": fleet["a"]}, pool=pool | {"handover": "1h", "sweep": "no"})
    assert "reloaded" in proxy.reload(fleet)
    return proxy


def seconds_left(target, key):
    with target.client() as client:
        return int(client.command(f"mg {key} t").removeprefix(b"HD t"))


@pytest.fixture
def run(target, fleet):
    """Runs a program that checks each answer itself, and ends by storing `farewell`."""

    def run(*argv, after=(), **environment):
        result = subprocess.run(
            [*argv, target.address, *after],
            env=os.environ | environment,
            capture_output=True,
            timeout=120,
        )
        assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
        with target.client() as client:
            assert client.get("farewell") == b"goodbye"
        assert 800 < seconds_left(target, "farewell") <= 1000
        used = [target] if target in fleet.values() else fleet.values()
        assert all(server.stat("curr_items") > 30 for server in used)

    return run


def test_symfony_cache(run):
    run("php", PROGRAMS / "symfony.php")


def test_rails_with_dalli(run):
    run("ruby", PROGRAMS / "rails.rb")


@extra
@pytest.mark.parametrize("protocol", ["TEXT", "BINARY"])
def test_spymemcached(run, protocol):
    path = f"{BUILT}:/usr/share/java/spymemcached.jar"
    run("java", "-cp", path, "Spymemcached", after=[protocol])


@extra
def test_gomemcache(run):
    run(f"{BUILT}/gomemcache")


@extra
@pytest.mark.parametrize("package", ["memjs", "memcached"])
def test_node(run, package):
    run("node", PROGRAMS / f"node_{package}.js", NODE_PATH=f"{BUILT}/node_modules")


@pytest.fixture
def start_php(target, cleanup):
    """Starts a PHP process for one visitor. Returns a function that takes a step of session.php."""

    def start(visitor):
        argv = ["php", PROGRAMS / "session.php", target.address, visitor]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        php = cleanup.enter_context(subprocess.Popen(argv, text=True, **pipes))
        cleanup.callback(php.kill)

        def step(name, argument=None):
            print(json.dumps([name, argument]), file=php.stdin, flush=True)
            return json.loads(php.stdout.readline())

        return step

    return start


def test_a_php_session_is_locked_while_a_request_has_it(target, start_php, connect):
    first, second, stranger = start_php("alice"), start_php("alice"), start_php("bob")
    cart = {"cart": ["tea", "milk"], "draft": LARGE[:200_000].hex()}
    assert first("start") and first("write", cart)
    assert second("start") is False
    assert stranger("start") and stranger("read") == {}
    assert first("close")
    assert second("start") and second("read") == cart

    # An unchanged session is only touched.
    client = connect(target)
    assert client.command("touch memc.sess.key.alice 500") == b"TOUCHED"
    assert second("close")
    assert 1300 < seconds_left(target, "memc.sess.key.alice") <= 1440

    assert first("start")
    renamed = first("regenerate")
    assert first("close") and first("start") and first("read") == cart
    assert client.get("memc.sess.key.alice") is None
    assert client.get(f"memc.sess.key.lock.{renamed}") is not None
    assert first("destroy")
    assert client.get_many([f"memc.sess.key.{renamed}", f"memc.sess.key.lock.{renamed}"]) == {}


def test_concurrent_php_requests_lose_no_write_to_a_session(start_php):
    workers = [start_php("alice") for _ in range(4)]
    with ThreadPoolExecutor(len(workers)) as threads:
        assert all(threads.map(lambda php: php("visit", 15), workers))
    assert workers[0]("start") and workers[0]("read") == {"visits": 60}


@pytest.mark.parametrize("backend", [PyMemcacheCache, PyLibMCCache])
def test_django(target, backend):
    cache = backend(target.address, {})
    assert cache.get_or_set("page", lambda: "Home") == cache.get_or_set("page", "other") == "Home"
    assert 200 < seconds_left(target, ":1:page") <= 300
    assert cache.set_many(ITEMS) == []
    assert cache.get_many([*ITEMS, "none"]) == ITEMS
    assert cache.incr_version("key0") == 2
    assert (cache.get("key0"), cache.get("key0", version=2)) == (None, ITEMS["key0"])

    assert cache.add("lock", 40) and not cache.add("lock", 0)
    assert (cache.incr("lock", 5), cache.decr("lock", 3)) == (45, 42)
    with pytest.raises(ValueError, match="not found"):
        cache.incr("none")
    assert cache.delete("lock") and not cache.delete("lock")

    for key, value in {"ключ": None, "k" * 247: "", "large": LARGE}.items():
        cache.set(key, value)
        assert cache.get(key, "absent") == value
    with pytest.raises((MemcacheServerError, pylibmc.TooBig)):
        cache.set("large", TOO_LARGE)
    assert "large" not in cache

    # Django spells these as a date and as a negative time.
    cache.set("page", "Home", timeout=40 * 86400)
    assert seconds_left(target, ":1:page") == pytest.approx(40 * 86400, abs=100)
    cache.set("page", "Home", timeout=0)
    assert "page" not in cache
    assert cache.touch("key1", 1) and not cache.touch("none")
    wait_until(lambda: "key1" not in cache, "the item to expire")

    cache.delete_many(list(ITEMS)[3:])
    assert cache.get_many(ITEMS) == {"key2": ITEMS["key2"]}
    cache.clear()
    assert "key2" not in cache
    cache.close()


def test_pylibmc_in_binary(target, cleanup):
    cache = pylibmc.Client([target.address], binary=True, behaviors={"cas": True})
    cleanup.callback(cache.disconnect_all)
    odd = {"two words": 1, "a\r\nflush_all\r\n": 2, "ключ": 3, " " * 250: 4, "large": LARGE}
    assert cache.set_multi(ITEMS | odd) == []
    assert cache.get_multi([*ITEMS, *odd, "none"]) == ITEMS | odd
    assert cache.add_multi({"key0": 0, "lock": 0}) == ["key0"]

    _, token = cache.gets("lock")
    assert cache.cas("lock", 40, token) and not cache.cas("lock", 0, token)
    assert (cache.incr("lock", 5), cache.decr("lock", 3)) == (45, 42)
    with pytest.raises(pylibmc.NotFound):
        cache.incr("none")
    assert cache.set("log", "b") and cache.append("log", "c") and cache.prepend("log", "a")
    assert cache.get("log") == "abc"

    with pytest.raises(pylibmc.TooBig):
        cache.set("large", TOO_LARGE)
    assert cache.get("large") is None
    assert cache.touch("log", 1) and not cache.touch("none", 1)
    wait_until(lambda: cache.get("log") is None, "the item to expire")
    assert cache.delete_multi(list(odd)[:4]) and cache.get_multi(list(odd)) == {}
    assert cache.flush_all() and cache.get_multi(list(ITEMS)) == {}


# What Datadog's memcached check turns into metrics.
DATADOG_READS = """
    bytes bytes_read bytes_written cas_badval cas_hits cas_misses cmd_flush cmd_get cmd_set
    connection_structures curr_connections curr_items delete_hits delete_misses evictions get_hits
    get_misses limit_maxbytes listen_disabled_num pointer_size rusage_system rusage_user threads
    total_connections total_items uptime
""".split()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:bmemcached")
def test_the_requests_of_datadogs_check(target, fleet, connect, cleanup):
    connect(target).set_many(dict.fromkeys(ITEMS, b"value"))
    stored = sum(server.stat("curr_items") for server in fleet.values())
    agent = bmemcached.Client(target.address, None, None)
    cleanup.callback(agent.disconnect_all)

    def stats(*group):
        [found] = agent.stats(*group).values()
        return found

    def total(found, name):
        return sum(int(value) for key, value in found.items() if key.endswith(f":{name}"))

    general = stats()
    assert [name for name in DATADOG_READS if name not in general] == []
    assert {name: float(general[name]) for name in DATADOG_READS}["curr_items"] == len(ITEMS)

    items, slabs = stats("items"), stats("slabs")
    assert all(key.startswith("items:") and key.count(":") == 2 for key in items)
    assert total(items, "number") == total(slabs, "used_chunks") == stored
    assert int(slabs["active_slabs"]) > 0 and int(slabs["total_malloced"]) > 0
