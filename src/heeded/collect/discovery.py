"""Finding the transcripts on disk, and the skill folders that only the disk knows."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from heeded.agents import all_agents, reader_version
from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.chain.skill_folders import Disk
from heeded.evidence.text import storable


class Found(NamedTuple):
    agent: str
    path: str
    fingerprint: str
    size: int
    stamps: Mapping[str, str] = {}
    """For a database, how each of its sessions stood when it was last read."""

    @property
    def key(self) -> tuple[str, str]:
        return self.agent, storable(self.path)


def find_sources(environment: Environment) -> list[Found]:
    found: list[Found] = []
    for agent in all_agents():
        visited: set[tuple[int, int]] = set()
        # When an added agent's package changes, its sources count as changed, and so are read again.
        read_by = f"+{version}" if (version := reader_version(agent.name)) else ""
        for root in agent.history_roots(environment):
            if agent.keeps_a_database:
                found += (each._replace(fingerprint=each.fingerprint + read_by) for each in databases(agent, root))
                continue
            for entry in files_below(str(root), visited):
                if agent.is_transcript(entry.path) and (stat := _stat(entry.path)):
                    found.append(Found(agent.name, entry.path, fingerprint_of(stat) + read_by, stat.st_size))
    return found


def databases(agent: Agent, root: Path) -> Iterator[Found]:
    """The folders beside a database hold snapshots and worktrees, and are not searched."""
    paths = [root] if os.path.isfile(root) else [path for path in root.glob("*") if agent.is_transcript(str(path))]
    for path in map(str, paths):
        if os.path.isfile(path) and (stat := _stat(path)):
            # Reading may touch the log's ctime: SQLite gives the log the database's owner.
            log = _stat(f"{os.path.realpath(path)}-wal")
            fingerprint = fingerprint_of(stat) + (f"+{log.st_size}:{log.st_mtime_ns}" if log else "")
            yield Found(agent.name, path, fingerprint, stat.st_size)


def fingerprint_of(stat: os.stat_result) -> str:
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None  # The agent has just removed it.


def files_below(root: str, visited: set[tuple[int, int]]) -> Iterator[os.DirEntry[str]]:
    """Follows links, each folder once, and takes real folders before the links that lead to them."""
    folders, links = [root], list[str]()
    while folders or links:
        folder = (folders or links).pop()
        try:
            stat = os.stat(folder)
            if (stat.st_dev, stat.st_ino) in visited:
                continue
            visited.add((stat.st_dev, stat.st_ino))
            entries = list(os.scandir(folder))
        except OSError:
            continue
        for entry in entries:
            if not entry.is_symlink():
                if entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_file():
                    yield entry
            elif os.path.isdir(entry.path):
                links.append(entry.path)
            elif os.path.isfile(entry.path):
                yield entry


def local_disk(environment: Environment, tools: tuple[str, ...] = ()) -> Disk:
    """Only the user's own roots count, so that a scan gives one answer from whichever folder it is run."""
    everywhere = Environment(environment.home, environment.home, environment.variables)
    roots = sorted({r.path for agent in all_agents() for r in agent.skill_roots(everywhere) if r.scope != "project"})
    links = {
        real: folder.as_posix()
        for root in roots
        for folder in root.glob("*")
        if (real := real_path(str(folder))) and real != folder.as_posix() and os.path.isdir(real)
    }
    return Disk(tuple(root.as_posix() for root in roots), links, real_path, tools)


def real_path(path: str) -> str | None:
    if not os.path.isabs(path) or path.startswith("//") or not os.path.exists(path):
        return None
    return storable(os.path.realpath(path)).replace(os.sep, "/")
