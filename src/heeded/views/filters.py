"""Filters as people type them."""

import os
import re
from datetime import date, datetime, time, timedelta
from typing import get_args

from heeded.agents import agent_named
from heeded.evidence.errors import HeededError
from heeded.evidence.text import storable
from heeded.evidence.vocabulary import RunStatus
from heeded.store.queries import Filters

__all__ = ["Filters", "When", "filters_from"]

When = str | date | datetime

STATUSES: tuple[str, ...] = get_args(RunStatus)
_AGO = re.compile(r"(\d{1,4}) ?(h|d|w)(?:ours?|ays?|eeks?)?(?: ago)?")
_HOURS = {"h": 1, "d": 24, "w": 168}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_SPELLINGS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")


def filters_from(
    *,
    agent: str | None = None,
    project: str | os.PathLike[str] | None = None,
    addon: str | None = None,
    status: str | None = None,
    since: When | None = None,
    until: When | None = None,
) -> Filters:
    if status and status.lower() not in STATUSES:
        raise HeededError(f"There is no status {status!r}. Use one of: {', '.join(STATUSES)}.")
    filters = Filters(
        agent=agent_named(agent.lower()).name if agent else None,
        project=_project(os.fspath(project)) if project else None,
        addon=storable(addon) if addon else None,
        status=status.lower() if status else None,
        since=instant(since, end_of_day=False) if since else None,
        until=instant(until, end_of_day=True) if until else None,
    )
    if filters.since and filters.until and filters.since >= filters.until:
        raise HeededError(f"The period from {since} until {until} is empty. Give the earlier date to --since.")
    return filters


def _project(given: str) -> str:
    folder = storable(given).replace("\\", "/")
    if re.match(r"/|[A-Za-z]:/", folder):
        return folder
    if "/" in folder.rstrip("/") or folder.rstrip("/") in (".", "..", "~"):
        return os.path.abspath(os.path.expanduser(folder)).replace("\\", "/")
    return folder.rstrip("/")


def instant(when: When, *, end_of_day: bool) -> float:
    """A day is the user's local day, and belongs to the period at either end."""
    parsed = _parsed(when.strip()) if isinstance(when, str) else when
    try:
        if not isinstance(parsed, datetime):
            parsed = datetime.combine(parsed + timedelta(days=end_of_day), time())
        return parsed.timestamp()
    except (OverflowError, ValueError, OSError) as error:
        raise HeededError(f"The date {when} is out of range. Write one like 2026-03-31.") from error


def _parsed(text: str) -> date | datetime:
    if ago := _AGO.fullmatch(text.lower()):
        return datetime.now() - timedelta(hours=int(ago[1]) * _HOURS[ago[2]])
    if text.lower() in _DAYS_AGO:
        return date.today() - timedelta(days=_DAYS_AGO[text.lower()])
    for spelling in _SPELLINGS:
        try:
            return datetime.strptime(text.replace(",", ""), spelling).date()
        except ValueError:
            continue
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        cause = "could be day first or month first" if re.fullmatch(r"\d\d?\W\d\d?\W\d+", text) else "is not a date"
        raise HeededError(f"{text!r} {cause}. Write it as 2026-03-31, or as an age such as 7d.") from None
