"""Prepares the home, the project and the programs with which one agent is probed.

A backend that cannot mount the project gets a copy of it.
"""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.kinds import KINDS
from heeded.addons.recognition import ProbeSubject
from heeded.addons.staging import PACKAGE_FOLDERS, PRIVATE_REASON, create_empty_repository
from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.model.addon import Addon
from heeded.probe.capture import ProbeSetup
from heeded.probe.delivery import build_subjects
from heeded.probe.home import StagedHome, stage_home
from heeded.probe.programs import ProgramStager
from heeded.sandbox.backend import SandboxBackend, SandboxMount
from heeded.sandbox.user_tools import BackendWithTools
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, to_storable_text

MAX_COPIED_FILES = 20_000
MAX_COPIED_BYTES = 256 * 2**20


class ProjectCopy:
    """A copy of the project, for a backend that cannot mount the real one read-only.

    Every file keeps its full path below `top`, so that an agent which searches upward finds the same files.
    """

    def __init__(self, top: Path, environment: UserEnvironment) -> None:
        root = environment.list_repository_folders()[-1]
        self.root = environment.project if environment.home.is_relative_to(root) else root
        self._top, self._home = top, environment.home
        self._files = self._bytes = 0

    def to_copy_path(self, path: str | Path) -> Path:
        return self._top / Path(path).relative_to("/")

    def to_agent_path(self, path: str) -> str:
        return str(self.to_copy_path(path)) if os.path.lexists(self.to_copy_path(path)) else path

    def copy(self, above: Iterable[Path]) -> bool:
        """Copy the project and the add-ons `above` it.

        Return False if it was too large, so that part of it is linked instead.
        """
        try:
            if self.root != self._home:
                self._copy_tree(self.root)
            for path in above:
                if not path.is_relative_to(self._home) and not os.path.lexists(self.to_copy_path(path)):
                    self._copy_tree(path)
        except OSError as error:
            raise HeededError(f"Cannot copy {error.filename}: {error.strerror}. Check it, then try again.") from None
        return not self._is_full()

    def _is_full(self) -> bool:
        return self._files > MAX_COPIED_FILES or self._bytes > MAX_COPIED_BYTES

    def _copy_tree(self, first: Path) -> None:
        """Copy a tree breadth first, since add-ons and the files that hooks write are near the top."""
        self.to_copy_path(first).parent.mkdir(parents=True, exist_ok=True)
        waiting = deque([first])
        while waiting:
            source = waiting.popleft()
            copy, is_folder = self.to_copy_path(source), os.path.isdir(source)
            self._files += 1
            if source.name == ".git":
                create_empty_repository(copy)
            elif os.path.lexists(copy) and (not is_folder or os.path.islink(source)):
                continue
            elif os.path.islink(source):
                real = Path(os.path.realpath(source))
                copy.symlink_to(self.to_copy_path(real) if real.is_relative_to(self.root) else real)
            elif not os.access(source, os.R_OK) or (self._top.is_relative_to(source) and source != first):
                continue
            elif (source.name in PACKAGE_FOLDERS or self._is_full()) and not os.path.lexists(copy):
                copy.symlink_to(source)
            elif is_folder:
                copy.mkdir(exist_ok=True)
                waiting += sorted(source.iterdir())
            elif os.path.isfile(source):
                self._bytes += source.stat().st_size
                copy.symlink_to(source) if self._is_full() else shutil.copy(source, copy)


_PARTLY_LINKED = "The project is too large to copy whole, so hooks and MCP servers could change its deeper files."


class PreparedProbe(NamedTuple):
    backend: SandboxBackend
    """The backend, with the user's tools if a hook or a server may need them."""
    setup: ProbeSetup
    subjects: list[ProbeSubject]
    notes: list[str]


