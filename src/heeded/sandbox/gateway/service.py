"""The gateway between a trial and an HTTP service that an add-on needs."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from msgspec import Struct

from heeded.sandbox.gateway.relay import (
    AdmitCallback,
    BaseGateway,
    KeyScrubber,
    SettleCallback,
    TrackedCall,
    UpstreamSender,
)
from heeded.sandbox.gateway.routes import RequestRefusedError
from heeded.sandbox.gateway.upstream import UpstreamClient, refuse_subscription, split_url
from heeded.sandbox.http_server import HttpConnection
from heeded.util.errors import HeededError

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
