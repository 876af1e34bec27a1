"""Matches the drafts that different kinds of source give of the same run, and merges them into one.

A less detailed source fills gaps, and never overrules a more detailed one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from heeded.model.events import Activation, McpCall, SkillFileUse
from heeded.model.records import Finding, Locator
from heeded.model.vocabulary import MAIN_ACTOR, RunStage
from heeded.run_analysis.actors import ActorLog, PlacedEvent
from heeded.run_analysis.drafts import RunDraft
from heeded.run_analysis.stages import find_deciding_turn, get_attempt_path

_SLACK_SECONDS = 2.0
"""How far apart two sources' times for one event may be."""


def group_drafts_by_run(by_channel: Sequence[list[RunDraft]]) -> list[list[RunDraft]]:
    """Group the drafts that describe the same run. Each group starts with the draft from the most detailed source."""
    groups = [[draft] for draft in by_channel[0]]
    for drafts in by_channel[1:]:
        known: defaultdict[tuple[str, str], _CandidateRuns] = defaultdict(_CandidateRuns)
        for group in groups:
            known[group[0].kind, group[0].addon].add(group)
        unplaced = [draft for draft in drafts if not known[draft.kind, draft.addon].join_by_call(draft)]
        unplaced = [draft for draft in unplaced if not known[draft.kind, draft.addon].join_by_time(draft)]
        groups += [[draft] for draft in unplaced if not known[draft.kind, draft.addon].join_by_order(draft)]
    return groups


def list_call_ids(draft: RunDraft) -> list[str]:
    return [fact.event.call for fact in _list_call_events(draft) if fact.event.call]


class _CandidateRuns:
    """The runs of one add-on that more detailed sources saw."""

    def __init__(self) -> None:
        self._groups: list[list[RunDraft]] = []
        self._spans: list[tuple[float, float] | None] = []
        self._by_call: dict[str, list[RunDraft]] = {}
        self._shares_calls = False

    def add(self, group: list[RunDraft]) -> None:
        self._groups.append(group)
        self._spans.append(next(filter(None, map(_find_time_span, group)), None))
        self._by_call.update((call, group) for draft in group for call in list_call_ids(draft))

    def join_by_call(self, draft: RunDraft) -> bool:
        group = next((self._by_call[call] for call in list_call_ids(draft) if call in self._by_call), None)
        self._shares_calls = self._shares_calls or group is not None
        return _add_to_group(draft, group)

    def join_by_time(self, draft: RunDraft) -> bool:
        """Add the draft to the run that is closest in time.

        A run that already has a draft from this kind of source accepts another only from its own turn and actor.
        """
        time = draft.first.event.time
        if time is None:
            return False
        ranked = []
        for group, span in zip(self._groups, self._spans, strict=True):
            if span is None or (distance := max(span[0] - time, time - span[1], 0)) > _SLACK_SECONDS:
                continue
            stranger, taken = group[0].actor.name != draft.actor.name, _has_draft_from_channel(group, draft)
            if not (taken and (distance or stranger)):
                ranked.append(((stranger, distance, taken, abs((group[0].first.event.time or time) - time)), group))
        return _add_to_group(draft, min(ranked, key=lambda entry: entry[0])[1] if ranked else None)

    def join_by_order(self, draft: RunDraft) -> bool:
        """Add the draft to the best unmatched run, but only if one side has no times.

        With times on both sides, they are separate runs.
        """
        free = [
            group
            for group, span in zip(self._groups, self._spans, strict=True)
            if (span is None or draft.first.event.time is None)
            and not _has_draft_from_channel(group, draft)
            and not (self._shares_calls and list_call_ids(draft) and list_call_ids(group[0]))
        ]
        return _add_to_group(draft, min(free, key=lambda group: _rank_mismatch(group[0], draft), default=None))


def _add_to_group(draft: RunDraft, group: list[RunDraft] | None) -> bool:
    if group:
        group.append(draft)
    return group is not None


def _has_draft_from_channel(group: list[RunDraft], draft: RunDraft) -> bool:
    return group[-1].actor.channel == draft.actor.channel


def _list_call_events(draft: RunDraft) -> list[PlacedEvent[Any]]:
    return [*draft.activations, *draft.attempts]


def _rank_mismatch(ours: RunDraft, theirs: RunDraft) -> tuple[bool, bool]:
    """Return a key that sorts the most similar run first.

    A source may hold only a later turn, so a run with the same steps is preferred to the first unmatched one.
    """
    our_steps, their_steps = (
        [(fact.event.path, fact.event.status) for fact in _list_call_events(draft) if hasattr(fact.event, "path")]
        for draft in (ours, theirs)
    )
    return ours.actor.name != theirs.actor.name, not set(their_steps) <= set(our_steps)


