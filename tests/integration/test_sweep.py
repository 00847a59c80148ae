"""The sweep moves what nobody reads, and leaves nothing behind."""

import time

import pytest
from harness import wait_until
from resizing import (
    HANDOVER,
    SWEEP,
    SlowPath,
    assert_on_owners_alone,
    holders,
    numbered,
    outcome,
    pick,
    progress,
    resize,
    wait_for_sweep,
)

ITEMS = numbered(600)


@pytest.fixture
def proxy(start_proxy, fleet):
    proxy = start_proxy(pick(fleet, "ab"), pool=SWEEP, admin=True)
    with proxy.client() as client:
        client.set_many(ITEMS)
    return proxy


def wait_for_all_but_one(proxy):
    wait_until(lambda: progress(proxy)["sweep"]["servers_swept"] == 1)
    sweep = progress(proxy)["sweep"]
    assert (sweep["state"], sweep["servers_to_sweep"]) == ("running", 2)


def test_without_it_unread_keys_stay_behind(proxy, fleet):
    before = holders(fleet, ITEMS)
    resize(proxy, pick(fleet, "c"), pool={"sweep": "no", "handover": "300ms"})
    wait_until(lambda: progress(proxy) is None)
    assert holders(fleet, ITEMS) == before


def test_it_can_be_turned_on_during_a_handover(proxy, fleet):
    resize(proxy, fleet, pool={"sweep": "no"})
    resize(proxy, pool={"sweep": "yes"})
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, fleet, ITEMS)


def test_a_swept_server_is_announced_and_may_go(proxy, client, fleet):
    gone = fleet.pop("b")
    resize(proxy, fleet)
    proxy.wait_for_log(f"server {gone.address} is safe to switch off")
    assert "pool main: sweep done" in proxy.log
    assert outcome(proxy)["sweep"]["state"] == "done"
    assert proxy.metric("mcring_sweep_scanned_keys_total") >= len(ITEMS)
    gone.kill()
    assert client.get_many(ITEMS) == ITEMS
    client.set_many(ITEMS)
    assert proxy.metric("mcring_missed_writes_bytes") == 0

    resize(proxy, pick(fleet, "c"))
    proxy.wait_for_log(f"server {fleet['a'].address} is safe to switch off")
    assert client.get_many(ITEMS) == ITEMS


def test_keys_that_the_server_never_owned_are_left_alone(proxy, client, connect, fleet):
    strays = proxy.keys_on("a", 50, prefix="stray")
    connect(fleet["b"]).set_many(dict.fromkeys(strays, "another program's"))
    resize(proxy, pick(fleet, "ac"))
    wait_for_sweep(proxy)
    assert fleet["b"].keys() == set(strays)
    assert client.get_many(strays) == {}


def test_an_old_copy_never_replaces_the_new_owners(proxy, client, connect, fleet):
    newer = numbered(len(ITEMS), "new")
    resize(proxy, pick(fleet, "c"), pool=HANDOVER)
    connect(fleet["c"]).set_many(newer)
    resize(proxy, pool=SWEEP)
    wait_for_sweep(proxy)
    assert client.get_many(ITEMS) == newer
    assert_on_owners_alone(proxy, fleet, ITEMS)


def test_it_waits_for_a_busy_crawler(proxy, connect, fleet):
    control = connect(fleet["a"])
    # The crawler rests for a second after every thousand items, or buckets in older servers.
    control.set_many({f"filler{number}": "" for number in range(20_000)})
    assert control.command("lru_crawler sleep 1000000") == b"OK"
    connect(fleet["a"]).send("lru_crawler metadump hash\r\n")
    wait_until(lambda: control.stats()["lru_crawler_running"] == "1")
    resize(proxy, fleet)
    wait_for_all_but_one(proxy)
    assert control.command("lru_crawler sleep 0") == b"OK"
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, fleet, ITEMS)
    assert "but refuses" not in proxy.log


def test_it_goes_on_once_the_crawler_is_enabled(proxy, connect, fleet):
    control = connect(fleet["a"])
    assert control.command("lru_crawler disable") == b"OK"
    resize(proxy, fleet)
    proxy.wait_for_log(f"{fleet['a'].address}, which has keys to hand over, but refuses")
    wait_for_all_but_one(proxy)
    assert control.command("lru_crawler enable") == b"OK"
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, fleet, ITEMS)


def test_a_server_that_allows_no_dump_is_reported(start_proxy, start_memcached, connect, fleet):
    secretive = start_memcached("-X")
    proxy = start_proxy([secretive, fleet["a"]], pool=SWEEP, admin=True)
    client = connect(proxy)
    client.set_many(ITEMS)
    resize(proxy, [fleet["b"]])
    proxy.wait_for_log(f"{secretive.address}, which has keys to hand over, but refuses")
    wait_for_all_but_one(proxy)
    assert client.get_many(ITEMS) == ITEMS
    assert "safe to switch off" not in proxy.log

    resize(proxy, pool={"handover": f"{progress(proxy)['seconds_elapsed'] + 1}s"})
    proxy.wait_for_log("the sweep finished 1 of 2 servers")
    assert proxy.log.count("but refuses") == 1


@pytest.mark.parametrize("name", ["a", "c"], ids=["previous owner", "new owner"])
def test_it_loses_nothing_while_a_server_is_away(proxy, fleet, name):
    resize(proxy, fleet, pool=HANDOVER | {"timeout": "200ms"})
    fleet[name].freeze()
    resize(proxy, pool={"sweep": "yes"})
    proxy.wait_for_log(f"{fleet[name].address} is out")
    wait_until(lambda: progress(proxy)["sweep"]["state"] == "running")
    resize(proxy, pool=SWEEP)
    fleet[name].thaw()
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, fleet, ITEMS)


