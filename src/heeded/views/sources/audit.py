"""Checks of the stored evidence against itself."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from heeded.evidence.events import McpCall, Use
from heeded.evidence.records import Locator, Run, moment
from heeded.evidence.vocabulary import GRADES, Channel, Grade, Severity, Stage
from heeded.store import links, outcomes, queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.runs.compare import ability_of
from heeded.views.wording import show_command

Code = Literal[
    "impossible_order",
    "parent_cycle",
    "grade_above_inputs",
    "conflicting_verifiers",
    "beyond_ability",
    "orphan_reference",
]

_SLACK_SECONDS = 2.0
"""Writers that run side by side stamp their lines a little out of order."""
_REREAD = "move store.sqlite aside, so that the next scan reads the sources that remain from nothing"
_CLOCK = "check whether the clock was set back or the source was edited, and trust no duration in it"


class Problem(Struct):
    """`subject` is the id of a run, a session or an outcome."""

    code: Code
    severity: Severity
    subject: str
    message: str
    next: str
    evidence: list[Locator] = []


def problems(store: Store) -> list[Problem]:
    """Errors first."""
    channels = links.source_channels(store)
    found = [*_results_before_calls(store), *_cycles(store), *_conflicting_verifiers(store)]
    for run in queries.runs(store, Filters()):
        found += [*_work_before_request(run), *_inflated_grades(run), *_against_sources(run, channels)]
    return sorted([*found, *_orphans(store)], key=lambda problem: problem.severity != "error")


def _results_before_calls(store: Store) -> Iterator[Problem]:
    for session, path, track in links.all_tracks(store):
        # Telemetry arrives in any order, and a trace's lines are not its order either.
        for event in track.events if track.channel not in ("otlp", "trace") and not track.unordered else ():
            if isinstance(event, Use | McpCall) and event.end_line and event.end_line < event.line:
                where = [Locator(path, event.end_line), Locator(path, event.line, moment(event.time))]
                message = f"In session {session}, a result stands before its call."
                yield Problem("impossible_order", "error", session, message, "check how the source was written", where)
                break


def _work_before_request(run: Run) -> Iterator[Problem]:
    """Times are compared only within one source, which has one clock."""
    request, activation = run.stage("request").evidence, run.stage("activation").evidence
    end = run.stage("outcome").evidence
    work = [("its activation", activation), *((f"the use of {each.path}", each.evidence) for each in run.resources)]
    pairs = [("its request", request, *later) for later in (*work, ("the end of its turn", end))]
    if run.actor == "main":  # A subagent may go on working after the turn that it serves.
        pairs += [(*earlier, "the end of its turn", end) for earlier in work]
    for first, a, second, b in pairs:
        if not (a and b and a.time and b.time and a.source == b.source and a.line < b.line):
            continue
        if (seconds := (a.time - b.time).total_seconds()) > _SLACK_SECONDS:
            message = f"In run {run.id}, {second} is dated {seconds:,.0f} s before {first}."
            yield Problem("impossible_order", "error", run.id, message, _CLOCK, [a, b])
            return


def _cycles(store: Store) -> Iterator[Problem]:
    graph: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for agent, child, parent in links.parents(store):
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
                message = f"Session {above[1]} is its own ancestor: {' under '.join([*ring, above[1]])}."
                yield Problem("parent_cycle", "error", above[1], message, f"heeded forget {above[1]}")
            elif above not in finished:
                path[above] = iter(graph.get(above, ()))


def _conflicting_verifiers(store: Store) -> Iterator[Problem]:
    by_attempt = defaultdict(list)
    for outcome in outcomes.all_outcomes(store):
        by_attempt[outcome.attempt].append(outcome)
    for attempt, own in by_attempt.items():
        if attempt and len({outcome.result for outcome in own}) > 1:
            runs = outcomes.runs_of_attempt(store, attempt)
            said = ", ".join(sorted(f"{outcome.verifier} says {outcome.result}" for outcome in own))
            about = f"run {runs[0]}" if runs else "one attempt"
            step = show_command(runs[0]) if runs else "heeded outcome list"
            subject = runs[0] if runs else own[0].id
            yield Problem("conflicting_verifiers", "error", subject, f"Verifiers disagree on {about}: {said}.", step)


def _inflated_grades(run: Run) -> Iterator[Problem]:
    last = {(each.path, each.action): each for each in run.resources}.values()
    inputs: dict[Stage, list[Grade]] = {"artifacts": [artifact.grade for artifact in run.artifacts]}
    reading: tuple[tuple[Stage, bool], ...] = ("resources", True), ("execution", False)
    for stage, reads in reading:
        own = [each for each in last if (each.action == "read") == reads]
        failed = [each for each in own if each.status in ("failed", "denied")]
        # One failure on record is enough for a failed stage; a sound stage rests on every attempt.
        inputs[stage] = [min((e.grade for e in failed), key=GRADES.index)] if failed else [e.grade for e in own]
    for stage, grades in inputs.items():
        state = run.stage(stage)
        if grades and GRADES.index(state.grade) < GRADES.index(weakest := max(grades, key=GRADES.index)):
            message = f"In run {run.id}, {stage} is graded {state.grade}, but rests on what is {weakest}."
            step = f"treat it as {weakest}: {show_command(run.id)}"
            yield Problem("grade_above_inputs", "error", run.id, message, step, list(filter(None, [state.evidence])))


def _against_sources(run: Run, channels: dict[tuple[str, str], Channel]) -> Iterator[Problem]:
    for state in run.stages:
        channel = state.evidence and channels.get((run.agent, state.evidence.source))
        claimed = state.state in ("seen", "failed") and state.grade == "observed"
        if state.evidence and channel and claimed and state.stage in ability_of(run.agent, channel).cannot_show:
            message = f"Run {run.id} has {state.stage} observed in {run.agent}'s {channel}, which cannot show it."
            step = "check the agent's version against those verified: heeded agents"
            yield Problem("beyond_ability", "error", run.id, message, step, [state.evidence])
    cited = [*(s.evidence for s in run.stages), *(r.evidence for r in run.resources)]
    cited += [place for finding in run.findings for place in finding.evidence]
    if lost := next((place for place in cited if place and (run.agent, place.source) not in channels), None):
        message = f"Run {run.id} cites a source that the store does not know."
        yield Problem("orphan_reference", "error", run.id, message, _REREAD, [lost])


def _orphans(store: Store) -> Iterator[Problem]:
    """Warnings are for what may yet arrive."""
    sessions, listings = queries.sessions(store, Filters()), links.listing_digests(store)
    known = {(session.agent, session.id) for session in sessions}
    for run in queries.run_rows(store, Filters()):
        if (run.agent, run.session) not in known:
            yield _orphan("error", run.id, f"Run {run.id} names a session that the store lacks.", _REREAD)
    for session in sessions:
        if any(listing.digest not in listings for listing in session.listings):
            yield _orphan("error", session.id, f"Session {session.id} names a catalog that the store lacks.", _REREAD)
    for _, name in links.sessions_without_main_actor(store):
        message = f"Session {name} has subagents, but no source holds their parent."
        yield _orphan("warning", name, message, "import the parent's file, if you have it: heeded import FILE")
    for name in sorted(outcomes.task_keys(store).keys() - links.run_ids(store)):
        message = f"A task key names run {name}, which the store lacks."
        yield _orphan("warning", name, message, "give it to the right run: heeded outcome task KEY RUN")
    carried = {attempt for session in sessions for attempt in session.attempts}
    for outcome in outcomes.all_outcomes(store):
        if outcome.attempt and outcome.attempt not in carried:
            message = f"An outcome from {outcome.verifier} cites a token that no session has brought."
            yield _orphan("warning", outcome.id, message, "check that the hooks deliver: heeded hooks status")


def _orphan(severity: Severity, subject: str, message: str, step: str) -> Problem:
    return Problem("orphan_reference", severity, subject, message, step)