def _find_time_span(draft: RunDraft) -> tuple[float, float] | None:
    """Return the first and last known times of the draft's turn."""
    end = draft.last_turn.end
    times = [draft.first.turn.time, draft.first.event.time, end and end.time and end.time.timestamp()]
    known = [each for each in (*times, *(fact.event.time for fact in _list_call_events(draft))) if each]
    return (min(known), max(known)) if known else None


_PlacedAttempt = PlacedEvent[SkillFileUse | McpCall]


def merge_drafts(accounts: list[RunDraft]) -> tuple[RunDraft, list[Finding]]:
    """Merge the drafts of one run. Return the result, and a finding for each point on which the sources disagree."""
    lead = accounts[0]
    if len(accounts) == 1:
        return lead, []
    draft = replace(lead, accounts=accounts, attempts=list(lead.attempts))
    differences: dict[str | None, Finding] = {}
    for other in accounts[1:]:
        for finding in (
            *_compare_activations(draft, other),
            *_merge_attempts(draft, other),
            *_compare_endings(accounts, other),
        ):
            known = differences.setdefault(finding.subject, finding)
            known.evidence = list(dict.fromkeys(known.evidence + finding.evidence))
        _merge_activation(draft, other)
        draft.workers = draft.workers or other.workers
        draft.loaded_earlier = draft.loaded_earlier or other.loaded_earlier
        draft.writes, draft.hooks = draft.writes or other.writes, draft.hooks or other.hooks
    return draft, list(differences.values())


def is_false_activation(accounts: list[RunDraft], actors: Sequence[ActorLog]) -> bool:
    """Return whether the drafts only show a typed name that was not a skill, or one of the agent's own subagents.

    A feed may mistake either for an add-on. A source that can tell the difference, and that saw the turn, decides.
    """
    lead = accounts[0]
    if lead.kind == "subagent" and lead.actor.channel != "transcript":
        return any(
            _covers_draft(each, lead) for each in actors if (each.name, each.channel) == (MAIN_ACTOR, "transcript")
        )
    events = [fact.event for draft in accounts for fact in (*draft.activations, *draft.loads, *draft.attempts)]
    typed = [event for event in events if isinstance(event, Activation) and event.trigger == "user"]
    if lead.actor.channel == "transcript" or not typed or len(typed) < len(events):
        return False
    judges = ("transcript",) if any(event.certain for event in typed) else ("transcript", "otlp")
    return any(_covers_draft(actor, lead) for actor in actors if actor.name == MAIN_ACTOR and actor.channel in judges)


def _covers_draft(actor: ActorLog, draft: RunDraft) -> bool:
    time, end = draft.first.event.time, actor.turns[-1].end
    if time is None:
        return len(actor.turns) > draft.first.turn.number
    return bool(end and end.time and (actor.turns[0].time or 0) - 1 <= time <= end.time.timestamp())


def _build_disagreement(stage: RunStage, subject: str, *evidence: Locator) -> Finding:
    return Finding("sources_disagree", stage, "observed", "warning", list(evidence), subject)


def _is_always_refused(draft: RunDraft) -> bool:
    return bool(draft.activations) and all(fact.event.status in ("failed", "denied") for fact in draft.activations)


def _compare_activations(draft: RunDraft, other: RunDraft) -> Iterator[Finding]:
    if not (_has_results(draft.activations) and _has_results(other.activations)):
        return
    if _is_always_refused(draft) != _is_always_refused(other):
        refused, accepted = (draft, other) if _is_always_refused(draft) else (other, draft)
        # One source may have missed the try that succeeded.
        if len(refused.activations) >= len(accepted.activations):
            yield _build_disagreement(
                "activation", "whether it was loaded", *(d.activations[0].locate() for d in (draft, other))
            )


def _merge_activation(draft: RunDraft, other: RunDraft) -> None:
    if draft.workers and draft.activations:
        return  # Its workers belong to these very calls, even if they went on in the background.
    if not _has_results(draft.activations) and _has_results(other.activations):
        draft.activations = other.activations
        draft.loads = [] if _is_always_refused(other) else [fact for fact in draft.loads if _has_result(fact)]
    elif not draft.activations and draft.accounts[0].actor.channel != "transcript":
        draft.activations = other.activations
    elif draft.actor.channel != "transcript":
        # A stream shows the model's part in a typed skill, but not the typing.
        typed = [fact for fact in other.activations if getattr(fact.event, "trigger", None) == "user"]
        draft.activations = typed + draft.activations if _has_results(typed) else draft.activations
    if not any(fact.event.version for fact in draft.loads) and not _is_always_refused(draft):
        draft.loads = draft.loads + other.loads


