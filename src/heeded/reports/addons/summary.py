"""Compute one add-on's figures. A figure is null if it does not apply to that kind of add-on or no source shows it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from heeded.model.events import ListingEntry
from heeded.model.records import Finding, to_datetime
from heeded.model.vocabulary import AddonKind
from heeded.reports.followed.rates import FollowedRate
from heeded.reports.study_results import CitedStudyResult, HelpedAnswer, summarise_helped
from heeded.reports.tally import AddonTally, HistoryTally, OfferGroup, count_offered_sessions
from heeded.reports.wording import estimate_tokens


class AddonSummary(Struct, kw_only=True):
    """One add-on's row in the main report."""

    kind: AddonKind
    name: str
    plugin: str | None
    built_in: bool
    agents: list[str]
    sessions: int
    """The denominator: its agents' sessions in which it could have been seen."""
    offered: int | None = None
    name_only: int | None = None
    cut: int | None = None
    loaded: int | None = None
    """Runs in which its instructions were loaded. For an instruction file, sessions."""
    runs: int | None = None
    broke: int | None = None
    """Runs that failed. For a hook, firings that failed."""
    unknown: int = 0
    """Runs in which a script's result is not on record."""
    fired: int | None = None
    cancelled: int | None = None
    context_tokens: int | None = None
    """An estimate of what it adds to a session that has it, whether or not it is used."""
    last_used: datetime | None = None
    findings: list[Finding] = []
    followed: FollowedRate | None = None
    """How often its rules were kept. Null unless its author has stated rules."""
    helped: HelpedAnswer | None = None
    """Whether it helped, according to registered studies alone."""

    @property
    def attempts(self) -> int:
        """The denominator of `broke`: a hook's firings, or the runs whose result is known."""
        return self.fired or (self.runs or 0) - self.unknown

    @property
    def was_used(self) -> bool:
        """Whether it was ever used. Some sources record no times, so this can be true without `last_used`."""
        return bool(self.last_used or self.runs or self.fired or self.loaded)


def summarise_addon(
    tallies: HistoryTally, tally: AddonTally, findings: list[Finding], studies: Sequence[CitedStudyResult] = ()
) -> AddonSummary:
    agents = tally.list_agents() or sorted({skill.agent for skill in tally.installed})
    addon = AddonSummary(
        kind=tally.kind,
        name=tally.name,
        plugin=tally.find_plugin(),
        built_in=tally.is_built_in(),
        agents=agents,
        sessions=sum(tallies.count_listed_sessions(agent, tally.kind) for agent in agents),
        findings=findings,
        helped=summarise_helped(studies, _find_version_in_use(tally)) if studies else None,
    )
    if tally.kind in ("instructions", "hook"):
        _add_activity(addon, tallies, tally)
    else:
        _add_offers(addon, tally)
        addon.runs = len(tally.runs)
        addon.loaded = sum(bool(run.loaded) for run in tally.runs)
        addon.broke = sum(run.status == "failed" for run in tally.runs)
        addon.unknown = sum(run.status == "unknown" for run in tally.runs)
        addon.last_used = to_datetime(tally.runs[0].time) if tally.runs else None
    return addon


def _find_version_in_use(tally: AddonTally) -> str | None:
    seen = *tally.installed, *tally.runs, *(activity for _, activity in tally.activity)
    versions: Iterator[str | None] = (getattr(each, "version", None) for each in seen)
    return next(filter(None, versions), None)


def _add_offers(addon: AddonSummary, tally: AddonTally) -> None:
    offered = count_offered_sessions(tally.offers)
    # A server or plugin that ran without being listed was offered in some way that the source does not show.
    if offered or (addon.sessions and tally.kind == "skill") or (tally.activity and not tally.runs):
        addon.offered = offered
    # A listing that gives only names leaves its size unknown.
    sized = count_offered_sessions([o for o in tally.offers if o.entry.chars])
    if sized:
        addon.context_tokens = estimate_tokens(sum(o.entry.chars * len(o.sessions) for o in tally.offers) / sized)
    if addon.offered is not None and tally.kind == "skill":
        addon.name_only = count_offered_sessions([o for o in tally.offers if o.entry.delivery == "name_only"])
        addon.cut = count_offered_sessions([o for o in tally.offers if o.entry.delivery == "truncated"])


def _add_activity(addon: AddonSummary, tallies: HistoryTally, tally: AddonTally) -> None:
    present = len({(session.agent, session.id) for session, _ in tally.activity})
    addon.sessions = sum(session.agent in addon.agents for session in tallies.sessions)
    if present:
        addon.context_tokens = estimate_tokens(sum(activity.chars for _, activity in tally.activity) / present)
        addon.last_used = tally.activity[0][0].ended
    if tally.kind == "instructions":
        addon.loaded = present
    else:
        addon.fired = sum(activity.count for _, activity in tally.activity)
        addon.broke = sum(activity.failed for _, activity in tally.activity)
        addon.cancelled = sum(activity.cancelled for _, activity in tally.activity)


def build_plugin_tallies(tallies: HistoryTally) -> list[AddonTally]:
    """Build a tally for each plugin.

    It is offered wherever it or one of its skills is, at their total cost, and has their runs.
    """
    parts: defaultdict[str, list[AddonTally]] = defaultdict(list)
    for tally in tallies.addons.values():
        owner = tally.name if tally.kind == "plugin" else tally.find_plugin()
        if owner:
            parts[owner].append(tally)
    return [_merge_into_plugin(name, owned) for name, owned in parts.items()]


def _merge_into_plugin(name: str, parts: list[AddonTally]) -> AddonTally:
    offers: dict[tuple[str, str], OfferGroup] = {}
    for part in parts:
        for offered in part.offers:
            group = offered.sessions[0].agent, offered.sessions[0].id
            chars = offered.entry.chars + (offers[group].entry.chars if group in offers else 0)
            offers[group] = offered._replace(entry=ListingEntry(name, "full", chars))
    runs = sorted((run for part in parts for run in part.runs), key=lambda run: -(run.time or 0))
    return AddonTally("plugin", name, list(offers.values()), runs)
