"""Checks add-ons' rules against their runs and turns, reusing the results that the store already has.

While neither the results nor the rules change, a saved summary answers, and no parser is imported.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from heeded.addons.rulebook import Rulebook
from heeded.addons.rulebook_cache import RulebookCache
from heeded.addons.worktrees import CheckoutFinder
from heeded.agents.environment import UserEnvironment
from heeded.reports.followed.subjects import (
    AddonPlace,
    AddonUse,
    can_be_followed,
    iter_addon_uses,
    list_addon_places,
    load_addon_rulebook,
    map_skill_rulebooks,
    open_rulebook_cache,
)
from heeded.reports.followed.summaries import AddonRuleSummary, UseResults, combine_rule_verdicts, summarize_results
from heeded.reports.tally import AddonTally
from heeded.rules.records import JUDGE_VERSION, CheckedUnit
from heeded.store.database import HistoryStore
from heeded.store.imported_results import IMPORTED_PLACE
from heeded.store.rule_results import PlaceResults, decode_results, encode_results, load_cached, save_results
from heeded.store.sessions import RuleCheckRow, load_checks
from heeded.util.digests import hash_bytes
from heeded.util.errors import HeededError

if TYPE_CHECKING:
    from heeded.rules.timeline import ChangedWorkspaceFiles


class CheckOptions(NamedTuple):
    rules: Path | None = None
    """A rules file to use for every place of the add-on, instead of those beside it."""
    text_file: str | None = None
    """The text to derive rules from, instead of the add-on's own."""
    derives: bool = True
    keep: bool = True
    """Whether to save the results."""
    workspaces: Mapping[str, "ChangedWorkspaceFiles"] = {}
    """What each session of a study changed, by session id."""
    may_spawn: bool = False


class SavedResults:
    """The rows of all add-ons of one kind and name. Instruction files of one name share a session's row."""

    def __init__(self, store: HistoryStore, kind: str, name: str) -> None:
        self._kind, self._name = kind, name
        self._rows = load_checks(store, kind, name)
        self._decoded: dict[tuple[str, str], dict[AddonPlace, PlaceResults]] = {}
        self.changed: dict[tuple[str, str], RuleCheckRow] = {}

    def get(self, use: AddonUse, books: Mapping[AddonPlace, Rulebook]) -> PlaceResults | None:
        if use.imported:
            # The other machine did not check the rules that only this one has.
            digests = (rule.digest for rule in books[use.place].rules)
            return use.imported.decode_results().add_rules(digests, "unobservable", "no_transcript")
        key = use.agent, use.session
        if key not in self._decoded:
            row = self._rows.get(key)
            self._decoded[key] = decode_results(row.record, row.judge) if row and not row.rules else {}
            if row and row.rules:
                from heeded.reports.followed.format_11 import upgrade_results

                rules = {place: book.parse_rules() for place, book in books.items() if not book.is_outline}
                self._decoded[key] = {each.place: each for each in upgrade_results(row, rules)}
        return self._decoded[key].get(use.place)

    def put(self, use: AddonUse, results: PlaceResults, *, was_read: bool) -> None:
        key = use.agent, use.session
        row, places = self._rows.get(key), self._decoded[key]
        # A row of format 11 that fits no present rules cannot be made again, and fits again after an undo.
        is_spared = row and row.rules and not was_read and all(each.is_unjudged() for each in places.values())
        places[use.place] = results
        if not is_spared:
            record = encode_results(places.values())
            self._rows[key] = self.changed[key] = RuleCheckRow(*key, self._kind, self._name, "", record, JUDGE_VERSION)

    def list_stamps(self, uses: Iterable[AddonUse]) -> list[int]:
        """List a number for each use that changes when its row does."""
        stamps = []
        for use in uses:
            row = self._rows.get(use[:2])
            stamps.append(crc32(use.imported.record) if use.imported else crc32(row.record, row.judge) if row else 0)
        return stamps


