"""Reduce a cut rollout to the rows from which Codex builds its context, and note the settings that it recorded.

The copy has no token counts, which could start a compaction, and no record of what the model was last told. So Codex
follows it with a complete opening of its own, and that supplies whatever an older rollout lacks.
"""

import re
import uuid
from itertools import compress
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from heeded.agents.codex.resume_rollouts import JsonObject, parse_session_meta
from heeded.agents.formats import split_mcp_tool
from heeded.agents.jsonl import BAD_RECORD_ERRORS, NULL, OBJECT_DECODER, decode, extract_text
from heeded.agents.settings_files import as_dict, as_list, get_nested
from heeded.util.text import split_names

END_MARK = "The replayed moment ends before this message (5f0c7e1b)."
LABELS = "internal_chat_message_metadata_passthrough"
INSTRUCTIONS_STARTS = ("# AGENTS.md instructions", "<user_instructions>")

_TURN_EVENTS = split_names("task_started task_complete turn_aborted user_message thread_rolled_back")
_KEPT_DETAILS = split_names("timestamp originator cli_version source thread_source base_instructions dynamic_tools")
_THREAD_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SYSTEM_PROMPT = "model.base_instructions"


class _CopiedPayload(Struct, gc=False):
    type: str = ""
    role: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    content: Raw = NULL
    replacement_history: Raw = NULL


class _CopiedRow(Struct, gc=False):
    type: str = ""
    payload: _CopiedPayload | None = None


_ROW_DECODER = Decoder(_CopiedRow)


