"""Compare two runs stage by stage. Something counts as a difference only if the sources of both runs can show it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from heeded.agents import OTHER, get_agent, get_stored_agent
from heeded.agents.agent import Ability
from heeded.document import STATUS_STYLES, Document, TableCell, TextStyle
from heeded.document.formatting import format_minute
from heeded.model.records import Resource, Run
from heeded.model.vocabulary import STAGES, RunStage, RunStatus, SourceChannel, StageStatus
from heeded.reports.runs.detail import find_run
from heeded.store import outcomes
from heeded.store.database import HistoryStore
from heeded.store.outcomes import AttemptOutcome

_LATE_STAGES: tuple[RunStage, ...] = ("resources", "execution", "artifacts", "outcome")
_COMPARISON_STYLES: dict[str, TextStyle] = {
    "comparable": "good",
    "partly_comparable": "warning",
    "not_comparable": "bad",
    "different": "strong bad",
}


class ComparedRun(Struct):
    """One run of a comparison. `seconds` is the time from the prompt to the end of the turn, by one clock."""

    id: str
    agent: str
    addon: str
    version: str | None
    status: RunStatus
    task: str | None
    time: datetime | None
    seconds: float | None
    outcomes: list[AttemptOutcome]


class StageComparison(Struct):
    stage: RunStage
    verdict: Literal["same", "different", "masked"]
    left: StageStatus
    right: StageStatus
    note: str | None = None


class RunComparison(Struct):
    """The comparison of two runs.

    `same_task` is null unless both have a task key, and `seconds_apart` unless they share a clock.
    """

    verdict: Literal["comparable", "partly_comparable", "not_comparable"]
    reasons: list[str]
    same_task: bool | None
    first_difference: RunStage | None
    stages: list[StageComparison]
    clocks: Literal["shared", "unsynchronised"]
    seconds_apart: float | None
    left: ComparedRun
    right: ComparedRun


class _RunWithOutcomes(NamedTuple):
    run: Run
    outcomes: list[AttemptOutcome]


def get_source_ability(agent: str, channel: SourceChannel) -> Ability:
    return get_stored_agent(agent).abilities.get(channel) or get_agent(OTHER).abilities.get(channel) or Ability()


def compare_runs(store: HistoryStore, left_id: str, right_id: str) -> RunComparison:
    a, b = find_run(store, left_id), find_run(store, right_id)
    left, right = _summarise_run(store, a), _summarise_run(store, b)
    stages = compare_stages(a, left.outcomes, b, right.outcomes)
    same_task = left.task == right.task if left.task and right.task else None
    obstacles = list(_iter_incomparable_reasons(a, b, same_task))
    limits = list(_iter_partly_comparable_reasons(a, b, same_task, stages))
    shared = a.host == b.host
    return RunComparison(
        verdict="not_comparable" if obstacles else "partly_comparable" if limits else "comparable",
        reasons=obstacles or limits,
        same_task=same_task,
        first_difference=next((s.stage for s in stages if s.verdict == "different" and not obstacles), None),
        stages=stages,
        clocks="shared" if shared else "unsynchronised",
        seconds_apart=(b.time - a.time).total_seconds() if shared and a.time and b.time else None,
        left=left,
        right=right,
    )


def format_comparison_headline(answer: RunComparison) -> tuple[str, str]:
    """Return the verdict and, if the runs can be compared, a sentence on where they first differ."""
    first = f"They first differ at {answer.first_difference}." if answer.first_difference else "No difference is seen."
    return answer.verdict.replace("_", " ").capitalize() + ".", first * (answer.verdict != "not_comparable")


def compare_stages(a: Run, ours: list[AttemptOutcome], b: Run, theirs: list[AttemptOutcome]) -> list[StageComparison]:
    return [_compare_stage(stage, _RunWithOutcomes(a, ours), _RunWithOutcomes(b, theirs)) for stage in STAGES]


def measure_turn_seconds(run: Run) -> float | None:
    start, end = run.stage("request").evidence, run.stage("outcome").evidence
    return (end.time - start.time).total_seconds() if start and start.time and end and end.time else None


def _summarise_run(store: HistoryStore, run: Run) -> ComparedRun:
    task, verified = outcomes.get_task_key(store, run.id), outcomes.list_attempt_outcomes(store, run.attempt)
    return ComparedRun(
        run.id, run.agent, run.addon, run.version, run.status, task, run.time, measure_turn_seconds(run), verified
    )


def _iter_incomparable_reasons(a: Run, b: Run, same_task: bool | None) -> Iterator[str]:
    if (a.kind, a.addon) != (b.kind, b.addon):
        yield f"They are runs of different add-ons: the {a.kind} {a.addon} and the {b.kind} {b.addon}."
    if same_task is False:
        yield "Their task keys differ."


def _iter_partly_comparable_reasons(
    a: Run, b: Run, same_task: bool | None, stages: list[StageComparison]
) -> Iterator[str]:
    if same_task is None:
        yield f"Nothing says that they did the same task. If they did: heeded outcome task KEY {a.id} {b.id}"
    if a.version and b.version and a.version != b.version:
        yield "They used different versions of the add-on."
    uneven = [s.stage for s in stages if s.verdict == "masked" and s.left != s.right]
    if uneven:
        yield f"Only one of them can show: {', '.join(uneven)}."


def _get_comparable_state(run: Run, stage: RunStage) -> StageStatus:
    """Return a stage's state, or `unobservable` if that state rests on seeing nothing and the sources could have missed
    it.
    """
    state = run.stage(stage).state
    if state in ("seen", "failed") or (state == "not_needed" and stage != "offer"):
        return state
    if stage == "instructions" and run.stage("activation").state == "failed":
        return state
    unseen_load = stage == "activation" and run.loaded is None
    return (
        "unobservable"
        if unseen_load or (_may_be_incomplete(run, stage) and run.stage(stage).grade != "observed")
        else state
    )


def _may_be_incomplete(run: Run, stage: RunStage) -> bool:
    """Return whether part of this stage could have gone unrecorded.

    Only a transcript is sure to hold the end of a turn.
    """
    if (
        run.ending == "open"
        and stage in _LATE_STAGES
        and all(account.channel != "transcript" for account in run.accounts)
    ):
        return True
    abilities = (get_source_ability(run.agent, account.channel) for account in run.accounts)
    return all(stage in (*ability.cannot_show, *ability.may_miss) for ability in abilities)


def _compare_stage(stage: RunStage, a: _RunWithOutcomes, b: _RunWithOutcomes) -> StageComparison:
    left, right = _get_comparable_state(a.run, stage), _get_comparable_state(b.run, stage)
    if stage == "outcome" and (verdicts := _pair_verifier_results(a, b)):
        note = next((f"{name}: {x} against {y}" for name, x, y in verdicts if x != y), None)
        if note:
            return StageComparison(stage, "different", left, right, note)
        if "unobservable" in (left, right):
            return StageComparison(stage, "same", left, right, "by their verifiers")
    if "unobservable" in (left, right):
        blind = a.run if left == "unobservable" else b.run
        note = "neither run's sources show it" if left == right else f"the sources of {blind.id} do not show it"
        return StageComparison(stage, "masked", left, right, note)
    if stage in ("resources", "execution") and "not_needed" not in (left, right):
        return _compare_attempts(stage, a.run, b.run)
    note = next(_iter_differences(stage, a.run, b.run), None)
    return StageComparison(stage, "different" if note or left != right else "same", left, right, note)


def _pair_verifier_results(a: _RunWithOutcomes, b: _RunWithOutcomes) -> list[tuple[str, str, str]]:
    theirs = {outcome.verifier.casefold(): outcome.result for outcome in b.outcomes}
    return [
        (o.verifier, o.result, theirs[o.verifier.casefold()]) for o in a.outcomes if o.verifier.casefold() in theirs
    ]


def _iter_differences(stage: RunStage, a: Run, b: Run) -> Iterator[str]:
    """Yield a note if the runs differ in a detail of this stage.

    A detail that is unknown for either run is no difference.
    """
    x, y = a.stage(stage), b.stage(stage)
    known: tuple[str | None, str | None] = None, None
    if stage == "offer" and x.state == y.state:
        known = x.detail, y.detail
    elif stage == "activation":
        known = a.trigger and f"by the {a.trigger}", b.trigger and f"by the {b.trigger}"
    elif stage == "instructions":
        known = a.version and f"version {a.version}", b.version and f"version {b.version}"
    elif stage == "outcome":
        known = (None if a.ending == "open" else a.ending), (None if b.ending == "open" else b.ending)
    if all(known) and known[0] != known[1]:
        yield f"{known[0]} against {known[1]}"


def _find_last_attempts(run: Run, stage: RunStage) -> dict[str, Resource]:
    return {each.path: each for each in run.resources if (each.action == "read") == (stage == "resources")}


def _compare_attempts(stage: RunStage, a: Run, b: Run) -> StageComparison:
    """Compare a stage file by file.

    One recorded difference decides; otherwise one gap in the record masks the stage.
    """
    left, right = a.stage(stage).state, b.stage(stage).state
    ours, theirs = _find_last_attempts(a, stage), _find_last_attempts(b, stage)
    gaps: dict[str, str] = {}
    for path in ours | theirs:
        x, y = ours.get(path), theirs.get(path)
        if x and y:
            unknown = {run.id: f"the result of {path}" for run, each in ((a, x), (b, y)) if _has_unknown_result(each)}
        else:
            unknown = {run.id: f"whether it used {path}" for run in [b if x else a] if _may_be_incomplete(run, stage)}
        gaps |= unknown
        if not unknown and _do_attempts_differ(x, y):
            return StageComparison(
                stage,
                "different",
                left,
                right,
                f"{path}: {_format_attempt_result(x)} against {_format_attempt_result(y)}",
            )
    if not gaps:
        return StageComparison(stage, "same", left, right)
    run, what = next(iter(gaps.items()))
    left, right = "unobservable" if a.id in gaps else left, "unobservable" if b.id in gaps else right
    return StageComparison(stage, "masked", left, right, f"the sources of {run} do not show {what}")


def _do_attempts_differ(x: Resource | None, y: Resource | None) -> bool:
    if not (x and y):
        return True
    codes = x.exit_code, y.exit_code
    # Few sources distinguish a refusal from a failure.
    return (x.status == "ok") != (y.status == "ok") or (None not in codes and codes[0] != codes[1])


def _has_unknown_result(attempt: Resource) -> bool:
    """Return whether a result is unknown.

    Some sources leave a script that outlasts its call unfinished, however it ended.
    """
    return attempt.status == "unfinished" or (attempt.status in ("ok", "unknown") and attempt.grade == "inferred")


def _format_attempt_result(attempt: Resource | None) -> str:
    if attempt is None:
        return "not used"
    return f"exit {attempt.exit_code}" if attempt.exit_code else attempt.status


def build_run_comparison_document(answer: RunComparison) -> Document:
    document = Document()
    verdict, difference = format_comparison_headline(answer)
    document.add_line((verdict, _COMPARISON_STYLES[answer.verdict]), difference and f" {difference}")
    for reason in answer.reasons:
        document.add_item(reason)
    document.add_gap()
    header = "run", "agent", "add-on", "status", "task", "time", "turn took", "verified"
    document.add_table([_format_side_row(answer.left), _format_side_row(answer.right)], header=header, shrink=2)
    if answer.clocks == "unsynchronised":
        document.add_line(("Their times come from different clocks, so only the durations compare.", "muted"), indent=2)
    document.add_heading("Stages")
    rows: list[list[TableCell]] = [
        [s.stage, s.left, s.right, (s.verdict, _COMPARISON_STYLES.get(s.verdict, "muted")), s.note or ""]
        for s in answer.stages
    ]
    document.add_table(rows, header=("", answer.left.id, answer.right.id, "", ""), shrink=4)
    return document


def _format_side_row(side: ComparedRun) -> list[TableCell]:
    return [
        (side.id, "id"),
        side.agent,
        side.addon,
        (side.status, STATUS_STYLES[side.status]),
        side.task or ("-", "muted"),
        format_minute(side.time),
        "unknown" if side.seconds is None else f"{side.seconds:,.1f} s",
        ", ".join(sorted({outcome.result for outcome in side.outcomes})) or ("-", "muted"),
    ]
