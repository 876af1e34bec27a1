"""OpenAI's two API formats: Chat Completions and Responses."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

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
    ReplyUsage,
    build_event_stream,
    build_json_response,
    extract_text,
    format_json,
    generate_id,
    join_nonempty,
    merge_assistant_messages,
    parse_tool_arguments,
)

_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class _ChatFunction(Struct):
    """A tool's definition or a call to it."""

    name: str = ""
    description: str | None = None
    parameters: ApiJson | None = None
    arguments: str = ""
    input: str = ""


class _ChatToolEntry(Struct):
    id: str = ""
    function: _ChatFunction | None = None
    custom: _ChatFunction | None = None

    @property
    def tool(self) -> _ChatFunction:
        return self.function or self.custom or _ChatFunction()


class _ChatApiMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: ApiContent = None
    tool_calls: list[_ChatToolEntry] | None = None
    tool_call_id: str = ""


class _ChatJsonSchema(Struct):
    schema: ApiJson | None = None


class _ChatResponseFormat(Struct):
    json_schema: _ChatJsonSchema | None = None


class _ChatRequestBody(Struct):
    model: str
    messages: list[_ChatApiMessage]
    tools: list[_ChatToolEntry] | None = None
    stream: bool | None = None
    reasoning_effort: str | None = None
    response_format: _ChatResponseFormat | None = None


def _parse_chat_request(path: str, data: bytes) -> ApiRequest:
    body = msgspec.json.decode(data, type=_ChatRequestBody)
    tools = [entry.tool for entry in body.tools or ()]
    wanted = body.response_format.json_schema if body.response_format else None
    return ApiRequest(
        model=body.model,
        effort=body.reasoning_effort,
        system="",
        messages=merge_assistant_messages(map(_convert_chat_message, body.messages)),
        tools=tuple(ApiToolDefinition(tool.name, tool.description or "", tool.parameters) for tool in tools),
        stream=bool(body.stream),
        schema=wanted.schema if wanted else None,
    )


def _convert_chat_message(message: _ChatApiMessage) -> ApiMessage:
    text = extract_text(message.content)
    if message.role == "tool":
        return ApiMessage("tool", results=(ApiToolResult(message.tool_call_id, text),))
    calls = tuple(
        ApiToolCall(
            call.id, call.tool.name, call.tool.input if call.custom else parse_tool_arguments(call.tool.arguments)
        )
        for call in message.tool_calls or ()
    )
    return ApiMessage("system" if message.role == "developer" else message.role, text, calls)


def _encode_chat_call(call: ApiToolCall) -> ApiJson:
    if isinstance(call.input, str):
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.input}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": format_json(call.input)}}


def _build_chat_response(request: ApiRequest, reply: ApiReply) -> ApiResponse:
    head = {"id": generate_id("chatcmpl-"), "created": int(time.time()), "model": request.model}
    message: ApiJson = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            _encode_chat_call(call) | ({"index": index} if request.stream else {})
            for index, call in enumerate(reply.calls)
        ]
    ending = {"index": 0, "finish_reason": "tool_calls" if reply.calls else "stop"}
    usage = {
        "prompt_tokens": reply.usage.total_input,
        "prompt_tokens_details": _encode_cache_details(reply.usage),
        "completion_tokens": reply.usage.output,
        "completion_tokens_details": {"reasoning_tokens": reply.usage.reasoning},
        "total_tokens": reply.usage.total_input + reply.usage.output,
    }
    if not request.stream:
        return build_json_response(
            head | {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}
        )
    chunks: list[ApiJson] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [ending | {"delta": {}}]},
        {"choices": [], "usage": usage},
    ]
    return build_event_stream((head | {"object": "chat.completion.chunk"} | c for c in chunks), "data: [DONE]\n\n")


def _encode_cache_details(usage: ReplyUsage) -> ApiJson:
    return {"cached_tokens": usage.cache_read} | (
        {"cache_write_tokens": usage.cache_write} if usage.cache_write else {}
    )


