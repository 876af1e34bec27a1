"""Parses a rules file. Errors give the line of the mistake."""

import json
import re
from typing import Literal, get_args

from msgspec import Struct

from heeded.rules import MAX_RULES_FILE_BYTES
from heeded.rules.definitions import RuleDefinition, StepChoices
from heeded.rules.steps import RuleStep, parse_step
from heeded.util.digests import hash_text

RuleRole = Literal["must", "must_not", "before", "after", "when", "unless", "applies"]
ROLES: tuple[RuleRole, ...] = get_args(RuleRole)

MAX_BYTES = MAX_RULES_FILE_BYTES
MAX_RULES = 200
MAX_CHOICES = 40

_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,63}")


class _RulesDocument(Struct, forbid_unknown_fields=True):
    rule: tuple[RuleDefinition, ...] = ()


class RuleError(ValueError):
    """A mistake in a rule. The message says how to correct it, and `key` where in the rule it is."""

    def __init__(self, message: str, *key: str | int) -> None:
        super().__init__(message)
        self.key = key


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
        steps = sorted([role, sorted(step.identity for step in own)] for role, own in self.steps.items())
        quote = "".join(filter(str.isalnum, (self.stated.quote or "").casefold()))
        return hash_text(json.dumps([steps, self.stated.within, quote]))

    @property
    def description(self) -> str:
        clauses = (
            f"{role.replace('_', ' ')} {' or '.join(step.description for step in steps)}"
            for role, steps in self.steps.items()
            if role != "applies"
        )
        return ", ".join(clauses) + ", within the session" * (self.stated.within == "session")


def parse_rules(text: str, origin: object) -> list[ParsedRule]:
    """Parse the text of a rules file, including its drafts. `origin` names the file in errors."""
    from heeded.util.toml_file import TomlFile, TomlKey

    file = TomlFile(text, origin)
    if isinstance(file.values.get("rule"), dict):
        raise file.build_error(("rule",), "each rule has double brackets. Write `[[rule]]`.")
    stated = file.convert(_RulesDocument).rule
    if len(stated) > MAX_RULES:
        raise file.build_error(("rule", MAX_RULES), f"the limit is {MAX_RULES} rules. Remove some.")
    rules: dict[str, ParsedRule] = {}
    headings = [number for number, line in enumerate(text.split("\n"), 1) if line.lstrip().startswith("[[")]
    for index, each in enumerate(stated):
        at: TomlKey = ("rule", index)
        if each.id in rules:
            raise file.build_error((*at, "id"), f"an earlier rule has the id {each.id!r}. Give each its own.")
        try:
            rules[each.id] = parse_rule(each, headings[index] if len(headings) == len(stated) else None)
        except RuleError as error:
            raise file.build_error((*at, *error.key), str(error), (*at, *error.key[:1])) from None
    return list(rules.values())


def parse_rule(stated: RuleDefinition, line: int | None = None) -> ParsedRule:
    """Validate one rule, or raise a `RuleError`."""
    if not _ID.fullmatch(stated.id):
        raise RuleError("an id is one word of up to 64 characters. Write one like `tests-first`.", "id")
    if stated.off and stated.must is None and stated.must_not is None:
        if not stated.quote:
            raise RuleError("a rule that is off names the line to leave unchecked. Give it a `quote`.")
    elif (stated.must is None) == (stated.must_not is None):
        raise RuleError("a rule has either `must` or `must_not`. Give it exactly one of them.")
    if stated.applies is not None and stated.must is not None:
        raise RuleError("`applies` goes with `must_not`. With `must`, use `when`.", "applies")
    steps = {role: _parse_choices(role, given) for role in ROLES if (given := getattr(stated, role)) is not None}
    return ParsedRule(stated, steps, line)


def _parse_choices(role: RuleRole, given: StepChoices) -> tuple[RuleStep, ...]:
    choices = given if isinstance(given, list) else [given]
    if not 0 < len(choices) <= MAX_CHOICES:
        raise RuleError(f"a list holds 1 to {MAX_CHOICES} steps. Correct it, then try again.", role)
    steps = []
    for index, choice in enumerate(choices):
        try:
            steps.append(parse_step(choice))
        except ValueError as error:
            raise RuleError(str(error), role, index) from None
    return tuple(steps)
