"""The records of a Gemini CLI chat file, and helpers for their content."""

from typing import Any

from msgspec import Raw, Struct, field

from heeded.agents.jsonl import NULL, BoundedCount
from heeded.model.events import Usage


class GeminiTokenUsage(Struct):
    """Token counts. `input` includes the cached tokens, and `output` excludes the thoughts."""

    input: BoundedCount | None = None
    output: BoundedCount | None = None
    cached: BoundedCount | None = None
    thoughts: BoundedCount | None = None
    tool: BoundedCount | None = None

    def build_usage_event(self, line: int, time: float | None, key: str, model: str | None) -> Usage:
        cached = self.cached or 0
        fresh = max(0, (self.input or 0) - cached) + (self.tool or 0)
        return Usage(line, time, key, fresh, cached, 0, (self.output or 0) + (self.thoughts or 0), model)


class GeminiStoredCall(Struct, rename="camel"):
    """A tool call as a chat file stores it."""

    name: str = ""
    id: str = ""
    args: Any = None
    status: str = ""
    timestamp: str | None = None
    display_name: str | None = None
    description: str | None = None
    result: Any = None
    result_display: Any = None


class GeminiChatUpdate(Struct):
    messages: list[Raw] = []


class GeminiRow(Struct, rename="camel"):
    """A header, a message or an update. A file in the older format is one header that holds all its `messages`."""

    session_id: str | None = None
    start_time: str | None = None
    kind: str | None = None
    directories: list[str] | None = None
    messages: list[Raw] = []
    id: str = ""
    type: str = ""
    timestamp: str | None = None
    content: Any = None
    display_content: Any = None
    model: str | None = None
    tokens: GeminiTokenUsage | None = None
    tool_calls: list[GeminiStoredCall] | None = None
    update: GeminiChatUpdate | None = field(default=None, name="$set")
    rewind_to: Raw = field(default=NULL, name="$rewindTo")
    patch: Raw = field(default=NULL, name="$patch")


def list_parts(content: Any) -> list[dict[str, Any]]:
    """Return content as a list of parts. Content is a string, a part, or a list of either."""
    parts = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in parts if isinstance(part, str | dict)]


def list_texts(content: Any) -> list[str]:
    """Return the texts in content, leaving out the model's thoughts."""
    return [
        text for part in list_parts(content) if isinstance(text := part.get("text"), str) and not part.get("thought")
    ]


def list_function_responses(content: Any) -> list[dict[str, Any]]:
    return [found for part in list_parts(content) if isinstance(found := part.get("functionResponse"), dict)]
