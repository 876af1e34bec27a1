"""Estimates the chance that a study reaches the right verdict, by applying the real decision rule to simulated studies,
and searches for the cheapest design with enough power.
"""

import math
from collections import Counter
from collections.abc import Callable
from statistics import NormalDist
from typing import get_args

import numpy as np

from heeded.stats import power_model
from heeded.stats.intervals import IntervalEstimate, decide_verdicts, estimate_effect, split_alpha
from heeded.stats.numerics import compute_critical_z
from heeded.stats.pairing import estimate_median_ratio
from heeded.stats.power_model import MAX_RATE_EFFECT_SPREAD, MAX_SPREAD
from heeded.stats.records import (
    MAX_ARMS,
    MAX_REPEATS,
    MAX_TASKS,
    TARGET_POWER,
    DesignPrices,
    EffectVerdict,
    PowerAssumptions,
    StudyDesign,
)
from heeded.stats.tables import TaskSummaries
from heeded.util.errors import HeededError

FINE_ERROR, ROUGH_ERROR = 0.005, 0.0125
"""Standard errors at which a simulation stops."""
MAX_DRAWN_TRIALS = 50_000
_MIN_STUDIES = 200
_DRAWS_AT_ONCE = 100_000
_DRAWS_FOR_ROUGH = 500_000


def simulate_power(
    assumptions: PowerAssumptions,
    tasks: int,
    repeats: int,
    prices: DesignPrices | None = None,
    *,
    error: float = FINE_ERROR,
) -> StudyDesign:
    """Simulate the power of one design.

    The same arguments give the same answer. Bootstraps and very large designs stop at a larger error.
    """
    validate_design(assumptions, tasks, repeats)
    decide, prices = _build_study_sampler(assumptions, tasks, repeats), prices or DesignPrices()
    draws = tasks * (repeats if assumptions.draws_each_trial else 1)
    most = max(_DRAWS_FOR_ROUGH * (ROUGH_ERROR / error) ** 2 / draws, _MIN_STUDIES)
    if tasks == 1 and assumptions.metric_type == "amount":
        most = _MIN_STUDIES * ROUGH_ERROR / error  # Ratios of medians are bootstrapped one study at a time.
    elif assumptions.bootstraps_tasks:
        error *= 2
    # Each batch of bootstraps reads all the resampling weights, so small batches are slow.
    at_once = _DRAWS_AT_ONCE * (10 if assumptions.bootstraps_tasks else 1) // draws
    counts: Counter[str] = Counter()
    while True:
        found = decide(min(_MIN_STUDIES, max(at_once, 1)))
        counts.update(decide_verdicts(found, assumptions.min_effect, assumptions.lower_is_better).tolist())
        done = counts.total()
        # Two added hits and misses keep a run of all or none from looking exact.
        share = (counts[assumptions.target_verdict] + 2) / (done + 4)
        reached = math.sqrt(share * (1 - share) / done)
        if done >= _MIN_STUDIES and (reached <= error or done >= most):
            break
    trials = tasks * repeats * assumptions.arms
    return StudyDesign(
        tasks=tasks,
        repeats=repeats,
        trials=trials,
        cost=prices.compute_total(tasks, trials),
        power=round(counts[assumptions.target_verdict] / done, 4),
        error=round(reached, 4),
        simulations=done,
        verdicts={
            verdict: round(counts[verdict] / done, 4) for verdict in get_args(EffectVerdict) if verdict != "void"
        },
    )


def compute_detectable_change(variation: float, trials: int, arms: int = 2) -> float:
    """Return the relative change that a rank test finds 80% of the time, with `trials` in each arm.

    `variation` is the SD over the mean.
    """
    _require_range("SD over mean", variation, 0, 1e6)
    _require_range("The number of arms", arms, 2, MAX_ARMS)
    if trials < 2:
        raise HeededError("One trial in each arm can show no change. Give --repeats of 2 or more.")
    z = compute_critical_z(split_alpha(arms)) + NormalDist().inv_cdf(TARGET_POWER)
    return z * math.sqrt(2 / trials) / math.sqrt(3 / math.pi) * variation


def can_simulate(assumptions: PowerAssumptions, tasks: int, repeats: int) -> bool:
    return tasks >= len(assumptions.strata) and (
        not assumptions.draws_each_trial or tasks * repeats <= MAX_DRAWN_TRIALS
    )


