"""Turn groups of edits into changes to files. Nothing is written here.

A group is one repair, and is made whole or not at all. Edits address a file as it was before any of them.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from heeded.agents.hook_setup import read_text_to_edit
from heeded.fixes import json_text
from heeded.fixes.settings_text import MISSING, SettingsText, format_keys
from heeded.model.edits import (
    AppendValue,
    KeyPath,
    MakeExecutable,
    MakeStrictJson,
    MovePath,
    MoveValue,
    RemoveValue,
    ReplaceText,
    ReplaceWithLink,
    SetupEdit,
    SetValue,
)
from heeded.util.atomic_writes import find_read_only
from heeded.util.file_changes import (
    FileChange,
    FolderChange,
    LinkChange,
    ModeChange,
    PathMove,
    TextChange,
    exists_exactly,
)
from heeded.util.text import detect_newline

_ValueEdit = SetValue | AppendValue | RemoveValue | MoveValue
_PathEdit = MovePath | ReplaceWithLink


class EditPlan(NamedTuple):
    changes: list[FileChange]
    refused: dict[int, str]
    """Why a group is left out, by its position."""
    postponed: set[int]
    """The groups that overlap another. They must be worked out again once that one is made."""


class _EditError(Exception):
    def __init__(self, edit: SetupEdit, reason: str) -> None:
        self.edit, self.reason = edit, reason


def plan_edits(groups: Sequence[Sequence[SetupEdit]]) -> EditPlan:
    refused, waits = _compare_groups(groups)
    while True:
        postponed = {later for later, first in waits if first not in refused} - refused.keys()
        chosen = {index: group for index, group in enumerate(groups) if index not in refused and index not in postponed}
        try:
            return EditPlan(_compose([edit for group in chosen.values() for edit in group]), refused, postponed)
        except _EditError as error:
            refused |= {index: error.reason for index, group in chosen.items() if error.edit in group}


def list_edited_paths(edit: SetupEdit) -> list[Path]:
    if isinstance(edit, MoveValue):
        return [edit.file, edit.target_file]
    return [edit.file, edit.target] if isinstance(edit, MovePath) else [edit.file]


def _compare_groups(groups: Sequence[Sequence[SetupEdit]]) -> tuple[dict[int, str], list[tuple[int, int]]]:
    """Find the groups that contradict each other, and the pairs in which the first must wait for the second."""
    refused: dict[int, str] = {}
    waits = []
    edits = [(index, edit, _resolve_paths(edit)) for index, group in enumerate(groups) for edit in group]
    for (index, edit, paths), (other_index, other, other_paths) in combinations(edits, 2):
        if index == other_index or not _share_a_path(paths, other_paths) or edit == other:
            continue
        if _must_wait(edit, other, paths, other_paths):
            waits.append((index, other_index))
        elif _must_wait(other, edit, other_paths, paths):
            waits.append((other_index, index))
        elif _contradict(edit, other, paths, other_paths):
            place = f"{format_keys(edit.keys)} in {edit.file}" if isinstance(edit, _ValueEdit) else edit.file
            refused |= dict.fromkeys((index, other_index), f"two repairs would change {place} in different ways")
    return refused, waits


def _resolve_paths(edit: SetupEdit) -> list[str]:
    """Resolve the links in an edit's paths. Each ends in a separator, so that a folder is a prefix of its files."""
    resolve = _resolve_parent if isinstance(edit, _PathEdit) else os.path.realpath
    return [f"{resolve(path)}{os.sep}" for path in list_edited_paths(edit)]


def _resolve_parent(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)


def _share_a_path(paths: list[str], others: list[str]) -> bool:
    return any(path.startswith(other) or other.startswith(path) for path in paths for other in others)


def _must_wait(edit: SetupEdit, first: SetupEdit, paths: list[str], first_paths: list[str]) -> bool:
    if isinstance(first, _PathEdit):
        if isinstance(edit, _PathEdit) and paths[0] == first_paths[0]:
            return _is_rename(first) and not _is_rename(edit)
        if isinstance(edit, _PathEdit):  # What lies in a folder is moved before the folder is.
            return first_paths[0].startswith(paths[0])
        return any(path.startswith(first_paths[-1]) for path in paths)
    if not (isinstance(edit, _ValueEdit) and isinstance(first, _ValueEdit)) or paths[0] != first_paths[0]:
        return False
    if edit.keys != first.keys:
        return isinstance(first, SetValue) and edit.keys[: len(first.keys)] == first.keys
    if isinstance(edit, AppendValue):
        return isinstance(first, SetValue)
    return isinstance(edit, MoveValue) and _is_rename(first) and not _is_rename(edit)


