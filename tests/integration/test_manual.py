"""The manual hangs together, and its tasks print what it says."""

import collections
import getpass
import os
import re
import subprocess
import textwrap

from harness import MCRING, ROOT, Process, free_port

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def links(page):
    return re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {ROOT / path for path, _ in links(readme)}


def blocks(page, kind):
    found = re.findall(rf"^ *```{kind}\n(.*?)^ *```", page, re.M | re.S)
    return [textwrap.dedent(block) for block in found]


def steps(page):
    """Each command of the transcripts, with its own output and the proxy's log lines."""
    for step in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        command, *lines = step.splitlines()
        logged = [line for line in lines if line.startswith(("info: ", "warning: "))]
        yield command, [line for line in lines if line not in logged], logged


def test_the_architecture_page_has_the_layers_in_order():
    checker = (ROOT / ".ci/check_layers.py").read_text()
    layers = re.findall(r"\w+", re.search(r"^LAYERS = \((.*?)\)", checker, re.M | re.S)[1])
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert re.findall(r"`(\w+)/`", "".join(cells)) == ["src", *layers]


def test_the_tasks_print_what_the_page_says(cleanup, tmp_path):
    ports = collections.defaultdict(free_port)
    page = (ROOT / "docs/operations.md").read_text()
    page = re.sub(r"\b(1121\d|9150)\b", lambda port: str(ports[port[0]]), page)
    [config] = blocks(page, "ini")
    config = config.replace("[proxy]\n", "[proxy]\nthreads = 2\n")
    (tmp_path / "mcring.ini").write_text(config + "timeout = 20s\n")
    path = f"{MCRING.parent}:{os.environ['PATH']}"
    shell = {"cwd": tmp_path, "env": {**os.environ, "PATH": path, "USER": getpass.getuser()}}

    proxy = None
    for command, printed, logged in steps(page):
        since = len(proxy.log) if proxy else 0
        argv = ["bash", "-c", "exec " + command.removesuffix(" &")]
        if command.startswith("memcached "):
            address = "127.0.0.1:" + re.search(r"-p (\d+)", command)[1]
            cleanup.enter_context(Process(argv, address, **shell))
        elif command.endswith(" &"):
            proxy, since = cleanup.enter_context(Process(argv, **shell)), 0
        else:
            output = subprocess.check_output(["bash", "-c", command], text=True, **shell)
            assert output.splitlines() == printed, command
        for line in logged:
            # A server that is dying may reset a connection before it refuses one.
            proxy.wait_for_log(line.removesuffix("Connection refused"), since=since)
        if "info: stopped" in logged:
            assert proxy.wait() == 0
    assert proxy, "the page starts no proxy"
