import csv

import pytest
from support.trials import plan, table

from heeded.stats.analysis import analyze
from heeded.stats.records import TrialData


def published(corpus, name, metric):
    with (corpus / "public/results" / name).open(newline="") as file:
        rows = list(csv.DictReader(file))
    values = [float(row[metric] or "nan") for row in rows]
    return TrialData(task=[row["task"] for row in rows], arm=[row["arm"] for row in rows], metrics={"y": values})


def test_a_median_cost_up_39_percent_harms():
    off = [0.112, 0.119, 0.124, 0.128, 0.1300, 0.1302, 0.133, 0.139, 0.142, 0.151]
    on = [0.158, 0.166, 0.171, 0.177, 0.1808, 0.1810, 0.186, 0.193, 0.204, 0.231]
    trials = table({"off": [off], "on": [on]}, passed=[[[1] * 10]] * 2)
    (found,) = analyze(trials, plan(lower_is_better=True)).comparisons
    assert (found.verdict, found.effect.scope) == ("harms", "fixed")
    assert (found.effect.control, found.effect.treatment) == pytest.approx((0.1301, 0.1809))
    assert found.effect.estimate == pytest.approx(0.39, abs=0.005)
    assert found.effect.mann_whitney_p == pytest.approx(2 / 184_756)


def test_the_cdeb_pilot_shows_nothing(corpus):
    analysis = analyze(published(corpus, "cdeb-pilot.csv", "success"), plan())
    (found,) = analysis.comparisons
    assert [(arm.total, arm.measured) for arm in analysis.arms.values()] == [(4, 8), (4, 8)]
    assert {decision.verdict for decision in found.scopes.values()} == {"inconclusive"}
    assert (found.variance.varying_cells, found.variance.repeated_cells) == (0, 8)
    assert (len(found.floor), len(found.ceiling)) == (2, 2)
    (changes,) = analyze(published(corpus, "cdeb-pilot.csv", "changed_tree"), plan()).comparisons
    assert changes.floor == found.ceiling


@pytest.mark.parametrize(("scope", "verdict"), [("fixed", "helps"), ("general", "inconclusive")])
def test_commitlore_helps_on_its_ten_tasks_and_two_of_them_carry_it(corpus, scope, verdict):
    analysis = analyze(published(corpus, "commitlore-m5.csv", "reproposed"), plan(lower_is_better=True, scope=scope))
    (found,) = analysis.comparisons
    assert [(arm.total, arm.measured) for arm in analysis.arms.values()] == [(109, 579), (16, 580)]
    assert found.verdict == verdict
    assert found.effect.estimate == pytest.approx(-0.16, abs=0.005)
    assert found.influence.concentrated
    assert len(found.influence.carriers) == 2
    assert (found.more_tasks is not None) == (scope == "general")