def prepare_probe(
    backend: SandboxBackend,
    agent: Agent,
    environment: UserEnvironment,
    addons: list[Addon],
    listed: Sequence[Addon],
    top: Path,
    data: Path,
) -> PreparedProbe:
    """Stage the set-up in the empty folder `top`. `addons` is the whole inventory; `listed` is to be judged."""
    notes: list[str] = []
    project_copy = None if backend.isolated else ProjectCopy(top, environment)
    copies = {str(project_copy.root): str(project_copy.to_copy_path(project_copy.root))} if project_copy else None
    staged = stage_home(agent, environment, top, addons=addons, copies=copies)
    history = [root for other in list_agents() for root in other.history_roots(environment)]
    programs = ProgramStager(staged, environment, [data, *history], backend.isolated)
    commands = _list_commands(agent, environment, addons)
    lacks = {id(addon): programs.add(addon, variables) for addon, variables in commands}
    servers = {id(a): programs.build_server_command(a, each) for a, each in commands if a.kind == "mcp"}
    equipped = BackendWithTools(backend, programs.build_toolset()) if lacks else None
    seen: Callable[[str], str] = staged.to_agent_path
    if project_copy:
        paths = [Path(a.readers[agent.name].path) for a in addons if a.scope == "project" and agent.name in a.readers]
        if not project_copy.copy(path.parent if path.name.upper() == "SKILL.MD" else path for path in paths):
            notes.append(_PARTLY_LINKED)
        home, project = map(project_copy.to_copy_path, (environment.home, environment.project))
        setup = ProbeSetup(home=SandboxMount(home, home, "write"), workspace=SandboxMount(project, project, "write"))

        def seen(path: str) -> str:
            return project_copy.to_agent_path(staged.to_agent_path(path))
    else:
        setup = _build_mounted_setup(agent, staged, environment)
    subjects = []
    for one in build_subjects(agent, listed, environment, seen):
        # A hook is known by its command, in which staging has put the usual place of a moved folder.
        is_moved = one.kind == "hook" and one.addon.scope != "project" and backend.isolated
        text = staged.to_agent_path(one.text) if is_moved else one.text
        subjects.append(replace(one, text=text, lacks=lacks.get(id(one.addon), one.lacks)))
    setup = replace(
        setup,
        copies=top,
        # Without isolation, a second start could repeat what the server does to the machine.
        find_server_command=lambda server: servers.get(id(server.addon)) if backend.isolated else None,
        variables={**programs.variables, **staged.variables},
        # A server that needs the network, such as one run by `npx`, would use up the whole wait.
        wait_for_servers=any(one.kind == "mcp" and one.expected and not one.remote for one in subjects),
        explain_failure=lambda errors: programs.explain_failure(errors, equipped.tools if equipped else None),
    )
    return PreparedProbe(equipped or backend, setup, subjects, notes + _describe_limits(staged))


def _list_commands(
    agent: Agent, environment: UserEnvironment, addons: Sequence[Addon]
) -> list[tuple[Addon, Mapping[str, str]]]:
    """List the hooks and servers that run a program, each with the variables that the agent sets for it."""
    layout, own = get_layout(agent), [addon for addon in addons if agent.name in addon.readers]
    roots = {addon.readers[agent.name].name: Path(addon.path) for addon in own if addon.kind == "plugin"}
    return [
        (addon, layout.command_variables(environment, roots.get(addon.plugin or "")))
        for addon in own
        if layout and addon.command and addon.transport in ("command", "stdio") and KINDS[addon.kind].is_settings_entry
    ]


def _build_mounted_setup(agent: Agent, staged: StagedHome, environment: UserEnvironment) -> ProbeSetup:
    home, project, root = environment.home, environment.project, staged.mirror.shown
    mounts, links = staged.mirror.list_mounts()
    layout = get_layout(agent)
    policies = filter(os.path.exists, (environment.system / name for name in (layout.system_setup if layout else ())))
    own_home = SandboxMount(staged.mirror.to_fresh_path(home), home, "write")
    return ProbeSetup(
        home=own_home,
        workspace=own_home if project == home else SandboxMount(project, project, "overlay"),
        mounts=[*mounts, SandboxMount(root, root)] if root and root != project else mounts,
        links=links,
        # Gemini CLI obeys an organisation's settings only if root owns them, and their copies are the user's.
        as_root=any(folder.stat().st_uid == 0 for folder in policies),
    )


def _describe_limits(staged: StagedHome) -> list[str]:
    """Say which files the agent did not get, other than those that may hold credentials."""
    paths: dict[str, list[str]] = {}
    for each in staged.mirror.left_out:
        if each.reason != PRIVATE_REASON:
            paths.setdefault(each.reason, []).append(to_storable_text(each.path))
    return [f"The probe left out {abbreviate_list(names)}: {reason}." for reason, names in paths.items()]
