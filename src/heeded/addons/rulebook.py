"""Gathers the rules that count for one add-on: those written for it, read from its text, and drafted by a model.

A rulebook holds no parsed steps, so one that was saved can be used without importing the parsers.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.skill_file import parse_front_matter
from heeded.agents.settings_files import as_strings
from heeded.model.addon import AddonId
from heeded.model.vocabulary import AddonKind
from heeded.rules.definitions import OrderLine, RuleDefinition
from heeded.util.digests import compute_version, hash_text, skill_version

if TYPE_CHECKING:
    from heeded.rules.parsing import ParsedRule

RuleOrigin = Literal["file", "text", "model"]

MODEL_RULES_FOLDER = "model-rules"
MAX_DERIVED_RULES = 400
_PATTERN_SEPARATOR = re.compile(r",(?![^{]{0,200}\})")


class ActiveRule(Struct, kw_only=True):
    """A rule that counts, with the place in the add-on's text that it stands for."""

    stated: RuleDefinition
    origin: RuleOrigin
    digest: str
    """What its results are stored under."""
    description: str
    """Its steps in words. `stated.reading`, where there is one, reads better."""
    line: int | None = None
    """Its first line in the add-on's text. None if it has no quote, or the quote is not there."""
    end_line: int | None = None
    orders: tuple[int, ...] = ()
    """The indexes in `Rulebook.lines` of the orders that it checks."""
    file_line: int | None = None
    """Its line in the rules file."""

    @property
    def id(self) -> str:
        return self.stated.id


class Rulebook(Struct, kw_only=True):
    """An add-on's orders and its active rules. Rule ids are unique, and written rules come first."""

    kind: AddonKind = "instructions"
    key: str = ""
    """The digest of all that it was built from, if it came from a `RulebookCache`."""
    file: str | None = None
    """The path of the text on this machine. None if the text is one that history recorded, or there is none."""
    version: str | None = None
    """The version of the text. None if there is no text."""
    rules_file: str | None = None
    """The rules file, if it exists."""
    lines: list[OrderLine] = []
    """The orders, with secrets redacted. Their own `rules` are emptied: `list_rules` has the ones that count."""
    rules: list[ActiveRule] = []
    off: list[int] = []
    """The indexes in `lines` of the orders that the rules file switches off."""
    drafts: list[str] = []
    """The ids of the drafts in the rules file."""
    misquoted: list[str] = []
    """The ids of the written rules whose quote is not in the text."""
    paths: list[str] = []
    """The patterns of the files to which its front matter limits it."""
    is_outline: bool = False
    """Whether it came in a bundle, and so has only digests and line numbers."""
    holds_secret: bool = False
    """Whether a rule holds a secret. Redacting it would change the rule, so the rulebook is never stored."""

    def list_rules(self, order: int) -> list[ActiveRule]:
        return [rule for rule in self.rules if order in rule.orders]

    def list_unchecked(self) -> list[OrderLine]:
        """List the orders that have no rule and are not switched off."""
        settled = {*self.off, *(order for rule in self.rules for order in rule.orders)}
        return [line for index, line in enumerate(self.lines) if index not in settled]

    def parse_rules(self) -> list["ParsedRule"]:
        from heeded.rules.parsing import parse_rule

        return [parse_rule(rule.stated, rule.file_line) for rule in self.rules]


def get_model_rules_path(data_folder: Path, addon: AddonId) -> Path:
    """Return the rules file that holds a model's drafts for an add-on. Each of its rules quotes its line."""
    return data_folder / MODEL_RULES_FOLDER / f"{hash_text(f'{addon.kind} {addon.place or addon.name}')}.toml"


def identify_order(order: OrderLine) -> str:
    """Return what the ids of a model's rules for an order begin with. It changes with its wording and its heading."""
    return f"model-{hash_text(' '.join([*order.section.split(), '#', *order.text.split()]))[:10]}"


def load_rulebook(
    text: str | None,
    kind: AddonKind = "instructions",
    *,
    file: str | None = None,
    rules_file: str | None = None,
    model_file: Path | None = None,
    derives: bool = True,
) -> Rulebook:
    """Build the rulebook of a text. A mistake in the rules file is raised, and one in the model's file is ignored.

    A written rule, or one that is off, replaces the other rules of the orders that it quotes. A model's rule counts
    only for an order that has no other. Without `derives`, only written rules count.
    """
    from heeded.addons.rule_files import filter_accepted_rules, load_model_rules, load_rules
    from heeded.rules.derivation import read_orders
    from heeded.util.redaction import redact

    written = load_rules(rules_file) if rules_file else []
    shown = redact(text or "")
    # Pasted text has no-break spaces, and one after a bullet would join that line to the one above.
    orders = read_orders(shown.replace("\u00a0", " ")) if shown else []
    finder = _QuoteFinder(shown, orders)
    book = Rulebook(
        kind=kind,
        file=file,
        version=None if text is None else (skill_version if kind == "skill" else compute_version)(text),
        rules_file=rules_file,
        lines=[replace(order, rules=[]) for order in orders],
        rules=[_activate(rule, "file", finder.locate(rule)) for rule in filter_accepted_rules(written)],
        off=sorted({order for rule in written if rule.stated.off for order in finder.locate(rule).orders}),
        drafts=[rule.id for rule in written if rule.stated.draft],
    )
    if shown and kind == "instructions":
        fields = parse_front_matter(shown).fields
        given = as_strings(fields.get("paths") or fields.get("applyTo"))
        book.paths = [each.strip() for patterns in given for each in _PATTERN_SEPARATOR.split(patterns) if each.strip()]
    if shown:
        book.misquoted = [
            rule.id for rule in written if rule.stated.quote and not (rule.stated.draft or finder.locate(rule).line)
        ]
    if derives:
        taken = {rule.id for rule in written}
        _add_rules(book, list(_iter_derived_rules(orders)), taken)
        drafted = filter_accepted_rules(load_model_rules(model_file)) if model_file else []
        _add_rules(book, list(_iter_model_rules(drafted, orders)), taken)
    return book


