"""Fuzz every parser, print a Markdown table, and exit 1 on a fault. docs/fuzzing.md describes it."""

import argparse
import sys
import tempfile
from pathlib import Path

# Ahead of this script's folder, so that `fuzz` is the package of targets that the suite uses too.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from fuzz.harness import Outcome, Target, fuzz


def keep_faults(target: Target, outcome: Outcome) -> None:
    for kind, fault in outcome.faults.items():
        file = Path(tempfile.mkdtemp(prefix="heeded-fuzz-")) / Path(fault.input.sample.name).name
        file.write_bytes(fault.input.data)
        print(f"\n{target.name}: {kind}\n{fault.input.how}\nInput: {file}\n{fault.details[-2000:]}", file=sys.stderr)


def main() -> int:
    from fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--examples", type=int, default=1000, help="inputs for each parser")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="the parsers with one in their name")
    given = parser.parse_args()
    chosen = [target for target in TARGETS if any(word.lower() in target.name.lower() for word in given.only)]
    if not chosen or given.examples < 1:
        parser.error(f"Give at least one example, and a parser among: {', '.join(each.name for each in TARGETS)}.")
    print("| Parser | Inputs | Accepted | Refused | Faults | Slowest input |\n|---|--:|--:|--:|--:|--:|")
    status = 0
    for target in chosen:
        outcome = fuzz(target, seed=given.seed, examples=given.examples)
        counts = " | ".join(f"{n:,}" for n in (outcome.inputs, outcome.accepted, outcome.refused, outcome.faulty))
        print(f"| {target.name} | {counts} | {outcome.slowest:.2f} s |", flush=True)
        keep_faults(target, outcome)
        status |= bool(outcome.faults)
    return status


if __name__ == "__main__":
    sys.exit(main())
