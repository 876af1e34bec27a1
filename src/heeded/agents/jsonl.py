"""Reading JSON Lines so that one bad line costs only itself."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any, BinaryIO, TypeVar

import msgspec
from msgspec import Meta, Raw
from msgspec.json import Decoder

from heeded.agents.packed import open_packed
from heeded.agents.reading import Reading
from heeded.evidence.bounded import check_file, read_stream, too_large
from heeded.evidence.errors import PastLimit

T = TypeVar("T")

MAX_FILE_BYTES = 16 * 2**30
MAX_DOCUMENT_BYTES = 512 * 2**20
"""Of a file that is one value, and so has to be held whole."""
MAX_LINE_BYTES = 64 * 2**20
HEAD_BYTES = 256 * 2**10
"""As much of a file as a reader is given to recognise it by."""
TOO_LONG = b"too long\n"
BAD_RECORD = (ValueError, RecursionError, msgspec.DecodeError)
NULL = Raw(b"null")
ANY: Decoder[Any] = Decoder()
OBJECT = Decoder(dict[str, Any])
Count = Annotated[int, Meta(ge=0, le=2**48)]
ExitCode = Annotated[int, Meta(ge=-(2**32), le=2**32)]

_BUFFER_BYTES = 2**18
_MOST_HEAD_LINES = 500
_YEAR_2262 = 2**63 // 10**9
"""Where OTLP's and most databases' nanoseconds end."""


class _Typed(msgspec.Struct):
    type: str = ""


_TYPED = Decoder(_Typed)


def decode(decoder: Decoder[T], data: bytes | Raw | str) -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except BAD_RECORD:
        # Agents written in JavaScript emit lone surrogates, which only the lenient standard parser accepts.
        text = data if isinstance(data, str) else bytes(data).decode("utf-8-sig", "replace")
        value = json.loads(text, parse_constant=lambda _: None)  # Python writes NaN for a missing number.
        return decoder.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def object_in(text: str) -> dict[str, Any]:
    """Empty for text that is no JSON object, such as one that an exporter cut short."""
    try:
        return decode(OBJECT, text)
    except BAD_RECORD:
        return {}


def first_records(head: bytes) -> Iterator[dict[str, Any]]:
    """For telling whose a file is. Words inside a record's text then prove nothing."""
    for line in head.split(b"\n", _MOST_HEAD_LINES)[:_MOST_HEAD_LINES]:
        with suppress(*BAD_RECORD):
            yield decode(OBJECT, line)


def text_of(content: Any) -> str:
    """The text of message content: a string, or a list of parts with `text`."""
    if isinstance(content, Raw):
        content = decode(ANY, content)
    if isinstance(content, list):
        return "\n".join(text for part in content if (text := text_of(part)))
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content"))
    return content if isinstance(content, str) else ""


def json_text(value: Any) -> str:
    """A call's arguments as text to search, whether they were decoded or not."""
    return bytes(value).decode(errors="replace") if isinstance(value, Raw) else str(value)


def seconds(timestamp: str | float | None) -> float | None:
    """Epoch seconds from ISO 8601, or from epoch seconds or milliseconds. A time with no zone is taken as UTC."""
    if isinstance(timestamp, str):
        try:
            time = datetime.fromisoformat(timestamp)
        except ValueError:
            return None
        timestamp = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    elif isinstance(timestamp, bool):
        return None
    elif timestamp is not None and timestamp > _YEAR_2262:
        timestamp /= 1000
    return timestamp if timestamp is not None and 0 < timestamp < _YEAR_2262 else None


def source_size(path: str) -> int:
    if (size := check_file(path)) > MAX_FILE_BYTES:
        raise PastLimit(f"{too_large(MAX_FILE_BYTES).strerror}; split it", path)
    return size


def open_source(path: str) -> BinaryIO:
    source_size(path)
    return open_packed(path, _zstandard) if path.endswith(".zst") else open(path, "rb", _BUFFER_BYTES)


def _zstandard(path: str) -> BinaryIO:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(open(path, "rb"), read_across_frames=True)


def read_rest(file: BinaryIO, path: str) -> bytes:
    """All that is left of a source that is one value."""
    try:
        check_file(path, MAX_DOCUMENT_BYTES)
        return read_stream(file, MAX_DOCUMENT_BYTES)
    except PastLimit as error:
        raise PastLimit(f"{error.strerror}; split it, or save it as JSON Lines", path) from None


def lines_of(file: BinaryIO) -> Iterator[bytes]:
    """Lines, split on LF alone. One past the limit is passed over and yields a line that is no JSON."""
    read_line = partial(file.readline, MAX_LINE_BYTES)
    for line in iter(read_line, b""):
        if len(line) == MAX_LINE_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(_BUFFER_BYTES)
            line = TOO_LONG
        yield line


def line_at(path: str, number: int) -> bytes:
    with open_source(path) as file:
        return next(islice(lines_of(file), number - 1, None), b"")


def read_rows(
    path: str, reading: Reading, decoder: Decoder[T], handle: Callable[[int, T], None], known: frozenset[str]
) -> None:
    """Decode each line and pass it to `handle`. `known` names the record types whose shape `decoder` describes."""
    fast = decoder.decode
    number = 0
    with open_source(path) as file:
        for number, line in enumerate(lines_of(file), 1):
            try:
                try:
                    row = fast(line)
                except BAD_RECORD:
                    row = decode(decoder, line)
                handle(number, row)
            except BAD_RECORD:
                _account_for(line, number, reading, known)
    reading.lines = number


def _account_for(line: bytes, number: int, reading: Reading, known: frozenset[str]) -> None:
    if line.isspace():
        return
    try:
        record_type = decode(_TYPED, line).type
    except BAD_RECORD:
        # Half a line at the end is a record that the agent is still writing.
        if line.endswith(b"\n"):
            reading.unreadable(number)
        return
    if record_type in known:
        reading.unreadable(number)
    else:
        reading.unknown(record_type)
