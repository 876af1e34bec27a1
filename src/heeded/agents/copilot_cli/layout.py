"""Where Copilot CLI looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

The tests compare all of this with the real CLI.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from heeded.agents import layout
from heeded.agents.copilot_cli import TITLE, get_config_folder, settings
from heeded.agents.copilot_cli.instructions import locate_instructions, refuse_import
from heeded.agents.copilot_cli.plugins import OWN_MANIFEST_FOLDERS, locate_plugins, locate_published_plugins
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryBudget,
    DeliveryRuleInput,
    InstallPaths,
    SkillParsingRules,
    UserSetupPath,
    build_disabled_rule,
    load_accepted_settings,
)
from heeded.agents.settings_files import LayeredSettings, as_list, as_strings, get_nested
from heeded.model.addon import DeliveryRule

_COPIED_SETTINGS = """
    hooks disableAllHooks disabledHooks disabledSkills disabledMcpServers skillDirectories enabledPlugins
    extraKnownMarketplaces subagents.disabledSubagents disabled_skills disabled_mcp_servers skill_directories
"""
_COPIED_STATE = ("installedPlugins", "trustedFolders", "installed_plugins", "trusted_folders")
_CATALOG_CHARS = 15_000
_LOCKED_KINDS = {"skill": "skills", "subagent": "agents", "hook": "hooks", "mcp": "mcp"}
_SUBAGENT_TYPES: dict[str, tuple[type, ...]] = {"tools": (list, str), "skills": (list,), "mcp-servers": (dict,)}


def _locate_commands(environment: UserEnvironment) -> list[AddonLocation]:
    folders = exclude_home(environment, environment.list_repository_folders())
    return [AddonLocation(folder / ".claude/commands", "project") for folder in folders]


def _get_command_variables(environment: UserEnvironment, plugin: Path | None) -> Mapping[str, str]:
    project = dict.fromkeys(
        ("COPILOT_PROJECT_DIR", "CLAUDE_PROJECT_DIR"), str(settings.get_repository_top(environment))
    )
    roots = ("PLUGIN_ROOT", "COPILOT_PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT") if plugin else ()
    return project | dict.fromkeys(roots, str(plugin))


def _find_policy(managed: LayeredSettings, entry: DeliveryRuleInput) -> str | None:
    """Find the organisation's setting that forbids an add-on."""
    locked = managed.get("strictPluginOnlyCustomization")
    is_locked = entry.kind in _LOCKED_KINDS and (locked is True or _LOCKED_KINDS[entry.kind] in as_list(locked))
    if is_locked and entry.scope in ("user", "project"):
        return "strictPluginOnlyCustomization"
    if entry.kind == "hook" and entry.scope in ("user", "project") and managed.get("allowManagedHooksOnly") is True:
        return "allowManagedHooksOnly"
    if entry.kind != "mcp":
        return None
    if {"serverName": entry.name} in as_list(managed.get("deniedMcpServers")):
        return "deniedMcpServers"
    allowed = managed.get("allowedMcpServers")
    names = [get_nested(each, "serverName") for each in as_list(allowed)]
    # An entry without a name allows by command or address, which is not compared here.
    return "allowedMcpServers" if isinstance(allowed, list) and all(names) and entry.name not in names else None


def _find_switch(user: LayeredSettings, merged: LayeredSettings, entry: DeliveryRuleInput) -> str | None:
    """Find the setting that switches an add-on off."""
    match entry.kind:
        case "skill" if entry.name in user.collect_strings("disabledSkills") + user.collect_strings("disabled_skills"):
            return "disabledSkills in settings.json"
        case "mcp" if entry.name in merged.collect_strings("disabledMcpServers") + user.collect_strings(
            "disabled_mcp_servers"
        ):
            return "disabledMcpServers in settings.json"
        case "mcp" if entry.fields.get("tools") == []:
            return f'its empty list of "tools" in {entry.path.name}'
        case "subagent" if entry.name in user.collect_strings("subagents", "disabledSubagents"):
            return "subagents.disabledSubagents in settings.json"
        case "hook" if entry.scope != "organisation" and merged.get("disableAllHooks") is True:
            return f"disableAllHooks in {merged.find('disableAllHooks')[1]}"
        case "instructions" if "coding-agent" in as_strings(entry.fields.get("excludeAgent")):
            return "excludeAgent in its front matter"
    return None


def _check_depth(entry: DeliveryRuleInput) -> DeliveryRule | None:
    """Return a rule for a command in a subfolder, or for a skill below another one, where the search ends."""
    if entry.path.name.lower() != "skill.md":
        is_nested = "/.claude/commands/" in str(entry.path.parent)
        reason = f"{TITLE} does not read the subfolders of .claude/commands"
        return DeliveryRule(reason, "move it up if Copilot CLI should offer it") if is_nested else None
    root, _, below = str(entry.path).rpartition("/skills/")
    between = below.split("/")[:-2]
    files = ("/".join((root, "skills", *between[:depth], "SKILL.md")) for depth in range(len(between), -1, -1))
    outer = next(map(Path, filter(os.path.isfile, files)), None) if root else None
    if outer is None:
        return None
    reason = f"{TITLE} takes it as a part of the skill in {outer}"
    if outer.parent.name == "skills":
        return DeliveryRule(reason, "move that file into a folder of its own", code="misplaced", source=outer)
    return DeliveryRule(reason, "move it out of that folder", intended=True)


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    files, trusted = settings.list_settings_files(environment), settings.is_trusted(environment)
    user, merged = load_accepted_settings(files[-1:]), load_accepted_settings(files)
    managed = load_accepted_settings([settings.locate_managed_settings(environment)])
    named = settings.locate_named_directories(environment, "skillDirectories")

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        policy = _find_policy(managed, entry)
        switch = f"{policy} in your organisation's settings" if policy else _find_switch(user, merged, entry)
        if switch:
            return build_disabled_rule(switch)
        if entry.kind in ("hook", "mcp") and entry.scope == "project" and not trusted:
            return layout.build_untrusted_rule(TITLE)
        if entry.kind != "skill":
            return None
        rejections = (each.rule for each in named if each.rule and entry.path.is_relative_to(each.path))
        return layout.check_model_invocation(entry) or next(rejections, None) or _check_depth(entry)

    return rule


