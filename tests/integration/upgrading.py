"""What the tests of SIGUSR2 share."""

import shlex
import signal
from pathlib import Path

from harness import MCRING, Process

UPGRADED, FAILED = "upgraded to mcring", "upgrade failed"


class Program:
    """The path that a proxy is started from. At first it leads to the binary under test."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "mcring"
        self.launcher = ["sh", "-c", 'shift; exec "$0" "$@"', str(self.path)]
        self.restore()

    def restore(self) -> None:
        self.path.unlink(missing_ok=True)
        self.path.symlink_to(MCRING)

    def replace(self, text: str, mode: int = 0o755) -> None:
        self.path.unlink(missing_ok=True)
        self.path.write_text(text)
        self.path.chmod(mode)

    def wrap(self, rehearsal: str = ":", takeover: str = ":") -> None:
        """The binary, after one of these shell commands."""
        self.replace(
            "#!/bin/bash\n"
            f'if [ "$MCRING_UPGRADE" ]; then {takeover}; else {rehearsal}; fi\n'
            f'exec {shlex.quote(str(MCRING))} "$@"\n'
        )


def try_upgrade(proxy: Process) -> str:
    """Returns the log line that tells how it went."""
    since = len(proxy.log)
    proxy.signal(signal.SIGUSR2)
    return proxy.wait_for_log(UPGRADED, FAILED, since=since)


def upgrade(proxy: Process) -> None:
    assert UPGRADED in (line := try_upgrade(proxy)), line
