"""Where OpenCode keeps its add-ons. It has plugins in place of hooks."""

import os
from collections.abc import Callable
from glob import glob
from pathlib import Path
from typing import Any

from heeded.agents import layout
from heeded.agents.environment import Environment, project_folders
from heeded.agents.layout import Entry, Kept, Layout, Location, Places, Plugin, Rule, Switch, switched_off
from heeded.agents.opencode import config_folder
from heeded.agents.settings_files import Settings, mapping, strings

_TITLE = "OpenCode"
_FILES = ("opencode.jsonc", "opencode.json")
_SETTINGS = ("$schema", "mcp", "instructions", "skills", "plugin", "permission", "tools")
_FEATURES = ("EXTERNAL_SKILLS", "CLAUDE_CODE", "CLAUDE_CODE_SKILLS", "CLAUDE_CODE_PROMPT", "PROJECT_CONFIG")
_OWN_PLUGIN = "heeded.js"


def _off(environment: Environment, *features: str) -> Rule | None:
    names = [f"OPENCODE_DISABLE_{feature}" for feature in features]
    return next((switched_off(name) for name in names if layout.is_set(environment.variables.get(name))), None)


def _user_folders(environment: Environment) -> list[Kept]:
    folders = [Kept(environment.home / ".opencode", ".opencode"), Kept(config_folder(environment), ".config/opencode")]
    if environment.variables.get("OPENCODE_CONFIG_DIR"):
        folders.insert(0, Kept(environment.folder("OPENCODE_CONFIG_DIR", ""), ".opencode"))
    return folders


def _configs(environment: Environment) -> list[Location]:
    folders, rule = environment.searched_folders(), _off(environment, "PROJECT_CONFIG")
    own = [folder / ".opencode" for folder in project_folders(environment, folders)]
    named = [environment.folder("OPENCODE_CONFIG", "")] if environment.variables.get("OPENCODE_CONFIG") else []
    user = [folder.source / name for folder in _user_folders(environment) for name in _FILES]
    return [
        *(Location(folder / name, "project", ("mcp",), rule) for folder in (*own, *folders) for name in _FILES),
        *(Location(path, "user", ("mcp",)) for path in (*named, *user, config_folder(environment) / "config.json")),
    ]


def _instructions(environment: Environment) -> list[Location]:
    user = layout.first_of(
        (config_folder(environment) / "AGENTS.md", environment.home / ".claude/CLAUDE.md"), "user", _TITLE
    )
    folders = environment.searched_folders()[::-1]
    present = [
        f / name for name in ("AGENTS.md", "CLAUDE.md", "CONTEXT.md") for f in folders if os.path.isfile(f / name)
    ]
    project = [
        Location(
            path, "project", rule=None if path.name == present[0].name else layout.replaced(_TITLE, path, present[0])
        )
        for path in present
    ]
    listed = [
        Location(Path(os.path.normpath(folder / found)), config.scope, rule=config.rule)
        for config in _configs(environment)
        for pattern in Settings(config.path).listed("instructions")
        for folder in folders
        for found in sorted(glob(_expanded(environment, pattern), root_dir=folder, recursive=True))
    ]
    return [*user, *project, *listed]


def _expanded(environment: Environment, path: str) -> str:
    return str(environment.home / path[2:]) if path.startswith("~/") else path


def _plugins(environment: Environment) -> list[Plugin]:
    projects = project_folders(environment, environment.searched_folders())
    folders = [
        Location(folder / ".opencode", "project", rule=_off(environment, "PROJECT_CONFIG")) for folder in projects
    ]
    folders += [Location(folder.source, "user") for folder in _user_folders(environment)]
    modules = [
        Plugin(path.stem, path, folder.scope, rule=folder.rule)
        for folder in folders
        for name in ("plugins", "plugin")
        for path in sorted(folder.path.glob(f"{name}/*.[jt]s"))
        if path.name != _OWN_PLUGIN
    ]
    configs = [(config, Settings(config.path).listed("plugin")) for config in _configs(environment)]
    return modules + [Plugin(name, c.path, c.scope, rule=c.rule) for c, names in configs for name in names]


def _rules(environment: Environment) -> Callable[[Entry], Rule | None]:
    settings = Settings(*(config.path for config in _configs(environment) if not config.rule))
    permission = settings.get("permission", "skill")
    permissions = {"*": permission} if isinstance(permission, str) else mapping(permission)

    def rule(entry: Entry) -> Rule | None:
        if entry.kind == "instructions":
            borrowed = _off(environment, "CLAUDE_CODE", "CLAUDE_CODE_PROMPT") if entry.name == "CLAUDE.md" else None
            return borrowed or (_off(environment, "PROJECT_CONFIG") if entry.scope == "project" else None)
        answers = [answer for pattern, answer in permissions.items() if layout.matches(Path(entry.name), [pattern])]
        if entry.kind == "skill" and answers[-1:] == ["deny"]:
            return switched_off("permission.skill in opencode.json")
        return layout.lacks(entry, _TITLE, "name", "description")

    return rule


def _kept(environment: Environment) -> list[Kept]:
    names = "AGENTS.md skills skill plugins plugin commands command agents agent tools package.json node_modules"
    kept = [Kept(environment.home / name, name) for name in (".agents/skills", ".claude/skills", ".claude/CLAUDE.md")]
    if environment.variables.get("OPENCODE_CONFIG"):
        kept.append(Kept(environment.folder("OPENCODE_CONFIG", ""), ".opencode/opencode.jsonc", _SETTINGS))
    for folder in _user_folders(environment):
        kept += layout.kept_in(folder.source, folder.target, names)
        kept += [Kept(folder.source / file, f"{folder.target}/{file}", _SETTINGS) for file in (*_FILES, "config.json")]
    return kept


def _server(server: dict[str, Any]) -> dict[str, Any]:
    if "command" not in server:
        return {"type": "remote", "url": server.get("url"), "headers": server.get("headers", {})}
    command = [*strings(server["command"]), *strings(server.get("args"))]
    return {"type": "local", "command": command, "environment": server.get("env", {})}


def _switch(environment: Environment, name: str, path: str, in_project: bool) -> Switch:
    files = [config_folder(environment) / each for each in _FILES]
    return Switch(next(filter(os.path.isfile, files), files[-1]), ("permission", "skill", name), "deny")


LAYOUT = Layout(
    instructions=_instructions,
    servers=_configs,
    plugins=_plugins,
    nested_instructions=lambda environment: ["AGENTS.md"],
    rules=_rules,
    name_clash="any",
    unread_instructions=Rule(
        "OpenCode does not look for {name} there", 'list it under "instructions" in opencode.json'
    ),
    kept=_kept,
    switch=_switch,
    variables=tuple(f"OPENCODE_DISABLE_{feature}" for feature in _FEATURES),
    places=Places(
        settings="~/.config/opencode/opencode.json",
        skills=".opencode/skills",
        servers=("~/.config/opencode/opencode.json", "mcp"),
        server=_server,
        plugins="~/.config/opencode/plugins/",
    ),
)
