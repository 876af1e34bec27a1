"""A gateway that forwards one request of an agent and keeps the answer, so that the agent can never act on it."""

import time
from collections.abc import Callable
from pathlib import Path
from threading import Event

import msgspec

from heeded.agents.launch import AgentLauncher
from heeded.sandbox.api_formats import API_FORMATS, find_api_format
from heeded.sandbox.api_formats.conversation import ApiAnswer, ApiFailure, ApiJson
from heeded.sandbox.gateway.calls import GatewayCall
from heeded.sandbox.gateway.meter import ResponseMeter
from heeded.sandbox.gateway.relay import AdmitCallback, SettleCallback, TrackedCall
from heeded.sandbox.gateway.servers import ModelGateway
from heeded.sandbox.gateway.upstream import ModelEndpoint, UpstreamConnectionError, UpstreamResponse
from heeded.sandbox.http_server import MAX_MESSAGE_BYTES, HttpConnection
from heeded.sandbox.script import ModelScript
from heeded.sandbox.scripted_model import respond
from heeded.util.errors import HeededError


class WithholdingGateway(ModelGateway):
    """Forwards the first request that `rewrite` accepts, as rewritten, and nothing else.

    `rewrite` returns None for a request on the side, which gets a stock reply. If it raises, nothing is forwarded, and
    the `with` block ends in that error. Once `taken` is set, the agent is no longer needed. `on_answer` is called when
    the answer begins, and `done` is set when the call has ended.
    """

    def __init__(
        self,
        upstream: ModelEndpoint,
        launch: AgentLauncher,
        at: Path,
        rewrite: Callable[[bytes], bytes | None],
        *,
        log: Path | None = None,
        admit: AdmitCallback | None = None,
        settle: SettleCallback | None = None,
        on_answer: Callable[[], object] = lambda: None,
    ) -> None:
        self.taken, self.done = Event(), Event()
        self._rewrite, self._on_answer = rewrite, on_answer
        self._events: list[ApiJson] = []
        super().__init__(upstream, launch, at, log=log, admit=admit, settle=settle)

    def read_answer(self) -> ApiAnswer | None:
        """Return the answer of a completed call, or None if it has a shape that heeded cannot read."""
        (call,) = self.calls
        read = API_FORMATS[call.dialect].read_answer if call.dialect else None
        try:
            return read(self._events) if read else None
        except msgspec.ValidationError:
            return None

    def _handle_request(self, agent: HttpConnection) -> None:
        body, api_format = agent.read_body(), find_api_format(agent.target, self._api_formats)
        if agent.command != "POST" or api_format is None or api_format.is_count_path(agent.target):
            self._answer_locally(agent, body)
            return
        rewritten = None
        with self._lock:
            if not self.taken.is_set():
                with self._capture_errors():
                    if isinstance(body, ApiFailure):
                        raise HeededError(f"The request cannot be sent. {body.message}")
                    rewritten = self._rewrite(body)
                if rewritten is not None or self._error:
                    self.taken.set()
                if self._error:
                    self.done.set()
            is_side = not self.taken.is_set()
        if is_side:
            self._answer_locally(agent, body)
            return
        if rewritten is not None:
            with self._capture_errors():
                self._handle_call(agent, rewritten)
            self.done.set()
        agent.close_connection = True
        self._listener.closing.wait()  # An agent that saw its connection end would ask again.

    def _answer_locally(self, agent: HttpConnection, body: bytes | ApiFailure) -> None:
        sent = body if isinstance(body, bytes) else b""
        response = respond(ModelScript(), self._launch, agent.command, agent.target, sent).response
        agent.send(response.status, response.headers, response.body)

    def _relay_response(self, tracked: TrackedCall, agent: HttpConnection, answer: UpstreamResponse) -> None:
        meter = tracked.meter = ResponseMeter(tracked.call, answer.status, self._select_headers(answer), self._events)
        size, is_error = 0, answer.status >= 300
        for chunk in [self._read_error_body(answer)] if is_error else self._scrubber.scrub_stream(answer.chunks):
            if tracked.first_byte is None and not is_error:
                tracked.first_byte = time.monotonic() - tracked.began
                self._on_answer()
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise UpstreamConnectionError(f"The answer is larger than {MAX_MESSAGE_BYTES >> 20} MiB.")
            with self._lock:
                meter.feed(chunk)
            if meter.closed:
                break
        self._finish_call(tracked)

    def _send_error(self, agent: HttpConnection, call: GatewayCall, status: int, headers: dict[str, str]) -> None:
        """Send nothing. The call's record says what went wrong."""
