"""The records of a claim and its ruling, and the table of which kinds of claim each scope of evidence allows."""

from typing import Literal, get_args

from msgspec import Struct

from heeded.model.records import Locator
from heeded.model.vocabulary import AddonKind
from heeded.reports.study_results import CitedStudyResult

ClaimKind = Literal["descriptive", "source_attribution", "effect"]
EvidenceScope = Literal["none", "source_assertion_only", "experimental_estimate"]

CLAIM_KINDS: tuple[ClaimKind, ...] = get_args(ClaimKind)

_ALLOWED: dict[str, tuple[ClaimKind, ...]] = {
    "none": ("descriptive",),
    "source_assertion_only": ("descriptive", "source_attribution"),
    "experimental_estimate": CLAIM_KINDS,
}
_SPELLINGS: dict[str, ClaimKind] = {**{kind: kind for kind in CLAIM_KINDS}, "skill_outcome_effect": "effect"}


def parse_claim_kind(name: str) -> ClaimKind | None:
    return _SPELLINGS.get(name.strip().lower())


def is_claim_allowed(scope: str, kind: str) -> bool:
    """Return whether a scope of evidence allows a kind of claim. An unknown scope or kind is denied."""
    return parse_claim_kind(kind) in _ALLOWED.get(scope, ())


def is_fragile(scope: str, kind: str) -> bool:
    """Return whether a claim is allowed only if its kind was declared correctly: the other kinds are denied."""
    return _ALLOWED.get(scope) == (parse_claim_kind(kind),)


class ClaimedEffect(Struct, frozen=True, kw_only=True):
    """What an effect claim asserts. The defaults are the widest reading of "it helps"."""

    direction: str = "helps"
    change: str = "added"
    tasks: str = "general"
    metric: str | None = None
    model: str | None = None


class DeclaredClaim(Struct, frozen=True):
    """A claim as it was declared, before any field is validated. The fields from `direction` on describe an effect."""

    text: str
    kind: str
    addon: str
    addon_kind: str | None = None
    agent: str | None = None
    version: str | None = None
    direction: str | None = None
    change: str = "added"
    tasks: str = "general"
    metric: str | None = None
    model: str | None = None

    @property
    def effect(self) -> ClaimedEffect:
        """The claimed effect. Without a `direction`, the claim is that the add-on helps."""
        direction = self.direction or "helps"
        return ClaimedEffect(
            direction=direction, change=self.change, tasks=self.tasks, metric=self.metric, model=self.model
        )


class SkillCredit(Struct, frozen=True):
    """A source's own record that a model response was the add-on's work."""

    run: str
    agent: str
    evidence: Locator


class ExcludedStudy(Struct, frozen=True):
    """A study of the add-on that does not count for this claim, with the reason."""

    study: str
    folder: str
    reason: str


class ClaimReview(Struct, frozen=True, kw_only=True):
    """A model's classification of a claim's text.

    `agreed` of its `of` classifications on this route matched the declared kind.
    """

    route: Literal["fragile", "shadow"]
    model: str
    read_as: ClaimKind | None
    failure: str | None
    agreed: int
    of: int
    note: str
    grade: Literal["inferred"] = "inferred"


class ClaimRuling(Struct, frozen=True, kw_only=True):
    """The ruling on a claim.

    `allowed` is about the declared fields. `strongest` is the only wording that heeded vouches for.
    """

    allowed: bool
    reason: str
    strongest: str
    strongest_kind: ClaimKind
    text: str
    kind: ClaimKind | None
    effect: ClaimedEffect | None
    direction_assumed: bool
    scope: EvidenceScope
    fragile: bool
    addon: str
    addon_kind: AddonKind | None
    agent: str | None
    version: str | None
    source: str | None
    """Who makes the attribution, where one is allowed."""
    credit: SkillCredit | None
    studies: list[CitedStudyResult]
    set_aside: list[ExcludedStudy]
    next: str | None
    review: ClaimReview | None = None
