"""Compute how often each add-on's rules were kept. If no add-on has rules, this only looks for the rules files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict

from heeded.addons.kinds import KINDS
from heeded.agents.environment import UserEnvironment
from heeded.model.events import SKILL_FILE
from heeded.reports.tally import AddonTally
from heeded.rules import get_rules_path
from heeded.rules.records import CheckedUnit, RuleVerdictCounts, combine_verdicts
from heeded.store.database import HistoryStore
from heeded.store.sessions import save_checks
from heeded.util.errors import HeededError


class FollowedRate(RuleVerdictCounts, kw_only=True):
    """Counts of a skill's runs, or of an instruction file's turns, by the combined result of all their rules."""

    fault: str | None = None
    """Why the rules could not be read, or why one of them could not be checked against anything."""


def list_addon_places(addon: AddonTally) -> list[str | None]:
    """List the folders and files from which the add-on was used."""
    return list(dict.fromkeys([*(run.folder for run in addon.runs), *(each.place for _, each in addon.activity)]))


def find_installed_rules_file(addon: AddonTally) -> str | None:
    texts = dict.fromkeys((*(skill.path for skill in addon.installed), addon.id.place or ""))
    return next(filter(os.path.exists, map(get_rules_path, filter(_is_local_path, texts))), None)


def _is_local_path(path: str) -> bool:
    return os.path.isabs(path) and not path.startswith("//")


def find_rules_files(addon: AddonTally) -> dict[str | None, str]:
    """Map each place of the add-on to its rules file.

    A skill folder without rules uses those of the installed skill with the same name, unless the folder is another
    project's own skill.
    """
    if not KINDS[addon.kind].rule_unit:
        return {}
    shared, installed = find_installed_rules_file(addon), {os.path.dirname(skill.path) for skill in addon.installed}
    files: dict[str | None, str] = {}
    for place in list_addon_places(addon):
        text = f"{place}/{SKILL_FILE}" if addon.kind == "skill" else place or ""
        if _is_local_path(text) and os.path.exists(get_rules_path(text)):
            files[place] = get_rules_path(text)
        elif shared and (place in installed or not os.path.exists(text)):
            files[place] = shared
    return files


def compute_followed_rates(
    store: HistoryStore, environment: UserEnvironment, addons: Iterable[AddonTally]
) -> list[FollowedRate | None]:
    """Compute each add-on's rate, or None if it has no accepted rule. A bad rules file affects only its own add-on."""
    rates: list[FollowedRate | None] = []
    for addon in addons:
        rates.append(None)
        files = find_rules_files(addon)
        if files:
            from heeded.reports.followed.checks import check_addon_rules

            try:
                results = check_addon_rules(store, environment, addon, files)
            except HeededError as error:
                rates[-1] = FollowedRate(fault=str(error))
                continue
            # Instruction files of one name share a session's row, so the next one has to see these results.
            if results.fresh:
                save_checks(store, results.fresh)
            if results.units:
                rates[-1] = _count_results(addon.name, results.units)
    return rates


def _count_results(addon: str, units: Sequence[CheckedUnit]) -> FollowedRate:
    """Count the runs or turns by result, and flag rules whose quote is in no version, which are likely mistyped."""
    rate = FollowedRate(**asdict(count_combined_results(units)))
    reasons = defaultdict(set)
    for unit in units:
        for name, check in unit.checks.items():
            reasons[name].add(check.reason)
    unjudged = {"not_in_version", "not_loaded", "no_transcript"}
    names = [name for name, seen in reasons.items() if "not_in_version" in seen and seen <= unjudged]
    if names:
        rate.fault = f"Left out of {addon}'s rate, since no version that was used has its quote: {', '.join(names)}"
    return rate


def describe_unkept_counts(counts: RuleVerdictCounts) -> str:
    parts = (counts.broken, "broken"), (counts.not_applicable, "not applicable"), (counts.unobservable, "unobservable")
    return ", ".join(f"{count:,} {words}" for count, words in parts if count)


def count_combined_results(units: Sequence[CheckedUnit]) -> RuleVerdictCounts:
    """Count runs or turns by the combined result of all their rules."""
    return RuleVerdictCounts.from_verdicts(
        combine_verdicts(check.verdict for check in unit.checks.values()) for unit in units
    )
