"""Decides from replays with and without a line whether it is needed, done anyway or ignored.

Each label is a bet against its opposite, placed once for each session. While the opposite is true the stake is not
expected to grow, so by Ville's inequality it ever grows twentyfold in at most 5% of runs. That holds however often the
evidence is looked at, and when earlier answers decide which arm is replayed next.
"""

from typing import Literal

from msgspec import Struct

LineLabel = Literal["needed", "done_anyway", "ignored", "untested"]
WantedArms = Literal["both", "with", "without"]

DONE_ANYWAY_RATE = 0.6
"""`done_anyway` rules out that the line is kept at most this often when it is left out."""
IGNORED_RATE = 0.8
"""`ignored` rules out that the line is kept at least this often when it is there."""
MIN_SESSIONS = 3

_SETTLING_STAKE = 20
# The chances that each bet is placed on. They decide how soon it is won, and not how often it is wrong.
_KEPT_ANYWAY = 0.95
_KEPT_THOUGH_IGNORED = 0.25
_KEPT_IF_NEEDED = 0.85
_FAVOURABLE_PAIRS = 0.95
_SMALL_EFFECT_SHARE = 0.2


class ArmTally(Struct):
    """The answers of one arm, at most one from each session."""

    kept: int = 0
    broken: int = 0
    undecided: int = 0

    @property
    def decided(self) -> int:
        return self.kept + self.broken

    def add(self, is_kept: bool | None) -> None:
        self.kept += is_kept is True
        self.broken += is_kept is False
        self.undecided += is_kept is None


class LineEvidence:
    """What the sessions so far show about one line."""

    def __init__(self) -> None:
        self.with_line, self.without_line = ArmTally(), ArmTally()
        self.sessions = 0
        self._only_with = self._only_without = self._alike = 0

    def add_session(self, answers: dict[bool, bool | None]) -> None:
        """Add whether one session's answers kept the line, by whether it was in the file. None is undecided."""
        self.sessions += 1
        for is_present, is_kept in answers.items():
            (self.with_line if is_present else self.without_line).add(is_kept)
        pair = answers.get(True), answers.get(False)
        self._only_with += pair == (True, False)
        self._only_without += pair == (False, True)
        self._alike += pair in ((True, True), (False, False))

    def decide_label(self) -> LineLabel:
        label: LineLabel = next(iter(self._list_labels(0)), "untested")
        # Answers that settle nothing may be the very effect of leaving the line out.
        is_doubtful = label == "done_anyway" and self._is_often_undecided_without()
        return "untested" if is_doubtful or self.sessions < MIN_SESSIONS else label

    def can_settle(self, sessions_left: int) -> bool:
        """Return whether so many more sessions could give a label, if all of them spoke for it."""
        return (
            sessions_left > 0
            and self.sessions + sessions_left >= MIN_SESSIONS
            and any(self._list_labels(sessions_left))
        )

    def choose_arms(self, *, was_mostly_broken: bool) -> WantedArms:
        """Choose what to replay next. Only `needed` takes both arms, so a line that leans elsewhere costs half.

        History tips this choice, and is no part of the evidence.
        """
        if not self.sessions:
            return "both"
        if self.with_line.broken + (1 if was_mostly_broken else -1) > self.with_line.kept:
            return "with"
        if self.without_line.kept > 2 * self.without_line.broken and not self._is_often_undecided_without():
            return "without"
        return "both"

    def _is_often_undecided_without(self) -> bool:
        present, absent = self.with_line, self.without_line
        is_more_often = absent.undecided * present.decided > present.undecided * absent.decided
        return is_more_often and 2 * absent.undecided >= absent.decided

    def _list_labels(self, more: int) -> list[LineLabel]:
        """List the labels whose bets are won after `more` further wins, with those that keep the line first."""
        present, absent = self.with_line, self.without_line
        stakes: dict[LineLabel, float] = {
            "ignored": _compute_stake(present.kept, present.broken + more, IGNORED_RATE, _KEPT_THOUGH_IGNORED),
            "needed": _compute_paired_stake(self._only_with + more, self._only_without, self._alike),
            "done_anyway": _compute_stake(absent.kept + more, absent.broken, DONE_ANYWAY_RATE, _KEPT_ANYWAY),
        }
        return [label for label, stake in stakes.items() if stake >= _SETTLING_STAKE]


def _compute_stake(yes: int, no: int, opposite: float, chance: float) -> float:
    """Return the likelihood ratio of `chance` against `opposite`."""
    return (chance / opposite) ** yes * ((1 - chance) / (1 - opposite)) ** no


def _compute_paired_stake(only_with: int, only_without: int, alike: int) -> float:
    """Bet against "the line makes no difference", whatever each session's own rate.

    Most of the stake is on a large effect, against a rate of one half in both arms. That loses on pairs that
    agree, so the rest is a sign test, which still finds a smaller effect.
    """
    large = _compute_stake(2 * only_with + alike, 2 * only_without + alike, 0.5, _KEPT_IF_NEEDED)
    small = _compute_stake(only_with, only_without, 0.5, _FAVOURABLE_PAIRS)
    return large + _SMALL_EFFECT_SHARE * (small - large)
