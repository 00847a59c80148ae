"""Looks for loads on which a peer is ahead: prints the worst cells, and draws a heat map."""

import argparse
import itertools
import resource
from contextlib import ExitStack
from typing import NamedTuple

import compare
from harness import ROOT
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

SIZES = {"100 B": 100, "2 KB": 2000, "16 KB": 16_000, "100 KB": 100_000, "900 KB": 900_000}
CLIENTS = (1, 32, 512)
SHAPES = {"single": (1, 1), "multiget": (1, 16), "pipeline": (16, 1)}  # requests, and keys in each
WRITE_PERCENTS = (1, 90)
SKEWS = {"even": 0, "skewed": 1.2}
DATA_BYTES = 100_000_000
FLIGHT_BYTES_MAX = 500_000_000  # more than this, the peers cannot hold
LEAST_THROUGHPUT, LEAST_EFFICIENCY = 0.97, 1.0


class Cell(NamedTuple):
    size: str
    clients: int
    shape: str
    write_percent: int
    skew: str

    @property
    def row(self) -> str:
        return f"{self.shape}, {self.write_percent}% sets, {self.skew}"

    @property
    def column(self) -> str:
        return f"{self.size} × {self.clients}"


class Ratios(NamedTuple):
    throughput: float
    efficiency: float


def workload_of(cell: Cell) -> compare.Workload:
    size, (depth, width) = SIZES[cell.size], SHAPES[cell.shape]
    return compare.Workload(
        f"-c {cell.clients} -d {depth} -w {width} -s {cell.write_percent} -z {SKEWS[cell.skew]}",
        data=f"-k {min(DATA_BYTES // size, 100_000)} -v {size}",
    )


def cells_of(size: str) -> list[Cell]:
    cells = [
        Cell(size, *rest) for rest in itertools.product(CLIENTS, SHAPES, WRITE_PERCENTS, SKEWS)
    ]
    return [
        cell
        for cell in cells
        if SIZES[size] * cell.clients * max(SHAPES[cell.shape]) <= FLIGHT_BYTES_MAX
    ]


def ratios_of(rounds: compare.Rounds) -> Ratios:
    own = rounds.pop("mcring")
    most_keys = max(compare.median(peer, "keys_per_s") for peer in rounds.values())
    least_cpu = min(compare.median(peer, "cpu_ns") for peer in rounds.values())
    return Ratios(
        compare.median(own, "keys_per_s") / most_keys, least_cpu / compare.median(own, "cpu_ns")
    )


def describe(cell: Cell, ratios: Ratios) -> str:
    return f"{cell.column:14}{cell.row:30}{ratios.throughput:6.2f}{ratios.efficiency:6.2f}"


def measure(size: str, options: argparse.Namespace) -> dict[Cell, Ratios]:
    results = {}
    cells, peer = cells_of(size), options.memcached_proxy
    with ExitStack() as stack:
        subjects = {
            name: compare.start_subject(stack, name, workload_of(cells[0]), peer)
            for name in (*compare.PEERS, "mcring")
            if peer or name != "memcached"
        }
        for subject in subjects.values():
            compare.fill(subject, workload_of(cells[0]))
        for cell in cells:
            results[cell] = ratios_of(compare.take_turns(subjects, workload_of(cell), options))
            print(describe(cell, results[cell]), flush=True)
    return results


def draw(results: dict[Cell, Ratios], output: str) -> None:
    rows = list(dict.fromkeys(cell.row for cell in results))
    columns = list(dict.fromkeys(cell.column for cell in results))
    figure = Figure(figsize=(9, 8), layout="tight")
    for axes, name in zip(figure.subplots(2, sharex=True), Ratios._fields):
        values = [[float("nan")] * len(columns) for _ in rows]
        for cell, ratios in results.items():
            y, x = rows.index(cell.row), columns.index(cell.column)
            values[y][x] = getattr(ratios, name)
            axes.text(x, y, f"{values[y][x]:.2f}", ha="center", va="center", size=8)
        axes.imshow(values, cmap="RdBu", norm=LogNorm(1 / 16, 16), aspect="auto")
        axes.set_title(f"{name.capitalize()}, against the better peer")
        axes.set_yticks(range(len(rows)), rows)
        axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right")
    axes.set_xlabel("value size × clients")
    figure.savefig(output)


def margin(ratios: Ratios) -> float:
    return min(ratios.throughput / LEAST_THROUGHPUT, ratios.efficiency / LEAST_EFFICIENCY)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench grid", description=__doc__)
    parser.add_argument("--memcached-proxy", metavar="PATH", help="a memcached with proxy mode")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2)
    parser.add_argument("--size", action="append", choices=SIZES, help="only this one; repeats")
    parser.add_argument("--output", default=ROOT / "build/grid.png")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print(f"{'':38}throughput and efficiency, against the better peer")
    results: dict[Cell, Ratios] = {}
    for size in options.size or SIZES:
        results |= measure(size, options)
    behind = sum(margin(ratios) < 1 for ratios in results.values())
    print(f"\n{behind} of {len(results)} cells are behind a peer. The worst:")
    for cell in sorted(results, key=lambda cell: margin(results[cell]))[:10]:
        print(describe(cell, results[cell]))
    draw(results, options.output)
    print(f"The heat map is {options.output}")


if __name__ == "__main__":
    main()
