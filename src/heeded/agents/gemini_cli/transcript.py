"""Reading one chat file: JSON Lines, or the older single document, whose locators count its messages."""

import re
from pathlib import Path

from msgspec import Raw
from msgspec.json import Decoder

from heeded.agents.gemini_cli.actor import Actor, Message, prompt_in
from heeded.agents.gemini_cli.rows import Row, texts_of
from heeded.agents.jsonl import BAD_RECORD, NULL, decode, line_at, open_source, read_rest, read_rows, seconds
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.evidence.bounded import read_start
from heeded.evidence.events import Track
from heeded.shell.limits import MAX_PATH_CHARS

_ROW = Decoder(Row)
_MESSAGES = frozenset(("user", "gemini", "info", "warning", "error"))
_HEADER = re.compile(rb'\A\W{0,3}\s*\{\s*"sessionId":\s*"[^"]+",\s*"projectHash":')


class _Chat:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.header = Row()
        self.messages: dict[str, Message] = {}

    def row(self, line: int, row: Row) -> None:
        """A rewind or a patch changes what the model will see. What was done stays done, and was paid for."""
        if row.type in _MESSAGES:
            self._message(line, row)
        elif row.session_id and not row.type:
            self.header = self.header if self.header.session_id else row
            self._embedded(line, row.messages)
        elif row.update:
            self._embedded(line, row.update.messages)
        elif row.rewind_to is NULL and row.patch is NULL:
            self._reading.unknown(row.type)

    def _embedded(self, line: int, messages: list[Raw]) -> None:
        for raw in messages:
            try:
                if (row := decode(_ROW, raw)).id not in self.messages:
                    self.row(line, row)
            except BAD_RECORD:
                self._reading.unreadable(line)

    def _message(self, line: int, row: Row) -> None:
        row.id = row.id or f"{self.header.session_id}:{line}"
        message = self.messages.setdefault(row.id, Message(row, line, line))
        row.tokens, row.tool_calls = row.tokens or message.row.tokens, row.tool_calls or message.row.tool_calls
        message.row, message.line = row, line
        for call in row.tool_calls or ():
            message.calls.setdefault(call.id, (line, (call.description or "")[:100_000]))


def read(path: str, reading: Reading) -> None:
    chat = _Chat(reading)
    if document := _document(path):
        chat.header, reading.lines = document, len(document.messages)
        for number, raw in enumerate(document.messages, 1):
            try:
                chat.row(number, decode(_ROW, raw))
            except BAD_RECORD:
                reading.unreadable(number)
    else:
        read_rows(path, reading, _ROW, chat.row, _MESSAGES | {""})
    if chat.messages:
        Actor(_track(Path(path), chat.header, reading), reading, list(chat.messages.values())).read()


def _document(path: str) -> Row | None:
    """The older kind of file is indented, so its first line is a lone brace."""
    with open_source(path) as file:
        start = file.readline(16)
        if start.removeprefix(b"\xef\xbb\xbf").strip() == b"{":
            return decode(_ROW, start + read_rest(file, path))
    return None


def _track(path: Path, header: Row, reading: Reading) -> Track:
    """A subagent's file lies in a folder that is named for its parent."""
    own, nested = header.session_id or path.stem, path.parent.parent.name == "chats"
    if nested or header.kind == "subagent":
        track = reading.track(own if path.parent.name == "chats" else path.parent.name, own)
    else:
        track = reading.track(own)
    track.started = seconds(header.start_time)
    track.project = _project_root(path.parent.parent.parent if nested else path.parent.parent)
    track.project = track.project or next(iter(header.directories or ()), None)
    return track


def _project_root(folder: Path) -> str | None:
    marker = folder / ".project_root"
    try:
        return read_start(marker, MAX_PATH_CHARS).strip() or None
    except OSError:
        return None


def record(path: str, line: int) -> bytes:
    document = _document(path)
    return bytes(document.messages[line - 1]) if document else line_at(path, line)


def quote(data: bytes) -> str:
    row = decode(_ROW, data)
    return "\n".join(texts_of(row.display_content)) or prompt_in(row) or "".join(texts_of(row.content))


READER = FileReader(read=read, recognises=lambda path, head: bool(_HEADER.match(head)), quote=quote, record=record)
