"""A flush empties the pools that its port reaches, on time and for good."""

import pytest
from harness import free_port, wait_until
from lateness import too_late
from outages import PATIENT, TIMED_OUT, Picky
from quirks import WrongClock
from resizing import numbered

ITEMS = numbered(100)


@pytest.mark.parametrize("command", ["flush_all", "flush_all 1"])
def test_a_plain_port_spares_a_pool_that_only_its_own_port_reaches(
    start_proxy, fleet, connect, command
):
    own_port = f"127.0.0.1:{free_port()}"
    text = f"[proxy]\nlisten = {{listen}}\nlisten = {own_port} pool=sessions\n"
    for name, server in ("main", fleet["a"]), ("sessions", fleet["b"]):
        text += f"[pool {name}]\nserver = {server.address}\ntimeout = 20s\n"
    plain, private = connect(start_proxy(text=text)), connect(own_port)
    for client in plain, private:
        client.set_many(ITEMS)
    assert plain.command(command) == b"OK"
    wait_until(lambda: plain.get_many(ITEMS) == {})
    assert private.get_many(ITEMS) == ITEMS
    assert fleet["b"].stat("cmd_flush") == 0


@pytest.fixture
def start_prefixed(start_proxy, fleet, connect):
    """Starts pools that share a map. Returns the proxy, and a client for each pool's own port."""

    def start(names="abc"):
        ports = {name: f"127.0.0.1:{free_port()}" for name in names}
        text = "[proxy]\nlisten = {listen}\n"
        text += "".join(f"listen = {port} pool={name}\n" for name, port in ports.items())
        for name, (prefix, server) in zip(names, fleet.items()):
            text += f"[pool {name}]\nprefix = {prefix}:\nserver = {server.address}\ntimeout = 20s\n"
        return start_proxy(text=text), {name: connect(port) for name, port in ports.items()}

    return start


PREFIXED = dict.fromkeys(["a:1", "b:1", "c:1"], b"1")


@pytest.mark.threads
def test_each_pool_of_a_map_has_its_own_delayed_flush(start_prefixed, fleet, connect):
    (first, own), (second, others) = start_prefixed(), start_prefixed()
    plain = connect(second)
    plain.set_many(PREFIXED)
    assert own["a"].command("flush_all 3") == others["b"].command("flush_all 1") == b"OK"
    assert own["c"].command("flush_all 1000") == b"OK"
    first.kill()
    wait_until(lambda: plain.get_many(PREFIXED) == {"c:1": b"1"})
    assert fleet["c"].stat("cmd_flush") == 0


@pytest.mark.parametrize("command", ["flush_all", "flush_all 1000"])
def test_a_flush_of_one_pool_cancels_no_other_pools(start_prefixed, connect, command):
    proxy, own = start_prefixed()
    plain = connect(proxy)
    plain.set_many(PREFIXED)
    assert plain.command("flush_all 2") == own["a"].command(command) == b"OK"
    wait_until(lambda: plain.get_many(["b:1", "c:1"]) == {})


def test_a_delayed_flush_follows_a_pool_that_is_renamed(start_prefixed, fleet, connect):
    proxy, own = start_prefixed()
    connect(proxy).set_many(PREFIXED)
    assert own["a"].command("flush_all 3") == b"OK"
    proxy.kill()
    plain = connect(start_prefixed("xbc")[0])
    wait_until(lambda: plain.get_many(PREFIXED) == {"b:1": b"1", "c:1": b"1"})
    assert fleet["b"].stat("cmd_flush") == 0


def test_a_delayed_flush_brings_back_nothing_that_was_flushed(client, fleet):
    client.set_many(ITEMS)
    assert client.command("flush_all") == b"OK"
    fleet["a"].wait_for_clock(2)
    assert client.command("flush_all 600") == b"OK"
    assert client.get_many(ITEMS) == {}


@pytest.mark.needs("meta")
def test_a_flush_in_two_rounds_waits_once_for_a_silent_server(start_proxy, fleet, connect, cleanup):
    way = cleanup.enter_context(Picky(fleet["c"]))
    client = connect(start_proxy(fleet | {"c": way}, pool={"replicas": 2}, lease="1s"))
    wait_until(lambda: client.command("flush_all") == b"OK")
    way.ignored = b""
    assert client.command("flush_all").startswith(b"SERVER_ERROR")
    assert way.swallowed.count(b"flush_all") <= 1


def test_a_flush_that_times_out_without_a_lease_is_made_up_for(start_proxy, fleet, connect):
    connect(fleet["a"]).set_many(ITEMS)
    # A first start holds requests for one lease.
    proxy = start_proxy(
        [fleet["a"]], pool={"timeout": "300ms", "deadline": "300ms"}, lease="2s", awaits_map=False
    )
    client = connect(proxy)
    reply = client.command("flush_all")
    assert reply in (TIMED_OUT, b"OK")
    wait_until(lambda: fleet["a"].keys() == set(), "the flush")
    assert client.get_many(ITEMS) == {}


@pytest.mark.parametrize("lead", [None, -900, 900], ids=["seconds", "early date", "late date"])
def test_a_delayed_flush_reaches_a_server_that_restarted(
    start_proxy, fleet, cleanup, connect, lead
):
    """The servers' clocks are `lead` seconds ahead of the proxy's."""
    paths = [cleanup.enter_context(WrongClock(server, lead or 0)) for server in fleet.values()]
    client = connect(start_proxy(paths, pool=PATIENT))
    client.set("early", "v")
    when = 4 if lead is None else fleet["a"].stat("time") + lead + 4
    assert client.command(f"flush_all {when}") == b"OK"
    assert client.get("early") == b"v"
    fleet["b"].restart()

    stores = "".join(f"set {key} 0 0 1\r\nx\r\n" for key in ITEMS)
    wait_until(lambda: client.exchange(stores) == b"STORED\r\n" * len(ITEMS))
    if fleet["a"].stat("cmd_flush"):
        too_late("the delay was over before the server was back")
    assert fleet["b"].keys()
    wait_until(lambda: client.get("early") is None and fleet["b"].keys() == set(), "the flush")
    assert client.get_many(ITEMS) == {}
