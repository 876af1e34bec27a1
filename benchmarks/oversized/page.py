"""The tables of docs/reference/limits.md. Cases take their sizes from there, so they test what the page promises."""

import re
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/limits.md"

_NO_CASE = " †"
_SHIFTS = {"": 0, "KiB": 10, "MiB": 20, "GiB": 30}


class Limit(NamedTuple):
    area: str
    values: tuple[int, ...]
    has_case: bool


def stated_limits(text: str | None = None) -> dict[str, Limit]:
    """By the text of the first column."""
    limits = {}
    for section in (text or PAGE.read_text(encoding="utf-8")).split("\n## "):
        area, _, body = section.partition("\n")
        table = body.partition("| Input | Limit | Past it |\n|---|---|---|\n")[2]
        for name, limit in re.findall(r"(?m)^\| (.+?) \| (.+?) \|", table):
            numbers = re.findall(r"(\d+(?:,\d{3})*)(?: ([KMG]iB))?", limit)
            values = tuple(int(digits.replace(",", "")) << _SHIFTS[unit] for digits, unit in numbers)
            limits[name.removesuffix(_NO_CASE)] = Limit(area, values, not name.endswith(_NO_CASE))
    return limits
