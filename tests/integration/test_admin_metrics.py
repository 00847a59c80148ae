"""The metrics, the alert rules, and the manual's lists of both."""

import json
import re
import subprocess
import urllib.request

import pytest
import yaml
from harness import ROOT, Process, free_port, wait_until
from upgrading import upgrade

ALERTS = ROOT / "conf/alerts.yml"
MANUAL = (ROOT / "docs/monitoring.md").read_text()


@pytest.fixture
def proxy(start_proxy, fleet):
    return start_proxy(fleet, pool={"timeout": "20s"}, admin=True)


@pytest.fixture
def member(start_proxy, fleet, etcd):
    """Only a member of a group whose change waits has every metric."""
    proxy = start_proxy(fleet, proxy=etcd.settings, admin=True)
    with proxy.client() as client:
        client.set("k", "v")
    proxy.servers = fleet | {"dead": f"127.0.0.1:{free_port()}"}
    proxy.reload(text=proxy.config_text() + "[rule all]\n", wait=False)
    wait_until(lambda: "mcring_change_waiting_for" in proxy.http("/metrics").text)
    return proxy


def promtool(*arguments, stdin=None):
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def samples(proxy):
    """Each series, as it is spelt, and its value."""
    lines = [line for line in proxy.http("/metrics").text.splitlines() if line[0] != "#"]
    values = {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}
    assert len(values) == len(lines), "a series stands twice"
    return values


def test_odd_names_and_shared_servers_pass_promtool(proxy, fleet):
    shared = fleet["a"].address.encode()
    more = b'[pool other]\nprefix = o:\nserver = %s name=q"uo\\te\n' % shared
    more += b"server = 127.0.0.1:%d name=caf\xc3\xa9\n" % free_port()
    proxy.path.write_bytes(proxy.path.read_bytes() + more)
    assert "reloaded" in proxy.hang_up()

    promtool("check", "metrics", stdin=proxy.http("/metrics").body)
    assert proxy.metric("mcring_server_share", pool="other") == pytest.approx(1)
    assert 0 < proxy.metric("mcring_server_share", server='q\\"uo\\\\te') < 1
    assert 0 < proxy.metric("mcring_server_share", server="café") < 1
    assert len([series for series in samples(proxy) if series.startswith("mcring_server_up")]) == 4


def test_a_members_metrics_pass_promtool(member):
    promtool("check", "metrics", stdin=member.http("/metrics").body)


def test_counters_follow_the_traffic(proxy, client):
    first, second, absent = proxy.keys_on("b", 3)
    requests = f"set {first} 0 0 1\r\nx\r\nset {second} 0 0 1\r\ny\r\n"
    requests += f"get {first} {second} {absent}\r\ndelete {first}\r\nincr {second} many\r\n"
    replies = client.exchange(requests)

    written = len(replies + b"MN\r\n")
    wait_until(lambda: proxy.metric("mcring_client_written_bytes_total") == written)
    for name, labels, expected in [
        ("requests_total", {"command": "set"}, 2),
        ("requests_total", {"command": "get"}, 3),
        ("requests_total", {"command": "delete"}, 1),
        ("hits_total", {}, 2),
        ("misses_total", {}, 1),
        ("errors_total", {"cause": "bad_request"}, 1),
        ("errors_total", {}, 1),
        ("client_read_bytes_total", {}, len(requests + "mn\r\n")),
        ("request_duration_seconds_count", {"kind": "write"}, 3),
        ("server_requests_total", {"server": "b"}, 6),
        ("server_requests_total", {}, 6),
        ("server_queue_depth", {}, 0),
        ("pool_live_servers", {"pool": "main"}, 3),
    ]:
        assert proxy.metric(f"mcring_{name}", **labels) == expected, (name, labels)
    wait_until(lambda: proxy.metric("mcring_clients") == proxy.metric("mcring_worker_clients") == 1)


