"""No copy outlives its source, no item outlives `max_ttl`, and no lock ends before its time."""

import time

import pytest
from harness import wait_until
from lateness import too_late
from harness.binary import BinaryClient, Op, counting
from outages import DOWN, Relay, bring_back, take_away, wait_until_cleaned
from quirks import WrongClock
from resizing import HANDOVER, SWEEP, SlowPath, pick, resize, wait_for_sweep

pytestmark = pytest.mark.needs("meta")  # to copy items, and to ask for their lifetimes
PATIENT = {"timeout": "1m"}


def lifetime(server, key):
    """In seconds, -1 for ever, or None if the server lacks the item."""
    with server.client() as client:
        reply = client.command(f"mg {key} t")
    return None if reply == b"EN" else int(reply.split()[1][1:])


def lifetimes(servers, key):
    found = (lifetime(server, key) for server in servers.values())
    return [seconds for seconds in found if seconds is not None]


def test_replicas_that_refill_each_other_let_an_item_expire(start_memcached, start_proxy, connect):
    servers = [start_memcached()]
    time.sleep(0.5)  # so that the clocks tick in turn, and one copy always expires first
    servers.append(start_memcached())
    lines = [f"{server.address} zone={zone}" for server, zone in zip(servers, "xy")]
    pool = PATIENT | {"replicas": 2}
    near, far = (connect(start_proxy(lines, proxy={"zone": zone}, pool=pool)) for zone in "xy")
    keys = range(4)  # some are decided by one server, and some by the other
    for n in keys:
        assert near.set(f"lock{n}", "first", ttl=2, verb="add") == b"STORED"
        assert near.set(f"counter{n}", "0", ttl=2) == b"STORED"
        assert near.set(f"item{n}", "v", ttl=2) == b"STORED"
    ends = {server: server.stat("uptime") + 3 for server in servers}

    def poll():
        for n in keys:
            near.set(f"lock{n}", "rival", verb="add")
            near.command(f"incr counter{n} 1")
            near.get(f"item{n}")
            far.get(f"item{n}")

    while any(server.stat("uptime") < end for server, end in ends.items()):
        poll()
        time.sleep(0.05)
    poll()
    everything = [f"{kind}{n}" for kind in ("lock", "counter", "item") for n in keys]
    for client in near, far:
        assert client.get_many(everything) == {f"lock{n}": b"rival" for n in keys}


def test_an_item_gains_no_time_by_moving_to_and_fro(start_proxy, connect, fleet):
    proxy = start_proxy(pick(fleet, "a"), pool=HANDOVER)
    client = connect(proxy)
    assert client.set("k", "v", ttl=1000) == b"STORED"
    assert connect(fleet["a"]).set("twin", "v", ttl=1000) == b"STORED"
    for name in "bcabc":
        resize(proxy, pick(fleet, name))
        assert client.get("k") == b"v"
        assert lifetime(fleet["a"], "twin") >= lifetime(fleet[name], "k") > 800


@pytest.mark.parametrize("ttl", [4, 1000])
def test_a_copy_gains_no_time_on_its_way_to_a_slow_server(
    start_proxy, connect, cleanup, fleet, ttl
):
    source, target = fleet["a"], fleet["b"]
    path = cleanup.enter_context(SlowPath(target))
    proxy = start_proxy([source], pool=HANDOVER)
    client = connect(proxy)
    resize(proxy, [path])
    direct = connect(source)
    assert [direct.set(key, "v", ttl=ttl) for key in ("k", "twin")] == [b"STORED"] * 2
    hold = path.hold("^ms k ")
    client.send("get k\r\n")
    source.wait_for_clock(3)
    hold.release()
    client.read_values()
    if not hold.reached.is_set() and ttl < 10:
        too_late("the item had too little time left to be copied")

    at_source, at_target = lifetime(source, "twin"), lifetime(target, "k")
    assert (at_target or 0) <= (at_source or 0)
    assert at_target or ttl < 10