class AddonCheckResults:
    """One add-on's rules and their results. If the rules cannot be read, `fault` says why and there are none."""

    def __init__(self, addon: AddonTally, saved: SavedResults) -> None:
        self.addon, self.saved = addon, saved
        self.rulebook = Rulebook()
        self.rulebooks: dict[AddonPlace, Rulebook] = {}
        """The rulebook at each place. It differs from `rulebook` only for another project's skill of that name."""
        self.uses: list[AddonUse] = []
        self.fault: str | None = None
        self.sessions_read = 0
        self._summary: AddonRuleSummary | None = None

    def list_units(self) -> list[CheckedUnit]:
        """List the checked runs or turns, newest first. Each has a check for every rule of its place, by id."""
        units = []
        for use in self.use_results:
            for unit in use.results.unpack(use.agent, use.session):
                unit.checks = {rule.id: unit.checks[rule.digest] for rule in use.book.rules}
                unit.verdict = combine_rule_verdicts((rule, unit.checks[rule.id].verdict) for rule in use.book.rules)
                units.append(unit)
        units.sort(key=lambda unit: (-(unit.time.timestamp() if unit.time else 0), unit.session, -(unit.turn or 0)))
        return units

    def summarize(self) -> AddonRuleSummary:
        if self._summary is None:
            self._summary = summarize_results(self.list_rulebooks(), self.use_results)
        return self._summary

    @property
    def sessions_without_text(self) -> int:
        return self.summarize().sessions_without_text

    def list_rulebooks(self) -> list[Rulebook]:
        """List the distinct rulebooks, the add-on's own first."""
        books: dict[str, Rulebook] = {}
        for book in (self.rulebook, *self.rulebooks.values()):
            books.setdefault(book.key, book)
        return list(books.values())

    @cached_property
    def use_results(self) -> list[UseResults]:
        found = []
        for use in self.uses:
            results = self.saved.get(use, self.rulebooks)
            if results:
                if use.runs:  # A filter may leave out some of a session's runs.
                    results = replace(results, units=[unit for unit in results.units if unit.run in use.runs])
                lacks_text = bool(use.assumed and not use.assumed.label and not results.units)
                found.append(UseResults(use.agent, use.session, self.rulebooks[use.place], results, lacks_text))
        return found

    def list_incomplete_uses(self) -> list[AddonUse]:
        """List the uses in which the current judge has not checked every rule against every run or turn."""
        wanted = {place: {rule.digest for rule in book.rules} for place, book in self.rulebooks.items()}

        def is_complete(use: AddonUse) -> bool:
            results = self.saved.get(use, self.rulebooks)
            if not results or results.is_stale or not wanted[use.place].issubset(results.rules):
                return False
            return not use.runs or {unit.run for unit in results.units}.issuperset(use.runs)

        return [use for use in self.uses if not (use.imported or is_complete(use))]

    def restore_summary(self, load: Callable[[str], bytes | None]) -> bool:
        """Use the saved summary if it was made from the same rules and results, and return whether it was."""
        saved, key = load(self._summary_name) or b"", self._digest_inputs()
        try:
            self._summary = msgpack.decode(saved[len(key) :], type=AddonRuleSummary) if saved.startswith(key) else None
        except DecodeError:
            return False
        return self._summary is not None

    def encode_summary(self) -> dict[str, bytes]:
        return {self._summary_name: self._digest_inputs() + msgpack.encode(self.summarize())}

    @property
    def _summary_name(self) -> str:
        return f"summary {hash_bytes(ascii(self.addon.id).encode())}"

    def _digest_inputs(self) -> bytes:
        books = [(place, book.key, book.file) for place, book in ((None, self.rulebook), *self.rulebooks.items())]
        uses = [use[:4] for use in self.uses]
        return hash_bytes(msgpack.encode((ascii(books), uses, self.saved.list_stamps(self.uses)))).encode()


def check_addons(
    store: HistoryStore, environment: UserEnvironment, addons: Sequence[AddonTally], options: CheckOptions | None = None
) -> list[AddonCheckResults]:
    """Check the add-ons' rules. Only the sessions whose saved results are incomplete are read, and each only once."""
    options = options or CheckOptions()
    cache = open_rulebook_cache(store)
    checkouts = CheckoutFinder(os.path.dirname(addon.id.place) for addon in addons if addon.id.place)
    saved = {key: SavedResults(store, *key) for key in {(addon.kind, addon.name) for addon in addons}}
    every = [AddonCheckResults(addon, saved[addon.kind, addon.name]) for addon in addons]
    for results in every:
        try:
            _load_rules(store, results, options, cache, checkouts)
        except HeededError as error:
            results.fault = str(error)
    changed = [each for each in every if each.uses and not each.restore_summary(partial(load_cached, store))]
    waiting = [(results, use) for results in changed for use in results.list_incomplete_uses()]
    texts = {}
    if waiting:
        from heeded.reports.followed.second_pass import complete_results

        texts = complete_results(store, environment, checkouts, waiting, options.workspaces, options.may_spawn)
    if options.keep:
        # A file that no stored session used may be in a project that is excluded.
        keys = {book.key for each in every if can_be_followed(each.addon) for book in each.list_rulebooks()}
        cached = {key: record for key, record in cache.unsaved.items() if key in keys}
        for results in changed:
            if not any(book.holds_secret for book in results.list_rulebooks()):
                cached |= results.encode_summary()
        save_results(store, [row for each in saved.values() for row in each.changed.values()], cached, texts)
    return every


def _load_rules(
    store: HistoryStore,
    results: AddonCheckResults,
    options: CheckOptions,
    cache: RulebookCache,
    checkouts: CheckoutFinder,
) -> None:
    addon, derives = results.addon, options.derives
    own = load_addon_rulebook(store, addon, options.rules, text_file=options.text_file, derives=derives, cache=cache)
    books = dict.fromkeys(list_addon_places(addon), own)
    if addon.kind == "skill" and not (options.rules or options.text_file or own.is_outline):
        books = map_skill_rulebooks(addon, own, cache, derives=derives)
    if addon.imported:
        books[IMPORTED_PLACE] = own
    results.rulebook, results.rulebooks = own, books
    if any(book.rules for book in books.values()):
        uses = (use for use in iter_addon_uses(addon, checkouts) if use.imported or not own.is_outline)
        results.uses = [use for use in uses if books[use.place].rules]
