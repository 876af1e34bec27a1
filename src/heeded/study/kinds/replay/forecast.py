"""Forecasts what replays will cost, from the recorded size of each moment's request."""

from collections.abc import Hashable, Sequence

from heeded.agents.launch import find_model_vendor
from heeded.agents.resume import RecordedAnswer
from heeded.model.records import sum_if_known
from heeded.sandbox.gateway import GatewayTokens
from heeded.study.kinds.replay.records import PlannedReplay, ReplaySpending
from heeded.study.kinds.replay.schedule import get_planned_model, identify_prefix, schedule_replays
from heeded.study.spec.budget import build_planned_call, compute_call_cost

ASSUMED_OUTPUT = 500
"""The tokens of one answer, with its reasoning."""
_SHORTEST_CACHED = 1024
_ANTHROPIC_LOOKBACK = 20
"""Anthropic looks for a cached prompt only this many blocks back, and a transcript has about a line for each."""


def forecast_replays(plans: Sequence[PlannedReplay]) -> ReplaySpending:
    """Return the expected spending at list prices, if the plans run as one batch. An unknown amount is None."""
    if not all(plan.moment.answer.context_tokens for plan in plans):
        return ReplaySpending(calls=len(plans), tokens=None, usd=None)
    latest: dict[Hashable, RecordedAnswer] = {}
    costs: list[float | None] = []
    for plan in (plans[index] for index in schedule_replays(plans).values()):
        answer, model, prefix = plan.moment.answer, get_planned_model(plan), identify_prefix(plan)
        usage = _forecast_usage(answer, latest.get(prefix), is_anthropic=find_model_vendor(model) == "anthropic")
        costs.append(compute_call_cost(build_planned_call(model), usage, {}) if model else None)
        latest[prefix] = answer
    tokens = sum(plan.moment.answer.context_tokens + ASSUMED_OUTPUT for plan in plans)
    return ReplaySpending(calls=len(plans), tokens=tokens, usd=sum_if_known(costs) if plans else 0)


def _forecast_usage(answer: RecordedAnswer, before: RecordedAnswer | None, *, is_anthropic: bool) -> GatewayTokens:
    """`before` is the moment that was last sent with the same prefix. A compaction since then shrinks the request."""
    cached = 0
    if before and _SHORTEST_CACHED <= before.context_tokens <= answer.context_tokens:
        cached = 0 if is_anthropic and answer.line - before.line > _ANTHROPIC_LOOKBACK else before.context_tokens
    fresh = answer.context_tokens - cached
    written = fresh if is_anthropic else 0
    return GatewayTokens(input=fresh - written, cache_read=cached, cache_write=written, output=ASSUMED_OUTPUT)
