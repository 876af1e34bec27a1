"""What Gemini CLI accepts in each of its files: settings, an extension's manifest and hooks, and slash commands.

Bad syntax in a settings file keeps it from starting. A value that breaks its schema only earns a warning, so such a
value is a fault here only where it also fails in use.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.hook_checks import HookSchema, check_hook_table
from heeded.agents.settings_files import as_dict, as_list, get_nested
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault, build_rename, find_meant_name
from heeded.agents.value_shapes import TEXT
from heeded.model.edits import KeyPath, MoveValue, SetValue

TITLE = "Gemini CLI"
TOOLS = """
    activate_skill ask_user complete_task enter_plan_mode exit_plan_mode get_internal_docs glob google_web_search
    grep_search invoke_agent list_directory list_mcp_resources read_file read_many_files read_mcp_resource replace
    run_shell_command tracker_add_dependency tracker_create_task tracker_get_task tracker_list_tasks tracker_update_task
    tracker_visualize update_topic web_fetch write_file write_todos
""".split()  # noqa: SIM905
FOREIGN_TOOLS = {
    **dict.fromkeys(("Bash", "bash", "Shell", "shell"), "run_shell_command"),
    **dict.fromkeys(("Edit", "MultiEdit"), "replace"),
    **dict.fromkeys(("Grep", "search_file_content"), "grep_search"),
    **dict.fromkeys(("Task", "Agent"), "invoke_agent"),
    "Read": "read_file",
    "Write": "write_file",
    "LS": "list_directory",
    "WebSearch": "google_web_search",
    "TodoWrite": "write_todos",
    "Skill": "activate_skill",
}
MISPLACED_SERVER_TABLES = (("mcp_servers",), ("mcpservers",), ("servers",), ("mcp", "servers"), ("mcp", "mcpServers"))

_EVENTS = """
    BeforeTool AfterTool BeforeAgent AfterAgent BeforeModel AfterModel BeforeToolSelection SessionStart SessionEnd
    PreCompress Notification
