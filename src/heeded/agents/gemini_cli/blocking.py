"""Parse the call that Gemini CLI is about to make, and refuse it."""

from typing import Any

from heeded.agents.blocking import PENDING_CALL, CallBlocker, HookQuestion, collect_calls
from heeded.agents.gemini_cli.parsing import GeminiToolCall, record_tool_call, split_mcp_tool_name
from heeded.model.calls import FileOrShellCall


def _parse_calls(asked: HookQuestion) -> list[FileOrShellCall]:
    call = GeminiToolCall(line=0, time=None, id=PENDING_CALL, name=asked.tool, arguments=asked.arguments)
    return collect_calls(asked.cwd, lambda reading, track: record_tool_call(reading, track, call))


def _refuse(reason: str) -> dict[str, Any]:
    return {"decision": "deny", "reason": reason}


BLOCKER = CallBlocker(
    call_event="BeforeTool",
    end_event="AfterAgent",
    parse_calls=_parse_calls,
    split_server_tool=split_mcp_tool_name,
    refuse_call=_refuse,
    refuse_end=_refuse,
    build_writes=lambda path, text: [("write_file", {"file_path": path, "content": text})],
)
