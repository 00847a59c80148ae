"""The status page, in a real browser. With $SCREENSHOTS, pictures are left in that folder."""

import base64
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import MCRING, free_port, run_mcring, wait_until
from resizing import SWEEP, Laggard, numbered, pick, progress, resize
from ruling import with_rules
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from upgrading import FAILED, try_upgrade, upgrade

pytestmark = pytest.mark.browser

MARKUP = "<img/src=x/onerror=document.title='run'><b>&amp;</b></script>"
FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server
""".split()
DESKTOP, PHONE = (1280, 900), (390, 844)


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, proxy):
        self.driver.get(f"http://{proxy.admin_address}/")

    def each(self, selector, expression="element.textContent"):
        """Read in one go, since the page redraws itself."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(element => {expression})"
        return self.driver.execute_script(script, selector)

    def wait_for(self, selector, text):
        try:
            wait_until(lambda: text in "".join(self.each(selector)))
        except AssertionError:
            assert text in "".join(self.each(selector)), self.driver.get_log("browser")

    def rows(self, selector):
        """Each row's text by heading, under its key."""
        cells = """[element.dataset.key, Object.fromEntries([...element.cells].map((cell, i) =>
            [element.closest("table").rows[0].cells[i].textContent, cell.textContent]))]"""
        return dict(self.each(f"{selector} tbody tr", cells))

    def resize(self, size):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def assert_fits(self):
        """Nothing has to be scrolled to sideways."""
        assert set(self.each("html, .scroll", "element.scrollWidth - element.clientWidth")) == {0}

    def assert_readable(self):
        """At both widths, no cell is hidden, and none is so narrow that its words break up."""
        measure = "[element.offsetWidth, element.textContent]"
        for size in PHONE, DESKTOP:
            self.resize(size)
            self.assert_fits()
            for width, text in self.each("td:not(.bars)", measure):
                assert width >= 5 * min(len(text), 16), (size, text)

    def photograph_both(self, name):
        for suffix, size in ("phone", PHONE), ("desktop", DESKTOP):
            self.resize(size)
            self.assert_fits()
            self.photograph(f"{name}-{suffix}")

    def photograph(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            [size] = self.each("html", "({width: innerWidth, height: element.scrollHeight})")
            whole = {"captureBeyondViewport": True, "clip": {"x": 0, "y": 0, "scale": 1} | size}
            picture = self.driver.execute_cdp_cmd("Page.captureScreenshot", whole)["data"]
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(picture))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


@pytest.fixture
def page(browser):
    page = Page(browser)
    page.resize(DESKTOP)
    yield page
    browser.get("about:blank")
    browser.get_log("browser")


def test_the_page_asks_for_the_token(start_proxy, fleet, connect, page, secret_file):
    settings = {"admin_token_file": secret_file("token", "right\n")}
    proxy = start_proxy(fleet, proxy=settings, pool={"timeout": "20s"}, admin=True)
    client = connect(proxy)
    page.open(proxy)
    page.wait_for("#token p", "Keys and clients need the admin token")
    assert page.each("#guarded", "element.offsetHeight") == [0]
    page.wait_for("#state", "healthy")
    field = page.driver.find_element("css selector", "#token input")
    field.send_keys("wrong\n")
    page.wait_for("#token p", "That token is wrong")
    field.send_keys("right\n")
    wait_until(
        lambda: client.exchange("get hot\r\n" * 200) and page.each("#hotkeys code") == ["hot"]
    )
    wait_until(lambda: page.rows("#clients"))
    assert not field.is_displayed() and "right" not in page.driver.current_url


def test_the_page_says_how_to_make_a_token(start_proxy, fleet, page, secret_file):
    proxy = start_proxy(fleet, proxy={"auth_file": secret_file("users", "ann:one")}, admin=True)
    page.open(proxy)
    page.wait_for("#token code", "openssl rand -hex 32 > admin-token")
    page.wait_for("#state", "healthy")
    assert page.each("#guarded, #token input", "element.offsetHeight") == [0, 0]
    page.photograph_both("no-token")

    proxy.reload(proxy={"admin_token_file": secret_file("token", "right")})
    page.wait_for("#token p", "Keys and clients need the admin token")
    page.driver.find_element("css selector", "#token input").send_keys("right\n")
    wait_until(lambda: page.each("#guarded", "element.offsetHeight") != [0])


