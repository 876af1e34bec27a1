"""Reads the answers in a transcript, recorded or replayed, with the reader that reads history.

`TranscriptFinder` is the only way from a stored session to a moment, so it is where privacy is enforced.
"""

import os
import re
import tempfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from heeded.addons.worktrees import CheckoutFinder, is_local_path
from heeded.agents import get_stored_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.reading import SourceReading
from heeded.agents.resume import AgentResumer, ModelReply, RecordedAnswer, ResumeError
from heeded.ingest.discovery import inspect_local_disk
from heeded.model.calls import ContextPassage, FileOrShellCall, ToolUse
from heeded.model.events import ActorEvents, Prompt, SessionEvent, Usage
from heeded.model.records import Session, to_datetime
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.rules.recording import CallRecorder, RecordedItem, SessionRecording
from heeded.run_analysis.actors import SourceActorEvents, order_events, pack_event_keys, unpack_keys
from heeded.run_analysis.builder import find_fork_origin
from heeded.run_analysis.skill_folders import DiskContext
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.policy import digest_message, digest_session, find_bar, load_policy
from heeded.store.sessions import find_session_transcripts, load_session_events
from heeded.study.kinds.replay.records import Moment, MomentLabel
from heeded.util.redaction import redact

EXCLUDED = "the privacy settings exclude them"
IMPORTED = "they were imported from another machine"
NO_TRANSCRIPT = "their transcripts are gone, or were never read"
UNREADABLE = "their transcripts cannot be resumed"
ONLY_SUBAGENTS = "only a subagent used it"

_PROMPT_CHARS = 200
_READ_PROMPT_CHARS = 50_000
_PREAMBLE = re.compile(r"\A(?:\s*<([\w-]+)>.*?</\1>)++\s*", re.DOTALL)
"""What a program that wraps the agent puts before the user's own words."""


class MainTranscript(NamedTuple):
    """A main actor's transcript as it was read, with its content."""

    recording: SessionRecording
    reading: SourceReading
    track: ActorEvents


class ReadAnswer(NamedTuple):
    """One answer within its transcript. It has the same form whether it was recorded or replayed."""

    transcript: MainTranscript
    line: int
    end_line: int

    @property
    def events(self) -> list[SessionEvent]:
        """The main actor's events from the answer and its calls' results, such as an `Activation`."""
        return [event for event in self.transcript.track.events if self.line <= event.line <= self.end_line]

    @property
    def calls(self) -> list[FileOrShellCall]:
        """Its calls of the shell and of file tools. Those of a subagent that it started are left out."""
        own = self._select(self.transcript.recording.recorder.items)
        return [item for item, result, _ in own if isinstance(item, FileOrShellCall) and result and not result.relayed]

    @property
    def tool_uses(self) -> list[ToolUse]:
        """Its calls of any tool."""
        own = self._select(self.transcript.recording.recorder.tool_uses)
        return [each.item for each in own if isinstance(each.item, ToolUse)]

    def _select(self, items: Mapping[ActorEvents, Sequence[RecordedItem]]) -> Iterator[RecordedItem]:
        return (each for each in items.get(self.transcript.track, ()) if self.line <= each.item.line <= self.end_line)


def get_resumer(agent: str) -> AgentResumer | None:
    resumer: AgentResumer | None = get_stored_agent(agent).part("resume", "RESUMER")
    return resumer


def _read_main_transcript(agent: str, path: str, session: str | None, disk: DiskContext) -> MainTranscript:
    """Read one session in a transcript, by default the one that it ends with."""
    recording, reader = SessionRecording(CallRecorder(disk)), get_stored_agent(agent).file_reader("transcript")
    assert reader
    try:
        reading = recording.read(reader, path)
        recording.recorder.close()
    except Exception as cause:  # The message may quote the session, so it is left out.
        raise ResumeError(f"its transcript cannot be read ({type(cause).__name__})") from None
    ends = {track.events[-1].line: track.session for track in reading.tracks.values() if track.events}
    recording.add(path, reading, session or ends.get(max(ends, default=0)))
    if recording.main is None:
        raise ResumeError("its transcript holds no message of the main agent")
    return MainTranscript(recording, reading, recording.main)


