"""Runs every reader over a text's passages, and names and validates the rules that they yield."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import takewhile

from msgspec.structs import replace

from heeded.rules.definitions import OrderLine, RuleDefinition, StepDefinition
from heeded.rules.derivation.content import read_content
from heeded.rules.derivation.orders import is_order
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.restatements import iter_implied_duties, iter_restatements
from heeded.rules.derivation.structure import split_passages
from heeded.rules.derivation.vocabulary import is_conditional, is_hedged
from heeded.rules.derivation.workflow.bans import read_bans
from heeded.rules.derivation.workflow.checks import read_checks, read_failing_tests
from heeded.rules.derivation.workflow.choices import read_choices
from heeded.rules.derivation.workflow.command_steps import is_plain_ban
from heeded.rules.derivation.workflow.guides import read_guides
from heeded.rules.parsing import MAX_RULES, RuleError, parse_rule

MAX_PASSAGE_CHARS = 600

_MAX_PASSAGES_TO_COMMAND = 40
_MAX_SHARED_RULES = 12
_INTRODUCES_DUTIES = re.compile(r"(?i)\b(?:run|before|after|must pass|read)\b")
_OUTRIGHT = re.compile(r"(?i)(?:never|do not|don.t|no|always|you must|must|save|write)\b")
_BANS_A_MOTIVE = re.compile(r"\b(?:only because|(?:solely|just|merely|simply) (?:because|to))\b")
_POINTER = re.compile(
    r"(?i)\b(?:follow|run|complete|do|go through) (?:all |the |every |steps? |checks? |commands? |in |under |from )*"
    r"(?:[\"“](?P<quoted>[^\"”]{3,80})[\"”]|(?P<plain>[\w -]{3,60}?) (?:checklist|section|steps|checks)\b)"
)

PassageReader = Callable[[Passage], Iterable[RuleDefinition]]
"""Yields the rules that a passage settles, each with a `reading`. An `id` is a few words, or empty to name the rule
after its first step. The quote is filled in afterwards, unless it is the text of a command in the code block
below, which then gets the rule too."""

READERS: tuple[PassageReader, ...] = (
    read_bans,
    read_choices,
    read_checks,
    read_failing_tests,
    read_guides,
    read_content,
)


def collect_orders(text: str) -> list[OrderLine]:
    """Read every passage. A rule that several lines stand for is listed under each, with one id and one quote."""
    passages = split_passages(text)
    rules = _read_passages(passages)
    _spare_prescribed_programs(rules)
    _share_rules(passages, rules)
    return [
        OrderLine(
            line=each.line,
            end_line=each.blocks[0].end_line if rules[each] and _introduces_one_command(each) else each.end_line,
            text=each.text,
            section="".join(each.headings[-1:]),
            rules=rules[each],
        )
        for each in passages
        if rules[each] or is_order(each)
    ]


def _read_passages(passages: list[Passage]) -> dict[Passage, list[RuleDefinition]]:
    rules: dict[Passage, list[RuleDefinition]] = {each: [] for each in passages}
    taken: Counter[str] = Counter()
    room = MAX_RULES
    for index, passage in enumerate(passages):
        found = _read_passage(passage)[:room] if room and len(passage.text) <= MAX_PASSAGE_CHARS else []
        room -= len(found)
        for rule in found:
            below = passages[index + 1 : index + _MAX_PASSAGES_TO_COMMAND]
            command = next((each for each in below if each.kind == "command" and each.text == rule.quote), None)
            source = command if command and not _introduces_one_command(passage) else passage
            known = [*rules[source], *(rules[passages[index - 1]] if passage.kind == "command" else ())]
            same = (each for each in known if replace(rule, id=each.id, quote=each.quote) == each)
            named = next(same, None) or replace(rule, id=_generate_id(rule, taken), quote=source.quote)
            for each in (passage, source):
                rules[each] += [named] * (named not in rules[each])
    return rules


def _spare_prescribed_programs(rules: dict[Passage, list[RuleDefinition]]) -> None:
    """Lift the ban on a whole program that another line tells the agent to run, as in one part of a monorepo."""
    duties = (rule.must for own in rules.values() for rule in own if rule.must)
    firsts = (each[0] if isinstance(each, list) else each for each in duties)
    commands = (each.split() for each in firsts if isinstance(each, str) and each.startswith(("run ", "pass ")))
    prescribed = {f"run {words[1]}" for words in commands}
    for own in rules.values():
        for rule in list(own):
            banned = rule.must_not if isinstance(rule.must_not, list) else [rule.must_not or ""]
            spared = [step for step in banned if _get_action(step) in prescribed and is_plain_ban(step)]
            if spared:
                rest = [step for step in banned if step not in spared]
                names = " and ".join(f"`{_get_action(step)[4:]}`" for step in spared)
                reading = f"{rule.reading}, except {names}, which another line prescribes"
                at = own.index(rule)
                own[at : at + 1] = [replace(rule, must_not=rest, reading=reading)] if rest else []


def _get_action(step: str | StepDefinition) -> str:
    return step if isinstance(step, str) else step.do


def _introduces_one_command(passage: Passage) -> bool:
    block = passage.blocks[0] if passage.blocks else None
    is_introduction = passage.text.endswith(":") or "`" not in passage.text
    return bool(block and block.is_shell and len(block.lines) == 1 and is_introduction)


def _share_rules(passages: list[Passage], rules: dict[Passage, list[RuleDefinition]]) -> None:
    """Give the duties of a list to the order that introduces it, and those of a section to one that points to it."""
    duties = {each: [rule for rule in own if rule.must] for each, own in rules.items()}
    sections: dict[str, list[RuleDefinition]] = {}
    for passage, own in duties.items():
        for heading in (*passage.headings[-1:], passage.text if passage.kind == "heading" else "") if own else ():
            sections.setdefault(_normalize_title(heading), []).extend(own)
    for index, passage in enumerate(passages if sections else ()):
        if rules[passage] or passage.kind != "sentence" or len(passage.text) > MAX_PASSAGE_CHARS:
            continue
        if pointer := _POINTER.search(passage.body):
            title = _normalize_title(pointer["quoted"] or pointer["plain"])
            shared = sections.get(title, []) if title and not is_hedged(passage.text) else []
            shared = [] if is_conditional(passage.text[: passage.text.find(pointer[0])]) else shared
        else:
            is_list = passage.text.endswith(":") and _INTRODUCES_DUTIES.search(passage.text)
            listed = (
                _list_introduced(passage, passages[index + 1 : index + _MAX_PASSAGES_TO_COMMAND]) if is_list else []
            )
            shared = [rule for each in listed if each.kind != "command" for rule in duties[each]]
        rules[passage] = list({rule.reading: rule for rule in shared}.values())[:_MAX_SHARED_RULES]


def _list_introduced(passage: Passage, below: list[Passage]) -> list[Passage]:
    """List the items under a lead-in, or else the labelled code blocks that follow it, as in "Python:"."""
    if passage.children or passage.blocks:
        return passage.children
    return list(takewhile(lambda each: each.kind == "command" or (each.blocks and len(each.text) < 25), below))


def _normalize_title(title: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"\([^()]*\)", "", title.lower()))).removesuffix(" checklist")


def _read_passage(passage: Passage) -> list[RuleDefinition]:
    """Read a passage as it stands, or else the first of its restatements that settles something."""
    if _BANS_A_MOTIVE.search(passage.text):
        return []
    rules = _run_readers(passage) or next(filter(None, map(_run_readers, iter_restatements(passage))), [])
    if not any(each.must for each in rules):
        rules += [rule for each in iter_implied_duties(passage) for rule in _run_readers(each) if rule.must]
    # A skill is often a manual of something else, so only an outright order binds what the agent writes.
    if passage.outline.is_skill and not (passage.polarity or _OUTRIGHT.match(passage.body)):
        return [rule for rule in rules if not _is_about_writing(rule)]
    return rules


def _is_about_writing(rule: RuleDefinition) -> bool:
    steps = rule.must_not if isinstance(rule.must_not, list) else [rule.must_not or ""]
    return _get_action(steps[0]).startswith(("write", "create", "edit", "reply"))


def _run_readers(passage: Passage) -> list[RuleDefinition]:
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
    words = _get_action(step).split()
    names = [word.rstrip("/*").rpartition("/")[2] for word in words if not word.startswith("python")]
    return " ".join(["never", *names] if rule.must_not else names)
