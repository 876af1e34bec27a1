"""Build an add-on's web page: the results of `why`, `followed` and `missed`, and the diffs between its versions."""

import os
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from difflib import unified_diff
from itertools import islice
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.addons.kinds import KINDS
from heeded.addons.skill_file import read_addon_text
from heeded.agents.environment import UserEnvironment
from heeded.agents.reading import SourceReading
from heeded.ingest.discovery import inspect_local_disk
from heeded.reports.addons.documents import PART_COLUMNS, describe_addon_kind, format_addon_figures, format_part_figures
from heeded.reports.addons.lookup import AddonEvidence, resolve_addon_name
from heeded.reports.addons.summary import count_sessions_in_reach
from heeded.reports.addons.why import (
    AddonExplanation,
    AddonVersionUsage,
    count_agent_usage,
    explain_addon,
)
from heeded.reports.followed.findings import FollowedAssessment, assess_results, label_for_commands
from heeded.reports.followed.lookup import build_rule_subject
from heeded.reports.followed.page import LinesSection, build_lines_section
from heeded.reports.followed.report import FollowedReport, ReportBuilder, check_subject
from heeded.reports.missed import MissedReport, find_missed_turns
from heeded.reports.missed.candidates import list_unrecorded_sessions
from heeded.reports.overview import RunTrend, build_trend, map_agent_titles
from heeded.reports.quotes import find_source_reader
from heeded.reports.tally import AddonTally, HistoryTally, count_offered_sessions
from heeded.reports.wording import TRIGGER_PHRASES
from heeded.rules.records import RuleVerdictCounts
from heeded.run_analysis.attribution import CallAttributor
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.util.digests import capture_skill_bodies, skill_version
from heeded.util.errors import HeededError
from heeded.util.redaction import redact

_MAX_RUNS_TRIED = 3
_MAX_BYTES_READ = 32 * 2**20


def read_skill_bodies(
    store: HistoryStore, environment: UserEnvironment, skill: AddonTally, versions: Collection[str]
) -> dict[str, str]:
    """Read the text of a skill's versions from where each was seen, because the store does not hold it.

    A version is left out if its sources are gone, or too large to read while the user waits.
    """
    bytes_left, disk, tried = _MAX_BYTES_READ, inspect_local_disk(environment), set()
    with capture_skill_bodies() as bodies:
        for installed in skill.installed:
            with suppress(OSError):
                skill_version(read_addon_text(Path(installed.path)))
        for version in versions:
            for row in [run for run in skill.runs if run.version == version][:_MAX_RUNS_TRIED]:
                at = None if version in bodies else queries.get_run(store, row.id).stage("instructions").evidence
                if at and at.source not in tried and (reader := find_source_reader(store, at.source)):
                    tried.add(at.source)
                    with suppress(Exception):  # The file changed since the scan, in any of many ways.
                        size = os.path.getsize(at.source)
                        if size <= bytes_left:
                            bytes_left -= size
                            reader.read(at.source, SourceReading(CallAttributor(disk)))
    return {version: bodies[version] for version in versions if version in bodies}


_MAX_VERSIONS = 8
_MAX_LINES_COMPARED = 1000
_MAX_LINES_SHOWN = 160
_LONGEST_LINE = 1000
_SIGNS: dict[str, Literal["added", "removed", "same", "gap"]] = {"+": "added", "-": "removed", " ": "same", "@": "gap"}


class VersionDiffLine(Struct):
    change: Literal["added", "removed", "same", "gap"]
    text: str


class VersionDiff(Struct):
    added: int
    removed: int
    lines: list[VersionDiffLine]
    cut: bool


class AddonVersionChange(AddonVersionUsage, kw_only=True):
    """One version of an add-on: how it performed, and how its text differs from the previous version."""

    followed: RuleVerdictCounts | None
    after: str | None
    """The previous version. For an instruction file, the previous version at the same path."""
    diff: VersionDiff | None
    """The change from the previous version. Null if either text can no longer be read."""


class DescriptionVariant(Struct):
    """One wording of a skill's description, with the sessions that were shown it and how many of those chose it."""

    text: str
    offered: int
    chosen: int


