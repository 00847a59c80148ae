"""Fails if a source file includes a header from a layer above its own."""

import re
import sys
from pathlib import Path
from typing import Iterator

# From the top down. main.c belongs to the first.
LAYERS = (
    "cli control admin dns plan proxy janitor route job backend cluster "
    "config protocol net ring stats base"
).split()


def faults(source: Path, layer: str) -> Iterator[str]:
    if layer not in LAYERS:
        yield f"{source}:1: {layer}/ is not a known layer"
        return
    for number, line in enumerate(source.read_text().splitlines(), 1):
        included = re.match(r'\s*#\s*include\s+"([^/"]+)/', line)
        if included and included[1] not in LAYERS[LAYERS.index(layer) :]:
            yield f"{source}:{number}: {layer}/ may not include from {included[1]}/"


def main(root: Path) -> int:
    found: list[str] = []
    for source in sorted(root.rglob("*.[ch]")):
        layer = LAYERS[0] if source.parent == root else source.relative_to(root).parts[0]
        found += faults(source, layer)
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
