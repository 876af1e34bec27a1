"""Build the web pages about runs: one run, the searchable list, and two runs side by side."""

from collections import Counter
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from heeded.model.records import Locator, Resource, Run, Tokens
from heeded.model.vocabulary import AddonKind, EvidenceGrade, RunStage, RunStatus, RunTrigger, StageStatus
from heeded.reports.filters import PagePosition, paginate
from heeded.reports.finding_table import add_run_messages
from heeded.reports.runs.comparison import RunComparison, compare_runs, format_comparison_headline, measure_turn_seconds
from heeded.reports.runs.detail import RunDetail, describe_stage, explain_missing_quote, find_run, load_run_detail
from heeded.reports.runs.timeline import RunTimeline, build_timeline, load_turn_events, sum_event_tokens
from heeded.reports.wording import describe_provenance, estimate_tokens, format_run_verdict
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.policy import load_policy
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text

_MAX_LISTED = 6
_STATE_NOTES: dict[StageStatus, str] = {
    "absent": "none on record",
    "unobservable": "these sources cannot show it",
}


class StageCard(Struct):
    stage: RunStage
    state: StageStatus
    grade: EvidenceGrade
    note: str
    evidence: Locator | None


class ResourceAttempts(Struct):
    last: Resource
    attempts: int


class RunCost(Struct):
    """What a run cost. `turn` covers all work in the turn by every actor, since no source shows one add-on's share."""

    instructions: int | None
    """Estimated tokens that this run brought into the context."""
    turn: Tokens | None
    session: Tokens | None
    seconds: float | None
    models: list[str]


class RunPage(Struct):
    """The record of a run's page.

    The long lists of `run` are cut or left out; `heeded show --json` has them in full.
    """

    run: RunDetail
    verdict: str
    unquoted: str | None
    led_by: str
    stages: list[StageCard]
    used: list[ResourceAttempts]
    more_used: int
    more_findings: int
    cost: RunCost
    timeline: RunTimeline


def build_run_page(store: HistoryStore, given: str, page: int = 1) -> RunPage:
    run = load_run_detail(store, given)
    if load_policy(store).find_exclusion(run.project):
        raise HeededError("This run's project is excluded. Remove what is left of it with: heeded scan")
    work = load_turn_events(store, run, {(step.evidence.source, step.evidence.line) for step in run.timeline})
    session, used = queries.get_session(store, run.agent, run.session), _list_resource_attempts(run)
    findings = sorted(run.findings, key=lambda finding: finding.severity != "error")[:_MAX_LISTED]
    return RunPage(
        run=replace(run, findings=findings, resources=[], artifacts=[], hooks=[], timeline=[]),
        verdict=format_run_verdict(run),
        unquoted=explain_missing_quote(run),
        led_by=describe_provenance(run),
        stages=build_stage_cards(run),
        used=used[:_MAX_LISTED],
        more_used=len(used[_MAX_LISTED:]),
        more_findings=len(run.findings[_MAX_LISTED:]),
        cost=RunCost(
            instructions=None if run.loaded_chars is None else estimate_tokens(run.loaded_chars),
            turn=sum_event_tokens([event for own in work.events.values() for event in own]) if work.placed else None,
            session=session.tokens if session else None,
            seconds=measure_turn_seconds(run),
            models=session.models if session else [],
        ),
        timeline=build_timeline(run, work, page),
    )


def build_stage_cards(run: Run) -> list[StageCard]:
    return [
        StageCard(s.stage, s.state, s.grade, describe_stage(run, s) or _STATE_NOTES.get(s.state, ""), s.evidence)
        for s in run.stages
    ]


def _list_resource_attempts(run: Run) -> list[ResourceAttempts]:
    """List the last attempt at each resource. Those that went wrong come first, and reads come last."""
    attempts = Counter((each.path, each.action) for each in run.resources)
    last = {(each.path, each.action): each for each in run.resources}
    used = [ResourceAttempts(each, attempts[key]) for key, each in last.items()]
    return sorted(used, key=lambda each: (each.last.status == "ok", each.last.action == "read"))


RUNS_PER_PAGE = 50
_MAX_CANDIDATES = 15
_MAX_SEARCH_WORDS = 12


class RunListRow(Struct):
    """One run in a list. `problem` is the message of the finding at the stage that broke."""

    id: str
    time: datetime | None
    agent: str
    kind: AddonKind
    addon: str
    project: str | None
    trigger: RunTrigger | None
    status: RunStatus
    result_unknown: bool
    verdict: str
    problem: str | None
    states: dict[RunStage, StageStatus]


class RunListPage(Struct):
    """One page of runs.

    `statuses` counts the matches of every filter but the status. `against` is a run chosen for comparison.
    """

    runs: list[RunListRow]
    paging: PagePosition
    statuses: dict[str, int]
    agents: list[str]
    against: RunListRow | None


class RunComparisonColumn(Struct):
    run: RunListRow
    stages: list[StageCard]


class RunComparisonPage(Struct):
    """Two runs side by side.

    Until both are named there is no `comparison`, and `candidates` lists recent runs to pick from.
    """

    halves: list[RunComparisonColumn]
    candidates: list[RunListRow] = []
    comparison: RunComparison | None = None
    headline: tuple[str, str] | None = None


def build_run_list_page(
    store: HistoryStore, filters: HistoryFilters, search: str = "", page: int = 1, against: str | None = None
) -> RunListPage:
    words = to_storable_text(search).split()
    if len(words) > _MAX_SEARCH_WORDS:
        raise HeededError(f"A search takes up to {_MAX_SEARCH_WORDS} words. Leave some out.")
    statuses, runs = queries.search_runs(store, filters, words, RUNS_PER_PAGE, (page - 1) * RUNS_PER_PAGE)
    place = paginate(statuses.get(filters.status, 0) if filters.status else sum(statuses.values()), RUNS_PER_PAGE, page)
    if place.number != page:
        _, runs = queries.search_runs(store, filters, words, RUNS_PER_PAGE, place.first - 1)
    waiting = _build_run_row(find_run(store, against)) if against else None
    return RunListPage(
        [_build_run_row(run) for run in runs], place, statuses, queries.list_agents_with_runs(store), waiting
    )


def build_comparison_page(store: HistoryStore, left: str | None, right: str | None) -> RunComparisonPage:
    runs = [find_run(store, given) for given in (left, right) if given]
    halves = [RunComparisonColumn(_build_run_row(run), build_stage_cards(run)) for run in runs]
    if left and right:
        answer = compare_runs(store, left, right)
        return RunComparisonPage(halves, comparison=answer, headline=format_comparison_headline(answer))
    _, latest = queries.search_runs(
        store, HistoryFilters(addon=runs[0].addon if runs else None), [], _MAX_CANDIDATES, 0
    )
    return RunComparisonPage(halves, [_build_run_row(run) for run in latest if not runs or run.id != runs[0].id])


def _build_run_row(run: Run) -> RunListRow:
    problems = (f.message for f in add_run_messages(run).findings if f.stage == run.broke_at and f.severity == "error")
    return RunListRow(
        id=run.id,
        time=run.time,
        agent=run.agent,
        kind=run.kind,
        addon=run.addon,
        project=run.project,
        trigger=run.trigger,
        status=run.status,
        result_unknown=run.result_unknown,
        verdict=format_run_verdict(run),
        problem=next(problems, None),
        states={each.stage: each.state for each in run.stages},
    )
