"""Where Claude Code looks for add-ons, and how it treats a faulty SKILL.md.

`settings.py` and `plugins.py` locate hooks, servers and plugins, and `delivery.py` has the rules that withhold an
add-on. The tests compare all of them with the real CLI.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents import layout
from heeded.agents.claude_code import MANAGED_FOLDERS, TITLE, find_managed_folder, get_config_folder, list_addon_folders
from heeded.agents.claude_code.delivery import VARIABLES, DeliveryRules, compute_budget
from heeded.agents.claude_code.plugins import locate_plugins, locate_published
from heeded.agents.claude_code.settings import (
    MISPLACED_USER_FILES,
    get_state_file,
    list_own_folders,
    locate_hooks,
    locate_servers,
)
from heeded.agents.claude_code.subagents import check_subagent
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.layout import AddonLocation, AgentLayout, InstallPaths, SkillParsingRules, UserSetupPath
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import MovePath
from heeded.util.walking import iter_files

_SERVER_SWITCHES = "enableAllProjectMcpServers enabledMcpjsonServers disabledMcpjsonServers"
_COPIED_SETTINGS = f"""
    hooks disableAllHooks enabledPlugins extraKnownMarketplaces skillOverrides disableBundledSkills claudeMdExcludes
    skillListingBudgetFraction skillListingMaxDescChars permissions.allow permissions.deny permissions.ask model
    effortLevel outputStyle agent language autoMemoryEnabled allowedMcpServers deniedMcpServers mcpServers
    {_SERVER_SWITCHES}
"""
_COPIED_PROJECT_SETTINGS = f"""
    mcpServers disabledMcpServers hasTrustDialogAccepted hasClaudeMdExternalIncludesApproved
    hasClaudeMdExternalIncludesWarningShown {_SERVER_SWITCHES}
