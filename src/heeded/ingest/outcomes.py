"""Collect verifiers' results: launch an agent with an attempt token and run a verifier, or read results from a file.

The file may be delimited text, a workbook or JSON. No error message quotes a token.
"""

import math
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from heeded.ingest.exchange.numbers import ParsedNumbers, TableCell, parse_pass_fail, read_numbers
from heeded.ingest.exchange.tables import (
    TOO_MANY_CELLS,
    is_json,
    iter_measurement_cells,
    normalize_column_name,
    parse_json_items,
    read_sheet,
    read_table_document,
    strip_json_comments,
)
from heeded.ingest.spool import ATTEMPT_VARIABLE
from heeded.store import outcomes
from heeded.store.database import HistoryStore
from heeded.store.outcomes import AttemptOutcome, OutcomeResult, build_outcome_from_token
from heeded.util.digests import hash_token
from heeded.util.errors import HeededError

_CANNOT_START = (126, 127)
_AFTER_A_SIGNAL = range(129, 129 + signal.NSIG)


def create_attempt_token(store: HistoryStore, task: str | None) -> str:
    token = f"attempt_{secrets.token_hex(16)}"
    key = outcomes.validate_name(task, "task key")
    if key:
        with store.write_transaction():
            outcomes.assign_attempt_task(store, hash_token(token), key)
    return token


def launch_with_token(command: Sequence[str], token: str, *, keep_stdout: bool) -> int:
    """Run a command with the attempt token in its environment, and return its exit status.

    `keep_stdout` sends its output to stderr.
    """
    variables = {**os.environ, ATTEMPT_VARIABLE: token}
    try:
        agent = subprocess.Popen(command, env=variables, stdout=sys.stderr if keep_stdout else None)
    except OSError as error:
        raise HeededError(f"Cannot start {command[0]}: {error.strerror}. Check its name and your PATH.") from error
    # The terminal sends Ctrl-C to the agent too, where it may only cancel a turn.
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    terminate = signal.signal(signal.SIGTERM, lambda *_: agent.terminate())
    try:
        return agent.wait()
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)


def run_verifier(command: str, *, keep_stdout: bool) -> OutcomeResult | None:
    """Run a verifier and return its result, or None if it could not start or was killed.

    It does not get the attempt token, since it may launch an agent too.
    """
    variables = {name: value for name, value in os.environ.items() if name != ATTEMPT_VARIABLE}
    status = subprocess.call(command, shell=True, env=variables, stdout=sys.stderr if keep_stdout else None)
    if status < 0 or status in _CANNOT_START or status in _AFTER_A_SIGNAL:
        return None
    return "failed" if status else "passed"


_FIELDS = {
    **dict.fromkeys(("token", "attempt", "attempttoken", "heededattempt"), "token"),
    **dict.fromkeys(("result", "passed", "outcome"), "result"),
    **dict.fromkeys(("task", "taskkey"), "task"),
    "verifier": "verifier",
    "score": "score",
}
_OutcomeFields = dict[str, TableCell] | str
"""The fields that a row gives, or what is wrong with it."""


class OutcomeFileRow(NamedTuple):
    """One row of a file: its outcome, or the reason why it has none."""

    place: str
    outcome: AttemptOutcome | None
    fault: str | None = None


def parse_result(word: str) -> OutcomeResult:
    passed = parse_pass_fail(word)
    if passed is None:
        shown = f"{word!r} is not a result" if len(word) < 16 and word.strip() else "There is no result"
        raise HeededError(f"{shown}. Write passed or failed.")
    return "passed" if passed else "failed"


def read_outcomes(file: BinaryIO, name: str) -> list[OutcomeFileRow]:
    document = read_table_document(file, name)
    if isinstance(document, str) and is_json(document):
        unit, items = parse_json_items(strip_json_comments(document))
        rows = {f"{unit} {number}": _parse_json_row(item) for number, item in items}
        scores = read_numbers(_list_score_cells(rows))
    else:
        sheet = read_sheet(document, name, _score_header)
        if not _score_header(sheet.header):
            raise HeededError(
                f"{name} has no column named result. Give it a header such as: token,result,verifier,score,task"
            )
        rows = {
            sheet.describe_row(row): TOO_MANY_CELLS
            if sheet.has_extra_cells(cells)
            else _collect_fields(sheet.header, cells)
            for row, cells in enumerate(sheet.rows)
        }
        scores = read_numbers(
            _list_score_cells(rows), sheet.separator, lambda: iter_measurement_cells(sheet.header, sheet.get_column)
        )
    return [_build_row(f"{name}, {place}", row, scores) for place, row in rows.items()]


def _parse_json_row(item: Any) -> _OutcomeFields:
    if not isinstance(item, dict):
        return "It is not one valid JSON object. Correct its syntax."
    return _collect_fields(list(item), list(item.values()))


def _score_header(header: Sequence[str]) -> int:
    fields = set(map(_find_field, header)) - {None}
    return len(fields) if "result" in fields else 0


def _find_field(name: str) -> str | None:
    return _FIELDS.get(normalize_column_name(name))


def _collect_fields(names: Sequence[str], values: Sequence[Any]) -> _OutcomeFields:
    given: dict[str, TableCell] = {}
    for name, value in zip(names, values, strict=False):
        field = _find_field(name)
        if field and value is not None and str(value).strip():
            if isinstance(value, list | dict):
                return f"Its {field} is a list or an object. Give one value."
            if str(given.setdefault(field, value)).strip() != str(value).strip():
                return f"Two columns give its {field}. Rename one of them."
    return given


def _list_score_cells(rows: dict[str, _OutcomeFields]) -> list[TableCell]:
    return [row.get("score") for row in rows.values() if isinstance(row, dict)]


def _build_row(place: str, row: _OutcomeFields, scores: ParsedNumbers) -> OutcomeFileRow:
    if isinstance(row, str):
        return OutcomeFileRow(place, None, row)
    cell = row.get("score")
    if cell in scores.errors:
        return OutcomeFileRow(place, None, f"Its score {scores.errors[cell]}")
    score = None if math.isnan(scores.values[cell]) else scores.values[cell]
    text = {field: str(value).strip() for field, value in row.items()}
    try:
        result = parse_result(text.get("result", ""))
        return OutcomeFileRow(
            place, build_outcome_from_token(text.get("token"), result, text.get("verifier"), score, text.get("task"))
        )
    except HeededError as error:
        return OutcomeFileRow(place, None, str(error))
