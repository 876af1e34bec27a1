"""Where Gemini CLI looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

The tests compare all of this with the real CLI.
"""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from heeded.agents import layout
from heeded.agents.environment import UserEnvironment
from heeded.agents.gemini_cli import get_config_folder
from heeded.agents.gemini_cli.extensions import (
    MANIFEST,
    locate_context_files,
    locate_extensions,
    locate_markdown_commands,
    locate_published_extensions,
)
from heeded.agents.gemini_cli.formats import COMMAND_FORMAT, FOREIGN_TOOLS, TITLE, TOOLS
from heeded.agents.gemini_cli.settings import (
    SYSTEM_FOLDER,
    find_insecure_path,
    find_trust_override,
    is_switched_off,
    is_trusted,
    load_gemini_settings,
    locate_settings_tables,
    locate_trusted_folders,
)
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryRuleInput,
    InstallPaths,
    SkillParsingRules,
    UserSetupPath,
    build_disabled_rule,
)
from heeded.agents.settings_files import LayeredSettings, as_strings
from heeded.agents.settings_review import find_respelling, review_settings
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import MovePath

_COPIED_SETTINGS = """
    context skills mcpServers mcp.allowed mcp.excluded hooks hooksConfig extensions experimental agents.overrides
    model.name tools.core tools.allowed tools.exclude security.folderTrust security.allowedExtensions
    security.blockGitExtensions
"""
_SUBAGENT_KEYS = "kind name description display_name tools mcp_servers model temperature max_turns timeout_mins"
_OTHER_TOOL = re.compile(r"\*|search_file_content|discovered_tool_.*|mcp_\*|mcp_[^_]+_(?:\*|[\w.:-]+)")
_SCRIPT = re.compile(r"/.*\.(?:[cm]?[jt]s|py|sh|rb|pl|php)")
_UNACKNOWLEDGED_RULE = DeliveryRule(
    f"{TITLE} skips a project's subagent until you acknowledge it, and again after each edit",
    f"start {TITLE} here and acknowledge it",
    until_trusted=True,
)
_TYPED_ONLY_RULE = DeliveryRule(
    "it runs when you type it, and is not offered to the model",
    "make it a skill if the model should choose it",
    intended=True,
)


def _list_own_folders(environment: UserEnvironment) -> list[tuple[Path, AddonScope]]:
    project, user = environment.project / ".gemini", get_config_folder(environment)
    return [(user, "user")] if project == user else [(project, "project"), (user, "user")]


def _list_instruction_file_names(environment: UserEnvironment) -> list[str]:
    """List the names that context.fileName gives, and GEMINI.md, which they do not replace."""
    named = as_strings(load_gemini_settings(environment).get("context", "fileName"))
    return list(dict.fromkeys([*(os.path.normpath(name.strip()) for name in named), "GEMINI.md"]))


def _list_searched_folders(environment: UserEnvironment, start: Path, markers: list[str]) -> list[Path]:
    """List a folder and those above it, up to one that has a marker. If none has, list only the folder."""
    folders = replace(environment, project=start).list_project_and_parents()
    tops = (n for n, folder in enumerate(folders) if any(os.path.exists(folder / name) for name in markers))
    return folders[: next(tops, 0) + 1]


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    names, config = _list_instruction_file_names(environment), get_config_folder(environment)
    markers = load_gemini_settings(environment).get("context", "memoryBoundaryMarkers")
    folders = _list_searched_folders(
        environment, environment.project, as_strings([".git"] if markers is None else markers)
    )
    locations = [AddonLocation(config / name, "user") for name in names]
    locations += [file for extension in locate_extensions(environment) for file in locate_context_files(extension)]
    locations += [AddonLocation(folder / name, "project") for folder in folders[::-1] for name in names]
    unread, right = environment.project / ".gemini/GEMINI.md", environment.project / "GEMINI.md"
    if all(each.path != unread for each in locations):
        fix = f"add the line @.gemini/GEMINI.md to {right}" if os.path.lexists(right) else f"move it to {right}"
        repair = () if os.path.lexists(right) else (MovePath(unread, right),)
        reason = f"{TITLE} reads a project's GEMINI.md beside its .gemini folder, and not in it"
        locations.append(
            AddonLocation(unread, "project", rule=DeliveryRule(reason, fix, code="misplaced", repair=repair))
        )
    return _mark_same_files(locations)


def _mark_same_files(locations: list[AddonLocation]) -> list[AddonLocation]:
    """Give a rule to each file that is an earlier one by another name, since it sends that text once."""
    first: dict[str, Path] = {}
    marked = []
    for location in locations:
        is_read = not location.rule and os.path.isfile(location.path)
        other = first.setdefault(os.path.realpath(location.path), location.path) if is_read else location.path
        rule = DeliveryRule(f"its text arrives as {other}", "nothing needs to change", intended=True)
        marked.append(location if other == location.path else replace(location, rule=rule))
    return marked


