"""Parse the call that Copilot CLI is about to make, and refuse it."""

import re
from pathlib import Path

from heeded.agents.blocking import PENDING_CALL, CallBlocker, HookQuestion, build_patch
from heeded.agents.copilot_cli import get_config_folder
from heeded.agents.copilot_cli.parsing import parse_tool_call
from heeded.agents.environment import UserEnvironment
from heeded.model.calls import FileCall, FileOrShellCall, ShellCall

# A tool is named SERVER-TOOL, and both parts may hold hyphens. A name in snake case holds none.
_MCP_TOOL = re.compile(r"(github-mcp-server)-(.+)|([^-]+)-([^-]+)|([^_]+)-([^-_]*_[^-]*)")


def split_mcp_tool_name(name: str) -> tuple[str, str] | None:
    match = _MCP_TOOL.fullmatch(name[:200])
    parts = [part for part in match.groups() if part] if match else []
    return (parts[0], parts[1]) if parts else None


def _parse_calls(asked: HookQuestion) -> list[FileOrShellCall]:
    works = parse_tool_call(0, None, PENDING_CALL, asked.cwd, asked.tool, asked.arguments)
    return [work for work in works if isinstance(work, ShellCall | FileCall)]


def _locate_transcripts(environment: UserEnvironment, session: str) -> list[Path]:
    return [get_config_folder(environment) / "session-state" / Path(session).name / "events.jsonl"]


BLOCKER = CallBlocker(
    call_event="preToolUse",
    end_event="agentStop",
    parse_calls=_parse_calls,
    split_server_tool=split_mcp_tool_name,
    refuse_call=lambda reason: {"permissionDecision": "deny", "permissionDecisionReason": reason},
    build_writes=lambda path, text: [
        ("create", {"path": path, "file_text": text}),
        ("apply_patch", build_patch(path, text)),
    ],
    locate_transcripts=_locate_transcripts,
    writes_late=True,
)
