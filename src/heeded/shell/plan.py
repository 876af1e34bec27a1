"""The steps that a command line may take, grouped by how their exit statuses combine into that of the whole line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from heeded.shell.launchers import ProgramLaunch

FileAction = Literal["read", "executed", "written"]


class StepStatus(NamedTuple):
    """How a step or a group ended. None means unknown."""

    failed: bool | None = None
    exit_code: int | None = None


class StepOutlook(IntEnum):
    """How likely a step is to have succeeded, judged without its exit status."""

    FAILED = 0
    UNKNOWN = 1
    LIKELY = 2
    """It would have printed an error if it had failed."""
    SURE = 3


@dataclass(slots=True, eq=False)
class FileAccess:
    """A file that a step reads, executes or writes. `path` is resolved, and `typed` is as the command gave it."""

    path: str
    typed: str
    action: FileAction
    by_shell: bool = False
    """The shell opens it for a redirection, before the program starts."""


@dataclass(slots=True, eq=False)
class EchoedLine:
    """One line that the command line itself prints.

    The exit codes of the `reported` plans go between the pieces of `text`.
    """

    text: tuple[str, ...]
    reported: Sequence[ShellPlan]
    conditions: Sequence[StepCondition]
    may_be_cut: bool = False
    """It passes through a pipe, so it may not reach the output."""


@dataclass(slots=True, eq=False)
class ShellStep:
    """One simple command in a plan."""

    program: str = ""
    wrappers: list[str] = field(default_factory=list)
    name: str = ""
    """The script's name, or else the program's."""
    accesses: list[FileAccess] = field(default_factory=list)
    outlook: StepOutlook = StepOutlook.UNKNOWN
    moves_to: FileAccess | None = None
    exits_with: str | None = None
    """For `exit`, its argument."""
    shows_stdin: bool = False
    runs_stdin: bool = False
    verbatim: bool = False
    silent: bool = False
    hides_errors: bool = False
    echoes: Sequence[EchoedLine] = ()
    launch: ProgramLaunch | None = None
    cwd: str | None = None


@dataclass(slots=True, eq=False)
class StepGroup:
    """Parts of a plan that ran, or may have run, in this order.

    `rule` says which parts decide its status: the `last` part; `all` parts, stopping at a failure; `any` part, stopping
    at a success; `every` part, without stopping; or `one` part or none. With `hidden` or `detached`, its status says
    nothing about its parts.
    """

    rule: Literal["last", "all", "any", "every", "one", "hidden", "detached"]
    parts: list[ShellPlan]
    required: Sequence[ShellPlan] = ()
    """Steps that must succeed for the group to succeed, such as the `x` of `x || exit 1`."""
    exits_as: ShellPlan | None = None
    """The step whose status it ends with, as in `x; code=$?; clean_up; exit $code`."""


ShellPlan = ShellStep | StepGroup
StepCondition = tuple[ShellPlan, bool]
"""A step runs only if this plan failed (True), or only if it succeeded (False)."""
