"""Collect everything known about one add-on for `heeded why`, and format its figures for the terminal and the web."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from heeded.addons.skill_placement import find_misplaced_skill
from heeded.addons.skills import InstalledSkill, list_installed_skills
from heeded.agents.environment import UserEnvironment
from heeded.model.probe_records import DELIVERY_RANK, AddonDelivery, DeliveryChange, ProbeResult
from heeded.model.records import to_datetime
from heeded.model.vocabulary import RunStage, RunStatus, RunTrigger
from heeded.reports.addons.findings import diagnose_addon
from heeded.reports.addons.never_chosen import (
    VerificationStep,
    add_likely_causes,
    is_never_chosen,
    list_likely_agents,
    list_verification_steps,
)
from heeded.reports.addons.summary import AddonSummary, build_plugin_tallies, summarise_addon
from heeded.reports.finding_table import complete_finding
from heeded.reports.followed.rates import compute_followed_rates, describe_unkept_counts
from heeded.reports.probe_table import load_latest_probes
from heeded.reports.study_results import CitedStudyResult, StudyResultsByAddon, load_study_results
from heeded.reports.tally import (
    AddonTally,
    HistoryTally,
    count_offered_sessions,
    extract_skill_name,
    find_addons_by_name,
    tally_history,
)
from heeded.reports.wording import (
    TRIGGER_PHRASES,
    count_provenances,
    describe_organic_runs,
    estimate_tokens,
    format_addon_command,
)
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_RECENT_RUNS = 5


class AddonVersionUsage(Struct):
    """How much one version was used. `uses` counts runs, or sessions for an instruction file, or firings for a hook."""

    version: str
    first_seen: datetime | None
    last_seen: datetime | None
    uses: int = 0
    broke: int = 0


class AddonUsageByAgent(Struct):
    agent: str
    sessions: int
    offered: int
    name_only: int
    runs: int
    broke: int


class RecentRun(Struct):
    id: str
    agent: str
    addon: str
    time: datetime | None
    trigger: RunTrigger | None
    status: RunStatus
    broke_at: RunStage | None


class AddonProbeResult(Struct):
    """What one agent's latest probe of this project saw of the add-on."""

    agent: str
    version: str | None
    time: datetime
    isolated: bool
    arrival: AddonDelivery
    change: DeliveryChange | None


class AddonExplanation(AddonSummary, kw_only=True):
    """The record of `heeded why`: an add-on's summary, with its versions, recent runs, probes and studies."""

    description: str | None
    places: list[str]
    """Its folders or files. For a hook, the points at which it fired."""
    installed: list[InstalledSkill]
    versions: list[AddonVersionUsage]
    by_agent: list[AddonUsageByAgent]
    triggers: dict[str, int]
    """Its loaded runs by trigger: `user`, `model`, or `none` if the skill was already in the context."""
    provenances: dict[str, int]
    """Its runs by what led to them, including `unknown`."""
    broke_at: dict[RunStage, int]
    incomplete: int
    typed_as_command: int
    load_tokens: int | None
    """An estimate of its instructions' size when last loaded."""
    turns: int | None
    skills: list[str]
    """The skills that a plugin owns."""
    recent_runs: list[RecentRun]
    probes: list[AddonProbeResult]
    studies: list[CitedStudyResult]
    steps: list[VerificationStep]
    """For a skill that the model has never chosen, the commands that verify whether it now does."""


class AddonEvidence(NamedTuple):
    """The history, probes and study results, gathered once however many add-ons are explained."""

    filters: HistoryFilters
    tallies: HistoryTally
    addons: list[AddonTally]
    probes: list[ProbeResult]
    studies: StudyResultsByAddon


def explain_addons_by_name(
    store: HistoryStore, environment: UserEnvironment, filters: HistoryFilters, name: str
) -> list[AddonExplanation]:
    """Explain each add-on with this name. Add-ons of different kinds can share a name."""
    known = gather_addon_evidence(store, environment, filters)
    named = resolve_addon_name(known, environment, name)
    answers = [explain_addon(store, environment, known, addon) for addon in named]
    for answer, followed in zip(answers, compute_followed_rates(store, environment, named), strict=True):
        answer.followed = followed
    return answers


def gather_addon_evidence(store: HistoryStore, environment: UserEnvironment, filters: HistoryFilters) -> AddonEvidence:
    tallies = tally_history(store, filters, list_installed_skills(environment))
    addons = [addon for addon in tallies.addons.values() if addon.kind != "plugin"] + build_plugin_tallies(tallies)
    probes, studies = load_latest_probes(store, environment, filters.agent), load_study_results(store, filters)
    # An add-on that never reached a model is in no history, so only a probe or a study knows of it.
    elsewhere = {(each.kind, each.name) for probe in probes for each in probe.addons} | studies.keys()
    addons += [AddonTally(*key) for key in sorted(elsewhere - {(addon.kind, addon.name) for addon in addons})]
    return AddonEvidence(filters, tallies, addons, probes, studies)


