"""Parse the host names and header values of HTTP. This is apart from `http_client`, which is slow to import."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from ipaddress import ip_address


def is_loopback_host(host: str) -> bool:
    """Return whether a URL's host names this machine, without asking DNS."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return how many seconds a response asks the client to wait, or None if it does not say."""
    milliseconds = parse_nonnegative(headers.get("retry-after-ms"))
    if milliseconds is not None:
        return milliseconds / 1000
    seconds = parse_nonnegative(headers.get("retry-after"))
    if seconds is not None:
        return seconds
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    # One of HTTP's date formats names no zone, and means UTC.
    return max(0, (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def parse_nonnegative(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None
