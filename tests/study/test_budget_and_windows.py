"""The study's budget, and the provider's usage windows."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from heeded.sandbox.gateway.calls import Call, CallLog, Tokens, Window
from heeded.study.plan.spec import Budget, Price
from heeded.study.plan.study import Slot
from heeded.study.records import Trial
from heeded.study.running.study_meter import Spend, StudyMeter
from heeded.study.running.usage_windows import Usage

NOW = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
PRICES = {"m": Price(input=1000, output=2000)}
CALL = Call(id="a", began=NOW, method="POST", path="/v1/messages", kind="generate", model="m")
ANSWERED = replace(CALL, ending="completed", usage=Tokens(input=100, output=50))


@pytest.mark.parametrize("budget", [Budget(usd=0.5), Budget(tokens=450), Budget(calls=3)])
def test_each_limit_refuses_the_call_after_it_is_reached(budget):
    study_meter = StudyMeter(budget, PRICES)
    for _ in range(3):
        assert study_meter.admit(CALL) is None
        study_meter.settle(ANSWERED)
    assert "is spent" in study_meter.admit(CALL)
    assert study_meter.spend == Spend(3, 450, pytest.approx(0.6))


@pytest.mark.parametrize("call", [replace(ANSWERED, model="unpriced"), replace(ANSWERED, usage=Tokens())])
def test_an_unknown_cost_is_not_free(call):
    limited, unlimited = StudyMeter(Budget(usd=100), PRICES), StudyMeter(Budget(), PRICES)
    for study_meter in (limited, unlimited):
        study_meter.settle(ANSWERED)
        study_meter.settle(call)
        assert study_meter.spend.usd is None
    assert "unknown" in limited.admit(CALL) and unlimited.admit(CALL) is None


def test_threads_cannot_pass_the_limit_on_calls():
    study_meter = StudyMeter(Budget(calls=500), PRICES)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(study_meter.admit, [CALL] * 2000)).count(None) == 500


@pytest.mark.parametrize("seed", range(10))
def test_a_budget_read_from_the_logs_equals_the_one_that_wrote_them(tmp_path, seed):
    chance, study_meter, log = random.Random(seed), StudyMeter(Budget(), PRICES), CallLog(tmp_path / "log")
    for number in range(12):
        call = replace(CALL, id=str(number))
        study_meter.admit(call)
        ending = chance.choice(["completed", "quota", "dropped", None])
        usage = Tokens(chance.randrange(999), output=chance.randrange(99)) if ending == "completed" else Tokens()
        log.write(ended := replace(call, ending=ending, usage=usage))
        if ending:
            study_meter.settle(ended)
    log.write(replace(CALL, ending="refused"))
    log.close()
    assert StudyMeter(Budget(), PRICES, [tmp_path / "log", tmp_path / "absent"]).spend == study_meter.spend


def trial(first, last, *, minute=0, name="5h", resets=NOW + HOUR, first_resets=None):
    return Trial(
        slot=Slot(1, 1, "t", "a", 1),
        attempt=1,
        ending="passed",
        began=NOW + timedelta(minutes=minute),
        seconds=60,
        heeded_version="0",
        windows_first=(Window(name, first, 300, first_resets or resets, False),),
        windows_last=(Window(name, last, 300, resets, last >= 1),),
    )


def test_the_expected_use_is_the_ninetieth_percentile():
    usage = Usage(trial(0, size / 100, minute=5 * size) for size in range(1, 21))
    assert usage.expected() == {"5h": 0.18}


def test_a_trial_of_one_call_is_measured_from_the_trial_before_it():
    assert Usage([trial(0.1, 0.1), trial(0.3, 0.3, minute=1)]).expected() == {"5h": pytest.approx(0.2)}


def test_a_reset_during_a_trial_gives_no_measure():
    assert Usage([trial(0.9, 0.1, first_resets=NOW)]).expected() == {}


def test_a_trial_must_fit_every_window_beside_those_under_way():
    usage = Usage([trial(0.1, 0.2), trial(0.7, 0.7, name="7d", resets=NOW + 9 * HOUR)])
    piloted = {"5h": 0.1, "7d": 0.15}
    assert usage.shortage(piloted, 1, NOW) is None
    assert usage.shortage(piloted, 2, NOW).until == NOW + 9 * HOUR
    assert usage.shortage(piloted, 2, NOW + 9 * HOUR) is None


def test_a_late_trial_does_not_bring_back_an_older_reading():
    assert Usage([trial(0.9, 0.95), trial(0.4, 0.5, minute=5)]).shortage({"5h": 0.1}, 0, NOW)
