"""The Anthropic Messages API format."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct, field

from heeded.sandbox.api_formats.conversation import (
    ApiAnswer,
    ApiContent,
    ApiFailure,
    ApiFormat,
    ApiJson,
    ApiMessage,
    ApiReply,
    ApiRequest,
    ApiResponse,
    ApiTextPart,
    ApiToolCall,
    ApiToolDefinition,
    ApiToolResult,
    MessageRole,
    build_event_stream,
    build_json_response,
    extract_text,
    format_json,
    generate_id,
    join_nonempty,
    merge_assistant_messages,
    parse_tool_arguments,
)

_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_UNFINISHED = ("max_tokens", "model_context_window_exceeded", "pause_turn", "refusal")


class _AnthropicBlock(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: ApiJson = {}
    tool_use_id: str = ""
    content: str | list[ApiTextPart] | ApiJson | None = None
    """The content of a tool result. It is an object only for the vendor's own tools."""


class _AnthropicMessage(Struct):
    role: MessageRole
    content: str | list[_AnthropicBlock]


class _AnthropicTool(Struct):
    name: str = ""
    description: str = ""
    input_schema: ApiJson | None = None


class _AnthropicOutputFormat(Struct):
    schema: ApiJson | None = None


class _AnthropicOutputConfig(Struct):
    effort: str | None = None
    format: _AnthropicOutputFormat | None = None


class _AnthropicRequestBody(Struct):
    model: str
    messages: list[_AnthropicMessage]
    system: ApiContent = None
    tools: list[_AnthropicTool] = []
    stream: bool = False
    output_config: _AnthropicOutputConfig = field(default_factory=_AnthropicOutputConfig)


def _parse_request(path: str, data: bytes) -> ApiRequest:
    body = msgspec.json.decode(data, type=_AnthropicRequestBody)
    output = body.output_config
    return ApiRequest(
        model=body.model,
        effort=output.effort,
        system=extract_text(body.system),
        messages=merge_assistant_messages(map(_convert_message, body.messages)),
        tools=tuple(ApiToolDefinition(tool.name, tool.description, tool.input_schema) for tool in body.tools),
        stream=body.stream,
        schema=output.format.schema if output.format else None,
    )


def _convert_message(message: _AnthropicMessage) -> ApiMessage:
    if isinstance(message.content, str):
        return ApiMessage(message.role, message.content)
    blocks = message.content
    return ApiMessage(
        message.role,
        join_nonempty(block.text for block in blocks),
        tuple(ApiToolCall(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"),
        tuple(
            ApiToolResult(block.tool_use_id, extract_text(block.content))
            for block in blocks
            if block.type == "tool_result" and not isinstance(block.content, dict)
        ),
    )


def _build_response(request: ApiRequest, reply: ApiReply) -> ApiResponse:
    blocks: list[ApiJson] = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.input} for call in reply.calls]
    for_an_hour = min(reply.usage.cache_write_1h, reply.usage.cache_write)
    durations = {
        "ephemeral_5m_input_tokens": reply.usage.cache_write - for_an_hour,
        "ephemeral_1h_input_tokens": for_an_hour,
    }
    message = {
        "id": generate_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": blocks,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.usage.input,
            "cache_read_input_tokens": reply.usage.cache_read,
            "cache_creation_input_tokens": reply.usage.cache_write,
            "output_tokens": reply.usage.output,
            **({"cache_creation": durations} if for_an_hour else {}),
        },
    }
    return build_event_stream(_iter_stream_events(message)) if request.stream else build_json_response(message)


def _iter_stream_events(message: ApiJson) -> Iterator[ApiJson]:
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": format_json(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


class _AnthropicDelta(Struct):
    text: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class _AnthropicEvent(Struct):
    """An event of a stream, or a whole message."""

    index: int = 0
    content_block: _AnthropicBlock | None = None
    delta: _AnthropicDelta = field(default_factory=_AnthropicDelta)
    content: list[_AnthropicBlock] = []
    stop_reason: str | None = None


def _read_answer(events: Sequence[ApiJson]) -> ApiAnswer:
    blocks: dict[int, _AnthropicBlock] = {}
    streamed: dict[int, list[str]] = {}
    stop = None
    for event in msgspec.convert(events, list[_AnthropicEvent]):
        blocks |= {event.index: event.content_block} if event.content_block else dict(enumerate(event.content))
        streamed.setdefault(event.index, []).append(event.delta.text or event.delta.partial_json)
        stop = event.delta.stop_reason or event.stop_reason or stop
    parts = [(block, "".join(streamed.get(index, ()))) for index, block in sorted(blocks.items())]
    return ApiAnswer(
        join_nonempty(block.text + added for block, added in parts if block.type == "text"),
        tuple(
            ApiToolCall(block.id, block.name, parse_tool_arguments(added) if added else block.input)
            for block, added in parts
            if block.type == "tool_use"
        ),
        stop if stop in _UNFINISHED else None,
    )


def _build_error_response(failure: ApiFailure) -> ApiResponse:
    kind = _ERRORS.get(failure.status, "api_error" if failure.status >= 500 else "invalid_request_error")
    response = build_json_response(
        {"type": "error", "error": {"type": kind, "message": failure.message}}, failure.status
    )
    retry = {"x-should-retry": "false"} if failure.quota else {}
    return msgspec.structs.replace(response, headers={**response.headers, **retry})


ANTHROPIC_FORMAT = ApiFormat(
    name="anthropic",
    path="/v1/messages",
    read=_parse_request,
    reply=_build_response,
    error=_build_error_response,
    read_answer=_read_answer,
    call_prefix="toolu_",
    count_route="/v1/messages/count_tokens",
)
