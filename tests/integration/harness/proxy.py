"""The proxy under test, with its configuration file, log and admin port."""

import http.client
import json
import re
import signal
import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Iterable, Mapping, NamedTuple

from . import tls
from .client import accepts
from .ports import free_port
from .process import Process
from .program import MCRING, SANITIZED, assert_no_sanitizer_report, run_mcring
from .waiting import PATIENCE

Settings = Mapping[str, object]

# Each step of a change takes a lease, and so does a first start. A write that is under way
# across a step has most of one to finish, which is too little for a sanitizer.
SHORT_LEASE = "700ms" if SANITIZED else "200ms"

# One of these is logged once a start has its map, or has a reason to lack it.
AFTER_FIRST_MAP = ("every pool has its map", "restored from", "warning: ", "error: ")


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


def setting_lines(settings: Settings) -> list[str]:
    """A list repeats its setting, and None leaves it out."""
    return [
        f"{name} = {value}"
        for name, values in settings.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]


def server_lines(servers: Any) -> list[str]:
    """From a list, or a dict by name, of servers or of text such as "HOST:PORT weight=2"."""
    if isinstance(servers, dict):
        return [f"{line} name={name}" for name, s in servers.items() for line in server_lines([s])]
    return [f"server = {getattr(server, 'address', server)}" for server in servers]


def with_tls(text: str) -> str:
    """A file's text with TLS on every `listen` line and in every pool."""

    def to_listener(found: re.Match[str]) -> str:
        tls.addresses.add(found[1])
        return f"{found[0]} tls=yes"

    authority = tls.authority()
    pool = {"tls": "yes", "tls_ca": authority.cert, "tls_server_name": "localhost"}
    text = re.sub(r"^listen = (\S+).*", to_listener, text, flags=re.M)
    for heading, settings in ((r"\[proxy]", authority.issue().settings), (r"\[pool .*]", pool)):
        text = re.sub(
            f"^{heading}$", "\n".join([r"\g<0>", *setting_lines(settings)]), text, flags=re.M
        )
    return text


def with_lease(text: str, lease: str | None) -> str:
    """A file's text with that lease in every pool, unless some pool sets its own."""
    if not lease or re.search(r"^\W*lease\s*=", text, re.I | re.M):
        return text
    return re.sub(r"^\[pool .*]$", rf"\g<0>\nlease = {lease}", text, flags=re.M)


