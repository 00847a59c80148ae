"""The etcd client, through tests/drivers/etcd.c, against a real etcd."""

import http.server
import itertools
import json
import os
import re
import subprocess
import threading
from types import SimpleNamespace

import pytest

from harness import MCRING, Process, free_port, wait_until
from harness.etcd import make_certificate
from harness.program import assert_no_sanitizer_report


class Driver(Process):
    def __init__(self, path, settings, **options):
        self.path, self.ids = path, itertools.count(1)
        self.configure(settings)
        argv = [MCRING.parent / "tests/drivers/etcd", path]
        super().__init__(argv, stdin=subprocess.PIPE, **options)

    def configure(self, settings):
        lines = [f"etcd = {url}" for url in settings["etcd"]]
        lines += [f"{name} = {value}" for name, value in settings.items() if name != "etcd"]
        self.path.write_text("\n".join(["[proxy]", *lines, "[pool p]", "server = a"]))

    def command(self, verb, **fields):
        return {"id": next(self.ids), "verb": verb, **fields}

    def send(self, verb, **fields):
        command = self.command(verb, **fields)
        self.process.stdin.write(json.dumps(command).encode() + b"\n")
        self.process.stdin.flush()
        return command["id"]

    def replies(self, number):
        assert self.running, self.log[-8000:]
        lines = (line for line in self.log.split("\n")[:-1] if line.startswith("{"))
        return [SimpleNamespace(**r) for r in map(json.loads, lines) if r["id"] == number]

    def reply(self, number):
        [reply] = wait_until(lambda: self.replies(number), "a callback")
        return reply

    def ask(self, verb, **fields):
        return self.reply(self.send(verb, **fields))

    def ok(self, verb, **fields):
        reply = self.ask(verb, **fields)
        assert reply.error is None
        return reply

    def read(self):
        return self.ask("range", prefix="/g/")

    def watch(self, etcd):
        """Returns once the watch has shown that it works."""
        watch = self.send("watch", prefix="/g/", revision=etcd.put("/g/first", ""))
        assert self.reply(watch).error is None
        return watch

    def events(self, watch):
        return [kv for reply in self.replies(watch) for kv in reply.kvs]

    def end_of(self, watch):
        [end] = wait_until(lambda: [r for r in self.replies(watch) if r.error], "the watch's end")
        return end

    def close(self):
        self.process.stdin.close()
        try:
            status = self.wait()
            assert_no_sanitizer_report(self.log)
            assert status == 0
        finally:
            super().close()


@pytest.fixture
def drive(cleanup, tmp_path):
    paths = (tmp_path / f"{i}.ini" for i in itertools.count())
    return lambda settings, **options: cleanup.enter_context(
        Driver(next(paths), settings, **options)
    )


@pytest.fixture
def driver(drive, etcd):
    return drive(etcd.settings)


def logins(etcd):
    return etcd.metric("grpc_server_started_total", '"Authenticate"')


def test_a_range_gives_the_keys_under_its_prefix(etcd, driver):
    assert driver.read().kvs == []
    etcd.put("/g/b", "old")
    values = {"/g": "", "/g/a": "", "/g/b": "x\0é\n" * 50000, "/g0": "past the end"}
    revisions = {key: etcd.put(key, value) for key, value in values.items()}
    reply = driver.read()
    assert [(kv["key"], kv["value"]) for kv in reply.kvs] == list(values.items())[1:3]
    assert reply.kvs[1]["mod_revision"] == revisions["/g/b"]
    assert reply.revision == etcd.revision()


def test_a_write_acts_only_if_its_condition_holds(etcd, driver):
    def attempt(**write):
        return driver.ok("write", key="/g/a", **write)

    first = attempt(value="1é")
    assert first.succeeded and not attempt(value="2").succeeded
    assert not attempt(value="2", mod_revision=first.revision + 1).succeeded
    assert not attempt(value="2", mod_revision=first.revision - 1, or_lower=True).succeeded
    assert etcd.items() == {"/g/a": "1é".encode()}
    assert attempt(value="", mod_revision=first.revision, or_lower=True).succeeded
    assert etcd.items() == {"/g/a": b""}
    assert attempt(mod_revision=etcd.revision()).succeeded
    assert etcd.items() == {}
    assert attempt(value="3", mod_revision=first.revision, or_lower=True).succeeded


def test_a_refusal_is_no_failure_of_the_endpoint(etcd, drive):
    driver = drive({"etcd": [*etcd.urls, f"http://127.0.0.1:{free_port()}"]})
    reply = driver.ask("write", key="", value="v")
    assert "key is not provided" in reply.error
    assert reply.endpoint == etcd.urls[0]


