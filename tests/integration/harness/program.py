"""The binary under test."""

import os
import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
MCRING = Path(os.environ.get("MCRING", ROOT / "build/default/mcring")).resolve()
SANITIZED = MCRING.exists() and bool(re.search(rb"__[at]san_init", MCRING.read_bytes()))


def assert_no_sanitizer_report(output: str) -> None:
    report = re.search(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ", output)
    assert not report, output[max(0, report.start() - 200) :][:8000]


def run_mcring(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. `options` go to subprocess.run(), such as `input` or `cwd`."""
    result = subprocess.run(
        [MCRING, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        **options,
    )
    assert_no_sanitizer_report(result.stderr)
    return result
