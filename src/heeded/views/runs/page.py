"""A run's page: what was asked, what loaded, what ran, what it cost and how it ended. Bounded in size."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.errors import HeededError
from heeded.evidence.records import Locator, Resource, Run, Tokens
from heeded.evidence.vocabulary import Grade, Stage, State
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.policy import policy_of
from heeded.views.provenance import led_by
from heeded.views.runs.compare import turn_seconds
from heeded.views.runs.show import RunDetail, show, stage_note, why_unquoted
from heeded.views.runs.timeline import Timeline, timeline
from heeded.views.runs.turn_work import tokens_of, turn_work
from heeded.views.wording import estimated_tokens, verdict_of

_LISTED = 6
_STATES: dict[State, str] = {
    "absent": "none on record",
    "unobservable": "these sources cannot show it",
}


class StageCard(Struct):
    stage: Stage
    state: State
    grade: Grade
    note: str
    evidence: Locator | None


class Used(Struct):
    last: Resource
    attempts: int


class Cost(Struct):
    """`turn` covers all work in the turn, by every actor: no source tells one add-on's share."""

    instructions: int | None
    """Estimated tokens that this run brought into the context."""
    turn: Tokens | None
    session: Tokens | None
    seconds: float | None
    models: list[str]


class RunPage(Struct):
    """The long lists of `run` are cut or left out. `heeded show --json` has them whole."""

    run: RunDetail
    verdict: str
    unquoted: str | None
    led_by: str
    stages: list[StageCard]
    used: list[Used]
    more_used: int
    more_findings: int
    cost: Cost
    timeline: Timeline


def run_page(store: Store, given: str, page: int = 1) -> RunPage:
    run = show(store, given)
    if policy_of(store).rule_for(run.project):
        raise HeededError("This run's project is excluded. Remove what is left of it with: heeded scan")
    work = turn_work(store, run, {(step.evidence.source, step.evidence.line) for step in run.timeline})
    session, used = queries.session(store, run.agent, run.session), _used(run)
    findings = sorted(run.findings, key=lambda finding: finding.severity != "error")[:_LISTED]
    return RunPage(
        run=replace(run, findings=findings, resources=[], artifacts=[], hooks=[], timeline=[]),
        verdict=verdict_of(run),
        unquoted=why_unquoted(run),
        led_by=led_by(run),
        stages=stage_cards(run),
        used=used[:_LISTED],
        more_used=len(used[_LISTED:]),
        more_findings=len(run.findings[_LISTED:]),
        cost=Cost(
            instructions=None if run.loaded_chars is None else estimated_tokens(run.loaded_chars),
            turn=tokens_of([event for own in work.events.values() for event in own]) if work.placed else None,
            session=session.tokens if session else None,
            seconds=turn_seconds(run),
            models=session.models if session else [],
        ),
        timeline=timeline(run, work, page),
    )


def stage_cards(run: Run) -> list[StageCard]:
    return [
        StageCard(s.stage, s.state, s.grade, stage_note(run, s) or _STATES.get(s.state, ""), s.evidence)
        for s in run.stages
    ]


def _used(run: Run) -> list[Used]:
    """The last attempt at each resource. Those that went wrong come first, and reads last."""
    attempts = Counter((each.path, each.action) for each in run.resources)
    last = {(each.path, each.action): each for each in run.resources}
    used = [Used(each, attempts[key]) for key, each in last.items()]
    return sorted(used, key=lambda each: (each.last.status == "ok", each.last.action == "read"))