def _is_rename(edit: SetupEdit) -> bool:
    if isinstance(edit, MoveValue):
        return (edit.file, edit.keys[:-1]) == (edit.target_file, edit.target_keys[:-1])
    return isinstance(edit, MovePath) and edit.file.parent == edit.target.parent


def _contradict(edit: SetupEdit, other: SetupEdit, paths: list[str], other_paths: list[str]) -> bool:
    if isinstance(edit, _PathEdit) and isinstance(other, _PathEdit):
        return paths != other_paths and (paths[0] == other_paths[0] or paths[-1] == other_paths[-1])
    if paths[0] != other_paths[0]:
        return False
    if isinstance(edit, ReplaceText) and isinstance(other, ReplaceText):
        return (edit.line, edit.old) == (other.line, other.old) and edit.new != other.new
    if not (isinstance(edit, _ValueEdit) and isinstance(other, _ValueEdit)) or edit.keys != other.keys:
        return False
    if isinstance(edit, SetValue) and isinstance(other, SetValue):
        return bool(edit.value != other.value)
    if isinstance(edit, MoveValue) and isinstance(other, MoveValue):
        return (paths[1], edit.target_keys) != (other_paths[1], other.target_keys)
    return isinstance(edit, RemoveValue) != isinstance(other, RemoveValue)


class _Drafts:
    """The texts of the files that are being edited. All links to a file share its text."""

    def __init__(self) -> None:
        self._read: dict[str, tuple[Path, str | None]] = {}
        self._texts: dict[str, str] = {}
        self._settings: dict[str, SettingsText] = {}

    def read(self, path: Path) -> str:
        real = os.path.realpath(path)
        if real not in self._read:
            _check_writable(path)
            self._read[real] = path, read_text_to_edit(path)
        return self._texts.setdefault(real, self._read[real][1] or "")

    def write(self, path: Path, text: str) -> None:
        self._texts[os.path.realpath(path)] = text

    def open_settings(self, path: Path) -> SettingsText:
        real = os.path.realpath(path)
        if real not in self._settings:
            self._settings[real] = SettingsText(path, self.read(path))
        return self._settings[real]

    def list_changes(self) -> list[FileChange]:
        texts = self._texts | {real: settings.text for real, settings in self._settings.items()}
        return [
            TextChange(path, old, texts[real]) for real, (path, old) in self._read.items() if texts[real] != (old or "")
        ]


def _compose(edits: list[SetupEdit]) -> list[FileChange]:
    drafts, others = _Drafts(), list[FileChange]()
    taken: list[tuple[SettingsText, KeyPath]] = []
    unique = {_describe_effect(edit): edit for edit in edits}
    for edit in sorted(unique.values(), key=_rank_edit):
        try:
            match edit:
                case ReplaceText():
                    drafts.write(edit.file, _replace_on_line(drafts.read(edit.file), edit))
                case MakeStrictJson():
                    drafts.write(edit.file, json_text.make_strict(drafts.read(edit.file)))
                case SetValue():
                    drafts.open_settings(edit.file).set(edit.keys, edit.value)
                case AppendValue():
                    drafts.open_settings(edit.file).append(edit.keys, edit.value)
                case RemoveValue() | MoveValue():
                    _take_value(drafts, edit, taken)
                case _:
                    others += _plan_path_edit(edit)
        except (ValueError, OSError) as error:
            problem = getattr(error, "strerror", None) or error
            raise _EditError(edit, f"heeded cannot change {list_edited_paths(edit)[-1]}: {problem}") from error
    return [*drafts.list_changes(), *others]


def _describe_effect(edit: SetupEdit) -> tuple[object, ...]:
    """Describe an edit in a way that is the same through whichever link it names a file."""
    values = (getattr(edit, name) for name in edit.__struct_fields__)
    return type(edit), *_resolve_paths(edit), *(repr(value) for value in values if not isinstance(value, Path))