"""
_TRIGGERS = {
    "SessionStart": ("startup", "resume", "clear"),
    "SessionEnd": ("exit", "clear", "logout", "prompt_input_exit", "other"),
    "PreCompress": ("manual", "auto"),
}
_HOOKS = HookSchema(
    title=TITLE,
    events=_EVENTS.split(),
    foreign_events={
        "PreToolUse": "BeforeTool",
        "PostToolUse": "AfterTool",
        "UserPromptSubmit": "BeforeAgent",
        "Stop": "AfterAgent",
        "PreCompact": "PreCompress",
    },
    other_keys=("enabled", "disabled", "notifications"),
    handlers={"command": ("command",)},
    value_shapes={"command": TEXT},
    tool_events=("BeforeTool", "AfterTool"),
    tools=TOOLS,
    foreign_tools=FOREIGN_TOOLS,
    is_server_tool=lambda name: bool(re.search(r"mcp_(?!_)|discovered_tool", name)),
    allows_inline_flags=False,
    reach={"matcher": "event"},
)
_KEYS = {
    (): "mcpServers mcp hooks hooksConfig skills agents context extensions experimental security tools general model",
    ("context",): "fileName importFormat includeDirectories includeDirectoryTree memoryBoundaryMarkers fileFiltering",
    ("mcp",): "allowed excluded serverCommand",
    ("skills",): "enabled disabled",
    ("hooksConfig",): "enabled disabled notifications",
    ("agents",): "overrides browser",
}
"""The keys that concern add-ons, by table. Another key is a fault only if it is nearly one of these."""
_MOVED_KEYS = {
    ("contextFileName",): ("context", "fileName"),
    ("context", "contextFileName"): ("context", "fileName"),
    ("allowMCPServers",): ("mcp", "allowed"),
    ("excludeMCPServers",): ("mcp", "excluded"),
    ("hooks", "enabled"): ("hooksConfig", "enabled"),
    ("hooks", "disabled"): ("hooksConfig", "disabled"),
}
_SERVER_KEYS = "command args env cwd url httpUrl headers type timeout trust includeTools excludeTools oauth description"
_MAX_SECONDS = 120
"""A timeout up to this number was meant in seconds: hardly a program starts within as many milliseconds."""
_TRUST_LEVELS = ("TRUST_FOLDER", "TRUST_PARENT", "DO_NOT_TRUST")


def _check_settings(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from _check_keys(path, values)
    yield from _check_servers(path, values)
    hooks = values.get("hooks")
    if isinstance(hooks, dict):
        # In merging the settings files, it puts a lone entry in a list.
        lone = {event for event in _HOOKS.events if isinstance(hooks.get(event), dict)}
        faults = _check_hooks(path, {event: [each] if event in lone else each for event, each in hooks.items()})
        yield from (_drop_repair(fault) if fault.rule.keys[1] in lone else fault for fault in faults)
    else:
        yield from _check_hooks(path, hooks)


def _drop_repair(fault: SettingsFault) -> SettingsFault:
    return replace(fault, rule=replace(fault.rule, repair=()))


def _check_keys(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    for old, new in _MOVED_KEYS.items():
        # Beside the new key, the old one may be there for an older release.
        if get_nested(values, *old) not in (None, True, []) and get_nested(values, *new) is None:
            reason, fix = f"{TITLE} does not read {'.'.join(old)}", f"move it to {'.'.join(new)}"
            yield build_fault("unknown_key", path, old, reason, fix, MoveValue(path, old, path, new), drops=old)
    for above, names in _KEYS.items():
        for key in as_dict(get_nested(values, *above)).keys() - names.split():
            if (*above, key) not in (*MISPLACED_SERVER_TABLES, *_MOVED_KEYS):
                yield from _check_spelling(path, (*above, key), names)


def _check_spelling(path: Path, keys: KeyPath, names: str) -> Iterator[SettingsFault]:
    meant = find_meant_name(str(keys[-1]), names.split())
    if meant:
        reason, rename = f'{TITLE} does not know the key "{keys[-1]}"', build_rename(path, keys, meant)
        yield build_fault("unknown_key", path, keys, reason, f"rename it to {meant}", rename, drops=None)


def _check_servers(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    servers = values.get("mcpServers")
    if servers and not isinstance(servers, dict):
        reason, fix = '"mcpServers" is not a table of names', 'write it as {"NAME": {"command": ...}}'
        yield build_fault("wrong_shape", path, ("mcpServers",), reason, fix, drops=("mcpServers",))
    for name, server in as_dict(servers).items():
        yield from _check_server(path, ("mcpServers", name), as_dict(server))


def _check_server(path: Path, keys: KeyPath, server: dict[str, Any]) -> Iterator[SettingsFault]:
    command, arguments = server.get("command"), server.get("args")
    if command and not isinstance(command, str):
        words = [*command, *as_list(arguments)] if isinstance(command, list) else []
        split = (
            (SetValue(path, (*keys, "command"), words[0]), SetValue(path, (*keys, "args"), words[1:])) if words else ()
        )
        fix = 'name the program alone, and list its arguments in "args"'
        yield build_fault("wrong_shape", path, keys, "its command is not a text", fix, *split, drops=keys)
    elif command and arguments and not isinstance(arguments, list):
        reason = 'its "args" are not a list, so its program is started with none'
        yield build_fault("wrong_shape", path, keys, reason, "list each in [ ]", drops=keys)
    elif not (command or server.get("url") or server.get("httpUrl")):
        yield from _check_server_without_program(path, keys, server)
        return
    if server.get("disabled") is True or server.get("enabled") is False:
        key = "disabled" if server.get("disabled") is True else "enabled"
        reason = f'{TITLE} does not know the key "{key}", and starts the server all the same'
        fix = f"remove that key, and run gemini mcp disable {keys[-1]}"
        yield build_fault("unknown_key", path, (*keys, key), reason, fix, drops=None)
    for key in sorted(server.keys() - _SERVER_KEYS.split()):
        yield from _check_spelling(path, (*keys, key), _SERVER_KEYS)
    yield from _check_timeout(path, keys, server)


def _check_server_without_program(path: Path, keys: KeyPath, server: dict[str, Any]) -> Iterator[SettingsFault]:
    """Check an entry with no command or address. With known keys alone, it adjusts an extension's server."""
    for key in sorted(server.keys() - _SERVER_KEYS.split()):
        meant = "url" if key == "serverUrl" else find_meant_name(key, ("command", "url", "httpUrl"))
        if meant:
            reason, rename = f'{TITLE} does not know the key "{key}"', build_rename(path, (*keys, key), meant)
            yield build_fault("unknown_key", path, (*keys, key), reason, f"rename it to {meant}", rename, drops=keys)
            return
    if "args" in server:
        yield build_fault("wrong_shape", path, keys, "it has no command and no url", "give it one", drops=keys)


