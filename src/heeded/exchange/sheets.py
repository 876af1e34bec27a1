"""Tables that people and their tools write: delimited text, JSON and JSON Lines. No message quotes a cell."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import msgspec

from heeded.evidence.bounded import as_text, in_units, read_stream
from heeded.evidence.errors import HeededError, PastLimit

LARGEST_BYTES = 64 * 2**20
OVERFULL = "It has more cells than the header. Put quotation marks around a value that holds the separator."
_TITLE_LINES = 20
_SEPARATORS = ",;\t|"
_REMARK = r"(?:```|//|#)[^\n]*"


class Sheet(NamedTuple):
    """The header and the rows below it, without empty rows and repeats of the header."""

    header: list[str]
    rows: list[tuple[str, ...]]
    lines: list[int]
    separator: str

    def overfull(self, cells: tuple[str, ...]) -> bool:
        return any(map(str.strip, cells[len(self.header) :]))


def column_key(name: str) -> str:
    """What is left of a column's name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name.strip()


def read_text(file: BinaryIO, name: str) -> str:
    try:
        return as_text(read_stream(file, LARGEST_BYTES))
    except PastLimit:
        raise HeededError(f"{name} is larger than {in_units(LARGEST_BYTES)}. Split it, and give the parts.") from None
    except UnicodeError as error:
        raise HeededError(f"{name} is not UTF-8 text. Save it as CSV or JSON in UTF-8.") from error


def is_json(text: str) -> bool:
    return bool(re.match(rf'(?:\s*+{_REMARK}\n)*+\s*(\{{|\[\s*[]{{"])', text))


def without_remarks(text: str) -> str:
    """Empties the comment lines and Markdown fences that pasted JSON comes with."""
    return re.sub(rf"\n[ \t]*+{_REMARK}", "\n", "\n" + text)[1:]


def json_value(text: str) -> Any:
    """None where the text is no JSON."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)  # Python writes NaN and JavaScript lone surrogates, which msgspec refuses.
    except (ValueError, RecursionError):
        return None


def json_items(text: str) -> tuple[str, Iterator[tuple[int, Any]]]:
    """The numbered values of an array or of JSON Lines, and the word for what the numbers count."""
    if (whole := json_value(text)) is not None:
        return "item", enumerate(whole if isinstance(whole, list) else [whole], 1)
    lines = enumerate(text.split("\n"), 1)
    return "line", ((number, json_value(line.rstrip(", \t"))) for number, line in lines if line.strip())


def read_sheet(text: str, name: str, fit: Callable[[list[str]], float]) -> Sheet:
    """The header is the first of the opening lines that `fit` rates highest, under any separator."""
    lines = io.StringIO(text)
    try:
        candidates = [
            (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []), start, separator)
            for start, line in enumerate(islice(lines, _TITLE_LINES), 1)
            for separator in _SEPARATORS
        ]
        header, start, separator = max(candidates, key=lambda each: fit(each[0]), default=([], 0, ","))
    except csv.Error as error:
        raise HeededError(f"Cannot read {name} as CSV: {error}. Save it as CSV or JSON.") from error
    lines.seek(0)
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=True)
    sheet = Sheet(header, [], [], separator)
    line = start + 1
    try:
        for cells in reader:
            if "".join(cells).strip() and cells != header:
                sheet.rows.append(tuple(cells))  # Unlike lists, these cost the garbage collector one visit each.
                sheet.lines.append(line)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise HeededError(f"Cannot read {name}, line {line} as CSV: {error}. Check its quotation marks.") from error
    return sheet
