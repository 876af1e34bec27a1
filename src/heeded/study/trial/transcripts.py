"""Saves a trial's transcript, and reads it with the same reader that is used for history."""

import os
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct, json
from msgspec.structs import astuple

from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.model.calls import FileOrShellCall, Result
from heeded.model.events import Activation, ActorEvents, McpCall, ToolRun
from heeded.model.records import Run, Session
from heeded.model.vocabulary import AttemptStatus
from heeded.probe.transcript_checks import read_actor_events
from heeded.run_analysis.actors import SourceActorEvents
from heeded.run_analysis.attribution import CallAttributor
from heeded.run_analysis.builder import build_session
from heeded.run_analysis.skill_folders import DiskContext
from heeded.sandbox.gateway import GatewayTokens
from heeded.study.workspace.records import DeclaredAddons
from heeded.util.walking import iter_files, list_tree

MAX_BYTES = 512 * 2**20
_DECLARED = "declared.json"


class TrialTranscript(Struct, frozen=True):
    """The sessions and runs that were read from a trial's transcript."""

    sessions: Sequence[Session]
    runs: Sequence[Run]
    results: Sequence[AttemptStatus]
    """The statuses, in order, of the calls that ran a command, touched a file, loaded a skill or reached a server."""
    shows_every_load: bool

    @property
    def tool_calls(self) -> int:
        return sum(session.tool_calls for session in self.sessions)

    @property
    def usage(self) -> GatewayTokens | None:
        counted = [astuple(session.tokens) for session in self.sessions if session.tokens]
        return GatewayTokens(*map(sum, zip(*counted, strict=True))) if counted else None


def save_declared_addons(transcript_folder: Path, declared: DeclaredAddons) -> None:
    """Save the declared add-ons with the transcript, so that a later reading finds the same runs."""
    if declared != DeclaredAddons() and transcript_folder.is_dir():
        (transcript_folder / _DECLARED).write_bytes(json.encode(declared))


def load_transcript_disk(transcript_folder: Path) -> DiskContext:
    """Build the view of the disk with which a saved transcript is read."""
    file = transcript_folder / _DECLARED
    declared = json.decode(file.read_bytes(), type=DeclaredAddons) if file.is_file() else DeclaredAddons()
    return DiskContext(tools=declared.tools, hooked=declared.hooked, staged=True)


class _ResultCollector(CallAttributor):
    def __init__(self, disk: DiskContext) -> None:
        super().__init__(disk)
        self.results: list[tuple[float, int, AttemptStatus]] = []

    def __call__(self, track: ActorEvents, call: FileOrShellCall, result: Result) -> None:
        self.results.append((call.time or 0, call.line, result.status))
        super().__call__(track, call, result)


def save_transcript(agent: Agent, home: Path, target: Path) -> None:
    """Copy the agent's history files from `home` to `target`.

    If a transcript does not fit the size limit, nothing is saved.
    """
    home, room = home.resolve(), MAX_BYTES
    for path in _iter_history_files(agent, home):
        size = path.stat().st_size
        if size <= room:
            room -= size
            copy = target / path.relative_to(home)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        elif agent.is_transcript(str(path).removesuffix("-wal")):
            shutil.rmtree(target, ignore_errors=True)  # A part would be read as the whole, and miss uses.
            return
    for database in [path for path in iter_files(target) if agent.keeps_a_database and agent.is_transcript(str(path))]:
        _merge_write_ahead_log(database)


def read_saved_actors(agent: Agent, transcript_folder: Path, attributor: CallAttributor) -> list[SourceActorEvents]:
    """Read each actor's events from a saved transcript, whose folder stands for the agent's home."""
    return read_actor_events(agent, UserEnvironment(transcript_folder, transcript_folder, parents=False), attributor)


def read_saved_transcript(agent: Agent, transcript_folder: Path) -> TrialTranscript | None:
    """Read a saved transcript. Returns None if there is none that can be read."""
    collector = _ResultCollector(load_transcript_disk(transcript_folder))
    by_session = defaultdict[str, list[SourceActorEvents]](list)
    for actor in read_saved_actors(agent, transcript_folder, collector):
        by_session[actor.track.session].append(actor)
        named = (event for event in actor.track.events if isinstance(event, Activation | McpCall))
        collector.results += ((e.time or 0, e.line, e.status) for e in named if not isinstance(e, ToolRun))
    explained = [build_session(agent.name, session, actors) for session, actors in sorted(by_session.items())]
    if not explained:
        return None
    return TrialTranscript(
        sessions=[session for session, _ in explained],
        runs=[run for _, runs in explained for run in runs],
        results=[status for *_, status in sorted(collector.results)],
        shows_every_load=agent.abilities["transcript"].shows_every_load,
    )


def _iter_history_files(agent: Agent, home: Path) -> Iterator[Path]:
    """Yield the agent's history files.

    No link is followed, since the agent could have pointed one at a file of this machine.
    """
    for root in agent.history_roots(UserEnvironment(home, home, parents=False)):
        if os.path.realpath(root) != str(root):
            continue
        if agent.keeps_a_database:
            paths = [path for path in root.glob("*") if agent.is_transcript(str(path).removesuffix("-wal"))]
        else:
            paths = list_tree(root)
        plain = (path for path in paths if not path.is_symlink() and path.is_file() and os.access(path, os.R_OK))
        yield from sorted(plain, key=lambda path: (not agent.is_transcript(str(path)), path))


def _merge_write_ahead_log(database: Path) -> None:
    """Merge a database's write-ahead log into it. Otherwise reading the database would change the evidence."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
