"""Read a Codex rollout (its transcript).

A rollout holds one actor, and may start with a copy of another actor's history.
"""

import os
import re
from collections import Counter
from contextlib import closing
from itertools import zip_longest
from typing import Any

from msgspec.json import Decoder
from msgspec.structs import astuple

from heeded.agents.codex.context import find_role_catalog, record_injected_text
from heeded.agents.codex.parsing import (
    BUILT_IN_ROLES,
    IGNORED_EVENTS,
    IGNORED_ITEMS,
    IGNORED_TYPES,
    KNOWN_TYPES,
    CodexContentPart,
    CodexRow,
    CodexRowPayload,
    CodexTokenInfo,
    CodexTokenUsage,
)
from heeded.agents.codex.tool_calls import CodexToolCalls
from heeded.agents.details import decode_arguments
from heeded.agents.jsonl import ANY_DECODER, NULL, decode, extract_text, iter_head_records, read_rows, seconds
from heeded.agents.readers import FileReader
from heeded.agents.reading import SourceReading, TurnTracker
from heeded.model.calls import ContextPassage, PassageVoice
from heeded.model.events import ActorEvents, ContextCompaction, Prompt, SubagentStart, Usage
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.util.digests import hash_text


class CodexUsageDeduplicator:
    """Counts each response's tokens once.

    Codex may report them both as a usage record and as a counter event, and may repeat a report.
    """

    def __init__(self) -> None:
        self._total = CodexTokenUsage()
        self._responses: set[str] = set()
        # Positive while a record waits for its counter event, negative while a counter event waits for its record.
        self._unpaired: Counter[CodexTokenUsage] = Counter()

    def add_usage_record(self, response: str | None, usage: CodexTokenUsage) -> CodexTokenUsage | None:
        """Return the usage in a record, or None if it has already been counted."""
        if response in self._responses:
            return None
        if response:
            self._responses.add(response)
        self._unpaired[usage] += 1
        return usage if self._unpaired[usage] > 0 else None

    def add_counter_event(self, info: CodexTokenInfo) -> CodexTokenUsage | None:
        """Return the usage that a counter event adds, or None if it adds none or has already been counted."""
        total, usage = info.total_token_usage, info.last_token_usage
        if total is not None:
            previous, self._total = self._total, total
            if total == previous:
                return None
            if usage is None:
                usage = CodexTokenUsage(
                    *(max(0, a - b) for a, b in zip(astuple(total), astuple(previous), strict=True))
                )
        # After compaction the counter only re-estimates the size of the context.
        if usage is None or not (usage.input_tokens or usage.output_tokens):
            return None
        self._unpaired[usage] -= 1
        return usage if self._unpaired[usage] < 0 else None


_ROW_DECODER = Decoder(CodexRow)
_PARTS_DECODER = Decoder(list[CodexContentPart] | str | None)
_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-")
_THREAD_IN_NAME = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_FIRST_ROW_START = re.compile(rb'[^{]{0,3}\{[^{\n]{0,200}"type": ?"session_meta"')
"""Matches the start of a first row that is longer than the head of the file."""
_CIPHERTEXT = re.compile(r"^[\w+/=-]{80,}$", re.MULTILINE)
_GO_AHEAD = re.compile(
    r"\W{0,9}(?:(?:please|now|great|let's)\W{1,3})?"
    r"(?:implement|execute|apply|proceed|continue|go\b|do (?:it|that|this)"
    r"|ye[sp]|ok|sure|approved?|lgtm|(?:looks|sounds) good)",
    re.IGNORECASE,
)
_CALL_TYPES = frozenset(
    ("function_call", "custom_tool_call", "local_shell_call", "web_search_call", "tool_search_call")
)
_OUTPUT_TYPES = frozenset(("function_call_output", "custom_tool_call_output"))


def read_transcript(path: str, reading: SourceReading) -> None:
    with closing(_CodexRolloutReader(path, reading)) as rollout:
        read_rows(path, reading, _ROW_DECODER, rollout.read_row, KNOWN_TYPES)


