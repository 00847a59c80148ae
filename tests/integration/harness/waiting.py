"""Waiting on a condition instead of sleeping."""

import time
from typing import Callable, TypeVar

T = TypeVar("T")

# Long, because it only ends a test that has already failed.
PATIENCE = 30.0


def wait_until(condition: Callable[[], T], what: str = "", timeout: float = PATIENCE) -> T:
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result
