"""A signal's attributes, which exporters write as text or as numbers at will."""

from heeded.agents.jsonl import seconds
from heeded.agents.readers import Signal

_LARGEST_COUNT = 2**48


def text(signal: Signal, name: str) -> str:
    value = signal.attributes.get(name)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def count(signal: Signal, name: str) -> int:
    number = float(signal.attributes.get(name) or 0)
    if not 0 <= number <= _LARGEST_COUNT:
        raise ValueError("not a count")
    return int(number)


def logged_at(signal: Signal) -> float | None:
    return seconds(text(signal, "event.timestamp")) or signal.time


def began_at(signal: Signal) -> float | None:
    """A record is logged when its work ends."""
    end = logged_at(signal)
    return end and (seconds(end - count(signal, "duration_ms") / 1000) or end)
