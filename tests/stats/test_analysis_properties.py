import json

import msgspec
import numpy as np
import pytest
from support.trials import plan

from heeded.stats.analysis import analyze
from heeded.stats.records import TrialData

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.parametrize("seed", range(24))]


def ragged(seed, shuffle=0):
    """Rates, scores and costs, with unmeasured trials, lone tasks and strata."""
    chance = np.random.default_rng(seed)
    rows, tasks = chance.integers(4, 60), chance.choice([1, 2, 5, 9])
    task, arm = chance.integers(tasks, size=rows), np.arange(rows) % 2
    values = [chance.integers(2, size=rows), chance.random(rows), 2 + chance.lognormal(size=rows)][seed % 3]
    values = np.where(chance.random(rows) < 0.1, np.nan, values)
    order = np.random.default_rng(shuffle).permutation(rows)
    trials = TrialData(
        task=[f"t{number}" for number in task[order]],
        arm=[("off", "on")[number] for number in arm[order]],
        stratum=[f"s{number % 2}" for number in task[order]] if seed % 4 == 0 else None,
        metrics={"y": values[order].tolist()},
    )
    return trials, {"metric_type": "amount" if seed % 3 == 2 else "rate", "method": ("t", "bootstrap")[seed % 2]}


def test_row_order_changes_nothing_and_every_number_is_finite(seed):
    first, second = (analyze(trials, plan(**how)) for trials, how in (ragged(seed), ragged(seed, shuffle=1)))
    assert json.dumps(msgspec.to_builtins(first), allow_nan=False) == json.dumps(msgspec.to_builtins(second))


def test_swapping_the_arms_changes_only_the_sign(seed):
    trials, how = ragged(seed)
    forward, back = (analyze(trials, plan(control=arm, **how)).comparisons[0] for arm in ("off", "on"))
    scale = np.log1p if how["metric_type"] == "amount" else np.array
    assert forward.scopes.keys() == back.scopes.keys()
    for one, other in ((forward.scopes[scope].effect, back.scopes[scope].effect) for scope in forward.scopes):
        there = [one.estimate or 0, *(one.interval or ())]
        again = [other.estimate or 0, *reversed(other.interval or ())]
        assert scale(there) == pytest.approx(-scale(again), abs=1e-6)
