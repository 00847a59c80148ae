"""locate, ring, plan and check, for pools with ports of their own."""

import json
import re

import pytest
from harness import run_mcring


@pytest.fixture
def write(tmp_path):
    """Each pool is its servers' numbers, then any settings. `ports` names the pools, or is None."""

    def write(name, ports=("one", "two"), proxy="", **pools):
        lines = ["[proxy]", proxy]
        for number, pool in enumerate(ports, 1):
            lines.append(f"listen = 127.0.0.1:{number}" + (f" pool={pool}" if pool else ""))
        for pool, parts in pools.items():
            lines.append(f"[pool {pool}]")
            lines += [f"server = h:{p} name=s{p}" if isinstance(p, int) else p for p in parts]
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write


def moved(old, new):
    plan = json.loads(run_mcring("plan", "--json", old, new, check=True).stdout)
    return {entry["name"]: round(entry["moved"], 1) for entry in plan["pools"]}


def fingerprint(path):
    return re.search("Fingerprint: (.*)", run_mcring("ring", path, check=True).stdout)[1]


def test_locate_answers_for_a_pools_port(write):
    path = write("a", one=[1], two=[2])
    for pool, line in ("one", "k\ts1\th:1\n"), ("two", "k\ts2\th:2\n"):
        assert run_mcring("locate", "-c", path, "--pool", pool, "k").stdout == line
    result = run_mcring("locate", "-c", path, "k")
    assert result.returncode == 1 and "add --pool NAME" in result.stderr
    result = run_mcring("locate", "-c", path, "--pool", "twoo", "k")
    assert result.returncode == 1 and 'did you mean "two"?' in result.stderr


def test_plan_follows_each_pool(write):
    old = write("old", one=[1], two=[2])
    assert moved(old, old) == {"one": 0, "two": 0}
    assert moved(old, write("new", one=[1, 3], two=[2])) == {"one": 0.5, "two": 0}
    assert moved(old, write("new", ["one"], one=[1])) == {"one": 0, "two": 1}
    assert moved(write("new", [None], one=[1]), old) == {"one": 0, "two": 0}
    renamed = write("new", ["one", "three"], one=[1], three=[2])
    assert moved(old, renamed) == {"one": 0, "three": 0}


def test_plan_tells_a_ports_keys_from_those_that_follow_a_prefix(write):
    ports = [None, "one"]
    old = write("old", ports, one=[1, "prefix = a"], rest=[2])
    new = write("new", ports, one=[1], rest=[2])
    assert moved(old, new) == {"one": 0, "rest": 0, "one -> rest": 1}


def test_a_fingerprint_shows_what_reaches_the_pool(write):
    port_only = fingerprint(write("a", one=[1], two=[2]))
    assert fingerprint(write("a", one=[1], two=[2], three=[3, "prefix = x"])) == port_only
    others = [
        fingerprint(write("a", one=[1, 3], two=[2])),
        fingerprint(write("a", ["one"], one=[1])),
        fingerprint(write("a", one=[1, "prefix = x"], two=[2])),
    ]
    assert len({port_only, *others}) == 4


def test_plan_says_when_a_ports_items_are_lost(write):
    old = write("old", ["one", None], one=[1], rest=[2])
    lost = "loses what its own port has stored"
    assert lost in run_mcring("plan", old, write("new", ["one", None], one=[1])).stdout
    assert lost not in run_mcring("plan", old, old).stdout
