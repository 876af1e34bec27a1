"""The trigger measurement as a kind of study.

Its trials end at the first use of the add-on, its first blocks calibrate the budget, and it gives each arm's rates.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from heeded.reports.wording import format_usd
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.plan import WrittenMeasurement
from heeded.study.kinds.trigger.rates import TrialUse, UseDetector, compute_arm_rates, compute_known_mean
from heeded.study.kinds.trigger.records import TriggerArmResult, TriggerCalibration, TriggerObstacle
from heeded.study.ledger.dataset import StudyDataset, read_records
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.lifecycle import RunningStudy, amend_study
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.runner.kind import StudyKind
from heeded.study.runner.records import RunOutcome, RunStop
from heeded.study.spec.budget import DefaultBudget, apply_default_budget, count_total_tokens
from heeded.study.spec.digests import digest_plan
from heeded.study.spec.records import StudyCheck, TrialRecord
from heeded.study.spec.schema import Study, StudyBudget, build_schedule, is_scripted
from heeded.study.trial.recording import TrialPolicy
from heeded.study.workspace.runtime import StudyExtensions
from heeded.util.text import pluralize

_MAX_CONSECUTIVE_PROVIDER_ERRORS = 3
_CALIBRATION_BLOCKS = 3
_HEADROOM = 4
_MIN_CALLS_PER_TRIAL = 5
"""The least to budget for a trial. Calibration trials that ended at once say little about one that does real work."""

_RESUME = "Run the same command again, with the same --out, to go on."
STEPS_AFTER_STOP = {
    "budget": "Go on under a higher --max-calls, --max-tokens or --max-usd, with the same --out.",
    "budget_unknown": "Go on under --max-calls alone, with the same --out.",
    "extra_usage": "Go on with the same --out once the allowance is back, or add --allow-extra-usage to pay.",
    "trouble": f"Fix the cause. {_RESUME}",
    "void": "Fix the cause, then measure again in a new folder.",
}


class TriggerSummary(NamedTuple):
    arms: tuple[TriggerArmResult, ...]
    calibration: TriggerCalibration | None
    stopped: str | None


class TriggerKind(StudyKind[TriggerSummary]):
    """One agent's trigger measurement. `limits` are those that the user gave, and are not part of the plan."""

    max_fruitless_stops = 3

    def __init__(
        self, written: WrittenMeasurement, limits: StudyBudget, whole_turns: bool, notify: Callable[[str], object]
    ) -> None:
        self._written, self._whole_turns, self._notify = written, whole_turns, notify
        self._calibration: TriggerCalibration | None = None
        study = written.study
        self.budget = limits
        if not is_scripted(study.spec):
            self.budget = apply_default_budget(limits, study.spec, len(build_schedule(study)), written.models)

    def check(self, study: Study, variables: Mapping[str, str], extensions: StudyExtensions) -> StudyCheck:
        """Return what the free checks found. They ran while the study was written, since they choose its arms."""
        runtime = self._written.runtime
        return StudyCheck(
            time=datetime.now(UTC),
            digests=digest_plan(study),
            items=(),
            agent=runtime.pin,
            arms=self._written.probes,
            conditions=runtime.conditions,
        )

    def build_policy(self, *, is_pilot: bool) -> TrialPolicy:
        """End a trial at its first organic use, and a control at any use."""
        detector = self._written.detector
        is_answered = detector.shows_any_use if is_pilot else detector.is_answered
        return TrialPolicy(
            is_answered=None if self._whole_turns else is_answered,
            max_consecutive_provider_errors=_MAX_CONSECUTIVE_PROVIDER_ERRORS,
            flags_delivery=False,
        )

    def iter_stages(self, run: RunningStudy) -> Iterator[int]:
        """Run the first blocks, set the budget from them, and run the rest. All of them count."""
        yield _CALIBRATION_BLOCKS
        dataset, _ = read_records(run.dataset.root, with_plan=False)
        first = [trial for trial in dataset.counted.values() if trial.slot.block <= _CALIBRATION_BLOCKS]
        self._calibration = calibrate_budget(first, len(run.registration.schedule), self.budget)
        if dataset.open_slots:
            self._announce(self._calibration)
        if _needs_calibration(self.budget):
            self.budget = _add_control_usage(self.budget, self._calibration, self._written.study)
        yield from super().iter_stages(run)

    def get_budget(self, run: RunningStudy) -> StudyBudget:
        return self.budget

    def summarize(self, study: Study, variables: Mapping[str, str], outcome: RunOutcome) -> TriggerSummary:
        written, stop = self._written, outcome.stop
        dataset, _ = read_records(study.root, with_plan=False)
        if stop or dataset.faults:
            arms = apply_obstacle(written.plan.arms, _build_stop_obstacle(stop, dataset))
        else:
            arms = tuple(score_arm(arm, written.detector, dataset, written.cases) for arm in written.plan.arms)
        return TriggerSummary(arms, self._calibration, stop.code if stop else None)

    def _announce(self, calibration: TriggerCalibration) -> None:
        """Show the forecast, and note it in the ledger unless the last note says the same."""
        root, spec = self._written.study.root, self._written.study.spec
        forecast = _format_forecast(replace(calibration, expected_usd=None) if is_scripted(spec) else calibration)
        note = f"The budget was {forecast}."
        if not any(entry.reason == note for entry in read_ledger(root).find_entries("amended")[-1:]):
            amend_study(root, note, {})
        self._notify(f"{spec.agent.name}: {forecast}")


