"""The model behind a power calculation: generates simulated studies in which the assumed effect is the true one, and
fits the model to a pilot.

A pilot gives a metric's level and spread. Its own effect is too noisy to plan with.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from msgspec.structs import replace

from heeded.stats.intervals import ALPHA, compute_task_weights, estimate_noise
from heeded.stats.numerics import apply_logistic, compute_normal_quantiles
from heeded.stats.pairing import PairedArms
from heeded.stats.records import AnalysisPlan, PilotEstimates, PowerAssumptions, TrialData
from heeded.stats.tables import FloatArray, IndexArray, MetricColumn, TaskSummaries, TrialArrays, quote_names
from heeded.util.errors import HeededError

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


MAX_SPREAD = 10
MAX_RATE_EFFECT_SPREAD = 50
"""Large enough to outweigh the largest task spread, for a treatment that flips tasks in both directions."""


def fit_pilot(table: TrialData, plan: AnalysisPlan, planned_repeats: int | None = None) -> PilotEstimates:
    """Estimate a metric's level and spread from a pilot.

    Without `planned_repeats`, every task is taken to have been planned with the most trials that any task has in any
    arm. The first of the plan's cost metrics gives the price of a trial.
    """
    columns = TrialArrays(table, plan)
    if plan.control not in columns.arms:
        raise HeededError(f"The pilot has no arm {plan.control!r}. Name one as control: {quote_names(columns.arms)}.")
    metric, control = columns.read_metric(plan.metric, plan.metric_type), columns.arms.index(plan.control)
    own = PairedArms.from_columns(columns, metric, (control, control), ALPHA, "t")
    _refuse_unusable(own, plan)
    planned = planned_repeats or int(np.bincount(columns.task * len(columns.arms) + columns.arm).max())
    measured = columns.task[(columns.arm == control) & ~np.isnan(metric.measured)]
    short = np.maximum(planned - np.bincount(measured, minlength=len(columns.tasks)), 0)
    pilot = PilotEstimates(
        metric=metric.name,
        metric_type=metric.type,
        control=plan.control,
        tasks=len(own.tasks),
        repeats=planned,
        measured=int(own.control.trials.sum()),
        missing=int(short.sum()),
        short_tasks=columns.get_task_names(np.flatnonzero(short)),
        mean=float((own.control.mean * compute_task_weights(own.strata)).sum().round(12)),
        among_passing=metric.type == "amount" and columns.passed is not None,
        strata=tuple(np.bincount(own.strata).tolist()),
        trial_cost=_compute_trial_cost(columns.read_metric(plan.cost_metrics[0], "amount"))
        if plan.cost_metrics
        else None,
    )
    others = (arm for arm in range(len(columns.arms)) if arm != control)
    pairs = [PairedArms.from_columns(columns, metric, (control, arm), own.alpha, own.method) for arm in others]
    if metric.type == "amount":
        pilot = replace(pilot, variation=_estimate_variation(own.control))
    elif (
        between := _estimate_task_variance(own.control.mean, own.control.variance / own.control.trials, own.control)
    ) is not None:
        pilot = replace(
            pilot, task_spread=_solve_logit_spread(lambda s: build_population(pilot.mean, 0, s, 0)[0], between)
        )
    if metric.type == "rate" and ((metric.compared > 0) & (metric.compared < 1)).any():
        pilot = replace(pilot, score_sd=_estimate_score_sd(own.control, pairs))
    spreads = [spread for pair in pairs if (spread := _estimate_effect_spread(pair, pilot)) is not None]
    return replace(pilot, effect_spread=round(float(np.sqrt(np.mean(np.square(spreads)))), 2) if spreads else None)


def apply_pilot(assumptions: PowerAssumptions, pilot: PilotEstimates) -> PowerAssumptions:
    """Fill in assumptions from a pilot. A stated baseline, variation or SD takes precedence over the pilot's."""
    return replace(
        assumptions,
        metric_type=pilot.metric_type,
        baseline=pilot.mean if assumptions.baseline is None and pilot.metric_type == "rate" else assumptions.baseline,
        variation=pilot.variation if assumptions.variation is None else assumptions.variation,
        score_sd=pilot.score_sd if assumptions.score_sd is None else assumptions.score_sd,
        task_spread=pilot.task_spread or 0.0,
        effect_spread=pilot.effect_spread or 0.0,
    )


