"""A claim's fields, and the ruling on it."""

from typing import Literal

from msgspec import Struct

from heeded.claims.matrix import Kind, Scope
from heeded.evidence.records import Locator
from heeded.evidence.vocabulary import AddonKind
from heeded.views.studies import Studied


class Effect(Struct, frozen=True, kw_only=True):
    """What an effect claim asserts. The defaults are the widest reading of "it helps"."""

    direction: str = "helps"
    change: str = "added"
    tasks: str = "general"
    metric: str | None = None
    model: str | None = None


class Claim(Struct, frozen=True):
    """As it was declared, before any field is checked. Those from `direction` on belong to an effect."""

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
    def effect(self) -> Effect:
        """Without a `direction`, the claim is that the add-on helps."""
        direction = self.direction or "helps"
        return Effect(direction=direction, change=self.change, tasks=self.tasks, metric=self.metric, model=self.model)


class Credit(Struct, frozen=True):
    """A source's own note that a model response was the add-on's work."""

    run: str
    agent: str
    evidence: Locator


class SetAside(Struct, frozen=True):
    """A study of the add-on that unlocks nothing here."""

    study: str
    folder: str
    reason: str


class Review(Struct, frozen=True, kw_only=True):
    """A model's reading of the text. `agreed` of its `of` readings on this route matched the declared kind."""

    route: Literal["fragile", "shadow"]
    model: str
    read_as: Kind | None
    failure: str | None
    agreed: int
    of: int
    note: str
    grade: Literal["inferred"] = "inferred"


class Ruling(Struct, frozen=True, kw_only=True):
    """`allowed` is about the declared fields. `strongest` is the only wording that heeded vouches for."""

    allowed: bool
    reason: str
    strongest: str
    strongest_kind: Kind
    text: str
    kind: Kind | None
    effect: Effect | None
    direction_assumed: bool
    scope: Scope
    fragile: bool
    addon: str
    addon_kind: AddonKind | None
    agent: str | None
    version: str | None
    source: str | None
    """Who makes the attribution, where one is allowed."""
    credit: Credit | None
    studies: list[Studied]
    set_aside: list[SetAside]
    next: str | None
    review: Review | None = None
