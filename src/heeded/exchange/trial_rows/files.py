"""Telling from its content what a file or folder holds."""

import json
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.exchange import sheets
from heeded.exchange.trial_rows import evals, harbor
from heeded.exchange.trial_rows.table import MOST_COLUMNS, Table, of_objects

_RESULT_FILES = ("benchmark.json", "aggregate-result.json")


def tables(paths: list[Path], wanted: list[str]) -> list[Table]:
    """Harbor jobs are read together, since their arms are named by what tells them apart."""
    found = []
    jobs = []
    try:
        for path in paths:
            folder = path.parent if path.name == "result.json" and path.is_file() else path
            if folder.is_dir() and (inside := harbor.jobs_in(folder)):
                jobs += inside
            else:
                found.append(_file(_result_file(path) if path.is_dir() else path, wanted))
        return [*found, harbor.read_jobs(jobs)] if jobs else found
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from error


def _result_file(folder: Path) -> Path:
    for depth in ("", "*/", "results/*/", "evals/results/*/"):
        if files := sorted(file for name in _RESULT_FILES for file in folder.glob(depth + name) if file.is_file()):
            if len(files) > 1:
                raise HeededError(f"{folder} holds {len(files)} sets of results. Name one, such as {files[-1]}.")
            return files[0]
    raise HeededError(f"{folder} holds no Harbor trial, {' or '.join(_RESULT_FILES)}. Name a file of trial rows.")


def _file(path: Path, wanted: list[str]) -> Table:
    with path.open("rb") as file:
        text = sheets.read_text(file, str(path))
    table = _json(text, str(path)) if sheets.is_json(text) else _delimited(text, str(path), wanted)
    if not table.size:
        raise HeededError(f"{path} has no trial rows. Give a row for each trial, with its task, arm and metric.")
    return table


def _json(text: str, name: str) -> Table:
    text = sheets.without_remarks(text)
    unit, items = sheets.json_items(text)
    numbers, objects, bad = [], [], []
    for number, item in items:
        if isinstance(item, dict):
            numbers.append(number)
            objects.append(item)
        else:
            bad.append(number)
    if len(bad) > len(objects):
        _check_syntax(text, name)
        raise HeededError(f"{name}, {unit} {bad[0]} is not a JSON object. Give one object for each trial.")
    if len(objects) == 1 and (foreign := evals.read_document(objects[0], name)):
        return foreign
    table = of_objects(name, objects, lambda row: f"{name}, {unit} {numbers[row]}")
    if bad:
        table.notes.append(f"{name}: skipped {counted(len(bad), unit)} of broken JSON, first at {unit} {bad[0]}.")
    return table


def _check_syntax(text: str, name: str) -> None:
    with suppress(ValueError, RecursionError):
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            raise HeededError(f"{name}, line {error.lineno} is not valid JSON: {error.msg}. Mend that line.") from error


def _delimited(text: str, name: str, wanted: list[str]) -> Table:
    keys = set(map(sheets.column_key, wanted))

    def fit(cells: list[str]) -> float:
        """The most wanted names, and among equals the most cells, so that a missing column can be named."""
        filled = [cell for cell in cells[: MOST_COLUMNS + 1] if cell.strip()]
        named = len(keys.intersection(map(sheets.column_key, filled))) if len(filled) > 1 else 0
        return named + len(filled) / (len(filled) + 1)

    sheet = sheets.read_sheet(text, name, fit)
    width, rows = len(sheet.header), sheet.rows
    if width > MOST_COLUMNS:
        raise HeededError(f"{name} has more than {MOST_COLUMNS:,} columns. Keep only those that you need.")
    widths = set(map(len, rows))
    if max(widths, default=0) > width:
        for line, cells in zip(sheet.lines, rows, strict=True):
            if sheet.overfull(cells):
                raise HeededError(f"{name}, line {line}: {sheets.OVERFULL}")

    def cells_at(position: int) -> list[str]:
        if position < min(widths):
            return list(map(itemgetter(position), rows))
        return [cells[position] if position < len(cells) else "" for cells in rows]

    return Table(
        name, sheet.header, cells_at, lambda row: f"{name}, line {sheet.lines[row]}", len(rows), sheet.separator
    )