def require_pilot_variation(pilot: PilotEstimates) -> float:
    """Return the pilot's variation for deriving a threshold, or raise a `HeededError` if it is unknown or the arm is
    partial.

    Missing trials tend to be the long and expensive ones, so a partial arm understates the spread.
    """
    if pilot.missing:
        raise HeededError(
            f"The pilot's arm {pilot.control!r} is partial, so no threshold is derived from it: {pilot.metric!r} is "
            f"missing for {pilot.missing:,} of its trials ({pilot.repeats:,} a task), "
            f"in {quote_names(pilot.short_tasks)}. "
            "Finish the arm; or, if fewer were planned, say how many with --pilot-repeats."
        )
    if not pilot.variation:
        raise HeededError(
            f"No task in arm {pilot.control!r} has repeats that differ in {pilot.metric!r}, so its noise is unknown. "
            "Run more repeats, or give --mean and --sd."
        )
    return pilot.variation


def _refuse_unusable(own: PairedArms, plan: AnalysisPlan) -> None:
    if not len(own.tasks):
        which = "passing trial" if own.metric.type == "amount" and own.columns.passed is not None else "trial"
        raise HeededError(f"No {which} of arm {plan.control!r} has a value for {plan.metric!r}. Name another metric.")
    if own.metric.type == "amount" and (own.metric.compared < 0).any():
        raise HeededError(f"{plan.metric!r} has negative values, and an amount is compared as a ratio. Correct them.")


def _compute_trial_cost(metric: MetricColumn) -> float | None:
    """Return the mean cost of a trial, including failed trials, since they are paid for too."""
    costs = np.sort(metric.measured[~np.isnan(metric.measured)])
    return float(costs.mean()) if costs.sum() > 0 else None


def _estimate_variation(arm: TaskSummaries) -> float | None:
    arm = arm.take((arm.trials > 1) & (arm.mean > 0))
    return float(np.sqrt(np.average(arm.variance / arm.mean**2, weights=arm.trials - 1))) if arm.mean.size else None


def _estimate_score_sd(control: TaskSummaries, pairs: list[PairedArms]) -> float | None:
    """Estimate a score's SD between repeats.

    Without repeats, all variation in the tasks' differences counts as noise.
    """
    if (control.trials > 1).any():
        variance = np.average(control.variance, weights=control.trials - 1)
    elif spreads := [pair.differences.var(ddof=1) / 2 for pair in pairs if len(pair.tasks) > 1]:
        variance = np.mean(spreads)
    elif len(control.mean) > 1:
        variance = control.mean.var(ddof=1)
    else:
        return None
    return min(round(float(np.sqrt(variance)), 4), 0.5)


def _estimate_task_variance(values: FloatArray, noises: FloatArray, *arms: TaskSummaries) -> float | None:
    """Estimate the variance between tasks, minus what the noise between repeats accounts for."""
    repeated = np.all([arm.trials > 1 for arm in arms], axis=0)
    return max(float(values[repeated].var(ddof=1) - noises[repeated].mean()), 0) if repeated.sum() > 1 else None


def _estimate_effect_spread(pair: PairedArms, pilot: PilotEstimates) -> float | None:
    if pilot.metric_type == "amount":
        pair = pair.select_tasks((pair.control.mean > 0) & (pair.treatment.mean > 0))
    noises = np.add(*estimate_noise(pair.control, pair.treatment, pilot.metric_type))
    between = _estimate_task_variance(pair.differences, noises, pair.control, pair.treatment)
    if between is None:
        return None
    if pilot.metric_type == "amount":
        return min(float(np.sqrt(between)), MAX_SPREAD)
    # A mean rate of exactly 0 or 1 leaves no room for any spread, and a pilot cannot show one.
    edge = 0.5 / pair.treatment.trials.sum()
    effect = float(np.clip(pair.treatment.mean.mean(), edge, 1 - edge)) - pilot.mean
    shape = pilot.mean, effect, pilot.task_spread or 0
    return _solve_logit_spread(lambda s: np.subtract(*build_population(*shape, s)), between, MAX_RATE_EFFECT_SPREAD)


def _solve_logit_spread(rates: Callable[[float], FloatArray], variance: float, most: float = MAX_SPREAD) -> float:
    """Find the spread on the logit scale at which the rates have this variance."""
    low, high = 0.0, float(most)
    while high - low > 0.002:
        middle = (low + high) / 2
        low, high = (middle, high) if rates(middle).var() < variance else (low, middle)
    return round(low, 2)
