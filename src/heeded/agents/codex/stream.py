"""The output of `codex exec --json`. It has no times, no prompts and no working directories."""

from contextlib import closing
from functools import partial

from msgspec import Raw, Struct
from msgspec.json import Decoder

from heeded.agents.codex.rows import Item, TokenUsage
from heeded.agents.codex.tools import mcp_status
from heeded.agents.jsonl import NULL, decode, first_records, read_rows, text_of
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.calls import FileCall, Result, ShellCall
from heeded.evidence.events import McpCall, Prompt, Track, Usage
from heeded.evidence.versions import digest


class _Item(Item, gc=False):
    text: Raw = NULL
    receiver_thread_ids: list[str] | None = None


class _Line(Struct):
    type: str = ""
    thread_id: str | None = None
    item: _Item | None = None
    usage: TokenUsage | None = None


class _Change(Struct):
    path: str = ""
    kind: str = ""


_LINE = Decoder(_Line)
_CHANGES = Decoder(list[_Change] | None)
_ITEM_TYPES = ("item.started", "item.updated", "item.completed")
_TYPES = frozenset((*_ITEM_TYPES, "error", "thread.started", "turn.completed", "turn.failed", "turn.started"))
_CALLS = ("collab_tool_call", "command_execution", "file_change", "mcp_tool_call", "web_search")


def read(path: str, reading: Reading) -> None:
    with closing(_Stream(reading)) as stream:
        read_rows(path, reading, _LINE, stream.line, _TYPES)


def recognises(path: str, head: bytes) -> bool:
    return any(record.get("type") == "thread.started" and "thread_id" in record for record in first_records(head))


def quote(record: bytes) -> str:
    item = decode(_LINE, record).item
    return text_of(item.text) if item else ""


class _Stream:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._track: Track | None = None
        self._turn: _Turn | None = None

    def line(self, line: int, given: _Line) -> None:
        if given.type not in _TYPES:
            self._reading.unknown(given.type)
        elif given.type == "thread.started" and given.thread_id:
            self.close()
            self._track = self._reading.track(given.thread_id)
        elif self._track is None:
            raise ValueError("a line before its thread")
        elif given.type == "turn.started":
            self.close()
            self._turn = _Turn(line, self._track, self._reading)
        elif self._turn:
            self._turn.line(line, given)

    def close(self) -> None:
        """Ends the turn that is under way."""
        if self._turn:
            self._turn.end()
        self._turn = None


class _Turn:
    """Item ids start again in each process, and no other source shares them, so calls are passed on without."""

    def __init__(self, line: int, track: Track, reading: Reading) -> None:
        self._track, self._reading, self._turns = track, reading, Turns(track)
        self._running: dict[str | None, tuple[int, _Item]] = {}
        self._reply: int | None = None
        self._story = [track.session]
        track.has_messages = True
        self._prompt = Prompt(line, None, "")
        track.events.append(self._prompt)
        self._turns.state(line, None, "open")

    def line(self, line: int, given: _Line) -> None:
        if given.type == "turn.failed":
            self._turns.state(line, None, "provider_error")
        elif given.type == "turn.completed":
            self._turns.state(self._reply or line, None, "completed")
            if used := given.usage:
                cached, written = used.cached_input_tokens, used.cache_write_input_tokens
                counts = max(0, used.input_tokens - cached - written), cached, written, used.output_tokens
                self._story.append(key := f"{self._track.session}:{counts}")
                self._track.events.append(Usage(line, None, key, *counts, running_total=True))
        elif item := given.item:
            self._item(line, item, ended=given.type == "item.completed")

    def _item(self, line: int, item: _Item, *, ended: bool) -> None:
        self._story.append(f"{item.id} {item.type} {item.command}")
        if item.type == "agent_message":
            self._reply = line
        elif item.type in _CALLS:
            self._reply = None
            self._turns.tool_calls += item.id not in self._running
            self._running.setdefault(item.id, (line, item))
            if ended:
                self._call(self._running.pop(item.id)[0], item, line)

    def _call(self, line: int, item: _Item, end: int | None) -> None:
        track, status = self._track, text_of(item.status)
        if item.type == "command_execution" and item.command:
            result = Result("unfinished")
            if end and status != "in_progress":
                failed = status == "failed" or item.exit_code
                result = Result(
                    "failed" if failed else "ok", end, item.exit_code, partial(text_of, item.aggregated_output)
                )
                result.status = "denied" if status == "declined" else result.status
            self._reading.on_call(track, ShellCall(line, None, None, None, item.command), result)
        elif item.type == "mcp_tool_call" and item.server and item.tool:
            outcome = mcp_status(item) if end else "unfinished"
            track.events.append(McpCall(line, None, item.server, item.tool, outcome, None, end))
        elif item.type == "file_change" and status == "completed":
            for change in decode(_CHANGES, item.changes) or ():
                if change.path and change.kind != "delete":
                    self._reading.on_call(
                        track, FileCall(line, None, None, None, change.path, "written"), Result("ok", end)
                    )
        elif item.tool == "spawn_agent":
            for child in item.receiver_thread_ids or ():
                self._reading.alias(child, track.session, child)

    def end(self) -> None:
        for line, item in self._running.values():
            self._call(line, item, None)
        self._turns.end()
        # A turn has no id here, so a copy of it in another file is known by what happened in it.
        self._prompt.key = digest("\n".join(self._story))


READER = FileReader(read=read, recognises=recognises, quote=quote)
