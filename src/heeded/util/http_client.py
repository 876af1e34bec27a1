"""Build the HTTP client for every outgoing connection, with the system's certificates and the user's proxy."""

import ipaddress
import os
import socket
import ssl
import threading
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.request import getproxies, getproxies_environment, proxy_bypass

import httpx
import truststore
from socksio import SOCKSError

from heeded.util.errors import HeededError
from heeded.util.http_values import is_loopback_host

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
# A Python from conda or Nix has an OpenSSL whose default is a bundle of its own.
_LINUX_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
_SOCKS_GREETING_SECONDS = 30.0


def open_client(url: str, **options: Any) -> httpx.Client:
    """Make a client for the host of `url`, or raise if a proxy or certificate setting for it is unusable."""
    try:
        target = httpx.URL(url)
        proxy = _find_proxy(target)
    except (httpx.InvalidURL, UnicodeError):
        raise HeededError("The URL's host is no valid name or address. Correct it.") from None
    # Loading certificates takes longer than all the rest, and plain HTTP has no use for them.
    verify = _load_certificates() if target.scheme == "https" else False
    transport = _SocksSafeTransport(verify=verify, proxy=proxy, limits=httpx.Limits(max_connections=None))
    return httpx.Client(transport=transport, trust_env=False, **options)


def describe_failure(error: Exception) -> str:
    """Explain why a connection failed, and add the next step if the cause is a setting."""
    message = str(error) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in message:
        return f"{message}. Add its authority to the system's certificates, or name it in SSL_CERT_FILE"
    return f"The proxy failed: {message}" if isinstance(error, httpx.ProxyError) else message


class _SocksSafeTransport(httpx.HTTPTransport):
    """Adds two things that httpx lacks: a deadline for the SOCKS greeting, and translation of the SOCKS library's
    errors.
    """

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        outer, deadlines = request.extensions.get("trace"), list[threading.Timer]()

        def trace(event: str, details: dict[str, Any]) -> None:
            if event == "socks.setup_socks5_connection.started":
                connection = details["stream"].get_extra_info("socket")
                deadlines.append(threading.Timer(_SOCKS_GREETING_SECONDS, shut_down, [connection]))
                deadlines[-1].daemon = True
                deadlines[-1].start()
            elif deadlines:
                deadlines.pop().cancel()
            if outer:
                outer(event, details)

        request.extensions["trace"] = trace
        try:
            return super().handle_request(request)
        except SOCKSError:
            raise httpx.ProxyError("it does not answer as a SOCKS5 proxy", request=request) from None


def shut_down(connection: socket.socket) -> None:
    """End a connection, which wakes any thread that reads from it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _find_proxy(target: httpx.URL) -> httpx.Proxy | None:
    """Return the proxy for `target`.

    Only the setting that applies is read, so that an error in another one does no harm.
    """
    settings = getproxies()
    kind = next((kind for kind in (target.scheme, "all") if settings.get(kind, "").strip()), None)
    if kind is None or is_loopback_host(target.host):
        return None
    if any(
        _matches_no_proxy(entry.strip().lower(), target) for entry in settings.get("no", "").replace(",", " ").split()
    ):
        return None
    if not getproxies_environment() and proxy_bypass(target.host):  # The system settings of macOS and Windows.
        return None
    value = settings[kind].strip()
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(value if "://" in value else f"http://{value}")
        if url.scheme == "socks":  # As GNOME writes it.
            url = url.copy_with(scheme="socks5")
        if url.scheme in _PROXY_SCHEMES and url.host and "%" not in url.host and 0 < (url.port or 1) < 2**16:
            return httpx.Proxy(url, ssl_context=_load_certificates() if url.scheme == "https" else None)
    # The value is left out, since it may hold a password.
    name = f"{kind}_proxy" if f"{kind}_proxy" in os.environ else f"{kind}_proxy".upper()
    raise HeededError(
        f"{name} is not the address of an HTTP or SOCKS5 proxy. "
        "Write it like http://HOST:PORT or socks5://HOST:PORT, or unset it."
    )


def _matches_no_proxy(entry: str, target: httpx.URL) -> bool:
    """Return whether a NO_PROXY entry covers `target`. It is `*`, a domain, an address or a range, with any port."""
    with suppress(ValueError):
        return ipaddress.ip_address(target.host) in ipaddress.ip_network(entry, strict=False)
    scheme, _, rest = entry.rpartition("://")
    with suppress(httpx.InvalidURL):
        named = httpx.URL(f"all://{rest.lstrip('*.')}")
        port = target.port or (443 if target.scheme == "https" else 80)
        fits = scheme in ("", "all", target.scheme) and named.port in (None, port)
        return entry == "*" or (fits and bool(named.host) and f".{target.host}".endswith(f".{named.host}"))
    return False


def _load_certificates() -> ssl.SSLContext:
    return _build_context(os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None)


@cache
def _build_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    bundle = file or next(filter(os.path.isfile, _LINUX_BUNDLES), None)
    try:
        if bundle or folder:
            context.load_verify_locations(bundle, folder)
    except OSError:
        named = "SSL_CERT_FILE does not name" if file else f"{bundle} is not"
        raise HeededError(f"{named} a readable file of PEM certificates. Correct SSL_CERT_FILE.") from None
    return context
