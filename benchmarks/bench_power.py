"""`heeded power`: a whole table with its search, against the closed form, which is all start-up."""

import sys
import tempfile
from pathlib import Path

from measure import HEEDED, Command, Row, ratio, report, side_by_side

_RATE = "--tasks 30 --repeats 3 --baseline 0.4 --effect 0.2 --min-effect 0.1"
_AMOUNT = "--mean 1 --sd 0.3 --effect -0.2 --min-effect 0.05 --lower-is-better"
TABLES = {
    "A rate": _RATE,
    "A rate, fixed scope": f"{_RATE} --scope fixed --task-spread 2 --effect-spread 1",
    "A rate, bootstrap in four strata": f"{_RATE} --method bootstrap --strata 4",
    "A small effect, with a long search": f"{_RATE} --effect 0.05 --min-effect 0.02 --effect-spread 1",
    "An amount": f"{_AMOUNT} --tasks 30 --repeats 3",
    "A small change in a noisy amount": f"{_AMOUNT} --sd 1 --effect -0.05 --min-effect 0.02",
    "An amount on one task": f"{_AMOUNT} --tasks 1 --repeats 10",
}


def main() -> int:
    with tempfile.TemporaryDirectory() as home:
        lines = "--mean 1 --sd 0.3 --repeats 10", *TABLES.values()
        floor, *costs = side_by_side(
            *(Command([HEEDED, "power", *line.split()], Path(home)) for line in lines), rounds=3
        )
    rows = [ratio("A rate's table / the closed form", costs[0], floor, 5)]
    rows += [
        Row(what, f"{cost.megabytes:.0f} MB", cost.seconds * 1000, 5000, " ms")
        for what, cost in zip(TABLES, costs, strict=True)
    ]
    return report("Power", rows)


if __name__ == "__main__":
    sys.exit(main())
