"""The edits that repair a set-up. Code that finds a fault describes its repair with these; `heeded.fixes` applies them.

An edit of a settings file, in JSON or TOML, addresses a value by the keys that it had before any edit.
"""

from pathlib import Path
from typing import Any

from msgspec import Struct

KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead from the top of a settings file to one value."""


class SetValue(Struct, frozen=True):
    """Set a value, creating the file and the tables above it if needed."""

    file: Path
    keys: KeyPath
    value: Any


class AppendValue(Struct, frozen=True):
    """Add an item to the list at `keys`, creating the list if needed."""

    file: Path
    keys: KeyPath
    value: Any


class RemoveValue(Struct, frozen=True):
    file: Path
    keys: KeyPath


class MoveValue(Struct, frozen=True):
    """Move a value to another key or another file, which also renames a key.

    Tables and lists are merged with what is there. Two different values for one name are left to the user.
    """

    file: Path
    keys: KeyPath
    target_file: Path
    target_keys: KeyPath


class MakeStrictJson(Struct, frozen=True):
    """Remove the trailing commas and the byte order mark of a JSON file."""

    file: Path


class ReplaceText(Struct, frozen=True):
    """Replace the first `old` on one line of a text file."""

    file: Path
    line: int
    old: str
    new: str


class MovePath(Struct, frozen=True):
    """Move or rename a file or a folder. Nothing may be at `target`."""

    file: Path
    target: Path


class MakeExecutable(Struct, frozen=True):
    file: Path


class ReplaceWithLink(Struct, frozen=True):
    """Replace a folder that holds nothing but links by one link to `target`."""

    file: Path
    target: Path


SetupEdit = (
    SetValue
    | AppendValue
    | RemoveValue
    | MoveValue
    | MakeStrictJson
    | ReplaceText
    | MovePath
    | MakeExecutable
    | ReplaceWithLink
)
