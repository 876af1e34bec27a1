"""Audit the stored evidence: check it for internal contradictions, and rate whether it supports comparing agents."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from heeded.document import Document, TableCell
from heeded.document.formatting import format_number
from heeded.ingest.scan import ScanResult
from heeded.model.events import McpCall, SkillFileUse
from heeded.model.records import Finding, Locator, Run, to_datetime
from heeded.model.vocabulary import GRADES, EvidenceGrade, RunStage, SourceChannel
from heeded.reports.finding_table import build_finding
from heeded.reports.runs.comparison import get_source_ability
from heeded.reports.wording import format_locator
from heeded.store import outcomes, queries
from heeded.store.database import HistoryStore
from heeded.store.queries import (
    HistoryFilters,
    iter_actor_events,
    list_parent_sessions,
    list_sessions_without_main_actor,
    load_listing_digests,
    load_run_ids,
    load_source_channels,
)
from heeded.util.text import pluralize

_SLACK_SECONDS = 2.0
"""The tolerance for timestamps that are out of order, which concurrent writers cause."""


def audit_store(store: HistoryStore) -> list[Finding]:
    """Run every consistency check, and return the findings with errors first.

    The subject of each is the id of a run, a session or an outcome.
    """
    channels = load_source_channels(store)
    found = [*_check_call_order(store), *_check_parent_cycles(store), *_check_verifier_conflicts(store)]
    for run in queries.iter_runs(store, HistoryFilters()):
        found += [*_check_run_times(run), *_check_stage_grades(run), *_check_cited_sources(run, channels)]
    return sorted([*found, *_check_references(store)], key=lambda problem: problem.severity != "error")


def _check_call_order(store: HistoryStore) -> Iterator[Finding]:
    for session, path, track in iter_actor_events(store):
        # Telemetry arrives in any order, and a trace's lines are not its order either.
        for event in track.events if track.channel not in ("otlp", "trace") and not track.unordered else ():
            if isinstance(event, SkillFileUse | McpCall) and event.end_line and event.end_line < event.line:
                where = [Locator(path, event.end_line), Locator(path, event.line, to_datetime(event.time))]
                yield build_finding("impossible_order", session, where, "result_first")
                break


def _check_run_times(run: Run) -> Iterator[Finding]:
    """Check that a run's times are in order. They are compared only within one source, which has one clock."""
    request, activation = run.stage("request").evidence, run.stage("activation").evidence
    end = run.stage("outcome").evidence
    work = [("its activation", activation), *((f"the use of {each.path}", each.evidence) for each in run.resources)]
    pairs = [("its request", request, *later) for later in (*work, ("the end of its turn", end))]
    if run.actor == "main":  # A subagent may go on working after the turn that it serves.
        pairs += [(*earlier, "the end of its turn", end) for earlier in work]
    for first, a, second, b in pairs:
        if not (a and b and a.time and b.time and a.source == b.source and a.line < b.line):
            continue
        seconds = (a.time - b.time).total_seconds()
        if seconds > _SLACK_SECONDS:
            yield build_finding("impossible_order", run.id, [a, b], earlier=first, later=second, seconds=seconds)
            return


def _check_parent_cycles(store: HistoryStore) -> Iterator[Finding]:
    graph: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for agent, child, parent in list_parent_sessions(store):
        graph[agent, child].append((agent, parent))
    finished: set[tuple[str, str]] = set()
    for start in sorted(graph):
        path = {start: iter(graph[start])} if start not in finished else {}
        while path:
            node = next(reversed(path))
            above = next(path[node], None)
            if above is None:
                finished.add(path.popitem()[0])
            elif above in path:
                ring = [name for _, name in list(path)[list(path).index(above) :]]
                yield build_finding("parent_cycle", above[1], chain=" under ".join([*ring, above[1]]))
            elif above not in finished:
                path[above] = iter(graph.get(above, ()))


def _check_verifier_conflicts(store: HistoryStore) -> Iterator[Finding]:
    by_attempt = defaultdict(list)
    for outcome in outcomes.list_outcomes(store):
        by_attempt[outcome.attempt].append(outcome)
    for attempt, own in by_attempt.items():
        if attempt and len({outcome.result for outcome in own}) > 1:
            runs = outcomes.list_attempt_runs(store, attempt)
            results = sorted(f"{outcome.verifier} says {outcome.result}" for outcome in own)
            subject, case = (runs[0], None) if runs else (own[0].id, "without_run")
            yield build_finding("conflicting_verifiers", subject, case=case, results=results)


