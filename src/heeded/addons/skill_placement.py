"""Finds a skill by name outside the folders in which its agent looks."""

import glob
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from heeded.addons.skill_file import read_skill
from heeded.agents import list_agents
from heeded.agents.agent import Agent, SkillRoot
from heeded.agents.environment import UserEnvironment
from heeded.model.events import SKILL_FILE
from heeded.model.records import Finding, Locator, draft_finding

_NEAR = ("", "*/", "*/*/")
_NEAR_HOME = ("", "skills/", ".*/skills/")


def find_misplaced_skill(name: str, environment: UserEnvironment, agents: list[Agent]) -> Finding | None:
    """Draft a finding for a misplaced or malformed skill with this name, if there is one.

    `agents` are those that it may be meant for, most likely first.
    """
    if not name or name.startswith(".") or "/" in name or "\0" in name:
        return None
    roots = [root.path for agent in agents for root in _list_editable_roots(agent, environment)]
    for root in dict.fromkeys(roots):
        for entry in _list_entries(root):
            misplaced = _check_skill_form(name, entry, environment)
            if misplaced:
                return misplaced
    for folder in _find_nearby_skill_folders(name, environment):
        able = [agent for agent in agents if _list_editable_roots(agent, environment)]
        near = (
            a for a in able if any(folder.is_relative_to(r.path.parent) for r in _list_editable_roots(a, environment))
        )
        agent = next(near, None) or next(iter(able), None)
        if agent and folder.parent not in roots:
            return draft_misplaced_skill(folder, agent, environment)
    return None


def draft_misplaced_skill(folder: Path, agent: Agent, environment: UserEnvironment) -> Finding:
    """Draft a finding for a skill in a folder where the agent does not look.

    The usual fix is a link, so that no other agent loses the skill.
    """
    roots, top = _list_editable_roots(agent, environment), environment.list_repository_folders()[-1]
    scope = "project" if top != environment.home and folder.is_relative_to(top) else "user"
    root = next((root for root in roots if root.scope == scope), roots[0]).path
    # A link inside a repository has to work in every clone.
    source = shlex.quote(os.path.relpath(folder, root)) if scope == "project" else _quote_path(folder, environment)
    made = "" if os.path.isdir(root) else f"mkdir -p {_quote_path(root, environment)} && "
    fix = f"{made}ln -s {source} {_quote_path(root, environment)}/"
    place = [Locator(str(folder), 1)]
    return draft_finding("not_installed", None, place, reader=agent.name, parent=folder.parent, command=fix)


def _list_editable_roots(agent: Agent, environment: UserEnvironment) -> list[SkillRoot]:
    return [root for root in agent.skill_roots(environment) if root.scope in ("user", "project")]


def _check_skill_form(name: str, entry: Path, environment: UserEnvironment) -> Finding | None:
    """Explain a folder of this name in a root, if no skill goes by the name."""
    if entry.name.casefold() != name.casefold() or not os.path.isdir(entry):
        return None
    named, place = _read_skill_name(entry / SKILL_FILE), [Locator(str(entry), 1)]
    if named and named != name:
        return draft_finding("not_installed", None, place, case="renamed", path=entry, name=named)
    if _has_skill_file(entry) or _has_skill_file(entry / entry.name):
        return None
    return draft_finding(
        "not_installed", None, place, case="no_file", path=entry, entry=_quote_path(entry, environment)
    )


def _find_nearby_skill_folders(name: str, environment: UserEnvironment) -> Iterator[Path]:
    """Yield the skill folders with this name near the agents' folders, the project and the home.

    The rest of the home is not searched.
    """
    configs = [root.path.parent for agent in list_agents() for root in _list_editable_roots(agent, environment)]
    projects = environment.list_repository_folders()
    for base in dict.fromkeys((*configs, *projects, environment.home)):
        for pattern in _NEAR_HOME if environment.home.is_relative_to(base) else _NEAR:
            found = sorted(glob.glob(pattern + glob.escape(name), root_dir=base, include_hidden=True))
            yield from (base / each for each in found if _has_skill_file(base / each))


def _list_entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _has_skill_file(folder: Path) -> bool:
    return any(entry.name.lower() == SKILL_FILE.lower() for entry in _list_entries(folder))


def _read_skill_name(file: Path) -> str:
    try:
        return read_skill(file).header.get_text("name")
    except OSError:
        return ""


def _quote_path(path: Path, environment: UserEnvironment) -> str:
    """Quote a path for a shell whose working folder is the project."""
    if environment.project != environment.home and path.is_relative_to(environment.project):
        inside = str(path.relative_to(environment.project))
        return shlex.quote(f"./{inside}" if inside.startswith("-") else inside)
    if path.is_relative_to(environment.home):
        return f"~/{shlex.quote(str(path.relative_to(environment.home)))}"
    return shlex.quote(str(path))
