from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from heeded.stats.rates import compute_wilson_interval, pass_at_k, pass_hat_k

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def test_wilson_gives_the_published_intervals():
    assert compute_wilson_interval(8, 11) == pytest.approx((0.434, 0.903), abs=0.001)
    assert compute_wilson_interval(5, 5) == (pytest.approx(0.566, abs=0.001), 1)
    assert compute_wilson_interval(0, 5) == (0, pytest.approx(0.434, abs=0.001))


@quick
@given(st.integers(0, 500), st.integers(1, 500), st.sampled_from([0.8, 0.95, 0.99]))
def test_wilson_agrees_with_scipy(passes, failures, confidence):
    expected = binomtest(passes, passes + failures).proportion_ci(confidence, method="wilson")
    assert compute_wilson_interval(passes, passes + failures, confidence) == pytest.approx(tuple(expected))


@quick
@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=7), min_size=1, max_size=5), st.integers(1, 3))
def test_both_chances_equal_a_count_over_every_choice_of_k_trials(tasks, k):
    counts = [(sum(task), len(task)) for task in tasks]
    for chance, rule in ((pass_at_k, any), (pass_hat_k, all)):
        assert chance(counts, k) == pytest.approx(fmean(fmean(map(rule, combinations(t, k))) for t in tasks))


def test_both_chances_are_unbiased():
    weights = binom.pmf(range(7), 6, 0.3)
    assert sum(w * pass_hat_k([(n, 6)], 3) for n, w in enumerate(weights)) == pytest.approx(0.3**3)
    assert sum(w * pass_at_k([(n, 6)], 3) for n, w in enumerate(weights)) == pytest.approx(1 - 0.7**3)


def test_too_few_trials_give_unknown_and_many_do_not_overflow():
    assert compute_wilson_interval(0, 0) is None
    assert pass_at_k([], 1) is None
    assert pass_hat_k([(3, 3), (2, 2)], 3) is None
    assert pass_hat_k([(4999, 5000)], 2500) == pytest.approx(0.5)


def test_impossible_counts_are_refused():
    for call in (
        lambda: compute_wilson_interval(6, 5),
        lambda: pass_at_k([(6, 5)], 1),
        lambda: pass_hat_k([(1, 5)], 0),
    ):
        with pytest.raises(ValueError):
            call()
