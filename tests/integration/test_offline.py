"""locate, ring and plan."""

import itertools
import json
import re
from collections import Counter

import pytest
from harness import run_mcring

KEYS = [f"user:{number}" for number in range(20000)]
DISTRIBUTIONS = ["ring", "ketama", "ketama_unweighted", "modula"]


def pool(servers, name="main", **settings):
    """`servers` is a count, or the numbers of servers, each perhaps followed by its options."""
    lines = [f"[pool {name}]", *(f"{setting} = {value}" for setting, value in settings.items())]
    for server in range(servers) if isinstance(servers, int) else servers:
        number, _, options = str(server).partition(" ")
        lines.append(f"server = 127.0.0.1:{20000 + int(number)} name=s{number} {options}")
    return "\n".join(lines) + "\n"


@pytest.fixture
def write(tmp_path):
    paths = (tmp_path / f"{number}.ini" for number in itertools.count())

    def write(text):
        path = next(paths)
        path.write_text(text)
        return path

    return write


def output(*arguments, **options):
    result = run_mcring(*arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def locate(write):
    """Each key's fields, after the key itself."""

    def locate(text, keys=KEYS):
        lines = output("locate", "-c", write(text), input="\n".join(keys)).splitlines()
        rows = [line.split("\t") for line in lines]
        assert [row[0] for row in rows] == keys
        return [row[1:] for row in rows]

    return locate


@pytest.fixture
def plan(write):
    """The JSON's pools, by name."""

    def plan(old, new):
        pools = json.loads(output("plan", "--json", write(old), write(new)))["pools"]
        for entry in pools:
            assert entry["moved"] == pytest.approx(sum(move["share"] for move in entry["moves"]))
        assert len({entry["name"] for entry in pools}) == len(pools)
        return {entry["name"]: entry for entry in pools}

    return plan


def test_locate_prints_key_name_and_address(write):
    path = write("[pool p]\nserver = 127.0.0.2 name=cache-a\nserver = /run/b.sock name=cache-b\n")
    path.write_text(path.read_text() + "server = [::1]:7 name=cache-c\n")
    assert output("locate", "-c", path, "user:0", "user:1", "user:4") == (
        "user:0\tcache-a\t127.0.0.2:11211\n"
        "user:1\tcache-b\t/run/b.sock\n"
        "user:4\tcache-c\t[::1]:7\n"
    )


def test_locate_reads_lines_as_editors_write_them(write):
    path = write(pool(5))
    keys = ["a", "用户:7", "\udcff\x01", "x" * 250, "-k"]
    typed = "\ufeff" + "\r\n\r\n".join(keys)
    assert output("locate", "-c", path, input=typed) == output("locate", "-c", path, "--", *keys)


def test_locate_reports_bad_keys_and_goes_on(write):
    keys = ["k1", "k 2", "k" * 251, "k" * 100000, "k\0", "other", "k3"]
    result = run_mcring("locate", "-c", write(pool(2, prefix="k")), input="\n".join(keys))
    assert result.returncode == 1
    assert [line.split("\t")[0] for line in result.stdout.splitlines()] == ["k1", "k3"]
    assert result.stderr.splitlines() == [
        "mcring: line 2: the key holds a space, a line feed or a NUL byte",
        "mcring: line 3: the key is longer than 250 bytes",
        "mcring: line 4: the key is longer than 250 bytes",
        "mcring: line 5: the key holds a space, a line feed or a NUL byte",
        "mcring: line 6: no pool takes this key",
    ]


def test_locate_lists_replicas_in_different_zones(locate):
    servers = [f"{number} zone=z{number % 3}" for number in range(6)]
    rows = locate(pool(servers, replicas=3))
    assert [row[:2] for row in rows] == locate(pool(servers))
    for row in rows:
        assert sorted(int(name[1:]) % 3 for name in row[::2]) == [0, 1, 2]
        assert row[1::2] == [f"127.0.0.1:2000{name[1:]}" for name in row[::2]]


def test_ch3_replicated_gives_each_key_one_set_of_servers(locate):
    rows = locate(pool(6, distribution="ch3_replicated", replicas=2))
    sets = [int(row[0][1:]) for row in locate(pool(3, distribution="ch3"))]
    assert [row[::2] for row in rows] == [[f"s{2 * index}", f"s{2 * index + 1}"] for index in sets]


@pytest.mark.parametrize(
    "distribution", [*DISTRIBUTIONS, "ch3", "php_consistent", "dalli", "pymemcache"]
)
def test_ring_shows_the_shares_that_keys_get(write, locate, distribution):
    weight = {"ketama_unweighted": 1, "pymemcache": 1, "ch3": 0.5}.get(distribution, 2)
    text = pool([0, f"1 weight={weight}", 2, "3 weight=0"], distribution=distribution)
    rows = re.findall(r"^(s\d) .* (\S+)% +(\S+)%  (.*)$", output("ring", write(text)), re.M)
    owners = Counter(row[0] for row in locate(text))

    asked = [100 * part / (weight + 2) for part in (1, weight, 1, 0)]
    assert [float(row[2]) for row in rows] == pytest.approx(asked, abs=0.01)
    for name, share, _, bar in rows:
        assert float(share) == pytest.approx(100 * owners[name] / len(KEYS), abs=1.5)
        assert ("#" in bar) == (name != "s3")


def test_ring_shows_that_a_15_bit_hash_fills_one_ketama_server(write):
    shown = output("ring", write(pool(3, distribution="ketama", hash="crc32")))
    assert sorted(re.findall(r"(\S+)% +33.33%", shown)) == ["0.00", "0.00", "100.00"]


@pytest.mark.parametrize("count", [8, 16, 64, 100])
def test_one_more_server_takes_its_share_of_a_ring(plan, count):
    main = plan(pool(count), pool(count + 1))["main"]
    assert main["moved"] == pytest.approx(1 / (count + 1), rel=0.05)
    assert {move["to"] for move in main["moves"]} == {f"s{count}"}
    assert not main["sampled"]


@pytest.mark.parametrize("count", [8, 16, 64, 100])
def test_one_more_server_moves_nearly_everything_under_modula(plan, count):
    main = plan(*(pool(n, distribution="modula") for n in (count, count + 1)))["main"]
    assert main["moved"] == pytest.approx(count / (count + 1), abs=1e-6)
    assert not main["sampled"]


@pytest.mark.parametrize(
    "old, new", [*itertools.combinations_with_replacement(DISTRIBUTIONS, 2)], ids=str
)
def test_plan_agrees_with_locate(plan, locate, old, new):
    files = pool([0, 1, 2], distribution=old), pool([1, 2, 3, 4], distribution=new)
    main = plan(*files)["main"]
    pairs = Counter((a[0], b[0]) for a, b in zip(*map(locate, files)) if a != b)
    planned = Counter({(move["from"], move["to"]): move["share"] for move in main["moves"]})
    for pair in pairs | planned:
        assert planned[pair] == pytest.approx(pairs[pair] / len(KEYS), abs=0.015)
    assert main["sampled"] == ((old == "modula") != (new == "modula"))


@pytest.mark.parametrize(
    "setting, shape",
    [
        ({"hash": "md5"}, "????????"),
        ({"hash_tag": "{}"}, "????????{????????}"),
        ({"hash_skip_prefix": "app:"}, "app:????????"),
    ],
)
def test_plan_samples_keys_that_show_a_change_of_hashing(write, plan, setting, shape):
    files = pool(4), pool(4, **setting)
    assert plan(*files)["main"]["moved"] == pytest.approx(0.75, abs=0.01)
    assert f"(sampled from 200000 keys like {shape})" in output("plan", *map(write, files))


def test_order_moves_nothing(plan):
    main = plan(pool([0, 1, 2]), pool([2, 0, 1]))["main"]
    assert (main["moved"], main["moves"], main["changes"]) == (0, [], [])


def test_a_new_address_moves_nothing_but_is_mentioned(write):
    shown = output("plan", write(pool(3)), write(pool(3).replace(":20001", ":30001")))
    assert "0.00% of keys move" in shown
    assert re.search(r"changed the address of s1 .*127.0.0.1:20001 to 127.0.0.1:30001", shown)


def test_a_key_that_keeps_its_address_has_not_moved(plan):
    assert plan(pool(1), pool(1).replace("s0", "other"))["main"]["moved"] == 0


def test_plan_names_what_would_keep_the_hits(write):
    def advice(servers, **settings):
        return re.findall(
            r"`(\w+)`", output("plan", write(pool(3)), write(pool(servers, **settings)))
        )

    assert advice(4, handover="off") == ["handover"]
    assert "sweep" in advice(4, sweep="no")
    assert advice(4) == advice(3, handover="off") == []


def test_plan_follows_a_renamed_pool(plan):
    pools = plan(pool(3), pool(3, name="cache"))
    assert list(pools) == ["cache"]
    assert (pools["cache"]["moved"], pools["cache"]["changes"]) == (0, ["renamed from main"])


def test_plan_follows_keys_into_and_out_of_a_pool(plan):
    one, two = pool(2), pool(2) + pool([5], name="users", prefix="user:")
    added, removed = plan(one, two), plan(two, one)
    for pools in added, removed:
        assert {name: entry["moved"] for name, entry in pools.items()} == {"main": 0, "users": 1}
    assert {move["to"] for move in added["users"]["moves"]} == {"s5"}
    assert {move["to"] for move in removed["users"]["moves"]} == {"s0", "s1"}


def test_plan_follows_a_change_of_prefix(plan):
    pools = plan(*(pool(2) + pool([5], name="users", prefix=p) for p in ("user:", "user:a")))
    moved = {name: entry["moved"] for name, entry in pools.items()}
    assert moved == {"main": 0, "users": 0, "users -> main": 1}


def test_plan_shows_keys_that_lose_their_pool(plan):
    lost = plan(pool(2), pool(2, prefix="k"))["main -> (none)"]
    assert (lost["moved"], lost["to_pool"]) == (1, None)
    assert [move["to"] for move in lost["moves"]] == [None, None]


def test_plan_cuts_long_lists_short(write):
    shown = output("plan", *(write(pool(count, distribution="modula")) for count in (20, 41)))
    assert "added s20, s21, s22, s23, s24 and 16 more" in shown
    assert "and 672 smaller moves" in shown


def test_json_counts_the_moves_that_it_leaves_out(write):
    files = [write(pool(count, distribution="modula")) for count in (300, 301)]
    [main] = json.loads(output("plan", "--json", *files))["pools"]
    assert (len(main["moves"]), main["moves_omitted"]) == (65536, 300 * 300 - 65536)
    assert main["moved"] == pytest.approx(300 / 301)


def test_discovered_pools_are_left_to_the_proxy(write):
    path = write(pool(2) + pool(0, name="dns", prefix="d", discover="cache.invalid:11211"))
    for arguments, route in [
        (["locate", "-c", path, "d1", "k", "d2"], "/locate"),
        (["ring", path], "/ring"),
        (["plan", path, path], "/ring"),
    ]:
        result = run_mcring(*arguments)
        assert result.returncode == 1
        assert re.fullmatch(f"mcring: pool dns uses discover.*{route}.*\n", result.stderr)
        assert re.match(r"k\ts|pool main", result.stdout)


@pytest.mark.parametrize(
    "command", ["locate -c BAD k", "ring BAD", "plan GOOD BAD", "plan BAD GOOD"]
)
def test_a_bad_file_is_reported(write, command):
    paths = {"GOOD": write(pool(2)), "BAD": write(pool(2, vnode=1))}
    result = run_mcring(*(paths.get(word, word) for word in command.split()))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"{paths['BAD']}:2: ")


@pytest.mark.parametrize(
    "command",
    ["locate k", "locate -c", "locate -c a -c b", "ring", "ring a b", "plan a", "plan --jsn a b"],
)
def test_bad_usage(command):
    result = run_mcring(*command.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert "--help" in result.stderr
