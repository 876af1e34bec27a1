"""The numerical methods behind the intervals: distributions, the Mann-Whitney test and percentile bootstraps.

scipy has them too, but takes 125 MB, so it is only the reference in the tests. Bootstraps are seeded and drawn over
sorted data, so that the order of rows and arms changes nothing.
"""

import math
from functools import lru_cache
from itertools import count
from statistics import NormalDist

import numpy as np

from heeded.stats.tables import FloatArray, IndexArray, subtract_stratum_means, sum_by_stratum

_PRECISION = 1e-14
_LARGEST_EXPONENT = 709


def compute_normal_cdf(values: FloatArray) -> FloatArray:
    return np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in values.tolist()])


def compute_normal_quantiles(chances: FloatArray) -> FloatArray:
    return np.array(list(map(NormalDist().inv_cdf, chances.tolist())))


def compute_critical_z(alpha: float) -> float:
    """Return the two-sided critical value of the standard normal distribution at level `alpha`."""
    return -NormalDist().inv_cdf(alpha / 2)


def apply_logistic(logits: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        rates: FloatArray = 1 / (1 + np.exp(-logits))
    return rates


def compute_critical_t_array(freedoms: FloatArray, alpha: float) -> FloatArray:
    return np.array([compute_critical_t(freedom, alpha) for freedom in freedoms.tolist()])


@lru_cache(maxsize=65536)  # A simulation meets the same degrees of freedom again and again.
def compute_critical_t(freedom: float, alpha: float) -> float:
    """Return the two-sided critical value of Student's t at level `alpha`, or NaN without any degrees of freedom."""
    if not freedom > 0:
        return math.nan
    z = compute_critical_z(alpha)
    if freedom > 100 * (1 + z * z):
        return _expand_cornish_fisher(z, freedom)
    # The tail's logarithm is concave in log t, so Newton's method converges from any start.
    log_t, step = math.log(_expand_cornish_fisher(z, max(freedom, 2))), math.inf
    while abs(step) > 1e-7:
        log_tail, fall = _compute_log_tail(log_t, freedom)
        step = (log_tail - math.log(alpha)) / fall
        log_t += step
        if log_t > _LARGEST_EXPONENT:
            return math.inf
    return math.exp(log_t)


def _expand_cornish_fisher(z: float, freedom: float) -> float:
    """Approximate Student's quantile by a series in 1 / freedom around the normal quantile."""
    s = z * z
    first = (s + 1) / 4
    second = ((5 * s + 16) * s + 3) / 96
    third = (((3 * s + 19) * s + 17) * s - 15) / 384
    fourth = ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160
    return z * (1 + (first + (second + (third + fourth / freedom) / freedom) / freedom) / freedom)


def _compute_log_tail(log_t: float, freedom: float) -> tuple[float, float]:
    """Return log P(abs(T) > t), and how fast it falls with log t.

    It works in logarithms, since t is huge when the degrees of freedom are tiny.
    """
    a, log_odds = freedom / 2, 2 * log_t - math.log(freedom)
    log_x = -max(log_odds, 0) - math.log1p(math.exp(-abs(log_odds)))  # x = freedom / (freedom + t²)
    log_front = a * log_x + (log_odds + log_x) / 2 + math.lgamma(a + 0.5) - math.lgamma(a) - math.lgamma(0.5)
    if math.exp(log_x) < (a + 1) / (a + 2.5):
        log_tail = log_front + math.log(_evaluate_beta_fraction(a, 0.5, math.exp(log_x)) / a)
    else:
        log_tail = math.log1p(-2 * math.exp(log_front) * _evaluate_beta_fraction(0.5, a, math.exp(log_odds + log_x)))
    return log_tail, 2 * math.exp(log_front - log_tail)


def _evaluate_beta_fraction(a: float, b: float, x: float) -> float:
    """Evaluate the continued fraction of the incomplete beta function, by Lentz's method."""
    above, below = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    value = below
    for m in count(1):
        middle = a + 2 * m
        for term in (m * (b - m) * x / (middle - 1) / middle, -(a + m) * (a + b + m) * x / middle / (middle + 1)):
            above, below = 1 + term / above, 1 / (1 + term * below)
            value *= above * below
        if abs(above * below - 1) < _PRECISION:
            break
    return value


_EXACT_UP_TO = 50


def compute_mann_whitney_p(control: FloatArray, treatment: FloatArray) -> float:
    """Return the two-sided p-value of the Mann-Whitney test.

    It is exact for small samples without ties. Otherwise it uses the normal approximation, corrected for ties and
    continuity.
    """
    m, n = len(control), len(treatment)
    _, index, tied = np.unique(np.concatenate([control, treatment]), return_inverse=True, return_counts=True)
    if len(tied) == 1:
        return 1.0
    wins = float((np.cumsum(tied) - (tied - 1) / 2)[index[:m]].sum()) - m * (m + 1) / 2
    fewer, total = min(wins, m * n - wins), m + n
    if len(tied) == total and max(m, n) <= _EXACT_UP_TO:
        return min(2 * _count_orderings(int(fewer), m, n) / math.comb(total, m), 1.0)
    variance = m * n / 12 * (total + 1 - float((tied**3.0 - tied).sum()) / (total * (total - 1)))
    return min(math.erfc((m * n / 2 - fewer - 0.5) / math.sqrt(2 * variance)), 1.0)


def _count_orderings(wins: int, m: int, n: int) -> int:
    """Count the orderings of the two samples that give at most `wins` wins, by summing the first coefficients of a
    Gaussian binomial.
    """
    orders = [1] + [0] * wins
    for size in range(1, m + 1):
        for place in range(wins, n + size - 1, -1):
            orders[place] -= orders[place - n - size]
        for place in range(size, wins + 1):
            orders[place] += orders[place - size]
    return sum(orders)


_DRAWS = 2000
_MAX_RESAMPLED_TASKS = 1000
"""With more tasks than this, the resampled mean is practically normal, and drawing it takes seconds."""


def bootstrap_tasks(differences: FloatArray, strata: IndexArray, alpha: float) -> tuple[FloatArray, FloatArray]:
    """Return a percentile interval for the mean by resampling tasks within each stratum.

    Every dataset gets the same draws.
    """
    if len(strata) > _MAX_RESAMPLED_TASKS:
        return _approximate_bootstrap(differences, strata, alpha)
    means = differences[..., np.argsort(strata, kind="stable")] @ _draw_task_weights(
        tuple(np.bincount(strata).tolist())
    )
    low, high = np.quantile(means, [alpha / 2, 1 - alpha / 2], axis=-1)
    return low, high


@lru_cache(maxsize=1)
def _draw_task_weights(sizes: tuple[int, ...]) -> FloatArray:
    """Return each task's weight in each draw, stratum by stratum.

    It is cached because a simulation asks for it repeatedly.
    """
    rng, parts = np.random.default_rng(0), []
    for size in sizes:
        picks = rng.integers(size, size=(_DRAWS, size)) + size * np.arange(_DRAWS)[:, None]
        counts = np.bincount(picks.ravel(), minlength=_DRAWS * size).reshape(_DRAWS, size)
        parts.append(counts.T / (size * len(sizes)))
    return np.concatenate(parts)


def _approximate_bootstrap(differences: FloatArray, strata: IndexArray, alpha: float) -> tuple[FloatArray, FloatArray]:
    sizes = np.bincount(strata)
    value = (sum_by_stratum(differences, strata) / sizes).mean(-1)
    error = np.sqrt(((subtract_stratum_means(differences, strata) / (len(sizes) * sizes[strata])) ** 2).sum(-1))
    half = compute_critical_z(alpha) * error
    return value - half, value + half


def bootstrap_log_median_ratio(control: FloatArray, treatment: FloatArray, alpha: float) -> tuple[float, float]:
    """Return an interval for the log ratio of medians by resampling each arm's trials.

    A resampled median of zero leaves that side unbounded.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.concatenate(
            [np.log(_draw_medians(treatment, seed)) - np.log(_draw_medians(control, 1 - seed)) for seed in (0, 1)]
        )
    ratios = np.sort(np.where(np.isnan(ratios), 0, ratios))
    tail = int(len(ratios) * alpha / 2)
    return float(ratios[tail]), float(ratios[-1 - tail])


def _draw_medians(values: FloatArray, seed: int) -> FloatArray:
    """Draw resampled medians.

    The middle ranks are drawn directly, so that the cost does not grow with the number of trials.
    """
    rng, count = np.random.default_rng(seed), len(values)
    middle = (count + 1) // 2
    lower = rng.beta(middle, count + 1 - middle, _DRAWS)
    upper = lower if count % 2 else lower + (1 - lower) * rng.beta(1, count - middle, _DRAWS)
    ranks = np.minimum((np.stack([lower, upper]) * count).astype(np.intp), count - 1)
    medians: FloatArray = np.sort(values)[ranks].mean(0)
    return medians
