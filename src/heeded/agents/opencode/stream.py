"""Reading the output of `opencode run --format json`: the parts of the main actor's replies, once finished."""

import re
from contextlib import closing

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.jsonl import decode, read_rows, seconds, text_of
from heeded.agents.opencode.rows import Failure, Part, ending_after
from heeded.agents.opencode.tools import take_call
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.events import Track, Usage


class _Row(Struct):
    type: str
    sessionID: str
    timestamp: float | None = None
    part: Part | None = None
    error: Failure | None = None


_ROW = Decoder(_Row)
_KNOWN = frozenset(("step_start", "step_finish", "tool_use", "text", "reasoning", "error"))
_A_ROW = re.compile(rb'^\W{0,3}\{\s*"type":\s*"\w+",\s*"timestamp":\s*\d+,\s*"sessionID":\s*"', re.MULTILINE)


class _Stream:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._turns: dict[Track, Turns] = {}
        self._delegated: set[Track] = set()
        self._reply = 0

    def row(self, line: int, row: _Row) -> None:
        if row.type not in _KNOWN:
            self._reading.unknown(row.type)
            return
        time, part = seconds(row.timestamp), row.part
        track = self._reading.track_at(time, row.sessionID)
        track.has_messages = True
        turns = self._turns.setdefault(track, Turns(track))
        # The prompt is not printed, so a turn begins with its first step.
        if not turns.count or (row.type == "step_start" and turns.ending != "open"):
            turns.begin(line, time, part.messageID if part else f"{row.sessionID}:{time}")
        if row.error:
            turns.state(line, time, row.error.ending)
        elif part and part.state:
            turns.tool_calls += 1
            if part.tool == "task":
                self._delegated.add(track)
            began = seconds(part.state.time.start) if part.state.time else None
            take_call(self._reading, track, line, began or time, part.callID or None, part.tool, part.state)
        elif part and row.type == "step_finish":
            track.events += part.tokens.usage(line, time, part.id, None) if part.tokens else ()
            turns.state(self._reply or line, time, ending_after(part.reason))
        else:
            self._reply = line if row.type == "text" else 0

    def close(self) -> None:
        for turns in self._turns.values():
            turns.end()
        # Subagents' tokens are not printed, so the session's total is unknown.
        for track in self._delegated:
            track.events = [event for event in track.events if not isinstance(event, Usage)]


def read(path: str, reading: Reading) -> None:
    with closing(_Stream(reading)) as stream:
        read_rows(path, reading, _ROW, stream.row, _KNOWN)


def quote(line: bytes) -> str:
    part = decode(_ROW, line).part
    return text_of(part.text) if part else ""


READER = FileReader(read=read, recognises=lambda path, head: bool(_A_ROW.search(head)), quote=quote)
