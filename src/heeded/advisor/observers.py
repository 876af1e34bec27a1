"""Judge an observer, an add-on that writes a report, by whether the findings in its report changed.

The store saves digests and a count of the last report, but no finding, and no message quotes a value. One unreadable
finding rejects the whole report, because skipping it would look like a change.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.ingest.exchange.numbers import read_numbers
from heeded.ingest.exchange.tables import (
    TOO_MANY_CELLS,
    TableDocument,
    find_total_rows,
    is_json,
    normalize_column_name,
    parse_json_items,
    read_sheet,
    read_table_document,
    strip_json_comments,
    try_parse_json,
)
from heeded.store.database import HistoryStore
from heeded.store.settings import ObserverSettings
from heeded.util.bounded_reads import format_size
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

ObserverFindings = frozenset[tuple[str, ...]]

KEY_FIELD = "$key"
"""The field that holds a finding's name, if the findings are the values of a JSON object."""
_LONGEST_NUMBER = 15
_ABSENT: Any = object()
_normalise_key = lru_cache(maxsize=1024)(normalize_column_name)


def parse_findings(document: TableDocument, name: str, observer: ObserverSettings) -> ObserverFindings:
    """Parse a report into a set of findings. Each is its identity fields followed by its status fields."""
    if is_blank(document):
        if name.lower().endswith((".jsonl", ".ndjson")):
            return frozenset()
        raise HeededError(f"{name} is empty. For no findings, have the observer write [] or the header alone.")
    if isinstance(document, str) and is_json(document):
        rows = list(_iter_json_rows(document, name, observer))
        totals = find_total_rows([cells for _, cells in rows])
        rows = [row for index, row in enumerate(rows) if index not in totals]
    else:
        rows = list(_iter_sheet_rows(document, name, observer))
    named = len(observer.identity)
    for place, cells in rows:
        if not any(cells[:named]):
            raise HeededError(f"{name}, {place} has an empty identity. Declare fields that every finding fills.")
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    return frozenset(zip(*columns[:named], *map(_normalise_statuses, columns[named:]), strict=True))


def _normalise_statuses(cells: Sequence[str]) -> list[str]:
    """Normalise a status column: ignore letter case and the spelling of numbers. A long string of digits stays text."""
    figures = [cell for cell in cells if re.search(r"\d", cell) and len(cell) <= _LONGEST_NUMBER]
    values, errors = read_numbers(figures)
    return [_format_scalar(values[cell]) if cell in values and not errors else cell.casefold() for cell in cells]


def is_blank(document: TableDocument) -> bool:
    return isinstance(document, str) and not document.strip()


def hash_findings(findings: ObserverFindings) -> str:
    return hashlib.sha256(ascii(sorted(findings)).encode()).hexdigest()


def _iter_sheet_rows(document: TableDocument, name: str, observer: ObserverSettings) -> Iterator[tuple[str, list[str]]]:
    fields = observer.identity + observer.status
    wanted = set(map(_normalise_key, fields))
    sheet = read_sheet(document, name, lambda header: len(wanted.intersection(map(_normalise_key, header))))
    columns = []
    for field in fields:
        alike = [index for index, title in enumerate(sheet.header) if _normalise_key(title) == _normalise_key(field)]
        if len(alike) != 1:
            problem = "more than one column" if alike else "no column"
            raise HeededError(f"{name} has {problem} {field!r}. Correct the report, or `identity` and `status`.")
        columns += alike
    for row, cells in enumerate(sheet.rows):
        place = sheet.describe_row(row)
        if sheet.has_extra_cells(cells):
            raise HeededError(f"Cannot read {name}, {place}. {TOO_MANY_CELLS}")
        if len(cells) <= max(columns):
            raise HeededError(f"{name}, {place} has too few cells. Have the observer write whole rows only.")
        yield place, [cells[column].strip() for column in columns]


def _iter_json_rows(text: str, name: str, observer: ObserverSettings) -> Iterator[tuple[str, list[str]]]:
    text = strip_json_comments(text)
    unit, items = (
        ("item", _iter_nested_items(text, name, observer.findings)) if observer.findings else parse_json_items(text)
    )
    for number, item in items:
        place = f"{unit} {number}"
        if not isinstance(item, dict):
            raise HeededError(f"{name}, {place} is no whole JSON object. Have the observer write the report again.")
        fields = observer.identity + observer.status
        yield place, [_format_cell(_look_up_path(item, field), field, f"{name}, {place}") for field in fields]


def _iter_nested_items(text: str, name: str, path: str) -> Iterator[tuple[int, Any]]:
    document = try_parse_json(text)
    if document is None:
        raise HeededError(f"{name} is not one whole JSON document. Write it again; for JSON Lines, omit `findings`.")
    found = _look_up_path(document, path)
    if isinstance(found, dict):
        found = [each | {KEY_FIELD: key} if isinstance(each, dict) else None for key, each in found.items()]
    if not isinstance(found, list):
        raise HeededError(f"{name} has no list at {path!r}. Correct the report, or `findings`.")
    return enumerate(found, 1)


def _look_up_path(value: Any, path: str) -> Any:
    """Look up a dotted path. Each step is a key or a list index, and a key may itself contain dots."""
    step, _, rest = path.partition(".")
    if isinstance(value, dict) and path in value:
        return value[path]
    if isinstance(value, dict):
        alike = [step] if step in value else [key for key in value if _normalise_key(key) == _normalise_key(step)]
        value = value[alike[0]] if len(alike) == 1 else _ABSENT
    elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        value = value[int(step)]
    else:
        return _ABSENT
    return _look_up_path(value, rest) if rest else value


