"""The inputs from which a kind recognises its add-ons in a request: what to look for, and what one run sent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET, Struct

from heeded.agents.environment import UserEnvironment
from heeded.agents.request import FirstRequest, RequestReader
from heeded.model.addon import Addon
from heeded.model.probe_records import AddonDelivery, ProbedDelivery, TruncationPoint
from heeded.model.vocabulary import AddonKind
from heeded.util.digests import compute_version

DeliveryReasons = dict[ProbedDelivery, tuple[str, str | None]]


class ProbeSubject(Struct, frozen=True, kw_only=True, eq=False):
    """One add-on, as one agent is expected to see it."""

    addon: Addon
    name: str
    """What this agent calls it."""
    path: str
    """The path at which the agent could see it."""
    shown: str
    text: str = ""
    """A skill's description, a file's text, or the command of a hook or a server."""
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
    program_missing: bool = False
    """A server whose program is not on this machine at all."""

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


class RecordedFiring(NamedTuple):
    """One run of a hook's command. If it has no exit code, it had not finished when the agent did."""

    command: str
    event: str | None
    exit_code: int | None
    output: str


class RunFacts(Struct, frozen=True, kw_only=True):
    """What one run of the agent showed besides its requests."""

    output: str = ""
    firings: Sequence[RecordedFiring] | None = None
    """None if hooks were not recorded."""
    ran_command: bool = False
    finished: bool = True
    isolated: bool = True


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
