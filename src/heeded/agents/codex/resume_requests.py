"""Take the request of a resumed Codex back to the recorded moment, and reach the texts in it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from heeded.agents.codex.resume_copy import END_MARK, LABELS, RolloutCopy, build_message
from heeded.agents.codex.resume_rollouts import JsonObject
from heeded.agents.jsonl import extract_text, parse_json_object
from heeded.agents.resume import ResumeError
from heeded.agents.settings_files import as_dict, as_list
from heeded.util.digests import hash_bytes

_MESSAGE_ROLES = ("developer", "user")


class MessagePart(Struct):
    """One text in a message of a request."""

    message: JsonObject
    fields: JsonObject

    @property
    def text(self) -> str:
        return str(self.fields["text"])


class MomentRequest:
    """A request's body, whose input ends at the moment."""

    def __init__(self, body: JsonObject, copy: RolloutCopy) -> None:
        items = [as_dict(item) for item in as_list(body.get("input"))]
        end = next((index for index, item in enumerate(items) if _is_end_mark(item)), None)
        if end is None:
            raise ResumeError("Codex did not resume the copy of its transcript")
        self.body = body
        self.items, self.opening = items[:end], items[end + 1 :]
        """The second is what today's Codex would open a session with."""
        if copy.is_new:
            self.opening = deepcopy(self.items)
            self.items = [*map(_copy_without_ids, self.items), build_message("user", copy.prompt)]
        body["input"], body["prompt_cache_key"] = self.items, copy.thread
        results = {item.get("call_id") for item in self.items if str(item.get("type")).endswith("_output")}
        if not results >= copy.results & copy.calls:
            raise ResumeError("Codex dropped a tool's result when it resumed the session")
        if copy.prompt and not any(extract_text(item.get("content")) == copy.prompt for item in self.items[::-1]):
            raise ResumeError("Codex dropped the last prompt when it resumed the session")

    def find_parts(self, *starts: str) -> list[MessagePart]:
        return list(_iter_parts(self.items, starts))

    def find_opening_part(self, start: str) -> MessagePart | None:
        return next(_iter_parts(self.opening, (start,)), None)

    def add_part(self, role: str, text: str, label: str, before: tuple[str, ...]) -> None:
        """Put a text before the first of some others, or else into a new message among the opening ones."""
        following = next((part for part in self.find_parts(*before) if part.message["role"] == role), None)
        if following is None:
            self._add_item(build_message(role, text))
            return
        index = _find_index(following)
        following.message["content"].insert(index, {"type": "input_text", "text": text})
        kinds, sources = _list_labels(following.message)
        if kinds:
            kinds.insert(index, label)
        if sources:
            sources.insert(index, {"provenance": {"type": label.partition(".")[0].removeprefix("host_")}})

    def _add_item(self, item: JsonObject) -> None:
        """Add an item after the leading ones of the developer."""
        others = (index for index, each in enumerate(self.items) if each.get("role") != "developer")
        self.items.insert(next(others, len(self.items)), item)

    def replace_part(self, part: MessagePart, text: str | None) -> None:
        """Change a text, or with None remove it."""
        if text is not None:
            part.fields["text"] = text
            return
        index = _find_index(part)
        for each in (part.message["content"], *_list_labels(part.message)):
            del each[index : index + 1]
        if not part.message["content"]:
            self.items[:] = [item for item in self.items if item is not part.message]

    def list_tool_lists(self) -> list[list[Any]]:
        """List the tools that the request offers, those that its input adds, and those that a search found."""
        return [each["tools"] for each in (self.body, *self.items) if isinstance(each.get("tools"), list)]

    def has_recorded_tools(self) -> bool:
        return any(item.get("type") == "additional_tools" for item in self.items)

    def complete_tools(self, has_new_model: bool) -> None:
        """Give the request one set of tools and one system prompt. Most models get both as the first two items."""
        for part in self.find_parts("<model_switch>") if has_new_model else ():
            self.replace_part(part, None)
        supplied = [_copy_without_ids(item) for item in self.opening[:2]]
        if self.body.get("tools"):
            self.items[:] = [item for item in self.items if item.get("type") != "additional_tools"]
        elif not supplied or supplied[0].get("type") != "additional_tools":
            raise ResumeError("Codex offered the model no tools")
        elif self.has_recorded_tools():
            self.items[1:1] = supplied[1:]
        else:
            self.items[:0] = supplied
        for start in ("<tools>", "<multi_agent_role>", "<multi_agent_mode>"):
            found = self.find_opening_part(start)
            if found and not self.find_parts(start):
                self._add_item(build_message("developer", found.text))

    def compute_digest(self) -> str:
        fields = {key: value for key, value in self.body.items() if key != "client_metadata"}
        return hash_bytes(encode(fields | {"input": [_copy_without_ids(item) for item in self.items]}))


def is_main_request(body: JsonObject) -> bool:
    """Return whether a request is the conversation's own. Raise if it would compact the copy."""
    details = parse_json_object(str(as_dict(body.get("client_metadata")).get("x-codex-turn-metadata")))
    kind = details.get("request_kind", "turn")
    if kind == "compaction":
        raise ResumeError("its context is too long for the model, so Codex began to compact it")
    return kind == "turn" and "input" in body and body.get("generate") is not False


def _copy_without_ids(item: JsonObject) -> JsonObject:
    return {key: value for key, value in item.items() if key not in ("id", LABELS)}


def _is_end_mark(item: JsonObject) -> bool:
    return item.get("role") == "user" and extract_text(item.get("content")) == END_MARK


def _iter_parts(items: list[JsonObject], starts: tuple[str, ...]) -> Iterator[MessagePart]:
    for message in (item for item in items if item.get("role") in _MESSAGE_ROLES):
        for fields in map(as_dict, as_list(message.get("content"))):
            if str(fields.get("text")).startswith(starts):
                yield MessagePart(message, fields)


def _find_index(part: MessagePart) -> int:
    return next(index for index, each in enumerate(part.message["content"]) if each is part.fields)


def _list_labels(message: JsonObject) -> list[list[Any]]:
    """Return the lists that describe a message's parts, one by one, to OpenAI's own API."""
    labels = as_dict(message.get(LABELS))
    return [as_list(labels.get(key)) for key in ("content_item_kinds", "content_item_metadata")]