def _refuse_import(environment: UserEnvironment, name: str, importer: Path, target: Path) -> DeliveryRule | None:
    if not re.match(r"[./a-zA-Z]", name):
        reason = f"{TITLE} takes @{name} as plain text, since an import starts with a letter, a dot or a slash"
        return DeliveryRule(reason, "write a path that starts with ./", code="dead_path")
    # The limit is set by the first file of a chain, which is not known here, so the widest is taken.
    limits = [
        _list_searched_folders(environment, importer.parent, [".git"])[-1],
        environment.list_repository_folders()[-1],
    ]
    limits = [get_config_folder(environment), limits[0]] if not importer.is_relative_to(limits[1]) else limits
    if any(Path(os.path.realpath(target)).is_relative_to(os.path.realpath(limit)) for limit in limits):
        return None
    reason = f"{TITLE} does not follow @{name}, which leads out of {limits[-1]}"
    return DeliveryRule(reason, "copy that file into this folder, and import the copy", code="dead_path")


def _locate_commands(environment: UserEnvironment) -> list[AddonLocation]:
    locations = []
    for folder, scope in _list_own_folders(environment):
        locations.append(AddonLocation(folder / "commands", scope, format=COMMAND_FORMAT))
        locations += locate_markdown_commands(folder / "commands", scope)
    return locations


def _get_command_variables(environment: UserEnvironment, extension: Path | None) -> Mapping[str, str]:
    project = str(environment.project)
    variables = dict.fromkeys(("GEMINI_PROJECT_DIR", "GEMINI_CWD", "CLAUDE_PROJECT_DIR"), project)
    if extension:
        variables |= {"extensionPath": str(extension), "workspacePath": project, "/": os.sep, "pathSeparator": os.sep}
    return variables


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


def _find_switch(environment: UserEnvironment, settings: LayeredSettings, entry: DeliveryRuleInput) -> str | None:
    """Find the setting that switches an add-on off."""
    name = entry.name
    match entry.kind:
        case "skill" if is_switched_off(settings, "skills", "enabled"):
            return "skills.enabled in settings.json"
        case "skill" if name.lower() in map(str.lower, settings.collect_strings("skills", "disabled")):
            return "skills.disabled in settings.json"
        case "mcp" if name in settings.collect_strings("mcp", "excluded"):
            return "mcp.excluded in settings.json"
        case "mcp" if not _is_server_allowed(settings, name):
            return "mcp.allowed in settings.json"
        case "mcp":
            enablement = LayeredSettings(get_config_folder(environment) / "mcp-server-enablement.json")
            return "mcp-server-enablement.json" if enablement.get(name.lower(), "enabled") is False else None
        case "hook" if is_switched_off(settings, "hooksConfig", "enabled"):
            return "hooksConfig.enabled in settings.json"
        case "hook":
            label = entry.fields.get("name") or entry.fields.get("command")
            is_listed = label in settings.collect_strings("hooksConfig", "disabled")
            return "hooksConfig.disabled in settings.json" if is_listed else None
        case "subagent" if is_switched_off(settings, "experimental", "enableAgents"):
            return "experimental.enableAgents in settings.json"
        case "subagent" if is_switched_off(settings, "agents", "overrides", name, "enabled"):
            return "agents.overrides in settings.json"
    return None


def _is_server_allowed(settings: LayeredSettings, name: str) -> bool:
    """Return whether every file's list has the server. Lists that have no name in common allow all."""
    lists = [set(as_strings(each)) for each in settings.get_all("mcp", "allowed") if isinstance(each, list)]
    common = set.intersection(*lists) if lists else set()
    return not common or name in common


def _check_system_server(environment: UserEnvironment, entry: DeliveryRuleInput) -> DeliveryRule | None:
    programs = [word for word in as_strings(entry.fields.get("command")) if word.startswith("/")]
    for file in programs + list(filter(_SCRIPT.fullmatch, as_strings(entry.fields.get("args"))[:1])):
        insecure = find_insecure_path(environment, Path(file)) if os.path.exists(file) else None
        if insecure:
            reason = f"{TITLE} skips an organisation's server if someone other than root may change {insecure}"
            return DeliveryRule(reason, "install its program where only root can write", code="unreadable")
    return None


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings, trusted = load_gemini_settings(environment), is_trusted(environment)

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        if entry.kind == "skill" and entry.path.name.lower() != "skill.md":
            return _TYPED_ONLY_RULE if _is_sound_command(entry) else None
        switch = _find_switch(environment, settings, entry)
        if switch:
            return build_disabled_rule(switch)
        if entry.kind == "subagent" and entry.scope == "project" and trusted:
            return None if _is_acknowledged(environment, entry) else _UNACKNOWLEDGED_RULE
        if entry.kind == "mcp" and entry.scope == "organisation" and trusted:
            return _check_system_server(environment, entry)
        # In a folder that is not trusted, it runs none of the user's own servers and hooks either.
        needs_trust = entry.scope == "project" or entry.kind == "mcp" or (entry.kind == "hook" and not entry.plugin)
        distrust = layout.build_untrusted_rule(TITLE) if needs_trust and not trusted else None
        return layout.check_required_fields(entry, TITLE, "name", "description") or distrust

    return rule


