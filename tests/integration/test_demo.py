"""`./dev demo` starts, its instructions work when pasted, and it leaves nothing behind."""

import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from harness import ROOT, Process, wait_until
from harness.client import accepts

pytestmark = pytest.mark.packaging


@pytest.fixture
def demo(cleanup, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # A test run in the background inherits an ignored SIGINT, which a shell cannot trap.
    argv = ["env", "--default-signal", ROOT / "dev", "demo"]
    demo = cleanup.enter_context(Process(argv, cwd=tmp_path))
    demo.wait_for_log("Ctrl-C", timeout=170)
    return demo


def fetch(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


def fact(demo, label):
    return re.search(rf"^  {label}  +(.+)", demo.log, re.M)[1]


def paste(demo, title):
    commands = re.search(rf"  # {title}.*\n((?:  .+\n)+)", demo.log)[1]
    return subprocess.run(["bash", "-ec", commands], capture_output=True, check=True).stdout


def test_the_instructions_work(demo):
    assert paste(demo, "Store a value") == b"STORED\r\nVALUE greeting 0 5\r\nhello\r\nEND\r\n"
    assert re.match(rb"1000\n.*cache-a.*cache-b.*cache-c", paste(demo, "Store 1,000"), re.S)
    paste(demo, "Add the spare")
    demo.wait_for_log("which has another file")
    assert paste(demo, "All 1,000") == b"1000\n" * 2
    paste(demo, "Add it to the second")
    wait_until(lambda: demo.log.count("the change is in force") == 2, "both to change")
    assert paste(demo, "All 1,000") == b"1000\n" * 2
    assert b"cache-d" in fetch(fact(demo, "Status page") + "ring")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_no_server_outlives_the_demo(demo, number):
    config = Path(fact(demo, "Config file"))
    addresses = set(re.findall(r"127\.0\.0\.1:\d+", config.read_text() + demo.log))
    assert len(addresses) == 8
    wait_until(lambda: all(map(accepts, addresses)), "every server")
    demo.signal(number)
    status = demo.wait()
    wait_until(lambda: not any(map(accepts, addresses)), "every server to end")
    if number != signal.SIGKILL:
        assert status == 0 and not config.parent.exists()