def test_the_page_shows_traffic_and_keeps_markup_as_text(start_proxy, fleet, connect, page):
    servers = {"a": fleet["a"], "<i>b</i>": fleet["b"]}
    proxy = start_proxy(servers, pool={"timeout": "20s"}, admin=True)
    client = connect(proxy)
    page.open(proxy)

    def shows_the_key():
        client.exchange(f"get {MARKUP}\r\n" * 200)
        return page.each("#hotkeys code") == [MARKUP] and "L" in "".join(
            page.each("#latency path", "element.getAttribute('d')")
        )

    wait_until(shows_the_key)
    traffic = {name: row["Traffic"] for name, row in page.rows(".servers").items()}
    assert traffic == dict.fromkeys(servers, "0.0%") | {proxy.locate([MARKUP])[MARKUP]: "100.0%"}
    assert all(width > 10 for width in page.each(".plot .first", "element.getBBox().width"))
    assert sum(page.each(".ring .arcs", "element.getTotalLength()")) == pytest.approx(
        2 * 3.1416 * 130, rel=0.01
    )

    proxy.reload(text=f"[proxy]\n{MARKUP} = 1\n")
    page.wait_for("#reload", "failed")
    page.wait_for("#reload", "<img")
    page.wait_for("#problems", "The last reload failed")
    page.wait_for("#problems", "<img")
    page.wait_for("#state", "1 problem")
    proxy.reload(proxy={"threads": 3})
    page.wait_for("#problems", "`threads` needs a restart")
    page.wait_for("#reload", "applied with 1 warning")
    assert page.each("img, b, i") == [] and page.driver.title == "mcring"

    loaded = page.driver.execute_script("return performance.getEntriesByType('resource')")
    assert not any(entry["name"].endswith("/group") for entry in loaded)
    assert page.each("#group", "element.offsetHeight") == [0]
    assert {entry["name"].split("/")[2] for entry in loaded} == {proxy.admin_address}
    assert page.driver.get_log("browser") == []


def test_the_page_names_who_and_what_makes_the_traffic(start_proxy, fleet, connect, page):
    a, b, c = (server.address for server in fleet.values())
    proxy = start_proxy(
        text=f"""
[proxy]
listen = {{listen}}
admin = {{admin}}
[pool main]
timeout = 20s
mirror = next
server = {a} name=a
[pool users]
prefix = user:
server = {a} name=a
server = {b} name=b
[pool next]
timeout = 20s
server = {c} name=c
"""
    )
    quiet, flood = connect(proxy), connect(proxy)
    address = "%s:%d" % flood.socket.getsockname()
    page.open(proxy)

    def shows_the_light_key():
        quiet.exchange("get light\r\n" * 2)
        return page.rows("#hotkeys")

    [row] = wait_until(shows_the_light_key).values()
    assert row["Key"] == "light" and row["Req/s"].startswith("\u2248")
    assert [text for text in page.each(".shared") if text] == [
        f"shared: its traffic includes that of pool {name}" for name in ("users", "main")
    ]

    def shows_the_flood():
        flood.set("heavy", "x" * 500_000)
        return list(page.rows("#clients"))[:1] == [address] and "heavy" in page.each("#heavy code")

    wait_until(shows_the_flood)
    page.wait_for(".mirror", "Mirror to pool next: 100.0% of keys")

    fleet["a"].freeze()
    quiet.send("get slow\r\n")
    wait_until(lambda: proxy.metric("mcring_server_queue_depth", server="a") > 0)
    fleet["c"].kill()
    proxy.wait_for_log(f"{c} is down")
    fleet["a"].thaw()
    page.wait_for("#slow", "get slow")
    page.wait_for("#problems", "Pool next has no live server")
    page.photograph("traffic")
    page.resize(PHONE)
    page.assert_fits()
    page.photograph("traffic-phone")
    assert page.driver.get_log("browser") == []


