"""The settings by which Claude Code withholds an add-on that it has found, and the size of its catalog of skills."""

import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from heeded.agents import layout
from heeded.agents.claude_code import TITLE, find_managed_folder
from heeded.agents.claude_code.settings import (
    get_variable,
    list_managed_files,
    list_settings_files,
    load_project_state,
    load_settings,
    name_setting,
)
from heeded.agents.environment import UserEnvironment
from heeded.agents.formats import sanitize_server_name
from heeded.agents.layout import (
    AddonLocation,
    DeliveryBudget,
    DeliveryRuleInput,
    build_disabled_rule,
    load_accepted_settings,
)
from heeded.agents.settings_files import LayeredSettings, as_dict, as_list, as_strings
from heeded.agents.value_shapes import FRACTION
from heeded.model.addon import DeliveryRule, SetupFault
from heeded.model.events import SKILL_FILE

_BUDGET_VARIABLE = "SLASH_COMMAND_TOOL_CHAR_BUDGET"
_NO_INSTRUCTIONS_VARIABLE = "CLAUDE_CODE_DISABLE_CLAUDE_MDS"
_SMALL_WINDOW_VARIABLE = "CLAUDE_CODE_DISABLE_1M_CONTEXT"
_WINDOW_VARIABLE = "CLAUDE_CODE_MAX_CONTEXT_TOKENS"
_ALIASES = {"opus": "OPUS", "sonnet": "SONNET", "haiku": "HAIKU", "opusplan": "SONNET", "default": "OPUS", "": "OPUS"}
VARIABLES = (
    *(_BUDGET_VARIABLE, _NO_INSTRUCTIONS_VARIABLE, _SMALL_WINDOW_VARIABLE, _WINDOW_VARIABLE),
    *("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "ENABLE_TOOL_SEARCH", "ANTHROPIC_MODEL"),
    *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("OPUS", "SONNET", "HAIKU")),
)

# Claude Code replaces Opus 4 and 4.1 by the newest Opus.
_EARLIER_MODEL = re.compile(r"claude-(?:3-|(?:sonnet|haiku)-4(?!-[7-9]\b)|opus-4-[56])")
_BUNDLED_SKILL_CHARS = 6_000
_UNSET_VARIABLE = re.compile(r"\$\{(\w+)\}")
_CUSTOMIZATIONS = {"skill": "skills", "subagent": "agents", "hook": "hooks", "mcp": "mcp"}
_DENIED_TOOLS = {"skill": ("Skill",), "subagent": ("Agent", "Task")}


def compute_budget(environment: UserEnvironment) -> DeliveryBudget:
    """Compute the catalog's size, which is a share of the model's context window."""
    settings = load_settings(environment)

    def read(name: str) -> str:
        return get_variable(environment, settings, name)

    model = (read("ANTHROPIC_MODEL") or str(settings.get("model") or "")).lower()
    family = _ALIASES.get(model.removesuffix("[1m]"))
    is_large = model.endswith("[1m]")
    model = (family and read(f"ANTHROPIC_DEFAULT_{family}_MODEL").lower()) or model
    is_earlier = bool(_EARLIER_MODEL.search(model))
    is_large = (is_large or model.endswith("[1m]") or not is_earlier) and not layout.is_truthy(
        read(_SMALL_WINDOW_VARIABLE)
    )
    is_foreign = model not in _ALIASES and "claude-" not in model
    tokens = (is_foreign and layout.parse_count(read(_WINDOW_VARIABLE))) or (1_000_000 if is_large else 200_000)
    fraction = settings.get("skillListingBudgetFraction")
    chars = int(tokens * (4 if is_earlier else 3) * (fraction if FRACTION.accepts(fraction) else 0.01))
    fixed = layout.parse_count(read(_BUDGET_VARIABLE))
    setting = "skillListingBudgetFraction" if fraction and not fixed else _BUDGET_VARIABLE
    return DeliveryBudget(
        catalog=fixed or max(chars, 1),
        reserved=0 if settings.get("disableBundledSkills") else _BUNDLED_SKILL_CHARS,
        description=layout.parse_count(settings.get("skillListingMaxDescChars")) or 1_536,
        fix=f"remove skills that you do not use, or raise {setting}",
    )


