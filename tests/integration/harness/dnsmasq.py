"""A real nameserver."""

import os
import pwd
import shutil
import signal
from pathlib import Path
from typing import Iterable

from .ports import free_port
from .process import Process
from .waiting import wait_until


class Dnsmasq(Process):
    """Answers for `.test` from a hosts file, and asks nobody else."""

    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        self.port, self.hosts, self._services = free_port(), folder / "hosts", folder / "services"
        self.hosts.touch()
        self._services.touch()
        program = shutil.which("dnsmasq", path=os.environ["PATH"] + ":/usr/sbin")
        options = (
            f"keep-in-foreground conf-file={self._services} pid-file no-resolv no-hosts"
            f" bind-interfaces listen-address=127.0.0.1,{host} port={self.port} local=/#/"
            f" addn-hosts={self.hosts} log-facility=- log-queries"
            f" user={pwd.getpwuid(os.getuid()).pw_name}"
        )
        super().__init__([program, *(f"--{o}" for o in options.split())], f"127.0.0.1:{self.port}")
        self.wait_for_log("read ")

    def publish(self, **names: Iterable[str]) -> None:
        """Replaces all addresses: `cache=["127.0.0.2"]` gives cache.test that one."""
        lines = (f"{host} {name}.test\n" for name, hosts in names.items() for host in hosts)
        self.hosts.write_text("".join(lines))
        since = len(self.log)
        self.signal(signal.SIGHUP)
        self.wait_for_log("read ", since=since)

    def publish_service(self, name: str, *targets: str) -> None:
        """Replaces all SRV records. A target is HOST:PORT, or empty for "no such service"."""
        records = (",".join([name, *target.split(":")]).rstrip(",") for target in targets)
        self._services.write_text("".join(f"srv-host={record}\n" for record in records))
        since = len(self.log)
        self.restart()
        self.wait_for_log("read ", since=since)

    def wait_for_refreshes(self) -> None:
        """Returns once a whole refresh has seen the records as they now are."""
        since = len(self.log)
        wait_until(lambda: self.log[since:].count("query[A] ") > 8, "more queries")
