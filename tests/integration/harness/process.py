"""A program that a test starts, watches and ends."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self, Sequence

from .client import Client, accepts
from .waiting import PATIENCE, wait_until


class Process:
    """Starts `argv`, and waits for it to accept on `address` unless that is empty."""

    def __init__(self, argv: Sequence[object], address: str = "", **popen_options: Any) -> None:
        self.argv = [str(argument) for argument in argv]
        self.address = address
        self._popen_options = popen_options
        self._log = tempfile.TemporaryFile("ab+")
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.argv, stdout=self._log, stderr=self._log, **self._popen_options
        )
        try:
            wait_until(self._is_ready, f"{self.argv[0]} to listen on {self.address}")
        except BaseException:
            self.kill()
            raise

    def _is_ready(self) -> bool:
        if not self.address:
            return True
        assert self.running, f"{self.argv[0]} did not start:\n{self.log}"
        return accepts(self.address)

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def log(self) -> str:
        """Standard output and error so far."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait_for_log(self, *texts: str, since: int = 0, timeout: float = PATIENCE) -> str:
        """The first line that holds one of `texts`, after offset `since` of the log."""

        def find() -> str:
            running = self.running
            for line in self.log[since:].split("\n")[:-1]:
                if any(text in line for text in texts):
                    return line
            assert running, f"{self.argv[0]} ended without logging {texts}:\n{self.log[-4000:]}"
            return ""

        return wait_until(find, f"{texts} in the log", timeout)

    def client(self, timeout: float = PATIENCE) -> Client:
        return Client(self.address, timeout)

    def memory_mib(self, field: str = "VmHWM") -> float:
        """The peak resident size, or another field of /proc/PID/status such as VmRSS."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(field + ":")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def freeze(self) -> None:
        """Returns once every thread has stopped. The kernel still accepts connections for it."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def wait(self, timeout: float = PATIENCE) -> int:
        return self.process.wait(timeout)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def close(self) -> None:
        self.kill()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
