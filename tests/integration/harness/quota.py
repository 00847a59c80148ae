"""Limits of a cgroup that a process reads, but that nothing enforces."""

import subprocess
from typing import Iterable

FILES = {
    "v1": "mkdir cpu; echo {quota} >cpu/cpu.cfs_quota_us; echo {period} >cpu/cpu.cfs_period_us",
    "v2": "echo {quota} {period} >cpu.max",
}


def quota_launcher(quota: float, period: float, versions: Iterable[str] = FILES) -> list[str]:
    writes = "; ".join(FILES[version] for version in versions)
    return cgroup_launcher(writes.format(quota=round(quota * 1e6), period=round(period * 1e6)))


def cgroup_launcher(writes: str) -> list[str]:
    """Runs a command in a mount namespace of its own, where plain files stand in for the cgroup."""
    script = f'mount -t tmpfs none /sys/fs/cgroup; (cd /sys/fs/cgroup; {writes}); exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "-"]


def can_imitate_cgroup() -> bool:
    return subprocess.run([*cgroup_launcher("true"), "true"], capture_output=True).returncode == 0
