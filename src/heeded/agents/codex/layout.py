"""Where Codex looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

Its settings, hooks, plugins and subagents each have a module next to this one. The tests compare all of them, and
`PARSING`, with the real CLI.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from heeded.agents import layout
from heeded.agents.codex import AGENT, SYSTEM_FOLDER, get_config_folder, list_project_folders, plugins, read_values
from heeded.agents.codex.hook_rules import check_hook_trust
from heeded.agents.codex.settings import (
    get_requirements_file,
    load_config,
    locate_config_folders,
    locate_hooks,
    locate_servers,
    locate_settings,
    resolve_setting_path,
)
from heeded.agents.codex.subagents import SUBAGENTS, build_subagent_check
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryBudget,
    DeliveryRuleInput,
    InstallPaths,
    SkillParsingRules,
    UserSetupPath,
    build_disabled_rule,
)
from heeded.agents.settings_files import MAX_BYTES, LayeredSettings, as_dict, as_list, as_strings, get_nested
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import MovePath, ReplaceWithLink
from heeded.model.events import SKILL_FILE
from heeded.util.bounded_reads import read_bytes

_SKILL_DEPTH = 6
_INSTRUCTION_FILES = ("AGENTS.override.md", "AGENTS.md")
_INSTRUCTION_BYTES = 32_768
_COPIED_SETTINGS = """
    model model_reasoning_effort model_context_window model_instructions_file developer_instructions personality
    project_doc_max_bytes project_doc_fallback_filenames project_root_markers projects.*.trust_level features skills
    mcp_servers hooks plugins marketplaces tools agents
"""
_EXPLICIT_ONLY = re.compile(rb"^[^#\n]*allow_implicit_invocation:[ \t]*false", re.MULTILINE | re.IGNORECASE)
_CONTEXT_WINDOWS = {
    "gpt-6.2-sol": (500_000, 872_000),
    "gpt-6.1-": (500_000, 872_000),
    "gpt-daybreak-red": (372_000, 372_000),
    **dict.fromkeys(("gpt-6", "gpt-5.6-", "gpt-daybreak-blue", "codex-auto-review"), (272_000, 872_000)),
    "": (272_000, 272_000),
}
"""By the start of a model's name, its context window in tokens, and the most to which a setting can raise that."""
_DEFAULT_MODEL = "gpt-6.3-astra"
_MAX_CHOSEN_CATALOG_TOKENS = 10_000
_CHARS_PER_TOKEN = 4


