"""Generates simulated studies in which the assumed effect is the true one."""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from heeded.stats.intervals import compute_task_weights
from heeded.stats.numerics import apply_logistic, compute_normal_quantiles
from heeded.stats.records import PowerAssumptions
from heeded.stats.tables import FloatArray, IndexArray, TaskSummaries

_POPULATION = 2048
_TASK_SETS = 25
_POOLED_FROM_TASKS, _POOLED_FROM_TRIALS = 20, 500
_POOL_TRIALS, _MIN_POOL_CELLS = 200_000, 5_000
_GOLDEN = (math.sqrt(5) - 1) / 2


def assign_strata(tasks: int, sizes: tuple[int, ...]) -> IndexArray:
    """Assign tasks to strata in proportion to `sizes`, leaving no stratum empty."""
    wanted, counts = tasks * np.array(sizes) / sum(sizes), np.ones(len(sizes), np.intp)
    if len(sizes) == 1:
        return np.zeros(tasks, np.intp)
    for _ in range(tasks - len(sizes)):
        counts[np.argmax(wanted - counts)] += 1
    return np.repeat(np.arange(len(sizes)), counts)


@lru_cache(maxsize=8)
def build_population(
    baseline: float, effect: float, task_spread: float, effect_spread: float
) -> tuple[FloatArray, FloatArray]:
    """Return the control and treatment rates of a large population of tasks like the study's."""
    return _compute_task_rates(
        *_build_normal_lattice(), np.full(_POPULATION, 1 / _POPULATION), baseline, effect, task_spread, effect_spread
    )


def build_rate_sampler(
    assumptions: PowerAssumptions, strata: IndexArray, repeats: int, rng: np.random.Generator
) -> Callable[[int], tuple[TaskSummaries, TaskSummaries]]:
    """Return a function that draws a given number of studies of a rate.

    In the fixed scope, each study's own tasks have the effect.
    """
    assert assumptions.baseline is not None
    shape, tasks = (
        (assumptions.baseline, assumptions.effect, assumptions.task_spread, assumptions.effect_spread),
        len(strata),
    )
    fixed = assumptions.scope == "fixed" or tasks == 1
    if fixed:
        difficulty, response = rng.standard_normal((2, _TASK_SETS, tasks))
        before, after = _compute_task_rates(difficulty, response, compute_task_weights(strata), *shape)
    else:
        before, after = build_population(*shape)

    def cells(rates: FloatArray) -> TaskSummaries:
        if assumptions.score_sd is None:
            return TaskSummaries.from_passes(rng.binomial(repeats, rates), repeats)
        # Beta scores, whose variance is the same share of that of a pass or failure in every task and arm.
        share = np.clip(assumptions.score_sd**2 / max(float(np.mean(before * (1 - before))), 1e-9), 1e-6, 0.999)
        means, concentration = np.clip(rates, 1e-6, 1 - 1e-6)[..., None], 1 / share - 1
        return TaskSummaries.from_scores(
            rng.beta(means * concentration, (1 - means) * concentration, (*rates.shape, repeats))
        )

    def draw(count: int) -> tuple[TaskSummaries, TaskSummaries]:
        picks = rng.integers(len(before), size=count if fixed else (count, tasks))
        return cells(before[picks]), cells(after[picks])

    return draw


def draw_amounts(
    assumptions: PowerAssumptions, strata: IndexArray, repeats: int, count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Draw log-normal trials by study, task and repeat. A task's own level cancels in its ratio, so none is drawn."""
    ratios = _draw_ratios(assumptions, strata, count, rng)
    control, treatment = rng.lognormal(0, _compute_log_spread(assumptions), (2, count, len(strata), repeats))
    return control, treatment * ratios[..., None]


def build_amount_sampler(
    assumptions: PowerAssumptions, strata: IndexArray, repeats: int, rng: np.random.Generator
) -> Callable[[int], tuple[TaskSummaries, TaskSummaries]]:
    """Return a function that draws a given number of studies of an amount.

    Large studies pick task summaries from a pool instead of drawing every trial.
    """

    def afresh(count: int) -> tuple[TaskSummaries, TaskSummaries]:
        control, treatment = draw_amounts(assumptions, strata, repeats, count, rng)
        return TaskSummaries.from_amounts(control), TaskSummaries.from_amounts(treatment)

    if len(strata) < _POOLED_FROM_TASKS or len(strata) * repeats < _POOLED_FROM_TRIALS:
        return afresh
    pool = _build_pool(_compute_log_spread(assumptions), repeats, assumptions.seed)

    def from_pool(count: int) -> tuple[TaskSummaries, TaskSummaries]:
        # Both arms pick from one pool, so that its own chance mean cancels.
        control, alike = map(pool.take, rng.integers(len(pool.mean), size=(2, count, len(strata))))
        ratios = _draw_ratios(assumptions, strata, count, rng)
        return control, alike._replace(mean=alike.mean * ratios, variance=alike.variance * ratios**2)

    return from_pool


@lru_cache(maxsize=16)
def _build_pool(spread: float, repeats: int, seed: int) -> TaskSummaries:
    cells = max(_POOL_TRIALS // repeats, _MIN_POOL_CELLS)
    return TaskSummaries.from_amounts(np.random.default_rng([seed, repeats]).lognormal(0, spread, (cells, repeats)))


def _draw_ratios(assumptions: PowerAssumptions, strata: IndexArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Draw each task's true ratio of treatment to control."""
    response = assumptions.effect_spread * rng.standard_normal((count, len(strata)))
    if assumptions.scope == "fixed" or len(strata) == 1:
        response -= (response * compute_task_weights(strata)).sum(-1, keepdims=True)
    return (1 + assumptions.effect) * np.exp(response)


def _compute_log_spread(assumptions: PowerAssumptions) -> float:
    assert assumptions.variation is not None
    return math.sqrt(math.log1p(assumptions.variation**2))


@cache
def _build_normal_lattice() -> tuple[FloatArray, FloatArray]:
    """Return a lattice over two normal variables, which covers them more evenly than random draws do."""
    steps = np.arange(_POPULATION) + 0.5
    normals = compute_normal_quantiles(steps / _POPULATION)
    return normals, normals[np.argsort(np.argsort(steps * _GOLDEN % 1))]


def _compute_task_rates(
    difficulty: FloatArray,
    response: FloatArray,
    weight: FloatArray,
    baseline: float,
    effect: float,
    task_spread: float,
    effect_spread: float,
) -> tuple[FloatArray, FloatArray]:
    logits = task_spread * difficulty
    return _shift_to_mean(logits, weight, baseline), _shift_to_mean(
        logits + effect_spread * response, weight, baseline + effect
    )


def _shift_to_mean(logits: FloatArray, weight: FloatArray, mean: float) -> FloatArray:
    """Return rates with the given mean.

    Spread on the logit scale pulls the mean towards a half, so this searches for the shift that restores it.
    """
    if not 0 < mean < 1 or not logits.any():
        return np.full_like(logits, min(max(mean, 0), 1))
    shift, step = np.zeros((*logits.shape[:-1], 1)), float(np.abs(logits).max()) + 20
    for _ in range(26):
        step /= 2
        shift += np.where((apply_logistic(logits + shift) * weight).sum(-1, keepdims=True) < mean, step, -step)
    rates: FloatArray = apply_logistic(logits + shift)
    return rates
