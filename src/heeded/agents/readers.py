"""The three kinds of reader: for files, hook payloads and telemetry.

An agent has one module for each kind of source, which defines its reader as `READER`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from heeded.agents.jsonl import read_line_number
from heeded.agents.reading import SourceReading
from heeded.model.events import ActorEvents


class FileReader(Struct, frozen=True, kw_only=True):
    """The reader in `transcript.py`, `stream.py` or `trace.py`. A file is read in full each time it changes."""

    read: Callable[[str, SourceReading], None]
    recognises: Callable[[str, bytes], bool]
    """Returns whether a file is of this kind and agent, given its path and its first 256 KiB.

    `heeded import` calls this.
    """
    quote: Callable[[bytes], str] = lambda record: ""
    """Returns the text of the prompt or reply in a record."""
    record: Callable[[str, int], bytes] = read_line_number
    """Returns the record that a locator's source and line point to."""


class HookPayload(Struct):
    """The input that an agent passed to one hook.

    `time` and `event` are known only if heeded's own hook received it.
    """

    line: int
    body: bytes
    time: float | None = None
    event: str | None = None


class HookReader(Struct, frozen=True, kw_only=True):
    """The reader in `hooks.py`.

    Payloads arrive one at a time over any number of scans, so an actor's events are its only state.
    """

    read: Callable[[HookPayload, SourceReading], ActorEvents | None]
    """Reads one payload, and returns the events of the actor that it belongs to."""
    events: tuple[str, ...]
    """The agent's events that `hooks install` subscribes to."""


class TelemetrySignal(Struct, kw_only=True):
    """One OTLP log record or span. A span's events follow it as signals whose `parent` is that span."""

    line: int
    kind: Literal["log", "span", "event"]
    name: str
    time: float | None
    attributes: Mapping[str, Any]
    resource: Mapping[str, Any]
    end: float | None = None
    trace: str = ""
    span: str = ""
    parent: str = ""
    failed: bool = False


class TelemetryReader(Struct, frozen=True, kw_only=True):
    """The reader in `telemetry.py`.

    Requests may arrive in any order and may repeat. Events are later sorted by time, and duplicates are dropped.
    """

    claims: Callable[[Mapping[str, Any]], bool]
    """Returns whether a resource with these attributes is this agent."""
    read: Callable[[Sequence[TelemetrySignal], SourceReading], None]
    """Reads the signals of one request that `claims` accepted."""
