"""The commands of docs/security.md do what it says."""

import collections
import getpass
import os
import re
import subprocess

from harness import MCRING, ROOT, Process, free_port
from test_manual import blocks, steps


def test_the_page_leads_to_a_locked_down_proxy(cleanup, tmp_path):
    ports = collections.defaultdict(free_port)
    page = re.sub(r" \\\n +", " ", (ROOT / "docs/security.md").read_text())
    page = re.sub(r"\b(1121\d|9150)\b", lambda port: str(ports[port[0]]), page)
    [config] = blocks(page, "ini")
    (tmp_path / "mcring.ini").write_text(config + "timeout = 20s\n")
    path = f"{MCRING.parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "USER": getpass.getuser(), "no_proxy": "127.0.0.1"}
    shell = {"cwd": tmp_path, "env": os.environ | environment}

    proxy = None
    for command, printed, logged in steps(page):
        argv = ["bash", "-c", "exec " + command.removesuffix(" &")]
        if command.startswith("memcached "):
            cleanup.enter_context(Process(argv, f"127.0.0.1:{ports['11212']}", **shell))
        elif command.endswith(" &"):
            proxy = cleanup.enter_context(Process(argv, **shell))
        else:
            output = subprocess.check_output(["bash", "-c", command], text=True, **shell)
            assert output.splitlines() == printed, command
        for line in logged:
            proxy.wait_for_log(line)
    assert "is down" not in proxy.log
