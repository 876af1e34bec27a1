"""Run a trigger measurement from start to end: for each agent the free checks, controls, trials and rates.

The controls show that a use and a miss can both be seen. The positive control calls for the add-on, and the negative
control has nothing to do with it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from textwrap import shorten
from typing import Literal, NamedTuple

from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.kind import STEPS_AFTER_STOP, TriggerKind, TriggerSummary, apply_obstacle
from heeded.study.kinds.trigger.plan import (
    RefusedMeasurement,
    TriggerPlan,
    TriggerQuestion,
    WrittenMeasurement,
    reopen_measurement,
    write_case_task,
    write_measurement,
)
from heeded.study.kinds.trigger.rates import UseDetector, judge_gate
from heeded.study.kinds.trigger.records import (
    StoppedCase,
    TriggerAgentResult,
    TriggerControl,
    TriggerMeasurement,
    TriggerObstacle,
)
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.ledger.dataset import read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.runner.records import RunOptions, RunOutcome
from heeded.study.runner.spending import read_total_spending
from heeded.study.runner.trial_runner import PilotPlan, TrialRunner
from heeded.study.spec.budget import FALLBACK_CHARGE_NOTE, describe_budget, format_unpriced_note, has_price
from heeded.study.spec.loading import MAX_TRIALS
from heeded.study.spec.records import StudyCheck, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, Study, StudyBudget
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

ControlKind = Literal["positive", "negative"]

_CONTROLS_FOLDER = "controls"
_UNRELATED_PROMPTS = (
    "What is 17 plus 25? Answer with the number alone.",
    "Which day comes after Tuesday? Answer in one word.",
)
_TASKS_TRIED = 3
_QUOTED_CHARS = 160
_MAX_JOINED_CHARS = 8000


class ControlResults(NamedTuple):
    controls: tuple[TriggerControl, ...]
    obstacle: TriggerObstacle | None
    stopped: str | None = None


def build_control_cases(subject: TriggerSubject, cases: Sequence[TriggerCase]) -> dict[ControlKind, list[TriggerCase]]:
    """Build the prompts to try for each control, in order.

    A model may decline to use an add-on without a job to do, so later prompts include one. For a hook, only the jobs
    are tried.
    """
    jobs = sorted((case for case in cases if case.expect == "should"), key=lambda case: case.split == "held_out")
    positive = jobs[:_TASKS_TRIED]
    if subject.kind != "hook":
        order = f"Use the {subject.name} {subject.noun}"
        bare = TriggerCase("", f"{order} now, then say in one sentence what it is for.", "should")
        positive = [bare, *(replace(case, prompt=f"{order} for this.\n\n{case.prompt}") for case in positive)]
        rest = _join_prompts(jobs[_TASKS_TRIED:])
        if rest:
            positive.append(TriggerCase("", f"{order} for whichever of these it fits.\n\n{rest}", "should"))
    negative = [TriggerCase("", prompt, "should_not") for prompt in _UNRELATED_PROMPTS]
    tries: dict[ControlKind, list[TriggerCase]] = {"positive": positive, "negative": negative}
    return {
        kind: [replace(case, id=f"{kind}-{number}", verifier=None) for number, case in enumerate(own, 1)]
        for kind, own in tries.items()
    }


def _join_prompts(cases: Sequence[TriggerCase]) -> str:
    """Join the remaining prompts, so that the order of cases cannot fail a model that accepts only some requests."""
    sizes = accumulate(len(case.prompt) for case in cases)
    return "\n\n".join(case.prompt for case, size in zip(cases, sizes, strict=True) if size <= _MAX_JOINED_CHARS)


def run_controls(
    run_pilot: Callable[[PilotPlan], tuple[RunOutcome, list[TrialRecord]]],
    study: Study,
    check: StudyCheck,
    detector: UseDetector,
    tries: dict[ControlKind, list[TriggerCase]],
    budget: StudyBudget,
) -> ControlResults:
    """Run the controls as pilots of the study, in its first arm. They enter no rate.

    A control trial that counted is never run again.
    """
    folder = study.root / _CONTROLS_FOLDER
    tasks = tuple(write_case_task(case, folder / case.id) for cases in tries.values() for case in cases)
    controls: list[TriggerControl] = []
    for kind, kind_cases in tries.items():
        lost = None
        for case in kind_cases:
            outcome, _ = run_pilot(PilotPlan(check, budget, partial(_build_control_slots, study, case.id), tasks))
            stopped, why = (outcome.stop.code, outcome.stop.reason) if outcome.stop else (None, None)
            attempts = [trial for trial in read_pilot_trials(study.root) if trial.slot.task == case.id]
            seen = detector.read_trial(study.root, attempts[-1], case, is_pilot=True) if attempts else None
            used = None if seen is None or seen.lost else bool(seen.organic or seen.provenance)
            controls.append(TriggerControl(kind=kind, prompt=case.prompt, used=used))
            if used is None or stopped:
                reason = f"The {kind} control did not count. {why or (seen and seen.detail) or ''}".strip()
                lost = TriggerObstacle("invalid", reason, "Fix the cause, then measure again.")
                # If the first try counted, the error may lie with this one prompt.
                if case is kind_cases[0] or stopped not in (None, "quota", "trouble"):
                    return ControlResults(tuple(controls), lost, stopped)
            elif used == (kind == "positive"):
                break
        else:
            return ControlResults(tuple(controls), lost or _build_control_failure(kind, detector.name, kind_cases))
    return ControlResults(tuple(controls), None)


def _build_control_slots(study: Study, task: str, earlier: Sequence[TrialRecord]) -> list[ScheduleSlot]:
    has_counted = any(trial.slot.task == task and trial.counts for trial in earlier)
    return [] if has_counted else [ScheduleSlot(1, 0, task, study.control, 1)]


def _build_control_failure(kind: ControlKind, name: str, tries: Sequence[TriggerCase]) -> TriggerObstacle:
    prompts = pluralize(len(tries), "prompt")
    if kind == "positive":
        return TriggerObstacle(
            "invalid",
            f"The positive control failed: no use of {name} was seen in {prompts} calling for it outright, "
            f'such as "{shorten(tries[0].prompt, _QUOTED_CHARS)}" A miss would mean nothing.',
            "Choose a model that can call tools, with --model. A script or a mock must answer that prompt with a use. "
            "To read the transcripts, add --out DIR.",
        )
    return TriggerObstacle(
        "invalid",
        f"The negative control failed: {name} was used for {prompts} that have nothing to do with it, "
        "so a use would mean nothing.",
        "Narrow its description, and see that nothing calls for it on every prompt.",
    )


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
