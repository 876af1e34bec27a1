import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import ttest_rel
from support.trials import UNMEASURED, compare, passes, plan, table

from heeded.stats.analysis import analyze
from heeded.stats.intervals import IntervalEstimate, decide_verdict
from heeded.stats.records import GuardrailLimit
from heeded.util.errors import HeededError

LOW, HIGH = [passes(2, 10)] * 12, [passes(8, 10)] * 12


@pytest.mark.parametrize(
    ("value", "low", "high", "verdict"),
    [
        (0, -0.1, 0.1, "no_effect"),
        (-0.05, -0.09, -0.01, "no_effect"),
        (0.05, 0.01, 0.09, "no_effect"),
        (-0.06, -0.11, -0.01, "harms"),
        (0.3 - 0.2, 0.01, 0.2, "helps"),
        (0.09, 0.01, 0.2, "inconclusive"),
        (0.2, 0, 0.4, "inconclusive"),
    ],
)
def test_the_first_matching_verdict_wins(value, low, high, verdict):
    assert decide_verdict(IntervalEstimate(*np.array([value, low, high])), 0.1) == verdict
    assert decide_verdict(IntervalEstimate(*-np.array([value, high, low])), 0.1, lower_is_better=True) == verdict


@pytest.mark.parametrize(
    ("cost", "tolerance", "verdict"),
    [
        ([3.0] * 10, 0.2, "harms"),
        ([3.0] * 10, 0.6, "helps"),
        ([1.0] * 10, 0.2, "helps"),
        ([UNMEASURED] * 10, 0.2, "helps"),
    ],
)
def test_a_guardrail_overrules_only_past_its_tolerance(cost, tolerance, verdict):
    trials = table({"off": LOW, "on": HIGH}, cost=[[[2.0] * 10] * 12, [cost] * 12])
    guarded = plan(guardrails=(GuardrailLimit(metric="cost", tolerance=tolerance, lower_is_better=True),))
    (found,) = analyze(trials, guarded).comparisons
    assert found.verdict == verdict
    assert found.guardrails[0].breached is (None if np.isnan(cost[0]) else verdict == "harms")
    void = analyze(trials, guarded, void=True)
    assert (void.comparisons[0].verdict, void.comparisons[0].effect.estimate, void.arms["on"].mean) == (
        "void",
        None,
        None,
    )


def test_a_guardrail_that_may_be_noise_is_not_breached():
    trials = table({"off": [[0], [0], [0]], "on": [[1], [1], [1]]}, cost=[[[2.0], [2.0], [2.0]], [[1.0], [4.0], [9.0]]])
    guarded = plan(guardrails=(GuardrailLimit(metric="cost", tolerance=0.1, lower_is_better=True),))
    (check,) = analyze(trials, guarded).comparisons[0].guardrails
    assert (check.effect.estimate > 0.1, check.breached) == (True, False)


def test_strata_weigh_equally_and_an_empty_one_leaves_no_estimate():
    off, strata = [passes(0, 4)] * 4, ["big"] * 3 + ["small"]
    trials = table({"off": off, "on": [*off[:3], passes(4, 4)]}, strata)
    assert analyze(trials, plan()).comparisons[0].effect.estimate == 0.5
    unmeasured = table({"off": off, "on": [*off[:3], [UNMEASURED]]}, strata)
    for rows, planned, empty in ((trials, ("absent",), "absent"), (unmeasured, (), "small")):
        (found,) = analyze(rows, plan(strata=planned)).comparisons
        assert (found.verdict, found.effect.estimate, found.effect.undefined_in) == ("inconclusive", None, (empty,))


def test_several_arms_share_the_error_rate():
    alone = compare(LOW, HIGH).effect
    analysis = analyze(table({"off": LOW, "on": HIGH, "worse": [passes(0, 10)] * 12}), plan())
    assert analysis.confidence == 0.975
    assert [found.verdict for found in analysis.comparisons] == ["helps", "harms"]
    assert analysis.comparisons[0].effect.interval[0] < alone.interval[0]


@pytest.mark.parametrize("method", ["t", "bootstrap"])
@pytest.mark.parametrize(("off", "on"), [(passes(1, 3), passes(2, 3)), ([2.0, 2.0], [3.0, 3.0]), ([1, 1], [1, 1])])
def test_three_identical_differences_leave_an_interval_with_width(off, on, method):
    for decision in compare([off] * 3, [on] * 3, method=method).scopes.values():
        assert np.ptp(decision.effect.interval) > 0.03


def test_amounts_over_tasks_agree_with_a_paired_t_test_of_logarithms():
    off, on = np.random.default_rng(1).lognormal(0, 0.5, (2, 12, 3))
    expected = ttest_rel(np.log(on.mean(1)), np.log(off.mean(1))).confidence_interval()
    assert compare(off.tolist(), on.tolist()).effect.interval == pytest.approx(np.expm1(expected))


def test_the_bootstrap_does_not_jump_where_its_normal_limit_takes_over():
    off, on = np.random.default_rng(2).integers(2, size=(2, 1001, 2)).tolist()
    resampled, limit = (compare(off[:n], on[:n], method="bootstrap").effect.interval for n in (1000, 1001))
    assert resampled == pytest.approx(limit, abs=0.004)


