"""Changes to files, as records that can be shown and reversed. `heeded.fixes.journal` applies them."""

import difflib
import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from heeded.util.redaction import redact
from heeded.util.text import to_storable_text


class TextChange(Struct, frozen=True, tag="text"):
    """A change to one file's text. None means that the file does not exist."""

    path: Path
    before: str | None
    after: str | None

    def reverse(self) -> "TextChange":
        return TextChange(self.path, self.after, self.before)

    def format_diff(self, hide: Callable[[str], str] = str) -> list[str]:
        """Return the lines of a unified diff, with secrets redacted. `hide` takes out further ones."""
        # Whole texts are redacted, since a private key may begin above the lines that are shown.
        old, new = (
            redact(hide(text)).removesuffix("\n").split("\n") if text else [] for text in (self.before, self.after)
        )
        name = f"{self.path} (a link to {os.path.realpath(self.path)})" if os.path.islink(self.path) else self.path
        names = [os.devnull if text is None else to_storable_text(name) for text in (self.before, self.after)]
        lines = difflib.unified_diff(old, new, names[0], names[1], n=2, lineterm="")
        shown = [line.removesuffix("\r").replace("\ufeff", "<BOM>") for line in lines]
        return shown or [f"change {to_storable_text(name)}, in a secret or in its last line end"]


class ModeChange(Struct, frozen=True, tag="mode"):
    path: Path
    before: int
    after: int

    def reverse(self) -> "ModeChange":
        return ModeChange(self.path, self.after, self.before)

    def format_diff(self) -> list[str]:
        return [to_storable_text(f"chmod {self.path} from {self.before:o} to {self.after:o}")]


class PathMove(Struct, frozen=True, tag="move"):
    path: Path
    target: Path

    def reverse(self) -> "PathMove":
        return PathMove(self.target, self.path)

    def format_diff(self) -> list[str]:
        return [to_storable_text(f"move {self.path} to {self.target}")]

    def follow(self, path: Path) -> Path:
        """Return where a path is after this move."""
        # Comparing the texts first is many times faster, and a fix can have a thousand moves.
        is_moved = str(path).startswith(str(self.path)) and path.is_relative_to(self.path)
        return self.target / path.relative_to(self.path) if is_moved else path


class LinkChange(Struct, frozen=True, tag="link"):
    """The creation or removal of a symbolic link."""

    path: Path
    target: Path
    creates: bool = True

    def reverse(self) -> "LinkChange":
        return LinkChange(self.path, self.target, not self.creates)

    def format_diff(self) -> list[str]:
        return [to_storable_text(f"{'add' if self.creates else 'remove'} the link {self.path} -> {self.target}")]


class FolderChange(Struct, frozen=True, tag="folder"):
    """The creation of a folder, or its removal if it is empty."""

    path: Path
    mode: int | None = None
    """None for the usual mode of a new folder."""
    creates: bool = True

    def reverse(self) -> "FolderChange":
        return FolderChange(self.path, self.mode, not self.creates)

    def format_diff(self) -> list[str]:
        return [to_storable_text(f"{'add' if self.creates else 'remove'} the empty folder {self.path}")]


FileChange = TextChange | ModeChange | PathMove | LinkChange | FolderChange


def exists_exactly(path: Path) -> bool:
    """Return whether a folder has an entry of this very name, also on a disk that ignores letter case."""
    return os.path.lexists(path) and path.name in os.listdir(path.parent)
