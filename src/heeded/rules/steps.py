"""Parses one step of a rule, such as `run pytest` or `{ do = "write *.ts", has = "console\\.log" }`."""

import json
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol, cast, get_args

from heeded.rules.commands import unwrap_launch
from heeded.rules.definitions import StepDefinition, TextPart
from heeded.rules.patterns import expand_alternatives
from heeded.shell import CommandTooComplexError
from heeded.shell.launchers import ProgramLaunch, identify_launch
from heeded.util.text import format_spelling_hint

RuleVerb = Literal[
    "read",
    "write",
    "create",
    "edit",
    "delete",
    "run",
    "pass",
    "fail",
    "commit",
    "push",
    "branch",
    "pr",
    "call",
    "use",
    "load",
    "reply",
    "prompt",
]
VERBS: tuple[RuleVerb, ...] = get_args(RuleVerb)
COMMAND_VERBS: tuple[RuleVerb, ...] = ("run", "pass", "fail")
CHANGE_VERBS: tuple[RuleVerb, ...] = ("write", "create", "edit", "delete")
COMMAND_GROUPS = ("@tests", "@lint", "@format", "@types", "@build", "@install", "@command")
PATH_GROUPS = ("@code", "@tests", "@docs")

MAX_STEP_CHARS = 200
MAX_PATTERN_CHARS = 1000
MAX_EXCEPTIONS = 40

_PLACE: tuple[TextPart, ...] = ("path", "name")
_CONTENT: tuple[TextPart, ...] = ("added", "code", "comments", "strings", "uncommented", "removed", "file", *_PLACE)
_PARTS: dict[RuleVerb, tuple[TextPart, ...]] = {
    **dict.fromkeys(("write", "create", "edit"), _CONTENT),
    **dict.fromkeys(("read", "delete"), _PLACE),
    **dict.fromkeys(COMMAND_VERBS, ("arguments", "line", "output", "folder")),
    **dict.fromkeys(("push", "branch", "load"), ("name",)),
    **dict.fromkeys(("call", "use"), ("arguments",)),
    **dict.fromkeys(("reply", "prompt"), ("text",)),
    "commit": ("message", "subject", "body", "trailers", "branch"),
    "pr": ("text", "title", "body"),
}
"""The parts that each verb's patterns can look at. The first is the default."""
_NEED_NO_OBJECT = ("commit", "push", "branch", "pr", "reply", "prompt")
_REGULAR_EXPRESSION = re.compile(r"\A\^|\$\Z|\\[.dswb]|[)\]][+{]|\(\?|\(.*\|.*\)")
_SHELL_SYNTAX = frozenset(("&&", "||", "|", ";", ">", ">>", "<"))


class TextPattern(Protocol):
    def search(self, text: str | bytes) -> "re.Match[str] | None": ...

    def finditer(self, text: str) -> "Iterator[re.Match[str]]": ...


class RuleStep(NamedTuple):
    """Something that an agent can do. For a command, `command` is the parsed `pattern`, unless that names a group."""

    verb: RuleVerb
    pattern: str
    command: ProgramLaunch | None = None
    has: str | None = None
    lacks: str | None = None
    part: TextPart | None = None
    exceptions: "tuple[RuleStep, ...]" = ()

    @property
    def has_conditions(self) -> bool:
        return bool(self.part or self.exceptions)

    @property
    def identity(self) -> list[str]:
        if not self.has_conditions:
            return [self.verb, self.pattern]
        exceptions = sorted(each.identity for each in self.exceptions)
        return [self.verb, self.pattern, json.dumps([self.has, self.lacks, self.part, exceptions])]

    @property
    def description(self) -> str:
        tests = [f"{word} /{each}/" for word, each in (("has", self.has), ("lacks", self.lacks)) if each]
        text = f"{self.verb} {self.pattern}" + (f" whose {self.part} {' and '.join(tests)}" if tests else "")
        return text + (f" (except {', '.join(s.description for s in self.exceptions)})" if self.exceptions else "")


