"""`mcring check`: what it refuses, what it warns of, and in which words."""

import re
import subprocess

import pytest

from harness import ROOT, run_mcring
from harness.etcd import make_certificate

POOL = "[pool p]\nserver = a\n"
OTHER = "[pool q]\nserver = b\n"
SECRET = "c0ffee15deadbeef0123456789abcdef"


@pytest.fixture
def check(tmp_path):
    def run(text):
        (tmp_path / "f.ini").write_bytes(text.encode() if isinstance(text, str) else text)
        return run_mcring("check", "f.ini", cwd=tmp_path)

    return run


def in_proxy(lines):
    return f"[proxy]\n{lines}\n{POOL}"


# The file, the line at fault, and words from the one error that it gets.
REFUSED = [
    ("", 1, "is empty"),
    ("# nothing\n\n", 1, "is empty"),
    ("[proxy]\n", 1, "has no pool"),
    (in_proxy("etcd = a:2379"), 2, "starts with http:// or https://"),
    (in_proxy("etcd = unix://a:2379"), 2, "starts with http:// or https://"),
    (in_proxy("etcd = http://a:99999"), 2, "ort number"),
    (in_proxy("etcd = http://"), 2, "write it as http://"),
    (in_proxy("etcd = http://a:1,http://b:1"), 2, "repeat the setting"),
    (in_proxy("etcd = http://a:1/v3"), 2, "nothing may follow"),
    (in_proxy("etcd = http://a:1/?x"), 2, "nothing may follow the URL"),
    (in_proxy("etcd = http://a:1\netcd = http://a:1/"), 3, "already listed"),
    (in_proxy("etcd = http://a:1\ngroup = a/b"), 3, "holds a /"),
    (in_proxy("etcd = http://a:1\ngroup = a b"), 3, "group: "),
    (in_proxy("etcd = https://a:1\netcd_ca = absent"), 3, "etcd_ca cannot be read"),
    (in_proxy("etcd = https://a:1\netcd_ca = f.ini"), 3, "no certificate"),
    ("server = a\n" + POOL, 1, "put [pool NAME] above it"),
    ("[proxi]\nthreads = 1\n" + POOL, 1, 'did you mean "proxy"?'),
    ("[pol p]\nserver = a\n", 1, 'did you mean "pool"?'),
    ("[pool]\nserver = a\n", 1, "[pool NAME]"),
    ("[pool two words]\nserver = a\n", 1, "one word"),
    ("[proxy main]\n" + POOL, 1, "takes no name"),
    ("[pool p\nserver = a\n", 1, "must end in ]"),
    ("[pool p] server = a\n", 1, "line to itself"),
    ("[pool p]\nserver 10.0.0.1:11211\n", 2, "NAME = VALUE"),
    (POOL + "  10.0.0.2:11211\n", 3, "NAME = VALUE"),
    (POOL + "sweep", 3, "NAME = VALUE"),
    (POOL + "prefix = " + "x" * 9000, 3, "longer than 8192"),
    (POOL + "prefix = " + "x" * 251, 3, "longer than 250"),
    (POOL.encode() + b"prefix = caf\xe9\n", 3, "UTF-8"),
    (POOL + "server = b name=\x1b[0m\n", 3, "control character"),
    (POOL + "server = b zone=\x85\n", 3, "control character"),
    (POOL + "\0", 3, "NUL"),
    (POOL.encode("utf-16"), 1, "UTF-16"),
    # Names of settings
    ("[pool p]\nservers = a\n", 2, 'did you mean "server"?'),
    (POOL + "hash-tag = {}\n", 3, 'did you mean "hash_tag"?'),
    (POOL + "colour = red\n", 3, "choose from server, discover"),
    (POOL + "threads = 2\n", 3, "belongs under [proxy]"),
    (in_proxy("timeout = 2s"), 2, "belongs under [pool NAME]"),
    (POOL + "timeout = 1s\nTimeout = 1s\n", 4, "already set on line 3"),
    # Values
    (POOL + "timeout =\n", 3, "has no value"),
    (POOL + "hash_tag = ##\n", 3, "needs quotes"),
    (POOL + "hash_tag = {\n", 3, "two ASCII characters"),
    (POOL + "hash_tag = é\n", 3, "two ASCII characters"),
    (POOL + "timeout = 500\n", 3, "needs a unit"),
    (POOL + "timeout = off\n", 3, "from 1ms to 1h"),
    (POOL + "timeout = 0\n", 3, "from 1ms to 1h"),
    (POOL + "timeout = 0ms\n", 3, "from 1ms to 1h"),
    (POOL + "timeout = 18446744073709552s\n", 3, "from 1ms to 1h"),
    (POOL + "deadline = off\n", 3, "from 1ms to 1d, or auto"),
    (POOL + "deadline = 0\n", 3, "from 1ms to 1d, or auto"),
    (POOL + "deadline = 25h\n", 3, "from 1ms to 1d, or auto"),
    (POOL + "max_ttl = 999ms\n", 3, "from 1s to 30d, or off"),
    (POOL + "max_ttl = 31d\n", 3, "from 1s to 30d, or off"),
    (POOL + "state_dir = state\n", 3, "belongs under [proxy]"),
    (POOL + "failover = yes\n", 3, "from 1s to 30d, or off"),
    (POOL + "failover = 500ms\n", 3, "from 1s to 30d"),
    (POOL + "vnodes = 4294967297\n", 3, "from 1 to 16777216"),
    (POOL + "replicas = 0\n", 3, "from 1 to 8"),
    (POOL + "sweep = maybe\n", 3, "neither yes nor no"),
    (POOL + "distribution = ketamma\n", 3, 'did you mean "ketama"?'),
    (POOL + "hash = fnv1a64\n", 3, 'did you mean "fnv1a_64"?'),
    (POOL + "discover = /a.sock\n", 3, "DNS name"),
    (in_proxy("log_level = warn"), 2, 'did you mean "warning"?'),
    (in_proxy("threads = 0"), 2, "from 1 to 64, or auto"),
    (in_proxy("memory_limit = 512"), 2, "from 1M to"),
    (in_proxy("admin = 9150"), 2, "needs a host"),
    (in_proxy("admin = on"), 2, "HOST:PORT"),
    (in_proxy("listen = off"), 2, "HOST:PORT"),
    # Server lines
    (POOL + "server = b:11211:1\n", 3, "too many colons"),
    (POOL + "server = b c\n", 3, "one address"),
    (POOL + "server = b wieght=2\n", 3, 'did you mean "weight"?'),
    (POOL + "server = b weight=1 weight=2\n", 3, "twice"),
    (POOL + "server = b weight=-1\n", 3, "not a number"),
    (POOL + "server = b weight=0.0001\n", 3, "three decimals"),
    (POOL + "server = b weight=18446744073709552\n", 3, "scale the weights down"),
    (POOL + "server = b name= zone=z\n", 3, "is empty"),
    (POOL + "server = b name=b, weight=2\n", 3, "spaces alone"),
    # Servers together
    ("[pool p]\n", 1, "add server ="),
    (POOL + "prefix = x\n[pool empty]\n", 4, "no server that can own a key"),
    ("[pool p]\nserver = a weight=0\n", 1, "larger weight"),
    ("[pool p]\nserver = a name=n\nserver = b name=n\n", 3, "already used on line 2"),
    (POOL + "server = b name=a:11211\n", 3, "already used on line 2"),
    (POOL + "server = b name=a\ndistribution = ketama\nhash = md5\n", 3, "already used"),
    (POOL + "server = a\n", 3, "already in this pool on line 2"),
    (POOL + "server = A:11211 name=other\n", 3, "already in this pool"),
    ("[pool p]\nserver = [::1]:1\nserver = [0::01]:1\n", 3, "already in this pool"),
    (POOL + "server = b weight=4095.001\n", 3, "lower vnodes"),
    (POOL + "server = b weight=1.5\ndistribution = modula\n", 3, "whole number"),
    (POOL + "server = b weight=2\ndistribution = ketama_unweighted\n", 3, "distribution = ketama"),
    (POOL + "server = b weight=2\ndistribution = ch3\n", 3, "from 0 to 1"),
    (POOL + "server = b weight=2\ndistribution = pymemcache\n", 3, "no weights"),
    (POOL + "hash = md5\ndistribution = dalli\n", 3, "a hash of its own"),
    (POOL + "distribution = ch3_replicated\nserver = b\nserver = c\nreplicas = 2\n", 3, "2 at a"),
    (
        "[pool p]\ndistribution = modula\n"
        + "".join(f"server = s{i} weight=1000000\n" for i in range(17)),
        19,
        "16777216 points",
    ),
    # The proxy's own addresses
    (in_proxy("listen = 127.0.0.1") + "server = localhost\n", 5, "the proxy itself"),
    (in_proxy("listen = 0.0.0.0:7") + "server = 127.0.0.2:7\n", 5, "the proxy itself"),
    (in_proxy("listen = /p.sock") + "server = /p.sock\n", 5, "the proxy itself"),
    (in_proxy("listen = [::1]:7\nlisten = [::]:7"), 3, "already listens"),
    (in_proxy("busy_poll = 1s"), 2, "busy_poll must be from 1us to 10ms, auto, or off"),
    (in_proxy("admin = localhost"), 2, "already listens"),
    (in_proxy("listen = h:1 pool=pp"), 2, 'unknown pool "pp"; choose from p'),
    (in_proxy("listen = h:1 pool=pq") + OTHER, 2, 'unknown pool "pq"'),
    (in_proxy("listen = h:1 pool="), 2, 'pool "" is empty'),
    (in_proxy("listen = h:1 pool=p POOL=p"), 2, "given twice"),
    (in_proxy("listen = h:1 pol=p") + OTHER, 2, 'listen option "pol"; did you mean "pool"?'),
    (in_proxy("listen = /s pol=p mode=0660"), 2, 'listen option "pol"'),
    (in_proxy("listen = /s mode=0660 p"), 2, "then pool=, tls=, proxy_protocol= or mode="),
    (in_proxy("listen = pool=p"), 2, "bad address"),
    (in_proxy("listen = h:1 mode=0660"), 2, "only for a unix socket"),
    (in_proxy("listen = /s mode=0680"), 2, "octal mode"),
    (in_proxy("listen = /s mode=1777"), 2, "from 0000 to 0777"),
    (in_proxy("listen = /s mode=-0"), 2, "such as 0660"),
    (in_proxy("admin = /s pool=p"), 2, 'admin option "pool"'),
    (in_proxy("admin = h:1 mode=0600"), 2, 'admin: mode "0600" is only for'),
    # Pools together
    (in_proxy("listen = h:1 pool=p") + OTHER + "[pool r]\nserver = c\n", 7, '"q" and "r" both'),
    (
        POOL + "[pool p48300]\nprefix = x\nserver = b\n[pool p59959]\nprefix = y\nserver = c\n",
        6,
        "hash",
    ),
    (POOL + "prefix = x\n" + POOL, 4, "already on line 1"),
    (POOL + "[pool q]\nserver = b\n", 3, "both have no prefix"),
    (POOL + "prefix = x\n[pool q]\nserver = b\nprefix = x\n", 6, "already on line 3"),
    (POOL + "auto_flush = yes\n[pool q]\nprefix = x\nserver = a\n", 3, 'keys of pool "q"'),
    (POOL + "[pool q]\nprefix = x\nserver = A\nauto_flush = yes\n", 6, 'pool "p"'),
    ("[pool p]\ndiscover = d\n[pool q]\nprefix = x\ndiscover = d\nauto_flush = yes\n", 6, "also"),
    # A port would reach another pool's keys
    (in_proxy("listen = /p pool=p\nlisten = /q pool=q") + OTHER + "server = A\n", 8, "both use A"),
    (in_proxy("listen = /p pool=p") + "server = b\n" + OTHER + "server = a\n", 7, 'port of "p"'),
    (in_proxy("listen = /q pool=q") + "prefix = x\n[pool q]\nserver = a\n", 7, 'port of "q"'),
    (in_proxy("listen = /q pool=q") + "[pool q]\nprefix = x\nserver = a\n", 7, "could read"),
    (in_proxy("listen = /p pool=p") + "discover = d\n[pool q]\ndiscover = d\n", 7, "both use d"),
    # Settings together
    (POOL + "sweep = yes\nhandover = off\n", 3, "handover is off"),
    (POOL + "lease = off\n", 3, "lease"),
    (POOL + "lease = 19ms\n", 3, "20ms"),
    (POOL + "server = b\nreplicas = 2\nfailover = 5s\n", 5, "remove failover"),
    (POOL + "server = b weight=0\nreplicas = 2\n", 4, "has 1"),
    (POOL + "server = b weight=1000\ndistribution = ketama\nreplicas = 2\n", 5, "has 1"),
    (POOL + "hash = siphash\n", 3, "needs a secret"),
    (POOL + f"hash_key = {SECRET}\n", 3, "only for siphash"),
    (POOL + "hash = siphash\nhash_key_file = absent\n", 4, "No such file"),
]


