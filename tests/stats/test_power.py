import math

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import expit
from scipy.stats import nct, t

from heeded.stats import power_model
from heeded.stats.analysis import analyze
from heeded.stats.power import (
    ROUGH_ERROR,
    DesignSearch,
    _build_study_sampler,
    compute_detectable_change,
    simulate_power,
)
from heeded.stats.power_model import apply_pilot, fit_pilot, require_pilot_variation
from heeded.stats.records import AnalysisPlan, DesignPrices, PowerAssumptions, TrialData
from heeded.util.errors import HeededError

RATE = PowerAssumptions(baseline=0.4, effect=0.2, min_effect=0.1)
COST = PowerAssumptions(metric_type="amount", variation=0.3, effect=-0.15, min_effect=0.02, lower_is_better=True)
PLAN = AnalysisPlan(metric="y", control="off", min_effect=0.1)


def rough(truth, tasks=30, repeats=3, **changes):
    return simulate_power(replace(truth, **changes), tasks, repeats, error=ROUGH_ERROR).power


def table(strata=None, **arms):
    """From each arm's values by task and repeat."""
    rows = [(task, arm, v) for arm, tasks in arms.items() for task, values in enumerate(tasks) for v in values]
    return TrialData(
        task=[f"t{row[0]:04}" for row in rows],
        arm=[row[1] for row in rows],
        metrics={"y": [float(row[2]) for row in rows]},
        stratum=None if strata is None else [f"s{strata[row[0]]}" for row in rows],
    )


@pytest.mark.parametrize(("lift", "published"), [(0.1, 0.30), (0.15, 0.55), (0.2, 0.78), (0.25, 0.93), (0.3, 0.98)])
def test_the_published_power(lift, published):
    truth = replace(RATE, effect=lift, method="bootstrap", strata=(1,) * 4)
    assert simulate_power(truth, 30, 3, error=0.005).power == pytest.approx(published, abs=0.06)


@pytest.mark.parametrize(
    ("mean", "sd", "found"), [(0.204, 0.038, 24), (19.4, 5.42, 36), (1046, 262, 32), (218.5, 298.2, 175)]
)
def test_the_published_detectable_changes(mean, sd, found):
    assert round(100 * compute_detectable_change(sd / mean, 10)) == found
    assert compute_detectable_change(sd / mean, 10, arms=3) > compute_detectable_change(sd / mean, 10)


@pytest.mark.parametrize("method", ["t", "bootstrap"])
@pytest.mark.parametrize("scope", ["general", "fixed"])
@pytest.mark.parametrize(("base", "tasks"), [(RATE, 9), (COST, 9), (COST, 1)], ids=["rate", "amount", "one task"])
def test_a_simulated_study_gets_the_interval_that_analyze_gives_its_rows(base, tasks, scope, method):
    truth = replace(base, scope=scope, method=method, arms=3, effect_spread=0.3, strata=(2, 1)[:tasks], seed=7)
    strata, chance = power_model.assign_strata(tasks, truth.strata), np.random.default_rng([7, tasks, 4])
    if base is RATE:
        cells = power_model.build_rate_sampler(truth, strata, 4, chance)(1)
        off, on = (np.arange(4) < np.round(4 * arm.mean[0])[:, None] for arm in cells)
    else:
        off, on = (arm[0] for arm in power_model.draw_amounts(truth, strata, 4, 1, chance))
    plan = replace(PLAN, scope=scope, method=method)
    effect = analyze(table(strata, off=off, on=on, other=on), plan).comparisons[0].effect
    assert np.ravel(_build_study_sampler(truth, tasks, 4)(1)) == pytest.approx([effect.estimate, *effect.interval])


def test_single_log_normal_trials_have_the_power_of_a_paired_t_test():
    spread = math.sqrt(2 * math.log1p(0.3**2) + 0.2**2)
    exact = nct.sf(t.ppf(0.975, 39), 39, -math.log(0.85) / spread * math.sqrt(40))
    assert simulate_power(replace(COST, effect_spread=0.2), 40, 1).power == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_the_supposed_baseline_and_effect_are_the_true_means_at_any_spread(seed):
    chance = np.random.default_rng(seed)
    before, after = chance.choice([0, 0.02, 0.4, 0.9, 1], 2, replace=False)
    spreads = chance.uniform(0, 10, 2)
    means = [arm.mean() for arm in power_model.build_population(before, after - before, *spreads)]
    assert means == pytest.approx([before, after], abs=1e-5)


def test_uneven_effects_cost_power_in_the_general_scope_alone():
    assert rough(RATE, 10, 20, effect_spread=2) < rough(RATE, 10, 20) - 0.3
    assert rough(RATE, 10, 20, effect_spread=2, scope="fixed") > 0.95


def test_more_arms_and_lopsided_strata_cost_power():
    even = rough(RATE)
    assert even >= 0.7
    assert rough(RATE, arms=5) < even - 0.1
    assert rough(RATE, strata=(9, 1)) < even - 0.2


