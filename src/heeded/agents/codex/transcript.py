"""Read a Codex rollout (its transcript).

A rollout holds one actor, and may start with a copy of another actor's history.
"""

import os
import re
from contextlib import closing
from functools import partial
from itertools import zip_longest
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder
from msgspec.structs import replace

from heeded.agents.codex.context import record_injected_text, record_kept_text
from heeded.agents.codex.parsing import (
    BUILT_IN_ROLES,
    IGNORED_EVENTS,
    IGNORED_ITEMS,
    IGNORED_TYPES,
    KNOWN_TYPES,
    CodexContentPart,
    CodexRow,
    CodexRowPayload,
    CodexTokenUsage,
)
from heeded.agents.codex.tool_calls import CodexToolCalls
from heeded.agents.codex.tool_definitions import find_defined_servers, find_role_catalog
from heeded.agents.codex.tool_hooks import CodexToolHooks
from heeded.agents.codex.usage import CodexRequests, CodexUsageDeduplicator
from heeded.agents.details import decode_arguments
from heeded.agents.jsonl import (
    ANY_DECODER,
    NULL,
    decode,
    extract_text,
    iter_head_records,
    read_rows,
    seconds,
    stringify_json,
)
from heeded.agents.readers import FileReader
from heeded.agents.reading import SourceReading, TurnTracker
from heeded.model.calls import ContextPassage, PassageVoice
from heeded.model.events import (
    ActorEvents,
    AddonText,
    ContextCompaction,
    ContextRewind,
    HookRun,
    InstructionsLoaded,
    ListingOffer,
    Prompt,
    SubagentStart,
)
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.util.digests import hash_text