def _build_error_response(failure: ApiFailure) -> ApiResponse:
    """Build an error response, which has the same shape in both of OpenAI's APIs."""
    code = "insufficient_quota" if failure.quota else _ERROR_CODES.get(failure.status)
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    body = {"message": failure.message, "type": code if failure.status == 429 else kind, "param": None, "code": code}
    return build_json_response({"error": body}, failure.status)


CHAT_FORMAT = ApiFormat(
    name="openai-chat",
    path="/v1/chat/completions",
    read=_parse_chat_request,
    reply=_build_chat_response,
    error=_build_error_response,
)


# For each kind of call: the field that is streamed, and the name of its events.
_STREAMED_FIELDS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


class _ResponsesTool(Struct):
    type: str = "function"
    name: str = ""
    description: str | None = None
    parameters: ApiJson | None = None
    tools: "list[_ResponsesTool]" = []


class _ResponsesItem(Struct):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: ApiContent = None
    call_id: str | None = None
    name: str = ""
    namespace: str | None = None
    arguments: str | ApiJson = ""
    input: str = ""
    output: str | list[ApiTextPart] | ApiJson | None = None
    tools: list[_ResponsesTool] = []


class _ResponsesReasoning(Struct):
    effort: str | None = None


class _ResponsesTextFormat(Struct):
    schema: ApiJson | None = None


class _ResponsesTextConfig(Struct):
    format: _ResponsesTextFormat | None = None


class _ResponsesRequestBody(Struct):
    model: str
    input: str | list[_ResponsesItem]
    instructions: str | None = None
    tools: list[_ResponsesTool] | None = None
    stream: bool | None = None
    reasoning: _ResponsesReasoning | None = None
    text: _ResponsesTextConfig | None = None


def _parse_responses_request(path: str, data: bytes) -> ApiRequest:
    body = msgspec.json.decode(data, type=_ResponsesRequestBody)
    items = [_ResponsesItem(content=body.input)] if isinstance(body.input, str) else body.input
    return ApiRequest(
        model=body.model,
        effort=body.reasoning.effort if body.reasoning else None,
        system=body.instructions or "",
        messages=merge_assistant_messages(filter(None, map(_convert_responses_item, items))),
        # Tools also arrive inside the input, up front or as the result of a search.
        tools=tuple(_flatten_tools([*(body.tools or ()), *(tool for item in items for tool in item.tools)])),
        stream=bool(body.stream),
        schema=body.text.format.schema if body.text and body.text.format else None,
    )


def _flatten_tools(tools: Iterable[_ResponsesTool], namespace: str | None = None) -> Iterator[ApiToolDefinition]:
    for tool in tools:
        yield ApiToolDefinition(tool.name or tool.type, tool.description or "", tool.parameters, namespace)
        yield from _flatten_tools(tool.tools, tool.name)


def _convert_responses_item(item: _ResponsesItem) -> ApiMessage | None:
    if item.type.endswith("_output"):
        text = format_json(item.output) if isinstance(item.output, dict) else extract_text(item.output)
        return ApiMessage("tool", results=(ApiToolResult(item.call_id or "", text),))
    if item.type.endswith("_call"):
        given = parse_tool_arguments(item.arguments) if isinstance(item.arguments, str) else item.arguments
        name = item.name or item.type.removesuffix("_call")
        return ApiMessage(
            "assistant", calls=(ApiToolCall(item.call_id or "", name, item.input or given, item.namespace),)
        )
    if item.type.endswith("message"):
        return ApiMessage("system" if item.role == "developer" else item.role, extract_text(item.content))
    return None


