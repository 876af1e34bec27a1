"""Where OpenCode looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

It has plugins instead of hooks. The tests compare `PARSING` with the real CLI.
"""

import os
from collections.abc import Callable
from glob import glob
from pathlib import Path
from typing import Any

from heeded.agents import layout
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryRuleInput,
    InstallPaths,
    PluginLocation,
    SkillParsingRules,
    SkillSwitch,
    UserSetupPath,
    build_disabled_rule,
)
from heeded.agents.opencode import get_config_folder
from heeded.agents.settings_files import LayeredSettings, as_dict, as_strings
from heeded.model.addon import DeliveryRule

_TITLE = "OpenCode"
_CONFIG_FILES = ("opencode.jsonc", "opencode.json")
_COPIED_SETTINGS = ("$schema", "mcp", "instructions", "skills", "plugin", "permission", "tools")
_FEATURES = ("EXTERNAL_SKILLS", "CLAUDE_CODE", "CLAUDE_CODE_SKILLS", "CLAUDE_CODE_PROMPT", "PROJECT_CONFIG")
_OWN_PLUGIN = "heeded.js"


def _check_disable_variables(environment: UserEnvironment, *features: str) -> DeliveryRule | None:
    names = [f"OPENCODE_DISABLE_{feature}" for feature in features]
    return next(
        (build_disabled_rule(name) for name in names if layout.is_truthy(environment.variables.get(name))), None
    )


def _list_user_folders(environment: UserEnvironment) -> list[UserSetupPath]:
    folders = [
        UserSetupPath(environment.home / ".opencode", ".opencode"),
        UserSetupPath(get_config_folder(environment), ".config/opencode"),
    ]
    if environment.variables.get("OPENCODE_CONFIG_DIR"):
        folders.insert(0, UserSetupPath(environment.folder("OPENCODE_CONFIG_DIR", ""), ".opencode"))
    return folders


def _locate_config_files(environment: UserEnvironment) -> list[AddonLocation]:
    folders, rule = environment.list_searched_folders(), _check_disable_variables(environment, "PROJECT_CONFIG")
    own = [folder / ".opencode" for folder in exclude_home(environment, folders)]
    named = [environment.folder("OPENCODE_CONFIG", "")] if environment.variables.get("OPENCODE_CONFIG") else []
    user = [folder.source / name for folder in _list_user_folders(environment) for name in _CONFIG_FILES]
    return [
        *(
            AddonLocation(folder / name, "project", ("mcp",), rule)
            for folder in (*own, *folders)
            for name in _CONFIG_FILES
        ),
        *(
            AddonLocation(path, "user", ("mcp",))
            for path in (*named, *user, get_config_folder(environment) / "config.json")
        ),
    ]


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    user = layout.locate_alternatives(
        (get_config_folder(environment) / "AGENTS.md", environment.home / ".claude/CLAUDE.md"), "user", _TITLE
    )
    folders = environment.list_searched_folders()[::-1]
    present = [
        f / name for name in ("AGENTS.md", "CLAUDE.md", "CONTEXT.md") for f in folders if os.path.isfile(f / name)
    ]
    project = [
        AddonLocation(
            path,
            "project",
            rule=None if path.name == present[0].name else layout.build_shadowed_rule(_TITLE, path, present[0]),
        )
        for path in present
    ]
    listed = [
        AddonLocation(Path(os.path.normpath(folder / found)), config.scope, rule=config.rule)
        for config in _locate_config_files(environment)
        for pattern in LayeredSettings(config.path).collect_strings("instructions")
        for folder in folders
        for found in sorted(glob(_expand_home(environment, pattern), root_dir=folder, recursive=True))
    ]
    return [*user, *project, *listed]


def _expand_home(environment: UserEnvironment, path: str) -> str:
    return str(environment.home / path[2:]) if path.startswith("~/") else path


def _locate_config_folders(environment: UserEnvironment) -> list[AddonLocation]:
    projects = exclude_home(environment, environment.list_searched_folders())
    folders = [
        AddonLocation(folder / ".opencode", "project", rule=_check_disable_variables(environment, "PROJECT_CONFIG"))
        for folder in projects
    ]
    return folders + [AddonLocation(folder.source, "user") for folder in _list_user_folders(environment)]