@lru_cache(maxsize=4096)
def compile_text_pattern(pattern: str) -> TextPattern:
    """Compile a pattern with RE2, whose searches take linear time. `^` and `$` match at each line."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return cast(TextPattern, re2.compile(f"(?m){pattern}", options))
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "")
        raise ValueError(
            f"this pattern is not valid ({cause}). Write it for RE2, without look-arounds or back-references."
        ) from None


def parse_step(given: str | StepDefinition, *, is_exception: bool = False) -> RuleStep:
    """Parse a step. Raise a `ValueError` whose message says how to correct it."""
    if isinstance(given, str):
        return _parse_action(given)
    step = _parse_action(given.do)
    patterns = [each for each in (given.has, given.lacks) if each is not None]
    for pattern in patterns:
        if not 0 < len(pattern) <= MAX_PATTERN_CHARS:
            raise ValueError(f"a pattern has 1 to {MAX_PATTERN_CHARS:,} characters. Correct it, then try again.")
        if "\b" in pattern:
            raise ValueError("in double quotes, TOML reads `\\b` as a backspace. Put the pattern in single quotes.")
        compile_text_pattern(pattern)
    parts = _PARTS[step.verb]
    if given.part and not patterns:
        raise ValueError("`in` says where to look for a pattern. Add `has` or `lacks`.")
    if given.part and given.part not in parts:
        raise ValueError(f"`{step.verb}` has no {given.part}. Set `in` to one of: {', '.join(parts)}.")
    excepted = given.exceptions if isinstance(given.exceptions, list) else [given.exceptions]
    if len(excepted) > MAX_EXCEPTIONS or (is_exception and given.exceptions):
        raise ValueError(f"a step has up to {MAX_EXCEPTIONS} exceptions, with none of their own. Split the rule.")
    return step._replace(
        has=given.has,
        lacks=given.lacks,
        part=(given.part or parts[0]) if patterns else None,
        exceptions=tuple(parse_step(each, is_exception=True) for each in excepted if each is not None),
    )


@lru_cache(maxsize=4096)
def _parse_action(text: str) -> RuleStep:
    if len(text) > MAX_STEP_CHARS:
        raise ValueError(f"a step has at most {MAX_STEP_CHARS} characters. Shorten it.")
    first, pattern, *_ = *text.split(maxsplit=1), "", ""
    verb, pattern = next((each for each in VERBS if each == first.lower().rstrip(":")), None), pattern.strip(" \t\n`")
    if verb is None:
        raise ValueError(
            f'a step begins with a verb, as in "run pytest", not with {first!r}. {format_spelling_hint(first, VERBS)}'
        )
    if not pattern and verb not in _NEED_NO_OBJECT:
        raise ValueError(f"{verb} what? Name it after the verb, or write `{verb} *` for anything.")
    if _REGULAR_EXPRESSION.search(pattern):
        raise ValueError("patterns are not regular expressions. Use `*`, `**` and `?`, and a list for alternatives.")
    _check_group(verb, pattern)
    if verb in COMMAND_VERBS:
        return RuleStep(verb, pattern, None if pattern in COMMAND_GROUPS else _parse_command_pattern(pattern))
    if verb == "call" and pattern.startswith("mcp__"):
        pattern = pattern.removeprefix("mcp__").replace("__", ".", 1)
    expand_alternatives(pattern)
    return RuleStep(verb, pattern.strip("'\"").replace("\\", "/") or "*")


def _check_group(verb: RuleVerb, pattern: str) -> None:
    """Refuse a misspelt group, which would match nothing. A folder, unlike a program, may have a name like `@types`."""
    groups = COMMAND_GROUPS if verb in COMMAND_VERBS else PATH_GROUPS if verb in ("read", *CHANGE_VERBS) else ()
    name = re.match(r"@\w+(?!\S)", pattern)
    if not name or pattern in groups:
        return
    if name[0] in groups:
        raise ValueError(f"`{name[0]}` stands alone. Remove what follows it.")
    if verb in COMMAND_VERBS or name[0].lower().rstrip("s") in (each.rstrip("s") for each in groups):
        raise ValueError(f"there is no group `{name[0]}`. {format_spelling_hint(name[0], groups)}")


def _parse_command_pattern(pattern: str) -> ProgramLaunch:
    try:
        words = shlex.split(pattern)
        launch = unwrap_launch(identify_launch(words))
    except (ValueError, CommandTooComplexError):
        raise ValueError("this command cannot be parsed. Close its quotes, or shorten it.") from None
    if _SHELL_SYNTAX.intersection(words) or words[0].endswith(";") or launch.inline is not None:
        raise ValueError("a step names one command, without `&&`, a pipe or a nested shell. Make a rule for each.")
    if not launch.program and not launch.wrappers:
        raise ValueError("it names no program. Name one.")
    return launch
