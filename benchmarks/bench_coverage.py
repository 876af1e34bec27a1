"""How often the intervals hold the true effect, and how often no effect is called one.

Prints the tables that docs/measurements.md summarizes.
"""

import math
import sys
from collections.abc import Iterable
from itertools import product
from statistics import median
from typing import NamedTuple, get_args

import numpy as np
from simulated_studies import RAGGED, Design, Score, ScoreShape, draw, is_null, score

from heeded.stats.records import InferenceScope, IntervalMethod

COVERAGE, FALSE_CALLS, POWER = 0.93, 0.06, 0.70
TASKS = 3, 4, 5, 10, 30, 100
REPEATS = (1, 1), (2, 2), (3, 3), (10, 10), (1, 3), (10, 1), (2, 10), RAGGED
NO_LIFT = [(rate, 0) for rate in (0.02, 0.1, 0.5, 0.98)]
LIFTS = (0.02, 0.1), (0.4, 0.2), (0.4, 0.5), (0.98, -0.2), (0.02, 0.9)
SPREADS = (0, 0), (1.5, 0), (1, 0.5), (1, 1)
SCOPES: tuple[InferenceScope, ...] = "general", "fixed"


class Result(NamedTuple):
    design: Design
    scope: InferenceScope
    method: IntervalMethod
    score: Score

    def misses(self, errors: float = 2) -> bool:
        """Beyond so many standard errors of the simulation."""
        slack = errors * math.sqrt(COVERAGE * (1 - COVERAGE) / self.score.studies)
        false_calls = self.score.called if is_null(self.design, self.scope) else 0
        return self.score.coverage < COVERAGE - slack or false_calls > FALSE_CALLS + slack


def rates(tasks: int) -> list[Design]:
    return [Design("rate", tasks, k, *p, *sd) for k, p, sd in product(REPEATS, (*NO_LIFT, *LIFTS), SPREADS)]


def scores(tasks: int) -> list[Design]:
    repeats, spreads = ((1, 1), (3, 3), (10, 10), (10, 1), RAGGED), ((0, 0), (1, 1))
    grid = product(get_args(ScoreShape), repeats, (*NO_LIFT, *LIFTS), spreads)
    return [Design(shape, tasks, k, *p, *sd) for shape, k, p, sd in grid]


def costs(tasks: int) -> list[Design]:
    # The interval moves with the effect, so a second size only confirms the first.
    effects = (0, 0), (0, 0.3), (-0.3, 0.1)
    grid = product(REPEATS, (0.1, 0.5, 1), effects)
    return [Design("amount", tasks, k, noise, change, 1, sd) for k, noise, (change, sd) in grid]


def in_strata() -> list[Design]:
    kinds = ("rate", 0.1, 0), ("rate", 0.5, 0), ("rate", 0.4, 0.2), ("noisy", 0.5, 0), ("amount", 0.5, 0)
    grid = product(kinds, (5, 10, 30), ((1, 1), (3, 3), (2, 10)), (0, 0.5))
    return [Design(metric, n, k, level, effect, 1, sd, strata=4) for (metric, level, effect), n, k, sd in grid]


def one_task() -> list[Design]:
    repeats = (3, 3), (5, 5), (10, 10), (3, 10), (30, 30)
    passes = [Design(kind, 1, k, *p) for kind, k, p in product(("rate", "noisy"), repeats, (*NO_LIFT, *LIFTS))]
    return passes + [Design("amount", 1, k, noise, 0) for k, noise in product(repeats, (0.2, 1))]


def simulate(
    designs: Iterable[Design],
    studies: int = 1000,
    scopes: tuple[InferenceScope, ...] = SCOPES,
    method: IntervalMethod = "t",
) -> list[Result]:
    """The worst of many cells is mostly bad luck, so one that looks near a target is drawn afresh, ten times over."""
    results = []
    for design in designs:
        drawn = draw(design, studies)
        for scope in scopes:
            result = Result(design, scope, method, score(drawn, scope, method))
            if method == "t" and result.misses(errors=-0.5):
                result = result._replace(score=score(draw(design, 10 * studies, seed=1), scope))
            results.append(result)
    return results


