"""How often a replay is right against planted chances, and what it takes beside a study of the same effect."""

import sys
from itertools import count, product
from pathlib import Path
from statistics import fmean

from measure import Row, report
from simulated_studies import Design, draw, score

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from support.planted_edits import FIRST_TOKENS, TASK_CALLS, TOKENS_PER_CALL, PlantedEdit, replay_planted_edit

RUNS, POWER = 1000, 0.8
HISTORIES = (5, 1), (8, 6), (12, 1), (30, 1), (100, 6)
"""Sessions, and the most moments in one."""
MODELS = (None, 0), (1, 0.2)
"""Sessions alike and every answer decided; and sessions far apart, with a fifth of the answers undecided."""
EFFECTS = (0.3, 0.8), (0.85, 0.97), (0.6, 0.4)


def simulate(edit: PlantedEdit, **size: int) -> list:
    return [replay_planted_edit(edit, seed, **size) for seed in range(RUNS)]


def count_share(edit: PlantedEdit, is_counted) -> float:
    return 100 * fmean(is_counted(edit, result) for result, _ in simulate(edit))


def misses_truth(edit: PlantedEdit, result) -> bool:
    return bool(result.interval) and not result.interval[0] <= edit.after - edit.before <= result.interval[1]


def summarize_shares(what: str, shares: list[float], target: float) -> Row:
    return Row(what, f"{len(shares)} designs, {fmean(shares):.1f}% on average; the worst", max(shares), target, "%")


def compare_with_study() -> list[Row]:
    """Find the smallest replay and the smallest study that see a rise from 30% to 80% four times in five."""
    for most in count(10):
        runs = simulate(PlantedEdit(100, 0.3, 0.8, 6), most=most, repeats=1)
        if fmean(result.verdict == "better" for result, _ in runs) >= POWER:
            break
    calls, tokens = 2 * most, fmean(sent for _, sent in runs)
    trials = min(
        2 * repeats * next(n for n in count(3) if _has_power(Design("rate", n, (repeats, repeats), 0.3, 0.5)))
        for repeats in (1, 2, 3)
    )
    study_tokens = trials * sum(FIRST_TOKENS + TOKENS_PER_CALL * call for call in range(TASK_CALLS))
    return [
        Row("Calls, against a study", f"{calls} / {trials * TASK_CALLS}", calls / trials / TASK_CALLS, 0.1),
        Row("Input tokens, against a study", f"{tokens:,.0f} / {study_tokens:,}", tokens / study_tokens),
    ]


def _has_power(design: Design) -> bool:
    return score(draw(design, RUNS), "general").helps >= POWER


def main() -> int:
    settings = [(*history, *model) for history, model in product(HISTORIES, MODELS)]
    edits = [PlantedEdit(sessions, *effect, *rest) for (sessions, *rest), effect in product(settings, EFFECTS)]
    empty = [PlantedEdit(n, rate, rate, *rest, True) for (n, *rest), rate in product(settings, (0.3, 0.7))]
    false_calls = [count_share(edit, lambda _, result: result.verdict in ("better", "worse")) for edit in empty]
    rows = [
        summarize_shares("Intervals that miss the truth", [count_share(edit, misses_truth) for edit in edits], 7),
        summarize_shares("An empty edit is called better or worse, at failed moments", false_calls, 6),
    ]
    for sessions in (5, 8, 12, 30):
        missed = count_share(PlantedEdit(sessions, 0.3, 0.8), lambda _, result: result.verdict != "better")
        what = f"A rise from 30% to 80% is missed, with {sessions} sessions"
        rows.append(Row(what, f"{min(60, 6 * sessions)} calls", missed, 20 if sessions > 5 else None, "%"))
    return report("Replay, against planted chances", rows + compare_with_study())


if __name__ == "__main__":
    sys.exit(main())
