"""watch_file reloads after a save of any kind, and never applies half a file."""

import os
import time

import pytest

from harness import wait_until

SEVERAL_POLLS = 1.2


@pytest.fixture
def watching(start_proxy, tmp_path):
    servers = {"a": f"{tmp_path}/a.sock"}
    proxy = start_proxy(servers, proxy={"watch_file": "yes"}, admin=True)
    assert proxy.http("/healthz").status == 200  # so it has begun to watch
    return proxy


def line_for(proxy, name):
    return f"server = {proxy.path.parent}/{name}.sock name={name}\n"


def names(proxy):
    return [server["name"] for server in proxy.http("/ring").json()["pools"][0]["servers"]]


def test_a_save_by_rename_a_bad_one_and_turning_it_off(watching):
    good = watching.config_text() + line_for(watching, "b")
    watching.write_config(good)
    assert "added b" in watching.wait_for_log("reloaded")

    watching.write_config(good + "nonsense\n")
    watching.wait_for_log("reload failed")
    assert names(watching) == ["a", "b"]

    watching.write_config(good.replace("watch_file = yes", "watch_file = no"))
    wait_until(lambda: watching.log.count("reloaded") == 2)
    watching.write_config(good + line_for(watching, "c"))
    time.sleep(SEVERAL_POLLS)
    assert names(watching) == ["a", "b"]
    assert watching.log.count("reload failed") == 1


@pytest.mark.parametrize("anew", [False, True], ids=["in place", "as a new file"])
def test_a_writer_that_pauses_is_waited_for(watching, anew):
    if anew:
        watching.path.unlink()
    with open(watching.path, "w") as file:
        file.write(watching.config_text() + line_for(watching, "b"))  # valid so far
        file.flush()
        time.sleep(SEVERAL_POLLS)
        assert "reload" not in watching.log
        file.write(line_for(watching, "c"))
    watching.wait_for_log("reloaded")
    assert names(watching) == ["a", "b", "c"]


def test_a_config_map_swaps_its_symlink(watching):
    folder, text = watching.path.parent, watching.config_text()

    def link(name, target):
        os.symlink(target, folder / "..draft")
        os.replace(folder / "..draft", folder / name)

    for version in "bc":
        text += line_for(watching, version)
        (folder / version).mkdir()
        (folder / version / "mcring.ini").write_text(text)
        link("..data", version)
        if not watching.path.is_symlink():
            link("mcring.ini", "..data/mcring.ini")
        watching.wait_for_log(f"added {version}")
    assert names(watching) == ["a", "b", "c"]


def test_a_save_and_a_sighup_make_one_reload(watching):
    assert "added b" in watching.reload(text=watching.config_text() + line_for(watching, "b"))
    watching.path.touch()
    time.sleep(SEVERAL_POLLS)
    assert watching.log.count("reloaded") == 1
