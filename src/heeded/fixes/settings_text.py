"""Change the values in a settings file's text, in JSON, JSON with comments or TOML.

Each change is made to the parsed values too, and the new text is parsed again and compared with them. So an edit that
would change anything else raises a `ValueError` instead.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from heeded.fixes import json_text, toml_text
from heeded.model.edits import KeyPath

MISSING: Any = object()


class SettingsText:
    """The text of one settings file, with its values."""

    def __init__(self, path: Path, text: str) -> None:
        self._is_toml = path.suffix == ".toml"
        self._syntax = toml_text if self._is_toml else json_text
        self.text = text
        try:
            self.values = self._syntax.load(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except ValueError as error:
            raise ValueError(f"it is not valid {'TOML' if self._is_toml else 'JSON'} ({error})") from None
        if not isinstance(self.values, dict):
            raise ValueError("it is not a JSON object")

    def get(self, keys: KeyPath) -> Any:
        """Return the value at `keys`, or `MISSING`."""
        return _follow_keys(self.values, keys)

    def set(self, keys: KeyPath, value: Any) -> None:
        """Set a value. Of a table or list that is there, only the parts that differ are written."""
        old = self.get(keys)
        if old is MISSING:
            self._add(keys, value)
        elif isinstance(old, dict) and isinstance(value, dict):
            for key, item in value.items():
                self.set((*keys, key), item)
            for key in [key for key in old if key not in value]:
                self.remove((*keys, key))
        elif isinstance(old, list) and isinstance(value, list):
            for index, item in enumerate(value):
                self.set((*keys, index), item)
            for index in reversed(range(len(value), len(old))):
                self.remove((*keys, index))
        elif old != value or type(old) is not type(value):
            self._rewrite(partial(self._syntax.replace, self.text, keys, value), (keys, value))

    def append(self, keys: KeyPath, value: Any) -> None:
        """Add an item to a list that does not have it yet."""
        items = self.get(keys)
        if items is MISSING:
            self._add(keys, [value])
        elif not isinstance(items, list):
            raise ValueError(f"{format_keys(keys)} is not a list")
        elif value not in items:
            self._add((*keys, len(items)), value)

    def merge(self, keys: KeyPath, value: Any) -> None:
        """Add a value to what is at `keys`, without replacing any part of that."""
        old = self.get(keys)
        if old is MISSING or (old is None and keys):
            self.set(keys, value)
        elif isinstance(old, dict) and isinstance(value, dict) and not _are_rivals(old, value):
            for key, item in value.items():
                self.merge((*keys, key), item)
        elif isinstance(old, list) and isinstance(value, list):
            for item in value:
                self.append(keys, item)
        elif old != value:
            raise ValueError(f"{format_keys(keys)} already has another value there")

    def remove(self, keys: KeyPath) -> None:
        if not keys:
            self.set((), {})
        elif self.get(keys) is not MISSING:
            self._rewrite(partial(self._syntax.remove, self.text, keys), (keys, MISSING))

    def remove_if_empty(self, keys: KeyPath) -> None:
        """Remove the table or list at `keys` if it holds nothing, and then likewise those above it."""
        while keys and isinstance(keys[-1], str):
            if self.get(keys) in ({}, []) and self._syntax.is_bare(self.text, keys):
                self.remove(keys)
            keys = keys[:-1]

    def rename(self, keys: KeyPath, target: KeyPath) -> bool:
        """Give a value new keys where it stands, so that its comments stay with it. Return whether that worked."""
        if keys and self.get(target) is MISSING and (text := self._syntax.rename(self.text, keys, target)):
            with suppress(ValueError):
                self._rewrite(lambda: text, (keys, MISSING), (target, self.get(keys)))
                return True
        return False

    def _add(self, keys: KeyPath, value: Any) -> None:
        while self.get(keys[:-1]) is MISSING:
            keys, value = keys[:-1], [value] if isinstance(keys[-1], int) else {keys[-1]: value}
        if not isinstance(self.get(keys[:-1]), list if isinstance(keys[-1], int) else dict):
            raise ValueError(f"{format_keys(keys[:-1])} holds something else already")
        self._rewrite(partial(self._syntax.add, self.text, keys, value), (keys, value))

    def _rewrite(self, edit: Callable[[], str], *changes: tuple[KeyPath, Any]) -> None:
        """Take the text that `edit` returns, if it has the present values with these changes."""
        try:
            expected = self.values
            for keys, value in changes:
                expected = _copy_with_value(expected, keys, deepcopy(value) if value is not MISSING else value)
            text = edit()
            values = self._syntax.load(text)
            # A TOML table without a heading of its own ends with its last key.
            is_right = values == expected or (self._is_toml and _drop_empty(values) == _drop_empty(expected))
        except (LookupError, TypeError, RecursionError):
            is_right = False
        if not is_right:
            raise ValueError(f"{format_keys(changes[0][0])} is written in a way that heeded cannot edit")
        self.text, self.values = text, values


def format_keys(keys: KeyPath) -> str:
    return ".".join(map(str, keys)) or "the file"


def _are_rivals(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Return whether two tables are different definitions, such as of a server, and not collections of them."""
    return all(any(isinstance(value, str) for value in table.values()) for table in (one, other))


def _follow_keys(value: Any, keys: KeyPath) -> Any:
    for key in keys:
        if isinstance(key, int):
            value = value[key] if isinstance(value, list) and key < len(value) else MISSING
        else:
            value = value.get(key, MISSING) if isinstance(value, dict) else MISSING
    return value


def _copy_with_value(holder: Any, keys: KeyPath, value: Any) -> Any:
    if not keys:
        return value
    key, old = keys[0], _follow_keys(holder, keys[:1])
    inner = _copy_with_value({} if old is MISSING else old, keys[1:], value)
    if isinstance(key, int):
        return [*holder[:key], *([] if inner is MISSING else [inner]), *holder[key + 1 :]]
    return {name: item for name, item in {**holder, key: inner}.items() if item is not MISSING}


def _drop_empty(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _drop_empty(item)) not in ({}, [])}
    return [*map(_drop_empty, value)] if isinstance(value, list) else value
