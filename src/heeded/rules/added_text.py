"""Finds the text that a change added to a file, and says which kind of file a path names."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from posixpath import splitext
from typing import NamedTuple

from msgspec.structs import replace

from heeded.model.calls import ContentChange, TextReplacement
from heeded.rules.definitions import TextPart
from heeded.rules.source_parts import (
    CODE_LANGUAGES,
    SourceParts,
    TextTooLargeError,
    can_lex,
    find_language,
    split_source,
)
from heeded.rules.steps import TextPattern
from heeded.util.text import split_names

__all__ = ["ChangedText", "TextTooLargeError", "is_code_path", "is_docs_path", "is_test_path"]

MAX_MATCHES = 5000
MAX_APPLIED_REPLACEMENTS = 200
_LEXED_PARTS = ("code", "comments", "strings", "uncommented")
_CONTEXT_LINES = 20

_DOCS_SUFFIXES = split_names(".md .mdx .markdown .rst .adoc .asciidoc .org .tex .qmd")
_DOCS_NAMES = split_names("readme changelog changes history news contributing license licence notice authors")
_DOCS_FOLDERS = split_names("doc docs documentation")
_TEST_FOLDERS = split_names("test tests __tests__ __test__ __mocks__ e2e cypress androidtest")
_CONFIG_NAME = re.compile(r"\.config\.[cm]?[jt]s\Z|\A\.[\w-]+rc\.[cm]?js\Z|\.gradle\.kts\Z")
_TEST_NAME = re.compile(
    r"\Atest_|\Atests?\.|\Aconftest\.py\Z|[._-](?:tests?|spec)\.\w+\Z|\.(?:cy|e2e)\.\w+\Z|[a-z0-9](?:Tests?|Spec)\.\w+\Z"
)


def _split_path(path: str) -> tuple[list[str], str, str]:
    *folders, name = path.replace("\\", "/").split("/")
    return [each.lower() for each in folders], name, splitext(name)[1].lower()


_DEFINITION = re.compile(r"(?:export|function|const|def|class|async|func|pub|fn|impl) ")
_RUST_TEST = re.compile(r"#\[(?:cfg\(test\)|(?:\w+::)?test\b)")
_RUST_ASSERTION = re.compile(r"\bassert(?:_eq|_ne)?!")


def is_code_path(path: str) -> bool:
    """Return whether a path names source code, which includes tests but not configuration, data or lock files."""
    _, name, suffix = _split_path(path)
    return suffix in CODE_LANGUAGES and not _CONFIG_NAME.search(name)


def is_test_path(path: str) -> bool:
    """Return whether a path, relative to its project, names test code."""
    folders, name, suffix = _split_path(path)
    is_in_tests = any(each in _TEST_FOLDERS or each.endswith(".tests") for each in folders)
    return is_code_path(path) and (
        is_in_tests or bool(_TEST_NAME.search(name)) or ("spec" in folders and suffix == ".rb")
    )


def is_docs_path(path: str) -> bool:
    """Return whether a path, relative to its project, names prose."""
    folders, name, suffix = _split_path(path)
    if suffix in ("", ".txt"):
        is_in_docs = bool(suffix and _DOCS_FOLDERS.intersection(folders)) and "requirements" not in name
        return is_in_docs or splitext(name)[0].lower() in _DOCS_NAMES
    return suffix in _DOCS_SUFFIXES


def drop_inline_tests(path: str, change: ContentChange) -> ContentChange:
    """Cut off the tests that a Rust file keeps below its code. A fragment with an assertion is taken for one."""
    if not path.endswith(".rs"):
        return change

    def cut(text: str) -> str:
        start = _RUST_TEST.search(text)
        return text[: start.start()] if start else text

    return replace(
        change,
        text=change.text and cut(change.text),
        original=change.original and cut(change.original),
        replacements=[
            TextReplacement(cut(each.before), cut(each.after))
            for each in change.replacements
            if change.text is not None or not _RUST_ASSERTION.search(cut(each.after))
        ],
    )


class _Passage(NamedTuple):
    """A whole file or a fragment of one, with the indexes of the lines that only this side of the change has."""

    lines: list[str]
    changed: list[int]
    is_whole: bool


class ChangedText:
    """The text of one change to one file.

    `earlier` is the file's text before the change, if it is known from elsewhere. What the change itself records wins.
    Asking for code, comments or strings raises `TextTooLargeError` where telling them apart would take too long.
    """

    def __init__(self, path: str, change: ContentChange, earlier: str | None = None) -> None:
        self._language = find_language(path)
        self._change = change
        known = earlier if change.original is None else change.original
        self._earlier = "" if change.kind == "created" else known and known.replace("\r\n", "\n")
        self._parts: dict[int, SourceParts] = {}

    @property
    def may_carry_old_text(self) -> bool:
        """Whether a whole file was written over a text that is unknown, so that its lines may not be new."""
        return self._earlier is None and self._change.text is not None and not self._change.replacements

    def get_file(self) -> str | None:
        """Return the whole new text, if it is known."""
        return self._file

    def get_part(self, part: TextPart) -> str:
        """Return the lines that were added (or, for `removed`, taken away), with text of other kinds blanked."""
        if part == "file":
            return self._file or ""
        passages = self._sides[0 if part == "removed" else 1]
        views = [(self._view(each, part), each.changed) for each in passages if each.changed]
        return "\n".join(lines[index] for lines, changed in views for index in changed)

    def find_added(self, pattern: TextPattern, part: TextPart, *, count_rewritten: bool = False) -> str | None:
        """Return the first match that the change added. For `removed`, return the first that it took away.

        A change adds a match only if it leaves more of them than it found. With `count_rewritten`, a match whose own
        text changed counts too, as a raised version number must for a rule that demands it. For `removed`, it always
        does: the old text is gone.
        """
        if part == "file":
            match = None if self._file is None else pattern.search(self._file)
            return match[0] if match else None
        old, new = reversed(self._sides) if part == "removed" else self._sides
        touched = [each for each in new if each.changed]
        touched = [each for each in touched if pattern.search("\n".join(each.lines))]
        if not any(is_changed for _, is_changed in self._iter_matches(pattern, touched, "added")):
            return None
        found = list(self._iter_matches(pattern, new, part))
        if not any(is_changed for _, is_changed in found):
            return None
        old = [each for each in old if pattern.search("\n".join(each.lines))]
        before = Counter("".join(text.split()) for text, _ in self._iter_matches(pattern, old, part))
        if len(found) <= before.total() and not (count_rewritten or part == "removed"):
            return None
        surplus = Counter("".join(text.split()) for text, _ in found) - before
        return next((text for text, is_changed in found if is_changed and surplus["".join(text.split())]), None)

    def _iter_matches(
        self, pattern: TextPattern, passages: Sequence[_Passage], part: TextPart
    ) -> Iterator[tuple[str, bool]]:
        """Yield each match, and whether it touches a changed line. Unchanged lines give long matches their context."""
        for passage in passages:
            lines = self._view(passage, part)
            ends = list(accumulate(len(line) + 1 for line in lines))
            for count, match in enumerate(pattern.finditer("\n".join(lines))):
                if count >= MAX_MATCHES:
                    raise TextTooLargeError
                start = match.end() - len(match[0].lstrip() or match[0])
                end = match.start() + len(match[0].rstrip() or match[0])
                first, last = bisect_right(ends, start), bisect_right(ends, max(start, end - 1))
                yield match[0], bisect_right(passage.changed, last) > bisect_right(passage.changed, first - 1)

    def _view(self, passage: _Passage, part: TextPart) -> list[str]:
        if part not in _LEXED_PARTS:
            return passage.lines
        if self._language is None:
            return passage.lines if part in ("code", "uncommented") else [""] * len(passage.lines)
        if id(passage) not in self._parts:
            self._parts[id(passage)] = split_source("\n".join(passage.lines), self._language, passage.is_whole)
        return self._parts[id(passage)].get_lines(part)

    @cached_property
    def _file(self) -> str | None:
        change = self._change
        if change.kind == "deleted":
            return ""
        if change.text is not None:
            return change.text.replace("\r\n", "\n")
        text = self._earlier
        if text is None or not 0 < len(change.replacements) <= MAX_APPLIED_REPLACEMENTS:
            return None
        for each in self._replacements:
            if text.count(each.before) != 1:  # The earlier text is out of date, or the place is in doubt.
                return None
            text = text.replace(each.before, each.after)
        return text

    @cached_property
    def _replacements(self) -> list[TextReplacement]:
        return [
            TextReplacement(each.before.replace("\r\n", "\n"), each.after.replace("\r\n", "\n"))
            for each in self._change.replacements
        ]

    @cached_property
    def _sides(self) -> tuple[list[_Passage], list[_Passage]]:
        """The passages before the change and after it."""
        if self._file is not None and (self._earlier is not None or not self._replacements):
            before, after = _split_lines(self._earlier or ""), _split_lines(self._file)
            start, end = (max(0, count - _CONTEXT_LINES) for count in _count_shared_ends(before, after))
            is_whole = can_lex(self._earlier or "") and can_lex(self._file)
            if is_whole:  # Telling code from comments is slow, so it starts as late as is safe.
                start = _find_top_level(after, start) if self._language != "html" else 0
            pair = before[start : len(before) - end], after[start : len(after) - end]
            return _compare([pair], is_whole=is_whole or not start)
        pairs = [(_split_lines(each.before), _split_lines(each.after)) for each in self._replacements]
        return _compare(pairs, is_whole=False)


def _split_lines(text: str) -> list[str]:
    # RE2 takes only valid Unicode, and a transcript can hold half of a surrogate pair.
    return text.encode(errors="replace").decode().removesuffix("\n").split("\n") if text else []


def _find_top_level(lines: list[str], limit: int) -> int:
    """Return the last line, up to `limit`, that starts a definition outside any comment or string. Else return 0."""
    start = next((index for index in range(min(limit, len(lines) - 1), 0, -1) if _DEFINITION.match(lines[index])), 0)
    above = "\n".join(lines[:start])
    is_open = any(above.count(mark) % 2 for mark in ('"""', "'''", "`")) or above.rfind("/*") > above.rfind("*/")
    return 0 if is_open or "<<" in above or 'r#"' in above else start


def _count_shared_ends(before: list[str], after: list[str]) -> tuple[int, int]:
    """Return how many lines two texts share at their start, and how many more at their end."""
    shortest = min(len(before), len(after))
    start = next((index for index in range(shortest) if before[index] != after[index]), shortest)
    tails = islice(zip(reversed(before), reversed(after), strict=False), shortest - start)
    return start, next((index for index, (old, new) in enumerate(tails) if old != new), shortest - start)


def _compare(pairs: list[tuple[list[str], list[str]]], *, is_whole: bool) -> tuple[list[_Passage], list[_Passage]]:
    """Mark the lines that one side has more often than the other, whatever their order and indentation."""
    shared = [_count_shared_ends(*pair) for pair in pairs]
    middles = [
        [
            [(index, pair[side][index].strip()) for index in range(start, len(pair[side]) - end)]
            for pair, (start, end) in zip(pairs, shared, strict=True)
        ]
        for side in (0, 1)
    ]
    sides: tuple[list[_Passage], list[_Passage]] = ([], [])
    for side, passages in enumerate(sides):
        others = Counter(line for middle in middles[1 - side] for _, line in middle)
        for pair, middle in zip(pairs, middles[side], strict=True):
            changed = []
            for index, line in middle:
                others[line] -= 1
                if others[line] < 0:
                    changed.append(index)
            passages.append(_Passage(pair[side], changed, is_whole))
    return sides
