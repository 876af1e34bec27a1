"""One thing that an agent did, and its place in a session. Actions hold content, so they are never stored."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from heeded.model.calls import ContentChange, FileOrShellCall, Result, ShellCall
from heeded.model.records import Locator, to_datetime
from heeded.model.vocabulary import AttemptStatus
from heeded.shell.launchers import ProgramLaunch

ActionVerb = Literal[
    "read",
    "write",
    "remove",
    "run",
    "commit",
    "push",
    "branch",
    "pr",
    "stage",
    "switch",
    "worktree",
    "call",
    "use",
    "load",
    "reply",
    "prompt",
    "program",
    "unknown",
]
DONE_BY_STATUS: dict[AttemptStatus, bool | None] = {"ok": True, "failed": False, "denied": False, "unfinished": None}


class AgentAction(Struct, eq=False):
    """None in `tried`, `done` or `passed` means that it is uncertain.

    An `unknown` action may be anything, and a `program` may have written any file.
    """

    verb: ActionVerb
    subject: str | None = None
    """A path, a branch, a skill, a tool or `server.tool`. For `run`, the script's path."""
    tried: bool | None = True
    done: bool | None = True
    passed: bool | None = None
    launch: ProgramLaunch | None = None
    cwd: str | None = None
    call: FileOrShellCall | None = None
    result: Result | None = None
    change: Callable[[], ContentChange | None] | ContentChange | None = None
    text: Callable[[], str] | None = None
    """A tool's arguments, a reply or a prompt."""
    texts: Mapping[str, str] = {}
    """The `title`, `body` and `trailers` that a command gave to a commit or a pull request."""
    text_file: str | None = None
    """The file that holds the body."""
    paths: Sequence[str] = ()
    """The files that a commit names."""
    amends: bool = False
    leads: bool = False
    """It is a program, not a built-in, and starts its pipeline."""
    is_indirect: bool = False
    """A script that the agent started did it. It can satisfy a rule, and cannot break one."""
    is_unavailable: bool = False
    """The program, or its subcommand, was not found."""
    is_pending: bool = False
    """The model has only asked for it, so it has no result. It is taken to be done, and a check to pass."""

    written: bytes | None = None

    def get_written(self) -> bytes:
        """Return text that holds all that a write added: its new parts, or else its command line."""
        if self.written is None:
            change, line = self.get_change(), self.call.command_line if isinstance(self.call, ShellCall) else ""
            parts = [each.after for each in change.replacements] or [change.text or ""] if change else [line]
            self.written = "\n".join(parts).replace("\r\n", "\n").encode(errors="replace")
        return self.written

    def get_change(self) -> ContentChange | None:
        """Return what a write did to its file, decoding it only once."""
        if callable(self.change):
            self.change = self.change()
        return self.change


class PlacedAction(NamedTuple):
    """An action with its position in the session. If `order` is None, it happened at an unknown point."""

    action: AgentAction
    order: int | None = None
    turn: int = 0
    actor: str = ""
    source: str = ""
    line: int = 0
    time: float | None = None

    @property
    def at(self) -> Locator | None:
        return Locator(self.source, self.line, to_datetime(self.time)) if self.source else None


def build_named_action(verb: Literal["call", "load", "use"], name: str, status: AttemptStatus) -> AgentAction:
    """Build the action for a tool call or a skill load. A tool that answered with an error was still called."""
    done = True if status == "failed" and verb != "load" else DONE_BY_STATUS[status]
    return AgentAction(verb, name, done=done, result=Result(status))
