"""The admin port without a token file, asked from an address that is not loopback."""

import json
import re
import subprocess

import pytest
import yaml
from harness import MCRING, ROOT, wait_until
from test_admin_security import GUARDED, HOW_TO, OPEN, TOKEN

pytestmark = pytest.mark.own_tls

# A network of the proxy's own, which nothing leaves. Its `lo` has this second address.
OTHER = "192.0.2.1"
SETUP = f'PATH=$PATH:/usr/sbin; ip link set lo up; ip address add {OTHER} dev lo; exec "$@"'
LAUNCHER = ["unshare", "--map-root-user", "--net", "sh", "-ec", SETUP, "-"]


@pytest.fixture
def start(start_proxy, start_memcached, tmp_path):
    """Clients and the server reach it through unix sockets."""
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode:
        pytest.skip("this machine allows no network namespace")
    server = start_memcached(path=tmp_path / "server")

    def start(admin="0.0.0.0:9150"):
        settings = {"listen": tmp_path / "proxy", "admin": admin}
        return start_proxy([server], proxy=settings, pool={"timeout": "20s"}, launcher=LAUNCHER)

    return start


def beside(proxy, *command):
    """The command line that runs in the proxy's network."""
    enter = ["nsenter", f"--target={proxy.pid}", "--user", "--net", "--preserve-credentials"]
    return [*enter, *map(str, command)]


def run(proxy, *command):
    return subprocess.run(beside(proxy, *command), capture_output=True, text=True, timeout=60)


def ask(proxy, route, method="GET", *options, source=OTHER, host=OTHER):
    """The status and the body."""
    verb = ["--head"] if method == "HEAD" else ["-X", method]
    curl = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", "--interface", source]
    output = run(proxy, *curl, *verb, *options, f"http://{host}:9150{route}").stdout
    return int(output[-3:]), output[:-3]


def admin_line(name):
    text = (ROOT / "conf" / name).read_text()
    if name.endswith(".yml"):
        [text] = [each["data"]["mcring.ini"] for each in yaml.safe_load_all(text) if "data" in each]
    return re.search("^admin = (.*)", text, re.M)[1]


@pytest.mark.parametrize("name", ["container.ini", "kubernetes.yml"])
def test_the_examples_show_keys_on_loopback_alone(start, name):
    proxy = start(admin_line(name))
    for route, method in GUARDED:
        for options in [], ["-H", "Authorization: Bearer x"], ["-H", "X-Forwarded-For: 127.0.0.1"]:
            status, body = ask(proxy, route, method, *options)
            assert status == 401, route
            assert method == "HEAD" or HOW_TO in json.loads(body)["error"]
    assert "reload asked for" not in proxy.log
    for route in OPEN:
        assert ask(proxy, route)[0] == 200, route
    for route, method in GUARDED:
        assert ask(proxy, route, method, source="127.0.0.1", host="127.0.0.1")[0] == 200, route


def test_the_commands_find_a_proxy_with_the_samples_admin_line(start):
    proxy = start(admin_line("mcring.ini"))
    wait_until(lambda: "all is well" in run(proxy, MCRING, "status").stdout)


def test_the_callers_address_decides_and_not_the_one_it_calls(start):
    proxy = start()
    assert ask(proxy, "/clients", host="127.0.0.1")[0] == 401
    assert ask(proxy, "/clients", source="127.0.0.1")[0] == 200


def test_the_commands_say_how_to_make_a_token_and_that_works(start):
    proxy, admin = start(), f"{OTHER}:9150"
    wait_until(lambda: run(proxy, MCRING, "status", admin).returncode == 0)
    top, tap = run(proxy, MCRING, "top", "--once", admin), run(proxy, MCRING, "tap", admin)
    assert (top.returncode, tap.returncode) == (1, 1)
    assert HOW_TO in top.stdout and HOW_TO in tap.stderr and "SERVER" in top.stdout

    command, setting = re.findall("`(.*?)`", tap.stderr)
    subprocess.run(command, shell=True, check=True, cwd=proxy.path.parent)
    name, file = setting.split(" = ")
    assert "reloaded" in proxy.reload(proxy={name: file})
    assert "other users can read" not in proxy.log
    token = ["--token-file", proxy.path.parent / file]
    assert "CLIENT" in run(proxy, MCRING, "top", "--once", *token, admin).stdout


def test_a_tap_ends_when_its_token_is_removed(start, secret_file, cleanup):
    proxy, token = start(), secret_file("token", TOKEN)
    proxy.reload(proxy={"admin_token_file": token})
    command = beside(proxy, MCRING, "tap", "--token-file", token, f"{OTHER}:9150")
    tap = cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    cleanup.callback(tap.kill)
    proxy.wait_for_log(f"a tap is opened by {OTHER}")
    proxy.reload(proxy={"admin_token_file": None})
    assert "the admin token has changed" in tap.communicate(timeout=60)[1]
