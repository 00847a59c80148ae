"""What the tests of rules share."""

import socket

from harness import Client, Proxy
from harness.client import Stream
from harness.waiting import PATIENCE


def with_rules(proxy: Proxy, rules: str) -> None:
    """Reloads the proxy's usual file, with these sections after it."""
    assert "reloaded" in (outcome := proxy.reload(text=proxy.config_text() + rules)), outcome


class ClientFrom(Client):
    """A client with another address on loopback, such as 127.0.0.2."""

    def __init__(self, host: str, proxy: Proxy) -> None:
        connection = socket.create_connection(("127.0.0.1", proxy.port), PATIENCE, (host, 0))
        Stream.__init__(self, connection)


def refusal(rule: str) -> bytes:
    return b"CLIENT_ERROR refused by rule " + rule.encode()
