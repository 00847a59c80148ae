"""What Prometheus's memcached_exporter needs of `stats` in order to report `memcached_up 1`."""

import re

import pytest

# It reports the target as down if one of these is missing...
REQUIRED = "cmd_set cas_hits cas_misses cas_badval".split()
# ...and leaves out a metric for each of these. Those about memcached's own LRU are not listed.
USUAL = (
    "uptime time cmd_flush bytes limit_maxbytes curr_items total_items evictions reclaimed"
    " bytes_read bytes_written curr_connections total_connections rejected_connections"
    " accepting_conns"
).split() + [
    f"{verb}_{end}" for verb in "get delete incr decr touch".split() for end in ("hits", "misses")
]


def test_stats_has_the_fields_that_it_parses(client):
    stats = client.stats()
    assert [name for name in REQUIRED + USUAL if not stats.get(name, "").isdigit()] == []
    for name in ("rusage_user", "rusage_system"):
        assert re.fullmatch(r"\d+\.\d{6}", stats[name])


def test_stats_settings_has_the_connection_limit(client):
    settings = client.stats("settings")
    assert int(settings["maxconns"]) > 0
    assert [value for value in settings.values() if len(value.split(" ")) > 2] == []


@pytest.mark.parametrize("group", ["slabs", "items"])
def test_slab_classes_are_numbers(client, group):
    client.set("k", "v")
    names = client.stats(group)
    assert [name for name in names if not re.fullmatch(r"((items:)?\d+:)?\w+", name)] == []
