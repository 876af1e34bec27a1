"""Parses a rules file. Errors give the line of the mistake."""

import json
import re
import shlex
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from heeded.shell import CommandTooComplexError
from heeded.shell.launchers import ProgramLaunch, identify_launch
from heeded.util.digests import hash_text
from heeded.util.text import format_spelling_hint
from heeded.util.toml_file import TomlFile, TomlKey

RuleVerb = Literal["read", "write", "run", "pass", "call", "load"]
RuleRole = Literal["must", "must_not", "before", "after", "when", "unless"]
VERBS: tuple[RuleVerb, ...] = get_args(RuleVerb)
ROLES: tuple[RuleRole, ...] = get_args(RuleRole)

MAX_BYTES = 2**20
MAX_RULES = 200
MAX_CHOICES = 20
MAX_STEP_CHARS = 200

_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,63}")
_REGULAR_EXPRESSION = re.compile(r"\A\^|\$\Z|\\[.dswb]|[)\]][+{]|\(\?|\(.*\|.*\)")
_SHELL_SYNTAX = frozenset(("&&", "||", "|", ";", ">", ">>", "<"))

_StepChoices = str | list[str] | None


class RuleDefinition(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A rule as it is written in the file.

    Results from store format 11 are found by a digest of its `repr`, so the class and its fields keep their names.
    """

    id: str
    quote: str | None = None
    must: _StepChoices = None
    must_not: _StepChoices = None
    before: _StepChoices = None
    after: _StepChoices = None
    when: _StepChoices = None
    unless: _StepChoices = None
    within: Literal["turn", "session"] = "turn"
    draft: bool = False


class _RulesDocument(Struct, forbid_unknown_fields=True):
    rule: tuple[RuleDefinition, ...] = ()


class RuleStep(NamedTuple):
    """Something that an agent can do. For `run` and `pass`, `command` is the parsed `pattern`."""

    verb: RuleVerb
    pattern: str
    command: ProgramLaunch | None = None


class ParsedRule(Struct, frozen=True):
    """A validated rule, with its steps parsed and its line in the file."""

    stated: RuleDefinition
    steps: dict[RuleRole, tuple[RuleStep, ...]]
    """The steps of each role. Any one of them satisfies the role."""
    line: int | None = None

    @property
    def id(self) -> str:
        return self.stated.id

    @property
    def digest(self) -> str:
        """A digest of what the rule demands, whatever its id. Results are stored under it, so it must not change."""
        steps = sorted([role, sorted([step.verb, step.pattern] for step in own)] for role, own in self.steps.items())
        quote = "".join(filter(str.isalnum, (self.stated.quote or "").casefold()))
        return hash_text(json.dumps([steps, self.stated.within, quote]))

    @property
    def description(self) -> str:
        clauses = (
            f"{role.replace('_', ' ')} {' or '.join(f'{step.verb} {step.pattern}' for step in steps)}"
            for role, steps in self.steps.items()
        )
        return ", ".join(clauses) + ", within the session" * (self.stated.within == "session")


def parse_rules(text: str, origin: object) -> list[ParsedRule]:
    """Parse the text of a rules file, including its drafts. `origin` names the file in errors."""
    file = TomlFile(text, origin)
    stated = file.convert(_RulesDocument).rule
    if len(stated) > MAX_RULES:
        raise file.build_error(("rule", MAX_RULES), f"the limit is {MAX_RULES} rules. Remove some.")
    rules: dict[str, ParsedRule] = {}
    headings = [number for number, line in enumerate(text.split("\n"), 1) if line.lstrip().startswith("[[")]
    for index, each in enumerate(stated):
        at: TomlKey = ("rule", index)
        if not _ID.fullmatch(each.id):
            raise file.build_error(
                (*at, "id"), "an id is one word of up to 64 characters. Write one like `tests-first`."
            )
        if each.id in rules:
            raise file.build_error((*at, "id"), f"an earlier rule has the id {each.id!r}. Give each its own.")
        if (each.must is None) == (each.must_not is None):
            raise file.build_error(at, "a rule has either `must` or `must_not`. Give it exactly one of them.")
        steps = {
            role: _parse_step_choices(file, (*at, role), given)
            for role in ROLES
            if (given := getattr(each, role)) is not None
        }
        rules[each.id] = ParsedRule(each, steps, headings[index] if len(headings) == len(stated) else None)
    return list(rules.values())


def _parse_step_choices(file: TomlFile, at: TomlKey, given: str | list[str]) -> tuple[RuleStep, ...]:
    choices = [given] if isinstance(given, str) else given
    if not 0 < len(choices) <= MAX_CHOICES:
        raise file.build_error(at, f"a list holds 1 to {MAX_CHOICES} steps. Correct it, then try again.")
    steps = []
    for index, choice in enumerate(choices):
        try:
            steps.append(parse_step(choice))
        except ValueError as error:
            raise file.build_error((*at, index), str(error), at) from None
    return tuple(steps)


def parse_step(text: str) -> RuleStep:
    """Parse a step such as `run pytest`. Raise a `ValueError` whose message says how to correct it."""
    if len(text) > MAX_STEP_CHARS:
        raise ValueError(f"a step has at most {MAX_STEP_CHARS} characters. Shorten it.")
    first, pattern, *_ = *text.split(maxsplit=1), "", ""
    verb, pattern = next((each for each in VERBS if each == first.lower().rstrip(":")), None), pattern.strip(" \t\n`")
    if verb is None:
        raise ValueError(
            f'a step begins with a verb, as in "run pytest", not with {first!r}. {format_spelling_hint(first, VERBS)}'
        )
    if not pattern:
        raise ValueError(f"{verb} what? Name it after the verb, or write `{verb} *` for anything.")
    if _REGULAR_EXPRESSION.search(pattern):
        raise ValueError("patterns are not regular expressions. Use `*`, `**` and `?`, and a list for alternatives.")
    if verb in ("run", "pass"):
        return RuleStep(verb, pattern, _parse_command_pattern(pattern))
    if verb == "call" and pattern.startswith("mcp__"):
        pattern = pattern.removeprefix("mcp__").replace("__", ".", 1)
    return RuleStep(verb, pattern.strip("'\"").replace("\\", "/"))


def _parse_command_pattern(pattern: str) -> ProgramLaunch:
    try:
        words = shlex.split(pattern)
        launch = identify_launch(words)
    except (ValueError, CommandTooComplexError):
        raise ValueError("this command cannot be parsed. Close its quotes, or shorten it.") from None
    if _SHELL_SYNTAX.intersection(words) or words[0].endswith(";") or launch.inline is not None:
        raise ValueError("a step names one command, without `&&`, a pipe or a nested shell. Make a rule for each.")
    if not launch.program and not launch.wrappers:
        raise ValueError("it names no program. Name one.")
    return launch
