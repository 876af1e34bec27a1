"""Probes the installed agents in parallel with the user's own set-up.

A backend that cannot mount the project gets a copy of it.
"""

import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from threading import Event

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.inventory import inventory
from heeded.addons.recognition import ProbeSubject
from heeded.addons.staging import PACKAGE_FOLDERS, create_empty_repository, stage_home
from heeded.agents import get_agent, list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import get_launcher
from heeded.model.addon import Addon
from heeded.model.results import ProbeResult
from heeded.probe.baseline import find_delivery_changes
from heeded.probe.capture import DEFAULT_TIMEOUT_SECONDS, ProbeSetup, capture_requests
from heeded.probe.delivery import (
    build_subjects,
    count_request_chars,
    get_request_reader,
    judge_delivery,
    judge_load,
    read_request_catalog,
    select_addons_to_probe,
)
from heeded.probe.transcript_checks import check_transcript, read_transcript
from heeded.reports.wording import format_why_command
from heeded.sandbox.agent_run import InstalledAgent, find_agent
from heeded.sandbox.backend import SandboxBackend, SandboxMount
from heeded.sandbox.executables import iter_path_matches
from heeded.store.database import open_store
from heeded.store.policy import load_policy
from heeded.store.results import list_probes, save_probe
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text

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


class ProbeOptions(Struct, frozen=True, kw_only=True):
    agents: Sequence[str] = ()
    """If empty, all installed agents are probed."""
    load: str | None = None
    model: str | None = None
    seconds: float = DEFAULT_TIMEOUT_SECONDS


def probe_agents(
    backend: SandboxBackend, environment: UserEnvironment, data: Path, options: ProbeOptions
) -> list[ProbeResult]:
    """Probe each agent and save the results.

    An agent that fails gives a result with an `error`, and does not affect the others.
    """
    home, project = environment.home, environment.project
    if home != project and home.is_relative_to(project):
        raise HeededError(f"{project} holds your home, which an agent must not see. Run this in a project's folder.")
    agents = _select_agents(options.agents, environment)
    addons = inventory(environment)
    listed = select_addons_to_probe(addons, agents)
    if options.load is not None:
        _require_skill(options.load, listed)
    stop = Event()

    def probe_agent(agent: Agent) -> ProbeResult:
        probe = ProbeResult(
            agent=agent.name,
            version=None,
            addons=[],
            isolated=backend.isolated,
            backend=backend.name,
            project=to_storable_text(project),
            time=datetime.now(UTC),
            asked_model=options.model,
        )
        try:
            installed = find_agent(get_launcher(agent), backend, environment.variables, data)
            probe.version = installed.executable.version
            with tempfile.TemporaryDirectory(prefix="heeded-", ignore_cleanup_errors=True) as scratch:
                top = Path(scratch).resolve()
                if backend.isolated:
                    setup, subjects = _prepare_mounted_setup(agent, environment, top, addons, listed)
                else:
                    setup, seen = _prepare_copied_setup(agent, environment, top, addons, probe.notes)
                    subjects = build_subjects(agent, listed, environment, seen)
                setup = replace(setup, model=options.model, seconds=options.seconds)
                run_probe(probe, backend, installed, setup, subjects, options.load, stop)
        except HeededError as error:
            probe.error = f"Cannot probe {agent.title}: {error}"
            probe.addons = judge_delivery(get_request_reader(agent), build_subjects(agent, listed, environment), [])
        return probe

    with ThreadPoolExecutor(len(agents)) as pool:
        try:
            probes = list(pool.map(probe_agent, agents))
        finally:
            stop.set()
    _save_probes(data, [probe for probe in probes if not probe.error])
    _add_load_problems(probes)
    return probes


def run_probe(
    probe: ProbeResult,
    backend: SandboxBackend,
    installed: InstalledAgent,
    setup: ProbeSetup,
    subjects: Sequence[ProbeSubject],
    load: str | None = None,
    stop: Event | None = None,
) -> None:
    """Run the agent once in `setup`, and fill in `probe`. This reads none of the user's files, and stores nothing."""
    agent = get_agent(probe.agent)
    reader = get_request_reader(agent)
    requests, run_facts, result, failure = capture_requests(backend, agent, installed, setup, subjects, load, stop)
    probe.addons = judge_delivery(reader, subjects, requests, run_facts)
    probe.seconds = round(result.ended - result.started, 3)
    if not requests:
        probe.error = failure
        return
    probe.model, probe.request_chars = requests[0].model, count_request_chars(requests[0])
    if load:
        probe.load = judge_load(load, list(zip(subjects, probe.addons, strict=True)), requests, setup.workspace.source)
    if failure:
        probe.notes.append(failure)
        return
    events = read_transcript(agent, UserEnvironment(setup.home.source, setup.workspace.source))
    probe.rechecks = list(
        check_transcript(agent, events, read_request_catalog(reader, subjects, requests[0]), probe.addons, probe.load)
    )


