"""Ways to list the keys behind an address."""

import json
import subprocess

from harness import Client

FAILED = b"ERROR cannot list keys: "


def read_items(client: Client) -> list[bytes]:
    """The ITEM lines, sorted. Any ending but END fails the test."""
    lines = []
    while (line := client.read_line()) != b"END":
        assert line.startswith(b"ITEM "), line
        lines.append(line)
    return sorted(lines)


def read_keys(client: Client) -> list[str]:
    return sorted(line.split()[1].decode() for line in read_items(client))


def cachedump(client: Client, slab_class: int = 1, limit: int = 0) -> list[bytes]:
    client.send(f"stats cachedump {slab_class} {limit}\r\n")
    return read_items(client)


def listed(client: Client) -> list[str]:
    """Every key, sorted, as the tools find them that begin with `stats items`."""
    classes = [int(name.split(":")[1]) for name in client.stats("items") if name.endswith("number")]
    return sorted(line.split()[1].decode() for n in classes for line in cachedump(client, n))


def php_keys(port: int) -> list[str] | bool:
    script = f"""
        $cache = new Memcached();
        $cache->addServer("127.0.0.1", {port});
        $cache->setOption(Memcached::OPT_POLL_TIMEOUT, 60000);
        echo json_encode($cache->getAllKeys());
    """
    keys = json.loads(subprocess.run(["php", "-r", script], capture_output=True, check=True).stdout)
    return keys and sorted(keys)


def memcdump(address: str) -> tuple[int, list[str]]:
    """Its exit status, and the keys that it prints."""
    result = subprocess.run(["memcdump", f"--servers={address}"], capture_output=True, text=True)
    return result.returncode, sorted(result.stdout.splitlines())
