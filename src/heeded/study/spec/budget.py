"""Prices model calls, sets the default budget, and describes budgets to the user.

A call is priced by the study's own `[prices]` table, or otherwise by the list prices on the date of the call.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from heeded.agents.launch import UNNAMED_MODEL
from heeded.cost.list_prices import compute_list_cost, normalize_model_name, strip_snapshot
from heeded.sandbox.gateway.calls import GatewayCall, GatewayTokens
from heeded.sandbox.gateway.relay import AdmissionDecision
from heeded.study.spec.schema import ModelPrice, ModelSpec, StudyBudget, StudySpec
from heeded.util.http_values import is_loopback_host
from heeded.util.text import abbreviate_list, pluralize

FALLBACK_PRICE = ModelPrice(input=10, output=50, cache_read=1, cache_write=12.5, cache_write_1h=20)
"""The deliberately high price that a budget is charged for a model with no known price.

It is never reported as a cost.
"""
FALLBACK_RATE_TEXT = f"${FALLBACK_PRICE.input:g} for a million tokens of input and ${FALLBACK_PRICE.output:g} of output"


class SharedMeter(Protocol):
    """The meter of the whole study's budget. It sees the generation calls that the trial's own limits let through."""

    def admit(self, call: GatewayCall) -> AdmissionDecision: ...

    def settle(self, call: GatewayCall) -> object:
        """Account for a call that ended. Called once for each call that was admitted or told to wait.

        A call that was never sent ends as `refused`.
        """


def count_total_tokens(usage: GatewayTokens) -> int | None:
    """Add up the tokens, or return None if input or output is unknown.

    Missing cache counts are zero, since not every provider has a cache.
    """
    return None if usage.output is None or (read := count_input_tokens(usage)) is None else read + usage.output


def count_input_tokens(usage: GatewayTokens) -> int | None:
    return None if usage.input is None else usage.input + (usage.cache_read or 0) + (usage.cache_write or 0)


def build_planned_call(model: str) -> GatewayCall:
    """Build a placeholder for a call to the model at the present time, to price a call before it is sent."""
    return GatewayCall(id="", began=datetime.now(UTC), method="POST", path="", model=model)


def has_price(model: str, prices: Mapping[str, ModelPrice]) -> bool:
    return is_priced(build_planned_call(model), prices)


def is_priced(call: GatewayCall, prices: Mapping[str, ModelPrice]) -> bool:
    return compute_call_cost(call, GatewayTokens(input=1, output=1), prices) is not None


def compute_call_cost(call: GatewayCall, usage: GatewayTokens, prices: Mapping[str, ModelPrice]) -> float | None:
    """Return the dollars for `usage` in this call, or None if the model or a kind of its tokens has no price."""
    own = _find_study_price(call, prices)
    if own:
        return _apply_price(own, usage)
    for model in dict.fromkeys((call.model_answered, call.model)):
        if model and model != UNNAMED_MODEL:
            cost = compute_list_cost(
                model,
                call.began,
                input=usage.input or 0,
                output=usage.output or 0,
                cache_read=usage.cache_read or 0,
                cache_write=usage.cache_write or 0,
                cache_write_1h=usage.cache_write_1h or 0,
                web_searches=call.web_searches,
                tier=call.tier,
            )
            if cost is not None:
                return cost
    return None


def compute_charged_cost(call: GatewayCall, usage: GatewayTokens, prices: Mapping[str, ModelPrice]) -> float:
    """Return what a budget is charged for a call: its cost, or a high estimate if the cost is unknown."""
    cost = compute_call_cost(call, usage, prices)
    if cost is not None:
        return cost
    price = _find_study_price(call, prices) or FALLBACK_PRICE
    read = price.input if price.cache_read is None else price.cache_read
    write = 2 * price.input if price.cache_write is None else price.cache_write
    return _apply_price(replace(price, cache_read=read, cache_write=write), usage) or 0


def _find_study_price(call: GatewayCall, prices: Mapping[str, ModelPrice]) -> ModelPrice | None:
    """Find the model's price in the study's `[prices]`. The price of an alias also applies to its dated snapshots."""
    by_spelling = {_normalize_model_name(name): price for name, price in prices.items()}
    for model in filter(None, (call.model, call.model_answered)):
        name, alias = _normalize_model_name(model), _normalize_model_name(strip_snapshot(normalize_model_name(model)))
        price = prices.get(model) or by_spelling.get(name) or by_spelling.get(alias)
        if price:
            return price
    return None


def _apply_price(price: ModelPrice, usage: GatewayTokens) -> float | None:
    written = usage.cache_write or 0
    for_an_hour = min(usage.cache_write_1h or 0, written)
    parts = (
        (usage.input, price.input),
        (usage.output, price.output),
        (usage.cache_read, price.cache_read),
        (written - for_an_hour, price.cache_write),
        (for_an_hour, price.cache_write if price.cache_write_1h is None else price.cache_write_1h),
    )
    if any(count and rate is None for count, rate in parts) and (price.input or price.output):
        return None
    return sum((count or 0) * (rate or 0) for count, rate in parts) / 1e6


def _normalize_model_name(model: str) -> str:
    return normalize_model_name(model).replace(".", "-")


DEFAULT_USD = 20.0
UNPRICED_CALLS_PER_TRIAL = 200
"""The limit on calls that replaces the limit on dollars when a model has no price."""
FALLBACK_CHARGE_NOTE = f"A budget in dollars is charged {FALLBACK_RATE_TEXT} instead."


class DefaultBudget(StudyBudget, frozen=True, kw_only=True):
    """A budget whose limits heeded chose. It keeps this type when the user raises it."""


def apply_default_budget(
    budget: StudyBudget, spec: StudySpec, trials: int, requested_models: Iterable[str | None]
) -> StudyBudget:
    """Add the default limits, unless the budget already has a limit on the whole study.

    `requested_models` are the models that the probes saw the agent ask for.
    """
    if (budget.usd, budget.tokens, budget.calls) != (None, None, None):
        return budget
    names = set(requested_models) - {None} or {
        arm.model or (spec.model or ModelSpec()).name for arm in spec.arms.values()
    }
    models = [*((spec.model, name) for name in names), (spec.grader, (spec.grader or ModelSpec()).name)]
    real = [(model, name) for model, name in models if model and not model.script]
    unpriced = [model for model, name in real if name and not has_price(name, spec.prices)]
    # Only these are free: a local endpoint that serves a model with a price may be a proxy that holds the key.
    free = list(filter(is_keyless_loopback, unpriced))
    if len(free) == len(real):
        return budget
    calls = UNPRICED_CALLS_PER_TRIAL * trials if len(unpriced) > len(free) else None
    return DefaultBudget(**asdict(replace(budget, usd=DEFAULT_USD, calls=calls)))


def compute_planned_budget(spec: StudySpec, trials: int, requested_models: Iterable[str | None] = ()) -> StudyBudget:
    """Return the study's budget before any amendment."""
    return apply_default_budget(spec.budget, spec, trials, requested_models)


