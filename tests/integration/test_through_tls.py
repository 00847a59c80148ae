"""A part of the protocol, fault and chaos tests once more, with TLS on both sides."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import MEMCACHED

PARTS = {
    "protocol": ["test_protocol.py", "-k", "not (around_each_buffer_size and not 14)"],
    "faults": ["test_bad_replies.py", "test_failed_requests.py"],
    "chaos": ["test_chaos.py::test_nothing_is_stale[replicas+sweep+hot_cache]"],
}


@pytest.mark.slow
@pytest.mark.own_tls
@pytest.mark.parametrize("part", PARTS)
def test_they_pass_through_tls(part):
    if (
        "--enable-ssl"
        not in subprocess.run([MEMCACHED, "-h"], capture_output=True, text=True).stdout
    ):
        pytest.skip("this memcached was built without TLS")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", *PARTS[part]],
        cwd=Path(__file__).parent,
        env=os.environ | {"MCRING_TLS": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-20000:] + result.stderr
