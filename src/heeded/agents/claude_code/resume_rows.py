"""Find the answers in a Claude Code transcript, cut it before one, and add a reply to the cut."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from heeded.agents.claude_code.background import NOTIFICATIONS
from heeded.agents.claude_code.parsing import ClaudeAttachmentType, ClaudeMessage
from heeded.agents.jsonl import BAD_RECORD_ERRORS, NULL, decode, extract_text, iter_lines, open_source
from heeded.agents.launch import AgentToolUse, find_model_vendor
from heeded.agents.resume import ModelReply, RecordedAnswer, ResumeError

JsonObject = dict[str, Any]

MESSAGE_TYPES = ("user", "assistant", "attachment")
NO_MODEL = "<synthetic>"
_NOT_A_PROMPT = (*NOTIFICATIONS, "[Request interrupted", "<local-command-", "<system-reminder>", "<bash-")
_PLATFORM_IDS = {"msg_bdrk_": "bedrock", "msg_vrtx_": "vertex"}
_VENDOR_ROUTES = (None, "anthropic", "firstParty", "customEndpoint")
_BYTES_PER_TOKEN = 4


class ResumeRow(Struct, gc=False, rename="camel"):
    """The fields that place a line in the conversation, or in the record of its requests."""

    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    version: str | None = None
    timestamp: str | float | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    message: ClaudeMessage | None = None
    attachment: ClaudeAttachmentType | None = None
    compact_metadata: Raw = NULL
    effort: Any = None
    request_ref: str | None = None
    provider: Any = None
    id: Any = None
    base: Any = None
    hash: Any = None
    shape_hash: Any = None

    @property
    def is_main(self) -> bool:
        """Whether it is a link in the main agent's conversation."""
        return bool(self.uuid) and not (self.is_sidechain or (self.agent_id and self.is_sidechain is None))

    def list_ids(self, kind: str) -> list[str]:
        """List the ids of the calls in its `tool_use` or `tool_result` blocks."""
        if not (self.message and isinstance(self.message.content, list)):
            return []
        return [block.tool_use_id or block.id or "" for block in self.message.content if block.type == kind]


_ROW_DECODER = Decoder(ResumeRow)


def parse_row(line: bytes) -> ResumeRow:
    """Parse a line. One that cannot be parsed gives a row with no type."""
    with suppress(*BAD_RECORD_ERRORS):
        return decode(_ROW_DECODER, line)
    return ResumeRow()


def _read_lines(path: Path) -> Iterator[bytes]:
    try:
        with open_source(str(path)) as file:
            yield from iter_lines(file)
    except OSError as error:
        raise ResumeError(f"its transcript cannot be read ({error.strerror})") from None


def list_answers(path: Path) -> list[RecordedAnswer]:
    answers: list[RecordedAnswer] = []
    positions: dict[str, int] = {}
    """Each answer's place in `answers`, by the ids of its message and of its calls."""
    shapes: set[str] = set()
    whole_requests: set[str] = set()
    has_input = is_prompted = False
    size, route = 0, None
    for number, line in enumerate(_read_lines(path), 1):
        row = parse_row(line)
        if row.type == "api-request-shape":
            shapes.add(str(row.shape_hash))
        elif row.type == "api-request":
            if str(row.shape_hash) in shapes and (row.base is None or str(row.base) in whole_requests):
                whole_requests.add(str(row.id))
        elif row.type == "api-request-route":
            route = row.provider
        elif row.is_main and row.subtype == "compact_boundary":
            size = 0
        elif row.is_main and row.message:
            keys = row.list_ids("tool_result")
            if row.type == "user":
                has_input, is_prompted = True, is_prompted or _is_prompt(row)
            elif row.type == "assistant" and row.message.model != NO_MODEL and not row.is_api_error_message:
                keys = [row.message.id or str(row.uuid)]
                if keys[0] not in positions and has_input:
                    positions[keys[0]] = len(answers)
                    answers.append(
                        RecordedAnswer(
                            line=number,
                            end_line=number,
                            opens_turn=is_prompted,
                            model=row.message.model,
                            effort=row.effort if isinstance(row.effort, str) else None,
                            context_tokens=count_input_tokens(row.message) or size // _BYTES_PER_TOKEN,
                            provider=_name_provider(row.message, route),
                            went_direct=route in ("anthropic", "firstParty"),
                            is_exact=row.request_ref in whole_requests,
                        )
                    )
                    is_prompted = False
            # Rows that were written again, after later answers, belong to none.
            for key in keys:
                if positions.get(key) == len(answers) - 1:
                    positions.update(dict.fromkeys(row.list_ids("tool_use"), positions[key]))
                    answers[-1] = replace(answers[-1], end_line=number)
            size += len(line)
    return answers


