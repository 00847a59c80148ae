"""
The tests that need a feature which some memcached releases lack: see harness/features.py. A line is
FILE or FILE::TEST, with * for any text. A test may also carry the marker `needs` itself.
"""

import re

NEEDS = {
    "meta": """
    """,
}


def entries() -> list[tuple[str, str]]:
    """Each feature with each of its patterns."""
    lines = ((feature, line) for feature, text in NEEDS.items() for line in text.splitlines())
    pairs = ((feature, line.partition("#")[0].strip()) for feature, line in lines)
    return [(feature, pattern) for feature, pattern in pairs if pattern]


def matches(pattern: str, test_id: str) -> bool:
    """A pattern also stands for a file's tests, and for a test's parameters."""
    return bool(re.match(re.escape(pattern).replace(r"\*", ".*") + r"($|::|\[)", test_id))
