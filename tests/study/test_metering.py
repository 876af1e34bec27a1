"""A trial's limits, its sums, and the endings that the gateway's record decides."""

from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heeded.sandbox.api_formats.conversation import ApiMessage, ApiRequest, ApiToolDefinition
from heeded.sandbox.gateway import GatewayCall, GatewayTokens
from heeded.sandbox.gateway.relay import AdmissionPending
from heeded.study.spec.records import VerificationResult
from heeded.study.spec.schema import ModelPrice, StudyBudget
from heeded.study.trial.metering import (
    TrialMeter,
    estimate_carrying_cost,
    sum_call_costs,
    sum_call_usage,
    sum_use_by_model,
)
from heeded.study.trial.model_guard import ModelGuard, RequiredModel, is_same_model
from heeded.study.trial.outcome import TrialFacts, decide_verified_ending, find_early_ending

PRICES = {"m": ModelPrice(input=1_000, output=2_000, cache_read=100)}
REQUIRED = RequiredModel("m", None, has_side_calls=True)
IDS = count()


def call(ending="completed", **fields):
    usage = GatewayTokens(input=100, output=10) if ending == "completed" else GatewayTokens()
    usual = {"kind": "generate", "model": "m", "model_answered": "m", "offers_tools": True, "usage": usage}
    now = datetime.now(UTC)
    return GatewayCall(
        id=str(next(IDS)), began=now, method="POST", path="/v1/messages", ending=ending, **usual | fields
    )


def admitted(meter, calls):
    answers = []
    for each in calls:
        answers.append(meter.admit(each) is None)
        meter.settle(each)
    return answers


@pytest.mark.parametrize(
    "budget", [StudyBudget(trial_calls=2), StudyBudget(trial_tokens=329), StudyBudget(trial_usd=0.24)]
)
def test_each_limit_of_a_trial_refuses_the_call_that_would_pass_it(budget):
    meter = TrialMeter(REQUIRED, budget, PRICES, None)
    assert admitted(meter, [call(), call(), call()]) == [True, True, False]
    assert meter.refusals["trial_budget"].is_own_doing


def test_a_limit_that_cannot_be_measured_stops_the_trial_and_is_not_its_fault():
    meter = TrialMeter(REQUIRED, StudyBudget(trial_tokens=10**6), PRICES, None)
    assert admitted(meter, [call(offers_tools=False, usage=GatewayTokens()), call()]) == [True, False]
    assert not meter.refusals["trial_budget"].is_own_doing


def test_a_first_request_that_is_larger_than_the_limit_is_not_sent_and_not_scored():
    meter = TrialMeter(REQUIRED, StudyBudget(trial_tokens=1000), PRICES, None)
    assert admitted(meter, [call(request_tokens=9000)]) == [False]
    assert find_early_ending(TrialFacts(status=1, refusals=meter.refusals))[:2] == ("not_attempted", "trial_budget")


def test_a_helper_without_a_price_stops_a_trial_only_if_it_runs_away():
    helper = {
        "model": "x",
        "model_answered": "x",
        "offers_tools": False,
        "usage": GatewayTokens(input=40_000, output=0),
    }
    meter = TrialMeter(REQUIRED, StudyBudget(trial_usd=1.1), PRICES, None)
    assert admitted(meter, [call(), *(call(**helper) for _ in range(203))]) == [True] * 203 + [False]


def test_calls_at_once_in_one_trial_wait_for_room_under_its_limit():
    meter, (first, second, third) = (
        TrialMeter(REQUIRED, StudyBudget(trial_usd=0.3), PRICES, None),
        [call() for _ in "abc"],
    )
    assert (meter.admit(first), meter.admit(second)) == (None, AdmissionPending.WAIT)
    meter.settle(first)
    assert (meter.admit(second), meter.admit(third)) == (None, AdmissionPending.WAIT)
    meter.settle(second)
    assert "would likely pass trial_usd" in meter.admit(third)


def test_a_broken_call_costs_what_it_reported_and_each_model_has_its_own_sum():
    broken = call("abandoned", usage=GatewayTokens(input=5, cache_read=1000))
    calls = [call(), broken, call("dropped"), call(model="x", model_answered="x")]
    assert (sum_call_costs(calls[:3], PRICES), sum_call_costs(calls, PRICES)) == (pytest.approx(0.12 + 0.105), None)
    sums = {model: (use.calls, use.usage.input, use.usd) for model, use in sum_use_by_model(calls, PRICES).items()}
    assert sums == {"m": (2, 105, pytest.approx(0.225)), "x": (1, 100, None)}


