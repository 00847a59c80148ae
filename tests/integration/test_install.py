"""What `make install` brings, from a git URL and from a release tarball."""

import re
import shutil
import signal

import pytest
import yaml
from installing import clone_into, packaging, run

from harness import MCRING, ROOT, Process, free_port, run_mcring

# Takes the program as it is. test_package.py compiles a clone, and `./dev distcheck` a tarball.
MAKE = "make noinst_PROGRAMS= noinst_LIBRARIES= mcring_OBJECTS= mcring_DEPENDENCIES="


@pytest.fixture
def clone(tmp_path):
    folder = clone_into(tmp_path)
    run("autoreconf -i", folder)
    return folder


def install(source, prefix):
    """As on a machine without lowdown."""
    run(f"./configure --prefix={prefix}", source)
    shutil.copy(MCRING, source / "mcring")
    return run(f"{MAKE} LOWDOWN=absent && {MAKE} install LOWDOWN=absent", source)


@pytest.fixture
def assert_serves(cleanup, start_memcached, connect):
    def check(prefix):
        """Runs the unit's own commands, on a file that has been edited."""
        unit = (prefix / "lib/systemd/system/mcring.service").read_text()
        start, check_file, _ = re.findall(r"^Exec\w+=(.*)$", unit, re.M)
        run(check_file, "/")
        server, address = start_memcached(), f"127.0.0.1:{free_port()}"
        (prefix / "etc/mcring/mcring.ini").write_text(
            f"[proxy]\nlisten = {address}\n[pool main]\ntimeout = 20s\nserver = {server.address}\n"
        )
        proxy = cleanup.enter_context(Process(start.split(), address, cwd="/"))
        assert connect(proxy).set("k", "v") == b"STORED"
        assert server.get("k") == b"v"
        proxy.signal(signal.SIGTERM)
        assert proxy.wait() == 0

    return check


@packaging
def test_installing_from_git(clone, tmp_path, assert_serves):
    prefix = tmp_path / "prefix"
    assert "No man pages" in install(clone, prefix).stderr
    away = clone.rename(tmp_path / "away")
    assert_serves(prefix)
    away.rename(clone)

    config = prefix / "etc/mcring/mcring.ini"
    edited = config.read_text()
    run(f"{MAKE} install && make uninstall", clone)
    assert [path for path in prefix.rglob("*") if path.is_file()] == [config]
    assert config.read_text() == edited


@packaging
def test_installing_from_a_tarball(clone, tmp_path, assert_serves):
    prefix, source = tmp_path / "prefix", tmp_path / "source"
    shipped = "conf debian docs src Dockerfile .dockerignore compose.yaml"
    tracked = set(run(f"git ls-files {shipped}", clone).stdout.split())
    source.mkdir()
    run(
        f"./configure && make dist && tar xf mcring-*.tar.gz --strip-components=1 -C {source}",
        clone,
    )
    assert {name for name in tracked if not (source / name).exists()} == set()
    install(source, prefix)
    shutil.rmtree(clone)
    shutil.rmtree(source)

    assert_serves(prefix)
    for page, phrase in {"man8/mcring.8": "locate", "man5/mcring.ini.5": "dns_refresh"}.items():
        assert " - " in run(f"lexgrog {page}", prefix / "share/man").stdout
        assert phrase in run(f"man -l {page}", prefix / "share/man").stdout
    installed = prefix / "share/doc/mcring"
    documents = {
        name for name in tracked if re.search(r"^(conf|docs)/.*\.(ini|json|md|png|yml)$", name)
    }
    assert {name for name in documents if not (installed / name).exists()} == set()
    if shutil.which("systemd-analyze"):
        verify = "systemd-analyze verify --man=no ./mcring*"
        assert "mcring" not in run(verify, prefix / "lib/systemd/system").stderr


def objects_in(example):
    """By kind."""
    return {o["kind"]: o for o in yaml.safe_load_all((ROOT / "conf" / example).read_text())}


def test_the_kubernetes_example_holds_a_valid_file(tmp_path):
    objects = objects_in("kubernetes.yml")
    text = objects["ConfigMap"]["data"]["mcring.ini"]
    (tmp_path / "mcring.ini").write_text(text)
    result = run_mcring("check", tmp_path / "mcring.ini")
    assert (result.returncode, result.stderr) == (0, "")

    (sidecar,) = objects["Deployment"]["spec"]["template"]["spec"]["initContainers"]
    assert f"discover = {objects['Service']['metadata']['name']}." in text
    assert f"admin = 0.0.0.0:{sidecar['ports'][0]['containerPort']}\n" in text


def test_the_kubernetes_example_keeps_its_state_and_pins_its_images():
    example = "kubernetes.yml"
    source, objects = (ROOT / "conf" / example).read_text(), objects_in(example)
    [folder] = re.findall(r"^state_dir = (.*)", objects["ConfigMap"]["data"]["mcring.ini"], re.M)
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    [mount] = [m for m in pod["initContainers"][0]["volumeMounts"] if m["mountPath"] == folder]
    assert not mount.get("readOnly")
    assert {"name": mount["name"], "emptyDir": {}} in pod["volumes"]
    images = re.findall(r"image: (\S+)", source)
    assert len(images) == 3 and all(re.search(r":v?\d+\.\d+\.\d+$", image) for image in images)


def test_the_unit_creates_the_samples_state_dir():
    [name] = re.findall(
        r"^StateDirectory=(.*)", (ROOT / "conf/mcring.service.in").read_text(), re.M
    )
    assert f"\nstate_dir = /var/lib/{name}\n" in (ROOT / "conf/mcring.ini").read_text()
