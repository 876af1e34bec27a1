"""Where Claude Code looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

The tests compare `PARSING` with the real CLI.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from heeded.agents import layout
from heeded.agents.agent import find_newest_plugins
from heeded.agents.claude_code import get_config_folder
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryBudget,
    DeliveryRuleInput,
    InstallPaths,
    PluginLocation,
    SkillParsingRules,
    SkillSwitch,
    UserSetupPath,
    build_disabled_rule,
)
from heeded.agents.settings_files import LayeredSettings, as_dict, as_list, as_strings, get_nested
from heeded.model.addon import DeliveryRule

_BUDGET_VARIABLE = "SLASH_COMMAND_TOOL_CHAR_BUDGET"
_NO_INSTRUCTIONS_VARIABLE = "CLAUDE_CODE_DISABLE_CLAUDE_MDS"
_VARIABLES = (
    _BUDGET_VARIABLE,
    _NO_INSTRUCTIONS_VARIABLE,
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "ENABLE_TOOL_SEARCH",
    "ANTHROPIC_MODEL",
)
_SERVER_SWITCHES = "enableAllProjectMcpServers enabledMcpjsonServers disabledMcpjsonServers"
_COPIED_SETTINGS = f"""
    hooks disableAllHooks enabledPlugins extraKnownMarketplaces skillOverrides disableBundledSkills claudeMdExcludes
    skillListingBudgetFraction skillListingMaxDescChars permissions.allow permissions.deny permissions.ask model
    effortLevel outputStyle agent language autoMemoryEnabled allowedMcpServers deniedMcpServers {_SERVER_SWITCHES}
"""
_COPIED_PROJECT_SETTINGS = f"""
    mcpServers disabledMcpServers hasTrustDialogAccepted hasClaudeMdExternalIncludesApproved {_SERVER_SWITCHES}