def validate_design(assumptions: PowerAssumptions, tasks: int, repeats: int) -> None:
    """Raise a `HeededError` if the assumptions or the size of a design are out of range."""
    _require_range("The number of tasks", tasks, 1, MAX_TASKS)
    _require_range("The number of repeats", repeats, 1, MAX_REPEATS)
    _require_range("The number of arms", assumptions.arms, 2, MAX_ARMS)
    _require_range("The task spread", assumptions.task_spread, 0, MAX_SPREAD)
    widest = MAX_RATE_EFFECT_SPREAD if assumptions.metric_type == "rate" else MAX_SPREAD
    _require_range("The effect spread", assumptions.effect_spread, 0, widest)
    _require_range("A stratum's size", min(assumptions.strata, default=0), 1, MAX_TASKS)
    if tasks < len(assumptions.strata):
        raise HeededError(
            f"{tasks} tasks leave one of {len(assumptions.strata)} strata empty. Add tasks, or join strata."
        )
    if not can_simulate(assumptions, tasks, repeats):
        raise HeededError(
            f"An amount or a score is simulated up to {MAX_DRAWN_TRIALS:,} trials an arm. Give fewer tasks or repeats."
        )
    if assumptions.metric_type == "amount":
        if assumptions.variation is None:
            raise HeededError("An amount's spread is unknown. Give its mean and SD, or a pilot with repeated tasks.")
        _require_range("SD over mean", assumptions.variation, 0, 100)
        _require_range("The effect, a relative change such as -0.2,", assumptions.effect, -0.999, 100)
        _require_range("The minimum effect", assumptions.min_effect, 0, 100)
        return
    if assumptions.baseline is None:
        raise HeededError("The control's rate is unknown. Give a baseline, or a pilot.")
    _require_range("The baseline, a rate such as 0.4,", assumptions.baseline, 0, 1)
    _require_range("The SD of a score from 0 to 1", assumptions.score_sd or 0, 0, 0.5)
    _require_range("The minimum effect, a difference of rates such as 0.1,", assumptions.min_effect, 0, 1)
    if not -1e-9 <= assumptions.baseline + assumptions.effect <= 1 + 1e-9:
        raise HeededError(
            f"An effect of {assumptions.effect:g} on a baseline of {assumptions.baseline:.3g} is not a rate. "
            f"Give an effect from {0 - assumptions.baseline:.3g} to {1 - assumptions.baseline:.3g}."
        )


def _require_range(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise HeededError(f"{what} is {value:,}. Give a number from {least:,} to {most:,}.")


def _build_study_sampler(assumptions: PowerAssumptions, tasks: int, repeats: int) -> Callable[[int], IntervalEstimate]:
    """Return a function that draws a given number of studies and estimates each, as `analyze` would."""
    rng = np.random.default_rng([assumptions.seed, tasks, repeats])
    strata, alpha = power_model.assign_strata(tasks, assumptions.strata), split_alpha(assumptions.arms)

    def of_cells(control: TaskSummaries, treatment: TaskSummaries) -> IntervalEstimate:
        return estimate_effect(
            control,
            treatment,
            assumptions.metric_type,
            assumptions.scope,
            strata=strata,
            alpha=alpha,
            method=assumptions.method,
        )

    def of_medians(count: int) -> IntervalEstimate:
        control, treatment = power_model.draw_amounts(assumptions, strata, repeats, count, rng)
        pairs = zip(control[:, 0], treatment[:, 0], strict=True)
        return IntervalEstimate(
            *np.array([estimate_median_ratio(*pair, alpha, assumptions.method) for pair in pairs]).T
        )

    if assumptions.metric_type == "amount" and tasks == 1:
        return of_medians
    model = power_model.build_amount_sampler if assumptions.metric_type == "amount" else power_model.build_rate_sampler
    draw = model(assumptions, strata, repeats, rng)
    return lambda count: of_cells(*draw(count))


MAX_SEARCHED_TASKS = 1_000
_GROWTH = 5
_TASKS = (5, 10, 20, 30, 50, 100)
_REPEATS = (1, 2, 3, 5, 10)
_REPEATS_OF_FIXED_TASKS = (*_REPEATS, 20, 50)
_SEARCHED_REPEATS = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100)


