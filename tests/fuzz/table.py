"""The outcomes as a Markdown table, and each fault with its input."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fuzz.harness import Outcome, Target


def print_table(outcomes: Iterable[tuple[Target, Outcome]]) -> int:
    """Returns the exit status."""
    print("| Parser | Inputs | Accepted | Refused | Faults | Slowest input |\n|---|--:|--:|--:|--:|--:|")
    status = 0
    for target, outcome in outcomes:
        counts = " | ".join(f"{n:,}" for n in (outcome.inputs, outcome.accepted, outcome.refused, outcome.faulty))
        print(f"| {target.name} | {counts} | {outcome.slowest:.2f} s |", flush=True)
        for kind, (given, details) in outcome.faults.items():
            file = Path(tempfile.mkdtemp(prefix="heeded-fuzz-")) / Path(given.sample.name).name
            file.write_bytes(given.data)
            print(
                f"\n{target.name}: {kind}\n{given.how}\nInput: {file}\n{details[-2000:]}", file=sys.stderr, flush=True
            )
            status = 1
    return status
