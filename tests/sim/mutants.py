"""Takes each guard in mutants.txt out of the proxy, and checks that a seed or a test notices.

Run it by `./dev simulate --mutants`. The sources stay as they are: each mutant is one edited copy
of a file in a temporary folder, linked ahead of the library.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TABLE = Path(__file__).resolve().with_name("mutants.txt")
SOURCES = TABLE.parents[2] / "src"
TESTS = TABLE.parents[1] / "integration"
ENTRY = re.compile(r"(\S+) +(\S+)(?: +(\S+))?\n- (.+)\n\+ ?(.*)(?:\n= (test_\w+\.py::\S+))?")
FAILURE = re.compile(r"(?m)^(?P<group>group )?seed (?P<seed>\d+)( of \S+)?: .*")
AT_ONCE = 4  # a test that fails spends most of its time waiting


@dataclass
class Mutant:
    name: str
    file: str
    script: str | None
    old: str
    new: str
    test: str | None

    def source(self) -> str:
        """The file with the guard taken out. Line breaks and indentation need not match."""
        text = (SOURCES / self.file).read_text()
        pattern = r"\s+".join(map(re.escape, self.old.split()))
        edited, count = re.subn(pattern, lambda _: self.new, text)
        if count != 1:
            raise ValueError(f"{self.name}: its text is in src/{self.file} {count} times, not once")
        return edited

    def write(self, folder: Path) -> list[Path]:
        """Returns what to compile: the edited file, or those that include it if it is a header."""
        edited = folder / self.file
        edited.parent.mkdir(parents=True, exist_ok=True)
        edited.write_text(self.source())
        if edited.suffix == ".c":
            return [edited]
        return [path for path in SOURCES.rglob("*.c") if f'"{self.file}"' in path.read_text()]


def read_table() -> list[Mutant]:
    mutants = []
    for entry in re.sub(r"(?m)^#.*\n", "", TABLE.read_text()).split("\n\n"):
        if match := ENTRY.fullmatch(entry.strip()):
            mutants.append(Mutant(*match.groups()))
        elif entry.strip():
            raise ValueError(f"{TABLE.name} has a malformed entry:\n{entry}")
    return mutants


def has_test(test: str) -> bool:
    file, function = re.split(r"::|\[", test)[:2]
    return (TESTS / file).exists() and f"def {function}(" in (TESTS / file).read_text()


def find_mismatches(mutants: list[Mutant]) -> list[str]:
    mismatches = []
    for mutant in mutants:
        try:
            mutant.source()
        except (OSError, ValueError) as error:
            mismatches.append(str(error))
        if mutant.test and not has_test(mutant.test):
            mismatches.append(f"{mutant.name}: there is no {mutant.test}")
    return mismatches


def simulate(program: Path, *options: str) -> re.Match[str] | None:
    """The line that reports the first failure, or None."""
    run = subprocess.run([program, *options], capture_output=True, text=True, errors="replace")
    if run.returncode == 0:
        return None
    if not (failure := FAILURE.search(run.stdout)):
        sys.exit(f"{program} did not run: {run.stderr}")
    return failure


def find_seed(mutant: Mutant, program: Path, original: Path) -> str | None:
    """A seed that fails only without the guard. The likeliest are tried first."""
    searches = [["--script", mutant.script, "50000"]] if mutant.script else []
    searches += [["--check"], ["--groups", "8000"]]
    if not (failure := next(filter(None, (simulate(program, *s) for s in searches)), None)):
        return None
    kind = ["--groups"] if failure["group"] else []
    if simulate(original, *kind, "--from", failure["seed"], "1"):
        sys.exit(f"the proxy fails as it is: {failure[0]}")
    return failure[0]


def passes(test: str, proxy: Path) -> bool:
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", test]
    environment = os.environ | {"MCRING": str(proxy.resolve())}
    run = subprocess.run(command, cwd=TESTS, env=environment, capture_output=True, text=True)
    if run.returncode > 1:
        sys.exit(f"{test} did not run: {run.stdout}{run.stderr}")
    return run.returncode == 0


def build(mutant: Mutant, build_folder: Path, folder: Path) -> Path:
    program = folder / mutant.name
    edited = " ".join(map(str, mutant.write(program.with_suffix(".src"))))
    target = "mutant-proxy" if mutant.test else "mutant"
    variables = [f"MUTANT={program}", f"EDITED={edited}"]
    subprocess.run(["make", "-sC", build_folder, target, *variables], check=True)
    return program


def catch(mutant: Mutant, build_folder: Path, folder: Path) -> str | None:
    """What fails without the guard, or None."""
    if not mutant.test:
        program = build(mutant, build_folder, folder)
        return find_seed(mutant, program, build_folder / "tests/sim/simulate")
    if not passes(mutant.test, build_folder / "mcring"):
        sys.exit(f"{mutant.test} fails as it is")
    # Such a test takes the same guard out of the model, and passes if spin then finds a fault.
    if mutant.test.startswith("test_model.py::test_it_fails_without["):
        return mutant.test
    return None if passes(mutant.test, build(mutant, build_folder, folder)) else mutant.test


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

    def try_mutant(mutant: Mutant) -> str | None:
        with tempfile.TemporaryDirectory(prefix="mcring-mutant.") as temporary:
            folder = (options.keep or Path(temporary)).resolve()
            folder.mkdir(parents=True, exist_ok=True)
            return catch(mutant, options.build, folder)

    survivors = []
    for mutant, failure in zip(mutants, ThreadPoolExecutor(AT_ONCE).map(try_mutant, mutants)):
        print(f"{mutant.name:32} {failure or 'SURVIVES'}", flush=True)
        if not failure:
            survivors.append(mutant.name)
    if survivors:
        sys.exit(f"{len(survivors)} of {len(mutants)} mutants survive: {' '.join(survivors)}")
    print(f"all {len(mutants)} mutants fail")


if __name__ == "__main__":
    main()
