"""Opening an exported file, which may be compressed, and may be one JSON document or one on each line."""

import gzip
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

from msgspec.json import Decoder
from zstandard import ZstdError

from heeded.agents.jsonl import BAD_RECORD, decode, lines_of, open_source, read_rest
from heeded.agents.packed import open_packed

CANNOT_OPEN = (OSError, EOFError, zlib.error, ZstdError)
BAD_SHAPE = (*BAD_RECORD, AttributeError, KeyError, TypeError, OverflowError)

_DOCUMENT: Decoder[Any] = Decoder(float_hook=float)
"""Without the hook, one number past the range of floats costs its whole document."""


def open_unpacked(path: str) -> BinaryIO:
    with open(path, "rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return open_packed(path, gzip.open) if is_gzip else open_source(path)


def read_whole(path: str) -> bytes:
    with open_unpacked(path) as file:
        return read_rest(file, path)


def documents(path: str) -> Iterator[tuple[int, Any]]:
    """Each with its line. One that is no JSON is None."""
    with open_unpacked(path) as file:
        first = list(islice(filter(bytes.strip, lines_of(file)), 2))
    if not any(map(_is_record, first)) or first[0].strip() == b"[":
        whole = _parsed(data := read_whole(path))
        # What is no one document may be lines, of which the first are damaged.
        if whole is not None or not any(map(_is_record, io.BytesIO(data))):
            yield 1, whole
            return
    with open_unpacked(path) as file:
        yield from ((number, _parsed(line)) for number, line in enumerate(lines_of(file), 1) if line.strip())


def _is_record(line: bytes) -> bool:
    return line.startswith((b"{", b"\xef\xbb\xbf{")) and bool(_parsed(line))


def _parsed(data: bytes | str) -> Any:
    with suppress(*BAD_RECORD):
        return decode(_DOCUMENT, data)
    return None


def mapping(value: Any) -> Mapping[str, Any]:
    """Products often store an object as its JSON text."""
    value = _parsed(value) if isinstance(value, str) and value.lstrip().startswith("{") else value
    return value if isinstance(value, dict) else {}


def first(fields: Mapping[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def word(fields: Mapping[str, Any], *names: str) -> str:
    value = first(fields, *names)
    return str(value) if isinstance(value, str | int) else ""


def whole_number(value: Any) -> int | None:
    with suppress(ValueError, TypeError, OverflowError):
        return int(value) if abs(int(value)) < 2**48 else None
    return None


def token_count(value: Any) -> int | None:
    number = whole_number(value)
    return None if number is None or number < 0 else number
