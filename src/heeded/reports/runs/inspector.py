"""Show the source lines that a piece of evidence cites, as named fields that are redacted and limited in size.

Only a source that is registered in the store is opened, and only through its reader.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

from msgspec import Struct, json

from heeded.agents import get_stored_agent
from heeded.agents.jsonl import BAD_RECORD_ERRORS, decode
from heeded.ingest.discovery import fingerprint_stat
from heeded.ingest.exchange.importer import fingerprint_content
from heeded.model.events import McpCall, Prompt, SessionEvent, SkillFileUse, TurnEnd, Usage
from heeded.reports.quotes import find_source_reader, iter_source_records
from heeded.reports.wording import get_feed_name
from heeded.store.database import HistoryStore
from heeded.store.policy import has_any_bars, load_policy
from heeded.store.queries import SourceColumns, find_source, get_actor_events, list_source_actors
from heeded.util.errors import HeededError
from heeded.util.redaction import REDACTED, redact
from heeded.util.text import to_storable_text

_JSON_DECODER: json.Decoder[Any] = json.Decoder()
_LARGEST_RECORD = 4 * 2**20
_FIELDS, _DEEPEST, _NAME = 120, 12, 80
_HEAD, _TAIL, _BUDGET = 2500, 1000, 16_000
_MAX_CHARS_REDACTED = 64_000
"""How much of a text is searched for secrets.

