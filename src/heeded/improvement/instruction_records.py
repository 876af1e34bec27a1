"""What `heeded improve` found out about an instruction file. Line numbers are those of today's text."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.stats.line_effects import ArmTally, LineLabel
from heeded.study.kinds.replay.comparison import ReplayResult

LinePosition = Literal["top", "end"]


class LineEdit(Struct, frozen=True, omit_defaults=True):
    """Another wording of a line, or another place for it."""

    wording: str | None = None
    position: LinePosition | None = None


class TriedEdit(Struct, frozen=True):
    edit: LineEdit
    tuning: ArmTally


class LineRewording(Struct, kw_only=True):
    tried: list[TriedEdit]
    chosen: LineEdit | None = None
    """The best on the tuning sessions, if any did better than the line does now."""
    result: ReplayResult | None = None
    """Its one comparison with today's text, on the held-out sessions."""
    is_confirmed: bool = False


class LabelledLine(Struct, kw_only=True):
    line: int
    end_line: int
    text: str
    label: LineLabel
    sessions: int = 0
    """How many sessions have a moment for it."""
    with_line: ArmTally
    without_line: ArmTally
    same_as: list[int] = []
    """The lines that say the same. They were left out together, and share their counts."""
    note: str = ""
    """Why it is untested, stays although it is done anyway, or was not reworded."""
    drafting_problem: str = ""
    """Why the model gave no drafts when it was asked."""
    rewording: LineRewording | None = None
    change: Literal["removed", "reworded", "moved"] | None = None
    """What the proposal does with it."""
    enforcement: Literal["on", "possible"] | None = None
    line_after: int | None = None
    """Where the proposal has it, if it is to be enforced."""


class RateChange(Struct, kw_only=True):
    """How often some lines were kept with today's text and with the new one, on the same sessions."""

    lines: list[int]
    sessions: int
    current: ArmTally
    changed: ArmTally
    estimate: float | None
    interval: tuple[float, float] | None
    """Each end alone holds with 95% confidence."""


class FileCheck(Struct, kw_only=True):
    """The comparison of a whole new text with today's, on fresh calls."""

    problem: str = ""
    """Why the text is not proposed. Empty if it is."""
    removed: RateChange | None = None
    """The removed lines together. An answer that breaks any of them counts as broken."""
    reused_sessions: int = 0
    """How many of those sessions had also served to label the line, for lack of others."""
    lines: list[RateChange] = []
    screened: list[int] = []
    """The other lines, which the new text alone was replayed for and was not seen to break."""
    not_rechecked: list[int] = []


class FileSaving(Struct, frozen=True, kw_only=True):
    tokens: int
    """An estimate for each request."""
    usd: float | None
    """What so much text would have cost over the history, at list prices. None if that is unknown."""
    is_partial: bool = False
    """Whether `usd` leaves out a model that has no price."""
    first: datetime | None = None
    last: datetime | None = None


class InstructionFindings(Struct, kw_only=True):
    lines: list[LabelledLine] = []
    unchecked: int
    """The number of orders that have no rule. They are never changed."""
    labelling_calls: int = 0
    checks: list[FileCheck] = []
    """If the first text fails, its rewordings alone are checked next."""
    saving: FileSaving | None = None
    problems: dict[str, int] = {}
    """The number of trials that gave no answer, by the reason."""
