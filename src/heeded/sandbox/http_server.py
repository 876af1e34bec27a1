"""The HTTP server on which the scripted model and the gateways are built. It listens on loopback or a Unix socket."""

import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self

from heeded.sandbox.api_formats.conversation import ApiFailure
from heeded.sandbox.socket_owner import find_kernel_check
from heeded.util.errors import HeededError

MAX_MESSAGE_BYTES = 64 * 2**20
_MAX_CONNECTIONS = 256
_POLL_SECONDS = 0.01
_LONGEST_CHUNK_LINE = 1024


class LocalHttpServer(socketserver.ThreadingTCPServer):
    """Serves HTTP inside a `with` block.

    `at` is a Unix socket's path, or a port on loopback, where 0 picks a free one.
    """

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, title: str, at: Path | int, answer: "Callable[[HttpConnection], None]") -> None:
        self.answer, self.at = answer, at
        self.closing = threading.Event()
        self._open: set[socket.socket] = set()
        self.address_family = socket.AF_UNIX if isinstance(at, Path) else socket.AF_INET
        address: Any = str(at) if isinstance(at, Path) else ("127.0.0.1", at)
        try:
            super().__init__(address, HttpConnection)
        except OSError as error:
            problem = error.strerror or error
            raise HeededError(f"{title} cannot listen at {at}: {problem}. Choose another place.") from None

    @property
    def url(self) -> str:
        """The server's URL. For a Unix socket, it is the URL to request once connected."""
        return "http://localhost" if isinstance(self.at, Path) else f"http://127.0.0.1:{self.server_address[1]}"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        is_owner = find_kernel_check() if self.address_family == socket.AF_INET else None
        if is_owner and not is_owner(client_address, request.getsockname()):
            return False
        self._open.add(request)
        return len(self._open) <= _MAX_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self._open.discard(request)
        request.close()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in self._open.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if isinstance(self.at, Path):
            self.at.unlink(missing_ok=True)


class HttpConnection(BaseHTTPRequestHandler):
    """One client's connection, which passes each request to the server's handler."""

    server: LocalHttpServer
    protocol_version = "HTTP/1.1"

    def setup(self) -> None:
        # Headers and body are two writes, and the second would wait 40 ms for an acknowledgement.
        if self.server.address_family == socket.AF_INET:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        super().setup()

    def handle(self) -> None:
        with suppress(ConnectionError):  # An agent may be stopped while it waits.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing, because requests are recorded elsewhere."""

    def __getattr__(self, name: str) -> Callable[[], None]:
        """Route every HTTP method to the same handler, so that no request goes unrecorded."""
        if not name.startswith("do_"):
            raise AttributeError(name)
        return lambda: self.server.answer(self)

    @property
    def target(self) -> str:
        """The request target exactly as it was sent. `path` differs, because it drops a doubled leading slash."""
        return self.requestline.split()[1]

    def read_body(self) -> bytes | ApiFailure:
        """Read the request's body, or return the failure to send if it is malformed or too large."""
        try:
            body = self._read_within_limit()
        except ValueError:
            self.close_connection = True
            return ApiFailure(400, "The length of the body is unclear. Send one Content-Length, or chunks.")
        if body is None:
            self.close_connection = True
            return ApiFailure(413, f"The limit for a request is {MAX_MESSAGE_BYTES >> 20} MiB. Send less.")
        return body

    def send_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in {**headers, **({"connection": "close"} if self.close_connection else {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.send_head(status, {**headers, "content-length": str(len(body))})
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def _read_within_limit(self) -> bytes | None:
        """Read the body, or return None if it exceeds the size limit."""
        lengths, codings = self.headers.get_all("content-length", []), self.headers.get_all("transfer-encoding", [])
        if len(lengths) + len(codings) > 1 or (codings and codings[0].lower() != "chunked"):
            raise ValueError(codings)
        if not codings:
            size = _parse_size(lengths[0] if lengths else "0", 10)
            return self._read_exactly(size) if size <= MAX_MESSAGE_BYTES else None
        body = bytearray()
        while size := _parse_size(self.rfile.readline(_LONGEST_CHUNK_LINE).partition(b";")[0], 16):
            if len(body) + size > MAX_MESSAGE_BYTES:
                return None
            body += self._read_exactly(size)
            self.rfile.readline(_LONGEST_CHUNK_LINE)
        self.rfile.readline(_LONGEST_CHUNK_LINE)
        return bytes(body)

    def _read_exactly(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise ValueError(size)
        return data


def _parse_size(text: str | bytes, base: int) -> int:
    size = int(text, base)
    if size < 0:
        raise ValueError(text)
    return size
