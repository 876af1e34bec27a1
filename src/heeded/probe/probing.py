"""Probing the installed agents with the user's own set-up, side by side."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from threading import Event

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents import agent_named, all_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.agents.launching import launch_of
from heeded.catalog.inventory import Addon, inventory
from heeded.catalog.staging import stage
from heeded.evidence.errors import HeededError
from heeded.evidence.probes import Probe
from heeded.evidence.text import storable
from heeded.probe.capturing import SECONDS, Setting, capture
from heeded.probe.comparing import changes_since
from heeded.probe.from_disk import subjects_for, worth_probing
from heeded.probe.judge import catalog_in, judge, reader_of, request_chars
from heeded.probe.loading import judge_load
from heeded.probe.project_copy import ProjectCopy
from heeded.probe.rechecking import read_transcript, rechecks
from heeded.probe.subjects import Subject
from heeded.sandbox import shims
from heeded.sandbox.agent_run import InstalledAgent, find_agent
from heeded.sandbox.backend import Backend, Mount
from heeded.store.database import open_store
from heeded.store.policy import policy_of
from heeded.store.probes import probes, save_probe
from heeded.views.wording import why_command

_PARTLY_LINKED = "The project is too large to copy whole, so hooks and MCP servers could change its deeper files."


class Wanted(Struct, frozen=True, kw_only=True):
    agents: Sequence[str] = ()
    """With none, all that are installed."""
    load: str | None = None
    model: str | None = None
    seconds: float = SECONDS


def probe_agents(backend: Backend, environment: Environment, data: Path, wanted: Wanted) -> list[Probe]:
    """An agent that fails gives a probe with an `error`, and costs the others nothing."""
    home, project = environment.home, environment.project
    if home != project and home.is_relative_to(project):
        raise HeededError(f"{project} holds your home, which an agent must not see. Run this in a project's folder.")
    agents = _chosen(wanted.agents, environment)
    addons = inventory(environment)
    listed = worth_probing(addons, agents)
    if wanted.load is not None:
        _require_skill(wanted.load, listed)
    stop = Event()

    def one(agent: Agent) -> Probe:
        probe = Probe(
            agent=agent.name,
            version=None,
            addons=[],
            isolated=backend.isolated,
            backend=backend.name,
            project=storable(project),
            time=datetime.now(UTC),
            asked_model=wanted.model,
        )
        try:
            installed = find_agent(launch_of(agent), backend, environment.variables, data)
            probe.version = installed.executable.version
            with tempfile.TemporaryDirectory(prefix="heeded-", ignore_cleanup_errors=True) as scratch:
                top = Path(scratch).resolve()
                if backend.isolated:
                    setting, subjects = _mounted(agent, environment, top, addons, listed)
                else:
                    setting, seen = _copied(agent, environment, top, addons, probe.notes)
                    subjects = subjects_for(agent, listed, environment, seen)
                setting = replace(setting, model=wanted.model, seconds=wanted.seconds)
                observe(probe, backend, installed, setting, subjects, wanted.load, stop)
        except HeededError as error:
            probe.error = f"Cannot probe {agent.title}: {error}"
            probe.addons = judge(reader_of(agent), subjects_for(agent, listed, environment), [])
        return probe

    with ThreadPoolExecutor(len(agents)) as pool:
        try:
            answers = list(pool.map(one, agents))
        finally:
            stop.set()
    _keep(data, [probe for probe in answers if not probe.error])
    _judge_loads(answers)
    return answers


def observe(
    probe: Probe,
    backend: Backend,
    installed: InstalledAgent,
    setting: Setting,
    subjects: Sequence[Subject],
    load: str | None = None,
    stop: Event | None = None,
) -> None:
    """Run the agent once in `setting`, and fill in `probe`. It reads nothing of the user's, and stores nothing."""
    agent = agent_named(probe.agent)
    reader = reader_of(agent)
    requests, run_facts, result, trouble = capture(backend, agent, installed, setting, subjects, load, stop)
    probe.addons, probe.seconds = judge(reader, subjects, requests, run_facts), round(result.ended - result.started, 3)
    if not requests:
        probe.error = trouble
        return
    probe.model, probe.request_chars = requests[0].model, request_chars(requests[0])
    if load:
        probe.load = judge_load(
            load, list(zip(subjects, probe.addons, strict=True)), requests, setting.workspace.source
        )
    if trouble:
        probe.notes.append(trouble)
        return
    events = read_transcript(agent, Environment(setting.home.source, setting.workspace.source))
    probe.rechecks = list(rechecks(agent, events, catalog_in(reader, subjects, requests[0]), probe.addons, probe.load))


