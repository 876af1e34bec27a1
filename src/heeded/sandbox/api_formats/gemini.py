"""The Gemini API format."""

import msgspec
from msgspec import Struct, field

from heeded.sandbox.api_formats.conversation import (
    ApiFailure,
    ApiFormat,
    ApiJson,
    ApiMessage,
    ApiReply,
    ApiRequest,
    ApiResponse,
    ApiToolCall,
    ApiToolDefinition,
    ApiToolResult,
    build_event_stream,
    build_json_response,
    format_json,
    generate_id,
    join_nonempty,
    merge_assistant_messages,
)

_MODEL_PATH = r"/v1(?:beta)?/models/[\w.-]+"
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
# Clients distinguish an exhausted quota from a rate limit by the period in the quota's id.
_DAILY_QUOTA = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerDay"}]}


class _GeminiApiFunction(Struct):
    """A function call or its result."""

    name: str
    id: str = ""
    args: ApiJson = {}
    response: ApiJson = {}


class _GeminiApiPart(Struct, rename="camel"):
    text: str = ""
    thought: bool = False
    function_call: _GeminiApiFunction | None = None
    function_response: _GeminiApiFunction | None = None


class _GeminiApiContent(Struct):
    role: str = "user"
    parts: list[_GeminiApiPart] = []

    @property
    def text(self) -> str:
        return join_nonempty(part.text for part in self.parts if not part.thought)


class _GeminiFunctionDeclaration(Struct, rename="camel"):
    name: str
    description: str = ""
    parameters: ApiJson | None = None
    parameters_json_schema: ApiJson | None = None


class _GeminiToolGroup(Struct, rename="camel"):
    function_declarations: list[_GeminiFunctionDeclaration] = []


class _GeminiThinkingConfig(Struct, rename="camel"):
    thinking_level: str | None = None


class _GeminiGenerationConfig(Struct, rename="camel"):
    thinking_config: _GeminiThinkingConfig = field(default_factory=_GeminiThinkingConfig)
    response_json_schema: ApiJson | None = None
    response_schema: ApiJson | None = None


class _GeminiRequestBody(Struct, rename="camel"):
    contents: list[_GeminiApiContent]
    system_instruction: _GeminiApiContent = field(default_factory=_GeminiApiContent)
    tools: list[_GeminiToolGroup] = []
    generation_config: _GeminiGenerationConfig = field(default_factory=_GeminiGenerationConfig)


def _parse_request(path: str, data: bytes) -> ApiRequest:
    body = msgspec.json.decode(data, type=_GeminiRequestBody)
    model, _, method = path.partition("?")[0].rpartition("/")[2].partition(":")
    config = body.generation_config
    level = config.thinking_config.thinking_level
    return ApiRequest(
        model=model,
        effort=level.lower() if level else None,
        system=body.system_instruction.text,
        messages=merge_assistant_messages(map(_convert_message, body.contents)),
        tools=tuple(
            ApiToolDefinition(tool.name, tool.description, tool.parameters_json_schema or tool.parameters)
            for group in body.tools
            for tool in group.function_declarations
        ),
        stream=method.startswith("stream"),
        schema=config.response_json_schema or config.response_schema,
    )


def _convert_message(content: _GeminiApiContent) -> ApiMessage:
    calls = filter(None, (part.function_call for part in content.parts))
    results = filter(None, (part.function_response for part in content.parts))
    return ApiMessage(
        "assistant" if content.role == "model" else "user",
        content.text,
        tuple(ApiToolCall(call.id, call.name, call.args) for call in calls),
        tuple(ApiToolResult(result.id, _format_result(result.response)) for result in results),
    )


def _format_result(response: ApiJson) -> str:
    return join_nonempty(value if isinstance(value, str) else format_json(value) for value in response.values())


def _build_response(request: ApiRequest, reply: ApiReply) -> ApiResponse:
    parts: list[ApiJson] = [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"id": call.id, "name": call.name, "args": call.input}} for call in reply.calls]
    usage = reply.usage
    answer = {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage.total_input,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output - usage.reasoning,
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": usage.total_input + usage.output,
        },
        "modelVersion": request.model,
        "responseId": generate_id("resp_"),
    }
    return build_event_stream([answer]) if request.stream else build_json_response(answer)


def _build_error_response(failure: ApiFailure) -> ApiResponse:
    status = _STATUSES.get(failure.status, "INTERNAL" if failure.status >= 500 else "INVALID_ARGUMENT")
    details = {"details": [_DAILY_QUOTA]} if failure.quota else {}
    body = {"code": failure.status, "message": failure.message, "status": status, **details}
    return build_json_response({"error": body}, failure.status)


GEMINI_FORMAT = ApiFormat(
    name="gemini",
    path="/v1beta/models/{model}:generateContent",
    route=_MODEL_PATH + ":(?:generateContent|streamGenerateContent)",
    read=_parse_request,
    reply=_build_response,
    error=_build_error_response,
    count_route=_MODEL_PATH + ":countTokens",
    count_field="totalTokens",
)
