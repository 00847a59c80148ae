"""The simulator's table of mutants follows the sources. `./dev simulate --mutants` runs them."""

import runpy

from harness import ROOT


def test_each_mutation_still_matches_the_source():
    tool = runpy.run_path(str(ROOT / "tests/sim/mutants.py"))
    mutants = tool["read_table"]()
    assert len({mutant.name for mutant in mutants}) == len(mutants) > 0
    assert tool["find_mismatches"](mutants) == []
