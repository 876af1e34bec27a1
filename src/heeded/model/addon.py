"""An add-on: its identity, what is on disk, and how each agent sees it.

`heeded.addons.inventory` finds add-ons. Every other record about one holds an `Addon` or its `AddonId`.
"""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from heeded.model.edits import KeyPath, SetupEdit
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind

AddonScope = Literal["user", "project", "organisation", "plugin", "built-in"]

SetupFault = Literal[
    "unreadable",
    "wrong_shape",
    "unknown_key",
    "unknown_event",
    "dead_matcher",
    "missing_program",
    "not_executable",
    "misplaced",
    "wrong_case",
    "dead_path",
    "skipped_link",
    "dead_path_rule",
    "not_listed",
]
"""The kinds of mistake in a set-up. Each is the code of a finding."""

SkillFileDefect = Literal[
    "file_name_case",
    "not_utf8",
    "byte_order_mark",
    "no_front_matter",
    "unquoted_colon",
    "unquoted_brackets",
    "broken_yaml",
    "repeated_key",
    "no_name",
    "long_name",
    "name_punctuation",
    "no_description",
    "description_not_text",
    "long_description",
]


class AddonId(NamedTuple):
    """The identity of an add-on, which is the same on disk, in history and in a probe."""

    kind: AddonKind
    name: str
    place: str | None = None
    """An instruction file's path.

    It is None for the other kinds. Agents address those by name, and history does not always say which copy was
    offered, so all copies of a name are one add-on.
    """


NO_FIX_NEEDED = "nothing needs to change"
"""The fix of a rule that only says by which other file the same text arrives. Such a rule is no finding."""


class DeliveryRule(Struct, frozen=True):
    """A reason why an agent would send less than the whole add-on to the model, and the fix for it."""

    reason: str
    fix: str
    delivery: Literal["absent", "truncated", "name_only", "full"] = "absent"
    """It is `full` for a fault that leaves the add-on itself whole, such as an import that leads nowhere."""
    intended: bool = False
    """Whether the user or the add-on's author asked for this."""
    until_trusted: bool = False
    """Whether the rule stops applying once the user approves. A run started by heeded may give that approval itself."""
    code: SetupFault | None = None
    """The kind of mistake, if the rule applies because of one."""
    source: Path | None = None
    """The file that has the mistake, if that may not be the add-on's own."""
    keys: KeyPath = ()
    line: int | None = None
    """Where the mistake is in that file. In a settings file, `keys` are enough."""
    repair: tuple[SetupEdit, ...] = ()
    """The edits that `heeded fix` makes. It is empty unless there is exactly one right answer."""
    is_guess: bool = False
    """Whether heeded cannot be sure of the mistake, which makes it a note."""
    is_side_effect: bool = False
    """Whether the mistake is in another entry, with which this add-on fails."""
    drops_others: bool = False
    """Whether the agent drops more than the faulty entry."""
    stops_agent: bool = False
    """Whether the agent refuses to start because of the mistake."""


class AddonReader(Struct, frozen=True, kw_only=True):
    """How one agent sees an add-on that is in a place where it looks."""

    name: str
    """What this agent calls it."""
    path: str
    """Where this agent finds it, which may be a link."""
    precedence: int
    """Its rank among this agent's add-ons of the same kind.

    The lowest wins a name clash, and the lowest instruction file loads first.
    """
    on_demand: bool = False
    """It loads only when the agent works on certain files, so it is not in the first request."""
    rule: DeliveryRule | None = None
    """Why this agent is expected to skip or truncate it. The catalog's size budget is not considered here."""
    shadowed_by: str | None = None
    """The path of the copy that wins the name clash."""
    faults: tuple[DeliveryRule, ...] = ()
    """Every rule that has a `code`. An add-on can have several mistakes, and `rule` is only the one that decides."""

    def is_withheld(self) -> bool:
        """Return whether the model gets nothing of it, even after the user trusts the folder."""
        return bool(self.rule and self.rule.delivery == "absent" and not self.rule.until_trusted)


class Addon(Struct, kw_only=True):
    """One add-on on disk."""

    kind: AddonKind
    name: str
    """For a hook, the script or program that it runs."""
    path: str
    """Its own file, a plugin's folder, or the settings file that defines a server or hook."""
    place: str | None = None
    """See `AddonId.place`."""
    scope: AddonScope = "project"
    plugin: str | None = None
    is_published: bool = False
    """Whether it is a plugin, or a part of one, that a repository offers to others. It need not be installed."""
    keys: KeyPath = ()
    """Where a server or hook stands in its settings file."""
    description: str = ""
    """As it is written. Redact it before showing it."""
    text: str | None = None
    """The whole file, for an add-on that has a file of its own."""
    version: str | None = None
    """The digest that history records for this text or command."""
    modified: float = 0
    """When its file last changed, in seconds since the epoch. It is 0 if that is unknown."""
    command: str | None = None
    """The command line or address of a server or hook, with secrets redacted."""
    transport: str | None = None
    """`stdio`, `http` or `sse` for a server, and the type of a hook."""
    event: str | None = None
    matcher: str | None = None
    message_digest: str | None = None
    """The digest of a hook's status message, which Claude Code records in place of its command."""
    imported_by: str | None = None
    fault: str | None = None
    """Why the file, or a skill's front matter, could not be read."""
    fault_line: int = 1
    defects: list[SkillFileDefect] = []
    """The defects of a SKILL.md that some agent's parser cannot handle."""
    readers: dict[str, AddonReader] = {}
    """The agents that look for it, by name."""

    @property
    def id(self) -> AddonId:
        return AddonId(self.kind, self.name, self.place)

    @property
    def moment(self) -> str | None:
        """When a hook fires, as `EVENT` or `EVENT:MATCHER`."""
        return f"{self.event}:{self.matcher}" if self.matcher else self.event

    @property
    def is_skill_folder(self) -> bool:
        """Whether it is a folder with a SKILL.md. A slash command is a skill too, but is a single file."""
        folder, name = os.path.split(self.path)
        is_command = name != SKILL_FILE and folder.endswith(("/commands", "/command"))
        return self.kind == "skill" and name.lower() == SKILL_FILE.lower() and not is_command

    def list_copies(self) -> list["AddonCopy"]:
        return [AddonCopy(self, agent) for agent in self.readers]


class AddonCopy(NamedTuple):
    """An add-on as one agent has it. The name and the path are that agent's."""

    addon: Addon
    agent: str

    @property
    def reader(self) -> AddonReader:
        return self.addon.readers[self.agent]

    @property
    def id(self) -> AddonId:
        return AddonId(self.addon.kind, self.name, self.addon.place)

    @property
    def name(self) -> str:
        return self.reader.name

    @property
    def path(self) -> str:
        return self.reader.path

    @property
    def description(self) -> str:
        """The description for display, with secrets redacted."""
        from heeded.util.redaction import redact

        return redact(self.addon.description)
