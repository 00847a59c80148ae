"""An upgrade that descriptors or memory do not suffice for is refused, and costs no client."""

import contextlib
import re
import resource
import signal
from pathlib import Path

import pytest
from test_upgrade import PATIENT, send_and_see_read
from upgrading import FAILED, UPGRADED, try_upgrade, upgrade

from harness import Client, free_port, tls, wait_until
from harness.quota import can_imitate_cgroup, cgroup_launcher

pytestmark = pytest.mark.own_tls

MIB = 1 << 20
VALUE = b"v" * (20 * MIB)


def edit(proxy, **settings):
    proxy.proxy_settings |= settings
    proxy.write_config()


def assert_refused(proxy, *causes):
    line = try_upgrade(proxy)
    assert FAILED in line and all(cause in line for cause in causes), line


def fill(proxy, connect):
    """Connects as many clients as it takes."""
    first = connect(proxy)
    stats = first.stats()
    room = int(stats["max_connections"]) - int(stats["curr_connections"])
    clients = [first, *(connect(proxy) for _ in range(room - 1))]  # the harness's may linger
    assert_served(clients)
    return clients


def assert_served(clients):
    for number, client in enumerate(clients):
        client.set_many({f"key{number}-{each}": "v" for each in range(10)})


@pytest.mark.parametrize("threads", [16, 32])
def test_more_threads_need_descriptors(start_proxy, fleet, connect, cleanup, threads):
    secure = f"127.0.0.1:{free_port()}"
    listen = [f"127.0.0.1:{free_port()}", f"{secure} tls=yes"]
    settings = {"threads": 4, "listen": listen, **tls.authority().issue().settings}
    proxy = start_proxy(fleet, proxy=settings, pool=PATIENT, launcher=["prlimit", "--nofile=400"])
    encrypted = cleanup.enter_context(Client(secure, context=tls.usual_client_context()))
    clients = fill(proxy, connect)
    edit(proxy, threads=threads)
    assert_refused(proxy, "descriptors", "is 400", f"`threads = {threads}`")
    assert_served([encrypted, *clients])

    edit(proxy, threads=4)
    upgrade(proxy)
    assert_served(clients)

    for client in clients[20:]:
        client.close()
    wait_until(lambda: clients[0].stats()["curr_connections"] == "20", "the others to leave")
    edit(proxy, threads=threads)
    upgrade(proxy)
    assert_served(clients[:20])


def test_more_servers_need_descriptors(start_proxy, fleet, connect):
    launcher = ["prlimit", "--nofile=400"]
    proxy = start_proxy(fleet, proxy={"threads": 4}, pool=PATIENT, launcher=launcher)
    clients = fill(proxy, connect)
    proxy.servers = fleet | {f"n{i}": f"127.0.0.1:{free_port()}" for i in range(30)}
    proxy.write_config()
    assert_refused(proxy, "descriptors", "is 400")
    assert_served(clients)


def test_a_socket_file_gets_its_new_mode_only_from_a_program_that_stays(
    start_proxy, fleet, connect, tmp_path
):
    front, port = tmp_path / "front", f"127.0.0.1:{free_port()}"
    settings = {"threads": 4, "listen": [port, f"{front} mode=0600"]}
    proxy = start_proxy(fleet, proxy=settings, pool=PATIENT, launcher=["prlimit", "--nofile=400"])
    fill(proxy, connect)
    proxy.servers = fleet | {f"n{i}": f"127.0.0.1:{free_port()}" for i in range(30)}
    edit(proxy, listen=[port, f"{front} mode=0666"])
    assert_refused(proxy, "descriptors", "The earlier program goes on")
    assert front.stat().st_mode & 0o777 == 0o600

    proxy.servers = fleet
    proxy.write_config()
    upgrade(proxy)
    assert front.stat().st_mode & 0o777 == 0o666


@pytest.fixture
def start_roomy(start_proxy, start_memcached):
    server = start_memcached("-I", "32m", "-m", "512")
    settings = {"memory_limit": "512M", "max_value_size": "32M"}
    pool = PATIENT | {"lease": "1s"}  # such values keep the server busy for longer than a short one
    return lambda **more: start_proxy([server], proxy=settings, pool=pool, admin=True, **more)


