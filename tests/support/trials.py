"""Small tables of trials, written by cell."""

import math

from heeded.stats.analysis import analyze
from heeded.stats.records import AnalysisPlan, ArmComparison, TrialData

UNMEASURED = math.nan


def passes(hits: int, trials: int) -> list[float]:
    return [1.0] * hits + [0.0] * (trials - hits)


def table(
    arms: dict[str, list[list[float]]], strata: list[str] | None = None, **more: list[list[list[float]]]
) -> TrialData:
    """Each arm lists its tasks' values of the metric `y`. Further columns list the arms in the same order."""
    rows = [(arm, task) for arm, cells in arms.items() for task, cell in enumerate(cells) for _ in cell]
    given = {"y": list(arms.values()), **more}
    metrics = {name: [value for arm in column for cell in arm for value in cell] for name, column in given.items()}
    return TrialData(
        task=[f"t{task}" for _, task in rows],
        arm=[arm for arm, _ in rows],
        stratum=strata and [strata[task] for _, task in rows],
        metrics=metrics,
        passed=metrics.get("passed"),
    )


def plan(**changes) -> AnalysisPlan:
    return AnalysisPlan(**{"metric": "y", "control": "off", "min_effect": 0.1, **changes})


def compare(off: list[list[float]], on: list[list[float]], **changes) -> ArmComparison:
    return analyze(table({"off": off, "on": on}), plan(**changes)).comparisons[0]
