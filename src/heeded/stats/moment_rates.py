"""Compares two arms' rates at replayed moments. The moments are weighted, and their sessions are the sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heeded.stats.intervals import ALPHA, UNSEEN_CHANGES, IntervalEstimate, bound_skewed_rate

_MIN_EFFECTIVE_SESSIONS = 1.5
_MAX_STEADYING_TRIALS = 4


class MomentShares(NamedTuple):
    """The shares of a moment's trials that gave `yes` and that were decided, first in one arm and then in the other."""

    session: str
    weight: float
    yes: tuple[float, float]
    decided: tuple[float, float]
    repeats: int = 1


class RateComparison(NamedTuple):
    rates: tuple[float | None, float | None]
    """Each arm's weighted share of `yes` among its decided trials."""
    change: IntervalEstimate | None
    """The second rate less the first. None if an arm was decided in too few sessions to bound it."""


def compare_moment_rates(moments: Sequence[MomentShares], alpha: float = ALPHA) -> RateComparison:
    sessions = {name: index for index, name in enumerate(dict.fromkeys(each.session for each in moments))}
    yes, decided = np.zeros((len(sessions), 2)), np.zeros((len(sessions), 2))
    trials = np.zeros((len(sessions), 1))
    for each in moments:
        trials[sessions[each.session]] += each.repeats
        yes[sessions[each.session]] += np.multiply(each.yes, each.weight)
        decided[sessions[each.session]] += np.multiply(each.decided, each.weight)
    totals = decided.sum(0)
    first, second = (float(own / total) if total else None for own, total in zip(yes.sum(0), totals, strict=True))
    if first is None or second is None:
        return RateComparison((first, second), None)
    shares = decided / totals
    effective = 1 / (shares**2).sum(0).max()
    if effective < _MIN_EFFECTIVE_SESSIONS:
        return RateComparison((first, second), None)
    # Each session's pull on each ratio. A heavy session draws the rate to itself, which the divisor makes up for.
    pulls = (yes - decided * (first, second)) / totals / np.sqrt(1 - shares)
    parts, value = pulls[:, 1] - pulls[:, 0], np.array(second - first)
    # More trials steady a session, but tell nothing of those that were not drawn, so they lower the floor slowly.
    floor = UNSEEN_CHANGES * (shares**3 / np.sqrt(np.minimum(trials, _MAX_STEADYING_TRIALS))).sum(0).max()
    low, high = bound_skewed_rate(value, parts, (parts**2).sum(), np.maximum(effective - 1, 1), floor, alpha)
    return RateComparison((first, second), IntervalEstimate(value, np.maximum(low, -1), np.minimum(high, 1)))
