"""Keeps a group in states that it would pass through at once, by playing a member in etcd."""

import json

from harness import wait_until

PREFIX = "/mcring/default/"


class Laggard:
    """A member that takes a step only when it is told to."""

    def __init__(self, etcd, proxy, name="laggard"):
        self.etcd, self.proxy, self.name = etcd, proxy, name
        self.acknowledge(self.status()["step"])

    def status(self):
        return self.proxy.http("/ring").json()["group"]

    def acknowledge(self, step):
        value = {"format": 1, "name": self.name, "version": "0.0.1", "step": step}
        self.etcd.put(f"{PREFIX}members/{self.name}", json.dumps(value))

    def let_reach(self, stage):
        def has_reached():
            status = self.status()
            if status["stage"] != stage:
                self.acknowledge(status["step"])
            return status["stage"] == stage

        wait_until(has_reached, f"the stage {stage}")


def withhold(etcd, proxy, server):
    """Takes `server` through an outage, in which another member misses writes and keeps them."""

    def health():
        servers = proxy.http("/ring").json()["pools"][0]["servers"]
        return next(s["health"] for s in servers if s["address"] == server.address)

    def is_withheld():
        with proxy.client() as client:
            client.exchange("".join(f"get key{number}\r\n" for number in range(50)))
        return server.address in debtor.status()["withheld"]

    debtor = Laggard(etcd, proxy, "debtor")
    etcd.put(f"{PREFIX}debts/{server.address}/debtor", '{"records": true, "relayed": false}')
    server.kill()
    wait_until(is_withheld, "the server to be withheld")
    server.start()
    wait_until(lambda: health() == "withheld", "the server to be up but withheld")