def resolve_addon_name(known: AddonEvidence, environment: UserEnvironment, name: str) -> list[AddonTally]:
    """Find the add-ons with this name.

    If there is none, the error names any add-on or misplaced skill on disk that matches.
    """
    try:
        return find_addons_by_name(known.addons, name, known.filters)
    except HeededError:
        unseen = _describe_addon_on_disk(environment, extract_skill_name(name))
        if unseen:
            raise HeededError(
                f"{unseen}, and in no session{'' if known.filters == HistoryFilters() else ' within these filters'}.\n"
                "Next: see what it costs with `heeded catalog`, and whether it arrives with `heeded probe`"
            ) from None
        stray = find_misplaced_skill(
            extract_skill_name(name), environment, list_likely_agents(known.tallies, known.filters.agent)
        )
        if stray:
            stray = complete_finding(stray)
            found = f" {stray.message}".replace(f" {environment.home}/", " ~/")
            raise HeededError(
                f"No skill named {extract_skill_name(name)!r} is found.{found}\nNext: {stray.next}"
            ) from None
        raise


def _describe_addon_on_disk(environment: UserEnvironment, name: str) -> str | None:
    """Say where an add-on with this name is on disk.

    Skills are skipped, since installed ones have their own explanation.
    """
    from heeded.addons.inventory import inventory

    for addon in inventory(environment, only_skills=()):
        if addon.kind != "skill" and addon.name.lower() == name.lower():
            return f"{addon.name} ({addon.kind}) is at {addon.path}"
    return None


def explain_addon(
    store: HistoryStore, environment: UserEnvironment, known: AddonEvidence, addon: AddonTally
) -> AddonExplanation:
    """Build an add-on's explanation. The caller fills in `followed`."""
    tallies, filters = known.tallies, known.filters
    owned = [a for a in tallies.addons.values() if a.kind == "skill"] if addon.kind == "plugin" else []
    findings = [] if addon.kind == "plugin" else diagnose_addon(store, tallies, addon)
    unchosen = is_never_chosen(addon)
    if unchosen:
        findings = add_likely_causes(findings, tallies, addon, environment, filters.agent)
    studies = known.studies.get((addon.kind, addon.name), [])
    chars = next((run.loaded_chars for run in addon.runs if run.loaded_chars), None)
    shown = [run for run in addon.runs if filters.status in (None, run.status)][:_RECENT_RUNS]
    return AddonExplanation(
        **asdict(summarise_addon(tallies, addon, findings, studies)),
        description=_find_description(store, addon),
        places=addon.list_folders() or list(dict.fromkeys(a.place for _, a in addon.activity if a.place)),
        installed=addon.installed,
        versions=[] if addon.kind == "plugin" else _tally_versions(addon),
        by_agent=[_count_agent_usage(tallies, addon, agent) for agent in addon.list_agents()],
        triggers=dict(Counter(run.trigger or "none" for run in addon.runs if run.loaded)),
        provenances=count_provenances(run.provenance for run in addon.runs),
        broke_at=dict(Counter(run.broke_at for run in addon.runs if run.broke_at)),
        incomplete=sum(run.status == "incomplete" for run in addon.runs),
        typed_as_command=addon.typed,
        load_tokens=estimate_tokens(chars) if chars and addon.kind == "skill" else None,
        turns=_count_active_turns(addon),
        probes=[cited for probe in known.probes if (cited := _find_probe_result(probe, addon))],
        steps=list_verification_steps(tallies, addon, findings) if unchosen else [],
        studies=studies,
        skills=sorted(skill.name for skill in owned if skill.find_plugin() == addon.name),
        recent_runs=[
            RecentRun(r.id, r.agent, r.addon, to_datetime(r.time), r.trigger, r.status, r.broke_at) for r in shown
        ],
    )


def _find_probe_result(probe: ProbeResult, addon: AddonTally) -> AddonProbeResult | None:
    """Find the add-on in a probe. If it has several copies, take the one that was delivered best."""
    copies = [each for each in probe.addons if (each.kind, each.name) == (addon.kind, addon.name)]
    if not copies:
        return None
    best = max(copies, key=lambda each: DELIVERY_RANK.get(each.delivery, 0))
    change = next((each for each in probe.changes if (each.name, each.path) == (best.name, best.path)), None)
    return AddonProbeResult(probe.agent, probe.version, probe.time, probe.isolated, best, change)


def _find_description(store: HistoryStore, addon: AddonTally) -> str | None:
    delivered = (
        queries.get_addon_text(store, offered.entry.version) for offered in addon.offers if offered.entry.version
    )
    return next(delivered, None) or next((skill.description for skill in addon.installed), None) or None


def _count_active_turns(addon: AddonTally) -> int | None:
    if addon.kind not in ("instructions", "hook"):
        return None
    most: Counter[tuple[str, str]] = Counter()
    for session, activity in addon.activity:
        most[session.agent, session.id] = max(most[session.agent, session.id], activity.turns)
    return most.total()