def list_version_changes(
    store: HistoryStore,
    environment: UserEnvironment,
    addon: AddonTally,
    versions: Sequence[AddonVersionUsage],
    followed: Mapping[str, RuleVerdictCounts],
    *,
    content: bool,
) -> list[AddonVersionChange]:
    """List the latest versions with their diffs, newest first. Without `content`, a diff has only its counts."""
    places = defaultdict(set)
    for _, activity in addon.activity:
        places[activity.version].add(activity.place)
    found, bodies = [], {}
    if addon.kind == "skill" and len(versions) > 1:
        bodies = read_skill_bodies(store, environment, addon, [each.version for each in versions[: _MAX_VERSIONS + 1]])
    for at, version in enumerate(versions[:_MAX_VERSIONS], 1):
        older = (each.version for each in versions[at:])
        after = next((o for o in older if addon.kind != "instructions" or places[o] & places[version.version]), None)
        old, new = (bodies.get(each or "", queries.get_addon_text(store, each)) for each in (after, version.version))
        diff = None if old is None or new is None else _diff_texts(old, new, content)
        found.append(
            AddonVersionChange(**asdict(version), followed=followed.get(version.version), after=after, diff=diff)
        )
    return found


def _diff_texts(old: str, new: str, content: bool) -> VersionDiff:
    before, now = redact(old).strip().splitlines(), redact(new).strip().splitlines()
    rows = islice(unified_diff(before[:_MAX_LINES_COMPARED], now[:_MAX_LINES_COMPARED], n=2, lineterm=""), 3, None)
    lines = [VersionDiffLine(_SIGNS[row[0]], "" if row[0] == "@" else row[1:]) for row in rows]
    shown = [VersionDiffLine(line.change, line.text[:_LONGEST_LINE]) for line in lines[:_MAX_LINES_SHOWN]]
    return VersionDiff(
        added=sum(line.change == "added" for line in lines),
        removed=sum(line.change == "removed" for line in lines),
        lines=shown if content else [],
        cut=shown != lines or max(len(before), len(now)) > _MAX_LINES_COMPARED,
    )


def list_description_variants(store: HistoryStore, addon: AddonTally) -> list[DescriptionVariant]:
    """List the wordings of a skill's description that were delivered in full, newest first."""
    chose = {(run.agent, run.session) for run in addon.runs if run.loaded and run.trigger == "model"}
    shown: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for offered in addon.offers:
        if addon.kind == "skill" and offered.entry.delivery == "full" and offered.entry.version:
            shown[offered.entry.version] |= {(session.agent, session.id) for session in offered.sessions}
    return [
        DescriptionVariant(text, len(sessions), len(sessions & chose))
        for version, sessions in islice(shown.items(), _MAX_VERSIONS)
        if (text := queries.get_addon_text(store, version))
    ]


_MAX_LISTED = 5
_MAX_SESSIONS_READ_BY_DEFAULT = 40
"""Above this many sessions, misses are searched for only on request, since that reads each session's transcript."""


class AgentDeliveryCounts(Struct):
    """How many of one agent's sessions that show a catalog had the add-on in each form, and how its runs went."""

    agent: str
    sessions: int
    full: int
    truncated: int
    name_only: int
    absent: int
    runs: int
    broke: int


class AddonPage(Struct, kw_only=True):
    addon: AddonExplanation
    quoted: str
    """The add-on's name, quoted for the shell."""
    noun: str
    figures: list[tuple[str, str, str]]
    parts: list[tuple[str, str, list[str]]]
    """The name, kind and figures of each part of a plugin."""
    versions: list[AddonVersionChange]
    descriptions: list[DescriptionVariant]
    delivery: list[AgentDeliveryCounts]
    trend: RunTrend
    rules: FollowedReport | None = None
    """The rule results, without their `units`, and with only the latest breaks."""
    lines: LinesSection | None = None
    miss_sessions: int = 0
    """The number of sessions that a search for missed turns reads."""
    missed: MissedReport | None = None
    """The first few missed turns. Null for anything but a skill, and for a long history unless requested."""
    miss_count: int | None = None


