"""The valid word that a misspelt one was meant to be."""

from collections.abc import Collection
from difflib import get_close_matches

_MOST_LISTED = 20


def nearest(word: str, valid: Collection[str]) -> str | None:
    folded = {name.lower(): name for name in valid}
    return next((folded[match] for match in get_close_matches(word[:100].lower(), folded, 1)), None)


def advice(word: str, valid: Collection[str]) -> str:
    match = nearest(word, valid)
    return f"Use `{match}`." if match else f"Use one of: {', '.join(list(valid)[:_MOST_LISTED])}."
