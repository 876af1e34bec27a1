"""Where a reader puts what it finds in one source."""

from collections import Counter
from collections.abc import Callable, Mapping

from heeded.agents.listings import Catalog
from heeded.evidence.calls import Call, Passage, Result
from heeded.evidence.events import Instructions, McpCall, Track
from heeded.evidence.versions import version_of
from heeded.evidence.vocabulary import MAIN

MAX_TYPE_NAMES = 100


class Reading:
    """A reader appends events to tracks, and hands each tool call, with its result, to `on_call`."""

    def __init__(
        self,
        on_call: Callable[[Track, Call, Result], None],
        earlier: Callable[[str, str], Track | None] = lambda session, actor: None,
    ) -> None:
        """A live feed's content is wiped once read, so its tracks go on from the `earlier` ones."""
        self.on_call = on_call
        self.tell: Callable[[Track, Passage], None] = lambda track, passage: None
        """Takes the prompts, skills and hook output in an actor's context, from which provenance is judged."""
        self._earlier = earlier
        self.aliases: dict[str, tuple[str, str]] = {}
        self.tracks: dict[tuple[str, str], Track] = {}
        self.texts: dict[str, str] = {}
        """Add-ons' own text, by version."""
        self.unknown_records: Counter[str] = Counter()
        self.unreadable_lines = 0
        self.first_unreadable_line: int | None = None
        self.lines = 0
        self.lines_are_ordered = True
        """False for a database, whose rows may lie in any order. Events then keep the reader's order."""
        self.stamps: Mapping[str, str] = {}
        """By session, the `stamp` of the tracks that the store holds from this source."""
        self.unchanged: set[str] = set()
        """The sessions that the reader passed over, as their stamps still hold."""

    def track(self, session: str, actor: str = MAIN) -> Track:
        if (session, actor) not in self.tracks:
            self.tracks[session, actor] = self._earlier(session, actor) or Track(session, actor)
        return self.tracks[session, actor]

    def track_at(self, time: float | None, session: str, actor: str = MAIN) -> Track:
        """The track, with its span widened to hold `time`."""
        track = self.track(session, actor)
        if time:
            track.started, track.ended = min(track.started or time, time), max(track.ended or time, time)
        return track

    def offer(self, track: Track, line: int, time: float | None, catalog: Catalog, *, replaces: bool = False) -> None:
        """A catalog was shown to the model. It adds to the earlier ones unless it `replaces` them."""
        track.events.append(catalog.offer(line, time, replaces=replaces))
        self.texts.update(catalog.texts)

    def instructions(self, track: Track, line: int, time: float | None, path: str, text: str) -> None:
        version = version_of(text)
        track.events.append(Instructions(line, time, path, version, len(text)))
        self.texts[version] = text
        self.tell(track, Passage(line, time, "instructions", text, path))

    def arguments(self, track: Track, call: McpCall, given: Callable[[], str]) -> None:
        self.tell(track, Passage(call.line, call.time, "arguments", given, call=call.call))

    def answer(self, track: Track, call: McpCall, text: Callable[[], str]) -> None:
        """Of all servers' answers, only heeded's own advice directs a use."""
        if call.server == "heeded":
            self.tell(track, Passage(call.end_line or call.line, call.time, "memory", text, call.server))

    def alias(self, name: str, session: str, actor: str = MAIN) -> None:
        """What any source but a transcript files under the session `name`, before or after this, belongs there."""
        if name != session:
            self.aliases[name] = session, actor

    def unknown(self, record_type: str) -> None:
        name = record_type[:80] or "(no type)"
        crowded = name not in self.unknown_records and len(self.unknown_records) >= MAX_TYPE_NAMES
        self.unknown_records["(others)" if crowded else name] += 1

    def unreadable(self, line: int) -> None:
        self.unreadable_lines += 1
        self.first_unreadable_line = self.first_unreadable_line or line
