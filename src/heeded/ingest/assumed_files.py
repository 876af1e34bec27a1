"""Works out which instruction files an agent read in a session whose transcript does not name them all."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.kinds.instructions import identify_instruction_file, list_files_read_at_start
from heeded.addons.worktrees import CheckoutFinder, is_below, is_local_path
from heeded.agents import get_stored_agent
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonId
from heeded.model.records import Session
from heeded.util.errors import HeededError


class AssumedFile(NamedTuple):
    """An instruction file that the agent reads in a session's project, going by what is on the disk now."""

    addon: AddonId
    path: str
    """Its path in the session's own checkout, which may be a worktree."""
    importers: tuple[str, ...] = ()
    """The chain of files that import it, nearest first."""
    label: str | None = None
    """The name under which the transcript holds this file's text, perhaps joined with others. None if it holds none."""


class AssumedFileFinder:
    """Lists the assumed files of sessions. Each project's folders are searched once."""

    def __init__(self, environment: UserEnvironment, checkouts: CheckoutFinder) -> None:
        self._environment, self._checkouts = environment, checkouts
        self._agents: dict[tuple[str, str | None], tuple[Agent, tuple[str, ...]]] = {}
        self._roots: dict[str, tuple[str, ...]] = {}
        self._found: dict[tuple[str, str], list[AssumedFile]] = {}
        self._files: dict[tuple[object, ...], list[AssumedFile]] = {}

    def list_files(self, session: Session) -> Sequence[AssumedFile]:
        if session.host or not (session.project and session.turns) or "transcript" not in session.channels:
            return ()
        version = session.agent, session.agent_version
        if version not in self._agents:
            agent = get_stored_agent(session.agent)
            self._agents[version] = agent, agent.list_unrecorded_instructions(session.agent_version)
        agent, unrecorded = self._agents[version]
        if not (unrecorded or agent.joins_instructions):
            return ()
        recorded = [each.place for each in session.activity if each.kind == "instructions" and each.turns]
        if agent.joins_instructions:
            return self._find(agent, session.project, ("*",), recorded[0]) if recorded else ()
        if not self._is_from_this_machine(agent, session):
            return ()
        files = self._find(agent, session.project, unrecorded, None)
        # A transcript that names one of them would have named the others.
        return () if recorded and any(file.path in recorded for file in files) else files

    def list_all_files(self, agent: Agent, project: str) -> Sequence[AssumedFile]:
        """List every file that the agent reads as it starts in a folder, recorded or not."""
        return self._find(agent, project, ("*",), None)

    def _is_from_this_machine(self, agent: Agent, session: Session) -> bool:
        if agent.name not in self._roots:
            self._roots[agent.name] = tuple(map(str, agent.history_roots(self._environment)))
        return any(source.startswith(self._roots[agent.name]) for source in session.sources)

    def _find(self, agent: Agent, project: str, patterns: tuple[str, ...], label: str | None) -> list[AssumedFile]:
        key = agent.name, project, patterns, label
        if key not in self._files:
            if key[:2] not in self._found:
                self._found[key[:2]] = self._search(agent, project) if is_local_path(project) else []
            found = self._found[key[:2]]
            fitting = (file for file in found if any(map(Path((file.path, *file.importers)[-1]).match, patterns)))
            self._files[key] = [file._replace(label=label) for file in fitting]
        return self._files[key]

    def _search(self, agent: Agent, project: str) -> list[AssumedFile]:
        checkout = self._checkouts.find(project)
        deleted = checkout if checkout and not checkout.git_folder else None
        folder = deleted.to_main(project) if deleted else project
        if not os.path.isdir(folder):
            return []
        try:
            found = list_files_read_at_start(agent, replace(self._environment, project=Path(folder)))
        except HeededError:  # The catalog reports a set-up that cannot be read.
            return []

        def relocate(path: str) -> str:
            return deleted.top + path[len(deleted.main) :] if deleted and is_below(path, deleted.main) else path

        # A worktree inside its project has two copies of a file. The nearer one comes later, and wins.
        files = {}
        for chain in found:
            addon = identify_instruction_file(chain[0], self._checkouts)
            files[addon] = AssumedFile(addon, relocate(chain[0]), tuple(map(relocate, chain[1:])))
        return list(files.values())


def choose_places(places: Sequence[str], checkouts: CheckoutFinder) -> Sequence[str]:
    """Reduce the paths that one session recorded to one for each file.

    A session in a worktree below its project may load both copies of a file. The worktree's counts.
    """
    if len(places) < 2:
        return places
    return list({identify_instruction_file(place, checkouts): place for place in sorted(places, key=len)}.values())
