"""Arguments, help and exit statuses."""

import re
import subprocess

import pytest

from harness import MCRING, ROOT, Process, free_port, run_mcring

SAMPLE = ROOT / "conf/mcring.ini"


@pytest.mark.parametrize("arguments", ["--help", "-h", "help", "check --help", "plan a -h"])
def test_help_lists_every_command(arguments):
    result = run_mcring(*arguments.split())
    assert (result.returncode, result.stderr) == (0, "")
    for usage in ("-c FILE", "-s ADDRESS", "check", "locate", "ring", "plan", "import"):
        assert f"mcring {usage}" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_version_is_the_package_version():
    version = re.search(r"AC_INIT\(\[mcring\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[1]
    result = run_mcring("--version")
    assert (result.returncode, result.stdout) == (0, f"mcring {version}\n")


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ("", "give -c FILE"),
        ("-l 127.0.0.1:1", "give -c FILE"),
        ("-c", "-c needs a value"),
        ("-x", "unknown option -x"),
        ("--nope", "unknown option --nope"),
        ("-c a -c b", "one FILE"),
        ("-c a -s b", "cannot go with -c"),
        ("-c a -l b", "cannot go with -c"),
        ("-c a check", 'unexpected "check"'),
        ("-c a -- b", 'unexpected "b"'),
        ("chekc a", 'did you mean "check"?'),
        ("mcring.ini", "-c mcring.ini"),
        ("check", "one FILE"),
        ("check a b", "one FILE"),
        ("check -c a", "unknown option -c"),
        ("import", "one FILE"),
        ("detect", "ADDRESS of each server"),
        ("detect --tsl a", "unknown option --tsl"),
        ("import a b c", "at most one POOL"),
    ],
)
def test_bad_usage_exits_2(arguments, complaint):
    result = run_mcring(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr and "--help" in result.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["check", SAMPLE]])
def test_a_failed_write_exits_1(arguments):
    with open("/dev/full", "w") as full:
        result = subprocess.run([MCRING, *arguments], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert b"No space left" in result.stderr


def test_a_bad_file_is_not_served(tmp_path):
    (tmp_path / "bad.ini").write_text("[pool main]\n")
    result = run_mcring("-c", "bad.ini", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("bad.ini:1: ")


def test_a_bad_address_is_not_served():
    result = run_mcring("-s", "127.0.0.1:99999")
    assert result.returncode == 1
    assert 'command line: server: bad address "127.0.0.1:99999"' in result.stderr


def test_the_proxy_is_not_its_own_server():
    address = f"127.0.0.1:{free_port()}"
    result = run_mcring("-s", address, "-l", address)
    assert result.returncode == 1
    assert "is the proxy itself" in result.stderr


def test_serves_without_a_file(cleanup, connect, start_memcached, tmp_path):
    servers = [start_memcached(), start_memcached(), start_memcached(path=tmp_path / "m")]
    a, b, c = (server.address for server in servers)
    tcp, unix = f"127.0.0.1:{free_port()}", str(tmp_path / "p")
    cleanup.enter_context(Process([MCRING, "-s", a, b, "-l", tcp, "-s", c, "-l", unix], unix))
    items = {f"key{i}": b"%d" % i for i in range(100)}
    connect(tcp).set_many(items)
    assert connect(unix).get_many(items) == items
    assert all(server.stat("curr_items") for server in servers)


def test_warnings_are_logged_once_at_start(start_proxy, fleet):
    proxy = start_proxy(fleet, proxy={"zone": "mars"})
    proxy.wait_for_log("no server has zone=mars")
    assert proxy.log.count("zone=mars") == 1