@pytest.mark.parametrize("text, line, words", REFUSED, ids=[row[2] for row in REFUSED])
def test_refuses(check, text, line, words):
    result = check(text)
    assert (result.returncode, result.stdout) == (1, "")
    (error,) = (each for each in result.stderr.splitlines() if not each.startswith("warning: "))
    assert error.startswith(f"f.ini:{line}: ") and words in error


WARNED = [
    ("[pool p]\nserver = 127.0.0.1\n", 2, "the proxy itself"),
    (POOL + "server = b weight=1023.001\n", 1, "rescaling weights or vnodes later will move keys"),
    (POOL + "server = b weight=4095\n", 1, "16777216 of at most 16777216"),
    (POOL + "server = b weight=0.001\nvnodes = 100\n", 3, "owns no keys"),
    ("[pool p]\nserver = a zone=z\nserver = b zone=z\nreplicas = 2\n", 4, "in 1 zone "),
    (in_proxy("zone = z"), 2, "no server has zone=z"),
    (POOL + "distribution = ketama\n", 3, "fnv1a_64"),
    (POOL + "distribution = modula\nhash = md5\nvnodes = 9\n", 5, "no effect"),
    (POOL + "deadline = 999ms\n", 3, "deadline is below timeout"),
    (POOL + "prefix = user:*\n", 3, "not a wildcard"),
    (in_proxy("max_value_size = 1G"), 2, "memory_limit"),
    (in_proxy("handover_with = absent.ini"), 2, "handover_with is ignored"),
    (in_proxy("Handover_With = off"), 2, "handover_with is ignored"),
    (in_proxy("listen = /s mod=0660"), 2, '"mod=0660" is no option'),
    (in_proxy("listen = /p pool=p\nlisten = /q pool=q\nlisten = /r") + OTHER, 4, "come to /r"),
    (in_proxy("etcd = off\netcd_auth_file = absent"), 3, "etcd_auth_file has no effect"),
    (in_proxy("etcd_key = absent"), 2, "etcd_key has no effect"),
]


