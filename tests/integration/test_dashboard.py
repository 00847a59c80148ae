"""Every query of the Grafana dashboard gets data from a real Prometheus."""

import json
import math
import re
import urllib.parse
import urllib.request

import yaml
from harness import ROOT, Process, free_port, wait_until

DASHBOARD = json.loads((ROOT / "conf/grafana.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
VARIABLES = {"$job": "cache", "$instance": ".*", "$__rate_interval": "1m"}
MIRRORED = """
[proxy]
listen = {{listen}}
admin = {{admin}}
[pool main]
timeout = 20s
mirror = next
server = {a.address} name=a
[pool next]
timeout = 20s
server = {b.address} name=b
"""


class Prometheus(Process):
    def __init__(self, proxies, folder):
        targets = [{"targets": [proxy.admin_address for proxy in proxies]}]
        job = {"job_name": "cache", "scrape_interval": "1s", "static_configs": targets}
        (folder / "prometheus.yml").write_text(yaml.dump({"scrape_configs": [job]}))
        address = f"127.0.0.1:{free_port()}"
        argv = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        super().__init__([*argv, f"--web.listen-address={address}"], address, cwd=folder)
        self.wait_for_log("Server is ready")

    def query(self, expression):
        for variable, value in VARIABLES.items():
            expression = expression.replace(variable, value)
        url = f"http://{self.address}/api/v1/query?query={urllib.parse.quote(expression)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            rows = json.load(response)["data"]["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]


def test_every_query_gets_data(start_proxy, fleet, etcd, connect, cleanup, tmp_path):
    mirrored = start_proxy(text=MIRRORED.format(**fleet))
    servers = {"c": fleet["c"], "dead": f"127.0.0.1:{free_port()}"}
    member = start_proxy(servers, proxy=etcd.settings, pool={"timeout": "20s"}, admin=True)
    prometheus = cleanup.enter_context(Prometheus([mirrored, member], tmp_path))
    clients = [connect(mirrored), connect(member)]
    clients[1].set(member.keys_on("c")[0], "v")
    member.reload(servers | {"awaited": f"127.0.0.1:{free_port()}"}, wait=False)
    traffic = "".join(f"set key{n} 0 0 1\r\nx\r\nget key{n} absent{n}\r\n" for n in range(20))

    def has_data(expression):
        for client in clients:
            client.exchange(traffic)
        rows = prometheus.query(expression)
        return [labels for labels, value in rows if math.isfinite(value)]

    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert label in wait_until(lambda: has_data(series), series)[0]
    for target in (target for panel in PANELS for target in panel["targets"]):
        found = wait_until(lambda: has_data(target["expr"]), target["expr"])
        for labels in found:
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(labels), target

    def headlines():
        stats = [panel for panel in PANELS if panel["type"] == "stat"][:4]
        return {
            panel["title"]: prometheus.query(panel["targets"][0]["expr"])[0][1] for panel in stats
        }

    member.reload(text="[nonsense]")
    expected = {
        "Proxies unreachable": 0,
        "Servers down": 2,
        "Failed reloads": 1,
        "Pools in dispute": 1,
    }
    wait_until(lambda: headlines() == expected, str(expected))


def test_panels_do_not_overlap_and_follow_the_variables():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert len(cells) == len(set(cells)) and max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)
    for panel in PANELS:
        assert panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            selectors = re.findall(r"\b(?:mcring_\w+|up)\b(\{.*?\})?", target["expr"])
            assert selectors and all("$job" in s and "$instance" in s for s in selectors), target
