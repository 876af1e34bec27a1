"""A portable session with nothing left that names a person, a machine, a place or a task."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents import OTHER
from heeded.chain.actors import Strand
from heeded.chain.sessions import explain
from heeded.chain.skill_folders import plugin_of
from heeded.evidence.events import (
    Entry,
    Event,
    Instructions,
    Loaded,
    Mention,
    Offer,
    Track,
    Use,
    Written,
    listing_digest,
)
from heeded.evidence.redaction import redact
from heeded.evidence.versions import digest
from heeded.exchange.aliases import Aliases
from heeded.exchange.portable_sessions import PortableSession

AN_ALIAS = re.compile(r"/?[a-z]+-[0-9a-f]{16}")
_AN_ID = re.compile(r"[0-9a-fA-F-]{12,}")
_A_PLACE = re.compile(r"[/\\~@]")
_A_MODEL = re.compile(r"[\w.-]+/[\w.:-]+")
_A_ROOT = re.compile(r"(?:\A|/)(?:home|Users|root)/|\A[/~]|[\\:]")


def anonymous(portable: PortableSession, aliases: Aliases) -> PortableSession:
    hider = _Hider(portable, aliases)
    # Other products let people name their sessions.
    is_named = portable.agent == OTHER and not _AN_ID.fullmatch(portable.session)
    session = hider.alias("session", portable.session) if is_named else hider.name(portable.session)
    tracks = [hider.track(track, session) for track in portable.tracks]
    hidden = replace(portable, session=session, tasks={}, tracks=tracks)
    # A verifier's name is free text, and often the task's.
    hidden.outcomes = [replace(each, verifier=hider.alias("verifier", each.verifier)) for each in portable.outcomes]
    if portable.tasks:
        # A run's id follows from the names of its session and actor, which may have become aliases.
        pairs = zip(_run_ids(portable), _run_ids(hidden), strict=False)
        hidden.tasks = {new: hider.alias("task", portable.tasks[old]) for old, new in pairs if old in portable.tasks}
    return hidden


def _run_ids(portable: PortableSession) -> list[str]:
    _, runs = explain(portable.agent, portable.session, [Strand("", track) for track in portable.tracks])
    return [run.id for run in sorted(runs, key=lambda run: (run.turn, str(run.time), run.addon))]


class _Hider:
    def __init__(self, portable: PortableSession, aliases: Aliases) -> None:
        self._aliases = aliases
        events = [event for track in portable.tracks for event in track.events]
        self._folders = {event.folder for event in events if isinstance(event, Use | Loaded) and event.folder}
        self._skills = {digest(folder.rpartition("/")[2]) for folder in self._folders}

    def alias(self, kind: str, value: str) -> str:
        """An alias that came in another bundle is passed on as it is."""
        return value if AN_ALIAS.fullmatch(value) else self._aliases(kind, value)

    def name(self, text: str) -> str:
        return self.alias("name", text) if _A_PLACE.search(text) or redact(text) != text else text

    def _place(self, path: str) -> str:
        return "/" + self.alias("place", path).removeprefix("/")

    def _folder(self, folder: str) -> str:
        """Keeps the skill's name and its plugin's, which are what a run is about."""
        above, _, name = folder.rpartition("/")
        if not above:
            return self.name(folder)
        plugin = plugin_of(folder)
        return self._place(above) + (f"/plugins/cache/-/{plugin}" if plugin else "") + f"/skills/{name}"

    def _within(self, path: str) -> str:
        return self._place(path) if _A_ROOT.search(path) else path

    def _written(self, path: str) -> str:
        """A write in a skill's folder tells authoring from use."""
        above = path
        while above := above.rpartition("/")[0]:
            if above in self._folders:
                return f"{self._folder(above)}/{self._within(path[len(above) + 1 :])}"
        return self._place(path)

    def track(self, track: Track, session: str) -> Track:
        events = [e for e in track.events if not isinstance(e, Mention) or e.digest in self._skills]
        hidden: Track = replace(track, **self._fields(track))
        return replace(hidden, session=session, events=[self._event(event) for event in events])

    def _event(self, event: Event) -> Event:
        fields = self._fields(event)
        if isinstance(event, Offer):
            entries = tuple(self._entry(entry) for entry in event.entries)
            fields |= {"digest": listing_digest(entries), "entries": entries}
        elif isinstance(event, Use):
            fields["path"] = self._within(event.path)
        elif isinstance(event, Written):
            fields["path"] = self._written(event.path)
        elif isinstance(event, Instructions):
            above, _, name = event.path.replace("\\", "/").rpartition("/")
            fields["path"] = f"{self._place(above)}/{name}"
        if cause := getattr(event, "cause", None):
            fields["cause"] = replace(cause, by=cause.by and self.name(cause.by))
        return replace(event, **fields)

    def _entry(self, entry: Entry) -> Entry:
        return replace(entry, **self._fields(entry))

    def _fields(self, record: Struct) -> dict[str, Any]:
        """Every field of text is looked at, so that one added later cannot carry a path out."""
        texts = ((name, getattr(record, name)) for name in record.__struct_fields__)
        return {name: self._field(name, text) for name, text in texts if text and isinstance(text, str)}

    def _field(self, name: str, text: str) -> str:
        if name == "folder":
            return self._folder(text)
        if name in ("project", "cwd", "path"):
            return self._place(text)
        return text if name == "model" and _A_MODEL.fullmatch(text) else self.name(text)
