"""Statistics for one arm's pass rate: its Wilson interval, pass@k and pass^k."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import comb, sqrt
from statistics import NormalDist


def compute_wilson_interval(passes: float, trials: float, confidence: float = 0.95) -> tuple[float, float] | None:
    """Return the Wilson score interval for independent trials, or None if there are no trials."""
    _validate_counts(passes, trials)
    if not trials:
        return None
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (passes + z * z / 2) / (trials + z * z)
    half = z * sqrt(passes * (trials - passes) / trials + z * z / 4) / (trials + z * z)
    return (centre - half if passes else 0.0, centre + half if passes < trials else 1.0)


def compute_clustered_interval(passes: int, sizes: Sequence[int]) -> tuple[float, float]:
    """Return a 95% interval for a share of trials that come in clusters of these sizes, such as sessions' turns.

    It is the Wilson interval at Kish's effective size, which holds even if a cluster's trials always agree.
    """
    trials = sum(sizes)
    effective = trials * trials / sum(size * size for size in sizes)
    return compute_wilson_interval(passes / trials * effective, effective) or (0.0, 1.0)


def pass_at_k(tasks: Iterable[tuple[int, int]], k: int) -> float | None:
    """Return pass@k: the chance that at least one of k trials of a task passes.

    `tasks` holds (passes, trials) for each task.
    """
    all_fail = pass_hat_k(((trials - passes, trials) for passes, trials in tasks), k)
    return None if all_fail is None else 1 - all_fail


def pass_hat_k(tasks: Iterable[tuple[int, int]], k: int) -> float | None:
    """Return pass^k: an unbiased estimate of the chance that all k trials of a task pass, with every task weighted
    equally.

    Return None if a task has fewer than k trials, since leaving it out would describe a different set of tasks.
    """
    if k < 1:
        raise ValueError(f"k is {k}, and must be at least 1")
    alike = Counter(tasks)
    for passes, trials in alike:
        _validate_counts(passes, trials)
    if not alike or any(trials < k for _, trials in alike):
        return None
    return sum(n * (comb(passes, k) / comb(trials, k)) for (passes, trials), n in alike.items()) / alike.total()


def _validate_counts(passes: float, trials: float) -> None:
    if not 0 <= passes <= trials:
        raise ValueError(f"{passes} of {trials} is not a count of trials")
