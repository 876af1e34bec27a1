"""Tables of trials: raw columns, the names of tasks and arms, and the columns that report errors.

Names that differ only in letter case or spacing are the same. A trial without a score stays in the counts. A column
that merely explains a failure never removes the trial's score.
"""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from msgspec import Struct

from heeded.ingest.exchange.numbers import UNMEASURED, ParsedNumbers, TableCell, read_numbers
from heeded.ingest.exchange.tables import MAX_COLUMNS, iter_measurement_cells, normalize_column_name
from heeded.stats.records import UNCOUNTED_ENDINGS, MetricType, TrialData
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize

_USUAL_NAMES = {
    "task": ("case", "eval", "evalid", "instanceid", "problem", "test", "item"),
    "arm": ("condition", "variant", "configuration", "config", "group", "treatment"),
}


@dataclass
class RawTrialTable:
    """One file or folder as named columns of cells, before any cell is interpreted."""

    name: str
    header: list[str]
    cells_at: Callable[[int], Sequence[TableCell]]
    place: Callable[[int], str]
    """Describes where the row with a given index is, for use in messages."""
    size: int
    separator: str | None = None
    """None for JSON, and empty for a workbook."""
    metric: str | None = None
    control: str | None = None
    has_own_error_column: bool = False
    """Whether heeded created its `error` column, to mark the trials whose score is a placeholder."""
    notes: list[str] = field(default_factory=list)
    _labels: dict[str, list[str]] = field(default_factory=dict, init=False)

    def _find_positions(self, column: str) -> list[int]:
        """Find the columns with a name.

        An exact match wins over one that differs in case or punctuation, such as `cost $` and `cost %`.
        """
        exact = [at for at, name in enumerate(self.header) if name.strip() == column.strip()]
        key = normalize_column_name(column)
        alike = [at for at, name in enumerate(self.header) if normalize_column_name(name) == key]
        # The objects of one JSON file may spell a key in several ways.
        return exact if exact and self.separator is not None else alike

    def has_column(self, column: str) -> bool:
        return bool(self._find_positions(column))

    def get_cells(self, column: str) -> Sequence[TableCell]:
        """Return a column's cells. Columns with the same name are merged, and must not disagree."""
        positions = self._find_positions(column)
        if not positions:
            raise HeededError(self._describe_missing_column(column))
        merged, *others = map(self.cells_at, positions)
        for other in others:
            pairs = list(zip(merged, other, strict=True))
            for row, (one, two) in enumerate(pairs):
                if one != two and one not in (None, "") and two not in (None, ""):
                    raise HeededError(f"{self.place(row)}: two columns named {quote_cell(column)} differ. Rename one.")
            merged = [two if one in (None, "") else one for one, two in pairs]
        return merged

    def get_labels(self, column: str) -> list[str]:
        if column not in self._labels:
            cells = self.get_cells(column)
            texts = {cell: _format_label(cell) for cell in set(cells)}
            self._labels[column] = list(map(texts.__getitem__, cells))
        return self._labels[column]

    def parse_numbers(self, cells: Sequence[TableCell]) -> ParsedNumbers:
        return read_numbers(cells, self.separator, lambda: iter_measurement_cells(self.header, self.cells_at))

    def select_rows(self, rows: list[int]) -> "RawTrialTable":
        return replace(
            self,
            cells_at=lambda position: list(map(self.cells_at(position).__getitem__, rows)),
            place=lambda row: self.place(rows[row]),
            size=len(rows),
        )

    def _describe_missing_column(self, column: str) -> str:
        names = {normalize_column_name(name): name.strip() for name in self.header if name.strip()}
        key = normalize_column_name(column)
        near = difflib.get_close_matches(key, names, n=1)
        near += [each for each in names if key in each or each in _USUAL_NAMES.get(key, ())]
        nearest = f" The nearest is {quote_cell(names[near[0]])}." if near else ""
        return (
            f"{self.name} has no column named {quote_cell(column)}.{nearest} "
            f"Its columns are {quote_cells(names.values(), 20)}. "
            "Name the one to use, or rename it in the file."
        )


def _format_label(cell: TableCell) -> str:
    if isinstance(cell, str):
        return " ".join(cell.encode(errors="replace").decode().split())
    return "" if cell is None or cell != cell else str(cell).lower().removesuffix(".0")


