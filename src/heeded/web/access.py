"""Decide who may talk to the server. Every request is checked here first."""

import re
from base64 import b64decode
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from heeded.sandbox.socket_owner import find_kernel_check
from heeded.web import tokens
from heeded.web.responses import OTLP_PREFIX, build_error_response, is_page_request

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    # Over plain HTTP beyond loopback, browsers send no Sec-Fetch-Site, and this is what keeps a reply from other sites.
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
]


class AccessPolicy(NamedTuple):
    names: frozenset[str]
    """The host names that the server answers to, in lower case."""
    loopback_only: bool
    needs_tokens: bool
    """Whether the owner needs a token too. Other users always do."""


class AccessMiddleware:
    """ASGI middleware that checks a request's host, origin and token, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, data: Path, access: AccessPolicy) -> None:
        self._app, self._data, self._access = app, data, access
        self._is_owner = find_kernel_check()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        await (self._check_request(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            return build_error_response(
                request, 403, "The Host header does not name this server. Add the name with --allow-host."
            )
        if request.headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return build_error_response(
                request, 403, "Pages of other sites may not call this server. Send no Origin header."
            )
        if _is_sent_by_another_site(request):
            return build_error_response(
                request, 403, "Pages of other sites may not call this server. Open the address yourself."
            )
        purpose: tokens.TokenPurpose = "ingest" if request.scope["path"].startswith(OTLP_PREFIX) else "read"
        token = _extract_token(request, purpose)
        if not (self._is_from_owner(request, token) or tokens.is_valid_token(self._data, purpose, token)):
            how, challenge = "Send it as `Authorization: Bearer TOKEN`", "Bearer"
            if is_page_request(request):
                how, challenge = "Give it as the password, with any user name", 'Basic realm="heeded"'
            message = f"This needs the {purpose} token. {how}; make one with: heeded serve --new-token {purpose}"
            if not self._access.needs_tokens:
                message = f"heeded cannot see that this comes from the user who started it. {message}"
            return build_error_response(request, 401, message, {"WWW-Authenticate": challenge})
        return None

    def _is_from_owner(self, request: Request, token: str) -> bool:
        """Return whether the request is the owner's.

        The addresses are the socket's own, since forwarding headers are ignored.
        """
        if self._access.needs_tokens:
            return False
        client, server = request.scope.get("client"), request.scope.get("server")
        if self._is_owner and client and server and self._is_owner(client, server):
            return True
        return tokens.is_owner_token(self._data, token)

    def _is_allowed_host(self, host: str) -> bool:
        """Return whether the Host header names this server.

        Another site can point its own name here, so names must be known.
        """
        parts = _HOST.fullmatch(host)
        if not parts:
            return False
        name = parts[1] or parts[2]
        if name.removesuffix(".") in self._access.names:
            return True
        try:
            return ip_address(name).is_loopback or not self._access.loopback_only
        except ValueError:
            return False


def _is_sent_by_another_site(request: Request) -> bool:
    """Detect a cross-site request, such as an image, script or frame, which has no Origin.

    Only a link to a page is allowed.
    """
    if request.headers.get("sec-fetch-site", "none") in ("none", "same-origin"):
        return False
    return not (is_page_request(request) and request.headers.get("sec-fetch-dest") == "document")


def _extract_token(request: Request, purpose: tokens.TokenPurpose) -> str:
    """Extract the token. A Basic password counts only for reading: a browser resends it whoever caused the request."""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and purpose == "read":
        try:
            return b64decode(given).decode().partition(":")[2]
        except ValueError:
            return ""
    return given if scheme.lower() == "bearer" else ""