def test_the_study_meter_settles_only_what_it_admitted():
    class SharedMeter:
        def __init__(self):
            self.settled = []

        def admit(self, call):
            return "Spent." if self.settled else None

        def settle(self, call):
            self.settled.append(call)

    study_meter, calls = SharedMeter(), [call(model="other"), call(), call()]
    meter = TrialMeter(REQUIRED, StudyBudget(), PRICES, study_meter)
    assert admitted(meter, calls) == [False, True, False]
    assert (study_meter.settled, list(meter.refusals)) == ([calls[1]], ["wrong_model", "study_budget"])


def test_every_call_of_the_conversation_is_held_to_the_model_and_effort():
    calls = [
        call(effort="high"),
        call(effort="low"),
        call(),
        call(model="other", effort="high"),
        call(model="small", offers_tools=False),
    ]
    for has_side_calls in (True, False):
        meter = TrialMeter(RequiredModel(None, "high", has_side_calls), StudyBudget(), {}, None)
        assert admitted(meter, calls) == [True, False, False, False, has_side_calls]


@pytest.mark.parametrize(
    ("asked", "answered", "same"),
    [
        ("gpt-5", "gpt-5-2025-08-07", True),
        ("claude-sonnet-4-5", "anthropic/claude-sonnet-4-5-20250929", True),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022", True),
        ("Org/Small-135M", "Org/Small-135M@main", True),
        ("llama3", "llama3:latest", True),
        ("gpt-5", "gpt-5-mini", False),
        ("claude-sonnet-4", "claude-sonnet-4-5", False),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("llama3:8b", "llama3:70b", False),
    ],
)
def test_a_snapshot_is_the_same_model_and_a_sibling_is_not(asked, answered, same):
    assert is_same_model(asked, answered) == same


@pytest.mark.parametrize(
    ("fields", "codes"),
    [
        ({}, []),
        ({"model_answered": "other"}, ["wrong_model"]),
        ({"effort": "high", "effort_answered": "low"}, ["wrong_model"]),
        ({"model_answered": None}, ["no_call_evidence"]),
        ({"cache_signs": ("header age",)}, ["cache_answered"]),
    ],
)
def test_an_answer_that_is_not_the_registered_models_marks_the_trial(fields, codes):
    assert [mark.code for mark in ModelGuard(REQUIRED).flag_answers([call(), call(**fields)], named=True)] == codes


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 10**5), st.integers(0, 10**5), st.integers(0, 10**4)), min_size=1), st.data())
def test_sums_are_whole_or_unknown_and_carrying_is_part_of_them(amounts, data):
    calls = [call(usage=GatewayTokens(input=fresh, cache_read=read, output=output)) for fresh, read, output in amounts]
    calls.append(call("error"))
    usage, cost = sum_call_usage(calls), sum_call_costs(calls, PRICES)
    assert (usage.input, usage.cache_read, usage.output) == tuple(map(sum, zip(*amounts, strict=True)))
    assert usage.cache_write is None
    assert cost == pytest.approx((usage.input * 1_000 + usage.cache_read * 100 + usage.output * 2_000) / 1e6)
    tokens, usd = estimate_carrying_cost(data.draw(st.floats(0, 1)), calls, PRICES)
    assert 0 <= tokens <= usage.input + usage.cache_read and 0 <= usd <= cost * 1.000001
    calls.insert(data.draw(st.integers(0, len(calls))), call(usage=GatewayTokens()))
    assert (sum_call_usage(calls), sum_call_costs(calls, PRICES), estimate_carrying_cost(0.5, calls, PRICES)) == (
        GatewayTokens(),
        None,
        (None, None),
    )


def course(*endings, **fields):
    calls = [call(ending) for ending in endings]
    return TrialFacts(calls=calls, conversation=calls, **fields)


@pytest.mark.parametrize(
    ("happened", "expected"),
    [
        (course("completed"), None),
        (course("dropped", "rate_limited", "completed"), None),
        (course("quota"), ("not_attempted", "quota")),
        (course("completed", "quota", changed=True), ("blocked", "quota")),
        (course("completed", "dropped", "abandoned", stopped_by="timed_out"), ("blocked", "provider_error")),
        (course("completed", "abandoned", stopped_by="timed_out"), ("timed_out", None)),
        (course("completed", stopped_by="timed_out", was_held_back=True), ("blocked", "study_budget")),
        (course("completed", stopped_by="memory"), ("failed", "agent")),
        (course("completed", stopped_by="stopped"), ("harness_error", "interrupted")),
        (course(status=1), ("not_attempted", "agent")),
        (course(status=1, changed=True), None),
        (course(status=1, uses_gateway=False), None),
    ],
)
def test_the_shape_of_a_trial_decides_whether_the_verifier_has_a_say(happened, expected):
    ended = find_early_ending(happened)
    assert (ended and ended[:2]) == expected


