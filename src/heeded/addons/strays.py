"""Finds by name a server, hook, subagent or slash command that lies where its agent never looks.

Such a file may well belong to another tool, so it is searched only for a name that the user asks about.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.addons.discovery import AddonFileCache, format_command
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.mcp import SERVER_TABLES
from heeded.addons.staging import is_private_path
from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.agents.settings_files import as_dict, load_settings
from heeded.model.addon import Addon, AddonReader, AddonScope, DeliveryRule
from heeded.model.edits import KeyPath
from heeded.model.vocabulary import AddonKind
from heeded.util.text import to_storable_text
from heeded.util.walking import walk_folders

_OTHER_TOOLS = (".cursor", ".vscode", ".agents", ".config/Claude", "Library/Application Support/Claude")
_PROJECT_FOLDERS = ("agents", "commands", "hooks", "prompts")
_UNSEARCHED = ("cache", "marketplaces", "node_modules", "plugins", "projects", "sessions", "skills", "worktrees")
_SERVER_KEYS = (*SERVER_TABLES, "servers", "mcp-servers")
_SETTINGS_SUFFIXES = (".json", ".jsonc", ".toml")
_MAX_DEPTH, _MAX_TABLE_DEPTH, _MAX_SETTINGS_BYTES = 1, 4, 2**24


def mark_unread(addon: Addon, agent: Agent, rule: DeliveryRule | None = None) -> Addon:
    """Return an add-on as an agent that does not read it has it: with the reason as its mistake."""
    rule = replace(rule or KINDS[addon.kind].explain_unread(agent, addon), code="misplaced", keys=addon.keys)
    reader = AddonReader(name=addon.name, path=addon.path, precedence=0, rule=rule, faults=(rule,))
    return replace(addon, readers={agent.name: reader})


def find_strays(name: str, environment: UserEnvironment, agents: Sequence[Agent]) -> Iterator[Addon]:
    """Yield what has this name near the agents' folders. `agents` are those that it may be for, likeliest first."""
    for file in _iter_nearby_files(environment):
        agent = next((each for each in agents if not set(file.parts).isdisjoint(_list_own_folders(each))), agents[0])
        layout = get_layout(agent)
        if not layout:
            continue
        if file.suffix in _SETTINGS_SUFFIXES:
            for keys, server in _find_servers(_read_small_settings(file), name, ()):
                addon = _build_addon("mcp", name, file, environment, keys=keys, command=format_command(server))
                yield mark_unread(addon, agent, _explain_unread_server(agent, addon))
        elif file.suffix == ".md" and file.name.split(".")[0] == name:
            fields = AddonFileCache()[file].header.fields
            is_agent = "agent" in file.parent.name or ("name" in fields and not {"tools", "model"}.isdisjoint(fields))
            right = layout.places.subagents if is_agent else layout.places.commands
            if right and (is_agent or "description" in fields or file.parent.name.startswith(("command", "prompt"))):
                rule = DeliveryRule(f"{agent.title} does not read {file}", f"move it into {right}")
                yield mark_unread(
                    _build_addon("subagent" if is_agent else "skill", name, file, environment), agent, rule
                )
        elif name in (file.name, file.stem) and file.parent.name == "hooks" and layout.places.hooks:
            reason = f"no entry in the settings of {agent.title} runs {file}, and a script is not a hook by its place"
            rule = DeliveryRule(reason, f'list it under its event, in "hooks" of {layout.places.hooks}')
            yield mark_unread(_build_addon("hook", file.name, file, environment), agent, rule)


def _explain_unread_server(agent: Agent, addon: Addon) -> DeliveryRule:
    rule = KINDS["mcp"].explain_unread(agent, addon)
    return replace(rule, reason=f'{agent.title} does not read "{".".join(map(str, addon.keys))}" in {addon.path}')


def _list_own_folders(agent: Agent) -> list[str]:
    layout = get_layout(agent)
    return [name for name in layout.own_names if name.startswith(".")] if layout else []


def _iter_nearby_files(environment: UserEnvironment) -> Iterator[Path]:
    """Yield the files at the top of the project and of the home, and near the top of each agent's folder in those."""
    own = [name for agent in list_agents() for name in _list_own_folders(agent)]
    projects = [folder for folder in environment.list_repository_folders() if folder != environment.home]
    tops = dict.fromkeys((*projects, environment.home), 0)
    tops |= {top / name: _MAX_DEPTH for top in [*tops] for name in (*own, ".config/opencode")}
    tops |= {top / name: 0 for top in (*projects, environment.home) for name in _OTHER_TOOLS}
    tops |= {top / name: 0 for top in projects for name in _PROJECT_FOLDERS}
    for top, depth in tops.items():
        for folder in walk_folders(top, skip=_UNSEARCHED):
            folder.subfolders = folder.subfolders if folder.depth < depth else []
            yield from (
                Path(file)
                for file in folder.list_files()
                if file.name == ".claude.json" or not is_private_path(file.path)
            )


def _read_small_settings(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return load_settings(file) if os.path.getsize(file) <= _MAX_SETTINGS_BYTES else {}
    return {}


def _find_servers(table: dict[str, Any], name: str, keys: KeyPath) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    server = as_dict(table.get(name))
    if (not keys or keys[-1] in _SERVER_KEYS) and format_command(server):
        yield (*keys, name), server
    for key, value in table.items() if len(keys) < _MAX_TABLE_DEPTH else ():
        yield from _find_servers(value, name, (*keys, key)) if isinstance(value, dict) else ()


def _build_addon(kind: AddonKind, name: str, file: Path, environment: UserEnvironment, **details: Any) -> Addon:
    top = environment.list_repository_folders()[-1]
    is_in_project = top != environment.home and file.is_relative_to(top)
    scope: AddonScope = "project" if is_in_project else "user"
    return Addon(kind=kind, name=name, path=to_storable_text(file), scope=scope, **details)
