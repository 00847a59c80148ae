"""Each story of docs/incidents.md ends with a command, which stops the harm."""

import os
import re
import subprocess
import time

import pytest
from harness import ROOT, run_mcring, wait_until
from ruling import ClientFrom
from test_manual import steps

pytestmark = pytest.mark.own_tls


@pytest.fixture
def proxy(start_proxy, fleet):
    servers = {f"cache-{name}": server for name, server in fleet.items()}
    return start_proxy(servers, pool={"timeout": "20s"}, admin=True)


def follow(proxy, heading):
    page = (ROOT / "docs/incidents.md").read_text()
    story = re.search(rf"^## {heading}\n(.*?)^## ", page, re.M | re.S)[1]
    assert story.rstrip().endswith("```")
    story = story.replace("127.0.0.1:9150", proxy.admin_address).replace("10.0.1.7", "127.0.0.2")
    shell = {"cwd": proxy.path.parent, "env": os.environ | {"no_proxy": "127.0.0.1"}}
    for command, printed, logged in steps(re.sub(r" \\\n +", " ", story)):
        output = subprocess.check_output(["bash", "-c", command], text=True, **shell)
        assert output.splitlines() == printed, command
        for line in logged:
            proxy.wait_for_log(line.replace("mcring.ini", str(proxy.path)))


def test_a_slow_server(proxy, client, fleet):
    items = dict.fromkeys(proxy.keys_on("cache-b", 20), b"value")
    client.set_many(items)
    follow(proxy, "A slow server")
    proxy.wait_for_log("is safe to switch off")
    fleet["b"].freeze()
    assert client.get_many(items) == items
    fleet["b"].thaw()


@pytest.mark.threads
def test_top_finds_a_host_that_floods_over_short_connections(proxy):
    def is_shown():
        for _ in range(50):
            with ClientFrom("127.0.0.2", proxy) as brief:
                brief.get("key")
        frame = run_mcring("top", "--once", proxy.admin_address).stdout
        return re.search(r"^127\.0\.0\.2 +- +[1-9]", frame, re.M)

    wait_until(is_shown)


def test_a_flooding_client(proxy, client, cleanup):
    flooder = cleanup.enter_context(ClientFrom("127.0.0.2", proxy))
    assert flooder.get("key") is None
    follow(proxy, "A flooding client")
    started = time.monotonic()
    assert flooder.exchange("get key\r\n" * 1500) == b"END\r\n" * 1500
    assert time.monotonic() - started >= 0.49
    client.exchange("get key\r\n" * 1500)
    assert proxy.metric("mcring_rule_requests_total", rule="flood") == 1500


def test_a_hot_key(proxy, client, fleet):
    [key] = proxy.keys_on("cache-b")
    client.set(key, "value")
    follow(proxy, "A hot key")

    def server_is_spared():
        before = fleet["b"].stat("cmd_get")
        assert client.exchange(f"get {key}\r\n" * 1000).count(b"value") == 1000
        return fleet["b"].stat("cmd_get") - before < 100

    wait_until(server_is_spared)