def test_power_follows_the_direction_of_the_effect():
    assert rough(RATE, effect=0) < 0.05
    saving = replace(RATE, baseline=0.6, effect=-0.2)
    assert (saving.target_verdict, replace(saving, lower_is_better=True).target_verdict) == ("harms", "helps")
    assert rough(saving, lower_is_better=True) == pytest.approx(rough(RATE), abs=0.06)


def test_the_seed_settles_the_answer():
    assert rough(RATE) == rough(RATE) != rough(RATE, seed=1)


def test_the_cheapest_design_is_enough_and_follows_the_prices():
    designs = DesignSearch(RATE, DesignPrices(trial=1))
    best = designs.find_cheapest()
    assert best.power >= 0.8 > simulate_power(RATE, int(best.tasks * 0.9), best.repeats).power
    assert best.cost == best.tasks * best.repeats * 2
    dear_tasks = DesignSearch(RATE, DesignPrices(trial=1, task=50)).find_cheapest()
    assert dear_tasks.power >= 0.8 and dear_tasks.tasks < best.tasks / 3
    assert DesignSearch(RATE, DesignPrices(), most_tasks=12).find_cheapest().tasks <= 12
    assert DesignSearch(replace(RATE, effect_spread=3), DesignPrices(), most_tasks=5).find_cheapest() is None


def test_no_design_is_recommended_for_the_bootstraps_narrow_intervals():
    truth = replace(RATE, effect=0.4, method="bootstrap", strata=(1,) * 5)
    assert DesignSearch(truth, DesignPrices(), most_tasks=24).find_cheapest() is None


def test_a_large_pilot_gives_back_what_made_it():
    chance = np.random.default_rng(3)
    logits = chance.normal(-0.5, 1.5, (1000, 1))
    off, on = (chance.random((1000, 8)) < expit(x) for x in (logits, logits + chance.normal(0.5, 1, (1000, 1))))
    pilot = fit_pilot(table(off=off, on=on), PLAN)
    assert (pilot.mean, pilot.missing, pilot.repeats) == (pytest.approx(off.mean()), 0, 8)
    assert (pilot.task_spread, pilot.effect_spread) == pytest.approx((1.5, 1), abs=0.2)
    off, on = np.exp(logits + chance.normal(0, 0.25, (2, 1000, 8)))
    pilot = fit_pilot(table(off=off, on=on * chance.lognormal(0, 0.3, (1000, 1))), PLAN)
    assert (pilot.variation, pilot.effect_spread) == pytest.approx((0.25, 0.3), abs=0.03)


def test_a_pilot_without_repeats_leaves_the_spreads_unknown():
    pilot = fit_pilot(table(off=[[1], [0], [0]], on=[[1], [1], [0]]), PLAN)
    assert (pilot.task_spread, pilot.effect_spread) == (None, None)


@pytest.mark.parametrize(
    ("off", "planned"),
    [([[2, 3, math.nan], [4, 5, 6]], None), ([[2, 3], [4, 5]], None), ([[2, 3, 4], []], None), ([[2, 3, 4]] * 2, 4)],
    ids=["unmeasured", "shorter than the other arm", "a task is absent", "fewer than planned"],
)
def test_no_threshold_comes_from_a_partial_arm(off, planned):
    with pytest.raises(HeededError, match="partial"):
        require_pilot_variation(fit_pilot(table(off=off, on=[[2, 3, 4]] * 2), PLAN, planned))


def test_a_replaced_trial_completes_an_arm_whose_plan_is_stated():
    assert require_pilot_variation(fit_pilot(table(off=[[2, math.nan, 4, 6]]), PLAN, 3)) == pytest.approx(0.5)
    with pytest.raises(HeededError, match="noise is unknown"):
        require_pilot_variation(fit_pilot(table(off=[[2, 2]]), PLAN))


def test_a_pilot_supplies_the_baseline_and_the_spread():
    unknown = replace(RATE, baseline=None)
    uneven = table(off=[[0] * 6] * 3 + [[1] * 6] * 3, on=[[1] * 6] * 5 + [[0] * 6])
    assert simulate_power(apply_pilot(unknown, fit_pilot(uneven, PLAN)), 30, 3).power < 0.5
    with pytest.raises(HeededError, match="Give a baseline"):
        simulate_power(unknown, 30, 3)


@pytest.mark.parametrize("scope", ["general", "fixed"])
def test_cells_from_a_pool_give_the_power_of_trials_drawn_afresh(monkeypatch, scope):
    truth = replace(COST, variation=1.0, effect_spread=0.2, scope=scope)
    pooled = simulate_power(truth, 50, 10).power
    monkeypatch.setattr(power_model, "_POOLED_FROM_TASKS", 51)
    assert 0.3 < pooled < 0.9
    assert pooled == pytest.approx(simulate_power(truth, 50, 10).power, abs=0.025)
