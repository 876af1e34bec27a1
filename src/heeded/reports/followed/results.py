"""One add-on's rule results: those that the store has, and the summary that is made from them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING
from zlib import crc32

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from heeded.addons.rulebook import Rulebook
from heeded.reports.followed.subjects import (
    AddonPlace,
    AddonUse,
)
from heeded.reports.followed.summaries import AddonRuleSummary, UseResults, combine_rule_verdicts, summarize_results
from heeded.reports.tally import AddonTally
from heeded.rules.records import JUDGE_VERSION, CheckedUnit
from heeded.store.database import HistoryStore
from heeded.store.rule_results import PlaceResults, decode_results, encode_results
from heeded.store.sessions import RuleCheckRow, load_checks
from heeded.util.digests import hash_bytes

if TYPE_CHECKING:
    pass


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