def test_a_removed_server_that_freezes_just_after_the_reload_is_waited_for(proxy, client, fleet):
    proxy.reload(pick(fleet, "ac"), pool={"timeout": "200ms"}, wait=False)
    fleet["b"].freeze()
    proxy.wait_for_log("is down, and has keys to hand over")
    assert "hand-over finished" not in proxy.log
    resize(proxy, pool=SWEEP)
    fleet["b"].thaw()
    proxy.wait_for_log("hand-over finished")
    assert client.get_many(ITEMS) == ITEMS


@pytest.mark.parametrize(
    "name, message",
    [
        ("a", "^mg key1 "),
        ("a", "^md key1 C"),
        ("a", "^HD\r"),
        ("b", "^ms mcring:lock"),
        ("b", "^ms key1 "),
        ("b", "^md mcring:lock"),
    ],
    ids=["fetch", "verify", "its reply", "lock", "copy", "unlock"],
)
def test_no_step_of_a_move_loses_the_item_by_timing_out(
    start_proxy, connect, cleanup, fleet, name, message
):
    paths = {each: cleanup.enter_context(SlowPath(fleet[each])) for each in "ab"}
    proxy = start_proxy(pick(paths, "a"), pool=HANDOVER, admin=True)
    client = connect(proxy)
    client.set_many(ITEMS)
    resize(proxy, pick(paths, "b"))
    hold = paths[name].hold(message, sees_locks=True)
    resize(proxy, pool={"sweep": "yes", "timeout": "300ms"})
    hold.wait()
    time.sleep(0.5)  # no metric counts the timeouts of the sweep
    resize(proxy, pool=SWEEP)
    hold.release()
    proxy.wait_for_log("hand-over finished")
    assert client.get_many(ITEMS) == ITEMS


def test_the_ninth_change_in_a_row_waits_for_it(proxy, connect, fleet):
    control = connect(fleet["a"])
    assert control.command("lru_crawler disable") == b"OK"
    for weight in range(1, 9):
        resize(proxy, [f"{fleet['b'].address} weight={weight}"])
    since = len(proxy.log)
    proxy.reload([fleet["c"]], wait=False)
    began = progress(proxy)["seconds_elapsed"]
    wait_until(lambda: progress(proxy)["seconds_elapsed"] >= began + 3)
    assert "the change is in force" not in proxy.log[since:]
    assert control.command("lru_crawler enable") == b"OK"
    proxy.wait_for_log("the change is in force", since=since)
    assert connect(proxy).get_many(ITEMS) == ITEMS


def test_a_second_change_restarts_it(start_proxy, connect, cleanup, fleet):
    path = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy({"a": path}, pool=SWEEP, admin=True)
    connect(proxy).set_many(ITEMS)
    fetch = path.hold("^mg key")
    resize(proxy, pick(fleet, "b"))
    fetch.wait()
    resize(proxy, pick(fleet, "bc"))
    fetch.release()
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, fleet, ITEMS)


@pytest.mark.parametrize("step", ["^lru_crawler", "^mg key"])
def test_the_proxy_stops_in_the_middle_of_it(start_proxy, connect, cleanup, fleet, step):
    path = cleanup.enter_context(SlowPath(fleet["a"]))
    proxy = start_proxy([path], pool=SWEEP)
    connect(fleet["a"]).set_many(ITEMS)
    hold = path.hold(step)
    resize(proxy, pick(fleet, "b"))
    hold.wait()
    proxy.stop()
    assert "sweep done" not in proxy.log


def test_more_keys_than_its_memory_holds(proxy, client, fleet):
    items = numbered(3000, prefix="k" * 200)
    client.set_many(items)
    resize(proxy, pick(fleet, "bc"), proxy={"memory_limit": "1M"})
    wait_for_sweep(proxy)
    assert_on_owners_alone(proxy, fleet, items | ITEMS)
    assert outcome(proxy)["sweep"]["keys_scanned"] > 4 * len(items)


def test_the_list_of_keys_is_read_even_while_no_move_can_end(start_proxy, connect, cleanup, fleet):
    """memcached holds an item lock while it waits for the reader, and its clients wait for that."""
    items = numbered(40_000, prefix="\xe9" * 100)  # far more than the socket buffers take
    direct = connect(fleet["a"])
    direct.set_many(items)
    path = cleanup.enter_context(SlowPath(fleet["b"]))
    proxy = start_proxy(pick(fleet, "a"), pool=SWEEP, admin=True)
    copy = path.hold("^ms ")
    resize(proxy, [path])
    copy.wait()
    assert len(direct.get_many(items)) == len(items)
    assert progress(proxy)["sweep"]["keys_scanned"] >= len(items)
    copy.release()


def test_it_does_not_wait_for_a_dead_member_without_keys(proxy, client, fleet):
    drained = {"a": fleet["a"], "b": f"{fleet['b'].address} weight=0"}
    resize(proxy, drained)
    proxy.wait_for_log(f"server {fleet['b'].address} is safe to switch off")
    fleet["b"].kill()
    resize(proxy, pick(fleet, "ac"))
    wait_for_sweep(proxy)
    assert client.get_many(ITEMS) == ITEMS
