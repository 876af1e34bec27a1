"""Build JSON responses, and error responses in the encoding that the client used."""

from collections.abc import Mapping

import msgspec
from starlette.requests import Request
from starlette.responses import Response

JSON, PROTOBUF = "application/json", "application/x-protobuf"
OTLP_PREFIX, API_PREFIX = "/v1/", "/api/"


class ApiErrorBody(msgspec.Struct):
    message: str


def is_page_request(request: Request) -> bool:
    return request.method in ("GET", "HEAD") and not request.scope["path"].startswith((OTLP_PREFIX, API_PREFIX))


def get_media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def build_json_response(record: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(record), status, headers, JSON)


def build_error_response(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Build an error response. Its body is a `google.rpc.Status`, as OTLP requires, and the API uses the same shape."""
    text = message.encode(errors="backslashreplace")
    if get_media_type(request) != PROTOBUF:
        return build_json_response(ApiErrorBody(text.decode()), status, headers)
    return Response(b"\x12" + _encode_varint(len(text)) + text, status, headers, PROTOBUF)  # Field 2 is `message`.


def _encode_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encode_varint(number >> 7)