@pytest.mark.parametrize("revoked", [True, False])
def test_an_ended_lease_is_missing(etcd, driver, revoked):
    lease = driver.ok("grant", seconds=600 if revoked else 1).lease
    if revoked:
        assert driver.ok("write", key="/g/me", value="v", lease=lease).succeeded
        assert not driver.ok("keep_alive", lease=lease).lease_missing
        driver.send("revoke", lease=lease)
    wait_until(lambda: not etcd.leases())
    assert etcd.items() == {}
    for reply in (
        driver.ask("keep_alive", lease=lease),
        driver.ask("write", key="/g/me", value="v", lease=lease),
        driver.ask("revoke", lease=lease),
    ):
        assert reply.lease_missing and reply.error


def test_a_renewal_takes_its_turn_among_other_requests(driver):
    lease = driver.ok("grant", seconds=600).lease
    requests = [driver.send("write", key="/g/a", value="v") for _ in range(20)]
    requests += [driver.send("keep_alive", lease=lease) for _ in range(20)]
    assert [driver.reply(number).error for number in requests] == [None] * 40


def test_a_watch_gives_every_event_in_order(etcd, driver):
    start = etcd.put("/g/a", "1")
    etcd.put("/other", "")
    watch = driver.send("watch", prefix="/g/", revision=start)
    etcd.put("/g/b", "2" * 500000)
    last = etcd.delete("/g/", prefix=True)
    wait_until(lambda: len(driver.events(watch)) == 4)
    assert [(kv["key"], len(kv["value"]), kv["deleted"]) for kv in driver.events(watch)] == [
        ("/g/a", 1, False),
        ("/g/b", 500000, False),
        ("/g/a", 0, True),
        ("/g/b", 0, True),
    ]
    assert driver.replies(watch)[-1].revision == last


def test_a_watch_outlasts_the_timeout_of_a_request(etcd, driver):
    watch = driver.watch(etcd)
    driver.ok("grant", seconds=3)
    wait_until(lambda: not etcd.leases())
    etcd.put("/g/later", "")
    wait_until(lambda: len(driver.events(watch)) == 2)


def test_a_callback_may_end_or_replace_its_watch(etcd, driver):
    first = driver.send("watch", prefix="/g/", revision=1, then=driver.command("unwatch"))
    etcd.put("/g/a", "")
    driver.reply(first)
    wait_until(lambda: not etcd.metric("etcd_debugging_mvcc_watcher_total"))

    third = driver.command("watch", prefix="/g/", revision=1)
    second = driver.send("watch", prefix="/g/", revision=1, then=third)
    driver.reply(second)
    etcd.put("/g/b", "")
    wait_until(lambda: len(driver.events(third["id"])) == 2)
    assert len(driver.replies(first)) == len(driver.replies(second)) == 1


def test_a_watch_from_a_compacted_revision_says_so(etcd, driver):
    watch = driver.watch(etcd)
    old = etcd.put("/g/a", "1")
    wait_until(lambda: len(driver.events(watch)) == 2)
    etcd.put("/other", "")
    etcd.compact()
    etcd.put("/g/a", "2")
    wait_until(lambda: len(driver.events(watch)) == 3)
    end = driver.ask("watch", prefix="/g/", revision=old)
    assert "compacted" in end.error


def test_a_wipe_leaves_no_silent_watch(etcd, driver):
    watch = driver.watch(etcd)
    revision = etcd.put("/g/a", "")
    etcd.wipe()
    driver.end_of(watch)
    assert "has not reached" in driver.ask("watch", prefix="/g/", revision=revision + 1).error
    assert driver.read().revision == 1


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_failed_endpoint_gives_way_to_the_next(etcd_cluster, drive, fault):
    etcd = etcd_cluster
    first = next(node for node in etcd.nodes if node is not etcd.leader())
    urls = [first.url, *(url for url in etcd.urls if url != first.url)]
    driver = drive({"etcd": urls})
    watch = driver.watch(etcd)
    getattr(first, fault)()
    if fault == "freeze":
        for number in [driver.send("grant", seconds=60) for _ in range(2)]:
            assert driver.reply(number).error == f"{first.url}: no answer in time"
    assert driver.end_of(watch).error.startswith(first.url)
    assert driver.ok("range", prefix="/g/").endpoint == urls[1]


def test_a_node_without_a_leader_ends_its_watch_and_refuses(etcd_cluster, drive):
    alone, *others = etcd_cluster.nodes
    driver = drive({"etcd": [alone.url]})
    watch = driver.watch(etcd_cluster)
    for node in others:
        node.freeze()
    assert "no leader" in driver.end_of(watch).error
    assert "no leader" in driver.read().error
    assert "no leader" in driver.ask("keep_alive", lease=1).error
    assert "no leader" in driver.ask("watch", prefix="/g/", revision=1).error
    etcd_cluster.thaw()
    wait_until(lambda: not driver.read().error)


