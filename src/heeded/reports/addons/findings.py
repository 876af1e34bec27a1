"""Diagnose an add-on from its installed files and from its history. Start at `diagnose_addon`.

Files and settings show what keeps an installed skill from reaching the model. The history shows problems that take more
than one run to see.
"""

import os
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from heeded.addons.skill_file import read_skill
from heeded.addons.skill_validation import validate_skill
from heeded.addons.skills import InstalledSkill
from heeded.agents import get_stored_agent
from heeded.model.records import Finding, Locator, Run, Session, rank_finding
from heeded.model.vocabulary import FindingSeverity
from heeded.reports.skill_defects import find_worst_parse_problem, load_skill_parsers
from heeded.reports.tally import AddonTally, HistoryTally, count_offered_sessions
from heeded.reports.wording import (
    SHORTEN_DESCRIPTION,
    describe_finding,
    format_probe_command,
    format_show_command,
    make_sentence,
)
from heeded.run_analysis.skill_folders import is_within
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.util.digests import shorten_version
from heeded.util.text import pluralize

_YAML_DEFECTS = ("unquoted_colon", "unquoted_brackets", "broken_yaml")


class AddonFinding(Finding):
    """A finding about an add-on as a whole, with the agent and time that it concerns, where known."""

    agent: str | None = None
    time: datetime | None = None


class DeliveryObstacle(NamedTuple):
    code: str
    severity: FindingSeverity
    message: str
    fix: str


def check_installed_skill(tallies: HistoryTally, addon: AddonTally) -> Iterator[AddonFinding]:
    """Yield the findings about what, in a skill's files or an agent's settings, keeps the skill from reaching the
    model.
    """
    copies = list_copies_in_use(tallies, addon)
    for skill in {skill.path: skill for skill in addon.installed if skill.fault}.values():
        yield _build_front_matter_finding(addon, skill, [copy for copy in copies if copy.path == skill.path])
    for agent in dict.fromkeys(copy.agent for copy in copies):
        own = [copy for copy in copies if copy.agent == agent]
        skill = next((copy for copy in own if not copy.is_withheld()), own[0])
        yield from _check_shadowed_copies(skill, own)
        obstacle = _find_obstacle(addon, skill)
        seen = addon.list_offers(agent) or any(run.agent == agent and run.loaded for run in addon.runs)
        if obstacle and obstacle.code == "invalid_front_matter":
            continue
        if not (seen or (addon.list_agents() and _is_in_shared_root(skill))):
            yield _build_never_offered_finding(tallies, skill, obstacle)
        elif obstacle and (seen or obstacle.code != "switched_off"):
            yield _build_skill_finding(skill, *obstacle)


def list_copies_in_use(tallies: HistoryTally, addon: AddonTally) -> list[InstalledSkill]:
    """List the installed copies for the agents in the history, or else for the first agent.

    Unused agents share skill roots, so their copies add nothing.
    """
    used = [skill for skill in addon.installed if skill.agent in tallies.in_use]
    return used or [skill for skill in addon.installed if skill.agent == addon.installed[0].agent]


def _build_skill_finding(
    skill: InstalledSkill, code: str, severity: FindingSeverity, message: str, step: str
) -> AddonFinding:
    finding = AddonFinding(code, "offer", "derived", severity, [Locator(skill.path, skill.fault_line)])
    finding.message, finding.next, finding.agent = message, step, skill.agent
    return finding


def _build_front_matter_finding(addon: AddonTally, skill: InstalledSkill, copies: list[InstalledSkill]) -> AddonFinding:
    finding = AddonFinding("invalid_front_matter", "offer", "observed", "warning", [])
    finding.evidence = [Locator(skill.path, skill.fault_line)]
    consequences = [fate for copy in copies if (fate := _predict_parser_effect(addon, copy))]
    if not consequences and copies and all(_was_offered_since_edit(addon, copy) for copy in copies):
        finding.severity, consequences = "info", ["It was offered all the same, but other agents may leave it out."]
    consequence = " ".join(consequences) or "An agent may leave the skill out."
    finding.message = f"Its front matter is not valid YAML ({skill.fault}). {consequence}"
    finding.next = f"fix {skill.path}:{skill.fault_line}; a value that holds a colon or a quote needs quotes around it"
    return finding


