"""Where Codex looks for add-ons, its rules for delivering them, and how it treats a faulty SKILL.md.

The tests compare `PARSING` with the real CLI.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from heeded.agents import layout
from heeded.agents.agent import find_newest_plugins
from heeded.agents.codex import AGENT, get_config_folder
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
from heeded.agents.settings_files import MAX_BYTES, LayeredSettings, as_dict, as_list, get_nested
from heeded.model.addon import DeliveryRule
from heeded.util.bounded_reads import read_bytes

_SKILL_DEPTH = 6
_INSTRUCTION_FILES = ("AGENTS.override.md", "AGENTS.md")
_COPIED_SETTINGS = """
    model model_reasoning_effort model_context_window model_instructions_file developer_instructions personality
    project_doc_max_bytes project_doc_fallback_filenames project_root_markers projects.*.trust_level features skills
    mcp_servers hooks plugins marketplaces tools
"""
_EXPLICIT_ONLY = re.compile(rb"^[^#\n]*allow_implicit_invocation:[ \t]*false", re.MULTILINE | re.IGNORECASE)
_IN_PLUGIN = re.compile(r".*/plugins/cache/(?P<market>[^/]+)/(?P<plugin>[^/]+)/[^/]+/(?P<file>.+)")
_UNREVIEWED_HOOK_RULE = DeliveryRule(
    "Codex silently skips a hook until it is trusted", "review it with /hooks in Codex", until_trusted=True
)


def _locate_config_folders(environment: UserEnvironment) -> list[AddonLocation]:
    user = AddonLocation(get_config_folder(environment), "user")
    settings = LayeredSettings(user.path / "config.toml")
    folders = environment.list_repository_folders()
    trusted = any(settings.get("projects", str(folder), "trust_level") == "trusted" for folder in folders)
    rule = None if trusted else layout.build_untrusted_rule("Codex")
    own = [folder / ".codex" for folder in exclude_home(environment, folders)]
    return [*(AddonLocation(path, "project", rule=rule) for path in own if path != user.path), user]


def _locate_settings_tables(environment: UserEnvironment, file: str, key: str) -> list[AddonLocation]:
    return [
        AddonLocation(folder.path / file, folder.scope, (key,), folder.rule)
        for folder in _locate_config_folders(environment)
    ]


def _load_settings(environment: UserEnvironment) -> LayeredSettings:
    return LayeredSettings(*(folder.path / "config.toml" for folder in _locate_config_folders(environment)))


def _compute_budget(environment: UserEnvironment) -> DeliveryBudget:
    settings = _load_settings(environment)
    limit = layout.parse_count(settings.get("project_doc_max_bytes"))
    names_only = settings.get("features", "omit_skill_descriptions") is not False
    switch = "set omit_skill_descriptions = false under [features] in Codex's config.toml"
    return DeliveryBudget(
        catalog=22_000,
        description=1_024,
        names_only=names_only,
        instruction_bytes=32_768 if limit is None else limit,
        fix=switch if names_only else "remove skills that you do not use, or shorten their descriptions",
    )


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    names = dict.fromkeys(
        (*_INSTRUCTION_FILES, *_load_settings(environment).collect_strings("project_doc_fallback_filenames"))
    )
    locations = layout.locate_alternatives(
        (get_config_folder(environment) / name for name in _INSTRUCTION_FILES), "user", "Codex"
    )
    limit = left = _compute_budget(environment).instruction_bytes or 0
    reason = f"Codex sends only the first {limit:,} bytes of a project's instruction files"
    fix = "shorten them, or raise project_doc_max_bytes in Codex's config.toml"
    for folder in environment.list_repository_folders()[::-1]:
        for location in layout.locate_alternatives((folder / name for name in names), "project", "Codex"):
            size = 0 if location.rule else os.path.getsize(location.path)
            cut = DeliveryRule(reason, fix, "truncated" if left else "absent") if size > left else None
            locations.append(AddonLocation(location.path, "project", rule=location.rule or cut))
            left = max(0, left - size)
    return locations


def _locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    settings = _load_settings(environment)

    def rule(key: str) -> DeliveryRule | None:
        if settings.get("features", "plugins") is False:
            return build_disabled_rule("plugins = false under [features] in config.toml")
        is_on = settings.get("plugins", key) is not None and settings.get("plugins", key, "enabled") is not False
        return None if is_on else build_disabled_rule("[plugins] in config.toml")

    return [
        PluginLocation(key.partition("@")[0], folder, manifest=folder / ".codex-plugin/plugin.json", rule=rule(key))
        for key, folder in find_newest_plugins(get_config_folder(environment)).items()
    ]


def _is_explicit_only(skill_file: Path) -> bool:
    policy = skill_file.parent / "agents/openai.yaml"
    try:
        return bool(_EXPLICIT_ONLY.search(read_bytes(policy, MAX_BYTES)))
    except OSError:
        return False


def _list_path_spellings(entry: DeliveryRuleInput) -> tuple[str, str]:
    return str(entry.path), os.path.realpath(entry.path)


def _build_trust_key(hook: DeliveryRuleInput) -> str:
    """Return the file part of a hook's trust key.

    For a plugin's hook it is the plugin's name and the relative path, which survive an update.
    """
    if hook.scope == "plugin" and (found := _IN_PLUGIN.fullmatch(hook.path.as_posix())):
        return f"{found['plugin']}@{found['market']}:{found['file']}"
    return str(hook.path)


def _build_rule_finder(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    settings = _load_settings(environment)
    configs = [config for listed in settings.get_all("skills", "config") for config in as_list(listed)]
    off = {str(get_nested(c, "name") or get_nested(c, "path")) for c in configs if get_nested(c, "enabled") is False}
    reviewed = {key.rsplit(":", 3)[0] for key in as_dict(settings.get("hooks", "state"))}
    roots = [root.path.parts for root in AGENT.skill_roots(environment) if root.recursive]

    def rule(entry: DeliveryRuleInput) -> DeliveryRule | None:
        match entry.kind:
            case "skill" if off and off & {entry.name, str(entry.path.parent), *_list_path_spellings(entry)}:
                return build_disabled_rule("[[skills.config]] in config.toml")
            case "skill" if entry.scope == "built-in" and settings.get("skills", "bundled", "enabled") is False:
                return build_disabled_rule("[skills.bundled] in config.toml")
            case "skill" if _is_too_deep(entry.path, roots):
                return DeliveryRule(
                    f"Codex looks for skills only {_SKILL_DEPTH} folders deep", "move its folder higher up"
                )
            case "skill" if _is_explicit_only(entry.path):
                return build_disabled_rule("allow_implicit_invocation in its agents/openai.yaml")
            case "hook" if settings.get("features", "hooks") is False:
                return build_disabled_rule("hooks = false under [features] in config.toml")
            case "hook" if entry.fields.get("type") == "http":
                return DeliveryRule("Codex rejects a hooks file that has an http hook", "make it a command hook")
            case "hook" if _build_trust_key(entry) not in reviewed:
                return _UNREVIEWED_HOOK_RULE
        return layout.check_required_fields(entry, "Codex", "description")

    return rule


def _is_too_deep(file: Path, roots: list[tuple[str, ...]]) -> bool:
    folders = file.parts[:-1]
    depths = [len(folders) - len(root) for root in roots if folders[: len(root)] == root]
    return min(depths, default=0) > _SKILL_DEPTH


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    # Codex does not start without this file.
    prompts = [
        config / name for name in LayeredSettings(config / "config.toml").collect_strings("model_instructions_file")
    ]
    return [
        *(
            UserSetupPath(path, f".codex/{path.relative_to(config) if path.is_relative_to(config) else path.name}")
            for path in prompts
        ),
        *layout.list_setup_paths(config, ".codex", "AGENTS.md AGENTS.override.md skills hooks plugins/cache"),
        UserSetupPath(environment.home / ".agents/skills", ".agents/skills"),
        UserSetupPath(config / "hooks.json", ".codex/hooks.json", ("hooks",)),
        UserSetupPath(config / "config.toml", ".codex/config.toml", tuple(_COPIED_SETTINGS.split())),
    ]


def _convert_server(server: dict[str, Any]) -> dict[str, Any]:
    return {"http_headers" if key == "headers" else key: value for key, value in server.items() if key != "type"}


def _build_skill_switch(environment: UserEnvironment, name: str, path: str, in_project: bool) -> SkillSwitch:
    """Return the entry that switches off a skill.

    A project's skill is identified by path, so that its namesakes in other projects stay on.
    """
    entry = {"path": os.path.realpath(path)} if in_project else {"name": name}
    return SkillSwitch(
        get_config_folder(environment) / "config.toml", ("skills", "config"), {**entry, "enabled": False}, True
    )


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    return [
        AddonLocation(folder.path / "agents", folder.scope, rule=folder.rule)
        for folder in _locate_config_folders(environment)
    ]


def _check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    # A definition may hold any key of config.toml, so only the keys in the style of other agents are known to be wrong.
    foreign = (key for key in entry.fields if key == "color" or "-" in key or not key.islower())
    required = "name", "description", "developer_instructions"
    missing = layout.check_required_fields(entry, "Codex", *required, kind="subagent")
    return missing or layout.check_unknown_fields(entry, "Codex", foreign)


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    instruction_names=("AGENTS.md", "AGENTS.override.md"),
    own_names=(".codex", ".codex-plugin"),
    subagents=layout.SubagentLayout(folders=_locate_subagents, pattern="*.toml", recursive=True, check=_check_subagent),
    servers=lambda environment: _locate_settings_tables(environment, "config.toml", "mcp_servers"),
    hooks=lambda env: [
        *_locate_settings_tables(env, "hooks.json", "hooks"),
        *_locate_settings_tables(env, "config.toml", "hooks"),
    ],
    plugins=_locate_plugins,
    rules=_build_rule_finder,
    budget=_compute_budget,
    name_clash="all",
    unread_instructions=DeliveryRule(
        "Codex reads AGENTS.md from the repository's root down to the working folder, and not this {name}",
        "move its text into AGENTS.md, or, where there is none, list it in project_doc_fallback_filenames",
    ),
    user_setup=_list_user_setup,
    system_setup=("etc/codex",),
    switch=_build_skill_switch,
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
