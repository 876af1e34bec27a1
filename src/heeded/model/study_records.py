"""The results of a study for each add-on, in the form that is stored."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.model.vocabulary import AddonKind

AddonChange = Literal["added", "removed", "changed"]


class TrialShare(Struct, frozen=True):
    """How often something happened: in `count` of the `of` trials in which it could be observed."""

    count: int
    of: int


class StudyResult(Struct, frozen=True, kw_only=True):
    """The comparison of one arm with the control, for one add-on.

    The verdict is about the change that the arm made to the add-on.
    """

    kind: AddonKind
    name: str
    version: str | None
    control_version: str | None = None
    direction: AddonChange
    alongside: tuple[str, ...] = ()
    """What else differs between the two arms. If there is anything, the verdict is not about this add-on alone."""
    arm: str
    control: str
    verdict: Literal["helps", "harms", "no_effect", "inconclusive", "void"]
    grade: Literal["experimental"] | None
    sentence: str
    metric: str
    lower_is_better: bool
    scope: Literal["general", "fixed"]
    estimate: float | None
    interval: tuple[float, float] | None
    trials: int
    """The number of counted trials in the arm that has the add-on."""
    offered: TrialShare | None
    loaded: TrialShare | None
    followed: TrialShare | None


class PublishedStudy(Struct, frozen=True, kw_only=True):
    """The results of a study, as they are saved in the store."""

    id: str
    folder: str
    ledger: str
    ledger_bytes: int
    """The ledger only grows, so a different size means that the study has changed since it was published."""
    time: datetime
    question: str
    agent: str
    agent_version: str | None
    models: tuple[str, ...]
    scripted: bool
    results: tuple[StudyResult, ...]