def test_the_page_says_why_servers_are_down_and_how_old_it_is(start_proxy, fleet, connect, page):
    proxy = start_proxy(fleet, pool={"timeout": "300ms"}, admin=True)
    assert "default-src 'none'" in proxy.http("/").headers["Content-Security-Policy"]
    client, keys = connect(proxy), proxy.keys_on("a") + proxy.keys_on("b")
    page.open(proxy)
    page.wait_for(".ring", "3 / 3")
    fleet["a"].kill()
    fleet["b"].freeze()
    page.wait_for("#problems", "is down: it does not answer in time")
    page.wait_for("#state", "2 servers down")
    problems = proxy.http("/ring").json()["problems"]
    assert page.each("#problems span") == [problem["text"] for problem in problems]

    def shows_failures():
        client.get_many(keys)
        rows = page.rows(".servers")
        return all(rows[name]["Failed/s"] not in ("0", "\u2013") for name in "ab") and rows

    rows = wait_until(shows_failures)
    assert re.fullmatch(r"downConnection refused . for \d+ s", rows["a"]["Health"])
    assert re.fullmatch(r"downit does not answer in time . for \d+ s", rows["b"]["Health"])
    page.photograph("down")

    proxy.freeze()
    page.wait_for("#state", "no answer")
    assert re.fullmatch(r"The figures below are \d+ s old.", page.each("#silence")[0])
    assert re.fullmatch(r"\d+ s ago", page.each("#rate text")[-1])
    page.photograph("frozen")
    proxy.stop()
    proxy.start()
    page.wait_for("#rate", "now")
    assert page.each("#silence", "element.offsetHeight") == [0]


@pytest.mark.needs("meta")
def test_the_page_follows_a_hand_over_to_its_outcome(start_proxy, start_memcached, fleet, page):
    fleet["c"] = start_memcached("-X")
    with fleet["c"].client() as direct:
        direct.set("k", "v")  # an empty server needs no listing
    proxy = start_proxy(fleet, pool=SWEEP, admin=True)
    page.open(proxy)
    wait_until(lambda: fleet["a"].get("mcring:map:default"))
    resize(proxy, {"a": fleet["a"], "b": f"{fleet['b'].address} weight=0"})
    page.wait_for(".handover", "sweep running: 2 of 3 servers")
    page.wait_for(".handover", "still needed c")
    assert "still needed" in page.rows(".servers")["b"]["Health"]
    fleet["c"].kill()
    page.wait_for(".handover", "still needed down c")
    page.wait_for("#state", "1 server down")
    page.photograph("handover")

    seen = page.each("progress", "element.value")
    resize(proxy, pool={"handover": f"{progress(proxy)['seconds_elapsed'] + 2}s"})
    wait_until(
        lambda: seen.extend(page.each("progress", "element.value"))
        or "Last hand-over" in page.each(".handover")[0]
    )
    page.wait_for("#notices", "(b, c) are safe to switch off")
    page.wait_for(".handover", "safe to switch off c")
    assert seen == sorted(seen) and seen[0] == pytest.approx(2 / 3)
    for place in ".handover", "#problems":
        page.wait_for(place, "the sweep finished only 2 of 3 servers")
    assert "safe to switch off" in page.rows(".servers")["b"]["Health"]
    page.photograph("outcome")
    assert page.driver.get_log("browser") == []


