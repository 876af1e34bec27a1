"""What a probe found, in the form that is printed and stored."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.evidence.vocabulary import AddonKind, Stage

ProbedDelivery = Literal["full", "truncated", "name_only", "absent", "unknown"]

RANK: dict[ProbedDelivery, int] = {"absent": 0, "name_only": 1, "truncated": 2, "full": 3}
"""`unknown` is neither better nor worse than any other."""


class Cut(Struct):
    """Where the text stops. For a skill it counts within the description, or within the body."""

    line: int
    bytes_arrived: int
    bytes_in_all: int


class Arrival(Struct, kw_only=True):
    """How one add-on reached one agent's model. For a skill it describes the catalog entry."""

    kind: AddonKind
    name: str
    delivery: ProbedDelivery
    reason: str = ""
    fix: str | None = None
    path: str
    """Relative to the project, or beginning with `~`, so that it means the same on another machine."""
    scope: str
    version: str | None = None
    """The digest of the text on disk, as history gives it: of a skill, its body."""
    entry_version: str | None = None
    """The digest of a skill's description."""
    chars: int | None = None
    share: float | None = None
    """Its part of the first request's characters, tool definitions included."""
    cut: Cut | None = None
    winner: str | None = None
    """In a name clash, the path of the copy that was sent."""
    looked_for: bool = True
    """False where only other agents are documented to look."""
    intended: bool = False
    """It falls short because a setting or its author asked for that."""
    command: str | None = None
    fired: bool | None = None
    exit_code: int | None = None

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.kind, self.name, self.path, self.command or ""


class Change(Struct):
    kind: AddonKind
    name: str
    path: str
    since: str
    """The version of the agent that is compared with."""
    before: ProbedDelivery
    after: ProbedDelivery


class Load(Struct):
    """A scripted activation. `delivery` describes the skill's body."""

    name: str
    delivery: ProbedDelivery
    reason: str
    path: str | None = None
    cut: Cut | None = None
    missing_files: list[str] = []


class Recheck(Struct):
    """Whether the agent's own transcript, read as history is, agrees with the request."""

    stage: Stage
    subject: str
    agrees: bool
    detail: str


class Probe(Struct, kw_only=True):
    """With an `error`, nothing was captured and every delivery is unknown."""

    agent: str
    version: str | None
    addons: list[Arrival]
    error: str | None = None
    isolated: bool
    backend: str
    project: str
    time: datetime
    seconds: float | None = None
    """The agent's own time, from start to exit."""
    asked_model: str | None = None
    model: str | None = None
    request_chars: int | None = None
    earlier_chars: int | None = None
    """The same at the probe before, with this version and model."""
    load: Load | None = None
    rechecks: list[Recheck] = []
    changes: list[Change] = []
    """What the agent's version before this one delivered otherwise, of add-ons whose text is the same."""
    problems: list[str] = []
    """What made `--check` or `--load` say no."""
    notes: list[str] = []
