"""Fixtures. Whatever they start ends with the test, the newest first."""

import collections
import contextlib
import itertools

import needs
import pytest

pytest.register_assert_rewrite("harness", "busy", "grouping")

from grouping import Group  # noqa: E402
from harness import SANITIZED, Client, Load, Memcached, Proxy, ScriptedServer, ports  # noqa: E402
from harness import tls  # noqa: E402
from harness.etcd import Etcd  # noqa: E402
from harness.features import FEATURES, features_of  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--brief", action="store_true", help="run only the last case of each test")


def with_long_tests_early(items):
    """
    Puts one long test before each file's others, so that none is left to run alone at the end.
    Workers take neighbouring tests, so all long ones in a row would go to one worker.
    """
    cases, short = collections.defaultdict(list), []
    for item in items:
        is_long = item.get_closest_marker("slow") or item.get_closest_marker("packaging")
        (cases[item.function] if is_long else short).append(item)
    long = (item for turn in itertools.zip_longest(*cases.values()) for item in turn if item)
    for _, of_one_file in itertools.groupby(short, lambda item: item.path):
        yield from itertools.islice(long, 1)
        yield from of_one_file
    yield from long


def pytest_collection_modifyitems(config, items):
    if config.getoption("brief"):
        items[:] = {item.nodeid.partition("[")[0]: item for item in items}.values()
    items[:] = with_long_tests_early(items)
    for item in items:
        for feature in needs.of(item.nodeid):
            item.add_marker(pytest.mark.needs(feature))


def pytest_runtest_setup(item):
    if SANITIZED and item.get_closest_marker("memory"):
        pytest.skip("a sanitizer's own memory hides the proxy's")
    for marker in item.iter_markers("needs"):
        [feature] = marker.args
        reason = f"this memcached lacks {FEATURES[feature].description}"
        if feature not in features_of():
            pytest.skip(reason)


@pytest.fixture(autouse=True)
def cleanup():
    """An ExitStack that unwinds when the test ends."""
    with contextlib.ExitStack() as stack:
        stack.callback(ports.release_ports, ports.ports_held())
        yield stack


@pytest.fixture(autouse=True)
def tls_switch(request, monkeypatch):
    if request.node.get_closest_marker("own_tls"):
        monkeypatch.delenv("MCRING_TLS", raising=False)
    yield
    tls.addresses.clear()


def client_of(target):
    """For a server, a proxy or an address."""
    if isinstance(target, Memcached):
        return target.client()
    return Client(getattr(target, "address", target))


def starter(name, kind):
    """A fixture that is called like `kind`, and closes what it made."""

    @pytest.fixture(name=name)
    def fixture(cleanup):
        return lambda *arguments, **options: cleanup.enter_context(kind(*arguments, **options))

    return fixture


start_memcached = starter("start_memcached", Memcached)
start_scripted = starter("start_scripted", ScriptedServer)
start_proxy = starter("start_proxy", Proxy)
start_etcd = starter("start_etcd", Etcd)
start_load = starter("start_load", Load)
connect = starter("connect", client_of)


@pytest.fixture
def fleet(start_memcached):
    """Three servers, by name."""
    return {name: start_memcached() for name in ("a", "b", "c")}


@pytest.fixture
def proxy(start_proxy, fleet):
    """A proxy over `fleet`, with a deadline that a busy machine does not trip."""
    return start_proxy(fleet, pool={"timeout": "20s"})


@pytest.fixture
def client(connect, proxy):
    return connect(proxy)


@pytest.fixture
def etcd(start_etcd):
    return start_etcd()


@pytest.fixture
def etcd_cluster(start_etcd):
    return start_etcd(size=3)


@pytest.fixture
def group(etcd, start_proxy):
    """Without members yet."""
    return Group(etcd, start_proxy)


@pytest.fixture
def secret_file(tmp_path):
    """Writes a file that only its owner can read, and returns its path."""

    def write(name, text):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o600)
        return tmp_path / name

    return write
