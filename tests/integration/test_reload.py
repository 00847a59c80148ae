"""SIGHUP swaps the whole configuration, and no client notices."""

import itertools
import re
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MCRING, Process, free_port, wait_until
from resizing import NO_HANDOVER, Laggard, SlowPath, pick

KEYS = [f"key{number}" for number in range(300)]


def assert_placed_by_the_file(proxy, client, servers):
    client.set_many(dict.fromkeys(KEYS, mark := str(len(proxy.log))))
    owners = proxy.locate(KEYS)
    for name, server in servers.items():
        with server.client() as direct:
            held = {key for key, value in direct.get_many(KEYS).items() if value == mark.encode()}
        assert held == {key for key in KEYS if owners[key] == name}


@pytest.mark.needs("meta")
def test_an_added_server_takes_its_share(proxy, client, fleet, start_memcached):
    client.set_many(dict.fromkeys(KEYS, "old"))
    grown = fleet | {"newcomer": start_memcached()}
    since = len(proxy.log)

    line = proxy.reload(grown)

    assert "reloaded" in line and "newcomer" in line
    assert 23 < float(re.search(r"([\d.]+)%", line)[1]) < 27
    assert proxy.log[since:].count("reloaded") == 1
    assert client.get_many(KEYS) == dict.fromkeys(KEYS, b"old")
    assert_placed_by_the_file(proxy, client, grown)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[pool main]\nserver = 127.0.0.1:1\ntimeuot = 1s\nlease = 1s\n", "mcring.ini:3: "),
        ("[pool main]\n", "mcring.ini:1: "),
        ("", "mcring.ini"),
        (None, "No such file"),
    ],
    ids=["misspelt", "no server", "empty", "missing"],
)
def test_a_bad_file_changes_nothing(proxy, client, text, cause):
    client.set_many(dict.fromkeys(KEYS, "kept"))
    since = len(proxy.log)
    if text is None:
        proxy.path.unlink()
    else:
        proxy.write_config(text)

    assert "reload failed" in proxy.hang_up()

    assert cause in proxy.log[since:]
    assert client.get_many(KEYS) == dict.fromkeys(KEYS, b"kept")
    assert "reloaded" in proxy.reload()


def test_a_server_that_stays_keeps_its_connections(start_proxy, start_memcached, connect):
    server = start_memcached()
    proxy = start_proxy({"a": server}, proxy={"threads": 1}, pool={"timeout": "20s"})
    client, direct = connect(proxy), connect(server)
    client.set_many(dict.fromkeys(KEYS, "x"))
    wait_until(lambda: direct.stats()["curr_connections"] == "3", "the worker and the janitor")

    def peers():
        return {value for name, value in direct.stats("conns").items() if name.endswith(":addr")}

    before = peers()

    for name in ("a", "renamed"):
        proxy.reload({name: server, "b": start_memcached()})
        client.set_many(dict.fromkeys(KEYS, "x"))

    assert peers() >= before


def test_a_removed_server_answers_what_it_was_sent(start_proxy, fleet, cleanup, connect):
    path = cleanup.enter_context(SlowPath(fleet["c"]))
    proxy = start_proxy({"c": path}, pool=NO_HANDOVER | {"timeout": "1m"})
    client = connect(proxy)
    client.set("key", "late")
    hold = path.catch("^get key", client, "get key\r\n")

    proxy.reload({"a": fleet["a"]})
    proxy.wait_for_log("hand-over finished")
    assert connect(proxy).get("key") is None
    hold.release()

    assert client.read_values() == [(b"key", b"late")]


@pytest.mark.parametrize("handover", ["off", "200ms"])
def test_connections_to_a_removed_server_close(start_proxy, fleet, connect, handover):
    proxy = start_proxy(fleet, pool={"handover": handover, "timeout": "3s"})
    client = connect(proxy)
    client.set_many(dict.fromkeys(KEYS, "x"))
    direct = connect(fleet["c"])
    proxy.reload({"a": fleet["a"], "b": fleet["b"]})
    wait_until(lambda: direct.stats()["curr_connections"] == "1", "the proxy to let go")


@pytest.mark.parametrize("setting", ["threads", "pid_file"])
def test_some_settings_need_a_restart_and_the_rest_applies(proxy, client, fleet, tmp_path, setting):
    running = proxy.proxy_settings.get(setting)
    changed = {"threads": 3, "pid_file": tmp_path / "pid"}[setting]
    del fleet["c"]

    for warnings in (1, 2):
        assert "reloaded" in proxy.reload(fleet, proxy={setting: changed})
        assert proxy.log.count(f"`{setting}` needs a restart") == warnings
    assert_placed_by_the_file(proxy, client, fleet)

    proxy.reload(proxy={setting: running})
    assert proxy.log.count("needs a restart") == 2


def test_reordering_listen_needs_no_restart(start_proxy, fleet):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    proxy = start_proxy(fleet, proxy={"listen": addresses})
    proxy.reload(proxy={"listen": addresses[::-1]})
    assert "restart" not in proxy.log


