"""The records that the parts of a replay pass to each other."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from heeded.agents.resume import AddonContent, ModelReply, RecordedAnswer
from heeded.model.vocabulary import AddonKind

MomentLabel = Literal["kept", "broken", "chosen", "missed", "quiet"]
"""What history shows: a line was kept or broken; an add-on was chosen, probably missed, or rightly left alone."""
AnswerOutcome = Literal["yes", "no", "undecided"]
"""`yes` means that the line was kept or the add-on chosen, also at a quiet moment, where that is unwanted."""


class ReplaySubject(Struct, frozen=True, kw_only=True):
    """The add-on that a replay is about, as it is now."""

    kind: AddonKind
    name: str
    file: Path | None
    """The file with its text. None for an MCP server."""
    text: str | None
    description: str | None = None


class Moment(Struct, frozen=True, kw_only=True):
    """A recorded session, cut just before one answer. It needs nothing but its `source` to be replayed and judged."""

    agent: str
    session: str
    source: str
    project: str | None
    turn: int
    time: datetime | None = None
    answer: RecordedAnswer
    label: MomentLabel
    prompt: str = ""
    """The start of the turn's request, redacted."""
    path: str | None = None
    recorded_text: str | None = None
    """These two fill the same fields of an arm's `AddonContent`."""
    lines: dict[int, bool] = {}
    """Whether the recorded answer kept each line that it settled, by the line's number in today's text."""
    first_for: tuple[int, ...] = ()
    """The lines that no earlier answer in the session settled, so that the model has no example of its own to copy."""
    rival: str | None = None
    """At a quiet moment, the other add-on that was chosen."""
    is_name_only: bool = False
    """Whether the catalog listed the add-on without its description."""
    surroundings: tuple[AddonContent, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.session}:{self.answer.line}"


class Judgement(Struct, frozen=True):
    outcome: AnswerOutcome
    lines: dict[int, AnswerOutcome] = {}
    """The outcome for each line that was judged. `outcome` is `no` if any is, and otherwise `yes` if any is."""
    chosen: tuple[str, ...] = ()
    """The names of all the add-ons that the answer chose."""


AnswerJudge = Callable[[Moment, ModelReply], Judgement]


class FoundMoments(Struct, frozen=True):
    moments: Sequence[Moment]
    judge: AnswerJudge
    left_out: dict[str, int] = {}
    """Numbers of sessions that gave no moment, by a phrase that completes "3 sessions were left out: ..."."""


class ReplayArm(Struct, frozen=True):
    name: str
    content: AddonContent
    model: str | None = None
    """By default, the model that answered at each moment."""


class PlannedReplay(Struct, frozen=True):
    moment: Moment
    arm: ReplayArm


class ReplayedAnswer(Struct, frozen=True):
    plan: PlannedReplay
    reply: ModelReply | None
    """None if the trial gave no answer, and `problem` then says why."""
    problem: str = ""
    is_void: bool = False
    """Whether its request differed from another at this moment by more than the edit."""
    differs_from_record: bool = False
    """See `RestoredRequest`. The moment then counts as rebuilt."""


class ReplaySpending(Struct, frozen=True, kw_only=True):
    calls: int = 0
    tokens: int | None = 0
    usd: float | None = 0


class Replayer(Protocol):
    """Runs trials under one budget, in any number of batches."""

    @property
    def spending(self) -> ReplaySpending: ...

    @property
    def stopped(self) -> str | None:
        """Why no further trial runs, such as a spent budget, with the next step."""

    def run(self, plans: Sequence[PlannedReplay]) -> list[ReplayedAnswer]:
        """Run each plan once, in an order that reuses the cache, and return the answers in the order of the plans."""