@pytest.mark.parametrize("text, line, words", WARNED, ids=[row[2] for row in WARNED])
def test_warns(check, text, line, words):
    result = check(text)
    (warning,) = result.stderr.splitlines()
    assert result.returncode == 0
    assert warning.startswith(f"warning: f.ini:{line}: ") and words in warning


@pytest.mark.parametrize(
    "text",
    [
        POOL + "server = b weight=1023\n",
        POOL + "server = b weight=0\n",
        in_proxy("listen = /p pool=p\nlisten = /r"),
        in_proxy("listen = /p pool=p\nlisten = /r") + OTHER,
        in_proxy("listen = /p pool=p\nlisten = /r pool=p\nlisten = /q pool=q") + OTHER,
        POOL + "server = b\nreplicas = 2\nhandover = 1m\nsweep = yes\nhot_cache = 1s\n",
        POOL + "[pool q]\nprefix = x\nserver = a\n",
        POOL + "sweep = yes\nlease = 250ms\n[pool q]\nprefix = x\nserver = a\n",
        in_proxy("group = g"),
        in_proxy("etcd = http://127.0.0.1:1") + "server = b\nfailover = 5s\n",
        POOL + "hash_tag = off\nfailover = 0\nhandover = no\ndiscover = none\n",
        in_proxy("state_dir = off") + "deadline = 1s\nmax_ttl = off\n",
        "[pool p]\ndiscover = d\nreplicas = 3\n",
        in_proxy("listen = 127.0.0.1:7") + "server = 127.0.0.1\nserver = 127.0.0.2:7\n",
    ],
)
def test_accepts_in_silence(check, text):
    result = check(text)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("f.ini: ok")


