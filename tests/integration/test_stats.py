"""`stats` figures agree with each other and never fall, and `stats settings` is the fleet's."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from upgrading import upgrade

from harness import Client, free_port, wait_until

PATIENT = {"timeout": "20s"}
ITEMS = {f"key{number}": "1" for number in range(100)}
MIB = 1 << 20

# These say how things stand, so they may fall.
LEVELS = {"max_connections", "curr_connections", "connection_structures"}
LEVELS |= {"bytes", "curr_items", "limit_maxbytes"}


def figures(client):
    return {name: int(value) for name, value in client.stats().items() if value.isdigit()}


def sets(stats):
    """As memcached_exporter works them out."""
    return stats["cmd_set"] - stats["cas_hits"] - stats["cas_misses"] - stats["cas_badval"]


def assert_agree(stats):
    assert sets(stats) >= 0
    assert stats["cmd_get"] == stats["get_hits"] + stats["get_misses"]
    assert stats["cmd_touch"] == stats["touch_hits"] + stats["touch_misses"]


def assert_none_fell(before, after):
    assert {name for name in before if after[name] < before[name]} - LEVELS == set()


def use_every_command(client):
    """Makes 100 plain stores."""
    client.set_many(ITEMS)
    for key in ITEMS:
        token = client.exchange(f"gets {key}\r\n").split()[4].decode()
        assert client.command(f"cas {key} 0 0 1 {token}", "2") == b"STORED"
        assert client.command(f"cas {key} 0 0 1 {token}", "3") == b"EXISTS"
        client.exchange(
            f"cas no{key} 0 0 1 1\r\n4\r\ntouch {key} 0\r\ngat 0 {key} no{key}\r\n"
            f"incr {key} 1\r\ndecr no{key} 1\r\ndelete no{key}\r\nget no{key}\r\n"
        )


def total_items(servers):
    return sum(server.stat("total_items") for server in servers.values())


def test_figures_agree_on_every_proxy(start_proxy, fleet, connect):
    busy, idle = (start_proxy(fleet, pool=PATIENT) for _ in range(2))
    use_every_command(connect(busy))
    stats = figures(connect(busy))
    assert_agree(stats)
    assert [stats[f"cas_{end}"] for end in ("hits", "misses", "badval")] == [100] * 3
    assert (sets(stats), stats["cmd_touch"]) == (100, 300)

    busy.restart()
    for proxy in (idle, busy):
        stats = figures(connect(proxy))
        assert_agree(stats)
        assert stats["cmd_set"] == stats["cmd_touch"] == 0


def test_copies_are_not_counted_as_sets(start_proxy, fleet, connect):
    client = connect(start_proxy(fleet, pool=PATIENT | {"replicas": 2}))
    client.set_many(ITEMS)
    stats = figures(client)
    assert (sets(stats), stats["curr_items"]) == (100, 200)


@pytest.mark.needs("meta")
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_cas_or_touch_counts_once(start_proxy, fleet, connect, replicas):
    client = connect(start_proxy(fleet, pool=PATIENT | {"replicas": replicas}))
    token = client.command("ms k 1 c", "1").decode().removeprefix("HD c")
    replies = [client.command(f"ms {key} 1 C{token}", "2") for key in ("k", "k", "absent")]
    assert replies == [b"HD", b"EX", b"NF"]
    client.exchange("touch k 0\r\ntouch absent 0\r\n")
    stats = figures(client)
    assert (stats["cmd_set"], stats["cmd_touch"]) == (4, 2)
    for name in "cas_hits", "cas_badval", "cas_misses", "touch_hits", "touch_misses":
        assert stats[name] == 1, name


def test_figures_agree_when_requests_fail(start_proxy, connect):
    nobody = f"127.0.0.1:{free_port()}"
    client = connect(start_proxy([nobody], pool={"prefix": "key"}))
    client.exchange("get key other\r\ntouch key 0\r\ncas key 0 0 1 1\r\n1\r\nme key\r\n")
    stats = figures(client)
    assert_agree(stats)
    assert stats["curr_items"] == stats["total_items"] == 0


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_silent_server_counts_as_it_last_did(start_proxy, fleet, connect, fault):
    proxy = start_proxy(fleet, pool=PATIENT)
    client = connect(proxy)
    use_every_command(client)
    before, settings = figures(client), client.stats("settings")
    proxy.reload(pool={"timeout": "200ms"})
    getattr(fleet["b"], fault)()

    def is_down():
        assert_none_fell(before, figures(client))
        return f"{fleet['b'].address} is down" in proxy.log

    wait_until(is_down)

    after = figures(client)
    assert_none_fell(before, after)
    for name in "total_items", "curr_items", "bytes", "limit_maxbytes":
        assert after[name] == before[name], name
    assert client.stats("settings")["maxbytes"] == settings["maxbytes"]


@pytest.mark.parametrize("stores", [1, 500], ids=["fewer than before", "more than before"])
def test_a_restarted_server_adds_to_its_earlier_counts(client, fleet, connect, stores):
    use_every_command(client)
    earlier = 0
    for _ in range(2):
        before = figures(client)
        earlier += fleet["b"].stat("total_items")
        fleet["b"].restart()
        connect(fleet["b"]).set_many({f"new{number}": "1" for number in range(stores)})
        wait_until(lambda: fleet["b"].get("mcring:map:default"), "the map, which counts too")
        wait_until(lambda: figures(client)["total_items"] == earlier + total_items(fleet))
        assert_none_fell(before, figures(client))


def test_a_restart_under_the_same_pid_is_noticed(start_scripted, start_proxy, connect):
    """As in a container."""
    replies = [(100, 1000, 5), (101, 1001, 6), (2, 1010, 7)]

    def script(peer):
        for uptime, time, evictions in replies:
            assert peer.request_line() == b"stats"
            peer.send(
                f"STAT pid 1\r\nSTAT uptime {uptime}\r\nSTAT time {time}\r\n"
                f"STAT evictions {evictions}\r\nSTAT bytes lots\r\nSTAT\r\nEND\r\n"
            )
        peer.read_to_end()

    client = connect(start_proxy([start_scripted(script)], pool=PATIENT))
    assert [figures(client)["evictions"] for _ in replies] == [5, 6, 13]


def test_a_reset_on_a_server_takes_nothing_away(client, fleet, connect):
    use_every_command(client)
    before = figures(client)
    direct = connect(fleet["b"])
    assert direct.command("stats reset") == b"RESET"
    direct.set("new", "1")
    after = figures(client)
    assert_none_fell(before, after)
    assert after["total_items"] == before["total_items"] + 1


def test_a_reset_restarts_the_counts_of_its_port_and_no_others(start_proxy, fleet, connect):
    own = f"127.0.0.1:{free_port()}"
    listen = ["{listen}", f"{own} pool=main"]
    proxy = start_proxy(fleet, proxy={"listen": listen}, pool=PATIENT, admin=True)
    with proxy.client() as plain, Client(own) as client:
        use_every_command(client)
        hits, before = proxy.metric("mcring_hits_total"), figures(plain)
        assert client.command("stats reset") == b"RESET"
        after = figures(client)
        counts = "cmd_get cmd_set get_hits cas_hits decr_misses incr_hits total_connections".split()
        assert all(before[name] > 0 and after[name] == 0 for name in counts), after
        assert (after["curr_connections"], after["bytes"] > 0) == (1, True)
        assert_none_fell(before, figures(plain))
        assert sum(server.stat("incr_hits") for server in fleet.values()) == before["incr_hits"]

        assert plain.command("stats reset") == b"RESET"
        for rounds, step in enumerate([lambda: None, proxy.hang_up, lambda: upgrade(proxy)], 1):
            step()
            client.exchange("set n 0 0 1\r\n1\r\nincr n 1\r\nget n\r\n")
            for stats in figures(client), figures(plain):
                assert (stats["get_hits"], stats["incr_hits"]) == (rounds, rounds)
            assert proxy.metric("mcring_hits_total") == hits + rounds


def test_a_removed_server_keeps_its_counts_and_is_not_counted_twice(proxy, client, fleet):
    use_every_command(client)
    before = figures(client)

    proxy.reload({name: fleet[name] for name in "ac"})
    proxy.wait_for_log("hand-over finished")
    without = figures(client)
    assert_none_fell(before, without)
    assert without["limit_maxbytes"] == 2 * 256 * MIB
    wait_until(lambda: fleet["b"].stat("curr_connections") == 1, "the proxy to let go")

    proxy.reload(fleet)
    assert_none_fell(without, figures(client))
    wait_until(lambda: figures(client)["total_items"] == total_items(fleet))


def test_two_names_of_one_server_count_once(start_memcached, start_proxy, connect):
    server = start_memcached()
    text = (
        f"[proxy]\nlisten = {{listen}}\n[pool a]\ntimeout = 20s\nserver = {server.address}\n"
        f"[pool b]\ntimeout = 20s\nprefix = key1\nserver = localhost:{server.port}\n"
    )
    client = connect(start_proxy(text=text))
    client.set_many(ITEMS)
    stats = figures(client)
    assert stats["curr_items"] == len(ITEMS) <= stats["total_items"] <= server.stat("total_items")
    assert int(client.stats("settings")["maxbytes"]) == stats["limit_maxbytes"] == 256 * MIB


@pytest.mark.threads
def test_workers_that_ask_at_once_count_nothing_twice(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, proxy={"threads": 4}, pool=PATIENT)

    def store_and_ask(client):
        before = figures(client)
        for key in 2 * list(ITEMS):
            client.set(key, "1")
            after = figures(client)
            assert_none_fell(before, after)
            before = after

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(store_and_ask, [connect(proxy) for _ in range(8)]))
    assert figures(connect(proxy))["total_items"] == total_items(fleet) >= 1600


def test_settings_of_equal_servers_are_their_own(client, fleet, connect):
    settings, own = client.stats("settings"), connect(fleet["a"]).stats("settings")
    assert int(settings.pop("maxbytes")) == 3 * int(own["maxbytes"])
    assert settings.pop("num_threads") == "2"
    del settings["maxconns"]
    assert settings == {name: own[name] for name in settings}
    assert {"item_size_max", "evictions", "growth_factor", "warm_max_factor"} <= set(settings)


@pytest.mark.parametrize(
    "options, name, value",
    [
        ("-I 512k", "item_size_max", str(512 << 10)),
        ("-I 2m", "item_size_max", str(MIB)),
        ("-C", "cas_enabled", "no"),
        ("-F", "flush_enabled", "no"),
        ("-M", "evictions", "off"),
        ("-m 64", "maxbytes", str((2 * 256 + 64) * MIB)),
        ("-f 1.08", "growth_factor", "1.08"),
    ],
)
def test_settings_hold_for_every_server(
    start_memcached, start_proxy, connect, options, name, value
):
    servers = [start_memcached(), start_memcached(*options.split()), start_memcached()]
    assert connect(start_proxy(servers, pool=PATIENT)).stats("settings")[name] == value


def test_settings_obey_the_proxys_own_limits(proxy, client):
    proxy.reload(proxy={"max_value_size": "1k", "flush_all": "no"})
    settings = client.stats("settings")
    assert (settings["item_size_max"], settings["flush_enabled"]) == ("1024", "no")


def test_settings_without_any_server_are_the_proxys(start_proxy, connect):
    proxy = start_proxy([f"127.0.0.1:{free_port()}"], proxy={"max_clients": 9})
    assert connect(proxy).stats("settings") == {
        "maxconns": "9",
        "num_threads": "2",
        "verbosity": "0",
        "binding_protocol": "auto-negotiate",
        "item_size_max": str(64 * MIB),
        "cas_enabled": "yes",
        "flush_enabled": "yes",
    }