class _QuotePlace(NamedTuple):
    line: int | None = None
    end_line: int | None = None
    orders: tuple[int, ...] = ()


class _QuoteFinder:
    """Finds the lines and the orders of a redacted text that a rule's quote stands for."""

    def __init__(self, text: str, orders: Sequence[OrderLine]) -> None:
        self._text, self._orders = text, orders
        self._plain: str | None = None

    def locate(self, rule: "ParsedRule") -> _QuotePlace:
        from heeded.rules.prose import normalize_quote
        from heeded.util.redaction import redact

        quote = normalize_quote(redact(rule.stated.quote or ""))
        if not quote:
            return _QuotePlace()
        if self._plain is None:
            lines = [f"{words} " if (words := normalize_quote(line)) else "" for line in self._text.split("\n")]
            self._plain, self._ends = "".join(lines), list(accumulate(map(len, lines)))
            self._words = [normalize_quote(order.text) for order in self._orders]
        start = self._plain.find(quote)
        first, last = (bisect_right(self._ends, at) + 1 for at in (start, start + len(quote) - 1))
        # A quote that is one whole order does not also stand for a longer order that contains its words.
        orders = [index for index, words in enumerate(self._words) if words.rstrip(".") == quote.rstrip(".")] or [
            index
            for index, (order, words) in enumerate(zip(self._orders, self._words, strict=True))
            if quote in words or (start >= 0 and first <= order.end_line and order.line <= last and words in quote)
        ]
        if orders:
            return _QuotePlace(self._orders[orders[0]].line, self._orders[orders[0]].end_line, tuple(orders))
        return _QuotePlace(first, last) if start >= 0 else _QuotePlace()


def _activate(rule: "ParsedRule", origin: RuleOrigin, place: _QuotePlace) -> ActiveRule:
    return ActiveRule(
        stated=rule.stated,
        origin=origin,
        digest=rule.digest,
        description=rule.description,
        line=place.line,
        end_line=place.end_line,
        orders=place.orders,
        file_line=rule.line if origin == "file" else None,
    )


def _iter_derived_rules(orders: Sequence[OrderLine]) -> Iterator[ActiveRule]:
    from heeded.rules.parsing import RuleError, parse_rule

    shared: dict[str, list[int]] = {}
    for index, order in enumerate(orders):
        for stated in order.rules:
            shared.setdefault(stated.id, []).append(index)
    for index, order in enumerate(orders):
        # A lead-in lists the rules of the lines under it. Each counts once, at the line that states it.
        for stated in order.rules:
            indexes = shared[stated.id]
            if len(indexes) > 1 and index != next((i for i in indexes if _states(orders[i], stated)), indexes[0]):
                continue
            try:
                rule = parse_rule(replace(stated, quote=stated.quote or order.text))
            except RuleError:  # The line names something that no step can hold, so it stays unchecked.
                continue
            others = (each for each in indexes if each != index)
            yield _activate(rule, "text", _QuotePlace(order.line, order.end_line, (index, *others)))


def _states(order: OrderLine, rule: RuleDefinition) -> bool:
    from heeded.rules.prose import normalize_quote

    return normalize_quote(order.text) in normalize_quote(rule.quote or "")


def _iter_model_rules(rules: Sequence["ParsedRule"], orders: Sequence[OrderLine]) -> Iterator[ActiveRule]:
    indexes = {identify_order(order): index for index, order in reversed(list(enumerate(orders)))} if rules else {}
    for rule in rules:
        index = indexes.get(rule.id.partition(".")[0])
        if index is not None:
            yield _activate(rule, "model", _QuotePlace(orders[index].line, orders[index].end_line, (index,)))


def _add_rules(book: Rulebook, rules: Sequence[ActiveRule], taken: set[str]) -> None:
    """Add the rules whose orders are still unchecked, each under an id that is not `taken`."""
    settled = {*book.off, *(order for rule in book.rules for order in rule.orders)}
    for rule in rules[:MAX_DERIVED_RULES]:
        if rule.orders and settled.isdisjoint(rule.orders):
            name, count = rule.id, 1
            while name in taken:
                count += 1
                name = f"{rule.id[:58]}-{count}"
            taken.add(name)
            book.rules.append(replace(rule, stated=replace(rule.stated, id=name)))