@pytest.mark.parametrize("mode, warns", [(0o644, True), (0o640, False)])
def test_warns_of_a_hash_key_that_all_may_read(check, tmp_path, mode, warns):
    (tmp_path / "f.ini").touch()
    (tmp_path / "f.ini").chmod(mode)
    result = check(POOL + f"hash = siphash\nhash_key = {SECRET}\n")
    assert result.returncode == 0 and SECRET not in result.stderr
    assert result.stderr.startswith("warning: f.ini:4: hash_key is a secret") == warns


def test_wildcard_listeners_clash_neither_with_each_other_nor_with_a_name(check):
    result = check(in_proxy("listen = 0.0.0.0:7\nlisten = [::]:7") + "server = 127.example.com:7\n")
    assert result.returncode == 0
    assert ["anyone who reaches" in line for line in result.stderr.splitlines()] == [True, True]


def test_the_sample_and_the_manual_pass(check):
    sample = (ROOT / "conf/mcring.ini").read_text()
    pages = "".join((ROOT / page).read_text() for page in ("README.md", "docs/configuration.md"))
    examples = re.findall(r"```ini\n(.*?)```", pages, re.S)
    assert examples
    for text in [sample, *examples]:
        result = check(text)
        assert (result.returncode, result.stderr) == (0, "")


def test_reports_every_error_in_order(check):
    errors = check(POOL + "server = a\nnonsense\ntimeout = 5\nmore nonsense\nhsah = md5\n").stderr
    assert re.findall(r"^f\.ini:(\d+): ", errors, re.M) == ["3", "4", "5", "6", "7"]


