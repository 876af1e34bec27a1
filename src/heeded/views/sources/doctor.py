"""Which sources are configured, and which really deliver."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from heeded.agents import OTHER, agent_named, agent_names
from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.agents.exporter import Destination
from heeded.collect import daemon
from heeded.collect.hooks.state import HookState, hook_states
from heeded.evidence.counting import counted
from heeded.evidence.records import Session
from heeded.evidence.vocabulary import Channel
from heeded.store import queries
from heeded.store.damage import set_aside_stores
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.store.scans import recent_scans
from heeded.views.sources.agents import AgentAbilities, abilities, recheck_step

CheckState = Literal["sound", "delivering", "configured", "off", "unseen", "silent", "broken"]
"""`configured` has had nothing to deliver yet. `silent` is configured, and missed a session that history holds."""

_PROBLEMS = ("silent", "broken")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_RECEIVER_PORT = 4318
_RECENT_SCANS = 5


class Check(Struct):
    agent: str | None
    subject: str
    state: CheckState
    detail: str
    next: str | None = None
    latest: datetime | None = None


class Health(Struct):
    problems: int
    checks: list[Check]
    agents_not_found: list[str]


def health(store: Store, environment: Environment) -> Health:
    hooks = {state.agent: state for state in hook_states(environment, store.folder)}
    server = daemon.running(store.folder)
    checks, not_found = _store_checks(store), []
    for known in abilities(store):
        if known.agent == OTHER:
            continue
        if known.agent not in agent_names():
            detail = f"the package that read it is gone; the store keeps its {counted(known.sessions, 'session')}"
            checks.append(Check(known.agent, "reader", "off", detail))
            continue
        agent = agent_named(known.agent)
        sessions = [session for session in queries.sessions(store, Filters(agent=agent.name)) if not session.host]
        hook, exporter = hooks.get(agent.name), agent.part("exporter", "EXPORTER")
        own = [_history(store, agent, environment, sessions), *([_hooks(hook, sessions)] if hook else [])]
        if all(check.state == "off" for check in own) and not sessions:
            not_found.append(agent.name)
            continue
        telemetry = [_telemetry(agent, exporter(environment), server, sessions)] if exporter else []
        checks += [*own, *telemetry, *_version(store, known)]
    return Health(sum(check.state in _PROBLEMS for check in checks), checks, not_found)


def _store_checks(store: Store) -> list[Check]:
    (verdict,) = store.db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        return [Check(None, "store", "broken", f"It fails SQLite's check: {verdict}", "heeded doctor")]
    # The scan that came before this answer has succeeded, so an earlier failure is told and not counted.
    failed = [scan for scan in recent_scans(store.folder)[:_RECENT_SCANS] if scan.status == "failed"]
    note = f"; {counted(len(failed), 'recent scan')} failed, the last with: {failed[0].error}" if failed else ""
    if aside := set_aside_stores(store.folder):
        note += f"; {counted(len(aside), 'damaged store')} set aside there: {', '.join(path.name for path in aside)}"
    step = "import again what the damaged store held, then delete the store.damaged-* files" if aside else None
    return [Check(None, "store", "sound", f"{store.folder}{note}", step)]


def _history(store: Store, agent: Agent, environment: Environment, sessions: list[Session]) -> Check:
    roots = agent.history_roots(environment)
    present = [root for root in roots if os.path.isdir(root)]
    told = _told_by("transcript", sessions)
    if closed := [root for root in present if not os.access(root, os.R_OK | os.X_OK)]:
        return Check(agent.name, "transcript", "broken", f"{closed[0]} cannot be read", "correct its permissions")
    if unread := [(path, error) for path, _, error in queries.source_health(store, agent.name).troubled if error]:
        detail = f"{counted(len(unread), 'file')} could not be read, such as {unread[0][0]}: {unread[0][1]}"
        return Check(agent.name, "transcript", "broken", detail, f"heeded --agent {agent.name} --all")
    if not present:
        return Check(agent.name, "transcript", "off", f"there is no {roots[0] if roots else 'history folder'}")
    if not told:
        return Check(agent.name, "transcript", "configured", f"no session in {present[0]} yet")
    detail = f"{counted(len(told), 'session')} from {', '.join(map(str, present))}"
    return Check(agent.name, "transcript", "delivering", detail, latest=told[0].ended)


def _hooks(hook: HookState, sessions: list[Session]) -> Check:
    if hook.state == "absent":
        return Check(hook.agent, "hooks", "off", "not installed", f"heeded hooks install --agent {hook.agent}")
    if hook.problem:
        return Check(hook.agent, "hooks", "broken", hook.problem)
    step = f"restart the agent, and see that no project or managed setting turns hooks off: {hook.file}"
    check = _delivery(hook.agent, "hooks", sessions, hook.installed_at, step)
    if hook.dropped:
        check.detail += f"; {counted(hook.dropped, 'payload')} did not fit in the spool"
        check.next = check.next or "keep the spool empty with: heeded start"
    return check


def _telemetry(
    agent: Agent, target: Destination | None, server: daemon.Server | None, sessions: list[Session]
) -> Check:
    told = _told_by("otlp", sessions)
    if target is None:
        if not told:
            return Check(agent.name, "otlp", "off", "not configured")
        detail = f"not configured in its settings or this shell; {counted(len(told), 'session')} came this way"
        return Check(agent.name, "otlp", "off", detail, latest=told[0].ended)
    where = str(target.file or "this shell")
    host, port = _address(target.url)
    own_host, own_port = _address(server.url) if server else (None, _RECEIVER_PORT)
    if port != own_port or host not in (*_LOOPBACK, own_host):
        return Check(agent.name, "otlp", "off", f"{where} sends it to {host}:{port}, which is not heeded's receiver")
    if target.lacking:
        return Check(agent.name, "otlp", "broken", f"configured in {where}, but not fully", f"set {target.lacking}")
    if server is None:
        detail = f"{where} sends it to port {port}, where heeded is not listening"
        return Check(agent.name, "otlp", "broken", detail, "heeded start")
    # A variable has no date, so only a file can show that a later session should have been sent.
    since = max(server.started, _changed(target.file)) if target.file else None
    return _delivery(agent.name, "otlp", sessions, since, f"restart the agent, and check the endpoint in {where}")


def _delivery(agent: str, channel: Channel, sessions: list[Session], since: datetime | None, step: str) -> Check:
    """History is the witness: a session that began after `since` must also have come by this channel."""
    told = [session for session in _told_by(channel, sessions) if not since or (session.ended or since) >= since]
    latest = told[0].ended if told else None
    missed = [
        session
        for session in _told_by("transcript", sessions)
        if since and session.started and session.started > (latest or since) and channel not in session.channels
    ]
    if missed:
        detail = f"configured, but it sent nothing for the last {counted(len(missed), 'session')}"
        return Check(agent, channel, "silent", detail, step, latest)
    if told:
        return Check(agent, channel, "delivering", counted(len(told), "session"), latest=latest)
    return Check(agent, channel, "configured", "nothing has arrived yet", "use the agent once, then: heeded doctor")


def _version(store: Store, known: AgentAbilities) -> list[Check]:
    if known.current_version not in known.unseen_versions:
        return []
    unknown = queries.source_health(store, known.agent).unknown_records
    kinds = f"; records of unknown types: {', '.join(name for name, _ in unknown.most_common(3))}" if unknown else ""
    detail = f"the readers were never checked against {known.current_version}{kinds}"
    step = recheck_step(known.agent)
    if any(probed.version == known.current_version for probed in known.probed):
        detail = f"in a probe of {known.current_version}, the transcript differed from the request{kinds}"
        step = f"upgrade heeded, then: {step}"
    return [Check(known.agent, "version", "unseen", detail, step)]


def _told_by(channel: Channel, sessions: list[Session]) -> list[Session]:
    return [session for session in sessions if channel in session.channels]


def _address(url: str) -> tuple[str | None, int | None]:
    """Never the whole URL, which may hold a password."""
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None, None


def _changed(file: Path) -> datetime:
    return datetime.fromtimestamp(file.stat().st_mtime, UTC)
