"""Diagnose an add-on from its installed files and from its history. Start at `diagnose_addon`.

Files and settings show what keeps an installed skill from reaching the model. The history shows problems that take more
than one run to see.
"""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from heeded.addons.kinds.instructions import get_governed_folder
from heeded.addons.skill_file import read_skill
from heeded.addons.skill_validation import validate_skill
from heeded.agents import get_stored_agent
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonCopy
from heeded.model.records import Finding, Locator, Run, Session, rank_finding
from heeded.reports.addons.urgency import find_departure, is_long_past, is_no_longer_offered
from heeded.reports.finding_table import add_remark, add_run_messages, build_finding
from heeded.reports.skill_defects import SkillParseResult, find_worst_parse_problem, predict_parse_result
from heeded.reports.tally import AddonTally, HistoryTally, count_offered_sessions
from heeded.reports.wording import format_probe_command
from heeded.run_analysis.skill_folders import is_within
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import RunColumns

_YAML_DEFECTS = ("unquoted_colon", "unquoted_brackets", "broken_yaml")


def check_installed_skill(tallies: HistoryTally, addon: AddonTally) -> Iterator[Finding]:
    """Yield the findings about what, in a skill's files or an agent's settings, keeps the skill from reaching the
    model.
    """
    copies = list_copies_in_use(tallies, addon)
    for skill in {skill.path: skill for skill in addon.installed if skill.addon.fault}.values():
        yield _build_front_matter_finding(addon, skill, [copy for copy in copies if copy.path == skill.path])
    for agent in dict.fromkeys(copy.agent for copy in copies):
        own = [copy for copy in copies if copy.agent == agent]
        skill = next((copy for copy in own if not copy.reader.is_withheld()), own[0])
        yield from _check_shadowed_copies(skill, own)
        if _is_stopped_by_yaml(addon, skill):  # The finding about its front matter says so.
            continue
        if skill.reader.rule and skill.reader.rule.code:  # `reports.setup_faults` names the mistake.
            continue
        obstacle = _find_obstacle(addon, skill)
        seen = addon.list_offers(agent) or any(run.agent == agent and run.loaded for run in addon.runs)
        if not (seen or (addon.list_agents() and _is_in_shared_root(skill))):
            yield _build_never_offered_finding(tallies, skill, obstacle)
        elif obstacle and (seen or obstacle.code != "switched_off"):
            yield obstacle


def list_copies_in_use(tallies: HistoryTally, addon: AddonTally) -> list[AddonCopy]:
    """List the installed copies for the agents in the history, or else for the first agent.

    Unused agents share skill roots, so their copies add nothing.
    """
    used = [skill for skill in addon.installed if skill.agent in tallies.in_use]
    return used or [skill for skill in addon.installed if skill.agent == addon.installed[0].agent]


def _build_skill_finding(code: str, skill: AddonCopy, case: str | None = None, **arguments: object) -> Finding:
    place = [Locator(skill.path, skill.addon.fault_line)]
    return build_finding(code, None, place, case, agent=skill.agent, path=skill.path, **arguments)


def _build_front_matter_finding(addon: AddonTally, skill: AddonCopy, copies: list[AddonCopy]) -> Finding:
    finding = _build_skill_finding(
        "invalid_front_matter", skill, "installed", fault=skill.addon.fault, line=skill.addon.fault_line
    )
    finding.grade, finding.agent = "observed", None
    effects = [(copy.agent, _predict_parser_effect(addon, copy)) for copy in copies]
    if any(effect for _, effect in effects):
        for agent, effect in effects:
            if effect:
                add_remark(finding, effect, reader=agent)
        return finding
    if copies and all(_was_offered_since_edit(addon, copy) for copy in copies):
        finding.severity = "info"
        return add_remark(finding, "offered_anyway")
    return add_remark(finding, "may_be_left_out")


def _check_shadowed_copies(winner: AddonCopy, copies: list[AddonCopy]) -> Iterator[Finding]:
    for loser in copies:
        is_same = (loser.addon.version, loser.description) == (winner.addon.version, winner.description)
        if loser.reader.shadowed_by and not is_same:
            lost, won = os.path.dirname(loser.path), os.path.dirname(loser.reader.shadowed_by)
            yield _build_skill_finding("shadowed", loser, loser=lost, winner=won)


def _was_offered_since_edit(addon: AddonTally, skill: AddonCopy) -> bool:
    starts = (offered.sessions[0].started for offered in addon.list_offers(skill.agent))
    return any(start and start.timestamp() >= skill.addon.modified for start in starts)


def _predict_parser_effect(addon: AddonTally, skill: AddonCopy) -> SkillParseResult | None:
    """Predict what the agent's parser does to a defective skill, if anything. A recorded offer overrules a refusal."""
    parsed = predict_parse_result(skill.addon.defects, skill.agent)
    return None if parsed == "loads" or (parsed == "refused" and _was_offered_since_edit(addon, skill)) else parsed


def _is_stopped_by_yaml(addon: AddonTally, skill: AddonCopy) -> bool:
    if (
        not skill.addon.fault
        or (skill.reader.rule and skill.reader.rule.intended)
        or set(skill.addon.defects).isdisjoint(_YAML_DEFECTS)
    ):
        return False
    return _predict_parser_effect(addon, skill) is not None