def _iter_output_items(reply: ApiReply) -> Iterator[ApiJson]:
    if reply.text:
        yield {
            "type": "message",
            "id": generate_id("msg_"),
            "role": "assistant",
            "phase": "commentary" if reply.calls else "final_answer",
            "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
        }
    for call in reply.calls:
        item = {"call_id": call.id, "name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
        if isinstance(call.input, str):
            yield item | {"type": "custom_tool_call", "id": generate_id("ctc_"), "input": call.input}
        else:
            yield item | {"type": "function_call", "id": generate_id("fc_"), "arguments": format_json(call.input)}


def _build_responses_response(request: ApiRequest, reply: ApiReply) -> ApiResponse:
    response = {
        "id": generate_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in _iter_output_items(reply)],
        "usage": {
            "input_tokens": reply.usage.total_input,
            "input_tokens_details": _encode_cache_details(reply.usage),
            "output_tokens": reply.usage.output,
            "output_tokens_details": {"reasoning_tokens": reply.usage.reasoning},
            "total_tokens": reply.usage.total_input + reply.usage.output,
        },
    }
    if not request.stream:
        return build_json_response(response)
    return build_event_stream(
        event | {"sequence_number": number} for number, event in enumerate(_iter_stream_events(response))
    )


def _iter_stream_events(response: ApiJson) -> Iterator[ApiJson]:
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        empty: ApiJson = {"content": []} if item["type"] == "message" else {_STREAMED_FIELDS[item["type"]][0]: ""}
        opened = item | empty | {"status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": opened}
        yield from (event | {"output_index": index, "item_id": item["id"]} for event in _iter_item_events(item))
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}


def _iter_item_events(item: ApiJson) -> Iterator[ApiJson]:
    if item["type"] == "message":
        part = item["content"][0]
        yield {"type": "response.content_part.added", "content_index": 0, "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", "content_index": 0, "delta": part["text"]}
        yield {"type": "response.output_text.done", "content_index": 0, "text": part["text"]}
        yield {"type": "response.content_part.done", "content_index": 0, "part": part}
    else:
        field, name = _STREAMED_FIELDS[item["type"]]
        yield {"type": f"{name}.delta", "delta": item[field]}
        yield {"type": f"{name}.done", field: item[field]}


class _AnswerPart(Struct):
    type: str = ""
    text: str = ""


class _AnswerItem(Struct):
    type: str = "message"
    content: list[_AnswerPart] | None = None
    call_id: str | None = None
    """Only a call that the client is to run has one."""
    execution: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | ApiJson | None = None
    input: str | None = None
    action: ApiJson | None = None
    operation: ApiJson | None = None


class _IncompleteDetails(Struct):
    reason: str | None = None


class _AnswerResponse(Struct):
    status: str | None = None
    incomplete_details: _IncompleteDetails | None = None
    end_turn: bool | None = None
    output: list[_AnswerItem] | None = None


def _read_responses_answer(events: Sequence[ApiJson]) -> ApiAnswer:
    whole = next((event["response"] for event in reversed(events) if "response" in event), events[-1])
    response = msgspec.convert(whole, _AnswerResponse)
    # Some servers leave the output out of a stream's last event.
    done = [event.get("item") for event in events if event.get("type") == "response.output_item.done"]
    items = msgspec.convert(done, list[_AnswerItem]) or response.output or []
    parts = [part for item in items if item.type == "message" for part in item.content or ()]
    calls = tuple(
        _convert_answer_call(item)
        for item in items
        if item.type.endswith("_call")
        and (item.call_id or item.type in _STREAMED_FIELDS)
        and item.execution != "server"
    )
    unfinished = None
    if response.status == "incomplete":
        unfinished = (response.incomplete_details or _IncompleteDetails()).reason or "incomplete"
    elif any(part.type == "refusal" for part in parts):
        unfinished = "refusal"
    elif response.end_turn is False and not calls:
        unfinished = "end_turn: false"
    return ApiAnswer(join_nonempty(part.text for part in parts), calls, unfinished)


def _convert_answer_call(item: _AnswerItem) -> ApiToolCall:
    given = parse_tool_arguments(item.arguments or "{}") if isinstance(item.arguments, str) else item.arguments
    first = next((each for each in (item.input, given, item.action, item.operation) if each is not None), {})
    return ApiToolCall(item.call_id or "", item.name or item.type.removesuffix("_call"), first, item.namespace)


RESPONSES_FORMAT = ApiFormat(
    name="openai-responses",
    path="/v1/responses",
    read=_parse_responses_request,
    reply=_build_responses_response,
    error=_build_error_response,
    read_answer=_read_responses_answer,
)
