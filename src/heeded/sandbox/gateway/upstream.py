"""Send calls to the upstream server with the right key.

A subscription token is told apart from an API key, because a vendor's terms allow such a token only in the vendor's own
CLI.
"""

import base64
import json
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlsplit

from msgspec import Struct

from heeded.agents.launch import AgentLauncher, ApiFormatName, find_host_vendor
from heeded.sandbox.api_formats import API_FORMATS
from heeded.util.errors import HeededError

STAND_IN_TOKEN = "sk-ant-oat01-made-up"
"""The placeholder that an agent gets instead of a subscription's token.

Claude Code hides it from the commands that it runs, so they cannot use the subscription.
"""

_CLAUDE_PREFIX = "sk-ant-oat"
_CLAUDE_LOGIN = re.compile(r"sk-ant-(?:oat|ort|sid)")
_JWT_CLAIMS = re.compile(r"eyJ[\w-]+\.(eyJ[\w-]+)\.", re.ASCII)
_CHATGPT_CLAIMS = (b"api.openai.com/auth", b"chatgpt_account_id")

CHATGPT_REFUSAL = (
    "heeded cannot use a ChatGPT login, because renewing it would sign your own Codex out. "
    "Use an API key from platform.openai.com, with https://api.openai.com."
)


def is_claude_token(key: str | None) -> bool:
    """Return whether `key` comes from `claude setup-token`."""
    return (key or "").strip().startswith(_CLAUDE_PREFIX)


def uses_subscription(launch: AgentLauncher | None, key: str | None) -> bool:
    """Return whether `key` is a subscription's token that this agent may use. `launch` is None for any other caller."""
    return bool(launch and launch.takes_claude_subscription and is_claude_token(key))


def refuse_subscription(text: str, source: str, receiver: str) -> None:
    """Raise if `text`, which comes from `source` and would go to `receiver`, holds a subscription's token."""
    if _CLAUDE_LOGIN.search(text):
        raise HeededError(
            f"{source} holds a Claude subscription token, which cannot be used for {receiver}. "
            "Only Claude Code itself may use one, as `claude setup-token` prints it. Give an API key here."
        )
    for claims in _JWT_CLAIMS.findall(text):
        whole = claims[: len(claims) - (len(claims) % 4 == 1)]
        if any(claim in base64.urlsafe_b64decode(whole + "===") for claim in _CHATGPT_CLAIMS):
            raise HeededError(f"{source} holds a ChatGPT subscription token. {CHATGPT_REFUSAL}")


_TIMEOUTS = {"connect": 30, "write": 120, "read": 1800, "pool": 30}
_VERSION = re.compile(r"/v\d+(?:(?:alpha|beta)\d*)?(?=/|$)")
_KEY_HEADERS: dict[ApiFormatName, str] = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_SHORTEST_HEADER_SECRET = 20
_NO_SUCH_ROUTE = (401, 403, 404, 405, 501)
_CLOUD_HOSTS = {
    "Amazon Bedrock": re.compile(r"(?:^|\.)bedrock(?:-runtime)?(?:-fips)?\..*(?:amazonaws\.com|api\.aws)$"),
    "Vertex AI": re.compile(r"(?:^|[.-])aiplatform\.(?:.+\.)?googleapis\.com$"),
}
_OTHER_ROUTES = "Use the vendor's own API, or a proxy in front of the platform that speaks that API."
_COMPATIBLE_PATH = re.compile(r"/(?:openai|openapi|anthropic)(?:/|$)")
# Any other header could choose an account, a route or a cache.
_FORWARDED_HEADERS = re.compile(
    r"accept|user-agent|anthropic-(version|beta|dangerous-direct-browser-access)|openai-beta|originator|x-app"
    r"|(session|thread)[-_]id|x-goog-api-client|x-client-request-id"
    r"|x-openai-(subagent|internal-[\w-]+)|x-(stainless|claude-code|codex)-[\w-]+"
)


class UpstreamConnectionError(Exception):
    """The connection to the upstream failed. `sent` is False only if no request can have arrived."""

    def __init__(self, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class UpstreamResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]