def test_100_servers_on_a_phone_keep_their_place(start_proxy, start_memcached, connect, page):
    """One memcached answers on 97 addresses of loopback."""
    port, doomed = free_port(), start_memcached()
    hosts = [f"127.0.0.{n}" for n in range(1, 98)]
    start_memcached("-l", ",".join(hosts[1:]), port=port)
    addresses = [f"{host}:{port}" for host in hosts]
    addresses += [doomed.address] + [f"127.0.0.1:{free_port()}" for _ in range(2)]
    names = [f"memcached-sessions-production-europe-west-{n:03}" for n in range(100)]
    servers = {name: f"{at} zone=europe-west4-availability-b" for name, at in zip(names, addresses)}
    proxy = start_proxy(servers, pool={"timeout": "20s", "vnodes": 20}, admin=True)
    client = connect(proxy)
    page.resize(PHONE)
    page.open(proxy)
    page.wait_for("#state", "2 servers down")
    page.wait_for("#problems", f"({names[98]}, {names[99]}) are down")
    assert page.each("#problems", "element.getBoundingClientRect().bottom < innerHeight") == [True]
    assert page.each(".servers .badge") == ["down"] * 2 + ["up"] * 98
    assert page.each(".troubled", "element.dataset.key") == names[98:]
    page.assert_fits()
    page.photograph("hundred-phone")
    sign = "getComputedStyle(element, '::after').content"
    assert "more below" in page.each(".servers", sign)[0]
    page.each(".servers", "element.scrollTop = element.scrollHeight")
    wait_until(lambda: page.each(".servers", sign) == ["none"])

    def colours():
        painted = "[element.closest('tr').dataset.key, getComputedStyle(element).backgroundColor]"
        return dict(page.each(".swatch", painted))

    page.resize(DESKTOP)
    before = colours()
    assert len(set(before.values())) == 100
    row = f'tr[data-key="{names[97]}"]'
    [selected] = page.each(
        f"{row} .address", "(getSelection().selectAllChildren(element), element.textContent)"
    )
    page.each(".servers", "element.scrollTop = 1000")
    page.each("html", "element.scrollTop = 200")

    def shows_traffic():
        client.get_many(f"key{n}" for n in range(2000))
        return page.rows(".servers")[names[97]]["Req/s"] not in ("0", "\u2013")

    wait_until(shows_traffic)
    assert page.each(".servers, html", "element.scrollTop") == pytest.approx([200, 1000], abs=150)
    page.photograph("hundred")

    # Its row moves to the top, and a reload takes out a server that came before it.
    doomed.kill()
    resize(proxy, pick(servers, names[1:]), pool={"handover": "off"})
    page.wait_for(".ring", "96 / 99")
    assert list(page.rows(".servers"))[0] == names[97]
    assert page.each("html", "getSelection().toString()") == [selected]
    assert page.each(".servers", "element.scrollTop")[0] > 800
    assert colours() == pick(before, names[1:])
    assert page.driver.get_log("browser") == []


@pytest.mark.needs("meta")
def test_the_page_says_what_a_change_waits_for(start_proxy, fleet, connect, page):
    proxy, other = (start_proxy(pick(fleet, "ab"), admin=True) for _ in range(2))
    connect(proxy).set_many(numbered(100))
    page.open(proxy)
    fleet["c"].kill()
    servers = pick(fleet, "ab") | {"<b>c</b>": fleet["c"]}
    proxy.reload(servers, wait=False)
    page.wait_for(".change", f":{other.port}, which has another file")
    page.wait_for(".change", "proposed down <b>c</b>")
    page.wait_for("#problems", "file differs from the map")
    page.photograph_both("change")

    other.reload(servers, wait=False)
    page.wait_for(".change", "waits for server <b>c</b>, which is down")
    assert page.each("b") == []
    fleet["c"].start()
    page.wait_for(".handover", "Last hand-over")
    page.wait_for("#state", "healthy")
    outcomes = []
    for each in other, proxy:  # only one of them has run the sweep
        page.open(each)
        page.wait_for(".handover", "Last hand-over")
        outcomes.append(page.each(".handover")[0].partition(" ago")[2])
    assert outcomes[0] == outcomes[1]
    assert re.fullmatch(r" . [1-9]\d keys moved . sweep done: 2 of 2 servers", outcomes[0])
    assert page.each(".change", "element.offsetHeight") == [0]
    assert page.driver.get_log("browser") == []