def _check_timeout(path: Path, keys: KeyPath, entry: dict[str, Any]) -> Iterator[SettingsFault]:
    timeout, key = entry.get("timeout"), (*keys, "timeout")
    if isinstance(timeout, int | float) and 0 < timeout <= _MAX_SECONDS:
        reason, meant = f"{TITLE} counts its timeout in milliseconds, and stops it after {timeout}", int(timeout * 1000)
        yield build_fault("wrong_shape", path, key, reason, f"write {meant}", SetValue(path, key, meant), drops=None)


def _check_hooks(path: Path, table: Any) -> Iterator[SettingsFault]:
    yield from check_hook_table(_HOOKS, path, table)
    for event, groups in as_dict(table).items():
        for index, group in enumerate(map(as_dict, as_list(groups))):
            keys, matcher = ("hooks", event, index), group.get("matcher")
            if event in _TRIGGERS and isinstance(matcher, str) and matcher.strip() not in ("", "*", *_TRIGGERS[event]):
                reason = (
                    f"the matcher of {event} must be one of {', '.join(_TRIGGERS[event])}, so {matcher} never fires"
                )
                fix = "write an entry for each value, or remove the matcher"
                yield build_fault("dead_matcher", path, keys, reason, fix, drops=keys)
            for rank, handler in enumerate(as_list(group.get("hooks"))):
                yield from _check_timeout(path, (*keys, "hooks", rank), as_dict(handler))


def _check_extension_hooks(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    return _check_hooks(path, values.get("hooks"))


def _check_shared_hooks(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    """Check the hooks of a plugin for several agents. One that fails here was probably written for another."""
    for fault in (fault for fault in _check_extension_hooks(path, values) if fault.drops is not None):
        fix = f"nothing needs to change if it is meant for another agent; otherwise {fault.rule.fix}"
        yield replace(fault, rule=replace(fault.rule, fix=fix, code=None, repair=(), intended=True))


def _check_manifest(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    for key in ("name", "version"):
        if not values.get(key):
            yield build_fault("wrong_shape", path, (key,), f'it has no "{key}"', f"give it a {key}", drops=())
    if values.get("name") and not re.fullmatch(r"[a-zA-Z0-9-]+", str(values["name"])):
        fix = "use only letters, digits and hyphens in its name"
        yield build_fault("wrong_shape", path, ("name",), f"its name is {values['name']}", fix, drops=())
    for key in sorted(values.keys() - {"mcpServers", "contextFileName", "excludeTools"}):
        yield from _check_spelling(path, (key,), "mcpServers contextFileName excludeTools")


def _check_command(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    if not isinstance(values.get("prompt"), str):
        reason, fix = "it has no prompt that is a text", 'add prompt = "…" above any table'
        yield build_fault("wrong_shape", path, ("prompt",), reason, fix, drops=())
    elif not isinstance(values.get("description", ""), str):
        yield build_fault("wrong_shape", path, ("description",), "its description is not a text", "quote it", drops=())


def _check_trusted_folders(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    for folder, level in values.items():
        if level not in _TRUST_LEVELS:
            reason, fix = f"{level} is not a level of trust", f"write one of {', '.join(_TRUST_LEVELS)}"
            yield build_fault("wrong_shape", path, (folder,), reason, fix, drops=())


_STRICT = SettingsFormat(title=TITLE, allows_byte_order_mark=False)
SETTINGS_FORMAT = replace(_STRICT, allows_comments=True, stops_agent=True, check=_check_settings)
TRUSTED_FOLDERS_FORMAT = replace(SETTINGS_FORMAT, check=_check_trusted_folders)
MANIFEST_FORMAT = replace(_STRICT, check=_check_manifest)
EXTENSION_HOOKS_FORMAT = replace(_STRICT, check=_check_extension_hooks)
SHARED_HOOKS_FORMAT = replace(_STRICT, check=_check_shared_hooks)
# The manifest's other faults are the extension's.
EXTENSION_SERVERS_FORMAT = SettingsFormat(
    title=TITLE, allows_comments=True, allows_trailing_commas=True, check=_check_servers
)
COMMAND_FORMAT = SettingsFormat(title=TITLE, check=_check_command)