def _rank_edit(edit: SetupEdit) -> tuple[int, int]:
    """Order edits so that none moves what a later one addresses: last lines first, and inner values first."""
    if isinstance(edit, ReplaceText):
        return 0, -edit.line
    if isinstance(edit, RemoveValue | MoveValue):
        return 3, -len(edit.keys)
    if isinstance(edit, _PathEdit):
        return 4, -len(edit.file.parts)
    return 1 if isinstance(edit, MakeStrictJson) else 2, 0


def _replace_on_line(text: str, edit: ReplaceText) -> str:
    lines = text.split("\n")
    if not 0 < edit.line <= len(lines) or edit.old not in lines[edit.line - 1]:
        raise ValueError(f"line {edit.line} is not as expected")
    new = edit.new.replace("\n", detect_newline(text))
    lines[edit.line - 1] = lines[edit.line - 1].replace(edit.old, new, 1)
    return "\n".join(lines)


def _take_value(drafts: _Drafts, edit: RemoveValue | MoveValue, taken: list[tuple[SettingsText, KeyPath]]) -> None:
    """Remove or move a value. `taken` lists the values that went before it, in order."""
    source = drafts.open_settings(edit.file)
    keys = _shift_keys(source, edit.keys, taken)
    value = source.get(keys)
    if value is MISSING:  # Its parts have all been moved already.
        return
    if isinstance(edit, RemoveValue):
        source.remove(keys)
    else:
        target = drafts.open_settings(edit.target_file)
        target_keys = _shift_keys(target, edit.target_keys, taken)
        if target is not source:
            target.merge(target_keys, value)
            source.remove(keys)
        elif not source.rename(keys, target_keys):
            source.remove(keys)
            source.merge(_shift_keys(source, target_keys, [(source, keys)]), value)
        source.remove_if_empty(keys[:-1])
    taken.append((source, keys))


def _shift_keys(settings: SettingsText, keys: KeyPath, taken: list[tuple[SettingsText, KeyPath]]) -> KeyPath:
    """Return where a value is, now that earlier items of its lists are gone."""
    for gone in (gone for holder, gone in taken if holder is settings and gone):
        depth = len(gone) - 1
        position = keys[depth] if keys[:depth] == gone[:depth] and len(keys) > depth else None
        if isinstance(position, int) and isinstance(gone[-1], int) and position > gone[-1]:
            keys = (*keys[:depth], position - 1, *keys[depth + 1 :])
    return keys


def _plan_path_edit(edit: MakeExecutable | _PathEdit) -> Iterator[FileChange]:
    if isinstance(edit, MakeExecutable):
        found = edit.file.stat()
        if os.geteuid() not in (0, found.st_uid):
            raise ValueError("it belongs to another user")
        mode = stat.S_IMODE(found.st_mode)
        yield ModeChange(Path(os.path.realpath(edit.file)), mode, mode | (mode & 0o444) >> 2 | stat.S_IXUSR)
        return
    path = _resolve_parent(edit.file)
    _check_writable(path.parent)
    if isinstance(edit, ReplaceWithLink):
        yield from _plan_link(path, edit.target)
        return
    target = _resolve_parent(edit.target)
    _check_writable(target.parent)
    if not os.path.lexists(path):
        raise ValueError(f"{edit.file} is gone")
    if exists_exactly(target) or target.is_relative_to(path):
        raise ValueError("something else is there already")
    if path.is_symlink() and path.parent != target.parent and not path.readlink().is_absolute():
        yield LinkChange(path, path.readlink(), creates=False)
        yield LinkChange(target, Path(os.path.relpath(_resolve_parent(path.parent / path.readlink()), target.parent)))
    else:
        yield PathMove(path, target)


def _plan_link(path: Path, target: Path) -> Iterator[FileChange]:
    if path.is_symlink():
        yield LinkChange(path, path.readlink(), creates=False)
    elif path.exists():
        for entry in sorted(path.iterdir()):
            if not entry.is_symlink():
                raise ValueError(f"it also holds {entry.name}, which would be lost")
            yield LinkChange(entry, entry.readlink(), creates=False)
        yield FolderChange(path, stat.S_IMODE(path.stat().st_mode), creates=False)
    yield LinkChange(path, target)


def _check_writable(path: Path) -> None:
    if nearest := find_read_only(path):
        raise ValueError(f"{nearest} is read-only")
