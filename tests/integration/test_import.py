"""`mcring import`: what it prints, what it refuses, and that twemproxy agrees."""

import json
import shutil

import pytest

from harness import Process, free_port, run_mcring, wait_until
from harness.client import accepts

NUTCRACKER = shutil.which("nutcracker") or "/usr/sbin/nutcracker"


def yaml_pool(servers=("a:1:1",), name="alpha", **settings):
    lines = [f"  {key}: {json.dumps(value)}" for key, value in settings.items()]
    items = [f"   - {json.dumps(server)}" for server in servers]
    return "\n".join([f"{json.dumps(name)}:", *lines, "  servers:", *items, ""])


@pytest.fixture
def run_import(tmp_path):
    """Whatever is imported is left in out.ini, and must pass `check`."""

    def run(text, *pool):
        (tmp_path / "t.yml").write_bytes(text.encode())
        result = run_mcring("import", "t.yml", *pool, cwd=tmp_path)
        if result.returncode == 0:
            (tmp_path / "out.ini").write_text(result.stdout)
            run_mcring("check", tmp_path / "out.ini", check=True)
        return result

    return run


def settings_in(result):
    assert result.returncode == 0, result.stderr
    return [line for line in result.stdout.splitlines() if line and not line.startswith("#")]


def test_translates_each_setting(run_import):
    text = yaml_pool(
        [
            "10.0.0.1:11211:1 server10",
            "::1:11212:3",
            "/run/m.sock:1",
            "h:011212:1",
            "h:1:2 server9",
        ],
        listen="::1:22121",
        redis=False,
        distribution="modula",
        hash="murmur",
        hash_tag="{}",
        timeout=400,
    )
    result = run_import(text)
    assert result.stderr == ""
    assert settings_in(result) == [
        "[proxy]",
        "listen = [::1]:22121",
        "flush_all = no",
        "[pool alpha]",
        "distribution = modula",
        "hash = murmur",
        "hash_tag = {}",
        "timeout = 400ms",
        "server = h:1 name=server9 weight=2",
        "server = h:011212 name=h:011212",
        "server = 10.0.0.1:11211 name=server10",
        "server = [::1]:11212 weight=3",
        "server = /run/m.sock",
    ]


def test_spells_out_twemproxys_defaults(run_import):
    result = run_import(yaml_pool())
    assert {"distribution = ketama", "hash = fnv1a_64"} <= set(settings_in(result))
    assert "timeout will be 1s" in result.stderr


def test_says_what_has_no_counterpart(run_import):
    left_out = {"auto_eject_hosts": True, "backlog": 9, "redis_auth": "hunter2"}
    result = run_import(yaml_pool(listen="/p.sock 0666", timeout=5, **left_out))
    assert "listen = /p.sock mode=0666" in settings_in(result)
    for line, name in enumerate(left_out, 4):
        assert f"t.yml:{line}: {name} has no counterpart" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


@pytest.fixture
def serve_imported(run_import, start_proxy, start_memcached):
    """Returns a proxy that runs on the imported file, and what `import` warned of."""

    def serve(**settings):
        servers, listen = [f"{start_memcached().address}:1"], f"127.0.0.1:{free_port()}"
        result = run_import(yaml_pool(servers, listen=listen, timeout=20000, **settings))
        return start_proxy(text=result.stdout), result.stderr

    return serve


def test_client_connections_limits_nothing_as_in_twemproxy(serve_imported, connect):
    proxy, warnings = serve_imported(client_connections=2)
    assert [connect(proxy).set("k", "v") for _ in range(5)] == [b"STORED"] * 5
    assert "t.yml:4: client_connections has no counterpart: twemproxy ignores it" in warnings


def test_flush_all_is_refused_as_in_twemproxy(serve_imported, connect):
    proxy, _ = serve_imported()
    client = connect(proxy)
    client.set("k", "v")
    assert client.command("flush_all") == b"CLIENT_ERROR flush_all not allowed"
    assert client.get("k") == b"v"


