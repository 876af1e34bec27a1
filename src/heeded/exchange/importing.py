"""Taking files into the store, each once, whatever its name."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from heeded.agents.environment import Environment
from heeded.agents.jsonl import source_size
from heeded.agents.other.documents import CANNOT_OPEN
from heeded.chain.skill_folders import Disk
from heeded.collect.discovery import Found, files_below, local_disk
from heeded.collect.scan import explain_stale
from heeded.evidence.errors import HeededError
from heeded.evidence.events import Attempt
from heeded.evidence.formats import NewerFormatError
from heeded.evidence.text import storable
from heeded.exchange.bundle import AN_ALIAS
from heeded.exchange.detection import Unusable, contents_of
from heeded.exchange.portable_sessions import Carried, PortableSession, source_rows
from heeded.store import imports, outcomes, sessions, sources
from heeded.store.database import Store
from heeded.store.imports import Held
from heeded.store.settings import declared_tools


class FileResult(Struct):
    """An `unchanged` file is in the store already. A `skipped` one has a `reason`."""

    path: str
    status: Literal["imported", "unchanged", "skipped"]
    agents: list[str] = []
    channel: str | None = None
    unreadable_lines: int = 0
    reason: str | None = None


class Imported(Struct):
    files: list[FileResult]
    new_sessions: int
    new_runs: int


def import_paths(store: Store, environment: Environment, paths: Sequence[Path], agent: str | None) -> Imported:
    """The store has just been scanned."""
    files = list(dict.fromkeys(file for path in paths for file in _files_at(path)))
    with store.scanning():
        before = imports.totals(store)
        importer = _Importer(store, local_disk(environment, declared_tools(store.folder)), agent)
        results = [importer.take(file) for file in files]
        explain_stale(store)
        after = imports.totals(store)
    return Imported(results, after[0] - before[0], after[1] - before[1])


def _files_at(path: Path) -> Iterator[str]:
    if path.is_dir():
        yield from sorted(entry.path for entry in files_below(os.path.abspath(path), set()))
    elif path.is_file():
        yield os.path.abspath(path)
    elif path.exists():
        raise HeededError(f"{path} is not a regular file. Save its content to a file, and import that.")
    else:
        raise HeededError(f"There is no file or folder {path}. Check the path, then try again.")


def fingerprint_of(path: str, size: int) -> str:
    """Of the first `size` bytes."""
    digest, left = hashlib.sha256(), size
    with open(path, "rb") as file:
        while left > 0 and (part := file.read(min(left, 2**20))):
            digest.update(part)
            left -= len(part)
    return f"{size}:{digest.hexdigest()}"


class _Importer:
    def __init__(self, store: Store, disk: Disk, agent: str | None) -> None:
        self._store, self._disk, self._agent = store, disk, agent
        self._by_size: defaultdict[int, list[Held]] = defaultdict(list)
        self._by_path: dict[str, Held] = {}
        for held in imports.held_files(store):
            self._note(held)

    def _note(self, held: Held) -> None:
        self._by_size[held.size].append(held)
        self._by_path[held.path] = held

    def take(self, path: str) -> FileResult:
        try:
            return self._take(path)
        except Unusable as reason:
            return FileResult(storable(path), "skipped", reason=str(reason))
        except CANNOT_OPEN as fault:
            return FileResult(storable(path), "skipped", reason=getattr(fault, "strerror", None) or "damaged")

    def _take(self, path: str) -> FileResult:
        size, name = source_size(path), storable(path)
        fingerprint, earlier = fingerprint_of(path, size), self._by_path.get(name)
        if earlier and earlier.origin == "found":
            return FileResult(name, "unchanged", [earlier.agent])
        # A database changes in its log while its own bytes stay.
        twins = [] if os.path.exists(f"{path}-wal") else self._by_size[size]
        if agents := sorted({held.agent for held in twins if self._is_twin(held, fingerprint)}):
            return FileResult(name, "unchanged", agents)
        rows, portables = contents_of(self._disk, Found("", path, fingerprint, size), self._agent)
        result = FileResult(name, "unchanged")
        with self._store.writing():
            if rows and earlier and fingerprint_of(path, earlier.size) != earlier.fingerprint:
                imports.set_aside(self._store, name)
            for row in rows:
                sources.save_source(self._store, row)
                self._note(Held(row.agent, row.path, fingerprint, "imported"))
                result.status, result.channel, result.reason = "imported", row.channel, row.error
                result.unreadable_lines += row.unreadable_lines
                result.agents.append(row.agent)
            for portable in portables:
                self._unpack(portable, result)
        if not result.agents:
            raise Unusable(result.reason or "its evidence is missing or damaged")
        result.agents = sorted(set(result.agents))
        return result

    def _unpack(self, portable: Carried, result: FileResult) -> None:
        if isinstance(portable, NewerFormatError):
            result.reason, portable = str(portable), None
        rows = portable and source_rows(portable)
        if not (portable and rows):
            result.unreadable_lines += 1
            return
        result.agents.append(portable.agent)
        if AN_ALIAS.fullmatch(portable.session) and portable.tracks[0].host == self._store.meta("host_alias"):
            return  # This store holds the session under its real name.
        local = imports.local_channels(self._store, portable.agent, portable.session)
        for row in rows:
            held = self._by_path.get(row.path)
            if row.channel not in local and (held is None or held.fingerprint < row.fingerprint):
                sources.save_source(self._store, row)
                self._note(Held(row.agent, row.path, row.fingerprint, "imported"))
                result.status, result.channel = "imported", "export"
        if not local and sessions.tracks_of(self._store, portable.agent, portable.session):
            imports.add_task_keys(self._store, portable.tasks)
            self._add_outcomes(portable, result)

    def _add_outcomes(self, portable: PortableSession, result: FileResult) -> None:
        """A portable session speaks only for its own attempts, and never overrules a result that is here."""
        own = {event.digest for track in portable.tracks for event in track.events if isinstance(event, Attempt)}
        for each in portable.outcomes:
            status = "conflict"
            with suppress(HeededError):
                if each.attempt in own:
                    outcome = outcomes.outcome_citing(each.attempt, each.result, each.verifier, each.score)
                    status = outcomes.add(self._store, outcome).status
            if status == "added":
                result.status, result.channel = "imported", "export"
            elif status == "conflict":
                result.reason = "a verifier's result in it is damaged or conflicts with one here, and was left out"

    def _is_twin(self, held: Held, fingerprint: str) -> bool:
        if held.origin == "imported":
            return held.fingerprint == fingerprint
        with suppress(OSError):
            return fingerprint_of(held.path, held.size) == fingerprint
        return False
