"""Check an add-on's rules against its runs and turns, reusing the results that the store already has.

Results are saved rule by rule, so they survive an edit to another rule and the deletion of a transcript.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from heeded.addons.rule_files import filter_accepted_rules, load_rules
from heeded.agents import get_stored_agent
from heeded.agents.environment import UserEnvironment
from heeded.reports.tally import AddonTally
from heeded.rules import get_rules_path
from heeded.rules.parsing import ParsedRule
from heeded.rules.records import CheckedUnit, RuleCheck
from heeded.store import queries, sources
from heeded.store.database import HistoryStore
from heeded.store.sessions import RuleCheckRow, find_session_transcripts, load_checks
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError

JUDGE_VERSION = 2
"""Raise this when a change to `heeded.rules` alters results. Sessions whose transcripts remain are judged again."""

_UNITS_DECODER = msgpack.Decoder(list[CheckedUnit])
_MISSING_SOURCE_REASONS = ("no_transcript", "unreadable")
_NOT_JUDGED = RuleCheck("unobservable", "no_transcript")

AddonPlace = str | None
_CheckedUnitKey = tuple[AddonPlace, str | int | None]


class SessionRuleResults:
    """One session's saved rule results.

    `uses` gives the ids of the runs at each place, and `digests` gives each rule's digest by place and id. The store
    keys a unit's checks by rule digest, and callers get them by rule id.
    """

    def __init__(
        self,
        row: RuleCheckRow | None,
        uses: Mapping[AddonPlace, Sequence[str]],
        rules: Mapping[AddonPlace, Sequence[ParsedRule]],
        digests: Mapping[AddonPlace, Mapping[str, str]],
    ) -> None:
        self._uses, self._digests = uses, digests
        units = _UNITS_DECODER.decode(row.record) if row else []
        if row and row.rules:
            units = _upgrade_units(units, row.rules, rules)
        self._stored = {_make_unit_key(unit): unit for unit in units}
        self._unjudged: dict[_CheckedUnitKey, CheckedUnit] = {}
        self.judge = row.judge if row else 0
        self.has_changed = bool(row and row.rules and units)

    def is_complete(self) -> bool:
        """Return whether the current `JUDGE_VERSION` has checked every rule against every run or turn."""
        units = [unit for unit in self._stored.values() if self._is_wanted(unit)]
        return (
            self.judge == JUDGE_VERSION
            and {unit.place for unit in units} == self._uses.keys()
            and all((place, run) in self._stored for place, runs in self._uses.items() for run in runs)
            and all(rule in unit.checks for unit in units for rule in self._digests[unit.place].values())
        )

    def update(self, found: Sequence[CheckedUnit], *, was_read: bool) -> None:
        """Merge new results. A saved result is never replaced just because its transcript can no longer be read."""
        fresh = {_make_unit_key(unit): self._rekey_by_digest(unit) for unit in found}
        if not was_read:
            self._unjudged = fresh
            return
        is_same_judge = self.judge == JUDGE_VERSION
        for key, unit in fresh.items():
            for rule, check in self._stored[key].checks.items() if key in self._stored else ():
                new = unit.checks.get(rule)
                if new.reason in _MISSING_SOURCE_REASONS if new else is_same_judge:
                    unit.checks[rule] = check
        self._stored = self._stored | fresh if is_same_judge else fresh
        self.judge, self.has_changed = JUDGE_VERSION, True

    def list_current_results(self) -> list[CheckedUnit]:
        """List the results of the current rules, keyed by rule id."""
        units = []
        for key, unit in (self._unjudged | self._stored).items():
            if self._is_wanted(unit):
                known = self._unjudged[key].checks | unit.checks if key in self._unjudged else unit.checks
                checks = {name: known.get(rule, _NOT_JUDGED) for name, rule in self._digests[unit.place].items()}
                units.append(replace(unit, checks=checks))
        return units

    def encode(self) -> bytes:
        return msgpack.encode(list(self._stored.values()))

    def _is_wanted(self, unit: CheckedUnit) -> bool:
        return unit.place in self._uses and (unit.run is None or unit.run in self._uses[unit.place])

    def _rekey_by_digest(self, unit: CheckedUnit) -> CheckedUnit:
        return replace(unit, checks={self._digests[unit.place][name]: check for name, check in unit.checks.items()})


def _make_unit_key(unit: CheckedUnit) -> _CheckedUnitKey:
    return unit.place, unit.run or unit.turn


def _upgrade_units(
    units: list[CheckedUnit], stored: str, rules: Mapping[AddonPlace, Sequence[ParsedRule]]
) -> list[CheckedUnit]:
    """Rekey results from store format 11 by rule digest. That format has only rule ids and one digest of all the rules.

    Only the rules files show what the ids meant, so this cannot be a store migration. If one of those rules has been
    edited since, the row is left unchanged, and counts again when the edit is undone.
    """
    checked: dict[AddonPlace, list[ParsedRule]] = {}
    runs: dict[AddonPlace, list[str]] = {}
    for unit in units:
        if unit.place not in checked:
            by_id = {rule.id: rule for rule in rules.get(unit.place) or _load_rules_beside(unit.place)}
            checked[unit.place], runs[unit.place] = [by_id[name] for name in unit.checks if name in by_id], []
        runs[unit.place] += filter(None, [unit.run])
    places = [(str(at), _digest_as_format_11(own), sorted(runs[at])) for at, own in checked.items()]
    if hash_text(repr((1, sorted(places)))) != stored:
        return []
    return [replace(unit, checks={rule.digest: unit.checks[rule.id] for rule in checked[unit.place]}) for unit in units]


def _load_rules_beside(place: AddonPlace) -> list[ParsedRule]:
    """Load the rules of another instruction file with the same name, whose results are in the same row."""
    try:
        return load_rules(get_rules_path(place)) if place else []
    except HeededError:
        return []


def _digest_as_format_11(rules: Sequence[ParsedRule]) -> str:
    """Digest rules as store format 11 did. The text must not change."""
    items = (
        f"Stated(id={rule.id!r}, quote={rule.quote!r}, must={rule.must!r}, must_not={rule.must_not!r}, "
        f"before={rule.before!r}, after={rule.after!r}, when={rule.when!r}, unless={rule.unless!r}, "
        f"within={rule.within!r}, draft={rule.draft!r})"
        for rule in (each.stated for each in rules)
    )
    return hash_text(f"[{', '.join(items)}]")


if TYPE_CHECKING:
    from heeded.rules.timeline import ChangedWorkspaceFiles

_BATCH_SESSIONS = 16

RulesFilesByPlace = Mapping[str | None, str]
"""The rules file for each place of an add-on."""
_CheckedSessionKey = tuple[str, str]


class AddonCheckResults(NamedTuple):
    units: list[CheckedUnit]
    """The checked runs or turns, newest first."""
    rules: dict[str, list[ParsedRule]]
    """The rules by file, including drafts."""
    sessions_read: int
    fresh: list[RuleCheckRow]
    """The results that the store does not have yet."""


def check_addon_rules(
    store: HistoryStore,
    environment: UserEnvironment,
    addon: AddonTally,
    files: RulesFilesByPlace,
    workspaces: Mapping[str, "ChangedWorkspaceFiles"] = {},
    *,
    may_spawn: bool = False,
) -> AddonCheckResults:
    """Check the add-on's rules, reading only the sessions whose saved results are incomplete.

    `workspaces` is by session id.
    """
    by_file = {file: load_rules(file) for file in dict.fromkeys(files.values())}
    by_place = {place: own for place, file in files.items() if (own := filter_accepted_rules(by_file[file]))}
    digests = {place: {rule.id: rule.digest for rule in rules} for place, rules in by_place.items()}
    uses: defaultdict[_CheckedSessionKey, dict[str | None, list[str]]] = defaultdict(dict)
    for run in addon.runs:
        if run.folder in by_place:
            uses[run.agent, run.session].setdefault(run.folder, []).append(run.id)
    for session, activity in addon.activity:
        if activity.place in by_place and activity.turns:
            uses[session.agent, session.id][activity.place] = []

    stored = load_checks(store, addon.kind, addon.name)
    sessions = {key: SessionRuleResults(stored.get(key), places, by_place, digests) for key, places in uses.items()}
    waiting = {key: uses[key] for key, results in sessions.items() if not results.is_complete()}
    read = 0
    for key, found, was_read in (
        _check_transcripts(store, environment, waiting, by_place, workspaces, may_spawn) if waiting else ()
    ):
        sessions[key].update(found, was_read=was_read)
        read += was_read
    units = [unit for results in sessions.values() for unit in results.list_current_results()]
    units.sort(key=lambda unit: (-(unit.time.timestamp() if unit.time else 0), unit.session, -(unit.turn or 0)))
    fresh = [
        RuleCheckRow(*key, addon.kind, addon.name, "", results.encode(), results.judge)
        for key, results in sessions.items()
        if results.has_changed
    ]
    return AddonCheckResults(units, by_file, read, fresh)


def _check_transcripts(
    store: HistoryStore,
    environment: UserEnvironment,
    waiting: Mapping[_CheckedSessionKey, Mapping[str | None, Sequence[str]]],
    by_place: Mapping[str | None, Sequence[ParsedRule]],
    workspaces: Mapping[str, "ChangedWorkspaceFiles"],
    may_spawn: bool,
) -> Iterator[tuple[_CheckedSessionKey, list[CheckedUnit], bool]]:
    from heeded.ingest.discovery import inspect_local_disk
    from heeded.ingest.rule_checks import RuleCheckJob, check_sessions
    from heeded.ingest.scan import map_batches

    jobs = []
    for key, places in sorted(waiting.items()):
        session = queries.get_session(store, *key)
        if session:
            runs = [queries.get_run(store, run) for ids in places.values() for run in ids]
            rules = {place: by_place[place] for place in places}
            jobs.append(
                RuleCheckJob(session, runs, rules, find_session_transcripts(store, session), workspaces.get(session.id))
            )
    files = {(job.session.agent, path) for job in jobs for path in job.files}
    stamps = {
        path: sources.load_session_stamps(store, agent, path)
        for agent, path in files
        if get_stored_agent(agent).keeps_a_database
    }
    batches = [jobs[start : start + _BATCH_SESSIONS] for start in range(0, len(jobs), _BATCH_SESSIONS)]
    work = partial(check_sessions, inspect_local_disk(environment), stamps)
    for done in map_batches(work, batches, parallel=len(batches) > 4, may_spawn=may_spawn):
        for units, was_read in done:
            if units:
                yield (units[0].agent, units[0].session), units, was_read
