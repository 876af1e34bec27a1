"""What an agent changed. Its own repository, settings and ignore files have no say."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from heeded.evidence.bounded import in_units
from heeded.evidence.errors import HeededError
from heeded.study.records import Changes, FileChange
from heeded.study.workspace.preparing import Prepared, is_below, not_ignored
from heeded.study.workspace.trees import files_below, git, names_in

MAX_BYTES = 2**30
_WHOLE_PATCH_BYTES = 16 * 2**20
_AGENTS_OWN = re.compile(r"\.(?:claude|codex|agents|gemini|opencode|copilot|qoder|cursor)/|\.aider[^/]*(?:/|\Z)")
_KINDS: dict[str, Literal["added", "modified", "deleted"]] = {"A": "added", "D": "deleted"}
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def recorded(work: Sequence[FileChange], metadata: Sequence[FileChange]) -> Changes:
    """With names that JSON can hold."""
    files = (FileChange(storable_path(one.path), one.change, one.added, one.removed) for one in work)
    return Changes(tuple(files), tuple(storable_path(one.path) for one in metadata))


def differences(prepared: Prepared, diff_to: Path | None = None) -> tuple[list[FileChange], list[FileChange]]:
    """The work and the metadata, with names as the file system spells them."""
    present = set(files_below(prepared.workspace))
    new = present - prepared.tracked
    own = {name for name in new | prepared.tracked if _is_metadata(prepared, name)}
    work = (prepared.tracked | not_ignored(prepared.record, new)) - own
    edited = _compare(prepared, own & prepared.tracked, present, None)
    written = [FileChange(name, "added", None, None) for name in own & new]
    return _compare(prepared, work, present, diff_to), sorted(edited + written, key=lambda one: one.path)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """As in .gitignore: a pattern with no slash inside holds at any depth, and a folder covers all that is in it."""
    return any(_regex(pattern).match(name) for pattern in patterns)


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    pattern = pattern.rstrip("/")
    anywhere = "" if "/" in pattern else "(?:.*/)?"
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern.removeprefix("./").removeprefix("/"))
    return re.compile(anywhere + "".join(_GLOB.get(part) or re.escape(part) for part in parts) + r"(?:/|\Z)", re.DOTALL)


def _is_metadata(prepared: Prepared, name: str) -> bool:
    if is_below(name, prepared.reserved):
        return True
    is_new_and_own = name not in prepared.tracked and bool(_AGENTS_OWN.match(name))
    asked_for = [pattern for pattern in prepared.task.spec.may_change if _AGENTS_OWN.match(f"{pattern}/")]
    return is_new_and_own and not matches(name, asked_for)


def _compare(
    prepared: Prepared, names: frozenset[str] | set[str], present: set[str], diff_to: Path | None
) -> list[FileChange]:
    if not names and not diff_to:
        return []
    if _growth(prepared, names & present) > MAX_BYTES:
        raise HeededError(
            f"Over {in_units(MAX_BYTES)} was added to the workspace of task {prepared.task.name}. "
            "List its build output in its .gitignore, and keep that out of the task's own files."
        )
    with tempfile.TemporaryDirectory(dir=prepared.record.parent) as scratch:
        own, index = prepared.record / ".git", Path(scratch, "index")
        if prepared.tracked:
            shutil.copy2(own / "index", index)

        def run(*arguments: str, names: Sequence[str] = ()) -> bytes:
            return git(
                prepared.workspace, *arguments, names=names, GIT_DIR=own, GIT_WORK_TREE=".", GIT_INDEX_FILE=index
            )

        # With their entries gone, files are compared by content, whatever their times say.
        run("update-index", "--force-remove", "-z", "--stdin", names=sorted(names & prepared.tracked))
        run("update-index", "--add", "--replace", "-z", "--stdin", names=sorted(names & present))
        found = _parsed(names_in(run("diff-index", "--cached", "--raw", "--numstat", "-z", "HEAD", "--")))
        if diff_to and found:
            is_small = _size(prepared, {one.path for one in found} & present) <= _WHOLE_PATCH_BYTES
            how = ("diff-index", "--cached", "--patch", *(["--binary"] if is_small else []))
            run("-c", "core.bigFileThreshold=4m", *how, f"--output={diff_to.absolute()}", "HEAD", "--")
        elif diff_to:
            diff_to.write_bytes(b"")
    return found


def _growth(prepared: Prepared, names: Iterable[str]) -> int:
    """A file that shrinks makes no room for another."""
    return sum(max(0, os.lstat(prepared.workspace / name).st_size - prepared.sizes.get(name, 0)) for name in names)


def _size(prepared: Prepared, names: frozenset[str] | set[str]) -> int:
    return sum(os.lstat(prepared.workspace / name).st_size for name in names)


def _parsed(fields: list[str]) -> list[FileChange]:
    """Two fields for each file's status, and after them all, one for each file's counts."""
    number = len(fields) // 3
    changes = []
    for status, counts in zip(fields[: 2 * number : 2], fields[2 * number :], strict=True):
        added, removed, name = counts.split("\t", 2)
        lines = (None, None) if added == "-" else (int(added), int(removed))
        changes.append(FileChange(name, _KINDS.get(status[-1], "modified"), *lines))
    return changes


def storable_path(name: str) -> str:
    """Bytes that are not UTF-8 become their escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")