def _chosen(names: Sequence[str], environment: Environment) -> list[Agent]:
    def is_installed(agent: Agent) -> bool:
        return any(shims.candidates(launch_of(agent).executable, environment.variables))

    for agent in map(agent_named, names):
        if not is_installed(agent):
            program = launch_of(agent).executable
            raise HeededError(f"{agent.title} is not installed: {program} is not on PATH. Install it, then try again.")
        reader_of(agent)
    able = [agent for agent in all_agents() if agent.part("launch", "LAUNCH") and agent.part("request", "READER")]
    chosen = list(map(agent_named, names) if names else filter(is_installed, able))
    if not chosen:
        programs = ", ".join(launch_of(agent).executable for agent in able)
        raise HeededError(f"No agent is installed: none of {programs} is on PATH. Install one, or run: heeded catalog")
    return chosen


def _require_skill(name: str, addons: Sequence[Addon]) -> None:
    skills = [addon for addon in addons if addon.kind == "skill"]
    names = {reader.name for skill in skills for reader in skill.readers.values()}
    if name not in names:
        near = get_close_matches(name, names, 1)
        step = f"Did you mean {near[0]}?" if near else f"See whether it is misplaced: {why_command(name)}"
        raise HeededError(f"There is no skill named {name!r} here. {step}")


def _mounted(
    agent: Agent, environment: Environment, fresh: Path, addons: list[Addon], listed: Sequence[Addon]
) -> tuple[Setting, list[Subject]]:
    staged = stage(agent, environment, fresh, addons=addons)
    # A hook is known by its command, in which staging has put the usual place of a moved folder.
    subjects = [
        replace(one, text=staged.seen(one.text)) if one.kind == "hook" and one.scope != "project" else one
        for one in subjects_for(agent, listed, environment, staged.seen)
    ]
    home, project, root = environment.home, environment.project, environment.repository_folders()[-1]
    mounts = [Mount(shown.source, shown.target) for shown in staged.mounts]
    if root != project and not home.is_relative_to(root):
        mounts.append(Mount(root, root))
    own_home = Mount(fresh, home, "write")
    setting = Setting(
        home=own_home,
        workspace=own_home if project == home else Mount(project, project, "overlay"),
        mounts=mounts,
        variables=staged.variables,
        # One that needs the network, such as `npx`, would use up the whole wait.
        wait_for_servers=any(one.kind == "mcp" and one.expected and not one.remote for one in subjects),
    )
    return setting, subjects


def _copied(
    agent: Agent, environment: Environment, top: Path, addons: list[Addon], notes: list[str]
) -> tuple[Setting, Callable[[str], str]]:
    """Without mounts, neither the fresh home nor the project can stand at the real one's path."""
    project_copy = ProjectCopy(top, environment)
    home, project = project_copy.at(environment.home), project_copy.at(environment.project)
    copies = {str(project_copy.root): str(project_copy.at(project_copy.root))}
    staged = stage(agent, environment, home, mount=False, addons=addons, copies=copies)
    paths = [Path(a.readers[agent.name].path) for a in addons if a.scope == "project" and agent.name in a.readers]
    if not project_copy.copy(path.parent if path.name.upper() == "SKILL.MD" else path for path in paths):
        notes.append(_PARTLY_LINKED)
    setting = Setting(
        home=Mount(home, home, "write"), workspace=Mount(project, project, "write"), variables=staged.variables
    )
    return setting, lambda path: project_copy.seen(staged.seen(path))


def _keep(data: Path, answers: Sequence[Probe]) -> None:
    if not answers:
        return
    with open_store(data) as store, store.writing():
        for probe in answers:
            if not policy_of(store).rule_for(probe.project):
                # Budgets follow the model, and walls keep servers from starting, so neither is the upgrade's doing.
                earlier = [
                    each
                    for each in probes(store, probe.agent, probe.project)
                    if each.isolated == probe.isolated and each.asked_model == probe.asked_model
                ]
                probe.changes = changes_since(earlier, probe)
                alike = (each for each in earlier if (each.version, each.model) == (probe.version, probe.model))
                probe.earlier_chars = next((each.request_chars for each in alike), None)
                save_probe(store, probe)


def _judge_loads(answers: Sequence[Probe]) -> None:
    """An agent that is not offered the skill is no problem while another loads it."""
    loads = [(probe, probe.load) for probe in answers if probe.load]
    for probe, load in loads:
        if load.delivery != "full" and (load.path or not any(other.path for _, other in loads)):
            probe.problems.append(f"{load.name} did not load whole in {probe.agent}.")
        probe.problems += [f"{load.name} names {file}, which does not exist." for file in load.missing_files]
