"""Apply changes to the user's set-up, record how to undo them, and undo them.

Of an edited file the journal keeps only what was replaced. That can still be a secret, as when a server is moved, so
the journal is readable only by its owner.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from heeded.agents.hook_setup import read_document
from heeded.agents.settings_files import MAX_BYTES
from heeded.fixes.transaction import add_missing_folders, commit_changes, decode_record, encode_record, lock_edits
from heeded.ingest.hooks.installation import UndoPatch
from heeded.store.data_folder import FIX_JOURNAL
from heeded.util.atomic_writes import (
    PRIVATE_MODE,
    build_concurrent_change_error,
    explain_write_errors,
    replace_atomically,
)
from heeded.util.errors import HeededError, RefusalError
from heeded.util.file_changes import (
    FileChange,
    FolderChange,
    LinkChange,
    ModeChange,
    PathMove,
    TextChange,
    exists_exactly,
)

MAX_ENTRIES = 50

DataFileTexts = Mapping[Path, str | None]
"""New texts for files in heeded's data folder. None deletes one."""


class _TextPatch(Struct, tag="patch"):
    """What turns a file's new text into its old one."""

    path: Path
    hunks: list[tuple[int, int, str]] | None
    """The start and end of each part of the new text, with what was there before. None if the file was created."""
    deleted_mode: int | None = None


class JournalEntry(Struct):
    """All that one command changed. Keys may only be added, so that an earlier release's entries can be undone."""

    id: str
    command: str
    time: float
    steps: list[_TextPatch | ModeChange | PathMove | LinkChange | FolderChange]
    states: list[tuple[Path, str]]
    """The digest of each changed path as the command left it."""


class UndoPlan(NamedTuple):
    entry: JournalEntry
    changes: list[FileChange]
    earlier: int
    """The number of entries before it."""


def apply_changes(
    changes: Sequence[FileChange],
    data: Path,
    command: str | None,
    own: DataFileTexts | None = None,
    extends: str | None = None,
) -> str | None:
    """Make the changes and write heeded's `own` records of them, all or none. Return the id of the journal's entry.

    `command` names them in the journal; without it they cannot be undone. `extends` is an entry that they belong to.
    """
    records = [TextChange(path, _read_own_file(path), text) for path, text in (own or {}).items()]
    changes = _merge_linked_files([*(each for each in records if each.before != each.after), *changes])
    if not changes:
        return None
    with lock_edits(data):
        changes = add_missing_folders(changes)
        if command is None:
            commit_changes(changes, data)
            return None
        entries = load_journal(data)
        if not entries or entries[-1].id != extends or _list_changed_paths(entries[-1]):
            entries.append(JournalEntry(os.urandom(8).hex(), command, time.time(), [], []))
        entry = entries[-1]
        entry.steps += [_build_patch(change) if isinstance(change, TextChange) else change for change in changes]

        def save_entry() -> None:
            entry.states = [(path, _digest_path(path)) for path in _list_paths(entry)]
            _save_journal(data, entries[-MAX_ENTRIES:])

        commit_changes(changes, data, save_entry)
    return entry.id


def plan_undo(data: Path) -> UndoPlan | None:
    """Plan the undo of the journal's last entry. Raise if a file has changed since."""
    entries = load_journal(data)
    if not entries:
        return None
    changed = _list_changed_paths(entries[-1])
    if changed:
        raise RefusalError(
            f"{', '.join(map(str, changed))} changed after `{entries[-1].command}`, so nothing was undone. "
            "Take that later change back and try again, or edit the file by hand."
        )
    return UndoPlan(entries[-1], list(_reverse_steps(entries[-1])), len(entries) - 1)


def apply_undo(plan: UndoPlan, data: Path) -> None:
    with lock_edits(data):
        entries = load_journal(data)
        if entries[-1:] != [plan.entry]:
            raise build_concurrent_change_error(data / FIX_JOURNAL)
        for path in _list_changed_paths(plan.entry):
            raise build_concurrent_change_error(path)
        commit_changes(add_missing_folders(plan.changes), data, lambda: _save_journal(data, entries[:-1]))


def load_journal(data: Path) -> list[JournalEntry]:
    """Load the entries, oldest first. A damaged journal counts as empty, so that it stops no later fix."""
    try:
        entries: list[JournalEntry] = decode_record((data / FIX_JOURNAL).read_bytes(), list[JournalEntry])
    except (FileNotFoundError, msgspec.DecodeError):
        return []
    return entries