The end of a longer text is not shown, since a secret can begin anywhere.
"""
_CONTENT_KEYS = frozenset(
    [
        "text",
        "content",
        "message",
        "command",
        "cmd",
        "name",
        "tool",
        "toolname",
        "skill",
        "input",
        "arguments",
        "args",
        "output",
        "aggregated_output",
        "stdout",
        "stderr",
        "result",
        "error",
        "is_error",
        "exit",
        "exit_code",
        "exitcode",
        "status",
        "success",
        "file_path",
        "filepath",
        "path",
        "query",
        "prompt",
    ]
)


class ExcerptField(Struct):
    """One field of a source record.

    `telling` is true if it holds what was said or done, not the agent's bookkeeping.
    """

    name: str
    text: str
    telling: bool


class SourceExcerpt(Struct):
    line: int
    role: str
    fields: list[ExcerptField]
    cut: bool


def build_excerpt(line: int, role: str, record: bytes) -> SourceExcerpt:
    """Flatten one source record into redacted fields of limited size, with the content fields first."""
    value: object = record[: 4 * _MAX_CHARS_REDACTED + 4].decode(errors="replace").strip()
    if len(record) <= _LARGEST_RECORD:
        with suppress(*BAD_RECORD_ERRORS):
            value = decode(_JSON_DECODER, record)
    leaves = list(islice(_iter_leaves((), value), 10 * _FIELDS))
    leaves.sort(key=lambda leaf: not _is_content_field(leaf[0]))
    shown, left, seen = SourceExcerpt(line, role, [], len(leaves) > _FIELDS), _BUDGET, set()
    for keys, leaf in leaves[:_FIELDS]:
        if left <= 0:
            shown.cut = True
            break
        text, cut = _format_leaf(keys, leaf)
        name = ".".join(redact(key[:_MAX_CHARS_REDACTED])[:_NAME] for key in keys) or "text"
        # Agents often keep a tool's output twice in one record.
        shown.fields.append(ExcerptField(name, text, _is_content_field(keys) and text not in seen))
        seen.add(text)
        shown.cut |= cut
        left -= len(name) + len(text)
    return shown


def _is_content_field(keys: tuple[str, ...]) -> bool:
    return not keys or (keys[-1].lower() in _CONTENT_KEYS and not {"usage", "tokens"}.intersection(keys))


def _iter_leaves(keys: tuple[str, ...], value: object, depth: int = 0) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(value, str) and keys and value.startswith(('{"', '[{"')):
        with suppress(*BAD_RECORD_ERRORS):
            value = decode(_JSON_DECODER, value)
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        value = " ".join(value)  # The words of a command: a flag and its secret must be seen together.
    if not isinstance(value, dict | list):
        if value not in (None, ""):
            yield keys, value
    elif depth == _DEEPEST:
        yield keys, "…"
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _iter_leaves((*keys, key), each, depth + 1)
    else:
        for each in value:
            yield from _iter_leaves(keys, each, depth + 1)


def _format_leaf(keys: tuple[str, ...], leaf: object) -> tuple[str, bool]:
    if any(redact(f"{key[-_NAME:]}=anything").endswith(REDACTED) for key in keys):
        return REDACTED, False
    if not isinstance(leaf, str):
        return json.encode(leaf).decode()[:_NAME], False
    # Some secrets are known only by the name before them, such as a header's.
    label = f"{keys[-1]}: " if keys and keys[-1].isalpha() and len(keys[-1]) < _NAME else ""
    text = redact(label + leaf[:_MAX_CHARS_REDACTED]).removeprefix(label)
    if len(leaf) > _MAX_CHARS_REDACTED:
        return f"{text[:_HEAD]}\n[… the rest is left out]", True
    if len(text) > _HEAD + _TAIL:
        return f"{text[:_HEAD]}\n[… {len(text) - _HEAD - _TAIL:,} characters left out]\n{text[-_TAIL:]}", True
    return text, False


SourceAvailability = Literal["shown", "grown", "changed", "gone", "not_kept", "withheld"]

_MAX_CALLS = 3
_KEPT = "What heeded concluded from it stays in the store."
_NOTES: dict[SourceAvailability, str] = {
    "grown": "The source was written to after heeded last read it. This is what it holds now.",
    "changed": f"The source has changed since heeded read it, so this line may no longer be the one cited. {_KEPT}",
    "gone": f"The source is gone, or can no longer be opened. {_KEPT}",
    "not_kept": "heeded quotes only transcripts and headless output on this machine, and keeps no content of its own.",
    "withheld": "Your privacy settings keep this line from being shown.",
}


class SourceInspection(Struct):
    """A cited source line.

    `excerpts` holds it and its matching call or result. `before` and `after` are the adjacent lines.
    """

    source: str
    line: int
    agent: str
    standing: SourceAvailability
    note: str | None
    excerpts: list[SourceExcerpt] = []
    before: int | None = None
    after: int | None = None


def inspect_source_line(store: HistoryStore, path: str, line: int) -> SourceInspection:
    """Read one line of a registered source, or report why it cannot be shown."""
    source = _load_source(store, path)

    def answer(standing: SourceAvailability) -> SourceInspection:
        return SourceInspection(get_feed_name(path) or path, line, source.agent, standing, _NOTES.get(standing))

    # A trace's locators count its spans, and an export's point into another machine's files.
    if source.origin == "feed" or source.channel not in ("transcript", "stream") or not os.path.isabs(path):
        return answer("not_kept")
    if not source.present or not os.path.isfile(path):
        return answer("gone")
    reader = find_source_reader(store, path)
    if not reader:
        return answer("not_kept")
    database = source.channel == "transcript" and get_stored_agent(source.agent).keeps_a_database
    if line > source.lines and not database:
        raise HeededError(f"heeded has read only {source.lines:,} lines of this source. Read it again: heeded scan")
    lines = _select_lines(store, source, line, database=database)
    if lines is None:
        return answer("withheld")
    try:
        standing = _detect_source_change(source, database=database)
        records = {} if standing == "changed" else dict(iter_source_records(reader, path, lines))
    except OSError:
        return answer("gone")
    except Exception:  # The file changed since the scan, in any of many ways.
        return answer("changed")
    if not records.get(line):
        return answer("changed")
    found = answer(standing)
    found.excerpts = [
        build_excerpt(number, role, records[number]) for number, role in lines.items() if records.get(number)
    ]
    if not database:
        found.before, found.after = line - 1 or None, line + 1 if line < source.lines else None
    return found


def _load_source(store: HistoryStore, path: str) -> SourceColumns:
    source = find_source(store, to_storable_text(path))
    if source is None:
        raise HeededError("heeded has not read that source. See which sources it reads with: heeded status")
    return source


def _select_lines(store: HistoryStore, source: SourceColumns, line: int, *, database: bool) -> dict[int, str] | None:
    """Select the lines to show, with their labels. Return None if the line may belong to an excluded or forgotten
    session.

    While privacy settings exclude anything, a line of a source with many sessions is shown only if a stored event
    refers to it.
    """
    policy = load_policy(store)
    barring, shared = has_any_bars(store, policy), database or source.channel != "transcript"
    if database and not barring:
        return {line: "The record"}
    actors = list_source_actors(store, source.id)
    kept = [actor for actor, project in actors if not policy.find_exclusion(project)]
    events = _find_events_on_line(store, kept, line)
    if barring and not (events if shared or len(kept) < len(actors) else kept):
        return None
    if barring and not shared and _precedes_own_history(store, kept, line):
        return None
    calls = [(event.line, end) for event in events if (end := _get_end_line(event)) and end != event.line][:_MAX_CALLS]
    roles = {end: "The result" for _, end in calls} | {start: "The call" for start, _ in calls}
    return dict(sorted(roles.items())) or {line: "The record"}


def _precedes_own_history(store: HistoryStore, actors: list[int], line: int) -> bool:
    """Return whether the line precedes everything stored of a fork, and so may be from a forgotten original session."""
    for actor in actors:
        found = get_actor_events(store, actor)
        messages = (e.line for e in found.events if isinstance(e, Prompt) or (isinstance(e, Usage) and e.line > 1))
        if not found.continued or min(messages, default=line + 1) <= line or any(e.line == line for e in found.events):
            return False
    return True


def _get_end_line(event: SessionEvent) -> int | None:
    return event.end_line if isinstance(event, SkillFileUse | McpCall) else None


def _find_events_on_line(store: HistoryStore, actors: list[int], line: int) -> list[SessionEvent]:
    def iter_actor_events() -> Iterator[list[SessionEvent]]:
        for actor in reversed(actors):
            events = [e for e in get_actor_events(store, actor).events if line in (e.line, _get_end_line(e))]
            # A response with no record of its own is given line 1, which may be another session's.
            yield [e for e in events if line > 1 or not isinstance(e, Usage | TurnEnd)]

    return next(filter(None, iter_actor_events()), [])


def _detect_source_change(source: SourceColumns, *, database: bool) -> SourceAvailability:
    """Compare a source with its fingerprint.

    Agents append to a transcript or edit a database; any other change moves lines.
    """
    if not source.fingerprint:
        return "changed"
    size, *marks = source.fingerprint.partition("+")[0].split(":")
    if source.origin == "imported":
        return "shown" if fingerprint_content(source.path, int(size)) == source.fingerprint else "changed"
    size_now, modified, _, inode = fingerprint_stat(os.stat(source.path)).split(":")
    if (size_now, modified) == (size, marks[0]):
        return "shown"
    return "grown" if inode == marks[-1] and (database or int(size_now) > int(size)) else "changed"