def count_exempt_calls(
    budget: StudyBudget, spec: StudySpec, trials: int, requested_models: Iterable[str | None]
) -> float:
    """Return how many calls to unpriced models are charged no dollars, so that a guessed price does not stop an
    ordinary study.
    """
    if all(has_price(name, spec.prices) for name in requested_models if name):
        return UNPRICED_CALLS_PER_TRIAL * trials
    # If the user set a limit in dollars and the main model has no price, only the guessed price can enforce it.
    return math.inf if budget.usd is None or isinstance(budget, DefaultBudget) else 0


def is_keyless_loopback(model: ModelSpec) -> bool:
    """Return whether the model's endpoint is on this machine and is given no key."""
    with suppress(ValueError):
        address = urlsplit(model.upstream or "")
        has_key = model.key_env or address.username or address.query
        return not has_key and is_loopback_host(address.hostname or "")
    return False


def describe_budget(budget: StudyBudget) -> str:
    """Describe the budget of a run that calls a real model."""
    return describe_limits(budget) or "none, as a local model with no key and no price is taken to be free"


def calls_real_model(spec: StudySpec) -> bool:
    return any(model and not model.script for model in (spec.model, spec.grader))


def describe_limits(budget: StudyBudget) -> str:
    """Describe the limits on the whole study, such as `$20 (the default)` or `$5 or 300 calls`."""
    parts = [] if budget.usd is None else [f"${budget.usd:,.15g}"]
    if isinstance(budget, DefaultBudget) and budget.usd == DEFAULT_USD:
        parts[0] += " (the default)"
    parts += [pluralize(limit, unit) for limit, unit in ((budget.tokens, "token"), (budget.calls, "call")) if limit]
    return " or ".join(parts)


def format_unpriced_note(models: Sequence[str]) -> str:
    return f"No price is known for {abbreviate_list(list(models))}."


def format_extra_usage_note(calls: int) -> str:
    return f"Paid extra usage: the provider billed {pluralize(calls, 'call')} beyond the subscription's allowance."
