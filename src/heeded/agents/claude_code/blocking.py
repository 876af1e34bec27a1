"""Parse the call that Claude Code is about to make, and refuse it."""

import json

from heeded.agents.blocking import PENDING_CALL, CallBlocker, HookQuestion, refuse_as_claude_code, split_prefixed_tool
from heeded.agents.claude_code.parsing import parse_tool_call
from heeded.model.calls import FileCall, FileOrShellCall, ShellCall


def _parse_calls(asked: HookQuestion) -> list[FileOrShellCall]:
    work = parse_tool_call(0, None, PENDING_CALL, asked.cwd, asked.tool, json.dumps(asked.arguments))
    return [work] if isinstance(work, ShellCall | FileCall) else []


BLOCKER = CallBlocker(
    call_event="PreToolUse",
    end_event="Stop",
    parse_calls=_parse_calls,
    split_server_tool=split_prefixed_tool,
    refuse_call=refuse_as_claude_code,
    build_writes=lambda path, text: [("Write", {"file_path": path, "content": text})],
    writes_late=True,
)
