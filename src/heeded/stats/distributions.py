"""The few distributions that the intervals need. scipy has them, at 125 MB; the tests hold these against it."""

import math
from functools import lru_cache
from itertools import count
from statistics import NormalDist

import numpy as np

from heeded.stats.cells import Floats

_PRECISION = 1e-14
_LARGEST_EXPONENT = 709


def normal_below(values: Floats) -> Floats:
    return np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in values.tolist()])


def normal_quantiles(chances: Floats) -> Floats:
    return np.array(list(map(NormalDist().inv_cdf, chances.tolist())))


def normal_critical(alpha: float) -> float:
    """A standard normal variable lies further than this from zero with chance `alpha`."""
    return -NormalDist().inv_cdf(alpha / 2)


def logistic(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        rates: Floats = 1 / (1 + np.exp(-logits))
    return rates


def student_criticals(freedoms: Floats, alpha: float) -> Floats:
    return np.array([student_critical(freedom, alpha) for freedom in freedoms.tolist()])


@lru_cache(maxsize=65536)  # A simulation meets the same degrees of freedom again and again.
def student_critical(freedom: float, alpha: float) -> float:
    """Student's t lies further than this from zero with chance `alpha`. NaN without any freedom."""
    if not freedom > 0:
        return math.nan
    z = normal_critical(alpha)
    if freedom > 100 * (1 + z * z):
        return _cornish_fisher(z, freedom)
    # The tail's logarithm is concave in log t, so Newton's method converges from any start.
    log_t, step = math.log(_cornish_fisher(z, max(freedom, 2))), math.inf
    while abs(step) > 1e-7:
        log_tail, fall = _log_tail(log_t, freedom)
        step = (log_tail - math.log(alpha)) / fall
        log_t += step
        if log_t > _LARGEST_EXPONENT:
            return math.inf
    return math.exp(log_t)


def _cornish_fisher(z: float, freedom: float) -> float:
    """Student's quantile as a series in 1 / freedom around the normal one."""
    s = z * z
    first = (s + 1) / 4
    second = ((5 * s + 16) * s + 3) / 96
    third = (((3 * s + 19) * s + 17) * s - 15) / 384
    fourth = ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160
    return z * (1 + (first + (second + (third + fourth / freedom) / freedom) / freedom) / freedom)


def _log_tail(log_t: float, freedom: float) -> tuple[float, float]:
    """log P(|T| > t), and how fast it falls with log t. In logarithms, since t is vast when freedom is tiny."""
    a, log_odds = freedom / 2, 2 * log_t - math.log(freedom)
    log_x = -max(log_odds, 0) - math.log1p(math.exp(-abs(log_odds)))  # x = freedom / (freedom + t²)
    log_front = a * log_x + (log_odds + log_x) / 2 + math.lgamma(a + 0.5) - math.lgamma(a) - math.lgamma(0.5)
    if math.exp(log_x) < (a + 1) / (a + 2.5):
        log_tail = log_front + math.log(_beta_fraction(a, 0.5, math.exp(log_x)) / a)
    else:
        log_tail = math.log1p(-2 * math.exp(log_front) * _beta_fraction(0.5, a, math.exp(log_odds + log_x)))
    return log_tail, 2 * math.exp(log_front - log_tail)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function, by Lentz's method."""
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