def is_transcript(path: str, head: bytes) -> bool:
    rollout_rows = (r for r in iter_head_records(head) if str(r.get("type")) in KNOWN_TYPES)
    return any(isinstance(row.get("payload"), dict) for row in rollout_rows) or bool(_FIRST_ROW_START.match(head))


def extract_message_text(line: bytes) -> str:
    payload = decode(_ROW_DECODER, line).payload or CodexRowPayload()
    return extract_text(payload.content) or extract_text(payload.message) or extract_text(payload.last_agent_message)


class _CodexRolloutReader:
    def __init__(self, path: str, reading: SourceReading) -> None:
        named = _THREAD_IN_NAME.search(os.path.basename(path))
        self._thread = named[0] if named else os.path.basename(path).partition(".")[0]
        self._reading = reading
        self._track = ActorEvents(self._thread)
        self._tools = CodexToolCalls(self._track, reading)
        self._turns = TurnTracker(self._track)
        self._tokens = CodexUsageDeduplicator()
        self._has_session_meta = False
        # Keys are scoped to a thread and its forks, because older turn ids are small numbers.
        self._family = self._thread
        self._replaying = False
        self._first_own_ordinal = 0
        self._turn_id: str | None = None
        self._turn_key = ""
        self._prompted_turn_id: str | None = None
        self._responses = 0
        self._last_reply = self._plan = ""
        self._model: str | None = None
        self._role: str | None = None
        self._last_timestamp: str | float | None = None

    def read_row(self, line: int, row: CodexRow) -> None:
        kind, payload = row.type, row.payload
        if kind in IGNORED_TYPES:
            return
        if kind not in KNOWN_TYPES:
            self._reading.unknown(kind)
            return
        if payload is None:
            raise ValueError("a row without a payload")
        self._last_timestamp = row.timestamp or self._last_timestamp
        if kind == "event_msg":
            self._read_event(line, row, payload)
        elif kind == "response_item":
            self._read_response_item(line, row, payload)
        elif kind == "token_usage_record":
            if payload.usage and (usage := self._tokens.add_usage_record(payload.response_id, payload.usage)):
                self._record_usage(line, row, usage, payload.model)
        elif kind == "turn_context":
            self._tools.cwd, self._model = payload.cwd or self._tools.cwd, payload.model or self._model
            self._set_turn_id(payload.turn_id)
        elif kind == "compacted":
            self._track.events.append(ContextCompaction(line, seconds(row.timestamp)))
        else:
            self._read_session_meta(row, payload)
            if self._tools.details and payload.id in (None, self._thread):
                branch = extract_text(decode_arguments(payload.git).get("branch"))
                self._tools.details.set_branch(line, seconds(row.timestamp), branch)
        if self._replaying or (row.ordinal is not None and row.ordinal < self._first_own_ordinal):
            self._track.copied_until = line

    def _read_session_meta(self, row: CodexRow, meta: CodexRowPayload) -> None:
        """Read a `session_meta` row.

        The first one identifies the file. A later one with another id starts a copied history, and any other marks a
        resume.
        """
        track = self._track
        if self._has_session_meta:
            if meta.id != self._thread:
                self._family = meta.forked_from_id or meta.id or self._family
            return
        self._has_session_meta = True
        self._thread = meta.id or self._thread
        self._family = meta.forked_from_id or self._thread
        self._first_own_ordinal = meta.subagent_history_start_ordinal or 0
        self._tools.cwd, self._tools.writes_items = meta.cwd, meta.history_mode == "paginated"
        parent = meta.parent_thread_id or _find_parent_thread(decode(ANY_DECODER, meta.source))
        root = meta.session_id if isinstance(meta.session_id, str) and meta.session_id != self._thread else parent
        track.session, track.actor = (root or parent, self._thread) if parent else (self._thread, MAIN_ACTOR)
        self._role = meta.agent_role if parent and meta.agent_role not in BUILT_IN_ROLES else None
        track.project, track.agent_version = meta.cwd, meta.cli_version
        track.started = seconds(meta.timestamp or row.timestamp)
        track.continued = meta.history_base is not NULL and bytes(meta.history_base) != b"null"

    def _set_turn_id(self, turn_id: str | None) -> None:
        if turn_id is None or turn_id == self._turn_id:
            return
        self._turn_id = turn_id
        # These ids start with their time, so a turn older than the fork is a copy. The parent's file is not needed.
        dated = _TIME_ORDERED_ID.match(turn_id) and _TIME_ORDERED_ID.match(self._thread)
        self._replaying = bool(self._family != self._thread and dated and turn_id[:13] < self._thread[:13])

    def _read_event(self, line: int, row: CodexRow, payload: CodexRowPayload) -> None:
        kind = payload.type
        if kind == "token_count":
            usage = self._tokens.add_counter_event(payload.info) if payload.info else None
            # A fork that points back at its parent may restate the parent's last counter.
            if usage and (self._turns.count or not self._track.continued):
                self._record_usage(line, row, usage, None)
            return
        if kind in IGNORED_EVENTS:
            return
        time = seconds(row.timestamp)
        item = payload.item or payload
        if item.type in ("CommandExecution", "exec_command_end"):
            self._tools.read_command_item(line, time, item)
        elif item.type in ("McpToolCall", "mcp_tool_call_end"):
            self._tools.read_mcp_item(line, time, item)
        elif item.type in ("SubAgentActivity", "sub_agent_activity", "collab_agent_spawn_end"):
            self._tools.read_subagent_item(item)
        elif item.type in ("FileChange", "patch_apply_end"):
            self._tools.read_file_change_item(line, time, item)
        elif kind in ("task_started", "turn_started"):
            self._set_turn_id(payload.turn_id)
        elif kind == "user_message":
            if not self._turns.count or self._turns.ending != "open":
                self._record_prompt(line, time, extract_text(payload.message))
        elif kind == "agent_message":
            self._read_reply(line, time, payload)
        elif kind in ("task_complete", "turn_complete"):
            self._read_task_complete(line, time, payload)
        elif kind in ("turn_aborted", "error"):
            self._turns.set_ending(line, time, "provider_error" if kind == "error" else "interrupted")
        elif kind != "item_completed":
            self._reading.unknown(f"event_msg/{kind}")

    def _read_task_complete(self, line: int, time: float | None, payload: CodexRowPayload) -> None:
        if bytes(payload.error) != b"null":
            self._turns.set_ending(line, time, "provider_error")
        elif self._turns.ending == "open" and self._turn_id in (None, self._prompted_turn_id):
            self._turns.set_ending(line, time, "completed")

    def _read_response_item(self, line: int, row: CodexRow, payload: CodexRowPayload) -> None:
        kind = payload.type
        if kind in IGNORED_ITEMS:
            return
        if kind in _OUTPUT_TYPES:
            self._tools.read_output(line, seconds(row.timestamp) if self._tools.details else None, payload)
            return
        time = seconds(row.timestamp)
        if kind in _CALL_TYPES:
            self._track.has_messages = True
            self._tools.start(line, time, payload)
            self._turns.tool_calls += 1
            self._turns.set_ending(line, time, "open")
        elif kind == "agent_message":
            if self._track.actor != MAIN_ACTOR:
                self._record_prompt(line, time, "")
                self._read_subagent_task(line, time, payload)
        elif kind == "additional_tools":
            roles = find_role_catalog(bytes(payload.tools))
            if roles:
                self._reading.offer(self._track, line, time, roles, replaces=True)
        elif kind != "message":
            self._reading.unknown(f"response_item/{kind}")
        elif payload.role == "assistant":
            self._read_reply(line, time, payload)
        else:
            self._read_message(line, time, payload)

    def _read_reply(self, line: int, time: float | None, payload: CodexRowPayload) -> None:
        self._track.has_messages = True
        self._turns.set_ending(line, time, "open" if payload.phase == "commentary" else "completed")
        if self._tools.details:
            text = extract_text(payload.content) or extract_text(payload.message)
            if text and text != self._last_reply:  # A reply is recorded both as an event and as an item.
                self._last_reply = text
                self._tools.details.add_reply(line, time, text)
                self._plan = text if "<proposed_plan>" in text else self._plan

    def _read_message(self, line: int, time: float | None, payload: CodexRowPayload) -> None:
        parts = decode(_PARTS_DECODER, payload.content) or []
        texts = [parts] if isinstance(parts, str) else [part.text for part in parts]
        labels = (payload.labels and payload.labels.content_item_kinds) or []
        typed = [
            text
            for index, text in enumerate(texts)
            if not record_injected_text(
                text,
                labels[index] if index < len(labels) else None,
                line,
                time,
                self._track,
                self._reading,
                self._infer_hook_event(),
            )
        ]
        if typed and payload.role == "user":
            self._record_prompt(line, time, "".join(typed))
        elif payload.role == "developer":
            for text, label in zip_longest(texts, labels[: len(texts)]):
                self._read_developer_text(line, time, text, label or "")

    def _infer_hook_event(self) -> str | None:
        """Return the event of a hook that adds context now. Around a tool call, several are possible."""
        if self._turn_id != self._prompted_turn_id or not self._turns.count:
            return "SessionStart" if self._track.actor == MAIN_ACTOR else "SubagentStart"
        return None if self._turns.tool_calls or self._responses else "UserPromptSubmit"

    def _read_developer_text(self, line: int, time: float | None, text: str, label: str) -> None:
        if label.startswith("memor") or text.startswith("## Memory"):
            self._reading.on_passage(self._track, ContextPassage(line, time, "memory", text))
        elif label.endswith("developer_instructions"):
            voice: PassageVoice = "instructions" if self._track.actor == MAIN_ACTOR else "definition"
            self._reading.on_passage(self._track, ContextPassage(line, time, voice, text))

    def _read_subagent_task(self, line: int, time: float | None, payload: CodexRowPayload) -> None:
        """Record the task that a subagent was sent.

        The header names the agents, and the provider may have encrypted the rest.
        """
        parts = found if isinstance(found := decode(ANY_DECODER, payload.content), list) else [found]
        hidden = [extract_text(part.get("encrypted_content")) for part in parts if isinstance(part, dict)]
        text = "\n".join([extract_text(parts).split("Payload:", 1)[-1], *hidden])
        self._reading.on_passage(
            self._track, ContextPassage(line, time, "sealed" if _CIPHERTEXT.search(text) else "prompt", text)
        )

    def _record_prompt(self, line: int, time: float | None, text: str) -> None:
        self._track.has_messages = True
        self._reading.on_passage(self._track, ContextPassage(line, time, "prompt", text))
        self._last_reply = ""
        if self._plan and self._tools.details and _GO_AHEAD.match(text):
            self._tools.details.add_approval(line, time, self._plan)
            self._plan = ""
        steers_a_running_turn = self._turn_id is not None and self._turn_id == self._prompted_turn_id
        if steers_a_running_turn and self._turns.ending == "open":
            return
        self._tools.flush()
        unique = self._turn_id if self._turn_id and not steers_a_running_turn and len(self._turn_id) > 8 else None
        self._turn_key = hash_text(f"{self._family} {unique or (self._turns.count, self._turn_id, text)}")
        self._prompted_turn_id, self._responses = self._turn_id, 0
        self._turns.begin(line, time, self._turn_key)

    def _record_usage(self, line: int, row: CodexRow, usage: CodexTokenUsage, model: str | None) -> None:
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
        if self._role:
            # The first rows of a subagent may be a copy of its caller's history.
            own = (e for e in self._track.events if type(e) is Prompt and e.line > self._track.copied_until)
            task = next(own, None)
            self._track.events.append(SubagentStart(task.line if task else 1, self._track.started, self._role))
        self._track.ended = seconds(self._last_timestamp)
        self._reading.tracks[self._track.session, self._track.actor] = self._track
        if self._track.actor != MAIN_ACTOR:
            self._reading.add_alias(self._thread, self._track.session, self._thread)


def _find_parent_thread(source: Any) -> str | None:
    for key in ("subagent", "thread_spawn", "parent_thread_id"):
        source = source.get(key) if isinstance(source, dict) else None
    return source if isinstance(source, str) else None


READER = FileReader(read=read_transcript, recognises=is_transcript, quote=extract_message_text)