def _has_results(facts: Sequence[PlacedEvent[Any]]) -> bool:
    return bool(facts) and all(map(_has_result, facts))


def _has_result(fact: PlacedEvent[Any]) -> bool:
    return bool(getattr(fact.event, "status", "") != "unfinished" and getattr(fact.event, "certain", True))


def _compare_endings(accounts: list[RunDraft], other: RunDraft) -> Iterator[Finding]:
    """Yield a finding if the sources disagree on how the turn ended.

    Telemetry logs every failed request, even one that is then retried, so its provider errors are not a disagreement.
    """
    ours, theirs = (
        min(map(find_deciding_turn, accounts), key=lambda turn: turn.ending == "open"),
        find_deciding_turn(other),
    )
    retried = other.actor.channel == "otlp" and theirs.ending == "provider_error"
    if ours.end and theirs.end and theirs.ending not in (ours.ending, "open") and not retried:
        yield _build_disagreement("outcome", "how the turn ended", ours.end, theirs.end)


def _merge_attempts(draft: RunDraft, other: RunDraft) -> list[Finding]:
    differences = []
    answered = {fact.event.call for fact in draft.attempts if _has_result(fact)} - {None}
    for theirs, index, sure in list(_match_attempts(draft, other)):
        if index is None:
            # If a more detailed source saw a call finish, it knows best which of the call's steps ran.
            if theirs.event.call not in answered:
                draft.attempts.append(theirs)
            continue
        ours = draft.attempts[index]
        if not sure or (ours.event.status == "unfinished" and ours.event.end_line and other.actor.channel == "otlp"):
            continue  # Telemetry reports an interrupted command as a failure.
        if not _has_result(ours):
            if _has_result(theirs) or (ours.event.status == "unfinished" and not ours.event.end_line):
                draft.attempts[index] = theirs
        elif _has_result(theirs) and _is_conflict(ours, theirs):
            calls = {ours.event.call, theirs.event.call} - {None}
            if len(calls) == 2 and ours.turn.ending == "open":
                draft.attempts.append(theirs)  # A retry that the more detailed source has not recorded yet.
                continue
            stage: RunStage = "resources" if getattr(ours.event, "action", "") == "read" else "execution"
            differences.append(
                _build_disagreement(stage, f"the result of {get_attempt_path(ours)}", ours.locate(), theirs.locate())
            )
        elif _has_result(theirs) and _get_exit_code(ours) is None and _get_exit_code(theirs) is not None:
            draft.attempts[index] = theirs
    if all(fact.event.time for fact in draft.attempts):
        draft.attempts.sort(key=lambda fact: fact.event.time or 0)
    return differences


def _match_attempts(draft: RunDraft, other: RunDraft) -> Iterator[tuple[_PlacedAttempt, int | None, bool]]:
    """Yield each attempt of `other`, the index of its counterpart in `draft`, and whether the match is certain.

    Attempts on one file are matched by call id. The rest are matched by order, which is certain only if their counts
    agree.
    """
    ours: defaultdict[tuple[str, str], defaultdict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, fact in enumerate(draft.attempts):
        ours[_get_attempt_target(fact)][fact.event.call].append(index)
    same_ids = not set(list_call_ids(draft)).isdisjoint(list_call_ids(other))
    left: defaultdict[tuple[str, str], list[_PlacedAttempt]] = defaultdict(list)
    for fact in other.attempts:
        if fact.event.call and (same_call := ours[_get_attempt_target(fact)][fact.event.call]):
            yield fact, same_call.pop(0), True
        else:
            left[_get_attempt_target(fact)].append(fact)
    for target, facts in left.items():
        free = sorted(
            index
            for call, indexes in ours[target].items()
            for index in indexes
            if not (same_ids and call and _has_result(draft.attempts[index]))
        )
        for position, fact in enumerate(facts):
            yield fact, free[position] if position < len(free) else None, len(free) == len(facts)


def _get_attempt_target(fact: _PlacedAttempt) -> tuple[str, str]:
    return get_attempt_path(fact), getattr(fact.event, "action", "called")


def _get_exit_code(fact: _PlacedAttempt) -> int | None:
    return fact.event.exit_code if isinstance(fact.event, SkillFileUse) and fact.event.action == "executed" else None


def _is_conflict(ours: _PlacedAttempt, theirs: _PlacedAttempt) -> bool:
    """Return whether two results conflict: only one succeeded, or their exit codes differ.

    Few sources distinguish a refusal from a failure.
    """
    codes = _get_exit_code(ours), _get_exit_code(theirs)
    return (ours.event.status == "ok") != (theirs.event.status == "ok") or (None not in codes and codes[0] != codes[1])