def _check_shadowed_copies(winner: InstalledSkill, copies: list[InstalledSkill]) -> Iterator[AddonFinding]:
    for loser in copies:
        is_same = (loser.version, loser.description) == (winner.version, winner.description)
        if loser.shadowed_by and not is_same:
            lost, won = os.path.dirname(loser.path), os.path.dirname(loser.shadowed_by)
            message = (
                f"{get_stored_agent(loser.agent).title} never sees the copy in {lost}: the one in {won} has its name."
            )
            yield _build_skill_finding(loser, "shadowed", "warning", message, "rename or remove one of the two folders")


def _was_offered_since_edit(addon: AddonTally, skill: InstalledSkill) -> bool:
    starts = (offered.sessions[0].started for offered in addon.list_offers(skill.agent))
    return any(start and start.timestamp() >= skill.modified for start in starts)


def _predict_parser_effect(addon: AddonTally, skill: InstalledSkill) -> str | None:
    """Describe how the agent's parser treats a defective skill. A recorded offer overrules a predicted refusal."""
    parser, title = load_skill_parsers().get(skill.agent), get_stored_agent(skill.agent).title
    if parser and not parser.refuses.isdisjoint(skill.defects):
        return None if _was_offered_since_edit(addon, skill) else f"{title} does not load such a skill."
    if parser and not parser.loses_description.isdisjoint(skill.defects):
        return f"{title} lists it with no description of yours."
    return None


def _find_obstacle(addon: AddonTally, skill: InstalledSkill) -> DeliveryObstacle | None:
    title, rule = get_stored_agent(skill.agent).title, skill.rule
    if rule and rule.intended:
        return DeliveryObstacle(
            "switched_off", "info", f"For {title}, {rule.reason}.", f"to have it offered, {rule.fix}"
        )
    fate = _predict_parser_effect(addon, skill)
    if fate:
        if skill.fault and not set(skill.defects).isdisjoint(_YAML_DEFECTS):
            return DeliveryObstacle("invalid_front_matter", "warning", fate, "")
        try:
            found = find_worst_parse_problem(validate_skill(read_skill(Path(skill.path))), skill.agent)
        except OSError:
            return None
        if found:
            code = "not_delivered" if found[0] == "refused" else "description_lost"
            return DeliveryObstacle(code, "warning", f"{found[1]} {fate}", f"{found[2]} ({skill.path})")
    if rule and not _was_offered_since_edit(addon, skill):
        return DeliveryObstacle(
            "not_delivered", "info" if rule.until_trusted else "warning", f"{rule.reason}.", rule.fix
        )
    return None


def _is_in_shared_root(skill: InstalledSkill) -> bool:
    """Return whether the skill is in a root that several agents read, where it need not be meant for all of them."""
    return "/.agents/skills/" in skill.path or "/.claude/skills/" in skill.path


def _build_never_offered_finding(
    tallies: HistoryTally, skill: InstalledSkill, obstacle: DeliveryObstacle | None
) -> AddonFinding:
    title, probe = get_stored_agent(skill.agent).title, format_probe_command(skill.name, skill.agent)
    is_intended = obstacle and obstacle.code == "switched_off"
    chances = [] if is_intended else [session for session in tallies.sessions if _could_offer(session, skill)]
    if obstacle:
        finding = _build_skill_finding(skill, "never_offered", obstacle.severity, obstacle.message, obstacle.fix)
    elif chances:
        message = f"It is installed, but {title} offered it in 0 of {pluralize(len(chances), 'session')} since."
        finding = _build_skill_finding(
            skill, "never_offered", "warning", message, f"see whether it arrives now: {probe}"
        )
    else:
        message = f"No {title} session on record could have offered it since it was installed or edited."
        finding = _build_skill_finding(
            skill, "never_offered", "info", message, f"start a new session, or see now: {probe}"
        )
    if skill.scope in ("plugin", "built-in"):
        finding.severity = "info"
    if chances:
        finding.time = chances[0].ended
        finding.evidence += [listing.evidence for listing in chances[0].listings if listing.kind == "skill"][:1]
    return finding


