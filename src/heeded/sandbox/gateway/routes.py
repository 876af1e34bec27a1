"""Decide which requests may pass the gateway, and extract from each what is needed to account for it.

A route is accepted in only one spelling, so that the upstream reads a request in the same way as the gateway did.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.message import Message
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from heeded.agents.launch import ApiFormatName
from heeded.sandbox.api_formats import find_api_format

# A kind that is not known to run in the client counts as the provider's.
_RUN_BY_CLIENT = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer(_.*)?|(bash|text_editor|memory)_\d+"
    r"|functionDeclarations|function_declarations|computerUse"
)
_HOSTED_SHELLS = ("container_auto", "container_reference")


def iter_provider_tools(api_format: ApiFormatName, tools: Sequence[Raw]) -> Iterator[str]:
    """Yield the vendor's name for each kind of tool that runs at the provider, and therefore outside the sandbox."""
    for raw in tools:
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            fields = msgspec.json.decode(raw, type=dict[str, Raw])
            if api_format == "gemini":
                kinds = [key for key, value in fields.items() if bytes(value) != b"null"]
            else:
                kind = _decode_field(fields, "type")
                kinds = [kind] if isinstance(kind, str) and not _is_configured_for_client(kind, fields) else []
            yield from (kind for kind in kinds if not _RUN_BY_CLIENT.fullmatch(kind))


def _is_configured_for_client(kind: str, fields: dict[str, Raw]) -> bool:
    if kind == "shell":
        environment = _decode_field(fields, "environment")
        return not isinstance(environment, dict) or environment.get("type") not in _HOSTED_SHELLS
    return bool(_decode_field(fields, "execution") == "client")


def _decode_field(fields: dict[str, Raw], name: str) -> Any:
    return msgspec.json.decode(fields.get(name, b"null"))


_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url")
_QUERIES: dict[ApiFormatName, str] = {"anthropic": "beta=true", "gemini": "alt=sse"}
# An escape may stand only for a space or for part of a letter beyond ASCII.
_PATH = re.compile(r"(?:/(?!\.\.?(?:/|$))(?:[\w.~:@,+=-]|%20|%[89A-Fa-f][0-9A-Fa-f])+)*/?", re.ASCII)
_MAX_PROVIDER_TOOLS = 32
_LARGEST_COUNT = 10**9
_CODEX_SEARCH = "/v1/alpha/search"
_QUERY = re.compile(r"[!\"$-~]*")


class RequestRefusedError(Exception):
    """The gateway refuses a request, with this HTTP status.

    A budget or a wrong model is refused with 400, because all five agents stop on that status, after at most four
    tries.
    """

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class ModelRoute(Struct, frozen=True):
    api_format: ApiFormatName
    kind: Literal["generate", "count"]
    target: str
    """The path and query to request from the upstream."""


class GatewayRequestSummary(Struct, frozen=True):
    """The properties of a request that go into its call's record."""

    model: str
    effort: str | None
    stream: bool
    offers_tools: bool
    provider_tools: list[str]
    output_limit: int | None


def require_plain_request(target: str, headers: Message) -> None:
    """Refuse a request with an unusual path, a connection upgrade, a method or path override, or a header that is not
    ASCII.
    """
    path, _, query = target.partition("?")
    if not (path and _PATH.fullmatch(path) and _QUERY.fullmatch(query)):
        raise RequestRefusedError("The gateway takes a path only in its plain spelling. Check the base URL.", 404)
    if "upgrade" in headers:
        raise RequestRefusedError("The gateway does not upgrade connections. Use plain HTTP.", 426)
    if any(name.lower().replace("_", "-") in _OVERRIDES for name in headers) or "&_method=" in f"&{query}":
        raise RequestRefusedError("The gateway takes no override of method or path. Send the request without it.")
    if any(not re.fullmatch(r"[\t -~]*", value) for value in headers.values()):
        raise RequestRefusedError(
            "The gateway takes headers of one line of ASCII. Send the request without the others."
        )


