"""Standard input for the SDK, which would hold a line of any length."""

import io
import os
import sys
from typing import Any

from heeded.agents.jsonl import MAX_LINE_BYTES, TOO_LONG, lines_of
from heeded.evidence.bounded import in_units

_INVALID_REQUEST = b'{"jsonrpc": "2.0", "id": null, "method": 0}\n'
"""The SDK answers it with an error that has no id, as JSON-RPC asks where the id cannot be read."""


def bound_standard_input() -> None:
    """As the SDK would, this also keeps child processes from reading the client's messages."""
    descriptor = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    sys.stdin = io.TextIOWrapper(io.BufferedReader(_Messages(descriptor)), encoding="utf-8")


class _Messages(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._lines = lines_of(open(descriptor, "rb", closefd=False))  # noqa: SIM115
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._next())
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def _next(self) -> bytes:
        if (line := next(self._lines, b"")) is not TOO_LONG:
            return line
        print(f"A message is larger than {in_units(MAX_LINE_BYTES)}, which is the limit. Send less.", file=sys.stderr)
        return _INVALID_REQUEST
