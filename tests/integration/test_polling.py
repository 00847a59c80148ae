"""When a worker polls before it sleeps, and what a CPU quota changes."""

import os
import re
from pathlib import Path

import pytest
from harness import wait_until
from harness.quota import can_imitate_cgroup, quota_launcher

AUTO = {"busy_poll": "auto"}
ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
CGROUP_LINES = {"v2": "^0::", "v1": r"^\d+:(\w+,)*cpu[,:]"}


def polls(proxy):
    return proxy.metric("mcring_busy_polls_total")


def serve_one_busy_client(proxy, start_load):
    result = start_load(proxy.port, "-c 1 -k 100 -t 0.3").result()
    assert result["requests"] > 0 and (result["errors"], result["wrong"]) == (0, 0)


@pytest.mark.threads
def test_a_duration_polls_until_a_reload_turns_it_off(start_proxy, fleet, start_load):
    settings = {"busy_poll": "100us", "threads": 1}
    proxy = start_proxy(fleet, proxy=settings, pool={"timeout": "20s"}, admin=True)
    serve_one_busy_client(proxy, start_load)
    assert polls(proxy) > 0

    def load_adds_no_poll():
        before = polls(proxy)
        serve_one_busy_client(proxy, start_load)
        return polls(proxy) == before

    assert "reloaded" in proxy.reload(proxy={"busy_poll": "off"})
    wait_until(load_adds_no_poll)


def test_by_default_a_busy_client_causes_no_poll(start_proxy, fleet, start_load):
    proxy = start_proxy(fleet, proxy={"threads": 1}, pool={"timeout": "20s"}, admin=True)
    serve_one_busy_client(proxy, start_load)
    assert polls(proxy) == 0


def test_auto_does_not_poll_for_a_few_requests(start_proxy, fleet, connect):
    proxy = start_proxy(fleet, proxy=AUTO, admin=True)
    client = connect(proxy)
    for _ in range(20):
        assert client.get("k") is None
    assert polls(proxy) == 0


def test_auto_does_not_poll_with_more_workers_than_cpus(start_proxy, fleet, start_load):
    options = {"proxy": AUTO | {"threads": 2}, "pool": {"timeout": "20s"}, "launcher": ONE_CPU}
    proxy = start_proxy(fleet, admin=True, **options)
    proxy.wait_for_log("2 workers share 1 CPU, which is slower than `threads = 1'")
    serve_one_busy_client(proxy, start_load)
    assert polls(proxy) == 0


@pytest.mark.parametrize("version", CGROUP_LINES)
def test_a_quota_limits_threads_and_rules_out_polling(start_proxy, fleet, start_load, version):
    if not re.search(CGROUP_LINES[version], Path("/proc/self/cgroup").read_text(), re.M):
        pytest.skip(f"this machine has no cgroup {version}")
    launcher = quota_launcher(0.05, 0.1, [version])
    if not can_imitate_cgroup():
        pytest.skip("this machine allows no mount namespace")
    options = {"pool": {"timeout": "20s"}, "launcher": launcher}
    proxy = start_proxy(fleet, proxy=AUTO | {"threads": "auto"}, admin=True, **options)
    assert proxy.wait_for_log("serving").endswith("with 1 worker")
    assert "workers share" not in proxy.log
    serve_one_busy_client(proxy, start_load)
    assert polls(proxy) == 0
