"""The advisor's result records, shared by every interface."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.model.vocabulary import AddonKind
from heeded.reports.study_results import HelpedAnswer
from heeded.store.advice import AdviceRole, FeedbackBasis


class AddonPropensity(Struct, frozen=True):
    """How useful the feedback says that an add-on was, and the number of entries behind that value."""

    value: float
    entries: int
    note: str


class AdviceCandidate(Struct, frozen=True, kw_only=True):
    addon: str
    kind: AddonKind | None
    """None for a bound name that is not installed here."""
    role: AdviceRole
    relevance: float
    """The text's BM25 score, or 0 if the add-on does not fit. Scores are comparable only within one answer."""
    words: tuple[str, ...]
    bound_by: str | None
    propensity: float
    prior_only: bool
    feedback: int
    study: HelpedAnswer | None
    """A graded study verdict. It does not affect the ranking."""
    reasons: tuple[str, ...]


class AdviceResult(Struct, frozen=True, kw_only=True):
    id: str | None
    """None when the answer was not recorded."""
    surface: str | None
    candidates: tuple[AdviceCandidate, ...]
    summary: str
    warnings: tuple[str, ...]


class FeedbackReceipt(Struct, frozen=True, kw_only=True):
    match: str
    addon: str
    role: AdviceRole
    useful: bool
    judge: str
    basis: FeedbackBasis
    time: datetime
    status: Literal["recorded", "unchanged", "replaced"]
    propensity: float
    summary: str


class ReviewNote(Struct, frozen=True):
    """A finding in the JSON form of `heeded advisor review`, where `evidence` is the finding's message."""

    code: str
    addon: str | None
    surface: str | None
    evidence: str
    next: str
    matches: tuple[str, ...] = ()
    """The ids of some matches in the advice log that support the note."""


class AdvisorReview(Struct, frozen=True):
    summary: str
    notes: list[ReviewNote]
