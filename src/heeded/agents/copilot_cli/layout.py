"""Where Copilot CLI looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

The tests compare `PARSING` with the real CLI.
"""

import os
from collections.abc import Callable

from heeded.agents import layout
from heeded.agents.copilot_cli import get_config_folder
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
from heeded.agents.settings_files import LayeredSettings, as_list, get_nested
from heeded.model.addon import DeliveryRule

_TITLE = "Copilot CLI"
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md")
_MANIFESTS = ("plugin.json", ".plugin/plugin.json", ".github/plugin/plugin.json", ".claude-plugin/plugin.json")
_SETTINGS_FILES = ("settings.json", "config.json")
_COPIED_SETTINGS = """
    hooks disableAllHooks disabledSkills disabledMcpServers skillDirectories enabledPlugins installedPlugins
    trustedFolders disabled_skills disabled_mcp_servers skill_directories installed_plugins trusted_folders
"""


def _list_settings_files(environment: UserEnvironment) -> list[AddonLocation]:
    project = environment.list_repository_folders()[-1] / ".github/copilot"
    return [
        *(AddonLocation(project / name, "project", ("hooks",)) for name in ("settings.local.json", "settings.json")),
        *(AddonLocation(get_config_folder(environment) / name, "user", ("hooks",)) for name in _SETTINGS_FILES),
    ]


def _load_settings(environment: UserEnvironment) -> LayeredSettings:
    return LayeredSettings(*(location.path for location in _list_settings_files(environment)))


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    config = get_config_folder(environment)
    locations = [AddonLocation(config / "copilot-instructions.md", "user")]
    locations += layout.locate_files_below(config / "instructions", ".instructions.md", "user")
    for folder in environment.list_repository_folders()[::-1]:
        locations += [AddonLocation(folder / name, "project") for name in _INSTRUCTION_FILES]
        locations += layout.locate_files_below(folder / ".github/instructions", ".instructions.md", "project")
        if folder != environment.home:
            locations += layout.locate_files_below(folder / ".claude/rules", ".md", "project")
    return locations


def _locate_commands(environment: UserEnvironment) -> list[AddonLocation]:
    folders = exclude_home(environment, environment.list_repository_folders())
    return [AddonLocation(folder / ".claude/commands", "project") for folder in folders]


def _locate_servers(environment: UserEnvironment) -> list[AddonLocation]:
    project = [
        folder / name for folder in environment.list_repository_folders() for name in (".mcp.json", ".github/mcp.json")
    ]
    user = AddonLocation(get_config_folder(environment) / "mcp-config.json", "user", ("mcpServers",))
    return [*(AddonLocation(path, "project", ("mcpServers",)) for path in project), user]


def _locate_hooks(environment: UserEnvironment) -> list[AddonLocation]:
    files = layout.glob_locations(environment.list_repository_folders()[-1] / ".github/hooks", "*.json", "project")
    files += layout.glob_locations(get_config_folder(environment) / "hooks", "*.json", "user")
    root = environment.list_repository_folders()[-1]
    if root != environment.home:
        files.append(AddonLocation(root / ".claude/settings.json", "project"))  # It runs Claude Code's hooks too.
    return [*(AddonLocation(file.path, file.scope, ("hooks",)) for file in files), *_list_settings_files(environment)]