class RolloutCopy:
    def __init__(self, transcript: bytes) -> None:
        first, *lines = transcript.split(b"\n")
        self.meta = parse_session_meta(first)
        session = str(self.meta.get("id"))
        self.thread = session if _THREAD_ID.fullmatch(session) else str(uuid.uuid5(uuid.NAMESPACE_OID, session))
        self.is_new = "cli_version" not in self.meta
        """Whether no agent wrote it, so that it has nothing but a prompt."""
        self.lists_context = False
        """Whether its version records all that it offered, so that a missing catalog was empty."""
        self.has_catalog = self.lists_servers = False
        self._has_effort_items = False
        self.servers: set[str] = set()
        """The namespaces of the MCP servers that are offered or, if that is not recorded, that were called."""
        self.prompt = ""
        self.calls: set[str] = set()
        self.results: set[str] = set()
        """The ids of the calls, and of the results, that the context holds at the end."""
        self._rows: list[tuple[str, bytes]] = []
        self._instructions: list[tuple[str, bytes]] = []
        self._last_rows = {"turn_context": b"{}", "thread_settings_applied": b"{}"}
        self._start, self._has_rollback = 0, False
        for line in lines:
            self._read_line(line)
        self.turn, applied = map(_decode_payload, self._last_rows.values())
        self.settings = as_dict(applied.get("thread_settings"))
        self.cwd = str(self.turn.get("cwd") or self.meta.get("cwd") or "/")

    def _read_line(self, line: bytes) -> None:
        try:
            row = decode(_ROW_DECODER, line)
        except BAD_RECORD_ERRORS:
            return  # Codex skips it too.
        payload = row.payload or _CopiedPayload()
        kind = payload.type if row.type == "event_msg" else row.type
        if kind in self._last_rows:
            self._last_rows[kind] = line
        elif kind == "world_state":
            self._read_state(_decode_payload(line))
        elif kind == "response_item":
            self._rows.append((kind, line))
            self._note_item(payload, line)
        elif kind == "compacted" or kind in _TURN_EVENTS:
            self._rows.append((kind, line))
            self._has_rollback |= kind == "thread_rolled_back"
            if kind in ("compacted", "thread_rolled_back"):
                self.calls, self.results, self.prompt = set(), set(), ""
            if kind == "compacted" and bytes(payload.replacement_history) != b"null":
                self._start = len(self._rows) - 1
            elif kind == "compacted":  # Early versions put the instructions back without recording that.
                self._rows += self._instructions

    def _read_state(self, payload: JsonObject) -> None:
        """Read all that Codex has told the model, or a change to it, in which null removes an entry."""
        self.lists_context, tools = True, get_nested(payload, "state", "tools")
        if isinstance(tools, dict):
            offered = dict.fromkeys(() if payload.get("full") else self.servers, "") | tools
            self.servers = {name for name, text in offered.items() if name.startswith("mcp__") and text is not None}
            self.lists_servers = True

    def _note_item(self, item: _CopiedPayload, line: bytes) -> None:
        if item.call_id:
            if (name := item.namespace or item.name or "").startswith("mcp__") and not self.lists_servers:
                self.servers.add(f"mcp__{split_mcp_tool(name)[0]}")
            (self.results if item.type.endswith("_output") else self.calls).add(item.call_id)
        elif item.type == "configuration_update":
            self._has_effort_items = True
        elif item.role == "developer":
            self.has_catalog |= b"<skills_instructions>" in line
        elif item.role == "user":
            self.prompt = extract_text(item.content)
            if self.prompt.startswith(INSTRUCTIONS_STARTS):
                self._instructions = [("response_item", line)]
                self.has_catalog |= "### Available skills" in self.prompt

    def went_to_openai(self) -> bool:
        """Return whether Codex treated the provider as OpenAI, which alone gets messages' labels and efforts."""
        provider = self.settings.get("model_provider_id") or self.meta.get("model_provider")
        return provider in (None, "openai") or self._has_effort_items

    def render(self, provider: str, workspace: str, has_new_model: bool) -> bytes:
        """Return the copy, which ends in `END_MARK`. For a new model, it lacks the system prompt of the old one."""
        meta = {"originator": "codex_exec", "timestamp": "2026-01-01T00:00:00Z"}
        meta |= {key: value for key, value in self.meta.items() if key in _KEPT_DETAILS}
        meta |= {"id": self.thread, "cwd": workspace, "model_provider": provider}
        if version := self.turn.get("multi_agent_version"):
            meta["multi_agent_version"] = version
        # A rollback may reach back over a compaction.
        rows = self._rows[0 if self._has_rollback else self._start :]
        drops_prompt = has_new_model and get_nested(meta, "base_instructions", "provenance", "type") != "custom"
        if drops_prompt:
            meta.pop("base_instructions", None)
        lines = [
            _clean_compaction(line, drops_prompt) if kind == "compacted" else line
            for kind, line in rows
            if not (drops_prompt and kind == "response_item" and _is_system_prompt(_decode_payload(line)))
        ]
        first, last = (
            encode({"timestamp": meta["timestamp"], "type": kind, "payload": payload})
            for kind, payload in (("session_meta", meta), ("response_item", build_message("user", END_MARK)))
        )
        return b"\n".join([first, *lines, last, b""])


def build_message(role: str, text: str) -> JsonObject:
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def _decode_payload(line: bytes) -> JsonObject:
    return as_dict(decode(OBJECT_DECODER, line).get("payload"))


def _clean_compaction(line: bytes, drops_prompt: bool) -> bytes:
    """Take out of a compaction what would start another: its token count, and the model that came before it."""
    row = decode(OBJECT_DECODER, line)
    payload = as_dict(row.get("payload"))
    payload.pop("latest_token_usage_record", None)
    as_dict(payload.get("resume_metadata")).pop("previous_turn_settings", None)
    is_kept = [not (drops_prompt and _is_system_prompt(item)) for item in as_list(payload.get("replacement_history"))]
    for key in ("replacement_history", "replacement_history_metadata"):
        if isinstance(payload.get(key), list):
            payload[key] = list(compress(payload[key], is_kept))
    return encode(row)


def _is_system_prompt(item: Any) -> bool:
    return bool(get_nested(item, LABELS, "content_item_kinds") == [_SYSTEM_PROMPT])