def test_a_flood_of_errors_is_cut_short(check):
    errors = check("nonsense\n" * 100_000).stderr.splitlines()
    assert len(errors) == 101 and "there are more" in errors[-1]


@pytest.mark.slow
def test_limits_on_a_file(check):
    pools = "".join(f"[pool p{i}]\nprefix = {i}\nserver = a\n" for i in range(1025))
    assert "f.ini:3073: a file holds 1024 pools" in check(pools).stderr
    listeners = "\n".join(f"listen = /{i}" for i in range(257))
    assert "f.ini:258: listen takes 256" in check(in_proxy(listeners)).stderr
    assert check(POOL.ljust(4 << 20, "\n")).returncode == 0
    assert "4 MiB at most" in check(POOL.ljust((4 << 20) + 1, "\n")).stderr


@pytest.mark.parametrize("path, cause", [("absent", "No such file"), (".", "Is a directory")])
def test_an_unreadable_file(tmp_path, path, cause):
    result = run_mcring("check", path, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{path}: ") and cause in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        f"hash_key = {SECRET}0",
        f"hash_key = {SECRET[:-2]}",
        f"hash_key = {SECRET[:12]}-{SECRET[12:24]}-{SECRET[24:]}",
        f"hash_key = {SECRET}\nhash_key = {SECRET}",
        f"hash_key = {SECRET}\nhash_key_file = good.key",
        f"hash_key {SECRET}",
        f"hash_key {SECRET[:12]}:{SECRET[12:]}",
        f"hash_key =\n{SECRET}",
        f"hash_kye = {SECRET}",
        f"hash_key_file = {SECRET}",
        f"hash_tag = {SECRET}",
        f"server = b hash_key={SECRET}",
        "hash_key_file = bad.key",
    ],
)
def test_a_secret_is_never_shown(check, tmp_path, line):
    (tmp_path / "good.key").write_text(SECRET)
    (tmp_path / "bad.key").write_text(SECRET + "z\n")
    result = check(f"{POOL}hash = siphash\n{line}\n")
    assert result.returncode == 1
    assert not any(SECRET[i : i + 6] in result.stdout + result.stderr for i in range(26))


def test_a_key_file_is_found_beside_the_configuration(tmp_path):
    pool = "[pool p]\nhash = siphash\n" + "".join(f"server = s{i}\n" for i in range(8))
    (tmp_path / "hash.key").write_text(SECRET.upper() + "\r\n")

    def owners(line):
        (tmp_path / "f.ini").write_text(pool + line)
        return run_mcring("locate", "-c", tmp_path / "f.ini", *range(50), check=True).stdout

    assert owners("hash_key_file = hash.key") == owners(f"hash_key = {SECRET}")
    assert owners("hash_key_file = hash.key") != owners(f"hash_key = {SECRET[::-1]}")


@pytest.mark.parametrize(
    "line, login",
    [
        ("etcd = http://me:hunter2@b:1", ""),
        ("etcd = me:hunter2@b:1", ""),
        ("etcd_auth_file = me:hunter2", ""),
        *(
            ("etcd_auth_file = login", login)
            for login in ("hunter2", ":hunter2", "hunter2:", "a:hunter2\nb:c", "a:hunter2\0", "")
        ),
    ],
)
def test_a_bad_login_for_etcd_is_refused_unseen(check, tmp_path, line, login):
    (tmp_path / "login").write_text(login)
    result = check(in_proxy(f"etcd = http://a:1\n{line}"))
    assert result.returncode == 1
    assert "f.ini:3: " in result.stderr and "etcd_auth_file" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


def test_checks_the_tls_files_for_etcd(check, tmp_path):
    def said(lines, scheme="https"):
        return check(in_proxy(f"etcd = {scheme}://a:1\n{lines}")).stderr

    make_certificate(tmp_path, "me", "/CN=me", signed=False)
    lock = "openssl pkey -in me.key -out locked.key -aes128 -passout pass:word"
    subprocess.run(lock.split(), cwd=tmp_path, check=True)
    assert said("etcd_ca = me.pem\netcd_cert = me.pem\netcd_key = me.key") == ""
    assert "etcd_cert needs etcd_key" in said("etcd_cert = me.pem")
    assert "etcd_key needs etcd_cert" in said("etcd_key = me.key")
    assert "no private key" in said("etcd_cert = me.pem\netcd_key = me.pem")
    assert "has a passphrase" in said("etcd_cert = me.pem\netcd_key = locked.key")
    assert "no effect without an https:// URL" in said("etcd_ca = me.pem", "http")
