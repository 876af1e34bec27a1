"""Run a trigger measurement from start to end: for each agent the free checks, controls, trials and rates."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.reports.wording import format_usd
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.detector import UseDetector
from heeded.study.kinds.trigger.execution import build_control_cases, run_controls, run_trigger_schedule
from heeded.study.kinds.trigger.plan import TriggerQuestion
from heeded.study.kinds.trigger.rates import TrialUse, compute_arm_rates, judge_gate
from heeded.study.kinds.trigger.records import (
    StoppedCase,
    TriggerAgentResult,
    TriggerArmResult,
    TriggerCalibration,
    TriggerMeasurement,
    TriggerObstacle,
)
from heeded.study.kinds.trigger.registration import RegisteredMeasurement, register_measurement
from heeded.study.ledger.dataset import StudyDataset, read_records
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.lifecycle import amend_study
from heeded.study.runner.records import RunOptions, RunStop
from heeded.study.runner.spending import RunSpending, StudyMeter, iter_recorded_calls
from heeded.study.spec.budget import (
    FALLBACK_CHARGE_NOTE,
    apply_default_budget,
    describe_budget,
    format_unpriced_note,
    has_price,
)
from heeded.study.spec.loading import MAX_TRIALS
from heeded.study.spec.schema import Study, StudyBudget, build_schedule
from heeded.study.trial.recording import TrialPolicy
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

TriggerNotifier = Callable[[str], object]

_RESUME = "Run the same command again, with the same --out, to go on."
_SPENDING_STOPS = ("budget", "budget_unknown", "extra_usage")
_STEPS_AFTER_STOP = {
    "budget": "Go on under a higher --max-calls, --max-tokens or --max-usd, with the same --out.",
    "budget_unknown": "Go on under --max-calls alone, with the same --out.",
    "extra_usage": "Go on with the same --out once the allowance is back, or add --allow-extra-usage to pay.",
    "trouble": f"Mend the cause. {_RESUME}",
    "void": "Mend the cause, then measure again in a new folder.",
}


def measure_triggers(
    questions: Sequence[TriggerQuestion],
    out: Path,
    environment: UserEnvironment,
    limits: StudyBudget,
    options: RunOptions,
    notify: TriggerNotifier,
    notes: Sequence[str] = (),
) -> TriggerMeasurement:
    """Measure one question for each agent. Every agent's free checks come before any spending."""
    first = questions[0]
    trials = len(first.cases) * first.repeats
    if trials > MAX_TRIALS:
        raise HeededError(f"That is {trials:,} trials in each arm, and the limit is {MAX_TRIALS:,}. Lower --repeats.")
    registered = [
        register_measurement(question, out / question.agent.name, environment, notify) for question in questions
    ]
    agents = tuple(_measure_agent(*pair, limits, options, notify) for pair in zip(questions, registered, strict=True))
    stopped: dict[str, StoppedCase] = {case.id: case for each in registered for case in each.plan.stopped}
    arms = [arm for agent in agents for arm in agent.arms]
    return TriggerMeasurement(
        status=arms[0].status,
        reason=arms[0].reason,
        next=arms[0].next,
        should=arms[0].should,
        may=arms[0].may,
        should_not=arms[0].should_not,
        addon=first.subject.name,
        kind=first.subject.kind,
        agents=agents,
        stopped_cases=tuple(stopped.values()),
        gate=judge_gate(registered[0].plan.thresholds, arms, len(stopped)),
        notes=tuple(notes),
    )