def _is_prompt(row: ResumeRow) -> bool:
    message = row.message
    if row.type != "user" or not message or row.is_meta or row.is_compact_summary or row.list_ids("tool_result"):
        return False
    if not isinstance(message.content, list):
        return not (message.content or "").startswith(_NOT_A_PROMPT)
    return any(not extract_text(block.text).startswith(_NOT_A_PROMPT) for block in message.content)


def count_input_tokens(message: ClaudeMessage) -> int:
    usage = message.usage
    counts = (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens) if usage else ()
    return sum(filter(None, counts))


def _name_provider(message: ClaudeMessage, route: Any) -> str:
    model = message.model or ""
    if platform := next((name for start, name in _PLATFORM_IDS.items() if (message.id or "").startswith(start)), None):
        return platform
    if route not in _VENDOR_ROUTES:
        return str(route)
    if find_model_vendor(model) == "anthropic":
        return "anthropic"
    if re.match(r"(?:\w+\.)?anthropic\.|arn:aws", model):
        return "bedrock"
    return "vertex" if re.match(r"claude-.*@", model) else "other"


def cut_transcript(path: Path, line: int) -> bytes:
    """Keep the lines' numbers, and leave the answer's own parent and request as the last of their kinds.

    Two processes can write to one transcript, and what the other added meanwhile is blanked.
    """
    lines = list(islice(_read_lines(path), max(line, 0)))
    answer = parse_row(lines.pop()) if 0 < line == len(lines) else ResumeRow()
    if answer.type == "assistant":
        others = _find_later_rows(lines, MESSAGE_TYPES, "uuid", answer.parent_uuid)
        # Without a prompt they are the turn's own: older versions link the results of parallel calls in any order.
        if not any(map(_is_prompt, others.values())):
            others = {}
        for index in others | _find_later_rows(lines, ("api-request",), "id", answer.request_ref):
            lines[index] = b"\n"
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += b"\n"
    return b"".join(lines)


def _find_later_rows(
    lines: list[bytes], types: tuple[str, ...], field: str, wanted: str | None
) -> dict[int, ResumeRow]:
    """Find the rows of these types after the one that is wanted, or none if that is missing."""
    later: dict[int, ResumeRow] = {}
    for index in reversed(range(len(lines) if wanted else 0)):
        row = parse_row(lines[index])
        if getattr(row, field) == wanted:
            return later
        if row.type in types and not row.is_sidechain:
            later[index] = row
    return {}


def append_reply(transcript: bytes, reply: ModelReply) -> bytes:
    last = next((row for row in map(parse_row, _iter_lines_backwards(transcript)) if row.is_main), None)
    if last is None:
        raise ResumeError("its transcript holds no conversation")
    calls = {f"toolu_{uuid.uuid4().hex}": call for call in reply.calls}
    blocks: list[JsonObject] = [{"type": "text", "text": reply.text}] if reply.text or not calls else []
    blocks += [{"type": "tool_use", "id": key, "name": call.name, "input": call.input} for key, call in calls.items()]
    rows = [build_answer_row(blocks)]
    for key, call in calls.items():
        result = {"type": "tool_result", "tool_use_id": key, "content": _describe_success(call)}
        rows.append({"type": "user", "message": {"role": "user", "content": [result]}})
    shared = {"sessionId": last.session_id, "cwd": last.cwd, "version": last.version, "timestamp": last.timestamp}
    return transcript + join_rows((shared | row for row in rows), last.uuid)


def _iter_lines_backwards(data: bytes) -> Iterator[bytes]:
    end = len(data)
    while end > 0:
        start = data.rfind(b"\n", 0, end - 1) + 1
        yield data[start:end]
        end = start


def _describe_success(call: AgentToolUse) -> str:
    return (
        f"Launching skill: {call.input.get('skill')}" if call.name == "Skill" and isinstance(call.input, dict) else ""
    )


def begin_transcript(prompt: str, project: str) -> bytes:
    row = {"type": "user", "message": {"role": "user", "content": prompt}}
    return join_rows(
        [row | {"sessionId": str(uuid.uuid4()), "cwd": project, "timestamp": datetime.now(UTC).isoformat()}]
    )


def build_answer_row(blocks: list[JsonObject], model: str | None = None) -> JsonObject:
    ending = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    return {"type": "assistant", "message": message | {"content": blocks, "stop_reason": ending}}


def join_rows(rows: Iterable[JsonObject], parent: str | None = None) -> bytes:
    """Write rows as lines, each linked to the one before."""
    lines = []
    for row in rows:
        linked: JsonObject = {"parentUuid": None, "isSidechain": False, "uuid": str(uuid.uuid4())} | row
        linked["parentUuid"], parent = parent, linked["uuid"]
        lines.append(json.dumps(linked, separators=(",", ":")) + "\n")
    return "".join(lines).encode()
