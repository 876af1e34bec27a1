"""Truncate an answer to fit a model's context, and list what was left out."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

MAX_BYTES = 16_000
MAX_ITEMS = 50
LONGEST_TEXT = 2_000

_LIMIT_STEPS = ((MAX_ITEMS, LONGEST_TEXT), (20, 1_000), (10, 600), (5, 600), (3, 400), (2, 400), (1, 400), (1, 100))
"""Limits on the items of a list and the characters of a text, tried in order until the answer fits."""

TruncationUnit = Literal["items", "characters", "bytes"]


class TruncationNote(Struct):
    """What was cut at one path.

    `[]` in `at` stands for a list's items, and the counts are sums over the values that were cut.
    """

    at: str
    unit: TruncationUnit
    shown: int = 0
    of: int = 0


class BoundedAnswer(Struct):
    answer: Any
    cut: list[TruncationNote]
    rest: str | None
    """How to get what was cut."""


def truncate_answer(record: object, rest: str) -> BoundedAnswer:
    """Cut a record's lists and texts until it fits in `MAX_BYTES`.

    `rest` tells the reader how to get the full answer.
    """
    whole = msgspec.to_builtins(record)
    for items, characters in _LIMIT_STEPS:
        cutter = _AnswerTruncator(items, characters)
        answer = cutter.truncate(whole, "answer")
        result = BoundedAnswer(answer, list(cutter.cuts.values()), truncate_message(rest) if cutter.cuts else None)
        if len(msgspec.json.encode(result)) <= MAX_BYTES:
            return result
    return BoundedAnswer(
        None, [TruncationNote("answer", "bytes", 0, len(msgspec.json.encode(whole)))], truncate_message(rest)
    )


def truncate_message(message: str) -> str:
    """Cut the middle of a long message, since a message ends with its next step."""
    half, lost = LONGEST_TEXT // 2, len(message) - LONGEST_TEXT
    return message if lost <= 0 else f"{message[:half]} [{lost:,} characters cut] {message[-half:]}"


class _AnswerTruncator:
    def __init__(self, items: int, characters: int) -> None:
        self._items, self._characters = items, characters
        self.cuts: dict[tuple[str, TruncationUnit], TruncationNote] = {}

    def truncate(self, value: Any, at: str) -> Any:
        if isinstance(value, dict):
            return {key: self.truncate(each, f"{at}.{key}") for key, each in value.items()}
        if isinstance(value, list | tuple):
            self._record_cut(at, "items", self._items, len(value))
            return [self.truncate(each, f"{at}[]") for each in value[: self._items]]
        if isinstance(value, str) and len(value) > self._characters:
            self._record_cut(at, "characters", self._characters, len(value))
            return f"{value[: self._characters]}…"
        return value

    def _record_cut(self, at: str, unit: TruncationUnit, shown: int, of: int) -> None:
        if of > shown:
            cut = self.cuts.setdefault((at, unit), TruncationNote(at, unit))
            cut.shown += shown
            cut.of += of
