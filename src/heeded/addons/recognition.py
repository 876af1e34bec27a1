"""What the kinds share while they recognise add-ons in a request: what to look for, what one run sent, and the search
that finds how much of a text arrived, however the agent changed its layout.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

from msgspec import UNSET, Struct

from heeded.agents.environment import UserEnvironment
from heeded.agents.request import FirstRequest, RequestReader, count_common_prefix
from heeded.model.addon import Addon, SetupFault
from heeded.model.results import AddonDelivery, ProbedDelivery, TruncationPoint
from heeded.model.vocabulary import AddonKind
from heeded.util.digests import FRONT_MATTER, compute_version
from heeded.util.redaction import redact

DeliveryReasons = dict[ProbedDelivery, tuple[str, str | None]]

UNKNOWN_NEEDS = "unknown"
"""The `lacks` of a program that was not looked at."""

_MAX_ERROR_BYTES, _MAX_ERROR_CHARS = 8_000, 200
_PROGRAM_FAULTS = ("missing_program", "not_executable", "dead_path", "wrong_case")
_ERROR_LINE = re.compile(r"error\b|not found|denied|no such", re.IGNORECASE)
_BROKEN_PROGRAM = re.compile(r"(?m)^(?:Syntax|Indentation)Error\b(?!.*JSON)|: syntax error|bad interpreter|Exec format")
"""Errors that nothing which a probe lacks can cause."""


class ProbeSubject(Struct, frozen=True, kw_only=True, eq=False):
    """One add-on, as one agent is expected to see it."""

    addon: Addon
    name: str
    """What this agent calls it."""
    path: str
    """The path at which the agent could see it."""
    shown: str
    text: str = ""
    """A skill's or a subagent's description, a file's text, or the command of a hook or a server."""
    real_path: str | None = None
    """`path` with its links resolved."""
    body: str = ""
    command: str | None = None
    """A hook's command, as it is shown."""
    looked_for: bool = True
    intended: bool = False
    on_demand: bool = False
    """The agent reads it once it works on certain files."""
    needs_trust: bool = False
    more: str = ""
    """Text that the agent may append to a skill's description."""
    expected: bool = True
    """Whether the agent's documented rules say that it is read.

    This only breaks ties between add-ons that match a request equally well.
    """
    reasons: Mapping[ProbedDelivery, tuple[str, str | None]] = {}
    """The documented reason and fix for each kind of incomplete delivery."""
    remote: bool = False
    """A server that needs the network."""
    condition: str | None = None
    """A hook's `if`, which narrows the calls that it fires for."""
    fault_code: SetupFault | None = None
    """The mistake on disk because of which it is not expected."""
    lacks: str | None = UNKNOWN_NEEDS
    """What a hook or a server uses that a probe lacks. With None, it fails in a probe only if it also fails outside."""

    @classmethod
    def from_text(
        cls, kind: AddonKind, name: str, text: str, body: str = "", path: str | None = None
    ) -> "ProbeSubject":
        """Build the subject for a text that is in no agent's inventory, such as an import or a part of the prompt."""
        path = path or name
        return cls(addon=Addon(kind=kind, name=name, path=path), name=name, path=path, shown=path, text=text, body=body)

    @property
    def kind(self) -> AddonKind:
        return self.addon.kind

    @property
    def fault(self) -> str | None:
        """Why its file could not be read."""
        return self.addon.fault if self.addon.text is None else None

    @property
    def version(self) -> str:
        """The digest that history records for it. For a skill, that covers the body."""
        if self.kind == "subagent" and self.addon.version:
            return self.addon.version
        return compute_version(self.body if self.kind == "skill" else self.text)

    @property
    def real(self) -> str:
        return self.real_path or self.path

    @property
    def wordings(self) -> tuple[str, ...]:
        return (self.text, f"{self.text}{self.more}") if self.more else (self.text,)

    def build_delivery(self, delivery: ProbedDelivery, reason: str = "", **fields: Any) -> AddonDelivery:
        return AddonDelivery(
            kind=self.kind,
            name=self.name,
            delivery=delivery,
            reason=reason,
            path=self.shown,
            scope=self.addon.scope,
            version=self.version,
            entry_version=compute_version(self.text) if self.kind == "skill" else None,
            command=self.command,
            moment=self.addon.moment or UNSET,
            looked_for=self.looked_for,
            intended=self.intended and delivery != "full",
            **fields,
        )

    def build_explained_delivery(
        self, delivery: ProbedDelivery, seen: str, fix: str | None = None, **fields: Any
    ) -> AddonDelivery:
        """Build a delivery whose reason is what was observed, followed by the documented reason if there is one."""
        reason, documented_fix = self.reasons.get(delivery, ("", None))
        if delivery == "absent":
            seen, fields = "" if reason else seen, {"chars": 0, **fields}
        return self.build_delivery(delivery, f"{seen} {reason}".strip(), fix=documented_fix or fix, **fields)

    def build_failed_delivery(self, failure: str, errors: str, facts: "RunFacts", **fields: Any) -> AddonDelivery:
        """Judge a hook or a server whose program failed. `failure` is a clause, and `errors` is what it printed."""
        if self.fault_code in _PROGRAM_FAULTS:
            reason, fix = self.reasons["absent"]
            return self.build_delivery("absent", f"{failure}. {reason}", fix=fix, chars=0, **fields)
        lines = [line.strip() for line in redact(errors[-_MAX_ERROR_BYTES:]).splitlines() if line.strip()]
        telling = next((line for line in reversed(lines) if _ERROR_LINE.search(line)), lines[-1] if lines else "")
        seen = f'{failure}: "{telling[:_MAX_ERROR_CHARS]}".' if telling else f"{failure}."
        by_hand = "Run its command by hand to see whether it works there."
        if lack := facts.explain_failure(errors):
            return self.build_delivery("unknown", f"{seen} The probe lacks {lack}.", fix=by_hand, **fields)
        if self.lacks is None or (self.lacks != UNKNOWN_NEEDS and _BROKEN_PROGRAM.search(errors)):
            fix = "Run its command by hand, and correct what fails."
            return self.build_delivery("absent", seen, fix=fix, chars=0, **fields)
        return self.build_delivery("unknown", seen + self.describe_doubt(), fix=by_hand, **fields)

    def describe_doubt(self) -> str:
        """Return a sentence to append, if its program uses something that a probe lacks."""
        return "" if self.lacks in (None, UNKNOWN_NEEDS) else f" It uses {self.lacks}, so it may fail only in a probe."


