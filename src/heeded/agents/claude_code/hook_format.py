"""The hooks that Claude Code accepts, in its settings and in a plugin.

It skips a faulty hook alone, unless the hook could have refused a tool call. Then it rejects the whole file, and it
does the same if something that looks like such a hook stands in the wrong place.
"""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.claude_code import TITLE
from heeded.agents.hook_checks import HookReach, HookSchema, check_hook_table
from heeded.agents.settings_files import as_dict, as_list
from heeded.agents.settings_review import SettingsFault, build_fault
from heeded.agents.value_shapes import FLAG, POSITIVE, TEXT, TEXTS, assign_shape, build_choice
from heeded.model.edits import KeyPath, MoveValue

EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "Notification", "UserPromptSubmit"),
    *("UserPromptExpansion", "SessionStart", "SessionEnd", "Stop", "StopFailure", "Interrupt", "SubagentStart"),
    *("SubagentStop", "PreCompact", "PostCompact", "PreModelSwitch", "PostModelSwitch", "PermissionRequest"),
    *("PermissionDenied", "Setup", "TeammateIdle", "TaskCreated", "TaskCompleted", "Elicitation", "ElicitationResult"),
    *("ConfigChange", "WorktreeCreate", "WorktreeRemove", "InstructionsLoaded", "CwdChanged", "FileChanged"),
    *("DirectoryAdded", "MessageDisplay", "PreSkillShellCommand"),
)
GUARD_EVENTS = ("PreToolUse", "PermissionRequest", "PreSkillShellCommand")

# Some exist only on one platform, in one mode or in earlier versions.
_TOOLS = """
    Agent AskUserQuestion Bash BashOutput CronCreate CronDelete CronList Edit EnterPlanMode EnterWorktree ExitPlanMode
    ExitWorktree Glob Grep KillShell LSP ListAgents ListMcpResourcesTool Monitor NotebookEdit PowerShell
    PushNotification Read ReadMcpResourceTool RemoteTrigger ReportFindings ScheduleWakeup SendMessage Skill Task
    TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TeamCreate TeamDelete TodoWrite ToolSearch WebFetch
    WebSearch Workflow Write
"""
_NAME_LIST = re.compile(r"[A-Za-z0-9_|, -]+")
_MAX_STRAY_DEPTH = 3


def _split_names(matcher: str) -> list[str] | None:
    return [name.strip() for name in re.split("[|,]", matcher)] if _NAME_LIST.fullmatch(matcher) else None


def _is_server_tool(matcher: str) -> bool:
    if _NAME_LIST.fullmatch(matcher):
        return bool(re.fullmatch("mcp__.+__.+", matcher))
    # A server may call its tools anything, so a pattern can meet one unless it asks for a space or a built-in tool.
    return " " not in matcher and ("mcp" in matcher or not re.match(r"[\^(]*[A-Z]", matcher))


SETTINGS_HOOKS = HookSchema(
    title=TITLE,
    events=EVENTS,
    foreign_events={
        "BeforeTool": "PreToolUse",
        "AfterTool": "PostToolUse",
        "BeforeAgent": "UserPromptSubmit",
        "AfterAgent": "Stop",
        "PreCompress": "PreCompact",
        "userPromptSubmitted": "UserPromptSubmit",
        "beforeSubmitPrompt": "UserPromptSubmit",
        "agentStop": "Stop",
    },
    handlers={
        "command": ("command",),
        "prompt": ("prompt",),
        "agent": ("prompt",),
        "http": ("url",),
        "mcp_tool": ("tool",),
    },
    value_shapes={
        **assign_shape(TEXT, "command prompt url if statusMessage"),
        **assign_shape(FLAG, "async asyncRewake once"),
        "timeout": POSITIVE,
        "args": TEXTS,
        "shell": build_choice("bash", "powershell"),
    },
    allows_empty=True,
    tool_events=("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest", "PermissionDenied"),
    tools=_TOOLS.split(),
    foreign_tools={"Shell": "Bash", "shell": "Bash", "run_shell_command": "Bash", "write_file": "Write"},
    is_server_tool=_is_server_tool,
    matcher_values={
        "SessionStart": ("startup", "resume", "clear", "compact", "fork"),
        "Setup": ("init", "maintenance"),
        "PreCompact": ("manual", "auto"),
        "PostCompact": ("manual", "auto"),
    },
    split_names=_split_names,
    allows_null_matcher=False,
    allows_inline_flags=False,
    condition_key="if",
    event_reach=dict[str, HookReach].fromkeys(GUARD_EVENTS, "file"),
)
MANAGED_HOOKS = replace(SETTINGS_HOOKS, event_reach=dict[str, HookReach].fromkeys(GUARD_EVENTS, "table"))


def check_hooks(
    path: Path, table: Any, keys: KeyPath = ("hooks",), schema: HookSchema = SETTINGS_HOOKS
) -> Iterator[SettingsFault]:
    """Yield the faults of the table of hooks at `keys`."""
    widest = () if schema is SETTINGS_HOOKS else keys
    if isinstance(table, list) and any(isinstance(item, dict) for item in table):
        reason, fix = '"hooks" is a list, and not a table of events', 'write it as {"EVENT": [...]}'
        yield build_fault("wrong_shape", path, keys, reason, fix, drops=widest)
    elif table:
        strays = {key: value for key, value in as_dict(table).items() if key not in EVENTS}
        # A key that holds no hook is a comment.
        remarks = [key for key, value in strays.items() if not key[:1].isalpha() and not _holds_hooks(value)]
        schema = replace(schema, other_keys=(*remarks, "hooks", "description"))
        for fault in check_hook_table(schema, path, table, keys):
            stray = strays.get(str(fault.rule.keys[-1])) if fault.rule.code == "unknown_event" else None
            yield replace(fault, drops=widest) if isinstance(stray, dict) and is_stray_guard(stray) else fault
        if "hooks" in strays:
            yield from check_stray_events(path, as_dict(strays["hooks"]), (*keys, "hooks"), keys, widest)


def _holds_hooks(value: Any) -> bool:
    return any(isinstance(item, dict) for item in as_list(value))


def is_stray_guard(value: Any, depth: int = 0) -> bool:
    """Return whether Claude Code takes the value of an unknown key for a hook that could refuse a tool call."""
    if isinstance(value, list):
        return any(isinstance(item, dict) and _holds_hooks(item.get("hooks")) for item in value)
    if not isinstance(value, dict) or depth >= _MAX_STRAY_DEPTH:
        return False
    return _holds_hooks(value.get("hooks")) or any(
        bool(item) if key in GUARD_EVENTS else key not in EVENTS and is_stray_guard(item, depth + 1)
        for key, item in value.items()
    )


def list_stray_events(table: dict[str, Any]) -> Collection[str]:
    return [key for key, value in table.items() if key in EVENTS and value]


def check_stray_events(
    path: Path, table: dict[str, Any], keys: KeyPath, right: KeyPath, widest: KeyPath
) -> Iterator[SettingsFault]:
    """Yield a fault for each event in the table at `keys`, when events belong in the one at `right`."""
    for event in list_stray_events(table):
        is_nested = len(keys) > len(right)
        reason = f'{event} stands in a second "hooks"' if is_nested else f'{event} stands outside "hooks"'
        fix = "move it up by one level" if is_nested else 'move it into "hooks"'
        move = MoveValue(path, (*keys, event), path, (*right, event))
        drops = widest if event in GUARD_EVENTS else (*keys, event)
        yield build_fault("misplaced", path, (*keys, event), reason, fix, move, drops=drops)
