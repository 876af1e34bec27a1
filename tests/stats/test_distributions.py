"""The distributions and the rank test, held against scipy's."""

import math

import numpy as np
import pytest
from scipy import special, stats

from heeded.stats import numerics
from heeded.stats.numerics import compute_mann_whitney_p

ALPHAS = [0.999, 0.5, 0.2, 0.05, 0.025, 0.05 / 99, 1e-6, 1e-10]


@pytest.mark.parametrize("alpha", ALPHAS)
def test_students_critical_value_leaves_alpha_outside(alpha):
    chance = np.random.default_rng(0)
    freedoms = np.concatenate([np.arange(1, 600.0), np.exp(chance.uniform(math.log(0.1), math.log(1e9), 1500))])
    found = numerics.compute_critical_t_array(freedoms, alpha)
    np.testing.assert_allclose(2 * special.stdtr(freedoms, -found), alpha, rtol=1e-9)


@pytest.mark.parametrize("alpha", [0.05, 0.05 / 99])
def test_students_critical_value_agrees_with_scipys_quantile(alpha):
    freedoms = np.round(np.geomspace(0.5, 1e6, 400), 2)
    expected = -special.stdtrit(freedoms, alpha / 2)
    np.testing.assert_allclose(numerics.compute_critical_t_array(freedoms, alpha), expected, rtol=1e-9)


@pytest.mark.parametrize("alpha", ALPHAS)
def test_one_and_two_degrees_of_freedom_have_closed_forms(alpha):
    assert numerics.compute_critical_t(1, alpha) == pytest.approx(1 / math.tan(math.pi * alpha / 2), rel=1e-11)
    second = (1 - alpha) * math.sqrt(2 / (alpha * (2 - alpha)))
    assert numerics.compute_critical_t(2, alpha) == pytest.approx(second, rel=1e-11)


def test_the_ends_of_the_freedoms():
    assert 2 * special.stdtr(0.01, -numerics.compute_critical_t(0.01, 0.05)) == pytest.approx(0.05, rel=1e-9)
    assert numerics.compute_critical_t(1e-4, 0.05) == math.inf
    assert numerics.compute_critical_t(math.inf, 0.05) == numerics.compute_critical_z(0.05)
    assert np.isnan(numerics.compute_critical_t_array(np.array([0, -1, math.nan]), 0.05)).all()


@pytest.mark.filterwarnings("error")
def test_normal_and_logistic_agree_with_scipy_into_the_tails():
    values = np.append(np.random.default_rng(1).uniform(-30, 30, 2000), [-np.inf, -800, 0, 800, np.inf])
    np.testing.assert_allclose(numerics.compute_normal_cdf(values), special.ndtr(values), rtol=1e-11)
    np.testing.assert_allclose(numerics.apply_logistic(values), special.expit(values), rtol=1e-13)
    chances = np.geomspace(1e-200, 0.999, 500)
    np.testing.assert_allclose(numerics.compute_normal_quantiles(chances), special.ndtri(chances), rtol=1e-13)


@pytest.mark.parametrize("decimals", [12, 1, 0], ids=["untied", "some ties", "mostly ties"])
def test_the_rank_test_agrees_with_scipy(decimals):
    chance = np.random.default_rng(decimals)
    for m, n in [(1, 1), (1, 9), (50, 50), (51, 2), (3000, 2000), *chance.integers(2, 30, (40, 2))]:
        control, treatment = (chance.normal(chance.uniform(0, 1.5), 1, size).round(decimals) for size in (m, n))
        distinct = len({*control, *treatment})
        method = "exact" if distinct == m + n and max(m, n) <= 50 else "asymptotic"
        expected = stats.mannwhitneyu(treatment, control, method=method).pvalue if distinct > 1 else 1
        assert compute_mann_whitney_p(control, treatment) == pytest.approx(expected, rel=1e-9, abs=1e-300)


def test_the_rank_test_at_its_ends():
    assert compute_mann_whitney_p(np.full(3, 2.0), np.full(4, 2.0)) == 1
    assert compute_mann_whitney_p(np.arange(50.0), np.arange(50.0) + 50) == pytest.approx(
        2 / math.comb(100, 50), abs=0, rel=1e-12
    )
