"""Fails if a source file includes from a layer above its own, or if includes run in a circle."""

import graphlib
import os
import re
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

# From the top down. main.c belongs to the first.
LAYERS = (
    "cli detect daemon upgrade control admin dns group etcd plan state worker inspect client "
    "trace map route job backend placement server config auth stats protocol net ring base"
).split()


class Include(NamedTuple):
    place: str  # FILE:LINE
    source: Path  # this and the header are relative to the root
    header: Path


def layer_of(path: Path) -> str:
    return path.parts[0] if len(path.parts) > 1 else LAYERS[0]


def module_of(path: Path) -> str:
    """x.c and x.h are one module."""
    return str(path.with_suffix(""))


def includes_of(root: Path, source: Path) -> Iterator[Include]:
    for number, line in enumerate((root / source).read_text().splitlines(), 1):
        if found := re.match(r'\s*#\s*include\s*"([^"]+)"', line):
            # The compiler looks beside the source first.
            beside = source.parent / found[1]
            header = beside if (root / beside).exists() else found[1]
            yield Include(f"{root / source}:{number}", source, Path(os.path.normpath(header)))


def layer_faults(includes: list[Include]) -> Iterator[str]:
    for place, source, header in includes:
        layer, other = layer_of(source), layer_of(header)
        if layer in LAYERS and other not in LAYERS[LAYERS.index(layer) :]:
            yield f"{place}: {layer}/ may not include from {other}/"


def circle_faults(includes: list[Include]) -> Iterator[str]:
    # For each module, those that it includes, and where.
    graph: dict[str, dict[str, str]] = {}
    for place, source, header in includes:
        if module_of(source) != module_of(header):
            graph.setdefault(module_of(source), {}).setdefault(module_of(header), place)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        # Cutting the circle lets the next round find another.
        place = graph[circle[0]].pop(circle[1])
        yield f"{place}: a circle of includes: {' -> '.join(circle)}"


def main(root: Path) -> int:
    sources = sorted(path.relative_to(root) for path in root.rglob("*.[ch]"))
    if not sources:
        sys.exit(f"{root}: no C files")
    includes = [include for source in sources for include in includes_of(root, source)]
    faults = [
        f"{root / source}:1: {layer_of(source)}/ is not a known layer"
        for source in sources
        if layer_of(source) not in LAYERS
    ]
    faults += [*layer_faults(includes), *circle_faults(includes)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
