"""Run a trigger measurement from start to end: for each agent the free checks, controls, trials and rates."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.study.kinds.trigger.controls import build_control_cases, run_controls
from heeded.study.kinds.trigger.kind import STEPS_AFTER_STOP, TriggerKind, TriggerSummary, apply_obstacle
from heeded.study.kinds.trigger.plan import TriggerPlan, TriggerQuestion
from heeded.study.kinds.trigger.rates import judge_gate
from heeded.study.kinds.trigger.records import (
    StoppedCase,
    TriggerAgentResult,
    TriggerMeasurement,
)
from heeded.study.kinds.trigger.writer import (
    RefusedMeasurement,
    WrittenMeasurement,
    reopen_measurement,
    write_measurement,
)
from heeded.study.ledger.dataset import read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.runner.records import RunOptions
from heeded.study.runner.spending import read_total_spending
from heeded.study.runner.trial_runner import TrialRunner
from heeded.study.spec.budget import (
    FALLBACK_CHARGE_NOTE,
    describe_budget,
    format_unpriced_note,
    has_price,
)
from heeded.study.spec.loading import MAX_TRIALS
from heeded.study.spec.schema import StudyBudget
from heeded.util.errors import HeededError

TriggerNotifier = Callable[[str], object]


_SPENDING_STOPS = ("budget", "budget_unknown", "extra_usage")


class _PreparedAgent(NamedTuple):
    plan: TriggerPlan
    measure: Callable[[RunOptions], TriggerAgentResult]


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
    prepared = [_prepare_agent(each, out / each.agent.name, environment, limits, notify) for each in questions]
    agents = tuple(each.measure(options) for each in prepared)
    stopped: dict[str, StoppedCase] = {case.id: case for each in prepared for case in each.plan.stopped}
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
        gate=judge_gate(prepared[0].plan.thresholds, arms, len(stopped)),
        notes=tuple(notes),
    )


def _prepare_agent(
    question: TriggerQuestion, root: Path, environment: UserEnvironment, limits: StudyBudget, notify: TriggerNotifier
) -> _PreparedAgent:
    """Check and register one agent's study, or reopen it. Nothing is spent until `measure` is called."""
    registration, _ = read_registration(read_ledger(root))
    if registration:
        written: WrittenMeasurement | RefusedMeasurement = reopen_measurement(question, root, registration, environment)
    else:
        written = write_measurement(question, root, environment, notify)
    result = TriggerAgentResult(
        agent=question.agent.name,
        version=written.runtime.pin.version if written.runtime else None,
        arms=written.plan.arms,
        scripted=bool(question.model.script),
    )
    if isinstance(written, RefusedMeasurement):
        return _PreparedAgent(written.plan, lambda _: result)
    kind = TriggerKind(written, limits, question.whole_turns, notify)
    runner = TrialRunner(written.study, kind, environment.variables, runtime=written.runtime)
    registration = registration or runner.register().registration
    assert registration, "An arm that fails its check is left out of the study."
    study, check, registered = written.study, registration.check, replace(result, registration=registration.id)

    def measure(options: RunOptions) -> TriggerAgentResult:
        if not registered.scripted:
            _announce_budget(written, kind.budget, limits, notify)
        notify(f"{registered.agent}: running the controls")
        tries = build_control_cases(question.subject, written.cases)
        run_pilot = partial(runner.run_pilot, options=options._replace(progress=None))
        controls, obstacle, stopped = run_controls(run_pilot, study, check, written.detector, tries, kind.budget)
        if obstacle:
            obstacle = replace(obstacle, next=STEPS_AFTER_STOP[stopped]) if stopped in _SPENDING_STOPS else obstacle
            summary = TriggerSummary(apply_obstacle(registered.arms, obstacle), None, stopped)
        else:
            summary = runner.run(options)
        return replace(registered, controls=controls, spend=read_total_spending(study), **summary._asdict())

    return _PreparedAgent(written.plan, measure)


def _announce_budget(
    written: WrittenMeasurement, budget: StudyBudget, limits: StudyBudget, notify: TriggerNotifier
) -> None:
    spec = written.study.spec
    name = spec.agent.name
    notify(f"{name}: the budget is {describe_budget(budget)}. --max-usd, --max-tokens and --max-calls set another.")
    unpriced = sorted(model for model in written.models if not has_price(model, spec.prices))
    if unpriced:
        charge = "" if limits.usd is None else f" {FALLBACK_CHARGE_NOTE}"
        notify(f"{name}: {format_unpriced_note(unpriced)}{charge}")