def quote_cell(cell: object) -> str:
    text = str(cell).strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quote_cells(cells: Iterable[object], most: int = 5) -> str:
    return abbreviate_list([quote_cell(cell) for cell in cells], most)


def build_table_from_objects(
    name: str, objects: Sequence[dict[str, Any]], place: Callable[[int], str]
) -> RawTrialTable:
    """Build a table from JSON objects. A nested object's fields become columns such as `usage.tokens`."""
    objects = [_flatten_fields(each, "", 4) if dict in map(type, each.values()) else each for each in objects]
    header = list(dict.fromkeys(key for each in objects for key in each))
    if len(header) > MAX_COLUMNS:
        raise HeededError(f"{name} has more than {MAX_COLUMNS:,} columns. Keep only those that you need.")

    def cells_at(position: int) -> list[TableCell]:
        key = header[position]
        return [
            _abbreviate_nested(cell) if isinstance(cell := each.get(key), list | dict) else cell for each in objects
        ]

    return RawTrialTable(name, header, cells_at, place, len(objects))


def _abbreviate_nested(nested: list[Any] | dict[str, Any]) -> TableCell:
    return None if not nested else "[...]" if isinstance(nested, list) else "{...}"


def _flatten_fields(fields: dict[str, Any], prefix: str, depth: int) -> dict[str, Any]:
    flat = {}
    for key, value in fields.items():
        flat[prefix + key] = value
        if isinstance(value, dict) and depth:
            flat.update(_flatten_fields(value, f"{prefix}{key}.", depth - 1))
    return flat


def normalize_label(label: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(label.split())).casefold()


def unify_spellings(names: list[str], noun: str, notes: list[str]) -> list[str]:
    """Replace each name with its most common spelling. The result does not depend on the order of the rows."""
    counts = Counter(names)
    spellings = defaultdict(list)
    for name in counts:
        spellings[normalize_label(name)].append(name)
    mixed = sorted(sorted(group) for group in spellings.values() if len(group) > 1)
    if not mixed:
        return names
    notes.append(f"Names that differ only in letter case are read as one {noun}, such as {quote_cells(mixed[0])}.")
    chosen = {name: max(group, key=lambda each: (counts[each], each)) for group in mixed for name in group}
    return [chosen.get(name, name) for name in names]


class TrialReadOptions(Struct, frozen=True, kw_only=True):
    """The columns to read. Letter case, spaces and punctuation in a name do not matter."""

    metric: str | None = None
    """By default the format's own score. A plain table has none."""
    other_metrics: tuple[str, ...] = ()
    """Guardrails and costs."""
    task: str = "task"
    arm: str = "arm"
    stratum: str | None = None
    passed: str | None = None
    error: str | None = None
    """The column that marks trials as unmeasured, whatever their cells hold. With "", no column is read for errors."""
    control: str | None = None
    """The name of the control arm, not a column, in any letter case. By default the format's own baseline."""


class TrialRows(Struct, frozen=True, kw_only=True):
    """The trials that were read, with their metric, arms and notes."""

    trials: TrialData
    """All trials. One that errored has NaN in every metric and an uncounted ending."""
    metric: str
    metric_type: MetricType | None
    """`rate` for a format's own score from 0 to 1. Otherwise the analysis decides."""
    arms: tuple[str, ...]
    control: str | None
    """The control arm, as `trials.arm` spells it. None if none was requested and the format has no baseline."""
    notes: tuple[str, ...]
    """Whole sentences on what was skipped, errored or assumed. A clean file has none. They quote users' text."""

    def require_control(self) -> str:
        """Return the control arm, or raise an error that asks the user to name it."""
        if self.control is None:
            raise HeededError(f"The rows have the arms {quote_cells(self.arms)}. Name the baseline with --control.")
        return self.control


