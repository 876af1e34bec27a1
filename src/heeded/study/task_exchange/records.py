"""What an import or an export did."""

from typing import Literal

from msgspec import Struct

Format = Literal["skill-creator", "plugin-evals", "harbor"]


class Loss(Struct, frozen=True):
    """Something that the source asks for, and the result does not give."""

    what: str
    why: str


class Moved(Struct, frozen=True, kw_only=True):
    name: str
    source: str
    written: bool = True
    checks: int = 0
    """Deterministic ones. A script counts as one."""
    model_checks: int = 0
    not_honoured: tuple[Loss, ...] = ()


class Transfer(Struct, frozen=True, kw_only=True):
    format: Format
    folder: str
    tasks: tuple[Moved, ...]


class Unfit(Exception):
    """A grader or a whole task cannot be carried over. The text says why."""
