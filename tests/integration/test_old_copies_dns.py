"""Old copies on machines that DNS takes away and brings back, or calls by another name."""

import pytest
from grouping import read_all
from harness import Dnsmasq, free_port, wait_until
from outages import DOWN, Relay, bring_back, take_away, take_out, wait_until_in
from resizing import NO_HANDOVER, SlowPath, numbered, pick, resize, wait_for_handover_to_end
from restarts import map_on
from test_dns import members, wait_for_writes_at

OLD, NEW = numbered(400), numbered(400, "new")
HOSTS = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]


@pytest.fixture
def dns(cleanup, tmp_path):
    return cleanup.enter_context(Dnsmasq(tmp_path))


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def machines(start_memcached, port):
    return [start_memcached(host=host, port=port) for host in HOSTS]


@pytest.fixture
def start(start_proxy, dns, tmp_path):
    def start(servers=(), **pool):
        path = tmp_path / "resolv.conf"
        path.write_text(f"nameserver 127.0.0.1:{dns.port}\n")
        pool |= NO_HANDOVER | {"dns_refresh": "20ms", "timeout": "1m"}
        return start_proxy(servers, proxy={"resolv_conf": path}, pool=pool, admin=True)

    return start


def discover(proxy, dns, hosts):
    dns.publish(cache=hosts)
    wait_until(lambda: members(proxy) == set(hosts), f"a ring of {hosts}")
    wait_for_handover_to_end(proxy)
    resize(proxy)  # changes nothing, but every worker has the ring afterwards


@pytest.mark.parametrize("auto_flush", ["no", "yes"])
def test_an_address_leaves_and_returns(dns, start, machines, port, connect, auto_flush):
    dns.publish(cache=HOSTS)
    proxy = start(discover=f"cache.test:{port}", auto_flush=auto_flush)
    client = connect(proxy)
    client.set_many(OLD)
    moved = connect(machines[2]).get_many(OLD)
    discover(proxy, dns, HOSTS[:2])
    client.set_many(NEW)
    discover(proxy, dns, HOSTS)
    assert moved and client.get_many(OLD) == pick(NEW, OLD.keys() - moved)
    assert [machine.stat("cmd_flush") for machine in machines] == [0, 0, auto_flush == "yes"]


def test_a_name_answers_with_a_changing_few_of_its_addresses(dns, start, machines, port, connect):
    dns.publish(cache=HOSTS)
    proxy = start(discover=f"cache.test:{port}")
    client = connect(proxy)
    for turn in range(4):
        items = numbered(400, f"turn {turn} ")
        client.set_many(items)
        discover(proxy, dns, [host for host in HOSTS if host != HOSTS[turn % 3]])
        hits = client.get_many(items)
        assert hits and hits.items() <= items.items(), turn


@pytest.mark.needs("meta")
def test_a_write_fails_if_its_server_has_left_before_the_reply(
    dns, start, start_memcached, cleanup, connect
):
    path = cleanup.enter_context(SlowPath(start_memcached()))
    unlistable = start_memcached("-X", host=HOSTS[1], port=path.port)  # so it stays out
    connect(unlistable).set("counter", "10")
    dns.publish(cache=["127.0.0.1"])
    proxy = start([f"cache.test:{path.port}"])
    client = connect(proxy)
    assert client.set("counter", "20") == b"STORED"

    hold = path.catch("incr counter", client, "incr counter 1\r\n")
    dns.publish(cache=HOSTS[1:2])
    proxy.wait_for_log("restart it empty")
    hold.release()
    assert client.read_line().startswith(b"SERVER_ERROR")