def test_the_log_level_follows_the_file(start_proxy, fleet):
    proxy = start_proxy(fleet, proxy={"log_level": "error"})
    assert "reloaded" in proxy.reload(proxy={"log_level": "info"})
    assert "serving" not in proxy.log


def test_without_a_file_there_is_nothing_to_reload(cleanup, start_memcached, connect):
    address = f"127.0.0.1:{free_port()}"
    argv = [MCRING, "-s", start_memcached().address, "-l", address]
    proxy = cleanup.enter_context(Process(argv, address))
    proxy.signal(signal.SIGHUP)
    proxy.wait_for_log("nothing to reload")
    assert connect(proxy).set("k", "v") == b"STORED"


def test_the_last_of_a_burst_of_signals_wins(proxy, client, fleet, start_memcached):
    client.set("first", "x")
    for weight in range(1, 30):
        proxy.servers = fleet | {"a": f"{fleet['a'].address} weight={weight}"}
        proxy.write_config()
        proxy.signal(signal.SIGHUP)
    proxy.servers = grown = fleet | {"newcomer": start_memcached()}
    proxy.write_config()
    proxy.signal(signal.SIGHUP)
    line = proxy.wait_for_log("newcomer")
    proxy.wait_for_log("the change is in force", since=proxy.log.index(line))
    assert_placed_by_the_file(proxy, client, grown)


def test_every_request_to_the_admin_port_gets_its_answer(start_proxy, fleet):
    proxy = start_proxy(fleet, admin=True)
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: proxy.http("/reload", "POST"), range(32)))
    assert [response.status for response in responses] == [200] * 32


def test_100_reloads_under_load(proxy, fleet, start_memcached, start_load):
    spare = start_memcached()
    fleets = itertools.cycle(
        [
            fleet | {"d": spare},
            {"a": fleet["a"], "d": spare},
            fleet | {"b": f"{fleet['b'].address} weight=2.5"},
            fleet | {"c": spare},
            fleet,
        ]
    )
    reloads_under_load = 0
    while reloads_under_load < 100:
        stored = fleet["a"].stat("cmd_set")
        loads = [
            start_load(proxy.port, "-c 8 -d 8 -k 2000 -s 30 -t 2"),
            start_load(proxy.port, "-c 4 -w 20 -k 2000 -t 2"),
        ]
        wait_until(lambda: fleet["a"].stat("cmd_set") > stored, "the load to start")
        while all(load.running for load in loads):
            assert "reloaded" in proxy.reload(next(fleets), wait=reloads_under_load % 12 == 0)
            reloads_under_load += 1
        for result in (load.result() for load in loads):
            assert (result["errors"], result["wrong"]) == (0, 0)
            assert result["keys"] > result["misses"]


def test_reloads_that_come_faster_than_rounds_hold_up_no_request(
    start_proxy, fleet, cleanup, connect
):
    slow = cleanup.enter_context(Laggard(fleet["c"], lag=0.09))
    slow.lags.set()
    servers = fleet | {"c": slow}
    proxy = start_proxy(servers, pool={"timeout": "1h"}, lease="1s", awaits_map=False)
    client, files = connect(proxy), itertools.cycle([pick(servers, "ac"), servers])

    def reload_until(condition, what):
        wait_until(lambda: proxy.reload(next(files), wait=False) and condition(), what)

    for lease in ("the first lease", "a later lease"):
        client.send("get absent\r\n")
        reload_until(lambda: select.select([client.socket], [], [], 0)[0], lease)
        assert client.read_line() == b"END"
        lapses_at = time.monotonic() + 1
        reload_until(lambda: time.monotonic() > lapses_at, "that lease to end")


@pytest.mark.needs("meta")
def test_no_worker_reads_by_the_old_ring_once_another_has_written_by_the_new(
    start_proxy, start_memcached, connect
):
    servers = [start_memcached(), start_memcached()]
    proxy = start_proxy(servers[:1], proxy={"threads": 32}, pool={"timeout": "20s"})
    # One for each worker. The writer's is the first to be told of a reload, the reader's the last.
    writer, *_, reader = clients = [connect(proxy) for _ in range(32)]
    for client in clients:
        client.command("version")
    values = map(str, itertools.count())
    writer.set("key", "first")
    for owner in servers[::-1] * 3:
        proxy.servers, since = [owner], len(proxy.log)
        proxy.write_config()
        proxy.signal(signal.SIGHUP)
        while "hand-over finished" not in proxy.log[since:]:
            assert writer.set("key", value := next(values)) == b"STORED"
            assert reader.get("key") == value.encode()


@pytest.mark.memory
def test_old_rings_are_freed(proxy):
    proxy.reload(pool={"vnodes": 50_000})  # over a megabyte a ring
    before = proxy.memory_mib("VmRSS")
    for _ in range(60):
        proxy.reload()
    wait_until(lambda: proxy.memory_mib("VmRSS") < before + 20, "memory to come back")
