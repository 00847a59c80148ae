"""Servers that a hand-over leads away from are reached as before, by the next program too."""

import pytest
from grouping import read_all, reload, write_all
from outages import wait_for_health
from resizing import HANDOVER, numbered
from restarts import STATE, crash_with_map, folder_of, read, write
from upgrading import FAILED, try_upgrade, upgrade

from harness import SYSTEM_MEMCACHED
from harness.tls import authority

pytestmark = pytest.mark.own_tls

ITEMS = numbered(50)
PLAIN = dict.fromkeys(["tls", "tls_ca", "tls_cert", "tls_key", "auth_file"])
MOVES = [("plain", "tls"), ("tls", "plain"), ("login", "login"), ("tls", "tls")]


@pytest.fixture
def start_side(start_memcached, secret_file):
    """Gives a server, the pool's settings for it, and the secrets in their files."""

    def start_side(name, kind):
        options, settings, secrets = {}, {}, []
        if kind == "tls":
            issuer = authority(name)
            options["tls"], identity = issuer.issue(), issuer.issue("proxy")
            settings = {"tls": "yes", "tls_ca": issuer.cert, **identity.settings}
            secrets = [identity.key.read_text().splitlines()[2]]
        elif kind == "login":
            secrets = [f"{name}-sesame-4711"]
            options["login"] = secret_file(f"{name}-server", f"proxy:{secrets[0]}\n")
            settings = {"auth_file": secret_file(name, f"proxy:{secrets[0]}\n")}
        server = start_memcached(program=SYSTEM_MEMCACHED, **options)
        return {name: server}, PLAIN | settings, secrets

    return start_side


def assert_untold(secrets, texts):
    assert not [secret for secret in secrets for text in texts if secret.encode() in text]


@pytest.mark.parametrize("move", MOVES, ids="-to-".join)
@pytest.mark.parametrize("by_reload", [True, False], ids=["during", "by"])
@pytest.mark.parametrize("replace", [upgrade, crash_with_map])
def test_no_unmoved_key_is_lost(start_proxy, start_side, move, by_reload, replace):
    old, old_settings, old_secrets = start_side("old", move[0])
    new, new_settings, new_secrets = start_side("new", move[1])
    settings = {"log_level": "debug"} | ({} if replace is upgrade else STATE)
    proxy = start_proxy(old, proxy=settings, pool=HANDOVER | old_settings, admin=True)
    write(proxy, ITEMS)
    proxy.servers = new
    proxy.pool_settings |= new_settings
    proxy.write_config()
    if by_reload:
        assert "reloaded" in proxy.reload()
    for _ in range(2):  # the second must have it from the first
        replace(proxy)
    assert read(proxy, ITEMS) == ITEMS
    files = [] if replace is upgrade else [each.read_bytes() for each in folder_of(proxy).iterdir()]
    assert_untold(old_secrets + new_secrets, [proxy.log.encode(), *files])


def test_it_is_refused_while_only_the_running_program_knows_a_password(start_proxy, start_side):
    (old, settings, _), (new, later, _) = start_side("old", "login"), start_side("new", "login")
    proxy = start_proxy(old, pool=HANDOVER | settings)
    write(proxy, ITEMS)
    path = settings["auth_file"]
    former = path.read_text()
    path.write_text(later["auth_file"].read_text())
    proxy.servers = new
    proxy.write_config()
    line = try_upgrade(proxy)
    assert FAILED in line and "reload first" in line
    assert "reloaded" in proxy.reload()
    line = try_upgrade(proxy)
    assert FAILED in line and old["old"].address in line and "put it back" in line

    assert "reloaded" in proxy.reload(pool=later)
    path.write_text(former)
    upgrade(proxy)
    assert read(proxy, ITEMS) == ITEMS


def test_a_renewed_file_holds_up_no_other_upgrade(start_proxy, start_side):
    servers, settings, _ = start_side("old", "login")
    path = settings["auth_file"]
    right = path.read_text()
    path.write_text("proxy:wrong\n")
    proxy = start_proxy(servers, pool=HANDOVER | settings, admin=True)
    path.write_text(right)
    upgrade(proxy)
    wait_for_health(proxy, "old", up=True)
    write(proxy, ITEMS)


def test_a_restart_says_which_file_has_gone(start_proxy, start_side):
    (old, settings, _), (new, later, _) = start_side("old", "login"), start_side("new", "login")
    proxy = start_proxy(old, proxy=STATE, pool=HANDOVER | settings, admin=True)
    write(proxy, ITEMS)
    assert "reloaded" in proxy.reload(new, pool=later)
    settings["auth_file"].unlink()
    assert f"server {old['old'].address}: auth_file cannot be read" in crash_with_map(proxy)
    write(proxy, ITEMS)


@pytest.mark.parametrize("move", [("plain", "tls"), ("login", "login")], ids="-to-".join)
def test_a_group_loses_no_unmoved_key(group, start_side, move):
    old, old_settings, old_secrets = start_side("old", move[0])
    new, new_settings, new_secrets = start_side("new", move[1])
    first, second = group.start(2, old, {"handover": "5m"} | old_settings)
    write_all(first, ITEMS)
    for proxy in group:
        reload(proxy, new, pool=new_settings)
    group.settle(new)
    keys = list(ITEMS)
    found = read_all(first, keys[:25])
    upgrade(second)
    assert found | read_all(second, keys[25:]) == ITEMS
    assert_untold(old_secrets + new_secrets, list(group.etcd.items().values()))