class DeliveryRules:
    """Finds the rule, if any, that limits an add-on."""

    def __init__(
        self, environment: UserEnvironment, locate_instructions: Callable[[UserEnvironment], list[AddonLocation]]
    ) -> None:
        self._environment, self._locate_instructions = environment, locate_instructions
        files = list_settings_files(environment)
        self._settings = load_accepted_settings(files)
        self._managed = load_accepted_settings(list_managed_files(environment))
        self._unmanaged = [load_accepted_settings([file]) for file in files if file.scope != "organisation"]
        self._state = load_project_state(environment)
        permitting = self._managed if self._managed.get("allowManagedPermissionRulesOnly") else self._settings
        self._denied = permitting.collect_strings("permissions", "deny")

    def find(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        checks = {
            "skill": self._check_skill,
            "hook": self._check_hook,
            "mcp": self._check_server,
            "instructions": self._check_instructions,
        }
        check = checks.get(entry.kind)
        return self._check_lock(entry) or self._check_permissions(entry) or (check(entry) if check else None)

    def _check_lock(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        locked, kind = self._managed.get("strictPluginOnlyCustomization"), _CUSTOMIZATIONS.get(entry.kind)
        is_command = entry.kind == "skill" and entry.path.name != SKILL_FILE  # It locks the organisation's own too.
        is_free = entry.scope == "plugin" or (entry.scope == "organisation" and not is_command)
        if kind and not is_free and (locked is True or kind in as_list(locked)):
            return build_disabled_rule(name_setting(self._managed, "strictPluginOnlyCustomization"))
        return None

    def _check_permissions(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        """Return a rule if a denial takes the add-on out of the request. A denied skill alone is still listed."""
        tools = _DENIED_TOOLS.get(entry.kind, ())
        names = {"*", entry.name} if entry.kind == "subagent" else {"*"}
        spellings = {*tools, *(f"{tool}({name})" for tool in tools for name in names)}
        server = f"mcp__{sanitize_server_name(entry.name)}" if entry.kind == "mcp" else None
        for denial in self._denied:
            is_whole = server and denial.endswith("*") and f"{server}__".startswith(denial[:-1])
            if denial in spellings or denial == server or is_whole:
                return build_disabled_rule(f"{denial} in permissions.deny")
        return None

    def _check_skill(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        override = None if entry.scope == "plugin" else self._settings.get("skillOverrides", entry.name)
        if override not in (None, "on"):
            fix = f"take it out of {name_setting(self._settings, 'skillOverrides', entry.name)}"
            reason = f"skillOverrides sets it to {override}"
            return DeliveryRule(reason, fix, "name_only" if override == "name-only" else "absent", intended=True)
        hidden = layout.check_model_invocation(entry)
        if not hidden and entry.plugin and not (entry.fields.get("description") or entry.fields.get("when_to_use")):
            reason = f"{TITLE} lets you type it, but lists a plugin's skill for the model only if it has a description"
            is_command = entry.path.name != SKILL_FILE
            code: SetupFault | None = None if is_command else "wrong_shape"
            return DeliveryRule(reason, "add a description: line to its front matter", intended=is_command, code=code)
        if not hidden and as_strings(entry.fields.get("paths")):
            reason = "paths in its front matter holds it back until a matching file is worked on"
            return DeliveryRule(reason, "take paths out of its front matter", intended=True)
        return hidden

    def _check_hook(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        if self._managed.get("disableAllHooks") is True:
            return build_disabled_rule(name_setting(self._managed, "disableAllHooks"))
        is_imposed = entry.plugin and any(
            key.partition("@")[0] == entry.plugin and is_on is True
            for table in self._managed.get_all("enabledPlugins")
            for key, is_on in as_dict(table).items()
        )
        if entry.scope == "organisation" or is_imposed:
            return None
        if self._managed.get("allowManagedHooksOnly"):
            return build_disabled_rule(name_setting(self._managed, "allowManagedHooksOnly"))
        # No file can switch hooks on again that another has switched off.
        off = next((file for file in self._unmanaged if file.get("disableAllHooks") is True), None)
        return build_disabled_rule(name_setting(off, "disableAllHooks")) if off else None

    def _collect_names(self, key: str) -> list[str]:
        return self._state.collect_strings(key) + self._settings.collect_strings(key)

    def _check_server(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        is_shared = entry.scope == "project" and entry.path.name == ".mcp.json"
        if entry.name in self._state.collect_strings("disabledMcpServers"):
            return build_disabled_rule("disabledMcpServers in .claude.json")
        if is_shared and entry.name in self._collect_names("disabledMcpjsonServers"):
            return build_disabled_rule("disabledMcpjsonServers")
        return (
            self._check_server_policy(entry) or self._check_variables(entry) or self._check_approval(entry, is_shared)
        )

    def _check_server_policy(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        if any(_matches_server(each, entry) for each in _collect_entries(self._settings, "deniedMcpServers")):
            return build_disabled_rule(name_setting(self._settings, "deniedMcpServers"))
        if entry.scope == "organisation":
            return None
        folder = find_managed_folder(self._environment)
        if folder and os.path.isfile(folder / "managed-mcp.json"):
            reason = f"{TITLE} starts only the servers in {folder / 'managed-mcp.json'}"
            return DeliveryRule(reason, "ask your administrator to add it there", intended=True)
        settings = self._managed if self._managed.get("allowManagedMcpServersOnly") else self._settings
        if not any(isinstance(each, list) for each in settings.get_all("allowedMcpServers")):
            return None
        allowed = _collect_entries(settings, "allowedMcpServers")
        # Once the list has commands or addresses, a name is not enough for a server of that sort.
        exact = [each for each in allowed if ("serverCommand" if entry.fields.get("command") else "serverUrl") in each]
        if any(_matches_server(each, entry) for each in exact or allowed):
            return None
        setting = name_setting(settings, "allowedMcpServers")
        return DeliveryRule(f"{setting} leaves it out", f"add it to {setting}", intended=True)

    def _check_variables(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        written = repr([entry.fields.get(key) for key in ("command", "args", "env", "url", "headers")])
        names = (name for name in _UNSET_VARIABLE.findall(written) if not name.startswith("CLAUDE_"))
        unset = next((name for name in names if not get_variable(self._environment, self._settings, name)), None)
        if unset is None or not self._environment.variables:
            return None
        # The agent may be started from another shell, which does set it.
        reason = f"{unset} is not set here, and {TITLE} then passes on ${{{unset}}} as it is written"
        fix = f"set {unset}, or write ${{{unset}:-DEFAULT}}"
        return DeliveryRule(reason, fix, "full", code="wrong_shape", keys=entry.keys, is_guess=True)

    def _check_approval(self, entry: DeliveryRuleInput, is_shared: bool) -> DeliveryRule | None:
        """Return a rule for a project's server that the user has yet to approve. A headless run does not ask."""
        has_all = self._state.get("enableAllProjectMcpServers") or self._settings.get("enableAllProjectMcpServers")
        is_opened = self._state.get("hasTrustDialogAccepted") is not None
        if not is_shared or not is_opened or has_all or entry.name in self._collect_names("enabledMcpjsonServers"):
            return None
        reason = f"{TITLE} starts it in an interactive session only once you have approved it"
        return DeliveryRule(reason, f"start {TITLE} here and approve it", until_trusted=True)

    def _check_instructions(self, entry: DeliveryRuleInput) -> DeliveryRule | None:
        if layout.is_truthy(get_variable(self._environment, self._settings, _NO_INSTRUCTIONS_VARIABLE)):
            return build_disabled_rule(_NO_INSTRUCTIONS_VARIABLE)
        excluded = [] if entry.scope == "organisation" else self._settings.collect_strings("claudeMdExcludes")
        if layout.matches_any_glob(entry.path, excluded):
            return build_disabled_rule(name_setting(self._settings, "claudeMdExcludes"))
        return None if entry.scope == "user" else self._check_external(entry.path)

    @cached_property
    def _read_files(self) -> set[Path]:
        """The instruction files that load without an import."""
        return {location.path for location in self._locate_instructions(self._environment)}

    def _check_external(self, path: Path) -> DeliveryRule | None:
        """Return a rule for an import or a linked rule that lies outside the project. The user's own files are free."""
        real = Path(os.path.realpath(path))
        if real.is_relative_to(os.path.realpath(self._environment.project)):
            return None
        above, is_rule, below = path.as_posix().rpartition("/.claude/rules/")
        if path not in self._read_files:
            what, is_rule = "imports a file from outside the project", ""
        elif is_rule and real != Path(os.path.realpath(above or "/"), ".claude/rules", below):
            what = "follows a rule's link out of the project"
        else:
            return None
        if self._state.get("hasClaudeMdExternalIncludesApproved"):
            return None
        reason = f"{TITLE} {what} only if you have approved external imports there"
        if is_rule or self._state.get("hasClaudeMdExternalIncludesWarningShown"):
            fix = "copy it into the project, or set hasClaudeMdExternalIncludesApproved for the project in .claude.json"
            return DeliveryRule(reason, fix, code="skipped_link" if is_rule else None)
        return DeliveryRule(reason, f"start {TITLE} here and approve them", until_trusted=True)


def _collect_entries(settings: LayeredSettings, key: str) -> list[dict[str, Any]]:
    return [each for listed in settings.get_all(key) for each in as_list(listed) if isinstance(each, dict)]


def _matches_server(listed: Mapping[str, Any], server: DeliveryRuleInput) -> bool:
    command, address = [server.fields.get("command"), *as_list(server.fields.get("args"))], server.fields.get("url")
    pattern = listed.get("serverUrl")
    is_address = isinstance(pattern, str) and isinstance(address, str)
    return (
        listed.get("serverName") == server.name
        or listed.get("serverCommand") == command
        or (is_address and any(fnmatchcase(f"{address}{end}", str(pattern)) for end in ("", "/")))
    )