GIVE_A_LIFETIME = [
    *(verb + " {key} 0 {ttl} 1\r\n5" for verb in ("set", "replace")),
    *("delete {key}\r\nadd {key} 0 {ttl} 1\r\n5", "cas {key} 0 {ttl} 1 {token}\r\n5"),
    *("touch {key} {ttl}", "gat {ttl} {key}", "gats {ttl} {key}"),
    *("ms {key} 1 T{ttl}\r\n5", "ms {key} 1 MR T{ttl}\r\n5", "md {key} I T{ttl}"),
    *("mg {key} T{ttl}", "md {key}\r\nmg {key} N{ttl}"),
    *("ma {key} T{ttl}", "md {key}\r\nma {key} N{ttl}"),
]


@pytest.mark.parametrize("route", ["direct", "replicas", "handover"])
def test_max_ttl_bounds_every_command_that_gives_a_lifetime(start_proxy, connect, fleet, route):
    asked_and_given = {0: 1000, 5000: 1000, int(time.time()) + 5000: 1000, 500: 500}
    cases = [(request, ttl) for request in GIVE_A_LIFETIME for ttl in asked_and_given]
    cases.append(("ms {key} 1\r\n5", 0))
    pool = HANDOVER | {"replicas": 2 if route == "replicas" else 1}
    proxy = start_proxy(pick(fleet, "ab"), pool=pool)
    client = connect(proxy)
    client.set_many({f"key{number}": "7" for number in range(len(cases))})
    resize(proxy, pick(fleet, "c" if route == "handover" else "ab"), pool={"max_ttl": "1000s"})

    for number, (request, ttl) in enumerate(cases):
        key = f"key{number}"
        token = client.command(f"mg {key} c")[4:].decode() if "token" in request else ""
        client.exchange(request.format(key=key, ttl=ttl, token=token) + "\r\n")
        found, given = lifetimes(fleet, key), asked_and_given[ttl]
        assert found and all(given - 200 < each <= given for each in found), (request, ttl)


def test_max_ttl_keeps_no_item_that_was_to_expire_at_once(start_proxy, connect, fleet):
    client = connect(start_proxy(fleet, pool=PATIENT | {"max_ttl": "1000s"}))
    for ttl in -1, int(time.time()) - 100:
        assert client.set("k", "v", ttl=ttl) == b"STORED"
        assert client.get("k") is None


each_wrong_clock = pytest.mark.parametrize("lead", [-900, 900], ids=["behind", "ahead"])


@each_wrong_clock
def test_max_ttl_judges_a_date_by_the_clock_of_the_server(
    start_proxy, start_memcached, connect, cleanup, lead
):
    server = start_memcached()
    path = cleanup.enter_context(WrongClock(server, lead))
    proxy = start_proxy([path], pool=PATIENT | {"max_ttl": "500s"})
    client, binary = connect(proxy), cleanup.enter_context(BinaryClient(proxy))
    for asked, given in (800, 500), (300, 300):
        date = server.stat("time") + lead + asked
        keys = [f"{asked}-{number}" for number in range(len(GIVE_A_LIFETIME))]
        connect(server).set_many(dict.fromkeys(keys, "7"))
        for key, request in zip(keys, GIVE_A_LIFETIME):
            token = client.command(f"mg {key} c")[4:].decode()
            client.exchange(request.format(key=key, ttl=date, token=token) + "\r\n")
        binary.store(f"set{asked}", "v", ttl=date)
        binary.ask(Op.INCREMENT, f"count{asked}", extras=counting(ttl=date))
        for key in *keys, f"set{asked}", f"count{asked}":
            assert given - 100 < lifetime(server, key) <= given, key
    client.set("past", "v", ttl=server.stat("time") + lead - 100)
    assert client.get("past") is None


