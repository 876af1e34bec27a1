"""The rules file. A mistake is told with its line."""

import json
import re
import shlex
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from heeded.evidence.spelling import advice
from heeded.evidence.toml_file import Key, TomlFile
from heeded.evidence.versions import digest
from heeded.shell.launchers import Launch, identify
from heeded.shell.limits import TooComplex

Verb = Literal["read", "write", "run", "pass", "call", "load"]
Role = Literal["must", "must_not", "before", "after", "when", "unless"]
VERBS: tuple[Verb, ...] = get_args(Verb)
ROLES: tuple[Role, ...] = get_args(Role)

MOST_BYTES = 2**20
MOST_RULES = 200
MOST_CHOICES = 20
LONGEST_STEP = 200

_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,63}")
_REGULAR_EXPRESSION = re.compile(r"\A\^|\$\Z|\\[.dswb]|[)\]][+{]|\(\?|\(.*\|.*\)")
_SHELL_SYNTAX = frozenset(("&&", "||", "|", ";", ">", ">>", "<"))

_Steps = str | list[str] | None


class Stated(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A rule as it is written."""

    id: str
    quote: str | None = None
    must: _Steps = None
    must_not: _Steps = None
    before: _Steps = None
    after: _Steps = None
    when: _Steps = None
    unless: _Steps = None
    within: Literal["turn", "session"] = "turn"
    draft: bool = False


class _Document(Struct, forbid_unknown_fields=True):
    rule: tuple[Stated, ...] = ()


class Step(NamedTuple):
    """Something that an agent can do. `command` is the parsed `pattern` of `run` and `pass`."""

    verb: Verb
    pattern: str
    command: Launch | None = None


class Rule(Struct, frozen=True):
    stated: Stated
    steps: dict[Role, tuple[Step, ...]]
    """Any one of a role's steps fills it."""
    line: int | None = None

    @property
    def id(self) -> str:
        return self.stated.id

    @property
    def digest(self) -> str:
        """Identify what the rule demands, whatever its id. Stored results are kept under it, so it must not change."""
        steps = sorted([role, sorted([step.verb, step.pattern] for step in own)] for role, own in self.steps.items())
        quote = "".join(filter(str.isalnum, (self.stated.quote or "").casefold()))
        return digest(json.dumps([steps, self.stated.within, quote]))

    @property
    def words(self) -> str:
        told = (
            f"{role.replace('_', ' ')} {' or '.join(f'{step.verb} {step.pattern}' for step in steps)}"
            for role, steps in self.steps.items()
        )
        return ", ".join(told) + ", within the session" * (self.stated.within == "session")


def parse_rules(text: str, origin: object) -> list[Rule]:
    """Drafts are among them."""
    file = TomlFile(text, origin)
    stated = file.convert(_Document).rule
    if len(stated) > MOST_RULES:
        raise file.fault(("rule", MOST_RULES), f"the limit is {MOST_RULES} rules. Remove some.")
    rules: dict[str, Rule] = {}
    headings = [number for number, line in enumerate(text.split("\n"), 1) if line.lstrip().startswith("[[")]
    for index, each in enumerate(stated):
        at: Key = ("rule", index)
        if not _ID.fullmatch(each.id):
            raise file.fault((*at, "id"), "an id is one word of up to 64 signs. Write one like `tests-first`.")
        if each.id in rules:
            raise file.fault((*at, "id"), f"an earlier rule has the id {each.id!r}. Give each its own.")
        if (each.must is None) == (each.must_not is None):
            raise file.fault(at, "a rule has either `must` or `must_not`. Give it exactly one of them.")
        steps = {role: _steps(file, (*at, role), given) for role in ROLES if (given := getattr(each, role)) is not None}
        rules[each.id] = Rule(each, steps, headings[index] if len(headings) == len(stated) else None)
    return list(rules.values())


def _steps(file: TomlFile, at: Key, given: str | list[str]) -> tuple[Step, ...]:
    choices = [given] if isinstance(given, str) else given
    if not 0 < len(choices) <= MOST_CHOICES:
        raise file.fault(at, f"a list holds 1 to {MOST_CHOICES} steps. Correct it, then try again.")
    steps = []
    for index, choice in enumerate(choices):
        try:
            steps.append(parse_step(choice))
        except ValueError as error:
            raise file.fault((*at, index), str(error), at) from None
    return tuple(steps)


def parse_step(text: str) -> Step:
    """Raises `ValueError`, with the next step in its message."""
    if len(text) > LONGEST_STEP:
        raise ValueError(f"a step has at most {LONGEST_STEP} characters. Shorten it.")
    first, pattern, *_ = *text.split(maxsplit=1), "", ""
    verb, pattern = next((each for each in VERBS if each == first.lower().rstrip(":")), None), pattern.strip(" \t\n`")
    if verb is None:
        raise ValueError(
            f'a step begins with a verb, as in "run pytest", and {first!r} is none. {advice(first, VERBS)}'
        )
    if not pattern:
        raise ValueError(f"{verb} what? Name it after the verb, or write `{verb} *` for anything.")
    if _REGULAR_EXPRESSION.search(pattern):
        raise ValueError("patterns are no regular expressions. Use `*`, `**` and `?`, and a list for alternatives.")
    if verb in ("run", "pass"):
        return Step(verb, pattern, _command(pattern))
    if verb == "call" and pattern.startswith("mcp__"):
        pattern = pattern.removeprefix("mcp__").replace("__", ".", 1)
    return Step(verb, pattern.strip("'\"").replace("\\", "/"))


def _command(pattern: str) -> Launch:
    try:
        words = shlex.split(pattern)
        launch = identify(words)
    except (ValueError, TooComplex):
        raise ValueError("this is no command that can be read. Close its quotes, or shorten it.") from None
    if _SHELL_SYNTAX.intersection(words) or words[0].endswith(";") or launch.inline is not None:
        raise ValueError("a step names one command, without `&&`, a pipe or a nested shell. Make a rule for each.")
    if not launch.program and not launch.wrappers:
        raise ValueError("it names no program. Name one.")
    return launch
