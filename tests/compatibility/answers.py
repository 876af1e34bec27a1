"""Comparing an answer with the one that the same command gave when its home was frozen."""

import json
from pathlib import Path
from typing import Any


def answer_then(home: Path, command: str) -> Any:
    return json.loads((home / f"kept/answers/{command}.json").read_text(encoding="utf-8"))


def lost_fields(then: Any, now: Any) -> set[str]:
    return _fields(then) - _fields(now)


def _fields(value: Any, path: str = "") -> set[str]:
    """The keys of a tally are data, and no fields."""
    if isinstance(value, list):
        return {field for item in value for field in _fields(item, f"{path}[]")}
    if isinstance(value, dict) and not all(type(each) is int for each in value.values()):
        return {field for key, each in value.items() for field in (f"{path}.{key}", *_fields(each, f"{path}.{key}"))}
    return set()
