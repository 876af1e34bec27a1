"""Runs as rows, in JSON Lines or CSV. The first run of each session carries that session's evidence."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from heeded.evidence.records import Run
from heeded.exchange.outline import Outline
from heeded.exchange.portable_sessions import CELL_MARK, FIELD, packed

_COLUMNS = (
    *("id", "time", "agent", "session", "turn", "project", "kind", "addon", "plugin", "version", "trigger", "actor"),
    *("loaded", "status", "broke_at", "ending", "loaded_chars", "task", "host", "resources", "findings"),
    "outcomes",
)
_CONTENT = ("prompt", "reply")
_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_CELL_CHARS = 32_000
"""Excel breaks a row at a cell of more than 32,767."""


def _record(outline: Outline, run: Run, content: bool) -> dict[str, Any]:
    record: dict[str, Any] = msgspec.to_builtins(run) | {"task": outline.tasks.get(run.id)}
    record["outcomes"] = outline.outcomes_of(run)
    if content:
        record["prompt"] = outline.quote(run.stage("request").evidence)
        record["reply"] = outline.quote(run.stage("outcome").evidence) if run.ending == "completed" else None
    return record


def json_lines(outlines: Iterable[Outline], content: bool) -> Iterator[bytes]:
    for outline in outlines:
        for number, run in enumerate(outline.runs):
            portable = None if number else outline.portable()
            yield msgspec.json.encode(({FIELD: portable} if portable else {}) | _record(outline, run, content)) + b"\n"


def csv_lines(outlines: Iterable[Outline], content: bool) -> Iterator[bytes]:
    columns = [*_COLUMNS, *(_CONTENT if content else ())]
    rows = []
    for outline in outlines:
        for number, run in enumerate(outline.runs):
            record = _record(outline, run, content)
            record["resources"] = " | ".join(f"{each.path} {each.action} {each.status}" for each in run.resources)
            record["findings"] = " | ".join(finding.code for finding in run.findings)
            record["outcomes"] = " | ".join(f"{each.verifier} {each.result}" for each in record["outcomes"])
            evidence = packed(portable) if not number and (portable := outline.portable()) else ""
            parts = (CELL_MARK + evidence[at : at + _CELL_CHARS] for at in range(0, len(evidence), _CELL_CHARS))
            rows.append([*(spreadsheet_cell(record[name]) for name in columns), *parts])
    spare = max(map(len, rows), default=0) - len(columns)
    header = [*columns, *(f"{FIELD}.{number + 1}" if number else FIELD for number in range(spare))]
    yield b"\xef\xbb\xbf"  # Without it, Excel reads UTF-8 as the local code page.
    for row in (header, *rows):
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(row + [""] * (len(header) - len(row)))
        yield line.getvalue().encode()


def spreadsheet_cell(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    text = "".join(char if char.isprintable() or char == "\n" else " " for char in text[:_CELL_CHARS])
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