def went_up(rate: float, tasks: int, studies: int = 100_000) -> float:
    """How often three runs of a suite pass more often than three others, with no effect at all."""
    before, after = np.random.default_rng(0).binomial(3 * tasks, rate, (2, studies))
    return float(np.mean(after > before))


def _summary(results: list[Result], scope: InferenceScope) -> str:
    cells = [result for result in results if result.scope == scope]
    if not cells:
        return "n/a | n/a"
    coverage = [cell.score.coverage for cell in cells]
    called = max(cell.score.called for cell in cells if is_null(cell.design, scope))
    return f"{min(coverage):.1%} ({median(coverage):.1%}) | {called:.1%}"


def _table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def _coverage() -> list[Result]:
    heads = (f"{scope}: {what}" for scope in ("General", "Fixed", "Bootstrap") for what in ("coverage", "false calls"))
    _table("Coverage and false calls", "Studies", "Cells", *heads)
    groups = {f"{kind.__name__.title()}, {n} tasks": kind(n) for kind in (rates, scores, costs) for n in TASKS}
    checked = []
    for name, designs in (groups | {"Four strata": in_strata(), "One task": one_task()}).items():
        several = designs[0].tasks > 1
        default = simulate(designs, scopes=SCOPES if several else ("fixed",))
        bootstrap = simulate(designs[::5] if several else (), 400, ("general",), "bootstrap")
        figures = _summary(default, "general"), _summary(default, "fixed"), _summary(bootstrap, "general")
        print(f"| {name} | {len(designs)} | {' | '.join(figures)} |", flush=True)
        checked += default
    return checked


def _power() -> float:
    _table("Finding a lift of 0.2 from 0.4", "Task spread", "Effect spread", "General", "Fixed", "Bootstrap")
    least = 1.0
    for spreads in SPREADS:
        drawn = draw(Design("rate", 30, (3, 3), 0.4, 0.2, *spreads), 10_000)
        found = score(drawn, "general").helps, score(drawn, "fixed").helps, score(drawn, "general", "bootstrap").helps
        print(f"| {spreads[0]} | {spreads[1]} | " + " | ".join(f"{share:.1%}" for share in found) + " |")
        least = min(least, *found[:2])
    return least


def _few_tasks() -> None:
    _table("Effects that sit in a few tasks", "Tasks", "Repeats", "General", "Fixed", "Bootstrap")
    for tasks, repeats in product((5, 10, 30, 100), (3, 10)):
        drawn = draw(Design("rate", tasks, (repeats, repeats), 0.1, 0.08, carriers=0.1), 4000)
        found = score(drawn, "general"), score(drawn, "fixed"), score(drawn, "general", "bootstrap")
        print(f"| {tasks} | {repeats} | " + " | ".join(f"{each.coverage:.1%}" for each in found) + " |")


def _three_runs() -> None:
    _table("The mean of three runs went up", "Tasks", "Rate", "The mean went up", "heeded says `helps` or `harms`")
    for tasks, rate in product((1, 10, 30), (0.1, 0.5)):
        called = score(draw(Design("rate", tasks, (3, 3), rate, 0), 20_000), "general").called
        print(f"| {tasks} | {rate} | {went_up(rate, tasks):.1%} | {called:.1%} |")


def main() -> int:
    missed = [result for result in _coverage() if result.misses()]
    power = _power()
    _few_tasks()
    _three_runs()
    for result in missed:
        print(f"Missed: {result}", file=sys.stderr)
    if power < POWER:
        print(f"Missed: power is {power:.1%}", file=sys.stderr)
    return int(bool(missed) or power < POWER)


if __name__ == "__main__":
    sys.exit(main())
