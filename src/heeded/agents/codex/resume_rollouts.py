"""Find the model's answers in a Codex rollout, and cut the rollout before one."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from heeded.agents.codex.parsing import CodexTokenInfo, CodexTokenUsage
from heeded.agents.codex.transcript import find_parent_thread, is_older_turn
from heeded.agents.codex.usage import CodexUsageDeduplicator
from heeded.agents.jsonl import BAD_RECORD_ERRORS, NULL, OBJECT_DECODER, decode, extract_text, iter_lines, open_source
from heeded.agents.resume import RecordedAnswer, ResumeError
from heeded.agents.settings_files import as_dict
from heeded.util.errors import SizeLimitError
from heeded.util.text import split_names
from heeded.util.walking import iter_files

JsonObject = dict[str, Any]

_MODEL_ITEMS = split_names("""
    reasoning function_call custom_tool_call local_shell_call web_search_call tool_search_call image_generation_call
""")
_MODEL_EVENTS = split_names("""
    agent_message agent_reasoning agent_reasoning_raw_content web_search_end AgentMessage Reasoning Plan WebSearch
""")
"""Events that show a part of an answer, before its item is recorded."""
_RESULT_EVENTS = split_names("""
    exec_command_end mcp_tool_call_end patch_apply_end CommandExecution FileChange McpToolCall
