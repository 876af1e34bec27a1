"""Matches paths and commands against a rule's patterns.

Patterns have wildcards but no repetition, so matching cannot take exponential time.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from heeded.rules.commands import iter_spellings
from heeded.shell import MAX_PATH_CHARS
from heeded.shell.launchers import ProgramLaunch

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|~/")
_WORKTREE = re.compile(r"\A(?:\.\w+/|\.)?worktrees/[^/]+(?:/|\Z)")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 64
_PYTHON = re.compile(r"(python|pip)[\d.]+")
_SHORT_OPTIONS = re.compile(r"-[A-Za-z]+")


class PatternRoots(NamedTuple):
    """The folders from which relative patterns start."""

    folders: tuple[str, ...] = ()
    home: str | None = None
    checkouts: tuple[str, ...] = ()
    """The project's top folder, then its other worktrees."""

    @lru_cache(maxsize=4096)  # noqa: B019 - a tuple of strings, which holds on to nothing else
    def find_relative(self, path: str) -> str | None:
        """Return a path from the top of its checkout, or else from the first folder that holds it."""
        holders = [root for root in self.checkouts if f"{path}/".startswith(f"{root}/")]
        holders = holders or [root for root in self.folders if f"{path}/".startswith(f"{root}/")][:1]
        return _WORKTREE.sub("", path[max(map(len, holders)) + 1 :]) if holders else None

    def move_to_project(self, path: str) -> str:
        """Return the path that a file of a worktree has in the project itself."""
        if (len(self.checkouts) > 1 or "worktrees/" in path) and any(map(path.startswith, self.checkouts)):
            relative = self.find_relative(path)
            return path if relative is None else f"{self.checkouts[0]}/{relative}"
        return path

    def is_outside(self, path: str | None) -> bool:
        return bool(path and self.folders and is_absolute(path) and self.find_relative(path) is None)


def matches_wildcard(word: str, pattern: str) -> bool:
    """Match a word against a pattern with `*` and `?`. Brackets are plain text, as in `pages/[id].tsx`.

    `fnmatch` never backtracks to an earlier `*`.
    """
    return fnmatchcase(word[:MAX_PATH_CHARS], pattern.replace("[", "[[]"))


def is_absolute(path: str) -> bool:
    return bool(_ABSOLUTE.match(path))


@lru_cache(maxsize=16384)
def match_path(path: str, pattern: str, roots: PatternRoots) -> bool | None:
    """Match a path against a pattern, as .gitignore does.

    Return None if the path is not fully known, or is a folder that holds what the pattern names.
    """
    answer: bool | None = False
    for each in expand_alternatives(pattern):
        if (found := _match_one_pattern(path, each, roots)) is not False:
            if found:
                return True
            answer = None
    return answer


@lru_cache(maxsize=4096)
def expand_alternatives(pattern: str) -> tuple[str, ...]:
    """Turn `*.{ts,tsx}` into one pattern for each choice, or raise a `ValueError` if they are too many."""
    patterns = [pattern]
    while _ALTERNATIVES.search(patterns[0]):
        found = ((each, _ALTERNATIVES.search(each)) for each in patterns)
        patterns = [f"{each[: at.start()]}{c}{each[at.end() :]}" for each, at in found if at for c in at[1].split(",")]
        if len(patterns) > _MAX_ALTERNATIVES:
            raise ValueError(f"braces give at most {_MAX_ALTERNATIVES} patterns. Use a list of steps.")
    return tuple(patterns)


def _match_one_pattern(path: str, pattern: str, roots: PatternRoots) -> bool | None:
    if pattern.startswith("~/") and roots.home and not path.startswith("~/"):
        pattern = roots.home + pattern[1:]
    if (
        pattern.startswith("*.")
        and "/" not in pattern
        and not _has_wildcard(pattern[1:] + path)
        and pattern[1:] not in path
    ):
        return False  # The usual pattern and the usual answer.
    is_name = "/" not in pattern.rstrip("/")
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if is_absolute(pattern) and is_absolute(path):
        return _match_path_parts(path, parts)
    if is_name and matches_wildcard(path.rpartition("/")[2], pattern):
        return True
    if not is_absolute(path):
        return None if _match_path_parts(path, ["**", *parts]) else False
    below = (path[len(root) + 1 :] for root in roots.folders if path.startswith(f"{root}/"))
    answers = {_match_path_parts(each, ["**", *parts] if is_name else parts) for each in below}
    return True if True in answers else None if None in answers else False


