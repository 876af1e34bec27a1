"""Reading one Codex rollout. It holds one actor, and may begin with a copy of another's history."""

import os
import re
from contextlib import closing
from itertools import zip_longest
from typing import Any

from msgspec.json import Decoder

from heeded.agents.codex import rows
from heeded.agents.codex.context import take_injected
from heeded.agents.codex.rows import Payload, Row, TokenUsage
from heeded.agents.codex.tokens import TokenCounter
from heeded.agents.codex.tools import Tools
from heeded.agents.jsonl import ANY, NULL, decode, first_records, read_rows, seconds, text_of
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.calls import Passage, Voice
from heeded.evidence.events import Compaction, Track, Usage
from heeded.evidence.versions import digest
from heeded.evidence.vocabulary import MAIN

_ROW = Decoder(Row)
_PARTS = Decoder(list[rows.Part] | str | None)
_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-")
_THREAD_IN_NAME = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OPENING = re.compile(rb'[^{]{0,3}\{[^{\n]{0,200}"type": ?"session_meta"')
"""For a first row that is longer than the head."""
_CIPHER = re.compile(r"^[\w+/=-]{80,}$", re.MULTILINE)
_CALLS = frozenset(("function_call", "custom_tool_call", "local_shell_call", "web_search_call", "tool_search_call"))
_OUTPUTS = frozenset(("function_call_output", "custom_tool_call_output"))


def read(path: str, reading: Reading) -> None:
    with closing(_Rollout(path, reading)) as rollout:
        read_rows(path, reading, _ROW, rollout.row, rows.KNOWN_TYPES)


def recognises(path: str, head: bytes) -> bool:
    rollout_rows = (r for r in first_records(head) if str(r.get("type")) in rows.KNOWN_TYPES)
    return any(isinstance(row.get("payload"), dict) for row in rollout_rows) or bool(_OPENING.match(head))


def quote(line: bytes) -> str:
    payload = decode(_ROW, line).payload or Payload()
    return text_of(payload.content) or text_of(payload.message) or text_of(payload.last_agent_message)