def _could_offer(session: Session, skill: InstalledSkill) -> bool:
    if session.agent != skill.agent or not session.started or session.started.timestamp() < skill.modified:
        return False
    project = skill.path.rpartition("/skills/")[0].rpartition("/")[0]
    within_reach = skill.scope != "project" or is_within(session.project or "", project)
    return within_reach and any(listing.kind == "skill" for listing in session.listings)


UNUSED_AFTER_SESSIONS = 10
"""An add-on that was offered in this many sessions and never loaded gets a finding."""
RECENT_RUNS = 5
RECENT_SESSIONS = 5
STALE_AFTER = timedelta(days=30)
"""An error that is this much older than the newest session is downgraded to a warning."""


def diagnose_addon(store: HistoryStore, tallies: HistoryTally, addon: AddonTally) -> list[AddonFinding]:
    """Collect all findings about one add-on, sorted by stage."""
    in_catalogs = *(_check_description_delivery(addon) if addon.kind == "skill" else ()), *check_never_loaded(addon)
    findings = [
        *check_installed_skill(tallies, addon),
        *(_downgrade_if_disabled(tallies, addon, finding) for finding in in_catalogs),
        *_check_recent_failures(store, addon),
        *_check_source_disagreement(store, addon),
        *_check_version_regression(store, addon),
        *_check_hook_or_connection_failures(addon),
    ]
    newest = tallies.sessions[0].ended if tallies.sessions else None
    for finding in findings:
        if finding.severity == "error" and newest and finding.time and newest - finding.time > STALE_AFTER:
            finding.severity = "warning"
            finding.message += f" That was on {finding.time.astimezone():%Y-%m-%d}."
    return sorted(findings, key=rank_finding)


def _downgrade_if_disabled(tallies: HistoryTally, addon: AddonTally, finding: AddonFinding) -> AddonFinding:
    """Downgrade a finding about a skill's catalog entry to `info` if the skill is now switched off or removed."""
    agents = [finding.agent] if finding.agent else addon.list_agents()
    left = [offered for agent in agents if not _is_gone(tallies, addon, agent) for offered in addon.list_offers(agent)]
    if addon.kind == "skill" and count_offered_sessions(left) < (
        UNUSED_AFTER_SESSIONS if finding.code == "never_loaded" else 1
    ):
        finding.severity = "info"
        finding.message += " It has been switched off or removed since."
        finding.next = "see what is left: heeded catalog --unused"
    return finding


def _is_gone(tallies: HistoryTally, addon: AddonTally, agent: str) -> bool:
    copies = [skill for skill in addon.installed if skill.agent == agent]
    if copies:
        return all(skill.is_withheld() for skill in copies)
    last = next((offered.sessions[0] for offered in addon.list_offers(agent)), None)
    return last is not None and tallies.latest.get((agent, last.project), last) is not last


def _check_description_delivery(addon: AddonTally) -> Iterator[AddonFinding]:
    for name in addon.list_agents():
        agent, offers = get_stored_agent(name), addon.list_offers(name)
        for delivery, code, fate in (
            ("name_only", "description_dropped", "dropped"),
            ("truncated", "description_cut", "cut"),
        ):
            hit = [offered for offered in offers if offered.entry.delivery == delivery]
            if not hit:
                continue
            is_current = hit[0] is offers[0]
            severity: FindingSeverity = "warning" if is_current and not addon.is_built_in() else "info"
            finding = AddonFinding(code, "offer", "observed", severity, [hit[0].listing.evidence], agent=name)
            finding.time = hit[0].sessions[0].ended
            share = f"{count_offered_sessions(hit):,} of {pluralize(count_offered_sessions(offers), 'session')}"
            finding.message = (
                f"{agent.title} {fate} its description in {share}{'' if is_current else ', not in the latest'}."
            )
            finding.next = agent.delivery_fix if fate == "dropped" else SHORTEN_DESCRIPTION
            yield finding


def check_never_loaded(addon: AddonTally) -> Iterator[AddonFinding]:
    """Yield a finding if the add-on was offered often and never used."""
    offered = count_offered_sessions(addon.offers)
    if offered < UNUSED_AFTER_SESSIONS or addon.kind == "plugin" or addon.runs or addon.typed or addon.is_built_in():
        return
    newest = addon.offers[0]
    finding = AddonFinding("never_loaded", "activation", "derived", "warning", [newest.listing.evidence])
    finding.time = newest.sessions[0].ended
    verb = "called" if addon.kind == "mcp" else "loaded"
    finding.message = f"It was offered in {pluralize(offered, 'session')} and never {verb}."
    finding.next = "make its description say when to use it, or see what removing it saves: heeded catalog --unused"
    yield finding


