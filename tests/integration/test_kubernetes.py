"""The sidecars' file in conf/kubernetes-group.yml, through what a cluster does to its pods."""

import re
import signal
import time

import pytest
import yaml
from grouping import read_all, write_all
from harness import ROOT, free_port, wait_until
from test_dns import Dnsmasq

pytestmark = pytest.mark.needs("meta")

OLD = {f"key{number}": b"old" for number in range(300)}
NEW = dict.fromkeys(OLD, b"new")


class Cluster:
    """Pods are processes, and the headless service is a name in dnsmasq."""

    def __init__(self, folder, dns, etcd, start_proxy, start_memcached):
        self.folder, self.dns, self.etcd = folder, dns, etcd
        self._start_proxy, self._start_memcached = start_proxy, start_memcached
        self.port, self.servers, self.sidecars = free_port(), [], []
        (folder / "resolv.conf").write_text(f"nameserver 127.0.0.1:{dns.port}\n")

    def scale_out(self, count):
        for _ in range(count):
            host = f"127.0.0.{len(self.servers) + 2}"
            memory = [] if self.servers else ["-m", "64", "-e", self.folder / "memory"]
            self.servers.append(self._start_memcached(*memory, host=host, port=self.port))
        self.dns.publish(memcached=[server.host for server in self.servers])

    def add_sidecar(self):
        """Only addresses, paths and the pace of lookups differ from the example."""
        objects = yaml.safe_load_all((ROOT / "conf/kubernetes-group.yml").read_text())
        [text] = [each["data"]["mcring.ini"] for each in objects if each["kind"] == "ConfigMap"]
        state = self.folder / f"state-{len(self.sidecars)}"
        for name, value in {
            "listen": "{listen}",
            "admin": "{admin}",
            "state_dir": f"{state}\nresolv_conf = {self.folder / 'resolv.conf'}",
            "etcd": self.etcd.urls[0],
            "discover": f"memcached.test.:{self.port}",
            "dns_refresh": "100ms\ntimeout = 20s",
        }.items():
            text, count = re.subn(rf"(^{name} = .*\n)+", f"{name} = {value}\n", text, flags=re.M)
            assert count == 1, name
        self.sidecars.append(self._start_proxy(text=text))
        return self.sidecars[-1]

    def settle(self):
        """Waits until every sidecar reads from every server. Returns the number of the change."""
        wanted = {server.address: "up" for server in self.servers}

        def is_settled(sidecar):
            ring = sidecar.http("/ring").json()
            health = {each["address"]: each["health"] for each in ring["pools"][0]["servers"]}
            group = ring["group"]
            return (
                health == wanted and group["connected"] and group["stage"] in ("stable", "moving")
            )

        wait_until(lambda: all(map(is_settled, self.sidecars)), "the sidecars to settle")
        return self.sidecars[0].metric("mcring_group_change")


@pytest.fixture
def cluster(cleanup, tmp_path, etcd, start_proxy, start_memcached):
    dns = cleanup.enter_context(Dnsmasq(tmp_path))
    cluster = Cluster(tmp_path, dns, etcd, start_proxy, start_memcached)
    cluster.scale_out(3)
    cluster.add_sidecar()
    cluster.add_sidecar()
    cluster.settle()
    write_all(cluster.sidecars[0], OLD)
    return cluster


def test_a_scale_out_loses_no_hit_even_for_a_new_or_restarted_sidecar(cluster):
    first, second = cluster.sidecars
    cluster.scale_out(1)
    change = cluster.settle()
    second.stop()
    second.start()
    newcomer = cluster.add_sidecar()
    assert cluster.settle() == change
    assert read_all(newcomer, OLD) == read_all(second, OLD) == OLD
    assert cluster.servers[-1].stat("curr_items") > 0
    write_all(newcomer, NEW)
    assert read_all(first, OLD) == NEW


@pytest.mark.parametrize("writer_restarts", [False, True])
def test_a_flap_moves_no_key_and_leaves_nothing_stale(cluster, writer_restarts):
    writer, reader = cluster.sidecars
    change, flapping = cluster.settle(), cluster.servers[0]
    its_keys = list(read_all(flapping, OLD))
    missed, untouched = set(its_keys[:20]), set(its_keys[20:])

    # Under -e, this signal keeps the items for the next start, as a fault of the network would.
    flapping.signal(signal.SIGUSR1)
    flapping.wait()
    stopped = time.time()
    with writer.client() as client:
        assert all(client.set(key, b"new") != b"STORED" for key in missed)
    wait_until(lambda: reader.metric("mcring_group_withheld_servers"), "the group to know")
    if writer_restarts:
        writer.stop()
        writer.start()
    wait_until(lambda: time.time() > stopped + 1, "a later second, or memcached starts empty")
    flapping.start()

    assert cluster.settle() == change
    lost = OLD.keys() - read_all(reader, OLD).keys()
    # The group may give up on all that a server holds, once a member has left with its records.
    assert missed <= lost <= (missed | untouched if writer_restarts else missed)