def test_one_task_is_fixed_and_one_cost_in_each_arm_has_no_interval():
    found = compare([passes(1, 10)], [passes(9, 10)])
    assert (found.verdict, list(found.scopes), found.influence) == ("helps", ["fixed"], None)
    found = compare([[2.0]], [[5.0]])
    assert (found.reason, found.effect.estimate, found.effect.interval) == ("too_few_trials", pytest.approx(1.5), None)


@pytest.mark.parametrize(("tasks", "verdict"), [(3, "inconclusive"), (50, "no_effect")])
def test_all_passes_show_no_effect_only_with_enough_tasks(tasks, verdict):
    found = compare([passes(3, 3)] * tasks, [passes(3, 3)] * tasks)
    assert (found.verdict, found.effect.estimate, len(found.ceiling)) == (verdict, 0, tasks)


def test_a_rate_may_start_from_zero():
    assert compare([passes(0, 5)] * 8, [passes(3, 5)] * 8).verdict == "helps"


@pytest.mark.parametrize(
    ("arms", "changes", "cause"),
    [
        ({"off": LOW}, {}, "only one arm"),
        ({"a": LOW, "b": LOW}, {}, "control arm 'off'"),
        ({"off": [], "on": []}, {}, "no trials"),
        ({"off": [[0, 0], [3, 4]], "on": [[2, 3], [3, 4]]}, {}, "zero for an arm in task 't0'"),
        ({"off": [[0, 0, 5]], "on": [[2, 3]]}, {}, "zero for an arm"),
        ({"off": [[-1, 2]], "on": [[2, 3]]}, {}, "negative"),
        ({"off": [[np.inf]], "on": [[2]]}, {}, "infinite"),
        ({"off": [[7]], "on": [[1]]}, {"metric_type": "rate"}, "holds 7"),
        ({"off": LOW, "on": LOW}, {"min_effect": -1}, "minimum effect"),
        ({"off": LOW, "on": LOW}, {"metric": "z"}, "no metric 'z'"),
        ({"off": LOW, "on": LOW}, {"strata": ("web",)}, "strata 'web'"),
    ],
)
def test_what_cannot_be_compared_names_the_cause(arms, changes, cause):
    with pytest.raises(HeededError, match=cause):
        analyze(table(arms), plan(**changes))


def test_an_errored_trial_is_never_scored_and_bounds_the_estimate():
    trials = replace(table({"off": [[0, 1]], "on": [[1, 0]]}), ending=["failed", "passed", "passed", "blocked"])
    analysis = analyze(trials, plan())
    assert (analysis.arms["on"].measured, analysis.arms["on"].unmeasured) == (1, 1)
    assert (analysis.comparisons[0].effect.estimate, analysis.comparisons[0].missing.estimate) == (0.5, (0, 0.5))


def test_failing_early_does_not_look_cheap():
    trials = table(
        {"off": [[4.0] * 4] * 3, "on": [[4.0, 4.0, 1.0, 1.0]] * 3}, passed=[[passes(4, 4)] * 3, [passes(2, 4)] * 3]
    )
    (found,) = analyze(trials, plan(lower_is_better=True)).comparisons
    assert (found.effect.estimate, found.pass_counts_differ) == (0, True)
    assert (found.costs[0].control_per_success, found.costs[0].treatment_per_success) == (4, 5)


def test_the_task_that_carries_a_verdict_is_named():
    found = compare([passes(1, 20)] * 5, [passes(1, 20)] * 4 + [passes(19, 20)], scope="fixed")
    assert (found.verdict, found.influence.verdict_rests_on) == ("helps", ("t4",))
    assert found.influence.estimate_without == 0
    assert found.variance.between == pytest.approx(0.9**2 / 5 - 2 * 0.05 / 20)


def test_as_many_more_tasks_as_asked_for_settle_it():
    off, on = [passes(2, 4)] * 5, [passes(hits, 4) for hits in (1, 2, 3, 4, 4)]
    more = compare(off, on).more_tasks
    assert 10 < more < 40
    assert compare(off * (2 + more // 5), on * (2 + more // 5)).verdict == "helps"


@pytest.mark.parametrize(
    ("scope", "repeats", "first"),
    [("general", 1, 4), ("general", 2, 3), ("general", 3, 3), ("general", 10, 3), ("fixed", 1, 5), ("fixed", 2, 2)],
)
def test_where_helps_begins_when_every_trial_flips(scope, repeats, first):
    for tasks in range(2, 9):
        found = compare([passes(0, repeats)] * tasks, [passes(repeats, repeats)] * tasks, scope=scope)
        assert found.verdict == ("helps" if tasks >= first else "inconclusive")


def test_three_tasks_that_differ_get_at_least_students_interval():
    off, on = [2, 5, 1], [9, 4, 10]
    low, _ = compare([passes(n, 10) for n in off], [passes(n, 10) for n in on]).effect.interval
    assert low <= ttest_rel(on, off).confidence_interval().low / 10