class RecordedFiring(NamedTuple):
    """One run of a hook's command. If it has no exit code, it had not finished when the agent did."""

    command: str
    event: str | None
    exit_code: int | None
    output: str
    errors: str = ""


class ServerStart(NamedTuple):
    """What an MCP server did when it was started by itself."""

    tools: int | None
    """How many it listed, or None if it gave no list."""
    exit_code: int | None
    errors: str


class RunFacts(Struct, frozen=True, kw_only=True):
    """What one run of the agent showed besides its requests."""

    output: str = ""
    firings: Sequence[RecordedFiring] | None = None
    """None if hooks were not recorded."""
    ran_command: bool = False
    finished: bool = True
    isolated: bool = True
    explain_failure: Callable[[str], str | None] = lambda errors: None
    """Returns what the sandbox lacks, if a program's error output shows that it failed for want of that."""
    run_server: Callable[[ProbeSubject], ServerStart | None] = lambda server: None
    """Starts a server without the agent, which does not say why one failed. It returns None if it cannot."""


class CapturedRun(NamedTuple):
    """What one run of an agent sent to its model, with the reader for that agent's requests."""

    reader: RequestReader
    first: FirstRequest
    tool_chars: Mapping[str, int]
    """The size of each tool's definition in the first request."""
    read_context: Callable[[], str]
    """Returns the whole text of the first and the last request."""
    facts: RunFacts


def locate_truncation(text: str, offset: int) -> TruncationPoint:
    return TruncationPoint(text.count("\n", 0, offset) + 1, _count_bytes(text[:offset]), _count_bytes(text))


def format_truncation(cut: TruncationPoint) -> str:
    return f"in line {cut.line:,}, after {cut.bytes_arrived:,} of {cut.bytes_in_all:,} bytes"


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def shorten_paths(text: str, environment: UserEnvironment) -> str:
    return text.replace(f"{environment.project}/", "").replace(f"{environment.home}/", "~/")


