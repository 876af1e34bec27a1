"""Tells from its words alone that a command line cannot match a step. Parsing is the costliest part of a check."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from heeded.rules.commands import ALIASED_WORDS, CHECK_TASKS, GROUP_TASKS, GROUP_TOOLS, TASK_RUNNERS, get_tool_name
from heeded.rules.patterns import expand_alternatives, get_script_arguments
from heeded.rules.steps import CHANGE_VERBS, COMMAND_VERBS, RuleStep
from heeded.util.text import split_names


class WordTest(NamedTuple):
    """A command passes if its collected words have one of each set of `words`, and its text has all `texts`."""

    words: tuple[frozenset[str], ...] = ()
    texts: tuple[str, ...] = ()


_TO_WORDS = bytes(code if chr(code) in "abcdefghijklmnopqrstuvwxyz" else 32 for code in range(256))
_NOT_TO_A_FILE = re.compile(r"[-=]>|>[&=]|> ?/dev/")
_WILD_WORD = re.compile(r"[A-Za-z]*[*?][A-Za-z*?]*|\{.*\}")
_VIEWERS = split_names("rg grep cat head tail nl ls wc jq echo printf cd which")
_VIEWER_ARGUMENTS = re.compile(
    rf"([;&|(\n] *(?:{'|'.join(sorted(_VIEWERS))}|sed -n|git (?:status|diff|log|show)) )[^;&|(`>\n]*"
)
_QUOTATION = re.compile(r"""'[\w./:@=+-]*'|"[\w./:@=+$-]*"|('[^']*'|"[^"]*")""")
_HIDES_QUOTES = re.compile(r"\$\(|[`#]|\\['\"]")
_MAX_TRIMMED_CHARS = 2000
_RUNS_TEXT = re.compile(r"<<|sh -\w*c | -[ce] ['\"]|eval |ommand ")
_VARIABLE_PROGRAM = re.compile(r"""(?:^|[;&|(\n]) *"?\$""")
_SCRIPT_WRITES = split_names("open write writefile writefilesync")
_WRITERS = split_names("> tee cp mv rm unlink touch patch applypatch inplace content")
_READERS = split_names("cat tac head tail nl less more cut fold column bat batcat sed gsed awk jq content gc type show")
_GIT_WORDS = {
    "commit": split_names("commit"),
    "push": split_names("push"),
    "branch": split_names("checkout switch branch worktree"),
    "pr": split_names("pr mr"),
}
_GIT_PROGRAMS = split_names("git gh glab")
_tests: dict[tuple[str, str], WordTest | None] = {}


def split_words(text: str) -> list[str]:
    """Split a text into its runs of ASCII letters, in lower case."""
    return text.encode(errors="replace").lower().translate(_TO_WORDS).decode().split()


def collect_command_words(line: str) -> set[str]:
    """Return the words of a command line that can say what it runs or changes.

    Long quotations and the arguments of programs that only show things are left out. `>` stands for a possible write,
    and `$` for a program that a variable names.
    """
    has_code = _RUNS_TEXT.search(line) is not None
    is_plain = not has_code and len(line) < _MAX_TRIMMED_CHARS and not _HIDES_QUOTES.search(line)
    kept = _VIEWER_ARGUMENTS.sub(r"\1", f";{_QUOTATION.sub(_drop_quotation, line)}") if is_plain else line
    words = set(split_words(kept))
    if (">" in kept and kept.count(">") > len(_NOT_TO_A_FILE.findall(kept))) or (
        "i" in words and not words.isdisjoint(("sed", "gsed", "perl"))
    ):
        words.add(">")
    if "$" in kept and _VARIABLE_PROGRAM.search(kept):
        words.add("$")
    if has_code and not _SCRIPT_WRITES.isdisjoint(words):
        words.add(">")
    return words


def _drop_quotation(found: re.Match[str]) -> str:
    return " " if found[1] else found[0]


def list_literal_words(pattern: str) -> list[str]:
    return split_words(_WILD_WORD.sub(" ", pattern))


@cache
def list_group_words(group: str) -> frozenset[str]:
    names = GROUP_TOOLS.get(group, frozenset()) | GROUP_TASKS.get(group, frozenset())
    return frozenset(max(split_words(name), key=len) for name in names)


def list_command_words(step: RuleStep) -> list[str]:
    """List the words that every command which matches a step's pattern has."""
    if not step.command:
        return []
    command = step.command
    arguments = [each for each in get_script_arguments(command) if each[:1] != "-" or each[:2] == "--"]
    name = get_tool_name(command) or "".join(command.wrappers[-1:])
    own = list_literal_words(" ".join(arguments))
    return list_literal_words(name) + [word for word in own if word not in ALIASED_WORDS]


def build_word_test(step: RuleStep) -> WordTest | None:
    """Return what a command line must hold to match a step, or None if no command line can."""
    key = step.verb, step.pattern
    if key not in _tests:
        _tests[key] = _build_command_test(step) if step.verb in COMMAND_VERBS else _build_other_test(*key)
    return _tests[key]


def _build_command_test(step: RuleStep) -> WordTest:
    if step.command or step.pattern == "@command":
        words = list_command_words(step)
        return WordTest(tuple(frozenset([word]) for word in words[:1]), tuple(words[1:]))
    short = {"@tests": ["t"], "@build": ["make"], "@install": ["yarn"]}.get(step.pattern, [])
    return WordTest((list_group_words(step.pattern).union(short),))


def _build_other_test(verb: str, pattern: str) -> WordTest | None:
    if verb in _GIT_WORDS:
        return build_git_test(_GIT_WORDS[verb])
    name = [] if pattern.startswith("@") else list_literal_words(pattern.rstrip("/*").rpartition("/")[2])
    named = (max(name, key=len),) if name and "*." not in pattern else ()
    if verb in CHANGE_VERBS:
        return WordTest((_WRITERS.union(named),))
    return (WordTest(texts=named) if named else WordTest((_READERS,))) if verb == "read" else None


def build_git_test(words: frozenset[str]) -> WordTest:
    return WordTest((_GIT_PROGRAMS, words))


def build_wide_test(step: RuleStep) -> WordTest | None:
    """Return what a command line must hold to do a step in some other way, such as through a script."""
    if step.verb in COMMAND_VERBS:
        return WordTest((_list_starting_words().union(list_command_words(step)[:1]),))
    return None if build_word_test(step) is None else WordTest()


@cache
def _list_starting_words() -> frozenset[str]:
    groups = (word for group in GROUP_TOOLS for word in list_group_words(group))
    return TASK_RUNNERS.union(CHECK_TASKS, groups, split_names("$ sh bash lefthook node python py"))


def list_trigger_words(steps: Iterable[RuleStep]) -> list[str] | None:
    """List words of which a call's text or folder must hold one to match a step, or None if there are no such words."""
    found: set[str] = set()
    for step in steps:
        if step.verb in ("read", *CHANGE_VERBS) and not step.pattern.startswith("@"):
            pieces = (re.split(r"[/*?~]", each.lower()) for each in expand_alternatives(step.pattern))
            found.update(max(reversed(each), key=len) for each in pieces)
            continue
        test = build_word_test(step) if step.verb in (*COMMAND_VERBS, *_GIT_WORDS) else None
        if not (test and test.words):
            return None
        found.update(test.texts[-1:] or test.words[-1], ["pull"] * (step.verb == "pr"))
    return sorted(found)
