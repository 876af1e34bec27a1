"""Messages and their parts, in the format that OpenCode's database, plugin events and headless output share."""

from typing import Any

from msgspec import Raw, Struct

from heeded.agents.jsonl import NULL, BoundedCount
from heeded.model.events import Usage
from heeded.model.vocabulary import TurnEnding

_PARTS = "agent compaction file patch reasoning retry snapshot step-finish step-start subtask text tool"
KNOWN_PARTS = frozenset(_PARTS.split())
_NON_FINAL_FINISH_REASONS = (None, "tool-calls", "unknown", "error")


class OpenCodeTimes(Struct):
    created: float | None = None
    completed: float | None = None
    start: float | None = None
    end: float | None = None
    compacted: float | None = None


class OpenCodeCacheTokens(Struct, frozen=True):
    read: BoundedCount = 0
    write: BoundedCount = 0


class OpenCodeTokenUsage(Struct):
    input: BoundedCount = 0
    output: BoundedCount = 0
    reasoning: BoundedCount = 0
    total: BoundedCount | None = None
    cache: OpenCodeCacheTokens = OpenCodeCacheTokens()

    def build_usage_events(self, line: int, time: float | None, key: str, model: str | None) -> list[Usage]:
        """Return one usage event, or none if the counts are the zeros that OpenCode writes as placeholders.

        `total` shows whether this version's `output` already includes the reasoning.
        """
        plain = self.input + self.output + self.cache.read + self.cache.write
        output = self.output if self.total == plain else self.output + self.reasoning
        return [Usage(line, time, key, self.input, self.cache.read, self.cache.write, output, model)] if plain else []


class OpenCodeErrorInfo(Struct):
    name: str = ""

    @property
    def ending(self) -> TurnEnding:
        return "interrupted" if self.name == "MessageAbortedError" else "provider_error"


class OpenCodeMessagePath(Struct):
    cwd: str | None = None


class OpenCodeMessage(Struct):
    role: str
    id: str = ""
    sessionID: str = ""
    parentID: str | None = None
    modelID: str | None = None
    time: OpenCodeTimes | None = None
    path: OpenCodeMessagePath | None = None
    tokens: OpenCodeTokenUsage | None = None
    finish: str | None = None
    error: OpenCodeErrorInfo | None = None
    summary: Any = None
    """True on the reply that compaction asks for."""

    @property
    def ending(self) -> TurnEnding:
        return self.error.ending if self.error else classify_finish_reason(self.finish)


class OpenCodeToolState(Struct):
    status: str = ""
    input: Any = None
    output: Raw = NULL
    error: Raw = NULL
    metadata: Raw = NULL
    time: OpenCodeTimes | None = None


class OpenCodePart(Struct):
    type: str
    id: str = ""
    sessionID: str = ""
    messageID: str = ""
    text: Raw = NULL
    synthetic: bool | None = None
    tool: str = ""
    callID: str = ""
    state: OpenCodeToolState | None = None
    tokens: OpenCodeTokenUsage | None = None
    reason: str | None = None

    @property
    def is_from_user(self) -> bool:
        """Whether the user supplied this part. Only meaningful in a user message."""
        return self.type in ("text", "file", "subtask", "agent") and not self.synthetic


def classify_finish_reason(finish: str | None) -> TurnEnding:
    """Return how a turn ends if this finish reason is its last."""
    return "open" if finish in _NON_FINAL_FINISH_REASONS else "completed"