""")
_PROMPT_LABEL = b'"user.'
_MAX_FORK_DEPTH = 100
_BYTES_PER_TOKEN = 4


class _ItemType(Struct, gc=False):
    type: str = ""


class _AnswerPayload(Struct, gc=False):
    type: str = ""
    role: str | None = None
    item: _ItemType | None = None
    turn_id: str | None = None
    model: str | None = None
    effort: str | None = None
    content: Raw = NULL
    message: Raw = NULL
    info: CodexTokenInfo | None = None
    usage: CodexTokenUsage | None = None
    response_id: str | None = None
    thread_settings: dict[str, Any] | None = None


class _AnswerRow(Struct, gc=False):
    type: str = ""
    ordinal: int | None = None
    payload: _AnswerPayload | None = None


_ROW_DECODER = Decoder(_AnswerRow)


def list_answers(path: Path) -> list[RecordedAnswer]:
    lines = _read_lines(path)
    first = next(lines, b"")
    meta = parse_session_meta(first)
    if meta.get("parent_thread_id") or find_parent_thread(meta.get("source")):
        raise ResumeError("it is a subagent's transcript")
    finder = _AnswerFinder(meta)
    for line in _iter_inherited_lines(path, meta):
        finder.read_line(0, line)
    for number, line in enumerate(lines, 2):
        finder.read_line(number, line)
    return [answer for answer in finder.answers if answer.line]


def cut(path: Path, line: int) -> bytes:
    """Return the rollout before a line. A fork's gets its parent's rows after the first, so its later lines move."""
    first, *rest = [*islice(_read_lines(path), max(line - 1, 1))] or [b""]
    meta = parse_session_meta(first)
    if meta.get("history_base"):
        row = decode(OBJECT_DECODER, first)
        row["payload"] = {key: value for key, value in meta.items() if key != "history_base"}
        first, rest = encode(row) + b"\n", [*_iter_inherited_lines(path, meta), *rest]
    return b"".join(each if each.endswith(b"\n") else each + b"\n" for each in (first, *rest))


def parse_session_meta(line: bytes) -> JsonObject:
    try:
        row = decode(OBJECT_DECODER, line)
    except BAD_RECORD_ERRORS:
        row = {}
    if row.get("type") != "session_meta" or not isinstance(row.get("payload"), dict):
        raise ResumeError("its transcript does not start with the session's details, which Codex needs to resume it")
    return as_dict(row["payload"])


def _read_lines(path: Path) -> Iterator[bytes]:
    from zstandard import ZstdError

    try:
        with open_source(str(path)) as file:
            yield from iter_lines(file)
    except (OSError, SizeLimitError, ZstdError) as error:
        raise ResumeError("its transcript cannot be read") from error


def _iter_inherited_lines(path: Path, meta: JsonObject, depth: int = 0) -> Iterator[bytes]:
    """Yield the rows that a fork shares with its ancestors, and that only their files hold."""
    base = as_dict(meta.get("history_base"))
    if not base:
        return
    parent, end = _find_rollout(path, str(base.get("thread_id"))), base.get("end_ordinal_exclusive")
    if parent is None or not isinstance(end, int) or depth > _MAX_FORK_DEPTH:
        raise ResumeError("it was forked from a session whose transcript is gone")
    lines = _read_lines(parent)
    yield from _iter_inherited_lines(parent, parse_session_meta(first := next(lines, b"")), depth + 1)
    last = _parse_row(first).ordinal or 0
    for line in lines:
        ordinal = _parse_row(line).ordinal
        if ordinal is not None and ordinal >= end:
            return
        last = ordinal or last
        yield line
    if last < end - 1:
        raise ResumeError("it was forked from a session whose transcript is incomplete")


def _find_rollout(sibling: Path, thread: str) -> Path | None:
    home = next((each.parent for each in sibling.parents if each.name in ("sessions", "archived_sessions")), None)
    folders = [sibling.parent, *([home / "sessions", home / "archived_sessions"] if home else [])]
    found = (path for folder in folders for path in iter_files(folder) if f"{thread}.jsonl" in path.name)
    return next((path for path in found if path != sibling and path.name.endswith((".jsonl", ".zst"))), None)


def _parse_row(line: bytes) -> _AnswerRow:
    try:
        return decode(_ROW_DECODER, line)
    except BAD_RECORD_ERRORS:
        return _AnswerRow()


class _AnswerFinder:
    """Divides a rollout's rows into answers. Those that were inherited or copied from another session get line 0."""

    def __init__(self, meta: JsonObject) -> None:
        self.answers: list[RecordedAnswer] = []
        self._thread, self._is_fork = str(meta.get("id")), bool(meta.get("forked_from_id"))
        self._provider = str(meta.get("model_provider") or "openai")
        self._usage = CodexUsageDeduplicator()
        self._model: str | None = None
        self._effort: str | None = None
        self._is_copied = self._is_open = self._has_items = self._has_usage = self._usage_leads = False
        self._opens_turn = self._has_tools = False
        self._is_whole = True
        self._early_tokens = self._context_bytes = 0
        self._final_text = NULL

    def read_line(self, number: int, line: bytes) -> None:
        row = _parse_row(line)
        payload = row.payload
        if payload is None:
            self._is_whole = self._is_whole and bool(row.type or line.isspace())
        elif row.type == "response_item":
            self._read_item(number, payload, line)
            self._context_bytes += len(line)
        elif row.type == "event_msg":
            self._read_event(number, payload)
        elif row.type == "token_usage_record" and payload.usage:
            self._read_usage(self._usage.add_usage_record(payload.response_id, payload.usage))
        elif row.type == "turn_context":
            # The rollout does not show which tools a new model got, or which effort Codex went on naming first.
            self._has_tools &= self._model is None or (self._model, self._effort) == (payload.model, payload.effort)
            self._model, self._effort, self._is_open = payload.model or self._model, payload.effort, False
            self._read_turn_id(payload.turn_id)
        elif row.type == "compacted":
            self._read_compaction(payload, line)

    def _read_item(self, number: int, item: _AnswerPayload, line: bytes) -> None:
        if item.type in _MODEL_ITEMS or (item.type, item.role) == ("message", "assistant"):
            self._extend_answer(number)
            self._has_items, self._final_text = True, item.content if item.type == "message" else NULL
        elif item.type.endswith("_output"):
            self._note_end(number)
            # Early versions recorded each call of one response next to its result, after the usage.
            self._is_open = self._is_open and self._usage_leads
        elif item.type != "ghost_snapshot":
            self._is_open, self._final_text = False, NULL
            self._has_tools |= item.type == "additional_tools"
            self._opens_turn |= item.role == "user" and _PROMPT_LABEL in line

    def _read_event(self, number: int, event: _AnswerPayload) -> None:
        kind = event.item.type if event.item else event.type
        if kind in _MODEL_EVENTS:
            self._extend_answer(number)
        elif kind in _RESULT_EVENTS:
            self._note_end(number)
        elif kind == "token_count":
            self._is_open = self._is_open and not (self._usage_leads and self._has_items)
            self._read_usage(self._usage.add_counter_event(event.info) if event.info else None)
        elif kind in ("user_message", "UserMessage"):
            self._opens_turn, self._is_open = True, False
        elif kind in ("task_started", "turn_started"):
            self._is_open, self._has_usage, self._early_tokens = False, True, 0
            self._read_turn_id(event.turn_id)
        elif kind == "thread_settings_applied" and event.thread_settings:
            self._provider = str(event.thread_settings.get("model_provider_id") or self._provider)

    def _read_turn_id(self, turn: str | None) -> None:
        if turn:
            self._is_copied = self._is_fork and is_older_turn(turn, self._thread)

    def _extend_answer(self, number: int) -> None:
        if self._is_open:
            self._note_end(number)
            return
        line = 0 if self._is_copied else number
        answer = RecordedAnswer(
            line=line,
            end_line=line,
            opens_turn=self._opens_turn,
            model=self._model,
            effort=self._effort,
            context_tokens=self._early_tokens or self._context_bytes // _BYTES_PER_TOKEN,
            provider=self._provider,
            is_exact=self._has_tools and self._is_whole,
        )
        self.answers.append(answer)
        self._has_usage = self._usage_leads = bool(self._early_tokens)
        self._is_open, self._has_items, self._opens_turn, self._early_tokens = True, False, False, 0

    def _note_end(self, number: int) -> None:
        if self.answers and not self._opens_turn:
            self.answers[-1] = replace(self.answers[-1], end_line=number)

    def _read_usage(self, usage: CodexTokenUsage | None) -> None:
        """Give a request's size to its answer. Versions report it before the answer, within it, or after it."""
        if usage is None or not usage.input_tokens:
            return
        if self.answers and not self._has_usage:
            self.answers[-1] = replace(self.answers[-1], context_tokens=usage.input_tokens)
            self._has_usage, self._usage_leads = True, not self._has_items
            self._is_open = self._is_open and not self._has_items
        else:
            self._early_tokens, self._is_open = usage.input_tokens, False

    def _read_compaction(self, payload: _AnswerPayload, line: bytes) -> None:
        summary = extract_text(self._final_text).strip()
        if summary and extract_text(payload.message).strip().endswith(summary):
            self._opens_turn |= self.answers.pop().opens_turn  # The model was asked for this summary.
        self._is_open, self._has_usage, self._early_tokens, self._final_text = False, True, 0, NULL
        self._has_tools, self._context_bytes = b'"additional_tools"' in line, len(line)
