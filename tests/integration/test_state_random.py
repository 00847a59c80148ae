"""Random outages, reloads, edits and crashes, after each of which no replaced value is served."""

import os
import random

import pytest
from outages import Relay
from resizing import pick, resize
from restarts import STATE, crash, read, start_again

pytestmark = pytest.mark.threads

KEYS = [f"key{number}" for number in range(120)]
QUICK = {"timeout": "50ms", "lease": "50ms"}
SETTINGS = {
    "plain": {"handover": "off", "sweep": "no"},
    "failover": {"failover": "10m"},
    "replicas": {"replicas": 2},
    "handover": {"handover": "1h", "sweep": "yes"},
    "short-handover": {"handover": "200ms", "failover": "10m"},
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("MCRING_SEEDS", 1))))
@pytest.mark.parametrize("settings", SETTINGS)
def test_no_replaced_value_is_served(start_proxy, start_memcached, cleanup, settings, seed):
    chance = random.Random(f"{settings}{seed}")
    relays = {name: cleanup.enter_context(Relay(start_memcached())) for name in "abcd"}
    proxy = start_proxy(relays, proxy=STATE, pool=QUICK | SETTINGS[settings])
    # A write that has failed may or may not have taken effect.
    allowed, hits = {key: set() for key in KEYS}, 0

    def some_servers():
        return pick(relays, sorted(chance.sample("abcd", chance.randint(2, 4))))

    def stop_and_edit():
        proxy.stop()
        start_again(proxy, some_servers())

    events = [
        lambda: crash(proxy),
        lambda: crash(proxy, some_servers()),
        stop_and_edit,
        lambda: resize(proxy, some_servers(), wait=False),
        lambda: relays[chance.choice("abcd")].cut(),
        lambda: [relay.mend() for relay in relays.values()],
    ]
    for step in range(20):
        with proxy.client() as client:
            for key in chance.sample(KEYS, 10):
                value = b"%d" % step if chance.random() < 0.8 else None
                reply = client.set(key, value) if value else client.delete(key)
                if reply.startswith(b"SERVER_ERROR"):
                    allowed[key].add(value)
                else:
                    allowed[key] = {value}
        chance.choice(events)()
        found = read(proxy, KEYS)
        assert not [key for key in found if found[key] not in allowed[key]], f"step {step}"
        hits += len(found)
    assert hits > 0
