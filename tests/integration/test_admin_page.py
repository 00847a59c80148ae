"""The status page, in a real browser."""

import os
import shutil

import pytest
from harness import free_port, wait_until
from holdups import Laggard, withhold
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

pytestmark = pytest.mark.browser

MARKUP = "<img/src=x/onerror=document.title='run'><b>&amp;</b></script>"
FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --window-size=1280,1300
""".split()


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
        wait_until(lambda: text in "".join(self.each(selector)), f"{text!r} in {selector}")


@pytest.fixture
def page(cleanup, tmp_path):
    options = webdriver.ChromeOptions()
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
    cleanup.callback(driver.quit)
    return Page(driver)


def test_the_page_asks_for_the_token(start_proxy, fleet, connect, page, secret_file):
    settings = {"admin_token_file": secret_file("token", "right\n")}
    proxy = start_proxy(fleet, proxy=settings, pool={"timeout": "20s"}, admin=True)
    client = connect(proxy)
    page.open(proxy)
    page.wait_for("#token p", "Keys need the admin token")
    page.wait_for("#state", "healthy")
    field = page.driver.find_element("css selector", "#token input")
    field.send_keys("wrong\n")
    page.wait_for("#token p", "That token is wrong")
    field.send_keys("right\n")
    wait_until(
        lambda: client.exchange("get hot\r\n" * 200) and page.each("#hotkeys code") == ["hot"]
    )
    assert not field.is_displayed() and "right" not in page.driver.current_url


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
    rows = page.each(".servers tbody tr", "[...element.cells].map(cell => cell.textContent)")
    traffic = {row[0].split("127.0.0.1")[0]: row[3] for row in rows}
    assert traffic == dict.fromkeys(servers, "0.0%") | {proxy.locate([MARKUP])[MARKUP]: "100.0%"}
    assert all(width > 10 for width in page.each(".plot .first", "element.getBBox().width"))
    assert sum(page.each(".ring .arcs", "element.getTotalLength()")) == pytest.approx(
        2 * 3.1416 * 130, rel=0.01
    )

    proxy.reload(text=f"[proxy]\n{MARKUP} = 1\n")
    page.wait_for("#reload", "failed")
    page.wait_for("#reload", "<img")
    assert page.each("img, b, i") == [] and page.driver.title == "mcring"

    loaded = page.driver.execute_script("return performance.getEntriesByType('resource')")
    assert not any(entry["name"].endswith("/group") for entry in loaded)
    assert page.each("#group", "element.offsetHeight") == [0]
    assert {entry["name"].split("/")[2] for entry in loaded} == {proxy.admin_address}
    assert page.driver.get_log("browser") == []


def test_the_page_follows_the_fleet(start_proxy, fleet, page):
    proxy = start_proxy(fleet, pool={"handover": "10m"}, admin=True)
    assert "default-src 'none'" in proxy.http("/").headers["Content-Security-Policy"]
    page.open(proxy)
    page.wait_for(".ring", "3 / 3")
    page.wait_for("#state", "healthy")

    proxy.reload({name: fleet[name] for name in "ab"})
    page.wait_for(".handover", "still needed c")
    page.wait_for("#reload", "applied")
    assert len(page.each(".ring .arcs")) == 2

    absent = {f"s{n}": f"127.0.0.1:{free_port()}" for n in range(97)}
    proxy.reload(fleet | absent)
    page.wait_for(".ring", "3 / 100")
    page.wait_for("#state", "degraded")
    assert page.each(".servers .badge") == ["down"] * 97 + ["up"] * 3
    assert page.driver.get_log("browser") == []

    proxy.stop()
    page.wait_for("#state", "no answer")
    proxy.start()
    page.wait_for("#about", "generation 1 ")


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

    laggard = Laggard(etcd, proxy, "<img src=x><b>late")
    other.reload(fleet)
    page.wait_for("#group .about", "learning the next placement")
    page.wait_for(".notices", "change waits for <img src=x><b>late: it has not answered")
    page.wait_for(".members tbody tr:first-child", "<img src=x><b>late 0.0.1behind")
    page.wait_for(".handover", "joining c")
    assert "handover_with" not in page.each(".handover")[0] and page.each("img, b") == []

    laggard.let_reach("moving")
    page.wait_for(".handover", "min left")
    page.wait_for(".notices", "file differs")
    withhold(etcd, proxy, fleet["b"])
    page.wait_for(".servers", "withheld")
    page.wait_for(".notices", f"{fleet['b'].address} is not read")

    etcd.kill()
    page.wait_for("#state", "no etcd")
    assert page.each(".members tr") == [] and page.driver.get_log("browser") == []