def _find_obstacle(addon: AddonTally, skill: AddonCopy) -> Finding | None:
    """Find the setting or the defect that keeps an installed skill, or its description, from its agent."""
    rule = skill.reader.rule
    if rule and rule.intended:
        return _build_skill_finding("switched_off", skill, reason=rule.reason, fix=rule.fix)
    if _predict_parser_effect(addon, skill):
        try:
            found = find_worst_parse_problem(validate_skill(read_skill(Path(skill.path))), skill.agent)
        except OSError:
            return None
        if found:
            parsed, defect = found
            if parsed == "refused":
                return _build_skill_finding(
                    "not_delivered", skill, "file_defect", cause=defect.message, fix=defect.next
                )
            return _build_skill_finding("description_lost", skill, cause=defect.message, fix=defect.next)
    if rule and not _was_offered_since_edit(addon, skill):
        severity = "info" if rule.until_trusted else "warning"
        return _build_skill_finding("not_delivered", skill, severity=severity, reason=rule.reason, fix=rule.fix)
    return None


def _is_in_shared_root(skill: AddonCopy) -> bool:
    """Return whether the skill is in a root that several agents read, where it need not be meant for all of them."""
    return "/.agents/skills/" in skill.path or "/.claude/skills/" in skill.path


def _build_never_offered_finding(tallies: HistoryTally, skill: AddonCopy, obstacle: Finding | None) -> Finding:
    probe = format_probe_command(skill.name, skill.agent)
    is_intended = obstacle and obstacle.code == "switched_off"
    chances = [] if is_intended else [session for session in tallies.sessions if _could_offer(session, skill)]
    if obstacle:
        finding = _build_skill_finding("never_offered", skill, "known_cause", cause=obstacle.message, fix=obstacle.next)
        finding.severity = obstacle.severity
    elif chances:
        finding = _build_skill_finding("never_offered", skill, sessions=len(chances), probe=probe)
    else:
        finding = _build_skill_finding("never_offered", skill, "no_session", severity="info", probe=probe)
    if skill.addon.scope in ("plugin", "built-in"):
        finding.severity = "info"
    if chances:
        finding.time = chances[0].ended
        finding.evidence += [listing.evidence for listing in chances[0].listings if listing.kind == "skill"][:1]
    return finding


def _could_offer(session: Session, skill: AddonCopy) -> bool:
    if session.agent != skill.agent or not session.started or session.started.timestamp() < skill.addon.modified:
        return False
    project = skill.path.rpartition("/skills/")[0].rpartition("/")[0]
    within_reach = skill.addon.scope != "project" or is_within(session.project or "", project)
    return within_reach and any(listing.kind == "skill" for listing in session.listings)


UNUSED_AFTER_SESSIONS = 10
"""An add-on that was offered in this many sessions and never loaded gets a finding."""
RECENT_RUNS = 5
RECENT_SESSIONS = 5


def diagnose_addon(
    store: HistoryStore, tallies: HistoryTally, addon: AddonTally, environment: UserEnvironment | None = None
) -> list[Finding]:
    """Collect all findings about one add-on, sorted by stage."""
    in_catalogs = *(_check_description_delivery(addon) if addon.kind == "skill" else ()), *check_never_loaded(addon)
    failures = [
        *_check_recent_failures(store, addon),
        *_check_source_disagreement(store, addon),
        *_check_version_regression(store, addon),
        *_check_hook_or_connection_failures(addon),
    ]
    for finding in (each for each in (*in_catalogs, *failures) if each.severity != "info"):
        agents = [finding.agent] if finding.agent else addon.list_agents()
        gone = [environment and find_departure(store, environment, tallies, addon, agent) for agent in agents]
        if finding in in_catalogs:
            _downgrade_if_disabled(tallies, addon, finding, [a for a, how in zip(agents, gone, strict=True) if not how])
        elif all(gone):
            finding.severity = "info"
            add_remark(finding, "removed_since" if "removed_since" in gone else "switched_off_since")
        elif finding.time and is_long_past(tallies, addon, finding):
            finding.severity = "info"
            add_remark(finding, "stale", day=finding.time.astimezone())
    findings = [*check_installed_skill(tallies, addon), *_check_on_demand(tallies, addon), *in_catalogs, *failures]
    for finding in findings:
        finding.agent, finding.time = finding.agent or None, finding.time or None  # The JSON always has both.
    return sorted(findings, key=rank_finding)


def _downgrade_if_disabled(tallies: HistoryTally, addon: AddonTally, finding: Finding, agents: list[str]) -> None:
    """Make a finding about offers `info` if too few of them are left. `agents` may still have the add-on."""
    offering = [agent for agent in agents if not is_no_longer_offered(tallies, addon, agent)]
    left = count_offered_sessions([offered for agent in offering for offered in addon.list_offers(agent)])
    if left < (UNUSED_AFTER_SESSIONS if finding.code == "never_loaded" else 1):
        finding.severity = "info"
        add_remark(finding, "disabled")


def _check_on_demand(tallies: HistoryTally, addon: AddonTally) -> Iterator[Finding]:
    """Say that a skill or an instruction file is held back until the agent works in one part of the project."""
    if addon.kind not in ("skill", "instructions") or not addon.on_disk:
        return
    copies = [copy for copy in addon.list_copies() if not copy.reader.is_withheld()]
    copies = [copy for copy in copies if copy.agent in tallies.in_use] or copies
    if not copies or not all(copy.reader.on_demand for copy in copies) or copies[0].reader.faults:
        return
    first, folder = copies[0], get_governed_folder(copies[0].path)
    if first.addon.is_skill_folder:
        root = Path(first.path).parents[1]
        yield _build_skill_finding("on_demand", first, root=root, folder=root.parents[1])
    elif folder == os.path.dirname(first.path):
        yield _build_skill_finding("on_demand", first, "instructions", folder=folder)
    else:
        yield _build_skill_finding("on_demand", first, "path_rule")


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
        add_remark(finding, remark, count=counts[message], runs=len(recent))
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
