"""Turning the messages of one chat file, each in its last state, into events."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from heeded.agents.gemini_cli.context import offer_in, take_hook_context, take_instructions, workspace_in
from heeded.agents.gemini_cli.rows import Row, StoredCall, parts_of, responses_in, texts_of
from heeded.agents.gemini_cli.tools import SKILL_TOOL, ToolCall, failure, mcp_tool, take_call
from heeded.agents.jsonl import BAD_RECORD, seconds, text_of
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.calls import Passage
from heeded.evidence.events import Compaction, Track
from heeded.evidence.vocabulary import Ending

_CONTEXT = ("<session_context>", "<loaded_context>", "This is the Gemini CLI. We are setting up the context")
_AFTER_HOOK = "</hook_context>\n\n"
_NOT_FROM_THE_USER = (*_CONTEXT, "<hook_context>", "System: ", "Here is the user's editor context")
_AFTER_A_SUMMARY = "Got it. Thanks for the additional context!"
_MCP = re.compile(r"(?=.* MCP Server\)\Z)(.+) \((.+) MCP Server\)")
_MADE_BY_THE_CLIENT = re.compile(rf"{SKILL_TOOL}-\d+-[0-9a-f]+")
_TYPING_SECONDS = 10


class Message(Struct):
    """A message is written again as it grows. `calls` holds each call's first line and description."""

    row: Row
    first_line: int
    line: int
    calls: dict[str, tuple[int, str]] = {}


def prompt_in(row: Row) -> str | None:
    """The user's words, if this is a message of the user's."""
    parts = parts_of(row.content)
    if row.type != "user" or responses_in(parts):
        return None
    # A SessionStart hook's context is put before the first prompt, in the same part.
    texts = [text.partition(_AFTER_HOOK)[2] or text if text.startswith("<hook_") else text for text in texts_of(parts)]
    own = [text for text in texts if not text.lstrip().startswith(_NOT_FROM_THE_USER) and text != "Please continue."]
    return "\n".join(own) if own or len(texts) < len(parts) else None


def _is_response(row: Row) -> bool:
    """The agent also writes replies of its own making into the history."""
    return row.type == "gemini" and bool(row.model or row.tokens or row.tool_calls)


class Actor:
    def __init__(self, track: Track, reading: Reading, messages: Sequence[Message]) -> None:
        self._track, self._reading, self._messages = track, reading, messages
        self._turns = Turns(track)
        self._typed: list[ToolCall] = []
        self._replaying = False
        self._offered = ""
        self._relayed = {
            str(response.get("id")): (message.line, response)
            for message in messages
            for response in responses_in(message.row.content)
        }

    def read(self) -> None:
        for index, message in enumerate(self._messages):
            row = message.row
            time = seconds(row.timestamp)
            self._reading.track_at(time, self._track.session, self._track.actor)
            try:
                if row.type == "user":
                    self._user(index, message, time)
                elif row.type == "gemini":
                    self._gemini(index, message, time)
                elif self._turns.count and self._turns.ending == "open":
                    self._notice(message, time)
            except BAD_RECORD:
                self._reading.unreadable(message.line)
        self._turns.end()

    def _user(self, index: int, message: Message, time: float | None) -> None:
        line, row = message.first_line, message.row
        for text in texts_of(row.content):
            take_hook_context(self._reading, self._track, line, time, text)
            if text.lstrip().startswith(_CONTEXT):
                self._track.project = workspace_in(text) or self._track.project
                take_instructions(self._reading, self._track, line, time, text)
        if (prompt := prompt_in(row)) is None:
            return
        following = self._messages[index + 1].row if index + 1 < len(self._messages) else None
        answered = following is not None and following.type == "gemini"
        if following and not _is_response(following) and texts_of(following.content) == [_AFTER_A_SUMMARY]:
            self._track.events.append(Compaction(line, time))
            self._track.continued = self._track.continued or not self._turns.count
            self._replaying = True
        elif self._replaying and following and answered and not _is_response(following):
            return  # Compaction writes the history that it keeps again, under new ids.
        elif answered or not (self._turns.count and prompt.startswith(("/", "?"))) or self._typed:
            self._track.has_messages = True
            self._turns.begin(line, time, row.id)
            self._reading.tell(self._track, Passage(line, time, "prompt", prompt))
            for call in self._typed:
                call.line, call.end_line = line, line
                take_call(self._reading, self._track, call)
            self._typed.clear()

    def _gemini(self, index: int, message: Message, time: float | None) -> None:
        row = message.row
        if _is_response(row):
            self._replaying = False
        elif self._replaying or any("functionCall" in part for part in parts_of(row.content)):
            return
        self._track.has_messages = True
        if row.tokens:
            self._track.events.append(row.tokens.usage(message.first_line, time, row.id, row.model))
        ending: Ending = "completed" if "".join(texts_of(row.content)).strip() else "open"
        calls = 0
        for stored in row.tool_calls or ():
            call = self._call(message, stored, time)
            if self._was_typed(index, stored):
                call.trigger, call.time = "user", seconds(stored.timestamp)
                self._typed.append(call)
                continue
            take_call(self._reading, self._track, call)
            calls += 1
            ending = "completed" if (call.name, call.status) == ("complete_task", "ok") else "open"
            if stored.status == "cancelled" and call.status != "denied":
                ending = "interrupted"
        self._turns.tool_calls += calls
        if calls or row.tokens or ending != "open":
            self._turns.state(message.line, time, ending)

    def _call(self, message: Message, stored: StoredCall, time: float | None) -> ToolCall:
        line, description = message.calls.get(stored.id, (message.line, ""))
        for offer in offer_in(description, line, time):
            if offer.digest != self._offered:
                self._offered = offer.digest
                self._track.events.append(offer)
        call = ToolCall(line=line, time=time, id=stored.id or None, name=stored.name, arguments=stored.args)
        named = _MCP.fullmatch(stored.display_name or "")
        call.mcp = (named[2], named[1]) if named else mcp_tool(stored.name)
        call.shown = stored.result_display if isinstance(stored.result_display, str) else ""
        own = [each for each in responses_in(stored.result) if each.get("id", stored.id) == stored.id]
        end_line, response = (message.line, own[0]) if own else self._relayed.get(stored.id, (message.line, {}))
        given: dict[str, Any] = found if isinstance(found := response.get("response"), dict) else {}
        call.output, call.error = text_of(given.get("output")), text_of(given.get("error"))
        if stored.status == "cancelled":
            call.status = "denied" if failure(call.error) == "denied" else "unfinished"
        elif stored.status == "error" or call.error:
            call.status, call.end_line = failure(call.error), end_line
        elif stored.status == "success" or given:
            call.status, call.end_line = "ok", end_line
        return call

    def _was_typed(self, index: int, stored: StoredCall) -> bool:
        """For a typed `/skill`, the agent makes the call itself, and then sends the prompt."""
        if not _MADE_BY_THE_CLIENT.fullmatch(stored.id) or not (time := seconds(stored.timestamp)):
            return False
        later = (message.row for message in self._messages[index + 1 : index + 10])
        row = next((row for row in later if _is_response(row) or prompt_in(row) is not None), None)
        return row is not None and row.type == "user" and abs((seconds(row.timestamp) or 0) - time) < _TYPING_SECONDS

    def _notice(self, message: Message, time: float | None) -> None:
        text = "".join(texts_of(message.row.content))
        if text.startswith(("Request cancelled", "User cancelled the request")):
            self._turns.state(message.line, time, "interrupted")
        elif message.row.type == "error" and "API Error" in text:
            self._turns.state(message.line, time, "provider_error")
