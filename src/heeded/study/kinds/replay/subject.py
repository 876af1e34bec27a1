"""Finds the add-on that a replay is about, builds its arms, and supplies the add-ons around it."""

import os
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.inventory import inventory
from heeded.addons.rulebook_cache import read_rule_text
from heeded.addons.skill_file import parse_front_matter
from heeded.agents import get_agent, list_agents
from heeded.agents.environment import UserEnvironment
from heeded.agents.resume import AddonContent
from heeded.model.vocabulary import AddonKind
from heeded.reports.followed.lookup import resolve_rule_subject
from heeded.reports.tally import HistoryTally, find_exact_matches
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.study.kinds.replay.records import Moment, ReplayArm, ReplaySubject
from heeded.util.errors import HeededError
from heeded.util.git import read_git
from heeded.util.text import join_with_and

_KINDS_WITH_TEXT: tuple[AddonKind, ...] = ("instructions", "skill", "subagent")


class ReplayHistory(NamedTuple):
    store: HistoryStore
    tallies: HistoryTally
    environment: UserEnvironment
    filters: HistoryFilters


def resolve_subject(history: ReplayHistory, name: str) -> ReplaySubject:
    """Find an add-on by its name or its path."""
    path = os.path.abspath(history.environment.project / os.path.expanduser(name))
    known = history.tallies.addons.values()
    named = find_exact_matches(known, name) or [
        addon for addon in known if addon.kind == "subagent" and any(each.path == path for each in addon.on_disk)
    ]
    if named and not any(addon.kind in ("instructions", "skill") for addon in named):
        addon = next((each for each in named if each.kind in ("subagent", "mcp")), named[0])
        if addon.kind == "mcp":
            return ReplaySubject(kind="mcp", name=addon.name, file=None, text=None)
        if addon.kind != "subagent":
            raise HeededError(
                f"{name} is of the kind {addon.kind}. A replay is for an instruction file, a skill, a subagent or an "
                "MCP server. Name one of those, or compare whole tasks with: heeded study init"
            )
        return _load_subject("subagent", addon.name, next((each.path for each in addon.on_disk), None))
    found = resolve_rule_subject(history.store, history.environment, history.filters, name)
    return _load_subject(found.addon.kind, found.addon.name, found.file)


def require_replayable(agents: Collection[str], name: str = "") -> None:
    """Raise if there are agents, and none of them can resume a copy of a session."""
    titles = [get_agent(each).title for each in agents]
    if titles and not any(get_agent(each).can_replay for each in agents):
        able = " or ".join(agent.title for agent in list_agents() if agent.can_replay)
        lead = f"Only {join_with_and(titles)} can read {name}, and heeded" if name else "heeded"
        raise HeededError(
            f"{lead} cannot replay sessions of {join_with_and(titles)}. A replay needs {able}. "
            "To test an add-on with another agent, use `heeded triggers` or `heeded study`."
        )


def list_readers(subject: ReplaySubject, environment: UserEnvironment) -> list[str]:
    """List the agents that look for the add-on where it is."""
    found = inventory(environment, kinds=[subject.kind], subfolders=False)
    own = (each for each in found if subject.file and os.path.realpath(each.path) == os.path.realpath(subject.file))
    return sorted({agent for addon in own for agent in addon.readers})


def _load_subject(kind: AddonKind, name: str, file: str | None) -> ReplaySubject:
    text = read_rule_text(file) if file else None
    if file is None or text is None:
        raise HeededError(f"The text of {name} is not on this disk. Run this in its project, or give its path.")
    return ReplaySubject(kind=kind, name=name, file=Path(file), text=text, description=_read_description(kind, text))


def _read_description(kind: AddonKind, text: str) -> str | None:
    if kind == "instructions":
        return None
    import tomllib

    header = parse_front_matter(text)
    if header.present or kind == "skill":
        return header.get_text("description")
    try:
        return str(tomllib.loads(text).get("description", ""))  # Codex defines a subagent in TOML.
    except tomllib.TOMLDecodeError:
        return ""


def build_arm(
    subject: ReplaySubject, name: str, text: str | None = None, is_removed: bool = False, model: str | None = None
) -> ReplayArm:
    """Build an arm in which the add-on has this text, by default its own. Each moment supplies the path."""
    text = subject.text if text is None else text
    description = None if text is None else _read_description(subject.kind, text)
    content = AddonContent(
        kind=subject.kind, name=subject.name, text=text, description=description, is_removed=is_removed
    )
    return ReplayArm(name, content, model)


def read_revision(subject: ReplaySubject, revision: str) -> str | None:
    """Read the add-on's text at a git revision. Returns None if the revision does not have the file."""
    assert subject.file
    file = subject.file.resolve()
    commit = read_git(file.parent, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode()
    if not commit:
        raise HeededError(
            f"Git finds no revision {revision!r} for {subject.file}. Give one such as HEAD or origin/main; a shallow "
            "clone may need `git fetch` first."
        )
    blob = read_git(file.parent, "rev-parse", "--verify", f"{commit.strip()}:./{file.name}").decode().strip()
    if not blob:
        return None
    return read_git(file.parent, "cat-file", "blob", blob).decode("utf-8-sig", "replace").replace("\r\n", "\n")


def add_surroundings(moments: Sequence[Moment], subject: ReplaySubject, history: ReplayHistory) -> list[Moment]:
    """Give each moment that has to be rebuilt the other add-ons that its project has today."""
    environment = history.environment

    @cache
    def list_surroundings(agent: str, project: str | None) -> tuple[AddonContent, ...]:
        folder = Path(history.tallies.checkouts.to_main(project)) if project else None
        is_here = folder is not None and folder.is_absolute() and os.path.isdir(folder)
        place = replace(environment, project=folder) if is_here else environment
        # A session of a project that is gone gets this project's add-ons only if the subject is one of them.
        has_project = is_here or bool(subject.file and subject.file.is_relative_to(environment.project))
        found = inventory(place, [get_agent(agent)], kinds=_KINDS_WITH_TEXT, subfolders=False)
        contents = []
        for addon in sorted(found, key=lambda each: each.readers[agent].precedence if each.readers else 0):
            reader = addon.readers.get(agent)
            if not reader or reader.is_withheld() or reader.on_demand or reader.shadowed_by:
                continue
            is_subject = subject.file and os.path.realpath(addon.path) == os.path.realpath(subject.file)
            is_subject = is_subject or (not addon.place and (addon.kind, reader.name) == (subject.kind, subject.name))
            if not is_subject and (has_project or addon.scope != "project"):
                path = reader.path
                if project and addon.scope == "project" and path.startswith(f"{place.project}/"):
                    path = project + path.removeprefix(str(place.project))
                text, description = (addon.text, None) if addon.place else (None, addon.description)
                contents.append(
                    AddonContent(kind=addon.kind, name=reader.name, path=path, text=text, description=description)
                )
        return tuple(contents)

    return [
        each
        # An agent that joins its instruction files needs the others to tell which part is the subject's.
        if each.surroundings or (each.answer.is_exact and not get_agent(each.agent).joins_instructions)
        else replace(each, surroundings=list_surroundings(each.agent, each.project))
        for each in moments
    ]
