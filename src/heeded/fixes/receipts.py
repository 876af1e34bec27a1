"""Record which entries heeded added to a settings file, so that it can take them out after the user's later edits too.

Receipts have no format version, so their keys may only be added to.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from heeded.fixes.journal import DataFileTexts
from heeded.ingest.hooks.installation import UndoPatch
from heeded.util.atomic_writes import remove_if_empty


class EditReceipt(Struct, omit_defaults=True):
    """The undo record of one file that holds switches, or the hook for decision records."""

    mend: UndoPatch
    created_folders: list[str]
    entries: list[tuple[tuple[str, ...], Any, bool]] = []
    """The switches that heeded added, each as an `AddonSwitch` without its file."""
    replaced: list[tuple[tuple[str, ...], Any]] = []
    """The keys and values that those switches took the place of."""


def load_edit_receipts(file: Path) -> dict[str, EditReceipt]:
    """Load the edit receipts in `file`, by the path of the edited file."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, EditReceipt])
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return {}


@contextmanager
def update_edit_receipts(file: Path, changes: Mapping[str, EditReceipt | None]) -> Iterator[DataFileTexts]:
    """Yield the new text of a file of receipts, to be written together with the edits.

    Afterwards, remove the folders that heeded once created for the changed files, if they are now empty.
    """
    earlier = load_edit_receipts(file)
    kept = {path: receipt for path, receipt in {**earlier, **changes}.items() if receipt}
    yield {file: msgspec.json.encode(kept).decode() if kept else None}
    for path in changes.keys() & earlier.keys():
        remove_if_empty(*map(Path, earlier[path].created_folders))
