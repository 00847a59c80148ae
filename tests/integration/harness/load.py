"""The load generator of tests/bench, which checks every reply."""

import json

from . import tls
from .process import Process
from .program import MCRING

LOADGEN = MCRING.parent / "tests/bench/loadgen"


class Load(Process):
    """Starts at once. `arguments` are loadgen's, such as "-c 8 -d 4 -k 1000 -t 2"."""

    def __init__(self, port: int, arguments: str) -> None:
        secure = ["-Z"] * (f"127.0.0.1:{port}" in tls.addresses)
        super().__init__([LOADGEN, "-p", port, *secure, *arguments.split()])

    def result(self) -> dict[str, float]:
        """Waits for the end. Has `requests`, `keys`, `misses`, `errors` and `wrong`."""
        assert self.process.wait() == 0, self.log
        return json.loads(self.log)
