"""Has spin check the models in tests/model: each holds, and fails without any one of its guards."""

import re
import shutil
import subprocess

import pytest

from harness import ROOT

# A search takes all the CPU that it gets, which is little beside the other tests.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# Each is a file, and its settings and bounds.
MODELS = {
    "one_shared": "map MAPS=5 CLAIMS=3 EVICTIONS=2",
    "pair": "map PAIR MAPS=4 CLAIMS=2 EVICTIONS=1",
    "triangle": "map TRIANGLE MAPS=3 CLAIMS=1 EVICTIONS=1",
    "triangle_of_rivals": "map TRIANGLE MAPS=4 CLAIMS=1 EVICTIONS=0",
    "new_pool": "map NEW_POOL TRIANGLE MAPS=2 CLAIMS=2 EVICTIONS=0",
    "placement": "placement",
    "replica": "outage",
    "stand_in": "outage STAND_IN",
    "name": "name",
}

GUARDS = {
    "one_shared": """
        CLAIMS ANCESTORS WAIT_ON_CLAIM STANDING ONE_TOKEN CAS EMPTY_ITEM ABSENT_RULE WAIT_ON_EMPTY
    """,
    "pair": "CLEAN_RENEWAL CLEAN_STEP ID",
    "new_pool": "FIRST_CLAIM",
    "placement": """
        LEASE_AT_START LEASE_AT_REPLY LEASE_AT_COPY LEASE_PER_MAP LEARNING DELETING
        CLEANING CLEANING_BY_TOKEN LOOKING_AGAIN LEASE_AT_CLEANING
        COPY_LOCK LOCK_AT_COPY LOCK_AT_REPLY
    """,
    "replica": "LEAVING CONFIRMATION RECORD_FIRST NEW_NAME JOINING REPAYING CLEANING",
    "stand_in": "OUTAGE_ID WAIT_IN_LEAVING WAIT_IN_JOINING",
    "name": "AGREED_ADDRESS AGREED_CLEANING OUT_BEFORE_MOVE UNPAID_BEFORE_MOVE",
}


def search(folder, model, optimisation):
    """Returns what pan, the verifier that spin generates, has to say."""

    def run(*argv):
        result = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    name, *settings = model.split()
    shutil.copytree(ROOT / "tests/model", folder, dirs_exist_ok=True)
    run("spin", *(f"-D{setting}" for setting in settings), "-a", f"{name}.pml")
    run("gcc", "-w", optimisation, "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=1000", "-o", "pan", "pan.c")
    return run("./pan", "-n", "-m100000", "-w20")


@pytest.mark.parametrize("name", MODELS)
def test_the_model_holds(tmp_path, name):
    report = search(tmp_path, MODELS[name], "-O1")
    assert "errors: 0\n" in report, report
    # pan also counts no errors if it runs out of depth or memory.
    assert not re.search("too small|not completed|memory bound|out of memory", report), report


@pytest.mark.parametrize(
    "name, guard", [(name, guard) for name in GUARDS for guard in GUARDS[name].split()]
)
def test_it_fails_without(tmp_path, name, guard):
    report = search(tmp_path, f"{MODELS[name]} WITHOUT_{guard}", "-O0")
    assert "pan:1: assertion violated" in report, report
    # It must be the property that fails, and no accident such as a bad index.
    if MODELS[name].startswith("map"):
        assert "shown[" in report.splitlines()[0], report
    else:
        assert ("target" if guard == "CLEANING_BY_TOKEN" else "old_is_stale") in report, report


def test_every_guard_is_tried():
    text = "".join(path.read_text() for path in (ROOT / "tests/model").glob("*.pml"))
    assert set(re.findall(r"WITHOUT_(\w+)", text)) == set(" ".join(GUARDS.values()).split())
