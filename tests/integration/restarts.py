"""What the tests of state_dir share."""

import json
import re
from pathlib import Path
from typing import Any

from harness import Proxy, wait_until

STATE = {"state_dir": "state"}


def folder_of(proxy: Proxy) -> Path:
    return proxy.path.parent / "state"


def journal_of(proxy: Proxy) -> Path:
    return folder_of(proxy) / "journal"


def wait_for_journal(proxy: Proxy) -> None:
    """Until this process has written its own. Needs the admin port."""
    wait_until(lambda: proxy.metric("mcring_state_bytes"), "the journal")


def map_on(server: Any) -> dict:
    return json.loads(server.get("mcring:map:default") or "{}")


def settle(server: Any, stage: str = "stable") -> None:
    """Waits until the server's map is at that stage, with every server in."""

    def has_settled() -> bool:
        found = map_on(server)
        return found.get("stage") == stage and not found["outages"]

    wait_until(has_settled, f"the map to be {stage}")


def start_again(proxy: Proxy, servers: Any = None, **pool: object) -> str:
    """Starts a proxy that has ended, on an edited file. Returns what it logs until it serves."""
    proxy.servers = proxy.servers if servers is None else servers
    proxy.pool_settings |= pool
    proxy.write_config()
    since = len(proxy.log)
    proxy.start()
    return proxy.log[since:]


def crash(proxy: Proxy, servers: Any = None, **pool: object) -> str:
    """`kill -9`, then start_again()."""
    proxy.kill()
    return start_again(proxy, servers, **pool)


def wait_for_saved_map(proxy: Proxy) -> None:
    """The journal gets a map a moment after the workers do. Needs the admin port."""
    servers = proxy.http("/ring").json()["pools"][0]["servers"]

    def is_saved() -> bool:
        saved = journal_of(proxy).read_bytes() if journal_of(proxy).exists() else b""
        return all(json.dumps(server["address"]).encode() in saved for server in servers)

    wait_until(is_saved, "the map in the journal")


def crash_with_map(proxy: Proxy, servers: Any = None, **pool: object) -> str:
    wait_for_saved_map(proxy)
    return crash(proxy, servers, **pool)


def read(proxy: Proxy, keys: Any) -> dict:
    with proxy.client() as client:
        return client.get_many(keys)


def write(proxy: Proxy, items: dict) -> None:
    with proxy.client() as client:
        client.set_many(items)


def delete(proxy: Proxy, keys: Any) -> None:
    """Returns once each has been answered, with an error or not."""
    with proxy.client() as client:
        client.converse(["".join(f"delete {key}\r\n" for key in keys).encode()])


def tokens_on(server: Any, keys: Any) -> set[tuple[bytes, bytes]]:
    """Each of its keys, with its CAS token. A refill stores under a new one."""
    with server.client() as client:
        replies = client.exchange("".join(f"gets {key}\r\n" for key in keys))
    return set(re.findall(rb"^VALUE (\S+) \d+ \d+ (\d+)", replies, re.M))


def untouched(server: Any, tokens: set[tuple[bytes, bytes]]) -> set[str]:
    """The keys that it still has as tokens_on() found them."""
    return {key.decode() for key, _ in tokens & tokens_on(server, [k.decode() for k, _ in tokens])}
