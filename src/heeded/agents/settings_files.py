"""Reading agents' settings, in JSON, JSON with comments or TOML."""

import json
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from heeded.agents import jsonc
from heeded.evidence.bounded import as_text, read_bytes, shallow_toml
from heeded.evidence.errors import HeededError

MAX_BYTES = 64 * 2**20


def load(path: Path) -> dict[str, Any]:
    """A missing file is empty. A `ValueError` says why another cannot be used."""
    if not os.path.isfile(path):
        return {}
    try:
        text = as_text(read_bytes(path, MAX_BYTES))
        values = tomllib.loads(shallow_toml(text)) if path.suffix == ".toml" else _json(text)
    except OSError as error:
        raise ValueError(error.strerror or "it cannot be read") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(values, dict):
        raise ValueError("it does not hold an object")
    return values


def settings_in(path: Path) -> dict[str, Any]:
    """For a file that the command cannot do without."""
    try:
        return load(path)
    except ValueError as error:
        raise HeededError(f"Cannot read {path}: {error}. Correct it, then try again.") from None


def _json(text: str) -> Any:
    try:
        return json.loads(text)  # Some thirty times faster, and some of these files hold megabytes.
    except ValueError:
        return {} if jsonc.is_blank(text) else jsonc.parse(text).value


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def strings(value: Any) -> list[str]:
    """Many settings take one text or a list of them."""
    listed = value if isinstance(value, list) else [value]
    return [item for item in listed if isinstance(item, str) and item and "\0" not in item]


class Settings:
    """Several files, the one that wins first. Those that cannot be used count as empty."""

    def __init__(self, *paths: Path) -> None:
        self._documents: list[tuple[dict[str, Any], Path]] = []
        for path in paths:
            with suppress(ValueError):
                self._documents.append((load(path), path))

    def find(self, *keys: str) -> tuple[Any, Path | None]:
        """The value that wins, and its file."""
        found = ((dig(values, *keys), path) for values, path in self._documents)
        return next(((value, path) for value, path in found if value is not None), (None, None))

    def get(self, *keys: str) -> Any:
        return self.find(*keys)[0]

    def each(self, *keys: str) -> list[Any]:
        return [value for values, _ in self._documents if (value := dig(values, *keys)) is not None]

    def listed(self, *keys: str) -> list[str]:
        return [text for value in self.each(*keys) for text in strings(value)]