def _get_budget(environment: UserEnvironment) -> DeliveryBudget:
    chars = layout.parse_count(environment.variables.get("SKILL_CHAR_BUDGET")) or _CATALOG_CHARS
    return DeliveryBudget(catalog=chars, fix="switch some skills off, or raise the variable SKILL_CHAR_BUDGET")


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    shared = [] if environment.variables.get("COPILOT_HOME") else [environment.home / ".agents/skills"]
    names = "copilot-instructions.md instructions skills agents hooks installed-plugins"
    return [
        *layout.list_setup_paths(config, ".copilot", names),
        # Outside a repository, it searches up to the home.
        UserSetupPath(environment.home / ".github/skills", ".github/skills"),
        *(UserSetupPath(path, ".agents/skills") for path in shared),
        UserSetupPath(config / "settings.json", ".copilot/settings.json", tuple(_COPIED_SETTINGS.split())),
        UserSetupPath(config / "config.json", ".copilot/config.json", _COPIED_STATE),
        UserSetupPath(config / "mcp-config.json", ".copilot/mcp-config.json", ("mcpServers",)),
    ]


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate the folders of subagents. For one file name, the user's definition wins over a project's."""
    config, folders = get_config_folder(environment), exclude_home(environment, environment.list_repository_folders())
    project = [folder / name for folder in folders for name in (".github/agents", ".claude/agents")]
    locations = [AddonLocation(config / "agents", "user"), *(AddonLocation(path, "project") for path in project)]
    locations += settings.locate_named_directories(environment, "agentDirectories")
    # Unlike in a folder of instructions, it follows a link to a folder here.
    links = [(path, each) for each in locations for path in sorted(each.path.glob("*/")) if path.is_symlink()]
    locations += [replace(each, path=path) for path, each in links]
    for folder in (folder for folder in folders[-1:] if folder / ".copilot" != config):
        wrong, right = (AddonLocation(folder / name, "project") for name in (".copilot/agents", ".github/agents"))
        locations.append(layout.locate_misplaced(TITLE, "subagents", wrong, right))
    return locations


def _check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    if str(entry.fields.get("infer")).lower() == "false":
        return layout.build_disabled_rule("infer in its front matter")
    missing = layout.check_required_fields(entry, TITLE, "description", kind="subagent")
    if missing:
        # A file with no front matter at all may be a note beside the definitions.
        is_meant = entry.fields or entry.path.name.endswith(".agent.md")
        return replace(missing, code="wrong_shape") if is_meant else missing
    for key, wanted in _SUBAGENT_TYPES.items():
        if entry.fields.get(key) and not isinstance(entry.fields[key], wanted):
            noun = "a list" if list in wanted else "a table of names"
            reason = f"{TITLE} skips a subagent whose {key} are not {noun}"
            return DeliveryRule(reason, f"write them as {noun}", code="wrong_shape")
    return layout.check_model_invocation(entry, "subagent")


LAYOUT = AgentLayout(
    instructions=locate_instructions,
    instruction_names=(".github/copilot-instructions.md",),
    own_names=(".github", ".copilot"),
    subagents=layout.SubagentLayout(
        folders=_locate_subagents,
        recursive=True,
        strict_yaml=True,
        check=_check_subagent,
        in_plugins=True,
        plugin_name="{plugin}:{file}",
    ),
    servers=settings.locate_servers,
    server_switches={"disabled": True},
    hooks=settings.locate_hooks,
    plugins=locate_plugins,
    published=locate_published_plugins,
    manifest_names=OWN_MANIFEST_FOLDERS,
    command_variables=_get_command_variables,
    nested_instructions=lambda environment: ["AGENTS.md"],
    commands=_locate_commands,
    rules=_build_rule_finder,
    budget=_get_budget,
    import_depth=8,
    import_syntax=layout.ImportSyntax(
        openers="(\"'", closers=".,:;!?)\"'", skipped=(layout.TILDE_FENCE,), refuse=refuse_import
    ),
    no_imports_in=("GEMINI.md", "*.instructions.md", ".claude/rules/*.md", ".claude/rules/*/*.md"),
    plugin_skill="{name}",
    unread_instructions=DeliveryRule("Copilot CLI does not look for {name} there", "move its text into AGENTS.md"),
    user_setup=_list_user_setup,
    system_setup=tuple(dict.fromkeys((settings.POLICY_FOLDER, settings.MANAGED_FOLDER))),
    variables=("COPILOT_SKILLS_DIRS", "COPILOT_CUSTOM_INSTRUCTIONS_DIRS", "SKILL_CHAR_BUDGET"),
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