def test_one_of_several_pools_can_be_chosen(run_import):
    text = yaml_pool(redis=True) + yaml_pool(name="beta", listen="127.0.0.1:2")
    result = run_import(text, "betta")
    assert (result.returncode, result.stdout) == (1, "")
    assert 'did you mean "beta"?' in result.stderr
    assert {"[pool beta]", "listen = 127.0.0.1:2"} <= set(settings_in(run_import(text, "beta")))


def test_every_memcached_pool_gets_its_port(run_import):
    text = yaml_pool(redis=True, redis_auth="hunter2", distribution="random")
    text += yaml_pool(["b:1:1"], name="beta", listen="::1:2", timeout=5)
    text += yaml_pool(["c:1:1"], name="#3", listen="/c.sock 660", timeout=5, redis=False)
    result = run_import(text)
    assert [line for line in settings_in(result) if line.startswith(("[", "listen", "server"))] == [
        "[proxy]",
        "listen = [::1]:2 pool=beta",
        'listen = /c.sock pool="#3" mode=660',
        "[pool beta]",
        "server = b:1",
        '[pool "#3"]',
        "server = c:1",
    ]
    [warning] = result.stderr.splitlines()
    assert 't.yml:2: pool "alpha" is left out: it is a Redis pool' in warning


def test_pools_that_share_a_server_are_imported_one_at_a_time(run_import):
    text = yaml_pool(["a:1:1"]) + yaml_pool(["a:1:1"], name="beta", listen="127.0.0.1:2")
    result = run_import(text)
    assert (result.returncode, result.stdout) == (1, "") and "both use a:1" in result.stderr
    assert run_import(text, "beta").returncode == 0


def test_a_file_of_redis_pools_is_refused(run_import):
    result = run_import(yaml_pool(redis=True) + yaml_pool(name="beta", redis=True))
    assert (result.returncode, result.stdout) == (1, "")
    assert "every pool is a Redis pool" in result.stderr


@pytest.mark.parametrize("name", ["#1", ";", "a;", "a,", '"a"', "'", "“a”", "a=b", "=", "off", "]"])
def test_awkward_names_survive(run_import, tmp_path, name):
    assert run_import(yaml_pool([f"a:1:2 {name}"], name=name)).returncode == 0
    ini = tmp_path / "out.ini"
    assert run_mcring("locate", "-c", ini, "k").stdout == f"k\t{name}\ta:1\n"
    assert json.loads(run_mcring("plan", "--json", ini, ini).stdout)["pools"][0]["name"] == name


REFUSED = [
    (yaml_pool(redis=True), 2, "Redis pool"),
    (yaml_pool(distribution="random"), 2, "gives a key no owner"),
    (yaml_pool(distribution="ring"), 2, "ketama, modula"),
    (yaml_pool(hash="xxh3"), 2, 'unknown hash "xxh3"'),
    (yaml_pool(hsah="md5"), 2, 'did you mean "hash"?'),
    (yaml_pool(hash=["md5", "crc16"]), 2, "twice"),
    (yaml_pool(hash_tag=" #"), 2, "two ASCII characters"),
    (yaml_pool(timeout="1s"), 2, "whole number"),
    (yaml_pool([]), 2, "HOST:PORT:WEIGHT"),
    (yaml_pool(["a:11211"]), 3, "HOST:PORT:WEIGHT"),
    (yaml_pool(["a:11211:0"]), 3, "weight of 1 or more"),
    (yaml_pool(["a:99999:1"]), 3, "1 to 65535"),
    (yaml_pool(["a:1:1 x\ny"]), 3, "control character"),
    (yaml_pool(["a:1:1 x\0y"]), 3, "NUL"),
    (yaml_pool(["a:1:1 x", "a:1:1 y"]), 4, "already in this pool"),
    (yaml_pool(["a:1:1 x", "b:1:1 x"]), 4, "already used"),
    (yaml_pool(name="a\nb"), 1, "control character"),
    ("alpha:\n  listen: a:1\n", 1, "no server"),
    ("alpha:\n  hash_tag: {}\n", 2, "needs quotes"),
    ("alpha:\n\thash: md5\n", 2, "not YAML"),
    ("alpha:\n  servers: " + "[" * 1_000_000, 2, "plain value"),
    (yaml_pool() + "---\n" + yaml_pool(), 4, "one YAML document"),
    (yaml_pool(listen="/p.sock 0999"), 2, "octal mode"),
    (yaml_pool(listen="h:1") + yaml_pool(name="b"), 5, 'pool "b" has no listen'),
    (yaml_pool(listen="h:1") + yaml_pool(name="b", listen="h:1"), 6, "already listens"),
    (yaml_pool(listen="h:1") + yaml_pool(listen="h:2"), 5, "already on line 1"),
    ("", 1, "twemproxy pools"),
    ("{}", 1, "no pool"),
]


