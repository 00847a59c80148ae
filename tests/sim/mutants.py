"""Takes each guard in mutants.txt out of the proxy, and checks that the simulator notices.

Run it by `./dev simulate --mutants`. The sources stay as they are: each mutant is one edited copy
of a file in a temporary folder, linked ahead of the library.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

TABLE = Path(__file__).resolve().with_name("mutants.txt")
SOURCES = TABLE.parents[2] / "src"
ENTRY = re.compile(r"(\S+) +(\S+)\n- (.+)\n\+ ?(.*)")


@dataclass
class Mutant:
    name: str
    file: str
    old: str
    new: str

    def source(self) -> str:
        """The file with the guard taken out. Line breaks and indentation need not match."""
        text = (SOURCES / self.file).read_text()
        pattern = r"\s+".join(map(re.escape, self.old.split()))
        edited, count = re.subn(pattern, lambda _: self.new, text)
        if count != 1:
            raise ValueError(f"{self.name}: its text is in src/{self.file} {count} times, not once")
        return edited


def read_table() -> list[Mutant]:
    mutants = []
    for entry in re.sub(r"(?m)^#.*\n", "", TABLE.read_text()).split("\n\n"):
        if match := ENTRY.fullmatch(entry.strip()):
            mutants.append(Mutant(*match.groups()))
        elif entry.strip():
            raise ValueError(f"{TABLE.name} has a malformed entry:\n{entry}")
    return mutants


def find_mismatches(mutants: list[Mutant]) -> list[str]:
    mismatches = []
    for mutant in mutants:
        try:
            mutant.source()
        except (OSError, ValueError) as error:
            mismatches.append(str(error))
    return mismatches


def simulate(program: Path) -> str | None:
    """The first failure among the seeds of `make check`, or None."""
    run = subprocess.run([program, "--check"], capture_output=True, text=True, errors="replace")
    if run.returncode == 0:
        return None
    failure = re.search(r"(?m)^(group )?seed \d+: .*", run.stdout)
    if not failure:
        sys.exit(f"{program} did not run: {run.stderr}")
    return failure[0]


def build(mutant: Mutant, build_folder: Path, folder: Path) -> Path:
    program = folder / mutant.name
    program.with_suffix(".c").write_text(mutant.source())
    subprocess.run(["make", "-sC", build_folder, "mutant", f"MUTANT={program}"], check=True)
    return program


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev simulate --mutants", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these mutants")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the programs there")
    options = parser.parse_args()
    table = {mutant.name: mutant for mutant in read_table()}
    if unknown := set(options.names) - set(table):
        parser.error(f"not in {TABLE.name}: {' '.join(sorted(unknown))}")
    mutants = [table[name] for name in options.names or table]
    if mismatches := find_mismatches(mutants):
        sys.exit("\n".join(mismatches))
    if failure := simulate(options.build / "tests/sim/simulate"):
        sys.exit(f"the proxy fails as it is: {failure}")

    survivors = []
    for mutant in mutants:
        with tempfile.TemporaryDirectory(prefix="mcring-mutant.") as temporary:
            folder = (options.keep or Path(temporary)).resolve()
            folder.mkdir(parents=True, exist_ok=True)
            failure = simulate(build(mutant, options.build, folder))
        print(f"{mutant.name:32} {failure or 'SURVIVES'}", flush=True)
        if not failure:
            survivors.append(mutant.name)
    if survivors:
        sys.exit(f"{len(survivors)} of {len(mutants)} mutants survive: {' '.join(survivors)}")
    print(f"all {len(mutants)} mutants fail")


if __name__ == "__main__":
    main()