def _check_stage_grades(run: Run) -> Iterator[Finding]:
    last = {(each.path, each.action): each for each in run.resources}.values()
    inputs: dict[RunStage, list[EvidenceGrade]] = {"artifacts": [artifact.grade for artifact in run.artifacts]}
    reading: tuple[tuple[RunStage, bool], ...] = ("resources", True), ("execution", False)
    for stage, reads in reading:
        own = [each for each in last if (each.action == "read") == reads]
        failed = [each for each in own if each.status in ("failed", "denied")]
        # One failure on record is enough for a failed stage; a sound stage rests on every attempt.
        inputs[stage] = [min((e.grade for e in failed), key=GRADES.index)] if failed else [e.grade for e in own]
    for stage, grades in inputs.items():
        state = run.stage(stage)
        weakest = max(grades, key=GRADES.index, default=state.grade)
        if GRADES.index(state.grade) < GRADES.index(weakest):
            cited = filter(None, [state.evidence])
            yield build_finding("grade_above_inputs", run.id, cited, stage=stage, claimed=state.grade, weakest=weakest)


def _check_cited_sources(run: Run, channels: dict[tuple[str, str], SourceChannel]) -> Iterator[Finding]:
    for state in run.stages:
        channel = state.evidence and channels.get((run.agent, state.evidence.source))
        claimed = state.state in ("seen", "failed") and state.grade == "observed"
        if state.evidence and channel and claimed and state.stage in get_source_ability(run.agent, channel).cannot_show:
            yield build_finding(
                "beyond_ability", run.id, [state.evidence], stage=state.stage, reader=run.agent, channel=channel
            )
    cited = [*(s.evidence for s in run.stages), *(r.evidence for r in run.resources)]
    cited += [place for finding in run.findings for place in finding.evidence]
    lost = next((place for place in cited if place and (run.agent, place.source) not in channels), None)
    if lost:
        yield build_finding("orphan_reference", run.id, [lost])


def _check_references(store: HistoryStore) -> Iterator[Finding]:
    """Check for references to things that the store lacks. Those that may still arrive are only warnings."""
    sessions, listings = queries.list_sessions(store, HistoryFilters()), load_listing_digests(store)
    known = {(session.agent, session.id) for session in sessions}
    for run in queries.list_run_columns(store, HistoryFilters()):
        if (run.agent, run.session) not in known:
            yield build_finding("orphan_reference", run.id, case="session")
    for session in sessions:
        if any(listing.digest not in listings for listing in session.listings):
            yield build_finding("orphan_reference", session.id, case="catalog")
    for _, name in list_sessions_without_main_actor(store):
        yield build_finding("orphan_reference", name, case="parent", severity="warning")
    for name in sorted(outcomes.load_task_keys(store).keys() - load_run_ids(store)):
        yield build_finding("orphan_reference", name, case="task_key", severity="warning")
    carried = {attempt for session in sessions for attempt in session.attempts}
    for outcome in outcomes.list_outcomes(store):
        if outcome.attempt and outcome.attempt not in carried:
            yield build_finding(
                "orphan_reference", outcome.id, case="attempt", severity="warning", verifier=outcome.verifier
            )


ReadinessLevelName = Literal["presence", "description", "confirmation"]

_TO_DESCRIBE, _TO_CONFIRM, _MAX_IMBALANCE = 5, 20, 3
_READINESS_CAVEAT = (
    f"The thresholds ({_TO_DESCRIBE} and {_TO_CONFIRM} runs each, at most {_MAX_IMBALANCE}x imbalance) are "
    "conventions, not a power calculation. No level shows that an agent or an add-on caused a difference."
)


class AgentRunCounts(Struct):
    """One agent's runs.

    A run is `failed` if it broke or a verifier failed it, and `verified` if its verifiers agree.
    """

    agent: str
    runs: int = 0
    failed: int = 0
    verified: int = 0


class ReadinessLevel(Struct):
    """One level of readiness. It is `met` only if the earlier levels are too. `lacking` lists its own unmet needs."""

    name: ReadinessLevelName
    met: bool
    lacking: list[str]


class ReadinessReport(Struct):
    supports: ReadinessLevelName | None
    agents: list[AgentRunCounts]
    shared_versions: list[str]
    levels: list[ReadinessLevel]
    caveat: str = _READINESS_CAVEAT


