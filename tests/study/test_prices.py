import pytest

from heeded.sandbox.gateway.calls import Tokens
from heeded.study.plan.prices import cost_of, price_of
from heeded.study.plan.spec import Price


def test_each_kind_of_token_has_its_rate_and_reasoning_is_not_billed_twice():
    usage = Tokens(input=1000, cache_read=20_000, cache_write=4000, output=500, reasoning=300)
    assert cost_of(usage, "claude-opus-4-6", {}) == pytest.approx(0.005 + 0.01 + 0.025 + 0.0125)


@pytest.mark.parametrize("name", ["claude-haiku-4-5-20251001", "anthropic/claude-haiku-4.5", "Claude-Haiku-4-5"])
def test_spellings_of_one_model_share_its_price(name):
    assert price_of(name, {}) == Price(input=1, output=5, cache_read=0.1, cache_write=1.25)


@pytest.mark.parametrize("name", [None, "scripted", "gpt-5-huge", "claude-opus-4-99", "gpt-4o-2024-05-13", "my/gpt-5"])
def test_a_relative_lends_no_price(name):
    assert cost_of(Tokens(10, 0, 0, 10), name, {}) is None


def test_a_long_prompt_raises_the_whole_call():
    assert cost_of(Tokens(72_000, 200_000, 0, 1000), "gpt-5.5", {}) == pytest.approx(0.36 + 0.1 + 0.03)
    assert cost_of(Tokens(73_000, 200_000, 0, 1000), "gpt-5.5", {}) == pytest.approx(0.73 + 0.2 + 0.045)


def test_an_override_wins_also_for_a_snapshot_and_a_long_prompt():
    own = {"gpt-5.5": Price(input=1, output=2)}
    assert cost_of(Tokens(input=1_000_000, output=1_000_000), "gpt-5.5-2026-04-23", own) == 3


def test_what_is_uncounted_or_has_no_rate_is_unknown_and_free_is_zero():
    own = {"paid": Price(input=1, output=2), "free": Price(input=0, output=0)}
    assert cost_of(Tokens(input=10), "paid", own) is None
    assert cost_of(Tokens(10, 5, 0, 10), "paid", own) is None
    assert cost_of(Tokens(10, 5, 0, 10), "free", own) == 0