_ERRORED = "harness_error"
_NO_ERROR = frozenset({*UNMEASURED, "false", "no", "n", "none", "nil", "ok", "-", "\u2013", "\u2014"})
_ZERO = re.compile(r"0+([.,]0+)?")
_FRACTION = re.compile(r"-?\d*[.,]0*[1-9]\d* ?%?")
_OWN_ENDINGS = {normalize_column_name(ending): ending for ending in UNCOUNTED_ENDINGS}
_ERROR_STATUSES = _OWN_ENDINGS | dict.fromkeys(("error", "errored"), _ERRORED)
_STATUS_COLUMNS = ("status", "ending")
_ENVIRONMENT_ERROR = re.compile(
    r"\b(api|rate ?limit\w*|usage limit|quota|credits?|billing|overloaded|auth(entication|orization)?|unauthorized"
    r"|log(ged)? ?in|network|connection|econn\w+|docker|sandbox|environment|setup|healthcheck|scaffold|verifier|reward"
    r"|tests dir|cancell?ed|interrupt\w*|model not found|internal server|service unavailable|40[13]|429|50[023]|529)\b"
)


class RowEndings(NamedTuple):
    """The errors that a table reports. Each list has an entry for every row: an uncounted ending, or None."""

    invalid: list[str | None]
    """These trials are unmeasured, whatever their cells hold."""
    errored: list[str | None]
    """These report an error. They are unmeasured only where their cells hold no measurement."""


def is_environment_error(error: str) -> bool:
    """Return whether a harness's error names the provider, the machine or the verifier, and not the agent."""
    return bool(
        _ENVIRONMENT_ERROR.search(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", " ", error).lower())
    )


def read_endings(table: RawTrialTable, wanted: TrialReadOptions, measures: list[str]) -> RowEndings:
    """Read the errors that the rows report.

    A column that is requested as a measure or a label is not read for errors.
    """
    found = RowEndings([None] * table.size, [None] * table.size)
    if wanted.error == "":
        return found
    taken = set(map(normalize_column_name, [*measures, wanted.task, wanted.arm, wanted.stratum or ""]))
    usual = [column for column in ("error", *_STATUS_COLUMNS) if column not in taken and table.has_column(column)]
    decisive = normalize_column_name(wanted.error or "error") if wanted.error or table.has_own_error_column else None
    for key, column in {normalize_column_name(each): each for each in (*usual, wanted.error) if each}.items():
        cells = table.get_labels(column)
        marks = _map_error_cells(set(cells), key, is_named=key == decisive)
        spoiling = {word: end for word, end in marks.items() if key == decisive or _is_uncounted_ending(word, key)}
        _add_error_note(table, column, [word for word in cells if word in spoiling])
        found.invalid[:] = [spoiling.get(word, earlier) for word, earlier in zip(cells, found.invalid, strict=True)]
        found.errored[:] = [marks.get(word, earlier) for word, earlier in zip(cells, found.errored, strict=True)]
    return found


def _map_error_cells(words: set[str], column: str, *, is_named: bool) -> dict[str, str]:
    """Map the cells that report an error to an ending."""
    if column in _STATUS_COLUMNS:
        return {
            word: _ERROR_STATUSES[normalize_column_name(word)]
            for word in words
            if normalize_column_name(word) in _ERROR_STATUSES
        }
    errors = [word for word in words if word.lower() not in _NO_ERROR and not _ZERO.fullmatch(word)]
    is_measurement = not is_named and any(map(_FRACTION.fullmatch, errors))  # Such as a forecast's error.
    return {} if is_measurement else dict.fromkeys(errors, _ERRORED)


def _is_uncounted_ending(word: str, column: str) -> bool:
    """Return whether a cell is one of heeded's own endings for an environment failure.

    As a mere status, "blocked" may be the agent's doing.
    """
    ending = _OWN_ENDINGS.get(normalize_column_name(word))
    return ending is not None and (column == "ending" or (column == "status" and ending != "blocked"))


def _add_error_note(table: RawTrialTable, column: str, causes: list[str]) -> None:
    if not causes:
        return
    commonest = sorted(Counter(causes).items(), key=lambda each: (-each[1], each[0]))
    named = ", ".join(f"{quote_cell(cause)} ({count:,})" for cause, count in commonest[:3])
    rest = f" and {pluralize(len(commonest) - 3, 'other')}" if len(commonest) > 3 else ""
    trials = pluralize(len(causes), "errored trial")
    table.notes.append(
        f"{table.name}: {trials}, counted but not scored. Column {quote_cell(column)} says {named}{rest}."
    )
