"""The hooks that Copilot CLI accepts, in a file of hooks, in settings and in a plugin.

An event has two spellings. In camel case its matcher meets Copilot CLI's own names of tools, and with a capital letter
it meets Claude Code's. A file of hooks loses only a faulty hook, where a settings file or a plugin's loses everything.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from heeded.agents.copilot_cli import TITLE
from heeded.agents.hook_checks import HookProblem, HookReach, HookSchema, check_hook_table
from heeded.agents.settings_files import as_dict, as_list
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault
from heeded.agents.value_shapes import NUMBER, TEXT, assign_shape
from heeded.model.edits import KeyPath, RemoveValue, SetValue

_OWN_EVENTS = """
    sessionStart sessionEnd userPromptSubmitted userPromptTransformed preToolUse preMcpToolCall postToolUse
    postToolUseFailure permissionRequest errorOccurred agentStop subagentStart subagentStop preCompact notification
"""
_CLAUDE_EVENTS = """
    SessionStart SessionEnd UserPromptSubmit PreToolUse PreMcpToolCall PostToolUse PostToolUseFailure PermissionRequest
    ErrorOccurred Stop SubagentStart SubagentStop PreCompact Notification
"""
EVENTS = (*_OWN_EVENTS.split(), *_CLAUDE_EVENTS.split())
_TOOLS = """
    apply_patch ask_user bash create edit glob grep list_agents list_bash powershell read_agent read_bash rg skill sql
    stop_bash str_replace_editor task update_todo view web_fetch web_search write_agent
"""
_CLAUDE_TOOLS = {
    "Bash": "bash",
    "Read": "view",
    "Write": "create",
    "Edit": "edit",
    "Grep": "grep",
    "Glob": "glob",
    "Agent": "task",
    "Task": "task",
    "WebFetch": "web_fetch",
    "WebSearch": "web_search",
    "AskUserQuestion": "ask_user",
    "TodoWrite": "update_todo",
}
_TOOL_EVENTS = ("preToolUse", "postToolUse", "permissionRequest")
_MATCHED_EVENTS = (*_TOOL_EVENTS, "preMcpToolCall", "subagentStart", "preCompact", "notification")
"""At any other event it does not look at the matcher."""
_OWN = HookSchema(
    title=TITLE,
    events=EVENTS,
    foreign_events={"BeforeTool": "preToolUse", "AfterTool": "postToolUse", "BeforeAgent": "userPromptSubmitted"},
    grouped=None,
    handlers={"command": ("bash", "command", "powershell", "exec", "linux", "osx", "windows"), "http": ("url",)},
    default_type="command",
    value_shapes=assign_shape(TEXT, "command bash cwd") | assign_shape(NUMBER, "timeoutSec timeout"),
    tool_events=_TOOL_EVENTS,
    tools=_TOOLS.split(),
    foreign_tools={**_CLAUDE_TOOLS, "shell": "bash", "run_shell_command": "bash"},
    is_server_tool=lambda name: "-" in name,
    anchored=True,
)
_CLAUDE = replace(
    _OWN,
    tool_events=[event[0].upper() + event[1:] for event in _TOOL_EVENTS],
    tools=[*_CLAUDE_TOOLS, *_OWN.tools],
    foreign_tools={"shell": "Bash", "run_shell_command": "Bash"},
)
_WHOLE_FILE: dict[HookProblem, HookReach] = dict.fromkeys(get_args(HookProblem), "file")
_ONE_HOOK: dict[HookProblem, HookReach] = {"table": "file", "event": "file"}
_MIN_MILLISECONDS = 5000
"""A timeout from this number on was probably meant in milliseconds."""


def check_hooks(path: Path, table: Any, *, drops_file: bool) -> Iterator[SettingsFault]:
    """Yield the faults of a table of hooks. With `drops_file`, one of the wrong shape takes the file with it."""
    reach = _WHOLE_FILE if drops_file else _ONE_HOOK
    if not isinstance(table, dict):
        yield from check_hook_table(replace(_OWN, reach=reach), path, table)
    for event, groups in as_dict(table).items():
        # It does not look into what an unknown event holds.
        schema = replace(_CLAUDE if event[:1].isupper() else _OWN, reach=reach if event in EVENTS else {})
        if event.lower() == "sessionstart":
            schema = replace(schema, handlers={**schema.handlers, "prompt": ("prompt",)})
        if event in EVENTS and isinstance(groups, list):
            groups = [_drop_unread_matcher(event, group) for group in groups]
        yield from check_hook_table(schema, path, {event: groups})
        for index, group in enumerate(map(as_dict, as_list(groups) if event in EVENTS else ())):
            keys: KeyPath = ("hooks", event, index)
            yield from _check_wildcard(path, keys, group.get("matcher"), drops_file)
            handlers = [((*keys, "hooks", rank), each) for rank, each in enumerate(as_list(group.get("hooks")))]
            for at, handler in handlers or [(keys, group)]:
                yield from _check_values(path, at, as_dict(handler), () if drops_file else at)


def _drop_unread_matcher(event: str, group: Any) -> Any:
    """Return an entry without its matcher if that is not read, as a group's is not unless it is a text."""
    if not isinstance(group, dict):
        return group
    is_text = "hooks" not in group or isinstance(group.get("matcher"), str)
    is_read = is_text and event[0].lower() + event[1:] in _MATCHED_EVENTS
    return group if is_read else {key: value for key, value in group.items() if key != "matcher"}


