"""What Copilot CLI accepts in its settings and its lists of servers. No fault keeps it from starting.

The user's own files may have comments, and a repository's may not. One known setting of the wrong type makes it ignore
the whole file.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.copilot_cli import TITLE
from heeded.agents.copilot_cli.hook_formats import check_hooks
from heeded.agents.settings_files import as_dict
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault, build_rename, find_meant_name
from heeded.agents.value_shapes import COUNT, FLAG, LIST, TABLE, TEXT, TEXT_TABLE, TEXTS, assign_shape, check_shapes
from heeded.model.edits import KeyPath

_BOOLEANS = """
    askUser autoUpdate bashEnv beep beepOnSchedule compactPaste connectors contextManagementTools continueOnAutoMode
    copyOnSelect disableAllHooks enableAllGithubMcpTools experimental githubMcpInsiders imageGeneration
    imageGenerationWatermark includeCoAuthoredBy inlineImages memory mouse notifications pinnedPrompts remoteExport
    remoteSessions renderHexColors renderMarkdown respectGitignore screenReader scrollbar shellShortcut showReasoning
    showTimestamps showTipsOnStartup showToolDurations stayInAutopilot storeTokenPlaintext stream streamerMode
    taskbarPresence terminalNotifications terminalProgress updateTerminalTitle
"""
_LISTS = """
    allowedUrls companyAnnouncements deniedUrls disabledHooks disabledMcpServers disabledSkills enabledMcpServers
    githubMcpTools githubMcpToolsets ignoredSkillsLocations powershellFlags skillDirectories
"""
_TEXTS = """
    assistedApprovalInstructions autoUpdatesChannel banner bannerStyle copilotUrl defaultMode defaultPermissionMode
    editorMode keepAlive logLevel mergeStrategy model modelProviderId planModel planModelProviderId proxyUrl
    transcriptView worktreeBaseRef worktreePathTemplate
"""
REPOSITORY_LISTS = ("agentDirectories", "instructionDirectories", "hookDirectories")
_SHAPES = {
    **assign_shape(FLAG, _BOOLEANS),
    **dict.fromkeys((*_LISTS.split(), *REPOSITORY_LISTS), LIST),
    **assign_shape(TEXT, _TEXTS),
    **assign_shape(TABLE, "enabledPlugins extraKnownMarketplaces"),
}
_CLAUDE_KEYS = ("hooks", "disableAllHooks", "enabledPlugins", "extraKnownMarketplaces", "companyAnnouncements")
_ADDON_KEYS = (*_CLAUDE_KEYS[:-1], "skillDirectories", "disabledSkills", "disabledMcpServers")
_REPOSITORY_KEYS = (*_CLAUDE_KEYS, *_ADDON_KEYS, *REPOSITORY_LISTS, "includeCoAuthoredBy", "respectGitignore", "model")
_SERVER_SHAPES = {"command": TEXT, "url": TEXT, "args": TEXTS, "tools": TEXTS, "env": TEXT_TABLE, "timeout": COUNT}
_TRANSPORTS = {"local": "command", "stdio": "command", "http": "url", "sse": "url", "streamable-http": "url"}

_Check = Callable[[Path, dict[str, Any]], Iterable[SettingsFault]]


def _check_settings(known: Collection[str], path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_hooks(path, values.get("hooks"), drops_file=True)
    yield from check_shapes(path, (), {key: value for key, value in values.items() if key in known}, _SHAPES)
    for key in values:
        # It still reads the old names, which have underscores.
        if key not in known and "_" not in key and known is not _CLAUDE_KEYS:
            meant = find_meant_name(key, _ADDON_KEYS)
            if meant:
                reason, rename = f'{TITLE} does not know the key "{key}"', build_rename(path, (key,), meant)
                yield build_fault("unknown_key", path, (key,), reason, f"rename it to {meant}", rename, drops=(key,))


def _get_server_keys(values: dict[str, Any]) -> KeyPath:
    """Return where a project's or a plugin's file has its servers, since they need no key around them."""
    return ("mcpServers",) if "mcpServers" in values or "servers" in values else ()


def _check_servers(path: Path, values: dict[str, Any], *, may_be_bare: bool) -> Iterator[SettingsFault]:
    keys = _get_server_keys(values) if may_be_bare else ("mcpServers",)
    yield from check_shapes(path, (), values, {"mcpServers": TABLE})
    for name, server in as_dict(values.get("mcpServers") if keys else values).items():
        if isinstance(server, dict):
            yield from _check_server(path, (*keys, name), server)


def _check_server(path: Path, keys: KeyPath, server: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_shapes(path, keys, server, _SERVER_SHAPES, drops=keys)
    kind = server.get("type", "http" if "url" in server else "local")
    if not isinstance(kind, str) or kind not in _TRANSPORTS:
        reason, fix = f"{TITLE} has no servers of the type {kind}", "set its type to local, http or sse"
        yield build_fault("wrong_shape", path, (*keys, "type"), reason, fix, drops=keys)
    elif _TRANSPORTS[kind] not in server:
        reason = f"its type is {kind}, and it has no {_TRANSPORTS[kind]}" if "type" in server else "it has no command"
        yield build_fault(
            "wrong_shape", path, keys, reason, "give it a command, or a url and the type http", drops=keys
        )


def _borrow(check: _Check) -> _Check:
    """Adapt a check to a file that is Claude Code's, which is not to be changed for Copilot CLI's sake."""

    def check_borrowed(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
        for fault in (fault for fault in check(path, values) if not fault.rule.is_guess):
            rule = replace(fault.rule, repair=())
            if rule.code == "unknown_event":
                rule = replace(rule, code=None, fix="nothing needs to change for Claude Code", intended=True)
            yield replace(fault, rule=rule)

    return check_borrowed


_LENIENT = SettingsFormat(title=TITLE, allows_comments=True, allows_trailing_commas=True)
_STRICT = SettingsFormat(title=TITLE, allows_byte_order_mark=False)
USER_SETTINGS_FORMAT = replace(_LENIENT, check=partial(_check_settings, {"hooks", *_SHAPES} - {*REPOSITORY_LISTS}))
REPOSITORY_SETTINGS_FORMAT = replace(_STRICT, check=partial(_check_settings, _REPOSITORY_KEYS))
CLAUDE_SETTINGS_FORMAT = replace(_STRICT, check=_borrow(partial(_check_settings, _CLAUDE_KEYS)))
STATE_FORMAT = _LENIENT
MANIFEST_FORMAT = _STRICT
USER_SERVERS_FORMAT = replace(_LENIENT, check=partial(_check_servers, may_be_bare=False))
PROJECT_SERVERS_FORMAT = replace(_STRICT, check=partial(_check_servers, may_be_bare=True))
SHARED_SERVERS_FORMAT = replace(_STRICT, check=_borrow(PROJECT_SERVERS_FORMAT.check))