_ROW_DECODER = Decoder(CodexRow)
_PARTS_DECODER = Decoder(list[CodexContentPart] | str | None)
_HISTORY_DECODER = Decoder(list[CodexRowPayload] | None)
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
_TOOL_ITEMS = frozenset(("CommandExecution", "FileChange", "McpToolCall"))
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
        self._requests = CodexRequests(self._track)
        self._tool_hooks = CodexToolHooks()
        self._has_session_meta = False
        # Keys are scoped to a thread and its forks, because older turn ids are small numbers.
        self._family = self._thread
        self._replaying = False
        self._first_own_ordinal = 0
        self._turn_id: str | None = None
        self._turn_key = ""
        self._prompted_turn_id: str | None = None
        self._responses = 0
        self._prompt_lines: list[int] = []
        self._last_reply = self._plan = ""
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
            self._tools.cwd = payload.cwd or self._tools.cwd
            self._requests.set_model(payload.model)
            self._set_turn_id(payload.turn_id)
        elif kind == "compacted":
            self._read_compaction(line, seconds(row.timestamp), payload)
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
        parent = meta.parent_thread_id or find_parent_thread(decode(ANY_DECODER, meta.source))
        root = meta.session_id if isinstance(meta.session_id, str) and meta.session_id != self._thread else parent
        track.session, track.actor = (root or parent, self._thread) if parent else (self._thread, MAIN_ACTOR)
        self._role = meta.agent_role if parent and meta.agent_role not in BUILT_IN_ROLES else None
        track.project, track.agent_version = meta.cwd, meta.cli_version
        track.started = seconds(meta.timestamp or row.timestamp)
        track.continued = meta.history_base is not NULL and bytes(meta.history_base) != b"null"
        track.forked_from = meta.forked_from_id if track.continued and not parent else None

    def _read_compaction(self, line: int, time: float | None, payload: CodexRowPayload) -> None:
        """Read a compaction. One within a turn puts the catalogs and instructions back, in its own row alone."""
        track = self._track
        track.events.append(ContextCompaction(line, time))
        self._requests.forget_context()
        self._requests.is_opening = True
        history = decode(_HISTORY_DECODER, payload.replacement_history)
        if history is None:  # Early versions rebuilt the opening messages without recording them.
            standing = (event for event in track.events if isinstance(event, InstructionsLoaded | ListingOffer))
            newest = {event.kind if type(event) is ListingOffer else None: event for event in standing}
            track.events += [replace(event, line=line, time=time) for event in newest.values()]
        for item in history or ():
            if item.type == "additional_tools":
                self._offer_tools(line, time, item.tools)
            elif item.type == "message" and item.role != "assistant":
                for text, label in _split_message(item):
                    record_kept_text(text, label, line, time, track, self._reading)

    def _offer_tools(self, line: int, time: float | None, tools: Raw) -> None:
        definitions, leads = bytes(tools), self._requests.is_opening
        if roles := find_role_catalog(definitions):
            self._reading.offer(self._track, line, time, roles, replaces=True, leads=leads)
        if servers := find_defined_servers(definitions):
            self._reading.offer(self._track, line, time, servers, leads=leads)

    def _read_found_tools(self, line: int, time: float | None, tools: Raw) -> None:
        """Record the definitions that a search for tools returned."""
        definitions = bytes(tools)
        for catalog in filter(None, (find_role_catalog(definitions), find_defined_servers(definitions))):
            self._track.events += (
                AddonText(line, time, catalog.kind, each.name, each.size) for each in catalog.entries
            )

    def _set_turn_id(self, turn_id: str | None) -> None:
        if turn_id is None or turn_id == self._turn_id:
            return
        self._turn_id = turn_id
        self._replaying = self._family != self._thread and is_older_turn(turn_id, self._thread)

    def _read_event(self, line: int, row: CodexRow, payload: CodexRowPayload) -> None:
        kind = payload.type
        if kind == "token_count":
            self._requests.read_limits(payload.rate_limits)
            usage = self._tokens.add_counter_event(payload.info) if payload.info else None
            # A fork that points back at its parent may restate the parent's last counter.
            if usage and (self._turns.count or not self._track.continued):
                self._record_usage(line, row, usage, None)
            return
        if kind in IGNORED_EVENTS:
            return
        time = seconds(row.timestamp)
        item = payload.item or payload
        if item.type in _TOOL_ITEMS:
            self._tool_hooks.note_item()
        if item.type in ("CommandExecution", "exec_command_end"):
            self._tools.read_command_item(line, time, item)
        elif item.type in ("McpToolCall", "mcp_tool_call_end"):
            self._tools.read_mcp_item(line, time, item)
        elif item.type in ("SubAgentActivity", "sub_agent_activity", "collab_agent_spawn_end"):
            self._tools.subagents.read_item(item)
        elif item.type in ("FileChange", "patch_apply_end"):
            self._tools.read_file_change_item(line, time, item)
        elif kind in ("task_started", "turn_started"):
            self._set_turn_id(payload.turn_id)
        elif kind == "thread_settings_applied":
            if payload.thread_settings:
                self._requests.apply_settings(payload.thread_settings)
        elif kind == "thread_rolled_back":
            undone = self._prompt_lines[max(0, len(self._prompt_lines) - payload.num_turns) :]
            if undone:
                del self._prompt_lines[-len(undone) :]
                self._track.events.append(ContextRewind(line, time, undone[0]))
            self._requests.forget_context()
        elif kind == "user_message":
            if not self._turns.count or self._turns.ending != "open":
                self._record_prompt(line, time, extract_text(payload.message))
        elif kind == "agent_message":
            self._read_reply(line, time, payload)
        elif kind in ("task_complete", "turn_complete"):
            self._read_task_complete(line, time, payload)
        elif kind in ("turn_aborted", "error"):
            self._turns.set_ending(line, time, "provider_error" if kind == "error" else "interrupted")
            self._requests.forget_context()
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
            self._requests.add_input(payload.output)
            self._tool_hooks.note_output()
            self._tools.read_output(line, seconds(row.timestamp) if self._tools.details else None, payload)
            return
        if kind == "reasoning":
            self._requests.add_response_item(line, payload)
            return
        time = seconds(row.timestamp)
        if kind in _CALL_TYPES:
            self._requests.add_response_item(line, payload)
            self._track.has_messages = True
            self._tool_hooks.is_in_call |= kind in ("function_call", "custom_tool_call")
            self._tools.start(line, time, payload)
            self._turns.tool_calls += 1
            self._turns.set_ending(line, time, "open")
        elif kind == "agent_message":
            self._requests.add_input(payload.content)
            self._tools.subagents.read_message(line, time, payload.author, payload.content)
            if self._track.actor != MAIN_ACTOR:
                self._record_prompt(line, time, "")
                self._read_subagent_task(line, time, payload)
        elif kind == "additional_tools":
            self._offer_tools(line, time, payload.tools)
            self._requests.add_tools(payload.tools)
        elif kind == "tool_search_output":
            self._read_found_tools(line, time, payload.tools)
            self._requests.add_input(partial(stringify_json, payload.tools))
        elif kind != "message":
            self._reading.unknown(f"response_item/{kind}")
        elif payload.role == "assistant":
            self._requests.add_response_item(line, payload)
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
        parts, hook_event = _split_message(payload), self._infer_hook_event()
        count = len(self._track.events)
        typed = [
            text
            for text, label in parts
            if not record_injected_text(text, label, line, time, self._track, self._reading, hook_event)
        ]
        for event in self._track.events[count:]:
            if type(event) is HookRun:
                self._tool_hooks.add(event)
        if typed and payload.role == "user":
            self._record_prompt(line, time, "".join(typed))
        for text, label in parts:
            if payload.role == "developer":
                self._read_developer_text(line, time, text, label or "")
            elif text.startswith("<subagent_notification>"):
                self._tools.subagents.read_status(line, time, text)
        self._requests.add_input(payload.content)

    def _infer_hook_event(self) -> str | None:
        """Return the event of a hook that adds context now. Around a tool call, several are possible."""
        if self._turn_id != self._prompted_turn_id or not self._turns.count:
            return "SessionStart" if self._track.actor == MAIN_ACTOR else "SubagentStart"
        if self._requests.is_opening and self._responses:
            return "SessionStart"  # It fires again after a compaction.
        return None if self._turns.tool_calls or self._responses else "UserPromptSubmit"

    def _read_developer_text(self, line: int, time: float | None, text: str, label: str) -> None:
        if label == "model.base_instructions":
            self._requests.note_system_prompt()
        elif label.startswith("memor") or text.startswith("## Memory"):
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
        self._requests.begin_prompt()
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
        self._prompt_lines.append(line)
        self._turns.begin(line, time, self._turn_key, len(text))

    def _record_usage(self, line: int, row: CodexRow, usage: CodexTokenUsage, model: str | None) -> None:
        self._responses += 1
        key = f"{self._turn_key or self._family}:{self._responses}:{usage.input_tokens}:{usage.output_tokens}"
        self._requests.record(line, seconds(row.timestamp), key, usage, model)

    def close(self) -> None:
        self._tools.close()
        self._tool_hooks.close()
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


def _split_message(message: CodexRowPayload) -> list[tuple[str, str | None]]:
    """Return the text of each part of a message, with its label."""
    parts = decode(_PARTS_DECODER, message.content) or []
    texts = [parts] if isinstance(parts, str) else [part.text for part in parts]
    labels = (message.labels and message.labels.content_item_kinds) or []
    return list(zip_longest(texts, labels[: len(texts)]))


def is_older_turn(turn: str, thread: str) -> bool:
    """Return whether a turn began before a thread, which in a fork makes it a copy. These ids start with their time."""
    return bool(_TIME_ORDERED_ID.match(turn) and _TIME_ORDERED_ID.match(thread) and turn[:13] < thread[:13])


def find_parent_thread(source: Any) -> str | None:
    for key in ("subagent", "thread_spawn", "parent_thread_id"):
        source = source.get(key) if isinstance(source, dict) else None
    return source if isinstance(source, str) else None


READER = FileReader(read=read_transcript, recognises=is_transcript, quote=extract_message_text)
