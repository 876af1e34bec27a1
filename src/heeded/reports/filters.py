"""Parse the filters and page numbers that a user gives to narrow a list."""

import os
import re
from datetime import date, datetime, time, timedelta
from typing import get_args

from msgspec import Struct

from heeded.agents import get_agent
from heeded.model.vocabulary import RunStatus
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text

DateInput = str | date | datetime

STATUSES: tuple[str, ...] = get_args(RunStatus)
_AGO = re.compile(r"(\d{1,4}) ?(h|d|w)(?:ours?|ays?|eeks?)?(?: ago)?")
_HOURS = {"h": 1, "d": 24, "w": 168}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y%m%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%Y",
)


def parse_filters(
    *,
    agent: str | None = None,
    project: str | os.PathLike[str] | None = None,
    addon: str | None = None,
    status: str | None = None,
    since: DateInput | None = None,
    until: DateInput | None = None,
) -> HistoryFilters:
    """Validate and normalise filter values as a user typed them."""
    if status and status.lower() not in STATUSES:
        raise HeededError(f"There is no status {status!r}. Use one of: {', '.join(STATUSES)}.")
    filters = HistoryFilters(
        agent=get_agent(agent.lower()).name if agent else None,
        project=_normalise_project(os.fspath(project)) if project else None,
        addon=to_storable_text(addon) if addon else None,
        status=status.lower() if status else None,
        since=parse_timestamp(since, end_of_day=False) if since else None,
        until=parse_timestamp(until, end_of_day=True) if until else None,
    )
    if filters.since and filters.until and filters.since >= filters.until:
        raise HeededError(f"The period from {since} until {until} is empty. Give the earlier date to --since.")
    return filters


def _normalise_project(given: str) -> str:
    folder = to_storable_text(given).replace("\\", "/")
    if re.match(r"/|[A-Za-z]:/", folder):
        return folder
    if "/" in folder.rstrip("/") or folder.rstrip("/") in (".", "..", "~"):
        return os.path.abspath(os.path.expanduser(folder)).replace("\\", "/")
    return folder.rstrip("/")


def parse_timestamp(when: DateInput, *, end_of_day: bool) -> float:
    """Convert a date, time or age to a Unix timestamp.

    A date is the user's local day, and is included at either end of a period.
    """
    parsed = _parse_date(when.strip()) if isinstance(when, str) else when
    try:
        if not isinstance(parsed, datetime):
            parsed = datetime.combine(parsed + timedelta(days=end_of_day), time())
        return parsed.timestamp()
    except (OverflowError, ValueError, OSError) as error:
        raise HeededError(f"The date {when} is out of range. Write one like 2026-03-31.") from error


def _parse_date(text: str) -> date | datetime:
    ago = _AGO.fullmatch(text.lower())
    if ago:
        return datetime.now() - timedelta(hours=int(ago[1]) * _HOURS[ago[2]])
    if text.lower() in _DAYS_AGO:
        return date.today() - timedelta(days=_DAYS_AGO[text.lower()])
    for spelling in _DATE_FORMATS:
        try:
            return datetime.strptime(text.replace(",", ""), spelling).date()
        except ValueError:
            continue
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        cause = "could be day first or month first" if re.fullmatch(r"\d\d?\W\d\d?\W\d+", text) else "is not a date"
        raise HeededError(f"{text!r} {cause}. Write it as 2026-03-31, or as an age such as 7d.") from None


class PagePosition(Struct):
    """The position of one page in a list. `first` and `last` count the items from 1."""

    number: int
    pages: int
    first: int
    last: int
    total: int


def paginate(total: int, size: int, number: int) -> PagePosition:
    """Locate page `number`.

    A number past the end gives the last page, since a list can shrink after its URL was saved.
    """
    pages = max(1, -(-total // size))
    number = min(number, pages)
    return PagePosition(number, pages, (number - 1) * size + 1, min(total, number * size), total)


def parse_positive_int(name: str, given: str | None) -> int:
    """Parse a page or line number, which defaults to 1. `name` says which in the error message."""
    if not re.fullmatch(r"[1-9][0-9]{0,11}", text := (given or "1").strip()):
        raise HeededError(f"There is no {name} {text[:40]!r}. Give a whole number from 1.")
    return int(text)