def _is_sound_command(entry: DeliveryRuleInput) -> bool:
    """Return whether a command works. The faults of one that does not must not hide behind an intended rule."""
    return entry.path.suffix == ".toml" and not review_settings(entry.path, COMMAND_FORMAT).faults


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    names = "skills hooks agents commands extensions acknowledgments mcp-server-enablement.json"
    return [
        *layout.list_setup_paths(config, ".gemini", names),
        UserSetupPath(locate_trusted_folders(environment).path, ".gemini/trustedFolders.json"),
        *(UserSetupPath(config / name, f".gemini/{name}") for name in _list_instruction_file_names(environment)),
        UserSetupPath(config.parent / ".agents/skills", ".agents/skills"),
        UserSetupPath(config / "settings.json", ".gemini/settings.json", tuple(_COPIED_SETTINGS.split())),
    ]


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    locations = []
    for folder, scope in _list_own_folders(environment):
        locations.append(AddonLocation(folder / "agents", scope))
        for file in sorted(folder.glob("agents/[!_.]*/[!_]*.md")):
            reason, fix = f"{TITLE} does not look below {folder / 'agents'}", f"move it to {folder / 'agents'}"
            # It may as well be a document that a subagent refers to.
            rule = DeliveryRule(reason, fix, code="misplaced", is_guess=True)
            locations.append(AddonLocation(file, scope, rule=rule))
    return locations


def _check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    if entry.path.is_symlink():
        reason = f"{TITLE} skips a subagent whose file is a link"
        return DeliveryRule(reason, "copy the file, or link the whole agents folder", code="skipped_link")
    if entry.path.parent.name != "agents":
        return None
    if entry.fields.get("kind") == "remote" or not {"agent_card_url", "agent_card_json"}.isdisjoint(entry.fields):
        return None
    unknown = (key for key in entry.fields if key not in _SUBAGENT_KEYS.split())
    rule = layout.check_required_fields(entry, TITLE, "name", "description", kind="subagent")
    rule = rule or _check_subagent_values(entry)
    if rule:
        return replace(rule, code="wrong_shape")
    rule = layout.check_unknown_fields(entry, TITLE, unknown)
    return rule and replace(rule, code="unknown_key")


def _check_subagent_values(entry: DeliveryRuleInput) -> DeliveryRule | None:
    if not re.fullmatch(r"[a-z0-9_-]+", str(entry.fields["name"])):
        return DeliveryRule(f"{TITLE} skips a subagent with such a name", "use only a-z, 0-9, - and _ in its name")
    tools = entry.fields.get("tools", [])
    if not isinstance(tools, list):
        reason = f"{TITLE} skips a subagent whose tools are not a list"
        return DeliveryRule(reason, "write a list, such as tools: [read_file, glob]")
    for tool in map(str, tools):
        if tool not in TOOLS and not _OTHER_TOOL.fullmatch(tool):
            meant = find_respelling(tool, TOOLS) or FOREIGN_TOOLS.get(tool)
            fix = f"write {meant}" if meant else "use its own tools' names, or mcp_SERVER_TOOL"
            return DeliveryRule(f"{TITLE} skips a subagent that has the unknown tool {tool}", fix)
    for key in ("max_turns", "timeout_mins"):
        if key in entry.fields and not layout.parse_count(entry.fields[key]):
            return DeliveryRule(f"{TITLE} skips a subagent whose {key} is not a whole number above 0", "correct it")
    return None


def _locate_other_settings(environment: UserEnvironment) -> list[AddonLocation]:
    return [locate_trusted_folders(environment)] if find_trust_override(environment) is None else []


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("GEMINI.md",),
    own_names=(".gemini", "GEMINI.md", MANIFEST),
    subagents=layout.SubagentLayout(
        folders=_locate_subagents, pattern="[!_]*.md", strict_yaml=True, check=_check_subagent, in_plugins=True
    ),
    servers=lambda environment: locate_settings_tables(environment, "mcpServers", "servers"),
    server_switches={},
    hooks=lambda environment: locate_settings_tables(environment, "hooks", "hooks"),
    settings=_locate_other_settings,
    commands=_locate_commands,
    command_suffix=".toml",
    plugins=locate_extensions,
    published=locate_published_extensions,
    manifest_names=(MANIFEST,),
    command_variables=_get_command_variables,
    nested_instructions=_list_instruction_file_names,
    rules=_build_rule_finder,
    import_depth=5,
    import_syntax=layout.ImportSyntax(refuse=_refuse_import),
    plugin_skill="{name}",
    unread_instructions=DeliveryRule(
        "Gemini CLI reads only GEMINI.md and the files that context.fileName names, and not this {name}",
        "add {name} to context.fileName in .gemini/settings.json, or import it from GEMINI.md with an @ line",
    ),
    user_setup=_list_user_setup,
    system_setup=(SYSTEM_FOLDER,),
    variables=("GEMINI_MODEL", "GEMINI_RESTRICTED_MODE"),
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
