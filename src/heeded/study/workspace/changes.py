"""Finds what an agent changed in its workspace.

Its own git repository, settings and ignore files do not affect the result.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from heeded.study.spec.records import FileChange, WorkspaceChanges
from heeded.study.workspace.preparation import drop_ignored_files, is_below
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.trees import iter_tree_files
from heeded.util.bounded_reads import format_size
from heeded.util.errors import HeededError
from heeded.util.git import run_git, split_git_names

MAX_BYTES = 2**30
_MAX_BINARY_PATCH_BYTES = 16 * 2**20
_AGENT_STATE_PATH = re.compile(r"\.(?:claude|codex|agents|gemini|opencode|copilot|qoder|cursor)/|\.aider[^/]*(?:/|\Z)")
_KINDS: dict[str, Literal["added", "modified", "deleted"]] = {"A": "added", "D": "deleted"}
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def build_changes_record(work: Sequence[FileChange], metadata: Sequence[FileChange]) -> WorkspaceChanges:
    """Build the record of the changes, with file names escaped so that JSON can hold them."""
    files = (FileChange(escape_path(one.path), one.change, one.added, one.removed) for one in work)
    return WorkspaceChanges(tuple(files), tuple(escape_path(one.path) for one in metadata))


def find_changes(prepared: PreparedWorkspace, diff_to: Path | None = None) -> tuple[list[FileChange], list[FileChange]]:
    """Return the changes that are work on the task, and those that are metadata. Names are as the file system spells
    them.

    If `diff_to` is given, the work is also written there as a patch.
    """
    present = set(iter_tree_files(prepared.workspace))
    new = present - prepared.tracked
    own = {name for name in new | prepared.tracked if _is_metadata(prepared, name)}
    work = (prepared.tracked | drop_ignored_files(prepared.record, new)) - own
    edited = _diff_files(prepared, own & prepared.tracked, present, None)
    written = [FileChange(name, "added", None, None) for name in own & new]
    return _diff_files(prepared, work, present, diff_to), sorted(edited + written, key=lambda one: one.path)


def matches_path_patterns(name: str, patterns: Sequence[str]) -> bool:
    """Match a path as .gitignore does: a pattern with no inner slash matches at any depth, and a folder matches
    everything in it.
    """
    return any(_compile_path_pattern(pattern).match(name) for pattern in patterns)


@cache
def _compile_path_pattern(pattern: str) -> re.Pattern[str]:
    pattern = pattern.rstrip("/")
    anywhere = "" if "/" in pattern else "(?:.*/)?"
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern.removeprefix("./").removeprefix("/"))
    return re.compile(anywhere + "".join(_GLOB.get(part) or re.escape(part) for part in parts) + r"(?:/|\Z)", re.DOTALL)


def _is_metadata(prepared: PreparedWorkspace, name: str) -> bool:
    if is_below(name, prepared.reserved):
        return True
    is_new_and_own = name not in prepared.tracked and bool(_AGENT_STATE_PATH.match(name))
    asked_for = [pattern for pattern in prepared.task.spec.may_change if _AGENT_STATE_PATH.match(f"{pattern}/")]
    return is_new_and_own and not matches_path_patterns(name, asked_for)


def _diff_files(
    prepared: PreparedWorkspace, names: frozenset[str] | set[str], present: set[str], diff_to: Path | None
) -> list[FileChange]:
    if not names and not diff_to:
        return []
    if _measure_growth(prepared, names & present) > MAX_BYTES:
        raise HeededError(
            f"Over {format_size(MAX_BYTES)} was added to the workspace of task {prepared.task.name}. "
            "List its build output in its .gitignore, and keep that out of the task's own files."
        )
    with tempfile.TemporaryDirectory(dir=prepared.record.parent) as scratch:
        own, index = prepared.record / ".git", Path(scratch, "index")
        if prepared.tracked:
            shutil.copy2(own / "index", index)

        def run(*arguments: str, names: Sequence[str] = ()) -> bytes:
            return run_git(
                prepared.workspace, *arguments, names=names, GIT_DIR=own, GIT_WORK_TREE=".", GIT_INDEX_FILE=index
            )

        # With their entries gone, files are compared by content, whatever their times say.
        run("update-index", "--force-remove", "-z", "--stdin", names=sorted(names & prepared.tracked))
        run("update-index", "--add", "--replace", "-z", "--stdin", names=sorted(names & present))
        found = _parse_diff_output(
            split_git_names(run("diff-index", "--cached", "--raw", "--numstat", "-z", "HEAD", "--"))
        )
        if diff_to and found:
            is_small = _sum_file_sizes(prepared, {one.path for one in found} & present) <= _MAX_BINARY_PATCH_BYTES
            how = ("diff-index", "--cached", "--patch", *(["--binary"] if is_small else []))
            run("-c", "core.bigFileThreshold=4m", *how, f"--output={diff_to.absolute()}", "HEAD", "--")
        elif diff_to:
            diff_to.write_bytes(b"")
    return found


def _measure_growth(prepared: PreparedWorkspace, names: Iterable[str]) -> int:
    """Add up how many bytes the files grew by. A file that shrank does not offset another's growth."""
    return sum(max(0, os.lstat(prepared.workspace / name).st_size - prepared.sizes.get(name, 0)) for name in names)


def _sum_file_sizes(prepared: PreparedWorkspace, names: frozenset[str] | set[str]) -> int:
    return sum(os.lstat(prepared.workspace / name).st_size for name in names)


def _parse_diff_output(fields: list[str]) -> list[FileChange]:
    """Parse `git diff-index --raw --numstat -z`: two fields for each file's status, and after all of those, one for
    each file's line counts.
    """
    number = len(fields) // 3
    changes = []
    for status, counts in zip(fields[: 2 * number : 2], fields[2 * number :], strict=True):
        added, removed, name = counts.split("\t", 2)
        lines = (None, None) if added == "-" else (int(added), int(removed))
        changes.append(FileChange(name, _KINDS.get(status[-1], "modified"), *lines))
    return changes


def escape_path(name: str) -> str:
    """Return the name with any bytes that are not UTF-8 written as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")
