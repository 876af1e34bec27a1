"""Report whether the server is running, which sources are configured, and which of them deliver data.

This serves `heeded status`, `heeded doctor` and the Sources web page.
"""

import os
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from heeded.agents import OTHER, get_agent, get_stored_agent, list_agent_names
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.otlp import TelemetryDestination
from heeded.document import Document, TableCell, TextStyle
from heeded.document.formatting import format_minute, format_number
from heeded.ingest import daemon
from heeded.ingest.hooks.installation import HookInstallState, inspect_hooks
from heeded.model.records import Session, to_datetime
from heeded.model.vocabulary import STAGES, RunStage, SourceChannel
from heeded.reports.privacy import PrivacyState, load_privacy_state
from heeded.reports.sources.abilities import AgentAbilities, list_agent_abilities, suggest_recheck
from heeded.store import queries
from heeded.store.corruption import list_set_aside_stores
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters, summarize_channels
from heeded.store.scan_log import list_recent_scans
from heeded.store.sessions import count_sessions_and_runs
from heeded.util.text import pluralize, to_storable_text

_HEALTH_STYLES: dict[str, TextStyle] = {
    "sound": "good",
    "delivering": "good",
    "off": "muted",
    "unseen": "warning",
    "silent": "bad",
    "broken": "strong bad",
}
_COLUMN_WIDTH = 12


class ChannelArrivals(Struct):
    agent: str
    channel: SourceChannel
    records: int
    sessions: int
    latest_event: datetime | None
    last_read: datetime | None


class StatusReport(Struct):
    running: bool
    server: daemon.RunningServer | None
    data: str
    sessions: int
    runs: int
    sources: list[ChannelArrivals]


def load_status(store: HistoryStore) -> StatusReport:
    """Report whether the server is running, and how much has arrived from each agent and channel."""
    server = daemon.find_running_server(store.folder)
    sources = [
        ChannelArrivals(agent, channel, records, sessions, to_datetime(latest), to_datetime(read))
        for agent, channel, records, sessions, latest, read in summarize_channels(store)
    ]
    folder = to_storable_text(store.folder)
    return StatusReport(server is not None, server, folder, *count_sessions_and_runs(store), sources)


HealthState = Literal["sound", "delivering", "configured", "off", "unseen", "silent", "broken"]
"""The result of a health check.

`configured` has had nothing to deliver yet; `silent` missed a session in the history.
"""

_PROBLEM_STATES = ("silent", "broken")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_RECEIVER_PORT = 4318
_RECENT_SCANS = 5


class HealthCheck(Struct):
    agent: str | None
    subject: str
    state: HealthState
    detail: str
    next: str | None = None
    latest: datetime | None = None


class HealthReport(Struct):
    problems: int
    checks: list[HealthCheck]
    agents_not_found: list[str]


def check_health(store: HistoryStore, environment: UserEnvironment) -> HealthReport:
    """Check the store, and each agent's transcripts, hooks, telemetry and version."""
    hooks = {state.agent: state for state in inspect_hooks(environment, store.folder)}
    server = daemon.find_running_server(store.folder)
    checks, not_found = _check_store(store), []
    for known in list_agent_abilities(store):
        if known.agent == OTHER:
            continue
        if known.agent not in list_agent_names():
            detail = f"the package that read it is gone; the store keeps its {pluralize(known.sessions, 'session')}"
            checks.append(HealthCheck(known.agent, "reader", "off", detail))
            continue
        agent = get_agent(known.agent)
        sessions = [
            session for session in queries.list_sessions(store, HistoryFilters(agent=agent.name)) if not session.host
        ]
        hook, exporter = hooks.get(agent.name), agent.part("telemetry", "EXPORTER")
        own = [
            _check_transcripts(store, agent, environment, sessions),
            *([_check_hooks(hook, sessions)] if hook else []),
        ]
        if all(check.state == "off" for check in own) and not sessions:
            not_found.append(agent.name)
            continue
        telemetry = [_check_telemetry(agent, exporter(environment), server, sessions)] if exporter else []
        checks += [*own, *telemetry, *_check_agent_version(store, known)]
    return HealthReport(sum(check.state in _PROBLEM_STATES for check in checks), checks, not_found)


def _check_store(store: HistoryStore) -> list[HealthCheck]:
    problem = store.run_quick_check()
    if problem:
        return [HealthCheck(None, "store", "broken", f"It fails SQLite's check: {problem}", "heeded doctor")]
    # The scan that came before this answer has succeeded, so an earlier failure is shown but not counted.
    failed = [scan for scan in list_recent_scans(store.folder)[:_RECENT_SCANS] if scan.status == "failed"]
    note = f"; {pluralize(len(failed), 'recent scan')} failed, the last with: {failed[0].error}" if failed else ""
    aside = list_set_aside_stores(store.folder)
    if aside:
        note += f"; {pluralize(len(aside), 'damaged store')} set aside there: {', '.join(path.name for path in aside)}"
    step = "import again what the damaged store held, then delete the store.damaged-* files" if aside else None
    return [HealthCheck(None, "store", "sound", f"{store.folder}{note}", step)]


