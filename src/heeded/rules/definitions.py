"""Rules as they are written, and the lines of an add-on that they stand for. This module is cheap to import."""

from typing import Literal

from msgspec import Struct, field

TextPart = Literal[
    "added",
    "code",
    "comments",
    "strings",
    "uncommented",
    "removed",
    "file",
    "path",
    "name",
    "arguments",
    "line",
    "output",
    "folder",
    "message",
    "subject",
    "body",
    "trailers",
    "branch",
    "title",
    "text",
]


class StepDefinition(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A step with conditions. `has` and `lacks` are patterns for a `part` of what was done."""

    do: str
    has: str | None = None
    lacks: str | None = None
    part: TextPart | None = field(default=None, name="in")
    exceptions: "StepChoices | None" = field(default=None, name="except")


StepChoices = str | StepDefinition | list[str | StepDefinition]


class RuleDefinition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A rule as it is written in a rules file."""

    id: str
    quote: str | None = None
    must: StepChoices | None = None
    must_not: StepChoices | None = None
    before: StepChoices | None = None
    after: StepChoices | None = None
    when: StepChoices | None = None
    unless: StepChoices | None = None
    applies: StepChoices | None = None
    within: Literal["turn", "session"] = "turn"
    reading: str | None = None
    """What the rule demands in plain words, shown in place of its steps."""
    draft: bool = False
    off: bool = False


class OrderLine(Struct, kw_only=True):
    """A sentence, list item, table row or command that gives an order, with the rules that its wording settles."""

    line: int
    end_line: int
    text: str
    section: str = ""
    """The nearest heading above it."""
    rules: list[RuleDefinition] = []