def _check_recent_failures(store: HistoryStore, addon: AddonTally) -> Iterator[AddonFinding]:
    """Yield a finding for each distinct failure in the last few runs. Older failures need no attention."""
    recent = addon.runs[:RECENT_RUNS]
    counts: Counter[str] = Counter()
    newest: dict[str, tuple[Run, Finding]] = {}
    for row in recent:
        if row.status == "failed":
            run = queries.get_run(store, row.id)
            for finding in run.findings:
                if finding.severity == "error":
                    counts[describe_finding(finding)] += 1
                    newest.setdefault(describe_finding(finding), (run, finding))
    for clause, (run, seen) in newest.items():
        severity: FindingSeverity = "error" if run.id == recent[0].id or counts[clause] > 1 else "warning"
        finding = AddonFinding(seen.code, seen.stage, seen.grade, severity, seen.evidence, seen.subject, seen.exit_code)
        last = "the last " if len(addon.runs) > len(recent) else ""
        clause += f" in {counts[clause]} of {last}{pluralize(len(recent), 'run')}"
        finding.message, finding.next = make_sentence(clause, opens_with=seen.subject), format_show_command(run.id)
        finding.agent, finding.time = run.agent, run.time
        yield finding


def _check_source_disagreement(store: HistoryStore, addon: AddonTally) -> Iterator[AddonFinding]:
    for row in addon.runs[:RECENT_RUNS]:
        run = queries.get_run(store, row.id)
        seen = next((finding for finding in run.findings if finding.code == "sources_disagree"), None)
        if seen:
            finding = AddonFinding(seen.code, seen.stage, seen.grade, seen.severity, seen.evidence, seen.subject)
            finding.message = f"In a recent run, {describe_finding(seen)}."
            finding.next, finding.agent, finding.time = format_show_command(run.id), run.agent, run.time
            yield finding
            return


def _check_version_regression(store: HistoryStore, addon: AddonTally) -> Iterator[AddonFinding]:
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
    finding = AddonFinding("failing_since_version", cause.stage, "derived", "error", cause.evidence, first.version)
    finding.message = (
        f"Its failures began with version {shorten_version(first.version)}: "
        f"{len(failed)} of {pluralize(len(current), 'run')} broke, "
        f"against 0 of {len(before)} with version {shorten_version(before[0].version)}."
    )
    finding.next, finding.time = format_show_command(first.id), queries.get_run(store, failed[0].id).time
    yield finding


def _check_hook_or_connection_failures(addon: AddonTally) -> Iterator[AddonFinding]:
    failures = [(session, activity) for session, activity in addon.activity if activity.failure]
    if not failures:
        return
    session, activity = failures[0]
    evidence = [activity.failure or activity.evidence]
    failed = sum(activity.failed for _, activity in failures)
    if addon.kind == "hook":
        recent = list(dict.fromkeys(other.id for other, _ in addon.activity))[:RECENT_SESSIONS]
        finding = AddonFinding("hook_failed", "execution", "observed", "error", evidence, None, activity.exit_code)
        is_current = session.id in recent
        fired = pluralize(sum(activity.count for _, activity in addon.activity), "recorded firing")
        code = f", last with exit code {activity.exit_code}" if activity.exit_code else ""
        finding.message = f"It failed in {failed:,} of {fired}{code}."
        finding.next = f"read its output at {evidence[0].source}:{evidence[0].line}"
    else:
        connected = {(s.agent, s.id): s for offered in addon.offers for s in offered.sessions}
        finding = AddonFinding("mcp_connect_failed", "offer", "observed", "error", evidence)
        is_current = not any(s.ended and session.ended and s.ended >= session.ended for s in connected.values())
        tried = len(connected.keys() | {(s.agent, s.id) for s, _ in failures})
        finding.message = f"It failed to connect in {failed:,} of {pluralize(tried, 'session')}."
        finding.next = "start the server's command by hand, or sign in to it again"
    finding.severity, finding.agent, finding.time = "error" if is_current else "info", session.agent, session.ended
    yield finding
