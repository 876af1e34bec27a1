"""Fuzz every parser, print a Markdown table, and exit 1 on a fault. docs/measurements.md has the results."""

import argparse
import sys
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

# Ahead of this script's folder, so that `fuzz` is the package of targets that the suite uses too.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--examples", type=int, default=1000, help="inputs for each parser")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="the parsers with one in their name")
    parser.add_argument("--atheris", type=float, metavar="SECONDS", help="let coverage guide the damage, for so long")
    given = parser.parse_args()
    if given.atheris and not find_spec("atheris"):
        parser.error("--atheris needs its package. Run: pip install atheris")
    with import_module("atheris").instrument_imports(include=["heeded"]) if given.atheris else nullcontext():
        from fuzz.harness import fuzz
        from fuzz.table import print_table
        from fuzz.targets import TARGETS

        chosen = [target for target in TARGETS if any(word.lower() in target.name.lower() for word in given.only)]
        if not chosen or given.examples < 1:
            parser.error(f"Give at least one example, and a parser among: {', '.join(each.name for each in TARGETS)}.")
        if given.atheris:
            from fuzz.guided import fuzz_guided

            fuzz_guided(chosen, seed=given.seed, seconds=given.atheris)
    return print_table((target, fuzz(target, seed=given.seed, examples=given.examples)) for target in chosen)


if __name__ == "__main__":
    sys.exit(main())
