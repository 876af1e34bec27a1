"""One session's rule results as the store keeps them: rule by rule, so that they outlast edits and transcripts."""

from collections.abc import Mapping, Sequence

from msgspec import msgpack
from msgspec.structs import replace

from heeded.evidence.versions import digest
from heeded.rules.file import Rule
from heeded.rules.records import Check, Checked
from heeded.store.checks import CheckRow

JUDGE_VERSION = 2
"""Raise this when a change to `heeded.rules` alters results. Sessions whose transcripts remain are judged again."""

_UNITS = msgpack.Decoder(list[Checked])
_SOURCE_IS_LACKING = ("no_transcript", "unreadable")
_NOT_JUDGED = Check("unobservable", "no_transcript")

Place = str | None
_UnitKey = tuple[Place, str | int | None]


class SessionResults:
    """`uses` gives the ids of the runs at each place, and `digests` each rule's digest by place and id.

    In the store, a unit's checks are keyed by their rules' digests. Callers get them by the rules' ids.
    """

    def __init__(
        self,
        row: CheckRow | None,
        uses: Mapping[Place, Sequence[str]],
        rules: Mapping[Place, Sequence[Rule]],
        digests: Mapping[Place, Mapping[str, str]],
    ) -> None:
        self._uses, self._digests = uses, digests
        units = _UNITS.decode(row.record) if row else []
        if row and row.rules:
            units = _upgrade_units(units, row.rules, rules)
        self._stored = {_unit_key(unit): unit for unit in units}
        self._unjudged: dict[_UnitKey, Checked] = {}
        self.judge = row.judge if row else 0
        self.has_changed = bool(row and row.rules and units)

    def is_complete(self) -> bool:
        """Tell whether today's judge has held every rule against every run or turn."""
        units = [unit for unit in self._stored.values() if self._is_wanted(unit)]
        return (
            self.judge == JUDGE_VERSION
            and {unit.place for unit in units} == self._uses.keys()
            and all((place, run) in self._stored for place, runs in self._uses.items() for run in runs)
            and all(rule in unit.checks for unit in units for rule in self._digests[unit.place].values())
        )

    def update(self, found: Sequence[Checked], *, was_read: bool) -> None:
        """Take new results. None replaces a stored one merely because its transcript can no longer be read."""
        fresh = {_unit_key(unit): self._rekey_by_digest(unit) for unit in found}
        if not was_read:
            self._unjudged = fresh
            return
        is_same_judge = self.judge == JUDGE_VERSION
        for key, unit in fresh.items():
            for rule, check in self._stored[key].checks.items() if key in self._stored else ():
                new = unit.checks.get(rule)
                if new.reason in _SOURCE_IS_LACKING if new else is_same_judge:
                    unit.checks[rule] = check
        self._stored = self._stored | fresh if is_same_judge else fresh
        self.judge, self.has_changed = JUDGE_VERSION, True

    def current(self) -> list[Checked]:
        """List the results of today's rules, by their ids."""
        units = []
        for key, unit in (self._unjudged | self._stored).items():
            if self._is_wanted(unit):
                known = self._unjudged[key].checks | unit.checks if key in self._unjudged else unit.checks
                checks = {name: known.get(rule, _NOT_JUDGED) for name, rule in self._digests[unit.place].items()}
                units.append(replace(unit, checks=checks))
        return units

    def encode(self) -> bytes:
        return msgpack.encode(list(self._stored.values()))

    def _is_wanted(self, unit: Checked) -> bool:
        return unit.place in self._uses and (unit.run is None or unit.run in self._uses[unit.place])

    def _rekey_by_digest(self, unit: Checked) -> Checked:
        return replace(unit, checks={self._digests[unit.place][name]: check for name, check in unit.checks.items()})


def _unit_key(unit: Checked) -> _UnitKey:
    return unit.place, unit.run or unit.turn


def _upgrade_units(units: list[Checked], stored: str, rules: Mapping[Place, Sequence[Rule]]) -> list[Checked]:
    """Key the results of store format 11 by digest. It has only ids, and a digest of all the rules together.

    Only the rules files can show what the ids meant, so this cannot be a migration. If one of those rules was edited
    since, the row is left as it is, and counts again when the edit is undone.
    """
    checked: dict[Place, list[Rule]] = {}
    runs: dict[Place, list[str]] = {}
    for unit in units:
        if unit.place not in checked:
            by_id = {rule.id: rule for rule in rules.get(unit.place, ())}
            checked[unit.place], runs[unit.place] = [by_id[name] for name in unit.checks if name in by_id], []
        runs[unit.place] += filter(None, [unit.run])
    places = [(str(at), _format_11_digest(own), sorted(runs[at])) for at, own in checked.items()]
    if digest(repr((1, sorted(places)))) != stored:
        return []
    return [replace(unit, checks={rule.digest: unit.checks[rule.id] for rule in checked[unit.place]}) for unit in units]


def _format_11_digest(rules: Sequence[Rule]) -> str:
    """Digest rules as store format 11 did. The text must not change."""
    items = (
        f"Stated(id={rule.id!r}, quote={rule.quote!r}, must={rule.must!r}, must_not={rule.must_not!r}, "
        f"before={rule.before!r}, after={rule.after!r}, when={rule.when!r}, unless={rule.unless!r}, "
        f"within={rule.within!r}, draft={rule.draft!r})"
        for rule in (each.stated for each in rules)
    )
    return digest(f"[{', '.join(items)}]")
