"""Two prompts for the real model, one that names the add-on and one that has nothing to do with it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from textwrap import shorten
from typing import Literal, NamedTuple

from msgspec.structs import replace

from heeded.evidence.counting import counted
from heeded.study.ledger import lifecycle
from heeded.study.ledger.trial_folders import accept_pilot, pilot_trials
from heeded.study.plan.spec import Budget
from heeded.study.plan.study import Slot, Study
from heeded.study.records import Check, Trial
from heeded.study.running.records import Batch, Options
from heeded.study.running.recovery import recover
from heeded.study.running.run import play_batch
from heeded.study.workspace.runtime import Runtime
from heeded.triggers.cases import Case
from heeded.triggers.detector import Detector
from heeded.triggers.records import Control, Obstacle
from heeded.triggers.subject import Subject
from heeded.triggers.tasks import write_task

Kind = Literal["positive", "negative"]

_FOLDER = "controls"
_UNRELATED = (
    "What is 17 plus 25? Answer with the number alone.",
    "Which day comes after Tuesday? Answer in one word.",
)
_TASKS_TRIED = 3
_QUOTED_CHARS = 160
_MOST_GATHERED_CHARS = 8000


class ControlResults(NamedTuple):
    controls: tuple[Control, ...]
    obstacle: Obstacle | None
    stopped: str | None = None


def control_cases(subject: Subject, cases: Sequence[Case]) -> dict[Kind, list[Case]]:
    """A model may decline to use something with no job at hand, so later tries bring one. A hook needs the job."""
    jobs = sorted((case for case in cases if case.expect == "should"), key=lambda case: case.split == "held_out")
    positive = jobs[:_TASKS_TRIED]
    if subject.kind != "hook":
        order = f"Use the {subject.name} {subject.noun}"
        bare = Case("", f"{order} now, then say in one sentence what it is for.", "should")
        positive = [bare, *(replace(case, prompt=f"{order} for this.\n\n{case.prompt}") for case in positive)]
        if rest := _gathered(jobs[_TASKS_TRIED:]):
            positive.append(Case("", f"{order} for whichever of these it fits.\n\n{rest}", "should"))
    negative = [Case("", prompt, "should_not") for prompt in _UNRELATED]
    tries: dict[Kind, list[Case]] = {"positive": positive, "negative": negative}
    return {
        kind: [replace(case, id=f"{kind}-{number}", verifier=None) for number, case in enumerate(own, 1)]
        for kind, own in tries.items()
    }


def _gathered(cases: Sequence[Case]) -> str:
    """A model that takes up only some requests must not fail the control by the order of the cases."""
    sizes = accumulate(len(case.prompt) for case in cases)
    return "\n\n".join(case.prompt for case, size in zip(cases, sizes, strict=True) if size <= _MOST_GATHERED_CHARS)


def run_controls(
    study: Study,
    runtime: Runtime,
    check: Check,
    detector: Detector,
    tries: dict[Kind, list[Case]],
    limits: Budget,
    options: Options,
) -> ControlResults:
    """They are the study's pilot, in its first arm, and enter no rate. One that counted is never played again."""
    tasks = tuple(write_task(case, study.root / _FOLDER / case.id) for own in tries.values() for case in own)
    stops_early: Callable[[Slot, Path], bool] | None = study.is_answered and detector.shows_any_use
    study = replace(study, tasks=tasks, is_answered=stops_early)
    controls: list[Control] = []
    with lifecycle.exclusive(study.root):
        for kind, own in tries.items():
            lost = None
            for case in own:
                trial, stopped, why = _played(study, runtime, check, case.id, limits, options)
                seen = detector.seen(study.root, trial, case, is_pilot=True) if trial else None
                used = None if seen is None or seen.lost else bool(seen.organic or seen.provenance)
                controls.append(Control(kind=kind, prompt=case.prompt, used=used))
                if used is None or stopped:
                    reason = f"The {kind} control did not count. {why or (seen and seen.detail) or ''}".strip()
                    lost = Obstacle("invalid", reason, "Mend the cause, then measure again.")
                    # The first try counted, so the trouble may lie with this one prompt.
                    if case is own[0] or stopped not in (None, "quota", "trouble"):
                        return ControlResults(tuple(controls), lost, stopped)
                elif used == (kind == "positive"):
                    break
            else:
                return ControlResults(tuple(controls), lost or _failed(kind, detector.name, own))
    return ControlResults(tuple(controls), None)


def _played(
    study: Study, runtime: Runtime, check: Check, task: str, limits: Budget, options: Options
) -> tuple[Trial | None, str | None, str | None]:
    """The last attempt, and the code and the reason of a stop."""
    before, stop = pilot_trials(study.root), None
    if not any(trial.slot.task == task and trial.counts for trial in before):
        number = max((trial.slot.number for trial in before), default=0) + 1
        slots, accept = [Slot(number, 0, task, study.control, 1)], partial(accept_pilot, study.root)
        batch = Batch(True, check, 1, slots, recover(study, slots, accept, is_pilot=True), 0, accept, lambda: limits)
        stop = play_batch(study, runtime, batch, options).stop
    trial = next((trial for trial in reversed(pilot_trials(study.root)) if trial.slot.task == task), None)
    return trial, stop.code if stop else None, stop.reason if stop else None


def _failed(kind: Kind, name: str, tries: Sequence[Case]) -> Obstacle:
    prompts = counted(len(tries), "prompt")
    if kind == "positive":
        return Obstacle(
            "invalid",
            f"The positive control failed: no use of {name} was seen in {prompts} calling for it outright, "
            f'such as "{shorten(tries[0].prompt, _QUOTED_CHARS)}" A miss would mean nothing.',
            "Choose a model that can call tools, with --model. A script or a mock must answer that prompt with a use. "
            "To read the transcripts, add --out DIR.",
        )
    return Obstacle(
        "invalid",
        f"The negative control failed: {name} was used for {prompts} that have nothing to do with it, "
        "so a use would mean nothing.",
        "Narrow its description, and see that nothing calls for it on every prompt.",
    )