class DesignSearch:
    """Compares and searches designs.

    Each design's simulation is cached, so that it has the same power wherever it is shown.
    """

    def __init__(self, truth: PowerAssumptions, prices: DesignPrices, most_tasks: int | None = None) -> None:
        self._truth, self._prices, self._most_tasks = truth, prices, most_tasks or MAX_SEARCHED_TASKS
        self._known: dict[tuple[int, int], tuple[float, StudyDesign]] = {}

    def simulate(self, tasks: int, repeats: int, error: float = FINE_ERROR) -> StudyDesign:
        if (tasks, repeats) not in self._known or self._known[tasks, repeats][0] > error:
            self._known[tasks, repeats] = error, simulate_power(self._truth, tasks, repeats, self._prices, error=error)
        return self._known[tasks, repeats][1]

    def build_table(self, tasks: int | None, repeats: int | None) -> list[StudyDesign]:
        """Simulate a grid of designs that includes the given numbers of tasks and repeats.

        With fixed tasks there is only one row.
        """
        if tasks and self._truth.scope == "fixed":
            rows, columns = {tasks}, set(_REPEATS_OF_FIXED_TASKS)
        else:
            rows = {max(min(row, self._most_tasks), len(self._truth.strata)) for row in _TASKS}
            rows |= {tasks} if tasks else set()
            columns = set(_REPEATS)
        columns |= {repeats} if repeats else set()
        pairs = ((row, column) for row in sorted(rows) for column in sorted(columns))
        return [self.simulate(*pair, ROUGH_ERROR) for pair in pairs if can_simulate(self._truth, *pair)]

    def find_fewest_repeats(self, tasks: int) -> StudyDesign | None:
        return self._search_smallest(lambda repeats: (tasks, repeats), 1, max(_REPEATS), MAX_REPEATS)

    def find_fewest_tasks(self, repeats: int) -> StudyDesign | None:
        return self._search_tasks(repeats, max(_TASKS), self._most_tasks)

    def find_cheapest(self) -> StudyDesign | None:
        """Find the cheapest design with enough power and at least two tasks, since a single task answers a different
        question.
        """
        best: StudyDesign | None = None
        for repeats in _SEARCHED_REPEATS:
            most = self._most_tasks
            if best:
                most = min(
                    most, math.ceil(self._compute_price(best.tasks, best.repeats) / self._compute_price(1, repeats)) - 1
                )
            found = self._search_tasks(repeats, most if best else max(_TASKS), most)
            if not (found or best) and most == MAX_SEARCHED_TASKS and repeats >= max(_REPEATS):
                break
            best = found or best
        allowed = range(self._truth.min_tasks, self._most_tasks + 1)
        enough = [d for _, d in self._known.values() if d.power >= TARGET_POWER and d.tasks in allowed]
        for design in sorted(enough, key=lambda d: (self._compute_price(d.tasks, d.repeats), -d.power)):
            design = self.simulate(design.tasks, design.repeats)
            if design.power >= TARGET_POWER:
                return design
        return None

    def _search_tasks(self, repeats: int, first: int, most: int) -> StudyDesign | None:
        return self._search_smallest(lambda tasks: (tasks, repeats), self._truth.min_tasks, first, most)

    def _compute_price(self, tasks: int, repeats: int) -> float:
        return tasks * (repeats * self._truth.arms * (self._prices.trial or 1) + self._prices.task)

    def _search_smallest(
        self, design: Callable[[int], tuple[int, int]], least: int, first: int, most: int
    ) -> StudyDesign | None:
        """Find the smallest size with enough power by bisection, since power grows with size.

        The result is simulated again, more precisely.
        """

        def enough(size: int, error: float = ROUGH_ERROR) -> bool:
            return self.simulate(*design(size), error).power >= TARGET_POWER

        while most >= least and not can_simulate(self._truth, *design(most)):
            most -= 1
        if most < least:
            return None
        low, high = least - 1, min(max(least, first), most)
        while not enough(high):
            if high == most:
                return None
            low, high = high, min(high * _GROWTH, most)
        while high - low > max(high // 50, 1):
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        step = max(high / 50, 1)
        while not enough(high, FINE_ERROR):
            if high == most:
                return None
            high, step = min(high + int(step), most), step * 1.5
        return self.simulate(*design(high))