def begin_values(proxy, clients):
    """Each then lacks only the end of its line."""
    for client in clients:
        send_and_see_read(proxy, {client: b"set k 0 0 %d\r\n%s" % (len(VALUE), VALUE)})
    return clients


def end_values(clients):
    assert [client.command("") for client in clients] == [b"STORED"] * len(clients)


def leave_room(proxy, mib, limit=resource.RLIMIT_AS, usage="VmSize"):
    size = int((proxy.memory_mib(usage) + mib) * MIB)
    resource.prlimit(proxy.pid, limit, (size, resource.RLIM_INFINITY))


@pytest.mark.memory
@pytest.mark.parametrize(
    "limit, usage, name",
    [(resource.RLIMIT_AS, "VmSize", "ulimit -v"), (resource.RLIMIT_DATA, "VmData", "ulimit -d")],
    ids=["-v", "-d"],
)
def test_buffers_need_memory_to_be_copied(start_roomy, connect, limit, usage, name):
    proxy = start_roomy()
    clients = begin_values(proxy, [connect(proxy) for _ in range(6)])
    leave_room(proxy, 150, limit, usage)
    assert_refused(proxy, "MiB of free memory", name)
    leave_room(proxy, 500, limit, usage)
    upgrade(proxy)
    end_values(clients)


@pytest.mark.memory
@pytest.mark.parametrize("threads", [16, 32, 64])
def test_more_threads_need_memory(start_roomy, connect, threads):
    """It runs out for their stacks, for their heaps, or for the clients' buffers after those."""
    proxy = start_roomy()
    clients = begin_values(proxy, [connect(proxy) for _ in range(4)])
    leave_room(proxy, 350)
    edit(proxy, threads=threads)
    assert_refused(proxy, "memory", "The earlier program goes on")
    end_values(clients)


@pytest.mark.memory
def test_a_buffer_that_comes_after_the_check_costs_only_its_client(start_roomy, connect, cleanup):
    """A TLS client in the middle of a request holds the upgrade up for a second."""
    proxy, secure = start_roomy(), f"127.0.0.1:{free_port()}"
    listen = {"listen": [proxy.address, f"{secure} tls=yes"]}
    assert "reloaded" in proxy.reload(proxy=listen | tls.authority().issue().settings)
    idle, slow = (
        cleanup.enter_context(Client(secure, context=tls.usual_client_context())) for _ in range(2)
    )
    light, heavy = connect(proxy), connect(proxy)
    assert_served([idle, slow, light, heavy])
    send_and_see_read(proxy, {slow: b"set s 0 0 4\r\nte"})
    leave_room(proxy, 30)
    proxy.signal(signal.SIGUSR2)
    assert idle.read_to_end() == b""
    with contextlib.suppress(ConnectionError):
        heavy.send(b"set k 0 0 %d\r\n%s" % (len(VALUE), VALUE))
    assert UPGRADED in proxy.wait_for_log(UPGRADED, FAILED)
    assert_served([light])


CGROUPS = {
    "v1": (r"^\d+:memory:", "memory", "limit_in_bytes", "usage_in_bytes", "total_"),
    "v2": ("^0::", ".", "max", "current", ""),
}


@pytest.mark.parametrize("version", CGROUPS)
def test_a_cgroup_counts_without_its_cached_files(start_roomy, connect, tmp_path, version):
    line, folder, limit, usage, prefix = CGROUPS[version]
    if not re.search(line, Path("/proc/self/cgroup").read_text(), re.M):
        pytest.skip(f"this machine has no cgroup {version}")
    stat = tmp_path / "memory.stat"
    stat.write_text(f"{prefix}inactive_file {20 * MIB}\n{prefix}active_file {10 * MIB}\n")
    launcher = cgroup_launcher(
        f"mkdir -p {folder}; cd {folder}; ln -s {stat};"
        f" echo {300 * MIB} >memory.{limit}; echo {290 * MIB} >memory.{usage}"
    )
    if not can_imitate_cgroup():
        pytest.skip("this machine allows no mount namespace")
    proxy = start_roomy(launcher=launcher)
    clients = begin_values(proxy, [connect(proxy)])
    assert_refused(proxy, "the cgroup's memory limit leaves 40 MiB")
    stat.write_text(f"{prefix}inactive_file {200 * MIB}\n{prefix}active_file 0\n")
    upgrade(proxy)
    end_values(clients)
