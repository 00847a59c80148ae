"""A real etcd on loopback: one node, or a cluster."""

import base64
import http.client
import json
import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Callable, Self

from .client import Text, to_bytes
from .ports import free_port
from .process import Process
from .waiting import PATIENCE, wait_until

Json = dict[str, Any]


class EtcdError(Exception):
    pass


def encode(text: Text) -> str:
    return base64.b64encode(to_bytes(text)).decode()


def prefix_range(prefix: Text) -> Json:
    start = to_bytes(prefix)
    end = start[:-1] + bytes([start[-1] + 1]) if start else b"\0"
    return {"key": encode(start or b"\0"), "range_end": encode(end)}


def make_certificate(folder: Path, name: str, subject: str, signed: bool = True) -> None:
    """Writes NAME.pem and NAME.key for 127.0.0.1, signed by the folder's ca.pem or by itself."""
    command = f"openssl req -x509 -days 2 -nodes -subj {subject} -out {name}.pem -keyout {name}.key"
    command += " -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    if signed:
        command += " -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
        command += " -addext basicConstraints=CA:FALSE"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


class EtcdNode(Process):
    """Can be frozen, thawed, killed and restarted like any process. It keeps its data."""

    def __init__(self, argv: list[object], url: str, tls: ssl.SSLContext | None) -> None:
        self.url, self._tls = url, tls
        super().__init__(argv, env={"PATH": os.environ["PATH"], "GOMAXPROCS": "2"})
        # Set only now, since a node of a new cluster needs the others before it serves.
        self.address = url.partition("//")[2]

    def request(self, path: str, body: str | None = None, token: str = "") -> tuple[int, str]:
        connection = (
            http.client.HTTPSConnection(self.address, timeout=PATIENCE, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self.address, timeout=PATIENCE)
        )
        try:
            headers = {"Authorization": token} if token else {}
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def call(self, method: str, body: Json, token: str = "") -> Json:
        """One call of the JSON gateway, such as `kv/range`."""
        status, text = self.request(f"/v3/{method}", json.dumps(body), token)
        if status != 200:
            raise EtcdError(f"{method}: {status} {text}")
        return dict(json.loads(text))

    def metrics(self) -> dict[str, float]:
        """Each series, as it is spelt, and its value."""
        lines = (line for line in self.request("/metrics")[1].splitlines() if line[0] != "#")
        return {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}

    def metric(self, name: str, label: str = "") -> float:
        """The sum of a metric's series, or of those whose labels hold the text `label`."""
        series = ((key.partition("{"), value) for key, value in self.metrics().items())
        return sum(value for (key, _, labels), value in series if key == name and label in labels)

    @property
    def frozen(self) -> bool:
        return Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"

    def is_healthy(self) -> bool:
        assert self.running, f"etcd ended:\n{self.log[-4000:]}"
        try:
            return self.request("/health")[0] == 200
        except (OSError, http.client.HTTPException):
            return False


