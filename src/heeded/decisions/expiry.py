"""The last day that an `Expires` names."""

import calendar
import re
from contextlib import suppress
from datetime import date

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_REMARK = re.compile(r"(?<!\s)\s+\([^()]*\)$")
_TIME = re.compile(r"(?<=\d)[t ]\d\d?:\d\d.*")
_PART = re.compile(r"q[1-4]\b|(\d+)(?:st|nd|rd|th)\b|\d+|[^\W\d_]+|[^\s,./-]")


def last_day(text: str) -> date | None:
    """A month, quarter or year holds to its end. `03/04/2027` is left unread, since it names two days."""
    plain = _TIME.sub("", _REMARK.sub("", text.casefold()).strip("\"'`"))
    parts = [part[1] or part[0] for part in _PART.finditer(plain)]
    if len(parts) == 1 and len(whole := parts[0]) == 8:
        parts = [whole[:4], whole[4:6], whole[6:]]
    years = [part for part in parts if re.fullmatch(r"(?:19|[2-9]\d)\d\d", part)]
    if len(years) != 1 or len(parts) > 3:
        return None
    year, rest = int(years[0]), [part for part in parts if part != years[0]]
    has_one_order = parts[0] == years[0] and all(map(str.isdecimal, rest))
    days = {_day(year, *order) for order in ([rest] if has_one_order else [rest, rest[::-1]])} - {None}
    return days.pop() if len(days) == 1 else None


def _day(year: int, month: str = "12", day: str = "") -> date | None:
    with suppress(ValueError, OverflowError):
        if len(month) >= 3 and (names := [name for name in _MONTHS if name.startswith(month)]):
            number = _MONTHS.index(names[0]) + 1
        else:
            number = 3 * int(month[1:]) if month[0] == "q" and not day else int(month)
        return date(year, number, int(day) if day else calendar.monthrange(year, number)[1])
    return None
