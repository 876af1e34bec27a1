"""How to put one question to a model through the user's own agent CLI and login.

An agent defines `ASKER` only if it can be started with no tools, none of the user's add-ons, and no saved session.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from heeded.agents.environment import UserEnvironment

PROMPT = "Answer as your instructions say."
"""The question goes among the instructions, because in a prompt `@path` would attach a file and `$name` a skill."""


class AgentQuestion(Struct, frozen=True, kw_only=True):
    text: str
    model: str | None
    environment: UserEnvironment
    folder: Path
    """An empty private folder, which is deleted afterwards. The CLI does not run in it."""
    run: Callable[[Sequence[str], Mapping[str, str]], str]
    """Runs the CLI with these arguments and variables and with `PROMPT` as its input, and returns its output."""


class AgentAsker(Struct, frozen=True):
    executable: str
    ask: Callable[[AgentQuestion], str]
    """Returns the model's answer."""
