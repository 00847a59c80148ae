"""Ports that neither another test process nor an outgoing connection can take."""

import random
import socket
from pathlib import Path

FIRST = 12000
FIRST_EPHEMERAL = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])

_claims: list[socket.socket] = []
_random = random.Random()  # not the global one, which a test may have seeded


def free_port() -> int:
    """A port for TCP or UDP on any loopback address, reserved until the test ends."""
    while True:
        port = _random.randrange(FIRST, FIRST_EPHEMERAL)
        # An abstract socket is a machine-wide lock that dies with its process.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0mcring-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port


def release_ports(keep: int) -> None:
    """Gives up all but the first `keep` ports."""
    while len(_claims) > keep:
        _claims.pop().close()


def ports_held() -> int:
    return len(_claims)
