"""One trial to be read through: what the agent said and did, and what it changed. All text is redacted."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from heeded.agents import agent_named
from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.chain.attribution import Attribution
from heeded.chain.skill_folders import Disk
from heeded.evidence.calls import Call, Result, ShellCall
from heeded.evidence.errors import HeededError
from heeded.evidence.events import Activation, McpCall, Prompt, ToolRun, Track, TurnEnd
from heeded.evidence.redaction import redact
from heeded.evidence.vocabulary import MAIN
from heeded.probe.rechecking import read_strands
from heeded.store.study_folders import KnownFolder
from heeded.study.folder import DIFF, FIRST_REQUEST, STDERR, STDOUT, TRANSCRIPT, VERIFIER_LOG
from heeded.study.ledger.dataset import read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.pages.study_page import has_ended
from heeded.study.plan.spec import COMMAND, is_scripted
from heeded.study.plan.study import Slot
from heeded.study.records import Ending
from heeded.study.report.one_trial import facts_of, show_trial
from heeded.study.trial.transcripts import disk_of

_MOST_STEPS, _MOST_FILES = 400, 12
_STEP_CHARS, _FILE_CHARS = 3000, 100_000
_MARGIN = 4000
"""Read past a cut, so that a secret which straddles it is still known by its shape."""


class Moment(Struct, frozen=True, kw_only=True):
    what: str
    text: str
    subagent: bool = False
    status: str | None = None
    output: str = ""


class Kept(Struct, frozen=True):
    name: str
    text: str
    whole: bool


class TrialVisit(Struct, frozen=True, kw_only=True):
    study: str
    trial: str
    slot: Slot
    ending: Ending
    scripted: bool
    folder: str
    facts: list[tuple[str, str]]
    other_attempts: list[str]
    altered: list[str]
    """Files that are missing or changed. They are not shown."""
    transcript: list[Moment]
    left_out: int
    diff: Kept | None
    files: list[Kept]


class _Calls(Attribution):
    def __init__(self, disk: Disk) -> None:
        super().__init__(disk)
        self.calls: list[tuple[Track, Call, Result]] = []

    def __call__(self, track: Track, call: Call, result: Result) -> None:
        self.calls.append((track, call, result))
        super().__call__(track, call, result)


def visit_trial(known: KnownFolder, typed: str) -> TrialVisit:
    if not has_ended(ledger := read_ledger(known.path)):
        raise HeededError("Trials open once the study has ended. To see how far it is: heeded study status DIR")
    shown = show_trial(known.path, typed)
    folder, (registration, _) = Path(shown.folder), read_registration(ledger)
    sound = [name for name in shown.files if name not in shown.altered and _lies_in(folder, name)]
    history = [name for name in sound if name.startswith(f"{TRANSCRIPT}/")]
    moments = list[Moment]()
    is_sound = len(history) == sum(name.startswith(f"{TRANSCRIPT}/") for name in shown.files)
    if history and is_sound and shown.agent and shown.agent.name != COMMAND:
        moments = list(_moments(agent_named(shown.agent.name), folder / TRANSCRIPT))
    logs = [name for name in (STDOUT, STDERR, VERIFIER_LOG, FIRST_REQUEST) if name in sound]
    logs += [name for name in history if name.endswith((".jsonl", ".json"))][:_MOST_FILES]
    return TrialVisit(
        study=known.id,
        trial=shown.trial,
        slot=shown.slot,
        ending=shown.ending,
        scripted=bool(registration and is_scripted(registration.spec)),
        folder=shown.folder,
        facts=[(label, redact(text)) for label, text in facts_of(shown) if label != "attempts"],
        other_attempts=shown.other_attempts,
        altered=shown.altered,
        transcript=moments[:_MOST_STEPS],
        left_out=max(0, len(moments) - _MOST_STEPS),
        diff=_kept(folder, DIFF) if DIFF in sound else None,
        files=[kept for name in logs if (kept := _kept(folder, name)).text],
    )


def _lies_in(folder: Path, name: str) -> bool:
    """A study may come from someone else, and its record may name any path."""
    return (folder / name).resolve().is_relative_to(folder.resolve())


def _kept(folder: Path, name: str) -> Kept:
    with (folder / name).open(encoding="utf-8", errors="replace") as file:
        text = file.read(_FILE_CHARS + _MARGIN)
    return Kept(name, redact(text)[:_FILE_CHARS], len(text) <= _FILE_CHARS)


def _cut(text: str) -> str:
    return redact(text[: _STEP_CHARS + _MARGIN])[:_STEP_CHARS].strip() + "…" * (len(text) > _STEP_CHARS)


def _moments(agent: Agent, kept: Path) -> Iterator[Moment]:
    """By the reader that explains history. The main actor comes first."""
    watching, reader = _Calls(disk_of(kept)), agent.file_reader("transcript")
    strands = read_strands(agent, Environment(kept, kept, parents=False), watching)
    for source, track, _ in sorted(strands, key=lambda strand: strand.track.actor != MAIN):
        found = [(call.line, *_called(call, result)) for own, call, result in watching.calls if own is track]
        taken = {line for line, *_ in found}
        for event in track.events:
            if isinstance(event, Prompt | TurnEnd) and reader:
                with suppress(Exception):  # Not every record that ends a turn has words.
                    if words := reader.quote(reader.record(source, event.line)):
                        found.append((event.line, "prompt" if isinstance(event, Prompt) else "reply", words, None, ""))
            elif isinstance(event, Activation) and event.line not in taken:
                found.append((event.line, "loaded", event.name, event.status, ""))
            elif isinstance(event, McpCall) and not isinstance(event, ToolRun):
                found.append((event.line, "called", f"{event.server}: {event.tool}", event.status, ""))
        for _line, what, text, status, output in sorted(found, key=lambda each: each[0]):
            yield Moment(what=what, text=_cut(text), subagent=track.actor != MAIN, status=status, output=_cut(output))


def _called(call: Call, result: Result) -> tuple[str, str, str | None, str]:
    status = result.status if result.recorded else None
    if isinstance(call, ShellCall):
        return "ran", call.line_of_text, status, result.output()
    return "read" if call.action == "read" else "wrote", call.path, status, result.output()
