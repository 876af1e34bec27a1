"""What Claude Code accepts in a settings file.

One value of the wrong type makes it ignore the whole file. In an organisation's file, it skips only that value.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents import value_shapes as shapes
from heeded.agents.claude_code import TITLE
from heeded.agents.claude_code.hook_format import EVENTS, MANAGED_HOOKS, check_hooks, check_stray_events, is_stray_guard
from heeded.agents.settings_files import as_dict
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault, build_rename
from heeded.agents.value_shapes import ValueShape, assign_shape, build_choice, check_shapes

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
_NAMES = ValueShape("a list of names", (lambda value: isinstance(value, str) or shapes.TEXTS.accepts(value)))
_STATUS_LINE = ValueShape(
    'an object with "type": "command" and a command',
    (lambda value: as_dict(value).get("type") == "command" and isinstance(value.get("command"), str)),
)
_SETTINGS = {
    **assign_shape(shapes.FLAG, _SWITCHES),
    **assign_shape(shapes.TEXT, _TEXTS),
    **assign_shape(shapes.TEXTS, _TEXT_LISTS),
    **assign_shape(shapes.TABLE, _TABLES),
    **assign_shape(shapes.LIST, "blockedMarketplaces strictKnownMarketplaces"),
    **assign_shape(shapes.POSITIVE_COUNT, "cleanupPeriodDays skillListingMaxDescChars"),
    **assign_shape(_NAMES, "disabledMcpjsonServers enabledMcpjsonServers"),
    "attribution": ValueShape("true, false or an object", (lambda value: isinstance(value, bool | dict))),
    "autoUpdatesChannel": build_choice("latest", "stable", "rc"),
    "defaultShell": build_choice("bash", "powershell"),
    "disableAutoMode": build_choice("disable"),
    "feedbackSurveyRate": shapes.NUMBER,
    "skillListingBudgetFraction": shapes.FRACTION,
    "statusLine": _STATUS_LINE,
    "tui": build_choice("default", "fullscreen"),
}
_NESTED_SETTINGS = {
    "permissions": {
        **assign_shape(shapes.LIST, "allow ask deny"),
        "additionalDirectories": shapes.TEXTS,
        "defaultMode": build_choice("acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"),
    },
    "attribution": assign_shape(shapes.TEXT, "commit pr"),
    "sandbox": {"enabled": shapes.FLAG},
}
_ENTRY_TYPES = {
    "enabledPlugins": ValueShape(
        "true or false", (lambda value: isinstance(value, bool) or shapes.TEXTS.accepts(value))
    ),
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
    yield from check_shapes(path, (), values, _SETTINGS, drops=())
    for key, nested in _NESTED_SETTINGS.items():
        yield from check_shapes(path, (key,), as_dict(values.get(key)), nested, drops=())
    for key, wanted in _ENTRY_TYPES.items():
        table = as_dict(values.get(key))
        yield from check_shapes(path, (key,), table, dict.fromkeys(table, wanted), drops=())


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
