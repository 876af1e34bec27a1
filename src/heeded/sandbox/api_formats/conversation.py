"""Vendor-neutral records for a request to a model and its reply, and the helpers that all API formats share."""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from heeded.agents.launch import ApiFormatName
from heeded.util.errors import HeededError

MessageRole = Literal["system", "user", "assistant", "tool"]
NonNegativeCount = Annotated[int, Meta(ge=0)]


class ApiToolCall(Struct, frozen=True):
    id: str
    name: str
    input: dict[str, Any] | str
    """The arguments. They are text for a tool that takes free text, and when they are not a JSON object."""
    namespace: str | None = None


class ApiToolResult(Struct, frozen=True):
    call: str
    text: str


class ApiMessage(Struct, frozen=True):
    role: MessageRole
    text: str = ""
    calls: tuple[ApiToolCall, ...] = ()
    results: tuple[ApiToolResult, ...] = ()

    @property
    def texts(self) -> list[str]:
        return [self.text, *(result.text for result in self.results)]


class ApiToolDefinition(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    namespace: str | None = None


class ApiRequest(Struct, frozen=True, kw_only=True):
    """A request to a model, in no particular API format. Images, audio and reasoning blocks are left out."""

    model: str
    effort: str | None
    system: str
    """The API's dedicated system prompt field only. System and developer messages stay in `messages`."""
    messages: tuple[ApiMessage, ...]
    """The conversation.

    Each answer of the model is one message, even if the API format splits it into several items.
    """
    tools: tuple[ApiToolDefinition, ...]
    stream: bool
    schema: dict[str, Any] | None = None
    """The JSON Schema that the reply must fit, if there is one."""

    @property
    def text(self) -> str:
        """All the text that the agent gave the model to read, excluding the model's own messages."""
        sent = (text for message in self.messages if message.role != "assistant" for text in message.texts)
        return "\n".join(filter(None, [self.system, *(tool.description for tool in self.tools), *sent]))


class ReplyUsage(Struct, frozen=True, forbid_unknown_fields=True):
    """The token counts of a reply. `input` excludes both cache fields, and `output` includes `reasoning`."""

    input: NonNegativeCount = 0
    cache_read: NonNegativeCount = 0
    cache_write: NonNegativeCount = 0
    output: NonNegativeCount = 0
    reasoning: NonNegativeCount = 0
    cache_write_1h: NonNegativeCount = 0
    """The part of `cache_write` that is kept for an hour. Only Anthropic's format reports it."""

    @property
    def total_input(self) -> int:
        return self.input + self.cache_read + self.cache_write


class ApiReply(Struct, frozen=True):
    text: str
    calls: tuple[ApiToolCall, ...]
    usage: ReplyUsage


class ApiAnswer(Struct, frozen=True):
    """What a model answered. Its reasoning, and the calls that the provider ran itself, are left out."""

    text: str
    calls: tuple[ApiToolCall, ...]
    unfinished: str | None = None
    """The vendor's word for why it is not a whole answer, such as `max_tokens` or `refusal`."""


class ApiFailure(Struct, frozen=True, forbid_unknown_fields=True):
    """An error to return in place of a reply."""

    status: Annotated[int, Meta(ge=400, le=599)]
    message: str = "The scripted model gave an error."
    quota: bool = False
    """Whether a quota is used up, so that retrying soon would not help."""


ApiJson = dict[str, Any]


class ApiResponse(Struct, frozen=True):
    """An HTTP response to send to the agent."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    delay: float = 0
    """Seconds to wait before sending it."""
    dropped: bool = False
    """Whether the connection is broken after `body`. With an empty body, it is broken before the status line."""


class ApiFormat(Struct, frozen=True, kw_only=True):
    """One model API: its routes, and the functions that parse its requests and build its responses."""

    name: ApiFormatName
    path: str
    """The path that generates an answer, with `{model}` where it names the model."""
    route: str | None = None
    """A pattern for every path that generates an answer, if `path` is not the only one."""
    read: Callable[[str, bytes], ApiRequest]
    reply: Callable[[ApiRequest, ApiReply], ApiResponse]
    error: Callable[[ApiFailure], ApiResponse]
    read_answer: Callable[[Sequence[ApiJson]], ApiAnswer] | None = None
    """Takes the events of a stream, or a whole response as the only one. It may raise `msgspec.ValidationError`."""
    call_prefix: str = "call_"
    count_route: str | None = None
    count_field: str = "input_tokens"

    def is_generate_path(self, path: str) -> bool:
        return bool(re.fullmatch(self.route or re.escape(self.path), path.partition("?")[0]))

    def is_count_path(self, path: str) -> bool:
        return bool(self.count_route and re.fullmatch(self.count_route, path.partition("?")[0]))

    def parse(self, path: str, body: bytes) -> ApiRequest:
        try:
            return self.read(path, body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise HeededError(f"The request cannot be read: {error}. Send the JSON that this route takes.") from None


class ApiTextPart(Struct):
    text: str = ""


ApiContent = str | list[ApiTextPart] | None


def extract_text(content: ApiContent) -> str:
    return content if isinstance(content, str) else join_nonempty(part.text for part in content or ())


def join_nonempty(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def parse_tool_arguments(text: str) -> ApiJson | str:
    """Parse a tool call's arguments as a JSON object, or return the text unchanged if it is not one."""
    try:
        return msgspec.json.decode(text, type=ApiJson)
    except msgspec.DecodeError:
        return text


def merge_assistant_messages(messages: Iterable[ApiMessage]) -> tuple[ApiMessage, ...]:
    """Merge each sequence of consecutive assistant messages into one."""
    joined: list[ApiMessage] = []
    for message in messages:
        if joined and joined[-1].role == message.role == "assistant":
            first = joined.pop()
            message = ApiMessage("assistant", join_nonempty([first.text, message.text]), first.calls + message.calls)
        joined.append(message)
    return tuple(joined)


def generate_id(prefix: str) -> str:
    """Generate a random id. It must be unique, because history treats two responses with the same id as copies."""
    return prefix + secrets.token_hex(12)


def format_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def build_json_response(value: object, status: int = 200) -> ApiResponse:
    return ApiResponse(status, {"content-type": "application/json"}, msgspec.json.encode(value))


def build_event_stream(events: Iterable[ApiJson], end: str = "") -> ApiResponse:
    """Build a response of server-sent events. An event that has a `type` is named after it."""
    frames = ((f"event: {e['type']}\n" if "type" in e else "") + f"data: {format_json(e)}\n\n" for e in events)
    return ApiResponse(200, {"content-type": "text/event-stream"}, ("".join(frames) + end).encode())