def _count_catalog_tokens(settings: LayeredSettings) -> int:
    """Return the room for the catalog of skills, which is 2% of the context window unless the user has set it."""
    chosen = layout.parse_count(settings.get("skills", "max_context_tokens"))
    if chosen:
        return min(chosen, _MAX_CHOSEN_CATALOG_TOKENS)
    model = str(settings.get("model") or _DEFAULT_MODEL)
    usual, most = next(sizes for start, sizes in _CONTEXT_WINDOWS.items() if model.startswith(start))
    return max(min(layout.parse_count(settings.get("model_context_window")) or usual, most) // 50, 1)


def _count_instruction_bytes(settings: LayeredSettings) -> int:
    limit = layout.parse_count(settings.get("project_doc_max_bytes"))
    return _INSTRUCTION_BYTES if limit is None else limit


def _compute_budget(environment: UserEnvironment) -> DeliveryBudget:
    settings = load_config(environment)
    names_only = settings.get("features", "omit_skill_descriptions") is not False
    switch = "set omit_skill_descriptions = false under [features] in Codex's config.toml"
    return DeliveryBudget(
        catalog=_count_catalog_tokens(settings) * _CHARS_PER_TOKEN,
        description=1_024,
        names_only=names_only,
        instruction_bytes=_count_instruction_bytes(settings),
        fix=switch if names_only else "remove skills that you do not use, or shorten their descriptions",
    )


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    config, settings = get_config_folder(environment), load_config(environment)
    # An empty override hides AGENTS.md in a project, but not in the user's folder.
    own = [path for path in (config / name for name in _INSTRUCTION_FILES) if not _is_empty_override(path)]
    locations = [
        *layout.locate_alternatives(own, "user", "Codex"),
        *_locate_project_instructions(environment, settings),
    ]
    known = {os.path.realpath(location.path) for location in locations}
    known.update(map(os.path.realpath, _list_named_files(environment, settings)))
    wrong: list[tuple[Path, Path, AddonScope]] = [(config / "instructions.md", config / "AGENTS.md", "user")]
    for folder in list_project_folders(environment):
        if folder not in (environment.home, config.parent):
            wrong.append((folder / ".codex/AGENTS.md", folder / "AGENTS.md", "project"))
    for path, right, scope in wrong:
        if os.path.isfile(path) and os.path.getsize(path) and os.path.realpath(path) not in known:
            repair = () if os.path.lexists(right) else (MovePath(path, right),)
            fix = f"move {'it to' if repair else 'its text into'} {right}"
            rule = DeliveryRule(f"Codex does not read {path}", fix, code="misplaced", repair=repair)
            locations.append(AddonLocation(path, scope, rule=rule))
    return locations


def _is_empty_override(path: Path) -> bool:
    return path.name == _INSTRUCTION_FILES[0] and os.path.isfile(path) and not os.path.getsize(path)


def _locate_project_instructions(environment: UserEnvironment, settings: LayeredSettings) -> Iterator[AddonLocation]:
    names = dict.fromkeys((*_INSTRUCTION_FILES, *as_strings(settings.get("project_doc_fallback_filenames"))))
    folders = list_project_folders(environment)
    levels = (settings.get("projects", str(folder), "trust_level") for folder in (folders[0], folders[-1]))
    refused = None
    if next(filter(None, levels), None) == "untrusted":
        reason = 'Codex reads no instruction files in a project whose trust_level is "untrusted"'
        refused = DeliveryRule(reason, 'set it to "trusted" in Codex\'s config.toml', until_trusted=True)
    limit = left = _count_instruction_bytes(settings)
    reason = f"Codex sends only the first {limit:,} bytes of a project's instruction files"
    fix = "shorten them, or raise project_doc_max_bytes in Codex's config.toml, above its first [table]"
    for folder in folders[::-1]:
        for location in layout.locate_alternatives((folder / name for name in names), "project", "Codex"):
            size = 0 if location.rule else os.path.getsize(location.path)
            cut = DeliveryRule(reason, fix, "truncated" if left else "absent") if size > left else None
            yield AddonLocation(location.path, "project", rule=location.rule or cut or refused)
            left = max(0, left - size)


def _list_named_files(environment: UserEnvironment, settings: LayeredSettings) -> list[Path]:
    """List the files that the settings name: the model's instructions, and the settings of subagents."""
    names = [name for table in settings.get_all("agents") for name in as_dict(table)]
    found = [settings.find("model_instructions_file"), *(settings.find("agents", n, "config_file") for n in names)]
    return [
        resolve_setting_path(environment, file, text) for value, file in found if file for text in as_strings(value)
    ]


def _locate_prompts(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate the folders of slash commands. Codex once read the user's `prompts`, and now reads none."""
    folders = [
        AddonLocation(folder.path / name, folder.scope)
        for folder in locate_config_folders(environment)
        for name in ("prompts", "commands")
        if os.path.isdir(os.path.join(folder.path, name))
    ]
    named = _list_named_files(environment, load_config(environment)) if folders else []
    reason, fix = "Codex has no custom prompts or slash commands", "make it a skill, as .agents/skills/NAME/SKILL.md"
    return [
        AddonLocation(folder.path, folder.scope, rule=DeliveryRule(reason, fix, code="misplaced"))
        for folder in folders
        if not any(path.is_relative_to(folder.path) for path in named)
    ]


def _is_explicit_only(skill_file: Path) -> bool:
    policy = skill_file.parent / "agents/openai.yaml"
    try:
        return bool(_EXPLICIT_ONLY.search(read_bytes(policy, MAX_BYTES)))
    except OSError:
        return False


def _report_linked_skill(skill: DeliveryRuleInput) -> DeliveryRule:
    folder, target = skill.path.parent, Path(os.path.realpath(skill.path))
    # One link can stand for the folder only if each entry in it leads to its namesake next to the real file.
    is_same = target.name == SKILL_FILE and all(
        entry.is_symlink() and os.path.realpath(entry) == os.path.realpath(target.parent / entry.name)
        for entry in folder.iterdir()
    )
    repair = (ReplaceWithLink(folder, target.parent),) if is_same and not (skill.plugin or folder.is_symlink()) else ()
    fix = "copy the file there" if skill.plugin else "link the skill's folder instead, or copy the file"
    return DeliveryRule("Codex skips a SKILL.md that is itself a link", fix, code="skipped_link", repair=repair)


def _is_too_deep(file: Path, roots: list[tuple[str, ...]]) -> bool:
    folders = file.parts[:-1]
    depths = [len(folders) - len(root) for root in roots if folders[: len(root)] == root]
    return min(depths, default=0) > _SKILL_DEPTH


def _build_skill_check(
    environment: UserEnvironment, settings: LayeredSettings
) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    configs = [config for listed in settings.get_all("skills", "config") for config in as_list(listed)]
    off = {str(get_nested(c, "name") or get_nested(c, "path")) for c in configs if get_nested(c, "enabled") is False}
    roots = [root.path.parts for root in AGENT.skill_roots(environment) if root.recursive]
    has_catalog = settings.get("skills", "include_instructions") is not False

    def check(skill: DeliveryRuleInput) -> DeliveryRule | None:
        if skill.path.name.lower() != SKILL_FILE.lower():
            return None
        if off and off & {skill.name, str(skill.path.parent), str(skill.path), os.path.realpath(skill.path)}:
            return build_disabled_rule("[[skills.config]] in config.toml")
        if skill.scope == "built-in" and settings.get("skills", "bundled", "enabled") is False:
            return build_disabled_rule("[skills.bundled] in config.toml")
        if os.path.islink(skill.path):
            return _report_linked_skill(skill)
        if _is_too_deep(skill.path, roots):
            reason = f"Codex looks for skills only {_SKILL_DEPTH} folders deep"
            return DeliveryRule(reason, "move its folder higher up", code="misplaced")
        if _is_explicit_only(skill.path):
            return build_disabled_rule("allow_implicit_invocation in its agents/openai.yaml")
        if not has_catalog:
            return build_disabled_rule("include_instructions = false under [skills] in config.toml")
        return layout.check_required_fields(skill, "Codex", "description")

    return check


def _is_server_allowed(server: DeliveryRuleInput, allowed: Any) -> bool:
    """Return whether the organisation's list, if it has one, names the server with its command or address."""
    if not isinstance(allowed, dict) or server.plugin:
        return True
    identity = as_dict(get_nested(allowed, server.name, "identity"))
    return server.name in allowed and all(
        server.fields.get(key) == value for key, value in identity.items() if isinstance(value, str)
    )


def _is_server_off(server: DeliveryRuleInput, settings: LayeredSettings) -> bool:
    """Return whether an entry other than the server's own switches it off."""
    if not server.plugin:
        return settings.get("mcp_servers", server.name, "enabled") is False
    return any(
        get_nested(plugin, "mcp_servers", server.name, "enabled") is False
        for key, plugin in as_dict(settings.get("plugins")).items()
        if key.partition("@")[0] == server.plugin
    )


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings, requirements = load_config(environment), get_requirements_file(environment)
    required = read_values(requirements)
    check_skill, check_subagent = _build_skill_check(environment, settings), build_subagent_check(environment)
    # A project cannot trust its own hooks.
    states = as_dict(get_nested(read_values(get_config_folder(environment) / "config.toml"), "hooks", "state"))
    forced = get_nested(required, "features", "hooks")
    switch = next((key for key in ("hooks", "codex_hooks") if settings.get("features", key) is not None), "hooks")

    def forbid(what: str) -> DeliveryRule:
        return DeliveryRule(f"{requirements} {what}", "ask whoever manages that file")

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        match entry.kind:
            case "skill":
                return check_skill(entry)
            case "subagent" if settings.get("agents", "enabled") is False:
                return build_disabled_rule("enabled = false under [agents] in config.toml")
            case "subagent":
                return check_subagent(entry)
            case "mcp" if _is_server_off(entry, settings):
                return build_disabled_rule("another entry for it in a config.toml")
            case "mcp" if not _is_server_allowed(entry, required.get("mcp_servers")):
                return forbid("allows only the servers that it lists")
            case "hook" if forced is False:
                return forbid("switches all hooks off")
            case "hook" if not forced and settings.get("features", switch) is False:
                return build_disabled_rule(f"{switch} = false under [features] in config.toml")
            case "hook" if entry.scope != "organisation":
                is_locked = required.get("allow_managed_hooks_only") is True
                return forbid("allows only the organisation's hooks") if is_locked else check_hook_trust(entry, states)
        return None

    return rule


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    return [
        *(
            UserSetupPath(path, f".codex/{path.relative_to(config) if path.is_relative_to(config) else path.name}")
            for path in _list_named_files(environment, LayeredSettings(config / "config.toml"))
            if not path.is_relative_to(config / "agents")
        ),
        *layout.list_setup_paths(config, ".codex", "AGENTS.md AGENTS.override.md skills agents hooks plugins/cache"),
        UserSetupPath(environment.home / ".agents/skills", ".agents/skills"),
        UserSetupPath(config / "hooks.json", ".codex/hooks.json", ("hooks",)),
        UserSetupPath(config / "config.toml", ".codex/config.toml", tuple(_COPIED_SETTINGS.split())),
    ]


def _convert_server(server: dict[str, Any]) -> dict[str, Any]:
    return {"http_headers" if key == "headers" else key: value for key, value in server.items() if key != "type"}


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("AGENTS.md", "AGENTS.override.md"),
    home_spellings=(),
    own_names=(".codex", ".codex-plugin"),
    subagents=SUBAGENTS,
    commands=_locate_prompts,
    servers=locate_servers,
    server_switches={"enabled": False},
    hooks=locate_hooks,
    settings=locate_settings,
    plugins=plugins.locate_plugins,
    published=plugins.locate_published,
    manifest_names=(".codex-plugin", ".agents"),
    command_variables=plugins.get_command_variables,
    rules=_build_rule_finder,
    budget=_compute_budget,
    name_clash="all",
    unread_instructions=DeliveryRule(
        "Codex reads AGENTS.md from the repository's root down to the working folder, and not this {name}",
        "move its text into AGENTS.md, or, where there is none, list it in project_doc_fallback_filenames",
    ),
    user_setup=_list_user_setup,
    system_setup=(SYSTEM_FOLDER,),
    places=InstallPaths(
        settings="~/.codex/config.toml",
        descriptions_on={"features": {"omit_skill_descriptions": False}},
        skills=".agents/skills",
        subagents="~/.codex/agents",
        servers=("~/.codex/config.toml", "mcp_servers"),
        server=_convert_server,
        hooks="~/.codex/hooks.json",
        plugins="~/.codex/plugins/cache/local/{name}/local",
        enable=lambda name, folder: {"~/.codex/config.toml": {"plugins": {f"{name}@local": {"enabled": True}}}},
    ),
)


PARSING = SkillParsingRules(
    entry_suffix=" (file: r0/{name}/SKILL.md)",
    refuses=frozenset(
        {
            "file_name_case",
            "not_utf8",
            "byte_order_mark",
            "no_front_matter",
            "broken_yaml",
            "repeated_key",
            "long_name",
            "no_description",
            "description_not_text",
        }
    ),
)
