"""Parse a column of cells as numbers, however a spreadsheet formatted them. An unmeasured cell becomes NaN."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

from heeded.util.text import abbreviate_list

TableCell = str | float | None
UNMEASURED = ("", "na", "n/a", "#n/a", "null", "nan")
_WORD_VALUES = {
    **dict.fromkeys(("true", "pass", "passed", "yes", "y", "ok", "success", "correct", "✓", "✔", "✅"), 1.0),
    **dict.fromkeys(("false", "fail", "failed", "no", "n", "failure", "incorrect", "wrong", "✗", "✘", "❌"), 0.0),
    # Excel writes its booleans in the user's language.
    **dict.fromkeys(("wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"), 1.0),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar"), 0.0),
    **dict.fromkeys(UNMEASURED, math.nan),
}
_CURRENCY = r"(?:US|CA|AU|R)?\$|[€£¥₹₩]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR"
_FORMATTED_NUMBER = re.compile(
    rf"'?(?P<open>\()?(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]{{0,60}}\d)?\.?)(?P<power>[eE][-+]?\d+)? ?(?P<after>{_CURRENCY}|%)?(?P<close>\))?"
)
_DIGIT_PATTERNS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_PLAIN = {mark: re.compile(rf"-?\d{{1,99}}(?:[{mark}]\d+)?(?:[eE]-\d\d)?") for mark in ".,"}
_SIGNS = str.maketrans("\u2212\u2019", "-'")
_DURATION = re.compile(r"(\d{1,9}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_NO_NUMBER = "is not a number. Write a number, pass or fail, or leave the cell empty if it is unmeasured."
_TOO_LARGE = "is infinite or too large. Write the measurement, or leave the cell empty."
_UNCLEAR = (
    "could have decimals or a thousands separator. "
    "Save the column without thousands separators, or with another number of decimals."
)


class NumberCell(str):
    """The text of a workbook's numeric cell, whose point is a decimal one whatever the other cells show."""

    __slots__ = ()


class ParsedNumbers(NamedTuple):
    """The result of parsing a column. Each distinct cell is either in `values` or in `errors`."""

    values: dict[TableCell, float]
    errors: dict[TableCell, str]
    """The problem with each bad cell, as the rest of a sentence that begins with the cell and ends in the next step."""


def read_numbers(
    cells: Iterable[TableCell], separator: str | None = None, other_cells: Callable[[], Iterable[TableCell]] = tuple
) -> ParsedNumbers:
    """Parse a column. If its decimal mark is ambiguous, as in 1,234, the table's other numbers decide."""
    found, texts = ParsedNumbers({}, {}), []
    for cell in dict.fromkeys(cells):
        if not isinstance(cell, str) or isinstance(cell, NumberCell):
            _store_value(found, cell, math.nan if cell is None else float(cell) if isinstance(cell, str) else cell)
        elif (word := _WORD_VALUES.get(cell.strip().lower())) is not None:
            found.values[cell] = word
        else:
            texts.append(cell)
    for mark, plain in _PLAIN.items():
        if all(map(plain.fullmatch, texts)):
            marked = [text for text in texts if mark in text]
            proven = any(_find_possible_marks(text.lstrip("-").lower().partition("e")[0]) == mark for text in marked)
            if not marked or proven or _infer_decimal_mark(mark, separator, other_cells) == mark:
                found.values.update({text: float(text.replace(",", ".")) for text in texts})
                return found
    _read_formatted_numbers(texts, found, separator, other_cells)
    return found


def parse_pass_fail(cell: str) -> bool | None:
    """Read a cell as pass or fail, or return None if it is neither."""
    text = unicodedata.normalize("NFKC", cell).strip().rstrip(".!")
    value = read_numbers([text]).values.get(text)
    return bool(value) if value in (0, 1) else None


def _store_value(found: ParsedNumbers, cell: TableCell, value: float) -> None:
    if abs(value) > 1e100:
        found.errors[cell] = _TOO_LARGE
    else:
        found.values[cell] = float(value)


def _match_formatted_number(text: str) -> re.Match[str] | None:
    return _FORMATTED_NUMBER.fullmatch(unicodedata.normalize("NFKC", text).translate(_SIGNS).strip())


def _find_possible_marks(digits: str) -> str:
    """Return the decimal marks under which these digits are a valid number."""
    return "".join(mark for mark, spelling in _DIGIT_PATTERNS.items() if spelling.fullmatch(digits))


def _find_certain_marks(spelled: Iterable[str]) -> set[str]:
    return {marks for digits in spelled if len(marks := _find_possible_marks(digits)) == 1}


def _infer_decimal_mark(
    unclear: str, separator: str | None, other_cells: Callable[[], Iterable[TableCell]]
) -> str | None:
    """Find the decimal mark in other columns. Semicolons between cells hint that it may not be the point."""
    texts = (cell for cell in other_cells() if isinstance(cell, str) and not isinstance(cell, NumberCell))
    elsewhere = _find_certain_marks(match["digits"] for text in texts if (match := _match_formatted_number(text)))
    if len(elsewhere) == 1:
        return elsewhere.pop()
    return "." if not elsewhere and unclear == "." and separator != ";" else None


def _read_formatted_numbers(
    texts: list[str], found: ParsedNumbers, separator: str | None, other_cells: Callable[[], Iterable[TableCell]]
) -> None:
    """Read numbers that have signs, units or thousands separators."""
    parts = {}
    for text in texts:
        match = _match_formatted_number(text)
        duration = _DURATION.fullmatch(text.strip())
        if duration:
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in duration.groups())
            found.values[text] = 3600 * hours + 60 * minutes + seconds
        elif not match or bool(match["close"]) != bool(match["open"] or match["inner"] == "("):
            is_infinite = text.strip().lstrip("+-").lower() in ("inf", "infinity", "∞")
            found.errors[text] = _TOO_LARGE if is_infinite else _NO_NUMBER
        elif not _find_possible_marks(match["digits"]):
            found.errors[text] = "is not a number. Write it with one decimal mark and no other separator."
        else:
            parts[text] = match
    proven = _find_certain_marks(match["digits"] for match in parts.values())
    unclear = {
        text
        for text, m in parts.items()
        if len(_find_possible_marks(m["digits"])) == 2 and set(m["digits"]) & {".", ","}
    }
    of_column = next(iter(proven)) if len(proven) == 1 else None
    if unclear and not proven:
        of_column = _infer_decimal_mark("," if "," in "".join(unclear) else ".", separator, other_cells)
    for text, match in parts.items():
        mark = of_column if text in unclear else _find_possible_marks(match["digits"])[0]
        if not mark:
            found.errors[text] = _UNCLEAR
            continue
        bare = str.maketrans({",": None, ".": None, "'": None, " ": None} | {mark: "."})
        value = float(match["digits"].translate(bare) + (match["power"] or ""))
        if match["after"] == "%":
            value = float(f"{value / 100:.15g}")
        _store_value(found, text, -value if match["sign"] == "-" or match["inner"] or match["open"] else value)
    _check_units({text: m["before"] or m["after"] for text, m in parts.items() if text in found.values}, found)


def _check_units(units: dict[str, str | None], found: ParsedNumbers) -> None:
    used = list(dict.fromkeys(filter(None, units.values())))
    for text, unit in units.items():
        if unit and unit != used[0]:
            found.errors[text] = f"is in a column that mixes {abbreviate_list(used, 5)}. Convert its cells to one unit."
        elif not unit and "%" in used and abs(found.values[text]) > 1:
            found.errors[text] = "has no percent sign, and other cells have one. Write all in one way."
        else:
            continue
        del found.values[text]
