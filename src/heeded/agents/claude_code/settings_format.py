"""What Claude Code accepts in a settings file.

One value of the wrong type makes it ignore the whole file. In an organisation's file, it skips only that value.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.claude_code import value_checks as types
from heeded.agents.claude_code.hook_format import EVENTS, MANAGED_HOOKS, check_hooks, check_stray_events, is_stray_guard
from heeded.agents.claude_code.value_checks import TITLE, ValueType, assign_type, build_choice, check_values
from heeded.agents.settings_files import as_dict
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault, build_rename

_SWITCHES = """
    allowManagedHooksOnly allowManagedMcpServersOnly allowManagedPermissionRulesOnly alwaysThinkingEnabled
    autoCompactEnabled autoMemoryEnabled disableAllHooks disableBundledSkills disableSkillShellExecution
    enableAllProjectMcpServers fastMode includeCoAuthoredBy includeGitInstructions prefersReducedMotion
    promptSuggestionEnabled respectGitignore showClearContextOnPlanAccept showThinkingSummaries showTurnDuration
    skipDangerousModePermissionPrompt skipWebFetchPreflight spinnerTipsEnabled syntaxHighlightingDisabled
    terminalProgressBarEnabled verbose voiceEnabled
"""
_TEXTS = """
    $schema advisorModel agent apiKeyHelper autoMemoryDirectory awsAuthRefresh awsCredentialExport claudeMd
    gcpAuthRefresh language minimumVersion model otelHeadersHelper outputStyle plansDirectory
"""
_TEXT_LISTS = """
    allowedHttpHookUrls availableModels claudeMdExcludes companyAnnouncements fallbackModel httpHookAllowedEnvVars
"""
_TABLES = """
    autoMode enabledPlugins env fileSuggestion modelOverrides permissions pluginConfigs sandbox skillOverrides
    spinnerVerbs voice worktree
"""
_NAMES = ValueType(lambda value: isinstance(value, str) or types.TEXTS.accepts(value), "a list of names")
_STATUS_LINE = ValueType(
    lambda value: as_dict(value).get("type") == "command" and isinstance(value.get("command"), str),
    'an object with "type": "command" and a command',
)
_SETTINGS = {
    **assign_type(types.SWITCH, _SWITCHES),
    **assign_type(types.TEXT, _TEXTS),
    **assign_type(types.TEXTS, _TEXT_LISTS),
    **assign_type(types.TABLE, _TABLES),
    **assign_type(types.LIST, "blockedMarketplaces strictKnownMarketplaces"),
    **assign_type(types.COUNT, "cleanupPeriodDays skillListingMaxDescChars"),
    **assign_type(_NAMES, "disabledMcpjsonServers enabledMcpjsonServers"),
    "attribution": ValueType(lambda value: isinstance(value, bool | dict), "true, false or an object"),
    "autoUpdatesChannel": build_choice("latest", "stable", "rc"),
    "defaultShell": build_choice("bash", "powershell"),
    "disableAutoMode": build_choice("disable"),
    "feedbackSurveyRate": types.NUMBER,
    "skillListingBudgetFraction": types.FRACTION,
    "statusLine": _STATUS_LINE,
    "tui": build_choice("default", "fullscreen"),
}
_NESTED_SETTINGS = {
    "permissions": {
        **assign_type(types.LIST, "allow ask deny"),
        "additionalDirectories": types.TEXTS,
        "defaultMode": build_choice("acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"),
    },
    "attribution": assign_type(types.TEXT, "commit pr"),
    "sandbox": {"enabled": types.SWITCH},
}
_ENTRY_TYPES = {
    "enabledPlugins": ValueType(lambda value: isinstance(value, bool) or types.TEXTS.accepts(value), "true or false"),
    "skillOverrides": build_choice("on", "name-only", "user-invocable-only", "off"),
}
_ADDON_KEYS = """
    allowManagedHooksOnly allowedMcpServers claudeMdExcludes deniedMcpServers disableAllHooks disabledMcpjsonServers
    enableAllProjectMcpServers enabledMcpjsonServers enabledPlugins extraKnownMarketplaces hooks permissions
    skillListingBudgetFraction skillListingMaxDescChars skillOverrides
"""
"""The keys that decide which add-ons arrive. Only these are checked for misspellings."""
_KEYS_BY_STEM = {key.lower().removesuffix("s"): key for key in _ADDON_KEYS.split()}
_FREE_KEYS = frozenset({*_SETTINGS, *_KEYS_BY_STEM.values(), *EVENTS, "mcpServers", "managedMcpServers"})


def find_meant_key(key: str) -> str | None:
    """Find the key that this one misspells in its letter case, its punctuation or its plural."""
    if key in _FREE_KEYS or not key[:1].isalpha():  # People switch a key off with a sign before it.
        return None
    return _KEYS_BY_STEM.get(key.lower().replace("_", "").replace("-", "").removesuffix("s"))


def _check_types(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_values(path, (), values, _SETTINGS, drops=())
    for key, nested in _NESTED_SETTINGS.items():
        yield from check_values(path, (key,), as_dict(values.get(key)), nested, drops=())
    for key, wanted in _ENTRY_TYPES.items():
        table = as_dict(values.get(key))
        yield from check_values(path, (key,), table, dict.fromkeys(table, wanted), drops=())


def _check_keys(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    for key in (key for key in values if key not in _FREE_KEYS):
        meant, is_guard = find_meant_key(key), is_stray_guard(values[key])
        if meant:
            reason, rename = f'"{key}" is not a setting of {TITLE}', build_rename(path, (key,), meant)
            drops = () if is_guard else (key,)
            yield build_fault("unknown_key", path, (key,), reason, f'rename it to "{meant}"', rename, drops=drops)
        elif is_guard:
            reason, fix = f'"{key}" holds hooks outside "hooks"', 'move them into "hooks", or out of this file'
            yield build_fault("misplaced", path, (key,), reason, fix, drops=())
    if is_stray_guard(as_dict(values.get("permissions"))):
        reason, fix = '"permissions" holds hooks', 'move them into "hooks" at the top level'
        yield build_fault("misplaced", path, ("permissions",), reason, fix, drops=())
    yield from check_stray_events(path, values, (), ("hooks",), widest=())


def _check_settings(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_hooks(path, values.get("hooks"))
    yield from _check_types(path, values)
    yield from _check_keys(path, values)


def _check_managed_settings(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_hooks(path, values.get("hooks"), schema=MANAGED_HOOKS)
    for fault in (*_check_types(path, values), *_check_keys(path, values)):
        yield replace(fault, drops=fault.rule.keys)


SETTINGS_FILE = SettingsFormat(title=TITLE, allows_utf16=True, check=_check_settings)
MANAGED_SETTINGS_FILE = SettingsFormat(title=TITLE, allows_utf16=True, stops_agent=True, check=_check_managed_settings)
