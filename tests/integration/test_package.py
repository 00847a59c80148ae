"""The Debian package, the units in it, and the files of the container image."""

import os
import re
import shutil
import signal

import pytest
import yaml
from installing import clone_into, packaging, run

from harness import ROOT, Process, free_port, run_mcring

VERSION = re.search(r"AC_INIT\(\[mcring\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[1]

# No licence has been chosen, and Debian keeps that in the copyright file.
EXPECTED_ERRORS = ["E: mcring: no-copyright-file"]


class ScratchRoot:
    """A folder that dpkg installs into."""

    def __init__(self, path):
        self.path, self.program = path, path / "usr/bin/mcring"
        (path / "var/lib/dpkg").mkdir(parents=True)

    def dpkg(self, arguments):
        """SYSTEMD_OFFLINE keeps the package's scripts from this machine's own systemd."""
        return run(
            f"SYSTEMD_OFFLINE=1 PATH=$PATH:/usr/sbin dpkg --root={self.path} --log=/dev/null"
            f" --force-not-root,script-chrootless,depends --path-include='*' {arguments}",
            self.path,
        )

    def command_of(self, instance):
        """As systemd would run it, were this the root."""
        [template] = self.path.glob("**/systemd/system/mcring@.service")
        [command] = re.findall(r"^ExecStart=(.*)", template.read_text(), re.M)
        words = command.replace("%i", instance).split()
        return [f"{self.path}{word}" if word.startswith("/") else word for word in words]


def next_release(package, folder):
    """The same files under a higher version, which spares a second build."""
    run(f"dpkg-deb --raw-extract {package} next", folder)
    run("sed -i 's/^Version: .*/&.1/' next/DEBIAN/control", folder)
    run("dpkg-deb --root-owner-group -Znone --build next next.deb", folder)
    return folder / "next.deb"


@packaging
@pytest.mark.own_tls
@pytest.mark.skipif(not shutil.which("dpkg"), reason="this is not Debian")
def test_the_package_from_build_to_purge(tmp_path, cleanup, start_memcached, connect):
    """One test, so that the package is built once."""
    clone = clone_into(tmp_path)
    run("DEB_BUILD_OPTIONS='noopt noautodbgsym' DEB_CFLAGS_APPEND=-g0 ./dev deb", clone)
    [package] = clone.glob(f"build/deb/mcring_{VERSION}_*.deb")
    report = run(f"lintian --fail-on none {package}", tmp_path).stdout
    assert re.findall(r"^E: .*", report, re.M) == EXPECTED_ERRORS

    root = ScratchRoot(tmp_path / "root")
    root.program.parent.mkdir(parents=True)
    shutil.copy("/bin/sleep", root.program)  # SIGUSR2 kills it, as it does `mcring top`
    command = cleanup.enter_context(Process([root.program, 900]))
    result = root.dpkg(f"--install {package}")
    assert f"process {command.pid}" not in result.stdout + result.stderr
    installed = {os.path.basename(name) for name in root.dpkg("--listfiles mcring").stdout.split()}
    assert {"mcring.service", "mcring.socket", "mcring.8.gz", "mcring.ini.5.gz"} <= installed
    assert not list(root.path.glob("etc/systemd/**/mcring*")), "it enabled a unit"
    sample = root.path / "etc/mcring/mcring.ini"
    assert sample.read_text() == (ROOT / "conf/mcring.ini").read_text()
    sample.write_text("# edited\n")

    server, address = start_memcached(), f"127.0.0.1:{free_port()}"
    state = root.path / "var/lib/private/mcring@b"
    state.mkdir(parents=True, mode=0o700)
    (root.path / "var/lib/mcring@b").symlink_to("private/mcring@b")
    (root.path / "etc/mcring/b.ini").write_text(
        f"[proxy]\nlisten = {address}\nstate_dir = {state}\n"
        f"[pool main]\ntimeout = 20s\nserver = {server.address}\n"
    )
    proxy = cleanup.enter_context(Process(root.command_of("b"), address, cwd="/"))
    client = connect(proxy)
    assert client.set("k", "v") == b"STORED"
    assert server.get("k") == b"v"

    client.send(b"get ")
    result = root.dpkg(f"--install {next_release(package, tmp_path)}")
    assert f"process {proxy.pid} has upgraded in place" in result.stdout
    proxy.wait_for_log(f"upgraded to mcring {VERSION}")
    assert root.program.samefile(f"/proc/{proxy.pid}/exe")
    client.send(b"k\r\n")
    assert client.read_values() == [(b"k", b"v")]
    assert sample.read_text() == "# edited\n"
    assert command.running

    proxy.signal(signal.SIGTERM)
    assert proxy.wait() == 0
    root.dpkg("--remove mcring")
    assert list(state.iterdir()) and sample.exists()
    root.dpkg("--purge mcring")
    left = {str(path.relative_to(root.path)) for path in root.path.rglob("mcring*")}
    assert left == {"etc/mcring"}, "only the operator's own b.ini stays"


def test_the_changelog_has_the_programs_version():
    assert (ROOT / "debian/changelog").read_text().startswith(f"mcring ({VERSION}) ")


def test_the_package_builds_with_the_libraries_that_dev_installs():
    [packages] = re.findall(r"^BUILD_PACKAGES=\((.*?)\)", (ROOT / "dev").read_text(), re.M | re.S)
    control = (ROOT / "debian/control").read_text()
    assert {*re.findall(r"\S+-dev", control), "libc6-dev"} == set(re.findall(r"\S+-dev", packages))


def test_the_socket_unit_has_the_samples_address():
    [address] = re.findall(r"^ListenStream=(.*)", (ROOT / "conf/mcring.socket").read_text(), re.M)
    assert f"\nlisten = {address}\n" in (ROOT / "conf/mcring.ini").read_text()


def test_the_image_the_compose_file_and_their_configuration_agree():
    result = run_mcring("check", ROOT / "conf/container.ini")
    [warning] = result.stderr.splitlines()
    assert result.returncode == 0 and "anyone who reaches 0.0.0.0:11211" in warning
    text, image = (ROOT / "conf/container.ini").read_text(), (ROOT / "Dockerfile").read_text()
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    proxy = services.pop("mcring")

    assert re.findall(r"^server = (.*):11211 ", text, re.M) == list(services)
    listen, admin = re.findall(r"^(?:listen|admin) = 0\.0\.0\.0:(\d+)", text, re.M)
    assert proxy["ports"] == [f"127.0.0.1:{port}:{port}" for port in (listen, admin)]
    assert f":{admin}/healthz" in image
    [state] = re.findall(r"^state_dir = (.*)", text, re.M)
    assert f"\nVOLUME {state}\n" in image and f"state:{state}" in proxy["volumes"]
