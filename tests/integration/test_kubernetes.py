"""The sidecars' file in conf/kubernetes.yml, through what a cluster does to its pods."""

import re
import signal
import time

import pytest
import yaml
from busy import BusyLoad
from grouping import read_all, write_all
from harness import Dnsmasq, ROOT, free_port, wait_until
from test_map import map_on

pytestmark = pytest.mark.needs("meta")

OLD = {f"key{number}": b"old" for number in range(300)}
NEW = dict.fromkeys(OLD, b"new")


class Cluster:
    """Pods are processes, and the headless service is a name in dnsmasq."""

    def __init__(self, folder, dns, start_proxy, start_memcached):
        self.folder, self.dns = folder, dns
        self._start_proxy, self._start_memcached = start_proxy, start_memcached
        self.port, self.servers, self.sidecars = free_port(), [], []
        (folder / "resolv.conf").write_text(f"nameserver 127.0.0.1:{dns.port}\n")

    def scale_out(self, count):
        for _ in range(count):
            host = f"127.0.0.{len(self.servers) + 2}"
            memory = [] if self.servers else ["-m", "64", "-e", self.folder / "memory"]
            self.servers.append(self._start_memcached(*memory, host=host, port=self.port))
        self.publish(self.servers)

    def publish(self, servers):
        self.published = list(servers)
        self.dns.publish(memcached=[server.host for server in servers])

    def add_sidecar(self, setting=""):
        """Only addresses, paths and the pace of lookups differ from the example."""
        objects = yaml.safe_load_all((ROOT / "conf/kubernetes.yml").read_text())
        [text] = [each["data"]["mcring.ini"] for each in objects if each["kind"] == "ConfigMap"]
        assert "etcd" not in text and "max_ttl" not in text
        state = self.folder / f"state-{len(self.sidecars)}"
        for name, value in {
            "listen": "{listen}",
            "admin": "{admin}",
            "state_dir": f"{state}\nresolv_conf = {self.folder / 'resolv.conf'}",
            "discover": f"memcached.test.:{self.port}",
            "dns_refresh": "100ms\ntimeout = 20s",
        }.items():
            text, count = re.subn(rf"(^{name} = .*\n)+", f"{name} = {value}\n", text, flags=re.M)
            assert count == 1, name
        self.sidecars.append(self._start_proxy(text=text + setting, lease="500ms"))
        return self.sidecars[-1]

    def settle(self):
        """Waits until every sidecar reads from just the servers in DNS. Returns the fingerprint."""
        wanted = {server.address: "up" for server in self.published}

        def agreed():
            running = (sidecar for sidecar in self.sidecars if sidecar.running)
            pools = [sidecar.http("/ring").json()["pools"][0] for sidecar in running]
            healths = ({s["address"]: s["health"] for s in pool["servers"]} for pool in pools)
            prints = {pool["fingerprint"] for pool in pools}
            return all(health == wanted for health in healths) and len(prints) == 1 and prints.pop()

        return wait_until(agreed, "the sidecars to settle")

    def wait_for_handover(self):
        wait_until(lambda: map_on(self.published[0]).get("stage") == "stable", "the hand-over")


@pytest.fixture
def cluster(cleanup, tmp_path, start_proxy, start_memcached):
    dns = cleanup.enter_context(Dnsmasq(tmp_path))
    cluster = Cluster(tmp_path, dns, start_proxy, start_memcached)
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
    wait_until(lambda: read_all(cluster.servers[-1], OLD), "the new server to fill")
    write_all(newcomer, NEW)
    assert read_all(first, OLD) == NEW


@pytest.mark.parametrize("writer_leaves", [False, True])
def test_a_flap_moves_no_key_and_leaves_nothing_stale(cluster, writer_leaves):
    writer, reader = cluster.sidecars
    change, flapping = cluster.settle(), cluster.servers[0]
    its_keys = list(read_all(flapping, OLD))
    missed = set(its_keys[:20])

    # Under -e, this signal keeps the items for the next start, as a fault of the network would.
    flapping.signal(signal.SIGUSR1)
    flapping.wait()
    stopped = time.time()
    with writer.client() as client:
        assert all(client.set(key, b"new") != b"STORED" for key in missed)
    if writer_leaves:
        writer.stop()
        cluster.add_sidecar()
    wait_until(lambda: time.time() > stopped + 1, "a later second, or memcached starts empty")
    flapping.start()

    assert cluster.settle() == change
    kept = {key: value for key, value in OLD.items() if key not in missed}
    wait_until(lambda: read_all(reader, OLD) == kept, "just the failed writes to miss")


def test_a_pod_that_leaves_dns_and_returns_brings_back_no_old_value(cluster):
    first, second = cluster.sidecars
    cluster.publish(cluster.servers[1:])
    cluster.settle()
    write_all(first, NEW)
    cluster.wait_for_handover()
    write_all(cluster.servers[0], OLD)
    cluster.publish(cluster.servers)
    cluster.settle()
    assert read_all(second, NEW) == read_all(cluster.add_sidecar(), NEW) == NEW


def test_a_scale_in_costs_only_that_pods_keys(cluster):
    first, second = cluster.sidecars
    gone = cluster.servers.pop()
    kept = OLD.keys() - read_all(gone, OLD).keys()
    gone.kill()
    cluster.publish(cluster.servers)
    cluster.settle()
    assert read_all(second, OLD).keys() == kept
    write_all(first, NEW)
    assert read_all(second, NEW) == NEW


def test_a_rolling_deploy_changes_the_pool_once_the_last_old_pod_has_stopped(cluster):
    old, before = list(cluster.sidecars), cluster.settle()
    new = [cluster.add_sidecar("vnodes = 32\n")]
    write_all(new[0], NEW)
    old[0].stop()
    new.append(cluster.add_sidecar("vnodes = 32\n"))
    new[1].wait_for_log(f":{old[1].port}, which has another file")
    assert cluster.settle() == before and read_all(old[1], NEW) == NEW

    with BusyLoad(new) as load:
        old[1].stop()
        wait_until(lambda: cluster.settle() != before, "the change")
        cluster.wait_for_handover()
        load.run_on()
        load.check()
    assert read_all(new[1], NEW) == NEW


def test_a_session_lasts_as_long_as_it_was_stored_for(cluster):
    with cluster.sidecars[0].client() as client:
        assert client.command("set session 0 86400 1\r\nx") == b"STORED"
        assert int(client.command("mg session t").removeprefix(b"HD t")) > 86000
