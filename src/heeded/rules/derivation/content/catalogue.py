"""Loads the tables of well-known constructs and conventions, and builds the rule for one of their entries."""

import re
from functools import cache, cached_property
from importlib.resources import files
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition, TextPart
from heeded.rules.derivation.content.clauses import Phrase
from heeded.rules.derivation.content.scopes import FileScope, Suffixes, build_ban, parse_languages
from heeded.util.text import split_names

EMOJI = r"[\x{1F300}-\x{1FAFF}\x{2705}\x{274C}\x{2728}\x{26A1}\x{2B50}\x{2757}\x{23F3}]|\x{FE0F}"
_MAX_MERGED = 12


class CatalogueEntry(Struct, kw_only=True, forbid_unknown_fields=True, dict=True):
    """Something that many projects forbid or require in nearly the same words."""

    name: str = ""
    keywords: str
    """Its wording has one of these words."""
    wording: str = "(?!)"
    subject: str = ""
    """A pattern for what must be named beside it or in the heading, so that it is about code."""
    not_with: str = ""
    """A pattern for words beside it that give it another meaning."""
    rivals: str = ""
    """A pattern for an alternative that, if the sentence names it too, leaves a choice."""
    paraphrase: str = ""
    """A pattern that finds a construct anywhere in a ban which does not use its `wording`."""
    spans_items: bool = False
    """Whether its wording is itself a list, as an order of imports is."""
    numbers: tuple[int, int] = (72, 200)
    """The range in which the number of its wording is plausible."""
    excused: str = ""
    """A pattern for added text that shows a match of `breaks` to be in order."""
    breaks: dict[str, str] = {}
    """How a break looks, as an RE2 pattern for each set of languages (see `parse_languages`)."""
    forbids: str = ""
    """The construct whose `breaks`, `part` and `exempt` a convention shares."""
    part: TextPart = "code"
    reach: Literal["everywhere", "outside tests", "production"] = "everywhere"
    """Where it holds when the order does not say."""
    exempt: str = ""
    """A pattern for the paths of files that have no choice."""
    usual: str = ""
    """The languages that are meant when the order names none, if not all in `breaks`."""
    allowed: str = ""
    """Words beside it that do not narrow the order, as in "for logging"."""
    lint_rules: str = ""
    """The names that linters give to a construct's ban."""
    is_formatted: bool = False
    """Whether a formatter puts a break right."""
    is_prose: bool = False
    """Whether the same words are also said of messages and replies."""

    @cached_property
    def phrase(self) -> Phrase:
        return Phrase(self.wording)

    @cached_property
    def rough_phrase(self) -> Phrase:
        """Its wording without the anchors at the ends of a clause, for searching a whole sentence."""
        unanchored = re.sub(r"(?<![\[\\])\^|(?<!\\)\$(?=[|)]|$)", "", self.wording)
        return self.phrase if unanchored == self.wording else Phrase(unanchored)

    @cached_property
    def loose_phrase(self) -> Phrase:
        return Phrase(self.paraphrase)

    def is_meant(self, words: str, context: str) -> bool:
        if self.not_with and re.search(self.not_with, words, re.IGNORECASE):
            return False
        return any(re.search(self.subject, each, re.IGNORECASE) for each in (words, context.partition(" | ")[0]))

    @cached_property
    def patterns(self) -> dict[Suffixes, str]:
        return {parse_languages(names): pattern.replace("{emoji}", EMOJI) for names, pattern in self.breaks.items()}

    def build_rule(self, scope: FileScope, reading: str, number: str = "") -> RuleDefinition | None:
        """Forbid its breaks in a scope. `reading` has `{files}` where the scope is described."""
        if number and not self.numbers[0] <= int(number) <= self.numbers[1]:
            return None
        if self.reach != "everywhere":
            scope = scope.in_production() if self.reach == "production" else scope.without_tests()
        if self.exempt:
            scope = scope._replace(exempt_paths=(*scope.exempt_paths, self.exempt))
        scope = scope._replace(suffixes=scope.suffixes or parse_languages(self.usual))
        patterns = {suffixes: each.replace("{n}", number) for suffixes, each in self.patterns.items()}
        rule = build_text_ban(scope, patterns, self.part, reading.replace("{n}", number), self.excused)
        if rule and self.is_formatted:
            formatters = ["run @format", "run * --fix", "run * --write"]
            reading = f"{rule.reading}, unless a formatter is run"
            return replace(rule, unless=[*formatters], within="session", reading=reading)
        return rule


class Catalogue:
    def __init__(self, entries: list[CatalogueEntry]) -> None:
        self.entries = {each.name: each for each in entries}
        self._keywords = [(split_names(each.keywords), each) for each in entries]
        self.keywords = frozenset[str]().union(*(keywords for keywords, _ in self._keywords))

    def list_candidates(self, words: frozenset[str]) -> list[CatalogueEntry]:
        if self.keywords.isdisjoint(words):
            return []
        return [each for keywords, each in self._keywords if not keywords.isdisjoint(words)]


def build_text_ban(
    scope: FileScope, patterns: dict[Suffixes, str], part: TextPart, reading: str, excused: str = ""
) -> RuleDefinition | None:
    """Forbid a pattern in each language of a scope that has one."""
    narrowed = [(own, pattern) for suffixes, pattern in patterns.items() if (own := scope.narrow(suffixes))]
    steps = [
        step for own, pattern in narrowed for step in own.build_steps(has=pattern, lacks=excused or None, part=part)
    ]
    covered = scope._replace(suffixes=frozenset[str]().union(*(own.suffixes for own, _ in narrowed)))
    name = reading.rpartition(" {files}")[0].rpartition(" ")[0].replace("Never add", "no")
    return build_ban(name, reading.replace("{files}", covered.describe()), steps) if steps else None


def merge_bans(rules: list[RuleDefinition]) -> list[RuleDefinition]:
    """Join the bans of one list that cover the same files, so that the line has one reading."""
    groups: dict[str, list[RuleDefinition]] = {}
    for rule in rules[:_MAX_MERGED]:
        groups.setdefault((rule.reading or "").rpartition(" to ")[2], []).append(rule)
    merged = []
    for place, group in groups.items():
        things = dict.fromkeys((each.reading or "").removeprefix("Never add ").rpartition(" to ")[0] for each in group)
        steps = [step for each in group if isinstance(each.must_not, list) for step in each.must_not]
        unique = [step for index, step in enumerate(steps) if step not in steps[:index]]
        merged.append(replace(group[0], must_not=unique, reading=f"Never add {' or '.join(things)} to {place}"))
    return merged


def _read_table(name: str) -> list[CatalogueEntry]:
    table = msgspec.toml.decode(files(__package__).joinpath(name).read_bytes(), type=dict[str, CatalogueEntry])
    return [replace(each, name=key) for key, each in table.items()]


@cache
def load_constructs() -> Catalogue:
    def widen(wording: str) -> str:
        return "(?:" + re.sub(r"(?<!\[\^)`", "[`\"'“”]?", wording) + r")(?![\w`(<\[]|[.-]\w)"

    return Catalogue([replace(each, wording=widen(each.wording)) for each in _read_table("constructs.toml")])


@cache
def load_conventions() -> Catalogue:
    def complete(entry: CatalogueEntry) -> CatalogueEntry:
        banned = load_constructs().entries[entry.forbids] if entry.forbids else entry
        return replace(entry, breaks=banned.breaks, part=banned.part, exempt=banned.exempt, excused=banned.excused)

    return Catalogue([complete(each) for each in _read_table("conventions.toml")])
