"""Where OpenCode looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

It has plugins instead of hooks. `settings.py` has its layers of settings, and `definitions.py` its agents and commands.
The tests compare all of them, and `PARSING`, with the real CLI.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from heeded.agents import layout
from heeded.agents.environment import UserEnvironment
from heeded.agents.formats import sanitize_server_name
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryRuleInput,
    InstallPaths,
    PluginLocation,
    SkillParsingRules,
    UserSetupPath,
    build_disabled_rule,
)
from heeded.agents.opencode import CONFIG_FILES, SYSTEM_FOLDER, expand_path, get_config_folder, read_values
from heeded.agents.opencode.config_checks import convert_server
from heeded.agents.opencode.definitions import SUBAGENTS, TYPED_ONLY, check_definition
from heeded.agents.opencode.settings import (
    check_disable_variables,
    locate_config_files,
    locate_config_folders,
    locate_config_tables,
    locate_hooks,
    locate_servers,
    locate_subfolders,
    merge_config,
)
from heeded.agents.settings_files import as_dict, as_list, as_strings, get_nested
from heeded.model.addon import DeliveryRule
from heeded.model.edits import MovePath
from heeded.util.bounded_reads import read_text_prefix

_TITLE = "OpenCode"
_COPIED_SETTINGS = (
    *("$schema", "mcp", "instructions", "skills", "plugin", "permission", "tools"),
    *("agent", "agents", "command", "commands", "default_agent"),
)
_FEATURES = ("EXTERNAL_SKILLS", "CLAUDE_CODE", "CLAUDE_CODE_SKILLS", "CLAUDE_CODE_PROMPT", "PROJECT_CONFIG")
_OWN_PLUGINS = ("heeded.js", "heeded-enforce.js")
_MAX_MODULE_CHARS = 2**18


def _list_user_folders(environment: UserEnvironment) -> list[UserSetupPath]:
    folders = [
        UserSetupPath(environment.home / ".opencode", ".opencode"),
        UserSetupPath(get_config_folder(environment), ".config/opencode"),
    ]
    if environment.variables.get("OPENCODE_CONFIG_DIR"):
        folders.insert(0, UserSetupPath(environment.folder("OPENCODE_CONFIG_DIR", ""), ".opencode"))
    return folders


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
        AddonLocation(path, config.scope, rule=config.rule)
        for config in locate_config_files(environment)
        for pattern in as_strings(read_values(config.path).get("instructions"))
        for path in _find_instructions(environment, folders, pattern)
    ]
    locations = [*user, *project, *listed]
    known = {os.path.realpath(location.path) for location in locations}
    for folder in locate_config_folders(environment):
        path = folder.path / "AGENTS.md"
        is_project = folder.scope == "project"
        right = (folder.path.parent if is_project else get_config_folder(environment)) / path.name
        # OPENCODE_CONFIG_DIR is left out, since it may be a project whose AGENTS.md is for other agents.
        if folder.path.name == ".opencode" and os.path.isfile(path) and os.path.realpath(path) not in known:
            repair = () if os.path.lexists(right) else (MovePath(path, right),)
            fix = f"move it to {right}" if repair else 'list it under "instructions" in opencode.json'
            rule = DeliveryRule(f"OpenCode does not read {path}", fix, code="misplaced", repair=repair)
            locations.append(AddonLocation(path, folder.scope, rule=rule))
    return locations


def _find_instructions(environment: UserEnvironment, folders: list[Path], pattern: str) -> list[Path]:
    """Find the files of a pattern under "instructions". In a full path, only the file's name may be a pattern."""
    if pattern.startswith(("/", "~/")):
        whole = expand_path(environment, environment.home, pattern)
        folders, pattern = [whole.parent], whole.name
    found = (folder / name for folder in folders for name in sorted(glob(pattern, root_dir=folder, recursive=True)))
    return [Path(os.path.normpath(path)) for path in found if os.path.isfile(path)]


def _locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    named = [
        _locate_named_plugin(environment, config, name)
        for config in locate_config_files(environment)
        for item in as_list(read_values(config.path).get("plugin"))
        for name in as_strings(item)
    ]
    modules = []
    for folder in locate_subfolders(environment, "plugins", "plugin"):
        loaded = sorted(folder.path.glob("*.[jt]s"))
        own = (path for path in loaded if path.name not in _OWN_PLUGINS)
        modules += [PluginLocation(path.stem, path, folder.scope, rule=folder.rule) for path in own]
        modules += _locate_skipped_modules(folder, loaded, [plugin.name for plugin in named])
    return modules + named


def _locate_named_plugin(environment: UserEnvironment, config: AddonLocation, name: str) -> PluginLocation:
    rule, written = config.rule, unquote(name.removeprefix("file://")) if name.startswith("file:///") else name
    is_path = written.startswith(("/", "./", "../")) and "{" not in written
    if not rule and is_path and not os.path.exists(expand_path(environment, config.path.parent, written)):
        reason, fix = f"{name} does not exist", f"correct the path, which starts from {config.path.parent}"
        rule = DeliveryRule(reason, fix, code="dead_path", source=config.path, keys=("plugin",))
    return PluginLocation(name, config.path, config.scope, rule=rule)


