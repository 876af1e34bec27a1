"""How a hook learns of a call that an agent is about to make, and how it refuses it.

An agent whose hooks can block defines a `CallBlocker` as `BLOCKER` in its `blocking.py`. That module is imported while
the agent waits, so it imports little.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from heeded.agents.formats import split_mcp_tool
from heeded.agents.reading import SourceReading
from heeded.model.calls import FileOrShellCall
from heeded.model.events import ActorEvents

if TYPE_CHECKING:
    from heeded.agents.environment import UserEnvironment

PENDING_CALL = "pending"
"""The id that heeded gives a call that has not been made yet."""


class HookQuestion(Struct, kw_only=True):
    """What an agent tells a hook before a tool call, or before it ends its turn."""

    session: str = ""
    cwd: str
    tool: str = ""
    arguments: Any = None
    call: str | None = None
    """The agent's own id of the call."""
    time: float | None = None
    transcript: str | None = None
    server_tool: tuple[str, str] | None = None
    """The MCP server and its tool, where the payload names them apart."""


class CallBlocker(Struct, frozen=True, kw_only=True):
    call_event: str
    end_event: str | None
    """The event at which a hook can keep the turn from ending, if the agent has one."""
    parse_calls: Callable[[HookQuestion], Sequence[FileOrShellCall]]
    split_server_tool: Callable[[str], tuple[str, str] | None]
    """Returns the MCP server and tool that a tool's name stands for."""
    refuse_call: Callable[[str], dict[str, Any]]
    """Builds the answer that blocks a call for this reason."""
    refuse_end: Callable[[str], dict[str, Any]] = lambda reason: {"decision": "block", "reason": reason}
    build_writes: Callable[[str, str], list[tuple[str, dict[str, Any] | str]]]
    """Builds the tool call that creates a file from its path and text, once for each tool that a model may be given."""
    locate_transcripts: "Callable[[UserEnvironment, str], list[Path]]" = lambda environment, session: []
    """Finds a session's transcript, for a payload that names none."""
    writes_late: bool = False
    """Whether its transcript can lag behind its hooks."""


def collect_calls(cwd: str, record: Callable[[SourceReading, ActorEvents], None]) -> list[FileOrShellCall]:
    """Return the calls that a function of an agent's reader reports."""
    calls: list[FileOrShellCall] = []
    reading = SourceReading(lambda track, call, result: calls.append(call))
    track = reading.get_track("")
    track.project = cwd
    record(reading, track)
    return calls


def split_prefixed_tool(name: str) -> tuple[str, str] | None:
    return split_mcp_tool(name) if name.startswith("mcp__") else None


def build_patch(path: str, text: str) -> str:
    added = "".join(f"+{line}\n" for line in text.splitlines())
    return f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"


def refuse_as_claude_code(reason: str) -> dict[str, Any]:
    decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": decision}