def _locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    modules = [
        PluginLocation(path.stem, path, folder.scope, rule=folder.rule)
        for folder in _locate_config_folders(environment)
        for name in ("plugins", "plugin")
        for path in sorted(folder.path.glob(f"{name}/*.[jt]s"))
        if path.name != _OWN_PLUGIN
    ]
    configs = [
        (config, LayeredSettings(config.path).collect_strings("plugin")) for config in _locate_config_files(environment)
    ]
    return modules + [PluginLocation(name, c.path, c.scope, rule=c.rule) for c, names in configs for name in names]


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings = LayeredSettings(*(config.path for config in _locate_config_files(environment) if not config.rule))
    permission = settings.get("permission", "skill")
    permissions = {"*": permission} if isinstance(permission, str) else as_dict(permission)

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        if entry.kind == "instructions":
            borrowed = (
                _check_disable_variables(environment, "CLAUDE_CODE", "CLAUDE_CODE_PROMPT")
                if entry.name == "CLAUDE.md"
                else None
            )
            return borrowed or (
                _check_disable_variables(environment, "PROJECT_CONFIG") if entry.scope == "project" else None
            )
        answers = [
            answer for pattern, answer in permissions.items() if layout.matches_any_glob(Path(entry.name), [pattern])
        ]
        if entry.kind == "skill" and answers[-1:] == ["deny"]:
            return build_disabled_rule("permission.skill in opencode.json")
        return layout.check_required_fields(entry, _TITLE, "name", "description")

    return rule


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    names = "AGENTS.md skills skill plugins plugin commands command agents agent tools package.json node_modules"
    paths = [
        UserSetupPath(environment.home / name, name)
        for name in (".agents/skills", ".claude/skills", ".claude/CLAUDE.md")
    ]
    if environment.variables.get("OPENCODE_CONFIG"):
        paths.append(
            UserSetupPath(environment.folder("OPENCODE_CONFIG", ""), ".opencode/opencode.jsonc", _COPIED_SETTINGS)
        )
    for folder in _list_user_folders(environment):
        paths += layout.list_setup_paths(folder.source, folder.target, names)
        paths += [
            UserSetupPath(folder.source / file, f"{folder.target}/{file}", _COPIED_SETTINGS)
            for file in (*_CONFIG_FILES, "config.json")
        ]
    return paths


def _convert_server(server: dict[str, Any]) -> dict[str, Any]:
    if "command" not in server:
        return {"type": "remote", "url": server.get("url"), "headers": server.get("headers", {})}
    command = [*as_strings(server["command"]), *as_strings(server.get("args"))]
    return {"type": "local", "command": command, "environment": server.get("env", {})}


def _build_skill_switch(environment: UserEnvironment, name: str, path: str, in_project: bool) -> SkillSwitch:
    files = [get_config_folder(environment) / each for each in _CONFIG_FILES]
    return SkillSwitch(next(filter(os.path.isfile, files), files[-1]), ("permission", "skill", name), "deny")


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    return [
        AddonLocation(folder.path / name, folder.scope, rule=folder.rule)
        for folder in _locate_config_folders(environment)
        for name in ("agents", "agent")
    ]


def _check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    is_off = layout.is_truthy(entry.fields.get("disable"))
    return layout.build_disabled_rule("disable in its front matter") if is_off else None


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("AGENTS.md",),
    own_names=(".opencode", "opencode.json", "opencode.jsonc"),
    subagents=layout.SubagentLayout(
        folders=_locate_subagents,
        recursive=True,
        check=_check_subagent,
        is_main_agent=lambda fields: fields.get("mode") == "primary",
    ),
    servers=_locate_config_files,
    plugins=_locate_plugins,
    nested_instructions=lambda environment: ["AGENTS.md"],
    rules=_build_rule_finder,
    name_clash="any",
    unread_instructions=DeliveryRule(
        "OpenCode does not look for {name} there", 'list it under "instructions" in opencode.json'
    ),
    user_setup=_list_user_setup,
    system_setup=("etc/opencode",),
    switch=_build_skill_switch,
    variables=tuple(f"OPENCODE_DISABLE_{feature}" for feature in _FEATURES),
    places=InstallPaths(
        settings="~/.config/opencode/opencode.json",
        skills=".opencode/skills",
        subagents=".opencode/agents",
        servers=("~/.config/opencode/opencode.json", "mcp"),
        server=_convert_server,
        plugins="~/.config/opencode/plugins/",
    ),
)


PARSING = SkillParsingRules(
    refuses=frozenset(
        {
            "file_name_case",
            "no_front_matter",
            "unquoted_brackets",
            "broken_yaml",
            "repeated_key",
            "no_name",
            "description_not_text",
        }
    ),
    loses_description=frozenset({"no_description"}),
)
