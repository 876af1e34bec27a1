"""The quick part of benchmarks/bench_coverage.py."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def bench():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        yield importlib.import_module("bench_coverage")


@pytest.mark.slow
def test_a_sample_of_the_grid_holds_its_error_rates(bench):
    grid = [design for tasks in bench.TASKS for design in bench.rates(tasks) + bench.costs(tasks)]
    results = bench.simulate((grid + bench.in_strata())[::19], studies=400)
    assert len(results) > 150
    assert [result for result in results if result.misses()] == []


def test_a_sample_of_the_scores_holds_its_error_rates(bench):
    results = bench.simulate([design for tasks in bench.TASKS[:-1] for design in bench.scores(tasks)][::23], 400)
    assert len(results) > 150
    assert [result for result in results if result.misses()] == []


def test_published_scores_give_nearly_students_effects_and_few_false_calls(bench, corpus):
    published = importlib.import_module("bench_scores")
    pairs = published.read_pairs(corpus / "public/scores/runs.csv")
    effects, reruns = (published.count_calls(each[::2]) for each in pairs)
    assert effects.student > 70
    assert published.meets_targets(effects, reruns)


def test_the_hardest_cells_hold_their_error_rates(bench):
    hardest = [
        bench.Design("rate", 100, (1, 1), 0.02, 0.9),
        bench.Design("rate", 100, (2, 2), 0.02, 0.9, 1, 0.5),
        bench.Design("rate", 30, (10, 1), 0.02, 0.9),
        bench.Design("rate", 20, (10, 1), 0.02, 0.1),
        bench.Design("amount", 3, (2, 10), 0.1, 0, 1),
    ]
    assert [result for result in bench.simulate(hardest, studies=5000) if result.misses(errors=0)] == []


def test_thirty_tasks_by_three_repeats_find_a_lift_of_a_fifth(bench):
    for spreads in bench.SPREADS:
        results = bench.simulate([bench.Design("rate", 30, (3, 3), 0.4, 0.2, *spreads)], studies=4000)
        assert min(result.score.helps for result in results) >= bench.POWER


def test_the_same_check_fails_the_percentile_bootstrap_on_five_tasks(bench):
    (result,) = bench.simulate([bench.Design("amount", 5, (3, 3), 0.5, 0, 1)], 400, ("general",), "bootstrap")
    assert result.misses()


def test_three_runs_go_up_by_chance_as_often_as_the_binomial_says(bench):
    assert bench.went_up(0.5, tasks=1) == pytest.approx(22 / 64, abs=0.005)
