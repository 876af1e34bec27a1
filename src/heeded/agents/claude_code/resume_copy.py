"""The copy of a conversation that Claude Code resumes: only the rows of the moment's request, in one straight line.

The copy is the same in every arm. Where the edited add-on's text belongs it has a slot: a word that the CLI carries
into its request, and that is filled there.
"""

import json
import re
import secrets
import uuid
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from heeded.agents.claude_code.resume_rows import (
    MESSAGE_TYPES,
    NO_MODEL,
    JsonObject,
    ResumeRow,
    build_answer_row,
    count_input_tokens,
    join_rows,
    parse_row,
)
from heeded.agents.jsonl import ANY_DECODER, decode
from heeded.agents.resume import ResumeError
from heeded.agents.settings_files import as_dict, as_list, as_strings

THINKING_BLOCKS = ("thinking", "redacted_thinking")
_SENT_SUBTYPES = ("compact_boundary", "local_command", "microcompact_boundary")
_UNSENT_FIELDS = ("toolUseResult", "logicalParentUuid", "forkedFrom", "requestSessionId", "slug")


class TextSlot(NamedTuple):
    recorded: str
    edited: str
    is_whole: bool
    """Whether it is all of a reminder or a block of text, which goes when it is empty."""


class RecordedRequest(NamedTuple):
    """What today's version records of a request."""

    settings: JsonObject
    shape: JsonObject
    """The system prompt and the tools."""
    cached: list[Any]
    """The paths of its cache marks."""
    digests: list[str]
    """One for each message."""
    blobs: dict[str, bytes]
    """The lines that spell out those messages which the rows alone do not give, by digest."""