def _format_cell(value: Any, field: str, place: str) -> str:
    """Format a JSON value as a CSV file would hold it, so that changing the report's format does not change its
    findings.
    """
    if value is _ABSENT:
        raise HeededError(f"{place} has no field {field!r}. Correct the report, or `findings`, `identity` or `status`.")
    values = value if isinstance(value, list) else [value]
    if any(isinstance(each, dict | list) for each in values):
        raise HeededError(f"{place} holds more than values in {field!r}. Name one field in it, such as '{field}.id'.")
    return "\x1f".join(sorted(map(_format_scalar, values)))


def _format_scalar(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


LARGEST_BYTES = 8 * 2**20
SECONDS_PER_DAY = 86_400
_SETTLED_SECONDS = 60


class ObserverReport(Struct, frozen=True):
    """The digests, modification time and number of findings of one report."""

    declaration: str
    """A digest of the report's path and declared fields. Two reports are comparable only if it is the same."""
    modified: float
    content: str
    findings: str
    count: int


class ObserverJudgement(Struct, frozen=True):
    useful: bool
    evidence: str


class ObserverState(Struct, frozen=True):
    """What the store saves about an observer between ticks."""

    last: ObserverReport
    owed: ObserverJudgement | None = None
    """The judgement of the reports since the last log entry. It is pending until a day that has no entry yet."""
    entry_day: int | None = None


def resolve_report_path(observer: ObserverSettings, environment: UserEnvironment) -> Path:
    named = observer.report
    return environment.project / (environment.home / named[2:] if named.startswith("~/") else named)


def read_report(observer: ObserverSettings, path: Path, now: float) -> ObserverReport:
    try:
        before = path.stat()
        if not stat.S_ISREG(before.st_mode):
            raise HeededError(f"{path} is not a regular file. Set `report` to the file that the observer writes.")
        if before.st_size > LARGEST_BYTES:
            raise HeededError(
                f"{path} is larger than {format_size(LARGEST_BYTES)}. "
                "Have the observer write a report of its findings alone."
            )
        with path.open("rb") as file:
            document = read_table_document(file, str(path))
            after = os.fstat(file.fileno())
    except OSError as error:
        raise HeededError(f"Cannot read {path}: {error.strerror}. Run the observer, or correct `report`.") from error
    # A shell empties the file long before the observer writes to it.
    just_emptied = is_blank(document) and abs(now - after.st_mtime) < _SETTLED_SECONDS
    if just_emptied or (before.st_mtime_ns, before.st_size) != (after.st_mtime_ns, after.st_size):
        raise HeededError(f"{path} may be half written. The next tick reads it again.")
    findings = parse_findings(document, str(path), observer)
    declaration = ascii((str(path), observer.findings, observer.identity, observer.status))
    return ObserverReport(
        _hash_text(declaration), after.st_mtime, _hash_text(str(document)), hash_findings(findings), len(findings)
    )


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_baseline(state: ObserverState | None, report: ObserverReport) -> bool:
    return state is None or state.last.declaration != report.declaration


def advance_state(state: ObserverState | None, report: ObserverReport, now: float) -> ObserverState:
    """Update an observer's state with a report. A change stays pending until it is logged, whatever reports follow."""
    if state is None:
        return ObserverState(report)
    if is_baseline(state, report):
        return replace(state, last=report)
    last = state.last
    # An older file was restored, not regenerated. That does not hold if the last report was dated in the future.
    if report == last or report.modified < last.modified <= now:
        return state
    return replace(state, last=report, owed=state.owed if _is_change(state.owed) else _judge_report(last, report))


def _is_change(judgement: ObserverJudgement | None) -> bool:
    return bool(judgement and judgement.useful)


def _judge_report(last: ObserverReport, report: ObserverReport) -> ObserverJudgement:
    # Identical content can give different findings only if heeded's parsing has changed.
    if report.findings != last.findings and report.content != last.content:
        return ObserverJudgement(True, f"Its findings changed: {last.count:,} before, {report.count:,} after.")
    return ObserverJudgement(
        False, f"The same {pluralize(report.count, 'finding')}." if report.count else "Still no findings."
    )


def describe_lateness(observer: ObserverSettings, report: ObserverReport, now: float) -> str | None:
    """Describe a report that is more than two periods old, or return None.

    One missed report does not mean that it stopped.
    """
    age = now - report.modified
    if age <= 2 * observer.parse_cadence():
        return None
    unit, seconds = (
        ("day", SECONDS_PER_DAY) if age > 2 * SECONDS_PER_DAY else ("hour", 3600) if age > 7200 else ("minute", 60)
    )
    return f"Its last report is {pluralize(int(age // seconds), unit)} old, and its cadence is {observer.cadence}."


def load_state(store: HistoryStore, name: str) -> ObserverState | None:
    stored = store.get_meta(f"observer:{name}")
    return msgspec.json.decode(stored, type=ObserverState) if stored else None


def save_state(store: HistoryStore, name: str, state: ObserverState) -> None:
    store.set_meta(f"observer:{name}", msgspec.json.encode(state))