def _locate_skipped_modules(folder: AddonLocation, loaded: list[Path], named: list[str]) -> Iterator[PluginLocation]:
    """Locate the plugins that OpenCode passes over, and that neither a setting nor a loaded module mentions."""
    skipped = {path.stem: path for path in sorted(folder.path.glob("*.[cm][jt]s"))}
    skipped |= {path.parent.name: path for path in sorted(folder.path.glob("*/index.[jt]s"))}
    mentions = [*named, *(path.name for path in loaded)]
    for path in loaded if skipped else ():
        with suppress(OSError):
            mentions.append(read_text_prefix(path, _MAX_MODULE_CHARS))
    reason = f"OpenCode loads only the .js and .ts files directly in {folder.path}"
    rule = folder.rule or DeliveryRule(reason, 'list its path under "plugin" in opencode.json', code="misplaced")
    for name, path in skipped.items():
        if name != "node_modules" and not any(name in text for text in mentions):
            yield PluginLocation(name, path, folder.scope, rule=rule)


def _list_permissions(settings: dict[str, Any]) -> list[tuple[str, str, Any]]:
    """List the rules of the main agent, each as a tool, a pattern and an action. The last that matches decides."""

    def as_patterns(value: Any) -> dict[str, Any]:
        return {"*": value} if isinstance(value, str) else as_dict(value)

    rules: list[tuple[str, str, Any]] = []
    for table in (settings, as_dict(get_nested(settings, "agent", str(settings.get("default_agent", "build"))))):
        switches = {tool: "allow" if is_on else "deny" for tool, is_on in as_dict(table.get("tools")).items()}
        for tool, value in (switches | as_patterns(table.get("permission"))).items():
            rules += [(tool, pattern, action) for pattern, action in as_patterns(value).items()]
    return rules


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings = merge_config(environment)
    permissions = _list_permissions(settings)
    commands = [folder.path for folder in locate_subfolders(environment, "commands", "command")]

    def is_denied(tool: str, name: str) -> bool:
        matching = [
            action for key, pattern, action in permissions if fnmatchcase(tool, key) and fnmatchcase(name, pattern)
        ]
        return matching[-1:] == ["deny"]

    def is_server_denied(name: str) -> bool:
        prefix = f"{sanitize_server_name(name)}_"
        has_exception = any(key.startswith(prefix) and action != "deny" for key, _, action in permissions)
        return is_denied(prefix, "*") and not has_exception

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        is_read = entry.scope != "project" or not check_disable_variables(environment, "PROJECT_CONFIG")
        is_command = entry.kind == "skill" and (bool(entry.keys) or any(map(entry.path.is_relative_to, commands)))
        fault = check_definition(entry) if is_read and (is_command or entry.kind == "subagent") else None
        if fault:
            return fault
        match entry.kind:
            case "instructions":
                features = ["CLAUDE_CODE", "CLAUDE_CODE_PROMPT"] if entry.name == "CLAUDE.md" else []
                return check_disable_variables(environment, *features, *["PROJECT_CONFIG"] * (entry.scope == "project"))
            case "skill" if is_command:
                return TYPED_ONLY
            case "skill" if is_denied("skill", entry.name):
                return build_disabled_rule("permission.skill in opencode.json")
            case "subagent" if is_denied("task", entry.name):
                return build_disabled_rule("permission.task in opencode.json")
            case "subagent" if get_nested(settings, "agent", entry.name, "disable") is True:
                return build_disabled_rule(f"agent.{entry.name}.disable in opencode.json")
            case "mcp" if get_nested(settings, "mcp", entry.name, "enabled") is False:
                return build_disabled_rule(f"mcp.{entry.name}.enabled in an opencode.json")
            case "mcp" if is_server_denied(entry.name):
                return build_disabled_rule('"permission" or "tools" in opencode.json')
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
            for file in (*CONFIG_FILES, "config.json")
        ]
    return paths


def _locate_commands(environment: UserEnvironment) -> list[AddonLocation]:
    tables = locate_config_tables(environment, ("command",), ("commands",))
    return [*locate_subfolders(environment, "commands", "command"), *tables]


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("AGENTS.md",),
    home_spellings=(),
    own_names=(".opencode", "opencode.json", "opencode.jsonc"),
    subagents=SUBAGENTS,
    commands=_locate_commands,
    command_separator="/",
    servers=locate_servers,
    hooks=locate_hooks,
    settings=locate_config_files,
    plugins=_locate_plugins,
    nested_instructions=lambda environment: ["AGENTS.md"],
    rules=_build_rule_finder,
    name_clash="any",
    unread_instructions=DeliveryRule(
        "OpenCode does not look for {name} there", 'list it under "instructions" in opencode.json'
    ),
    user_setup=_list_user_setup,
    system_setup=(SYSTEM_FOLDER,),
    variables=(*(f"OPENCODE_DISABLE_{feature}" for feature in _FEATURES), "OPENCODE_PERMISSION"),
    places=InstallPaths(
        settings="~/.config/opencode/opencode.json",
        skills=".opencode/skills",
        subagents=".opencode/agents",
        servers=("~/.config/opencode/opencode.json", "mcp"),
        server=convert_server,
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
