"""Ways to list the keys behind an address."""

import json
import subprocess

from harness import Client

FAILED = b"ERROR cannot list keys: "


def cachedump(client: Client, slab_class: int = 1, limit: int = 0) -> list[bytes]:
    """The ITEM lines, sorted. Any ending but END fails the test."""
    client.send(f"stats cachedump {slab_class} {limit}\r\n")
    lines = []
    while (line := client.read_line()) != b"END":
        assert line.startswith(b"ITEM "), line
        lines.append(line)
    return sorted(lines)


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