class Etcd:
    """
    With `tls`, clients must show a certificate. With `auth`, they must log in. `settings` has what
    a proxy needs for either, and `arguments` go to each node. `relay` takes the address at which a
    node hears the others, and gives the one that they are to dial.
    """

    USER, PASSWORD = "root", "open:sesame 1"

    def __init__(
        self,
        *arguments: str,
        size: int = 1,
        tls: bool = False,
        auth: bool = False,
        relay: Callable[[str], str] = str,
    ) -> None:
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        roomy = memory and shutil.disk_usage(memory).free > 2 << 30  # each node reserves 128 MB
        self.folder = Path(tempfile.mkdtemp(prefix="mcring-etcd-", dir=memory if roomy else None))
        self.nodes: list[EtcdNode] = []
        self.settings: dict[str, Any] = {}
        self._auth, self._relay = auth, relay
        try:
            self._start(list(arguments), size, tls)
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _make_certificates(self) -> ssl.SSLContext:
        make_certificate(self.folder, "ca", "/CN=authority", signed=False)
        make_certificate(self.folder, "node", "/O=node")
        # With authentication on, the gateway refuses a certificate that has a common name.
        make_certificate(self.folder, "client", "/O=client")
        self.settings["etcd_ca"] = self.folder / "ca.pem"
        self.settings["etcd_cert"] = self.folder / "client.pem"
        self.settings["etcd_key"] = self.folder / "client.key"
        context = ssl.create_default_context(cafile=self.settings["etcd_ca"])
        context.load_cert_chain(self.settings["etcd_cert"], self.settings["etcd_key"])
        return context

    def _start(self, arguments: list[str], size: int, tls: bool) -> None:
        context = self._make_certificates() if tls else None
        inner = {f"n{i}": f"127.0.0.1:{free_port()}" for i in range(size)}
        peers = {name: f"http://{self._relay(address)}" for name, address in inner.items()}
        # A lone node waits out one election at its start. A cluster must bear a busy machine.
        election = 100 if size == 1 else 1000
        for name, peer in peers.items():
            url = f"{'https' if tls else 'http'}://127.0.0.1:{free_port()}"
            flags: dict[str, object] = {
                "name": name,
                "data-dir": self.folder / name,
                "listen-client-urls": url,
                "advertise-client-urls": url,
                "listen-peer-urls": f"http://{inner[name]}",
                "initial-advertise-peer-urls": peer,
                "initial-cluster": ",".join(f"{n}={p}" for n, p in peers.items()),
                "election-timeout": election,
                "heartbeat-interval": election // 10,
                "pre-vote": "true",
                "bcrypt-cost": 4,
                "logger": "zap",
            }
            if tls:
                flags["cert-file"] = self.folder / "node.pem"
                flags["key-file"] = self.folder / "node.key"
                flags["trusted-ca-file"] = self.folder / "ca.pem"
                flags["client-cert-auth"] = "true"
            argv: list[object] = ["etcd", *(f"--{k}={v}" for k, v in flags.items()), *arguments]
            self.nodes.append(EtcdNode(argv, url, context))
        self.urls = self.settings["etcd"] = [node.url for node in self.nodes]

    def _prepare(self) -> None:
        self.wait_healthy()
        if self._auth:
            self.enable_auth()

    def enable_auth(self) -> None:
        node = self.live_nodes()[0]
        node.call("auth/user/add", {"name": self.USER, "password": self.PASSWORD})
        node.call("auth/role/add", {"name": "root"})
        node.call("auth/user/grant", {"user": self.USER, "role": "root"})
        node.call("auth/enable", {})
        self._auth = True
        self.settings["etcd_auth_file"] = self.folder / "login"
        self.settings["etcd_auth_file"].write_text(f"{self.USER}:{self.PASSWORD}\n")

    def live_nodes(self) -> list[EtcdNode]:
        return [node for node in self.nodes if node.running and not node.frozen]

    def wait_healthy(self) -> None:
        """Waits until every live node has a leader that answers."""
        for node in self.live_nodes():
            wait_until(node.is_healthy, f"etcd at {node.url} to be healthy")

    def leader(self) -> EtcdNode:
        def leaders() -> list[EtcdNode]:
            return [node for node in self.live_nodes() if node.metric("etcd_server_is_leader")]

        return wait_until(leaders, "etcd to elect a leader")[0]

    def call(self, method: str, body: Json) -> Json:
        """Through the first live node, as root if there is a login."""
        node = self.live_nodes()[0]
        login = {"name": self.USER, "password": self.PASSWORD}
        token = node.call("auth/authenticate", login)["token"] if self._auth else ""
        return node.call(method, body, token)

    def get(self, key: Text) -> bytes | None:
        return self._values({"key": encode(key)}).get(to_bytes(key).decode())

    def items(self, prefix: Text = "") -> dict[str, bytes]:
        return self._values(prefix_range(prefix))

    def _values(self, keys: Json) -> dict[str, bytes]:
        return {
            base64.b64decode(kv["key"]).decode(): base64.b64decode(kv.get("value", ""))
            for kv in self.call("kv/range", keys).get("kvs", [])
        }

    def _revision_after(self, method: str, body: Json) -> int:
        return int(self.call(method, body)["header"]["revision"])

    def revision(self) -> int:
        return self._revision_after("kv/range", {"key": encode("/")})

    def put(self, key: Text, value: Text, lease: int = 0) -> int:
        """Returns the new revision, as does delete()."""
        body = {"key": encode(key), "value": encode(value), "lease": str(lease)}
        return self._revision_after("kv/put", body)

    def delete(self, key: Text, prefix: bool = False) -> int:
        keys = prefix_range(key) if prefix else {"key": encode(key)}
        return self._revision_after("kv/deleterange", keys)

    def leases(self) -> list[int]:
        return [int(lease["ID"]) for lease in self.call("lease/leases", {}).get("leases", [])]

    def revoke(self, lease: int) -> None:
        self.call("lease/revoke", {"ID": str(lease)})

    def compact(self) -> None:
        """Forgets every revision but the last."""
        self.call("kv/compaction", {"revision": str(self.revision()), "physical": True})

    def metric(self, name: str, label: str = "") -> float:
        """Summed over the live nodes, such as `grpc_server_started_total`."""
        return sum(node.metric(name, label) for node in self.live_nodes())

    def freeze(self) -> None:
        for node in self.live_nodes():
            node.freeze()

    def thaw(self) -> None:
        for node in self.nodes:
            node.thaw()
        self.wait_healthy()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def restart(self) -> None:
        self.kill()
        for node in self.nodes:
            node.start()
        self.wait_healthy()

    def wipe(self) -> None:
        """Starts again with no data. The addresses, and so the cluster's id, stay the same."""
        self.kill()
        for i, node in enumerate(self.nodes):
            shutil.rmtree(self.folder / f"n{i}")
            node.start()
        self._prepare()

    def close(self) -> None:
        for node in self.nodes:
            node.close()
        shutil.rmtree(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
