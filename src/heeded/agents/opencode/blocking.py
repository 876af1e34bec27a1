"""Parse the call that OpenCode is about to make, as `enforce.js` passes it on, and refuse it.

A plugin cannot keep a turn from ending.
"""

from pathlib import Path

from heeded.agents.blocking import PENDING_CALL, CallBlocker, HookQuestion, build_patch, collect_calls
from heeded.agents.environment import UserEnvironment
from heeded.agents.opencode import AGENT
from heeded.agents.opencode.parsing import OpenCodeToolState, record_tool_call, split_server_tool
from heeded.model.calls import FileOrShellCall


def _parse_calls(asked: HookQuestion) -> list[FileOrShellCall]:
    state = OpenCodeToolState("running", asked.arguments)
    return collect_calls(
        asked.cwd, lambda reading, track: record_tool_call(reading, track, 0, None, PENDING_CALL, asked.tool, state)
    )


def _locate_databases(environment: UserEnvironment, session: str) -> list[Path]:
    roots = AGENT.history_roots(environment)
    return [path for root in roots for path in ([root] if root.is_file() else sorted(root.glob("opencode*.db")))]


BLOCKER = CallBlocker(
    call_event="tool.execute.before",
    end_event=None,
    parse_calls=_parse_calls,
    split_server_tool=split_server_tool,
    refuse_call=lambda reason: {"reason": reason},
    build_writes=lambda path, text: [
        ("write", {"filePath": path, "content": text}),
        ("apply_patch", {"patchText": build_patch(path, text)}),
    ],
    locate_transcripts=_locate_databases,
)
