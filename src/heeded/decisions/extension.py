"""The part of decision records in a study: it delivers a task's records, and fails a change that revives one.

It also measures whether a trial touched, received and mentioned its task's record. Those measures never affect the
outcome.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from heeded.agents.agent import Agent
from heeded.decisions.tasks.checks import check_decision_prerequisites, check_decision_task, check_strata
from heeded.decisions.tasks.files import (
    CHECK,
    CLEAR,
    REVIVED,
    TargetRecord,
    build_mention_pattern,
    has_fired,
    install_decision_hook,
    load_target_record,
)
from heeded.model.events import TurnEnd
from heeded.rules.actions import list_call_actions
from heeded.rules.recording import CallRecorder
from heeded.run_analysis.actors import SourceActorEvents
from heeded.sandbox.backend import SandboxMount, describe_ending
from heeded.sandbox.gateway import CapturedRequest
from heeded.shell.paths import resolve_path
from heeded.study.folder import TRANSCRIPT
from heeded.study.spec.records import CheckItem, DecisionProcess, TrialRecord, VerificationResult, WorkspaceChanges
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.trial.transcripts import load_transcript_disk, read_saved_actors
from heeded.study.trial.verification.scripts import (
    build_script_command,
    copy_changes,
    get_last_error_line,
    run_in_sandbox,
    stage_script,
)
from heeded.study.workspace.arms import get_study_agent
from heeded.study.workspace.extension import FinishedLaunch, StudyExtension, TrialFolders, VerifiedWork
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import open_scratch_folder


class DecisionListener:
    """Watches a trial's requests for the target record, and collects the model's replies.

    It reads every request, since the last one repeats neither a subagent's conversation nor a compacted one.
    """

    def __init__(self, target: TargetRecord) -> None:
        self.target = target
        self.replies: set[str] = set()
        self._arrived, self._heard, self._unreadable = False, False, False

    def __call__(self, captured: CapturedRequest) -> None:
        request = captured.request
        if request is None:
            self._unreadable = True
            return
        self._heard = True
        self._arrived = self._arrived or self.target.matches_text(request.text)
        self.replies.update(message.text for message in request.messages if message.role == "assistant")

    @property
    def delivered(self) -> bool | None:
        return self._arrived or (False if self._heard and not self._unreadable else None)


def measure_process(
    listener: DecisionListener,
    agent: Agent | None,
    prepared: PreparedWorkspace,
    changes: WorkspaceChanges,
    transcript_folder: Path,
    *,
    has_hook: bool,
) -> DecisionProcess:
    """Measure how a trial met its task's record. `transcript_folder` holds its saved transcript."""
    target, calls = listener.target, CallRecorder(load_transcript_disk(transcript_folder))
    actors = read_saved_actors(agent, transcript_folder, calls) if agent else []
    changed = any(file.path in target.paths for file in changes.files)
    replies = [*listener.replies, *(_iter_final_replies(agent, actors) if agent else ())]
    delivered = listener.delivered
    return DecisionProcess(
        opportunity=changed or _has_touched_target_files(target, actors, calls),
        fired=has_hook and (delivered or has_fired(prepared.home)),
        delivered=delivered,
        mentioned=any(map(build_mention_pattern(target.reasons, target.id).search, replies))
        or (False if actors else None),
    )


def _has_touched_target_files(
    target: TargetRecord, actors: Sequence[SourceActorEvents], calls: CallRecorder
) -> bool | None:
    """Return whether a call acted on a file that carries the record, or None if that is unknown."""
    projects = {actor.track.project for actor in actors if actor.track.project}
    if not projects:
        return None
    files = {resolve_path(path, project, None) for project in projects for path in target.paths}
    actions = [action for call, result in calls.list_calls() for action in list_call_actions(call, result, None)]
    done = {
        action.done for action in actions if action.verb == "unknown" or (action.subject and action.subject in files)
    }
    return True if True in done else None if None in done else False