class ReplyReader:
    """Reads a replayed reply as history would show it. It needs no store, and only the moment's `source`."""

    def __init__(self, environment: UserEnvironment) -> None:
        self._disk = inspect_local_disk(environment)
        self._cut = lru_cache(maxsize=4)(cut_moment)  # A moment's trials are judged one after another.

    def read(self, moment: Moment, reply: ModelReply) -> ReadAnswer:
        """Read the moment's transcript with the reply added to it, or raise a `ResumeError`."""
        before = self._cut(moment.agent, moment.source, moment.answer.line)
        with tempfile.TemporaryDirectory(prefix="heeded-reply-") as folder:
            path = Path(folder, os.path.basename(moment.source).removesuffix(".zst"))
            path.write_bytes(_require_resumer(moment.agent).append_reply(before, reply))
            transcript = _read_main_transcript(moment.agent, str(path), None, self._disk)
        return ReadAnswer(transcript, before.rstrip(b"\n").count(b"\n") + 2, transcript.reading.lines)


def _require_resumer(agent: str) -> AgentResumer:
    resumer = get_resumer(agent)
    if resumer is None:
        raise ResumeError(f"{get_stored_agent(agent).title} cannot resume a copy of a session")
    return resumer


def cut_moment(agent: str, source: str, line: int) -> bytes:
    try:
        return _require_resumer(agent).cut(Path(source), line)
    except OSError as error:
        raise ResumeError(f"its transcript cannot be read ({error.strerror})") from None


class ReplayableSession:
    """A session's main transcript, with the answers that are its own and can be replayed."""

    def __init__(
        self, session: Session, path: str, transcript: MainTranscript, answers: Sequence[RecordedAnswer], keys: bytes
    ) -> None:
        """`keys` are those of the messages that another session had first."""
        self.session, self.path, self.transcript = session, path, transcript
        placed = order_events([SourceActorEvents(path, transcript.track, frozenset(unpack_keys(keys)))])
        keyed = [(event, is_own) for _, event, is_own in placed if isinstance(event, Prompt | Usage)]
        self._prompts = [event for event, is_own in keyed if is_own and isinstance(event, Prompt)]
        copied = (event.line for event, is_own in keyed if not is_own)
        self.copied_until = max(transcript.track.copied_until, max(copied, default=0))
        """The last line that a fork copied. Such history gives its moments in the session that had it first."""
        self.answers = [answer for answer in answers if answer.line > self.copied_until and self.find_turn(answer)]
        self.copied_answers = [answer for answer in answers if answer.line <= self.copied_until]

    def read(self, answer: RecordedAnswer) -> ReadAnswer:
        return ReadAnswer(self.transcript, answer.line, answer.end_line)

    def find_turn(self, answer: RecordedAnswer) -> int:
        """Return the number of an answer's turn, as a run has it."""
        return bisect_right(self._prompts, answer.line, key=lambda prompt: prompt.line)

    def build_moment(self, answer: RecordedAnswer, label: MomentLabel, **fields: Any) -> Moment:
        """Build the moment before an answer. `fields` are those of `Moment` that depend on the add-on."""
        session, turn = self.session, self.find_turn(answer)
        prompt = self._prompts[turn - 1]
        time = next((event.time for event in self.read(answer).events if event.time), prompt.time)
        text = self._requests.get(prompt.line, "")
        # A secret is redacted before the text is cut, since half of one is no longer recognised.
        whole = (text if isinstance(text, str) else text())[:_READ_PROMPT_CHARS]
        words = redact((_PREAMBLE.sub("", whole) or whole)[: 20 * _PROMPT_CHARS]).split()
        return Moment(
            agent=session.agent,
            session=session.id,
            source=self.path,
            project=session.project,
            turn=turn,
            time=to_datetime(time),
            answer=answer,
            label=label,
            prompt=" ".join(words)[:_PROMPT_CHARS],
            **fields,
        )

    @cached_property
    def _requests(self) -> dict[int, Any]:
        items = (each.item for each in self.transcript.recording.recorder.items[self.transcript.track])
        return {item.line: item.text for item in items if isinstance(item, ContextPassage)}


