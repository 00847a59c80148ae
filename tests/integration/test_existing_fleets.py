"""In front of servers that twemproxy or a client filled, every key is a hit."""

import pylibmc
import pytest
from fleets import (
    ITEMS,
    assert_all_hits,
    fill_through_dalli,
    fill_through_php,
    fill_through_php_memcache,
    fill_through_pylibmc,
    fill_through_twemproxy,
    on_default_port,
)
from harness import run_mcring
from pymemcache.client.hash import HashClient
from resizing import HANDOVER, numbered, resize
from upgrading import upgrade

TWEMPROXY_HASHES = (
    "one_at_a_time md5 crc16 crc32 crc32a fnv1_64 fnv1a_64 fnv1_32 fnv1a_32 hsieh murmur jenkins"
).split()

# pylibmc's name for a hash, and ours.
LIBMEMCACHED_HASHES = {
    "default": "one_at_a_time",
    "crc": "crc32",
    **{name: name for name in "md5 fnv1_64 fnv1a_64 fnv1_32 fnv1a_32 murmur".split()},
}

EQUAL = [1] * 5
UNEQUAL = [1, 7, 2, 10, 3]

# Any weight above 1 turns libmemcached's consistent distribution into the weighted one.
CONSISTENT = [(EQUAL, "ketama_unweighted"), (UNEQUAL, "ketama")]

ASCII_ITEMS = {key: value for key, value in ITEMS.items() if key.isascii()}


@pytest.fixture
def servers(start_memcached):
    """Two on port 11211, which is left out of a server's name, among three on other ports."""
    first, second = on_default_port(start_memcached, 2)
    return [start_memcached(), second, start_memcached(), first, start_memcached()]


@pytest.fixture
def replace_twemproxy(tmp_path, start_proxy):
    """Fills the servers on `lines` through twemproxy, and reads them by the imported file."""

    def replace(lines, **settings):
        path = tmp_path / "nutcracker.yml"
        text = "old:\n  listen: {listen}\n  timeout: 20000\n"
        text += "".join(f'  {name}: "{value}"\n' for name, value in settings.items())
        text += "  servers:\n" + "".join(f'   - "{line}"\n' for line in lines)
        fill_through_twemproxy(path, text)
        imported = run_mcring("import", path)
        assert imported.returncode == 0, imported.stderr
        assert_all_hits(start_proxy(text=imported.stdout))

    return replace


@pytest.fixture
def replace_client(start_proxy, servers):
    def replace(weights, items=ITEMS, **pool):
        lines = [f"{server.address} weight={weight}" for server, weight in zip(servers, weights)]
        assert_all_hits(start_proxy(lines, pool={"timeout": "20s", **pool}), items)

    return replace


def twemproxy_lines(servers, weights, named=False):
    """Names differ in length, and are listed out of order, because twemproxy sorts them."""
    names = [f" {'zyx'[index % 3]}{index**3}" if named else "" for index in range(len(servers))]
    return [f"{s.address}:{weight}{name}" for s, weight, name in zip(servers, weights, names)]


@pytest.mark.parametrize("distribution", ["ketama", "modula"])
@pytest.mark.parametrize("key_hash", TWEMPROXY_HASHES)
def test_twemproxy_hash(replace_twemproxy, servers, distribution, key_hash):
    replace_twemproxy(twemproxy_lines(servers, UNEQUAL), distribution=distribution, hash=key_hash)