class _Rollout:
    def __init__(self, path: str, reading: Reading) -> None:
        named = _THREAD_IN_NAME.search(os.path.basename(path))
        self._thread = named[0] if named else os.path.basename(path).partition(".")[0]
        self._reading = reading
        self._track = Track(self._thread)
        self._tools = Tools(self._track, reading)
        self._turns = Turns(self._track)
        self._tokens = TokenCounter()
        self._named = False
        # Keys are scoped to a thread and its forks, because older turn ids are small numbers.
        self._family = self._thread
        self._replaying = False
        self._first_own_ordinal = 0
        self._turn_id: str | None = None
        self._turn_key = ""
        self._prompted_turn_id: str | None = None
        self._responses = 0
        self._model: str | None = None
        self._last_timestamp: str | float | None = None

    def row(self, line: int, row: Row) -> None:
        kind, payload = row.type, row.payload
        if kind in rows.IGNORED_TYPES:
            return
        if kind not in rows.KNOWN_TYPES:
            self._reading.unknown(kind)
            return
        if payload is None:
            raise ValueError("a row without a payload")
        self._last_timestamp = row.timestamp or self._last_timestamp
        if kind == "event_msg":
            self._event(line, row, payload)
        elif kind == "response_item":
            self._response_item(line, row, payload)
        elif kind == "token_usage_record":
            if payload.usage and (usage := self._tokens.record(payload.response_id, payload.usage)):
                self._count(line, row, usage, payload.model)
        elif kind == "turn_context":
            self._tools.cwd, self._model = payload.cwd or self._tools.cwd, payload.model or self._model
            self._turn_started(payload.turn_id)
        elif kind == "compacted":
            self._track.events.append(Compaction(line, seconds(row.timestamp)))
        else:
            self._session_meta(row, payload)
        if self._replaying or (row.ordinal is not None and row.ordinal < self._first_own_ordinal):
            self._track.copied_until = line

    def _session_meta(self, row: Row, meta: Payload) -> None:
        """The first names the file. One with another id begins a copied history; the rest mark a resume."""
        track = self._track
        if self._named:
            if meta.id != self._thread:
                self._family = meta.forked_from_id or meta.id or self._family
            return
        self._named = True
        self._thread = meta.id or self._thread
        self._family = meta.forked_from_id or self._thread
        self._first_own_ordinal = meta.subagent_history_start_ordinal or 0
        self._tools.cwd, self._tools.writes_items = meta.cwd, meta.history_mode == "paginated"
        parent = meta.parent_thread_id or _spawning_thread(decode(ANY, meta.source))
        root = meta.session_id if isinstance(meta.session_id, str) and meta.session_id != self._thread else parent
        track.session, track.actor = (root or parent, self._thread) if parent else (self._thread, MAIN)
        track.project, track.agent_version = meta.cwd, meta.cli_version
        track.started = seconds(meta.timestamp or row.timestamp)
        track.continued = meta.history_base is not NULL and bytes(meta.history_base) != b"null"

    def _turn_started(self, turn_id: str | None) -> None:
        if turn_id is None or turn_id == self._turn_id:
            return
        self._turn_id = turn_id
        # Ids of this form begin with their time, so a turn older than the fork is known as a copy without its parent.
        dated = _TIME_ORDERED_ID.match(turn_id) and _TIME_ORDERED_ID.match(self._thread)
        self._replaying = bool(self._family != self._thread and dated and turn_id[:13] < self._thread[:13])

    def _event(self, line: int, row: Row, payload: Payload) -> None:
        kind = payload.type
        if kind == "token_count":
            usage = self._tokens.counter(payload.info) if payload.info else None
            # A fork that points back at its parent may restate the parent's last counter.
            if usage and (self._turns.count or not self._track.continued):
                self._count(line, row, usage, None)
            return
        if kind in rows.IGNORED_EVENTS:
            return
        time = seconds(row.timestamp)
        item = payload.item or payload
        if item.type in ("CommandExecution", "exec_command_end"):
            self._tools.command_item(line, time, item)
        elif item.type in ("McpToolCall", "mcp_tool_call_end"):
            self._tools.mcp_item(line, time, item)
        elif item.type == "FileChange":
            self._tools.file_change_item(line, time, item)
        elif kind in ("task_started", "turn_started"):
            self._turn_started(payload.turn_id)
        elif kind == "user_message":
            if not self._turns.count or self._turns.ending != "open":
                self._prompt(line, time, text_of(payload.message))
        elif kind == "agent_message":
            self._reply(line, time, payload)
        elif kind in ("task_complete", "turn_complete"):
            self._task_complete(line, time, payload)
        elif kind in ("turn_aborted", "error"):
            self._turns.state(line, time, "provider_error" if kind == "error" else "interrupted")
        elif kind != "item_completed":
            self._reading.unknown(f"event_msg/{kind}")

    def _task_complete(self, line: int, time: float | None, payload: Payload) -> None:
        if bytes(payload.error) != b"null":
            self._turns.state(line, time, "provider_error")
        elif self._turns.ending == "open" and self._turn_id in (None, self._prompted_turn_id):
            self._turns.state(line, time, "completed")

    def _response_item(self, line: int, row: Row, payload: Payload) -> None:
        kind = payload.type
        if kind in rows.IGNORED_ITEMS:
            return
        if kind in _OUTPUTS:
            self._tools.output(line, payload)
            return
        time = seconds(row.timestamp)
        if kind in _CALLS:
            self._track.has_messages = True
            self._tools.start(line, time, payload)
            self._turns.tool_calls += 1
            self._turns.state(line, time, "open")
        elif kind == "agent_message":
            if self._track.actor != MAIN:
                self._prompt(line, time, "")
                self._task(line, time, payload)
        elif kind != "message":
            self._reading.unknown(f"response_item/{kind}")
        elif payload.role == "assistant":
            self._reply(line, time, payload)
        else:
            self._message(line, time, payload)

    def _reply(self, line: int, time: float | None, payload: Payload) -> None:
        self._track.has_messages = True
        self._turns.state(line, time, "open" if payload.phase == "commentary" else "completed")

    def _message(self, line: int, time: float | None, payload: Payload) -> None:
        parts = decode(_PARTS, payload.content) or []
        texts = [parts] if isinstance(parts, str) else [part.text for part in parts]
        labels = (payload.labels and payload.labels.content_item_kinds) or []
        typed = [
            text
            for index, text in enumerate(texts)
            if not take_injected(
                text, labels[index] if index < len(labels) else None, line, time, self._track, self._reading
            )
        ]
        if typed and payload.role == "user":
            self._prompt(line, time, "".join(typed))
        elif payload.role == "developer":
            for text, label in zip_longest(texts, labels[: len(texts)]):
                self._from_developer(line, time, text, label or "")

    def _from_developer(self, line: int, time: float | None, text: str, label: str) -> None:
        if label.startswith("memor") or text.startswith("## Memory"):
            self._reading.tell(self._track, Passage(line, time, "memory", text))
        elif label.endswith("developer_instructions"):
            voice: Voice = "instructions" if self._track.actor == MAIN else "definition"
            self._reading.tell(self._track, Passage(line, time, voice, text))

    def _task(self, line: int, time: float | None, payload: Payload) -> None:
        """The message's header names the agents. The provider may have encrypted what follows."""
        parts = found if isinstance(found := decode(ANY, payload.content), list) else [found]
        hidden = [text_of(part.get("encrypted_content")) for part in parts if isinstance(part, dict)]
        text = "\n".join([text_of(parts).split("Payload:", 1)[-1], *hidden])
        self._reading.tell(self._track, Passage(line, time, "sealed" if _CIPHER.search(text) else "prompt", text))

    def _prompt(self, line: int, time: float | None, text: str) -> None:
        self._track.has_messages = True
        self._reading.tell(self._track, Passage(line, time, "prompt", text))
        steers_a_running_turn = self._turn_id is not None and self._turn_id == self._prompted_turn_id
        if steers_a_running_turn and self._turns.ending == "open":
            return
        self._tools.flush()
        unique = self._turn_id if self._turn_id and not steers_a_running_turn and len(self._turn_id) > 8 else None
        self._turn_key = digest(f"{self._family} {unique or (self._turns.count, self._turn_id, text)}")
        self._prompted_turn_id, self._responses = self._turn_id, 0
        self._turns.begin(line, time, self._turn_key)

    def _count(self, line: int, row: Row, usage: TokenUsage, model: str | None) -> None:
        self._responses += 1
        key = f"{self._turn_key or self._family}:{self._responses}:{usage.input_tokens}:{usage.output_tokens}"
        read, written = usage.cached_input_tokens, usage.cache_write_input_tokens
        fresh = max(0, usage.input_tokens - read - written)
        self._track.events.append(
            Usage(line, seconds(row.timestamp), key, fresh, read, written, usage.output_tokens, model or self._model)
        )

    def close(self) -> None:
        self._tools.close()
        self._turns.end()
        self._track.ended = seconds(self._last_timestamp)
        self._reading.tracks[self._track.session, self._track.actor] = self._track
        if self._track.actor != MAIN:
            self._reading.alias(self._thread, self._track.session, self._thread)


def _spawning_thread(source: Any) -> str | None:
    for key in ("subagent", "thread_spawn", "parent_thread_id"):
        source = source.get(key) if isinstance(source, dict) else None
    return source if isinstance(source, str) else None


READER = FileReader(read=read, recognises=recognises, quote=quote)