class TranscriptFinder:
    """Opens the stored sessions that may be replayed, and notes why any other is left out."""

    def __init__(self, store: HistoryStore, environment: UserEnvironment) -> None:
        self._store, self._policy, self._disk = store, load_policy(store), inspect_local_disk(environment)
        self._checkouts = CheckoutFinder()
        self._reasons: dict[tuple[str, str], str] = {}

    @property
    def left_out(self) -> dict[str, int]:
        """The value for `FoundMoments.left_out`. No session counts twice."""
        return dict(Counter(self._reasons.values()).most_common())

    def leave_out(self, session: Session, reason: str) -> None:
        self._reasons.setdefault((session.agent, session.id), reason)

    def accepts(self, session: Session) -> bool:
        """Return whether a session may give moments, as far as can be told without reading its transcript."""
        if self.is_private(session):
            self.leave_out(session, EXCLUDED)
        elif get_resumer(session.agent) is None:
            self.leave_out(session, f"{get_stored_agent(session.agent).title} cannot resume a copy of a session")
        elif session.host:
            self.leave_out(session, IMPORTED)
        elif not self._list_transcripts(session):
            self.leave_out(session, NO_TRANSCRIPT)
        else:
            return True
        return False

    def open(self, session: Session) -> ReplayableSession | None:
        """Read a session's main transcript, or return None if the session is left out."""
        if not self.accepts(session):
            return None
        for path, keys in self._list_transcripts(session).items():
            try:
                transcript = _read_main_transcript(session.agent, path, session.id, self._disk)
                if self._holds_private_history(session.agent, transcript):
                    self.leave_out(session, EXCLUDED)
                    return None
                answers = _require_resumer(session.agent).list_answers(Path(path))
            except (ResumeError, OSError):
                continue
            return ReplayableSession(session, path, transcript, answers, keys)
        self.leave_out(session, UNREADABLE)
        return None

    def is_private(self, session: Session) -> bool:
        """Return whether the settings bar a session. The store may hold it until the next scan."""
        cutoff = self._policy.cutoff
        has_expired = bool(cutoff and session.ended and session.ended.timestamp() < cutoff)
        return has_expired or self._is_barred(session.agent, session.id) or self.is_excluded(session.project)

    def is_excluded(self, folder: str | None) -> bool:
        """Return whether a folder is in an excluded project, or in a worktree of one."""
        if not (folder and self._policy.excluded):
            return False
        checkout = self._checkouts.find(folder) if is_local_path(folder) else None
        return any(map(self._policy.find_exclusion, (folder, checkout.to_main(folder) if checkout else None)))

    def _is_barred(self, agent: str, session: str) -> bool:
        return bool(find_bar(self._store, digest_session(agent, session)))

    def _holds_private_history(self, agent: str, transcript: MainTranscript) -> bool:
        """Return whether a session worked in an excluded folder, or began with a private session's history."""
        tracks = transcript.reading.tracks.values()
        worked_in = {call.cwd for call, _ in transcript.recording.recorder.list_calls()}
        if any(map(self.is_excluded, worked_in | {track.project for track in tracks})):
            return True
        first = unpack_keys(pack_event_keys(replace(transcript.track, copied_until=0))[0])
        if any(find_bar(self._store, digest_message(agent, key)) for key in first):
            return True
        related, seen = [transcript.track.forked_from, *(track.session for track in tracks)], set()
        while related:
            if (name := related.pop()) and name not in seen:
                seen.add(name)
                stored = queries.get_session(self._store, agent, name)
                if self._is_barred(agent, name) or (stored and self.is_private(stored)):
                    return True
                sources = load_session_events(self._store, agent, name) if name != transcript.track.session else ()
                related.append(find_fork_origin([each.decode_events() for each in sources]))
        return False

    def _list_transcripts(self, session: Session) -> dict[str, bytes]:
        """List the files that hold the main actor, each with the keys of the messages that it copied."""
        files = find_session_transcripts(self._store, session)
        main = {
            each.source
            for each in load_session_events(self._store, session.agent, session.id)
            if each.actor == MAIN_ACTOR
        }
        return {
            path: keys.get(MAIN_ACTOR, b"") for path, keys in files.items() if path in main and os.path.isfile(path)
        }
