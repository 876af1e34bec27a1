"""Divides a search's calls between tuning and confirmation, and lets descriptions compete at the tuning moments."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from heeded.improvement.description_drafts import DraftingEvidence
from heeded.improvement.records import VoidTrialError
from heeded.stats.moment_rates import MomentShares, compare_moment_rates
from heeded.study.kinds.replay.records import (
    AnswerJudge,
    AnswerOutcome,
    Moment,
    PlannedReplay,
    ReplayArm,
    Replayer,
)
from heeded.study.kinds.replay.sampling import MAX_AUTOMATIC_REPEATS, SampledMoment, choose_moments, split_sessions

DEFAULT_CALLS = 150
FIRST_DRAFTS = 4
LATER_DRAFTS = 2
RECHECK_CALLS = 4

_MAX_RECHECKS = 2
_CONFIRMATION_SHARE = 0.48
_QUIET_SHARE = 0.27
_WANTED_HELD_OUT, _MAX_HELD_OUT_SHARE = 10, 0.7
"""With fewer sessions than this, even a large gain is seldom confirmed."""
_MAX_TUNING_SLOTS = 15
_CALLS_PER_SLOT = 4
"""What a tuning slot costs on average: the current text, and the drafts that are still in the race."""


class SearchPlan(NamedTuple):
    opening: list[Moment]
    """Every draft is replayed at these, which include all the quiet ones. A moment may be listed more than once."""
    closing: list[Moment]
    """Only the better half of the drafts is replayed at these."""
    tuning_calls: int
    held_out: list[SampledMoment]
    repeats: float
    recheck_calls: int
    held_out_sessions: frozenset[str] = frozenset()

    @property
    def slots(self) -> list[Moment]:
        return self.opening + self.closing

    def count_race_calls(self, drafts: int) -> int:
        return drafts * len(self.opening) + (drafts + 1) // 2 * len(self.closing)

    @property
    def is_workable(self) -> bool:
        """Whether there is a moment to tune at, and a perfect rewrite would be confirmed."""
        return any(each.label != "quiet" for each in self.opening) and _can_confirm(self.held_out)


def _can_confirm(sample: Sequence[SampledMoment]) -> bool:
    ideal = [MomentShares(e.moment.session, e.weight, (0, 1), (1, 1)) for e in sample if e.moment.label != "quiet"]
    change = compare_moment_rates(ideal).change
    return bool(change and change.low > 0)


def plan_search(moments: Sequence[Moment], seed: int, most_calls: int | None = None) -> SearchPlan:
    """Plan a search. One with fewer calls uses only moments of the default plan, which is what the user agreed to."""
    tuning, held_out = _split_for_confirmation(moments, seed)
    # Quiet moments can only veto a draft, so those of tuning may stand in.
    present = set(map(_classify_quiet, held_out))
    borrowed = [each for each in tuning if _classify_quiet(each) not in {None, *present}]
    plan = _fill_plan(_weigh(tuning, seed), _weigh(held_out + borrowed, seed), DEFAULT_CALLS, seed)
    if most_calls is not None and most_calls < DEFAULT_CALLS:
        slots = [SampledMoment(each, 1) for each in {each.id: each for each in plan.slots}.values()]
        plan = _fill_plan(slots, plan.held_out, most_calls, seed)
    return plan._replace(held_out_sessions=frozenset(each.session for each in held_out))


def _classify_quiet(moment: Moment) -> str | None:
    return None if moment.label != "quiet" else "rival" if moment.rival else "unrelated"


def _split_for_confirmation(moments: Sequence[Moment], seed: int) -> tuple[list[Moment], list[Moment]]:
    """Split by session. Tuning gets each class of quiet moment, and a small history has more than half held out."""
    held = {each.session for each in split_sessions(moments, seed)[1]}
    loud, missed = ({e.session for e in moments if e.label in own} for own in (("missed", "chosen"), ("missed",)))
    needed = set()
    for name in ("rival", "unrelated"):
        own = {each.session for each in moments if _classify_quiet(each) == name}
        needed.update(sorted(own, key=lambda each: (each in held, each in loud, each))[:1])
    held -= needed
    wanted = min(_WANTED_HELD_OUT, math.ceil(len(loud) * _MAX_HELD_OUT_SHARE))
    for session in sorted(loud - held, key=lambda each: (each in missed, each in needed, each))[:-1]:
        if len(loud & held) >= wanted and _can_confirm(_weigh([e for e in moments if e.session in held], seed)):
            break
        held.add(session)
    return [e for e in moments if e.session not in held], [e for e in moments if e.session in held]


def _weigh(moments: Sequence[Moment], seed: int) -> list[SampledMoment]:
    """Weight the moments as history does, and keep their order, in which the nearest rivals come first."""
    weights = {each.moment.id: each.weight for each in choose_moments(moments, len(moments), seed)}
    return [SampledMoment(each, weights.get(each.id, 0)) for each in moments if each.id in weights or each.rival]


def _fill_plan(tuning: Sequence[SampledMoment], held_out: Sequence[SampledMoment], calls: int, seed: int) -> SearchPlan:
    share = round(calls * _CONFIRMATION_SHARE)
    has_quiet = any(each.moment.label == "quiet" for each in held_out)
    rechecks = RECHECK_CALLS * min(_MAX_RECHECKS, share // (6 * RECHECK_CALLS)) * has_quiet
    pairs = (share - rechecks) // 2
    sample = _choose_sample(held_out, pairs, seed)
    repeats = max(1, min(MAX_AUTOMATIC_REPEATS, pairs / max(len(sample), 1)))
    size = min(_MAX_TUNING_SLOTS, (calls - share) // _CALLS_PER_SLOT)
    chosen = [each.moment for each in _choose_sample(tuning, size, seed)]
    quiet = [each for each in chosen if each.label == "quiet"]
    # A lone moment of a class is replayed twice, so that one lucky answer cannot clear a greedy draft.
    classes = Counter(map(_classify_quiet, quiet))
    quiet += [each for each in quiet if classes[_classify_quiet(each)] == 1 and size == _MAX_TUNING_SLOTS]
    loud = _interleave([[each for each in chosen if each.label == label] for label in ("missed", "chosen")])
    loud = (loud * MAX_AUTOMATIC_REPEATS)[: max(0, size - len(quiet))]
    early = (len(loud) + 2) // 3
    return SearchPlan(quiet + loud[:early], loud[early:], calls - share, sample, repeats, rechecks)


def _choose_sample(moments: Sequence[SampledMoment], most: int, seed: int) -> list[SampledMoment]:
    """Choose at most `most` moments. Half of the quiet ones are rivals' turns, and each label keeps its weight."""
    by_rival: defaultdict[str | None, list[Moment]] = defaultdict(list)
    totals: defaultdict[str, float] = defaultdict(float)
    for moment, weight in moments:
        totals[moment.label] += weight
        if moment.label == "quiet":
            by_rival[moment.rival].append(moment)
    shortest = {name: sorted(own, key=lambda each: each.answer.context_tokens) for name, own in by_rival.items()}
    unrelated = shortest.pop(None, [])
    quiet = _interleave([_interleave(list(shortest.values())), unrelated])[: max(2, round(most * _QUIET_SHARE))]
    loud = choose_moments([each for each, _ in moments if each.label != "quiet"], max(0, most - len(quiet)), seed)
    drawn = {label: sum(weight for each, weight in loud if each.label == label) for label in totals}
    weighted = [SampledMoment(each, weight * totals[each.label] / drawn[each.label]) for each, weight in loud]
    return weighted + [SampledMoment(each, 1 / len(quiet)) for each in quiet]


