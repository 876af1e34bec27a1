"""How `heeded analyze` compares with Student's t on real scores: the effects it finds, and its false calls on reruns.

    python benchmarks/bench_scores.py [RUNS.csv]

The file holds judge scores from 0 to 1 that dotnet/skills published (MIT), with the columns `skill`, `run`, `task`,
`arm` and `score`. docs/measurements.md has the results.
"""

import csv
import sys
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from inputs import CORPUS
from scipy.stats import t

from heeded.ingest.exchange.trial_rows import TrialReadOptions
from heeded.reports.analysis.from_files import AnalysisOptions, analyze_files
from heeded.stats.records import InferenceScope

FOUND, FALSE_CALLS = 0.90, 0.06
_FEWEST_TASKS = 3
_CONTROL, _TREATMENT = "vanilla", "skilled"

Pair = dict[str, tuple[float, float]]
"""Two scores for each task."""


class Calls(NamedTuple):
    """How many of the intervals exclude zero."""

    comparisons: int
    student: int
    heeded: dict[InferenceScope, int]


def read_pairs(path: Path) -> tuple[list[Pair], list[Pair]]:
    """Pair each run's arms, and the control of each run with that of the skill's next run."""
    scores: dict[str, dict[int, dict[str, dict[str, float]]]] = defaultdict(dict)
    with path.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            arms = scores[row["skill"]].setdefault(int(row["run"]), defaultdict(dict))
            arms[row["arm"]][row["task"]] = float(row["score"])

    def pair(first: dict[str, float], second: dict[str, float]) -> list[Pair]:
        shared = {task: (score, second[task]) for task, score in first.items() if task in second}
        return [shared] if len(shared) >= _FEWEST_TASKS else []

    effects, reruns = [], []
    for runs in ([by_run[run] for run in sorted(by_run)] for by_run in scores.values()):
        effects += [each for run in runs for each in pair(run[_CONTROL], run[_TREATMENT])]
        reruns += [each for run, later in pairwise(runs) for each in pair(run[_CONTROL], later[_CONTROL])]
    return effects, reruns


def count_calls(pairs: list[Pair]) -> Calls:
    student, heeded = 0, dict.fromkeys(get_args(InferenceScope), 0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for pair in pairs:
            changes = np.array([after - before for before, after in pair.values()])
            half = t.ppf(0.975, len(changes) - 1) * changes.std(ddof=1) / np.sqrt(len(changes))
            student += int(abs(changes.mean()) > half + 1e-9)
            rows = (f"t{task},off,{off}\nt{task},on,{on}\n" for task, (off, on) in enumerate(pair.values()))
            path.write_text("task,arm,score\n" + "".join(rows))
            view = analyze_files([path], TrialReadOptions(metric="score", control="off"), AnalysisOptions(min_effect=0))
            for scope, decision in view.comparisons[0].scopes.items():
                heeded[scope] += decision.verdict in ("helps", "harms")
    return Calls(len(pairs), student, heeded)


def meets_targets(effects: Calls, reruns: Calls) -> bool:
    found, false_calls = min(effects.heeded.values()), max(reruns.heeded.values())
    return found >= FOUND * effects.student and false_calls <= FALSE_CALLS * reruns.comparisons


def main() -> int:
    path = Path(sys.argv[1]) if sys.argv[1:] else CORPUS / "public/scores/runs.csv"
    if not (path.is_file() or sys.argv[1:]):
        print(f"Not measured: there is no {path}. Name the file, or set HEEDED_CORPUS.", file=sys.stderr)
        return 0
    effects, reruns = map(count_calls, read_pairs(path))
    print("| Compared | Comparisons | Student's t | General | Fixed |\n|---|---|---|---|---|")
    for name, calls in (("With and without the skill", effects), ("Two runs without it", reruns)):
        counts = (f"{count} ({count / calls.comparisons:.1%})" for count in (calls.student, *calls.heeded.values()))
        print(f"| {name} | {calls.comparisons} | {' | '.join(counts)} |")
    return int(not meets_targets(effects, reruns))


if __name__ == "__main__":
    sys.exit(main())
