"""The study's budget as a ceiling, call by call."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import pytest
from msgspec.structs import replace

from heeded.sandbox.gateway.calls import GatewayCall, GatewayTokens
from heeded.sandbox.gateway.meter import _UNIFIED_LIMIT_HEADER, is_extra_usage
from heeded.sandbox.gateway.relay import AdmissionPending, estimate_tokens
from heeded.sandbox.gateway.routes import ModelRoute, summarize_request
from heeded.study.runner.spending import StudyMeter
from heeded.study.spec.budget import DefaultBudget
from heeded.study.spec.schema import ModelPrice, StudyBudget

PRICES = {"m": ModelPrice(input=1000, output=2000, cache_write=1000)}
USUAL = GatewayTokens(input=100, output=50)
IDS = count()


def call(ending="completed", usage=USUAL, **fields):
    fields = {"kind": "generate", "model": "m", "ending": ending, "usage": usage} | fields
    return GatewayCall(id=str(next(IDS)), began=datetime.now(UTC), method="POST", path="/v1/messages", **fields)


def play(meter, *calls):
    for each in calls:
        assert meter.admit(each) is None
        meter.settle(each)
    return meter


@pytest.mark.parametrize(
    "budget", [StudyBudget(usd=0.6), StudyBudget(usd=0.79), StudyBudget(tokens=599), StudyBudget(calls=3)]
)
def test_each_limit_refuses_the_call_that_would_pass_it(budget):
    meter = play(StudyMeter(budget, PRICES), call(), call(), call())
    assert "budget" in meter.admit(call()) and meter.find_shortfall().code == "budget"
    assert (meter.spend.calls, meter.spend.tokens, meter.spend.usd) == (3, 450, pytest.approx(0.6))
    meter.amend(StudyBudget(usd=9))
    assert meter.find_shortfall() is None


def test_a_request_that_has_grown_is_expected_to_cost_more():
    meter = play(StudyMeter(StudyBudget(usd=1), PRICES), call(request_tokens=100))
    assert "no room" in meter.admit(call(request_tokens=800))
    assert meter.admit(call(request_tokens=600)) is None


def test_an_image_is_not_taken_for_a_long_text():
    assert estimate_tokens(b'{"text": "%b"}' % (b"A" * 10**6)) > 200_000
    assert estimate_tokens(b'{"data": "%b"}' % (b"A" * 10**6)) < 3000


@pytest.mark.parametrize("seed", range(40))
def test_calls_at_once_stay_under_the_ceiling_and_use_most_of_it(seed):
    chance = random.Random(seed)
    size, jobs = chance.randrange(100, 400_000), chance.randrange(1, 17)
    limit = round(size * chance.uniform(1, 40))
    budget = chance.choice([StudyBudget(tokens=limit), StudyBudget(usd=limit / 1000)])
    meter, waiting, under_way = StudyMeter(budget, PRICES), [], []
    while True:
        # Later calls vary, up to the size of the first.
        sizes = [round(size * chance.uniform(0.3, 1)) if meter.spend.tokens else size for _ in range(jobs)]
        waiting += [call(usage=GatewayTokens(input=each, output=0)) for each in sizes[len(waiting) + len(under_way) :]]
        answers = [(each, meter.admit(each)) for each in waiting]
        under_way += [each for each, answer in answers if answer is None]
        waiting = [each for each, answer in answers if answer is AdmissionPending.WAIT]
        if not under_way:
            break
        meter.settle(under_way.pop(chance.randrange(len(under_way))))
    assert not waiting
    assert limit - size <= meter.spend.tokens <= limit


@pytest.mark.parametrize("seed", range(40))
def test_long_answers_after_short_ones_pass_the_limit_only_in_one_call_that_went_alone(seed):
    chance = random.Random(seed)
    stated = chance.choice([None, 4000, 32_000])
    longest = stated or 128_000
    limit = round(longest * chance.uniform(0.5, 12))
    budget = chance.choice([StudyBudget(tokens=limit), StudyBudget(usd=limit / 500)])
    meter, waiting = play(StudyMeter(budget, PRICES), call(output_limit=stated), call(output_limit=stated)), []
    while True:
        usages = [
            GatewayTokens(input=100, output=round(longest * chance.uniform(0.7, 1))) for _ in range(8 - len(waiting))
        ]
        waiting += [call(output_limit=stated, usage=usage) for usage in usages]
        answers = [(each, meter.admit(each)) for each in waiting]
        waiting = [each for each, answer in answers if answer is AdmissionPending.WAIT]
        together = [each for each, answer in answers if answer is None]
        if not together:
            break
        for each in together:
            meter.settle(each)
        has_passed = meter.spend.tokens > limit if budget.tokens else meter.spend.usd > budget.usd
        assert len(together) == 1 or not has_passed
    assert ("It was passed by" in meter.find_shortfall().reason) == has_passed


def test_the_stop_says_by_how_much_also_if_another_call_was_refused_before():
    meter, long = (
        play(StudyMeter(StudyBudget(usd=1), PRICES), call()),
        call(usage=GatewayTokens(input=100, output=1000)),
    )
    assert meter.admit(long) is None and "no room" in meter.admit(call(request_tokens=5000))
    meter.settle(long)
    assert meter.find_shortfall().reason.endswith("usd = 1. It was passed by $1.30.")


def test_a_small_stated_limit_lets_more_calls_and_trials_run_at_once():
    for stated, at_once in ((1000, 4), (4000, 1)):
        meter = play(StudyMeter(StudyBudget(usd=10), PRICES), call(output_limit=stated))
        assert meter.has_room_for(at_once, "m") and not meter.has_room_for(at_once + 1, "m")
        assert [meter.admit(call(output_limit=stated)) for _ in range(8)].count(None) == at_once


@pytest.mark.parametrize(
    ("api_format", "fields", "limit"),
    [
        ("anthropic", {"max_tokens": 900}, 900),
        ("openai-chat", {"max_completion_tokens": 900.0, "max_tokens": None, "n": 3}, 2700),
        ("openai-responses", {"max_output_tokens": 900}, 900),
        ("gemini", {"generationConfig": {"maxOutputTokens": 900, "candidateCount": 2}}, 1800),
        ("gemini", {}, None),
        *(("openai-chat", {"max_tokens": odd}, None) for odd in (-1, 0, "many", [], 1e300)),
    ],
)
def test_the_output_limit_is_read_in_each_api_format(api_format, fields, limit):
    route = ModelRoute(api_format, "generate", "/v1/models/m:generateContent")
    assert summarize_request(route, json.dumps({"model": "m", **fields}).encode()).output_limit == limit


@pytest.mark.parametrize(
    "budget", [StudyBudget(usd=10**5), StudyBudget(tokens=10**8), StudyBudget(calls=8), StudyBudget()]
)
def test_with_plenty_of_budget_even_the_first_calls_go_out_together(budget):
    meter = StudyMeter(budget, PRICES)
    assert [meter.admit(call()) for _ in range(8)] == [None] * 8


def test_a_small_call_says_nothing_of_another_kind_and_cannot_overtake_it():
    meter = play(StudyMeter(StudyBudget(usd=50), PRICES), call())
    small, large, later = call(output_limit=100), call(offers_tools=True), call(output_limit=100)
    assert [meter.admit(each) for each in (small, large, later)] == [None, AdmissionPending.WAIT, AdmissionPending.WAIT]
    meter.settle(replace(large, ending="refused", usage=GatewayTokens()))
    assert meter.admit(later) is None
    assert meter.spend.calls == 3


def test_threads_cannot_pass_the_limit_on_calls():
    meter = StudyMeter(StudyBudget(calls=200), PRICES)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(meter.admit, [call() for _ in range(800)])).count(None) == 200


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"ending": "abandoned", "status": 200, "usage": GatewayTokens(input=0, cache_write=4000)}, 4050),
        ({"ending": "error", "status": 200, "usage": GatewayTokens(input=700)}, 750),
        ({"ending": "dropped"}, 150),
        ({"ending": None, "request_tokens": 900}, 1050),
        ({"ending": "error", "status": 500}, 0),
        ({"ending": "rate_limited", "status": 429}, 0),
        ({"ending": "unreachable"}, 0),
    ],
)
def test_a_broken_call_is_charged_unless_it_was_rejected_also_after_a_resume(fields, tokens):
    calls = [call(), call(**{"usage": GatewayTokens()} | fields)]
    live, resumed = play(StudyMeter(StudyBudget(), PRICES), *calls), StudyMeter(StudyBudget(), PRICES, reversed(calls))
    assert live.spend.charged_tokens == 150 + tokens
    assert resumed.spend == live.spend


def test_a_model_without_a_price_has_no_cost_and_is_charged_cautiously():
    unpriced = {"model": "local", "usage": GatewayTokens(input=30_000, output=2000)}
    meter = play(StudyMeter(StudyBudget(usd=1.1), PRICES), call(), call(**unpriced), call(**unpriced))
    assert (meter.spend.usd, meter.spend.charged_usd) == (None, pytest.approx(1))
    assert {model: use.usd for model, use in meter.spend.by_model.items()} == {"local": None, "m": 0.2}
    assert "budget" in meter.admit(call(**unpriced))


def test_calls_without_a_price_are_charged_no_dollars_until_their_number_is_used_up():
    unpriced = {"model": "local", "usage": GatewayTokens(input=100_000, output=0)}
    meter = play(
        StudyMeter(StudyBudget(usd=1.5), PRICES, exempt_calls=5), *(call(**unpriced) for _ in range(5)), call()
    )
    assert meter.spend.charged_usd == pytest.approx(0.2)
    assert "budget" in play(meter, call(**unpriced)).admit(call(**unpriced))


def test_an_alias_that_a_priced_model_answers_is_not_exempt():
    alias = {"model": "alias", "output_limit": 1000}
    meter = play(StudyMeter(StudyBudget(usd=3), PRICES, exempt_calls=50), call(**alias, model_answered="m"))
    assert [meter.admit(call(**alias)) for _ in "ab"] == [None, AdmissionPending.WAIT]


def test_an_answer_without_usage_stops_a_stated_budget_and_is_estimated_for_the_default_one():
    silent = {"usage": GatewayTokens(), "request_tokens": 6000}
    assert play(StudyMeter(StudyBudget(usd=100), PRICES), call(**silent)).find_shortfall().code == "budget_unknown"
    meter = play(StudyMeter(DefaultBudget(usd=20), PRICES), call(**silent), call(**silent))
    assert (meter.spend.usd, meter.find_shortfall().code) == (None, "budget")


@pytest.mark.parametrize(
    ("headers", "is_extra"),
    [
        ({f"{_UNIFIED_LIMIT_HEADER}-overage-in-use": "true"}, True),
        (
            {f"{_UNIFIED_LIMIT_HEADER}-overage-in-use": "false", f"{_UNIFIED_LIMIT_HEADER}-overage-status": "allowed"},
            False,
        ),
        (
            {
                f"{_UNIFIED_LIMIT_HEADER}-status": "rejected",
                f"{_UNIFIED_LIMIT_HEADER}-overage-status": "allowed_warning",
            },
            True,
        ),
        ({"x-codex-credits-has-credits": "True", "x-codex-secondary-used-percent": "100"}, True),
        ({"x-codex-credits-has-credits": "True", "x-codex-primary-used-percent": "99"}, False),
        ({"x-codex-credits-has-credits": "False", "x-codex-primary-used-percent": "100"}, False),
    ],
)
def test_extra_usage_is_read_from_either_vendors_headers(headers, is_extra):
    assert is_extra_usage(headers) == is_extra


def test_extra_usage_stops_the_run_that_met_it_and_not_a_later_one():
    before, extra = datetime.now(UTC), call(extra_usage=True)
    assert "extra usage" in play(StudyMeter(StudyBudget(), PRICES), extra).admit(call())
    assert StudyMeter(StudyBudget(), PRICES, [extra], since=before).find_shortfall().code == "extra_usage"
    assert StudyMeter(StudyBudget(), PRICES, [extra]).find_shortfall() is None
    assert play(StudyMeter(StudyBudget(), PRICES, allow_extra_usage=True), extra, call()).spend.extra_usage_calls == 1