def _has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text


def _match_path_parts(path: str, parts: Sequence[str]) -> bool | None:
    """Match a path against a pattern's parts.

    All ways through the pattern are followed at once, so the work is at most the product of the two lengths.
    """

    def skipping(places: set[int]) -> set[int]:
        for index, part in enumerate(parts):
            if part == "**" and index in places:
                places.add(index + 1)
        return places

    places, exact = skipping({0}), True
    for name in filter(None, path.split("/")):
        is_glob = _has_wildcard(name)  # The shell expanded it to files that are not on record.
        fitting = {at + 1 for at in places if parts[at] != "**" and matches_wildcard(name, parts[at])}
        if is_glob and not fitting:
            fitting = {at + 1 for at in places if parts[at] != "**" and matches_wildcard(parts[at], name[:200])}
            exact = exact and not fitting
        places = skipping(fitting | {at for at in places if parts[at] == "**"})
        if len(parts) in places:
            return exact or None
        if not places:
            return False
    return None if "**" not in parts[: min(places, default=0) + 1] else False


def match_command(
    launch: ProgramLaunch, script: str | None, pattern: ProgramLaunch, roots: PatternRoots
) -> bool | None:
    """Match a launch against a command pattern, or return None if that is uncertain.

    `script` is the resolved path of what `launch` runs.
    """
    if not set(pattern.wrappers) <= set(launch.wrappers):
        return False
    if not pattern.program or (not pattern.arguments and pattern.program in launch.wrappers):
        return True
    if pattern.script:
        found = match_path(script, pattern.script.removeprefix("./"), roots) if script else False
        if found is False and launch.script and "/" in pattern.script and launch.script == pattern.script:
            found = True  # Typed as the rule has it, from whichever folder.
        return found if _match_arguments(get_script_arguments(launch), get_script_arguments(pattern)) else False
    name, wanted = pattern.module or _strip_version(pattern.program), get_script_arguments(pattern)
    own = launch.module or (launch.script or "").replace("\\", "/").rpartition("/")[2].lower()
    if own and matches_wildcard(own, name) and _match_arguments(get_script_arguments(launch), wanted):
        return True
    return matches_wildcard(_strip_version(launch.program), name) and (
        _match_arguments(launch.arguments, wanted) or any(_match_arguments(w, wanted) for w in iter_spellings(launch))
    )


def get_script_arguments(launch: ProgramLaunch) -> Sequence[str]:
    """Return the arguments of the script or module, without those of its interpreter."""
    started, words = launch.script or launch.module, launch.arguments
    return words[words.index(started) + 1 :] if started and started in words else words


def _strip_version(program: str) -> str:
    versioned = _PYTHON.fullmatch(program)
    return versioned[1] if versioned else program.partition("@")[0]


def _match_arguments(words: Sequence[str], wanted: Sequence[str]) -> bool:
    """Return whether the wanted arguments are present.

    Options may be anywhere. Other words must keep their order, and the first is the subcommand.
    """
    if not all(_has_option(words, each) for each in wanted if each.startswith("-")):
        return False
    plain = [each for each in wanted if not each.startswith("-")]
    if not plain or plain == ["*"]:
        return True
    if plain[0] == "*":
        return _match_subsequence(words, plain[1:])
    for index, word in enumerate(words):
        if not word.startswith("-"):
            if matches_wildcard(word, plain[0]):
                return _match_subsequence(words[index + 1 :], plain[1:])
            if not (index and words[index - 1].startswith("-")):  # Else it may be that option's value.
                break
    return False


def _match_subsequence(words: Sequence[str], wanted: Sequence[str]) -> bool:
    remaining = iter(words)
    return all(any(matches_wildcard(word, each) for word in remaining) for each in wanted)


def _has_option(words: Sequence[str], option: str) -> bool:
    if any(matches_wildcard(word, option) or matches_wildcard(word, f"{option}=*") for word in words):
        return True
    letters = "".join(word for word in words if _SHORT_OPTIONS.fullmatch(word))
    return bool(_SHORT_OPTIONS.fullmatch(option)) and set(option[1:]) <= set(letters)
