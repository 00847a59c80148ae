"""Each command acts as on one memcached, wherever a policy has left the item."""

import re

import pytest
from resizing import HANDOVER, pick, resize

COMMANDS = [
    *("get {}", "gat 9000 {}", "gat -1 {}", "touch {} 9000", "touch {} -1", "delete {}"),
    *(verb + " {} 5 9000 1\r\n3" for verb in ("set", "add", "replace", "append", "prepend")),
    *("incr {} 5", "decr {} 5", "incr {} 5 noreply", "add {} 0 0 1 noreply\r\n3"),
    *("cas {} 0 0 1 1\r\n3", "ms {} 1 C1\r\n3", "md {} C1", "ma {} C1"),
    *("mg {} " + flags for flags in ("v f s k Ox", "q v", "v T9000", "v N9000", "v R9000")),
    *("ms {} 1 F5 T9000 k M" + mode + "\r\n3" for mode in "SEARP"),
    *("md {}", "md {} q", "md {} I", "md {} I T9000"),
    *("ma {} " + flags for flags in ("v", "q", "v MD D7", "v N9000 J9", "q N9000", "v T9000")),
]


def transcript(client, command, key):
    """The replies to the command, twice over, and to a look at the item after each."""
    replies = client.exchange(f"{command.format(key)}\r\nmg {key} v f t\r\n" * 2)
    return re.sub(rb" t(\d+)", lambda left: b" t%d" % round(int(left[1]), -3), replies)


@pytest.mark.parametrize("situation", ["moved", "replicated", "moved replicas", "empty replica"])
def test_commands_act_as_on_one_server(start_proxy, start_memcached, connect, situation):
    servers = {name: start_memcached() for name in "abcd"}
    pool = HANDOVER | {"replicas": 1 if situation == "moved" else 2}
    proxy = start_proxy(pick(servers, "ab"), pool=pool)
    client, reference = connect(proxy), connect(start_memcached())
    cases = {
        f"{state}{number}": command
        for number, command in enumerate(COMMANDS)
        for state in ("present", "absent")
    }
    stores = "".join(f"set {key} 7 5000 2\r\n40\r\n" for key in cases if "present" in key)
    assert client.exchange(stores) == reference.exchange(stores)

    if "moved" in situation:
        resize(proxy, pick(servers, "cd"))
    if situation == "empty replica":
        connect(servers["a"]).command("flush_all")
    for key, command in cases.items():
        assert transcript(client, command, key) == transcript(reference, command, key), command

    for server in servers.values():
        for key, value in connect(server).get_many(cases).items():
            assert value == reference.get(key), cases[key]
