"""Open an exported file, and read loosely typed fields from it.

The file may be compressed, and may hold one JSON document or one on each line.
"""

import gzip
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

from msgspec.json import Decoder
from zstandard import ZstdError

from heeded.agents.jsonl import BAD_RECORD_ERRORS, decode, iter_lines, open_compressed, open_source, read_rest

OPEN_ERRORS = (OSError, EOFError, zlib.error, ZstdError)
BAD_SHAPE_ERRORS = (*BAD_RECORD_ERRORS, AttributeError, KeyError, TypeError, OverflowError)

_DOCUMENT_DECODER: Decoder[Any] = Decoder(float_hook=float)
"""Without `float_hook`, a single number outside the range of floats would fail its whole document."""


def open_decompressed(path: str) -> BinaryIO:
    """Open a file that may be compressed with gzip or Zstandard."""
    with open(path, "rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return open_compressed(path, gzip.open) if is_gzip else open_source(path)


def read_whole(path: str) -> bytes:
    with open_decompressed(path) as file:
        return read_rest(file, path)


def iter_documents(path: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON document in a file with its line number. Invalid JSON is yielded as None."""
    with open_decompressed(path) as file:
        first = list(islice(filter(bytes.strip, iter_lines(file)), 2))
    if not any(map(_is_record, first)) or first[0].strip() == b"[":
        data = read_whole(path)
        whole = _parse_or_none(data)
        # If it is not one document, it may be JSON Lines whose first lines are corrupt.
        if whole is not None or not any(map(_is_record, io.BytesIO(data))):
            yield 1, whole
            return
    with open_decompressed(path) as file:
        yield from ((number, _parse_or_none(line)) for number, line in enumerate(iter_lines(file), 1) if line.strip())


def _is_record(line: bytes) -> bool:
    return line.startswith((b"{", b"\xef\xbb\xbf{")) and bool(_parse_or_none(line))


def _parse_or_none(data: bytes | str) -> Any:
    with suppress(*BAD_RECORD_ERRORS):
        return decode(_DOCUMENT_DECODER, data)
    return None


def coerce_mapping(value: Any) -> Mapping[str, Any]:
    """Return a value as a mapping, or an empty one.

    A string is parsed, because products often store an object as JSON text.
    """
    value = _parse_or_none(value) if isinstance(value, str) and value.lstrip().startswith("{") else value
    return value if isinstance(value, dict) else {}


def get_first_value(fields: Mapping[str, Any], *names: str) -> Any:
    """Return the value of the first of `names` that is neither missing, null nor an empty string."""
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def get_first_text(fields: Mapping[str, Any], *names: str) -> str:
    """Return that first value as text, or "" if it is not a string or an integer."""
    value = get_first_value(fields, *names)
    return str(value) if isinstance(value, str | int) else ""


def coerce_integer(value: Any) -> int | None:
    with suppress(ValueError, TypeError, OverflowError):
        return int(value) if abs(int(value)) < 2**48 else None
    return None


def coerce_token_count(value: Any) -> int | None:
    number = coerce_integer(value)
    return None if number is None or number < 0 else number
