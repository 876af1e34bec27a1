import subprocess
import sys
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from heeded.sandbox.gateway.calls import GatewayTokens
from heeded.study.spec.budget import build_planned_call, compute_call_cost, compute_charged_cost, has_price
from heeded.study.spec.schema import ModelPrice

MILLION = GatewayTokens(input=1_000_000, output=1_000_000)


def cost(usage, model, prices=None, day="2026-12-01", **fields):
    began = datetime.fromisoformat(day).replace(tzinfo=UTC)
    return compute_call_cost(replace(build_planned_call(model), began=began, **fields), usage, prices or {})


def test_each_kind_of_token_has_its_rate_and_reasoning_is_not_billed_twice():
    usage = GatewayTokens(input=1000, cache_read=20_000, cache_write=4000, output=500, reasoning=300)
    assert cost(usage, "claude-opus-4-6") == pytest.approx(0.005 + 0.01 + 0.025 + 0.0125)
    assert cost(replace(usage, cache_write_1h=1000), "claude-opus-4-6") == pytest.approx(0.0525 + 0.00375)


def test_the_date_of_the_call_chooses_the_price():
    assert [cost(MILLION, "gemini-3.7-flash", day=day) for day in ("2026-12-31", "2027-01-01")] == [4.5, 9]


def test_the_service_tier_and_searches_are_priced():
    usage = GatewayTokens(input=1000, output=1000)
    assert cost(usage, "gpt-5", tier={"service_tier": "priority"}) == pytest.approx(2 * cost(usage, "gpt-5"))
    assert cost(usage, "claude-haiku-4-5", web_searches=3) == pytest.approx(0.006 + 0.03)


@pytest.mark.parametrize(
    "name", ["claude-haiku-4-5-20251001", "anthropic/claude-haiku-4.5", "Claude-Haiku-4-5", "claude-haiku-4-5[1m]"]
)
def test_spellings_of_one_model_share_its_price(name):
    assert cost(MILLION, name) == 6


@pytest.mark.parametrize(
    "name",
    ["claude-sonnet-5-6", "claude-fable-5.1", "gemini-2.5-pro", "gemini-2-5-flash", "models/gemini-3-flash-preview"],
)
def test_the_models_that_agents_call_have_a_price(name):
    assert has_price(name, {})


@pytest.mark.parametrize("name", [None, "", "scripted", "gpt-5-huge", "claude-opus-4-99", "my/gpt-5"])
def test_a_relative_lends_no_price_and_a_budget_is_charged_all_the_same(name):
    assert cost(MILLION, name) is None
    assert compute_charged_cost(build_planned_call(name), MILLION, {}) == 60


def test_a_long_prompt_raises_the_whole_call():
    assert cost(GatewayTokens(72_000, 200_000, 0, 1000), "gpt-5.5") == pytest.approx(0.36 + 0.1 + 0.03)
    assert cost(GatewayTokens(73_000, 200_000, 0, 1000), "gpt-5.5") == pytest.approx(0.73 + 0.2 + 0.045)


@pytest.mark.parametrize("snapshot", ["-2026-04-23", "@20260423", "-0423", "-04-23", "-002"])
def test_an_override_wins_also_for_a_snapshot_and_a_long_prompt(snapshot):
    assert cost(MILLION, f"gpt-5.5{snapshot}", {"gpt-5.5": ModelPrice(input=1, output=2)}) == 3


def test_an_override_may_price_both_cache_durations():
    usage, price = (
        GatewayTokens(0, 0, 3_000_000, 0, cache_write_1h=1_000_000),
        ModelPrice(input=1, output=2, cache_write=3),
    )
    assert [cost(usage, "m", {"m": each}) for each in (price, replace(price, cache_write_1h=5))] == [9, 11]


def test_tokens_without_a_rate_leave_the_cost_unknown_and_free_is_zero():
    own, usage = (
        {"paid": ModelPrice(input=100, output=2), "free": ModelPrice(input=0, output=0)},
        GatewayTokens(0, 10**6, 0, 0),
    )
    assert (cost(usage, "paid", own), cost(usage, "free", own)) == (None, 0)
    assert compute_charged_cost(build_planned_call("paid"), usage, own) == 100


def test_the_price_data_is_loaded_only_when_a_call_is_priced():
    code = "import sys, heeded.cost.list_prices; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env={}, check=False).returncode == 0