def _tally_versions(addon: AddonTally) -> list[AddonVersionUsage]:
    sightings: Iterable[tuple[str | None, datetime | None, int, int]] = (
        *((run.version, to_datetime(run.time), 1, run.status == "failed") for run in addon.runs),
        *((a.version, s.ended, a.count if a.kind == "hook" else 1, a.failed) for s, a in addon.activity),
    )
    versions: dict[str, AddonVersionUsage] = {}
    for digest, time, uses, broke in sightings:
        if digest:
            version = versions.setdefault(digest, AddonVersionUsage(digest, time, time))
            version.first_seen = time or version.first_seen
            version.uses += uses
            version.broke += broke
    return list(versions.values())


def _count_agent_usage(tallies: HistoryTally, addon: AddonTally, agent: str) -> AddonUsageByAgent:
    offers, runs = addon.list_offers(agent), [run for run in addon.runs if run.agent == agent]
    name_only = count_offered_sessions([o for o in offers if o.entry.delivery == "name_only" and addon.kind == "skill"])
    broke = sum(run.status == "failed" for run in runs)
    return AddonUsageByAgent(
        agent,
        tallies.count_listed_sessions(agent, addon.kind),
        count_offered_sessions(offers),
        name_only,
        len(runs),
        broke,
    )


def format_addon_figures(addon: AddonExplanation, study: Path | None = None) -> list[tuple[str, str, str]]:
    """Format an add-on's figures as rows of label, figure and note."""
    return [*_iter_usage_rows(addon), *_iter_followed_rows(addon), _format_helped_row(addon, study)]


def _iter_usage_rows(addon: AddonExplanation) -> Iterator[tuple[str, str, str]]:
    sessions = pluralize(addon.sessions, "session")
    if addon.kind == "instructions":
        yield "loaded", f"{addon.loaded:,} of {sessions}", f"in force for {pluralize(addon.turns or 0, 'turn')}"
    elif addon.kind == "hook":
        yield "fired", pluralize(addon.fired or 0, "time"), "as far as the sources record it"
        yield "broke", f"{addon.broke:,} of {addon.fired:,}", f"{addon.cancelled:,} cancelled" * bool(addon.cancelled)
    else:
        yield from _iter_offered_rows(addon, sessions)
        yield from _iter_run_rows(addon)
    if addon.context_tokens is not None:
        more = f"; about {addon.load_tokens:,} more when loaded" if addon.load_tokens else ""
        yield "context", f"~{pluralize(addon.context_tokens, 'token')}", f"per session, estimated{more}"
    elif addon.load_tokens:
        yield "context", f"~{pluralize(addon.load_tokens, 'token')}", "when loaded, estimated"
    if addon.skills:
        yield "owns", pluralize(len(addon.skills), "skill"), ", ".join(addon.skills)


def _iter_followed_rows(addon: AddonExplanation) -> Iterator[tuple[str, str, str]]:
    rate = addon.followed
    if rate:
        total = pluralize(rate.judged, "run" if addon.kind == "skill" else "turn")
        notes = describe_unkept_counts(rate), rate.fault, format_addon_command("followed", addon.name)
        yield "followed", f"{rate.kept:,} of {total}" if rate.judged else "unknown", "; ".join(filter(None, notes))


def _format_helped_row(addon: AddonExplanation, study: Path | None) -> tuple[str, str, str]:
    if study:
        return "helped", "see the report", f"heeded study report {shlex.quote(str(study))}"
    if addon.helped:
        return "helped", addon.helped.answer, addon.helped.note
    return "helped", "unknown", "no study below settles that" if addon.studies else "history cannot show that"


def _iter_offered_rows(addon: AddonExplanation, sessions: str) -> Iterator[tuple[str, str, str]]:
    if addon.offered is None:
        yield "offered", "unknown", "no source shows it"
        return
    notes = [f"{count:,} {how}" for count, how in ((addon.name_only, "by name only"), (addon.cut, "cut")) if count]
    if len(addon.by_agent) > 1:
        notes.append(", ".join(f"{share.agent} {share.offered:,}/{share.sessions:,}" for share in addon.by_agent))
    yield "offered", f"{addon.offered:,} of {sessions}", "; ".join(notes) or "among those that show a catalog"


def _iter_run_rows(addon: AddonExplanation) -> Iterator[tuple[str, str, str]]:
    notes = [f"{addon.triggers[key]:,} {words}" for key, words in TRIGGER_PHRASES.items() if key in addon.triggers]
    if addon.typed_as_command:
        notes.append(f"typed as a plain command in {pluralize(addon.typed_as_command, 'session')}")
    yield "called" if addon.kind in ("mcp", "tool") else "loaded", pluralize(addon.loaded or 0, "run"), ", ".join(notes)
    if addon.runs:
        yield "organic", *describe_organic_runs(addon.provenances)
        notes = [f"{count:,} at {stage}" for stage, count in addon.broke_at.items()]
        notes += [f"{addon.incomplete:,} {'more ' * bool(addon.broke)}did not finish"] if addon.incomplete else []
        known = addon.attempts
        if addon.unknown:
            notes.append(f"{addon.unknown:,} {'more ' * bool(known)}with an unknown result")
        yield "broke", f"{addon.broke:,} of {pluralize(known, 'run')}" if known else "unknown", ", ".join(notes)