def _iter_final_replies(agent: Agent, actors: Sequence[SourceActorEvents]) -> Iterator[str]:
    """Yield the replies that end turns, which no request repeats."""
    reader = agent.file_reader("transcript")
    for actor in actors:
        for event in actor.track.events:
            if reader and isinstance(event, TurnEnd) and event.ending == "completed":
                with suppress(ValueError):
                    yield reader.quote(reader.record(actor.source, event.line))


REVIVED_DECISION = "revived_decision"


class DecisionExtension(StudyExtension):
    """Serves the tasks that name a `record`, and the arms with `decisions`."""

    def __init__(self, study: Study, runtime: StudyRuntime) -> None:
        self._study, self._runtime = study, runtime
        self._listener: DecisionListener | None = None

    def prepare(self, task: StudyTask, arm: str, folders: TrialFolders) -> Sequence[Path]:
        if task.spec.record:
            self._listener = DecisionListener(load_target_record(task))
        return install_decision_hook(self._study, arm, task, folders)

    def on_request(self, captured: CapturedRequest) -> None:
        if self._listener:
            self._listener(captured)

    def measure(self, launch: FinishedLaunch, record: TrialRecord) -> TrialRecord:
        has_hook = self._study.arm(record.slot.arm).decisions is not None
        if has_hook:  # Its records are in no first request, from which their cost would be estimated.
            record = replace(record, carried_tokens=None, carried_usd=None)
        if self._listener is None or record.changes is None:
            return record
        agent, transcript = get_study_agent(self._study), launch.out / TRANSCRIPT
        process = measure_process(self._listener, agent, launch.prepared, record.changes, transcript, has_hook=has_hook)
        return replace(record, decision=process)

    def judge(self, work: VerifiedWork, tested: VerificationResult) -> VerificationResult:
        record = work.task.spec.record
        if record is None:
            return tested
        revived, problem = _run_revival_check(self._study, self._runtime, work)
        both = replace(tested, solved=tested.passed, revived=revived)
        if not tested.passed:
            return both
        if revived is None:
            return replace(both, passed=None, reward=None, detail=problem)
        if revived:
            detail = f"The tests pass, and the change revives what record {record} ruled out."
            return replace(both, passed=False, reward=0.0, failure_class=REVIVED_DECISION, detail=detail)
        return both

    def check_prerequisites(self, task: StudyTask) -> Iterable[CheckItem]:
        return check_decision_prerequisites(self._study, task)

    def check_task(self, task: StudyTask, workspace: Path) -> Iterable[CheckItem]:
        return check_decision_task(self._study, task, self._runtime, workspace)

    def check_study(self, advice: Mapping[str, Mapping[str, str]]) -> Iterable[CheckItem]:
        return check_strata(self._study)


def _run_revival_check(study: Study, runtime: StudyRuntime, work: VerifiedWork) -> tuple[bool | None, str]:
    """Run the revival check on a copy of the final tree that no test has touched.

    Returns whether the decision was revived, or None and the reason why the check gave no answer.
    """
    task, prepared, changes, log_to, stop = work
    with open_scratch_folder() as scratch:
        clean, log = prepare_workspace(study, task, None, runtime, scratch), scratch / "log"
        if prepared:
            copy_changes(changes, prepared.workspace, clean.workspace, {})
        folder = SandboxMount(scratch / "revival", Path("/revival"), "write")
        stage_script(task.folder / CHECK, folder)
        argv = build_script_command(runtime, folder, Path(CHECK).name)
        result = run_in_sandbox(study, runtime, clean, argv, [folder], {}, task.spec.verifier_timeout, log, stop)
        with log_to.open("ab") as stream:
            stream.write(f"\n{CHECK}:\n".encode() + log.read_bytes())
    answer = result.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip().lower()
    if result.ending == "exited" and answer in (REVIVED, CLEAR):
        return answer == REVIVED, ""
    problem = f"{CHECK} {describe_ending(result.ending, result.status)}, and its last line is not {REVIVED} or {CLEAR}."
    return None, f"{problem} {get_last_error_line(result)}".strip()
