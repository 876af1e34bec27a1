"""Percentile bootstraps. Seeded and drawn over sorted data, so that the order of rows and arms changes nothing."""

from functools import lru_cache

import numpy as np

from heeded.stats.cells import Floats, Indices, off_stratum_mean, sum_by_stratum
from heeded.stats.distributions import normal_critical

_DRAWS = 2000
_MOST_RESAMPLED = 1000
"""Past this many tasks the resampled mean is as good as normal, and drawing it takes seconds."""


def over_tasks(each: Floats, strata: Indices, alpha: float) -> tuple[Floats, Floats]:
    """Resample tasks within each stratum. Every dataset gets the same draws."""
    if len(strata) > _MOST_RESAMPLED:
        return _normal_limit(each, strata, alpha)
    means = each[..., np.argsort(strata, kind="stable")] @ _resamples(tuple(np.bincount(strata).tolist()))
    low, high = np.quantile(means, [alpha / 2, 1 - alpha / 2], axis=-1)
    return low, high


@lru_cache(maxsize=1)
def _resamples(sizes: tuple[int, ...]) -> Floats:
    """Each task's weight in each draw, stratum after stratum. Kept, since a simulation asks for it again and again."""
    chance, parts = np.random.default_rng(0), []
    for size in sizes:
        picks = chance.integers(size, size=(_DRAWS, size)) + size * np.arange(_DRAWS)[:, None]
        counts = np.bincount(picks.ravel(), minlength=_DRAWS * size).reshape(_DRAWS, size)
        parts.append(counts.T / (size * len(sizes)))
    return np.concatenate(parts)


def _normal_limit(each: Floats, strata: Indices, alpha: float) -> tuple[Floats, Floats]:
    sizes = np.bincount(strata)
    value = (sum_by_stratum(each, strata) / sizes).mean(-1)
    error = np.sqrt(((off_stratum_mean(each, strata) / (len(sizes) * sizes[strata])) ** 2).sum(-1))
    half = normal_critical(alpha) * error
    return value - half, value + half


def log_ratio_of_medians(control: Floats, treatment: Floats, alpha: float) -> tuple[float, float]:
    """Resample each arm's trials. A resampled median of zero leaves that side unbounded."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.concatenate(
            [np.log(_medians(treatment, seed)) - np.log(_medians(control, 1 - seed)) for seed in (0, 1)]
        )
    ratios = np.sort(np.where(np.isnan(ratios), 0, ratios))
    tail = int(len(ratios) * alpha / 2)
    return float(ratios[tail]), float(ratios[-1 - tail])


def _medians(values: Floats, seed: int) -> Floats:
    """Draws a resample's middle ranks directly, so that the cost does not grow with the number of trials."""
    chance, count = np.random.default_rng(seed), len(values)
    middle = (count + 1) // 2
    lower = chance.beta(middle, count + 1 - middle, _DRAWS)
    upper = lower if count % 2 else lower + (1 - lower) * chance.beta(1, count - middle, _DRAWS)
    ranks = np.minimum((np.stack([lower, upper]) * count).astype(np.intp), count - 1)
    medians: Floats = np.sort(values)[ranks].mean(0)
    return medians