@pytest.mark.parametrize("text, line, words", REFUSED, ids=[row[2] for row in REFUSED])
def test_refuses(run_import, text, line, words):
    result = run_import(text)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"t.yml:{line}: ") and words in result.stderr


@pytest.mark.parametrize(
    "distribution, tag", [("ketama", "#;"), ("modula", ";#"), ("ketama", '""'), ("modula", "no")]
)
def test_twemproxy_agrees(
    run_import, cleanup, connect, start_memcached, tmp_path, distribution, tag
):
    servers = [start_memcached(path=tmp_path / "m"), start_memcached(host="::1")]
    servers += [start_memcached() for _ in range(3)]
    endings = [":2", ":1", ":1 #ten", ":3 z", ":1"]
    lines = [s.address.replace("[::1]", "::1") + ending for s, ending in zip(servers, endings)]
    listen = f"127.0.0.1:{free_port()}"
    text = yaml_pool(lines, listen=listen, distribution=distribution, hash_tag=tag)
    assert run_import(text).returncode == 0

    argv = [NUTCRACKER, "-c", tmp_path / "t.yml", "-a", "127.0.0.1", "-s", free_port()]
    keys = [f"{i * 7919}{tag[0] * (i % 2)}{i * 104729}{tag[1]}{i}" for i in range(1000)]
    connect(cleanup.enter_context(Process(argv, listen))).set_many(dict.fromkeys(keys, "v"))
    stored = {key: s.address for s in servers for key in connect(s).get_many(keys)}
    assert len(set(stored.values())) == len(servers)

    located = run_mcring("locate", "-c", tmp_path / "out.ini", input="\n".join(keys)).stdout
    assert dict(line.split("\t")[::2] for line in located.splitlines()) == stored


def test_every_port_serves_what_twemproxy_stored(
    run_import, connect, start_memcached, start_proxy, tmp_path
):
    path = tmp_path / "front"
    pools = {
        "alpha": {"listen": f"127.0.0.1:{free_port()}", "hash": "md5"},
        "beta": {"listen": f"127.0.0.1:{free_port()}", "distribution": "modula", "hash_tag": "{}"},
        "gamma": {"listen": f"{path} 0640", "hash": "murmur"},
    }
    text = ""
    for name, settings in pools.items():
        servers = [f"{start_memcached().address}:{weight}" for weight in (1, 2)]
        text += yaml_pool(servers, name=name, timeout=20000, **settings)
    result = run_import(text)
    addresses = {name: settings["listen"].split()[0] for name, settings in pools.items()}
    items = {name: {f"k{{{n % 50}}}{n}": name.encode() for n in range(300)} for name in pools}

    argv = [NUTCRACKER, "-c", tmp_path / "t.yml", "-a", "127.0.0.1", "-s", free_port()]
    with Process(argv, addresses["gamma"]):
        for name, address in addresses.items():
            wait_until(lambda: accepts(address))
            connect(address).set_many(items[name])
        mode = path.stat().st_mode
    start_proxy(text=result.stdout).wait_for_log("for pool gamma")
    assert {name: connect(addresses[name]).get_many(items[name]) for name in pools} == items
    assert path.stat().st_mode == mode