class Proxy(Process):
    """
    The file is made from `servers` (see server_lines) and the `proxy` and `pool` settings, or is
    `text`, in which {listen} and {admin} stand for free addresses. `launcher` is a command to run
    the proxy under, such as ["prlimit", "--nofile=64"]. A `lease` of None is the default one.

    Its ports are open well before it serves. A start waits for both, if `awaits_serving` is set.
    With `awaits_map` it also waits for the first map. Before that, a reload begins no change, and
    other proxies do not know of this one.
    """

    def __init__(
        self,
        servers: Any = (),
        *,
        proxy: Settings | None = None,
        pool: Settings | None = None,
        text: str | None = None,
        admin: bool = False,
        launcher: Iterable[str] = (),
        awaits_serving: bool = True,
        awaits_map: bool = True,
        lease: str | None = SHORT_LEASE,
        **popen_options: Any,
    ) -> None:
        self.port, self.admin_port = free_port(), free_port()
        self.admin_address = f"127.0.0.1:{self.admin_port}"
        self.admin_context: ssl.SSLContext | None = None  # for a port with tls=yes
        self._listen = f"127.0.0.1:{self.port}"
        self.servers, self.pool_settings = servers, dict(pool or {})
        self.proxy_settings: dict[str, object] = {
            "listen": self._listen,
            "threads": 2,
            "admin": self.admin_address if admin else None,
            **(proxy or {}),
        }
        self._folder = tempfile.TemporaryDirectory(prefix="mcring-")
        self.path = Path(self._folder.name) / "mcring.ini"
        self._killed = False
        self.lease = lease
        self.awaits_serving, self.awaits_map = awaits_serving, awaits_map
        self.write_config(text)

        written = self.path.read_text()
        self._has_admin = self.admin_address in written
        first_listen = re.search(r"^\W*listen\s*=\s*(\S+)", written, re.I | re.M)
        assert first_listen, "the default port is not the test's to use: set `listen`"
        address = self._listen if self._listen in written else first_listen[1]
        super().__init__([*launcher, MCRING, "-c", self.path], address, **popen_options)

    def start(self) -> None:
        since = len(self.log)
        super().start()
        is_quiet = re.search(r"log_level\W+(warning|error)", self.path.read_text(), re.I)
        try:
            if self.awaits_serving and not is_quiet:
                self.wait_for_log("serving on", since=since)
                # A warning about the file is no reason.
                since = max(since, self.log.rfind(f"warning: {self.path}") + 1)
                if self.awaits_map:
                    self.wait_for_log(*AFTER_FIRST_MAP, since=since)
        except BaseException:
            self.kill()
            raise

    def _is_ready(self) -> bool:
        self._killed = False
        return super()._is_ready() and (not self._has_admin or accepts(self.admin_address))

    def config_text(self) -> str:
        lines = ["[proxy]", *setting_lines(self.proxy_settings)]
        lines += ["[pool main]", *setting_lines(self.pool_settings), *server_lines(self.servers)]
        return "\n".join(lines) + "\n"

    def write_config(self, text: str | None = None) -> None:
        text = self.config_text() if text is None else text
        draft = self.path.with_suffix(".new")
        text = text.replace("{listen}", self._listen).replace("{admin}", self.admin_address)
        text = with_lease(text, self.lease)
        draft.write_text(with_tls(text) if tls.is_everywhere() else text)
        draft.replace(self.path)

    def reload(
        self,
        servers: Any = None,
        *,
        proxy: Settings | None = None,
        pool: Settings | None = None,
        text: str | None = None,
        wait: bool = True,
    ) -> str:
        """Rewrites the file, keeping what is not given, and returns what hang_up() does."""
        self.servers = self.servers if servers is None else servers
        self.proxy_settings = {**self.proxy_settings, **(proxy or {})}
        self.pool_settings = {**self.pool_settings, **(pool or {})}
        self.write_config(text)
        return self.hang_up(wait)

    def hang_up(self, wait: bool = True) -> str:
        """
        Sends SIGHUP and returns the log line that tells how the reload went. With `wait`, a change
        of placement is in force by then.
        """
        since = len(self.log)
        self.signal(signal.SIGHUP)
        line = self.wait_for_log("reloaded", "reload failed", since=since)
        if wait and "changing: " in line:
            self.wait_for_log("the change is in force", since=since)
        return line

    def locate(self, keys: Iterable[str]) -> dict[str, str]:
        """Each key's owner, by name, under the file as it now stands."""
        result = run_mcring("locate", "-c", self.path, input="".join(f"{key}\n" for key in keys))
        assert result.returncode == 0, result.stderr
        rows = (line.split("\t") for line in result.stdout.splitlines())
        return {row[0]: row[1] for row in rows}

    def keys_on(self, name: str, count: int = 1, prefix: str = "key") -> list[str]:
        """`count` keys that the server called `name` owns."""
        owners = self.locate(f"{prefix}{number}" for number in range(200 + 30 * count))
        keys = [key for key, owner in owners.items() if owner == name][:count]
        assert len(keys) == count, f"{name} owns too few keys"
        return keys

    def http(self, route: str, method: str = "GET", headers: dict | None = None) -> Response:
        connection = http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=PATIENCE)
        if self.admin_context:
            connection.connect()
            connection.sock = self.admin_context.wrap_socket(
                connection.sock, server_hostname="localhost"
            )
        try:
            connection.request(method, route, headers=headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of `name` that carry all of `labels`. There must be one."""
        samples = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.http("/metrics").text, re.M)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        values = [float(value) for found, value in samples if all(w in found for w in wanted)]
        assert values, f"no sample of {name} with {labels}"
        return sum(values)

    def kill(self) -> None:
        self._killed = True
        super().kill()

    def stop(self) -> None:
        """Asks the proxy to end, and fails unless it does so cleanly."""
        self.thaw()
        self.signal(signal.SIGTERM)
        try:
            status = self.wait()
        except subprocess.TimeoutExpired:
            raise AssertionError(f"SIGTERM did not end the proxy:\n{self.log[-4000:]}") from None
        assert_no_sanitizer_report(self.log)
        assert status == 0 or self._killed, f"exit status {status}:\n{self.log[-4000:]}"

    def close(self) -> None:
        try:
            self.stop()
        finally:
            print(self.log[-20000:])  # pytest shows it beside a failure
            super().close()
            self._folder.cleanup()
