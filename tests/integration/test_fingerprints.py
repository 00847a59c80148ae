"""A pool's fingerprint follows where its keys go, and nothing else."""

import re

import pytest

from harness import run_mcring

KEY = "c0ffee15deadbeef0123456789abcdef"
A, B, C = (f"server = 10.0.0.{i}\n" for i in (1, 2, 3))
MAIN = "[pool main]\n" + A + B + C
OTHER = "[pool other]\nserver = 10.0.0.9\nprefix = o:\n"
KEYED = MAIN + "hash = siphash\nhash_key = "
ZONED = MAIN.replace(".1\n", ".1 zone=x\n").replace(".2\n", ".2 zone=x\n")


@pytest.fixture
def fingerprint(tmp_path):
    def of(text):
        """That of the pool with 10.0.0.1."""
        (tmp_path / "f.ini").write_text(text)
        pools = run_mcring("ring", tmp_path / "f.ini", check=True).stdout.split("\n\n")
        [pool] = [pool for pool in pools if "10.0.0.1:" in pool]
        return re.search(r"^Fingerprint: ([0-9a-f]{16})$", pool, re.M)[1]

    return of


ALIKE = {
    "order of servers": (MAIN, "[pool main]\n# a comment\n" + C + A + B),
    "order of pools": (MAIN + OTHER, OTHER + MAIN),
    "order of prefixes": (MAIN + "prefix = a\nprefix = b\n", MAIN + "prefix = b\nprefix = a\n"),
    "names of pools": (MAIN + OTHER, MAIN.replace("main", "x") + OTHER.replace("other", "y")),
    "policies": (MAIN, MAIN + "timeout = 5s\nhandover = 1m\n"),
    "zones without replicas": (MAIN, ZONED),
    "a drained server": (MAIN, MAIN + "server = 10.0.0.4 weight=0\n"),
    "a needless prefix": (MAIN + "prefix = a\n", MAIN + "prefix = a\nprefix = ab\n"),
    "others' keys": (MAIN + "prefix = a\n", MAIN + "prefix = a\n" + OTHER),
}
UNLIKE = {
    "a server": (MAIN, MAIN + "server = 10.0.0.4\n"),
    "an address": (MAIN + "server = 10.0.0.4 name=d\n", MAIN + "server = 10.0.0.5 name=d\n"),
    "a weight": (MAIN, MAIN.replace(".2\n", ".2 weight=2\n")),
    "hash": (MAIN, MAIN + "hash = md5\n"),
    "hash_tag": (MAIN, MAIN + "hash_tag = {}\n"),
    "hash_skip_prefix": (MAIN, MAIN + "hash_skip_prefix = a:\n"),
    "the secret": (KEYED + KEY, KEYED + KEY[::-1]),
    "replicas": (MAIN, MAIN + "replicas = 2\n"),
    "zones": (MAIN + "replicas = 2\n", ZONED + "replicas = 2\n"),
    "its prefix": (MAIN + "prefix = a\n", MAIN + "prefix = b\n"),
    "the rest, or a prefix": (MAIN + OTHER, MAIN + "prefix = o:\n"),
    "keys that another takes": (MAIN, MAIN + OTHER),
    "a nested prefix": (MAIN + "prefix = o\n", MAIN + "prefix = o\n" + OTHER),
}


@pytest.mark.parametrize("case", [*ALIKE, *UNLIKE])
def test_only_placement_counts(fingerprint, case):
    one, another = (ALIKE | UNLIKE)[case]
    assert (fingerprint(one) == fingerprint(another)) == (case in ALIKE)


def test_releases_and_machines_agree(fingerprint):
    """Or a rolling upgrade would raise the alert."""
    assert fingerprint(KEYED + KEY + "\n" + OTHER) == "b6e4a886c4f35b3f"


def test_the_command_the_route_and_the_metric_agree(start_proxy, fleet):
    proxy = start_proxy(fleet, admin=True)

    def shown():
        [pool] = proxy.http("/ring").json()["pools"]
        digest = pool["fingerprint"]
        assert f"Fingerprint: {digest}\n" in run_mcring("ring", proxy.path).stdout
        series = re.findall(r"^mcring_pool_fingerprint.*", proxy.http("/metrics").text, re.M)
        assert series == [f'mcring_pool_fingerprint_info{{pool="main",fingerprint="{digest}"}} 1']
        return digest

    before = shown()
    proxy.reload(pool={"hash_tag": "{}"})
    assert shown() != before