def _check_transcripts(
    store: HistoryStore, agent: Agent, environment: UserEnvironment, sessions: list[Session]
) -> HealthCheck:
    roots = agent.history_roots(environment)
    present = [root for root in roots if os.path.isdir(root)]
    delivered = _filter_by_channel("transcript", sessions)
    closed = [root for root in present if not os.access(root, os.R_OK | os.X_OK)]
    if closed:
        return HealthCheck(agent.name, "transcript", "broken", f"{closed[0]} cannot be read", "correct its permissions")
    unread = [(path, error) for path, _, error in queries.summarize_source_health(store, agent.name).troubled if error]
    if unread:
        detail = f"{pluralize(len(unread), 'file')} could not be read, such as {unread[0][0]}: {unread[0][1]}"
        return HealthCheck(agent.name, "transcript", "broken", detail, f"heeded --agent {agent.name} --all")
    if not present:
        return HealthCheck(agent.name, "transcript", "off", f"there is no {roots[0] if roots else 'history folder'}")
    if not delivered:
        return HealthCheck(agent.name, "transcript", "configured", f"no session in {present[0]} yet")
    detail = f"{pluralize(len(delivered), 'session')} from {', '.join(map(str, present))}"
    return HealthCheck(agent.name, "transcript", "delivering", detail, latest=delivered[0].ended)


def _check_hooks(hook: HookInstallState, sessions: list[Session]) -> HealthCheck:
    if hook.state == "absent":
        return HealthCheck(hook.agent, "hooks", "off", "not installed", f"heeded hooks install --agent {hook.agent}")
    if hook.problem:
        return HealthCheck(hook.agent, "hooks", "broken", hook.problem)
    step = f"restart the agent, and see that no project or managed setting turns hooks off: {hook.file}"
    check = _check_delivery(hook.agent, "hooks", sessions, hook.installed_at, step)
    if hook.dropped:
        check.detail += f"; {pluralize(hook.dropped, 'payload')} did not fit in the spool"
        check.next = check.next or "keep the spool empty with: heeded start"
    return check


def _check_telemetry(
    agent: Agent, target: TelemetryDestination | None, server: daemon.RunningServer | None, sessions: list[Session]
) -> HealthCheck:
    delivered = _filter_by_channel("otlp", sessions)
    if target is None:
        if not delivered:
            return HealthCheck(agent.name, "otlp", "off", "not configured")
        detail = f"not configured in its settings or this shell; {pluralize(len(delivered), 'session')} came this way"
        return HealthCheck(agent.name, "otlp", "off", detail, latest=delivered[0].ended)
    where = str(target.file or "this shell")
    host, port = _parse_host_and_port(target.url)
    own_host, own_port = _parse_host_and_port(server.url) if server else (None, _RECEIVER_PORT)
    if port != own_port or host not in (*_LOOPBACK, own_host):
        return HealthCheck(
            agent.name, "otlp", "off", f"{where} sends it to {host}:{port}, which is not heeded's receiver"
        )
    if target.missing_setting:
        return HealthCheck(
            agent.name, "otlp", "broken", f"configured in {where}, but not fully", f"set {target.missing_setting}"
        )
    if server is None:
        detail = f"{where} sends it to port {port}, where heeded is not listening"
        return HealthCheck(agent.name, "otlp", "broken", detail, "heeded start")
    # A variable has no date, so only a file can show that a later session should have been sent.
    since = max(server.started, _read_modified_time(target.file)) if target.file else None
    return _check_delivery(agent.name, "otlp", sessions, since, f"restart the agent, and check the endpoint in {where}")


def _check_delivery(
    agent: str, channel: SourceChannel, sessions: list[Session], since: datetime | None, step: str
) -> HealthCheck:
    """Compare a channel with the transcripts: a session that began after `since` must also have arrived by this
    channel.
    """
    delivered = [
        session for session in _filter_by_channel(channel, sessions) if not since or (session.ended or since) >= since
    ]
    latest = delivered[0].ended if delivered else None
    missed = [
        session
        for session in _filter_by_channel("transcript", sessions)
        if since and session.started and session.started > (latest or since) and channel not in session.channels
    ]
    if missed:
        detail = f"configured, but it sent nothing for the last {pluralize(len(missed), 'session')}"
        return HealthCheck(agent, channel, "silent", detail, step, latest)
    if delivered:
        return HealthCheck(agent, channel, "delivering", pluralize(len(delivered), "session"), latest=latest)
    return HealthCheck(
        agent, channel, "configured", "nothing has arrived yet", "use the agent once, then: heeded doctor"
    )


