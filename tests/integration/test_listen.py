"""Every kind of address, on both sides of the proxy."""

import socket

import pytest

from harness import free_port, run_mcring
from harness.client import accepts


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="no IPv6 on loopback")
KINDS = ["127.0.0.1", "localhost", "unix", pytest.param("[::1]", marks=needs_ipv6)]


def refusal(address):
    """What a proxy says when it cannot listen on `address`."""
    result = run_mcring("-s", f"127.0.0.1:{free_port()}", "-l", address, timeout=30)
    assert result.returncode == 1
    assert f"cannot listen on {address}: " in result.stderr
    return result.stderr


@pytest.mark.parametrize("back", KINDS)
@pytest.mark.parametrize("front", KINDS)
def test_addresses_on_both_sides(start_proxy, start_memcached, connect, tmp_path, front, back):
    if back == "unix":
        server = start_memcached(path=tmp_path / "back")
    else:
        server = start_memcached(host="::1" if back == "[::1]" else "127.0.0.1")
    proxy = start_proxy(
        [server if back == "unix" else f"{back}:{server.port}"],
        proxy={"listen": tmp_path / "front" if front == "unix" else f"{front}:{free_port()}"},
        pool={"timeout": "20s"},
    )
    assert connect(proxy).set("k", "v") == b"STORED"
    assert server.get("k") == b"v"


def test_several_listeners_share_one_cache(start_proxy, fleet, connect, tmp_path):
    addresses = [f"127.0.0.1:{free_port()}", f"127.0.0.2:{free_port()}", str(tmp_path / "sock")]
    start_proxy(fleet, proxy={"listen": addresses})
    connect(addresses[0]).set("k", "v")
    assert [connect(address).get("k") for address in addresses] == [b"v"] * 3


def test_a_taken_port_is_refused(proxy):
    assert "Address already in use" in refusal(proxy.address)


def test_a_missing_directory_is_refused(tmp_path):
    assert "No such file or directory" in refusal(tmp_path / "missing" / "sock")


def test_a_restart_gets_its_port_back_at_once(proxy, client, connect):
    client.set("k", "v")
    proxy.restart()
    assert connect(proxy).get("k") == b"v"


def test_a_stale_socket_is_replaced_and_removed_at_exit(start_proxy, fleet, connect, tmp_path):
    path = tmp_path / "sock"
    proxy = start_proxy(fleet, proxy={"listen": path})
    proxy.kill()
    assert path.is_socket()
    proxy.start()
    assert connect(proxy).set("k", "v") == b"STORED"
    proxy.stop()
    assert not path.exists()


def test_a_live_socket_is_left_alone(start_proxy, fleet, tmp_path):
    proxy = start_proxy(fleet, proxy={"listen": tmp_path / "sock"})
    assert "Address already in use" in refusal(proxy.address)
    assert accepts(proxy.address)


def test_another_kind_of_file_is_left_alone(tmp_path):
    path = tmp_path / "notes"
    path.write_text("precious")
    assert "not a socket" in refusal(path)
    assert path.read_text() == "precious"


def test_a_burst_of_connections_waits_in_the_backlog(proxy, connect):
    proxy.freeze()
    clients = [connect(proxy) for _ in range(300)]
    proxy.thaw()
    assert {client.command("mn") for client in clients} == {b"MN"}
