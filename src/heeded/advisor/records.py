"""The advisor's answers, for every face."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.store.advice import Basis, Role
from heeded.views.studies import Helped

CandidateKind = Literal["skill", "mcp", "tool"]
Code = Literal["stopped", "template", "unconsulted", "crowded", "unreachable", "bind", "unbind", "study"]


class Propensity(Struct, frozen=True):
    value: float
    entries: int
    note: str


class Candidate(Struct, frozen=True, kw_only=True):
    addon: str
    kind: CandidateKind | None
    """None for a bound name that is not installed here."""
    role: Role
    relevance: float
    """The text's BM25 score, or 0 where it does not fit. It compares only within one answer."""
    words: tuple[str, ...]
    bound_by: str | None
    propensity: float
    prior_only: bool
    feedback: int
    study: Helped | None
    """A graded verdict. It has no part in the ranking."""
    reasons: tuple[str, ...]


class Advice(Struct, frozen=True, kw_only=True):
    id: str | None
    """None when the answer was not recorded."""
    surface: str | None
    candidates: tuple[Candidate, ...]
    summary: str
    warnings: tuple[str, ...]


class Outcome(Struct, frozen=True, kw_only=True):
    match: str
    addon: str
    role: Role
    useful: bool
    judge: str
    basis: Basis
    time: datetime
    status: Literal["recorded", "unchanged", "replaced"]
    propensity: float
    summary: str


class Note(Struct, frozen=True):
    code: Code
    addon: str | None
    surface: str | None
    evidence: str
    next: str
    matches: tuple[str, ...] = ()
    """Some of those in the advice log that bear it out."""


class Review(Struct, frozen=True):
    summary: str
    notes: list[Note]
