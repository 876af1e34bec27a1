"""Runs every reader over a text's passages, and names and validates the rules that they yield."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from heeded.rules.definitions import OrderLine, RuleDefinition
from heeded.rules.derivation.content import read_content
from heeded.rules.derivation.orders import is_order
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.structure import split_passages
from heeded.rules.derivation.workflow.bans import read_bans
from heeded.rules.derivation.workflow.checks import read_checks, read_failing_tests
from heeded.rules.derivation.workflow.choices import read_choices
from heeded.rules.derivation.workflow.guides import read_guides
from heeded.rules.parsing import MAX_RULES, RuleError, parse_rule

MAX_PASSAGE_CHARS = 600

PassageReader = Callable[[Passage], Iterable[RuleDefinition]]
"""Yields the rules that a passage settles, each with a `reading`. An `id` is a few words, or empty to name the rule
after its first step. The quote is filled in afterwards."""

READERS: tuple[PassageReader, ...] = (
    read_bans,
    read_choices,
    read_checks,
    read_failing_tests,
    read_guides,
    read_content,
)


def collect_orders(text: str) -> list[OrderLine]:
    orders = []
    taken: Counter[str] = Counter()
    room = MAX_RULES
    for passage in split_passages(text):
        found = _read_passage(passage)[:room] if room and len(passage.text) <= MAX_PASSAGE_CHARS else []
        room -= len(found)
        if found or is_order(passage):
            rules = [replace(each, id=_generate_id(each, taken), quote=passage.quote) for each in found]
            section = passage.headings[-1] if passage.headings else ""
            end_line = passage.blocks[0].end_line if rules and _introduces_commands(passage) else passage.end_line
            orders.append(
                OrderLine(line=passage.line, end_line=end_line, text=passage.text, section=section, rules=rules)
            )
    return orders


def _introduces_commands(passage: Passage) -> bool:
    return (
        bool(passage.blocks) and passage.blocks[0].is_shell and (passage.text.endswith(":") or "`" not in passage.text)
    )


def _read_passage(passage: Passage) -> list[RuleDefinition]:
    rules: list[RuleDefinition] = []
    for reader in READERS:
        for rule in reader(passage):
            if rule not in rules and _is_valid(rule):
                rules.append(rule)
    return rules


def _is_valid(rule: RuleDefinition) -> bool:
    """A span can hold anything, such as an unclosed quote. Its line then stays unchecked."""
    try:
        parse_rule(replace(rule, id="derived"))
    except RuleError:
        return False
    return True


def _generate_id(rule: RuleDefinition, taken: Counter[str]) -> str:
    """Return an unused id. `taken` holds the last number given to each stem, so that the search never starts over."""
    stem = "-".join(re.findall(r"[a-z\d]+", (rule.id or _name_first_step(rule)).lower()))[:50].rstrip("-") or "rule"
    name = stem
    while taken[name]:
        taken[stem] += 1
        name = f"{stem}-{taken[stem]}"
    taken[name] = 1
    return name


def _name_first_step(rule: RuleDefinition) -> str:
    steps = rule.must or rule.must_not or ""
    step = steps[0] if isinstance(steps, list) else steps
    words = (step if isinstance(step, str) else step.do).split()
    names = [word.rstrip("/*").rpartition("/")[2] for word in words if not word.startswith("python")]
    return " ".join(["never", *names] if rule.must_not else names)
