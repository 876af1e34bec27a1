"""Mann and Whitney's rank test."""

import math

import numpy as np

from heeded.stats.cells import Floats

_EXACT_UP_TO = 50


def mann_whitney(control: Floats, treatment: Floats) -> float:
    """The two-sided p-value: exact for small samples without ties, otherwise normal, corrected for ties and steps."""
    m, n = len(control), len(treatment)
    _, index, tied = np.unique(np.concatenate([control, treatment]), return_inverse=True, return_counts=True)
    if len(tied) == 1:
        return 1.0
    wins = float((np.cumsum(tied) - (tied - 1) / 2)[index[:m]].sum()) - m * (m + 1) / 2
    fewer, total = min(wins, m * n - wins), m + n
    if len(tied) == total and max(m, n) <= _EXACT_UP_TO:
        return min(2 * _orders_up_to(int(fewer), m, n) / math.comb(total, m), 1.0)
    variance = m * n / 12 * (total + 1 - float((tied**3.0 - tied).sum()) / (total * (total - 1)))
    return min(math.erfc((m * n / 2 - fewer - 0.5) / math.sqrt(2 * variance)), 1.0)


def _orders_up_to(wins: int, m: int, n: int) -> int:
    """How many orders of the two samples give at most so many wins: a Gaussian binomial's first coefficients."""
    orders = [1] + [0] * wins
    for size in range(1, m + 1):
        for place in range(wins, n + size - 1, -1):
            orders[place] -= orders[place - n - size]
        for place in range(size, wins + 1):
            orders[place] += orders[place - size]
    return sum(orders)
