"""Labels many lines of an instruction file in one randomised design.

Each round makes two files: a random subset of the open lines, and the rest of them. Every open line asks for one more
session, and each answer informs all the lines that its moment bears on. A line that is settled stays in both files.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Any

from heeded.improvement.line_trials import FileTrials, read_kept
from heeded.stats.line_effects import LineEvidence, LineLabel, WantedArms
from heeded.study.kinds.replay.records import Moment

MAX_SESSIONS = 24
"""A line that is unclear after so many sessions stays untested."""

_MAX_SILENT_SESSIONS = 6
_ROUNDS_TO_SETTLE = 6
"""A round takes at most this share of the calls that are left, so that the lines it starts can be finished."""


def list_first_moments(moments: Sequence[Moment], lines: Collection[int]) -> list[Moment]:
    """List each session's first moment for any of these lines. Later on, the model may only be copying itself."""
    first: dict[tuple[str, str], Moment] = {}
    for moment in sorted(moments, key=lambda moment: moment.answer.line):
        if any(line in moment.first_for and line in moment.lines for line in lines):
            first.setdefault((moment.agent, moment.session), moment)
    return list(first.values())


class LineTest:
    """The test of one line, or of several that say the same. Those are left out together, or one would hide another."""

    def __init__(self, lines: Sequence[int], moments: Sequence[Moment]) -> None:
        self.lines = tuple(lines)
        self.moments = list_first_moments(moments, lines)
        self.evidence = LineEvidence()
        self.replayed: set[str] = set()
        """The sessions from which it has an answer."""
        self._waiting = {moment.id: moment for moment in self.moments}
        self._answers: dict[str, dict[bool, bool | None]] = {}
        self._taken = Counter[bool]()
        self._broken_share = sum(map(self.was_broken, self.moments)) / max(len(self.moments), 1)

    @property
    def label(self) -> LineLabel:
        return self.evidence.decide_label()

    @property
    def is_silent(self) -> bool:
        """Whether the first sessions gave no answer that settles anything."""
        decided = self.evidence.with_line.decided + self.evidence.without_line.decided
        return not decided and self._taken.total() >= _MAX_SILENT_SESSIONS

    @property
    def is_open(self) -> bool:
        left = min(len(self._waiting), MAX_SESSIONS - self._taken.total())
        return self.label == "untested" and not self.is_silent and self.evidence.can_settle(left)

    def choose_arms(self) -> WantedArms:
        return self.evidence.choose_arms(was_mostly_broken=self._broken_share > 0.5)

    def was_broken(self, moment: Moment) -> bool:
        return any(moment.lines.get(line) is False for line in self.lines)

    def pick_moments(self, count: int, rank: Callable[[Moment], Any]) -> list[Moment]:
        """Pick the best-ranked moments, with kept and broken ones in history's proportion."""
        ranked, count = sorted(self.moments, key=rank), min(count, len(self.moments))
        broken = [moment for moment in ranked if self.was_broken(moment)][: round(self._broken_share * count)]
        return broken + [moment for moment in ranked if not self.was_broken(moment)][: count - len(broken)]

    def is_waiting_for(self, moment: Moment) -> bool:
        return moment.id in self._waiting and moment.id not in self._answers

    def list_next_moments(self) -> list[Moment]:
        """List the kept or else the broken moments, whichever leaves the sample nearer to history's share."""
        wants_broken = self._taken[True] + 0.5 < self._broken_share * (self._taken.total() + 1)
        waiting = list(self._waiting.values())
        return [moment for moment in waiting if self.was_broken(moment) == wants_broken] or waiting

    def add_answers(self, moment: Moment, answers: dict[bool, bool | None]) -> None:
        """Keep a moment's answers, and count all those whose turn has come."""
        self._answers[moment.id] = answers
        self.replayed.add(moment.session)
        while self.is_open:
            due = next((each for each in self.list_next_moments() if each.id in self._answers), None)
            if due is None:
                return
            del self._waiting[due.id]
            self._taken[self.was_broken(due)] += 1
            if self._answers[due.id]:
                self.evidence.add_session(self._answers[due.id])


def label_lines(
    tests: Sequence[LineTest], trials: FileTrials, remove: Callable[[Collection[int]], str], most_calls: int, seed: int
) -> None:
    """Replay until each test is settled or cannot be, or the calls are spent. Earlier tests are served first."""
    random, left = Random(seed), most_calls
    # Short contexts are cheaper. The noise keeps the sample from being only the shortest sessions.
    prices = {
        each.id: (each.answer.context_tokens + 1) * random.uniform(1, 3) for test in tests for each in test.moments
    }
    while True:
        wanted = {test: test.choose_arms() for test in tests if test.is_open}
        chosen = _choose_round(wanted, prices, min(left, max(2, left // _ROUNDS_TO_SETTLE)))
        if not chosen:
            return
        # A test that wants a single arm gets it in the first file.
        in_first = {test: random.random() < 0.5 if arms == "both" else arms == "with" for test, arms in wanted.items()}
        texts = [
            remove([line for test in wanted if in_first[test] != is_first for line in test.lines])
            for is_first in (True, False)
        ]
        batch = [(moment, text) for moment, calls in chosen for text in texts[:calls]]
        left -= len(batch)
        judgements = iter(trials.judge_texts(batch))
        for moment, calls in chosen:
            own = [next(judgements) for _ in range(calls)]
            for test in wanted:
                if test.is_waiting_for(moment):
                    arms = zip((in_first[test], not in_first[test]), own, strict=False)
                    answers = {is_present: read_kept(each, test.lines) for is_present, each in arms if each}
                    test.add_answers(moment, answers)


def _choose_round(wanted: dict[LineTest, WantedArms], prices: dict[str, float], most: int) -> list[tuple[Moment, int]]:
    """Choose a moment for each test while the calls last, and say whether it gets the first file or both."""
    shared = Counter(moment.id for test in wanted for moment in test.moments if test.is_waiting_for(moment))
    chosen: dict[str, tuple[Moment, int]] = {}
    for test in wanted:
        moment = min(
            test.list_next_moments(), key=lambda each: (each.id not in chosen, -shared[each.id], prices[each.id])
        )
        calls = 1 + any(arms == "both" and other.is_waiting_for(moment) for other, arms in wanted.items())
        if moment.id not in chosen and calls <= most:
            chosen[moment.id] = moment, calls
            most -= calls
    return list(chosen.values())