def _check_agent_version(store: HistoryStore, known: AgentAbilities) -> list[HealthCheck]:
    if known.current_version not in known.unseen_versions:
        return []
    unknown = queries.summarize_source_health(store, known.agent).unknown_records
    kinds = f"; records of unknown types: {', '.join(name for name, _ in unknown.most_common(3))}" if unknown else ""
    detail = f"the readers were never checked against {known.current_version}{kinds}"
    step = suggest_recheck(known.agent)
    if any(probed.version == known.current_version for probed in known.probed):
        detail = f"in a probe of {known.current_version}, the transcript differed from the request{kinds}"
        step = f"upgrade heeded, then: {step}"
    return [HealthCheck(known.agent, "version", "unseen", detail, step)]


def _filter_by_channel(channel: SourceChannel, sessions: list[Session]) -> list[Session]:
    return [session for session in sessions if channel in session.channels]


def _parse_host_and_port(url: str) -> tuple[str | None, int | None]:
    """Extract a URL's host and port. The whole URL is never shown, since it may contain a password."""
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None, None


def _read_modified_time(file: Path) -> datetime:
    return datetime.fromtimestamp(file.stat().st_mtime, UTC)


class SourcesPage(Struct, kw_only=True):
    """The record of the Sources page: each source's health, what it cannot show, and the privacy settings."""

    health: HealthReport
    status: StatusReport
    stages: tuple[RunStage, ...]
    agents: list[AgentAbilities]
    """The agents, those with the most sessions first."""
    rechecks: dict[str, str]
    """For each agent with unseen versions, how to check them."""
    privacy: PrivacyState


def build_sources_page(store: HistoryStore, environment: UserEnvironment) -> SourcesPage:
    agents = list_agent_abilities(store)
    return SourcesPage(
        health=check_health(store, environment),
        status=load_status(store),
        stages=STAGES,
        agents=sorted(agents, key=lambda each: -each.sessions),
        rechecks={
            each.agent: suggest_recheck(each.agent) for each in agents if each.unseen_versions and each.agent != OTHER
        },
        privacy=load_privacy_state(store, 0),
    )


def build_status_document(answer: StatusReport) -> Document:
    document = Document()
    server = answer.server
    if server:
        facts = f" at {server.url} since {format_minute(server.started)}, as process {server.pid}."
        document.add_line(("Running", "good"), facts, " It asks for tokens." * server.needs_tokens)
    else:
        document.add_line(
            ("Not running.", "warning"), " Only telemetry needs the server. To receive it, run: heeded start"
        )
    document.add_line(f"{pluralize(answer.sessions, 'session')} and {pluralize(answer.runs, 'run')} in {answer.data}")
    if not answer.sources:
        document.add_line("Nothing has arrived yet. See why with: heeded doctor")
        return document
    rows: list[list[TableCell]] = [
        [
            s.agent,
            s.channel,
            format_number(s.sessions),
            format_number(s.records),
            format_minute(s.latest_event),
            format_minute(s.last_read),
        ]
        for s in answer.sources
    ]
    document.add_gap()
    document.add_table(
        rows, header=("agent", "source", "sessions", "records", "latest event", "last read"), right="llrr"
    )
    return document


def build_health_document(answer: HealthReport) -> Document:
    document = Document()
    document.add_line(
        (f"{pluralize(answer.problems, 'problem')} found." if answer.problems else "No problem found.", "strong")
    )
    for agent, checks in groupby(answer.checks, key=lambda check: check.agent):
        document.add_heading(get_stored_agent(agent).title if agent else "heeded")
        for check in checks:
            _add_health_check(document, check)
    if answer.agents_not_found:
        document.add_gap()
        document.add_line((f"No sign of: {', '.join(answer.agents_not_found)}.", "muted"))
    return document


def _add_health_check(document: Document, check: HealthCheck) -> None:
    latest = f", latest {format_minute(check.latest)}" if check.latest else ""
    state = (check.state.ljust(_COLUMN_WIDTH), _HEALTH_STYLES.get(check.state, ""))
    document.add_line(
        check.subject.ljust(_COLUMN_WIDTH), state, check.detail + latest, indent=2, hang=2 * _COLUMN_WIDTH
    )
    if check.next and check.state != "off":
        document.add_step(check.next, indent=2 + 2 * _COLUMN_WIDTH)
