"""The provider's usage windows."""

from datetime import UTC, datetime, timedelta

import pytest

from heeded.sandbox.gateway.calls import RateLimitWindow
from heeded.study.runner.spending import UsageWindowTracker
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import ScheduleSlot

NOW = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def trial(first, last, *, minute=0, name="5h", resets=NOW + HOUR, first_resets=None):
    return TrialRecord(
        slot=ScheduleSlot(1, 1, "t", "a", 1),
        attempt=1,
        ending="passed",
        began=NOW + timedelta(minutes=minute),
        seconds=60,
        heeded_version="0",
        windows_first=(RateLimitWindow(name, first, 300, first_resets or resets, False),),
        windows_last=(RateLimitWindow(name, last, 300, resets, last >= 1),),
    )


def test_the_expected_use_is_the_ninetieth_percentile():
    usage = UsageWindowTracker(trial(0, size / 100, minute=5 * size) for size in range(1, 21))
    assert usage.estimate_trial_shares() == {"5h": 0.18}


def test_a_trial_of_one_call_is_measured_from_the_trial_before_it():
    assert UsageWindowTracker([trial(0.1, 0.1), trial(0.3, 0.3, minute=1)]).estimate_trial_shares() == {
        "5h": pytest.approx(0.2)
    }


def test_a_reset_during_a_trial_gives_no_measure():
    assert UsageWindowTracker([trial(0.9, 0.1, first_resets=NOW)]).estimate_trial_shares() == {}


def test_a_trial_must_fit_every_window_beside_those_under_way():
    usage = UsageWindowTracker([trial(0.1, 0.2), trial(0.7, 0.7, name="7d", resets=NOW + 9 * HOUR)])
    piloted = {"5h": 0.1, "7d": 0.15}
    assert usage.find_shortage(piloted, 1, NOW) is None
    assert usage.find_shortage(piloted, 2, NOW).until == NOW + 9 * HOUR
    assert usage.find_shortage(piloted, 2, NOW + 9 * HOUR) is None


def test_a_late_trial_does_not_bring_back_an_older_reading():
    assert UsageWindowTracker([trial(0.9, 0.95), trial(0.4, 0.5, minute=5)]).find_shortage({"5h": 0.1}, 0, NOW)
