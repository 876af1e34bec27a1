"""The record of each call through a gateway, and the log file that stores those records."""

import os
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from heeded.agents.launch import ApiFormatName
from heeded.util.atomic_writes import open_private
from heeded.util.errors import HeededError

GatewayCallEnding = Literal[
    "completed", "refused", "quota", "rate_limited", "error", "dropped", "unreachable", "abandoned"
]


class GatewayTokens(Struct, frozen=True):
    """A call's token counts, with None for unreported.

    `input` excludes both cache fields, and `output` includes `reasoning`.
    """

    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None
    reasoning: int | None = None
    cache_write_1h: int | None = None
    """The part of `cache_write` that is kept for an hour, at a higher price."""


class RateLimitWindow(Struct, frozen=True):
    """A period over which the provider limits a subscription."""

    name: str
    used: float | None
    """The fraction of the allowance that is used, where 1 is all of it."""
    minutes: int | None
    resets: datetime | None
    spent: bool


class GatewayCall(Struct, frozen=True, kw_only=True):
    """The record of one call through a gateway."""

    id: str
    """An id that the gateway assigns."""
    began: datetime
    method: str
    path: str
    """The request's path, without the query."""
    kind: Literal["generate", "count", "service"] | None = None
    """None for a request that matched no route."""
    dialect: ApiFormatName | None = None
    """The API format. Stored logs have it under this name."""
    model: str | None = None
    effort: str | None = None
    stream: bool | None = None
    offers_tools: bool | None = None
    """Whether the request offers tools. The known agents offer none in side requests, such as one for a title."""
    provider_tools: tuple[str, ...] = ()
    """Tools on offer that run at the provider, such as its web search. Whether one was used is not known."""
    ending: GatewayCallEnding | None = None
    """None while under way, or if the gateway was killed before the end."""
    status: int | None = None
    error_code: str | None = None
    message: str | None = None
    """An explanation for people to read. No decision depends on it."""
    response_id: str | None = None
    model_answered: str | None = None
    effort_answered: str | None = None
    stop_reason: str | None = None
    usage: GatewayTokens = GatewayTokens()
    retry_after: float | None = None
    windows: tuple[RateLimitWindow, ...] = ()
    cache_signs: tuple[str, ...] = ()
    """Why it seems that a response cache answered, and not the model."""
    first_byte_seconds: float | None = None
    seconds: float | None = None
    request_tokens: int = 0
    """Estimated from the request's size."""
    output_limit: int | None = None
    """The most tokens that the request allows its answers. None if it states no limit."""
    from_subagent: bool = False
    """Whether a header marks the call as a subagent's. Not every agent sends one."""
    scripted: bool = False
    extra_usage: bool = False
    """Whether the call was billed beyond a subscription's allowance."""
    web_searches: int = 0
    tier: dict[str, str] = {}
    """The answer's `service_tier` and `speed`, which change the price."""


class GatewayCallLog:
    """A JSON Lines log of calls.

    The whole record is written on admission, when input usage is reported, and at the end.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._file = open(path, "ab", opener=open_private)  # noqa: SIM115
            # A killed writer may have left half a line.
            self._file.write(b"\n" if self._file.tell() else b"")
        except OSError as error:
            raise HeededError(f"Cannot write the gateway's log {path}: {error.strerror}. Check its folder.") from None

    def write(self, call: GatewayCall) -> None:
        self._file.write(msgspec.json.encode(call) + b"\n")
        self._file.flush()
        if call.ending is None and call.status is None:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())


def read_calls(path: Path) -> list[GatewayCall]:
    """Read a log, and return the last record of each call, in order of arrival."""
    calls: dict[str, GatewayCall] = {}
    with path.open("rb") as lines:
        for line in lines:
            try:
                call = msgspec.json.decode(line, type=GatewayCall)
            except msgspec.DecodeError:
                continue  # A truncated first record was never forwarded; a truncated last one leaves the call open.
            calls[call.id] = call
    return list(calls.values())
