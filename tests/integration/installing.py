"""For tests that build the project as a user would."""

import os
import subprocess

import pytest

from harness import ROOT


def packaging(test):
    return pytest.mark.packaging(pytest.mark.timeout(900)(test))


def run(command, folder):
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    result = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def clone_into(tmp_path):
    """A clone of the working tree as it stands, committed or not."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    git = f"git --git-dir={tmp_path}/origin.git --work-tree={ROOT}"
    run(f"git init -q --bare {tmp_path}/origin.git && {git} add -A", ROOT)
    run(f"{git} -c user.name=test -c user.email=test@example.test commit -qm all", ROOT)
    run(f"git clone -q file://{tmp_path}/origin.git clone", tmp_path)
    return tmp_path / "clone"