def _select_agents(names: Sequence[str], environment: UserEnvironment) -> list[Agent]:
    def is_installed(agent: Agent) -> bool:
        return any(iter_path_matches(get_launcher(agent).executable, environment.variables))

    for agent in map(get_agent, names):
        if not is_installed(agent):
            program = get_launcher(agent).executable
            raise HeededError(f"{agent.title} is not installed: {program} is not on PATH. Install it, then try again.")
        get_request_reader(agent)
    able = [
        agent for agent in list_agents() if agent.part("launch", "LAUNCH") and agent.part("launch", "REQUEST_READER")
    ]
    chosen = list(map(get_agent, names) if names else filter(is_installed, able))
    if not chosen:
        programs = ", ".join(get_launcher(agent).executable for agent in able)
        raise HeededError(f"No agent is installed: none of {programs} is on PATH. Install one, or run: heeded catalog")
    return chosen


def _require_skill(name: str, addons: Sequence[Addon]) -> None:
    skills = [addon for addon in addons if addon.kind == "skill"]
    names = {reader.name for skill in skills for reader in skill.readers.values()}
    if name not in names:
        near = get_close_matches(name, names, 1)
        step = f"Did you mean {near[0]}?" if near else f"See whether it is misplaced: {format_why_command(name)}"
        raise HeededError(f"There is no skill named {name!r} here. {step}")


def _prepare_mounted_setup(
    agent: Agent, environment: UserEnvironment, fresh: Path, addons: list[Addon], listed: Sequence[Addon]
) -> tuple[ProbeSetup, list[ProbeSubject]]:
    staged = stage_home(agent, environment, fresh, addons=addons)
    # A hook is known by its command, in which staging has put the usual place of a moved folder.
    subjects = [
        replace(one, text=staged.to_agent_path(one.text))
        if one.kind == "hook" and one.addon.scope != "project"
        else one
        for one in build_subjects(agent, listed, environment, staged.to_agent_path)
    ]
    home, project, root = environment.home, environment.project, environment.list_repository_folders()[-1]
    mounts = [SandboxMount(shown.source, shown.target) for shown in staged.mounts]
    if root != project and not home.is_relative_to(root):
        mounts.append(SandboxMount(root, root))
    own_home = SandboxMount(fresh, home, "write")
    setup = ProbeSetup(
        home=own_home,
        workspace=own_home if project == home else SandboxMount(project, project, "overlay"),
        mounts=mounts,
        variables=staged.variables,
        # A server that needs the network, such as one run by `npx`, would use up the whole wait.
        wait_for_servers=any(one.kind == "mcp" and one.expected and not one.remote for one in subjects),
    )
    return setup, subjects


def _prepare_copied_setup(
    agent: Agent, environment: UserEnvironment, top: Path, addons: list[Addon], notes: list[str]
) -> tuple[ProbeSetup, Callable[[str], str]]:
    """Prepare copies of the home and the project. Without mounts, neither can be at its real path."""
    project_copy = ProjectCopy(top, environment)
    home, project = project_copy.to_copy_path(environment.home), project_copy.to_copy_path(environment.project)
    copies = {str(project_copy.root): str(project_copy.to_copy_path(project_copy.root))}
    staged = stage_home(agent, environment, home, mount=False, addons=addons, copies=copies)
    paths = [Path(a.readers[agent.name].path) for a in addons if a.scope == "project" and agent.name in a.readers]
    if not project_copy.copy(path.parent if path.name.upper() == "SKILL.MD" else path for path in paths):
        notes.append(_PARTLY_LINKED)
    setup = ProbeSetup(
        home=SandboxMount(home, home, "write"),
        workspace=SandboxMount(project, project, "write"),
        variables=staged.variables,
    )
    return setup, lambda path: project_copy.to_agent_path(staged.to_agent_path(path))


def _save_probes(data: Path, probes: Sequence[ProbeResult]) -> None:
    if not probes:
        return
    with open_store(data) as store, store.write_transaction():
        for probe in probes:
            if not load_policy(store).find_exclusion(probe.project):
                # Compare like with like: budgets depend on the model, and isolation stops servers from starting.
                earlier = [
                    each
                    for each in list_probes(store, probe.agent, probe.project)
                    if each.isolated == probe.isolated and each.asked_model == probe.asked_model
                ]
                probe.changes = find_delivery_changes(earlier, probe)
                alike = (each for each in earlier if (each.version, each.model) == (probe.version, probe.model))
                probe.earlier_chars = next((each.request_chars for each in alike), None)
                save_probe(store, probe)


def _add_load_problems(probes: Sequence[ProbeResult]) -> None:
    """Add a problem for each skill load that failed.

    An agent that is not offered the skill is not a problem as long as another loads it.
    """
    loads = [(probe, probe.load) for probe in probes if probe.load]
    for probe, load in loads:
        if load.delivery != "full" and (load.path or not any(other.path for _, other in loads)):
            probe.problems.append(f"{load.name} did not load whole in {probe.agent}.")
        probe.problems += [f"{load.name} names {file}, which does not exist." for file in load.missing_files]
