"""Read JSON Lines sources, plain or compressed, within size limits.

A bad line is skipped and does not affect the others.
"""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import IO, Annotated, Any, BinaryIO, TypeVar

import msgspec
from msgspec import Meta, Raw
from msgspec.json import Decoder

from heeded.agents.reading import SourceReading
from heeded.util.bounded_reads import build_size_error, check_file, format_size, read_stream
from heeded.util.errors import SizeLimitError

MAX_UNPACKED_LINES = 2_000_000
MAX_UNPACKED_BYTES = 2**30
USUAL_COMPRESSION_RATIO = 50
"""Up to this ratio a file may exceed `MAX_UNPACKED_BYTES`, because the work stays proportional to its size on disk."""

_USUAL_LINES = 50_000
_CHUNK_BYTES = 2**18

StreamDecompressor = Callable[[str], Any]
"""Opens a path as a stream of its decompressed bytes."""


def open_compressed(path: str, unpack: StreamDecompressor) -> BinaryIO:
    """Open a compressed file. Reading raises an error if the file decompresses to more than the limits allow."""
    return io.BufferedReader(_BoundedDecompressionStream(path, unpack), _CHUNK_BYTES)


class _BoundedDecompressionStream(io.RawIOBase):
    """A decompressing stream that checks the whole file against the limits once its output becomes unusually large."""

    def __init__(self, path: str, unpack: StreamDecompressor) -> None:
        self._path, self._unpack = path, unpack
        self._usual_bytes = USUAL_COMPRESSION_RATIO * os.path.getsize(path)
        self._size = self._lines = 0
        self._is_measured = False
        self._stream = unpack(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        part = self._stream.read1(min(len(buffer), _CHUNK_BYTES))  # Keeps the data before a corrupt chunk.
        if not self._is_measured:
            self._size, self._lines = self._size + len(part), self._lines + part.count(b"\n")
            if self._size > self._usual_bytes or self._lines > _USUAL_LINES:
                self._check_limits()
                self._is_measured = True
        buffer[: len(part)] = part
        return len(part)

    def _check_limits(self) -> None:
        """Decompress the whole file in a separate pass, and raise if it is over a limit.

        This is far faster than parsing its lines.
        """
        size = lines = 0
        with self._unpack(self._path) as stream:
            while part := _read_chunk(stream):
                size, lines = size + len(part), lines + part.count(b"\n")
                if lines > MAX_UNPACKED_LINES or size > max(MAX_UNPACKED_BYTES, self._usual_bytes):
                    past = (
                        f"{MAX_UNPACKED_LINES:,} lines"
                        if lines > MAX_UNPACKED_LINES
                        else format_size(MAX_UNPACKED_BYTES)
                    )
                    raise SizeLimitError(
                        f"it unpacks to over {past}, which is the limit; unpack it yourself", self._path
                    )

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()


def _read_chunk(stream: IO[bytes]) -> bytes:
    try:
        return stream.read(_CHUNK_BYTES)
    except Exception:  # The reader will reach the corruption itself, and keeps the data before it.
        return b""


T = TypeVar("T")

MAX_FILE_BYTES = 16 * 2**30
MAX_DOCUMENT_BYTES = 512 * 2**20
"""The limit for a file that is a single JSON value, and so must be held in memory whole."""
MAX_LINE_BYTES = 64 * 2**20
HEAD_BYTES = 256 * 2**10
"""How much of a file's start a reader is given to recognise the file."""
TOO_LONG = b"too long\n"
BAD_RECORD_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)
NULL = Raw(b"null")
ANY_DECODER: Decoder[Any] = Decoder()
OBJECT_DECODER = Decoder(dict[str, Any])
BoundedCount = Annotated[int, Meta(ge=0, le=2**48)]
ExitCode = Annotated[int, Meta(ge=-(2**32), le=2**32)]

_BUFFER_BYTES = 2**18
_MAX_HEAD_LINES = 500
_YEAR_2262 = 2**63 // 10**9
"""The last second that fits in 64-bit nanoseconds, which OTLP and most databases use."""


class _RecordTypeOnly(msgspec.Struct):
    type: str = ""


_RECORD_TYPE_DECODER = Decoder(_RecordTypeOnly)


