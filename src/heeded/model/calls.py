"""Tool calls and passages of text, as an agent's reader reports them. They hold content, so they are never stored."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from heeded.model.vocabulary import AttemptStatus


class Result(Struct):
    """How a tool call ended. `output` is a function because most output is never needed."""

    status: AttemptStatus
    line: int | None = None
    exit_code: int | None = None
    output: Callable[[], str] = str
    recorded: bool = True
    """False when the call returned, but the source does not say whether it succeeded."""


class _BaseToolCall(Struct):
    line: int
    time: float | None
    id: str | None
    cwd: str | None


class ShellCall(_BaseToolCall):
    """A call of the agent's shell tool. `command` is a command line or a list of arguments."""

    command: str | Sequence[str]

    @property
    def command_line(self) -> str:
        return self.command if isinstance(self.command, str) else " ".join(self.command)


class FileCall(_BaseToolCall):
    """A call of a tool that reads or writes one file. For a `whole` read, the result's output is the file's text."""

    path: str
    action: Literal["read", "written"]
    whole: bool = False


FileOrShellCall = ShellCall | FileCall

PassageVoice = Literal[
    "prompt",
    "sealed",
    "unrecorded",
    "definition",
    "file",
    "memory",
    "instructions",
    "hook",
    "skill",
    "arguments",
    "rewrite",
]
"""Where a passage came from.

`sealed` is an encrypted prompt. `unrecorded` stands for the instruction files that a source leaves out. `definition` is
a subagent's definition, `arguments` are what the model passed to a call, and `rewrite` is a hook's change to a call.
"""


class ContextPassage(Struct, gc=False):
    """Text that entered an actor's context.

    `by` names the file, hook or skill that it came from. For a hook, `command` is the hook's command.
    """

    line: int
    time: float | None
    voice: PassageVoice
    text: str | Callable[[], str]
    by: str | None = None
    call: str | None = None
    command: str = ""
