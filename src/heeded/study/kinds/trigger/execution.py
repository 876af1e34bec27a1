"""Run a registered trigger measurement: the controls, the calibration that sets the budget, and the other trials.

The positive control calls for the add-on, and the negative control has nothing to do with it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from textwrap import shorten
from typing import Literal, NamedTuple

from msgspec.structs import replace

from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.detector import UseDetector
from heeded.study.kinds.trigger.plan import write_case_task
from heeded.study.kinds.trigger.rates import compute_known_mean
from heeded.study.kinds.trigger.records import TriggerCalibration, TriggerControl, TriggerObstacle
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.ledger import lifecycle
from heeded.study.ledger.dataset import read_records
from heeded.study.ledger.trial_folders import accept_pilot_trial, read_pilot_trials
from heeded.study.runner.records import RunOptions, RunStop, TrialBatch
from heeded.study.runner.run import run_batch
from heeded.study.runner.scheduler import recover_attempts
from heeded.study.spec.budget import DefaultBudget
from heeded.study.spec.records import StudyCheck, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, Study, StudyBudget
from heeded.study.trial.metering import count_total_tokens
from heeded.study.trial.recording import TrialPolicy
from heeded.study.workspace.runtime import StudyRuntime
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
    study: Study,
    runtime: StudyRuntime,
    check: StudyCheck,
    detector: UseDetector,
    tries: dict[ControlKind, list[TriggerCase]],
    limits: StudyBudget,
    options: RunOptions,
    policy: TrialPolicy,
) -> ControlResults:
    """Run the controls as the study's pilot, in its first arm. They enter no rate.

    A control trial that counted is never run again.
    """
    tasks = tuple(
        write_case_task(case, study.root / _CONTROLS_FOLDER / case.id)
        for kind_cases in tries.values()
        for case in kind_cases
    )
    stops_early: Callable[[ScheduleSlot, Path], bool] | None = policy.is_answered and detector.shows_any_use
    study, policy = replace(study, tasks=tasks), replace(policy, is_answered=stops_early)
    controls: list[TriggerControl] = []
    with lifecycle.lock_study_folder(study.root):
        for kind, kind_cases in tries.items():
            lost = None
            for case in kind_cases:
                trial, stopped, why = _run_control_trial(study, runtime, check, case.id, limits, options, policy)
                seen = detector.read_trial(study.root, trial, case, is_pilot=True) if trial else None
                used = None if seen is None or seen.lost else bool(seen.organic or seen.provenance)
                controls.append(TriggerControl(kind=kind, prompt=case.prompt, used=used))
                if used is None or stopped:
                    reason = f"The {kind} control did not count. {why or (seen and seen.detail) or ''}".strip()
                    lost = TriggerObstacle("invalid", reason, "Mend the cause, then measure again.")
                    # The first try counted, so the trouble may lie with this one prompt.
                    if case is kind_cases[0] or stopped not in (None, "quota", "trouble"):
                        return ControlResults(tuple(controls), lost, stopped)
                elif used == (kind == "positive"):
                    break
            else:
                return ControlResults(tuple(controls), lost or _build_control_failure(kind, detector.name, kind_cases))
    return ControlResults(tuple(controls), None)


def _run_control_trial(
    study: Study,
    runtime: StudyRuntime,
    check: StudyCheck,
    task: str,
    limits: StudyBudget,
    options: RunOptions,
    policy: TrialPolicy,
) -> tuple[TrialRecord | None, str | None, str | None]:
    """Run a control unless it has already counted. Return its last attempt, and the code and reason of any stop."""
    before, stop = read_pilot_trials(study.root), None
    if not any(trial.slot.task == task and trial.counts for trial in before):
        number = max((trial.slot.number for trial in before), default=0) + 1
        slots, accept = [ScheduleSlot(number, 0, task, study.control, 1)], partial(accept_pilot_trial, study.root)
        batch = TrialBatch(
            True,
            check,
            1,
            slots,
            recover_attempts(study, slots, accept, is_pilot=True),
            0,
            accept,
            lambda: limits,
            policy,
        )
        stop = run_batch(study, runtime, batch, options).stop
    trial = next((trial for trial in reversed(read_pilot_trials(study.root)) if trial.slot.task == task), None)
    return trial, stop.code if stop else None, stop.reason if stop else None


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


_CALIBRATION_BLOCKS = 3
_HEADROOM = 4
_MIN_CALLS_PER_TRIAL = 5
"""The least to budget for a trial. Calibration trials that ended at once say little about one that does real work."""
_MAX_FRUITLESS_ROUNDS = 3


class TriggerScheduleResult(NamedTuple):
    stop: RunStop | None
    calibration: TriggerCalibration | None


def run_trigger_schedule(
    study: Study,
    runtime: StudyRuntime,
    limits: StudyBudget,
    options: RunOptions,
    announce: Callable[[TriggerCalibration], object],
    policy: TrialPolicy,
) -> TriggerScheduleResult:
    """Run the registered trials. The first blocks calibrate the budget, and count like the others."""
    with lifecycle.open_run(study, runtime.pin) as run:
        recover_attempts(study, run.dataset.open_slots, run.accept, is_pilot=False)
        rounds = _TriggerRounds(study, runtime, run, options, policy)
        stop = rounds.run_due_slots(lambda slot: slot.block <= _CALIBRATION_BLOCKS, limits)
        if stop:
            return TriggerScheduleResult(stop, None)
        dataset, _ = read_records(study.root, with_plan=False)
        first = [trial for trial in dataset.counted.values() if trial.slot.block <= _CALIBRATION_BLOCKS]
        calibration = calibrate_budget(first, len(run.registration.schedule), limits)
        if dataset.open_slots:
            announce(calibration)
        budget = _add_control_usage(limits, calibration, study) if _needs_calibration(limits) else limits
        stop = rounds.run_due_slots(lambda _: True, budget)
        if not stop and not read_records(study.root, with_plan=False)[0].open_slots:
            run.seal()
        return TriggerScheduleResult(stop, calibration)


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


class _TriggerRounds:
    """Runs trials in rounds, and sets aside those that did not count.

    A batch stops at a quota or after repeated errors. One prompt can cause those, so the others still get their turn.
    """

    def __init__(
        self, study: Study, runtime: StudyRuntime, run: lifecycle.RunningStudy, options: RunOptions, policy: TrialPolicy
    ) -> None:
        self._policy = policy
        self._study, self._runtime, self._run, self._options = study, runtime, run, options
        self._set_aside: set[int] = set()
        self._fruitless = 0

    def run_due_slots(self, is_due: Callable[[ScheduleSlot], bool], budget: StudyBudget) -> RunStop | None:
        plan = self._run.registration
        while True:
            data, _ = read_records(self._study.root, with_plan=False)
            slots = [slot for slot in data.open_slots if is_due(slot) and slot.number not in self._set_aside]
            if not slots:
                return None
            batch = TrialBatch(
                False,
                plan.check,
                len(plan.schedule),
                slots,
                data.attempts,
                0,
                self._accept,
                lambda: budget,
                self._policy,
            )
            stop = run_batch(self._study, self._runtime, batch, self._options).stop
            if stop is None or stop.code not in ("quota", "trouble"):
                return stop
            self._fruitless += 1
            if self._fruitless >= _MAX_FRUITLESS_ROUNDS and self._has_untried():
                return stop

    def _has_untried(self) -> bool:
        data, _ = read_records(self._study.root, with_plan=False)
        return any(slot.number not in self._set_aside for slot in data.open_slots)

    def _accept(self, folder: Path) -> TrialRecord:
        trial = self._run.accept(folder)
        if trial.counts:
            self._fruitless = 0
        elif trial.cause not in ("interrupted", "study_budget"):
            self._set_aside.add(trial.slot.number)
        return trial