"""
_WRONG_FOLDERS = {"agents": ("agent", "subagents", "sub-agents"), "commands": ("command", "slash-commands")}
_UNIMPORTED_DOCUMENTS = (".markdown", ".mdc", ".mdx", ".pdf")
_UNIMPORTED_OTHERS = (".example", ".jsonc", ".prisma", ".template", ".tf")
_COMMENT, _INDENTED_CODE = r"<!--.*?(?:-->|\Z)", r"(?<=\n\n) {4}(?! *[-*+\d])[^\n]*"
_AGENTS_MD_RULE = DeliveryRule(
    "Claude Code reads AGENTS.md only when the project has no CLAUDE.md or CLAUDE.local.md",
    "add the line @AGENTS.md to CLAUDE.md",
)


def _locate_rules(folder: Path, scope: AddonScope) -> Iterator[AddonLocation]:
    for path in sorted(iter_files(folder, follow_links=True)) if os.path.isdir(folder) else ():
        right = path.with_suffix(".md")
        if path.suffix == ".md":
            yield AddonLocation(path, scope)
        elif path.suffix in (".mdc", ".MD") and not os.path.lexists(right):
            reason, repair = f"{TITLE} reads only rules whose names end in .md", (MovePath(path, right),)
            rule = DeliveryRule(reason, f"rename it to {right.name}", code="misplaced", repair=repair)
            yield AddonLocation(path, scope, rule=rule)


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    config, managed = get_config_folder(environment), find_managed_folder(environment)
    folders = environment.list_project_and_parents()[::-1]
    projects = exclude_home(environment, folders)
    claude_files = [
        folder / name for folder in folders for name in ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
    ]
    claude_files = [path for path in claude_files if path != config / "CLAUDE.md" and os.path.isfile(path)]
    agents_files = [*(folder / "AGENTS.md" for folder in folders), *(each / ".claude/AGENTS.md" for each in projects)]
    locations = []
    if managed:
        locations.append(AddonLocation(managed / "CLAUDE.md", "organisation"))
        locations += _locate_rules(managed / ".claude/rules", "organisation")
    local = AddonLocation(environment.project / "CLAUDE.local.md", "project")
    misplaced = replace(local, path=environment.project / ".claude/CLAUDE.local.md")
    return [
        *locations,
        AddonLocation(config / "CLAUDE.md", "user"),
        *_locate_rules(config / "rules", "user"),
        *(AddonLocation(path, "project") for path in claude_files),
        *(AddonLocation(path, "project", rule=_AGENTS_MD_RULE if claude_files else None) for path in agents_files),
        *(location for folder in projects for location in _locate_rules(folder / ".claude/rules", "project")),
        layout.locate_misplaced(TITLE, "instructions", misplaced, local),
    ]


def _refuse_import(environment: UserEnvironment, name: str, importer: Path, path: Path) -> DeliveryRule | None:
    suffix = path.suffix.lower()
    if suffix not in (*_UNIMPORTED_DOCUMENTS, *_UNIMPORTED_OTHERS):
        return None
    reason, fix = (
        f"{TITLE} imports no {suffix} files, so it skips @{name}",
        "put its text in a .md file, and import that",
    )
    # A source file may only be pointed out, for the model to read when it needs to.
    return DeliveryRule(reason, fix, code="dead_path", is_guess=suffix in _UNIMPORTED_OTHERS)


def _locate_folders(environment: UserEnvironment, name: str, noun: str) -> list[AddonLocation]:
    """Locate the folders of commands or of subagents, then those that have nearly the right name."""
    locations = [AddonLocation(path, scope) for path, scope in list_addon_folders(environment, name)]
    for folder, scope in list_own_folders(environment):
        right = AddonLocation(folder / name, scope)
        for path in filter(os.path.isdir, (folder / wrong for wrong in _WRONG_FOLDERS[name])):
            found = layout.locate_misplaced(TITLE, noun, AddonLocation(path, scope), right)
            # Beside the right folder, it may hold files that the add-ons there refer to.
            is_guess = os.path.isdir(right.path)
            locations.append(replace(found, rule=found.rule and replace(found.rule, is_guess=is_guess)))
    return locations


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    # Unlike a skill, a project's subagent wins over the user's.
    return sorted(_locate_folders(environment, "agents", "subagents"), key=lambda location: location.scope == "user")


def _build_command_variables(environment: UserEnvironment, plugin: Path | None) -> dict[str, str]:
    variables = {"CLAUDE_PROJECT_DIR": str(environment.project)}
    return {**variables, "CLAUDE_PLUGIN_ROOT": str(plugin)} if plugin else variables


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    folders = "CLAUDE.md rules skills commands agents output-styles hooks plugins/cache plugins/marketplaces"
    wrong = " ".join(name for names in _WRONG_FOLDERS.values() for name in names)
    settings = (*_COPIED_SETTINGS.split(), *(f"env.{name}" for name in VARIABLES))
    # The catalog keeps the descriptions of the most used skills first.
    state = ("mcpServers", "hooks", "skillUsage", *(f"projects.*.{key}" for key in _COPIED_PROJECT_SETTINGS.split()))
    return [
        *layout.list_setup_paths(config, ".claude", f"{folders} plugins/installed_plugins.json {wrong}"),
        UserSetupPath(config / "plugins/known_marketplaces.json", ".claude/plugins/known_marketplaces.json", ("*",)),
        UserSetupPath(config / "settings.json", ".claude/settings.json", settings),
        UserSetupPath(config / "settings.local.json", ".claude/settings.local.json", settings),
        *(UserSetupPath(config / name, f".claude/{name}", ("hooks", "mcpServers")) for name in MISPLACED_USER_FILES),
        UserSetupPath(get_state_file(environment), ".claude.json", state),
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


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md"),
    home_spellings=("${HOME}",),
    own_names=(".claude", ".claude-plugin", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md"),
    subagents=layout.SubagentLayout(folders=_locate_subagents, recursive=True, check=check_subagent, in_plugins=True),
    servers=locate_servers,
    hooks=locate_hooks,
    plugins=locate_plugins,
    published=locate_published,
    manifest_names=(".claude-plugin",),
    command_variables=_build_command_variables,
    server_switches={},
    commands=lambda environment: _locate_folders(environment, "commands", "slash commands"),
    nested_instructions=lambda environment: ["CLAUDE.md", "CLAUDE.local.md"],
    nested_skills=".claude/skills",
    rules=lambda environment: DeliveryRules(environment, _locate_instructions).find,
    budget=compute_budget,
    import_depth=4,
    import_syntax=layout.ImportSyntax(
        openers="*_[",
        closers=".,:;!?)}*_/",
        skipped=(layout.TILDE_FENCE, _COMMENT, _INDENTED_CODE),
        refuse=_refuse_import,
    ),
    plugin_server="plugin:{plugin}:{name}",
    unread_instructions=DeliveryRule(
        "Claude Code does not look for {name} there", "import it from CLAUDE.md with an @ line"
    ),
    user_setup=_list_user_setup,
    has_command_folders=True,
    system_setup=MANAGED_FOLDERS,
    variables=VARIABLES,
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
