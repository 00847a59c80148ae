"""The load generator of tests/bench, which checks every reply."""

import json

from .process import Process
from .program import MCRING

LOADGEN = MCRING.parent / "tests/bench/loadgen"


class Load(Process):
    """Starts at once. `arguments` are loadgen's, such as "-c 8 -d 4 -k 1000 -t 2"."""

    def __init__(self, port: int, arguments: str) -> None:
        super().__init__([LOADGEN, "-p", port, *arguments.split()])

    def result(self) -> dict[str, float]:
        """Waits for the end. Has `requests`, `keys`, `misses`, `errors` and `wrong`."""
        assert self.process.wait() == 0, self.log
        return json.loads(self.log)
