"""Splits, the lint, rates, the gate and the calibrated budget."""

import random
from datetime import UTC, datetime

import pytest

from heeded.model.addon import Addon
from heeded.sandbox.gateway import GatewayTokens
from heeded.study.kinds.trigger.cases import TriggerCase, assign_splits
from heeded.study.kinds.trigger.checks import lint_cases
from heeded.study.kinds.trigger.kind import calibrate_budget
from heeded.study.kinds.trigger.rates import TrialUse, compute_arm_rates, judge_gate
from heeded.study.kinds.trigger.records import EXPECTATIONS, TriggerArmResult, TriggerThresholds
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import ScheduleSlot, StudyBudget

ARM = TriggerArmResult(agent="codex", arm="base", label="as it is", status="measured")
SHOULD, SHOULD_NOT = TriggerCase("a", "One.", "should", "tuning"), TriggerCase("b", "Two.", "should_not", "held_out")
USE = TrialUse(SHOULD, organic=True, provenance="autonomous")


@pytest.mark.parametrize("seed", range(30))
def test_every_planned_trial_is_in_one_rate_or_is_lost(seed: int) -> None:
    chance = random.Random(seed)
    cases = assign_splits([TriggerCase(str(n), f"Job {seed} {n}", chance.choice(EXPECTATIONS)) for n in range(8)])
    seen = [
        TrialUse(case, "quota" if repeat == 0 and chance.random() < 0.5 else None, organic=chance.random() < 0.5)
        for case in cases
        for repeat in range(3)
    ]
    arm = compute_arm_rates(ARM, seen)
    assert sum(getattr(arm, expect).valid for expect in EXPECTATIONS) + sum(arm.lost.values()) == len(seen)
    for expect in EXPECTATIONS:
        used = sum(one.organic and not one.lost and one.case.expect == expect for one in seen)
        assert getattr(arm, expect).used == used == sum(getattr(rates, expect).used for rates in arm.splits.values())
        assert used == sum(case.used for case in arm.cases if case.expect == expect)


def test_an_arm_that_lost_most_trials_has_no_rate() -> None:
    for cause, status in (("provider_error", "invalid"), ("not_offered", "not_offered")):
        arm = compute_arm_rates(ARM, [USE, *[TrialUse(SHOULD, cause, "Why.")] * 2, *[TrialUse(SHOULD_NOT)] * 9])
        assert (arm.status, arm.should, arm.reason) == (status, None, "2 of 3 `should` trials did not count. Why.")


def test_a_directed_use_is_shown_and_is_neither_organic_nor_won_by_a_rival() -> None:
    arm = compute_arm_rates(
        ARM, [TrialUse(SHOULD, provenance="file_directed", rival="x"), TrialUse(SHOULD, rival="y"), USE]
    )
    (case,) = arm.cases
    assert (case.used, case.valid, case.directed, case.won_by) == (1, 3, {"file_directed": 1}, {"y": 1})


@pytest.mark.parametrize(
    ("thresholds", "stopped", "passed"),
    [
        (TriggerThresholds(min_should=0.75, max_should_not=0), 0, True),
        (TriggerThresholds(min_should=0.76), 0, False),
        (TriggerThresholds(min_should=0.75), 1, False),
        (TriggerThresholds(min_should=0.3, max_should_not=0.49, on="interval"), 0, True),
        (TriggerThresholds(min_should=0.31, on="interval"), 0, False),
        (TriggerThresholds(max_should_not=0.48, on="interval"), 0, False),
    ],
)
def test_the_gate(thresholds: TriggerThresholds, stopped: int, passed: bool) -> None:
    gate = judge_gate(
        thresholds, [compute_arm_rates(ARM, [*[USE] * 3, TrialUse(SHOULD), *[TrialUse(SHOULD_NOT)] * 4])], stopped
    )
    assert gate
    assert gate.passed == passed


def test_the_gate_fails_on_what_was_not_measured() -> None:
    hidden = TriggerArmResult(agent="codex", arm="other", label="other", status="not_offered")
    for arms in ([compute_arm_rates(ARM, [USE])], [compute_arm_rates(ARM, [TrialUse(SHOULD_NOT)]), hidden]):
        gate = judge_gate(TriggerThresholds(max_should_not=1), arms, 0)
        assert gate
        assert len(gate.failures) == 1


def test_a_case_keeps_its_side_of_the_split_whatever_else_is_in_the_file() -> None:
    cases = [TriggerCase(str(n), f"Job number {n}", "should") for n in range(400)]
    whole = assign_splits(cases)
    assert assign_splits(cases[::-3]) == whole[::-3]
    assert 130 < sum(case.split == "held_out" for case in whole) < 190
    assert [case.split for case in assign_splits([SHOULD_NOT, *cases])] == ["held_out", *["tuning"] * 400]


def test_the_lint_knows_the_description_of_every_arm() -> None:
    subject = TriggerSubject(Addon(kind="skill", name="tally", path="tally/SKILL.md", description="Counts things."))
    cases = [TriggerCase("echo", "Please add up all the March receipts.", "should"), SHOULD]
    assert lint_cases(cases, subject)[1] == []
    kept, (stopped,) = lint_cases(cases, subject, ["Use it to add up all the March receipts"])
    assert (kept, stopped.id) == ([SHOULD], "echo")


def test_calibration_sets_a_budget_unless_the_user_did() -> None:
    def trial(usage: GatewayTokens) -> TrialRecord:
        slot, now = ScheduleSlot(1, 1, "a", "base", 1), datetime.now(UTC)
        return TrialRecord(slot=slot, attempt=1, ending="passed", began=now, heeded_version="0", calls=10, usage=usage)

    trials = [trial(GatewayTokens(input=900, output=100)), trial(GatewayTokens(input=2900, output=100))]
    found = calibrate_budget(trials, 20, StudyBudget())
    assert (found.expected_tokens, found.expected_usd) == (40_000, None)
    assert (found.most_calls, found.most_tokens) == (800, 240_000)
    assert calibrate_budget([*trials, trial(GatewayTokens())], 20, StudyBudget()).most_tokens is None
    given = calibrate_budget(trials, 20, StudyBudget(usd=2))
    assert (given.most_usd, given.most_calls, given.most_tokens) == (2, None, None)


def test_repeats_narrow_the_interval_for_these_cases_and_not_that_for_like_prompts() -> None:
    once, often = (
        compute_arm_rates(ARM, [USE, TrialUse(TriggerCase("c", "Three.", "should"))] * n).should for n in (1, 20)
    )
    assert once.interval == once.general_interval == often.general_interval
    assert often.interval == pytest.approx((0.352, 0.648), abs=1e-3)
