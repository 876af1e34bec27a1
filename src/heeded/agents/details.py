"""Report what only rules need to know of a session: every tool call, replies, approvals, hooks and the branch."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Raw

from heeded.agents.jsonl import ANY_DECODER, BAD_RECORD_ERRORS, decode, extract_text
from heeded.agents.reading import SourceReading
from heeded.model.calls import AgentReply, CurrentBranch, SessionDetail, ToolUse, UserApproval
from heeded.model.events import ActorEvents
from heeded.model.tool_names import normalize_tool_name
from heeded.model.vocabulary import AttemptStatus


class ActorDetails:
    """Passes one actor's details on. A tool call is held back until its status is final.

    Text and arguments may be given in any form that the source has, and are decoded only if a rule looks at them.
    """

    def __init__(self, report: Callable[[SessionDetail], None]) -> None:
        self.report = report
        self.pending: dict[str, ToolUse] = {}
        self._branch = ""

    def start_tool(self, line: int, time: float | None, call: str, name: str, arguments: Any) -> None:
        self.pending[call] = _build_tool_use(line, time, call, name, arguments)

    def finish_tool(self, call: str | None, status: AttemptStatus) -> None:
        use = self.pending.pop(call or "", None)
        if use:
            use.status = status
            self.report(use)

    def add_tool(
        self, line: int, time: float | None, call: str | None, name: str, arguments: Any, status: AttemptStatus
    ) -> None:
        """Report a call whose result is in the same record."""
        self.report(_build_tool_use(line, time, call, name, arguments, status))

    def add_reply(self, line: int, time: float | None, content: Any) -> None:
        self.report(AgentReply(line, time, partial(_read_text, content)))

    def add_approval(self, line: int, time: float | None, content: Any) -> None:
        self.report(UserApproval(line, time, partial(_read_text, content)))

    def set_branch(self, line: int, time: float | None, name: str) -> None:
        if name and name != self._branch:
            self._branch = name
            self.report(CurrentBranch(line, time, name))

    def close(self) -> None:
        for call in list(self.pending):
            self.finish_tool(call, "unfinished")


def open_details(track: ActorEvents, reading: SourceReading) -> ActorDetails | None:
    """Return the reporter of an actor's details, or None if no rule is being checked."""
    return ActorDetails(partial(reading.on_detail, track)) if reading.on_detail else None


def _build_tool_use(
    line: int, time: float | None, call: str | None, name: str, arguments: Any, status: AttemptStatus = "unfinished"
) -> ToolUse:
    return ToolUse(line, time, call, normalize_tool_name(name), partial(_format_arguments, arguments), status)


def decode_arguments(arguments: Any) -> dict[str, Any]:
    """Return a call's arguments as an object. Agents record them as JSON, as JSON in a string, or as free text."""
    for encoded in (Raw, str):
        if isinstance(arguments, encoded):
            try:
                arguments = decode(ANY_DECODER, arguments)
            except BAD_RECORD_ERRORS:
                return {"input": arguments} if isinstance(arguments, str) else {}
    return arguments if isinstance(arguments, dict) else {} if arguments is None else {"input": arguments}


def _format_arguments(arguments: Any) -> str:
    return json.dumps(decode_arguments(arguments), ensure_ascii=False, default=str)


def _read_text(content: Any) -> str:
    try:
        return extract_text(content)
    except BAD_RECORD_ERRORS:
        return ""
