"""Reads the rule results of store format 11, which has rule ids and one digest of all the rules that were checked.

Only the rules files show what the ids meant, so this cannot be a store migration.
"""

from collections.abc import Mapping, Sequence

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from heeded.addons.rule_files import load_rules
from heeded.rules import get_rules_path
from heeded.rules.parsing import ParsedRule
from heeded.rules.records import CheckedUnit
from heeded.store.rule_results import PlaceResults
from heeded.store.sessions import RuleCheckRow
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError


def upgrade_results(row: RuleCheckRow, rules: Mapping[str | None, Sequence[ParsedRule]]) -> list[PlaceResults]:
    """Rekey a row's results by rule digest. There are none while one of the rules that were checked is different."""
    by_place: dict[str | None, list[CheckedUnit]] = {}
    try:
        for unit in msgpack.decode(row.record, type=list[CheckedUnit]):
            by_place.setdefault(unit.place, []).append(unit)
    except DecodeError:
        return []
    upgraded, described = [], []
    for place, units in by_place.items():
        by_id = {rule.id: rule for rule in rules.get(place) or _load_rules_beside(place)}
        checked = [by_id[name] for name in units[0].checks if name in by_id]
        described.append((str(place), digest_rules(checked), sorted(unit.run for unit in units if unit.run)))
        rekeyed = [replace(unit, checks={rule.digest: unit.checks[rule.id] for rule in checked}) for unit in units]
        upgraded.append(replace(PlaceResults.pack(place, [rule.digest for rule in checked], rekeyed), is_stale=True))
    return upgraded if hash_text(repr((1, sorted(described)))) == row.rules else []


def _load_rules_beside(place: str | None) -> list[ParsedRule]:
    """Load the rules of another instruction file with the same name, whose results are in the same row."""
    try:
        return load_rules(get_rules_path(place)) if place else []
    except HeededError:
        return []


def digest_rules(rules: Sequence[ParsedRule]) -> str:
    """Digest rules as store format 11 did. The text must not change."""
    items = (
        f"Stated(id={rule.id!r}, quote={rule.quote!r}, must={rule.must!r}, must_not={rule.must_not!r}, "
        f"before={rule.before!r}, after={rule.after!r}, when={rule.when!r}, unless={rule.unless!r}, "
        f"within={rule.within!r}, draft={rule.draft!r})"
        for rule in (each.stated for each in rules)
    )
    return hash_text(f"[{', '.join(items)}]")
