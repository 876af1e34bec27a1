"""Putting a copy of one sample through heeded's real scan, import and store."""

import shutil
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.collect.discovery import find_sources
from heeded.collect.scan import scan
from heeded.evidence.records import Run, Session
from heeded.evidence.vocabulary import Channel
from heeded.exchange.importing import import_paths
from heeded.store import queries
from heeded.store.database import Store, open_store
from heeded.store.queries import Filters


class Sample(NamedTuple):
    channel: Channel
    path: Path

    def files(self) -> list[Path]:
        return sorted(path for path in (self.path, *self.path.rglob("*")) if path.is_file())


class Source(NamedTuple):
    path: str
    lines: int
    unknown_records: str | None
    unreadable_lines: int
    first_unreadable_line: int | None
    error: str | None


class Stored(NamedTuple):
    """What a store holds."""

    sessions: list[Session]
    runs: list[Run]
    sources: list[Source]
    tracks: list[bytes]

    def answers(self) -> list[str]:
        """What a user is told, without the ids, lines and times that depend on how the sample arrived."""
        told: list[Any] = [(s.agent, s.ending, s.turns, s.tokens) for s in self.sessions]
        for run in self.runs:
            tried = sorted((each.path, each.action, each.status) for each in run.resources)
            told.append((run.kind, run.addon, run.trigger, run.actor, run.loaded, run.status, run.broke_at, tried))
        return sorted(map(repr, told))


class SampleScan:
    """`seen` is what the sample gave as it is. The methods read it again, in the ways that the checks need."""

    def __init__(self, agent: Agent, sample: Sample, private: tuple[str, ...], scratch: Path) -> None:
        self.agent, self.private, self.channel = agent, private, sample.channel
        self._scratch, self._numbers = scratch, count()
        self.environment = Environment(scratch / "home", scratch / "home", parents=False)
        self.copy = Sample(sample.channel, scratch / ("home" if self.channel == "transcript" else "sample"))
        self.original = self._copied(sample)
        self.data = self.new_data()
        self.seen = self.observe(self.data)
        self.after_reading = {file: file.read_bytes() for file in self.copy.files()}

    def _copied(self, sample: Sample) -> dict[Path, bytes]:
        if sample.path.is_dir():
            # Samples may be read-only, and their copies are not.
            for file in sample.files():
                target = self.copy.path / file.relative_to(sample.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        else:
            shutil.copyfile(sample.path, self.copy.path)
        self.environment.home.mkdir(exist_ok=True)
        return {file: file.read_bytes() for file in self.copy.files()}

    def sources(self) -> list[Path]:
        if self.channel != "transcript":
            return list(self.original)
        return [Path(found.path) for found in find_sources(self.environment) if found.agent == self.agent.name]

    def line_files(self) -> list[Path]:
        """The sources that hold one JSON record on each line. OTLP has one reader of bytes for all agents."""
        files = (file for file in self.sources() if file in self.original and self.channel != "otlp")
        return [file for file in files if self.original[file].partition(b"\n")[0].rstrip().endswith(b"}")]

    def new_data(self) -> Path:
        return self._scratch / f"data-{next(self._numbers)}"

    def observe(self, data: Path | None = None) -> Stored:
        with open_store(data or self.new_data()) as store:
            scan(store, self.environment)
            if self.channel != "transcript":
                # Only hook payloads may need to be told their agent.
                name = self.agent.name if self.channel == "hooks" else None
                import_paths(store, self.environment, [self.copy.path], name)
            return _held(store)

    def observe_edited(self, files: Iterable[Path], edit: Callable[[bytes], bytes]) -> Stored:
        edited = {file: self.original[file] for file in files}
        for file, content in edited.items():
            file.write_bytes(edit(content))
        try:
            return self.observe()
        finally:
            for file, content in edited.items():
                file.write_bytes(content)

    def observe_live(self, deliveries: Iterable[Callable[[Path], None]]) -> Stored:
        """Each delivery fills the spool of a data folder, and a scan follows it."""
        with open_store(self.new_data()) as store:
            for deliver in deliveries:
                deliver(store.folder)
                scan(store, self.environment)
            return _held(store)


def _held(store: Store) -> Stored:
    sources = store.db.execute(f"SELECT {', '.join(Source._fields)} FROM sources ORDER BY path")
    return Stored(
        queries.sessions(store, Filters()),
        list(queries.runs(store, Filters())),
        [Source(*row) for row in sources],
        sorted(record for (record,) in store.db.execute("SELECT record FROM tracks")),
    )
