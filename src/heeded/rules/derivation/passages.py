"""The pieces that a Markdown text is split into, each with the context that it is read in."""

from typing import Literal

from msgspec import Struct, field

Polarity = Literal["do", "dont"]

MAX_OUTLINE_COMMANDS = 300


class CodeLine(Struct, frozen=True):
    line: int
    text: str
    comment: str
    """The comment at its end."""
    caption: str
    """The comment line above its group of lines."""
    polarity: Polarity | None
    """Whether a comment or the lead-in marks it as a right or a wrong example."""


class CodeBlock(Struct, frozen=True):
    line: int
    end_line: int
    language: str
    is_shell: bool
    lines: list[CodeLine]
    """Its lines without blank lines and comments. In a shell block, continued lines are joined."""


class TableCell(Struct, frozen=True):
    column: str
    text: str
    polarity: Polarity | None


class Outline(Struct, eq=False):
    """What the whole text says that bears on each of its passages."""

    is_skill: bool = False
    title: str | None = None
    """The top heading that it opens with."""
    lowered: str = ""
    """The whole text in lower case."""
    shown_commands: list[str] = []
    """The commands in its code blocks that are not marked as wrong, up to `MAX_OUTLINE_COMMANDS`."""
    named_commands: list[str] = []
    """The commands in its sentences that forbid nothing."""


class Passage(Struct, kw_only=True, eq=False):
    """A sentence, a heading, a table row, or a command in a code block."""

    kind: Literal["sentence", "heading", "row", "command"]
    line: int
    end_line: int
    quote: str
    """Its Markdown source."""
    text: str
    """Its words, with code spans kept in single backticks, and without emphasis and link targets."""
    label: str = ""
    """The emphasised words that open it, as in "**Tests**: run them". A command's label is its comment."""
    body: str = ""
    """`text` without the label, and without opening signs and words such as "IMPORTANT:"."""
    links: list[str] = []
    headings: tuple[str, ...] = ()
    """The headings above it, outermost first."""
    lead_ins: "tuple[Passage, ...]" = ()
    """The parent items and introducing sentences above it, outermost first."""
    polarity: Polarity | None = None
    """What its own sign, or else the nearest lead-in or heading such as "Never:", makes of it."""
    is_item: bool = False
    is_numbered: bool = False
    is_checkbox: bool = False
    cells: list[TableCell] = []
    paragraph: "list[Passage]" = []
    """The sentences of its paragraph, itself included."""
    next_item: "Passage | None" = None
    """The first sentence of the next item in its list."""
    first_step: "Passage | None" = None
    """The sentence that opens its numbered list, if that is an earlier item."""
    children: "list[Passage]" = []
    """The sentences, rows and commands whose nearest lead-in it is, or that stand directly under it as a heading."""
    blocks: list[CodeBlock] = []
    """The code blocks that directly follow it."""
    exceptions: list[str] = []
    """The exceptions to it: its own "unless ..." clause, and sentences after it such as "Exception: ..."."""
    outline: Outline = field(default_factory=Outline)

    def __repr__(self) -> str:
        return f"Passage({self.line}, {self.text!r})"

    @property
    def context(self) -> list[str]:
        """What it inherits conditions and scope from, nearest first: its label, lead-ins and headings."""
        own = [self.label] if self.label else []
        return [*own, *(each.text for each in reversed(self.lead_ins)), *reversed(self.headings)]

    @property
    def preceding(self) -> "list[Passage]":
        return self.paragraph[: self.paragraph.index(self)] if self.paragraph else []

    @property
    def following(self) -> "list[Passage]":
        return self.paragraph[self.paragraph.index(self) + 1 :] if self.paragraph else []
