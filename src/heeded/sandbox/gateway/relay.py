"""The call handling that both gateways share.

Each call is validated, logged, forwarded, metered and settled exactly once. API keys are removed from the response.

When a stream breaks partway, Gemini CLI ends its run, and the other four agents ask again.
"""

import json
import re
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import Self
from urllib.parse import quote

from msgspec.structs import replace

from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.api_formats.conversation import ApiFailure
from heeded.sandbox.gateway.calls import GatewayCall, GatewayCallEnding, GatewayCallLog
from heeded.sandbox.gateway.meter import MAX_RECORDED_CHARS, ResponseMeter
from heeded.sandbox.gateway.routes import RequestRefusedError, require_plain_request
from heeded.sandbox.gateway.upstream import UpstreamClient, UpstreamConnectionError, UpstreamResponse
from heeded.sandbox.http_server import HttpConnection, LocalHttpServer

_KEY_PLACEHOLDER = b"[key]"
_SHORTEST_SECRET = 8
# A provider may name a wrong key by its two ends.
_MASKED_KEY = re.compile(rb"(?<![\w-])[\w-]{3,}+\*{3,}+[\w-]{2,}")


class KeyScrubber:
    """Replaces API keys in data with a placeholder.

    A key too short to be a secret, as used with local servers, is left alone, because it would match ordinary words.
    """

    def __init__(self, *keys: str | None) -> None:
        secret = [key for key in keys if key and len(key) >= _SHORTEST_SECRET]
        spellings = {
            form
            for key in secret
            for form in (key, quote(key, safe=""), json.dumps(key)[1:-1], key.replace("/", r"\/"))
        }
        self._forms = sorted((form.encode() for form in spellings), key=len, reverse=True)

    def scrub_bytes(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, _KEY_PLACEHOLDER)
        return data

    def scrub_text(self, text: str) -> str:
        return self.scrub_bytes(text.encode(errors="replace")).decode()

    def scrub_error(self, data: bytes) -> bytes:
        """Scrub an error response, including a key that the provider has partly masked."""
        return _MASKED_KEY.sub(_KEY_PLACEHOLDER, self.scrub_bytes(data))

    def scrub_stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Scrub a stream, delaying only trailing bytes that could begin a key.

        A complete event never ends in such bytes.
        """
        held = b""
        for chunk in chunks:
            data = self.scrub_bytes(held + chunk)
            cut = min((_find_partial_key(form, data) for form in self._forms), default=len(data))
            held = data[cut:]
            if cut:
                yield data[:cut]
        if held:
            yield held


def _find_partial_key(form: bytes, data: bytes) -> int:
    at = data.find(form[:1], max(0, len(data) - len(form)))
    while at >= 0 and not form.startswith(data[at:]):
        at = data.find(form[:1], at + 1)
    return len(data) if at < 0 else at


class AdmissionPending(Enum):
    WAIT = "wait"


AdmissionDecision = str | AdmissionPending | None
"""The reason to refuse a call, `WAIT` to be asked again shortly, or None to forward it."""
AdmitCallback = Callable[[GatewayCall], AdmissionDecision]
SettleCallback = Callable[[GatewayCall], object]
UpstreamSender = Callable[[], AbstractContextManager[UpstreamResponse]]

MAX_CALLS = 100_000
_MAX_ERROR_CHUNKS = 1024
_SHORTEST_UNIQUE_ID = 20  # Local servers reuse short ones.
_ADMISSION_POLL_SECONDS = 0.05
_BYTES_PER_TOKEN = 4
_MEDIA = re.compile(rb'(?:base64,|"data": ?")[A-Za-z0-9+/=\\]{8000,}')
_MEDIA_TOKENS = 2000
_SUBAGENT_HEADERS = ("x-claude-code-agent-id", "x-codex-parent-thread-id", "x-openai-subagent", "x-parent-session-id")
_DROPPED_RESPONSE_HEADERS = re.compile(
    r"connection|keep-alive|transfer-encoding|content-(length|encoding)|trailer|upgrade|alt-svc|proxy-.*|set-cookie"
    r"|authorization|.*api-key|openai-(organization|project)|anthropic-organization-id"
)


def estimate_tokens(body: bytes) -> int:
    """Estimate a request's tokens from its size. An image counts as a fixed amount, since its bytes say little."""
    text, images = _MEDIA.subn(b"", body)
    return len(text) // _BYTES_PER_TOKEN + images * _MEDIA_TOKENS