@pytest.mark.parametrize("distribution", ["ketama", "modula"])
@pytest.mark.parametrize("weights", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
@pytest.mark.parametrize("named", [False, True], ids=["unnamed", "named"])
def test_twemproxy_servers(replace_twemproxy, servers, distribution, weights, named):
    replace_twemproxy(twemproxy_lines(servers, weights, named), distribution=distribution)


@pytest.mark.parametrize("tag", ["{}", "::"])
def test_twemproxy_hash_tag(replace_twemproxy, servers, tag):
    replace_twemproxy(twemproxy_lines(servers, EQUAL), hash_tag=tag)


def test_twemproxy_unix_sockets(replace_twemproxy, start_memcached, tmp_path):
    servers = [start_memcached(path=tmp_path / f"{name}.sock") for name in "abc"]
    replace_twemproxy(twemproxy_lines(servers, EQUAL))


def test_twemproxy_with_25_servers(replace_twemproxy, start_memcached):
    """The count at which rounding to floats costs each server a digest."""
    servers = [start_memcached() for _ in range(25)]
    replace_twemproxy(twemproxy_lines(servers, [1] * 25, named=True))


def test_pylibmc_with_25_servers(start_proxy, start_memcached):
    servers = on_default_port(start_memcached, 25)
    fill_through_pylibmc(servers, [1] * 25, {"ketama_weighted": True})
    pool = {"distribution": "ketama", "hash": "md5", "timeout": "20s"}
    assert_all_hits(start_proxy(servers, pool=pool))


@pytest.mark.parametrize("theirs, ours", LIBMEMCACHED_HASHES.items())
def test_pylibmc_default_ignores_weights(replace_client, servers, theirs, ours):
    fill_through_pylibmc(servers, UNEQUAL, {"hash": theirs})
    replace_client(EQUAL, distribution="modula", hash=ours)


@pytest.mark.parametrize("theirs, ours", LIBMEMCACHED_HASHES.items())
def test_pylibmc_consistent(replace_client, servers, theirs, ours):
    fill_through_pylibmc(servers, EQUAL, {"distribution": "consistent", "hash": theirs})
    replace_client(EQUAL, distribution="ketama_unweighted", hash=ours)


@pytest.mark.parametrize("weights, distribution", CONSISTENT)
def test_pylibmc_ketama(replace_client, servers, weights, distribution):
    fill_through_pylibmc(servers, weights, {"ketama": True})
    replace_client(weights, distribution=distribution, hash="one_at_a_time")


def test_pylibmc_unix_sockets(start_proxy, start_memcached, tmp_path):
    paths = [start_memcached(path=tmp_path / f"{name}.sock").address for name in "abc"]
    assert pylibmc.Client(paths, behaviors={"ketama_weighted": True}).set_multi(ITEMS) == []
    pool = {"distribution": "ketama", "hash": "md5", "timeout": "20s"}
    assert_all_hits(start_proxy({f"{path}:0": path for path in paths}, pool=pool))


@pytest.mark.parametrize("weights", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_pylibmc_weighted_ketama(replace_client, servers, weights):
    fill_through_pylibmc(servers, weights, {"ketama_weighted": True})
    replace_client(weights, distribution="ketama", hash="md5")


@pytest.mark.parametrize("weights", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_php_libketama_compatible(replace_client, servers, weights):
    fill_through_php(servers, weights, {"OPT_LIBKETAMA_COMPATIBLE": True}, ASCII_ITEMS)
    replace_client(weights, ASCII_ITEMS, distribution="ketama", hash="md5")


@pytest.mark.parametrize("weights, distribution", CONSISTENT)
def test_php_consistent(replace_client, servers, weights, distribution):
    options = {"OPT_DISTRIBUTION": "Memcached::DISTRIBUTION_CONSISTENT"}
    fill_through_php(servers, weights, options, ASCII_ITEMS)
    replace_client(weights, ASCII_ITEMS, distribution=distribution, hash="one_at_a_time")


def test_php_namespace_is_left_out_of_the_hash(replace_client, servers):
    fill_through_php(servers, EQUAL, {"OPT_PREFIX_KEY": "shop:"}, ASCII_ITEMS)
    items = {f"shop:{key}": value for key, value in ASCII_ITEMS.items()}
    replace_client(
        EQUAL, items, distribution="modula", hash="one_at_a_time", hash_skip_prefix="shop:"
    )


@pytest.fixture
def on_socket(servers, start_memcached, tmp_path):
    """Adds a server on a unix socket, which each client names in its own way."""
    servers.append(start_memcached(path=tmp_path / "m.sock"))
    return servers[-1].address


@pytest.mark.parametrize("weights", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_php_memcache_extension(replace_client, servers, on_socket, weights):
    listed = [[server.host, server.port, weight] for server, weight in zip(servers, weights)]
    fill_through_php_memcache([*listed, [f"unix://{on_socket}", 0, 1]])
    replace_client([*weights, 1], distribution="php_consistent")


@pytest.mark.parametrize("weights", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_dalli(replace_client, servers, on_socket, weights):
    listed = [f"{server.address}:{weight}" for server, weight in zip(servers, weights)]
    fill_through_dalli([*listed, on_socket])
    replace_client([*weights, 1], distribution="dalli")


@pytest.mark.parametrize("prefix", ["", "shop:"])
def test_pymemcache(replace_client, servers, on_socket, prefix):
    addresses = [server.address for server in servers]
    client = HashClient(addresses, allow_unicode_keys=True, key_prefix=prefix.encode())
    assert client.set_many(ITEMS, noreply=False) == []
    items = {prefix + key: value for key, value in ITEMS.items()}
    replace_client([*EQUAL, 1], items, distribution="pymemcache", hash_skip_prefix=prefix or "off")


@pytest.mark.needs("meta")
@pytest.mark.parametrize(
    "distribution, replicas", [("ch3_replicated", 2), ("php_consistent", 1), ("pymemcache", 1)]
)
def test_a_scheme_keeps_its_hits_through_a_resize_an_upgrade_and_a_restart(
    start_memcached, start_proxy, tmp_path, distribution, replicas
):
    servers, items = [start_memcached() for _ in range(4)], numbered(200)
    pool = HANDOVER | {"distribution": distribution, "replicas": replicas, "timeout": "20s"}
    proxy = start_proxy(servers[:2], proxy={"state_dir": tmp_path / "s"}, pool=pool, admin=True)
    with proxy.client() as client:
        client.set_many(items)
    resize(proxy, servers)
    upgrade(proxy)
    proxy.stop()
    proxy.start()
    with proxy.client() as client:
        assert client.get_many(items) == items