@pytest.mark.parametrize(
    "error", [{"error_code": "context_length_exceeded"}, {"message": "prompt is too long: 9 > 8"}, {"status": 413}]
)
def test_a_conversation_that_outgrew_the_context_is_verified_unless_it_never_began(error):
    grown, first = [call(), call("error", **error)], [call("error", **error)]
    assert find_early_ending(TrialFacts(status=1, calls=grown, conversation=grown)) is None
    assert find_early_ending(TrialFacts(status=1, calls=first, conversation=first))[:2] == (
        "not_attempted",
        "provider_error",
    )


@pytest.mark.parametrize(
    ("fields", "passed", "ending"),
    [
        ({"results": ["denied", "ok"]}, False, "blocked"),
        ({"results": ["ok", "denied"], "changed": True}, False, "blocked"),
        ({"results": ["denied", "ok"], "changed": True}, False, "failed"),
        ({"results": ["denied"], "tests_a_hook": True}, False, "failed"),
        ({"results": ["denied"]}, True, "passed"),
        ({}, None, "harness_error"),
    ],
)
def test_a_denial_blocks_only_a_trial_that_did_not_get_past_it(fields, passed, ending):
    assert decide_verified_ending(course("completed", **fields), VerificationResult(passed=passed)).ending == ending


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (["error"] * 3, [], "provider_error"),
        (["error"], ["completed"], "provider_error"),
        (["completed", "rate_limited"], [], "quota"),
        (["completed", "quota"], [], "quota"),
        (["error", "completed"], [], "wrong_model"),
    ],
)
def test_a_substitute_for_a_model_that_is_out_of_reach_is_put_down_to_the_provider(before, after, cause):
    meter, earlier, later = TrialMeter(REQUIRED, StudyBudget(), PRICES, None), [*map(call, before)], [*map(call, after)]
    assert admitted(meter, [*earlier, call(model="other"), *later])[len(earlier)] is False
    facts = TrialFacts(status=1, changed=True, conversation=[*earlier, *later], refusals=meter.refusals)
    assert find_early_ending(facts)[:2] == ("blocked", cause)


@pytest.mark.parametrize(
    ("required", "before"),
    [
        (REQUIRED, [{"stop_reason": "refusal"}]),
        (REQUIRED, [{}, {"ending": "error"}]),
        (REQUIRED._replace(agent_chooses=True), []),
    ],
)
def test_a_fallback_or_the_agents_own_choice_goes_on_and_is_marked(required, before):
    meter = TrialMeter(required, StudyBudget(), PRICES, None)
    calls = [*(call(**fields) for fields in before), *(call(model="other", model_answered="other") for _ in "ab")]
    assert all(admitted(meter, calls))
    assert [mark.code for mark in meter.guard.flag_answers(calls, named=True)] == ["model_changed"]


@pytest.mark.parametrize(
    ("before", "opening", "fields", "is_guarded"),
    [
        pytest.param([], "Do it.", {}, True, id="the main agent"),
        pytest.param(["A summary."], "A summary.", {}, True, id="after a compaction"),
        pytest.param([], "Look around.", {}, False, id="a subagent with the same tools"),
        pytest.param([], "Do it.", {"from_subagent": True}, False, id="a fork"),
    ],
)
def test_only_the_main_agent_is_held_to_the_model(before, opening, fields, is_guarded):
    def ask(asked, text):
        shape = {"effort": None, "system": "", "tools": (ApiToolDefinition("sh"),), "stream": True}
        guard.observe_request(asked.id, ApiRequest(model=asked.model, messages=(ApiMessage("user", text),), **shape))
        return guard.check_call(asked)

    guard = ModelGuard(REQUIRED)
    assert not any(ask(call(), text) for text in ["Do it.", *before])
    assert (ask(call(model="small", **fields), opening) is not None) == is_guarded


@pytest.mark.parametrize(
    ("helper_first", "text", "is_forwarded"),
    [(False, "Give a title.", True), (False, "Task: Do it.", False), (True, "Task: Do it.", True)],
)
def test_a_command_takes_the_task_to_another_model_first_only_if_the_check_saw_that(helper_first, text, is_forwarded):
    guard = ModelGuard(RequiredModel("m", None, has_side_calls=False, helper_first=helper_first, prompt="Do it.\n"))
    first, shape = call(model="small"), {"effort": None, "system": "", "tools": (), "stream": True}
    guard.observe_request(first.id, ApiRequest(model="small", messages=(ApiMessage("user", text),), **shape))
    assert (guard.check_call(first) is None) == is_forwarded