def _interleave(groups: Sequence[Sequence[Moment]]) -> list[Moment]:
    return [each for each in chain(*zip_longest(*groups)) if each]


class DescriptionRace:
    """Replays descriptions at a plan's tuning slots. Half of them drop out after the opening ones."""

    def __init__(
        self, replayer: Replayer, judge: AnswerJudge, plan: SearchPlan, current: str, build: Callable[[str], ReplayArm]
    ) -> None:
        self._replayer, self._judge, self._plan, self._current, self._build = replayer, judge, plan, current, build
        self._slots = plan.slots
        self.calls_left = plan.tuning_calls
        self.outcomes: defaultdict[str, dict[int, AnswerOutcome]] = defaultdict(dict)
        """For each description, the outcome at each slot that got an answer."""
        self.taken: dict[str, Moment | None] = {}
        """For each description that was checked, a quiet moment that it takes."""
        self.problems = Counter[str]()

    def replay_current(self) -> None:
        self._replay([self._current], range(len(self._slots)))

    def count_affordable_drafts(self, most: int) -> int:
        return sum(self._plan.count_race_calls(count) <= self.calls_left for count in range(1, most + 1))

    def race(self, drafts: Sequence[str]) -> list[str]:
        """Return the drafts that were replayed at every slot, and that take no quiet moment."""
        self._replay(drafts, range(len(self._plan.opening)))
        finalists: list[str] = []
        for draft in sorted(drafts, key=self.rank, reverse=True):
            spare = self.calls_left - (len(finalists) + 1) * len(self._plan.closing)
            if 2 * len(finalists) < len(drafts) and spare >= 0:
                self.taken[draft] = self.find_taken(draft, self._list_changes(draft, quiet=True), spare)
                finalists += [] if self.taken[draft] else [draft]
        self._replay(finalists, range(len(self._plan.opening), len(self._slots)))
        return finalists

    def count(self, description: str, *, quiet: bool) -> tuple[int, int]:
        """Count the `yes` and the decided answers, at the quiet slots or at the others."""
        own = [each for at, each in self.outcomes[description].items() if (self._slots[at].label == "quiet") == quiet]
        return own.count("yes"), len(own) - own.count("undecided")

    def compute_gain(self, draft: str) -> int:
        """Count how much more often a draft was rightly chosen than the current text, where both were decided."""
        return sum(change for _, change in self._list_changes(draft, quiet=False))

    def rank(self, draft: str) -> tuple[int, int, int]:
        """Return a key that is highest for the best draft. A false trigger costs as much as a right choice earns."""
        wrong = self.count(draft, quiet=True)[0]
        return self.compute_gain(draft) - wrong, -wrong, -len(draft)

    def gather_evidence(self, description: str, agent: str) -> DraftingEvidence:
        """List the requests by what a description did. Only the agent's own go to its provider."""
        seen = [(self._slots[at], outcome) for at, outcome in self.outcomes[description].items()]

        def select(outcome: AnswerOutcome, quiet: bool) -> list[str]:
            own = (m for m, each in seen if each == outcome and (m.label == "quiet") == quiet and m.agent == agent)
            return list(dict.fromkeys(moment.prompt for moment in own if moment.prompt))

        tried = [each for each in self.outcomes if each not in (self._current, description)]
        return DraftingEvidence(select("no", False), select("yes", True), select("yes", False), tried)

    def find_taken(self, draft: str, changes: Sequence[tuple[Moment, int]], calls: int) -> Moment | None:
        """Find a quiet moment that a draft takes. `changes` say how much more often it was chosen at each.

        A rise may be chance, so both texts are replayed there again. With no calls left, the doubt stands. Each
        rival counts by itself, so that fewer false triggers elsewhere cannot make up for taking its turns.
        """
        rises = Counter[str | None]()
        for moment, change in changes:
            rises[moment.rival] += change
        for moment in (each for each, change in changes if change > 0 and rises[each.rival] > 0):
            if calls < RECHECK_CALLS:
                return moment
            calls -= RECHECK_CALLS
            repeats = RECHECK_CALLS // 2
            seen = self._run([(text, moment) for text in (self._current, draft) for _ in range(repeats)])
            before, after = seen[:repeats], seen[repeats:]
            if after.count("yes") > before.count("yes") or ("no" not in after and "yes" not in before):
                return moment
        return None

    def _list_changes(self, draft: str, *, quiet: bool) -> list[tuple[Moment, int]]:
        """Compare a draft with the current text at each slot. Only a quiet slot counts with an undecided answer."""
        before, after = self.outcomes[self._current], self.outcomes[draft]
        slots = (at for at in after if (self._slots[at].label == "quiet") == quiet)
        usable = (at for at in slots if quiet or {before.get(at), after[at]} <= {"yes", "no"})
        return [(self._slots[at], (after[at] == "yes") - (before.get(at) == "yes")) for at in usable]

    def _replay(self, descriptions: Sequence[str], slots: range) -> None:
        trials = [(text, at) for text in descriptions for at in slots]
        for (text, at), outcome in zip(trials, self._run([(t, self._slots[at]) for t, at in trials]), strict=True):
            if outcome:
                self.outcomes[text][at] = outcome

    def _run(self, trials: Sequence[tuple[str, Moment]]) -> list[AnswerOutcome | None]:
        self.calls_left -= len(trials)
        plans = [PlannedReplay(moment, self._build(text)) for text, moment in trials]
        answers = self._replayer.run(plans) if plans else []
        void = next((answer for answer in answers if answer.is_void), None)
        if void:
            raise VoidTrialError(void.problem)
        self.problems.update(answer.problem for answer in answers if answer.reply is None)
        return [self._judge(each.plan.moment, each.reply).outcome if each.reply else None for each in answers]
