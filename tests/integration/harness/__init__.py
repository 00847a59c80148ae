"""Real servers, the proxy and clients for them, all on loopback. conftest.py has the fixtures."""

from .client import Client
from .dnsmasq import Dnsmasq
from .etcd import Etcd
from .features import FEATURES, features_of
from .load import Load
from .memcached import MEMCACHED, SYSTEM_MEMCACHED, Memcached
from .ports import free_port
from .process import Process
from .program import MCRING, ROOT, SANITIZED, run_mcring
from .proxy import Proxy
from .scripted import Peer, ScriptedServer
from .waiting import wait_until

__all__ = [
    "FEATURES",
    "MCRING",
    "MEMCACHED",
    "ROOT",
    "SANITIZED",
    "SYSTEM_MEMCACHED",
    "Client",
    "Dnsmasq",
    "Etcd",
    "Load",
    "Memcached",
    "Peer",
    "Process",
    "Proxy",
    "ScriptedServer",
    "features_of",
    "free_port",
    "run_mcring",
    "wait_until",
]
