"""Diagnose an add-on, mostly by the problems that take more than one run to see. Start at `diagnose_addon`."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from heeded.agents import get_stored_agent
from heeded.agents.environment import UserEnvironment
from heeded.model.records import Finding, Run, rank_finding
from heeded.reports.addons.installed_skills import check_installed_skill, check_on_demand
from heeded.reports.addons.urgency import find_departure, is_long_past, is_no_longer_offered
from heeded.reports.finding_table import add_remark, add_run_messages, build_finding
from heeded.reports.setup_faults import list_faults
from heeded.reports.tally import AddonTally, HistoryTally, count_offered_sessions
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import RunColumns

UNUSED_AFTER_SESSIONS = 10
"""An add-on that was offered in this many sessions and never loaded gets a finding."""
RECENT_RUNS = 5
RECENT_SESSIONS = 5


def diagnose_addon(
    store: HistoryStore, tallies: HistoryTally, addon: AddonTally, environment: UserEnvironment
) -> list[Finding]:
    """Collect all findings about one add-on, sorted by stage. A plugin has the errors and warnings of its parts."""
    if addon.kind == "plugin":
        return sorted(_diagnose_parts(store, tallies, addon, environment), key=rank_finding)
    in_catalogs = *(_check_description_delivery(addon) if addon.kind == "skill" else ()), *check_never_loaded(addon)
    failures = [
        *_check_recent_failures(store, addon),
        *_check_source_disagreement(store, addon),
        *_check_version_regression(store, addon),
        *_check_hook_or_connection_failures(addon),
    ]
    get_departure = cache(lambda agent: environment and find_departure(store, environment, tallies, addon, agent))
    for finding in (each for each in (*in_catalogs, *failures) if each.severity != "info"):
        agents = [finding.agent] if finding.agent else addon.list_agents()
        gone = list(map(get_departure, agents))
        if finding in in_catalogs:
            _downgrade_if_disabled(tallies, addon, finding, [a for a, how in zip(agents, gone, strict=True) if not how])
        elif all(gone):
            finding.severity = "info"
            add_remark(finding, "removed_since" if "removed_since" in gone else "switched_off_since")
        elif finding.time and is_long_past(tallies, addon, finding):
            finding.severity = "info"
            add_remark(finding, "stale", day=finding.time.astimezone())
    findings = [*check_installed_skill(tallies, addon), *check_on_demand(tallies, addon), *in_catalogs, *failures]
    for finding in findings:
        finding.agent, finding.time = finding.agent or None, finding.time or None  # The JSON always has both.
    return sorted(findings, key=rank_finding)


def _diagnose_parts(
    store: HistoryStore, tallies: HistoryTally, plugin: AddonTally, environment: UserEnvironment
) -> Iterator[Finding]:
    """Yield what keeps each part from working. A mistake that several share, or the plugin itself has, is told once."""
    told = {rule.reason for each in plugin.on_disk for reader in each.readers.values() for rule in reader.faults}
    for part in plugin.parts:
        findings = [each for each in diagnose_addon(store, tallies, part, environment) if each.code != "never_loaded"]
        for rule, fault in (pair for each in part.on_disk for pair in list_faults(each, tallies.in_use)):
            findings += [] if rule.reason in told else [fault]
            told.add(rule.reason)
        yield from (add_remark(each, "labelled", label=part.name) for each in findings if each.severity != "info")


def _downgrade_if_disabled(tallies: HistoryTally, addon: AddonTally, finding: Finding, agents: list[str]) -> None:
    """Make a finding about offers `info` if too few of them are left. `agents` may still have the add-on."""
    offering = [agent for agent in agents if not is_no_longer_offered(tallies, addon, agent)]
    left = count_offered_sessions([offered for agent in offering for offered in addon.list_offers(agent)])
    if left < (UNUSED_AFTER_SESSIONS if finding.code == "never_loaded" else 1):
        finding.severity = "info"
        add_remark(finding, "disabled")


def _check_description_delivery(addon: AddonTally) -> Iterator[Finding]:
    for name in addon.list_agents():
        offers, fix = addon.list_offers(name), get_stored_agent(name).delivery_fix
        for delivery, code in (("name_only", "description_dropped"), ("truncated", "description_cut")):
            hit = [offered for offered in offers if offered.entry.delivery == delivery]
            if not hit:
                continue
            is_current = hit[0] is offers[0]
            finding = build_finding(
                code,
                evidence=[hit[0].listing.evidence],
                severity="warning" if is_current and not addon.is_built_in() else "info",
                agent=name,
                time=hit[0].sessions[0].ended,
                hit=count_offered_sessions(hit),
                offered=count_offered_sessions(offers),
                fix=fix,
            )
            yield finding if is_current else add_remark(finding, "not_in_latest")


def check_never_loaded(addon: AddonTally) -> Iterator[Finding]:
    """Yield a finding if the add-on was offered often and never used."""
    offered = count_offered_sessions(addon.offers)
    if offered < UNUSED_AFTER_SESSIONS or addon.kind == "plugin" or addon.runs or addon.typed or addon.is_built_in():
        return
    newest, case = addon.offers[0], {"mcp": "server", "subagent": "subagent"}.get(addon.kind)
    evidence, time = [newest.listing.evidence], newest.sessions[0].ended
    yield build_finding("never_loaded", None, evidence, case, time=time, offered=offered)


def _check_recent_failures(store: HistoryStore, addon: AddonTally) -> Iterator[Finding]:
    """Yield a finding for each distinct failure in the last few runs. Older failures need no attention."""
    recent = addon.runs[:RECENT_RUNS]
    counts: Counter[str] = Counter()
    newest: dict[str, tuple[Run, Finding]] = {}
    for row in recent:
        if row.status == "failed":
            run = add_run_messages(queries.get_run(store, row.id))
            for finding in run.findings:
                if finding.severity == "error" or finding.code == "mcp_call_failed":
                    counts[finding.message] += 1
                    newest.setdefault(finding.message, (run, finding))
    remark = "recurring_lately" if len(addon.runs) > len(recent) else "recurring"
    is_working = bool(newest) and addon.kind == "mcp" and any(_has_answered(store, row) for row in recent)
    for message, (run, finding) in newest.items():
        finding.severity = "error" if run.id == recent[0].id or counts[message] > 1 else "warning"
        finding.agent, finding.time, finding.run = run.agent, run.time, run.id
        has_own_step = finding.code == "inline_command_failed"
        add_remark(finding, "recurring_cause" if has_own_step else remark, count=counts[message], runs=len(recent))
        # A tool answers a wrong argument with an error too. A server that gave no answer must have come back since.
        later = recent[: [row.id for row in recent].index(run.id)]
        is_down = finding.code == "mcp_server_failed" and not any(_has_answered(store, row) for row in later)
        if is_working and not is_down:
            finding.severity = "info"
            add_remark(finding, "other_calls_work")
        yield finding


def _has_answered(store: HistoryStore, row: RunColumns) -> bool:
    """Return whether any call in a server's run succeeded."""
    return row.status == "ok" or any(call.status == "ok" for call in queries.get_run(store, row.id).resources)


