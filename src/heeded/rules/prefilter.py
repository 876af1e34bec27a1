"""Tells from its words alone that a command line cannot match a step. Parsing is the costliest part of a check."""

import re
from collections.abc import Iterable
from functools import lru_cache

from heeded.rules.commands import ALIASED_WORDS, CHECK_TASKS, GROUP_TASKS, GROUP_TOOLS, TASK_RUNNERS, get_tool_name
from heeded.rules.patterns import get_script_arguments
from heeded.rules.steps import CHANGE_VERBS, COMMAND_VERBS, RuleStep
from heeded.util.text import split_names

WordTest = tuple[frozenset[str], ...]
"""A command passes if it has a word of each set."""

_TO_WORDS = bytes(code if chr(code) in "abcdefghijklmnopqrstuvwxyz" else 32 for code in range(256))
_NOT_TO_A_FILE = re.compile(r"[-=]>|>[&=]|> ?/dev/")
_WILD_WORD = re.compile(r"[A-Za-z]*[*?][A-Za-z*?]*|\{.*\}")
_WRITERS = split_names("> tee cp mv rm unlink touch patch applypatch inplace content out open write writefilesync")
_READERS = split_names("cat tac head tail nl less more cut fold column bat batcat sed gsed awk jq content gc type show")
_GIT_WORDS = {
    "commit": split_names("commit"),
    "push": split_names("push"),
    "branch": split_names("checkout switch branch worktree"),
    "pr": split_names("pr mr"),
}


def split_words(text: str) -> list[str]:
    """Split a text into its runs of ASCII letters, in lower case."""
    return text.encode(errors="replace").lower().translate(_TO_WORDS).decode().split()


def collect_command_words(line: str) -> set[str]:
    """Return a command line's words, with `>` if it may write to a file and `$` if it has a variable."""
    words = set(split_words(line))
    if (">" in line and line.count(">") > len(_NOT_TO_A_FILE.findall(line))) or (
        "i" in words and not words.isdisjoint(("sed", "gsed", "perl"))
    ):
        words.add(">")
    if "$" in line:
        words.add("$")
    return words


def list_literal_words(pattern: str) -> list[str]:
    return split_words(_WILD_WORD.sub(" ", pattern))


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
    if step.verb in COMMAND_VERBS:
        if step.command or step.pattern == "@command":
            return tuple(frozenset([word]) for word in list_command_words(step))
        short = {"@tests": ["t"], "@build": ["make"], "@install": ["yarn"]}.get(step.pattern, [])
        return (list_group_words(step.pattern).union(short),)
    return _build_other_test(step.verb, step.pattern)


@lru_cache(maxsize=4096)
def _build_other_test(verb: str, pattern: str) -> WordTest | None:
    if verb in _GIT_WORDS:
        return (split_names("git gh glab"), _GIT_WORDS[verb])
    name = [] if pattern.startswith("@") else list_literal_words(pattern.rstrip("/*").rpartition("/")[2])
    named = frozenset([max(name, key=len)] if name and "*." not in pattern else [])
    if verb in CHANGE_VERBS:
        return (_WRITERS | named,)
    return (named or _READERS,) if verb == "read" else None


def build_wide_test(step: RuleStep) -> WordTest | None:
    """Return what a command line must hold to do a step in some other way, such as through a script."""
    if step.verb in COMMAND_VERBS:
        groups = (word for group in GROUP_TOOLS for word in list_group_words(group))
        others = split_names("$ sh bash lefthook node python py tsx")
        return (TASK_RUNNERS.union(CHECK_TASKS, groups, others, list_command_words(step)[:1]),)
    return None if build_word_test(step) is None else ()


def list_trigger_words(steps: Iterable[RuleStep]) -> list[str] | None:
    """List words of which a call's text must hold one to match any of the steps, or None if there are no such words."""
    found: set[str] = set()
    for step in steps:
        test = build_word_test(step) if step.verb in (*COMMAND_VERBS, *_GIT_WORDS) else None
        if not test:
            return None
        found |= test[-1] | ({"pull"} if step.verb == "pr" else set())
    return sorted(found)
