"""Enforces limits on dollars, tokens and calls, counting the calls that are still in progress.

A call's size is known only when it ends. So a lone call is sent only if its likely cost fits what is left, and
concurrent calls only if the worst case of each fits. Otherwise the call waits for the others to end.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from heeded.reports.wording import format_usd
from heeded.sandbox.gateway import GatewayCall, GatewayTokens
from heeded.study.spec.budget import compute_charged_cost, is_priced
from heeded.study.spec.schema import ModelPrice
from heeded.util.text import pluralize

LimitKey = Literal["calls", "tokens", "usd"]

_LARGEST_CALL = GatewayTokens(input=1_000_000, output=128_000)
"""The size that is reserved for a kind of call that has not been seen yet."""
_HEADROOM = 2
_ASSUMED_OUTPUT = 1000
_ROUNDING = 1e-9


class AllowanceLimits(NamedTuple):
    calls: int | None = None
    tokens: int | None = None
    usd: float | None = None


class BudgetCharge(NamedTuple):
    tokens: int = 0
    usd: float = 0

    def multiply(self, factor: int) -> "BudgetCharge":
        return BudgetCharge(self.tokens * factor, self.usd * factor)


class _LargestCall(NamedTuple):
    """The largest value of each field over all calls of one kind."""

    charge: BudgetCharge = BudgetCharge()
    request_tokens: int = 0
    output: int = 0
    input: int = 0
    worst_case: BudgetCharge = BudgetCharge()
    model_answered: str | None = None
    """An alias may have a price only under the name of the model that answers for it."""


class SpendingAllowance:
    """Tracks what calls have used and reserved against a set of limits. It is not thread-safe, so its owner must hold a
    lock.

    The first `exempt_calls` calls to models with no price are charged no dollars. Later ones pay the fallback price.
    """

    def __init__(self, limits: AllowanceLimits, prices: Mapping[str, ModelPrice], exempt_calls: float = 0) -> None:
        self.limits, self._prices, self._exempt_calls = limits, prices, exempt_calls
        self.calls, self.charged = 0, BudgetCharge()
        self._reserved: dict[str, BudgetCharge] = {}
        self._largest: dict[tuple[str | None, bool], _LargestCall] = {}

    def find_exceeded_limit(self, likely: BudgetCharge) -> LimitKey | None:
        """Return the limit that is reached, or that one more call of this size would exceed."""
        limits, charged = self.limits, self.charged
        if limits.calls is not None and self.calls >= limits.calls:
            return "calls"
        if limits.tokens is not None and charged.tokens + max(likely.tokens, 1) > limits.tokens:
            return "tokens"
        if limits.usd is not None and charged.usd + max(likely.usd, 2 * _ROUNDING) > limits.usd + _ROUNDING:
            return "usd"
        return None

    def describe_excess(self, key: LimitKey) -> str:
        """Return a sentence to append that says by how much the limit was exceeded. Empty if it was not."""
        excess = (self.calls if key == "calls" else getattr(self.charged, key)) - getattr(self.limits, key)
        if excess <= _ROUNDING:
            return ""
        return f" It was passed by {format_usd(excess) if key == 'usd' else pluralize(excess, key.removesuffix('s'))}."

    def fits(self, reservations: Iterable[BudgetCharge]) -> bool:
        total, limits = _sum_charges([self.charged, *reservations]), self.limits
        has_tokens = limits.tokens is None or total.tokens <= limits.tokens
        return has_tokens and (limits.usd is None or total.usd <= limits.usd + _ROUNDING)

    def must_wait(self, call: GatewayCall) -> bool:
        return bool(self._reserved) and not self.fits([*self._reserved.values(), self.compute_reservation(call)])

    def estimate_charge(self, call: GatewayCall) -> BudgetCharge:
        """Estimate a call as the largest of its kind so far, plus what its request has grown by."""
        largest = self._largest.get(_classify_call(call), _LargestCall())
        growth = max(0, call.request_tokens - largest.request_tokens)
        return (
            _sum_charges([largest.charge, self._compute_charge(call, GatewayTokens(input=growth))])
            if growth
            else largest.charge
        )

    def compute_reservation(self, call: GatewayCall) -> BudgetCharge:
        """Return what a call reserves while it runs, so that concurrent calls cannot exceed a limit together."""
        if _classify_call(call) in self._largest:
            return _max_charge([self._compute_worst_case(call), self.estimate_charge(call).multiply(_HEADROOM)])
        unseen = self._compute_charge(call, _LARGEST_CALL)
        if self._exempt_calls < math.inf:  # Its first answer may yet show a price.
            unseen = unseen._replace(usd=compute_charged_cost(call, _LARGEST_CALL, self._prices))
        return _max_charge([self._compute_worst_case(call), unseen])

    def find_largest_charge(self) -> BudgetCharge | None:
        """Return the most that any call took, or None before the first answer."""
        return _max_charge(each.charge for each in self._largest.values()) if self._largest else None

    def find_largest_reservation(self) -> BudgetCharge | None:
        largest = self.find_largest_charge()
        return largest and _max_charge(
            [largest.multiply(_HEADROOM), *(each.worst_case for each in self._largest.values())]
        )

    def reserve(self, call: GatewayCall) -> None:
        self.calls += 1
        self._reserved[call.id] = self.compute_reservation(call)

    def cancel(self, call: GatewayCall) -> None:
        """Take back the reservation of a call that never went out, if it has one."""
        self.calls -= self._reserved.pop(call.id, None) is not None

    def settle(self, call: GatewayCall) -> None:
        """Replace the call's reservation by what it took. What the provider did not report is estimated."""
        if self._reserved.pop(call.id, None) is None:
            self.calls += 1
        if not may_be_billed(call):
            return
        usage, largest = call.usage, self._largest.get(_classify_call(call), _LargestCall())
        whole = replace(
            usage,
            input=call.request_tokens if usage.input is None else usage.input,
            output=(largest.output or _ASSUMED_OUTPUT) if usage.output is None else usage.output,
        )
        charge = self._compute_charge(call, whole)
        if usage.input is None and call.ending != "completed":
            charge = _max_charge([charge, self.estimate_charge(call)])
        else:
            self._largest[_classify_call(call)] = _LargestCall(
                _max_charge([largest.charge, charge]),
                max(largest.request_tokens, call.request_tokens),
                max(largest.output, usage.output or 0),
                max(largest.input, count_reported_tokens(replace(whole, output=0))),
                _max_charge([largest.worst_case, self._compute_worst_case(call)]),
                call.model_answered or largest.model_answered,
            )
        self.charged = _sum_charges([self.charged, charge])
        self._exempt_calls -= self._is_exempt(call)

    def _compute_worst_case(self, call: GatewayCall) -> BudgetCharge:
        """Charge the request with nothing cached, and the longest answer that it allows."""
        largest = self._largest.get(_classify_call(call), _LargestCall())
        # The provider may count more input than the request's size suggests.
        asked = call.request_tokens + max(0, largest.input - largest.request_tokens)
        return self._compute_charge(call, GatewayTokens(input=asked, output=call.output_limit or _LARGEST_CALL.output))

    def _compute_charge(self, call: GatewayCall, usage: GatewayTokens) -> BudgetCharge:
        if call.model_answered is None:
            call = replace(call, model_answered=self._largest.get(_classify_call(call), _LargestCall()).model_answered)
        return BudgetCharge(
            count_reported_tokens(usage),
            0 if self._is_exempt(call) else compute_charged_cost(call, usage, self._prices),
        )

    def _is_exempt(self, call: GatewayCall) -> bool:
        return self._exempt_calls > 0 and not is_priced(call, self._prices)


def may_be_billed(call: GatewayCall) -> bool:
    """Return whether the provider may have worked on the call. A call that it rejected or never received is free."""
    if count_reported_tokens(call.usage):
        return True
    return call.ending not in ("refused", "unreachable", "quota", "rate_limited") and (call.status or 0) < 300


def count_reported_tokens(usage: GatewayTokens) -> int:
    return sum(filter(None, (usage.input, usage.cache_read, usage.cache_write, usage.output)))


def _classify_call(call: GatewayCall) -> tuple[str | None, bool]:
    """Group calls by model and by whether they offer tools.

    A call for a title says nothing about the size of the conversation's calls.
    """
    return call.model, bool(call.offers_tools)


def _sum_charges(charges: list[BudgetCharge]) -> BudgetCharge:
    return BudgetCharge(sum(each.tokens for each in charges), sum(each.usd for each in charges))


def _max_charge(charges: Iterable[BudgetCharge]) -> BudgetCharge:
    return BudgetCharge(*map(max, zip(*charges, strict=True)))
