"""The results of checking rules. They are stored, so they hold locators and no content."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self

from msgspec import Struct

from heeded.model.records import Locator

JUDGE_VERSION = 3
"""Raise this when a change to `heeded.rules` alters results. Sessions whose transcripts remain are judged again."""

RuleVerdict = Literal["kept", "broken", "not_applicable", "unobservable"]
RuleReason = Literal[
    "done",
    "tried",
    "missing",
    "out_of_order",
    "condition",
    "not_loaded",
    "not_in_version",
    "no_transcript",
    "unreadable",
    "cut_off",
    "began_earlier",
    "unclear_call",
    "program_may_write",
    "unknown_order",
    "asked",
    "hook",
    "rewritten",
    "blocked",
    "undone",
    "unavailable",
    "elsewhere",
    "unknown_text",
    "similar",
    "unseen_subagent",
]

TextSource = Literal["recorded", "git", "disk"]
"""Where the add-on's text in a session is known from: the transcript, git history, or a file unchanged since."""

_WORST_FIRST: tuple[RuleVerdict, ...] = ("broken", "unobservable", "kept")


class RuleCheck(Struct, frozen=True, gc=False):
    """The result of checking one rule against one run or turn."""

    verdict: RuleVerdict
    reason: RuleReason | None = None
    evidence: Locator | None = None


NO_CONDITION = RuleCheck("not_applicable", "condition")


class CheckedUnit(Struct, kw_only=True):
    """The rule checks of one run of a skill, or of one turn under an instruction file.

    `place` is the skill's folder, or the file.
    """

    agent: str
    session: str
    turn: int | None
    run: str | None
    place: str | None
    version: str | None
    time: datetime | None
    checks: dict[str, RuleCheck]
    model: str | None = None
    compacted: bool | None = None
    """Whether the conversation had been compacted before it."""
    text_source: TextSource = "recorded"
    verdict: RuleVerdict | None = None
    """The combined result of its rules."""


class RuleVerdictCounts(Struct, kw_only=True):
    kept: int = 0
    broken: int = 0
    not_applicable: int = 0
    unobservable: int = 0

    @classmethod
    def from_verdicts(cls, verdicts: Iterable[RuleVerdict]) -> Self:
        seen = Counter(verdicts)
        return cls(**{str(verdict): count for verdict, count in seen.items()})

    @property
    def judged(self) -> int:
        return self.kept + self.broken


def combine_verdicts(verdicts: Iterable[RuleVerdict]) -> RuleVerdict:
    """Return the worst of several verdicts. Rules count as kept only if every one that applies is seen to be kept."""
    given = set(verdicts)
    return next((verdict for verdict in _WORST_FIRST if verdict in given), "not_applicable")
