"""Several proxies over one fleet, which take a change at different moments."""

import random

import pytest
from harness import wait_until
from resizing import (
    HANDOVER,
    SWEEP,
    SlowPath,
    answers_soon,
    assert_on_owners_alone,
    numbered,
    pick,
    progress,
    resize,
    wait_for_sweep,
)

MOVED = "mcring_handover_moved_keys_total"


@pytest.fixture
def servers(start_memcached):
    return {name: start_memcached() for name in "abcde"}


class Application:
    """Works through any of the proxies, and expects of them just what one memcached would do."""

    def __init__(self, proxies):
        self.proxies, self.random = proxies, random.Random(1)
        self.items = {f"key{number}": b"%d" % number for number in range(1500)}
        self.keys = list(self.items)
        with proxies[0].client() as client:
            client.set_many(self.items)

    def write(self, client, key):
        verb = self.random.choice(["set", "add", "delete", "incr"])
        value = b"%d" % self.random.randrange(10**8, 9 * 10**8)
        if verb == "delete":
            assert client.delete(key) == (b"DELETED" if self.items.pop(key, 0) else b"NOT_FOUND")
        elif verb == "incr" and key in self.items:
            self.items[key] = b"%d" % (int(self.items[key]) + 1)
            assert client.command(f"incr {key} 1") == self.items[key]
        elif verb == "add" and key in self.items:
            assert client.set(key, value, verb="add") == b"NOT_STORED"
        else:
            assert client.set(key, value) == b"STORED"
            self.items[key] = value

    def work(self):
        with self.proxies[0].client() as first, self.proxies[1].client() as second:
            for key in self.random.sample(self.keys, 100) * 2:
                client = self.random.choice([first, second])
                if self.random.random() < 0.5:
                    self.write(client, key)
                else:
                    assert client.get(key) == self.items.get(key)

    def check(self):
        for proxy in self.proxies:
            with proxy.client() as client:
                assert client.get_many(self.keys) == self.items


@pytest.fixture
def old(servers):
    return pick(servers, "abc")


@pytest.fixture
def new(servers):
    return pick(servers, "bcde")


@pytest.fixture
def start(start_proxy, old):
    """Two proxies. Their lease is long enough for a busy machine to void no write."""
    return lambda pool: [start_proxy(old, pool=pool, admin=True, lease="500ms") for _ in range(2)]


def restart(proxy, servers):
    proxy.servers = servers
    proxy.write_config()
    proxy.restart()


@pytest.mark.parametrize("restarts", [False, True], ids=["reloaded", "restarted"])
def test_a_change_is_rolled_over_many(start, servers, new, restarts):
    proxies = start(SWEEP)
    application = Application(proxies)
    for proxy in proxies:
        assert progress(proxy) is None
        restart(proxy, new) if restarts else proxy.reload(new, wait=False)
        application.work()
    while not all("hand-over finished" in proxy.log for proxy in proxies):
        application.work()
    assert_on_owners_alone(proxies[0], servers, application.items)
    application.check()


def test_a_rollout_can_be_turned_back_halfway(start, servers, old, new):
    proxies = start(HANDOVER)
    application = Application(proxies)
    for lines in new, old:
        proxies[0].reload(lines, wait=False)
        application.work()
    application.check()
    assert not servers["d"].keys() and "hand-over" not in proxies[0].log + proxies[1].log


def test_a_proxy_that_restarts_in_a_handover_goes_on_with_it(start, new):
    proxies = start(HANDOVER)
    application = Application(proxies)
    proxies[0].reload(new, wait=False)
    resize(proxies[1], new)
    application.work()

    proxies[1].restart()
    application.work()
    assert progress(proxies[1])["phase"] == "moving"
    application.check()


def test_one_proxy_sweeps_and_another_takes_over_from_it(start, connect, servers, new):
    proxies = start(SWEEP)
    items = numbered(12_000)
    connect(proxies[0]).set_many(items)
    for proxy in proxies:
        proxy.reload(new, wait=False)
    [leader] = wait_until(lambda: [p for p in proxies if p.metric(MOVED) > 100], "the sweep")
    leader.kill()
    [other] = set(proxies) - {leader}
    wait_for_sweep(other)
    assert connect(other).get_many(items) == items
    assert_on_owners_alone(other, servers, items)


@pytest.mark.parametrize("evicting", ["a", "b"], ids=["old owner", "new owner"])
def test_a_delete_waits_for_a_copy_whose_lock_one_server_has_evicted(
    start_proxy, connect, cleanup, servers, evicting
):
    way = cleanup.enter_context(SlowPath(servers["b"]))
    proxies = [start_proxy(pick(servers, "a"), pool=HANDOVER, admin=True) for _ in range(2)]
    mover, deleter = map(connect, proxies)
    mover.set("key", "old")
    proxies[0].reload({"b": way}, wait=False)
    resize(proxies[1], {"b": way})
    wait_until(lambda: (progress(proxies[0]) or {}).get("phase") == "moving")

    copy = way.catch("^ms key ", mover, "get key\r\n")
    locks = [key for key in servers[evicting].keys(own=True) if key.startswith("mcring:lock:")]
    assert [connect(servers[evicting]).delete(key) for key in locks] == [b"DELETED"]
    deleter.send("delete key\r\n")
    assert not answers_soon(deleter)
    copy.release()
    assert deleter.read_line() == b"DELETED"
    assert deleter.get("key") is None
