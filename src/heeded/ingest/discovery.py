"""Find the transcripts on disk, and the skill folders that can be identified only from the disk."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from heeded.agents import get_reader_version, list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.run_analysis.skill_folders import DiskContext
from heeded.util.text import to_storable_text
from heeded.util.walking import walk_folders

_PEEK_BYTES = (2**13, 2**18)
_WORKING_FOLDER = re.compile(rb'"cwd": ?("(?:[^"\\\n]|\\.){1,4096}")')


class DiscoveredSource(NamedTuple):
    """A source on disk, with a fingerprint that changes when its content does."""

    agent: str
    path: str
    fingerprint: str
    size: int
    stamps: Mapping[str, str] = {}
    """For a database, the stamp of each of its sessions when it was last read."""
    is_with_its_session: bool = False
    """Whether all the files that seem to hold its session are being read, so that its rules can be checked."""

    @property
    def key(self) -> tuple[str, str]:
        return self.agent, to_storable_text(self.path)


def find_sources(environment: UserEnvironment) -> list[DiscoveredSource]:
    """Find the transcripts and databases of every agent."""
    found: list[DiscoveredSource] = []
    for agent in list_agents():
        visited: set[object] = set()
        # When an added agent's package changes, its sources count as changed, and so are read again.
        read_by = f"+{version}" if (version := get_reader_version(agent.name)) else ""
        for root in agent.history_roots(environment):
            if agent.keeps_a_database:
                found += (each._replace(fingerprint=each.fingerprint + read_by) for each in iter_databases(agent, root))
                continue
            for folder in walk_folders(root, follow_links=True, visited=visited):
                for entry in folder.list_files():
                    path = entry.path
                    if agent.is_transcript(path) and (stat := _try_stat(path)):
                        found.append(DiscoveredSource(agent.name, path, fingerprint_stat(stat) + read_by, stat.st_size))
    return found


def group_session_files(found: Iterable[DiscoveredSource]) -> list[list[DiscoveredSource]]:
    groups: dict[tuple[str, str], list[DiscoveredSource]] = {}
    for source in found:
        groups.setdefault(guess_session_key(source), []).append(source)
    return list(groups.values())


def guess_session_key(source: DiscoveredSource) -> tuple[str, str]:
    """Return a key that the files of one session share. Subagents' files lie below a folder named like the main one."""
    above, below, _ = source.path.rpartition(f"{os.sep}subagents{os.sep}")
    return source.agent, above if below else source.path.rpartition(".jsonl")[0] or source.path


def guess_project(source: DiscoveredSource) -> str | None:
    """Return the first working folder that a transcript names near its start, without parsing it."""
    with suppress(OSError, ValueError), open(source.path, "rb") as file:
        for size in _PEEK_BYTES:
            if found := _WORKING_FOLDER.search(file.read(size)):
                return str(json.loads(found[1]))
    return None


def iter_databases(agent: Agent, root: Path) -> Iterator[DiscoveredSource]:
    """Yield an agent's databases at `root`. Subfolders hold snapshots and worktrees, and are not searched."""
    paths = [root] if os.path.isfile(root) else [path for path in root.glob("*") if agent.is_transcript(str(path))]
    for path in map(str, paths):
        if os.path.isfile(path) and (stat := _try_stat(path)):
            # Reading may touch the log's ctime: SQLite gives the log the database's owner.
            log = _try_stat(f"{os.path.realpath(path)}-wal")
            fingerprint = fingerprint_stat(stat) + (f"+{log.st_size}:{log.st_mtime_ns}" if log else "")
            yield DiscoveredSource(agent.name, path, fingerprint, stat.st_size)


def fingerprint_stat(stat: os.stat_result) -> str:
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def _try_stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None  # The agent has just removed it.


def inspect_local_disk(environment: UserEnvironment, tools: tuple[str, ...] = ()) -> DiskContext:
    """Find the skill roots and linked skill folders on this machine.

    Project roots are ignored, so that a scan gives the same result from any folder.
    """
    everywhere = UserEnvironment(environment.home, environment.home, environment.variables)
    roots = sorted({r.path for agent in list_agents() for r in agent.skill_roots(everywhere) if r.scope != "project"})
    links = {
        real: folder.as_posix()
        for root in roots
        for folder in root.glob("*")
        if (real := resolve_local_path(str(folder))) and real != folder.as_posix() and os.path.isdir(real)
    }
    return DiskContext(tuple(root.as_posix() for root in roots), links, resolve_local_path, tools)


def resolve_local_path(path: str) -> str | None:
    if not os.path.isabs(path) or path.startswith("//") or not os.path.exists(path):
        return None
    return to_storable_text(os.path.realpath(path)).replace(os.sep, "/")
