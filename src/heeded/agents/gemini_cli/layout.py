"""Where Gemini CLI looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

The tests compare `PARSING` with the real CLI.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from heeded.agents import layout
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.gemini_cli import get_config_folder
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
from heeded.agents.settings_files import LayeredSettings, as_dict, as_strings
from heeded.model.addon import DeliveryRule

_TITLE = "Gemini CLI"
_COPIED_SETTINGS = """
    context contextFileName skills mcpServers mcp.allowed mcp.excluded hooks hooksConfig extensions experimental
    model.name tools.core tools.allowed tools.exclude security.folderTrust
"""
_SUBAGENT_KEYS = "kind name description display_name tools mcp_servers model temperature max_turns timeout_mins"
_TOOL_NAME = re.compile(r"[a-z_]+|\*|(?:mcp|discovered_tool)_.+")
_UNACKNOWLEDGED_RULE = DeliveryRule(
    f"{_TITLE} skips a project's subagent until you acknowledge it, and again after each edit",
    f"start {_TITLE} here and acknowledge it",
    until_trusted=True,
)


def _locate_settings_tables(environment: UserEnvironment, key: str) -> list[AddonLocation]:
    user = AddonLocation(get_config_folder(environment) / "settings.json", "user", (key,))
    project = AddonLocation(environment.project / ".gemini/settings.json", "project", (key,))
    return [user] if project.path == user.path else [project, user]


def _load_settings(environment: UserEnvironment) -> LayeredSettings:
    return LayeredSettings(*(location.path for location in _locate_settings_tables(environment, "")))


def _list_instruction_file_names(environment: UserEnvironment) -> list[str]:
    return as_strings(_load_settings(environment).get("context", "fileName")) or ["GEMINI.md"]


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    names = _list_instruction_file_names(environment)
    extensions = [
        AddonLocation(plugin.path / name, "plugin", rule=plugin.rule, plugin=plugin.name)
        for plugin in _locate_plugins(environment)
        for name in as_strings(LayeredSettings(plugin.path / "gemini-extension.json").get("contextFileName"))
        or ["GEMINI.md"]
    ]
    return [
        *(AddonLocation(get_config_folder(environment) / name, "user") for name in names),
        *extensions,
        *(
            AddonLocation(folder / name, "project")
            for folder in environment.list_repository_folders()[::-1]
            for name in names
        ),
    ]


def _locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    folder = get_config_folder(environment) / "extensions"
    enablement = LayeredSettings(folder / "extension-enablement.json")
    plugins = []
    for manifest in sorted(folder.glob("*/gemini-extension.json")):
        name = next(iter(as_strings(LayeredSettings(manifest).get("name"))), manifest.parent.name)
        overrides = enablement.collect_strings(name, "overrides")
        here = [one for one in overrides if f"{environment.project}/".startswith(one.strip("!*"))]
        rule = build_disabled_rule("extension-enablement.json") if here and here[-1].startswith("!") else None
        plugins.append(PluginLocation(name, manifest.parent, manifest=manifest, rule=rule))
    return plugins


def _is_trusted(environment: UserEnvironment, settings: LayeredSettings) -> bool:
    if layout.is_truthy(environment.variables.get("GEMINI_CLI_TRUST_WORKSPACE")):
        return True
    levels = as_dict(LayeredSettings(get_config_folder(environment) / "trustedFolders.json").get())
    folders = {Path(path).parent if level == "TRUST_PARENT" else Path(path): level for path, level in levels.items()}
    nearest = next((folders[f] for f in (environment.project, *environment.project.parents) if f in folders), None)
    return nearest in ("TRUST_FOLDER", "TRUST_PARENT") or settings.get("security", "folderTrust", "enabled") is False


def _is_acknowledged(environment: UserEnvironment, entry: DeliveryRuleInput) -> bool:
    acknowledged = LayeredSettings(get_config_folder(environment) / "acknowledgments/agents.json")
    digest = acknowledged.get(str(environment.project), entry.name)
    if not digest or "agent_card_url" in entry.fields:  # A remote one's digest is not that of its file.
        return bool(digest)
    try:
        with entry.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == str(digest)
    except OSError:
        return False


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings = _load_settings(environment)
    trusted, allowed = _is_trusted(environment, settings), settings.collect_strings("mcp", "allowed")
    servers = LayeredSettings(get_config_folder(environment) / "mcp-server-enablement.json")

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        hook_names = as_strings([entry.fields.get("name"), entry.fields.get("command")])
        match entry.kind:
            case "skill" if settings.get("skills", "enabled") is False:
                return build_disabled_rule("skills.enabled in settings.json")
            case "skill" if entry.name in settings.collect_strings("skills", "disabled"):
                return build_disabled_rule("skills.disabled in settings.json")
            case "mcp" if entry.name in settings.collect_strings("mcp", "excluded"):
                return build_disabled_rule("mcp.excluded in settings.json")
            case "mcp" if allowed and entry.name not in allowed:
                return build_disabled_rule("mcp.allowed in settings.json")
            case "mcp" if servers.get(entry.name.lower(), "enabled") is False:
                return build_disabled_rule("mcp-server-enablement.json")
            case "hook" if settings.get("hooksConfig", "enabled") is False:
                return build_disabled_rule("hooksConfig.enabled in settings.json")
            case "hook" if set(hook_names) & set(settings.collect_strings("hooksConfig", "disabled")):
                return build_disabled_rule("hooksConfig.disabled in settings.json")
            case "subagent" if entry.scope == "project" and trusted and not _is_acknowledged(environment, entry):
                return _UNACKNOWLEDGED_RULE
        distrust = layout.build_untrusted_rule(_TITLE) if entry.scope == "project" and not trusted else None
        return layout.check_required_fields(entry, _TITLE, "name", "description") or distrust

    return rule


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    names = "skills hooks agents commands extensions trustedFolders.json mcp-server-enablement.json"
    return [
        *layout.list_setup_paths(config, ".gemini", names),
        *(UserSetupPath(config / name, f".gemini/{name}") for name in _list_instruction_file_names(environment)),
        UserSetupPath(config.parent / ".agents/skills", ".agents/skills"),
        UserSetupPath(config / "settings.json", ".gemini/settings.json", tuple(_COPIED_SETTINGS.split())),
    ]


def _build_skill_switch(environment: UserEnvironment, name: str, path: str, in_project: bool) -> SkillSwitch:
    return SkillSwitch(get_config_folder(environment) / "settings.json", ("skills", "disabled"), name, in_list=True)


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    folders = exclude_home(environment, [environment.project])
    user = AddonLocation(get_config_folder(environment) / "agents", "user")
    return [*(AddonLocation(folder / ".gemini/agents", "project") for folder in folders), user]


def _check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    if entry.fields.get("kind") == "remote" or not {"agent_card_url", "agent_card_json"}.isdisjoint(entry.fields):
        return None
    unknown = (key for key in entry.fields if key not in _SUBAGENT_KEYS.split())
    rule = layout.check_required_fields(entry, _TITLE, "name", "description", kind="subagent")
    rule = rule or layout.check_unknown_fields(entry, _TITLE, unknown)
    if rule:
        return rule
    if not re.fullmatch(r"[a-z0-9_-]+", str(entry.fields["name"])):
        return DeliveryRule(f"{_TITLE} skips a subagent with such a name", "use only a-z, 0-9, - and _ in its name")
    tools = entry.fields.get("tools", [])
    if not (isinstance(tools, list) and all(_TOOL_NAME.fullmatch(str(tool)) for tool in tools)):
        reason = f"{_TITLE} skips a subagent whose tools are not a list of its own tools"
        return DeliveryRule(reason, "write a list, such as tools: [read_file, glob]")
    return None


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("GEMINI.md",),
    own_names=(".gemini", "GEMINI.md"),
    subagents=layout.SubagentLayout(
        folders=_locate_subagents, pattern="[!_]*.md", strict_yaml=True, check=_check_subagent, in_plugins=True
    ),
    servers=lambda environment: _locate_settings_tables(environment, "mcpServers"),
    hooks=lambda environment: _locate_settings_tables(environment, "hooks"),
    plugins=_locate_plugins,
    nested_instructions=_list_instruction_file_names,
    rules=_build_rule_finder,
    import_depth=5,
    plugin_skill="{name}",
    unread_instructions=DeliveryRule(
        "Gemini CLI reads only the files that context.fileName names, GEMINI.md by default, and not this {name}",
        "add {name} to context.fileName in .gemini/settings.json, or import it from GEMINI.md with an @ line",
    ),
    user_setup=_list_user_setup,
    system_setup=("etc/gemini-cli",),
    switch=_build_skill_switch,
    variables=("GEMINI_MODEL",),
    places=InstallPaths(
        settings="~/.gemini/settings.json",
        skills=".gemini/skills",
        subagents="~/.gemini/agents",
        servers=("~/.gemini/settings.json", "mcpServers"),
        hooks="~/.gemini/settings.json",
        plugins="~/.gemini/extensions/{name}",
    ),
)


PARSING = SkillParsingRules(refuses=frozenset({"file_name_case", "no_front_matter", "no_name", "no_description"}))