"""
_COMMENT, _INDENTED_CODE = r"<!--.*?(?:-->|\Z)", r"(?<=\n\n) {4}(?! *[-*+\d])[^\n]*"
_AGENTS_MD_RULE = DeliveryRule(
    "Claude Code reads AGENTS.md only when the project has no CLAUDE.md or CLAUDE.local.md",
    "add the line @AGENTS.md to CLAUDE.md",
)


def _get_state_file(environment: UserEnvironment) -> Path:
    return environment.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"


def _list_settings_files(environment: UserEnvironment) -> list[AddonLocation]:
    user = AddonLocation(get_config_folder(environment) / "settings.json", "user", ("hooks",))
    project = [environment.project / ".claude" / name for name in ("settings.local.json", "settings.json")]
    return [*(AddonLocation(path, "project", ("hooks",)) for path in project if path != user.path), user]


def _load_settings(environment: UserEnvironment) -> LayeredSettings:
    return LayeredSettings(*(location.path for location in _list_settings_files(environment)))


def _find_setting_file(settings: LayeredSettings, *keys: str) -> str:
    path = settings.find(*keys)[1]
    return path.name if path else "settings.json"


def _list_project_keys(environment: UserEnvironment) -> list[str]:
    return list(dict.fromkeys((str(environment.project), str(environment.list_repository_folders()[-1]))))


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    config = get_config_folder(environment)
    folders = environment.list_project_and_parents()[::-1]
    claude_files = [
        folder / name for folder in folders for name in ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
    ]
    claude_files = [path for path in claude_files if path != config / "CLAUDE.md" and os.path.isfile(path)]
    rules = [folder / ".claude/rules" for folder in exclude_home(environment, folders)]
    return [
        AddonLocation(config / "CLAUDE.md", "user"),
        *layout.locate_files_below(config / "rules", ".md", "user"),
        *(AddonLocation(path, "project") for path in claude_files),
        *(
            AddonLocation(folder / "AGENTS.md", "project", rule=_AGENTS_MD_RULE if claude_files else None)
            for folder in folders
        ),
        *(location for folder in rules for location in layout.locate_files_below(folder, ".md", "project")),
    ]


def _locate_servers(environment: UserEnvironment) -> list[AddonLocation]:
    state = _get_state_file(environment)
    return [
        *(AddonLocation(state, "project", ("projects", key, "mcpServers")) for key in _list_project_keys(environment)),
        *(
            AddonLocation(folder / ".mcp.json", "project", ("mcpServers",))
            for folder in environment.list_project_and_parents()
        ),
        AddonLocation(state, "user", ("mcpServers",)),
    ]


def _locate_commands(environment: UserEnvironment) -> list[AddonLocation]:
    folders = exclude_home(environment, environment.list_project_and_parents())
    user = AddonLocation(get_config_folder(environment) / "commands", "user")
    return [user, *(AddonLocation(folder / ".claude/commands", "project") for folder in folders)]


def _build_plugin_disabled_rule(settings: LayeredSettings, plugin: str) -> DeliveryRule:
    return build_disabled_rule(f"enabledPlugins in {_find_setting_file(settings, 'enabledPlugins', plugin)}")


def _locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    config, settings = get_config_folder(environment), _load_settings(environment)
    folders = find_newest_plugins(config)
    for key, installs in as_dict(LayeredSettings(config / "plugins/installed_plugins.json").get("plugins")).items():
        for install in as_list(installs) or [installs]:
            path = get_nested(install, "installPath")
            if isinstance(path, str) and os.path.isdir(path):
                folders[key] = Path(path)
    return [
        PluginLocation(
            key.partition("@")[0],
            folder,
            manifest=folder / ".claude-plugin/plugin.json",
            rule=None if settings.get("enabledPlugins", key) else _build_plugin_disabled_rule(settings, key),
        )
        for key, folder in folders.items()
    ]


def _get_variable(environment: UserEnvironment, settings: LayeredSettings, name: str) -> str:
    return str(settings.get("env", name) or environment.variables.get(name, ""))


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings, state = _load_settings(environment), LayeredSettings(_get_state_file(environment))
    off = {
        key: {
            name
            for project in _list_project_keys(environment)
            for name in state.collect_strings("projects", project, key)
        }
        | set(settings.collect_strings(key))
        for key in ("disabledMcpServers", "disabledMcpjsonServers")
    }

    overrides = partial(settings.get, "skillOverrides")

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        match entry.kind:
            case "skill" if entry.scope != "plugin" and (override := overrides(entry.name)) not in (None, "on"):
                reason = f"skillOverrides sets it to {override}"
                fix = f"take it out of skillOverrides in {_find_setting_file(settings, 'skillOverrides', entry.name)}"
                return DeliveryRule(reason, fix, "name_only" if override == "name-only" else "absent", intended=True)
            case "skill" if as_strings(entry.fields.get("paths")) and not layout.check_model_invocation(entry):
                reason = "paths in its front matter holds it back until a matching file is worked on"
                return DeliveryRule(reason, "take paths out of its front matter", intended=True)
            case "hook" if settings.get("disableAllHooks") is True:
                return build_disabled_rule(f"disableAllHooks in {_find_setting_file(settings, 'disableAllHooks')}")
            case "mcp" if entry.name in off["disabledMcpServers"]:
                return build_disabled_rule("disabledMcpServers in .claude.json")
            case "mcp" if entry.name in off["disabledMcpjsonServers"] and entry.path.name == ".mcp.json":
                return build_disabled_rule("disabledMcpjsonServers")
            case "instructions" if layout.is_truthy(_get_variable(environment, settings, _NO_INSTRUCTIONS_VARIABLE)):
                return build_disabled_rule(_NO_INSTRUCTIONS_VARIABLE)
            case "instructions" if layout.matches_any_glob(entry.path, settings.collect_strings("claudeMdExcludes")):
                return build_disabled_rule(f"claudeMdExcludes in {_find_setting_file(settings, 'claudeMdExcludes')}")
        return layout.check_model_invocation(entry)

    return rule


def _compute_budget(environment: UserEnvironment) -> DeliveryBudget:
    settings = _load_settings(environment)
    model = environment.variables.get("ANTHROPIC_MODEL") or str(settings.get("model"))
    return DeliveryBudget(
        catalog=layout.parse_count(_get_variable(environment, settings, _BUDGET_VARIABLE))
        or (8_000 if "haiku" in model else 30_000),
        description=layout.parse_count(settings.get("skillListingMaxDescChars")) or 1_536,
        fix=f"remove skills that you do not use, or raise {_BUDGET_VARIABLE}",
    )


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    folders = "plugins/cache plugins/marketplaces plugins/installed_plugins.json"
    settings = (*_COPIED_SETTINGS.split(), *(f"env.{name}" for name in _VARIABLES))
    # The catalog keeps the descriptions of the most used skills first.
    state = ("mcpServers", "skillUsage", *(f"projects.*.{key}" for key in _COPIED_PROJECT_SETTINGS.split()))
    return [
        *layout.list_setup_paths(
            config, ".claude", f"CLAUDE.md rules skills commands agents output-styles hooks {folders}"
        ),
        UserSetupPath(config / "plugins/known_marketplaces.json", ".claude/plugins/known_marketplaces.json", ("*",)),
        UserSetupPath(config / "settings.json", ".claude/settings.json", settings),
        UserSetupPath(config / "settings.local.json", ".claude/settings.local.json", settings),
        UserSetupPath(_get_state_file(environment), ".claude.json", state),
    ]


def _build_plugin_settings(name: str, folder: Path) -> dict[str, dict[str, Any]]:
    key, market = f"{name}@local", folder.parents[1]
    install = {"scope": "user", "installPath": str(folder), "version": folder.name}
    known = {"source": {"source": "directory", "path": str(market)}, "installLocation": str(market)}
    listing = {"name": "local", "owner": {"name": "local"}, "plugins": [{"name": name, "source": f"./{name}/local"}]}
    return {
        "~/.claude/plugins/installed_plugins.json": {"version": 2, "plugins": {key: [install]}},
        "~/.claude/plugins/known_marketplaces.json": {"local": {**known, "lastUpdated": "1970-01-01T00:00:00Z"}},
        "~/.claude/plugins/cache/local/.claude-plugin/marketplace.json": listing,
        "~/.claude/settings.json": {"enabledPlugins": {key: True}},
    }


def _build_skill_switch(environment: UserEnvironment, name: str, path: str, in_project: bool) -> SkillSwitch:
    """Return the entry that switches off a skill.

    For a project's skill it goes in the local settings file, which is not shared.
    """
    return SkillSwitch(_list_settings_files(environment)[0 if in_project else -1].path, ("skillOverrides", name), "off")


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    folders = exclude_home(environment, environment.list_searched_folders(up_to_home=True))
    user = AddonLocation(get_config_folder(environment) / "agents", "user")
    return [*(AddonLocation(folder / ".claude/agents", "project") for folder in folders), user]


def _check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    # In a plugin, the file's name and a stock description stand in for missing ones.
    required = () if entry.scope == "plugin" else ("name", "description")
    return layout.check_required_fields(entry, "Claude Code", *required, kind="subagent")


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md"),
    own_names=(".claude", ".claude-plugin", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md"),
    subagents=layout.SubagentLayout(folders=_locate_subagents, recursive=True, check=_check_subagent, in_plugins=True),
    servers=_locate_servers,
    hooks=_list_settings_files,
    plugins=_locate_plugins,
    commands=_locate_commands,
    nested_instructions=lambda environment: ["CLAUDE.md", "CLAUDE.local.md"],
    nested_skills=".claude/skills",
    rules=_build_rule_finder,
    budget=_compute_budget,
    import_depth=4,
    import_syntax=layout.ImportSyntax(
        openers="*_[", closers=".,:;!?)*_", skipped=(layout.TILDE_FENCE, _COMMENT, _INDENTED_CODE)
    ),
    plugin_server="plugin:{plugin}:{name}",
    unread_instructions=DeliveryRule(
        "Claude Code does not look for {name} there", "import it from CLAUDE.md with an @ line"
    ),
    user_setup=_list_user_setup,
    system_setup=("etc/claude-code",),
    switch=_build_skill_switch,
    typed_only="user-invocable-only",
    variables=_VARIABLES,
    places=InstallPaths(
        settings="~/.claude/settings.json",
        skills=".claude/skills",
        subagents=".claude/agents",
        commands=".claude/commands",
        servers=(".mcp.json", "mcpServers"),
        hooks=".claude/settings.json",
        plugins="~/.claude/plugins/cache/local/{name}/local",
        enable=_build_plugin_settings,
    ),
)


PARSING = SkillParsingRules(
    refuses=frozenset({"file_name_case"}),
    loses_description=frozenset({"no_front_matter", "broken_yaml", "no_description", "description_not_text"}),
    listed_fields=("description", "when_to_use"),
    own_folder=".claude",
)