def test_a_name_lookup_that_hangs_blocks_nothing(etcd, drive):
    driver = drive({"etcd": ["http://stuck.invalid:2379", *etcd.urls]})
    retry = driver.command("grant", seconds=60)
    assert "no answer in time" in driver.ask("grant", seconds=60, then=retry).error
    assert driver.reply(retry["id"]).lease


def test_proxy_variables_are_ignored(etcd, drive):
    names = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]
    variables = dict.fromkeys(names, f"http://127.0.0.1:{free_port()}")
    driver = drive(etcd.settings, env=os.environ | variables | {"no_proxy": "", "NO_PROXY": ""})
    assert driver.read().error is None


def test_closing_drops_what_is_in_flight(etcd, driver):
    driver.watch(etcd)
    etcd.freeze()
    driver.send("range", prefix="/g/")
    driver.process.stdin.close()
    assert driver.wait() == 0
    assert len(driver.log.splitlines()) == 1


def test_tls_verifies_both_sides_and_a_reload_reads_the_files(start_etcd, drive, tmp_path):
    etcd = start_etcd(tls=True)
    make_certificate(tmp_path, "other", "/CN=other", signed=False)
    driver = drive(etcd.settings)
    driver.watch(etcd)

    def error_with(**changes):
        driver.configure(etcd.settings | changes)
        driver.send("reconfigure")
        return driver.read().error

    assert error_with() is None
    assert "certificate" in error_with(etcd_ca=tmp_path / "other.pem")
    # On a busy machine, loading the system's certificates can outlast the call.
    wait_until(lambda: "certificate" in error_with(etcd_ca="off"))
    assert error_with(etcd_cert="off", etcd_key="off")
    assert "key" in error_with(etcd_cert=tmp_path / "other.pem")
    assert error_with(etcd_cert=tmp_path / "other.pem", etcd_key=tmp_path / "other.key")
    assert error_with() is None

    misnamed = drive(etcd.settings | {"etcd": [etcd.urls[0].replace("127.0.0.1", "localhost")]})
    assert "SSL" in misnamed.read().error


def test_a_login_goes_with_a_certificate_that_has_no_common_name(start_etcd, drive):
    etcd = start_etcd(tls=True, auth=True)
    driver = drive(etcd.settings)
    assert driver.read().error is None
    make_certificate(etcd.folder, "client", "/CN=root")
    driver.send("reconfigure")
    assert "common name" in driver.read().error


def test_calls_share_one_login(start_etcd, drive):
    etcd = start_etcd(auth=True)
    driver = drive(etcd.settings)
    for number in [driver.send("grant", seconds=60) for _ in range(5)]:
        assert driver.reply(number).lease
    driver.send("reconfigure")
    assert driver.read().error is None
    assert logins(etcd) == 1
    assert "user name is empty" in drive({"etcd": etcd.urls}).read().error


def test_an_expired_token_is_renewed(start_etcd, drive):
    """Trying a token would renew it, so only etcd's log can tell. 3.5 has that line as debug."""
    etcd = start_etcd("--auth-token-ttl=1", "--log-level=debug", auth=True)
    reader, watcher = drive(etcd.settings), drive(etcd.settings)
    assert reader.read().error is None and watcher.read().error is None
    revision = etcd.put("/g/a", "")
    # Tokens expire in order, and this one is the newest.
    since = len(etcd.nodes[0].log)
    login = {"name": etcd.USER, "password": etcd.PASSWORD}
    token = etcd.nodes[0].call("auth/authenticate", login)["token"]
    expired = f'deleted a simple token.*"token":"{token.partition(".")[0]}'
    wait_until(lambda: re.search(expired, etcd.nodes[0].log[since:]), "the token to expire")

    before = logins(etcd)
    assert reader.ok("range", prefix="/g/").kvs
    assert watcher.ok("watch", prefix="/g/", revision=revision).kvs
    assert logins(etcd) == before + 2


def test_a_wrong_password_is_not_shown_and_a_reload_mends_it(start_etcd, drive):
    etcd = start_etcd(auth=True)
    etcd.settings["etcd_auth_file"].write_text("root:hunter2\n")
    driver = drive(etcd.settings)
    assert "cannot log in: etcdserver: authentication failed" in driver.read().error
    assert "cannot log in" in driver.ask("watch", prefix="/g/", revision=1).error
    etcd.settings["etcd_auth_file"].write_text(f"root:{etcd.PASSWORD}\r\n")
    driver.send("reconfigure")
    assert driver.read().error is None
    assert "hunter2" not in driver.log


