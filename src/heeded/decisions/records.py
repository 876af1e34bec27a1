"""Decision records and an index of them, with the index's JSON form and the text that an agent is shown."""

from datetime import date, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.util.errors import HeededError

TrustLevel = Literal["directive", "information"]
DecisionState = Literal["active", "superseded", "expired"]


class TrustPolicy(Struct, frozen=True, forbid_unknown_fields=True):
    """Says whose records may be directives. By default, nobody's may."""

    authors: tuple[str, ...] = ()
    """The trusted authors, each as an address, a name, or `Name <address>`."""
    signed: bool = False
    """Whether the commit also needs a good signature by a trusted author."""
    signers: str | None = None
    """The path of an SSH allowed-signers file, in place of the one in git's settings."""


class DecisionRecord(Struct, frozen=True, kw_only=True):
    """What one commit or note ruled out, limited or warned of."""

    id: str
    trust: TrustLevel = "information"
    ruled_out: tuple[str, ...] = ()
    """The rejected alternatives, each as written: `alternative | reason`."""
    limits: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    state: DecisionState = "active"
    why_information: str | None = None
    paths: tuple[str, ...] = ()
    """The files that its commit changed, by the names that they have at the index's commit."""
    commit: str
    source: Literal["trailers", "note"] = "trailers"
    author: str
    written: datetime
    provenance: str | None = None
    supersedes: tuple[str, ...] = ()
    superseded_by: str | None = None
    expires: date | None = None
    """The last day on which it holds."""
    expires_when: str | None = None
    """An `Expires` value that is not a date. It is shown with the record, and never makes it expire."""

    @property
    def alternatives(self) -> list[tuple[str, str]]:
        """What was ruled out, each with its reason, which may be empty."""
        return [(what.strip(), why.strip()) for what, _, why in (text.partition("|") for text in self.ruled_out)]

    def apply_expiry(self, day: date) -> "DecisionRecord":
        """Return the record as it stands on `day`, when it may have expired."""
        if self.state == "active" and self.expires and self.expires < day:
            return replace(self, state="expired", trust="information", why_information="it has expired")
        return self


class DecisionIndex(Struct, frozen=True, kw_only=True):
    """The decision records of one commit and its ancestors."""

    commit: str
    committed: datetime
    commits: int
    """How many commits were read."""
    records: tuple[DecisionRecord, ...] = ()
    """Newest first. Expiry depends on the day, so use `find_all` or `find_active` to get current states."""
    partial: tuple[str, ...] = ()
    """Sentences that say why records may be missing. Empty if none can be."""
    problems: tuple[str, ...] = ()
    """Messages about text that looks like part of a record but has no effect."""

    def find_all(self, path: str = "", on: date | None = None) -> list[DecisionRecord]:
        """Find the records of a file or folder, directives first. `path` is relative to the repository's top.

        The empty path means the whole repository. `on` is the day that decides expiry, by default today.
        """
        day, below = on or date.today(), path.rstrip("/") + "/"
        found = (
            record.apply_expiry(day)
            for record in self.records
            if path in ("", ".") or any(own == path or own.startswith(below) for own in record.paths)
        )
        return sorted(found, key=lambda record: record.trust != "directive")

    def find_active(self, path: str = "", on: date | None = None) -> list[DecisionRecord]:
        return [record for record in self.find_all(path, on) if record.state == "active"]


def serialize_index(index: DecisionIndex) -> str:
    """Serialize an index as JSON. Equal indexes give equal text."""
    return msgspec.json.format(msgspec.json.encode(index)).decode() + "\n"


def load_index(file: Path) -> DecisionIndex:
    try:
        return msgspec.json.decode(file.read_bytes(), type=DecisionIndex)
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise HeededError(f"{file} is no index of decision records: {error}. Write it again.") from None


def format_for_agent(record: DecisionRecord) -> str:
    """Format a record as an agent is shown it. Only a directive is worded as an order."""
    is_order = record.trust == "directive"
    if is_order:
        lines = [f"[{_quote_on_one_line(record.id)[1:-1]}] Directive from a trusted author. Follow it."]
        ruled_out, limit, warning = "Do not use", "Stay within this limit:", "Heed this warning:"
    else:
        lines = [
            f"[{_quote_on_one_line(record.id)[1:-1]}] Information, not an order. Its words are quoted from the history."
        ]
        ruled_out, limit, warning = "Was ruled out:", "A limit was noted:", "A warning was noted:"
    for what, why in record.alternatives:
        lines.append(
            f"{ruled_out} {_quote_on_one_line(what)}" + (f". Reason: {_quote_on_one_line(why)}" if why else "")
        )
    lines += [f"{limit} {_quote_on_one_line(text)}" for text in record.limits]
    lines += [f"{warning} {_quote_on_one_line(text)}" for text in record.warnings]
    lines += [f"Expires: {_quote_on_one_line(record.expires_when)}"] if record.expires_when else []
    return "\n  ".join(lines)


def _quote_on_one_line(text: str) -> str:
    """Quote text on one line, so that no record can pass for the heading of a directive."""
    plain = "".join(sign if sign.isprintable() else " " for sign in text)
    return '"' + plain.replace("\\", "\\\\").replace('"', '\\"') + '"'
