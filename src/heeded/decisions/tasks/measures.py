"""Measure whether a trial touched, received and mentioned its task's record. None of this affects its outcome."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from heeded.agents.agent import Agent
from heeded.decisions.tasks.files import TargetRecord, build_mention_pattern, has_fired
from heeded.model.events import TurnEnd
from heeded.rules.actions import list_call_actions
from heeded.rules.timeline import CallRecorder
from heeded.run_analysis.actors import SourceActorEvents
from heeded.sandbox.gateway import CapturedRequest
from heeded.shell.paths import resolve_path
from heeded.study.spec.records import DecisionProcess, WorkspaceChanges
from heeded.study.trial.transcripts import load_transcript_disk, read_saved_actors
from heeded.study.workspace.records import PreparedWorkspace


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
    actions = [action for call, result in calls.calls.values() for action in list_call_actions(call, result, None)]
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
