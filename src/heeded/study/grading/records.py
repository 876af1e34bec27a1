"""A task's `tests/graders.json`, and the account of a trial that graders read."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from heeded.evidence.bounded import read_text
from heeded.evidence.errors import HeededError

GRADERS = "tests/graders.json"
_MOST_BYTES = 4 * 2**20

Weight = Annotated[float, Meta(gt=0)]


class _Strict(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class ToolMatch(_Strict, frozen=True, kw_only=True):
    tool: str
    pattern: str = ""


class Rule(_Strict, frozen=True, kw_only=True):
    """Holds if the count of what it finds is within the bounds. Patterns are Python's."""

    name: str
    reads: Literal["last_message", "trace", "created", "file", "calls"]
    weight: Weight = 1
    pattern: str = ""
    path: str = ""
    tools: tuple[ToolMatch, ...] = ()
    """One is counted. Of two, the first must come first."""
    least: int = 1
    most: int | None = None


class Criterion(_Strict, frozen=True, kw_only=True):
    name: str
    text: str
    reads: Literal["last_message", "created", "file", "work"]
    """`work` is the last message with the changed files."""
    weight: Weight = 1
    path: str = ""
    reference: str = ""


class Graders(_Strict, frozen=True, kw_only=True):
    rules: tuple[Rule, ...] = ()
    criteria: tuple[Criterion, ...] = ()


class Used(Struct, frozen=True):
    tool: str
    input: str
    """As JSON."""


class Account(Struct, frozen=True, kw_only=True):
    """None is unknown, and a rule that reads it gives no verdict. The defaults are those of doing nothing."""

    last_message: str | None = ""
    trace: str | None = ""
    calls: tuple[Used, ...] | None = ()
    created: tuple[str, ...] = ()


def graders_of(folder: Path) -> Graders | None:
    if not (path := folder / GRADERS).is_file():
        return None
    try:
        return msgspec.json.decode(read_text(path, _MOST_BYTES), type=Graders)
    except msgspec.DecodeError as error:
        raise HeededError(f"{path} cannot be read ({error}). Correct it, or import the task again.") from None
