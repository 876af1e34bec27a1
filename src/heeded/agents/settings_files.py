"""Read agents' settings files, in JSON, JSON with comments or TOML."""

import json
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from heeded.agents import jsonc
from heeded.util.bounded_reads import check_toml_key_depth, decode_text, read_bytes
from heeded.util.errors import HeededError

MAX_BYTES = 64 * 2**20


def load_settings(path: Path) -> dict[str, Any]:
    """Read a settings file. A missing file is empty; one that cannot be used raises a `ValueError` that says why."""
    if not os.path.isfile(path):
        return {}
    try:
        text = decode_text(read_bytes(path, MAX_BYTES))
        values = tomllib.loads(check_toml_key_depth(text)) if path.suffix == ".toml" else _parse_json(text)
    except OSError as error:
        raise ValueError(error.strerror or "it cannot be read") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(values, dict):
        raise ValueError("it does not hold an object")
    return values


def load_required_settings(path: Path) -> dict[str, Any]:
    """Read a settings file, and stop the command with an error if it cannot be used. A missing file is empty."""
    try:
        return load_settings(path)
    except ValueError as error:
        raise HeededError(f"Cannot read {path}: {error}. Correct it, then try again.") from None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)  # Some thirty times faster, and some of these files hold megabytes.
    except ValueError:
        return {} if jsonc.is_blank(text) else jsonc.parse(text).value


def get_nested(value: Any, *keys: str) -> Any:
    """Follow `keys` through nested dictionaries. Return None if any step is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_strings(value: Any) -> list[str]:
    """Return the non-empty strings of a setting that may be one string or a list of them."""
    listed = value if isinstance(value, list) else [value]
    return [item for item in listed if isinstance(item, str) and item and "\0" not in item]


class LayeredSettings:
    """Several settings files, highest priority first. A file that cannot be used counts as empty."""

    def __init__(self, *paths: Path) -> None:
        self._documents: list[tuple[dict[str, Any], Path]] = []
        for path in paths:
            with suppress(ValueError):
                self._documents.append((load_settings(path), path))

    def find(self, *keys: str) -> tuple[Any, Path | None]:
        """Return the value with the highest priority, and the file that it came from."""
        found = ((get_nested(values, *keys), path) for values, path in self._documents)
        return next(((value, path) for value, path in found if value is not None), (None, None))

    def get(self, *keys: str) -> Any:
        return self.find(*keys)[0]

    def get_all(self, *keys: str) -> list[Any]:
        """Return the value from every file that sets it."""
        return [value for values, _ in self._documents if (value := get_nested(values, *keys)) is not None]

    def collect_strings(self, *keys: str) -> list[str]:
        """Return the strings of this setting from all files together."""
        return [text for value in self.get_all(*keys) for text in as_strings(value)]