def _measure_agent(
    question: TriggerQuestion,
    registered: RegisteredMeasurement,
    limits: StudyBudget,
    options: RunOptions,
    notify: TriggerNotifier,
) -> TriggerAgentResult:
    name, (plan, runtime, study, check, registration) = question.agent.name, registered
    version, scripted = runtime.pin.version if runtime else None, bool(question.model.script)
    result = TriggerAgentResult(
        agent=name, version=version, arms=plan.arms, registration=registration, scripted=scripted
    )
    if not (runtime and study and check and plan.detector):
        return result
    cases = [case for case in question.cases if case.id in plan.cases]
    options = options._replace(since=datetime.now(UTC))
    if not scripted:
        asked = {probe.model for probe in check.arms.values() if probe.model}
        charge = "" if limits.usd is None else f" {FALLBACK_CHARGE_NOTE}"
        limits = apply_default_budget(limits, study.spec, len(build_schedule(study)), asked)
        notify(f"{name}: the budget is {describe_budget(limits)}. --max-usd, --max-tokens and --max-calls set another.")
        unpriced = sorted(model for model in asked if not has_price(model, study.spec.prices))
        if unpriced:
            notify(f"{name}: {format_unpriced_note(unpriced)}{charge}")
    notify(f"{name}: running the controls")
    is_answered = None if question.whole_turns else plan.detector.is_answered
    policy = TrialPolicy(is_answered=is_answered, max_consecutive_provider_errors=3, flags_delivery=False)
    tries = build_control_cases(question.subject, cases)
    controls, obstacle, stopped = run_controls(
        study, runtime, check, plan.detector, tries, limits, options._replace(progress=None), policy
    )
    result = replace(result, controls=controls, stopped=stopped, spend=_compute_spend(study))
    if obstacle:
        obstacle = replace(obstacle, next=_STEPS_AFTER_STOP[stopped]) if stopped in _SPENDING_STOPS else obstacle
        return replace(result, arms=_apply_obstacle(plan.arms, obstacle))

    def announce(found: TriggerCalibration) -> None:
        forecast = _format_forecast(replace(found, expected_usd=None) if scripted else found)
        note = f"The budget was {forecast}."
        if not any(entry.reason == note for entry in read_ledger(study.root).find_entries("amended")[-1:]):
            amend_study(study.root, note, {})
        notify(f"{name}: {forecast}")

    stop, calibration = run_trigger_schedule(study, runtime, limits, options, announce, policy)
    dataset, _ = read_records(study.root, with_plan=False)
    result = replace(result, calibration=calibration, spend=_compute_spend(study))
    if stop or dataset.faults:
        return replace(
            result,
            arms=_apply_obstacle(plan.arms, _build_stop_obstacle(stop, dataset)),
            stopped=stop.code if stop else None,
        )
    return replace(result, arms=tuple(score_arm(arm, plan.detector, dataset, cases) for arm in plan.arms))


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


def _apply_obstacle(arms: Iterable[TriggerArmResult], obstacle: TriggerObstacle) -> tuple[TriggerArmResult, ...]:
    return tuple(arm.apply_obstacle(obstacle) if arm.status == "measured" else arm for arm in arms)


def _build_stop_obstacle(stop: RunStop | None, dataset: StudyDataset) -> TriggerObstacle:
    if stop is None:
        return TriggerObstacle("invalid", " ".join(dataset.faults), _STEPS_AFTER_STOP["void"])
    planned = len(dataset.registration.schedule) if dataset.registration else 0
    reason = f"The run stopped after {len(dataset.counted):,} of {pluralize(planned, 'trial')}. {stop.reason}"
    return TriggerObstacle("invalid", reason, _STEPS_AFTER_STOP.get(stop.code, _RESUME))


def _compute_spend(study: Study) -> RunSpending:
    """Add up what the study has spent, including the controls."""
    calls = (call for of_pilots in (True, False) for call in iter_recorded_calls(study, of_pilots=of_pilots))
    return StudyMeter(StudyBudget(), study.spec.prices, calls).spend


def _format_forecast(found: TriggerCalibration) -> str:
    expected = [format_usd(found.expected_usd)] if found.expected_usd is not None else []
    expected += [pluralize(found.expected_tokens, "token")] if found.expected_tokens is not None else []
    most = [format_usd(found.most_usd)] if found.most_usd is not None else []
    most += [
        pluralize(n, unit) for n, unit in ((found.most_calls, "call"), (found.most_tokens, "token")) if n is not None
    ]
    cost = f"about {' and '.join(expected)} in all" if expected else "an unknown cost"
    return f"calibrated on {pluralize(found.trials, 'trial')}: expect {cost}, with a stop at {' or '.join(most)}"