@pytest.mark.needs("meta")
def test_a_server_that_is_up_but_fails_or_lags_is_a_problem(
    start_proxy, start_memcached, fleet, cleanup, connect, page
):
    laggard = cleanup.enter_context(Laggard(fleet["c"]))
    unlisted, emptied = start_memcached("-X"), start_memcached()
    proxy = start_proxy(
        lease="1s",
        text=f"""
[proxy]
listen = {{listen}}
admin = {{admin}}
[pool main]
timeout = 100ms
server = {fleet["a"].address} name=stalls
[pool large]
prefix = large:
timeout = 20s
server = {fleet["b"].address} name=refuses
[pool replicated]
prefix = r:
timeout = 20s
replicas = 3
server = {laggard.address} name=lags
server = {unlisted.address} name=unlisted
server = {emptied.address} name=emptied
""",
    )
    client = connect(proxy)
    client.set_many(numbered(10, prefix="r:"))
    page.open(proxy)
    wait_until(lambda: b'"filled"' in (unlisted.get("mcring:map:default") or b""))
    emptied.restart()
    laggard.lags.set()

    def shows_all():
        client.get_many(numbered(10) | numbered(10, prefix="large:"))
        assert client.set("large:k", "x" * 1_100_000).startswith(b"SERVER_ERROR")
        fleet["a"].freeze()
        client.get("k")
        fleet["a"].thaw()
        time.sleep(0.3)
        return {"failing", "slow"} <= set(page.each(".badge")) and len(page.each(".troubled")) >= 3

    wait_until(shows_all)
    page.wait_for(".servers", "refilling")
    said = [
        r"stalls \S+ of pool main is failing: \d+% of its requests in the last 10 s got no reply",
        r"refuses \S+ of pool large is failing: \d+% of its requests .* got SERVER_ERROR",
        r"lags \S+ of pool replicated is slow: its replies took \d+ ms",
    ]

    def says_all(text):
        return all(re.search(pattern, " ".join(text.split())) for pattern in said)

    wait_until(lambda: shows_all() and says_all(page.each("#problems")[0]))
    refusals = proxy.metric("mcring_server_error_replies_total", server="refuses")
    assert proxy.metric("mcring_errors_total", cause="server_error") == refusals > 0
    upgrade(proxy)
    assert proxy.metric("mcring_server_error_replies_total", server="refuses") == refusals
    assert proxy.metric("mcring_server_failing", server="refuses") == 1
    wait_until(lambda: shows_all() and says_all(run_mcring("status", proxy.admin_address).stdout))
    page.assert_readable()
    page.photograph_both("degraded")


@pytest.mark.needs("meta")
def test_the_page_follows_upgrades(start_proxy, fleet, connect, page):
    proxy = start_proxy(pick(fleet, "ab"), pool={"timeout": "20s"}, admin=True)
    page.open(proxy)
    page.wait_for(".ring", "2 / 2")
    # No change of the map follows from a mirror, so the generation is the same before and after.
    proxy.pool_settings["mirror"] = "next"
    mirror = f"[pool next]\nserver = {fleet['c'].address}\n"
    proxy.write_config(proxy.config_text() + mirror)
    upgrade(proxy)
    page.wait_for("#pools", "Pool next")
    page.wait_for("#state", "healthy")

    proxy.proxy_settings["threads"] = 3
    proxy.reload(text=proxy.config_text() + mirror)
    page.wait_for("#problems", "`threads` needs a restart")
    proxy.write_config(proxy.config_text() + mirror + "nonsense = 1\n")
    assert FAILED in try_upgrade(proxy)
    page.wait_for("#problems", "The last upgrade failed: ")
    proxy.servers = pick(fleet, "a")
    proxy.write_config(proxy.config_text() + mirror)
    upgrade(proxy)
    page.wait_for("#notices", "is safe to switch off")
    page.wait_for("#state", "healthy")
    assert page.each(".ring g", "element.dataset.key") == ["a", fleet["c"].address]


