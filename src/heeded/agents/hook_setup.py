"""How heeded's hook gets into an agent. An agent's `hook_setup.py` holds one `Setup`, as `SETUP`.

A setup only turns texts into texts. Writing them, and undoing that exactly, is the job of `collect/hooks`.
"""

from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from heeded.agents.environment import Environment
from heeded.evidence.bounded import read_bytes
from heeded.evidence.errors import HeededError

Condition = Literal["installed", "outdated", "untrusted", "disabled", "absent"]

_MAX_BYTES = 4 * 2**20


class Document(NamedTuple):
    """`text` is None where there is no such file."""

    path: Path
    text: str | None


class Hook(NamedTuple):
    """What is to be installed for one agent."""

    agent: str
    events: tuple[str, ...]
    script: Path
    spool: Path
    limits: dict[str, int]

    def command(self, event: str) -> str:
        """A shell exits with 2 when its script is missing, and to an agent 2 means "block"."""
        # Gemini CLI expands `$NAME` anywhere in its settings, so a quote goes between the two.
        script = str(self.script).replace("'", "'\\''").replace("$", "$''")
        return f"/bin/sh '{script}' {self.agent} {event} 2>/dev/null || cat >/dev/null; exit 0"


class Setup(Protocol):
    def folder(self, environment: Environment) -> Path:
        """The agent's own folder. Without it, the agent is taken not to be in use."""

    def files(self, environment: Environment) -> list[Path]:
        """The other methods get these files in this order. The first holds the hooks."""

    def added(self, documents: list[Document], hook: Hook) -> list[Document]:
        """`documents` hold nothing of heeded's."""

    def removed(self, documents: list[Document], hook: Hook) -> list[Document]: ...

    def condition(self, documents: list[Document], hook: Hook) -> Condition: ...

    def disabled_by(self, environment: Environment) -> str | None:
        """The setting that keeps the agent from running the hook, and where it stands."""


def read_document(path: Path) -> Document:
    try:
        return Document(path, read_bytes(path, _MAX_BYTES).decode())
    except FileNotFoundError:
        return Document(path, None)
    except UnicodeDecodeError as error:
        raise refused(path, "it is not UTF-8") from error
    except OSError as error:
        raise refused(path, error.strerror or "it cannot be read") from error


def refused(path: Path, reason: str) -> HeededError:
    return HeededError(f"Cannot use {path}: {reason}. It was left untouched. Repair it, then run the command again.")
