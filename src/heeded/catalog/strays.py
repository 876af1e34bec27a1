"""What was meant as a skill, and lies where, or in a form that, an agent does not find."""

import glob
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from heeded.agents import all_agents
from heeded.agents.agent import Agent, SkillRoot
from heeded.agents.environment import Environment
from heeded.catalog.skill_file import read_skill
from heeded.evidence.events import SKILL_FILE

_ARCHIVES = (".skill", ".zip")
_NEAR = ("", "*/", "*/*/")
_NEAR_HOME = ("", "skills/", ".*/skills/")


class Stray(NamedTuple):
    path: str
    reason: str
    fix: str


def stray_named(name: str, environment: Environment, agents: list[Agent]) -> Stray | None:
    """`agents` are those that it may be meant for, the likeliest first."""
    if not name or name.startswith(".") or "/" in name or "\0" in name:
        return None
    roots = [root.path for agent in agents for root in _own_roots(agent, environment)]
    for root in dict.fromkeys(roots):
        for entry in _entries(root):
            if stray := _malformed(name, entry, environment):
                return stray
    for folder in _folders_named(name, environment):
        able = [agent for agent in agents if _own_roots(agent, environment)]
        near = (a for a in able if any(folder.is_relative_to(r.path.parent) for r in _own_roots(a, environment)))
        if (agent := next(near, None) or next(iter(able), None)) and folder.parent not in roots:
            return misplaced(folder, agent, environment)
    return None


def misplaced(folder: Path, agent: Agent, environment: Environment) -> Stray:
    """The fix is a link, which takes the skill from no other agent."""
    roots, top = _own_roots(agent, environment), environment.repository_folders()[-1]
    scope = "project" if top != environment.home and folder.is_relative_to(top) else "user"
    root = next((root for root in roots if root.scope == scope), roots[0]).path
    # A link inside a repository has to work in every clone.
    source = shlex.quote(os.path.relpath(folder, root)) if scope == "project" else _quoted(folder, environment)
    made = "" if os.path.isdir(root) else f"mkdir -p {_quoted(root, environment)} && "
    fix = f"{made}ln -s {source} {_quoted(root, environment)}/"
    if folder.parent.name == folder.name and folder.parent.parent == root:
        fix = f"mv {_quoted(folder, environment)}/* {_quoted(folder.parent, environment)}/"
    return Stray(str(folder), f"{agent.title} does not look for skills in {folder.parent}.", fix)


def _own_roots(agent: Agent, environment: Environment) -> list[SkillRoot]:
    return [root for root in agent.skill_roots(environment) if root.scope in ("user", "project")]


def _malformed(name: str, entry: Path, environment: Environment) -> Stray | None:
    is_bare = entry.name.lower() == SKILL_FILE.lower()
    stem = _name_in(entry) if is_bare else entry.stem if os.path.isfile(entry) else entry.name
    if stem.casefold() != name.casefold():
        return None
    shown, folder = _quoted(entry, environment), _quoted(entry.parent / stem, environment)
    if not os.path.exists(entry):
        reason = f"{entry} is a link to {os.readlink(entry)}, which does not exist."
        return Stray(str(entry), reason, f"link it anew, by the folder's whole path: ln -sfn FOLDER {shown}")
    if os.path.isfile(entry) and entry.suffix.lower() in _ARCHIVES:
        return Stray(str(entry), f"{entry} is an archive.", f"unpack it, so that there is a {folder}/{SKILL_FILE}")
    if os.path.isfile(entry):
        reason = f"{entry} is a lone file, and a skill is a folder that holds a {SKILL_FILE}."
        return Stray(str(entry), reason, f"mkdir -p {folder} && mv {shown} {folder}/{SKILL_FILE}")
    if (named := _name_in(entry / SKILL_FILE)) and named != name:
        reason = f"The skill in {entry} goes by its name: line, which says {named}."
        return Stray(str(entry), reason, f"heeded why -- {shlex.quote(named)}")
    if _holds_skill(entry) or _holds_skill(entry / entry.name):
        return None
    texts = [file for file in _entries(entry) if ".md" in file.name.lower() and os.path.isfile(file)]
    meant = min(texts, key=lambda file: not file.name.lower().startswith(("skill", name.lower())), default=None)
    fix = f"mv {_quoted(meant, environment)} {shown}/{SKILL_FILE}" if meant else f"write {shown}/{SKILL_FILE}"
    return Stray(str(entry), f"{entry} holds {f'{meant.name} and ' if meant else ''}no {SKILL_FILE}.", fix)


def _folders_named(name: str, environment: Environment) -> Iterator[Path]:
    """Near the agents' folders, the project and the home. The rest of a home is not searched."""
    configs = [root.path.parent for agent in all_agents() for root in _own_roots(agent, environment)]
    projects = environment.repository_folders()
    for base in dict.fromkeys((*configs, *projects, environment.home)):
        for pattern in _NEAR_HOME if environment.home.is_relative_to(base) else _NEAR:
            found = sorted(glob.glob(pattern + glob.escape(name), root_dir=base, include_hidden=True))
            yield from (base / each for each in found if _holds_skill(base / each))


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _holds_skill(folder: Path) -> bool:
    return any(entry.name.lower() == SKILL_FILE.lower() for entry in _entries(folder))


def _name_in(file: Path) -> str:
    try:
        return read_skill(file).header.text("name")
    except OSError:
        return ""


def _quoted(path: Path, environment: Environment) -> str:
    """For a shell in the project."""
    if environment.project != environment.home and path.is_relative_to(environment.project):
        inside = str(path.relative_to(environment.project))
        return shlex.quote(f"./{inside}" if inside.startswith("-") else inside)
    if path.is_relative_to(environment.home):
        return f"~/{shlex.quote(str(path.relative_to(environment.home)))}"
    return shlex.quote(str(path))