def flag_repeated_response(call: GatewayCall, seen: set[str]) -> GatewayCall:
    """Add a sign of a response cache if the answer's id is among those `seen`, and otherwise add the id to them."""
    if call.response_id in seen:
        return replace(call, cache_signs=(*call.cache_signs, "repeated response id"))
    if call.response_id and len(call.response_id) >= _SHORTEST_UNIQUE_ID:
        seen.add(call.response_id)
    return call


class TrackedCall:
    """A call's record so far, with the meter and the times that will complete it."""

    def __init__(self, call: GatewayCall) -> None:
        self.call = call
        self.meter: ResponseMeter | None = None
        self.began = time.monotonic()
        self.first_byte: float | None = None
        self.is_waiting = False
        """Whether the call is waiting for admission, and has not been forwarded."""


class BaseGateway(ABC):
    """The base class of both gateways. A subclass decides where each request goes."""

    def __init__(
        self,
        at: Path | int,
        remote: UpstreamClient | None,
        scrubber: KeyScrubber,
        log: Path | None,
        admit: AdmitCallback | None,
        settle: SettleCallback | None,
    ) -> None:
        self._remote, self._scrubber, self._admit, self._settle = remote, scrubber, admit, settle
        self._tracked: list[TrackedCall] = []
        self._response_ids: set[str] = set()
        self._lock = threading.RLock()
        self._error: Exception | None = None
        self._log = GatewayCallLog(log) if log else None
        self._listener = LocalHttpServer("The gateway", at, self._handle_request)

    @property
    def url(self) -> str:
        return self._listener.url

    @property
    def calls(self) -> list[GatewayCall]:
        """In order of arrival. After the `with` block, each has an ending."""
        return [tracked.call for tracked in self._tracked]

    def __enter__(self) -> Self:
        self._listener.__enter__()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._listener.closing.set()
        with self._lock:
            for tracked in self._tracked:
                if tracked.is_waiting:
                    self._finish_call(tracked, "refused", "The gateway closed before the call was let in.")
                else:
                    self._finish_call(tracked, "abandoned", "The gateway closed before the answer ended.")
        self._listener.__exit__()
        if self._remote:
            self._remote.close()
        if self._log:
            self._log.close()
        if self._error and kind is None:
            raise self._error

    @abstractmethod
    def _route_request(self, tracked: TrackedCall, agent: HttpConnection, body: bytes) -> UpstreamSender:
        """Fill in the call's record and return a function that forwards it, or raise `RequestRefusedError`."""

    def _update_call(self, tracked: TrackedCall, **fields: object) -> None:
        with self._lock:
            tracked.call = replace(tracked.call, **fields)

    def _sanitize(self, text: str) -> str:
        return self._scrubber.scrub_text(text)[:MAX_RECORDED_CHARS]

    def _handle_request(self, agent: HttpConnection) -> None:
        self._handle_call(agent, agent.read_body())

    def _handle_call(self, agent: HttpConnection, body: bytes | ApiFailure) -> None:
        method, path = self._sanitize(agent.command), self._sanitize(re.split("[?#]", agent.target)[0])
        tracked = TrackedCall(GatewayCall(id=secrets.token_hex(8), began=datetime.now(UTC), method=method, path=path))
        with self._lock:
            if self._listener.closing.is_set() or len(self._tracked) >= MAX_CALLS:
                agent.close_connection = True
                return
            self._tracked.append(tracked)
        try:
            if isinstance(body, ApiFailure):
                raise RequestRefusedError(body.message, body.status)
            require_plain_request(agent.target, agent.headers)
            send = self._route_request(tracked, agent, body)
            if tracked.call.kind == "generate":
                self._update_call(
                    tracked,
                    request_tokens=estimate_tokens(body),
                    from_subagent=any(name in agent.headers for name in _SUBAGENT_HEADERS),
                    scripted=self._remote is None,
                )
            while not self._try_admit(tracked):
                self._listener.closing.wait(_ADMISSION_POLL_SECONDS)
            with send() as answer:
                self._relay_response(tracked, agent, answer)
        except RequestRefusedError as refusal:
            self._finish_call(tracked, "refused", str(refusal), refusal.status)
            self._send_error(agent, tracked.call, refusal.status, {"x-should-retry": "false"})
        except UpstreamConnectionError as error:
            self._finish_call(tracked, "dropped" if error.sent else "unreachable", str(error))
            agent.close_connection = True  # The agent sees a broken connection, as it would without a gateway.
            if not error.sent:
                self._send_error(agent, tracked.call, 502, {})
        except ConnectionError:
            self._finish_call(tracked, "abandoned", "The agent hung up before the answer ended.")
            raise

    def _try_admit(self, tracked: TrackedCall) -> bool:
        """Return whether the call may be forwarded now, or raise `RequestRefusedError`."""
        with self._lock:
            if not self._error and tracked.call.ending is None:
                admission = None
                with self._capture_errors():
                    admission = self._admit(tracked.call) if self._admit and tracked.call.kind != "count" else None
                    if admission is None and self._log:
                        self._log.write(tracked.call)
                tracked.is_waiting = admission is not None
                if isinstance(admission, str):
                    raise RequestRefusedError(admission)
            if self._error or tracked.call.ending:
                raise RequestRefusedError(
                    "The gateway cannot account for this call. See the error that heeded reports."
                )
            return not tracked.is_waiting

    def _select_headers(self, answer: UpstreamResponse) -> dict[str, str]:
        return {
            name: self._scrubber.scrub_text(value).encode("ascii", "replace").decode()
            for name, value in answer.headers.items()
            if not _DROPPED_RESPONSE_HEADERS.fullmatch(name)
        }

    def _read_error_body(self, answer: UpstreamResponse) -> bytes:
        return self._scrubber.scrub_error(b"".join(islice(answer.chunks, _MAX_ERROR_CHUNKS)))

    def _relay_response(self, tracked: TrackedCall, agent: HttpConnection, answer: UpstreamResponse) -> None:
        headers = self._select_headers(answer)
        meter = tracked.meter = ResponseMeter(tracked.call, answer.status, headers)
        if agent.command == "HEAD" or answer.status in (204, 304) or (answer.status >= 300 and meter.call.dialect):
            body = self._read_error_body(answer)
            with self._lock:
                meter.feed(body)
                self._finish_call(tracked)
            agent.send(answer.status, headers, body)
            return
        agent.send_head(answer.status, headers | {"transfer-encoding": "chunked"})
        for chunk in self._scrubber.scrub_stream(answer.chunks):
            if tracked.first_byte is None:
                tracked.first_byte = time.monotonic() - tracked.began
            with self._lock:
                had_input = meter.call.usage.input is not None
                meter.feed(chunk)
                if meter.closed:  # Settled before the agent can see the end, and so before it can call again.
                    self._finish_call(tracked)
                elif self._log and not (had_input or tracked.call.ending) and meter.call.usage.input is not None:
                    with self._capture_errors():
                        self._log.write(meter.call)  # So that it is known after `kill -9`.
            agent.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self._finish_call(tracked)
        agent.wfile.write(b"0\r\n\r\n")

    def _finish_call(
        self,
        tracked: TrackedCall,
        ending: GatewayCallEnding | None = None,
        message: str | None = None,
        status: int | None = None,
    ) -> None:
        with self._lock:
            if tracked.call.ending:
                return
            message = message and self._sanitize(message)
            if self._listener.closing.is_set() and ending == "dropped":
                ending = "abandoned"
            if tracked.meter:
                call, tracked.meter = tracked.meter.finish(ending, message), None
            else:
                call = replace(tracked.call, ending=ending, message=message, status=status)
            call = flag_repeated_response(call, self._response_ids)
            seconds = time.monotonic() - tracked.began
            tracked.call = replace(call, first_byte_seconds=tracked.first_byte, seconds=seconds)
            with self._capture_errors():
                if self._log:
                    self._log.write(tracked.call)
            with self._capture_errors():
                if self._settle:
                    self._settle(tracked.call)

    @contextmanager
    def _capture_errors(self) -> Iterator[None]:
        """Save an error from the log or a callback. Nothing more is forwarded after one, and it is raised on exit."""
        try:
            yield
        except Exception as error:
            self._error = self._error or error

    def _send_error(self, agent: HttpConnection, call: GatewayCall, status: int, headers: dict[str, str]) -> None:
        response = API_FORMATS[call.dialect or "anthropic"].error(ApiFailure(status, call.message or "Refused."))
        agent.send(status, {**response.headers, **headers}, response.body)
