"""Forecasts a study's power, cost and duration, from its pilot if it has one, or otherwise from stated assumptions."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean

from msgspec.structs import replace

from heeded.reports.wording import format_usd
from heeded.stats.power import ROUGH_ERROR, can_simulate, simulate_power
from heeded.stats.power_model import apply_pilot, fit_pilot
from heeded.stats.records import TARGET_POWER, PowerAssumptions
from heeded.study.spec.budget import compute_planned_budget, count_total_tokens
from heeded.study.spec.metrics import build_analysis_plan, build_trial_table
from heeded.study.spec.records import CheckItem, StudyForecast, TrialRecord, build_warning_item
from heeded.study.spec.schema import Study, is_scripted
from heeded.util.errors import HeededError

_BASELINE, _VARIATION = 0.4, 0.3
_MIN_EFFECT = 0.1
_MIN_PILOT_TRIALS = 10
"""Counted in the control arm.

Fewer trials may well all pass or all fail, which is less informative than the assumption.
"""
_ROUND_SIZES = (10, 15, 20, 30, 40, 50, 60, 80, 100, 120, 150, 200, 300, 500)


def forecast_study(study: Study, pilot: Sequence[TrialRecord]) -> StudyForecast:
    spec, tasks = study.spec, {task.name for task in study.tasks}
    pilot = [trial for trial in pilot if trial.counts and trial.slot.task in tasks and trial.slot.arm in spec.arms]
    trials = len(tasks) * spec.repeats * len(spec.arms)
    power, basis, enough = _estimate_power(study, pilot)
    usd = _extrapolate_total(study, [(trial.slot.arm, trial.cost_usd) for trial in pilot])
    return StudyForecast(
        trials=trials,
        power=power,
        basis=basis,
        usd=0.0 if is_scripted(spec) else usd,
        seconds=_extrapolate_total(study, [(trial.slot.arm, trial.seconds) for trial in pilot]),
        tokens=_extrapolate_total(study, [(trial.slot.arm, count_total_tokens(trial.usage)) for trial in pilot]),
        enough_tasks=enough,
    )


def check_forecast(study: Study, expected: StudyForecast) -> Iterator[CheckItem]:
    """Warn if the study's power is low, or its budget is unlikely to last."""
    if expected.power is not None and expected.power < TARGET_POWER:
        message = f"Power is low, at {expected.power:.0%}: the study may well end inconclusive."
        step = "Add tasks or repeats."
        if expected.enough_tasks:
            step = f"About {expected.enough_tasks:,} tasks would give {TARGET_POWER:.0%}, or fewer with more repeats."
        yield build_warning_item("power", None, message, f"{step} `heeded power` compares designs.")
    most = compute_planned_budget(study.spec, expected.trials).usd
    if most is not None and (expected.usd or 0) > most:
        message = f"The expected cost of {format_usd(expected.usd or 0)} is above the budget of {format_usd(most)}."
        yield build_warning_item("budget", None, message, "Raise budget.usd, or the study will stop unfinished.")
    calls = study.spec.budget.calls
    if calls is not None and calls < expected.trials:
        message = f"The budget of {calls:,} calls is less than one for each of the {expected.trials:,} trials."
        yield build_warning_item("budget", None, message, "Raise budget.calls, or the study will stop unfinished.")


def _extrapolate_total(study: Study, measured: Sequence[tuple[str, float | None]]) -> float | None:
    """Extrapolate a total arm by arm, since one arm may use a more expensive model.

    None unless every arm was measured.
    """
    by_arm = [[value for name, value in measured if name == arm and value is not None] for arm in study.spec.arms]
    return sum(map(fmean, by_arm)) * len(study.tasks) * study.spec.repeats if all(by_arm) else None


def _estimate_power(study: Study, pilot: Sequence[TrialRecord]) -> tuple[float | None, str, int | None]:
    """Return the power, a description of the effect that it assumes, and a sufficient number of tasks if the power is
    low.
    """
    plan = build_analysis_plan(study.spec, study.control)
    strata: Mapping[str, str] = {task.name: task.spec.stratum or "" for task in study.tasks}
    assumptions = PowerAssumptions(
        effect=0,
        min_effect=plan.min_effect,
        metric_type=plan.metric_type or "rate",
        lower_is_better=plan.lower_is_better,
        scope=plan.scope,
        method=plan.method,
        arms=len(study.spec.arms),
        strata=tuple(Counter(strata.values()).values()),
    )
    if sum(trial.slot.arm == study.control for trial in pilot) >= _MIN_PILOT_TRIALS:
        with suppress(HeededError):  # A pilot that measured nothing in the control leaves the assumptions.
            assumptions = apply_pilot(assumptions, fit_pilot(build_trial_table(pilot, study.spec, strata), plan))
    # At the minimum effect itself the estimate falls short of it half the time, whatever the size of the study.
    size, sign = max(2 * plan.min_effect, _MIN_EFFECT), -1 if plan.lower_is_better else 1
    if assumptions.metric_type == "rate":
        source = "an assumed" if assumptions.baseline is None else "the pilot's"
        baseline = _BASELINE if assumptions.baseline is None else assumptions.baseline
        effect = min(max(baseline + sign * size, 0), 1) - baseline
        assumptions = replace(assumptions, baseline=baseline, effect=effect)
        basis = f"a change of {effect * 100:+.0f} points in {plan.metric}, from {source} {baseline:.0%} in the control"
    else:
        source = "the pilot's" if assumptions.variation else "an assumed"
        assumptions = replace(assumptions, variation=assumptions.variation or _VARIATION, effect=max(sign * size, -0.9))
        spread = f"{source} SD of {assumptions.variation:.0%} of its mean"
        basis = f"a change of {assumptions.effect:+.0%} in {plan.metric}, with {spread}"
    try:
        power = simulate_power(assumptions, len(study.tasks), study.spec.repeats, error=ROUGH_ERROR).power
    except HeededError as error:
        return None, str(error), None
    return (
        power,
        basis,
        _find_sufficient_task_count(assumptions, len(study.tasks), study.spec.repeats)
        if power < TARGET_POWER
        else None,
    )


def _find_sufficient_task_count(assumptions: PowerAssumptions, tasks: int, repeats: int) -> int | None:
    if assumptions.bootstraps_tasks:
        return None  # Each simulation would take seconds.
    sizes = [size for size in _ROUND_SIZES if size > tasks and can_simulate(assumptions, size, repeats)]
    at = bisect_left(
        sizes,
        True,
        key=lambda size: simulate_power(assumptions, size, repeats, error=ROUGH_ERROR).power >= TARGET_POWER,
    )
    return sizes[at] if at < len(sizes) else None
