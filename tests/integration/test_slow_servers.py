"""One slow server delays only the requests that cannot do without it."""


import pytest
from grouping import read_all, write_all
from harness import wait_until
from resizing import HANDOVER, SWEEP, Laggard, numbered, pick, resize

pytestmark = pytest.mark.needs("meta")

ITEMS = numbered(300)


@pytest.fixture
def slow(cleanup, fleet):
    return cleanup.enter_context(Laggard(fleet["c"]))


def reads_reach(proxy, way, keys=ITEMS):
    with way.watch() as was_reached:
        assert read_all(proxy, keys) == pick(ITEMS, ITEMS.keys() & keys)
        return was_reached()


def test_reads_avoid_a_slow_replica_until_it_recovers(start_proxy, fleet, slow, connect):
    proxy = start_proxy(fleet | {"c": slow}, pool={"replicas": 2, "timeout": "4s"}, lease="1s")
    write_all(proxy, ITEMS)
    assert reads_reach(proxy, slow)
    slow.lags.set()
    wait_until(lambda: not reads_reach(proxy, slow), "reads to go elsewhere")
    absent = numbered(100, prefix="key-absent")
    wait_until(lambda: not reads_reach(proxy, slow, absent), "misses to go elsewhere")

    client, [key] = connect(proxy), proxy.keys_on("c")
    token = client.command(f"mg {key} c")[4:].decode()
    assert client.command(f"cas {key} 0 0 {len(ITEMS[key])} {token}", ITEMS[key]) == b"STORED"
    slow.lags.clear()
    wait_until(lambda: reads_reach(proxy, slow), "reads to come back")


def test_a_healthy_pool_reads_each_key_once(start_proxy, fleet):
    proxy = start_proxy(fleet, pool={"replicas": 2, "timeout": "1m"}, admin=True)
    write_all(proxy, ITEMS)
    before = proxy.metric("mcring_server_requests_total")
    assert read_all(proxy, ITEMS) == ITEMS
    assert proxy.metric("mcring_server_requests_total") - before == len(ITEMS)


def test_a_slow_server_that_is_leaving_gets_only_its_own_keys(start_proxy, fleet, slow):
    proxy = start_proxy(fleet | {"c": slow}, pool=HANDOVER, admin=True, lease="1s")
    write_all(proxy, ITEMS)
    others = pick(ITEMS, [key for key, name in proxy.locate(ITEMS).items() if name != "c"])
    slow.lags.set()
    resize(proxy, pick(fleet, "ab"))
    with slow.watch() as was_reached:
        write_all(proxy, others)
        assert read_all(proxy, others) == others
        assert not was_reached()

    proxy.reload(pool=SWEEP)
    proxy.wait_for_log("safe to switch off", timeout=120)
    assert read_all(proxy, ITEMS) == ITEMS
    with slow.watch() as was_reached:
        write_all(proxy, ITEMS)
        assert not was_reached()