def format_sentence(clause: str) -> str:
    """Turn a clause into a sentence. If it starts with the name of a setting, that keeps its letter case."""
    first = clause.partition(" ")[0]
    return f"{clause[:1].upper() + clause[1:] if first.isalpha() and first.islower() else clause}."


_REPLACED = re.compile(
    r"(?<!\S)@[\w~./][^\s`]*|\$ARGUMENTS(?:\[\d+\])?|\$\d\b|\$\{\w+\}|!`[^`\n]+`|^```!\n[^`]*^```"
    r"|\{\{args\}\}|[!@]\{[^{}\n]+\}",
    re.MULTILINE,
)
"""Imports, arguments, variables and commands, which an agent may replace with other text."""
_INVISIBLE_CHARACTERS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]+")
_LINE = re.compile(r".+")


class TextPiece(NamedTuple):
    start: int
    end: int
    text: str
    role: Literal["plain", "optional", "replaced"]


class TextMatch(NamedTuple):
    """How much of a text was found. `found` and `end` count visible characters only."""

    whole: bool
    found: int
    end: int
    cut: int
    """The offset in the original text of the first character that did not arrive."""


def strip_invisible(text: str) -> str:
    """Remove all whitespace, control characters and zero-width characters."""
    return _INVISIBLE_CHARACTERS.sub("", text)


def split_pieces(text: str) -> list[TextPiece]:
    """Split a text into the pieces to match. Front matter and comments are optional, since some agents strip them."""
    header = FRONT_MATTER.match(text)
    at = header.end() if header else 0
    pieces = [TextPiece(0, at, strip_invisible(text[:at]), "optional")]
    while (opened := text.find("<!--", at)) >= 0 and (closed := text.find("-->", opened)) >= 0:
        pieces += _iter_prose_pieces(text, at, opened)
        at = closed + len("-->")
        pieces.append(TextPiece(opened, at, strip_invisible(text[opened:at]), "optional"))
    pieces += _iter_prose_pieces(text, at, len(text))
    return [piece for piece in pieces if piece.text]


def _iter_prose_pieces(text: str, at: int, end: int) -> Iterator[TextPiece]:
    for token in (*_REPLACED.finditer(text, at, end), None):
        for line in _LINE.finditer(text, at, token.start() if token else end):
            yield TextPiece(line.start(), line.end(), strip_invisible(line[0]), "plain")
        if token:
            yield TextPiece(token.start(), token.end(), strip_invisible(token[0]), "replaced")
            at = token.end()


def match_text(text: str, pieces: list[TextPiece], sent: str, at: int = 0) -> TextMatch:
    """Match `text` against `sent` from the position `at`. `sent` must have passed through `strip_invisible`."""
    found, may_skip = 0, False
    for piece in pieces:
        start = at if sent.startswith(piece.text, at) else -1
        if start < 0 and may_skip and piece.role == "plain":
            start = sent.find(piece.text, at)
        if start >= 0:
            at, found = start + len(piece.text), found + len(piece.text)
            may_skip = piece.role == "replaced"
        elif piece.role == "replaced" and not (at < len(sent) and piece.text.startswith(sent[at:])):
            may_skip = True
        else:
            part = count_common_prefix(piece.text, sent[at : at + len(piece.text)])
            if piece.role == "plain" or (part and at + part == len(sent)):
                cut = piece.start + find_visible_offset(text[piece.start : piece.end], part)
                return TextMatch(False, found + part, at + part, cut)
    return TextMatch(True, found, at, len(text))


def search_text(text: str, sent: str) -> TextMatch:
    """Match `text` at the position in `sent` where the most of it is found.

    `sent` must have passed through `strip_invisible`.
    """
    pieces = split_pieces(text)
    pieces = pieces[next((index for index, piece in enumerate(pieces) if piece.role == "plain"), 0) :]
    best, at = TextMatch(False, 0, 0, 0), -1
    while pieces and not best.whole and (at := sent.find(pieces[0].text[:40], at + 1)) >= 0:
        best = max(best, match_text(text, pieces, sent, at))
    return best


def find_visible_offset(text: str, visible: int) -> int:
    """Return the offset in `text` of the first visible character after the first `visible` ones."""
    places = (index for index, character in enumerate(text) if strip_invisible(character))
    return next(islice(places, visible, None), len(text))