def test_the_page_shows_a_flood_of_connections_and_the_new_mirror(
    start_proxy, fleet, connect, page
):
    name, key = "memcached-sessions-production-europe-west-001", "k" * 110

    def text(mirror):
        return f"""
[proxy]
listen = {{listen}}
admin = {{admin}}
[pool main]
timeout = 20s
mirror = next
server = {fleet["a"].address} name={name}
[pool next]
timeout = 20s
server = {fleet[mirror].address}
"""

    proxy = start_proxy(text=text("b"))
    page.open(proxy)
    client = connect(proxy)
    client.set(key, "value")
    wait_until(
        lambda: client.get(key)
        and re.search("Mirror: hit rate [1-9]", "".join(page.each(".mirror")))
    )
    client.delete(key)
    wait_until(lambda: proxy.metric("mcring_mirror_queued") == 0)
    proxy.reload(text=text("c"))
    wait_until(lambda: client.get(key) or "Mirror: hit rate 0.0%" in page.each(".mirror")[0])
    assert "0.0% hit here and 0.0% there" in run_mcring("status", proxy.admin_address).stdout

    client.set(key, "value")
    fleet["a"].freeze()
    client.send(f"get {key}\r\n")
    time.sleep(0.02)
    fleet["a"].thaw()
    client.read_values()
    client.close()

    def flood():
        for _ in range(10):
            with proxy.client() as brief:
                brief.get(key)
        return True

    wait_until(lambda: flood() and page.rows("#hotkeys") and "127.0.0.1" in page.rows("#clients"))
    assert list(page.rows("#clients"))[0] == "127.0.0.1"
    page.assert_readable()
    page.photograph_both("flood")
    with subprocess.Popen(
        [MCRING, "top", "--once", proxy.admin_address], stdout=subprocess.PIPE
    ) as top:
        wait_until(lambda: flood() and top.poll() is not None)
        assert re.search(rb"^CLIENT .*\n127.0.0.1 ", top.stdout.read(), re.M)


def test_the_page_follows_a_group(start_proxy, fleet, etcd, page):
    old = {name: fleet[name] for name in "ab"}
    settings = {"proxy": etcd.settings, "pool": {"handover": "10m"}, "admin": True}
    proxy, other = start_proxy(old, **settings), start_proxy(old, **settings)
    page.open(proxy)
    wait_until(lambda: page.each(".members .badge") == ["agrees"] * 2)
    page.wait_for(".members", "this proxy")
    page.wait_for(".members", "leader")
    page.wait_for(".members", proxy.http("/ring").json()["version"])
    page.wait_for("#state", "healthy")

    etcd.put("/mcring/default/members/late", '{"name": "<img src=x><b>late", "problem": "<b>"}')
    page.wait_for(".members", "<img src=x><b>late")
    assert page.each("img, b") == []
    etcd.delete("/mcring/default/members/late")
    other.reload(fleet)
    page.wait_for(".ring", "3 / 3")
    page.wait_for("#problems", "file differs")
    page.photograph("group")

    etcd.kill()
    page.wait_for("#problems", "etcd is out of reach")
    assert page.each(".members tr") == [] and page.driver.get_log("browser") == []


def test_the_page_shows_rules_at_work(start_proxy, fleet, connect, page):
    proxy = start_proxy(fleet, pool={"timeout": "20s"}, admin=True)
    page.open(proxy)
    page.wait_for("#state", "healthy")
    assert page.each("#rules", "element.offsetHeight") == [0]
    rules = f"[rule {MARKUP}]\nprefix = no\naccess = read\n"
    with_rules(proxy, rules + "[rule flood]\nrequests_per_second = 5\nbytes_per_second = 1000000\n")
    client = connect(proxy)

    def both_at_work():
        client.exchange("delete no\r\nget key\r\n")
        return len(page.each("#rules .badge")) == 2

    wait_until(both_at_work)
    rows = page.rows("#rules")
    assert list(rows) == ["flood", MARKUP] and rows[MARKUP]["Access"] == "read"
    assert rows["flood"]["Limit for each address"] == "5 requests/s \u00b7 1 MB/s"
    page.assert_readable()
    page.photograph_both("rules")
