"""Run the server: open its socket and assemble its routes."""

import errno
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from heeded.agents.environment import UserEnvironment
from heeded.ingest import daemon
from heeded.ingest.feeds import clear_drafts
from heeded.store.database import open_store
from heeded.util.errors import HeededError
from heeded.web import api, otlp, tokens
from heeded.web.access import AccessMiddleware, AccessPolicy
from heeded.web.background_scanner import BackgroundScanner
from heeded.web.responses import build_error_response, is_page_request
from heeded.web.site import PageServer

_GRACE_SECONDS = 3
_MAX_CONNECTIONS = 256
_SWITCH_SECONDS = 0.001


def serve(
    data: Path,
    environment: UserEnvironment,
    ready: Callable[[daemon.RunningServer], None],
    *,
    host: str,
    port: int,
    allow_host: Sequence[str],
    require_tokens: bool,
    is_demo: bool = False,
) -> None:
    """Run the server until SIGINT or SIGTERM. `ready` is called once it is listening."""
    with open_store(data):
        pass  # A folder or a store that cannot be used is refused before anything is acknowledged.
    family, address = _resolve_host(host, port)
    loopback = ip_address(address).is_loopback
    names = {"localhost", host, *allow_host, *(() if loopback else (socket.gethostname(),))}
    access = AccessPolicy(frozenset(name.lower() for name in names), loopback, require_tokens or not loopback)
    if access.needs_tokens and not (tokens.has_token(data, "ingest") or tokens.has_token(data, "read")):
        cause = "--require-tokens needs a token" if loopback else f"Others can reach {host}, so a token is needed"
        raise HeededError(f"{cause}. Make one to send and one to read: heeded serve --new-token ingest|read")
    # A request releases the GIL at each row and each write, and by default then waits 5 ms for the scanning thread.
    sys.setswitchinterval(_SWITCH_SECONDS)
    scanner = BackgroundScanner(data, environment)
    site = PageServer(data, environment, scanner, is_demo=is_demo)
    server = _create_server(data, build_routes(data, environment, site, is_demo=is_demo), site, access)
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, server.handle_exit)
    with daemon.claim_data_folder(data), _open_listener(family, address, port) as listener:
        if not access.needs_tokens and tokens.needs_owner_token():
            tokens.ensure_owner_token(data)
        with (
            daemon.announce_server(data, _format_listener_url(listener), needs_tokens=access.needs_tokens) as record,
            scanner,
        ):
            clear_drafts(data)
            ready(record)
            server.run([listener])


def build_routes(data: Path, environment: UserEnvironment, site: PageServer, *, is_demo: bool = False) -> list[Route]:
    # The demo's store is deleted when it ends, so it must not acknowledge anyone's telemetry.
    return [
        *(() if is_demo else otlp.build_otlp_routes(data)),
        *site.build_routes(),
        *api.build_api_routes(data, environment),
    ]


def _create_server(data: Path, routes: list[Route], site: PageServer, access: AccessPolicy) -> uvicorn.Server:
    refused = partial(_handle_error, site)
    app = Starlette(routes=routes, exception_handlers={HTTPException: refused, Exception: refused})
    config = uvicorn.Config(
        AccessMiddleware(app, data, access),
        lifespan="off",
        ws="none",
        log_level="error",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    return uvicorn.Server(config)


async def _handle_error(site: PageServer, request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(500, "heeded failed on this request. The server's log has the cause.")
    if is_page_request(request):
        return site.render_error(error.status_code, error.detail, error.headers)
    return build_error_response(request, error.status_code, error.detail, error.headers)


def _resolve_host(host: str, port: int) -> tuple[socket.AddressFamily, str]:
    """Resolve a host, preferring IPv4, which is what `localhost` means to most senders."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise HeededError(f"{host!r} is not an address of this machine. Give one such as --host 127.0.0.1") from error
    return min((family, str(address[0])) for family, _, _, _, address in found)


def _open_listener(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise HeededError(f"Port {port} is in use. Choose another with --port, or any with --port 0") from error
        raise HeededError(f"Cannot listen: {error.strerror}. Choose another --host or --port.") from error
    # Connections inherit this. Without it, each reply on a keep-alive connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_listener_url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