@pytest.mark.needs("meta")
def test_a_server_that_is_out_gets_another_address(dns, start, start_memcached, cleanup, connect):
    dns.publish(cache=["127.0.0.1"])
    relay, other = cleanup.enter_context(Relay(start_memcached())), start_memcached()
    proxy = start({"a": relay, "b": other}, replicas=2)
    connect(proxy).set_many(OLD)
    take_out(proxy, "a")
    connect(proxy).set_many(NEW)
    proxy.kill()

    respelt = f"cache.test:{relay.port}"
    proxy = start({"a": respelt, "b": other}, replicas=2)
    wait_until(lambda: respelt in str(map_on(other)["placements"]))
    wait_until(lambda: map_on(other)["stage"] == "stable")
    relay.mend()
    wait_until_in(proxy, "a")
    assert read_all(relay.server, OLD).items() <= NEW.items()
    assert read_all(proxy, OLD) == NEW


def test_a_name_moves_to_another_machine_and_back(dns, start, machines, port, connect):
    dns.publish(cache=HOSTS[:1])
    client = connect(start([f"cache.test:{port}"]))
    client.set_many(OLD)
    for turn, machine in enumerate([machines[1], machines[0], machines[1]]):
        connect(machine).delete("probe")
        dns.publish(cache=[machine.host])
        wait_for_writes_at(client, machine)
        assert client.get_many(OLD) == {}
        assert client.set("key0", "lock", verb="add") == b"STORED"
        items = numbered(400, f"turn {turn} ")
        client.set_many(items)
        assert client.get_many(items) == items


def test_a_respelt_address_keeps_its_hits_and_its_records(
    dns, start, start_memcached, cleanup, connect
):
    dns.publish(cache=["127.0.0.1"])
    relay = cleanup.enter_context(Relay(start_memcached()))
    proxy = start({"a": relay})
    client = connect(proxy)
    client.set_many(OLD)
    resize(proxy, {"a": f"cache.test:{relay.port}"})
    assert client.get_many(OLD) == OLD
    resize(proxy, {"a": relay})
    assert client.get_many(OLD) == OLD

    take_away(proxy, "a")
    deleted, kept = list(OLD)[:50], list(OLD)[50:]
    assert {client.delete(key) for key in deleted} == {DOWN}
    resize(proxy, {"a": f"cache.test:{relay.port}"}, wait=False)
    proxy.servers = {"a": relay}
    bring_back(proxy, "a")
    assert wait_until(lambda: client.get_many(OLD)) == pick(OLD, kept)


@pytest.mark.needs("meta")
def test_a_name_leaves_an_alias_that_is_about_to_come_in(dns, start, machines, port, connect):
    def both_are_cleaned():
        outages = map_on(machines[1]).get("outages", [])
        return [outage["repaying"] for outage in outages] == [True, True] or "back in" in proxy.log

    dns.publish(cache=HOSTS[2:])
    lines = {"name": f"cache.test:{port}", "alias": machines[0], "other": machines[1]}
    proxy = start(lines, replicas=2, lease="1s")
    connect(proxy).set_many(NEW)
    stale = pick(OLD, read_all(machines[2], NEW))
    connect(machines[2]).set_many(stale)  # as if it had missed those writes
    dns.publish(cache=HOSTS[:1])
    wait_until(both_are_cleaned)
    dns.publish(cache=HOSTS[2:])
    assert stale
    wait_until(lambda: not read_all(machines[2], OLD).items() & stale.items(), "those to go")


@pytest.mark.needs("meta")
def test_a_new_servers_name_moves_after_it_was_cleaned(dns, start, machines, port, fleet, connect):
    for machine in machines[:2]:
        connect(machine).set_many(OLD)
    dns.publish(moves=HOSTS[:1])
    proxy = start(pick(fleet, "a"))
    connect(proxy).set_many(NEW)
    fleet["b"].kill()  # which holds the change up
    proxy.reload(pick(fleet, "ab") | {"moves": f"moves.test:{port}"}, wait=False)
    proxy.wait_for_log(f"cleaned server moves.test:{port}")
    dns.publish(moves=HOSTS[1:2])
    proxy.wait_for_log(f"is now at {machines[1].address}")
    fleet["b"].start()
    proxy.wait_for_log("hand-over finished")
    wait_until(lambda: not map_on(fleet["a"])["outages"])
    assert read_all(proxy, OLD).items() <= NEW.items()
