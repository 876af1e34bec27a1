"""Receive OTLP telemetry over HTTP."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from heeded.agents.otlp import OtlpRequestKind
from heeded.ingest.feeds import (
    MalformedOtlpError,
    OtlpTooLargeError,
    SpoolFullError,
    check_size,
    decompress_body,
    spool_request,
)
from heeded.web.responses import JSON, OTLP_PREFIX, PROTOBUF, get_media_type

_STORED_KINDS: dict[str, OtlpRequestKind | None] = {"logs": "logs", "traces": "traces", "metrics": None}
_BODY_SECONDS = 30
_WRITERS = 4
_RETRY = {"Retry-After": "1"}


def build_otlp_routes(data: Path) -> list[Route]:
    # Use a separate thread pool, so that requests which wait for a scan never delay an agent's telemetry.
    writers = ThreadPoolExecutor(_WRITERS)
    return [
        Route(OTLP_PREFIX + name, partial(_receive, data, writers, kind), methods=["POST"], name=name)
        for name, kind in _STORED_KINDS.items()
    ]


async def _receive(data: Path, writers: ThreadPoolExecutor, kind: OtlpRequestKind | None, request: Request) -> Response:
    media, encoding = get_media_type(request), request.headers.get("content-encoding", "").strip().lower()
    if media not in (JSON, PROTOBUF):
        raise HTTPException(415, f"The Content-Type is not OTLP's. Send {JSON} or {PROTOBUF}.")
    if encoding not in ("", "identity", "gzip"):
        raise HTTPException(415, "The Content-Encoding is not supported. Send gzip, or none.")

    def take(body: bytes) -> None:
        unpacked = decompress_body(body) if encoding == "gzip" else body
        if kind:
            spool_request(data, kind, unpacked, protobuf=media == PROTOBUF)

    try:
        await asyncio.wrap_future(writers.submit(take, await _read_body(request)))
    except MalformedOtlpError as error:
        raise HTTPException(400, str(error)) from error
    except OtlpTooLargeError as error:
        raise HTTPException(413, str(error)) from error
    except SpoolFullError as error:
        raise HTTPException(503, str(error), _RETRY) from error
    return Response(b"{}" if media == JSON else b"", media_type=media)


async def _read_body(request: Request) -> bytes:
    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                check_size(len(body))
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} s. Send it again.") from error
    return bytes(body)
