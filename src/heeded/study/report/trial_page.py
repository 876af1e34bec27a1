"""The data for the web view's trial page: what the agent said, did and changed. All text is redacted."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.document import Document
from heeded.model.calls import FileOrShellCall, Result, ShellCall
from heeded.model.events import Activation, ActorEvents, McpCall, Prompt, ToolRun, TurnEnd
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.run_analysis.attribution import CallAttributor
from heeded.run_analysis.skill_folders import DiskContext
from heeded.store.results import KnownStudyFolder
from heeded.study.folder import DIFF, FIRST_REQUEST, STDERR, STDOUT, TRANSCRIPT, VERIFIER_LOG
from heeded.study.ledger.dataset import read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.report.study_page import has_ended
from heeded.study.report.trial_details import build_facts_document, iter_trial_facts, load_trial_details
from heeded.study.spec.records import TrialEnding
from heeded.study.spec.schema import COMMAND_AGENT, ScheduleSlot, is_scripted
from heeded.study.trial.transcripts import load_transcript_disk, read_saved_actors
from heeded.util.errors import HeededError
from heeded.util.redaction import redact

_MAX_STEPS, _MAX_FILES = 400, 12
_STEP_CHARS, _FILE_CHARS = 3000, 100_000
_REDACTION_MARGIN = 4000
"""How far to read past a cut, so that a secret which spans the cut is still recognised and redacted."""


class TranscriptStep(Struct, frozen=True, kw_only=True):
    what: str
    text: str
    subagent: bool = False
    status: str | None = None
    output: str = ""


class EvidenceFile(Struct, frozen=True):
    name: str
    text: str
    whole: bool


class TrialPage(Struct, frozen=True, kw_only=True):
    study: str
    trial: str
    slot: ScheduleSlot
    ending: TrialEnding
    scripted: bool
    folder: str
    facts: list[tuple[str, str]]
    other_attempts: list[str]
    altered: list[str]
    """Files that are missing or changed. They are not shown."""
    transcript: list[TranscriptStep]
    left_out: int
    diff: EvidenceFile | None
    files: list[EvidenceFile]

    def build_facts(self) -> Document:
        return build_facts_document(self.facts)


class _CallCollector(CallAttributor):
    def __init__(self, disk: DiskContext) -> None:
        super().__init__(disk)
        self.calls: list[tuple[ActorEvents, FileOrShellCall, Result]] = []

    def __call__(self, track: ActorEvents, call: FileOrShellCall, result: Result) -> None:
        self.calls.append((track, call, result))
        super().__call__(track, call, result)


def load_trial_page(known: KnownStudyFolder, trial_name: str) -> TrialPage:
    ledger = read_ledger(known.path)
    if not has_ended(ledger):
        raise HeededError("Trials open once the study has ended. To see how far it is: heeded study status DIR")
    shown = load_trial_details(known.path, trial_name)
    folder, (registration, _) = Path(shown.folder), read_registration(ledger)
    sound = [name for name in shown.files if name not in shown.altered and _is_inside_folder(folder, name)]
    history = [name for name in sound if name.startswith(f"{TRANSCRIPT}/")]
    steps = list[TranscriptStep]()
    is_sound = len(history) == sum(name.startswith(f"{TRANSCRIPT}/") for name in shown.files)
    if history and is_sound and shown.agent and shown.agent.name != COMMAND_AGENT:
        steps = list(_iter_transcript_steps(get_agent(shown.agent.name), folder / TRANSCRIPT))
    logs = [name for name in (STDOUT, STDERR, VERIFIER_LOG, FIRST_REQUEST) if name in sound]
    logs += [name for name in history if name.endswith((".jsonl", ".json"))][:_MAX_FILES]
    return TrialPage(
        study=known.id,
        trial=shown.trial,
        slot=shown.slot,
        ending=shown.ending,
        scripted=bool(registration and is_scripted(registration.spec)),
        folder=shown.folder,
        facts=[(label, redact(text)) for label, text in iter_trial_facts(shown) if label != "attempts"],
        other_attempts=shown.other_attempts,
        altered=shown.altered,
        transcript=steps[:_MAX_STEPS],
        left_out=max(0, len(steps) - _MAX_STEPS),
        diff=_read_evidence_file(folder, DIFF) if DIFF in sound else None,
        files=[kept for name in logs if (kept := _read_evidence_file(folder, name)).text],
    )


def _is_inside_folder(folder: Path, name: str) -> bool:
    """Return whether the file is inside the folder.

    A study may come from someone else, and its record may name any path.
    """
    return (folder / name).resolve().is_relative_to(folder.resolve())


def _read_evidence_file(folder: Path, name: str) -> EvidenceFile:
    with (folder / name).open(encoding="utf-8", errors="replace") as file:
        text = file.read(_FILE_CHARS + _REDACTION_MARGIN)
    return EvidenceFile(name, redact(text)[:_FILE_CHARS], len(text) <= _FILE_CHARS)


def _redact_and_truncate(text: str) -> str:
    return redact(text[: _STEP_CHARS + _REDACTION_MARGIN])[:_STEP_CHARS].strip() + "…" * (len(text) > _STEP_CHARS)


def _iter_transcript_steps(agent: Agent, transcript_folder: Path) -> Iterator[TranscriptStep]:
    """Yield the steps of a transcript, read with the same reader as history. The main actor comes first."""
    collector, reader = _CallCollector(load_transcript_disk(transcript_folder)), agent.file_reader("transcript")
    actors = read_saved_actors(agent, transcript_folder, collector)
    for source, track, _ in sorted(actors, key=lambda each: each.track.actor != MAIN_ACTOR):
        found = [(call.line, *_describe_call(call, result)) for own, call, result in collector.calls if own is track]
        taken = {line for line, *_ in found}
        for event in track.events:
            if isinstance(event, Prompt | TurnEnd) and reader:
                with suppress(Exception):  # Not every record that ends a turn has text.
                    quote = reader.quote(reader.record(source, event.line))
                    if quote:
                        found.append((event.line, "prompt" if isinstance(event, Prompt) else "reply", quote, None, ""))
            elif isinstance(event, Activation) and event.line not in taken:
                found.append((event.line, "loaded", event.name, event.status, ""))
            elif isinstance(event, McpCall) and not isinstance(event, ToolRun):
                found.append((event.line, "called", f"{event.server}: {event.tool}", event.status, ""))
        for _line, what, text, status, output in sorted(found, key=lambda each: each[0]):
            yield TranscriptStep(
                what=what,
                text=_redact_and_truncate(text),
                subagent=track.actor != MAIN_ACTOR,
                status=status,
                output=_redact_and_truncate(output),
            )


def _describe_call(call: FileOrShellCall, result: Result) -> tuple[str, str, str | None, str]:
    status = result.status if result.recorded else None
    if isinstance(call, ShellCall):
        return "ran", call.command_line, status, result.output()
    return "read" if call.action == "read" else "wrote", call.path, status, result.output()
