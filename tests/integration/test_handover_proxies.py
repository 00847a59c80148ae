"""Several proxies over one fleet, which take a change at different moments."""

import random

import pytest
from resizing import (
    HANDOVER,
    SWEEP,
    assert_on_owners_alone,
    numbered,
    pick,
    progress,
    resize,
    wait_for_sweep,
)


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
def files(tmp_path, servers):
    """The old and the new placement, each with the path of a file that has it."""
    placements = {}
    for name, names in {"old": "abc", "new": "bcde"}.items():
        path = tmp_path / f"{name}.ini"
        lines = (f"server = {servers[each].address} name={each}\n" for each in names)
        path.write_text("[pool main]\n" + "".join(lines))
        placements[name] = pick(servers, names), path
    return placements


@pytest.mark.parametrize("restarts", [False, True], ids=["reloaded", "restarted"])
def test_three_passes_roll_a_change_over_many(start_proxy, servers, files, restarts):
    (old, old_path), (new, new_path) = files.values()
    proxies = [start_proxy(old, pool=SWEEP, admin=True) for _ in range(2)]
    application = Application(proxies)
    for lines, other in (old, new_path), (new, old_path):
        for proxy in proxies:
            resize(proxy, lines, proxy={"handover_with": other})
            if restarts:
                proxy.restart()
            application.work()
            state = progress(proxy)
            assert (state["held_open"], state["sweep"]["state"]) == (True, "off")

    for proxy in proxies:
        resize(proxy, proxy={"handover_with": None})
        wait_for_sweep(proxy)
        application.work()
    assert_on_owners_alone(proxies[0], servers, application.items)
    application.check()


def test_a_rollout_can_be_turned_back_halfway(start_proxy, files):
    (old, old_path), (new, new_path) = files.values()
    first, second = proxies = [start_proxy(old, pool=HANDOVER) for _ in range(2)]
    application = Application(proxies)
    for proxy, lines, other in [
        *((first, old, new_path), (second, old, new_path), (first, new, old_path)),
        *((first, old, new_path), (first, old, None), (second, old, None)),
    ]:
        resize(proxy, lines, proxy={"handover_with": other})
        application.work()
    application.check()


def test_a_proxy_that_restarts_in_a_handover_is_given_the_old_file(start_proxy, files):
    (old, old_path), (new, _) = files.values()
    proxies = [start_proxy(old, pool=HANDOVER, admin=True) for _ in range(2)]
    application = Application(proxies)
    for proxy in proxies:
        resize(proxy, new)
    application.work()

    proxies[1].proxy_settings["handover_with"] = old_path
    proxies[1].write_config()
    proxies[1].restart()
    application.work()
    resize(proxies[1], proxy={"handover_with": None})
    assert (progress(proxies[1])["phase"], progress(proxies[1])["held_open"]) == ("moving", False)
    application.work()
    application.check()


def test_a_proxy_that_has_not_reloaded_misses_what_another_has_written(start_proxy, connect, files):
    (old, _), (new, _) = files.values()
    early, late = (start_proxy(old, pool=HANDOVER) for _ in range(2))
    connect(late).set_many(numbered(300))
    resize(early, new)
    items = numbered(300, "new")
    connect(early).set_many(items)

    found = connect(late).get_many(items)
    assert 0 < len(found) < len(items) and found == pick(items, found)
    resize(late, new)
    # It cannot tell the other's writes from old copies on the servers that it knew before.
    owners = late.locate(items)
    on_newcomers = [key for key, owner in owners.items() if owner not in old]
    hits = connect(late).get_many(items)
    assert hits == pick(items, hits) and set(hits) == {*found, *on_newcomers}


def test_two_proxies_sweep_at_once(start_proxy, connect, servers, files):
    (old, _), (new, _) = files.values()
    proxies = [start_proxy(old, pool=HANDOVER, admin=True) for _ in range(2)]
    items = numbered(20_000)
    connect(proxies[0]).set_many(items)
    # Both take their watermarks first, or the later would hide what the earlier has moved.
    for proxy in proxies:
        resize(proxy, new)
        assert not connect(proxy).get_many(numbered(200, prefix="absent"))
    for server in old.values():
        server.freeze()
    for proxy in proxies:
        resize(proxy, pool=SWEEP)
    for server in old.values():
        server.thaw()
    for proxy in proxies:
        wait_for_sweep(proxy)

    found = connect(proxies[0]).get_many(items)
    assert len(found) >= 0.999 * len(items) and found == pick(items, found)
    assert_on_owners_alone(proxies[0], servers, found)
    assert sum(server.stat("curr_items") for server in servers.values()) == len(found)
    assert all(progress(proxy)["keys_moved"] > 0 for proxy in proxies)
