"""What graders read: a task's `tests/graders.json`, and the account of what a trial's agent said and called."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from heeded.sandbox.gateway import CapturedRequest
from heeded.study.folder import GRADERS
from heeded.study.spec.schema import COMMAND_AGENT
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError

_MAX_GRADERS_BYTES = 4 * 2**20

GraderWeight = Annotated[float, Meta(gt=0)]


class _GraderStruct(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class ToolMatch(_GraderStruct, frozen=True, kw_only=True):
    tool: str
    pattern: str = ""


class GraderRule(_GraderStruct, frozen=True, kw_only=True):
    """A check that needs no model. It passes if its count of matches is within the bounds. Patterns are Python's."""

    name: str
    reads: Literal["last_message", "trace", "created", "file", "calls"]
    weight: GraderWeight = 1
    pattern: str = ""
    path: str = ""
    tools: tuple[ToolMatch, ...] = ()
    """With one tool, its calls are counted. With two, the first must be called before the second."""
    least: int = 1
    most: int | None = None


class GraderCriterion(_GraderStruct, frozen=True, kw_only=True):
    """A check that a model grades."""

    name: str
    text: str
    reads: Literal["last_message", "created", "file", "work"]
    """`work` is the last message with the changed files."""
    weight: GraderWeight = 1
    path: str = ""
    reference: str = ""


class TaskGraders(_GraderStruct, frozen=True, kw_only=True):
    """The contents of a task's `tests/graders.json`."""

    rules: tuple[GraderRule, ...] = ()
    criteria: tuple[GraderCriterion, ...] = ()


class RecordedToolUse(Struct, frozen=True):
    tool: str
    input: str
    """The call's input, as JSON."""


class TrialAccount(Struct, frozen=True, kw_only=True):
    """What a trial's agent said, called and created.

    None means unknown, and a rule that reads it gives no verdict. The defaults describe an agent that did nothing.
    """

    last_message: str | None = ""
    trace: str | None = ""
    calls: tuple[RecordedToolUse, ...] | None = ()
    created: tuple[str, ...] = ()


def load_graders(folder: Path) -> TaskGraders | None:
    path = folder / GRADERS
    if not path.is_file():
        return None
    try:
        return msgspec.json.decode(read_text(path, _MAX_GRADERS_BYTES), type=TaskGraders)
    except msgspec.DecodeError as error:
        raise HeededError(f"{path} cannot be read ({error}). Correct it, or import the task again.") from None


ACCOUNT_FIELDS_BY_AGENT = {
    "claude-code": ("last_message", "trace", "calls"),
    "codex": ("last_message",),
    COMMAND_AGENT: ("last_message", "calls"),
}
"""The fields that are known for each agent. Graders name Claude Code's tools, so Codex's calls would never match."""


class _AgentOutputItem(Struct):
    type: str = ""
    text: str = ""


class _AgentOutputRow(Struct):
    """A line of the output of Claude Code or of Codex."""

    type: str = ""
    result: str | None = None
    item: _AgentOutputItem | None = None


class AccountRecorder:
    """Builds a trial's account from its requests and the agent's output.

    It reads every request, since the last one lacks the calls of subagents and those before a compaction.
    """

    def __init__(self, agent: str) -> None:
        self._agent, self._heard, self._missed = agent, False, False
        self._calls: dict[tuple[str, RecordedToolUse], None] = {}

    def record_request(self, captured: CapturedRequest) -> None:
        request = captured.request
        self._heard, self._missed = True, self._missed or request is None
        for call in (call for message in (request.messages if request else ()) for call in message.calls):
            self._calls[call.id, RecordedToolUse(call.name, msgspec.json.encode(call.input).decode())] = None

    def build_account(self, stdout: bytes) -> TrialAccount:
        known, text = ACCOUNT_FIELDS_BY_AGENT.get(self._agent, ()), stdout.decode(errors="replace")
        last_message, trace = (text, "") if self._agent == COMMAND_AGENT else _parse_agent_output(text)
        has_calls = "calls" in known and self._heard and not self._missed
        return TrialAccount(
            last_message=last_message.strip() if last_message is not None and "last_message" in known else None,
            trace=trace if "trace" in known else None,
            calls=tuple(used for _, used in self._calls) if has_calls else None,
        )


def _parse_agent_output(output: str) -> tuple[str | None, str]:
    """Return the last message and the trace, from the JSON Lines that an agent printed."""
    last_message, trace = None, []
    for line in output.split("\n"):
        try:
            row = msgspec.json.decode(line, type=_AgentOutputRow)
        except msgspec.DecodeError:
            continue
        if row.type in ("assistant", "user"):
            trace.append(line)
        elif row.type == "result":
            last_message = row.result or ""
        elif row.type == "item.completed" and row.item and row.item.type == "agent_message":
            last_message = row.item.text
    return last_message, "\n".join(trace)
