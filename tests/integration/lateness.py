"""For a test that must take a step before some time is up, which a busy machine can prevent."""

import time
from typing import NoReturn

import pytest

from harness import SANITIZED


class TooLate(Exception):
    """pytest.ini has such a test run again. It fails if it is late every time."""


def too_late(reason: str) -> NoReturn:
    if SANITIZED:
        pytest.skip(f"under a sanitizer, {reason}")
    raise TooLate(reason)


def retry_if_past(
    due: float, reason: str = "the delay was over before the server was in use"
) -> None:
    if time.monotonic() > due:
        too_late(reason)
