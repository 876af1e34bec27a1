"""Puts rule results into bundles, and joins imported ones to those of this machine.

A bundle hides where a file was. So its results join the file here that has the same name and either the same text or
mostly the same rules. Where there is no such file, they are shown by line number alone.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast, get_args

from heeded.addons.kinds.instructions import identify_instruction_file
from heeded.addons.rulebook import ActiveRule, Rulebook
from heeded.agents.environment import UserEnvironment
from heeded.ingest.portable_results import (
    PortableCheck,
    PortableRule,
    PortableRuleResults,
    PortableUnit,
    load_imported_results,
)
from heeded.model.addon import AddonId
from heeded.model.records import Session
from heeded.reports.followed.checks import AddonCheckResults, CheckOptions, check_addons
from heeded.reports.followed.subjects import list_followed_addons
from heeded.reports.followed.summaries import UseResults
from heeded.reports.tally import AddonTally, HistoryTally
from heeded.rules.definitions import OrderLine, RuleDefinition
from heeded.rules.records import RuleReason
from heeded.store.database import HistoryStore
from heeded.store.rule_results import PlaceResults, SharedCheck, StoredUnit, merge_results
from heeded.store.transfers import EXPORT_SOURCE_PREFIX

_REASONS = get_args(RuleReason)


class _ImportedUse(NamedTuple):
    session: Session
    results: PortableRuleResults

    @property
    def addon(self) -> AddonId:
        kind, name, place = self.results.kind, self.results.name, self.results.place
        return identify_instruction_file(place) if kind == "instructions" and place else AddonId(kind, name)


def _list_imported_uses(store: HistoryStore, sessions: Sequence[Session]) -> list[_ImportedUse]:
    """List the imported results, newest first. A session whose own transcript has arrived since is checked here."""
    imported = load_imported_results(store)
    return [
        _ImportedUse(session, results)
        for session in (sessions if imported else ())
        if any(source.startswith(EXPORT_SOURCE_PREFIX) for source in session.sources)
        for results in imported.get((session.agent, session.id), ())
    ]


def list_addons_in_use(
    store: HistoryStore, environment: UserEnvironment, tallies: HistoryTally
) -> dict[AddonId, AddonTally]:
    """List the skills and instruction files that sessions used, and those here that imported results may join."""
    addons = {addon.id: addon for addon in list_followed_addons(tallies, environment)}
    imported = dict.fromkeys(use.addon for use in _list_imported_uses(store, tallies.sessions))
    names = {key[:2] for key in imported}
    for key in (*(key for key, addon in tallies.addons.items() if addon.on_disk and key[:2] in names), *imported):
        addons.setdefault(key, tallies.addons.get(key) or AddonTally(key))
    return addons


def check_with_imports(
    store: HistoryStore,
    environment: UserEnvironment,
    addons: Sequence[AddonTally],
    sessions: Sequence[Session],
    options: CheckOptions | None = None,
) -> list[AddonCheckResults]:
    """Check the add-ons, and add the imported results of `sessions`. Each of those counts for one add-on only."""
    every = check_addons(store, environment, addons, options)
    waiting = _list_imported_uses(store, sessions)
    imported = {(use.session.agent, use.session.id) for use in waiting}
    for results in sorted(every, key=lambda each: not each.rulebook.file) if waiting else ():
        named = [use for use in waiting if use.addon[:2] == results.addon.id[:2]]
        own = next((use for use in named if use.addon == results.addon.id), None)
        if own and results.rulebook.version is None and not results.rulebook.rules:
            results.rulebook = _build_blank_rulebook(own.results)
        book = results.rulebook
        joined = [use for use in named if book.rules and (use is own or _is_same_addon(book, use.results))]
        taken = set(map(id, joined))
        waiting = [use for use in waiting if id(use) not in taken]
        results.replace_sessions(imported, [_unpack_use(use, book) for use in joined])
    return every


def _is_same_addon(book: Rulebook, results: PortableRuleResults) -> bool:
    if book.version and book.version in (results.version, *(unit.version for unit in results.units)):
        return True
    here, there = {rule.digest for rule in book.rules}, {rule.digest for rule in results.rules}
    return 2 * len(here & there) >= (1 if results.kind == "skill" else max(len(here), len(there)))


def _build_blank_rulebook(results: PortableRuleResults) -> Rulebook:
    """Build the rulebook of a text that is not on this machine, from its line numbers."""
    spans = sorted({(rule.line, rule.end_line or rule.line) for rule in results.rules if rule.line})
    indexes = {span: index for index, span in enumerate(spans)}
    rules = [
        ActiveRule(
            stated=RuleDefinition(id=f"imported-{rule.digest}"),
            origin=rule.origin,
            digest=rule.digest,
            description="",
            line=rule.line,
            end_line=rule.end_line,
            orders=(indexes[rule.line, rule.end_line or rule.line],) if rule.line else (),
        )
        for rule in {rule.digest: rule for rule in results.rules}.values()
    ]
    lines = [OrderLine(line=line, end_line=end, text="") for line, end in spans]
    return Rulebook(kind=results.kind, key="imported", version=results.version, lines=lines, rules=rules)


def _unpack_use(use: _ImportedUse, book: Rulebook) -> UseResults:
    given = use.results
    units = [
        StoredUnit(
            *(unit.turn, unit.run, unit.version, unit.time, unit.model, unit.compacted),
            [
                SharedCheck(each.rules, each.verdict, cast(RuleReason, each.reason) if each.reason in _REASONS else None)
                for each in unit.checks
            ],
        )
        for unit in given.units
    ]
    theirs = PlaceResults(given.place, given.text_source, tuple(rule.digest for rule in given.rules), [], units)
    # A rule that the sender did not have becomes unobservable.
    wanted = PlaceResults(given.place, given.text_source, tuple(rule.digest for rule in book.rules), [], [])
    return UseResults(use.session.agent, use.session.id, book, merge_results(theirs, wanted, was_read=False))


def collect_portable_results(
    store: HistoryStore, environment: UserEnvironment, tallies: HistoryTally
) -> dict[tuple[str, str], list[PortableRuleResults]]:
    """Check every add-on in use, and return each session's results for a bundle. Imported ones are passed on."""
    found = defaultdict(list)
    for results in check_addons(store, environment, list_followed_addons(tallies, environment), CheckOptions()):
        for use in results.list_use_results():
            if use.results.units:
                found[use.agent, use.session].append(_pack_use(results.addon, use))
    return found | load_imported_results(store)


def _pack_use(addon: AddonTally, use: UseResults) -> PortableRuleResults:
    rules = {rule.digest: rule for rule in use.book.rules}
    indexes = {digest: index for index, digest in enumerate(rules)}
    units = []
    for unit in use.results.units:
        checks = [
            PortableCheck(own, check.verdict, check.reason)
            for check in unit.checks
            if (own := [indexes[each] for at in check.rules if (each := use.results.rules[at]) in indexes])
        ]
        units.append(PortableUnit(checks, unit.turn, unit.run, unit.version, unit.time, unit.model, unit.compacted))
    return PortableRuleResults(
        kind="skill" if addon.kind == "skill" else "instructions",
        name=addon.name,
        place=None if addon.kind == "skill" else use.results.place,
        version=use.book.version,
        text_source=use.results.text_source,
        rules=[PortableRule(rule.digest, rule.origin, rule.line, rule.end_line) for rule in rules.values()],
        units=units,
    )