def decode(decoder: Decoder[T], data: bytes | Raw | str) -> T:
    """Decode JSON, falling back to the standard library's lenient parser for text that msgspec rejects as malformed."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except BAD_RECORD_ERRORS:
        # Agents written in JavaScript emit lone surrogates, which only the lenient standard parser accepts.
        text = data if isinstance(data, str) else bytes(data).decode("utf-8-sig", "replace")
        value = json.loads(text, parse_constant=lambda _: None)  # Python writes NaN for a missing number.
        return decoder.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def parse_json_object(text: str) -> dict[str, Any]:
    """Parse a JSON object. Return an empty one for any other text, such as JSON that an exporter truncated."""
    try:
        return decode(OBJECT_DECODER, text)
    except BAD_RECORD_ERRORS:
        return {}


def iter_head_records(head: bytes) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects in a file's first lines, for detecting which agent wrote it.

    Detection by parsed fields is not misled by text quoted inside a record.
    """
    for line in head.split(b"\n", _MAX_HEAD_LINES)[:_MAX_HEAD_LINES]:
        with suppress(*BAD_RECORD_ERRORS):
            yield decode(OBJECT_DECODER, line)


def extract_text(content: Any) -> str:
    """Return the text of message content, which is a string or a list of parts with `text`."""
    if isinstance(content, Raw):
        content = decode(ANY_DECODER, content)
    if isinstance(content, list):
        return "\n".join(text for part in content if (text := extract_text(part)))
    if isinstance(content, dict):
        return extract_text(content.get("text") or content.get("content"))
    return content if isinstance(content, str) else ""


def stringify_json(value: Any) -> str:
    """Return a call's arguments or result as searchable text, whether or not they were decoded."""
    return bytes(value).decode(errors="replace") if isinstance(value, Raw) else str(value)


def seconds(timestamp: str | float | None) -> float | None:
    """Convert ISO 8601, epoch seconds or epoch milliseconds to epoch seconds. A time with no zone is taken as UTC."""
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


def check_source_size(path: str) -> int:
    """Return the size of a source file, or raise if it is over the limit."""
    size = check_file(path)
    if size > MAX_FILE_BYTES:
        raise SizeLimitError(f"{build_size_error(MAX_FILE_BYTES).strerror}; split it", path)
    return size


def open_source(path: str) -> BinaryIO:
    """Open a source file for reading, decompressing it if its name ends in `.zst`."""
    check_source_size(path)
    return open_compressed(path, _open_zstandard) if path.endswith(".zst") else open(path, "rb", _BUFFER_BYTES)


def _open_zstandard(path: str) -> BinaryIO:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(open(path, "rb"), read_across_frames=True)


def read_rest(file: BinaryIO, path: str) -> bytes:
    """Read the remainder of a source that is a single JSON value."""
    try:
        check_file(path, MAX_DOCUMENT_BYTES)
        return read_stream(file, MAX_DOCUMENT_BYTES)
    except SizeLimitError as error:
        raise SizeLimitError(f"{error.strerror}; split it, or save it as JSON Lines", path) from None


def iter_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield a file's lines, split only on LF.

    A line over the limit is skipped, and `TOO_LONG`, which is not JSON, is yielded instead.
    """
    read_line = partial(file.readline, MAX_LINE_BYTES)
    for line in iter(read_line, b""):
        if len(line) == MAX_LINE_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(_BUFFER_BYTES)
            line = TOO_LONG
        yield line


def read_line_number(path: str, number: int) -> bytes:
    """Return one line of a source, counting from 1, or empty bytes if the file is shorter."""
    with open_source(path) as file:
        return next(islice(iter_lines(file), number - 1, None), b"")


def read_rows(
    path: str, reading: SourceReading, decoder: Decoder[T], handle: Callable[[int, T], None], known: frozenset[str]
) -> None:
    """Decode each line and pass it to `handle`. `known` names the record types whose shape `decoder` describes."""
    fast = decoder.decode
    number = 0
    with open_source(path) as file:
        for number, line in enumerate(iter_lines(file), 1):
            try:
                try:
                    row = fast(line)
                except BAD_RECORD_ERRORS:
                    row = decode(decoder, line)
                handle(number, row)
            except BAD_RECORD_ERRORS:
                _count_rejected_line(line, number, reading, known)
    reading.lines = number


def _count_rejected_line(line: bytes, number: int, reading: SourceReading, known: frozenset[str]) -> None:
    """Count a line that failed as either unreadable or a record of an unknown type."""
    if line.isspace():
        return
    try:
        record_type = decode(_RECORD_TYPE_DECODER, line).type
    except BAD_RECORD_ERRORS:
        # An unterminated last line is a record that the agent is still writing, so it is not counted.
        if line.endswith(b"\n"):
            reading.count_unreadable(number)
        return
    if record_type in known:
        reading.count_unreadable(number)
    else:
        reading.unknown(record_type)
