"""Helpers for text that is stored or shown: escaping invalid bytes, formatting counts and lists, and suggesting
spellings.
"""

from collections.abc import Collection, Sequence


def to_storable_text(value: object) -> str:
    """Convert a value to text that SQLite and JSON accept.

    A file name or a command-line argument need not be valid UTF-8. Invalid bytes become backslash escapes.
    """
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def pluralize(number: int, noun: str) -> str:
    """Format a number with its noun, which gets an "s" unless the number is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def join_with_and(words: Sequence[str], limit: int | None = 3) -> str:
    """Join words as "a, b and c". Those after the first `limit` are only counted."""
    if limit is not None and len(words) > limit:
        return abbreviate_list(words, limit)
    *first, last = words or [""]
    return f"{', '.join(first)} and {last}" if first else last


def abbreviate_list(names: Sequence[str], limit: int = 3) -> str:
    """Join the first `limit` names with commas, and say how many more there are."""
    more = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {more:,} more" if more > 0 else "")


_MAX_LISTED_CHOICES = 20


def find_closest_word(word: str, valid: Collection[str]) -> str | None:
    """Return the valid word that a misspelt one most resembles, ignoring case, or None if none is close."""
    from difflib import get_close_matches

    folded = {name.lower(): name for name in valid}
    return next((folded[match] for match in get_close_matches(word[:100].lower(), folded, 1)), None)


def format_spelling_hint(word: str, valid: Collection[str]) -> str:
    """Return a sentence that suggests the closest valid word, or else lists the valid ones."""
    match = find_closest_word(word, valid)
    return f"Use `{match}`." if match else f"Use one of: {', '.join(list(valid)[:_MAX_LISTED_CHOICES])}."


def detect_newline(text: str) -> str:
    """Return the line ending that an addition to this text should use."""
    return "\r\n" if "\r\n" in text else "\n"


def split_names(text: str) -> frozenset[str]:
    """Return the set of the whitespace-separated names in a text."""
    return frozenset(text.split())
