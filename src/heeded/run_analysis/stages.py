"""Judges each of a run's eight stages. A failed stage comes with its findings."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from heeded.model.events import (
    Activation,
    ListingEntry,
    ListingOffer,
    Loaded,
    McpCall,
    SkillFileUse,
    SubagentCall,
    ToolRun,
)
from heeded.model.records import Finding, Locator, StageState
from heeded.model.vocabulary import EvidenceGrade, FindingSeverity, ResourceStatus, RunStage
from heeded.run_analysis.actors import ActorTurn, PlacedEvent
from heeded.run_analysis.drafts import RunDraft
from heeded.run_analysis.subagents import find_unfinished_turn, has_started, list_requests


class StageVerdict(NamedTuple):
    state: StageState
    findings: tuple[Finding, ...] = ()


def judge_stages(draft: RunDraft) -> list[StageVerdict]:
    """Judge all stages of a run, in order.

    A stage that none of the run's sources can show is unobservable, not absent.
    """
    activated = _judge_activation(draft)
    judged = [
        _pick_first_observable(map(_judge_request, draft.get_accounts())),
        _pick_first_observable(map(_judge_offer, draft.get_accounts())),
        activated,
        _judge_instructions(draft, activated.state.state == "failed"),
        _judge_attempts(draft, "resources"),
        _judge_subagent_work(draft) if draft.kind == "subagent" else _judge_attempts(draft, "execution"),
        _judge_artifacts(draft),
        _judge_outcome(draft),
    ]
    blind = set.intersection(*(set(account.actor.blind) for account in draft.get_accounts()))
    if activated.state.state == "failed":
        blind.discard("instructions")
    return [
        StageVerdict(StageState(verdict.state.stage, "unobservable", "derived"))
        if verdict.state.stage in blind and verdict.state.state == "absent" and verdict.state.grade != "observed"
        else verdict
        for verdict in judged
    ]


def _pick_first_observable(each: Iterable[StageVerdict]) -> StageVerdict:
    return min(each, key=lambda verdict: verdict.state.state == "unobservable")


def _judge_request(draft: RunDraft) -> StageVerdict:
    where = (draft.main_turn and draft.main_turn.request) or draft.first.turn.request
    return StageVerdict(StageState("request", "seen" if where else "unobservable", "observed", None, where))


def _judge_offer(draft: RunDraft) -> StageVerdict:
    listings = _find_current_listings(draft)
    found = _find_listing_entry(draft, listings)
    if found:
        listing, entry = found
        delivery = entry.delivery if draft.kind != "mcp" and entry.chars else None
        return StageVerdict(StageState("offer", "seen", "observed", delivery, listing.locate()))
    if draft.was_typed:
        return StageVerdict(StageState("offer", "not_needed", "derived", "typed"))
    # Listings of servers leave out those whose tools are defined in full, so they prove nothing about the rest.
    if listings and draft.kind != "mcp":
        return StageVerdict(StageState("offer", "absent", "derived", None, listings[-1].locate()))
    return StageVerdict(StageState("offer", "unobservable", "observed"))


def _find_current_listings(draft: RunDraft) -> list[PlacedEvent[ListingOffer]]:
    """Return the listings that applied when the run began, newest first.

    A session's first listing may come after the prompt that typed the skill.
    """
    listings = [fact for fact in draft.offers if fact.event.kind == draft.kind]
    before = [fact for fact in listings if fact.position <= draft.first.position]
    start = max((index for index, fact in enumerate(before) if fact.event.replaces), default=0)
    return before[start:][::-1] or [fact for fact in listings if fact.turn is draft.first.turn]


def _find_listing_entry(
    draft: RunDraft, listings: list[PlacedEvent[ListingOffer]]
) -> tuple[PlacedEvent[ListingOffer], ListingEntry] | None:
    return next(((fact, e) for fact in listings for e in fact.event.entries if e.name == draft.addon), None)


def _judge_activation(draft: RunDraft) -> StageVerdict:
    if draft.kind == "subagent":
        return _judge_subagent_start(draft)
    if draft.kind != "skill":
        return StageVerdict(StageState("activation", "seen", "observed", "model", draft.first.locate()))
    if not draft.activations:
        needless = draft.loaded_earlier or draft.loads
        return StageVerdict(StageState("activation", "not_needed" if needless else "absent", "derived"))
    standing = [fact for fact in draft.activations if fact.event.status not in ("failed", "denied")]
    if standing or draft.loads:
        fact = (standing or draft.activations)[0]
        how = fact.event.trigger if isinstance(fact.event, Activation) else "read"
        return StageVerdict(StageState("activation", "seen", _grade_event(fact, plain="derived"), how, fact.locate()))
    last = draft.activations[-1]
    event = last.event
    if not isinstance(event, SkillFileUse):
        unknown, grade = event.unknown, _grade_event(last)
    else:
        unknown, grade = (
            event.missing and not _find_listing_entry(draft, _find_current_listings(draft)),
            _grade_event(last, plain="derived"),
        )
    code = "unknown_skill" if unknown else "inline_command_failed" if _is_inline_failure(last) else "activation_failed"
    finding = Finding(code, "activation", grade, "error", [_locate_result(last)], event.status)
    return StageVerdict(StageState("activation", "failed", grade, event.status, last.locate()), (finding,))


def _is_inline_failure(fact: PlacedEvent[Any]) -> bool:
    return isinstance(fact.event, Activation) and fact.event.by_inline_command


def _judge_subagent_start(draft: RunDraft) -> StageVerdict:
    requests = list_requests(draft)
    if not requests:
        return StageVerdict(StageState("activation", "unobservable", "derived"))
    standing = [fact for fact in requests if fact.event.status == "unfinished" or has_started(draft, fact)]
    if standing:
        first = standing[0]
        return StageVerdict(StageState("activation", "seen", "observed", first.event.trigger, first.locate()))
    return _build_subagent_failure(requests[-1], "activation")


def _judge_subagent_work(draft: RunDraft) -> StageVerdict:
    """Judge the `execution` of a subagent. The last call that started it decides."""
    started = [fact for fact in list_requests(draft) if has_started(draft, fact)]
    if started and started[-1].event.status == "failed":
        return _build_subagent_failure(started[-1], "execution")
    return StageVerdict(StageState("execution", "seen" if started or draft.workers else "absent", "derived"))


def _build_subagent_failure(request: PlacedEvent[SubagentCall], stage: RunStage) -> StageVerdict:
    call = request.event
    code = "unknown_subagent" if call.unknown else "subagent_denied" if call.status == "denied" else "subagent_failed"
    finding = Finding(code, stage, "observed", "error", [_locate_result(request)], call.name)
    return StageVerdict(StageState(stage, "failed", "observed", call.status, request.locate()), (finding,))


def _judge_instructions(draft: RunDraft, activation_failed: bool) -> StageVerdict:
    if draft.kind == "subagent":
        started = draft.workers or any(has_started(draft, fact) for fact in list_requests(draft))
        if started:
            return StageVerdict(StageState("instructions", "seen", "derived", "started", draft.first.locate()))
        return StageVerdict(StageState("instructions", "absent" if activation_failed else "unobservable", "derived"))
    if draft.kind != "skill":
        return StageVerdict(StageState("instructions", "not_needed", "derived"))
    if draft.loads:
        load = min(draft.loads, key=lambda fact: not isinstance(fact.event, Loaded))
        return StageVerdict(StageState("instructions", "seen", _grade_event(load), None, load.locate()))
    if draft.loaded_earlier:
        return StageVerdict(StageState("instructions", "seen", "derived", "earlier", draft.loaded_earlier.locate()))
    accepted = next((fact for fact in draft.activations if fact.event.status == "ok"), None)
    if accepted:
        return StageVerdict(StageState("instructions", "seen", "derived", "accepted", accepted.locate()))
    if activation_failed or not draft.attempts:
        return StageVerdict(StageState("instructions", "absent", "derived"))
    if all(account.actor.continued for account in draft.get_accounts()):
        return StageVerdict(StageState("instructions", "unobservable", "derived", "continued"))
    first = draft.attempts[0]
    finding = Finding(
        "instructions_not_loaded", "instructions", "derived", "error", [first.locate()], get_attempt_path(first)
    )
    return StageVerdict(StageState("instructions", "failed", "derived", None, first.locate()), (finding,))


def _judge_attempts(draft: RunDraft, stage: RunStage) -> StageVerdict:
    """Judge the reads for `resources`, or the scripts and calls for `execution`.

    The last attempt on each file or tool decides.
    """
    facts = [fact for fact in draft.attempts if _is_read(fact) == (stage == "resources")]
    if not facts:
        return StageVerdict(StageState(stage, "absent" if draft.kind == "skill" else "not_needed", "derived"))
    last = {get_attempt_path(fact): fact for fact in facts}.values()
    findings = tuple(_build_failure_finding(fact, stage) for fact in last if fact.event.status in ("failed", "denied"))
    if findings:
        return StageVerdict(StageState(stage, "failed", findings[0].grade, None, findings[0].evidence[0]), findings)
    grade: EvidenceGrade = "inferred" if any(_grade_event(fact) == "inferred" for fact in last) else "observed"
    return StageVerdict(StageState(stage, "seen", grade, None, facts[0].locate()))


def get_attempt_status(fact: PlacedEvent[SkillFileUse | McpCall]) -> ResourceStatus:
    """Return an attempt's status.

    Without a recorded result, a read counts as `ok` unless its errors were discarded, but a script can fail silently.
    """
    event = fact.event
    if event.status != "ok" or not isinstance(event, SkillFileUse | ToolRun) or event.certain:
        return event.status
    return "ok" if isinstance(event, SkillFileUse) and event.action == "read" and not event.silenced else "unknown"


def has_unknown_result(draft: RunDraft) -> bool:
    last = {(get_attempt_path(fact), _is_read(fact)): fact for fact in draft.attempts}
    return any(get_attempt_status(fact) == "unknown" for fact in last.values())


def _build_failure_finding(fact: PlacedEvent[SkillFileUse | McpCall], stage: RunStage) -> Finding:
    event = fact.event
    evidence = list(dict.fromkeys([_locate_result(fact), fact.locate()]))
    if isinstance(event, ToolRun):
        return Finding(
            f"script_{event.status}", stage, _grade_event(fact), "error", evidence, event.tool, event.exit_code
        )
    if isinstance(event, McpCall):
        code = "mcp_server_failed" if event.unanswered else f"mcp_call_{event.status}"
        # A tool that answers with an error, such as "not found", belongs to a server that works.
        severity: FindingSeverity = "warning" if code == "mcp_call_failed" else "error"
        return Finding(code, stage, _grade_event(fact), severity, evidence, event.tool)
    if event.missing:
        code = "missing_resource"
    else:
        code = "read_failed" if event.action == "read" else f"script_{event.status}"
    exit_code = event.exit_code if event.action == "executed" else None
    return Finding(code, stage, _grade_event(fact), "error", evidence, event.path, exit_code)


def _judge_artifacts(draft: RunDraft) -> StageVerdict:
    if draft.kind != "skill":
        return StageVerdict(StageState("artifacts", "unobservable", "derived"))
    if draft.writes:
        return StageVerdict(StageState("artifacts", "seen", "inferred", None, draft.writes[0].locate()))
    # A script may write files that no tool call names.
    ran = any(not _is_read(fact) for fact in draft.attempts)
    return StageVerdict(StageState("artifacts", "unobservable" if ran else "absent", "derived"))


def find_deciding_turn(draft: RunDraft) -> ActorTurn:
    """Return the turn whose ending is the run's ending.

    A subagent's work completed only if both its own turn and the main actor's turn did.
    """
    if draft.accounts:
        return min(map(find_deciding_turn, draft.accounts), key=lambda turn: turn.ending == "open")
    own = find_unfinished_turn(draft) or draft.last_turn
    return draft.main_turn if draft.main_turn and own.ending == "completed" else own


def _judge_outcome(draft: RunDraft) -> StageVerdict:
    turn = find_deciding_turn(draft)
    if turn.ending == "completed":
        return StageVerdict(StageState("outcome", "seen", "observed", "reported", turn.end))
    if turn.ending == "open" and draft.was_typed and all(map(_is_inline_failure, draft.activations)):
        return StageVerdict(StageState("outcome", "not_needed", "derived"))  # The agent never asked the model.
    grade: EvidenceGrade = "derived" if turn.ending == "open" else "observed"
    finding = Finding("unfinished_run", "outcome", grade, "warning", [turn.end or draft.first.locate()], turn.ending)
    return StageVerdict(StageState("outcome", "absent", grade, turn.ending, turn.end), (finding,))


def get_attempt_path(fact: PlacedEvent[SkillFileUse | McpCall]) -> str:
    """Return the file or the tool that an attempt was aimed at."""
    return fact.event.tool if isinstance(fact.event, McpCall) else fact.event.path


def _is_read(fact: PlacedEvent[SkillFileUse | McpCall]) -> bool:
    return isinstance(fact.event, SkillFileUse) and fact.event.action == "read"


def _grade_event(fact: PlacedEvent[Any], plain: EvidenceGrade = "observed") -> EvidenceGrade:
    """Return the grade of the evidence that an event gives.

    `plain` is the grade for a file use whose result was recorded.
    """
    if not isinstance(fact.event, SkillFileUse):
        return "observed" if getattr(fact.event, "certain", True) else "inferred"
    return plain if fact.event.certain else "inferred"


def _locate_result(fact: PlacedEvent[Any]) -> Locator:
    return fact.locate(getattr(fact.event, "end_line", None))