def _check_source_disagreement(store: HistoryStore, addon: AddonTally) -> Iterator[Finding]:
    for row in addon.runs[:RECENT_RUNS]:
        run = queries.get_run(store, row.id)
        seen = next((finding for finding in run.findings if finding.code == "sources_disagree"), None)
        if seen:
            yield build_finding(
                "sources_disagree",
                seen.subject,
                seen.evidence,
                "recent_run",
                stage=seen.stage,
                agent=run.agent,
                time=run.time,
                run=run.id,
            )
            return


def _check_version_regression(store: HistoryStore, addon: AddonTally) -> Iterator[Finding]:
    judged = [run for run in addon.runs if run.version and run.status in ("ok", "failed")]
    if not judged:
        return
    current = [run for run in judged if run.version == judged[0].version]
    earlier = [run for run in judged[judged.index(current[-1]) :] if run.version != judged[0].version]
    before = [run for run in earlier if run.version == earlier[0].version]
    failed = [run for run in current if run.status == "failed"]
    if len(failed) < 2 or 2 * len(failed) < len(current) or not before or any(r.status == "failed" for r in before):
        return
    first = queries.get_run(store, failed[-1].id)
    cause = first.findings[0]
    yield build_finding(
        "failing_since_version",
        first.version,
        cause.evidence,
        stage=cause.stage,
        time=queries.get_run(store, failed[0].id).time,
        run=first.id,
        failed=len(failed),
        runs=len(current),
        earlier=before[0].version,
        earlier_runs=len(before),
    )


def _check_hook_or_connection_failures(addon: AddonTally) -> Iterator[Finding]:
    failures = [(session, activity) for session, activity in addon.activity if activity.failure]
    if not failures:
        return
    session, activity = failures[0]
    place = activity.failure or activity.evidence
    failed = sum(activity.failed for _, activity in failures)
    if addon.kind == "hook":
        recent = list(dict.fromkeys(other.id for other, _ in addon.activity))[:RECENT_SESSIONS]
        is_current = session.id in recent
        finding = build_finding(
            "hook_failed",
            evidence=[place],
            case="exit_code" if activity.exit_code else None,
            exit_code=activity.exit_code,
            failed=failed,
            fired=sum(activity.count for _, activity in addon.activity),
            source=place.source,
            line=place.line,
        )
    else:
        connected = {(s.agent, s.id): s for offered in addon.offers for s in offered.sessions}
        is_current = not any(s.ended and session.ended and s.ended >= session.ended for s in connected.values())
        tried = len(connected.keys() | {(s.agent, s.id) for s, _ in failures})
        finding = build_finding("mcp_connect_failed", evidence=[place], failed=failed, sessions=tried)
    finding.severity, finding.agent, finding.time = "error" if is_current else "info", session.agent, session.ended
    yield finding
