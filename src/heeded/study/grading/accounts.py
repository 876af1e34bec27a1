"""What a trial's agent said and called, for graders that read more than files."""

import msgspec
from msgspec import Struct

from heeded.sandbox.gateway import Captured
from heeded.study.grading.records import Account, Used
from heeded.study.plan.spec import COMMAND

KNOWN = {
    "claude-code": ("last_message", "trace", "calls"),
    "codex": ("last_message",),
    COMMAND: ("last_message", "calls"),
}
"""What an account holds, by agent. Graders name Claude Code's tools, so another agent's calls would never match."""


class _Item(Struct):
    type: str = ""
    text: str = ""


class _Row(Struct):
    """A line of the output of Claude Code or of Codex."""

    type: str = ""
    result: str | None = None
    item: _Item | None = None


class AccountRecorder:
    """Hears every request, since the last one lacks the calls of subagents and those before a compaction."""

    def __init__(self, agent: str) -> None:
        self._agent, self._heard, self._missed = agent, False, False
        self._calls: dict[tuple[str, Used], None] = {}

    def hear(self, captured: Captured) -> None:
        request = captured.request
        self._heard, self._missed = True, self._missed or request is None
        for call in (call for message in (request.messages if request else ()) for call in message.calls):
            self._calls[call.id, Used(call.name, msgspec.json.encode(call.input).decode())] = None

    def account(self, stdout: bytes) -> Account:
        known, text = KNOWN.get(self._agent, ()), stdout.decode(errors="replace")
        said, trace = (text, "") if self._agent == COMMAND else _read(text)
        has_calls = "calls" in known and self._heard and not self._missed
        return Account(
            last_message=said.strip() if said is not None and "last_message" in known else None,
            trace=trace if "trace" in known else None,
            calls=tuple(used for _, used in self._calls) if has_calls else None,
        )


def _read(output: str) -> tuple[str | None, str]:
    said, trace = None, []
    for line in output.split("\n"):
        try:
            row = msgspec.json.decode(line, type=_Row)
        except msgspec.DecodeError:
            continue
        if row.type in ("assistant", "user"):
            trace.append(line)
        elif row.type == "result":
            said = row.result or ""
        elif row.type == "item.completed" and row.item and row.item.type == "agent_message":
            said = row.item.text
    return said, "\n".join(trace)
