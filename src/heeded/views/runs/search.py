"""Runs to search and page through, and two of them side by side."""

from datetime import datetime

from msgspec import Struct

from heeded.evidence.errors import HeededError
from heeded.evidence.records import Run
from heeded.evidence.text import storable
from heeded.evidence.vocabulary import AddonKind, RunStatus, Stage, State, Trigger
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.paging import Paging, paging
from heeded.views.runs.compare import Comparison, compare, headline
from heeded.views.runs.page import StageCard, stage_cards
from heeded.views.runs.show import find_run
from heeded.views.wording import verdict_of, worded

PAGE = 50
_CANDIDATES = 15
_MOST_WORDS = 12


class RunLine(Struct):
    """`problem` is the finding at the stage that broke."""

    id: str
    time: datetime | None
    agent: str
    kind: AddonKind
    addon: str
    project: str | None
    trigger: Trigger | None
    status: RunStatus
    result_unknown: bool
    verdict: str
    problem: str | None
    states: dict[Stage, State]


class RunList(Struct):
    """`statuses` counts the matches of every filter but the status. `against` is a run that waits for its pair."""

    runs: list[RunLine]
    paging: Paging
    statuses: dict[str, int]
    agents: list[str]
    against: RunLine | None


class Half(Struct):
    run: RunLine
    stages: list[StageCard]


class Pair(Struct):
    """Until both runs are named there is no `comparison`, and `candidates` holds the latest that could be picked."""

    halves: list[Half]
    candidates: list[RunLine] = []
    comparison: Comparison | None = None
    headline: tuple[str, str] | None = None


def run_list(store: Store, filters: Filters, search: str = "", page: int = 1, against: str | None = None) -> RunList:
    words = storable(search).split()
    if len(words) > _MOST_WORDS:
        raise HeededError(f"A search takes up to {_MOST_WORDS} words. Leave some out.")
    statuses, runs = queries.search_runs(store, filters, words, PAGE, (page - 1) * PAGE)
    place = paging(statuses.get(filters.status, 0) if filters.status else sum(statuses.values()), PAGE, page)
    if place.number != page:
        _, runs = queries.search_runs(store, filters, words, PAGE, place.first - 1)
    waiting = _line(find_run(store, against)) if against else None
    return RunList([_line(run) for run in runs], place, statuses, queries.agents_with_runs(store), waiting)


def pair(store: Store, left: str | None, right: str | None) -> Pair:
    runs = [find_run(store, given) for given in (left, right) if given]
    halves = [Half(_line(run), stage_cards(run)) for run in runs]
    if left and right:
        answer = compare(store, left, right)
        return Pair(halves, comparison=answer, headline=headline(answer))
    _, latest = queries.search_runs(store, Filters(addon=runs[0].addon if runs else None), [], _CANDIDATES, 0)
    return Pair(halves, [_line(run) for run in latest if not runs or run.id != runs[0].id])


def _line(run: Run) -> RunLine:
    problems = (f.message for f in worded(run).findings if f.stage == run.broke_at and f.severity == "error")
    return RunLine(
        id=run.id,
        time=run.time,
        agent=run.agent,
        kind=run.kind,
        addon=run.addon,
        project=run.project,
        trigger=run.trigger,
        status=run.status,
        result_unknown=run.result_unknown,
        verdict=verdict_of(run),
        problem=next(problems, None),
        states={each.stage: each.state for each in run.stages},
    )
