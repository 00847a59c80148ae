"""The part of `./dev lint` that keeps includes running down."""

import subprocess
import sys

import pytest

from harness import ROOT


@pytest.fixture
def check(tmp_path):
    """Takes each file's includes, and returns the faults that the checker prints."""

    def run(tree):
        for name, headers in tree.items():
            path = tmp_path / "src" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f'#include "{header}"\n' for header in headers.split()))
        argv = [sys.executable, ROOT / ".ci/check_layers.py", "src"]
        result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        faults = (result.stdout + result.stderr).splitlines()
        assert result.returncode == (1 if faults else 0)
        return faults

    return run


def test_includes_may_run_down_and_meet(check):
    tree = {"main.c": "plan/a.h", "plan/a.c": "plan/a.h state/b.h state/c.h"}
    assert check(tree | {"state/b.h": "client/d.h", "state/c.c": "state/c.h client/d.h"}) == []


@pytest.mark.parametrize("header", ["client/b.h", "../client/b.h"])
def test_an_include_from_above_is_refused(check, header):
    faults = check({"route/a.c": f"base/c.h {header}", "client/b.h": ""})
    assert faults == ["src/route/a.c:2: route/ may not include from client/"]


def test_a_folder_needs_a_place_in_the_order(check):
    assert check({"attic/a.c": "base/b.h"}) == ["src/attic/a.c:1: attic/ is not a known layer"]


@pytest.mark.parametrize("folder", ["net/", ""])
def test_a_source_and_its_header_are_one_module(check, folder):
    faults = check({"net/a.c": f"{folder}a.h {folder}b.h", "net/a.h": "", "net/b.h": "net/a.h"})
    assert faults == ["src/net/a.c:2: a circle of includes: net/a -> net/b -> net/a"]


def test_every_circle_is_shown_in_its_order(check):
    long = {"net/a.c": "net/b.h", "net/b.c": "net/c.h", "net/c.c": "net/a.h"}
    assert check(long | {"ring/x.c": "ring/y.h", "ring/y.c": "ring/x.h"}) == [
        "src/net/a.c:1: a circle of includes: net/a -> net/b -> net/c -> net/a",
        "src/ring/x.c:1: a circle of includes: ring/x -> ring/y -> ring/x",
    ]


def test_a_wrong_path_does_not_pass(check):
    assert check({}) == ["src: no C files"]
