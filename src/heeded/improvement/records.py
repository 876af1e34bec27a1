"""What a search for a better text is given, and what it answers."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from heeded.study.kinds.replay.records import Replayer


class VoidTrialError(Exception):
    """Two requests at one moment differed by more than the edit, so no result of the search can be trusted."""


class SearchStoppedError(Exception):
    """The search cannot go on. The message says why."""


class ImprovementTools(Struct, frozen=True, kw_only=True):
    replayer: Replayer
    ask: Callable[[str], str]
    """Puts one question to the user's model. Raises `NoAnswerError`."""
    agent: str
    """The agent whose provider answers the questions, and that runs drafted prompts."""
    most_calls: int | None = None
    """How many replays the budget allows. None leaves the search its own default."""
    notify: Callable[[str], object] = lambda text: None


class Improvement(Struct, frozen=True, kw_only=True):
    status: Literal["improved", "nothing_better", "void", "stopped"]
    summary: str
    """One sentence with the answer and its figures. It is saved as the evidence of a proposal."""
    text: str | None = None
    """The whole new text of the add-on's file. It is set only if the status is `improved`."""
    enforce: tuple[int, ...] = ()
    """The lines of today's text that wording did not help, and that a hook can enforce."""
    cases: list[dict[str, str]] = []
    """Trigger cases that were drafted for want of history, as `add_cases` takes them."""
    details: Any = None
    """The search's own typed record, for JSON and for its document."""
