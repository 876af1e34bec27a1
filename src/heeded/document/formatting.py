"""Format times and numbers for people, and make control characters visible. None is written as "unknown"."""

import re
from datetime import datetime

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


def escape_controls(text: str) -> str:
    """Replace control and text-direction characters with their escapes, so that untrusted text is safe to print."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_day(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d") if time else "unknown"


def format_period(first: datetime | None, last: datetime | None) -> str:
    return " to ".join(dict.fromkeys((format_day(first), format_day(last))))


def format_minute(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M") if time else "unknown"


def format_number(value: float | None) -> str:
    return "unknown" if value is None else f"{round(value):,}"


def format_duration(seconds: float) -> str:
    """Format an estimated duration, in the largest unit of which there are at least two."""
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