@each_wrong_clock
@pytest.mark.parametrize("way", ["handover", "mirror"])
def test_a_copy_keeps_a_long_lifetime_by_any_clock(start_proxy, connect, cleanup, fleet, lead, way):
    source, target = fleet["a"], cleanup.enter_context(WrongClock(fleet["b"], lead))
    seconds = 40 * 86400
    connect(source).set("k", "v", ttl=source.stat("time") + seconds)
    if way == "handover":
        proxy = start_proxy([source], pool=HANDOVER)
        resize(proxy, [target])
    else:
        text = f"""
            [proxy]
            listen = {{listen}}
            [pool main]
            server = {source.address}
            mirror = new
            timeout = 1m
            [pool new]
            server = {target.address}
            timeout = 1m
        """
        proxy = start_proxy(text=text)
    client = connect(proxy)

    def copies():
        return [key for key in fleet["b"].keys(own=True) if key == "k" or ":mirror:" in key]

    [key] = wait_until(lambda: client.get("k") and copies(), "the copy")
    assert seconds - 200 < lifetime(fleet["b"], key) <= seconds


def test_a_missed_touch_with_a_date_lets_no_item_outlive_it(start_proxy, connect, cleanup, fleet):
    path = cleanup.enter_context(WrongClock(fleet["a"], 900))
    proxy = start_proxy({"a": path}, pool=PATIENT, admin=True)
    client = connect(proxy)
    client.set("k", "v", ttl=500)
    take_away(proxy, "a")
    assert client.command(f"touch k {fleet['a'].stat('time') + 900 + 100}") == DOWN
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    assert (lifetime(fleet["a"], "k") or 0) <= 100


def test_max_ttl_bounds_the_copies_of_older_items(start_proxy, connect, fleet):
    proxy = start_proxy(pick(fleet, "a"), pool=HANDOVER, admin=True)
    client = connect(proxy)
    client.set_many({"read": "v", "swept": "v"})
    resize(proxy, pick(fleet, "bc"), pool={"max_ttl": "1000s", "replicas": 2})
    assert client.get("read") == b"v"
    resize(proxy, pool=SWEEP)
    wait_for_sweep(proxy)
    found = lifetimes(fleet, "read") + lifetimes(fleet, "swept")
    assert len(found) == 4 and all(800 < seconds <= 1000 for seconds in found), found


@pytest.mark.parametrize("failover, max_ttl", [("500s", "1000s"), ("1000s", "500s")])
def test_a_stand_in_obeys_the_shorter_limit(
    start_proxy, connect, cleanup, fleet, failover, max_ttl
):
    lines = fleet | {"a": cleanup.enter_context(Relay(fleet["a"]))}
    pool = PATIENT | {"failover": failover, "max_ttl": max_ttl}
    proxy = start_proxy(lines, pool=pool, admin=True)
    [key] = proxy.keys_on("a")
    take_away(proxy, "a")
    assert connect(proxy).set(key, "v") == b"STORED"
    assert 300 < lifetime(proxy, key) <= 500


def test_a_touch_that_was_never_sent_frees_no_lock(start_proxy, connect, cleanup, fleet):
    proxy = start_proxy({"a": cleanup.enter_context(Relay(fleet["a"]))}, pool=PATIENT, admin=True)
    client = connect(proxy)
    extending = {"k1": "touch k1 2000", "k2": "touch k2 0", "k3": "mg k3 T2000"}
    shortening = {"k4": "touch k4 500", "k5": "touch k5 -1", "k6": "mg k6 T500"}
    touches = extending | shortening
    assert {client.set(key, "first", ttl=1000, verb="add") for key in touches} == {b"STORED"}
    take_away(proxy, "a")
    assert {client.command(line) for line in touches.values()} <= {DOWN, b"EN"}
    bring_back(proxy, "a")
    wait_until_cleaned(proxy)
    taken = [key for key in touches if client.set(key, "rival", verb="add") == b"STORED"]
    assert taken == list(shortening)