def _save_journal(data: Path, entries: list[JournalEntry]) -> None:
    with explain_write_errors(data / FIX_JOURNAL):
        if entries:
            replace_atomically(data / FIX_JOURNAL, encode_record(entries), durable=True)
        else:
            (data / FIX_JOURNAL).unlink()


def _read_own_file(path: Path) -> str | None:
    try:
        return read_document(path).text
    except HeededError:  # A damaged record is of no use, and must not stop the change.
        path.unlink()
        return None


def _merge_linked_files(changes: Sequence[FileChange]) -> list[FileChange]:
    """Return the changes with each edited file under its real path, and only once."""
    by_file: dict[object, TextChange] = {}
    merged: list[FileChange] = []
    for change in changes:
        if not isinstance(change, TextChange):
            merged.append(change)
            continue
        real = Path(os.path.realpath(change.path))
        found = real.stat() if real.exists() else None
        first = by_file.setdefault((found.st_dev, found.st_ino) if found else real, change)
        if first is change:
            merged.append(TextChange(real, change.before, change.after))
        elif first.after != change.after:
            raise HeededError(
                f"{first.path} and {change.path} are one file, so nothing was changed. Choose one agent with --agent."
            )
    return merged


def _build_patch(change: TextChange) -> _TextPatch:
    if change.before is None:
        return _TextPatch(change.path, None)
    if change.after is None:
        mode = stat.S_IMODE(change.path.stat().st_mode) if change.path.exists() else PRIVATE_MODE
        return _TextPatch(change.path, [(0, 0, change.before)], mode)
    new, old = change.after.splitlines(keepends=True), change.before.splitlines(keepends=True)
    starts, hunks = [0, *accumulate(map(len, new))], []
    for action, first, last, old_first, old_last in SequenceMatcher(None, new, old).get_opcodes():
        if action != "equal":
            hunks += _narrow_hunk(starts[first], "".join(new[first:last]), "".join(old[old_first:old_last]))
    return _TextPatch(change.path, hunks)


def _narrow_hunk(start: int, new: str, old: str) -> list[tuple[int, int, str]]:
    """Narrow a hunk to the characters that differ, since the rest of a long line may hold a secret."""
    hunks, at, rest = [], 0, iter(enumerate(new))
    for sign in old:  # Where text was only added, nothing of the old text needs to be kept.
        found = next((index for index, each in rest if each == sign), None)
        if found is None:
            patch = UndoPatch.from_texts(new, old)
            return [(start + patch.start, start + patch.end, patch.text or "")]
        hunks += [(start + at, start + found, "")] * (found > at)
        at = found + 1
    return [*hunks, (start + at, start + len(new), "")]


def _reverse_steps(entry: JournalEntry) -> Iterator[FileChange]:
    texts: dict[Path, str | None] = {}
    for index, step in reversed(list(enumerate(entry.steps))):
        if not isinstance(step, _TextPatch):
            yield step.reverse()
            continue
        place = step.path
        for later in entry.steps[index:]:
            place = later.follow(place) if isinstance(later, PathMove) else place
        now = texts[place] if place in texts else read_document(place, MAX_BYTES).text
        old = now or ""
        for start, end, text in reversed(step.hunks or []):
            old = old[:start] + text + old[end:]
        texts[place] = None if step.hunks is None else old
        yield TextChange(step.path, now, texts[place])
        if step.deleted_mode not in (None, PRIVATE_MODE):
            yield ModeChange(step.path, PRIVATE_MODE, step.deleted_mode or 0)


def _list_paths(entry: JournalEntry) -> list[Path]:
    """List the paths that an entry changed. A new folder is left out: it may fill up, and then simply stays."""
    paths = [step.path for step in entry.steps if not isinstance(step, FolderChange)]
    return list(dict.fromkeys((*paths, *(step.target for step in entry.steps if isinstance(step, PathMove)))))


def _list_changed_paths(entry: JournalEntry) -> list[Path]:
    return [path for path, digest in entry.states if _digest_path(path) != digest]


def _digest_path(path: Path) -> str:
    """Digest what is at a path: a link's target, or the mode and content of a file or of all below a folder."""
    if not exists_exactly(path):
        return ""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        content = os.fsencode(os.readlink(path))
    elif not os.access(path, os.R_OK):
        content = b""
    elif stat.S_ISDIR(mode):
        content = ascii([(each.name, _digest_path(each)) for each in sorted(path.iterdir())]).encode()
    elif stat.S_ISREG(mode):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()
    else:
        content = b""
    return hashlib.sha256(b"%o %b" % (mode, content)).hexdigest()