def _check_wildcard(path: Path, keys: KeyPath, matcher: Any, drops_file: bool) -> Iterator[SettingsFault]:
    """Check the two matchers that mean every tool to other agents."""
    fix, repair = "remove the matcher, and it fires for every tool", RemoveValue(path, (*keys, "matcher"))
    if matcher == "":
        reason = f"the matcher of a {keys[1]} entry is empty"
        yield build_fault("wrong_shape", path, keys, reason, fix, repair, drops=() if drops_file else keys)
    elif matcher == "*" and keys[1] in _TOOL_EVENTS:
        reason = f"the matcher of {keys[1]} is a regular expression, so * never fires"
        yield build_fault("dead_matcher", path, keys, reason, fix, repair, drops=keys)


def _check_values(path: Path, keys: KeyPath, handler: dict[str, Any], drops: KeyPath) -> Iterator[SettingsFault]:
    for name, value in as_dict(handler.get("env")).items():
        if not isinstance(value, str):
            reason, key = f"the variable {name} of a {keys[1]} hook is not a text", (*keys, "env", name)
            repair = [SetValue(path, key, str(value).lower())] if isinstance(value, int) else []
            yield build_fault("wrong_shape", path, key, reason, "put it in quotes", *repair, drops=drops)
    for name in ("timeoutSec", "timeout"):
        timeout, key = handler.get(name), (*keys, name)
        if isinstance(timeout, int | float) and timeout <= 0:
            reason = f"the {name} of a {keys[1]} hook is not above 0"
            yield build_fault("wrong_shape", path, key, reason, "give it some seconds, or remove it", drops=drops)
        elif isinstance(timeout, int) and timeout >= _MIN_MILLISECONDS:
            reason, fix = f"{TITLE} counts its {name} of {timeout} in seconds", f"write {timeout // 1000}"
            yield build_fault("wrong_shape", path, key, reason, fix, drops=None, is_guess=True)


def _check_hook_file(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    is_needed = path.parent.name == "policy.d"
    if values.get("version", None if is_needed else 1) != 1:
        repair = SetValue(path, ("version",), 1)
        yield build_fault("wrong_shape", path, ("version",), "its version is not 1", "set it to 1", repair, drops=())
    yield from check_hooks(path, values.get("hooks"), drops_file=False)


HOOK_FILE_FORMAT = SettingsFormat(title=TITLE, allows_byte_order_mark=False, check=_check_hook_file)
PLUGIN_HOOKS_FORMAT = replace(
    HOOK_FILE_FORMAT, check=lambda path, values: check_hooks(path, values.get("hooks"), drops_file=True)
)
