"""A column of cells as numbers, however a spreadsheet spelled them. An unmeasured cell is NaN."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from heeded.evidence.errors import HeededError
from heeded.exchange.trial_rows.table import Cell, Table, listed, shown

UNMEASURED = ("", "na", "n/a", "#n/a", "null", "nan")
_WORDS = {
    **dict.fromkeys(("true", "pass", "passed", "yes"), 1.0),
    **dict.fromkeys(("false", "fail", "failed", "no"), 0.0),
    **dict.fromkeys(UNMEASURED, math.nan),
}
_CURRENCY = r"(?:US|CA|AU|R)?\$|[€£¥₹₩]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR"
_DRESSED = re.compile(
    rf"'?(?P<open>\()?(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]{{0,60}}\d)?\.?)(?P<power>[eE][-+]?\d+)? ?(?P<after>{_CURRENCY}|%)?(?P<close>\))?"
)
_SPELLINGS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_PLAIN = {mark: re.compile(rf"-?\d{{1,99}}(?:[{mark}]\d+)?(?:[eE]-\d\d)?") for mark in ".,"}
_SIGNS = str.maketrans("\u2212\u2019", "-'")
_EVIDENCE_ROWS = 200


def numbers(table: Table, column: str, cells: Sequence[Cell]) -> list[float]:
    reader = _Column(table, column, cells)
    return list(map(reader.values().__getitem__, cells))


def _dressed(text: str) -> re.Match[str] | None:
    return _DRESSED.fullmatch(unicodedata.normalize("NFKC", text).translate(_SIGNS).strip())


def _marks(digits: str) -> str:
    """The decimal marks under which these digits are a number."""
    return "".join(mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(digits))


def _proven(spelled: Iterable[str]) -> set[str]:
    return {marks for digits in spelled if len(marks := _marks(digits)) == 1}


class _Column:
    """Each distinct cell is read once. The whole column decides which mark is the decimal one."""

    def __init__(self, table: Table, column: str, cells: Sequence[Cell]) -> None:
        self.table, self.column, self.cells = table, column, cells

    def values(self) -> dict[Cell, float]:
        values: dict[Cell, float] = {}
        texts = []
        for cell in dict.fromkeys(self.cells):
            if not isinstance(cell, str):
                values[cell] = math.nan if cell is None else self._finite(cell, cell)
            elif (word := _WORDS.get(cell.strip().lower())) is None:
                texts.append(cell)
            else:
                values[cell] = word
        for mark, plain in _PLAIN.items():
            if all(map(plain.fullmatch, texts)):
                marked = [text for text in texts if mark in text]
                proven = any(_marks(text.lstrip("-").lower().partition("e")[0]) == mark for text in marked)
                if not marked or proven or self._mark_of_file(marked[0]) == mark:
                    return values | {text: float(text.replace(",", ".")) for text in texts}
        return values | self._spelled(texts)

    def _fault(self, cell: Cell, cause: str) -> HeededError:
        place = self.table.place(self.cells.index(cell))
        return HeededError(f"{place}, column {shown(self.column)}: {shown(cell)} {cause}")

    def _finite(self, cell: Cell, value: float) -> float:
        if abs(value) > 1e100:
            raise self._fault(cell, "is infinite or too large. Write the measurement, or leave the cell empty.")
        return float(value)

    def _spelled(self, texts: list[str]) -> dict[str, float]:
        parts = {}
        for text in texts:
            match = _dressed(text)
            if not match or bool(match["close"]) != bool(match["open"] or match["inner"] == "("):
                if text.strip().lstrip("+-").lower() in ("inf", "infinity", "∞"):
                    self._finite(text, math.inf)
                raise self._fault(
                    text, "is not a number. Write a number, pass or fail, or leave the cell empty if it is unmeasured."
                )
            parts[text] = match
        mark = self._decimal_mark({text: match["digits"] for text, match in parts.items()})
        bare = str.maketrans({",": None, ".": None, "'": None, " ": None} | {mark: "."})
        values = {}
        for text, match in parts.items():
            value = float(match["digits"].translate(bare) + (match["power"] or ""))
            if match["after"] == "%":
                value = float(f"{value / 100:.15g}")
            negative = match["sign"] == "-" or match["inner"] or match["open"]
            values[text] = self._finite(text, -value if negative else value)
        self._check_units({text: match["before"] or match["after"] for text, match in parts.items()}, values)
        return values

    def _decimal_mark(self, spelled: dict[str, str]) -> str:
        proof: dict[str, str] = {}
        unclear = None
        for text, digits in spelled.items():
            if not (marks := _marks(digits)):
                raise self._fault(text, "is not a number. Write it with one decimal mark and no other separator.")
            if len(marks) == 1:
                proof.setdefault(marks, text)
            elif "," in digits or "." in digits:
                unclear = unclear or text
        if len(proof) == 2:
            raise self._fault(proof[","], f"and {shown(proof['.'])} use different decimal marks. Write all with one.")
        if proof or unclear is None:
            return next(iter(proof), ".")
        return self._mark_of_file(unclear)

    def _mark_of_file(self, unclear: str) -> str:
        """For a column that leaves it open, as 1,234 does. Semicolons hint that a point may not be the decimal mark."""
        elsewhere = _proven(self._other_numbers())
        if len(elsewhere) == 1:
            return elsewhere.pop()
        if not elsewhere and "," not in unclear and self.table.separator != ";":
            return "."
        raise self._fault(
            unclear,
            "could have decimals or a thousands separator. "
            "Save the column without thousands separators, or with another number of decimals.",
        )

    def _other_numbers(self) -> Iterable[str]:
        """Labels such as task 1.2 or version 2.1 say nothing of the decimal mark."""
        for position, name in enumerate(self.table.header):
            if not re.search(r"task|case|arm|version|model|date|day|note|name|id\b", name, re.IGNORECASE):
                for cell in self.table.cells_at(position)[:_EVIDENCE_ROWS]:
                    if isinstance(cell, str) and (match := _dressed(cell)):
                        yield match["digits"]

    def _check_units(self, units: dict[str, str | None], values: dict[str, float]) -> None:
        used = {unit: text for text, unit in units.items() if unit}
        if len(used) > 1:
            *_, last = used.values()
            raise self._fault(last, f"is in a column that mixes {listed(used)}. Convert its cells to one unit.")
        if "%" in used:
            for text, unit in units.items():
                if unit is None and abs(values[text]) > 1:
                    raise self._fault(text, "has no percent sign, and other cells have one. Write all in one way.")
