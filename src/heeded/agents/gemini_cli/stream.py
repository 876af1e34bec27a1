"""Reading the output of `gemini -o stream-json`, which holds what a user would be shown."""

import re
from contextlib import closing
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.gemini_cli.tools import ToolCall, failure, mcp_tool, take_call
from heeded.agents.jsonl import Count, decode, read_rows, seconds
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.events import Track, Usage


class _Error(Struct):
    type: str = ""
    message: str = ""


class _Stats(Struct):
    total_tokens: Count = 0
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached: Count = 0
    models: "dict[str, _Stats]" = {}


class _Row(Struct):
    type: str
    timestamp: str | None = None
    session_id: str = ""
    role: str = ""
    content: str = ""
    tool_name: str = ""
    tool_id: str = ""
    parameters: Any = None
    status: str = ""
    output: str | None = None
    error: _Error | None = None
    stats: _Stats | None = None


_ROW = Decoder(_Row)
_KNOWN = frozenset(("init", "message", "tool_use", "tool_result", "error", "result"))
_INIT = re.compile(rb'^\W{0,3}\{\s*"type":\s*"init",\s*"timestamp":\s*"[^"]+",\s*"session_id":', re.MULTILINE)


class _Stream:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._track = Track("")
        self._turns = Turns(self._track)
        self._pending: dict[str, ToolCall] = {}
        self._reply = 0

    def row(self, line: int, row: _Row) -> None:
        time = seconds(row.timestamp)
        if row.type not in _KNOWN:
            self._reading.unknown(row.type)
        elif row.type == "init":
            self.close()
            self._track = self._reading.track_at(time, row.session_id)
            self._turns = Turns(self._track)
        elif self._track.session:
            self._reading.track_at(time, self._track.session).has_messages = True
            self._take(line, time, row)

    def _take(self, line: int, time: float | None, row: _Row) -> None:
        if row.role == "user":
            self._turns.begin(line, time, f"{self._track.session}:{row.timestamp}")
        elif row.role == "assistant":
            self._reply = self._reply or line
        elif row.type == "tool_use":
            call = ToolCall(line=line, time=time, id=row.tool_id, name=row.tool_name, arguments=row.parameters)
            call.mcp = mcp_tool(row.tool_name)
            self._pending[row.tool_id], self._reply = call, 0
            self._turns.tool_calls += 1
        elif row.type == "tool_result" and (done := self._pending.pop(row.tool_id, None)):
            done.end_line, done.shown, done.error = line, row.output or "", row.error.message if row.error else ""
            done.status = "ok" if row.status == "success" else failure(done.error)
            take_call(self._reading, self._track, done)
        elif row.type == "result":
            self._result(line, time, row)

    def _result(self, line: int, time: float | None, row: _Row) -> None:
        error = row.error or _Error()
        if row.status == "success" and self._reply:
            self._turns.state(self._reply, time, "completed")
        elif "Cancellation" in error.type or "API Error" in error.message:
            self._turns.state(line, time, "interrupted" if "Cancellation" in error.type else "provider_error")
        if row.stats:
            by_model: dict[Any, _Stats] = row.stats.models or {None: row.stats}
            for model, stats in by_model.items():
                # Only the total holds the thoughts.
                output = max(stats.output_tokens, stats.total_tokens - stats.input_tokens)
                key, fresh = f"{self._track.session}:{row.timestamp}:{model}", max(0, stats.input_tokens - stats.cached)
                self._track.events.append(Usage(line, time, key, fresh, stats.cached, 0, output, model))

    def close(self) -> None:
        for call in self._pending.values():
            take_call(self._reading, self._track, call)
        self._pending, self._reply = {}, 0
        self._turns.end()


def read(path: str, reading: Reading) -> None:
    with closing(_Stream(reading)) as stream:
        read_rows(path, reading, _ROW, stream.row, _KNOWN)


READER = FileReader(
    read=read, recognises=lambda path, head: bool(_INIT.search(head)), quote=lambda line: decode(_ROW, line).content
)
