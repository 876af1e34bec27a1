"""Reading a compressed file, unless it is one that unpacks without measure."""

import io
import os
from collections.abc import Callable
from typing import IO, Any, BinaryIO

from heeded.evidence.bounded import PastLimit, in_units

USUAL_RATIO = 50
"""Transcripts shrink some ten times. Up to this ratio, a file costs in proportion to its size on disk."""
MOST_BYTES = 2**30
MOST_LINES = 2_000_000

_PART_BYTES = 2**18

Unpack = Callable[[str], Any]
"""Opens a path as a stream of its unpacked bytes."""


def open_packed(path: str, unpack: Unpack) -> BinaryIO:
    return io.BufferedReader(_Watched(path, unpack), _PART_BYTES)


class _Watched(io.RawIOBase):
    def __init__(self, path: str, unpack: Unpack) -> None:
        self._path, self._unpack = path, unpack
        self._room: float = USUAL_RATIO * os.path.getsize(path)
        self._stream = unpack(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        part = self._stream.read1(min(len(buffer), _PART_BYTES))  # What precedes a damaged part is kept.
        self._room -= len(part)
        if self._room < 0:
            self._room = float("inf")
            self._measure()
        buffer[: len(part)] = part
        return len(part)

    def _measure(self) -> None:
        """Unpacking alone is hundreds of times quicker than reading the lines."""
        size = lines = 0
        with self._unpack(self._path) as stream:
            while part := _next_part(stream):
                size, lines = size + len(part), lines + part.count(b"\n")
                if size > MOST_BYTES or lines > MOST_LINES:
                    past = in_units(MOST_BYTES) if size > MOST_BYTES else f"{MOST_LINES:,} lines"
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
