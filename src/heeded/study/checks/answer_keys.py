"""Searches the files that the agent can read for copies of a task's solution and tests."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from heeded.addons.recognition import strip_invisible
from heeded.study.spec.records import CheckItem, build_failed_item, build_ok_item, build_warning_item
from heeded.study.spec.schema import StudyTask
from heeded.util.bounded_reads import format_size
from heeded.util.text import abbreviate_list
from heeded.util.walking import walk_folders

_CODE = "answer_key"
_MAX_FILE_BYTES = 8 * 2**20
_SCRIPTS = ("solution/solve.sh", "tests/test.sh")
_PREAMBLE = re.compile(r"^\s*(?:#.*|set\s+-\w+(?:\s+\w+)?\s*)$", re.MULTILINE)
_HERE_DOCUMENT = re.compile(r"""^([^\n]*?)<<-? *['"\\]?(\w+)['"]?([^\n]*)\n(.*?)^\t*\2$""", re.MULTILINE | re.DOTALL)
_TARGET = re.compile(r"""(?<!>)> *['"]?([^\s'">&]+)""")
_GIT_FOLDER_PARTS = {"HEAD": False, "objects": True, "refs": True}
"""What every git folder holds, and whether each is a folder."""
_LEAST_COPY, _LEAST_QUOTE, _LEAST_FILE = 6, 20, 40
"""Minimum lengths in characters, not counting white space. Shorter texts can match by chance."""


class ComparableFile(NamedTuple):
    """A file's text, normalised for comparison."""

    name: str
    whole: str
    body: str
    """`whole` without the comments and options that shell scripts have in common. Neither text has any white space."""


def build_comparable_file(name: str, text: str) -> ComparableFile:
    return ComparableFile(name, strip_invisible(text), strip_invisible(_PREAMBLE.sub("", text)))


def iter_file_texts(top: Path, base: Path) -> Iterator[tuple[str, str]]:
    """Yield the path relative to `base` and the text of each file below `top`, except those too large to search."""
    return (
        (os.path.relpath(path, base), _read_text(path)) for path in _iter_regular_files(top) if not _is_too_large(path)
    )


def _iter_regular_files(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    for folder in walk_folders(top):
        folder.subfolders = [entry for entry in folder.subfolders if entry.name != ".git"]
        yield from (Path(entry) for entry in folder.entries if entry.is_file(follow_symlinks=False))


def _is_too_large(path: Path) -> bool:
    return path.stat().st_size > _MAX_FILE_BYTES


def check_answer_keys(task: StudyTask, workspace: Path, addons: Iterable[ComparableFile]) -> list[CheckItem]:
    """Check that the workspace, the prompt and the add-ons hold no copy of the task's solution or tests."""
    folders = (task.folder / "solution", task.folder / "tests")
    texts = dict(file for folder in folders for file in iter_file_texts(folder, task.folder))
    texts.update(_iter_heredoc_files(texts.get(_SCRIPTS[0], "")))
    keys = [build_comparable_file(*file) for file in texts.items()]
    keys = [key for key in keys if len(key.body) >= _LEAST_COPY]
    # Skip files that lack every key's longest word, which is far quicker than comparing them.
    words = {_find_longest_word(texts[key.name]) for key in keys}
    suspects = (
        build_comparable_file(*file)
        for file in iter_file_texts(workspace, workspace)
        if any(word in file[1] for word in words)
    )
    found = [(key, file) for file in suspects for key in keys if _contains_key(file, key)]
    leaks = [f"{file.name} holds {key.name}" for key, file in found if _is_leak(file, key)]
    doubts = [f"{file.name} holds {key.name}" for key, file in found if not _is_leak(file, key)]
    given = [*addons, build_comparable_file("the prompt", task.instruction)]
    handed_over = [f"{file.name} holds {key.name}" for file in given for key in keys if _contains_key(file, key)]
    items = []
    if leaks:
        message = f"The answer key is in the workspace: {abbreviate_list(leaks)}."
        items.append(build_failed_item(_CODE, task.name, message, "Take the copy out of the workspace."))
    if doubts:
        message = f"The workspace may give the answer away: {abbreviate_list(doubts)}."
        items.append(build_warning_item(_CODE, task.name, message, "Take it out, unless the agent is meant to see it."))
    histories = list(_find_git_histories(workspace))
    if histories:
        message = f"The workspace holds git history, which may hold the answer: {abbreviate_list(histories)}."
        items.append(
            build_warning_item(_CODE, task.name, message, "Delete it, at the end of `setup` if that makes it.")
        )
    if handed_over:
        step = "Keep it only if you mean to measure what being told the answer does."
        items.append(
            build_warning_item(
                _CODE, task.name, f"The agent is handed the answer: {abbreviate_list(handed_over)}.", step
            )
        )
    message = "No copy of the solution or the tests is in the agent's reach."
    large = [path.name for top in (*folders, workspace) for path in _iter_regular_files(top) if _is_too_large(path)]
    if large:
        message = (
            "No copy of the solution or the tests was found. Too large to search, "
            f"at over {format_size(_MAX_FILE_BYTES)}"
        )
        message += f": {abbreviate_list(large)}."
    return items or [build_ok_item(_CODE, task.name, message)]


def _iter_heredoc_files(script: str) -> Iterator[tuple[str, str]]:
    """Yield the files that a solution script writes from here-documents, as if they were files of the solution."""
    for before, _, after, text in _HERE_DOCUMENT.findall(script):
        target = _TARGET.search(f"{before} {after}")
        if target and len(strip_invisible(text)) >= _LEAST_FILE:
            yield f"{_SCRIPTS[0]}, writing ./{os.path.normpath(target[1]).lstrip('/')}", text


def _find_git_histories(workspace: Path) -> Iterator[str]:
    """Find git repositories in the workspace, such as a clone that the set-up step made.

    The workspace's own `.git` is left out, since it has only one commit.
    """
    for folder in walk_folders(workspace):
        is_folder = {entry.name: os.path.isdir(entry) for entry in folder.entries if entry.name in _GIT_FOLDER_PARTS}
        if is_folder == _GIT_FOLDER_PARTS:
            folder.subfolders.clear()
            if folder.prefix != ".git/":
                yield os.path.relpath(folder.path, workspace)


def _contains_key(file: ComparableFile, key: ComparableFile) -> bool:
    is_quoted = len(key.body) >= _LEAST_QUOTE and (key.body in file.body or key.whole in file.whole)
    return file.body == key.body or is_quoted


def _is_leak(file: ComparableFile, key: ComparableFile) -> bool:
    """Return whether a match is certainly a leak.

    Tests often include fixtures that the workspace also has, and a solution may include files that it leaves unchanged.
    """
    if key.name in _SCRIPTS:
        # A README may well quote a command that the solution runs.
        return file.body == key.body or (key.whole in file.whole and key.whole != key.body)
    if not key.name.startswith("solution/") or len(key.body) < _LEAST_FILE:
        return False
    return key.name.endswith((".patch", ".diff")) or (file.body == key.body and not key.name.endswith(f"/{file.name}"))


def _find_longest_word(text: str) -> str:
    return max(_PREAMBLE.sub("", text).split(), key=len)


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
