"""The examples in docs/migration.md do what the page says."""

import os
import re
import subprocess
import textwrap

import pytest
from fleets import ITEMS, assert_all_hits, fill_through_pylibmc, fill_through_twemproxy
from fleets import on_default_port
from harness import MCRING, ROOT

PAGE = (ROOT / "docs/migration.md").read_text()

PHP_SESSIONS = """
ob_start();
for ($n = 0; $n < 60; $n++) {
    session_id("visitor$n");
    session_start();
    $visits[] = $_SESSION["visits"] = ($_SESSION["visits"] ?? 0) + 1;
    session_write_close();
}
echo implode(",", array_unique($visits));
"""


@pytest.fixture
def servers(start_memcached):
    return on_default_port(start_memcached, 3)


@pytest.fixture
def examples(servers):
    """The code blocks under a heading, with loopback servers and {listen} for the proxy."""

    def examples(heading):
        section = PAGE.split(f"# {heading}\n")[1].split("\n##")[0]
        section = re.sub(r"10\.0\.0\.(\d)", lambda match: servers[int(match[1]) - 1].host, section)
        section = section.replace("127.0.0.1:22121", "{listen}")
        blocks = re.findall(r"^ *```\w+\n(.*?)^ *```", section, re.M | re.S)
        return [textwrap.dedent(block) for block in blocks]

    return examples


def settings(text):
    return [line for line in text.splitlines() if line and not line.startswith(("#", "listen"))]


def test_from_twemproxy(examples, start_proxy, tmp_path):
    pool, transcript, imported = examples("From twemproxy")
    fill_through_twemproxy(tmp_path / "nutcracker.yml", pool)
    environment = {**os.environ, "PATH": f"{MCRING.parent}:{os.environ['PATH']}"}
    commands = "".join(re.findall(r"^\$ (.*\n)", transcript, re.M))
    output = subprocess.check_output(["sh", "-ec", commands], cwd=tmp_path, env=environment)
    assert output.decode() == re.sub(r"^\$ .*\n", "", transcript, flags=re.M)
    assert settings((tmp_path / "mcring.ini").read_text()) == settings(imported)
    assert_all_hits(start_proxy(text=imported))


def test_from_sharding_in_the_client(examples, start_proxy):
    def client(code):
        names = {}
        exec(code, names)
        return names["cache"]

    before, config, after = examples("From sharding in the client")
    assert client(before).set_multi(ITEMS) == []
    proxy = start_proxy(text=config + "timeout = 20s\n")
    assert client(after.replace("{listen}", proxy.address)).get_multi(list(ITEMS)) == ITEMS


def test_from_a_placement_that_nobody_knows(examples, servers, start_proxy, tmp_path):
    fill_through_pylibmc(servers, [1, 1, 1], {})
    (command,) = examples("From a placement that nobody knows")
    environment = {**os.environ, "PATH": f"{MCRING.parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", command], cwd=tmp_path, env=environment, check=True)
    text = (tmp_path / "mcring.ini").read_text().replace("127.0.0.1:22121", "{listen}")
    assert_all_hits(start_proxy(text=text + "timeout = 20s\n"))


def test_php_sessions(examples, servers, start_proxy, tmp_path):
    def visit(php_ini):
        (tmp_path / "php.ini").write_text(php_ini)
        argv = ["php", "-c", tmp_path / "php.ini", "-r", PHP_SESSIONS]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    php_ini, config = examples("PHP sessions")
    direct = php_ini.replace("{listen}", ",".join(server.address for server in servers))
    assert visit(direct.replace("Off", "On")) == "1"
    proxy = start_proxy(text=config + "timeout = 20s\n")
    assert visit(php_ini.replace("{listen}", proxy.address)) == "2"
