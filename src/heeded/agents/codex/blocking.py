"""Parse the call that Codex is about to make, and refuse it. Its hooks see each call inside a code-mode script too."""

import json
from typing import Any

from heeded.agents.blocking import (
    PENDING_CALL,
    CallBlocker,
    HookQuestion,
    build_patch,
    refuse_as_claude_code,
    split_prefixed_tool,
)
from heeded.model.calls import FileOrShellCall, ShellCall
from heeded.shell.patches import parse_patch


def parse_hook_call(
    line: int, time: float | None, call: str, cwd: str | None, tool: str, arguments: Any
) -> list[FileOrShellCall]:
    command = arguments.get("command") if isinstance(arguments, dict) else arguments
    if not isinstance(command, str):
        return []
    if tool == "apply_patch":
        return [*parse_patch(command, line, time, call, cwd)]
    return [ShellCall(line, time, call, cwd, command)] if tool == "Bash" else []


def _parse_calls(asked: HookQuestion) -> list[FileOrShellCall]:
    return parse_hook_call(0, None, PENDING_CALL, asked.cwd, asked.tool, asked.arguments)


def _build_writes(path: str, text: str) -> list[tuple[str, dict[str, Any] | str]]:
    patch = build_patch(path, text)
    return [("apply_patch", patch), ("exec", f"text(await tools.apply_patch({json.dumps(patch)}));")]


BLOCKER = CallBlocker(
    call_event="PreToolUse",
    end_event="Stop",
    parse_calls=_parse_calls,
    split_server_tool=split_prefixed_tool,
    refuse_call=refuse_as_claude_code,
    build_writes=_build_writes,
)