class AddonPageSet(Struct):
    name: str
    kinds: list[AddonPage]
    """One page for each kind of add-on with that name."""
    agents: dict[str, str]
    triggers: dict[str, str]
    part_columns: tuple[str, ...] = PART_COLUMNS


def build_addon_pages(
    store: HistoryStore,
    environment: UserEnvironment,
    known: AddonEvidence,
    name: str,
    *,
    read_all: bool = False,
    content: bool = True,
) -> AddonPageSet:
    """Build the page of each add-on with this name.

    Without `content`, the pages hold no requests, and no delivered instructions, since agents paste requests into
    those.
    """
    if not name:
        raise HeededError("No add-on is named. Choose one on the overview, or list them with: heeded --all")
    kinds = []
    for seen, label in resolve_addon_name(known, environment, name):
        addon = explain_addon(store, environment, known, seen, label)
        if seen.kind == "plugin":  # Its runs are shown on the pages of its parts.
            seen = known.tallies.addons.get(seen.id) or AddonTally(seen.id)
        assessment, rules = _check_rules(store, environment, known, seen)
        addon.add_assessment(assessment)
        by_version = rules.versions if rules else {}
        page = AddonPage(
            addon=addon,
            quoted=shlex.quote(addon.label),
            noun=describe_addon_kind(addon),
            figures=format_addon_figures(addon),
            parts=[(part.name, part.kind, format_part_figures(part)) for part in addon.parts or ()],
            versions=list_version_changes(store, environment, seen, addon.versions, by_version, content=content),
            descriptions=list_description_variants(store, seen),
            delivery=[_count_deliveries(known.tallies, seen, agent) for agent in seen.list_agents()],
            trend=build_trend(seen.runs),
        )
        if rules:
            page.rules, page.lines = rules, build_lines_section(rules, content=content)
        if addon.kind == "skill":
            unrecorded = list_unrecorded_sessions(known.tallies, seen, environment)
            page.miss_sessions = count_offered_sessions(seen.offers) + len(unrecorded)
        if page.miss_sessions and (read_all or page.miss_sessions <= _MAX_SESSIONS_READ_BY_DEFAULT):
            page.missed = find_missed_turns(store, environment, known.filters, addon.name, known.tallies)
            page.miss_count = len(page.missed.misses)
            page.missed.misses = page.missed.misses[: _MAX_LISTED * content]
        kinds.append(page)
    title = name if any(page.addon.label == name for page in kinds) else kinds[0].addon.name
    return AddonPageSet(title, kinds, map_agent_titles(), TRIGGER_PHRASES)


def _check_rules(
    store: HistoryStore, environment: UserEnvironment, known: AddonEvidence, addon: AddonTally
) -> tuple[FollowedAssessment | None, FollowedReport | None]:
    """Check the add-on's rules once, and return both what `why` shows and the detailed report."""
    if not KINDS[addon.kind].rule_unit:
        return None, None
    label = label_for_commands(known.addons | {addon.id: addon}, environment)[addon.id]
    is_used = addon.id in known.used
    subject = build_rule_subject(known.used[addon.id] if is_used else replace(addon, activity=[]), label)
    results, builder = check_subject(store, environment, subject), ReportBuilder(store, environment)
    assessment = assess_results(results, known.tallies.sessions, label, builder.advisor) if is_used else None
    return assessment, builder.build(subject, results)


def _count_deliveries(tallies: HistoryTally, addon: AddonTally, agent: str) -> AgentDeliveryCounts:
    usage = count_agent_usage(tallies, addon, agent)
    sessions, offered, name_only = usage.sessions, usage.offered, usage.name_only
    cut = count_offered_sessions(addon.list_offers(agent), "truncated") if addon.kind == "skill" else 0
    if KINDS[addon.kind].shown_by == "activity":
        sessions = count_sessions_in_reach(tallies, addon, [agent])
        offered = len({session.id for session, _ in addon.activity if session.agent == agent})
    elif addon.kind != "skill" and usage.runs and not offered:
        sessions = 0  # It ran, so it was offered in some way that the source does not show.
    full, absent = offered - cut - name_only, sessions - offered
    return AgentDeliveryCounts(agent, sessions, full, cut, name_only, absent, usage.runs, usage.broke)
