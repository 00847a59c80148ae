"""A `server` that is itself a proxy gets what it can take, and the rest is a clear error."""

import subprocess
import time

import pytest
from harness import MEMCACHED, Process, free_port
from listings import FAILED
from outages import PATIENT

TOO_OLD = b"SERVER_ERROR meta commands need memcached 1.6.10 or later on the server"
ONE = b"VALUE k 0 1\r\n1\r\nEND\r\n"
ROUTES = """
function mcp_config_pools() return mcp.pool({mcp.backend("b", "127.0.0.1", %d)}) end
function mcp_config_routes(pool)
    local generator = mcp.funcgen_new()
    local handle = generator:new_handle(pool)
    generator:ready({f = function(context)
        return function(request) return context:enqueue_and_wait(request, handle) end
    end})
    mcp.attach(mcp.CMD_ANY_STORAGE, generator)
end
"""


@pytest.fixture
def server(start_memcached):
    return start_memcached()


@pytest.fixture
def twemproxy(server, cleanup, tmp_path):
    address, path = f"127.0.0.1:{free_port()}", tmp_path / "nutcracker.yml"
    path.write_text(f"pool:\n  listen: {address}\n  servers:\n   - {server.address}:1\n")
    argv = ["nutcracker", "-c", path, "--stats-addr=127.0.0.1", f"--stats-port={free_port()}"]
    return cleanup.enter_context(Process(argv, address))


@pytest.fixture
def mcring(server, start_proxy):
    return start_proxy([server], proxy={"list_keys": "no"}, pool=PATIENT)


@pytest.fixture
def proxy_mode(server, start_memcached, tmp_path):
    if b"proxy_config" not in subprocess.run([MEMCACHED, "-h"], capture_output=True).stdout:
        pytest.skip("this memcached lacks a proxy mode")
    path = tmp_path / "routes.lua"
    path.write_text(ROUTES % server.port)
    return start_memcached("-o", f"proxy_config={path}")


def test_a_meta_command_for_twemproxy_is_a_clear_error(twemproxy, start_proxy, connect):
    proxy = start_proxy({"a": twemproxy}, proxy={"threads": 1}, pool=PATIENT, admin=True)
    client = connect(proxy)
    client.set("k", "1")
    for request in "mg k v", "ms k 1\r\n2", "md k", "ma k", "me k":
        assert client.exchange(f"get k\r\n{request}\r\nget k\r\n") == ONE + TOO_OLD + b"\r\n" + ONE
    assert proxy.metric("mcring_server_up", server="a") == 1
    assert "warning" not in proxy.log


@pytest.mark.needs("meta")
def test_max_ttl_bounds_a_date_behind_twemproxy(twemproxy, server, start_proxy, connect):
    client = connect(start_proxy([twemproxy], pool=PATIENT | {"max_ttl": "500s"}))
    for asked, given in (800, 500), (300, 300):
        assert client.set("k", "v", ttl=int(time.time()) + asked) == b"STORED"
        assert given - 100 < int(connect(server).command("mg k t")[4:]) <= given


@pytest.mark.needs("meta")
@pytest.mark.parametrize("kind", ["mcring", "proxy_mode"])
def test_meta_commands_pass_through_a_proxy_that_has_them(request, start_proxy, connect, kind):
    client = connect(start_proxy([request.getfixturevalue(kind)], pool=PATIENT))
    assert client.exchange("ms k 1\r\n1\r\nmg k v\r\nmd k\r\n") == b"HD\r\nVA 1\r\n1\r\nHD\r\n"


@pytest.mark.parametrize(
    "kind, cause",
    [
        ("twemproxy", b"as a proxy does"),
        ("mcring", b"refuses `lru_crawler metadump'"),
        ("proxy_mode", b"is a proxy"),
    ],
)
def test_the_keys_behind_a_proxy_are_not_listed_as_none(request, start_proxy, connect, kind, cause):
    client = connect(start_proxy([request.getfixturevalue(kind)], pool=PATIENT))
    assert client.set("k", "1") == b"STORED"
    reply = client.command("stats cachedump 1 0")
    assert reply.startswith(FAILED) and cause in reply
    assert client.get("k") == b"1"
