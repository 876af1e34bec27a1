"""Reads an instruction file for `heeded improve`: which lines say the same, and which edits leave the rest alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import json
from msgspec.structs import replace

from heeded.addons.kinds.instructions import identify_instruction_file
from heeded.addons.rulebook import ActiveRule, Rulebook
from heeded.addons.rulebook_cache import RulebookCache, find_rules_file
from heeded.improvement.instruction_records import LineEdit
from heeded.rules.definitions import OrderLine, RuleDefinition, StepChoices, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.structure import split_passages
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.study.kinds.replay.records import ReplaySubject
from heeded.study.kinds.replay.text_edits import move_order, remove_lines, replace_order
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import split_names

_CLAUSE_BREAK = re.compile(
    r"`[^`]*`|(?P<end>[;,:(—\u2013]|[.!?] | - |\b(?:and|or|but|then|because|so|unless|except)\b)"
)
_WORD = re.compile(r"[a-z]{2,}|\d+")
_NUMBER = re.compile(r"\b\d+\b")
_STEM_CHARS = 4
_FILLERS = split_names(
    "a all always an and any are before after but critical do don ever every first for important in instead is it "
    "make mandatory must never no not note of on only or please rather required run should sure than that the then "
    "this to use using when with you your"
)


class InstructionText:
    """Today's text with its checkable lines, by their numbers."""

    def __init__(self, subject: ReplaySubject, orders: Collection[OrderLine], cache: RulebookCache) -> None:
        self.text, self.file = subject.text or "", str(subject.file) if subject.file else None
        self.addon = identify_instruction_file(self.file or subject.name)
        self.orders = {order.line: order for order in orders}
        self._cache = cache
        self.book = self._load_book(self.text)
        self.rules = _group_rules(self.book)
        """The rules that each line states. A line that only introduces others has none."""
        self._passages = split_passages(self.text)

    def _load_book(self, text: str) -> Rulebook:
        return self._cache.load(self.addon, text, self.file, find_rules_file(self.file))

    def group_twins(self, lines: Collection[int]) -> list[list[int]]:
        """Group the lines that demand or forbid the same actions and no others. Most groups have one line."""
        groups: list[list[int]] = []
        for line in sorted(lines):
            twins = next((group for group in groups if all(self._match_actions(line, group[0]))), None)
            if twins:
                twins.append(line)
            else:
                groups.append([line])
        return groups

    def overlap(self, line: int, other: int) -> bool:
        """Return whether two lines say the same, at least in part."""
        return any(self._match_actions(line, other))

    def _match_actions(self, line: int, other: int) -> Iterator[bool]:
        """Yield, for each action that either line demands or forbids, whether the other has a like one."""
        for role in ("must", "must_not"):
            first, second = (
                [step for rule in self.rules[each] for step in _list_steps(getattr(rule.stated, role))]
                for each in (line, other)
            )
            for steps, rivals in ((first, second), (second, first)):
                yield from (any(_includes(one, each) or _includes(each, one) for each in rivals) for one in steps)

    def remove(self, lines: Collection[int]) -> str:
        return remove_lines(self.text, lines, orders=list(self.orders.values())) if lines else self.text

    def filter_separable(self, lines: Sequence[int]) -> list[int]:
        """Keep the lines that can be left out. Each attempt parses the text, so they are tried together first."""
        try:
            self.remove(lines)
        except HeededError:
            halves = (lines[::2], lines[1::2]) if len(lines) > 1 else ()
            return [line for half in halves for line in self.filter_separable(half)]
        return list(lines)

    def apply(self, removed: Collection[int], edits: Mapping[int, LineEdit]) -> str | None:
        """Return the edited text, or None if it would not give exactly the orders that remain."""
        try:
            text = self.remove(removed)
            for line, edit in edits.items():
                number = self.find_line(text, line)
                if number is None:
                    return None
                orders = [replace(self.orders[line], line=number, end_line=number)]
                if edit.position:
                    text = move_order(text, number, edit.position, orders)
                else:
                    text = replace_order(text, number, edit.wording or "", orders)
        except HeededError:
            return None
        wanted = Counter(each for line, own in self.rules.items() if line not in removed for each in _list_demands(own))
        given = Counter(each for own in _group_rules(self._load_book(text)).values() for each in _list_demands(own))
        return text if given == wanted and text != self.text else None

    def find_line(self, text: str, line: int) -> int | None:
        """Find the number of one of today's lines in an edited text, by its words and what it demands."""
        book, wanted = self._load_book(text), _list_demands(self.rules[line])
        found = {number for number, own in _group_rules(book).items() if _list_demands(own) == wanted}
        same = [each.line for each in book.lines if each.line in found and each.text in self.orders[line].text]
        return min(same, key=lambda number: abs(number - line), default=None)

    def get_source(self, line: int) -> str | None:
        """Return a line's own Markdown, unless it holds a secret or is more than plain sentences."""
        own = self._list_passages(line)
        source = " ".join(" ".join(each.quote for each in own).split())
        is_plain = own and all(each.kind == "sentence" for each in own)
        return source if is_plain and redact(source) == source else None

    def explain_staying(self, line: int) -> str:
        """Say why a line may not be removed even though it is done anyway, or return "" if it may."""
        rules = self.rules[line]
        if any(rule.origin == "file" for rule in rules):
            return "the rules file quotes it"
        if any(_is_bare_ban(rule.stated) for rule in rules):
            return "its moments may only show that what it rules out never came up"
        if self._has_unchecked_neighbour(line) or self.has_unchecked_words(line):
            return "it also says something that is not checked"
        steps = [step for rule in rules for step in _list_steps(rule.stated.must or rule.stated.must_not)]
        duties = _list_demands([rule for rule in rules if rule.stated.must])
        if len(duties) > 1 or len({step.do.partition(" ")[0] for step in steps}) > 1:
            return "it gives several orders, and its moments may have tested only one"
        return "" if self.apply([line], {}) else "removing it would change how another line is read"

    def _has_unchecked_neighbour(self, line: int) -> bool:
        """Return whether another sentence, a sub-item or an example belongs to a line."""
        order = self.orders[line]
        own = [each for each in self._passages if each.line <= order.end_line and line <= each.end_line]
        return any(
            passage.text not in order.text
            or any(each not in own for each in passage.paragraph)
            or any(each.end_line > order.end_line for each in passage.children)
            or any(each.end_line > order.end_line for each in passage.blocks)
            for passage in own
        )

    def has_unchecked_words(self, line: int) -> bool:
        """Return whether a line has a clause, a name, a link or an exception that its rules do not mention."""
        known = {word[:_STEM_CHARS] for word in _WORD.findall(_describe_rules(self.rules[line]))}
        return any(
            passage.links
            or passage.exceptions
            or not all(
                _is_covered(span, known, 1) for span in [*find_code_spans(passage.text), *_NUMBER.findall(passage.text)]
            )
            or not all(_is_covered(clause, known, 0.5) for clause in _iter_clauses(passage.body or passage.text))
            for passage in self._list_passages(line)
        )

    def _list_passages(self, line: int) -> list[Passage]:
        return [each for each in self._passages if each.line == line and each.text in self.orders[line].text]