class ModelEndpoint(Struct, frozen=True):
    """The URL and key of a real model. `bearer` sends the key as a bearer token, whatever the API format."""

    url: str
    key: str | None = None
    bearer: bool = False
    headers: tuple[tuple[str, str], ...] = ()
    query: str = ""
    """This and `headers` are what the agent's own settings add to each request."""
    is_agent_base: bool = False
    """Whether `url` comes from the agent's own settings, so that a route is joined to it as the agent would."""
    subscriber: str | None = None
    """If the key is a subscription's token, the executable of the only CLI whose requests may carry it."""

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[\w-]+", name, re.A) and re.fullmatch("[ -~]*", text) for name, text in self.headers):
            raise HeededError("A header for the model is not one line of ASCII. Correct it.")
        if split_url(self.url).query:
            raise HeededError("A model's URL takes no query. Remove it, and give any key on its own.")
        if self.key and not re.fullmatch("[!-~]+", self.key.strip()):
            raise HeededError("The model's key holds a space or a character that no key has. Copy it again.")

    def __repr__(self) -> str:
        return f"ModelEndpoint({self.url!r})"

    @property
    def secret(self) -> str | None:
        return (self.key or "").strip() or None

    def list_secrets(self) -> list[str | None]:
        """List the key, and the values of the headers and the query that are long enough to be one."""
        values = [*(text.rpartition(" ")[2] for _, text in self.headers), *(text for _, text in parse_qsl(self.query))]
        return [self.secret, *(value for value in values if len(value) >= _SHORTEST_HEADER_SECRET)]

    def is_subscription_of(self, launch: AgentLauncher | None) -> bool:
        """Return whether the key is a subscription's token for this caller. Raise if it is one for another."""
        if uses_subscription(launch, self.key) or (launch and launch.executable == self.subscriber):
            return True
        refuse_subscription(self.secret or "", "The model's key", "this program")
        if self.subscriber:
            raise HeededError(f"Only {self.subscriber} itself may use its subscription. Give an API key here.")
        return False

    def build_url(self, target: str) -> str:
        """Join the base URL and a route. An API version in the base URL replaces the route's own."""
        base = self.url.strip().rstrip("/")
        if self.is_agent_base:  # Codex adds no version, and Claude Code always adds one.
            route = target.removeprefix("/v1") if target.startswith("/v1/responses") else target
            return base + route + (("&" if "?" in route else "?") + self.query if self.query else "")
        if target.startswith("/v1/chat/") and find_host_vendor(base) == "google":
            base = urlsplit(base)._replace(path="/v1beta/openai").geturl()
        path = urlsplit(base).path
        # Anthropic's and Gemini's clients add the version themselves, so there only a last segment is one.
        openai = target.startswith(("/v1/chat/", "/v1/responses"))
        versioned = _VERSION.search(path) if openai else _VERSION.fullmatch("/" + path.rpartition("/")[2])
        return base + (_VERSION.sub("", target, 1) if versioned else target)

    def build_headers(self, api_format: ApiFormatName, sent: Message) -> dict[str, str]:
        """Return the agent's headers that may be forwarded, with the key added."""
        names = {name.lower() for name in sent}
        headers = {name: ",".join(sent.get_all(name, [])) for name in names if _FORWARDED_HEADERS.fullmatch(name)}
        headers = {name.lower(): text for name, text in self.headers} | headers | {"content-type": "application/json"}
        # Codex sends this header only to its built-in provider, which it cannot be told to reach through a gateway.
        if self.subscriber == "codex" and (release := re.match(r"\w+/(\S+)", headers.get("user-agent", ""))):
            headers["version"] = release[1]
        key = self.secret
        if not key:
            return headers
        if is_claude_token(key) or self.bearer or api_format not in _KEY_HEADERS:
            return headers | {"authorization": f"Bearer {key}"}
        return headers | {_KEY_HEADERS[api_format]: key}

    def refuse_unsupported(self) -> None:
        """Raise for a service that the gateway has no route to."""
        parts = split_url(self.url)
        if self.subscriber != "codex" and ("/backend-api/codex" in parts.path or parts.hostname == "chatgpt.com"):
            raise HeededError(CHATGPT_REFUSAL)
        for platform, hosts in _CLOUD_HOSTS.items():
            if hosts.search(parts.hostname or "") and not _COMPATIBLE_PATH.search(parts.path):
                raise HeededError(f"heeded has no route to {platform}. {_OTHER_ROUTES}")

    def supports_format(self, api_format: ApiFormatName, model: str) -> bool:
        """Ask the server whether it has an API format's route.

        The request has no prompt, so it is refused and costs nothing.
        """
        headers = self.build_headers(api_format, Message())
        url, body = (
            self.build_url(API_FORMATS[api_format].path.format(model=model)),
            json.dumps({"model": model}).encode(),
        )
        remote = UpstreamClient(self.url, {**_TIMEOUTS, "read": 30})
        with closing(remote), remote.send_request("POST", url, headers, body) as answer:
            return answer.status not in _NO_SUCH_ROUTE


def refuse_rerouting(launch: AgentLauncher | None, variables: Mapping[str, object], where: str = "") -> None:
    """Raise if one of `variables` would send the agent to a cloud platform, and so past the gateway."""
    for name in launch.rerouting_variables if launch else ():
        if str(variables.get(name, "")).strip().lower() in ("1", "true", "yes", "on"):
            raise HeededError(
                f"{name} is set{where}, and heeded has no route to Bedrock, Vertex AI or the like. "
                f"Unset it. {_OTHER_ROUTES}"
            )


def split_url(url: str) -> SplitResult:
    """Parse and validate an HTTP URL. The error message omits the URL, since a malformed one may contain a key."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        plain = re.fullmatch(r"[!\"$-~]+", url.strip()) and "@" not in parts.netloc
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise HeededError("The URL must start with http:// or https:// and a host, with no user or password. Correct it.")


class UpstreamClient:
    """Connections to one upstream, kept open between calls. Redirects are not followed."""

    def __init__(self, url: str, timeouts: Mapping[str, int] = _TIMEOUTS) -> None:
        from heeded.util.http_client import open_client

        self._client, self._timeouts = open_client(split_url(url).geturl()), timeouts
        self._sockets: list[socket.socket] = []

    @contextmanager
    def send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> Iterator[UpstreamResponse]:
        import httpx

        from heeded.util.http_client import describe_failure

        extensions = {"timeout": self._timeouts, "trace": self._trace}
        try:
            request = httpx.Request(
                method, url, headers={**headers, "accept-encoding": "identity"}, content=body, extensions=extensions
            )
            response = self._client.send(request, stream=True)
            try:
                yield UpstreamResponse(response.status_code, dict(response.headers), response.iter_bytes())
            finally:
                response.close()
        except (httpx.RequestError, httpx.InvalidURL) as error:
            unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError | httpx.InvalidURL)
            raise UpstreamConnectionError(describe_failure(error), sent=not unsent) from None

    def close(self) -> None:
        """Close all connections. This wakes any thread that is waiting for a response, and makes the provider stop."""
        from heeded.util.http_client import shut_down

        for connection in self._sockets:
            shut_down(connection)
        self._client.close()

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._sockets.append(details["return_value"].get_extra_info("socket"))
