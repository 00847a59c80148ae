"""A reload applies `listen` and `admin`."""

import socket
import stat
from pathlib import Path

import pytest

from harness import free_port
from harness.client import accepts


@pytest.fixture
def proxy(start_proxy, start_memcached):
    return start_proxy([start_memcached()], pool={"timeout": "20s"}, admin=True, umask=0o027)


def free_address():
    return f"127.0.0.1:{free_port()}"


def listeners_on(port):
    """The inode of each socket that listens on the port, by its IPv4 address."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {
        socket.inet_ntoa(bytes.fromhex(row[1][:8])[::-1]): row[9]
        for row in rows
        if row[3] == "0A" and int(row[1][9:], 16) == port
    }


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def health_at(connect, address):
    return connect(address).command("GET /healthz HTTP/1.0\r\n")


def test_a_listener_moves_and_its_clients_stay(proxy, client, connect):
    client.set("k", "v")
    moved = free_address()
    assert "reloaded" in proxy.reload(proxy={"listen": moved})
    assert not accepts(proxy.address)
    assert connect(moved).get("k") == client.get("k") == b"v"
    assert f"no longer listening on {proxy.address}" in proxy.log
    assert f"serving on {moved}" in proxy.log and "needs a restart" not in proxy.log


@pytest.mark.parametrize("spelling", ["127.0.0.1:{}", "localhost:{}", "127.0.0.1:{} pool=main"])
def test_a_listener_that_stays_keeps_its_socket(proxy, connect, spelling):
    before = listeners_on(proxy.port), listeners_on(proxy.admin_port)
    listen = [free_address(), spelling.format(proxy.port)]
    assert "reloaded" in proxy.reload(proxy={"listen": listen})
    assert (listeners_on(proxy.port), listeners_on(proxy.admin_port)) == before
    assert connect(proxy).set("k", "v") == b"STORED"


@pytest.mark.parametrize("setting", ["listen", "admin"])
def test_a_taken_port_fails_the_whole_reload(proxy, connect, start_memcached, tmp_path, setting):
    taken, added, path = start_memcached().address, free_address(), tmp_path / "socket"
    changes = {"listen": [added, path], "admin": [], "flush_all": "no"}
    changes[setting].append(taken)
    proxy.proxy_settings |= changes
    proxy.write_config()

    response = proxy.http("/reload", "POST")
    assert response.status == 422
    line = proxy.path.read_text().splitlines().index(f"{setting} = {taken}") + 1
    assert response.json()["errors"] == [
        f"{proxy.path}:{line}: cannot listen on {taken}: Address already in use"
    ]
    assert not accepts(added) and not path.exists()
    assert connect(proxy).command("flush_all") == b"OK"


def test_a_port_widens_to_every_interface_and_narrows_again(proxy, client, connect):
    for host in ["0.0.0.0", "127.0.0.1"] * 2:
        assert "reloaded" in proxy.reload(proxy={"listen": f"{host}:{proxy.port}"})
        assert list(listeners_on(proxy.port)) == [host]
        assert connect(proxy).set("k", host) == b"STORED"
        assert client.get("k") == host.encode()


def test_a_port_does_not_widen_over_another_program(proxy, connect):
    with socket.create_server(("127.0.0.2", proxy.port)):
        assert "reload failed" in proxy.reload(proxy={"listen": f"0.0.0.0:{proxy.port}"})
    assert connect(proxy).set("k", "v") == b"STORED"


def test_listen_and_admin_swap_addresses(proxy, connect):
    first, second = proxy.address, proxy.admin_address
    for listen, admin in [(second, first), (first, second)]:
        assert "reloaded" in proxy.reload(proxy={"listen": listen, "admin": admin})
        assert connect(listen).set("k", "v") == b"STORED"
        assert health_at(connect, admin) == b"HTTP/1.0 200 OK"


@pytest.mark.parametrize("to", ["elsewhere", "off"])
def test_a_reload_that_moves_its_own_port_is_answered(proxy, connect, to):
    moved = free_address()
    proxy.proxy_settings["admin"] = moved if to == "elsewhere" else "off"
    proxy.write_config()
    response = proxy.http("/reload", "POST")
    assert (response.status, response.json()["pools"][0]["name"]) == (200, "main")
    assert not accepts(proxy.admin_address)
    assert accepts(moved) == (to == "elsewhere")
    assert "reloaded" in proxy.reload(proxy={"admin": proxy.admin_address})
    assert proxy.http("/healthz").status == 200


def test_socket_files_follow_the_file(proxy, connect, tmp_path):
    front, admin = tmp_path / "a front", tmp_path / "admin"
    for option, mode in [("mode=0600", 0o600), ("mode=666", 0o666), ("", 0o750)]:
        lines = {"listen": f"{front} {option}", "admin": f"{admin} {option}"}
        assert "reloaded" in proxy.reload(proxy=lines)
        assert mode_of(front) == mode_of(admin) == mode
        assert health_at(connect, str(admin)) == b"HTTP/1.0 200 OK"

    client = connect(str(front))
    assert "reloaded" in proxy.reload(proxy={"listen": admin, "admin": "off"})
    assert not front.exists()
    assert client.set("k", "v") == b"STORED" and connect(str(admin)).get("k") == b"v"
    proxy.stop()
    assert not admin.exists()