class ConversationCopy:
    def __init__(self, transcript: bytes) -> None:
        lines = transcript.split(b"\n")
        parsed = [parse_row(line) for line in lines]
        chosen = _Conversation(parsed).list_rows()
        answers = [row.message for index in chosen if (row := parsed[index]).type == "assistant" and row.message]
        self.rows = [_load(lines[index]) for index in chosen]
        first = next(parsed[index] for index in chosen if parsed[index].message)
        if first.type == "assistant" or first.list_ids("tool_result"):
            opening = {"role": "user", "content": "[The start of this conversation was not recorded.]"}
            self.rows.insert(0, {"type": "user", "message": opening, "timestamp": first.timestamp})
        self.record = _read_record(parsed, lines)
        models = [each.model for each in answers if each.model != NO_MODEL]
        self.model: str | None = self.record.settings.get("model") if self.record else next(reversed(models), None)
        self.largest_request = max(map(count_input_tokens, answers), default=0)
        self.project = next((row.cwd for row in parsed if row.is_main and row.cwd), "")
        self.session = str(uuid.uuid5(uuid.NAMESPACE_OID, str(parsed[chosen[0]].uuid)))
        self.recorded_session = parsed[chosen[-1]].session_id or ""
        self.slots: dict[str, TextSlot] = {}
        self._word = f"heeded{secrets.token_hex(8)}"
        self.slot_pattern = re.compile(rf"{self._word}n(\d+)x")
        self.end_mark = f"{self._word}end"
        self._replacements = [
            _load(line) for row, line in zip(parsed, lines, strict=True) if row.type == "content-replacement"
        ]

    def add_slot(self, recorded: str, edited: str | None, is_whole: bool = False) -> str:
        """Return the word that stands for a text. Without `edited`, the recorded text stays."""
        word = f"{self._word}n{len(self.slots)}x"
        self.slots[word] = TextSlot(recorded, recorded if edited is None else edited, is_whole)
        return word

    def list_attachments(self, *kinds: str) -> list[JsonObject]:
        return [row for row in self.rows if as_dict(row.get("attachment")).get("type") in kinds]

    def iter_blocks(self, kind: str) -> Iterator[tuple[JsonObject, JsonObject]]:
        """Yield the messages' blocks of one type, each after its row."""
        for row in self.rows:
            yield from ((row, block) for block in list_blocks(row.get("message")) if block.get("type") == kind)

    def list_results(self) -> set[str | None]:
        """List the calls whose results the request must hold."""
        calls = {block.get("id") for _, block in self.iter_blocks("tool_use")}
        return {key for _, block in self.iter_blocks("tool_result") if (key := block.get("tool_use_id")) in calls}

    def list_server_tools(self) -> list[JsonObject]:
        """List the MCP servers' tools whose schemas are recorded. A fork has them only in a snapshot."""
        tools = as_list(self.record.shape.get("tools")) if self.record else []
        for row in () if self.record else self.list_attachments("prompt_snapshot"):
            tools = [as_dict(tool).get("schema") for tool in as_list(row["attachment"].get("tools"))] or tools
        return [tool for tool in map(as_dict, tools) if str(tool.get("name")).startswith("mcp__")]

    def insert(self, row: JsonObject, after: JsonObject | None = None, leads: bool = False) -> None:
        """Add a row after another, or else as the last or the first of the attachments that open the conversation."""
        start = next(index for index, each in enumerate(self.rows) if each is after or (not after and _is_user(each)))
        if after is None and not leads:
            start += len(list(takewhile(lambda each: each["type"] == "attachment", self.rows[start + 1 :])))
        self.rows.insert(start + 1, {"timestamp": self.rows[start].get("timestamp")} | row)

    def drop_thinking(self) -> None:
        """Only the model that wrote a thought can check its signature."""
        for row, _ in [found for kind in THINKING_BLOCKS for found in self.iter_blocks(kind)]:
            message = row["message"]
            message["content"] = [block for block in list_blocks(message) if block.get("type") not in THINKING_BLOCKS]
        self.rows = [
            row for row in self.rows if row["type"] != "assistant" or as_dict(row.get("message")).get("content")
        ]

    def render(self, workspace: str, model: str | None) -> bytes:
        """Write the rows, and then an answer of the mark alone: whatever the CLI adds on resuming follows that."""
        end = build_answer_row([{"type": "text", "text": self.end_mark}], model)
        # The CLI takes the size of the context from the last answer, so it finds no reason to compact.
        end["message"]["usage"] = {"input_tokens": 1, "output_tokens": 1}
        end["timestamp"] = max(str(row.get("timestamp") or "") for row in self.rows)
        place = {"sessionId": self.session, "cwd": workspace}
        rows = ({key: value for key, value in row.items() if key not in _UNSENT_FIELDS} for row in [*self.rows, end])
        others = "".join(json.dumps(row | {"sessionId": self.session}) + "\n" for row in self._replacements)
        return others.encode() + join_rows(row | place for row in rows)


def list_blocks(message: Any) -> list[JsonObject]:
    return [block for block in as_list(as_dict(message).get("content")) if isinstance(block, dict)]


def _is_user(row: JsonObject) -> bool:
    return bool(row["type"] == "user")


def _load(line: bytes) -> JsonObject:
    row: JsonObject = json.loads(line.decode("utf-8-sig", "replace"))  # It keeps lone surrogates.
    for key in ("preservedSegment", "preservedMessages"):  # The copy has those rows in their place already.
        as_dict(row.get("compactMetadata")).pop(key, None)
    return row


