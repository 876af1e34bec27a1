"""A study's verdict treats scores, missing trials and directions as `heeded analyze` does."""

import pytest
from support.made_up_studies import played

from heeded.study.report.builder import build_study_report
from heeded.study.spec.records import VerificationResult


def graded(reward=1, **rewards):
    return {"ending": "passed", "verification": VerificationResult(passed=True, reward=reward, rewards=rewards)}


def test_a_steady_gain_in_reward_helps_on_few_tasks(tmp_path):
    def outcome(slot):
        return graded(0.55 + 0.15 * (slot.arm == "treatment") + 0.01 * (slot.number % 3))

    report = build_study_report(played(tmp_path, outcome, tasks=3, decision={"metric": "reward"}))
    assert report.verdict == "helps"
    assert report.interval[0] > 0.05


def test_censored_timeouts_that_could_hide_an_effect_withhold_no_effect(tmp_path):
    def outcome(slot):
        return {"ending": "timed_out"} if slot.arm == "control" and slot.repeat == 1 else graded()

    decision = {"timeouts": "censor", "min_effect": 0.4}
    whole = build_study_report(played(tmp_path / "whole", lambda _: graded(), tasks=8, repeats=2, decision=decision))
    gaps = build_study_report(played(tmp_path / "gaps", outcome, tasks=8, repeats=2, decision=decision))
    assert (whole.verdict, gaps.verdict, gaps.comparisons[0].reason) == ("no_effect", "inconclusive", "missing_trials")


@pytest.mark.parametrize("treated", [graded(error_rate=0.7), {"ending": "timed_out"}], ids=["rises", "times out"])
def test_more_of_a_reward_named_as_a_fault_is_no_help(tmp_path, treated):
    def outcome(slot):
        return treated if slot.arm == "treatment" else graded(error_rate=0.3)

    report = build_study_report(played(tmp_path, outcome, tasks=4, decision={"metric": "reward.error_rate"}))
    assert report.verdict == "harms"
