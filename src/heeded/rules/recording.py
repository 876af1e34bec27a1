"""Keeps a transcript's content in memory while its rules are checked. The events that are stored are not changed."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from heeded.agents.readers import FileReader
from heeded.agents.reading import SourceReading
from heeded.model.calls import CallHook, ContextPassage, FileOrShellCall, Result, SessionDetail, ToolUse
from heeded.model.events import ActorEvents, FeedProgress
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.run_analysis.actors import SourceActorEvents, unpack_keys
from heeded.run_analysis.attribution import CallAttributor
from heeded.run_analysis.skill_folders import DiskContext
from heeded.shell.paths import guess_home


class RecordedItem(NamedTuple):
    item: FileOrShellCall | SessionDetail | ContextPassage
    result: Result | None
    position: int
    """How many events the actor had when it was recorded."""


class ItemMarker(FeedProgress):
    """Stands for a recorded item among an actor's events, so that the item is placed in a turn as they are."""

    recorded: RecordedItem | None = None


class CallRecorder(CallAttributor):
    """An attributor that also keeps each call, prompt and reply."""

    def __init__(self, disk: DiskContext, *, finds_skills: bool = True) -> None:
        """Finding skills parses commands a second time, so turn off `finds_skills` when no rule is about a skill."""
        super().__init__(disk)
        self.disk, self._finds_skills = disk, finds_skills
        self.items: defaultdict[ActorEvents, list[RecordedItem]] = defaultdict(list)
        self.tool_uses: defaultdict[ActorEvents, list[RecordedItem]] = defaultdict(list)
        self.hooks: defaultdict[str, list[CallHook]] = defaultdict(list)
        """The hooks that ran before each call, by the call's id."""
        self.texts: dict[tuple[str, int | str | None], str | Callable[[], str]] = {}
        """The text of skills' instructions, keyed by actor and by the line or call that loaded them."""

    def attach(self, reading: SourceReading) -> SourceReading:
        """Have a reading, which already sends its calls here, also send its passages and details."""
        reading.on_passage, reading.on_detail = self.add_passage, self.add_detail
        return reading

    def add_passage(self, track: ActorEvents, passage: ContextPassage) -> None:
        if passage.voice == "skill":
            self.texts[f"{track.session} {track.actor}", passage.line] = passage.text
        elif passage.voice == "prompt":
            self.items[track].append(RecordedItem(passage, None, len(track.events)))
        if self._finds_skills:
            super().add_passage(track, passage)

    def add_detail(self, track: ActorEvents, detail: SessionDetail) -> None:
        if isinstance(detail, CallHook):
            self.hooks[detail.call].append(detail)
        else:
            kept = self.tool_uses if isinstance(detail, ToolUse) else self.items
            kept[track].append(RecordedItem(detail, None, len(track.events)))

    def __call__(self, track: ActorEvents, call: FileOrShellCall, result: Result) -> None:
        self.items[track].append(RecordedItem(call, result, len(track.events)))
        self.texts[f"{track.session} {track.actor}", call.id] = result.output
        # A skill's folder may be all that shows where the home is.
        if self._finds_skills or not guess_home(track.project):
            super().__call__(track, call, result)

    def list_calls(self) -> list[tuple[FileOrShellCall, Result]]:
        every = (each for items in self.items.values() for each in items)
        return [(item, result) for item, result, _ in every if result and isinstance(item, FileOrShellCall)]

    def mark_items(self, track: ActorEvents) -> ActorEvents:
        """Return a copy of an actor's events with a marker for each item.

        A tool use gets none if a file or shell call already stands for it.
        """
        items = self.items.get(track, [])
        known = {each.item.id for each in items if isinstance(each.item, FileOrShellCall)}
        uses = (e for e in self.tool_uses.get(track, ()) if isinstance(e.item, ToolUse) and e.item.id not in known)
        markers = [ItemMarker(each.item.line, each.item.time, "call", recorded=each) for each in (*items, *uses)]
        lines = [event.line for event in track.events]
        if lines == sorted(lines):
            return replace(track, events=sorted([*track.events, *markers], key=lambda event: event.line))
        # A database's rows are in any order, so the order of reading decides.
        ordered = [(each.recorded.position - 0.5, each) for each in markers if each.recorded]
        merged = sorted([*enumerate(track.events), *ordered], key=lambda pair: pair[0])
        return replace(track, events=[event for _, event in merged])


class SessionRecording:
    """The transcripts of one session, with their content in `recorder`. A `SessionTimeline` is built from it."""

    def __init__(self, recorder: CallRecorder) -> None:
        self.recorder = recorder
        self.sources: list[SourceActorEvents] = []
        self.damaged: dict[str, tuple[int, float]] = {}
        """By source, the first and last line that may be unreadable."""

    @property
    def main(self) -> ActorEvents | None:
        return next((each.track for each in self.sources if each.track.actor == MAIN_ACTOR), None)

    def read(self, reader: FileReader, path: str, only_session: str | None = None) -> SourceReading:
        """Read a transcript into the recorder, ready to be added. The reader's errors are raised."""
        reading = self.recorder.attach(SourceReading(self.recorder))
        reading.only_session = only_session
        reader.read(path, reading)
        for track in reading.tracks.values() if reading.lines_are_ordered else ():
            track.events.sort(key=lambda event: event.line)
        return reading

    def add(
        self, path: str, reading: SourceReading | None, session: str | None = None, inherited: Mapping[str, bytes] = {}
    ) -> None:
        """Add a transcript's actors, or only those of one session. `reading` is None if it could not be read.

        `inherited` holds the keys of each actor's messages that another source had first.
        """
        tracks = [track for track in (reading.tracks.values() if reading else ()) if session in (None, track.session)]
        if not reading or (session and not tracks):
            self.damaged[path] = 0, inf
            return
        if first := reading.first_unreadable_line:
            last = first if reading.unreadable_lines == 1 else inf
            self.damaged[path] = (first, last) if reading.lines_are_ordered else (0, inf)
        self.sources += [
            SourceActorEvents(path, track, frozenset(unpack_keys(inherited.get(track.actor, b""))))
            for track in tracks
            if track.has_messages
        ]