def test_each_pool_has_its_hit_rate_through_reloads_and_upgrades(start_proxy, fleet, connect):
    text = f"""
[proxy]
listen = {{listen}}
admin = {{admin}}
[pool main]
timeout = 20s
server = {fleet["a"].address}
[pool users]
timeout = 20s
prefix = u:
server = {fleet["a"].address}
"""
    proxy = start_proxy(text=text)
    client = connect(proxy)
    client.set_many({"k": "v", "u:k": "v"})
    for rounds, step in enumerate([lambda: None, proxy.hang_up, lambda: upgrade(proxy)], 1):
        step()
        client.exchange("get k absent absent u:k\r\nget u:k u:k\r\n")
        assert [
            proxy.metric(f"mcring_pool_{end}_total", pool=pool) / rounds
            for pool in ("main", "users")
            for end in ("hits", "misses")
        ] == [1, 2, 3, 0]


def test_a_timeout_counts_against_its_server_in_seconds(proxy, fleet, client):
    (key,) = proxy.keys_on("a")
    proxy.reload(pool={"timeout": "600ms"})
    fleet["a"].freeze()
    assert client.get(key) is None

    assert proxy.metric("mcring_errors_total", cause="timeout") == 1
    assert proxy.metric("mcring_server_timeouts_total", server="a") == 1
    assert proxy.metric("mcring_server_errors_total") == 1
    assert 0.5 < proxy.metric("mcring_request_duration_seconds_sum", kind="read") < 30
    assert proxy.metric("mcring_request_duration_seconds_bucket", le="0.524288") == 0
    assert proxy.metric("mcring_request_duration_seconds_bucket", le="+Inf") == 1
    wait_until(lambda: proxy.metric("mcring_server_up", server="a") == 0)


def test_counters_survive_a_reload(proxy, fleet, client, start_memcached):
    client.set_many({f"key{n}": "x" for n in range(100)})
    before = {name: value for name, value in samples(proxy).items() if "_total" in name}
    proxy.reload(fleet | {"d": start_memcached()})
    after = samples(proxy)
    assert all(after[name] >= value for name, value in before.items())
    assert proxy.metric("mcring_server_requests_total") == 100

    for text, applied, failed, last_failed in [("[nonsense]", 1, 1, 1), (None, 2, 1, 0)]:
        proxy.reload(text=text)
        assert proxy.metric("mcring_reloads_total", outcome="applied") == applied
        assert proxy.metric("mcring_reloads_total", outcome="failed") == failed
        assert proxy.metric("mcring_last_reload_failed") == last_failed


def test_prometheus_scrapes_the_proxy(proxy, client, cleanup, tmp_path):
    client.set_many({f"key{n}": "x" for n in range(42)})
    job = {"job_name": "mcring", "static_configs": [{"targets": [proxy.admin_address]}]}
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(ALERTS)]}
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config | {"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    argv = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    prometheus = Process([*argv, f"--web.listen-address={address}"], address, cwd=tmp_path)
    cleanup.enter_context(prometheus).wait_for_log("Server is ready")

    def query(expression):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address}/api/v1/query?query={expression}") as response:
            return [row["value"][1] for row in json.load(response)["data"]["result"]]

    wait_until(lambda: query("up") == ["1"])
    assert query("sum(mcring_requests_total)") == ["42"]
    assert query("mcring_server_up") == ["1"] * 3


def test_the_manual_lists_exactly_the_metrics_and_their_labels(member):
    exported = {}
    for series in samples(member):
        name = re.sub(r"_(bucket|sum|count)$", "", series.partition("{")[0])
        exported[name] = [label for label in re.findall(r'(\w+)="', series) if label != "le"]
    rows = re.findall(r"^\| `(mcring_\w+)` \|(.*?)\|", MANUAL, re.M)
    assert sorted((name, re.findall(r"\w+", labels)) for name, labels in rows) == sorted(
        exported.items()
    )


def test_alerts_are_valid_documented_and_name_real_metrics(member):
    promtool("check", "rules", ALERTS)
    rules = ALERTS.read_text()
    assert re.findall(r"alert: (\w+)", rules) == re.findall(r"^\| `(Mcring\w+)`", MANUAL, re.M)
    exported = {series.partition("{")[0] for series in samples(member)}
    assert set(re.findall(r"mcring_\w+", rules + MANUAL)) - exported == {
        "mcring_request_duration_seconds",
        "mcring_value_size_bytes",
        "mcring_server_duration_seconds",
    }


@pytest.mark.slow
def test_alerts_fire_when_they_should():
    promtool("test", "rules", ROOT / "tests/integration/alerts_test.yml")