class _Conversation:
    """Finds the rows that lead to the last one, past rewinds, and back to the latest compaction."""

    def __init__(self, rows: list[ResumeRow]) -> None:
        self._rows = rows
        self._main = [index for index, row in enumerate(rows) if row.is_main]
        self._previous = dict(zip(self._main[1:], self._main, strict=False))
        self._first: dict[str | None, int] = {}
        for index in self._main:
            self._first.setdefault(rows[index].uuid, index)

    def list_rows(self) -> list[int]:
        rows = self._rows
        last = next((index for index in reversed(self._main) if rows[index].type in MESSAGE_TYPES), None)
        chosen = self._add_parallel_rows(self._follow_parents(last))
        if chosen and rows[chosen[0]].subtype == "compact_boundary":
            metadata = as_dict(decode(ANY_DECODER, rows[chosen[0]].compact_metadata))
            anchor, kept = self._list_preserved(metadata)
            at = next((place for place, index in enumerate(chosen) if rows[index].uuid == anchor), 0) + 1
            chosen[at:at] = [index for index in kept if index not in chosen]
        if not any(rows[index].type == "user" and rows[index].message for index in chosen):
            raise ResumeError("nothing before this answer is recorded")
        return [index for index in chosen if rows[index].type in MESSAGE_TYPES or rows[index].subtype in _SENT_SUBTYPES]

    def _follow_parents(self, index: int | None, start: str | None = None) -> set[int]:
        chain: set[int] = set()
        while index is not None and index not in chain:
            chain.add(index)
            row = self._rows[index]
            if not row.parent_uuid or row.uuid == start or row.subtype == "compact_boundary":
                break
            # Older versions link to rows that they never wrote, and the line before is then the best guess.
            index = self._first.get(row.parent_uuid, self._previous.get(index))
        return chain

    def _add_parallel_rows(self, chain: set[int]) -> list[int]:
        """Each result links to its own call, so parallel calls, and what hooks add to a call, hang beside the chain."""
        rows = self._rows
        answers = {row.message.id for index in chain if (row := rows[index]).type == "assistant" and row.message}
        answered = {key for index in chain for key in rows[index].list_ids("tool_result")}
        waiting: set[str] = set()
        chosen: dict[str | None, int] = {}
        start = min(chain, default=len(rows))
        for index in self._main:
            row = rows[index]
            results = row.list_ids("tool_result")
            if index in chain:
                belongs = True
            elif index < start or self._first[row.uuid] != index:
                belongs = False
            elif results:
                belongs = waiting.issuperset(results) and answered.isdisjoint(results)
            elif row.type == "assistant":
                belongs = bool(row.message and row.message.id and row.message.id in answers)
            else:
                is_added = row.type != "user" or bool(row.is_meta)
                belongs = is_added and row.parent_uuid in chosen and not waiting.isdisjoint(answered)
            if belongs:
                chosen[row.uuid] = index
                waiting = waiting.union(row.list_ids("tool_use")).difference(results)
        return list(chosen.values())

    def _list_preserved(self, metadata: JsonObject) -> tuple[Any, list[int]]:
        """List the rows that a compaction kept as they were, after the id of the row that they now follow."""
        listed, segment = as_dict(metadata.get("preservedMessages")), as_dict(metadata.get("preservedSegment"))
        if listed:
            return listed.get("anchorUuid"), [
                self._first[key] for key in as_strings(listed.get("uuids")) if key in self._first
            ]
        chain = self._follow_parents(self._first.get(str(segment.get("tailUuid"))), segment.get("headUuid"))
        return segment.get("anchorUuid"), self._add_parallel_rows(chain)


def _read_record(rows: list[ResumeRow], lines: list[bytes]) -> RecordedRequest | None:
    """Read the record of the last request, unless that has been answered."""
    requests: dict[str, bytes] = {}
    shapes: dict[str, bytes] = {}
    blobs: dict[str, bytes] = {}
    last = None
    for row, line in zip(rows, lines, strict=True):
        if row.type == "api-request":
            last = requests[str(row.id)] = line
        elif row.type == "api-request-shape":
            shapes[str(row.shape_hash)] = line
        elif row.type == "api-request-blob":
            blobs[str(row.hash)] = line
        elif row.type == "assistant" and row.is_main and row.message and row.message.model != NO_MODEL:
            last = None
    if last is None:
        return None
    steps = [_load(last)]
    while (base := steps[-1].get("base")) is not None:
        if str(base) not in requests:
            return None
        steps.append(_load(requests.pop(str(base))))
    digests: list[str] = []
    for step in reversed(steps):
        digests[keep if isinstance(keep := step.get("keep"), int) else 0 :] = as_strings(step.get("tail"))
    shape = shapes.get(str(steps[0].get("shapeHash")))
    if shape is None:
        return None
    cached = [as_dict(mark).get("path") for mark in as_list(steps[0].get("cacheControl"))]
    return RecordedRequest(as_dict(steps[0].get("params")), as_dict(_load(shape).get("shape")), cached, digests, blobs)
