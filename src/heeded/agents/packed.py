"""Reading a compressed file, unless it is one that unpacks without measure."""

import io
import os
from collections.abc import Callable
from typing import IO, Any, BinaryIO

from heeded.evidence.bounded import in_units
from heeded.evidence.errors import PastLimit

MOST_LINES = 2_000_000
MOST_BYTES = 2**30
USUAL_RATIO = 50
"""Up to this ratio a file may pass `MOST_BYTES`, since it costs in proportion to its size on disk."""

_USUAL_LINES = 50_000
_PART_BYTES = 2**18

Unpack = Callable[[str], Any]
"""Opens a path as a stream of its unpacked bytes."""


def open_packed(path: str, unpack: Unpack) -> BinaryIO:
    return io.BufferedReader(_Watched(path, unpack), _PART_BYTES)


class _Watched(io.RawIOBase):
    def __init__(self, path: str, unpack: Unpack) -> None:
        self._path, self._unpack = path, unpack
        self._usual_bytes = USUAL_RATIO * os.path.getsize(path)
        self._size = self._lines = 0
        self._is_measured = False
        self._stream = unpack(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        part = self._stream.read1(min(len(buffer), _PART_BYTES))  # What precedes a damaged part is kept.
        if not self._is_measured:
            self._size, self._lines = self._size + len(part), self._lines + part.count(b"\n")
            if self._size > self._usual_bytes or self._lines > _USUAL_LINES:
                self._measure()
                self._is_measured = True
        buffer[: len(part)] = part
        return len(part)

    def _measure(self) -> None:
        """Looks ahead in a file that is out of the ordinary: unpacking alone is far quicker than reading lines."""
        size = lines = 0
        with self._unpack(self._path) as stream:
            while part := _next_part(stream):
                size, lines = size + len(part), lines + part.count(b"\n")
                if lines > MOST_LINES or size > max(MOST_BYTES, self._usual_bytes):
                    past = f"{MOST_LINES:,} lines" if lines > MOST_LINES else in_units(MOST_BYTES)
                    raise PastLimit(f"it unpacks to over {past}, which is the limit; unpack it yourself", self._path)

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()


def _next_part(stream: IO[bytes]) -> bytes:
    try:
        return stream.read(_PART_BYTES)
    except Exception:  # The reader meets the damage in its turn, and keeps what lies before it.
        return b""