def _locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    settings = _load_settings(environment)
    installed = as_list(settings.get("installedPlugins") or settings.get("installed_plugins"))
    off = [get_nested(plugin, "name") for plugin in installed if get_nested(plugin, "enabled") is False]
    plugins = []
    for folder in sorted(get_config_folder(environment).glob("installed-plugins/*/*/")):
        manifest = next((folder / name for name in _MANIFESTS if os.path.isfile(folder / name)), folder / _MANIFESTS[0])
        is_off = folder.name in off or settings.get("enabledPlugins", f"{folder.name}@{folder.parent.name}") is False
        rule = build_disabled_rule("its entry in Copilot CLI's settings") if is_off else None
        plugins.append(PluginLocation(folder.name, folder, manifest=manifest, rule=rule))
    return plugins


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings = _load_settings(environment)
    folders = settings.collect_strings("trustedFolders") + settings.collect_strings("trusted_folders")
    trusted = any(environment.project.is_relative_to(folder) for folder in folders)

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        match entry.kind:
            case "skill" if entry.name in settings.collect_strings("disabledSkills") + settings.collect_strings(
                "disabled_skills"
            ):
                return build_disabled_rule("disabledSkills in settings.json")
            case "mcp" if entry.name in settings.collect_strings("disabledMcpServers") + settings.collect_strings(
                "disabled_mcp_servers"
            ):
                return build_disabled_rule("disabledMcpServers in settings.json")
            case "hook" if settings.get("disableAllHooks") is True:
                return build_disabled_rule("disableAllHooks in settings.json")
            case "hook" | "mcp" if entry.scope == "project" and not trusted:
                return layout.build_untrusted_rule(_TITLE)
        return layout.check_model_invocation(entry)

    return rule


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    shared = [] if environment.variables.get("COPILOT_HOME") else [environment.home / ".agents/skills"]
    return [
        *(
            UserSetupPath(path, f".copilot/hooks/{path.name}", ("version", "hooks"))
            for path in config.glob("hooks/*.json")
        ),
        *layout.list_setup_paths(
            config, ".copilot", "copilot-instructions.md instructions skills agents installed-plugins"
        ),
        # Outside a repository, it searches up to the home.
        UserSetupPath(environment.home / ".github/skills", ".github/skills"),
        *(UserSetupPath(path, ".agents/skills") for path in shared),
        *(
            UserSetupPath(config / name, f".copilot/{name}", tuple(_COPIED_SETTINGS.split()))
            for name in _SETTINGS_FILES
        ),
        UserSetupPath(config / "mcp-config.json", ".copilot/mcp-config.json", ("mcpServers",)),
    ]


def _build_skill_switch(environment: UserEnvironment, name: str, path: str, in_project: bool) -> SkillSwitch:
    return SkillSwitch(get_config_folder(environment) / _SETTINGS_FILES[0], ("disabledSkills",), name, in_list=True)


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    folders = exclude_home(environment, environment.list_repository_folders())
    user = AddonLocation(get_config_folder(environment) / "agents", "user")
    project = (folder / name for folder in folders for name in (".github/agents", ".claude/agents"))
    return [*(AddonLocation(path, "project") for path in project), user]


def _check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    if str(entry.fields.get("infer")).lower() == "false":
        return layout.build_disabled_rule("infer in its front matter")
    missing = layout.check_required_fields(entry, "Copilot CLI", "description", kind="subagent")
    return missing or layout.check_model_invocation(entry, "subagent")


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=(".github/copilot-instructions.md",),
    own_names=(".github", ".copilot"),
    subagents=layout.SubagentLayout(
        folders=_locate_subagents, recursive=True, strict_yaml=True, check=_check_subagent, in_plugins=True
    ),
    servers=_locate_servers,
    hooks=_locate_hooks,
    plugins=_locate_plugins,
    nested_instructions=lambda environment: ["AGENTS.md"],
    commands=_locate_commands,
    rules=_build_rule_finder,
    import_depth=8,
    import_syntax=layout.ImportSyntax(openers="(\"'", closers=".,:;!?)\"'", skipped=(layout.TILDE_FENCE,)),
    no_imports_in=("GEMINI.md",),
    plugin_skill="{name}",
    unread_instructions=DeliveryRule("Copilot CLI does not look for {name} there", "move its text into AGENTS.md"),
    user_setup=_list_user_setup,
    switch=_build_skill_switch,
    variables=("COPILOT_SKILLS_DIRS", "COPILOT_CUSTOM_INSTRUCTIONS_DIRS"),
    places=InstallPaths(
        settings="~/.copilot/settings.json",
        skills=".github/skills",
        subagents=".github/agents",
        commands=".claude/commands",
        servers=("~/.copilot/mcp-config.json", "mcpServers"),
        server=lambda server: {"type": "local" if "command" in server else "http", "tools": ["*"], **server},
        hooks="~/.copilot/hooks/hooks.json",
    ),
)


PARSING = SkillParsingRules(
    refuses=frozenset(
        {
            "file_name_case",
            "no_front_matter",
            "unquoted_colon",
            "unquoted_brackets",
            "broken_yaml",
            "repeated_key",
            "long_name",
            "name_punctuation",
            "description_not_text",
            "long_description",
        }
    ),
    loses_description=frozenset({"no_description"}),
)