def test_a_login_may_be_set_before_etcd_asks_for_one(etcd, drive, tmp_path):
    (tmp_path / "login").write_text(f"{etcd.USER}:{etcd.PASSWORD}")
    driver = drive(etcd.settings | {"etcd_auth_file": tmp_path / "login"})
    assert driver.read().error is None
    etcd.enable_auth()
    assert driver.read().error is None


@pytest.fixture
def impostor(cleanup):
    """Gives each request the next of `replies`, a status and a body, for what etcd never says."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.callers.append(self.client_address)
            status, body = server.replies.pop(0)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Location", f"{server.url}/elsewhere")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    server.url, server.replies, server.callers = f"http://127.0.0.1:{server.server_port}", [], []
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    cleanup.callback(server.shutdown)
    return server


HEADER = {"header": {"cluster_id": "1", "revision": "5"}}
MALFORMED = [
    *(("range", body) for body in (b"", b"<html>", b"[" * 100000, b'{"header":', [], {})),
    *(("range", {"header": {"revision": r}}) for r in (5, "", "-1", "5x", "9" * 19, None)),
    *(("range", HEADER | {"kvs": kvs}) for kvs in ({}, "a", [1], [{}], [{"key": "*"}])),
    ("range", HEADER | {"kvs": [{"key": "YQ=="}, {"key": "YQ==", "value": 1}]}),
    ("range", HEADER | {"kvs": [{"key": "YQ==", "mod_revision": "9" * 30}]}),
    ("write", HEADER | {"succeeded": "yes"}),
    ("grant", HEADER),
    ("keep_alive", {"result": {}}),
    ("keep_alive", {"result": HEADER | {"TTL": 5}}),
    ("watch", b"nonsense\n"),
    ("watch", json.dumps({"result": HEADER | {"events": [{"type": 1}]}}).encode() + b"\n"),
    ("watch", json.dumps({"result": HEADER | {"events": [{}]}}).encode() + b"\n"),
]


def test_a_malformed_reply_is_an_error(impostor, drive):
    driver = drive({"etcd": [impostor.url]})
    for verb, body in MALFORMED:
        impostor.replies.append((200, body))
        reply = driver.ask(verb, prefix="/g/", key="/g/a")
        assert reply.error == f"{impostor.url}: the reply is malformed", (verb, body)
        assert not reply.kvs and not reply.lease_missing


@pytest.mark.parametrize("status", [307, 404, 502])
def test_another_web_server_is_a_failed_endpoint(impostor, drive, status):
    spare = f"http://127.0.0.1:{free_port()}"
    impostor.replies.append((status, HEADER))
    reply = drive({"etcd": [impostor.url, spare]}).read()
    assert f"HTTP status {status}" in reply.error
    assert reply.endpoint == spare and len(impostor.callers) == 1


def test_an_etcd_without_its_gateway_is_told_apart(start_etcd, drive):
    """That is how 3.4 starts with --config-file, unless the file says otherwise."""
    etcd = start_etcd("--enable-grpc-gateway=false")
    assert "set `enable-grpc-gateway: true`" in drive(etcd.settings).read().error


def test_a_reply_is_bounded(impostor, drive):
    impostor.replies.append((200, b" " * (65 << 20)))
    assert "too large" in drive({"etcd": [impostor.url]}).read().error


def test_a_watch_is_bounded_by_the_line(impostor, drive):
    line = json.dumps({"result": HEADER | {"events": [{"kv": {"key": "YQ=="}}]}}).encode()
    lines = (line + b" " * (1 << 20) + b"\n") * 65
    impostor.replies.append((200, line + b"\n" + lines + b" " * (65 << 20)))
    driver = drive({"etcd": [impostor.url]})
    watch = driver.send("watch", prefix="a")
    assert "too large" in driver.end_of(watch).error
    assert len(driver.events(watch)) == 66


def test_connections_are_reused(impostor, drive):
    impostor.replies += [(200, HEADER)] * 3
    driver = drive({"etcd": [impostor.url]})
    assert [driver.read().revision for _ in range(3)] == [5, 5, 5]
    assert len(set(impostor.callers)) == 1


def test_secrets_that_a_server_echoes_reach_no_message(impostor, drive, tmp_path):
    (tmp_path / "login").write_text("me:hunter2")
    impostor.replies += [
        (400, {"code": 3, "message": "not hunter2\n"}),
        (200, HEADER | {"token": "two\r\nlines"}),
        (200, HEADER | {"token": "ticket"}),
        (403, {"code": 7, "message": "not ticket"}),
    ]
    driver = drive({"etcd": [impostor.url], "etcd_auth_file": tmp_path / "login"})
    assert [driver.read().error.removeprefix(f"{impostor.url}: ") for _ in range(3)] == [
        "cannot log in: not *******?",
        "cannot log in: the reply is malformed",
        "not ******",
    ]
