"""The gateway between an agent and a model, which is either a real endpoint or a script."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from heeded.agents.launch import AgentLauncher, ApiFormatName
from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.api_formats.conversation import ApiRequest, ApiResponse
from heeded.sandbox.gateway.relay import (
    AdmitCallback,
    BaseGateway,
    KeyScrubber,
    SettleCallback,
    TrackedCall,
    UpstreamSender,
)
from heeded.sandbox.gateway.routes import (
    RequestRefusedError,
    enable_usage_reporting,
    resolve_model_route,
    summarize_request,
)
from heeded.sandbox.gateway.upstream import (
    STAND_IN_TOKEN,
    ModelEndpoint,
    UpstreamClient,
    UpstreamConnectionError,
    UpstreamResponse,
    refuse_subscription,
    uses_subscription,
)
from heeded.sandbox.http_server import HttpConnection
from heeded.sandbox.script import ModelScript
from heeded.sandbox.scripted_model import ScriptState, respond
from heeded.util.errors import HeededError

_MAX_CAPTURED_BYTES = 256 * 2**20


class CapturedRequest(Struct, frozen=True):
    """The request that the agent sent in one generate call, whether or not the call was then admitted."""

    call: str
    api_format: ApiFormatName
    path: str
    body: bytes

    @property
    def request(self) -> ApiRequest | None:
        """The parsed request, or None if heeded cannot parse it. It is parsed again on each access."""
        with suppress(HeededError):
            return API_FORMATS[self.api_format].parse(self.path, self.body)
        return None


class ModelGateway(BaseGateway):
    """Serves one launch of an agent, inside a `with` block. `at` is a Unix socket's path, or a port on loopback.

    `launch` describes the agent, and only that agent's API formats are allowed. Pass None for any other program.

    `admit` is called before each generate call is forwarded, and returns None or the reason to refuse it. `settle` is
    called once for every call, after it has ended and before the agent sees the end. The two never run at the same
    time.

    `capture` saves request bodies in `captured`, and `on_request` is called with each. `seed` seeds a script's
    `chance`.
    """

    def __init__(
        self,
        upstream: ModelEndpoint | ModelScript,
        launch: AgentLauncher | None,
        at: Path | int,
        *,
        log: Path | None = None,
        capture: bool = False,
        on_request: Callable[[CapturedRequest], object] | None = None,
        seed: int | str = 0,
        admit: AdmitCallback | None = None,
        settle: SettleCallback | None = None,
    ) -> None:
        self.captured: list[CapturedRequest] = []
        self._upstream, self._launch, self._script_state = upstream, launch, ScriptState(seed)
        self._room, self._on_request = _MAX_CAPTURED_BYTES if capture else None, on_request
        real = upstream if isinstance(upstream, ModelEndpoint) else None
        self._api_formats = launch.api_formats if launch else list(API_FORMATS)
        self._is_subscription = bool(real and uses_subscription(launch, real.key))
        if real and not self._is_subscription:
            refuse_subscription(real.secret or "", "The model's key", "this program")
        scrubber = KeyScrubber(real.secret if real else None)
        super().__init__(at, UpstreamClient(real.url) if real else None, scrubber, log, admit, settle)

    def _route_request(self, tracked: TrackedCall, agent: HttpConnection, body: bytes) -> UpstreamSender:
        route = resolve_model_route(agent.command, agent.target, self._api_formats)
        if self._is_subscription and agent.headers.get("authorization") != f"Bearer {STAND_IN_TOKEN}":
            raise RequestRefusedError(
                "Only Claude Code itself may use the subscription. Give other programs an API key.", 403
            )
        self._update_call(tracked, kind=route.kind, dialect=route.api_format)
        summary = summarize_request(route, body)
        self._update_call(
            tracked,
            model=self._sanitize(summary.model),
            effort=summary.effort and self._sanitize(summary.effort),
            stream=summary.stream,
            offers_tools=summary.offers_tools,
            output_limit=summary.output_limit,
            provider_tools=tuple(map(self._sanitize, summary.provider_tools)),
        )
        if route.kind == "generate":
            self._capture(
                CapturedRequest(tracked.call.id, route.api_format, route.target, self._scrubber.scrub_bytes(body))
            )
        if isinstance(self._upstream, ModelScript):
            return partial(self._reply_from_script, self._upstream, route.target, body)
        if route.api_format == "openai-chat" and summary.stream:
            body = enable_usage_reporting(body)
        assert self._remote
        headers = self._upstream.build_headers(route.api_format, agent.headers)
        return partial(self._remote.send_request, "POST", self._upstream.build_url(route.target), headers, body)

    def _capture(self, captured: CapturedRequest) -> None:
        with self._lock:
            if self._on_request:
                self._on_request(captured)
            if self._room is None:
                return
            if len(captured.body) > self._room:
                raise RequestRefusedError(
                    f"The gateway keeps at most {_MAX_CAPTURED_BYTES >> 20} MiB of requests. Send less."
                )
            self._room -= len(captured.body)
            self.captured.append(captured)

    @contextmanager
    def _reply_from_script(self, script: ModelScript, target: str, body: bytes) -> Iterator[UpstreamResponse]:
        response = respond(script, self._launch, "POST", target, body, self._script_state).response
        if self._listener.closing.wait(response.delay) or (response.dropped and not response.body):
            raise UpstreamConnectionError("The scripted model dropped the connection.")
        yield UpstreamResponse(response.status, response.headers, _iter_scripted_chunks(response))


def _iter_scripted_chunks(response: ApiResponse) -> Iterator[bytes]:
    yield response.body
    if response.dropped:
        raise UpstreamConnectionError("The scripted model dropped the connection.")
