"""`mcring detect`, and the warning of a proxy whose file does not fit the keys."""

import random
import re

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
from harness import SYSTEM_MEMCACHED, free_port, run_mcring
from harness.tls import authority
from pymemcache.client.hash import HashClient
from quirks import Release
from resizing import SlowPath, numbered
from test_listing import LONG_KEYS, stall_crawler

pytestmark = pytest.mark.own_tls

KEYS = [f"item:{number}" for number in range(3000)]
UNSEEN = [f"later:{number}" for number in range(3000)]
WARNING = "mcring detect"


@pytest.fixture
def servers(start_memcached):
    first, second = on_default_port(start_memcached, 2)
    return [start_memcached(), second, start_memcached(), first]


def detect(servers, *options):
    """The addresses come in another order than the clients have."""
    addresses = [getattr(server, "address", server) for server in servers]
    return run_mcring("detect", *options, *addresses[1:], addresses[0])


def found(servers, *options):
    result = detect(servers, *options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refusal(servers):
    result = detect(servers)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.fixture
def holders(tmp_path):
    """The addresses that a file gives each key."""

    def holders(text, keys):
        (tmp_path / "located.ini").write_text(text)
        result = run_mcring("locate", "-c", tmp_path / "located.ini", input="\n".join(keys))
        assert result.returncode == 0, result.stderr
        rows = (line.split("\t") for line in result.stdout.splitlines())
        return {row[0]: set(row[2::2]) for row in rows}

    return holders


@pytest.fixture
def fill(holders, connect):
    """Stores keys where the settings put them, but `strays` of them anywhere. Returns the file."""

    def fill(servers, settings, options=None, keys=KEYS, strays=0):
        lines = [f"server = {s.address} {o}" for s, o in zip(servers, options or [""] * 99)]
        text = "\n".join(["[pool p]", *settings.split(", "), *lines, ""])
        places, chance = holders(text, keys), random.Random(1)
        for key in chance.sample(keys, int(strays * len(keys))):
            places[key] = {chance.choice(servers).address}
        for server in servers:
            connect(server).set_many({key: "x" for key in keys if server.address in places[key]})
        return text

    return fill


def weighted(*weights):
    return [f"weight={weight}" for weight in weights]


def through_twemproxy(servers, path, **settings):
    text = "old:\n  listen: {listen}\n  timeout: 20000\n"
    text += "".join(f'  {name}: "{value}"\n' for name, value in settings.items())
    lines = (f"   - {s.address}:{weight}\n" for s, weight in zip(servers, [1, 3, 2, 1]))
    fill_through_twemproxy(path, text + "  servers:\n" + "".join(lines))


CLIENTS = {
    "twemproxy": lambda servers, path: through_twemproxy(servers, path, hash_tag="{}"),
    "twemproxy modula": lambda servers, path: through_twemproxy(
        servers, path, distribution="modula", hash="murmur"
    ),
    "pylibmc": lambda servers, _: fill_through_pylibmc(servers, [1] * 4, {"ketama": True}),
    "memcache": lambda servers, _: fill_through_php_memcache(
        [[server.host, server.port, 1] for server in servers]
    ),
    "dalli": lambda servers, _: fill_through_dalli([server.address for server in servers]),
    "pymemcache": lambda servers, _: HashClient(
        [(server.host, server.port) for server in servers],
        allow_unicode_keys=True,
        default_noreply=False,
    ).set_many(ITEMS),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_the_file_hits_every_key_that_a_client_has_stored(servers, start_proxy, tmp_path, client):
    CLIENTS[client](servers, tmp_path / "nutcracker.yml")
    text = found(servers)
    assert text.startswith("# 100% of ")
    assert_all_hits(start_proxy(text=text.replace("127.0.0.1:22121", "{listen}") + "timeout=20s"))


def test_a_namespace_is_left_out_of_the_hash(servers):
    fill_through_php(servers, [1] * 4, {"OPT_PREFIX_KEY": "shop_v2"}, numbered(1000))
    assert "\nhash_skip_prefix = shop_v2\n" in found(servers)


@pytest.mark.parametrize(
    "settings, options",
    [
        ("distribution = ring", weighted(1, 0.5, 2, 1)),
        ("distribution = ketama, hash = md5", [f"name=mc{n} weight={n * n}" for n in (1, 4, 3, 2)]),
        ("distribution = ketama, hash = fnv1a_64", [f"name=cache-{n}" for n in "cadb"]),
        ("distribution = modula, hash = crc16", weighted(20, 10, 35, 10)),
        ("distribution = ch3", weighted(1, 0.3, 0.75, 1)),
        ("distribution = ch3_replicated, replicas = 2", None),
        ("distribution = mcrouter_crc32", weighted(1, 1, 2, 1)),
        ("distribution = php_consistent", weighted(10, 20, 10, 10)),
    ],
)
def test_order_names_and_weights_are_found_among_strays(servers, fill, holders, settings, options):
    text = fill(servers, settings, options, strays=0.1)
    assert holders(found(servers), UNSEEN) == holders(text, UNSEEN)


@pytest.mark.parametrize("name", ["{0.address}", "localhost:{0.port}", "/{0.address}"])
def test_the_clients_may_spell_the_addresses_otherwise(start_memcached, servers, fill, name):
    servers = servers if name == "{0.address}" else [*servers[::2], start_memcached()]
    fill(servers, "distribution = ketama, hash = md5", [f"name={name.format(s)}" for s in servers])
    assert f"{servers[1].address} name={name.format(servers[1])}\n" in found(servers)


def test_a_tag_on_few_keys_is_found(servers, fill):
    fill(servers, "hash_tag = $$", keys=KEYS + [f"cart${number}$x" for number in range(10)])
    assert "\nhash_tag = $$\n" in found(servers)


def test_unusual_names_fit_only_when_given(servers, fill):
    names = [f"name={name}" for name in ("ash", "elm", "fir", "oak")]
    fill(servers, "distribution = ketama, hash = md5", names)
    assert re.search(r"best guess.* [23]\d% of 3000 .*\ndistribution = ", refusal(servers), re.S)
    assert "hash = md5" in found([f"{s.address} {name}" for s, name in zip(servers, names)])


def test_a_server_that_is_left_out_is_not_taken_for_a_weight(servers, fill):
    fill(servers, "distribution = modula, hash = md5")
    assert "on none of these servers" in refusal(servers[:3])


def test_an_empty_server_gets_the_place_that_is_left(servers, fill, holders, connect):
    text = fill(servers, "distribution = modula, hash = md5")
    servers[2].restart()
    result = detect(servers)
    assert f"server {servers[2].address} holds no keys" in result.stderr
    assert holders(result.stdout, UNSEEN) == holders(text, UNSEEN)


def test_too_few_keys_prove_nothing(servers, fill):
    assert "hold no keys" in refusal(servers)
    fill(servers, "distribution = ring", keys=KEYS[:12])
    assert "could be luck" in refusal(servers)


def test_it_only_reads_and_leaves_out_the_proxys_items(start_proxy, fleet, connect, cleanup):
    connect(start_proxy(fleet.values(), pool={"timeout": "20s"})).set_many(numbered(500))
    paths = [cleanup.enter_context(SlowPath(server)) for server in fleet.values()]
    text = found([f"{p.address} name={s.address}" for p, s in zip(paths, fleet.values())])
    assert text.startswith("# 100% of 500 sampled keys")
    for path in paths:
        assert set(re.findall(rb"^\S+", path.requests, re.M)) == {
            b"version",
            b"stats",
            b"lru_crawler",
        }


def test_a_server_that_cannot_be_listed_is_named(start_memcached, servers, connect):
    refusing, gone = start_memcached("-X"), f"127.0.0.1:{free_port()}"
    connect(refusing).set("k", "v")
    errors = refusal([servers[0], refusing, gone])
    assert f"{refusing.address} refuses" in errors and f"{gone} cannot be reached" in errors


def test_no_dump_is_asked_for_while_another_reader_stalls(start_memcached, cleanup, connect):
    server = start_memcached()
    connect(server).set_many(LONG_KEYS)
    path = cleanup.enter_context(SlowPath(server))
    stall_crawler(server, cleanup)
    assert "is busy with another crawl" in refusal([path])
    assert b"metadump" not in path.requests


def test_an_old_release_is_sampled_too(fill, cleanup):
    releases = [cleanup.enter_context(Release("1.5.16")) for _ in range(2)]
    fill([release.server for release in releases], "distribution = ch3")
    assert "= ch3\n" in found(releases)


def test_servers_with_tls_and_a_login(start_memcached, start_proxy, fill, secret_file):
    login = secret_file("login", "proxy:sesame\n")
    options = {"program": SYSTEM_MEMCACHED, "tls": authority().issue(), "login": login}
    servers = [start_memcached(**options) for _ in range(2)]
    fill(servers, "distribution = dalli")
    text = found(servers, "--ca", authority().cert, "--auth-file", login)
    proxy = start_proxy(text=text.replace("127.0.0.1:22121", "{listen}") + "timeout = 20s")
    assert_all_hits(proxy, dict.fromkeys(KEYS, b"x"))


@pytest.mark.parametrize("count", [2, 4])
def test_a_proxy_with_the_wrong_file_warns(servers, fill, start_proxy, count):
    fill(servers[:count], "distribution = dalli")
    proxy = start_proxy(servers[:count], pool={"timeout": "20s"})
    line = proxy.wait_for_log(WARNING)
    assert abs(int(re.search(r"warning: pool main: (\d+)% of", line)[1]) - 100 + 100 / count) < 15

    proxy.reload(pool={"distribution": "dalli"})
    assert_all_hits(proxy, dict.fromkeys(KEYS, b"x"))


def test_only_a_pool_with_the_wrong_file_is_named(servers, fill, start_proxy):
    """Pools are checked in turn, so the first is over once the second has its warning."""
    right = fill(servers[:2], "distribution = dalli", strays=0.2)
    fill(servers[:2], "distribution = ring", keys=[f"other:{n}" for n in range(9000)])
    wrong = fill(servers[2:], "prefix = other:", keys=[f"other:{n}" for n in range(1000)])
    wrong = wrong.replace("[pool p]", "[pool wrong]\ndistribution = dalli")
    proxy = start_proxy(text="[proxy]\nlisten = {listen}\n" + right + wrong)
    assert "pool wrong: " in proxy.wait_for_log(WARNING)
    assert proxy.log.count(WARNING) == 1
