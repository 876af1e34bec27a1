"""An eval case as its file states it. Paths stay as written, and keys that heeded does not know stay in `extra`."""

from pathlib import Path
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from heeded.evidence.errors import HeededError

MOST_BYTES = 4 * 2**20
MOST_CASES = 10_000

Expect = Literal["should", "may", "should_not"]
Split = Literal["tuning", "held_out"]


class Grader(Struct, frozen=True, kw_only=True):
    """`options` has every key of the grader, with scalars as text. The other fields are the checked ones."""

    name: str
    type: str
    place: str
    weight: float = 1
    arm: str | None = None
    tool: str = ""
    input_match: str = ""
    min: int = 1
    max: int | None = None
    body: str = ""
    options: dict[str, Any] = {}


class Context(Struct, frozen=True, kw_only=True):
    scaffold_script: str | None = None
    history_file: str | None = None
    add_dirs: tuple[str, ...] = ()


class EvalCase(Struct, frozen=True, kw_only=True):
    prompt: str
    place: str
    """Its file and line, as a message begins."""
    folder: Path
    """The folder of that file."""
    id: str | None = None
    name: str | None = None
    expect: Expect | None = None
    expected_skill: str | UnsetType | None = UNSET
    """None marks a case in which no skill should load."""
    split: Split | None = None
    expected_output: str | None = None
    expectations: tuple[str | dict[str, Any], ...] = ()
    files: tuple[str, ...] = ()
    workspace: str | None = None
    verifier: str | None = None
    graders: tuple[Grader, ...] = ()
    context: Context = Context()
    execution: dict[str, Any] = {}
    extra: dict[str, Any] = {}


class EvalSet(Struct, frozen=True):
    cases: tuple[EvalCase, ...]
    skill_name: str | None = None
    extra: dict[str, Any] = {}
    """What the file says beside its cases, such as `defaults`."""


def check_count(cases: int, path: Path) -> None:
    if cases > MOST_CASES:
        raise HeededError(f"{path} holds over {MOST_CASES:,} cases, which is the limit. Keep a sample of them.")
