"""Seeded studies whose true effect is known, and how often the deciding rule gets them right."""

import zlib
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from heeded.stats.intervals import IntervalEstimate, compute_task_weights, decide_verdicts, estimate_effect
from heeded.stats.pairing import estimate_median_ratio
from heeded.stats.records import InferenceScope, IntervalMethod, MetricType
from heeded.stats.tables import FloatArray, IndexArray, TaskSummaries

RAGGED = (0, 0)
"""In place of repeats: each task has from 1 to 10 in each arm."""

ScoreShape = Literal["steady", "noisy", "split", "rubric"]
_CONCENTRATION = {"steady": 50, "noisy": 8, "split": 1}
"""Of the beta distribution of a task's scores. Around 0.5, their standard deviations are 0.07, 0.17 and 0.35."""
_RUBRIC_ITEMS = 5


class Design(NamedTuple):
    metric: MetricType | ScoreShape
    tasks: int
    repeats: tuple[int, int]
    level: float
    """The control's mean rate, or the standard deviation of a trial's log cost."""
    effect: float
    """The mean difference in rate, or the relative change in cost, over all tasks like these."""
    task_spread: float = 0
    effect_spread: float = 0
    """Standard deviations between tasks, on the logit or log scale."""
    carriers: float = 1
    """The share of tasks in which a rate's effect sits. Below 1, the spreads must be 0."""
    strata: int = 1


class Studies(NamedTuple):
    design: Design
    control: TaskSummaries
    treatment: TaskSummaries
    fixed_truth: FloatArray
    costs: tuple[FloatArray, FloatArray] | None = None


class Score(NamedTuple):
    studies: int
    coverage: float
    called: float
    """The share called `helps` or `harms`, with a minimum effect of 0, which lets the most through."""
    helps: float
    """With a minimum effect of 0.1."""


def draw(design: Design, studies: int, seed: int = 0) -> Studies:
    chance = np.random.default_rng([seed, zlib.crc32(repr(tuple(design)).encode())])
    shape, weight = (studies, design.tasks), compute_task_weights(_strata(design))
    task, effect = (chance.normal(0, sd, shape) if sd else 0.0 for sd in (design.task_spread, design.effect_spread))
    first, second = (np.full(shape, count) if count else chance.integers(1, 11, shape) for count in design.repeats)
    if design.metric == "amount":
        change = np.broadcast_to(np.log1p(design.effect) + effect, shape)
        cheap, dear = (
            np.exp(chance.normal(np.expand_dims(centre, -1), design.level, (*shape, count.max())))
            for centre, count in ((task, first), (task + change, second))
        )
        return Studies(design, _cells(cheap, first), _cells(dear, second), np.expm1(change @ weight), (cheap, dear))
    before = np.broadcast_to(expit(_intercept(design.level, design.task_spread) + task), shape)
    spread = float(np.hypot(design.task_spread, design.effect_spread))
    after = expit(_intercept(design.level + design.effect, spread) + task + effect)
    if design.carriers < 1:
        after = before + (chance.random(shape) < design.carriers) * design.effect / design.carriers
    control, treatment = (_rate_cells(design, n, p, chance) for n, p in ((first, before), (second, after)))
    return Studies(design, control, treatment, (after - before) @ weight)


def score(studies: Studies, scope: InferenceScope, method: IntervalMethod = "t") -> Score:
    design = studies.design
    if design.tasks == 1 and studies.costs:
        each = [estimate_median_ratio(a[0], b[0], 0.05, method) for a, b in zip(*studies.costs, strict=True)]
        found = IntervalEstimate(*np.array(each).T)
    else:
        strata = _strata(design)
        kind: MetricType = "amount" if design.metric == "amount" else "rate"
        found = estimate_effect(studies.control, studies.treatment, kind, scope, strata=strata, method=method)
    truth = design.effect if scope == "general" else studies.fixed_truth
    return Score(
        studies=len(found.value),
        coverage=float(np.mean((found.low <= truth + 1e-9) & (truth - 1e-9 <= found.high))),
        called=float(np.isin(decide_verdicts(found, 0), ("helps", "harms")).mean()),
        helps=float(np.mean(decide_verdicts(found, 0.1, design.metric == "amount") == "helps")),
    )


def is_null(design: Design, scope: InferenceScope) -> bool:
    """Effects that cancel over all tasks do not cancel over the few that were drawn."""
    return design.effect == 0 and (scope == "general" or design.effect_spread == 0)


def _strata(design: Design) -> IndexArray:
    return np.arange(design.tasks) % design.strata


@cache
def _intercept(rate: float, spread: float) -> float:
    """The logit around which tasks must vary for their mean rate to be `rate`."""
    nodes, mass = np.polynomial.hermite_e.hermegauss(80)
    return float(brentq(lambda centre: expit(centre + spread * nodes) @ mass / mass.sum() - rate, -30, 30))


def _rate_cells(design: Design, count: IndexArray, mean: FloatArray, chance: np.random.Generator) -> TaskSummaries:
    """Draw passes and failures, or scores with the same mean."""
    if design.metric == "rate":
        return TaskSummaries.from_passes(chance.binomial(count, mean), count)
    means, shape = mean[..., None], (*count.shape, count.max())
    if design.metric == "rubric":
        scores = chance.binomial(_RUBRIC_ITEMS, means, shape) / _RUBRIC_ITEMS
    else:
        concentration = _CONCENTRATION[design.metric]
        scores = chance.beta(means * concentration, (1 - means) * concentration, shape)
    kept = np.arange(shape[-1]) < count[..., None]
    level = (scores * kept).sum(-1) / count
    variance = ((scores - level[..., None]) ** 2 * kept).sum(-1) / np.maximum(count - 1, 1)
    return TaskSummaries(count.astype(float), level, variance, np.zeros_like(level))


def _cells(costs: FloatArray, count: FloatArray) -> TaskSummaries:
    kept = np.arange(costs.shape[-1]) < count[..., None]
    cells = TaskSummaries.from_rows(
        np.repeat(np.arange(count.size), count.ravel().astype(int)), costs[kept], count.size
    )
    return TaskSummaries(*(column.reshape(count.shape) for column in cells))
