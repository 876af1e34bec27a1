"""Normalised facts, in the form that the store keeps: structure, never content.

Events are stored as arrays under their tags. To stay readable by later releases, a class keeps its tag
and field order, and a new field goes last with a default.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from heeded.evidence.versions import digest
from heeded.evidence.vocabulary import (
    MAIN,
    AddonKind,
    AttemptStatus,
    Channel,
    Delivery,
    Ending,
    Grade,
    HookStatus,
    Provenance,
    Stage,
    Trigger,
)

SKILL_FILE = "SKILL.md"


class Entry(Struct, array_like=True, frozen=True, gc=False):
    """One add-on in a listing. `version` is the digest of its description."""

    name: str
    delivery: Delivery
    chars: int
    version: str | None = None
    folder: str | None = None


def listing_digest(entries: Sequence[Entry], kind: AddonKind | None = None) -> str:
    """Digest a listing, with or without its kind. Stores and bundles hold the result, so the text must not change."""
    items = ", ".join(
        f"Entry(name={entry.name!r}, delivery={entry.delivery!r}, chars={entry.chars!r}, "
        f"version={entry.version!r}, folder={entry.folder!r})"
        for entry in entries
    )
    if kind:
        return digest(f"({kind!r}, [{items}])")
    return digest(f"({items},)" if len(entries) == 1 else f"({items})")


class Cause(Struct, array_like=True, gc=False):
    """What led to a use, and the line at which it did. Only an add-on's first use in a turn has one."""

    provenance: Provenance
    grade: Grade
    line: int | None = None
    time: float | None = None
    by: str | None = None


class _Event(Struct, array_like=True, gc=False):
    line: int
    time: float | None


class Prompt(_Event, tag="Prompt"):
    """A turn begins. A copy of it in another source has the same `key`."""

    key: str


class TurnEnd(_Event, tag="TurnEnd"):
    ending: Ending
    tool_calls: int = 0


class Usage(_Event, tag="Usage"):
    """One model response. `input` excludes both cache fields, and `output` includes reasoning."""

    key: str
    input: int
    cache_read: int
    cache_write: int
    output: int
    model: str | None = None
    running_total: bool = False
    """The figures are the session's so far, and only the last of them count."""
    skill: str = ""
    """The one to which the agent itself credits the response. It decides nothing about runs."""


class Compaction(_Event, tag="Compaction"):
    pass


class Offer(_Event, tag="Offer"):
    """A listing shown to the model. It adds to the earlier ones unless it `replaces` them."""

    kind: AddonKind
    digest: str
    entries: tuple[Entry, ...]
    replaces: bool = False


class Typed(_Event, tag="Typed"):
    """The user typed a command for which no skill was loaded here."""

    name: str


class Activation(_Event, tag="Activation"):
    """A request for a skill by name. A `delegated` skill runs in a subagent."""

    name: str
    trigger: Trigger
    status: AttemptStatus = "ok"
    call: str | None = None
    unknown: bool = False
    delegated: bool = False
    certain: bool = True
    """False when the name was typed, and the source does not say whether it matched a skill."""
    cause: Cause | None = None


class Loaded(_Event, tag="Loaded"):
    """A skill's instructions entered the context. They are `carried` when repeated after compaction."""

    name: str | None
    folder: str | None
    version: str | None
    chars: int | None
    carried: bool = False
    cause: Cause | None = None


class Use(_Event, tag="Use"):
    """One attempt at a file in a skill's folder. It is not `certain` when its own result was not recorded.

    A source that names the skill and not its place gives the name as `folder`.
    """

    folder: str
    path: str
    action: Literal["read", "executed"]
    status: AttemptStatus
    call: str | None = None
    end_line: int | None = None
    exit_code: int | None = None
    missing: bool = False
    certain: bool = True
    version: str | None = None
    chars: int | None = None
    cause: Cause | None = None
    silenced: bool = False
    """The command line threw its error messages away."""


class Written(_Event, tag="Written"):
    path: str
    call: str | None = None


class McpCall(_Event, tag="McpCall"):
    server: str
    tool: str
    status: AttemptStatus
    call: str | None = None
    end_line: int | None = None
    cause: Cause | None = None


class ToolRun(McpCall, tag="ToolRun"):
    """One start of a declared command-line tool, whose name is both `server` and `tool`."""

    exit_code: int | None = None
    certain: bool = True


class ServerFailure(_Event, tag="ServerFailure"):
    """An MCP server did not connect."""

    server: str


class Instructions(_Event, tag="Instructions"):
    """An instruction file entered the context."""

    path: str
    version: str
    chars: int


class HookRun(_Event, tag="HookRun"):
    """One firing. `moment` is the agent's event with its matcher; `chars` is the context that it added."""

    name: str
    version: str | None
    moment: str
    status: HookStatus = "fired"
    call: str | None = None
    exit_code: int | None = None
    chars: int = 0


class Attempt(_Event, tag="Attempt"):
    """The agent ran with an attempt token in its environment."""

    digest: str


class Progress(_Event, tag="Progress"):
    """A step that a feed tells apart from what gives it meaning. `chain/loose_ends.py` ties them together.

    `key` is a tool call's id, and `cwd` the folder in which a command that changes it began. `skill` is the one to
    which the agent credits a request, or which it saw a call reach.
    """

    kind: Literal["session", "request", "reply", "call", "result", "skill"]
    key: str = ""
    cwd: str | None = None
    skill: str = ""


class Mention(_Event, tag="Mention"):
    """The prompt holds what may be a skill's name. It may as well be the user's own word, so its digest is kept."""

    digest: str


Event = (
    Prompt
    | TurnEnd
    | Usage
    | Compaction
    | Offer
    | Typed
    | Activation
    | Loaded
    | Use
    | Written
    | McpCall
    | ServerFailure
    | Instructions
    | HookRun
    | Attempt
    | Progress
    | Mention
    | ToolRun
)

_USES = frozenset((Activation, Loaded, Use, McpCall, ToolRun))


def uses_an_addon(events: Iterable[Event]) -> bool:
    return not _USES.isdisjoint(map(type, events))


class Track(Struct, eq=False):
    """What one source holds about one actor."""

    session: str
    actor: str = MAIN
    project: str | None = None
    agent_version: str | None = None
    started: float | None = None
    ended: float | None = None
    has_messages: bool = False
    copied_until: int = 0
    """The last line that the source itself marks as a copy of another actor's history."""
    continued: bool = False
    """The actor's context began before this source, which therefore cannot show all that was loaded."""
    housekeeping: bool = False
    """Model calls that the agent makes for itself, such as compaction. They cost tokens and are no subagent."""
    channel: Channel = "transcript"
    blind: tuple[Stage, ...] = ()
    """The stages that this source cannot show."""
    host: str | None = None
    """The alias of the machine whose clock gave the times, or nothing for this one."""
    unordered: bool = False
    """Spans come in any order and may repeat, so only their times place them."""
    events: list[Event] = []
    stamp: str | None = None
    """In a source of many sessions, what changes whenever this session does. It spares a scan the others."""