def score_arm(
    arm: TriggerArmResult, detector: UseDetector, dataset: StudyDataset, cases: Sequence[TriggerCase]
) -> TriggerArmResult:
    """Read an arm's trials from the dataset, and add its rates. An arm that met an obstacle is returned as it is."""
    if arm.status != "measured" or dataset.registration is None:
        return arm
    last = {trial.slot.number: trial for trial in dataset.attempts} | dataset.counted
    by_id = {case.id: (position, case) for position, case in enumerate(cases)}
    slots = sorted((s for s in dataset.registration.schedule if s.arm == arm.arm), key=lambda s: by_id[s.task][0])
    seen = [
        detector.read_trial(dataset.root, trial, by_id[slot.task][1])
        if (trial := last.get(slot.number))
        else TrialUse(by_id[slot.task][1], "not_played")
        for slot in slots
    ]
    return compute_arm_rates(arm, seen)


def apply_obstacle(arms: Sequence[TriggerArmResult], obstacle: TriggerObstacle) -> tuple[TriggerArmResult, ...]:
    return tuple(arm.apply_obstacle(obstacle) if arm.status == "measured" else arm for arm in arms)


def _build_stop_obstacle(stop: RunStop | None, dataset: StudyDataset) -> TriggerObstacle:
    if stop is None:
        return TriggerObstacle("invalid", " ".join(dataset.faults), STEPS_AFTER_STOP["void"])
    planned = len(dataset.registration.schedule) if dataset.registration else 0
    reason = f"The run stopped after {len(dataset.counted):,} of {pluralize(planned, 'trial')}. {stop.reason}"
    return TriggerObstacle("invalid", reason, STEPS_AFTER_STOP.get(stop.code, _RESUME))


def calibrate_budget(trials: Sequence[TrialRecord], planned: int, limits: StudyBudget) -> TriggerCalibration:
    """Forecast the cost of the schedule from its first trials, and set limits unless the user gave some."""
    usd = compute_known_mean([trial.cost_usd for trial in trials])
    sizes = [count_total_tokens(trial.usage) for trial in trials]
    tokens = compute_known_mean(sizes)
    if _needs_calibration(limits):
        calls = _HEADROOM * planned * max([_MIN_CALLS_PER_TRIAL, *(trial.calls or 0 for trial in trials)])
        per_call = [(size or 0) / (trial.calls or 1) for size, trial in zip(sizes, trials, strict=True)]
        limits = replace(limits, calls=calls, tokens=math.ceil(calls * max(per_call)) if tokens else None)
    return TriggerCalibration(
        trials=len(trials),
        expected_usd=None if usd is None else usd * planned,
        expected_tokens=None if tokens is None else round(tokens * planned),
        most_calls=limits.calls,
        most_tokens=limits.tokens,
        most_usd=limits.usd,
    )


def _needs_calibration(limits: StudyBudget) -> bool:
    return limits == StudyBudget() or isinstance(limits, DefaultBudget)


def _add_control_usage(limits: StudyBudget, calibration: TriggerCalibration, study: Study) -> StudyBudget:
    """Raise the calibrated limits by what the controls used, since the meter counts those too."""
    controls, calls, tokens = read_pilot_trials(study.root), calibration.most_calls, calibration.most_tokens
    return replace(
        limits,
        calls=calls and calls + sum(trial.calls or 0 for trial in controls),
        tokens=tokens and tokens + sum(count_total_tokens(trial.usage) or 0 for trial in controls),
    )


def _format_forecast(found: TriggerCalibration) -> str:
    expected = [format_usd(found.expected_usd)] if found.expected_usd is not None else []
    expected += [pluralize(found.expected_tokens, "token")] if found.expected_tokens is not None else []
    most = [format_usd(found.most_usd)] if found.most_usd is not None else []
    most += [
        pluralize(n, unit) for n, unit in ((found.most_calls, "call"), (found.most_tokens, "token")) if n is not None
    ]
    cost = f"about {' and '.join(expected)} in all" if expected else "an unknown cost"
    return f"calibrated on {pluralize(found.trials, 'trial')}: expect {cost}, with a stop at {' or '.join(most)}"