def assess_readiness(store: HistoryStore, filters: HistoryFilters, agents: Sequence[str] = ()) -> ReadinessReport:
    """Assess how strong a comparison of agents the history supports. `agents` defaults to all that have a session."""
    names = agents or [session.agent for session in queries.list_sessions(store, filters)]
    samples = {name: AgentRunCounts(name) for name in sorted(names)}
    versions: dict[str, set[str]] = {name: set() for name in samples}
    results = defaultdict(set)
    for outcome in outcomes.list_outcomes(store):
        if outcome.attempt:
            results[outcome.attempt].add(outcome.result)
    for run in queries.iter_runs(store, filters):
        sample = samples.get(run.agent)
        if sample:
            verdicts = results.get(run.attempt or "", set())
            sample.runs += 1
            sample.failed += run.status == "failed" or verdicts == {"failed"}
            sample.verified += len(verdicts) == 1
            if run.version:
                versions[run.agent].add(f"{run.addon} {run.version}")
    shared = sorted(set.intersection(*versions.values())) if len(versions) > 1 else []
    each = list(samples.values())
    needs: dict[ReadinessLevelName, list[str]] = {
        "presence": list(_iter_presence_needs(each)),
        "description": list(_iter_description_needs(each, shared)),
        "confirmation": list(_iter_confirmation_needs(each)),
    }
    met = list(takewhile(lambda name: not needs[name], needs))
    levels = [ReadinessLevel(name, name in met, lacking) for name, lacking in needs.items()]
    return ReadinessReport(met[-1] if met else None, each, shared, levels)


def _iter_presence_needs(samples: list[AgentRunCounts]) -> Iterator[str]:
    if len(samples) < 2:
        yield "a second agent" if samples else "two agents"
    yield from _iter_run_count_needs(samples, 1)


def _iter_description_needs(samples: list[AgentRunCounts], shared: list[str]) -> Iterator[str]:
    yield from _iter_run_count_needs(samples, _TO_DESCRIBE)
    with_runs = sorted((sample for sample in samples if sample.runs), key=lambda sample: sample.runs)
    if with_runs:
        least, most = with_runs[0], with_runs[-1]
        if most.runs > _MAX_IMBALANCE * least.runs:
            yield f"balance: {most.agent} has {most.runs:,} runs to the {least.runs:,} of {least.agent}"
    if not shared:
        yield "an add-on version that every agent ran"


def _iter_confirmation_needs(samples: list[AgentRunCounts]) -> Iterator[str]:
    yield from _iter_run_count_needs(samples, _TO_CONFIRM)
    names = [sample.agent for sample in samples if not sample.failed]
    if names:
        yield f"a failure from {', '.join(names)}"
    names = [sample.agent for sample in samples if not sample.verified]
    if names:
        yield f"a verified outcome for {', '.join(names)}"


def _iter_run_count_needs(samples: list[AgentRunCounts], least: int) -> Iterator[str]:
    short = [f"{pluralize(least - s.runs, 'more run')} of {s.agent}" for s in samples if s.runs < least]
    if short:
        yield ", ".join(short)


def build_audit_document(scanned: ScanResult, found: list[Finding], ready: ReadinessReport, limit: int) -> Document:
    document = Document()
    summary = pluralize(len(found), "problem") if found else "No problem"
    document.add_line(
        (summary, "strong"), f" in {pluralize(scanned.sessions, 'session')} and {pluralize(scanned.runs, 'run')}."
    )
    _add_problems(document, found, limit)
    _add_readiness(document, ready)
    return document


def _add_problems(document: Document, found: list[Finding], limit: int) -> None:
    for position, problem in enumerate(found[: limit or None], 1):
        document.add_finding(position, problem.severity, problem.message, problem.code, problem.next)
        for place in problem.evidence:
            document.add_line((format_locator(place), "muted"), indent=5)
    if 0 < limit < len(found):
        document.add_limit_note(limit, len(found), "first")


def _add_readiness(document: Document, ready: ReadinessReport) -> None:
    document.add_heading("A comparison of agents", f" could rest on {ready.supports or 'nothing yet'}.")
    rows: list[list[TableCell]] = [
        [s.agent, format_number(s.runs), format_number(s.failed), format_number(s.verified)] for s in ready.agents
    ]
    if rows:
        document.add_table(rows, header=("agent", "runs", "failed", "verified"), right=" rrr")
    document.add_gap()
    for level in ready.levels:
        first, *rest = level.lacking or ["only the level before it"]
        document.add_line((f"{level.name:14}", "strong"), ("met", "good") if level.met else f"lacks {first}", indent=2)
        for need in rest:
            document.add_line(need, indent=22)
    document.add_gap()
    document.add_line((ready.caveat, "muted"), indent=2)