def resolve_model_route(method: str, target: str, allowed_formats: list[ApiFormatName]) -> ModelRoute:
    """Match a request to a route of one of the allowed API formats, or raise `RequestRefusedError`."""
    path, _, query = target.partition("?")
    api_format = find_api_format(path, allowed_formats)
    if path == _CODEX_SEARCH:  # It runs at the provider, for a fee that no answer reports.
        raise RequestRefusedError("There is no web search here. Work without it.", 403)
    if api_format is None or method != "POST":
        raise RequestRefusedError("The gateway has no such route. Check the base URL.", 404)
    name = api_format.name
    # Gemini's clients may put their key here. It goes no further.
    kept = [part for part in query.split("&") if part and not (name == "gemini" and part.startswith("key="))]
    if kept not in ([], [_QUERIES.get(name)]):
        raise RequestRefusedError("The gateway does not know this query. Send the request without it.")
    return ModelRoute(name, "count" if api_format.is_count_path(path) else "generate", "?".join([path, *kept]))


class _MeteredEffort(Struct):
    effort: str | None = None


class _MeteredThinkingConfig(Struct, rename="camel"):
    thinking_level: str | None = None


class _MeteredGenerationConfig(Struct, rename="camel"):
    thinking_config: _MeteredThinkingConfig | None = None
    max_output_tokens: object = None
    candidate_count: object = None


class _MeteredInputItem(Struct):
    tools: list[Raw] | None = None


class _MeteredRequestFields(Struct, rename={"config": "generationConfig"}):
    """Only the fields that are needed for accounting, so that content which heeded cannot parse still reaches the
    model.
    """

    model: str | None = None
    stream: bool | None = None
    background: bool | None = None
    tools: list[Raw] | None = None
    mcp_servers: list[Raw] | None = None
    web_search_options: dict[str, Raw] | None = None
    input: str | list[_MeteredInputItem] | None = None
    reasoning_effort: str | None = None
    reasoning: _MeteredEffort | None = None
    output_config: _MeteredEffort | None = None
    config: _MeteredGenerationConfig | None = None
    max_tokens: object = None
    max_completion_tokens: object = None
    max_output_tokens: object = None
    n: object = None


def summarize_request(route: ModelRoute, body: bytes) -> GatewayRequestSummary:
    try:
        head = msgspec.json.decode(body, type=_MeteredRequestFields)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise RequestRefusedError(
            "The request cannot be read. Send the JSON that this route takes, uncompressed."
        ) from None
    if head.background:
        raise RequestRefusedError(
            "The gateway cannot account for an answer made in the background. Wait for it instead."
        )
    holders: list[_MeteredRequestFields | _MeteredInputItem] = [
        head,
        *(head.input if isinstance(head.input, list) else ()),
    ]
    tools = [tool for holder in holders for tool in holder.tools or ()]
    kinds = set(iter_provider_tools(route.api_format, tools))
    kinds |= {"mcp_servers"} if head.mcp_servers else set()
    kinds |= {"web_search_options"} if head.web_search_options is not None else set()
    hosted = sorted(kinds)[:_MAX_PROVIDER_TOOLS]
    if route.api_format == "gemini":
        model, _, method = route.target.rpartition("/")[2].partition(":")
        level = head.config and head.config.thinking_config and head.config.thinking_config.thinking_level
        limit = (
            _compute_output_limit([head.config.max_output_tokens], head.config.candidate_count) if head.config else None
        )
        return GatewayRequestSummary(
            model, level.lower() if level else None, method.startswith("stream"), bool(tools), hosted, limit
        )
    if not head.model:
        raise RequestRefusedError("The request names no model. Add `model` to it.")
    nested = head.output_config if route.api_format == "anthropic" else head.reasoning
    effort = (route.api_format == "openai-chat" and head.reasoning_effort) or (nested.effort if nested else None)
    limit = _compute_output_limit([head.max_tokens, head.max_completion_tokens, head.max_output_tokens], head.n)
    return GatewayRequestSummary(head.model, effort, bool(head.stream), bool(tools), hosted, limit)


def _compute_output_limit(stated: list[object], answers: object) -> int | None:
    """Return the largest stated limit, multiplied by the number of answers requested.

    A value such as -1 means no limit.
    """
    return max(map(_to_positive_count, stated)) * (_to_positive_count(answers) or 1) or None


def _to_positive_count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value <= _LARGEST_COUNT else 0


def enable_usage_reporting(body: bytes) -> bytes:
    """Add `include_usage` to a request, because a Chat Completions stream reports usage only when asked to."""
    fields = msgspec.json.decode(body, type=dict[str, Raw])
    given = msgspec.json.decode(fields.get("stream_options", b"null"))
    options = given if isinstance(given, dict) else {}
    if options.get("include_usage"):
        return body
    return msgspec.json.encode({**fields, "stream_options": options | {"include_usage": True}})