def _group_rules(book: Rulebook) -> dict[int, list[ActiveRule]]:
    by_line = defaultdict(list)
    for rule in book.rules:
        if rule.line:
            by_line[rule.line].append(rule)
    return dict(by_line)


def _list_demands(rules: Collection[ActiveRule]) -> list[bytes]:
    """List what rules demand, whatever the words that they were read from."""
    return sorted({json.encode(replace(rule.stated, id="", quote=None, reading=None)) for rule in rules})


def _list_steps(choices: StepChoices | None) -> list[StepDefinition]:
    steps = choices if isinstance(choices, list) else [choices] if choices else []
    return [StepDefinition(step) if isinstance(step, str) else step for step in steps]


def _includes(wide: StepDefinition, narrow: StepDefinition) -> bool:
    if wide.do.startswith("run "):
        return f"{narrow.do} ".startswith(f"{wide.do} ") and wide.has in (None, narrow.has)
    return (wide.do, wide.has, wide.lacks) == (narrow.do, narrow.has, narrow.lacks)


def _is_bare_ban(rule: RuleDefinition) -> bool:
    """Return whether a rule counts as kept when nothing happens, unlike a choice of tool or a required form."""
    banned = _list_steps(rule.must_not)
    if not banned or all(step.lacks and not step.has and not step.do.startswith("run ") for step in banned):
        return False
    tools = [step for step in _list_steps(rule.applies) if step.do.startswith("run ") and "*" not in step.do]
    return all(any(f"{step.do} ".startswith(f"{tool.do} ") for step in banned) for tool in tools)


def _describe_rules(rules: Collection[ActiveRule]) -> str:
    return " ".join(json.encode(replace(rule.stated, quote=None)).decode() for rule in rules).lower()


def _iter_clauses(text: str) -> Iterator[str]:
    start = 0
    for match in _CLAUSE_BREAK.finditer(text):
        if match["end"]:
            yield text[start : match.start()]
            start = match.end()
    yield text[start:]


def _is_covered(text: str, known: Collection[str], share: float) -> bool:
    """Return whether the rules mention at least this share of a text's telling words."""
    words = [word for word in _WORD.findall(text.lower()) if word not in _FILLERS]
    return sum(word[:_STEM_CHARS] in known for word in words) >= share * len(words)
