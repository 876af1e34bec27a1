"""The two gateways.

`ModelGateway` stands between an agent and a model, which is either a real endpoint or a script. `ServiceGateway` stands
between a trial and an HTTP service that an add-on needs.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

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
    split_url,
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
        self._is_subscription = bool(real and real.is_subscription_of(launch))
        scrubber = KeyScrubber(*(real.list_secrets() if real else ()))
        super().__init__(at, UpstreamClient(real.url) if real else None, scrubber, log, admit, settle)

    def _route_request(self, tracked: TrackedCall, agent: HttpConnection, body: bytes) -> UpstreamSender:
        route = resolve_model_route(agent.command, agent.target, self._api_formats)
        if self._is_subscription and agent.headers.get("authorization") != f"Bearer {STAND_IN_TOKEN}":
            raise RequestRefusedError(
                "Only the agent itself may use the subscription. Give other programs an API key.", 403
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


_STATE = "{{state}}"
_RULE = re.compile(r"(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\s+(/[^\s?#]*)", re.IGNORECASE)
_DROPPED_REQUEST_HEADERS = re.compile(
    r"host|connection|keep-alive|te|trailer|expect|transfer-encoding|content-length|proxy-.*|(x-)?forwarded.*"
)


class UpstreamService(Struct, frozen=True):
    """An HTTP service that a trial may call.

    `{{state}}` in `url`, `allow` and header values is replaced by the trial's state name.
    """

    url: str
    allow: tuple[str, ...]
    """The allowed requests, such as `GET /notes/*`.

    `*` matches any text within a segment, and a final `/**` everything below.
    """
    headers: Mapping[str, str] = {}
    key: str | None = None
    """Sent as a bearer token."""

    def __post_init__(self) -> None:
        split_url(self.url)
        for rule in self.allow or ("",):
            if not _RULE.fullmatch(rule.strip()):
                raise HeededError(f"{rule!r} is not a method and a path. Write it like 'GET /notes/*'.")
        names, values = self.headers.keys(), [*self.headers.values(), (self.key or "").strip()]
        if not all(re.fullmatch(r"[\w-]+", name, re.A) for name in names) or re.search("[^ -~]", "".join(values)):
            raise HeededError("A service's header or key is not one line of ASCII. Correct it.")
        refuse_subscription(" ".join([self.url, *values]), "The key or a header", "a service")

    def __repr__(self) -> str:
        return f"UpstreamService(allow={self.allow!r})"


class ServiceGateway(BaseGateway):
    """Serves one trial, inside a `with` block. The other arguments are those of `BaseGateway`."""

    def __init__(
        self,
        service: UpstreamService,
        state: str,
        at: Path | int,
        *,
        log: Path | None = None,
        admit: AdmitCallback | None = None,
        settle: SettleCallback | None = None,
    ) -> None:
        if not re.fullmatch(r"\w[\w-]*", state, re.ASCII):
            raise HeededError(f"{state!r} cannot name a state. Use letters, digits, `-` and `_`.")
        base, _, self._query = service.url.strip().replace(_STATE, state).partition("?")
        self._base = base.rstrip("/")
        self._rules = [rule.replace(_STATE, state).split() for rule in service.allow]
        self._headers = {name.lower(): value.replace(_STATE, state).strip() for name, value in service.headers.items()}
        key = (service.key or "").strip()
        if key:
            self._headers["authorization"] = f"Bearer {key}"
        super().__init__(at, UpstreamClient(base), KeyScrubber(key), log, admit, settle)

    def is_allowed(self, method: str, path: str) -> bool:
        """Return whether the service's `allow` covers a request."""
        return any(allowed.upper() == method and _matches_path(path, pattern) for allowed, pattern in self._rules)

    def _route_request(self, tracked: TrackedCall, agent: HttpConnection, body: bytes) -> UpstreamSender:
        path, _, query = agent.target.partition("?")
        if not self.is_allowed(agent.command, path):
            raise RequestRefusedError(
                "This method and path are not allowed for the service. Add them to its `allow`.", 403
            )
        self._update_call(tracked, kind="service")
        if _parse_query_names(query) & (_parse_query_names(self._query) | {"_method"}):
            raise RequestRefusedError("The gateway sets this part of the query. Send the request without it.", 403)
        # Some servers read `_` in a header's name as `-`.
        ours = {name.replace("_", "-") for name in self._headers}
        headers = {
            name.lower(): value
            for name, value in agent.headers.items()
            if (plain := name.lower().replace("_", "-")) not in ours and not _DROPPED_REQUEST_HEADERS.fullmatch(plain)
        }
        query = "&".join(filter(None, [self._query, query]))
        url = self._base + path + (f"?{query}" if query else "")
        assert self._remote
        return partial(self._remote.send_request, agent.command, url, headers | self._headers, body)


def _parse_query_names(query: str) -> set[str]:
    return {name.lower().partition("[")[0] for name, _ in parse_qsl(query.replace(";", "&"), keep_blank_values=True)}


def _matches_path(path: str, pattern: str) -> bool:
    given, wanted = path.split("/"), pattern.split("/")
    if wanted[-1] == "**":
        wanted.pop()
        given = given[: len(wanted)]
    return len(given) == len(wanted) and all(map(_matches_segment, given, wanted))


def _matches_segment(segment: str, pattern: str) -> bool:
    return fnmatchcase(segment, pattern) if segment else not pattern
