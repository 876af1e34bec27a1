"""Show a change as a diff without the secrets of a settings file, which may have any name."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from heeded.addons.secrets import strip_secrets
from heeded.agents.settings_review import read_written_values
from heeded.util.file_changes import FileChange, TextChange
from heeded.util.redaction import REDACTED


def format_change(change: FileChange) -> list[str]:
    if isinstance(change, TextChange) and change.path.suffix in (".json", ".jsonc", ".toml"):
        return change.format_diff(partial(_hide_secrets, change.path))
    return change.format_diff()


def _hide_secrets(path: Path, text: str) -> str:
    values = read_written_values(path, text)
    for secret, shown in dict(_iter_stripped_texts(values, strip_secrets(values, REDACTED))).items():
        for spelling in (json.dumps(secret), json.dumps(secret, ensure_ascii=False), f"'{secret}'"):
            text = text.replace(spelling, json.dumps(shown, ensure_ascii=False))
    return text


def _iter_stripped_texts(value: Any, stripped: Any) -> Iterator[tuple[str, str]]:
    """Yield each text that differs in the stripped value, or is left out of it, with what to show for it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_stripped_texts(item, stripped.get(key) if isinstance(stripped, dict) else None)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_stripped_texts(item, stripped[index] if isinstance(stripped, list) else None)
    elif isinstance(value, str) and value and value != stripped:
        yield value, stripped if isinstance(stripped, str) else REDACTED
